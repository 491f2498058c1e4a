"""Move an answer from upstream to client, with keep-alives and an idle timeout.

A chunk costs a read, a feed and a send, all in one task, which is also what gives back-pressure.
Time is kept by one watchdog a stream, which counts ticks that the chunks reset: no timer, cancel
scope or clock reading is made for a chunk.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from streamfsm.adapters import sources
from streamfsm.adapters.intake import Intake
from streamfsm.translator import Translator

KEEPALIVE = 15.0
IDLE_TIMEOUT = 300.0

_TICKS = 4  # in the shorter of the two periods, so either fires at most a quarter late

Send = Callable[[bytes], Awaitable[None]]


@asynccontextmanager
async def helpers() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks end with its body, and which leaves a lone exception unwrapped."""
    try:
        async with anyio.create_task_group() as group:
            yield group
            group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        error = errors.exceptions[0]
    else:
        return
    raise error


class Pump:
    def __init__(
        self,
        source: sources.AsyncSource,
        translator: Translator,
        keepalive: float | None,
        idle_timeout: float | None,
    ) -> None:
        self._keepalive = math.inf if keepalive is None else keepalive
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        if not (self._keepalive > 0 and self._idle_timeout > 0):
            raise ValueError("keepalive and idle_timeout must be positive, or None for never")
        self._source = source
        self._translator = translator
        self._intake = Intake(translator)
        self._reading = anyio.CancelScope()
        self._ticks_since_read = self._ticks_since_sent = 0
        self._sending = False
        self._keepalive_sent: anyio.Event | None = None  # while one is on its way
        self._halted = False
        self._aborted = ""

    async def run(self, send: Send) -> None:
        """Send every frame through the terminal event. The source is closed however this ends."""
        try:
            async with helpers() as group:
                group.start_soon(self._watch, send)
                error = await self._relay(send)
                await checkpoint_if_cancelled()
                if self._keepalive_sent is not None:
                    await self._keepalive_sent.wait()
                self._sending = True  # no keep-alive may start now
        finally:
            await sources.aclose(self._source)
        if last := self._translator.fail(self._aborted) if self._aborted else self._intake.close(error):
            await send(last)

    def abort(self, message: str) -> None:
        """End the stream as broken. A send is never interrupted, since its frames would be lost."""
        self._aborted, self._halted = message, True
        if not self._sending:
            self._reading.cancel()

    async def _relay(self, send: Send) -> Exception | None:
        translator, feed = self._translator, self._intake.feed
        with self._reading:
            try:
                async for chunk in await sources.aread(self._source):
                    self._ticks_since_read = 0
                    if self._keepalive_sent is not None:
                        await self._keepalive_sent.wait()
                    if self._halted:
                        break
                    self._sending = True
                    if frames := feed(chunk):
                        await send(frames)
                        self._ticks_since_sent = 0
                    self._sending = False
                    if translator.outcome is not None or self._halted:
                        break
            except Exception as error:
                if self._sending:  # not the upstream's doing
                    raise
                return error
        return None

    async def _watch(self, send: Send) -> None:
        try:
            await self._keep_time(send)
        finally:
            # On asyncio, anyio passes over a task whose wait has just ended. Under load the relay's always
            # has, so it would read on after its client left. This task does get cancelled, and tells it.
            self._halted = True

    async def _keep_time(self, send: Send) -> None:
        tick = min(self._keepalive, self._idle_timeout) / _TICKS
        while True:
            await anyio.sleep(tick)
            if self._sending:  # waiting for a slow client is not the upstream's silence
                continue
            if self._ticks_since_read * tick >= self._idle_timeout:
                return self.abort(f"The upstream sent nothing for {self._idle_timeout:g} seconds.")
            if self._ticks_since_sent * tick >= self._keepalive:
                self._keepalive_sent = sent = anyio.Event()
                await send(self._translator.keepalive())
                self._keepalive_sent = None
                self._ticks_since_sent = 0
                sent.set()
            self._ticks_since_read += 1
            self._ticks_since_sent += 1
