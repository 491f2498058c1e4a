"""The client's end of one request, on any ASGI server.

Frames come from callbacks, which cannot await. They wait here until the request's task sends them.
Under `serve`, a `DirectTransport` lets them go straight to the socket, and no task is woken for a chunk.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from streamfsm.adapters.asgi_response import Receive, Send, body_message, start_message, until_disconnect
from streamfsm.gateway.commands import Head
from streamfsm.wire.fastpath import Template

TRANSPORT = "streamfsm.transport"  # This is its key in the scope's state.

_MOST_WAITING_BYTES = 1 << 16
_SLICE_BYTES = 1 << 18
_CHUNK = Template(b"%x\r\n%b\r\n")
_CHUNKED = [(b"transfer-encoding", b"chunked")]


class DirectTransport:
    """A client's socket, as its requests know it. uvicorn is given it in place of the real transport."""

    def __init__(self) -> None:
        self.sender: ResponseSender | None = None  # It is told when the socket fills, drains or is lost.
        self.is_full = False
        self.joins_next = (
            False  # The next write is held back for the one after it, which saves a system call.
        )
        self._held = b""
        self._written_early = 0

    def attach(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self.transport, self.is_closing, self.close = transport, transport.is_closing, close

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)

    def write(self, data: bytes) -> None:
        if self.joins_next:
            self.joins_next, self._held = False, data
        else:
            data, self._held, self._written_early = (self._held + data)[self._written_early :], b"", 0
            self.transport.write(data)

    def write_early(self, start: bytes) -> None:
        """Send now what the next write will begin with."""
        self._written_early = len(start)
        self.transport.write(start)

    def set_full(self, is_full: bool) -> None:
        self.is_full = is_full
        if self.sender:
            self.sender.set_full(is_full)


class Pausable(Protocol):
    """A source of frames that can be held up while the client lags."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...


class ResponseSender:
    """Sends one response. It queues what callbacks write, and pauses their source if the client lags."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, receive: Receive, send: Send, socket: DirectTransport | None
    ) -> None:
        self._loop = loop
        self._receive = receive
        self._send = send
        self._socket = socket
        self._write_direct: Callable[[bytes], None] | None = None  # Set while nothing waits for the task.
        self._head: Head | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._waker: asyncio.Future[None] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._on_leaving: Callable[[], None] | None = None
        self._source: Pausable | None = None
        self._is_full = self._is_sending = False
        self.has_left = False
        self._blocked_since: float | None = None  # A tick sets this, and any progress clears it.
        self._unsent = 0  # The bytes in the socket's buffer at that tick.

    @property
    def is_blocked(self) -> bool:
        return self._is_sending or self._is_full

    def stalled_for(self, now: float) -> float:
        """At a tick while it is blocked: the seconds since the client last took anything."""
        unsent = self._socket.transport.get_write_buffer_size() if self._socket else 0
        if self._blocked_since is None or unsent < self._unsent:
            self._blocked_since = now
        self._unsent = unsent
        return now - self._blocked_since

    def listen(self, on_leaving: Callable[[], None]) -> None:
        """The request's body has been read: from now on, say when the client leaves."""
        self._on_leaving = on_leaving
        if self._socket is None:
            self._listener = self._loop.create_task(self._await_disconnect())
        elif self._socket.transport.is_closing():
            self._loop.call_soon(self.leave)
        else:
            self._socket.sender = self

    def read_from(self, source: Pausable | None) -> None:
        self._source = source
        if source and self._is_full:
            source.pause()

    def begin(self, head: Head) -> None:
        self._head = head
        self.wake()

    def write(self, frames: bytes) -> None:
        if (write := self._write_direct) is None:
            return self.hold(frames)
        try:  # noqa: SIM105
            write(_CHUNK % (len(frames), frames))
        except RuntimeError:  # The socket has just closed, and `leave` is about to be called.
            pass

    def hold(self, frames: bytes) -> None:
        """Leave frames to the task, so that they go in one write with what it adds."""
        self._write_direct = None
        self._waiting.append(frames)
        self._waiting_bytes += len(frames)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.set_full(True)
        self.wake()

    def wake(self) -> None:
        if self._waker is not None and not self._waker.done():
            self._waker.set_result(None)

    async def turn(self) -> None:
        """Send what waits, or else sleep until woken."""
        if self._head or self._waiting:
            await self._flush(True)
            if not self._waiting:
                if self._socket:
                    self._write_direct = self._socket.transport.write
                self.set_full(self._socket is not None and self._socket.is_full)
        else:
            self._waker = self._loop.create_future()
            await self._waker

    async def end(self) -> None:
        self._on_leaving = None  # ASGI also says "disconnect" when a response is complete.
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            await self._flush(True)  # The next send then waits for the client, where a tick can see it.
        await self._flush(False)

    def set_full(self, is_full: bool) -> None:
        if is_full != self._is_full:
            self._is_full, self._blocked_since = is_full, None
            if self._source:
                (self._source.pause if is_full else self._source.resume)()

    def leave(self) -> None:
        self.has_left = self.has_left or self._on_leaving is not None
        if self._on_leaving:
            self._on_leaving()

    def drop(self) -> None:
        """Give up on the client. Without its socket we must go on sending, or the host would end cleanly."""
        if self._socket:
            self._socket.transport.abort()

    def close(self) -> None:
        self._on_leaving = self._source = None
        if self._listener:
            self._listener.cancel()
        elif self._socket and self._socket.sender is self:
            self._socket.sender = None

    async def _flush(self, more: bool) -> None:
        self._is_sending = True
        try:
            if head := self._head:
                self._head = None
                await self._send_head(head)
            if self._waiting or not more:
                body, self._waiting_bytes = b"".join(self._waiting), 0
                self._waiting.clear()
                await self._send_body(body, more)
        except OSError:  # This is how ASGI 2.4 says that the client has left.
            self.has_left = True
            self.leave()
        finally:
            self._is_sending, self._blocked_since = False, None

    async def _send_head(self, head: Head) -> None:
        if self._socket and 0 < self._waiting_bytes <= _MOST_WAITING_BYTES:
            self._socket.joins_next = True
        await self._send(start_message(head, _CHUNKED if self._socket and head.is_stream else ()))

    async def _send_body(self, body: bytes, more: bool) -> None:
        """A large body goes in slices, since only a send that returns shows that the client is reading."""
        last = max(len(body) - 1, 0) // _SLICE_BYTES * _SLICE_BYTES
        for start in range(0, last, _SLICE_BYTES):
            await self._send(body_message(body[start : start + _SLICE_BYTES]))
            self._blocked_since = None
        await self._send(body_message(body[last:], more))

    async def _await_disconnect(self) -> None:
        await until_disconnect(self._receive)
        self.leave()
