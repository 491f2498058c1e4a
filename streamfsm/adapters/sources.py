"""Read and close the things that an answer arrives in, without importing their libraries.

An `EventSource` is read through its response's raw bytes. Its own parser would drop the line after
a byte order mark and a last event that lacks its blank line.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol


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


Source = Iterable[bytes] | _HttpxResponse | _EventSource
AsyncSource = AsyncIterable[bytes] | _HttpxResponse | _EventSource | _AiohttpResponse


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
    pieces: AsyncIterable[bytes] = body.aiter_bytes() if hasattr(body, "aiter_bytes") else body
    return aiter(pieces)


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
