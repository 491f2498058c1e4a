"""Read and close the things that an answer arrives in, without importing their libraries.

An `EventSource` is read through its response's raw bytes. Its own parser would drop the line after
a byte order mark and a last event that lacks its blank line.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO, IOBase
from os import PathLike
from typing import Any, Protocol

from streamfsm.translator.translator import Model
from streamfsm.wire.payloads import as_json

_WHAT_IS_TAKEN = (
    "a source is bytes, a pathlib.Path, an HTTP response, or an iterable of bytes, text or parsed chunks"
)


class _HttpxResponse(Protocol):
    """A response of httpx or httpx2."""

    def iter_bytes(self) -> Iterable[bytes]: ...


class _AiohttpResponse(Protocol):
    """A response of aiohttp."""

    def release(self) -> Any: ...


class _EventSource(Protocol):
    """An event source of httpx-sse or httpx2."""

    @property
    def response(self) -> _HttpxResponse: ...


_Chunk = bytes | str | Mapping[str, Any] | Model
_AnySource = bytes | PathLike[str] | _HttpxResponse | _EventSource
Source = Iterable[_Chunk] | _AnySource
AsyncSource = AsyncIterable[_Chunk] | _AnySource | _AiohttpResponse


def opened(source: Any) -> Any:
    """Bytes and a path as files, and any other source as it is. What is no source raises `TypeError`."""
    if isinstance(source, bytes | bytearray | memoryview):
        return BytesIO(source)
    if isinstance(source, PathLike):
        return open(source, "rb")  # The driver closes it.
    is_readable = isinstance(body := _unwrap(source), Iterable | AsyncIterable) or is_response(source)
    if isinstance(body, str | Mapping) or not (is_readable or hasattr(body, "aiter_bytes")):
        raise TypeError(f"{_WHAT_IS_TAKEN}, not {type(source).__name__}")
    return source


def as_bytes(chunk: Any) -> bytes:
    """A parsed chunk becomes the event that it was parsed from."""
    if isinstance(chunk, str):
        return chunk.encode(errors="replace")
    if isinstance(chunk, bytes | bytearray | memoryview):
        return bytes(chunk)
    if isinstance(chunk, Mapping) or hasattr(chunk, "model_dump_json"):
        return b"data: %b\n\n" % as_json(chunk)
    raise TypeError(f"{_WHAT_IS_TAKEN}, and this one gave {type(chunk).__name__}")


def _unwrap(source: Any) -> Any:
    return getattr(source, "response", source)


def head(source: Source | AsyncSource) -> tuple[int, Mapping[str, str]]:
    """Its status, and its headers with their names in lower case."""
    body = _unwrap(source)
    status = getattr(body, "status_code", None) or getattr(body, "status", None)
    status = status if isinstance(status, int) else 200
    headers = {name.lower(): value for name, value in getattr(body, "headers", {}).items()}
    return status, headers


def chunks(source: Source) -> Iterator[bytes]:
    body = _unwrap(source)
    pieces: Iterable[bytes] = body.iter_bytes() if hasattr(body, "iter_bytes") else body
    return iter(pieces)


def achunks(source: AsyncSource) -> AsyncIterator[bytes]:
    body = _unwrap(source)
    if hasattr(body, "release"):
        return _aiohttp_chunks(body.content)
    if isinstance(body, IOBase):
        return _file_chunks(body)
    pieces: AsyncIterable[bytes] = body.aiter_bytes() if hasattr(body, "aiter_bytes") else body
    return aiter(pieces)


async def _file_chunks(file: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    for line in file:
        yield line


async def _aiohttp_chunks(content: Any) -> AsyncGenerator[bytes, None]:
    try:
        while chunk := await content.readany():
            yield chunk
    except Exception:
        # aiohttp reports a break ahead of the bytes that came before it.
        rest = b""
        with suppress(Exception):
            content.set_exception(None)
            rest = content.read_nowait()
        if rest:
            yield rest
        raise


def is_response(source: Any) -> bool:
    """Whether it is read from a connection that its HTTP client could keep."""
    return hasattr(body := _unwrap(source), "iter_bytes") or hasattr(body, "release")


def close(source: Source | AsyncSource | None) -> None:
    """A failure to close is dropped: the answer is decided by then, and must still get its ending."""
    if hasattr(body := _unwrap(source), "close"):
        with suppress(Exception):
            body.close()


async def aclose(source: AsyncSource) -> None:
    if not hasattr(body := _unwrap(source), "aclose"):
        return close(source)
    with suppress(Exception):
        await body.aclose()
