"""The splicer in Python. `_compiled.pyx` is its twin, and must accept exactly the same frames."""

import re
from collections.abc import Callable
from re import Match

from streamfsm.fastpath.envelope import DELTA, HOLES, SEAMLESS, UNWRAPPED, Envelope, respelled

_Step = tuple[bytes, int, Callable[[bytes, int], Match[bytes] | None], bool]

_IS_SETTLED = re.compile(rb'(?:[^\\]++|\\[bfnrt]|\\\\(?:[bfnrt]|\\["\\]))++').fullmatch
_UNWRAP = re.compile(rb'\\\\([bfnrt])|\\\\\\(["\\])').sub


class Splicer:
    """Turns frames that match an envelope into output frames, and keeps their deltas."""

    __slots__ = (
        "_budget", "_deltas", "_is_guarded", "_last_frame", "_longest", "_numbered", "_output", "_steps",
        "_stops", "_style", "_tail", "hits", "sequence",
    )  # fmt: skip

    def __init__(self, longest_frame: int) -> None:
        self._longest = longest_frame
        self._steps: list[_Step] = []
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
        self._steps = [
            (literal, len(literal), HOLES[hole], hole == DELTA)
            for literal, hole in zip(literals, holes, strict=False)
        ]
        self._tail = literals[-1]
        head, middle, tail = output
        self._numbered = sequence >= 0 and bool(tail)
        if b"%" in head + middle + tail:
            head, middle, tail = (part.replace(b"%", b"%%") for part in output)
        self._output = tail and head + (b"%d" if self._numbered else b"") + middle + b"%b" + tail
        self.sequence, self._budget, self._stops, self._style = sequence, budget, stops, style
        self._is_guarded = bool(stops or style)
        self._deltas = bytearray()
        self._last_frame = b""
        self.hits = 0

    def disarm(self) -> tuple[bytes, bytes]:
        """End the run. Returns its last frame and all its deltas."""
        run = self._last_frame, bytes(self._deltas)
        self._steps = []
        self._last_frame = b""
        self._deltas.clear()
        return run

    def splice(self, frame: bytes) -> bytes | None:
        """The output for `frame`, or None if it is anything but one whole frame that matches."""
        if type(frame) is not bytes:
            return None
        at = 0
        delta = b""
        for literal, size, scan, is_delta in self._steps:
            if not frame.startswith(literal, at) or (match := scan(frame, at + size)) is None:
                return None
            at = match.end()
            if is_delta:
                if delta and delta != match[0]:
                    return None
                delta = match[0]
        if not delta or len(frame) > self._longest or frame[at:] != self._tail:
            return None
        if 92 in delta or not delta.isascii():
            delta = respelled(delta) or b""
            if not delta or (b"\\u00" in delta and b"\\u00" in delta.replace(b"\\\\", b"")):
                return None  # the other control characters are rare
        if len(self._deltas) + len(delta) > self._budget:
            return None
        written = self._guarded(delta) if self._is_guarded else delta
        if not written:
            return None
        self._deltas += delta
        self._last_frame = frame
        self.hits += 1
        if self._numbered:
            self.sequence += 1
            return self._output % (self.sequence - 1, written)
        return self._output and self._output % written

    def _guarded(self, delta: bytes) -> bytes | None:
        if self._stops and len(delta.translate(None, self._stops)) < len(delta):
            return None
        if self._style == SEAMLESS:
            return None if 123 in delta and (delta[0] == 123 or b"}{" in delta) else delta
        if self._style == UNWRAPPED and 92 in delta:
            return _UNWRAP(rb"\\\1\2", delta) if _IS_SETTLED(delta) else None
        return delta
