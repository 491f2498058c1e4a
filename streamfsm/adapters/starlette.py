"""A streaming response for Starlette and FastAPI. Needs the `server` extra."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import anyio
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.types import Receive, Scope, Send

from streamfsm.adapters import sources
from streamfsm.adapters.asgi_response import respond
from streamfsm.adapters.awaiting import AsyncDriver
from streamfsm.adapters.driver import raise_if_ours, wrapped
from streamfsm.adapters.pump import timing_of
from streamfsm.gateway.relay import IDLE_TIMEOUT, KEEPALIVE
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

__all__ = ["TranslatedResponse"]


class TranslatedResponse(EventSourceResponse):
    """A streaming response for Starlette.

    It streams the translation of `source`. It and `translator` are anything that `atranslate` takes.

    With a `Recovery` the head waits until an upstream has accepted the request, so a refusal keeps its HTTP
    status, and one that does not stream gets its whole answer.

    When the server shuts down, the answer gets `shutdown_grace` seconds to finish and then ends with a
    terminal event. When the client leaves, the source is closed at once. Either way the outcome is known by
    the time that `background` runs.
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
        timing = timing_of(keepalive, idle_timeout)
        self._driver = AsyncDriver(*wrapped(source, translator, timing, always_streams=False))
        # Its own pings are comments, which Codex ignores and Gemini CLI cannot read.
        super().__init__(
            (), headers=headers, background=background, ping=0, shutdown_grace_period=shutdown_grace
        )
        self._grace = shutdown_grace

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [pair for pair in self.raw_headers if pair[0] != b"content-type"]  # It may turn out JSON.
        try:
            if done := await respond(self._driver, receive, send, headers, self._grace):
                raise_if_ours(done)
        finally:
            if self.background:
                with anyio.CancelScope(shield=True):
                    await self.background()
