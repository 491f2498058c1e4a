"""Whether a caller may use the proxy, and who it is."""

from collections.abc import Mapping
from hmac import compare_digest
from urllib.parse import urlsplit

from streamfsm.core.failure import ApiError
from streamfsm.core.urls import is_loopback
from streamfsm.gateway.config import User, hash_token
from streamfsm.gateway.request import ClientRequest
from streamfsm.server.settings import Settings

Address = tuple[str, int | None]  # One of ours. A Unix socket has no port.


def authenticate(
    request: ClientRequest,
    address: Address | None,
    settings: Settings,
    users: Mapping[str, User] | None,
    is_local_only: bool,
) -> None:
    """Raise `ApiError` for a request that a web page could have forged, or that lacks a token.

    `users` is None for a proxy that has never had any.
    """
    headers, keys = request.headers, request.keys
    host, origin = headers.get("host", ""), headers.get("origin")
    is_foreign = origin is not None and not (_is_known(host, settings) and origin.partition("://")[2] == host)
    if is_foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise forbidden("Requests from web pages are refused.")
    request.check_keys()
    if users:
        for key in keys:
            if user := users.get(hash_token(key)):
                return request.identify(user, key)
    if (token := settings.token) is not None:
        keys.sort(key=lambda key: not compare_digest(key, token))  # The first key owns what is stored.
        if not (keys and compare_digest(keys[0], token)):
            raise _unknown_token()
    elif users is not None:
        raise _unknown_token()
    elif is_local_only:
        if not _is_known(host, settings):  # A page can point its own name at 127.0.0.1.
            raise forbidden("This Host is not one of the proxy's allowed hosts.")
        if address and address[1] is not None and not is_loopback(address[0]):
            raise forbidden("This proxy holds a key but no token, so it is local only.")


def forbidden(message: str) -> ApiError:
    return ApiError("", message, 403, code="permission_denied")


def _unknown_token() -> ApiError:
    return ApiError("", "Send this proxy's token as the API key.", 401, code="invalid_api_key")


def _is_known(host: str, settings: Settings) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name in map(str.lower, settings.allowed_hosts)
