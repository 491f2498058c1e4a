"""A client's request, and what it may do."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from msgspec import Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.jobs import Run
from streamfsm.core.redaction import Redactor
from streamfsm.core.text import fits_header
from streamfsm.dialects.routes import client_keys, find_route, likely_dialect
from streamfsm.filters.custom import Filter
from streamfsm.gateway.config import User
from streamfsm.gateway.receipt import Receipt, new_request_id
from streamfsm.gateway.reply import Reply
from streamfsm.recovery import Target, Tried

if TYPE_CHECKING:
    from streamfsm.state.local import LocalChains

_REQUEST_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
_USUAL_PATH_BYTES = 300  # Only paths up to this length are remembered, since clients choose them.
_usual_route = lru_cache(64)(find_route)


class Grant(Struct, frozen=True):
    """What an `authorize` hook lets one request do."""

    tenant: str  # It owns what the request stores, and is named in its receipt.
    # In order of use, or a function of the model's name. None leaves the choice to the settings.
    upstreams: Sequence[Target] | Callable[[str], Sequence[Target]] | None = None
    filters: Callable[[], Iterable[Filter]] | None = None  # This is called for each answer.


class ClientRequest:
    """One request from a client. It is made from the head, so that it can be refused before its body is read.

    `headers` have their names in lower case, and `secrets` are the host's own keys.
    """

    def __init__(
        self, method: str, path: str, query: str, headers: Mapping[str, str], secrets: Sequence[str]
    ) -> None:
        self.method = method
        self.path = path
        self.query = dict(parse_qsl(query, keep_blank_values=True)) if query else {}
        self.headers = headers
        self.route = _usual_route(path) if len(path) < _USUAL_PATH_BYTES else find_route(path)
        self.dialect = self.route.dialect if self.route else likely_dialect(path, headers)
        self.keys = client_keys(self.dialect, headers, self.query)
        self.body = b""  # Whoever reads it last empties it, or it would live as long as the stream.
        self.body_job: Run | None = None  # It gives the body, if that is still in pieces.
        self.grant: Grant | None = None
        self.user: User | None = None
        self.tenant: str | None = None
        self.given_owner: str | None = None
        self.chains: LocalChains | None = None  # Those of the WebSocket that it came on.
        self.on_attempt: Callable[[Tried, Reply], object] | None = None
        given = headers.get("x-request-id")
        request_id = given if given and _REQUEST_ID.fullmatch(given) else new_request_id()
        receipt = Receipt(request_id, path, self.dialect)
        self.reply = Reply(receipt, Redactor([*secrets, *self.keys]), monotonic())
        self.reply.client_keys = self.keys

    @property
    def passed_key(self) -> str | None:
        """The key that may go upstream. A user's, or one that a hook has accepted, is for the host alone."""
        return self.keys[0] if self.keys and not (self.grant or self.user) else None

    @property
    def owner(self) -> str:
        """Whose stored responses it sees. A key is printable, so no key can pass for a tenant."""
        if self.given_owner is not None:
            return self.given_owner
        return f"\0{self.tenant}" if self.tenant else next(iter(self.keys), "")

    @property
    def former_owner(self) -> str | None:
        """The token whose stored responses a user sees as well: the one handed over, or else its own."""
        return (self.user.inherits or self.keys[0]) if self.user and self.user.name == self.tenant else None

    def identify(self, user: User, token: str) -> None:
        self.user, self.tenant = user, user.name
        self.keys.sort(key=lambda key: key != token)

    def check_keys(self) -> None:
        if not all(map(fits_header, self.keys)):
            raise ApiError("", "The key must be printable ASCII.", 401, code="invalid_api_key")

    def allow(self, grant: Grant) -> None:
        self.grant, self.tenant = grant, grant.tenant

    def trace_headers(self) -> dict[str, str]:
        """What lets an upstream's logs and traces be joined to the client's."""
        sent, headers = self.headers, {"x-request-id": self.reply.receipt.request_id}
        if "traceparent" in sent and _TRACEPARENT.fullmatch(sent["traceparent"]):
            headers["traceparent"] = sent["traceparent"]
            if (state := sent.get("tracestate")) and fits_header(state):
                headers["tracestate"] = state
        return headers
