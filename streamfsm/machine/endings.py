"""How a stream ends: the first rule that fits decides. An upstream's error has ended it before these."""

from collections.abc import Callable
from enum import Enum

from msgspec import Struct

from streamfsm.core.failure import BROKEN, TRUNCATED, UNREADABLE, UNUSABLE_CALL, Failure
from streamfsm.machine.answer import CLEAN, Answer, Outcome
from streamfsm.machine.custom_input import unwrap

UNKNOWN_EVENT = "unknown_event"
_CUT = "The upstream's stream ended before the answer was finished."


class Cause(Enum):
    DONE = "the upstream's own end marker"
    EOF = "the end of the upstream's body"
    BROKE = "a fault of the transport"


class Ending(Struct, frozen=True):
    cause: Cause
    message: str = ""  # what broke
    truncation_fails: bool = False


def _foreign(answer: Answer, ending: Ending) -> Outcome | None:
    """Sent only events that are not of its dialect."""
    if answer.items or answer.stop or answer.model:
        return None
    for note in answer.notes:
        if note.code == UNKNOWN_EVENT:
            return answer.failed(
                Failure(UNREADABLE, f"The stream is not in the expected dialect. {note.message}")
            )
    return None


def _stopped_early(answer: Answer, ending: Ending) -> Outcome | None:
    """Finished at the token cap or by a filter."""
    if answer.stop is None or answer.stop == CLEAN:
        return None
    if answer.stop == TRUNCATED:  # the upstream is itself a translator
        return _truncated(answer, ending)
    return Outcome("incomplete", answer.stop, answer.usage, f"The answer stopped early: {answer.stop}.")


def _finished(answer: Answer, ending: Ending) -> Outcome | None:
    """Sent any other finish reason, or its end marker."""
    if answer.stop is None and ending.cause is not Cause.DONE:
        return None
    if answer.nameless_calls and not answer.calls:
        return answer.failed(Failure(UNUSABLE_CALL, "The upstream began a tool call but never named it."))
    for call in answer.calls.values():
        if call.tool.kind == "custom" and unwrap(call.text) is None:
            message = f"The input of the call to {call.tool.name!r} is unfinished or is not text."
            return answer.failed(Failure(UNUSABLE_CALL, message))
    return Outcome("completed", None, answer.usage)


def _broke(answer: Answer, ending: Ending) -> Outcome | None:
    return answer.failed(Failure(BROKEN, ending.message)) if ending.cause is Cause.BROKE else None


def _truncated(answer: Answer, ending: Ending) -> Outcome:
    if answer.has_substance() and not ending.truncation_fails:
        return Outcome("incomplete", TRUNCATED, answer.usage, _CUT)
    return answer.failed(Failure(TRUNCATED, _CUT))


_RULES: tuple[Callable[[Answer, Ending], Outcome | None], ...] = (_foreign, _stopped_early, _finished, _broke)


def decide(answer: Answer, ending: Ending) -> Outcome:
    for rule in _RULES:
        if outcome := rule(answer, ending):
            return outcome
    return _truncated(answer, ending)
