"""uvicorn's HTTP protocol, with limits on a request's head and with the corners of HTTP that it leaves out.

It also tells a request what its socket does, so that chunks can go straight there.
"""

import asyncio
import math
import socket
import struct
import time
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any, cast
from wsgiref.handlers import format_date_time

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from streamfsm.server.response_sender import TRANSPORT, DirectTransport

MAX_HEAD_BYTES = 128 << 10
HEAD_SECONDS = 60

_HALF_CLOSE_SECONDS = 1  # A client that only closes its sending side does so right after its request.
_FIRST_LOOK_SECONDS = 0.005
_MOST_WAITING_BYTES = 1 << 20
_PIECE_BYTES = 50  # What even the smallest piece takes.


class _Reading(Enum):
    """What the client's next bytes are."""

    HEAD = "a request's head"
    BODY = "its body"
    OFFER = "what follows a head that offers another protocol"
    LEFTOVERS = "the rest of a request that was refused, to be dropped"


class _Pieces(list[bytes]):
    """What has come of a body since the app last asked. uvicorn takes it with `bytes`."""

    size = 0

    def __bytes__(self) -> bytes:
        return b"".join(self)


class HttpProtocol(HttpToolsProtocol):
    """One client's connection. Parsing, and the heads and ends of responses, stay uvicorn's."""

    def __init__(
        self, head_timeout: float, write_timeout: float, *, app_state: dict[str, Any], **others: Any
    ) -> None:
        self._head_timeout = head_timeout
        self._write_timeout = write_timeout
        self._direct = DirectTransport()
        self._reading = _Reading.HEAD
        self._head_bytes = 0  # Since the last byte of a body, so trailers count too.
        self._asked_at = -math.inf
        self._keeps_alive_after_body = False
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        super().__init__(app_state={**app_state, TRANSPORT: self._direct}, **others)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._direct.attach(transport, self._close)
        super().connection_made(cast(asyncio.Transport, self._direct))
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()
        super().connection_lost(exc)
        if self._direct.sender:
            self._direct.sender.leave()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while self._reading is not _Reading.LEFTOVERS:
            self._head_bytes += len(data)
            try:
                self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                if self._should_upgrade():
                    self._let_go()
                    return self.handle_websocket_upgrade()
                if self._reading is _Reading.OFFER:
                    data = self._decline_offer() + data[upgrade.args[0] :]
                    continue
            except HttpParserError:
                self._refuse(400, "The request is not valid HTTP.")
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse_long_head()
            break
        if not self._is_answering():
            self._await_request()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has left looks like one that only closed its sending side, until it is written to.

        So the first byte of the response goes early, since it is always the same. One that has left resets.
        """
        cycle, is_prompt = self.cycle, self.loop.time() - self._asked_at < _HALF_CLOSE_SECONDS
        if not (self._reading is _Reading.HEAD and is_prompt) or cycle.response_started or self.pipeline:
            return False
        cycle.keep_alive = False
        self._direct.write_early(b"H")
        self._look_for_reset(_FIRST_LOOK_SECONDS)
        return True

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES and self._measure_head() > MAX_HEAD_BYTES:
            self._refuse_long_head()
            raise HttpParserError  # This stops the parser.
        self._head_bytes = 0
        self._stop_read_timer()
        self.server_state.default_headers = _date_header(int(time.time()))  # No timer of ours renews it.
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            self._reading = _Reading.OFFER
            self.scope["method"] = self.parser.get_method().decode()
            return
        self._reading = _Reading.BODY
        super().on_headers_complete()
        if self.expect_100_continue:  # If it is refused, nobody knows whether its body will follow.
            self._keeps_alive_after_body, self.cycle.keep_alive = self.cycle.keep_alive, False
        if self.scope["http_version"] == "1.0":
            _send_without_chunks(self.cycle, self._direct.transport.get_extra_info("socket"))

    def on_body(self, body: bytes) -> None:
        """uvicorn's would copy each piece twice, and stop reading at a size that every agent's body has."""
        self._head_bytes, cycle = 0, self.cycle
        if cycle.response_complete:
            return
        waiting: Any = cycle.body
        if not isinstance(waiting, _Pieces):
            cycle.body = waiting = _Pieces()  # type: ignore[assignment]
        waiting.append(body)
        waiting.size += len(body) + _PIECE_BYTES
        if waiting.size > _MOST_WAITING_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        if self._reading is _Reading.BODY:
            self._reading, self._head_bytes, self._asked_at = _Reading.HEAD, 0, self.loop.time()
            if self._keeps_alive_after_body and not self.cycle.response_started:
                self.cycle.keep_alive = True
            self._keeps_alive_after_body = False
            super().on_message_complete()
            if not self.pipeline:  # A large body pauses reading, and then nobody would see the client leave.
                self.flow.resume_reading()

    def shutdown(self) -> None:
        self._keeps_alive_after_body = False
        super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_reader()
        self._direct.set_full(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer and not self._direct.is_closing():
            self._write_timer.cancel()
        self._direct.set_full(False)

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _measure_head(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _decline_offer(self) -> bytes:
        """The head without its offer, for a new parser. The old one would skip the request's body."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser, self._reading = HttpRequestParser(self), _Reading.HEAD
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([*lines, b"", b""])

    def _refuse_long_head(self) -> None:
        self._refuse(431, f"The request's head is larger than {MAX_HEAD_BYTES} bytes.")

    def _refuse(self, status: int, message: str) -> None:
        if self._reading is _Reading.LEFTOVERS:
            return
        is_answering = self._is_answering()
        if not (self.cycle.response_started if is_answering else self._reading is _Reading.BODY):
            head = b"content-type: text/plain\r\ncontent-length: %d\r\nconnection: close" % len(message)
            self._direct.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, message.encode()))
        if is_answering:
            self._reading, self.cycle.disconnected = _Reading.LEFTOVERS, True
            self._close()
        else:
            self._linger()

    def _close(self) -> None:
        if self._reading is _Reading.BODY and self.cycle.response_complete:
            return self._linger()
        transport = self._direct.transport
        if transport.get_write_buffer_size():
            self._await_reader()
        transport.close()

    def _linger(self) -> None:
        """To close with bytes unread is to reset, and a client that still sends would miss the refusal."""
        self._reading = _Reading.LEFTOVERS
        if not self._direct.is_closing():
            self._direct.transport.write_eof()
            self.flow.resume_reading()
            self._await_request()

    def _await_request(self) -> None:
        if self._read_timer is None:
            self._read_timer = self.loop.call_later(self._head_timeout, self._time_out)

    def _time_out(self) -> None:
        if self._head_bytes and not self._direct.is_closing():
            self._refuse(408, f"The request's head did not arrive in {self._head_timeout:g} seconds.")
        self._reading = _Reading.LEFTOVERS
        self._close()

    def _await_reader(self) -> None:
        """Closing would wait for ever on a client that never reads the end of its response."""
        transport = self._direct.transport
        unsent = transport.get_write_buffer_size()

        def look_again() -> None:
            if transport.get_write_buffer_size() < unsent:
                self._await_reader()
            else:
                transport.abort()

        if self._write_timer:
            self._write_timer.cancel()
        self._write_timer = self.loop.call_later(self._write_timeout, look_again)

    def _look_for_reset(self, pause: float) -> None:
        transport = self._direct.transport
        if transport.is_closing():
            return
        if transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return transport.abort()
        self._read_timer = self.loop.call_later(pause, self._look_for_reset, min(2 * pause, 1))

    def _stop_read_timer(self) -> None:
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None

    def _let_go(self) -> None:
        self._direct.close = self._direct.transport.close
        self._stop_read_timer()
        if self._write_timer:
            self._write_timer.cancel()


@lru_cache(1)
def _date_header(second: int) -> list[tuple[bytes, bytes]]:
    return [(b"date", format_date_time(second).encode())]


def _send_without_chunks(cycle: RequestResponseCycle, peer: socket.socket) -> None:
    """HTTP/1.0 has no chunks, so a stream ends by closing. Until it is whole, to close is to reset."""
    send: Callable[[Any], Any] = cycle.send
    is_stream = False

    def set_resetting(resets: bool) -> None:
        if not cycle.transport.is_closing():
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))

    async def send_unframed(message: Any) -> None:
        nonlocal is_stream
        if message["type"] == "http.response.start":
            if is_stream := all(name != b"content-length" for name, _ in message["headers"]):
                cycle.chunked_encoding = False
                set_resetting(True)
        elif is_stream:
            cycle.expected_content_length = len(message["body"])
            if not message["more_body"]:
                set_resetting(False)
        await send(message)

    cycle.send = send_unframed  # type: ignore[method-assign]
