"""The proxy's routes."""

import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.routing import Route, WebSocketRoute
from starlette.types import Message, Receive, Scope, Send

from streamfsm.adapters.asgi_response import body_message, start_message
from streamfsm.core.failure import ApiError
from streamfsm.dialects.routes import why_no_route
from streamfsm.gateway.commands import Head
from streamfsm.gateway.gateway import BASES
from streamfsm.gateway.request import ClientRequest
from streamfsm.server import metrics
from streamfsm.server.driver import CallbackDriver
from streamfsm.server.proxy import METRICS, Authorize, OnEnd, Proxy
from streamfsm.server.response_sender import TRANSPORT, ResponseSender
from streamfsm.server.settings import Settings
from streamfsm.server.upload import Upload
from streamfsm.server.websocket import ResponsesSocket

_OTHER_ROUTES = re.compile(rf"(?:{'|'.join(BASES)})/(?:models|responses|conversations)(?:/|\Z)")
_PROBES = {"/health", "/api/hello"}  # The second is Claude Code's, which it sends with no token.
_SOCKET_PATH = "/v1/responses"
_NO_WEBSOCKET = "No WebSocket is served here: use HTTP POST."  # On a 426, Codex falls back at once.


def create_app(
    settings: Settings, *, authorize: Authorize | None = None, on_end: OnEnd | None = None
) -> Starlette:
    """The proxy as an ASGI app, to run on asyncio or to mount in another app.

    `authorize(connection, key)` gives a `Grant`, or None for a 401; it may also raise Starlette's
    `HTTPException`. `on_end(receipt)` is called once for each request. Either may be async.
    """
    app = ProxyApp(Proxy(settings, authorize, on_end))

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await app.proxy.aclose()

    return Starlette(
        routes=[Route("/{path:path}", app), WebSocketRoute("/{path:path}", app)], lifespan=lifespan
    )


class ProxyApp:
    """The proxy's ASGI entry. `serve` runs it as it is, without Starlette's layers around it."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        proxy, mounted = self.proxy, scope.get("path_params")
        path = "/" + mounted["path"] if mounted else scope["path"]
        if scope["type"] == "websocket":
            return await self._open_socket(scope, path, receive, send)
        if path in _PROBES and scope["method"] in ("GET", "HEAD"):
            return await _send_text(send, b'{"status":"ok"}', "application/json")
        state, request, refusal = proxy.loop_state(), proxy.new_request(scope, path), None
        proxy.metrics.count_open(1)
        try:
            if request.headers.get("upgrade", "").lower() == "websocket":
                raise ApiError("", _NO_WEBSOCKET, 426)
            await proxy.authenticate(request, scope)
            if path != METRICS:
                _check_base(request)
                if request.method == "POST":
                    request.body = await Upload(proxy, state).read(request, receive)
        except Exception as error:
            refusal = error
        except BaseException:
            proxy.gateway.options.budget.release(request)
            raise
        finally:
            proxy.metrics.count_open(-1)
        if path == METRICS and refusal is None:
            return await _send_text(send, proxy.metrics.render(), metrics.CONTENT_TYPE)
        # Only these requests have a response that may be written in chunks, straight to the socket.
        is_direct = not mounted and scope["http_version"] == "1.1" and request.method != "HEAD"
        sender = ResponseSender(
            state.ticker.loop, receive, send, scope["state"].get(TRANSPORT) if is_direct else None
        )
        await CallbackDriver(proxy, state, proxy.gateway.relay(request, refusal), sender).run()

    async def _open_socket(self, scope: Scope, path: str, receive: Receive, send: Send) -> None:
        proxy = self.proxy
        request = proxy.new_request(scope, path)

        def deny(message: Message) -> Awaitable[None]:
            return send({**message, "type": f"websocket.{message['type']}"})

        try:
            if path != _SOCKET_PATH:
                raise ApiError("", _NO_WEBSOCKET, 426)
            await proxy.authenticate(request, scope)
        except Exception as refusal:
            state = proxy.loop_state()
            sender = ResponseSender(state.ticker.loop, receive, deny, None)
            return await CallbackDriver(proxy, state, proxy.gateway.relay(request, refusal), sender).run()
        await ResponsesSocket(proxy, scope, path, send).run(receive)


def _check_base(request: ClientRequest) -> None:
    """A gateway takes its routes under any base, and the proxy only under the APIs' own."""
    if not (request.route.base in BASES if request.route else _OTHER_ROUTES.match(request.path)):
        raise ApiError("", why_no_route(request.path), 404, code="not_found")


async def _send_text(send: Send, body: bytes, kind: str) -> None:
    await send(start_message(Head(200, {"content-type": kind, "content-length": str(len(body))}, False)))
    await send(body_message(body, False))
