"""The release gate: from an attempt's verdict and what it carries, to the ending and the released calls.

Every answer of every dialect, streamed or whole, ends here. A call is released only if the upstream
vouched for it and the response completes.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto

from streamfsm.core.arguments import normalise
from streamfsm.core.context import ToolRef
from streamfsm.core.failure import TRUNCATED, UNREADABLE, UNUSABLE_CALL, Failure
from streamfsm.core.jsontext import is_json, is_object, is_unclosed
from streamfsm.machine.answer import Answer, Item, Outcome
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call, CallInput, CallState
from streamfsm.machine.custom_input import WRAPPER_CLOSE, unwrap
from streamfsm.machine.phases import Verdict
from streamfsm.machine.response import Response

UNKNOWN_FINISH = "unknown_finish"
_CUT = "The upstream's stream ended before the answer was finished."

Review = Callable[[Item], bool]  # may change a vouched call; False vetoes it


class Cargo(StrEnum):
    """What an answer holds, by its worst call."""

    NOTHING = auto()
    TEXT = auto()
    NAMELESS = auto()  # only calls that never got a name
    NAMELESS_AND_TEXT = auto()
    WHOLE = auto()  # every call's arguments are a whole JSON object
    ROUGH = auto()  # some are not, or a call is free text or has no name
    UNUSABLE = auto()  # a custom tool's input cannot be taken out of its wrapper
    UNFINISHED = auto()  # a call that its own dialect shows to be unfinished


class Ending(StrEnum):
    COMPLETED = auto()
    SHORT = auto()
    UNVOUCHED = auto()
    CUT = auto()
    CUT_EMPTY = auto()
    BAD_CALL = auto()
    FOREIGN = auto()
    FAILED = auto()


_COLUMNS = (
    Cargo.NOTHING, Cargo.TEXT, Cargo.NAMELESS, Cargo.NAMELESS_AND_TEXT,
    Cargo.WHOLE, Cargo.ROUGH, Cargo.UNUSABLE, Cargo.UNFINISHED,
)  # fmt: skip


def _row(*endings: Ending) -> dict[Cargo, Ending]:
    return dict(zip(_COLUMNS, endings, strict=True))


_OK, _BAD, _UNSURE = Ending.COMPLETED, Ending.BAD_CALL, Ending.UNVOUCHED
_LOST, _EMPTY = Ending.CUT, Ending.CUT_EMPTY

GATE = {
    #                            nothing  text   nameless and text whole    rough    unusable unfinished
    Verdict.CLEAN:          _row(_OK,     _OK,   _BAD,    _BAD,    _OK,     _OK,     _BAD,    _LOST),
    Verdict.BARE_MARKER:    _row(_OK,     _OK,   _EMPTY,  _LOST,   _OK,     _LOST,   _LOST,   _LOST),
    Verdict.UNKNOWN_REASON: _row(_OK,     _OK,   _UNSURE, _UNSURE, _UNSURE, _UNSURE, _UNSURE, _UNSURE),
    Verdict.CUT:            _row(_EMPTY,  _LOST, _EMPTY,  _LOST,   _LOST,   _LOST,   _LOST,   _LOST),
    Verdict.SHORT:          dict.fromkeys(Cargo, Ending.SHORT),
    Verdict.FOREIGN:        dict.fromkeys(Cargo, Ending.FOREIGN),
    Verdict.FAILED:         dict.fromkeys(Cargo, Ending.FAILED),
}  # fmt: skip

# By a call's state. Where that alone does not say, its arguments do.
_CARGO = {
    CallState.UNNAMED: Cargo.NAMELESS,
    CallState.OPEN: Cargo.UNFINISHED,
    CallState.BROKEN_OFF: Cargo.UNFINISHED,
    CallState.WITHHELD: Cargo.NOTHING,
}
# No finish reason speaks for these calls, so arguments that stop in mid-air were cut.
_MUST_BE_CLOSED = CallState.DISPLACED, CallState.CLOSED
_WORST_FIRST = Cargo.UNFINISHED, Cargo.UNUSABLE, Cargo.ROUGH, Cargo.WHOLE

# Looking a member up on its enum costs as much as a transition.
_UNNAMED = CallState.UNNAMED
_WITHHELD = CallState.WITHHELD
_VOUCHED = CallState.VOUCHED
_VOUCH = CallInput.VOUCH
_RELEASE = CallInput.RELEASE
_TEXT = Cargo.TEXT
_NAMELESS = Cargo.NAMELESS
_WHOLE = Cargo.WHOLE
_UNKNOWN_REASON = Verdict.UNKNOWN_REASON


def _cargo_of(call: Call) -> Cargo:
    if cargo := _CARGO.get(call.state):
        return cargo
    item = call.item
    if call.free_text:
        return Cargo.UNFINISHED if call.state is CallState.DISPLACED else Cargo.ROUGH
    if item.tool.kind == "custom" and unwrap(item.text) is None:
        return Cargo.UNUSABLE
    if is_object(item.content):
        return _WHOLE
    is_half = call.state in _MUST_BE_CLOSED and is_unclosed(bytes(item.content))
    return Cargo.UNFINISHED if is_half else Cargo.ROUGH


def _cargo(calls: list[Call], answer: Answer) -> Cargo:
    nameless = False
    if calls:
        found = {_cargo_of(call) for call in calls}
        nameless = _NAMELESS in found
        if nameless and _WHOLE in found:
            found.add(Cargo.ROUGH)
        for cargo in _WORST_FIRST:
            if cargo in found:
                return cargo
    for item in answer.items:
        if item.has_words():
            return Cargo.NAMELESS_AND_TEXT if nameless else _TEXT
    return _NAMELESS if nameless else Cargo.NOTHING


def ending_of(attempt: Attempt, answer: Answer) -> Ending:
    assert attempt.verdict is not None, "the attempt has stopped"
    return GATE[attempt.verdict][_cargo(attempt.calls, answer)]


def judge(attempt: Attempt, answer: Answer) -> Ending:
    """The ending of a stopped attempt. If it was vouched for, its text may turn out to hold calls."""
    ending = ending_of(attempt, answer)
    if ending is not _OK or attempt.verdict is _UNKNOWN_REASON:
        return ending
    written = attempt.sink.finish()
    for name, arguments in written:
        call = attempt.call()
        attempt.name(call, ToolRef(name))
        attempt.arguments(call, arguments)
    return ending_of(attempt, answer) if written else ending


def completes(ending: Ending) -> bool:
    return ending is _OK


def outcome_of(ending: Ending, attempt: Attempt, answer: Answer, truncation_fails: bool) -> Outcome:
    """An ending in words."""
    if ending is _OK:
        return Outcome("completed", None, answer.usage)
    if ending is Ending.SHORT and attempt.reason != TRUNCATED:  # which a translator upstream may pass on
        return Outcome(
            "incomplete", attempt.reason, answer.usage, f"The answer stopped early: {attempt.reason}."
        )
    if ending is _UNSURE:
        message = (
            f"The upstream finished with the unknown reason {attempt.reason!r}, so its tool calls were "
            "withheld. If that is a normal finish, list it in the profile's `clean_finishes`."
        )
        return Outcome("incomplete", UNKNOWN_FINISH, answer.usage, message)
    if ending in (_LOST, Ending.SHORT) and not truncation_fails:
        return Outcome("incomplete", TRUNCATED, answer.usage, _CUT)
    code, message, status = _failure(ending, attempt)[:3]
    return Outcome("failed", code, answer.usage, message, status)


def _failure(ending: Ending, attempt: Attempt) -> Failure:
    if ending is Ending.FAILED and attempt.failure:
        return attempt.failure
    if ending is Ending.FOREIGN:
        return Failure(UNREADABLE, f"The stream is not in the expected dialect. {attempt.reason}")
    if ending is not _BAD:
        return Failure(TRUNCATED, _CUT)
    for call in attempt.calls:
        if _cargo_of(call) is Cargo.UNUSABLE:
            name = call.item.tool.name
            return Failure(UNUSABLE_CALL, f"The input of the call to {name!r} is unfinished or is not text.")
    return Failure(UNUSABLE_CALL, "The upstream began a tool call but never named it.")


def vouch(attempt: Attempt, response: Response, reviews: Sequence[Review]) -> None:
    """Make the calls of a completed attempt ready. A review may raise, so nothing is released yet."""
    for call in attempt.calls:
        if call.state in (_UNNAMED, _WITHHELD):
            continue
        call.step(_VOUCH)
        _settle_arguments(call, attempt, response)
        for review in reviews:
            if not review(call.item):
                attempt.note("tool_calls", "call_vetoed", f"A filter vetoed a call to {call.name[:80]!r}.")
                call.step(CallInput.WITHHOLD)
                break


def conclude(outcome: Outcome, attempt: Attempt, response: Response) -> None:
    """Write the terminal event, after the vouched calls if the response completes."""
    released = []
    for call in attempt.calls:
        if call.state is _UNNAMED:
            attempt.note("tool_calls", "nameless_call", "A tool call that never got a name was dropped.")
        if call.state is _VOUCHED and outcome.status == "completed":
            call.step(_RELEASE)
            released.append(call.item)
        else:
            call.step(CallInput.WITHHOLD)
    response.end(outcome, released)


def _settle_arguments(call: Call, attempt: Attempt, response: Response) -> None:
    item = call.item
    if call.free_text:
        response.complete_arguments(item, item.text + WRAPPER_CLOSE)
    elif not item.content or item.content.isspace():
        response.complete_arguments(item, item.text + "{}")
    elif item.tool.kind != "builtin":
        mended = normalise(item.text, attempt.context.schemas.get(call.name))
        if mended and response.complete_arguments(item, mended[0]):
            attempt.note(
                "tool_calls", "arguments_normalised", f"The arguments of {call.name[:80]!r} {mended[1]}."
            )
        elif item.tool.kind != "custom" and not is_json(item.content):
            message = f"The arguments of {item.tool.name[:80]!r} are not valid JSON and pass as they are."
            attempt.note(
                f"output[{item.index}]" if item.index >= 0 else "tool_calls", "invalid_arguments", message
            )
