"""One HTTP/1.1 connection to an upstream. What llhttp parses is handed on in the same callback."""

import asyncio
import re
import socket
import sys
import zlib
from collections.abc import Callable
from errno import EHOSTUNREACH, ENETUNREACH, ETIMEDOUT
from math import inf
from typing import Any, Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from streamfsm.core.failure import Failure
from streamfsm.core.limits import Size
from streamfsm.server.http_client.tls import TlsLayer

_LONGEST_HEAD = 1 << 18  # of anything that is not the body
_SLICE_BYTES = 1 << 16  # unpacked in one turn of the event loop
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BODILESS = (204, 304)
_STATED_TIMEOUT = re.compile(r"\btimeout=(\d{1,6})", re.IGNORECASE)
_UNACKNOWLEDGED = (ETIMEDOUT, EHOSTUNREACH, ENETUNREACH)
# The TCP option that limits how long sent bytes may go unacknowledged, and its units in a second.
_ACKNOWLEDGEMENT_OPTIONS = {
    "linux": (18, 1000),  # TCP_USER_TIMEOUT
    "darwin": (0x80, 1),  # TCP_RXT_CONNDROPTIME
    "win32": (5, 1),  # TCP_MAXRT
}


class Receiver(Protocol):
    """What a response is reported to."""

    def head_received(self, status: int, headers: dict[str, str]) -> None: ...

    def body_received(self, data: bytes) -> None: ...

    def body_ended(self, problem: Failure | str | None) -> None:
        """Called once, also when no head came, and with a `Failure` if no connection could be had.

        A `problem` never quotes the upstream's bytes.
        """


