"""The one place that tells an event stream from a whole body and from one JSON event a line.

Providers mislabel all three, so the bytes decide.
"""

from enum import Enum

from streamfsm.core.jsontext import PADDING, is_unclosed


class BodyFormat(Enum):
    """The form in which an answer's bytes come."""

    SSE = "server-sent events, or whatever else is not JSON"
    BODY = "one JSON value"
    LINES = "one JSON event a line"


def is_markup(start: bytes) -> bool | None:
    """Whether a body that begins so is a page, such as a gateway's. None while it is only padding."""
    start = start.lstrip(PADDING)
    return start.startswith(b"<") if start else None


class FormatSniffer:
    """Takes an answer's bytes, cut anywhere, and gives them on as SSE unless they are one body."""

    __slots__ = ("_first_line", "form", "held")

    def __init__(self) -> None:
        self.form: BodyFormat | None = None
        self.held = bytearray()
        self._first_line = 0  # its length, once it is known to be whole JSON

    def feed(self, data: bytes) -> bytes:
        if self.form is BodyFormat.SSE:
            return data
        if not self.held and self.form is None:
            data = data.lstrip(PADDING)
            if data[:1] not in b"{[":
                self.form = BodyFormat.SSE
                return data
        self.held += data
        if self.form is None:
            self.form = self._form_of_json(data)
        if self.form is not BodyFormat.LINES or not (self._first_line or b"\n" in data):
            return b""
        self._first_line = 0
        *lines, rest = bytes(self.held).split(b"\n")
        self.held[:] = rest
        return b"".join(b"data: %b\n\n" % line.strip() for line in lines if line.strip())

    def close(self) -> bytes:
        """What is left: a last event, or, if `form` is now BODY, the whole body."""
        rest = bytes(self.held)
        self.held.clear()
        if self.form is BodyFormat.LINES:
            return b"data: " + rest.strip()
        if rest:
            self.form = BodyFormat.BODY
        return rest

    def _form_of_json(self, data: bytes) -> BodyFormat | None:
        """A first line that is whole, with more after it, is an event."""
        if not self._first_line:
            if b"\n" not in data:
                return None
            self._first_line = self.held.index(b"\n") + 1
            if is_unclosed(bytes(self.held[: self._first_line])):
                return BodyFormat.BODY
            data = bytes(self.held[self._first_line :])
        return BodyFormat.LINES if data.strip() else None
