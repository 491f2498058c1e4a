"""Decide who may use the proxy, and read what they sent."""

from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from streamfsm.adapters.intake import Refused
from streamfsm.adapters.sources import aread_start
from streamfsm.core.failure import INVALID_REQUEST, Failure
from streamfsm.server.settings import Settings, fits_header


def refusal(status: int, message: str, code: str = INVALID_REQUEST) -> Refused:
    return Refused(Failure(code, message, status))


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def admit(request: Request, keys: list[str], settings: Settings) -> None:
    """Raise `Refused` for a request that a web page could have forged, or that lacks the token."""
    headers = request.headers
    host = headers.get("host", "")
    known_host = _is_known(host, settings)
    origin = headers.get("origin")
    foreign_origin = origin is not None and not (known_host and origin.partition("://")[2] == host)
    if foreign_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise refusal(403, "Requests from web pages are refused.", "permission_denied")
    if not all(map(fits_header, keys)):
        raise refusal(401, "The key must be printable ASCII.", "invalid_api_key")
    if settings.token is not None:
        if not any(compare_digest(key, settings.token) for key in keys):
            raise refusal(401, "Send this proxy's token as the API key.", "invalid_api_key")
    elif settings.holds_key:
        if not known_host:  # a page can point its own name at 127.0.0.1
            raise refusal(403, "This Host is not one of the proxy's allowed hosts.", "permission_denied")
        address, port = request.scope.get("server") or ("", None)  # a Unix socket has no port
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


async def read_body(request: Request, limit: int) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise refusal(415, "Compressed requests are not supported: send plain JSON.")
    declared = request.headers.get("content-length", "")
    if not (declared.isdecimal() and int(declared[:30]) > limit):
        body = await aread_start(request.stream(), limit)
        if len(body) <= limit:
            return body
    raise refusal(413, f"The request is larger than {limit} bytes.", "request_too_large")
