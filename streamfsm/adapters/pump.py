"""The read loop with a clock: keep-alives and an idle timeout.

A chunk costs a read, a feed and a send, all in one task, which is also what gives back-pressure.
Time is kept by one watchdog a stream, which counts ticks that the chunks reset: no timer, cancel
scope or clock reading is made for a chunk.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from streamfsm.adapters.loop import Broke, Inlet, OneAnswer, abort, read_loop
from streamfsm.core.failure import BROKEN, CLIENT_LEFT, Failure

if TYPE_CHECKING:
    from streamfsm.recovery import Recovery

KEEPALIVE = 15.0
IDLE_TIMEOUT = 300.0

_LONGEST_TICK = 2.0  # Progress on a held call is due after a few seconds.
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


class Pump(Inlet):
    def __init__(
        self, origin: Any, series: "OneAnswer | Recovery", keepalive: float | None, idle_timeout: float | None
    ) -> None:
        self._keepalive = math.inf if keepalive is None else keepalive
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        if not (self._keepalive > 0 and self._idle_timeout > 0):
            raise ValueError("keepalive and idle_timeout must be positive, or None for never")
        super().__init__(origin, series)
        self._series = series
        self._reading: anyio.CancelScope | None = None  # of the attempt under way
        self._ticks_since_read = self._ticks_since_sent = 0
        self._is_sending = False
        self._is_pausing = False  # between attempts
        self._keepalive_sent: anyio.Event | None = None  # while one is on its way
        self._is_halted = False
        self._why_halted = CLIENT_LEFT
        self._ending = b""

    async def run(self, send: Send) -> None:
        """Send every frame through the terminal event. The source is closed however this ends."""
        try:
            async with helpers() as group, aclosing(read_loop(self._series, self)) as answer:
                group.start_soon(self._watch, send)
                async for frames in answer:
                    await self._send(frames, send)
                await self._send(self._ending, send)
        finally:
            await self.close()

    def halt(self, why: Failure) -> None:
        """End the stream as failed. A send is never interrupted, since its frames would be lost."""
        self._why_halted, self._is_halted = why, True
        if self._reading and not self._is_sending:
            self._reading.cancel()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """The scope spans the loop's yields, which is safe since it is never cancelled during one."""
        self._ticks_since_read = 0
        with anyio.CancelScope() as self._reading:
            if self._is_halted:
                self._reading.cancel()
            yield
        is_cut_short, self._reading = self._reading.cancelled_caught, None
        if self._is_halted:
            self._ending += abort(self._series, self._why_halted)
        elif is_cut_short:
            raise Broke(
                Failure(BROKEN, f"The upstream sent nothing for {self._idle_timeout:g} seconds.", 504)
            )

    async def open(self, request: Any) -> tuple[int, Mapping[str, str]]:
        head = await super().open(request)
        await checkpoint_if_cancelled()
        return head

    async def read(self) -> bytes | None:
        chunk = None if self._is_halted else await super().read()
        if self._reading and self._reading.cancel_called:  # just as the chunk came; it must not reach a send
            await checkpoint_if_cancelled()
        self._ticks_since_read = 0
        return chunk

    async def _pause(self, seconds: float) -> None:
        self._is_pausing = True
        try:
            await super()._pause(seconds)
        finally:
            self._is_pausing = False

    async def _send(self, frames: bytes, send: Send) -> None:
        if self._is_halted:
            await checkpoint_if_cancelled()
        self._is_sending = True
        if self._keepalive_sent is not None:
            await self._keepalive_sent.wait()
        if frames:
            await send(frames)
            self._ticks_since_sent = 0
        self._is_sending = False

    async def _watch(self, send: Send) -> None:
        try:
            await self._keep_time(send)
        finally:
            # On asyncio, anyio passes over a task whose wait has just ended. Under load the reader's always
            # has, so it would read on after its client left. This task does get cancelled, and tells it.
            self._is_halted = True

    def _is_keepalive_due(self, tick: float) -> bool:
        translator, silence = self._series.translator, self._ticks_since_sent * tick
        if translator is None or self._keepalive == math.inf:
            return False
        return translator.is_keepalive_due(silence, self._keepalive)

    async def _keep_time(self, send: Send) -> None:
        tick = min(min(self._keepalive, self._idle_timeout) / _TICKS, _LONGEST_TICK)
        while True:
            await anyio.sleep(tick)
            if self._is_sending:  # waiting for a slow client is not the upstream's silence
                continue
            if self._reading and self._ticks_since_read * tick >= self._idle_timeout:
                self._reading.cancel()
            elif self._is_keepalive_due(tick) and (frames := self._series.keepalive()):
                self._keepalive_sent = sent = anyio.Event()
                await send(frames)
                self._keepalive_sent = None
                self._ticks_since_sent = 0
                sent.set()
            self._ticks_since_read += not self._is_pausing
            self._ticks_since_sent += 1
