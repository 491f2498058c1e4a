"""Read and close the things that an answer arrives in, without importing their libraries.

An `EventSource` is read through its response's raw bytes. Its own parser would drop the line after
a byte order mark and a last event that lacks its blank line.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import Any, Protocol

import anyio

from streamfsm.adapters.intake import MAX_ERROR_BYTES, Refused, http_failure

_CLOSE_SECONDS = 5


class _HttpxResponse(Protocol):
    def iter_bytes(self) -> Iterable[bytes]: ...


class _AiohttpResponse(Protocol):
    def release(self) -> Any: ...


class _EventSource(Protocol):
    @property
    def response(self) -> _HttpxResponse: ...


Source = Iterable[bytes] | _HttpxResponse | _EventSource
AsyncSource = AsyncIterable[bytes] | _HttpxResponse | _EventSource | _AiohttpResponse


def _unwrap(source: Any) -> Any:
    return getattr(source, "response", source)


def _status(source: Any) -> int:
    status = getattr(source, "status_code", None) or getattr(source, "status", None)
    return status if isinstance(status, int) else 200


def read(source: Source) -> Generator[bytes, None, None]:
    """The body's bytes as they come. An HTTP error raises `Refused`."""
    body = _unwrap(source)
    chunks = body.iter_bytes() if hasattr(body, "iter_bytes") else body
    if _status(body) >= 300:
        raise Refused(http_failure(_status(body), read_start(chunks)))
    yield from chunks


async def aread(source: AsyncSource) -> AsyncIterable[bytes]:
    """Like `read`. It hands back the library's own iterator, to add no layer to every chunk's way."""
    chunks = body = _unwrap(source)
    if hasattr(body, "aiter_bytes"):
        chunks = body.aiter_bytes()
    elif hasattr(body, "release"):
        chunks = aiohttp_chunks(body.content)
    if _status(body) >= 300:
        raise Refused(http_failure(_status(body), await aread_start(chunks)))
    return chunks  # type: ignore[no-any-return]


async def aiohttp_chunks(content: Any) -> AsyncGenerator[bytes, None]:
    try:
        while chunk := await content.readany():
            yield chunk
    except Exception:
        # aiohttp reports a break ahead of the bytes that came before it, and has no public way to them.
        if getattr(content, "_buffer", None):
            yield b"".join(content._buffer)
        raise


def read_start(chunks: Iterable[bytes], limit: int = MAX_ERROR_BYTES) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


async def aread_start(chunks: AsyncIterable[bytes], limit: int = MAX_ERROR_BYTES) -> bytes:
    """The whole body, or a little more than `limit` bytes of it."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


def close(source: Source | AsyncSource) -> None:
    if hasattr(body := _unwrap(source), "close"):
        body.close()


async def aclose(source: AsyncSource) -> None:
    """Close the source, even in a task that has been cancelled."""
    if hasattr(body := _unwrap(source), "aclose"):
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            await body.aclose()
    else:
        close(source)
