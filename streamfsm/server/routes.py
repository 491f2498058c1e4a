"""What the proxy does with a request before its gateway has it, on any host."""

import re

from streamfsm.core.failure import ApiError
from streamfsm.dialects.routes import why_no_route
from streamfsm.gateway.gateway import BASES
from streamfsm.gateway.relay import Relay, Steps
from streamfsm.gateway.request import ClientRequest
from streamfsm.server import metrics
from streamfsm.server.auth import Address
from streamfsm.server.proxy import METRICS, PROBES, Proxy

NO_WEBSOCKET = "No WebSocket is served here: use HTTP POST."  # On a 426, Codex falls back at once.

_OTHER_ROUTES = re.compile(rf"(?:{'|'.join(BASES)})/(?:models|responses|conversations)(?:/|\Z)")


def is_probe(request: ClientRequest) -> bool:
    """Whether it only asks if the proxy is up, which anyone may."""
    return request.path in PROBES and request.method in ("GET", "HEAD")


def admit(proxy: Proxy, request: ClientRequest, address: Address | None) -> None:
    """Raises `ApiError` if an HTTP request that came to this address of ours may not go on."""
    if not is_probe(request):
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise ApiError("", NO_WEBSOCKET, 426)
        proxy.authenticate(request, address)


def expects_body(request: ClientRequest) -> bool:
    """Raises `ApiError` for a wrong route. A gateway takes any base, and the proxy only the APIs' own."""
    if request.route.base in BASES if request.route else _OTHER_ROUTES.match(request.path):
        return request.method == "POST"
    if request.path == METRICS or is_probe(request):
        return False
    raise ApiError("", why_no_route(request.path), 404, code="not_found")


def relay_for(proxy: Proxy, request: ClientRequest, refusal: Exception | None) -> Relay:
    if refusal is None and request.path == METRICS:
        steps = _show(request, proxy.metrics.render(), metrics.CONTENT_TYPE)
    elif refusal is None and request.path in PROBES:
        steps = _show(request, b'{"status":"ok"}', "application/json")
    else:
        return proxy.gateway.relay(request, refusal)
    return Relay(steps, request.reply, proxy.gateway.timing)


def _show(request: ClientRequest, content: bytes, kind: str) -> Steps:
    yield from ()
    request.reply.send_content(200, content, {"content-type": kind})
