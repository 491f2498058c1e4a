"""An upstream's bytes in, the client's frames out."""

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager

import anyio

from streamfsm.adapters import sources
from streamfsm.adapters.intake import Intake
from streamfsm.adapters.pump import IDLE_TIMEOUT, KEEPALIVE, Pump, helpers
from streamfsm.translator import Translator


def translate(source: sources.Source, translator: Translator | None = None) -> Generator[bytes, None, None]:
    """Yield whole frames, through the terminal event, and close the source.

    `source` is an iterable of bytes, an httpx or httpx2 response, or an `EventSource`. An exception
    from it, or an HTTP error status, becomes the terminal event.
    """
    translator = translator or Translator()
    intake, chunks, error = Intake(translator), sources.read(source), None
    try:
        while translator.outcome is None:
            try:
                chunk = next(chunks)
            except StopIteration:
                break
            except Exception as raised:
                error = raised
                break
            if frames := intake.feed(chunk):
                yield frames
    finally:
        sources.close(source)
    if last := intake.close(error):
        yield last


@asynccontextmanager
async def atranslate(
    source: sources.AsyncSource,
    translator: Translator | None = None,
    *,
    keepalive: float | None = KEEPALIVE,
    idle_timeout: float | None = IDLE_TIMEOUT,
) -> AsyncIterator[AsyncIterator[bytes]]:
    """Like `translate`, on asyncio or trio, and also for an aiohttp response.

        async with atranslate(source, translator) as frames:
            async for frame in frames: ...

    A keep-alive is yielded after `keepalive` seconds with no frame, and the stream fails after
    `idle_timeout` seconds with no byte. Leaving the block, by any way, closes the source.
    """
    pump = Pump(source, translator or Translator(), keepalive, idle_timeout)
    sender, receiver = anyio.create_memory_object_stream[bytes]()

    async def produce() -> None:
        await pump.run(sender.send)
        sender.close()

    with sender, receiver:
        async with helpers() as group:
            group.start_soon(produce)
            yield receiver
