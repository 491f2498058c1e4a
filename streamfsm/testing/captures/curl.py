"""What curl prints with `-i`, `-v` and `--raw`, alone or together."""

import re

from streamfsm.testing.captures.capture import Capture, Headers

_HEAD = re.compile(rb"\s*HTTP/[\d.]+ (\d{3})[^\n]*\n((?:[^\r\n]+\r?\n)*+)(?:\r?\n|\Z)").match
_VERBOSE_STATUS = re.compile(rb"(?m)^< HTTP/[\d.]+ (\d{3})")
_VERBOSE_REQUEST = re.compile(rb"(?m)^> ([A-Z]+) (\S+) HTTP/")
# With 2>&1 these land wherever the body has got to, also in the middle of a line.
_INTERJECTION = re.compile(
    rb"[{}] \[\d+ bytes data\][ \t]*\r?\n"
    rb"|\* (?:Connection #\d|Closing connection|TLSv1|shutting down|we are done|transfer closed)[^\n\"]*\n"
    rb"|\r *+\d++ ++[\d.]++[kMG]? ++\d++ ++[\d.kMG ]{1,60}(?:[\d:-]{7,8} +){3}[\d.kMG]+ ?\n?"
)
_OWN_LINE = re.compile(rb"(?m)^(?:[*<>](?: [^\n]*|\r)?|curl: \(\d+\)[^\n]*)(?:\n|\Z)")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})(?:;[^\r\n]*)?\r\n").match


def is_curl(data: bytes) -> bool:
    return bool(_HEAD(data) or _CHUNK_SIZE(data) or _VERBOSE_STATUS.search(data))


def from_curl(data: bytes) -> list[Capture]:
    """`-v` may show several exchanges, as after a redirect."""
    if not _VERBOSE_STATUS.search(data):
        return [_with_body(Capture(None), data)]
    starts = [request.start() for request in _VERBOSE_REQUEST.finditer(data)] or [0]
    parts = (data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True))
    return [capture for part in parts if (capture := _from_verbose(_INTERJECTION.sub(b"", part)))]


def _from_verbose(data: bytes) -> Capture | None:
    if not (statuses := list(_VERBOSE_STATUS.finditer(data))):
        return None
    before, rest = data[: statuses[-1].start()], data[statuses[-1].start() :]
    capture = Capture(
        None, int(statuses[-1][1]), _headers(rest, b"< "), request_headers=_headers(before, b"> ")
    )
    if request := _VERBOSE_REQUEST.match(before):
        capture.method, capture.url = request[1].decode(), request[2].decode(errors="replace")
    return _with_body(capture, _OWN_LINE.sub(b"", rest))


def _with_body(capture: Capture, data: bytes) -> Capture:
    at = 0
    while head := _HEAD(data, at):  # There are several after a 100 Continue or a proxy's CONNECT.
        capture.status, capture.headers, at = int(head[1]), _headers(head[2]), head.end()
    capture.body = _unchunked(data[at:])
    return capture


def _headers(lines: bytes, prefix: bytes = b"") -> Headers:
    found = re.findall(rb"(?m)^%b([\w-]+):([^\r\n]*)" % prefix, lines)
    return [(name.decode().lower(), value.decode("latin-1").strip()) for name, value in found]


def _unchunked(body: bytes) -> bytes:
    """Without `--raw` curl has done this, though the header still says chunked. A cut chunk is kept."""
    pieces, at = [], 0
    while (size := _CHUNK_SIZE(body, at)) and int(size[1], 16):
        end = size.end() + int(size[1], 16)
        pieces.append(body[size.end() : end])
        at = end + len(b"\r\n")
    return b"".join(pieces) if pieces or size else body
