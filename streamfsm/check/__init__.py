"""Judge a client-side stream from any proxy.

This package imports nothing else from streamfsm, not even the framing, so that it can judge the writers.
"""

from collections.abc import Iterable
from itertools import islice

from streamfsm.check.anthropic import AnthropicChecker
from streamfsm.check.base import Checker, Fault
from streamfsm.check.chat import ChatChecker
from streamfsm.check.frames import Frame, json_frames, read_frames
from streamfsm.check.gemini import GeminiChecker
from streamfsm.check.responses import ResponsesChecker

__all__ = ["Fault", "check_stream"]

_CHECKERS: dict[str, type[Checker]] = {
    "responses": ResponsesChecker,
    "anthropic": AnthropicChecker,
    "chat": ChatChecker,
    "gemini": GeminiChecker,
}


def check_stream(data: bytes, dialect: str = "responses", *, source: bytes | None = None) -> list[Fault]:
    """The faults in a whole SSE stream, in order of event; none if it is legal.

    Text that was cut and then closed tidily looks like a short answer. To catch that, pass as `source` the
    upstream answer, in any dialect, that `data` was translated from.
    """
    if dialect not in _CHECKERS:
        raise ValueError(f"unknown dialect {dialect!r}: choose from {', '.join(_CHECKERS)}")
    if (found := _guess_dialect(read_frames(data))) not in (None, dialect):
        return [Fault(1, "dialect", f"this is a {found} stream, not {dialect}", "No client can read it.")]
    checker = read_stream(data, dialect)
    if source is not None and checker.succeeded and (doubt := _doubt(source)):
        checker.fault("masked-ending", f"it reports success, but its source {doubt}", checker.ended_at)
    return sorted(checker.faults, key=lambda fault: fault.event)


def read_stream(data: bytes, dialect: str) -> Checker:
    """The stream as a client of `dialect` sees it: its ending, text, calls and faults."""
    return _CHECKERS[dialect]().run(read_frames(data))


def _guess_dialect(frames: Iterable[Frame]) -> str | None:
    for frame in frames:
        for name, checker in _CHECKERS.items():
            if frame.value is not None and checker.recognises(frame.value):
                return name
    return None


def _doubt(source: bytes) -> str | None:
    """Why an upstream's answer is no finished one, if it is not."""
    read = read_frames if next(read_frames(source), None) else json_frames  # No list of events is kept.
    if not any(frame.value or frame.is_done for frame in read(source)):
        return "holds no event that can be read"
    checker = _CHECKERS[_guess_dialect(read(source)) or "chat"]().run(read(source))
    events = (frame for frame in read(source) if frame.data is not None)
    # A damaged event took part of the answer with it, unless the answer was over.
    is_damaged = any(frame.is_damaged for frame in islice(events, checker.ended_at or checker.number - 1))
    return "did not finish" if is_damaged or not checker.is_confirmed() else None
