"""The splicer in Python. `_compiled.pyx` is its twin, and must accept exactly the same frames."""

import re
from collections.abc import Callable
from re import Match

from streamfsm.fastpath.envelope import DELTA, HOLES, SEAMLESS, UNWRAPPED, Envelope, respelled

_Step = tuple[bytes, int, Callable[[bytes, int], Match[bytes] | None], bool]

# Changes every byte that needs a closer look.
_PLAIN = bytes(byte if 32 <= byte < 127 and byte not in b'"\\{' else 32 for byte in range(256))
_IS_RESPELLED = re.compile(rb"\\[u/]").search
_IS_SETTLED = re.compile(rb'(?:[^\\]++|\\[bfnrt]|\\\\(?:[bfnrt]|\\["\\]))++').fullmatch
_UNWRAP = re.compile(rb'\\\\([bfnrt])|\\\\\\(["\\])').sub


class Splicer:
    """Turns frames that match an envelope into output frames, and keeps their deltas."""

    __slots__ = (
        "_budget", "_crlf", "_deltas", "_head", "_last_frame", "_longest", "_numbered", "_output",
        "_steps", "_stops", "_style", "_tail", "hits", "sequence",
    )  # fmt: skip

    def __init__(self, longest_frame: int) -> None:
        self._longest = longest_frame
        self._steps: list[_Step] = []
        self._head = self._tail = b""
        self.hits = 0  # in this run

    def arm(
        self,
        envelope: Envelope,
        output: tuple[bytes, bytes, bytes],
        sequence: int,
        budget: int,
        stops: bytes,
        style: int,
    ) -> None:
        """Start a run of at most `budget` delta bytes. A delta that holds one of `stops` does not match.

        An output frame is output[0], the sequence number unless that is negative, output[1], the delta
        and output[2]. If output[2] is empty, so is the frame.
        """
        literals, holes = envelope
        self._steps = steps = []
        for at, hole in enumerate(holes):
            steps.append((literals[at], len(literals[at]), HOLES[hole], hole == DELTA))
        self._head, self._tail = literals[0] if len(holes) == 1 else b"", literals[-1]
        self._crlf = b"\r\n\r\n" if self._tail.endswith(b"\n\n") else b""
        head, middle, tail = output
        self._numbered = sequence >= 0 and tail != b""
        if 37 in head or 37 in middle or 37 in tail:
            head, middle, tail = (part.replace(b"%", b"%%") for part in output)
        self._output = tail and b"".join((head, b"%d" if self._numbered else b"", middle, b"%b", tail))
        self.sequence, self._budget, self._stops, self._style = sequence, budget, stops, style
        self._deltas = bytearray()
        self._last_frame = b""
        self.hits = 0

    def disarm(self) -> tuple[bytes, bytes]:
        """End the run. Returns its last frame and all its deltas."""
        run = self._last_frame, bytes(self._deltas)
        self._steps = []
        self._head = self._last_frame = b""
        self._deltas.clear()
        return run

    def splice(self, frame: bytes) -> bytes | None:
        """The output for `frame`, or None if it is anything but one whole frame that matches."""
        if type(frame) is not bytes:
            return None
        # Most frames have their only hole in one place, and plain words in it.
        head, tail = self._head, self._tail
        delta = frame[len(head) : -len(tail)] if head else b""
        if delta and frame == head + delta.translate(_PLAIN) + tail:
            is_plain = True
        else:
            is_plain, delta = False, self._match(frame)
        if not delta or len(frame) > self._longest:
            return None
        if len(self._deltas) + len(delta) > self._budget:
            return None
        written = self._guarded(delta) if self._stops or (self._style and not is_plain) else delta
        if not written:
            return None
        self._deltas += delta
        self._last_frame = frame
        self.hits += 1
        if self._numbered:
            number = self.sequence
            self.sequence = number + 1
            return self._output % (number, written)
        return self._output and self._output % written

    def _match(self, frame: bytes) -> bytes:
        """The frame's delta, with the general path's escapes, or b"" if the frame does not match."""
        at = 0
        delta = b""
        for literal, size, scan, is_delta in self._steps:
            if not frame.startswith(literal, at) or (match := scan(frame, at + size)) is None:
                return b""
            at = match.end()
            if is_delta:
                if delta and delta != match[0]:
                    return b""
                delta = match[0]
        tail = self._tail
        if not delta or (frame[at:] != tail and frame[at:] != tail.removesuffix(b"\n\n") + self._crlf):
            return b""
        if 92 in delta and _IS_RESPELLED(delta):
            delta = respelled(delta) or b""
            return b"" if b"\\u" in delta.replace(b"\\\\", b"") else delta  # control characters are rare
        if not delta.isascii():
            try:
                delta.decode()
            except UnicodeDecodeError:
                return b""
        return delta

    def _guarded(self, delta: bytes) -> bytes | None:
        if self._stops and len(delta.translate(None, self._stops)) < len(delta):
            return None
        if self._style == SEAMLESS:
            return None if 123 in delta and (delta[0] == 123 or b"}{" in delta) else delta
        if self._style == UNWRAPPED and 92 in delta:
            return _UNWRAP(rb"\\\1\2", delta) if _IS_SETTLED(delta) else None
        return delta
