"""The proxy's routes."""

import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import partial

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from streamfsm.core.failure import ApiError, Failure
from streamfsm.core.redaction import Redactor
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import WIRES
from streamfsm.exchange import RequestError
from streamfsm.server import metrics, queries
from streamfsm.server.access_log import Receipt, log
from streamfsm.server.auth import Caller, refusal
from streamfsm.server.offload import INLINE_BYTES
from streamfsm.server.proxy import Authorize, OnEnd, Proxy
from streamfsm.server.relay import Relay
from streamfsm.server.response_sender import SOCKET, Outlet
from streamfsm.server.settings import Settings
from streamfsm.server.stateful import Stateful
from streamfsm.server.stateful.answering import RESPONSES
from streamfsm.server.visit import DEFECT, ClientLeft, Visit
from streamfsm.state.reading import is_stateless
from streamfsm.store import open_store

_BASES = {wire.base for wire in WIRES.values()}
_MODELS = re.compile(f"(?:{'|'.join(_BASES)})/models(?:/(?P<name>.+))?")
_PROBES = {"/health", "/api/hello"}  # the second is Claude Code's, which it sends with no token
_STATEFUL_PATHS = (RESPONSES, "/v1/conversations")
_UPLOAD = "streamfsm.upload"  # the key in the scope of the visit that read the body
_NO_WEBSOCKET = "No WebSocket is served here: use HTTP POST."  # on a 426, Codex falls back at once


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
            await app.aclose()

    return Starlette(
        routes=[Route("/{path:path}", app), WebSocketRoute("/{path:path}", app)], lifespan=lifespan
    )


