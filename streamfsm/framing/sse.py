"""Server-sent events: cut a byte stream into frames, and a frame into its name and payload."""

import re

_BOM = b"\xef\xbb\xbf"
_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b"error:")
_OTHER_FIELD = re.compile(rb"[A-Za-z][\w-]*:")


class NotAFrame(ValueError):
    """A line is no SSE field. Skipping it, as the standard does, would hide an HTML page or an error."""

    def __init__(self, text: bytes) -> None:
        self.text = text  # from that line on


class Framer:
    """Frames come out with LF line ends and their closing blank line, however the bytes were cut."""

    __slots__ = ("_after_cr", "buffer")

    def __init__(self) -> None:
        self.buffer = bytearray()  # the frame in progress; never scanned twice
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if 13 in data:
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        buffer = self.buffer
        if buffer:
            if b"\n\n" not in buffer[-1:] + data:
                buffer += data
                return []
            data = bytes(buffer) + data
            buffer.clear()
        *frames, rest = data.split(b"\n\n")
        buffer += rest
        return [b"%b\n\n" % frame for frame in frames]

    def close(self) -> bytes:
        """What is left of a last frame that had no blank line, less a field name cut short."""
        rest = bytes(self.buffer)
        self.buffer.clear()
        whole_lines, _, last = rest.rpartition(b"\n")
        last = last.removeprefix(_BOM)
        return whole_lines if any(field.startswith(last) for field in (*_FIELDS, _BOM)) else rest


def lone_payload(data: bytes) -> bytes | None:
    """The data of what is exactly one frame of one line, b"" if that is a comment, else None."""
    line, _, rest = data.partition(b"\n")
    if rest != b"\n" or 13 in line:
        return None
    if line[:6] == b"data: ":
        return line[6:].strip()
    return b"" if line[:1] == b":" else None


def parse_frame(frame: bytes) -> tuple[bytes, bytes]:
    """The frame's event name and data, each maybe empty. An `error:` field reads as an event named error."""
    if (payload := lone_payload(frame)) is not None:
        return b"", payload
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
