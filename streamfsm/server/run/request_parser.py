"""A client's bytes as HTTP/1 requests. llhttp parses, and this adds a limit and declines other protocols."""

from collections import deque
from enum import Enum
from itertools import chain
from typing import Any
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url
from msgspec import Struct

from streamfsm.core.failure import ApiError

MAX_HEAD_BYTES = 128 << 10


class Reading(Enum):
    """What the client's next bytes are."""

    HEAD = "a request's head"
    BODY = "its body"
    LEFTOVERS = "of no use, and dropped"


class Message(Struct):
    """A request whose head has been parsed."""

    method: str
    path: str
    query: str
    headers: dict[str, str]
    is_http_1_1: bool
    keeps_alive: bool
    awaits_continue: bool
    pieces: list[bytes] | None  # What has come of its body and is yet to be taken. None if nobody will.
    is_whole: bool = False


class RequestParser:
    """The reader of one connection. Its user takes each of the `messages` out once it is answered."""

    def __init__(self) -> None:
        self.state = Reading.HEAD
        self.messages: deque[Message] = deque()
        self.head_bytes = 0  # Since the last byte of a body, so trailers count too.
        self._latest: Message | None = None
        self._llhttp: Any = None
        self._url: list[bytes] = []
        self._fields: list[tuple[bytes, bytes]] = []
        self.on_url = self._url.append
        self._start_over()

    def feed(self, data: bytes) -> bytes:
        """Raises `ApiError` for what cannot be read. If a WebSocket begins, this gives all of its bytes."""
        while self.state is not Reading.LEFTOVERS:
            self.head_bytes += len(data)
            try:
                self._llhttp.feed_data(data)
            except HttpParserUpgrade as upgrade:
                rest = data[upgrade.args[0] :]
                offer = dict(self._fields).get(b"upgrade")
                if offer is None:
                    raise ApiError("", "This proxy makes no tunnels.") from None
                if offer.lower() == b"websocket" and not self.messages:
                    return self._head() + rest
                data = self._head(without=b"upgrade") + rest
                self._start_over()  # The old parser would skip the request's body.
                continue
            except HttpParserError:
                if not self._is_head_too_long():
                    raise ApiError("", "The request is not valid HTTP.") from None
            if self.head_bytes > MAX_HEAD_BYTES:
                raise ApiError("", f"The request's head is larger than {MAX_HEAD_BYTES} bytes.", 431)
            break
        return b""

    def stop(self) -> None:
        self.state, self._llhttp = Reading.LEFTOVERS, None  # It refers back to this object.

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self._is_head_too_long():
            raise HttpParserError  # This stops llhttp.
        llhttp, self.head_bytes = self._llhttp, 0
        if llhttp.should_upgrade():  # llhttp stops after this head, and `feed` deals with the offer.
            return
        url, is_http_1_1 = parse_url(b"".join(self._url)), llhttp.get_http_version() == "1.1"
        headers = {name.decode(): value.decode("latin-1") for name, value in self._fields}
        self._latest = Message(
            llhttp.get_method().decode(),
            unquote(url.path.decode("ascii")),
            (url.query or b"").decode("latin-1"),
            headers,
            is_http_1_1,
            is_http_1_1 and llhttp.should_keep_alive(),
            is_http_1_1 and headers.get("expect", "").lower() == "100-continue",
            [],
        )
        self.messages.append(self._latest)
        self.state = Reading.BODY

    def on_body(self, piece: bytes) -> None:
        self.head_bytes = 0
        if self._latest and self._latest.pieces is not None:
            self._latest.pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._latest:
            self._latest.is_whole, self._latest = True, None
            self._await_head()

    def _start_over(self) -> None:
        self._llhttp = HttpRequestParser(self)
        self._llhttp.set_dangerous_leniencies(lenient_data_after_close=True)  # Such bytes are then ignored.
        self._await_head()

    def _await_head(self) -> None:
        self.state, self.head_bytes = Reading.HEAD, 0
        self._url.clear()
        self._fields.clear()

    def _is_head_too_long(self) -> bool:
        """`head_bytes` counts whole reads, so it may include the start of a body."""
        if self.head_bytes <= MAX_HEAD_BYTES:
            return False
        return sum(map(len, chain(self._url, *self._fields))) + 4 * len(self._fields) > MAX_HEAD_BYTES

    def _head(self, without: bytes = b"") -> bytes:
        """The head that has been parsed, as bytes again."""
        version = self._llhttp.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self._llhttp.get_method(), b"".join(self._url), version)]
        lines += [b"%b: %b" % field for field in self._fields if field[0] != without]
        return b"\r\n".join([*lines, b"", b""])
