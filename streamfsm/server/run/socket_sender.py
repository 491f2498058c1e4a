"""Writing a response straight to a client's socket, so that no task is woken for any part of it."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from http.client import responses
from wsgiref.handlers import format_date_time

from streamfsm.core.limits import Size
from streamfsm.core.text import fits_header
from streamfsm.gateway.commands import Head
from streamfsm.server.run.request_parser import Message
from streamfsm.server.sender import Sender
from streamfsm.wire.fastpath import Template

_CHUNK = Template(b"%x\r\n%b\r\n")
_LAST_CHUNK = b"0\r\n\r\n"


class _Framing(Enum):
    """How the client learns where the body ends."""

    CHUNKS = "by the last chunk"
    LENGTH = "by the head"
    CLOSING = "by the end of the connection, since HTTP/1.0 has no chunks"
    NO_BODY = "it gets none, since it asked with HEAD or has left"


_CHUNKS = _Framing.CHUNKS


@lru_cache(1)
def http_date(second: int) -> str:
    return format_date_time(second)


def encode_head(head: Head, keeps_alive: bool, is_chunked: bool = False) -> bytes:
    """A header that could break its line is left out."""
    lines = [
        f"HTTP/1.1 {head.status} {responses.get(head.status, '')}",
        f"date: {http_date(int(time.time()))}",
    ]
    lines += filter(fits_header, map(": ".join, head.headers.items()))
    if is_chunked:
        lines.append("transfer-encoding: chunked")
    lines.append("\r\n" if keeps_alive else "connection: close\r\n\r\n")
    return "\r\n".join(lines).encode()


def reset(transport: asyncio.Transport) -> None:
    """Cut the connection, in a way that no client takes for the end of a response."""
    _reset_on_closing(transport, True)
    transport.abort()


def _reset_on_closing(transport: asyncio.Transport, resets: bool) -> None:
    if peer := transport.get_extra_info("socket"):
        with suppress(OSError):  # The socket has gone already.
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))


class SocketSender(Sender):
    """The sender of one HTTP/1 response. It calls `on_sent` when the socket has taken all of it."""

    def __init__(self, transport: asyncio.Transport, asked: Message, on_sent: Callable[[], None]) -> None:
        Sender.__init__(self)
        self.keeps_alive = asked.keeps_alive
        self.has_begun = False
        self._transport = transport
        self._write = transport.write
        self._on_sent: Callable[[], None] | None = on_sent
        self._framing = _CHUNKS if asked.is_http_1_1 else _Framing.CLOSING
        if asked.method == "HEAD":
            self._framing = _Framing.NO_BODY
        self._held: list[bytes] = []
        self._sent_early: Size = 0
        self._has_ended = False
        self._unsent: Size = 0  # The bytes in the socket's buffer at the last tick.

    def send_first_byte(self) -> None:
        """It is the same in every response, so it can go before the rest is known."""
        self._sent_early = 1
        self._write(b"H")

    def begin(self, head: Head) -> None:
        if self.has_left:
            return
        if not head.is_stream and self._framing is not _Framing.NO_BODY:
            self._framing = _Framing.LENGTH
        elif self._framing is _Framing.CLOSING:  # Until the stream is whole, no close may pass for its end.
            _reset_on_closing(self._transport, True)
        self.has_begun = True
        self._held.append(encode_head(head, self.keeps_alive, self._framing is _CHUNKS)[self._sent_early :])
        if head.is_stream:  # Its first frames may be in the same read, and then they share one write.
            asyncio.get_running_loop().call_soon(self._flush)

    def write(self, frames: bytes) -> None:
        if self._held or self._framing is not _CHUNKS:
            self.hold(frames)
            return self._flush()
        try:  # noqa: SIM105
            self._write(_CHUNK % (len(frames), frames))
        except RuntimeError:  # The socket has just closed, and `leave` is about to be called.
            pass

    def hold(self, frames: bytes) -> None:
        if frames and self._framing is not _Framing.NO_BODY:  # An empty chunk would end the body.
            self._held.append(_CHUNK % (len(frames), frames) if self._framing is _CHUNKS else frames)

    def end(self) -> None:
        if self._framing is _CHUNKS:
            self._held.append(_LAST_CHUNK)
        elif self._framing is _Framing.CLOSING:
            _reset_on_closing(self._transport, False)
        self._flush()
        self._has_ended = True
        self._report_if_sent()

    def drop(self) -> None:
        reset(self._transport)

    def stalled_for(self, now: float) -> float:
        before, self._unsent = self._unsent, self._transport.get_write_buffer_size()
        if self._unsent < before:
            self._blocked_since = None
        return Sender.stalled_for(self, now)

    def set_full(self, is_full: bool) -> None:
        Sender.set_full(self, is_full)
        self._report_if_sent()

    def leave(self) -> None:
        self._framing = _Framing.NO_BODY
        self._held.clear()
        Sender.leave(self)
        self._report_if_sent()

    def _flush(self) -> None:
        if self._held and not self._transport.is_closing():
            self._write(b"".join(self._held))
        self._held.clear()

    def _report_if_sent(self) -> None:
        on_sent = self._on_sent
        if on_sent is not None and self._has_ended and (self.has_left or not self._is_full):
            self._on_sent = None
            on_sent()
