"""The states, the inputs and the one table that joins them.

A state says which item is open. Reasoning, text and refusal take turns: opening one closes the one
before. Calls are different. Their fragments interleave, and clients run a call as soon as it is closed,
so all calls stay open until COMPLETE, the only input that releases them.

A finish reason is not an end, since usage and even content follow it. FINISH only records it; when the
stream does end, `endings.decide` turns that record into COMPLETE, STOP_SHORT or FAIL.
"""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

from streamfsm.machine.actions import Actions as Do
from streamfsm.machine.answer import Answer, Outcome
from streamfsm.machine.writer import Writer


class State(StrEnum):
    IDLE = auto()  # nothing has been sent to the client
    WAITING = auto()  # started, with no reasoning or message open
    REASONING = auto()
    SPEAKING = auto()
    REFUSING = auto()
    CALLING = auto()
    COMPLETED = auto()
    INCOMPLETE = auto()
    FAILED = auto()


class Input(StrEnum):
    """Each is sent with a value, and two with a detail."""

    START = auto()
    THOUGHT = auto()  # str
    TEXT = auto()  # str, and its logprobs
    REFUSAL = auto()  # str
    LOGPROBS = auto()  # bytes, that came apart from their text
    CITATION = auto()  # Citation
    OPAQUE = auto()  # Opaque
    BOUNDARY = auto()  # what follows is a new item, even if of the same kind; a message's phase or None
    CALL = auto()  # Item, with the upstream's name and id
    ARGUMENTS = auto()  # str, and the call's Item
    FINISH = auto()  # a stop reason
    USAGE = auto()  # Usage
    KEEPALIVE = auto()
    COMPLETE = auto()  # Outcome, as are the next two
    STOP_SHORT = auto()
    FAIL = auto()


# Plain names, because looking a member up on its enum costs as much as a transition.
IDLE, WAITING, REASONING, SPEAKING, REFUSING, CALLING, COMPLETED, INCOMPLETE, FAILED = State
(
    START, THOUGHT, TEXT, REFUSAL, LOGPROBS, CITATION, OPAQUE, BOUNDARY, CALL, ARGUMENTS, FINISH, USAGE,
    KEEPALIVE, COMPLETE, STOP_SHORT, FAIL,
) = Input  # fmt: skip

Action = Callable[[Do, Any, Any], None]
Rows = dict[Input, tuple[tuple[Action, ...], State]]


def _leaving(*close: Action) -> Rows:
    """The inputs that move on from a state, after `close` has closed its item."""
    return {
        THOUGHT:    ((*close, Do.open_reasoning, Do.append),     REASONING),
        TEXT:       ((*close, Do.open_text, Do.append),          SPEAKING),
        REFUSAL:    ((*close, Do.open_refusal, Do.append),       REFUSING),
        CALL:       ((*close, Do.withdraw_finish, Do.open_call), CALLING),
        BOUNDARY:   ((*close, Do.set_phase),                     WAITING),
        COMPLETE:   ((*close, Do.release_calls, Do.conclude),    COMPLETED),
        STOP_SHORT: ((Do.conclude,),                             INCOMPLETE),
        FAIL:       ((Do.conclude,),                             FAILED),  # so a retry starts clean
    }  # fmt: skip


def _staying(state: State) -> Rows:
    """The inputs that leave the open item open."""
    return {
        START:     ((),                                        state),
        ARGUMENTS: ((Do.withdraw_finish, Do.append_arguments), state),
        LOGPROBS:  ((Do.drop_logprobs,),                       state),
        CITATION:  ((Do.hold_citation,),                       state),
        OPAQUE:    ((Do.emit_opaque,),                         state),
        FINISH:    ((Do.record_finish,),                       state),
        USAGE:     ((Do.record_usage,),                        state),
        KEEPALIVE: ((Do.keepalive,),                           state),
    }  # fmt: skip


def _holding(state: State, delta: Input) -> Rows:
    """A state with an open item, to which `delta` appends."""
    return _leaving(Do.close) | _staying(state) | {
        delta:      ((Do.append,),                       state),
        STOP_SHORT: ((Do.close_incomplete, Do.conclude), INCOMPLETE),  # the user keeps the text
    }  # fmt: skip


_WAITING = _leaving() | _staying(WAITING)

TRANSITIONS: dict[State, Rows] = {
    IDLE:      {input: ((Do.start, *actions), state) for input, (actions, state) in _WAITING.items()},
    WAITING:   _WAITING,
    REASONING: _holding(REASONING, THOUGHT) | {
        OPAQUE:    ((Do.attach_opaque,),   REASONING),
    },
    SPEAKING:  _holding(SPEAKING, TEXT) | {
        LOGPROBS:  ((Do.append_logprobs,), SPEAKING),
        CITATION:  ((Do.cite,),            SPEAKING),
    },
    REFUSING:  _holding(REFUSING, REFUSAL),
    CALLING:   _leaving() | _staying(CALLING) | {
        ARGUMENTS: ((Do.withdraw_finish, Do.follow_call, Do.append_arguments), CALLING),
    },
    **{ended: dict.fromkeys(Input, ((), ended)) for ended in (COMPLETED, INCOMPLETE, FAILED)},
}  # fmt: skip

_ENDING_INPUT = {"completed": COMPLETE, "incomplete": STOP_SHORT, "failed": FAIL}


class Machine(Do):
    __slots__ = ("state",)

    def __init__(self, answer: Answer, writer: Writer) -> None:
        super().__init__(answer, writer)
        self.state = IDLE

    def send(self, input: Input, value: Any = None, detail: Any = None) -> None:
        actions, self.state = TRANSITIONS[self.state][input]
        for action in actions:
            action(self, value, detail)

    def absorb(self, text: str) -> None:
        """Turns of the self-loop whose output the fast path has already written."""
        data = text.encode()
        self.answer.charge(len(data))
        self.current.content += data

    def end(self, outcome: Outcome) -> None:
        self.send(_ENDING_INPUT[outcome.status], self.writer.settle(outcome))
