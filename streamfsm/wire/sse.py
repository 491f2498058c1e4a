"""Server-sent events: cut a byte stream into frames, and a frame into its name and payload."""

import re

from streamfsm.core.limits import Byte, Size
from streamfsm.wire.fastpath import frame_end

_BOM = b"\xef\xbb\xbf"
_LF: Byte = ord("\n")
_CR: Byte = ord("\r")
_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b"error:")
_NAMED = re.compile(rb"event: ([\w.]+)\n").match
_OTHER_FIELD = re.compile(rb"[A-Za-z][\w-]*:")


class NotAFrame(ValueError):
    """A line is no SSE field. Skipping it, as the standard does, would hide an HTML page or an error."""

    def __init__(self, text: bytes) -> None:
        self.text = text  # from that line on


class Framer:
    """The splitter of an SSE stream into frames.

    Frames come out with LF line ends and their closing blank line, however the bytes were cut.
    """

    def __init__(self) -> None:
        # The frame in progress. Its first piece is not copied, since a line is most often all that it lacks.
        self.partial = b""
        self._more: bytearray = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        data, frames, start = self.joined(data), [], 0
        while end := frame_end(data, start):
            frames.append(data[start:end])
            start = end
        if start < len(data):
            self.partial = data[start:]
        return frames

    def joined(self, data: bytes) -> bytes:
        """The frame in progress and then `data`, or b"" if that frame goes on.

        The caller cuts out the frames, and puts what follows the last one in `partial`.
        """
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if _CR in data:
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not self.partial:
            return data
        last = self._more[-1] if self._more else self.partial[-1]
        if not ((last == _LF and data.startswith(b"\n")) or frame_end(data, 0)):
            self._more += data
            return b""
        return self.take(data)

    def take(self, more: bytes) -> bytes:
        """The frame in progress and `more`, after which there is none."""
        partial, self.partial = self.partial, b""
        if not self._more:
            return partial + more
        whole = b"".join((partial, self._more, more))
        self._more.clear()
        return whole

    def is_in_one_piece(self) -> bool:
        """Whether `partial` is all of the frame in progress, and a line feed would be a line of its own."""
        return not (len(self._more) or self._after_cr)

    def size(self) -> Size:
        """Of the frame in progress."""
        return len(self.partial) + len(self._more)

    def close(self) -> bytes:
        """What is left of a last frame that had no blank line, less a field name cut short."""
        rest = self.take(b"")
        whole_lines, _, last = rest.rpartition(b"\n")
        last = last.removeprefix(_BOM)
        return whole_lines if any(field.startswith(last) for field in (*_FIELDS, _BOM)) else rest


def lone_payload(data: bytes) -> bytes | None:
    """The data of what is exactly one frame of one line, b"" if that is a comment, else None."""
    if not data.endswith(b"\n\n"):
        return None
    is_data = data.startswith(b"data: ")
    line = data[6:-2] if is_data else data[:-2]
    if _LF in line or _CR in line:
        return None
    if is_data:
        return line.strip()
    return b"" if line.startswith(b":") else None


def parse_frame(frame: bytes) -> tuple[bytes, bytes]:
    """The frame's event name and data, each maybe empty. An `error:` field reads as an event named error."""
    if (payload := lone_payload(frame)) is not None:
        return b"", payload
    if named := _NAMED(frame):
        payload = lone_payload(frame[named.end() :])
        if payload:
            return named[1], payload
    name = b""
    data = []
    lines = frame.removeprefix(_BOM).split(b"\n")
    for number, line in enumerate(lines):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.strip()
        elif field.lower() == b"error":
            name = b"error"
            data.append(value)
        elif field and line.strip() and not _OTHER_FIELD.match(line):
            raise NotAFrame(b"\n".join(lines[number:]).strip())
    return name, b"\n".join(data).strip()
