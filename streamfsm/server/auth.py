"""Who is calling, and whether they may."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from random import getrandbits
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct
from starlette.types import Scope

from streamfsm.core.failure import INVALID_REQUEST, ApiError, Failure
from streamfsm.core.text import fits_header
from streamfsm.dialects.routes import WIRES, client_keys, find_route
from streamfsm.filters.custom import Filter
from streamfsm.recovery import Target
from streamfsm.server.settings import Settings

_GRANT, TENANT = "streamfsm.grant", "streamfsm.tenant"  # keys of the scope
_REQUEST_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)
_USUAL_PATH_BYTES = 300
_usual_route = lru_cache(64)(find_route)


class Grant(Struct, frozen=True):
    """What an `authorize` hook lets one request do."""

    tenant: str  # owns what the request stores, and is named in its receipt
    # In order of use, or a function of the model's name. None leaves the choice to the settings.
    upstreams: Sequence[Target] | Callable[[str], Sequence[Target]] | None = None
    filters: Callable[[], Iterable[Filter]] | None = None  # called for each answer


class Caller:
    """What a request's head says."""

    __slots__ = ("dialect", "grant", "headers", "keys", "path", "query", "route", "scope")

    def __init__(self, scope: Scope, path: str) -> None:
        self.scope = scope
        self.path = path
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        query = scope.get("query_string")
        self.query = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)) if query else {}
        self.route = _usual_route(path) if len(path) < _USUAL_PATH_BYTES else find_route(path)
        self.dialect = self.route.dialect if self.route else self._likely_dialect()
        self.keys = client_keys(self.dialect, self.headers, self.query)
        self.grant: Grant | None = scope.get(_GRANT)

    @property
    def tenant(self) -> str | None:
        return self.grant.tenant if self.grant else self.scope.get(TENANT)

    def granted_scope(self) -> Scope:
        """The scope for the stateful layer, which hands it back with each answer that it asks for."""
        return {**self.scope, _GRANT: self.grant, TENANT: self.grant.tenant} if self.grant else self.scope

    def request_id(self) -> str:
        given = self.headers.get("x-request-id")
        return given if given and _REQUEST_ID.fullmatch(given) else f"{getrandbits(96):024x}"

    def _likely_dialect(self) -> str:
        if self.path.startswith(WIRES["gemini"].base):
            return "gemini"
        return "anthropic" if "anthropic-version" in self.headers else "responses"

    def passable_headers(self) -> dict[str, str]:
        """Those that go on to an upstream of the same dialect."""
        sent = self.headers
        return {n: sent[n] for n in WIRES[self.dialect].kept_headers if n in sent and fits_header(sent[n])}


def refusal(status: int, message: str, code: str = INVALID_REQUEST) -> ApiError:
    return ApiError.of(Failure(code, message, status))


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def admit(caller: Caller, settings: Settings, is_local_only: bool) -> None:
    """Raise `ApiError` for a request that a web page could have forged, or that lacks the token."""
    headers, keys = caller.headers, caller.keys
    host, origin = headers.get("host", ""), headers.get("origin")
    is_foreign = origin is not None and not (_is_known(host, settings) and origin.partition("://")[2] == host)
    if is_foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise refusal(403, "Requests from web pages are refused.", "permission_denied")
    if not all(map(fits_header, keys)):
        raise refusal(401, "The key must be printable ASCII.", "invalid_api_key")
    if (token := settings.token) is not None:
        keys.sort(key=lambda key: not compare_digest(key, token))  # the first key owns what is stored
        if not (keys and compare_digest(keys[0], token)):
            raise refusal(401, "Send this proxy's token as the API key.", "invalid_api_key")
    elif is_local_only:
        if not _is_known(host, settings):  # a page can point its own name at 127.0.0.1
            raise refusal(403, "This Host is not one of the proxy's allowed hosts.", "permission_denied")
        address, port = caller.scope.get("server") or ("", None)  # a Unix socket has no port
        if port is not None and not is_loopback(address):
            raise refusal(
                403, "This proxy holds a key but no token, so it is local only.", "permission_denied"
            )


def _is_known(host: str, settings: Settings) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name in map(str.lower, settings.allowed_hosts)
