"""When to try the fast path: learn from a repeatable frame, and back off where none is repeated."""

from msgspec.json import encode

from streamfsm.fastpath.envelope import Envelope, Shape

_LONGEST_ENVELOPE = 2048  # a longer one carries the whole answer so far, or its sources, and never repeats
_LONGEST_DELTA = 1 << 16  # of a frame that is worth learning from
_LONGEST_PAUSE = 64  # frames between tries


class Learner:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._pause = 0  # repeatable frames to let pass before trying again
        self._next_pause = self._last_pause = 0

    def is_due(self) -> bool:
        """Asked once for each repeatable frame."""
        if self._pause:
            self._pause -= 1
            return False
        return True

    def learn(self, frame: bytes, delta: str) -> Envelope | None:
        if len(delta) > _LONGEST_DELTA:
            return None
        quoted = encode(delta)
        if len(frame) - len(quoted) > _LONGEST_ENVELOPE:
            return None
        envelope = self._shape.envelope(frame, quoted)
        if envelope is None:
            self._back_off()
        return envelope

    def run_ended(self, hits: int) -> None:
        self._last_pause = self._next_pause
        if hits > 1:
            self._next_pause = 0
        else:
            self._back_off()

    def run_resumed(self) -> None:
        """What ended it was only a frame that changed nothing."""
        self._pause, self._next_pause = 0, min(self._last_pause, self._next_pause)

    def _back_off(self) -> None:
        self._pause = self._next_pause
        self._next_pause = min(2 * self._next_pause + 1, _LONGEST_PAUSE)
