"""A streaming response for Starlette and FastAPI. Needs the `server` extra."""

from collections.abc import AsyncIterator, Awaitable, Mapping

import anyio
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.types import Receive, Scope, Send

from streamfsm.adapters import sources
from streamfsm.adapters.intake import SHUTTING_DOWN
from streamfsm.adapters.pump import IDLE_TIMEOUT, KEEPALIVE, Pump, helpers
from streamfsm.translator import Translator

__all__ = ["TranslatedResponse"]

_LAST_SEND_SECONDS = 2.0


class TranslatedResponse(EventSourceResponse):
    """Streams the translation of `source`, which is anything that `atranslate` takes.

    When the server shuts down, the answer gets `shutdown_grace` seconds to finish and then ends
    with a terminal event. When the client leaves, the source is closed at once.
    """

    def __init__(
        self,
        source: sources.AsyncSource,
        translator: Translator | None = None,
        *,
        keepalive: float | None = KEEPALIVE,
        idle_timeout: float | None = IDLE_TIMEOUT,
        shutdown_grace: float = 0,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        self._source = source
        self._translator = translator or Translator()
        self._periods = keepalive, idle_timeout
        self._grace = shutdown_grace
        self._stopping = anyio.Event()
        super().__init__(
            (),  # type: ignore[arg-type]
            headers=headers,
            background=background,
            ping=0,  # its pings are comments, which Codex ignores and Gemini CLI cannot read
            shutdown_event=self._stopping,
            shutdown_grace_period=shutdown_grace + _LAST_SEND_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.body_iterator = self._stream(send)
        try:
            await super().__call__(scope, receive, send)
        finally:
            await sources.aclose(self._source)  # the client may have left before the pump began

    async def _stream(self, send: Send) -> AsyncIterator[bytes]:
        """Write the frames straight to the server: each one yielded would cost a cancel scope."""
        pump = Pump(self._source, self._translator, *self._periods)

        def write(frames: bytes) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": frames, "more_body": True})

        async def end_on_shutdown() -> None:
            await self._stopping.wait()
            await anyio.sleep(self._grace)
            pump.abort(SHUTTING_DOWN)

        async with helpers() as group:
            group.start_soon(end_on_shutdown)
            await pump.run(write)
        return
        yield
