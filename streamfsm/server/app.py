"""The proxy's routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from streamfsm import load_profile
from streamfsm.dialects.routes import WIRES, client_keys, find_route
from streamfsm.server.call import Call
from streamfsm.server.guard import admit, refusal
from streamfsm.server.report import Metrics, Report
from streamfsm.server.settings import Settings
from streamfsm.server.upstream import Upstream

_BASES = {wire.base for wire in WIRES.values()}
_NO_WEBSOCKET = "WebSockets are not served: use HTTP POST."  # on a 426, Codex falls back at once


def create_app(settings: Settings) -> Starlette:
    """The proxy as an ASGI app, to run on asyncio or to mount in another app."""
    proxy = _Proxy(settings)
    routes = [
        Route("/health", JSONResponse({"status": "ok"}), methods=["GET"]),
        Route("/{path:path}", proxy),
        WebSocketRoute("/{path:path}", PlainTextResponse(_NO_WEBSOCKET, 426)),
    ]
    return Starlette(routes=routes, lifespan=proxy.lifespan)


class _Proxy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._profile = load_profile(settings.profile)
        self._upstream = Upstream(settings)
        self._metrics = Metrics()
        if settings.record is not None:
            Path(settings.record).mkdir(0o700, parents=True, exist_ok=True)

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._upstream.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path = "/" + request.path_params["path"]
        client = _client_of(path, request)
        keys = client_keys(client, request.headers, request.query_params)
        report = Report(path, client, self._settings.secrets(keys))
        call = Call(request, keys, report, self._settings, self._upstream)
        if path == "/metrics":  # neither logged nor counted
            return await (await call.respond(partial(self._scrape, request, keys)))(scope, receive, send)
        self._metrics.begin()
        try:
            with suppress(ClientDisconnect):
                response = await call.respond(partial(self._dispatch, path, request, keys, call))
                report.status = response.status_code
                await response(scope, receive, send)
        except Exception as error:
            report.outcome, report.reason = "failed", type(error).__name__
            raise
        finally:
            call.conclude()
            self._metrics.end(report)
            await call.release()

    async def _scrape(self, request: Request, keys: list[str]) -> Response:
        admit(request, keys, self._settings)
        return PlainTextResponse(self._metrics.render(), media_type="text/plain; version=0.0.4")

    async def _dispatch(self, path: str, request: Request, keys: list[str], call: Call) -> Response:
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise refusal(426, _NO_WEBSOCKET)
        admit(request, keys, self._settings)
        if request.method == "GET" and path.endswith("/models") and path.removesuffix("/models") in _BASES:
            return await call.list_models()
        route = find_route(path)
        if route is None or route.base not in _BASES:
            raise refusal(404, "No such route. The base URL is /v1, or /v1beta for Gemini.", "not_found")
        if request.method != "POST":
            error = refusal(405, "This route takes POST.")
            error.headers["allow"] = "POST"
            raise error
        return await (call.count_tokens(route) if route.counts_tokens else call.answer(route, self._profile))


def _client_of(path: str, request: Request) -> str:
    """The dialect to answer in, guessed where the route does not tell."""
    if route := find_route(path):
        return route.dialect
    if path.startswith(WIRES["gemini"].base):
        return "gemini"
    return "anthropic" if "anthropic-version" in request.headers else "responses"
