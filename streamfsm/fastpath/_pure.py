"""The splicer in Python. `_compiled.pyx` is its twin, and must accept exactly the same frames."""

from collections.abc import Callable
from re import Match

from streamfsm.fastpath.envelope import DELTA, HOLES, Envelope

_Step = tuple[bytes, int, Callable[[bytes, int], Match[bytes] | None], bool]


class Splicer:
    """Turns frames that match an envelope into output frames, and keeps their deltas."""

    __slots__ = (
        "_budget", "_deltas", "_last_frame", "_longest", "_output", "_sequence", "_steps", "_tags", "_tail",
        "hits",
    )  # fmt: skip

    def __init__(self, longest_frame: int) -> None:
        self._longest = longest_frame
        self._steps: list[_Step] = []
        self.hits = 0  # in this run

    def arm(
        self, envelope: Envelope, output: tuple[bytes, bytes, bytes], sequence: int, budget: int, tags: bool
    ) -> None:
        """Start a run of at most `budget` delta bytes. With `tags`, a delta holding "<" does not match.

        An output frame is output[0], the sequence number unless that is negative, output[1], the delta
        and output[2].
        """
        literals, holes = envelope
        self._steps = [
            (literal, len(literal), HOLES[hole], hole == DELTA)
            for literal, hole in zip(literals, holes, strict=False)
        ]
        self._tail = literals[-1]
        head, middle, tail = (part.replace(b"%", b"%%") for part in output)
        self._output = head + (b"%d" if sequence >= 0 else b"") + middle + b"%b" + tail
        self._sequence, self._budget, self._tags = sequence, budget, tags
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
        if len(self._deltas) + len(delta) > self._budget or (self._tags and 60 in delta):
            return None
        if not delta.isascii():
            try:
                delta.decode()
            except UnicodeDecodeError:
                return None
        self._deltas += delta
        self._last_frame = frame
        hits = self.hits
        self.hits = hits + 1
        if self._sequence < 0:
            return self._output % delta
        return self._output % (self._sequence + hits, delta)