class ProxyApp:
    """`serve` runs this as it is, without Starlette's layers around it."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy
        settings = proxy.settings
        self._stateful = Stateful(
            self._answer_resolved,
            open_store(settings.store, days=settings.store_days, max_bytes=settings.store_bytes),
            limits=settings.limits,
            keepalive=settings.keepalive,
            window=lambda model: proxy.config.window(model),
            tell=self._tell,
            offload=lambda job, size: proxy.offloader.run(job, size),
        )

    async def aclose(self) -> None:
        await self.proxy.aclose()
        await self._stateful.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        proxy = self.proxy
        proxy.prepare()
        mounted = scope.get("path_params")
        path = "/" + mounted["path"] if mounted else scope["path"]
        if scope["type"] == "websocket":
            return await self._open_socket(Caller(scope, path), receive, send)
        # Only these have a body that may be written in chunks.
        is_direct = not mounted and scope["http_version"] == "1.1" and scope["method"] != "HEAD"
        outlet = Outlet(proxy.clock.loop, receive, send, scope["state"].get(SOCKET) if is_direct else None)
        if path in _PROBES and scope["method"] in ("GET", "HEAD"):
            return await outlet.reply(200, b'{"status":"ok"}', b"application/json", {})
        visit = Visit(proxy, Caller(scope, path), outlet)
        if (body := await self._attend(visit, self._dispatch(visit))) is not None:
            scope = {**visit.caller.granted_scope(), _UPLOAD: visit}
            try:
                await self._stateful.serve(scope, path, body, receive, send, keys=visit.caller.keys)
            finally:
                visit.free_body()

    async def _attend(self, visit: Visit, work: Awaitable[bytes | None]) -> bytes | None:
        """See a request to its end, and account for it. A body from `work` is for the stateful layer."""
        proxy, handed_on = self.proxy, None
        is_counted = visit.caller.path != "/metrics"
        proxy.clock.add(visit)
        if is_counted:
            proxy.metrics.count_open(1)
        try:
            try:
                handed_on = await visit.guarded(work)
            except (RequestError, ApiError) as error:
                await visit.guarded(visit.refuse(error))
        except ClientLeft:
            visit.receipt.outcome = "disconnected"
        except Exception as error:
            log.exception("Request %s met a defect.", visit.receipt.request_id)
            if visit.outlet.status is None:
                with suppress(ClientLeft):
                    await visit.guarded(visit.refuse(ApiError.of(DEFECT)))
            visit.receipt.outcome, visit.receipt.reason = "failed", type(error).__name__
        finally:
            proxy.clock.remove(visit)
            visit.outlet.close()
            if handed_on is None:
                visit.free_body()
            if is_counted:
                proxy.metrics.count_open(-1)
                if handed_on is None:
                    proxy.conclude(visit)
        return handed_on

    async def _dispatch(self, visit: Visit) -> bytes | None:
        proxy, caller = self.proxy, visit.caller
        method, route = caller.scope["method"], caller.route
        if "upgrade" in caller.headers and caller.headers["upgrade"].lower() == "websocket":
            raise refusal(426, _NO_WEBSOCKET)
        await proxy.admit(caller)
        if caller.path == "/metrics":
            await visit.outlet.reply(200, proxy.metrics.render(), metrics.CONTENT_TYPE, {})
            return None
        if method == "GET" and route is None and (models := _MODELS.fullmatch(caller.path)):
            visit.watch_client()
            await visit.succeed(await queries.describe_models(visit, models["name"]))
            return None
        is_routed = route is not None and route.base in _BASES
        has_body = method == "POST" and (is_routed or caller.path.startswith(_STATEFUL_PATHS))
        body = await visit.read_body() if has_body else b""
        if len(body) > INLINE_BYTES and caller.path == RESPONSES:  # even a glance would hold up the others
            glance = partial(is_stateless, body, proxy.settings.store != "none")
            is_stateful = not await proxy.offloader.run(glance, len(body))
            del glance
        else:
            is_stateful = self._stateful.wants(method, caller.path, body)
        if is_stateful:
            return body
        if not is_routed:
            raise refusal(404, "No such route. The base URL is /v1, or /v1beta for Gemini.", "not_found")
        if method != "POST":
            error = refusal(405, "This route takes POST.")
            error.headers["allow"] = "POST"
            raise error
        answering = self._answer(visit, body)
        del body  # or it would live as long as the stream
        await answering
        return None

    async def _answer(self, visit: Visit, body: bytes) -> None:
        caller = visit.caller
        assert caller.route is not None
        if caller.scope["type"] == "websocket":  # which may outlive its tenant's credit
            await self.proxy.admit(caller)
        if caller.route.stream and caller.query.get("alt") != "sse":
            raise refusal(400, "Streams are served as server-sent events only: add ?alt=sse to the URL.")
        visit.watch_client()
        if caller.route.counts_tokens:
            return await visit.succeed(*await queries.count_tokens(visit, body))
        visit.receipt.is_answer = True
        relay = Relay(visit, body, await self.proxy.route(visit, body))
        del body
        await relay.run()

    async def _answer_resolved(
        self, scope: Scope, path: str, body: bytes, receive: Receive, send: Send
    ) -> None:
        """The same path, for a request whose history the stateful layer has filled in."""
        self.proxy.prepare()
        visit = Visit(self.proxy, Caller(scope, path), Outlet(self.proxy.clock.loop, receive, send, None))
        if upload := scope.get(_UPLOAD):
            visit.take_over_body(upload)
        await self._attend(visit, self._answer(visit, body))

    async def _open_socket(self, caller: Caller, receive: Receive, send: Send) -> None:
        try:
            if caller.path != RESPONSES:
                raise refusal(426, _NO_WEBSOCKET)
            await self.proxy.admit(caller)
        except ApiError as refused:
            failure = refused.failure
            self._tell(caller.scope, caller.path, failure)
            denial = JSONResponse(find_dialect(caller.dialect).error_body(failure), failure.status)
            return await denial(caller.scope, receive, send)
        await self._stateful.socket(caller.granted_scope(), receive, send, keys=caller.keys)

    def _tell(self, scope: Scope, path: str, failure: Failure | None) -> None:
        """Account for a request that went to no upstream, and had no `Visit` to its end."""
        caller = Caller(scope, path)
        receipt = Receipt(
            caller.request_id(), path, caller.dialect, caller.tenant, status=200, outcome="completed"
        )
        if failure:
            receipt.reason, receipt.message, receipt.status = failure[:3]
            receipt.outcome = "rejected" if failure.status < 500 else "failed"
        self.proxy.account(receipt, Redactor([*self.proxy.secrets, *caller.keys]))