class Connection:
    """One connection to an upstream, and the protocol of its transport.

    It serves one request at a time. Its user ends with `close`, or with `release`, which leads to `keep`.
    """

    def __init__(self, keep: Callable[["Connection"], None]) -> None:
        self._keep = keep
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # so the parser enters no Python code for a chunk
        self._parser: Any = HttpResponseParser(self)
        # What browsers and HTTP clients forgive in an answer. None of it moves the end of a body.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parse: Any = self._parser.feed_data
        self.receiver: Receiver | None = None
        self._is_wanted = True  # false once the connection must not be used again
        self._is_paused = self._is_released = False
        self._dies_after = 0
        self.has_died = False  # The other end stopped acknowledging what it was sent.
        self._reset()
        self._is_over = True  # no answer is due

    def _reset(self) -> None:
        self._headers: dict[str, str] = {}
        self._status = 0
        self._is_head_told = False
        # In the middle of a body that needs no unpacking, this is the receiver's `body_received`.
        self._hand_on: Callable[[bytes], None] | None = None
        self._is_over = False
        self._problem: str | None = None
        self._overhead: Size = 0
        self._unpacker: zlib._Decompress | None = None
        self._packed = b""

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    @property
    def is_silent(self) -> bool:
        """No byte of this answer has come."""
        return not (self._status or self._overhead)

    @property
    def stated_timeout(self) -> float:
        """The seconds for which the last answer's `Keep-Alive` header says that it may stay idle."""
        stated = "keep-alive" in self._headers and _STATED_TIMEOUT.search(self._headers["keep-alive"])
        return int(stated[1]) if stated else inf

    def die_if_unacknowledged(self, seconds: int) -> bool:
        """Have the system end it if a request goes unacknowledged so long. False if the system cannot."""
        if self._dies_after == seconds:
            return True
        try:
            option, units = _ACKNOWLEDGEMENT_OPTIONS[sys.platform]
            self._tcp.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, option, seconds * units)
        except (KeyError, OSError):
            return False
        self._dies_after = seconds
        return True

    def ask(self, head: bytes, body: bytes, receiver: Receiver) -> None:
        self._reset()
        self.receiver = receiver
        if self.is_open:
            self._transport.writelines((head, body))
        else:
            self._break("it closed the connection")
            asyncio.get_running_loop().call_soon(self._dispatch)

    def pause(self) -> None:
        self._is_paused = True
        self._set_reading()

    def resume(self) -> None:
        self._is_paused = False
        asyncio.get_running_loop().call_soon(self._dispatch)

    def release(self) -> None:
        """The receiver has all that it needs. What is left of the body is read and dropped."""
        self.receiver = self._hand_on = None
        self._is_paused = False
        self._is_released = True
        self._dispatch()

    def close(self) -> None:
        self.receiver = self._hand_on = None
        self._is_wanted = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = cast(asyncio.Transport, transport)
        self._transport: asyncio.Transport | TlsLayer = self._tcp
        self._is_reading = True

    def secure(self, transport: TlsLayer) -> None:
        """Go on through TLS. Pauses stay below it."""
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._is_over:  # bytes that belong to no answer must not be taken for the next one
            return self._break(None)
        try:
            self._parse(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._break(f"it is not valid HTTP ({error})")
        pieces = self._pieces
        if pieces:
            self._overhead = 0
            if self._hand_on is not None and len(pieces) == 1:
                return self._hand_on(pieces.pop())
        else:
            self._overhead += len(data)
            if self._overhead > _LONGEST_HEAD:
                self._break(f"its headers are longer than {_LONGEST_HEAD} bytes")
        self._dispatch()

    def connection_lost(self, exc: Exception | None) -> None:
        headers = self._headers
        is_framed = "content-length" in headers or "chunked" in headers.get("transfer-encoding", "").lower()
        if exc is not None:
            self.has_died = getattr(exc, "errno", None) in _UNACKNOWLEDGED
            self._break(f"{type(exc).__name__}: {getattr(exc, 'strerror', None) or exc}".removesuffix(": "))
        elif not self._status:
            self._break("it closed the connection")
        else:
            self._break("it closed before the end of the body" if is_framed else None)
        self._parser = self._parse = None  # They refer back to this object.
        self._dispatch()

    def eof_received(self) -> None:
        """The transport then closes itself."""

    def pause_writing(self) -> None:
        """A request is written whole, however slowly it leaves."""

    def resume_writing(self) -> None:
        """Writing was never paused."""

    def on_message_begin(self) -> None:
        if self._is_over:
            raise HttpParserError("a second answer to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # else it is a trailer
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status
        else:
            self._headers.clear()

    def on_message_complete(self) -> None:
        if self._status:
            self._is_over, self._hand_on = True, None
            self._is_wanted = self._is_wanted and self._parser.should_keep_alive()

    def _break(self, problem: str | None) -> None:
        """Read no more. What came before is still handed on."""
        if not self._is_over:
            self._is_over, self._problem = True, problem
        self._hand_on, self._is_wanted = None, False
        self._transport.abort()

    def _dispatch(self) -> None:
        """Tell the receiver what is new. It may release or close the connection from any of its methods."""
        if self.receiver and self._status and not self._is_head_told:
            self._begin_body()
            self.receiver.head_received(self._status, self._headers)
            if self.receiver and not (self._is_over or self._unpacker):
                self._hand_on = self.receiver.body_received
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self.receiver and self._unpacker:
            data = self._unpack(data)
        if self.receiver and data:
            self.receiver.body_received(data)
        if not self.receiver:
            self._packed, self._unpacker = b"", None
        if self._packed:
            if not self._is_paused:
                asyncio.get_running_loop().call_soon(self._dispatch)
        elif self._is_over:
            self._finish()
        self._set_reading()

    def _begin_body(self) -> None:
        self._is_head_told = True
        encoding = self._headers.get("content-encoding", "").lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
        elif encoding in ("br", "zstd") and self._status not in _BODILESS:
            self._give_up(f"it is compressed with {encoding}, which was not asked for")

    def _unpack(self, data: bytes) -> bytes:
        assert self._unpacker is not None
        self._packed += data
        if self._is_paused or not self._packed:
            return b""
        try:
            data = self._unpacker.decompress(self._packed, _SLICE_BYTES)
        except zlib.error:
            self._give_up("its compressed body is damaged")
            return b""
        if self._unpacker.eof:  # gzip may come in several members
            self._packed, self._unpacker = self._unpacker.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
        elif not (tail := self._unpacker.unconsumed_tail):
            # Up to one match may still be inside zlib, though all of the input has gone in.
            self._packed, data = b"", data + self._unpacker.decompress(b"")
        else:
            self._packed = tail
        return data

    def _give_up(self, problem: str) -> None:
        self._break(problem)
        self._problem, self._packed = problem, b""
        self._pieces.clear()

    def _finish(self) -> None:
        if receiver := self.receiver:
            self.receiver = None
            receiver.body_ended(self._problem)
        if not self._is_released:
            return
        self._is_released = False
        if self._is_wanted and self.is_open and not self._transport.get_write_buffer_size():
            self._keep(self)
        else:
            self._transport.abort()

    def _set_reading(self) -> None:
        wanted = not (self._is_paused or self._packed)
        if wanted != self._is_reading and self.is_open:
            self._is_reading = wanted
            if wanted:
                self._tcp.resume_reading()
            else:
                self._tcp.pause_reading()
