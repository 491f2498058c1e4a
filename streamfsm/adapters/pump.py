"""The async driver with a clock: keep-alives, timeouts and shutdown.

A chunk costs a read, a feed and a send, all in one task, which is also what gives back-pressure. A second
task ticks the relay, so no timer, cancel scope or clock reading is made for a chunk.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from math import inf
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from streamfsm.adapters import sources
from streamfsm.adapters.awaiting import AsyncDriver
from streamfsm.adapters.driver import raise_if_ours, wrapped
from streamfsm.core.failure import Failure
from streamfsm.gateway.commands import Done, Head
from streamfsm.gateway.relay import IDLE_TIMEOUT, KEEPALIVE, Timing
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

Send = Callable[[Head | bytes], Awaitable[None]]


def timing_of(keepalive: float | None, idle_timeout: float | None) -> Timing:
    """For the adapters' two options, in which None means never."""
    periods = (inf if period is None else period for period in (keepalive, idle_timeout))
    return Timing(*periods, answer_timeout=None).checked()  # type: ignore[misc]


@asynccontextmanager
async def background_tasks() -> AsyncIterator[TaskGroup]:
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
    """An async driver with a clock.

    It runs a driver to its end, and gives each of its outputs to `send`, one at a time.

    `why_stop` is asked at each tick, with the time, whether the answer must end now.
    """

    def __init__(
        self, driver: AsyncDriver, send: Send, why_stop: Callable[[float], Failure | None] = lambda now: None
    ) -> None:
        self._driver = driver
        self._send = send
        self._why_stop = why_stop
        self._waiting: anyio.CancelScope | None = None  # Cancelling it ends the wait for an upstream.
        self._is_sending = False
        self._clock_sent: anyio.Event | None = None  # It exists while the clock's task is sending.

    async def run(self) -> Done:
        """The source is closed however this ends."""
        try:
            async with background_tasks() as group:
                group.start_soon(self._keep_time)
                while not (done := await self._until_interrupted()):
                    pass
        finally:
            await self._driver.aclose()
        return done

    async def _until_interrupted(self) -> Done | None:
        step, send = self._driver.step, self._send
        with anyio.CancelScope() as waiting:
            self._waiting = waiting
            while not waiting.cancel_called:
                if output := await step():
                    self._is_sending = True
                    if self._clock_sent is not None:
                        await self._clock_sent.wait()
                    if isinstance(output, Done):
                        return output
                    await send(output)
                    self._is_sending = False
        return None

    async def _keep_time(self) -> None:
        relay = self._driver.relay
        try:
            while True:
                await anyio.sleep(relay.tick_period)
                relay.tick(now := anyio.current_time(), self._is_sending)
                if why := self._why_stop(now):
                    relay.stop(why)
                if not self._is_sending:  # A send is never interrupted, since its frames would be lost.
                    await self._take_commands()
        finally:
            # On asyncio, anyio passes over a task whose wait has just ended. Under load the reader's always
            # has, so it would read on after its client left. This task does get cancelled, and tells it.
            relay.stop()

    async def _take_commands(self) -> None:
        """Send what a tick has written, while the other task goes on waiting unless that is now useless."""
        commands, outputs = self._driver.relay.commands, []
        while commands and isinstance(first := commands[0], Head | bytes):
            outputs.append(first)
            commands.popleft()
        if self._waiting and self._driver.is_released:
            self._waiting.cancel()
        if outputs:
            self._clock_sent = sent = anyio.Event()
            for output in outputs:
                await self._send(output)
            self._clock_sent = None
            sent.set()


class _Handoff:
    """Frames on their way from the pump to the embedder's loop. A read that is cancelled loses none."""

    def __init__(self) -> None:
        self._frames = b""
        self._is_closed = False
        self._changed = anyio.Event()

    async def send(self, output: Head | bytes) -> None:
        if isinstance(output, bytes):
            self._frames = output
            self._notify()
            while self._frames:
                await self._changed.wait()

    def close(self) -> None:
        self._is_closed = True
        self._notify()

    def __aiter__(self) -> "_Handoff":
        return self

    async def __anext__(self) -> bytes:
        while not self._frames:
            if self._is_closed:
                raise StopAsyncIteration
            await self._changed.wait()
        frames, self._frames = self._frames, b""
        self._notify()
        return frames

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


@asynccontextmanager
async def atranslate(
    source: "sources.AsyncSource | Callable[[Outgoing], Awaitable[sources.AsyncSource]]",
    translator: "Translator | Recovery | None" = None,
    *,
    keepalive: float | None = KEEPALIVE,
    idle_timeout: float | None = IDLE_TIMEOUT,
) -> AsyncIterator[AsyncIterator[bytes]]:
    """Like `translate`, on asyncio or trio, and also for an aiohttp response.

        async with atranslate(source, translator) as frames:
            async for frame in frames: ...

    A keep-alive is yielded after `keepalive` seconds with no frame, and an attempt fails after
    `idle_timeout` seconds with no byte. Leaving the block, by any way, closes the source.
    """
    driver = AsyncDriver(*wrapped(source, translator, timing_of(keepalive, idle_timeout)))
    handoff = _Handoff()

    async def produce() -> None:
        raise_if_ours(await Pump(driver, handoff.send).run())
        handoff.close()

    try:
        async with background_tasks() as group:
            group.start_soon(produce)
            yield handoff
    finally:
        await driver.aclose()  # The block may have been left before the pump began.
