"""When to try the fast path: learn from a repeatable frame, and back off where none is repeated."""

from msgspec.json import encode

from streamfsm.core.limits import Size
from streamfsm.wire.fastpath.envelope import STAND_IN, Envelope, Shape

_LONGEST_ENVELOPE: Size = 2048  # a longer one holds the whole answer or its sources, and never repeats
_LONGEST_DELTA: Size = 1 << 16  # of a frame that is worth learning from
_LONGEST_PAUSE: Size = 64  # frames between tries


class Learner:
    """The state that decides when to try to learn a frame's envelope, with a backoff."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._pause: Size = 0  # repeatable frames to let pass before trying again
        self._next_pause: Size = 0
        self._last_pause: Size = 0
        # A hole costs a little in every frame, so the clock gets one only once it has been seen to move.
        self._learned_from = b""
        self._ticks: bool = False

    def is_due(self) -> bool:
        """Asked once for each repeatable frame."""
        if self._pause:
            self._pause -= 1
            return False
        return True

    def learn(self, frame: bytes, delta: str, unread: bytes) -> Envelope | None:
        """`unread` is a JSON value in the frame that the reader would ignore, whatever it held."""
        if len(delta) > _LONGEST_DELTA:
            return None
        quoted = encode(delta)
        if unread:
            around = frame.split(unread)
            if len(around) != 2:
                return None
            frame = STAND_IN.join(around)
        if len(frame) - len(quoted) > _LONGEST_ENVELOPE:
            return None
        if self._learned_from and not self._ticks:
            self._ticks = self._shape.has_ticked(self._learned_from, frame)
        self._learned_from = frame
        envelope = self._shape.envelope(frame, quoted, self._ticks)
        if envelope is None:
            self._back_off()
        return envelope

    def run_ended(self, hits: Size) -> None:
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
