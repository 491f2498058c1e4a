"""A streaming response for Starlette and FastAPI. Needs the `server` extra."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import anyio
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from streamfsm.adapters import loop, sources
from streamfsm.adapters.pump import IDLE_TIMEOUT, KEEPALIVE, Pump, helpers
from streamfsm.adapters.replies import kept_headers, opens_stream, plain_reply
from streamfsm.core.failure import CLIENT_LEFT, SHUTTING_DOWN
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

__all__ = ["TranslatedResponse"]

_LAST_SEND_SECONDS = 2.0


class TranslatedResponse(EventSourceResponse):
    """Streams the translation of `source`. It and `translator` are anything that `atranslate` takes.

    With a `Recovery` the head waits for the first frames, so a request that fails before any keeps its
    HTTP status, and one that does not stream gets its whole answer.

    When the server shuts down, the answer gets `shutdown_grace` seconds to finish and then ends
    with a terminal event. When the client leaves, the source is closed at once. Either way the
    outcome is known by the time that `background` runs.
    """

    def __init__(
        self,
        source: "sources.AsyncSource | Callable[[Outgoing], Awaitable[sources.AsyncSource]]",
        translator: "Translator | Recovery | None" = None,
        *,
        keepalive: float | None = KEEPALIVE,
        idle_timeout: float | None = IDLE_TIMEOUT,
        shutdown_grace: float = 0,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        self._series = loop.series_of(translator)
        self._pump = Pump(source, self._series, keepalive, idle_timeout)
        self._grace = shutdown_grace
        self._stopping = anyio.Event()
        self._head: Message | None = None  # while it waits
        self._own_headers = dict(headers or {})
        super().__init__(
            (),
            headers=headers,
            background=background,
            ping=0,  # its pings are comments, which Codex ignores and Gemini CLI cannot read
            shutdown_event=self._stopping,
            shutdown_grace_period=shutdown_grace + _LAST_SEND_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        series = self._series

        async def send_when_decided(message: Message) -> None:
            if isinstance(series, loop.OneAnswer):
                await send(message)
            elif message["type"] == "http.response.start":
                self._head = message
            elif self._head is None:
                await send(message)
            elif not message.get("more_body") and series.exchange:
                headers = kept_headers(series.upstream_headers) | self._own_headers
                status, body, headers = plain_reply(series, series.exchange.client, headers)
                await JSONResponse(body, status, headers)(scope, receive, send)
            elif opens_stream(series):
                head, self._head = self._head, None
                await send(head)
                await send(message)

        self.body_iterator = self._stream(send_when_decided)
        background, self.background = self.background, None
        try:
            await super().__call__(scope, receive, send_when_decided)
        except OSError:  # how ASGI 2.4 says that the client has left
            pass
        finally:
            await self._pump.close()  # the client may have left before the pump began
            loop.abort(series, CLIENT_LEFT)
        if background:
            await background()

    async def _stream(self, send: Send) -> AsyncIterator[bytes]:
        """Write the frames straight to the server: each one yielded would cost a cancel scope."""

        def write(frames: bytes) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": frames, "more_body": True})

        async def end_on_shutdown() -> None:
            await self._stopping.wait()
            await anyio.sleep(self._grace)
            self._pump.halt(SHUTTING_DOWN)

        async with helpers() as group:
            group.start_soon(end_on_shutdown)
            await self._pump.run(write)
        return
        yield
