"""An upstream's bytes in, the client's frames out."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

import anyio

from streamfsm.adapters import loop, sources
from streamfsm.adapters.pump import IDLE_TIMEOUT, KEEPALIVE, Pump, helpers
from streamfsm.core.failure import CLIENT_LEFT
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery


def translate(
    source: "sources.Source | Callable[[Outgoing], sources.Source]",
    translator: "Translator | Recovery | None" = None,
) -> Generator[bytes, None, None]:
    """Yield whole frames, through the terminal event, and close the source.

    `source` is an iterable of bytes, an httpx or httpx2 response, or an `EventSource`. An exception
    from it, or an HTTP error status, becomes the terminal event. With a `Recovery` for `translator`,
    `source` is a function that posts each attempt's request and returns one of those.
    """
    series = loop.series_of(translator)
    inlet = loop.BlockingInlet(source, series)

    def generate() -> Generator[bytes, None, None]:
        try:
            yield b""
            with closing(loop.blocking(loop.read_loop(series, inlet))) as frames:
                yield from filter(None, frames)
        finally:
            loop.at_once(inlet.close())
            loop.abort(series, CLIENT_LEFT)
        if last := loop.refusal_as_stream(series):
            yield last

    next(started := generate())  # closing a generator that has not started would run none of it
    return started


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
    series = loop.series_of(translator)
    pump = Pump(source, series, keepalive, idle_timeout)
    sender, receiver = anyio.create_memory_object_stream[bytes]()

    async def produce() -> None:
        await pump.run(sender.send)
        if last := loop.refusal_as_stream(series):
            await sender.send(last)
        sender.close()

    with sender, receiver:
        async with helpers() as group:
            group.start_soon(produce)
            yield receiver
