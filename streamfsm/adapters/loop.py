"""The one read loop under all adapters.

It is written once, as async code. Blocking callers give it an `Inlet` that never suspends, and
`blocking` steps it with no event loop.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from streamfsm.adapters import sources
from streamfsm.core.failure import BROKEN, CLIENT_LEFT, Failure
from streamfsm.translator import Translator
from streamfsm.translator.upstream_response import UpstreamResponse

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery

T = TypeVar("T")


class Broke(Exception):
    """The transport failed. The attempt is over, but the client's stream is not."""


class OneAnswer:
    """A translator and a source that is already open, with the methods of a `Recovery` of one attempt."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self._response = UpstreamResponse(lambda: translator, translator.pipeline.output.redact)
        self.begin, self.keepalive, self.abort = self._response.begin, translator.keepalive, translator.abort
        self._is_asked = False

    @property
    def feed(self) -> Callable[[bytes], bytes]:
        return self._response.feed

    @property
    def wants_more(self) -> bool:
        return self._response.wants_more

    def next_request(self) -> bool:
        is_first, self._is_asked = not self._is_asked, True
        return is_first

    def close(self, error: Failure | None) -> bytes:
        frames, refusal = self._response.close(error), self._response.refusal
        return frames if refusal is None else self.translator.stream.refuse(refusal)

    def finish(self) -> bytes:
        return b""


class Inlet:
    """Gets each attempt's answer, on asyncio or trio. `origin` is an open source, or posts an `Outgoing`."""

    def __init__(self, origin: Any, series: "OneAnswer | Recovery") -> None:
        is_open = isinstance(series, OneAnswer)
        if not is_open and not callable(origin):
            raise TypeError(
                "with a Recovery, give a function that posts each request and returns its response"
            )
        self._post = None if is_open else origin
        self._source: Any = origin if is_open else None
        self._chunks: Any = None
        self.error: Exception | None = None  # that kept the last attempt from getting any answer

    def attempt(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def open(self, request: "Outgoing | Any") -> tuple[int, Mapping[str, str]]:
        self.error = None
        try:
            if self._post:
                await self._ask(self._post, request)
            self._chunks = self._iterate(self._source)
        except Exception as error:
            self.error = error
            raise Broke(Failure(BROKEN, f"The upstream gave no answer: {_describe(error)}")) from error
        return sources.head(self._source)

    async def read(self) -> bytes | None:
        try:
            return await anext(self._chunks)  # type: ignore[no-any-return]
        except StopAsyncIteration:
            return None
        except Exception as error:
            raise _broke(error) from error

    async def close(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            await self._close(source)

    async def _ask(self, post: Callable[["Outgoing"], Any], request: "Outgoing") -> None:
        if request.delay:
            await self._pause(request.delay)
        self._source = await post(request)

    async def _pause(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def _iterate(self, source: Any) -> AsyncIterator[bytes] | Iterator[bytes]:
        return sources.achunks(source)

    async def _close(self, source: Any) -> None:
        await sources.aclose(source)


class BlockingInlet(Inlet):
    async def read(self) -> bytes | None:
        try:
            return next(self._chunks, None)
        except Exception as error:
            raise _broke(error) from error

    async def _ask(self, post: Callable[["Outgoing"], Any], request: "Outgoing") -> None:
        time.sleep(request.delay)
        self._source = post(request)

    def _iterate(self, source: Any) -> Iterator[bytes]:
        return sources.chunks(source)

    async def _close(self, source: Any) -> None:
        sources.close(source)


def series_of(translator: "Translator | Recovery | None") -> "OneAnswer | Recovery":
    if translator is None or isinstance(translator, Translator):
        return OneAnswer(translator or Translator())
    return translator


async def read_loop(series: "OneAnswer | Recovery", inlet: Inlet) -> AsyncGenerator[bytes, None]:
    """The client's frames, and b"" when an upstream's head has come. However it ends, so does the answer."""
    try:
        while request := series.next_request():
            failure = None
            try:
                with inlet.attempt():
                    series.begin(*await inlet.open(request))
                    yield b""
                    while series.wants_more and (chunk := await inlet.read()) is not None:
                        if frames := series.feed(chunk):
                            yield frames
            except Broke as broke:
                [failure] = broke.args
            finally:
                await inlet.close()
            if frames := series.close(failure):
                yield frames
        if frames := series.finish():
            yield frames
    finally:
        abort(series, CLIENT_LEFT)


def abort(series: "OneAnswer | Recovery", why: Failure) -> bytes:
    """The terminal event, unless it has been written."""
    return series.abort(why.message, why.code, why.status)


def refusal_as_stream(series: "OneAnswer | Recovery") -> bytes:
    """If no upstream took the request, the stream that says so."""
    if isinstance(series, OneAnswer) or series.translator or not (series.exchange and series.failure):
        return b""
    return series.exchange.translator().stream.refuse(series.failure)


def blocking(frames: AsyncGenerator[bytes, None]) -> Generator[bytes, None, None]:
    try:
        while True:
            yield at_once(anext(frames))
    except StopAsyncIteration:
        return
    finally:
        at_once(frames.aclose())


def at_once(step: Awaitable[T]) -> T:
    try:
        next(step.__await__())
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("blocking code met an await")


def _broke(error: Exception) -> Broke:
    """Each HTTP library has a timeout of its own, and they share only that word in their names."""
    status = 504 if "Timeout" in type(error).__name__ else 502
    return Broke(Failure(BROKEN, f"The upstream connection broke: {_describe(error)}", status))


def _describe(error: Exception) -> str:
    said = str(error).partition(": <")[0]  # aiohttp appends its parser's error, with a misleading 400
    return f"{type(error).__name__}: {said}".removesuffix(": ")
