"""A client's TLS over any transport.

The event loop's own layer costs more for each chunk, holds a large buffer for each connection, and drops
what it has not read if the connection ends while it is paused. OpenSSL does all the work here too.
"""

import asyncio
import ssl
from collections.abc import Iterable
from typing import Any

from streamfsm.core.limits import Size

_RECORD_BYTES: Size = 1 << 14  # The most that a record holds.


class TlsLayer:
    """The protocol of the transport below it, and the transport of the protocol above it.

    It has just the methods that the client uses. `handshake` is done when data may be sent.
    """

    def __init__(self, below: Any, above: Any, context: ssl.SSLContext, host: str) -> None:
        self._below = below
        self.set_protocol(above)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        # The public methods only call this object's, and would add a Python frame to each record.
        inner = self._tls._sslobj  # type: ignore[attr-defined]
        self._take, self._read, self._write = self._incoming.write, inner.read, inner.write
        self._is_secure: bool = False
        self._error: Exception | None = None
        self.handshake: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.abort, self.is_closing = below.abort, below.is_closing
        self.get_write_buffer_size = below.get_write_buffer_size
        below.set_protocol(self)
        self._shake_hands()

    def set_protocol(self, above: Any) -> None:
        self._above, self._hand_on = above, above.data_received

    def write(self, data: bytes) -> None:
        self.writelines((data,))

    def writelines(self, pieces: Iterable[bytes]) -> None:
        """Record by record, since OpenSSL's buffer never shrinks."""
        records = []
        try:
            for piece in pieces:
                view = memoryview(piece)
                for start in range(0, len(piece), _RECORD_BYTES):
                    self._write(view[start : start + _RECORD_BYTES])
                    records.append(self._outgoing.read())
        except ssl.SSLError as error:
            return self._end(error)
        self._below.writelines(records)

    def data_received(self, data: bytes) -> None:
        self._take(data)
        if not (self._is_secure or self._shake_hands()):
            return
        pieces: list[bytes] = []
        error: Exception | None = None
        has_ended: bool = False
        size: Size = min(len(data), _RECORD_BYTES)  # Room for a whole record would be slow to allocate.
        is_filled: bool = False
        try:
            while not has_ended and (is_filled or self._incoming.pending):
                piece: bytes = self._read(size)
                pieces.append(piece)
                has_ended = not piece  # This is the other end's notice that it closes.
                is_filled, size = len(piece) == size, _RECORD_BYTES
        except ssl.SSLWantReadError:
            self._flush()  # The server may be waiting for our part of a new handshake.
        except ssl.SSLError as raised:
            has_ended, error = True, raised
            self._flush()
        if plain := pieces[0] if len(pieces) == 1 else b"".join(pieces):
            self._hand_on(plain)
        if has_ended:
            self._end(error)

    def connection_lost(self, error: Exception | None) -> None:
        error = self._error or error
        if self._is_secure:
            self._above.connection_lost(error)
        elif not self.handshake.done():
            self.handshake.set_exception(error or OSError("it closed the connection"))
        self._above = self._hand_on = self._error = None  # They refer back to this object.

    def eof_received(self) -> None:
        """The transport below then closes itself."""

    def pause_writing(self) -> None:
        """A request is written whole, however slowly it leaves."""

    def resume_writing(self) -> None:
        """Writing was never paused."""

    def _shake_hands(self) -> bool:
        """Go as far as the bytes that have come allow. True if it is done."""
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            self._flush()
        except OSError as error:
            self._flush()
            self._end(error)
        else:
            self._flush()
            self._is_secure = True
            if not self.handshake.done():
                self.handshake.set_result(None)
        return self._is_secure

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._below.write(self._outgoing.read())

    def _end(self, error: Exception | None) -> None:
        self._error = error
        self.abort()
