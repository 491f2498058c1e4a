"""The splicer in Python. `_compiled.pyx` is its twin, and must accept exactly the same frames."""

import re
from collections.abc import Callable
from re import Match

from streamfsm.wire.fastpath.envelope import (
    CLOCK,
    DELTA,
    DELTA_PATTERN,
    HOLES,
    PADDING,
    SEAMLESS,
    UNWRAPPED,
    respelled,
)

_Step = tuple[bytes, int, Callable[[bytes, int], Match[bytes] | None], bool]

# Changes every byte that needs a closer look.
_PLAIN = bytes(byte if 32 <= byte < 127 and byte not in b'"\\{' else 32 for byte in range(256))
# In these, most frames differ from the last in the delta alone.
_STEADY = bytes([DELTA]), bytes([CLOCK, DELTA]), bytes([DELTA, CLOCK])
_PADDED, _COPIED = bytes([DELTA, PADDING]), bytes([DELTA, DELTA])
_NOTHING = slice(0)
_IS_DELTA = DELTA_PATTERN.fullmatch
_IS_RESPELLED = re.compile(rb"\\[u/]").search
_IS_SETTLED = re.compile(rb'(?:[^\\]++|\\[bfnrt]|\\\\(?:[bfnrt]|\\["\\]))++').fullmatch
_UNWRAP = re.compile(rb'\\\\([bfnrt])|\\\\\\(["\\])').sub


def frame_end(data: bytes, start: int, /) -> int:
    """Where the frame that begins at `start` ends, past its blank line, or 0. Lines end in LF."""
    at = data.find(b"\n\n", start)
    return 0 if at < 0 else at + 2


class Splicer:
    """Turns frames that match an envelope into output frames, and keeps their deltas."""

    def __init__(self, longest_frame: int) -> None:
        self._longest = longest_frame
        self._is_armed = False
        self._count = self._first = 0

    @property
    def hits(self) -> int:
        """In this run."""
        return self._count - self._first

    def arm(
        self,
        literals: list[bytes],
        holes: bytes,
        head: bytes,
        middle: bytes,
        tail: bytes,
        sequence: int,
        budget: int,
        stops: bytes,
        style: int,
        /,
    ) -> None:
        """Start a run of at most `budget` delta bytes. A delta that holds one of `stops` does not match.

        An output frame is `head`, the sequence number unless that is negative, `middle`, the delta and
        `tail`. If `tail` is empty, so is the frame.
        """
        self._literals, self._holes = literals, holes
        self._steps: list[_Step] = []
        self._between = literals[1] if holes in (_PADDED, _COPIED) else b""
        self._is_copied = holes == _COPIED
        self._expect(literals[0] if len(holes) == 1 or self._between else b"", literals[-1])
        self._is_numbered = sequence >= 0 and tail != b""
        if 37 in head or 37 in middle or 37 in tail:
            head, middle, tail = (part.replace(b"%", b"%%") for part in (head, middle, tail))
        self._output = tail and b"".join((head, b"%d" if self._is_numbered else b"", middle, b"%b", tail))
        self._stops, self._style = stops, style
        self.resume(sequence, budget)

    def resume(self, sequence: int, budget: int, /) -> None:
        """Start another run like the last."""
        self._count = self._first = sequence
        self._room = budget
        self._deltas = bytearray(b'"')
        self._last_frame = b""
        self._is_armed = True

    def disarm(self) -> tuple[int, int, bytes, bytes]:
        """End the run. Returns its hits, the next sequence number, its last frame and its deltas as JSON."""
        sequence = self._count if self._is_numbered else self._first
        run = self._count - self._first, sequence, self._last_frame, bytes(self._deltas) + b'"'
        self._is_armed, self._last_frame = False, b""
        self._deltas.clear()
        return run

    def splice(self, frame: bytes) -> bytes | None:
        """The output for `frame`, or None if it is anything but one whole frame that matches."""
        if not self._is_armed or type(frame) is not bytes or len(frame) > self._longest:
            return None
        # Most frames have plain words between a known beginning and a known end.
        delta = frame[self._inside]
        if between := self._between:
            delta, _, second = delta.partition(between)
            second = delta if self._is_copied else second.translate(_PLAIN)
            plain = b"".join((self._head, delta.translate(_PLAIN), between, second, self._tail))
        else:
            plain = self._head + delta.translate(_PLAIN) + self._tail
        if not delta or frame != plain:
            if between or frame != self._head + delta + self._tail or not _IS_DELTA(delta):
                delta = self._match(frame)
            if not delta:
                return None
            delta = _as_written(delta)
            written = self._guarded(delta) if delta and (self._stops or self._style) else delta
        else:
            written = self._guarded(delta) if self._stops else delta
        if not written or (room := self._room - len(delta)) < 0:
            return None
        self._room = room
        self._deltas += delta
        self._last_frame = frame
        number = self._count
        self._count = number + 1
        if self._is_numbered:
            return self._output % (number, written)
        return self._output and self._output % written

    def splice_all(self, data: bytes, start: int, out: list[bytes], /) -> int:
        """Add to `out` the output for the frames from `start` on, and return where they stop matching."""
        while (end := data.find(b"\n\n", start) + 2) > 1:
            if (output := self.splice(data[start:end])) is None:
                break
            out.append(output)
            start = end
        return start

    def _expect(self, head: bytes, tail: bytes) -> None:
        self._head, self._tail = head, tail
        self._inside = slice(len(head), -len(tail)) if head else _NOTHING

    def _match(self, frame: bytes) -> bytes:
        """The frame's delta, or b"" if the frame does not match."""
        if not frame.startswith(self._literals[0]):
            return b""
        if not self._steps:
            for literal, hole in zip(self._literals, self._holes, strict=False):
                self._steps.append((literal, len(literal), HOLES[hole], hole == DELTA))
        at = 0
        delta = b""
        for literal, size, scan, is_delta in self._steps:
            if not frame.startswith(literal, at) or (match := scan(frame, at + size)) is None:
                return b""
            at = match.end()
            if is_delta:
                if delta and delta != match[0]:
                    return b""
                delta, end = match[0], at
        rest, last = frame[at:], self._literals[-1]
        if rest != last and not (last.endswith(b"\n\n") and rest == last[:-2] + b"\r\n\r\n"):
            return b""
        if self._holes in _STEADY and (rest != last or len(self._holes) > 1):
            self._expect(frame[: end - len(delta)], frame[end:])
        return delta

    def _guarded(self, delta: bytes) -> bytes:
        """What to write for a delta, or b"" if it has to take the general path."""
        if self._stops and len(delta.translate(None, self._stops)) < len(delta):
            return b""
        if self._style == SEAMLESS:
            return b"" if 123 in delta and (delta[0] == 123 or b"}{" in delta) else delta
        if self._style == UNWRAPPED and 92 in delta:
            return _UNWRAP(rb"\\\1\2", delta) if _IS_SETTLED(delta) else b""
        return delta


def _as_written(delta: bytes) -> bytes:
    """With the general path's escapes, or b"" if it is no text."""
    if 92 in delta and _IS_RESPELLED(delta):
        delta = respelled(delta) or b""
        return b"" if b"\\u" in delta.replace(b"\\\\", b"") else delta  # control characters are rare
    if not delta.isascii():
        try:
            delta.decode()
        except UnicodeDecodeError:
            return b""
    return delta
