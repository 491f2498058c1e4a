"""The client's end of one request, on any ASGI server.

Frames come from callbacks, which cannot await. They wait here until the request's task sends them.
Under `serve`, a `Shortcut` lets them go straight to the socket, and no task is woken for a chunk.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from starlette.types import Message, Receive, Send

SOCKET = "streamfsm.socket"  # its key in the scope's state

_MOST_WAITING_BYTES = 1 << 16
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]
_CHUNKED = [*STREAM_HEADERS, (b"transfer-encoding", b"chunked")]


class Shortcut:
    """A client's socket, as its requests know it. uvicorn is given it in place of the transport."""

    outlet: "Outlet | None" = None  # told when the socket fills, drains or is lost
    is_full = False
    joins_next = False  # hold the next write back for the one after it, which saves a system call
    _held = b""

    def attach(self, transport: asyncio.Transport) -> None:
        self.transport, self.is_closing = transport, transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)

    def write(self, data: bytes) -> None:
        if self.joins_next:
            self.joins_next, self._held = False, data
        else:
            data, self._held = self._held + data, b""
            self.transport.write(data)

    def set_full(self, is_full: bool) -> None:
        self.is_full = is_full
        if self.outlet:
            self.outlet.set_full(is_full)


class Pausable(Protocol):
    def pause(self) -> None: ...

    def resume(self) -> None: ...


class Outlet:
    __slots__ = (
        "_direct",
        "_head",
        "_is_full",
        "_listener",
        "_loop",
        "_on_leaving",
        "_send",
        "_socket",
        "_source",
        "_waiting",
        "_waiting_bytes",
        "_waker",
        "blocked_since",
        "has_left",
        "is_sending",
        "receive",
        "status",
    )

    def __init__(
        self, loop: asyncio.AbstractEventLoop, receive: Receive, send: Send, socket: Shortcut | None
    ) -> None:
        self._loop = loop
        self.receive = receive
        self._send = send
        self._socket = socket
        self._direct: asyncio.Transport | None = None  # once the head has gone
        self._head: Message | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._waker: asyncio.Future[None] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._on_leaving: Callable[[], None] | None = None
        self._source: Pausable | None = None
        self._is_full = False
        self.status: int | None = None  # set once the head is decided
        self.is_sending = False
        self.has_left = False
        self.blocked_since: float | None = None  # set by a tick, and cleared by progress

    @property
    def is_blocked(self) -> bool:
        return self.is_sending or self._is_full

    def listen(self, on_leaving: Callable[[], None]) -> None:
        """The body has been read: from now on, say when the client leaves."""
        self._on_leaving = on_leaving
        if self._socket is None:
            self._listener = self._loop.create_task(self._await_disconnect())
        elif self._socket.transport.is_closing():
            self._loop.call_soon(self.leave)
        else:
            self._socket.outlet = self

    def read_from(self, source: Pausable | None) -> None:
        """Name what is to be paused while the client lags."""
        self._source = source
        if source and self._is_full:
            source.pause()

    def begin_stream(self, headers: Mapping[str, str]) -> None:
        fixed = _CHUNKED if self._socket else STREAM_HEADERS
        self._begin(200, fixed, headers)
        self.wake()

    def write(self, frames: bytes) -> None:
        if (transport := self._direct) is None:
            self.hold(frames)
            self.wake()
        elif not transport.is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(frames), frames))

    def hold(self, frames: bytes) -> None:
        """Keep frames for the task, so that they go in one write with what it adds."""
        self._direct = None
        self._waiting.append(frames)
        self._waiting_bytes += len(frames)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.set_full(True)

    def wake(self, *_: object) -> None:
        if self._waker is not None and not self._waker.done():
            self._waker.set_result(None)

    async def turn(self) -> None:
        """Send what waits, or else sleep until woken."""
        if self._head or self._waiting:
            await self._flush(True)
            if not self._waiting:
                if self._socket:
                    self._direct = self._socket.transport
                self.set_full(self._socket is not None and self._socket.is_full)
        else:
            self._waker = self._loop.create_future()
            await self._waker

    async def reply(self, status: int, body: bytes, kind: bytes, headers: Mapping[str, str]) -> None:
        self._begin(status, [(b"content-type", kind), (b"content-length", b"%d" % len(body))], headers)
        self.hold(body)
        await self.end()

    async def end(self) -> None:
        self._on_leaving = None  # ASGI also says "disconnect" when a response is complete
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            await self._flush(True)  # so that the next send waits for the client, under the clock
        await self._flush(False)

    def set_full(self, is_full: bool) -> None:
        if is_full != self._is_full:
            self._is_full, self.blocked_since = is_full, None
            if self._source:
                (self._source.pause if is_full else self._source.resume)()

    def leave(self) -> None:
        if self._on_leaving:
            self.has_left = True
            self._on_leaving()

    def drop(self) -> None:
        """Give up on the client. Without its socket, it is left to the server to close."""
        self.has_left = True
        if self._socket:
            self._socket.transport.abort()

    def close(self) -> None:
        self._on_leaving = self._source = None
        if self._listener:
            self._listener.cancel()
        elif self._socket and self._socket.outlet is self:
            self._socket.outlet = None

    def _begin(self, status: int, fixed: list[tuple[bytes, bytes]], headers: Mapping[str, str]) -> None:
        pairs = fixed + [(name.encode(), value.encode()) for name, value in headers.items()]
        self.status, self._head = status, {"type": "http.response.start", "status": status, "headers": pairs}

    async def _flush(self, more: bool) -> None:
        self.is_sending = True
        try:
            if head := self._head:
                self._head = None
                if self._socket and 0 < self._waiting_bytes <= _MOST_WAITING_BYTES:
                    self._socket.joins_next = True
                await self._send(head)
            if self._waiting or not more:
                body, self._waiting_bytes = b"".join(self._waiting), 0
                self._waiting.clear()
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
        except OSError:  # how ASGI 2.4 says that the client has left
            self.has_left = True
        finally:
            self.is_sending, self.blocked_since = False, None

    async def _await_disconnect(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.leave()
