"""The proxy as an ASGI app."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial

from starlette.applications import Starlette
from starlette.routing import Route, WebSocketRoute
from starlette.types import Message, Receive, Scope, Send

from streamfsm.core.failure import CLIENT_LEFT, ApiError
from streamfsm.gateway.request import ClientRequest
from streamfsm.server.asgi_sender import AsgiSender
from streamfsm.server.driver import CallbackDriver
from streamfsm.server.proxy import Authorize, OnEnd, Proxy
from streamfsm.server.routes import NO_WEBSOCKET, admit, expects_body, is_probe, relay_for
from streamfsm.server.settings import Settings
from streamfsm.server.upload import Upload
from streamfsm.server.websocket import ResponsesSocket

_SOCKET_PATH = "/v1/responses"
_BODY_DROPPED = (
    "The server dropped the body, since the request offers another protocol. "
    "Have the client use HTTP/1.1, or start uvicorn with --http h11."
)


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
    """The proxy's ASGI entry. `serve` uses it only for WebSockets."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        proxy, mounted = self.proxy, scope.get("path_params")
        request = proxy.request_of(scope, "/" + mounted["path"] if mounted else scope["path"])
        if scope["type"] == "websocket":
            return await self._open_socket(request, scope, receive, send)
        refusal = None
        proxy.metrics.count_open(1)
        try:
            admit(proxy, request, scope.get("server"))
            if not is_probe(request):
                await proxy.authorize(request, scope)
            if expects_body(request):
                await self._read_body(request, receive)
        except Exception as error:
            refusal = error
        except BaseException:
            proxy.gateway.options.budget.release(request)
            raise
        finally:
            proxy.metrics.count_open(-1)
        await self._answer(request, refusal, AsgiSender(receive, send))

    def _answer(
        self, request: ClientRequest, refusal: Exception | None, sender: AsgiSender
    ) -> Awaitable[None]:
        proxy = self.proxy
        return sender.run(
            CallbackDriver(proxy, proxy.loop_state(), relay_for(proxy, request, refusal), sender)
        )

    async def _read_body(self, request: ClientRequest, receive: Receive) -> None:
        """Raises `ApiError` for a body that is refused, or whose client has left."""
        state, deadline = self.proxy.loop_state(), asyncio.timeout(None)
        upload, more = Upload(self.proxy, state, request, partial(deadline.reschedule, 0)), True
        upload.add(b"")
        state.ticker.add(upload)
        try:
            async with deadline:
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ApiError.of(CLIENT_LEFT)
                    upload.add(message.get("body", b""))
                    more = message.get("more_body", False)
        except TimeoutError:
            raise upload.overdue() from None
        finally:
            state.ticker.remove(upload)
        if upload.expected_size and not upload.size and "upgrade" in request.headers:
            raise ApiError("", _BODY_DROPPED)
        request.body_job = upload.joining()

    async def _open_socket(self, request: ClientRequest, scope: Scope, receive: Receive, send: Send) -> None:
        def deny(message: Message) -> Awaitable[None]:
            return send({**message, "type": f"websocket.{message['type']}"})

        try:
            if request.path != _SOCKET_PATH:
                raise ApiError("", NO_WEBSOCKET, 426)
            self.proxy.authenticate(request, scope.get("server"))
            await self.proxy.authorize(request, scope)
        except Exception as refusal:
            return await self._answer(request, refusal, AsgiSender(receive, deny))
        await ResponsesSocket(self.proxy, scope, request.path, send).run(receive)
