"""The Response machine's table: which item of the client's stream is open.

Reasoning, text and refusal take turns: opening one closes the one before. Calls are different. Their
fragments interleave, and clients run a call as soon as it is closed, so all calls stay open, or unseen,
until COMPLETE. Only the gate sends that, or either of the other two endings.

Reasoning that arrives in the middle of a message is the exception. It waits until the message closes,
because agents show only the last message as their result.
"""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

from streamfsm.machine.actions import Actions as Do


class State(StrEnum):
    """Which item of the client's stream is open, or how the stream has ended."""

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
    """What a response is told."""

    START = auto()
    THOUGHT = auto()
    LATE_THOUGHT = auto()  # reasoning, while a message that has words is open
    TEXT = auto()
    REFUSAL = auto()
    LOGPROBS = auto()  # that came apart from their text
    CITATION = auto()
    OPAQUE = auto()
    PASSTHROUGH = auto()  # a whole item in the upstream's own words
    BOUNDARY = auto()  # what follows is a new item, even if of the same kind
    DISCARD = auto()  # the client has no use for what is unfinished
    CALL = auto()
    ARGUMENTS = auto()
    KEEPALIVE = auto()
    COMPLETE = auto()
    STOP_SHORT = auto()
    FAIL = auto()


Action = Callable[[Do, Any], None]  # The second argument is the input's value.
Rows = dict[Input, tuple[tuple[Action, ...], State]]
_S, _I = State, Input


def _leaving(*close: Action) -> Rows:
    """The inputs that move on from a state, after `close` has closed its item."""
    return {
        _I.THOUGHT:     ((*close, Do.open_reasoning),                _S.REASONING),
        _I.TEXT:        ((*close, Do.open_text, Do.place_citations), _S.SPEAKING),
        _I.REFUSAL:     ((*close, Do.open_refusal),                  _S.REFUSING),
        _I.CALL:        (close,                                      _S.CALLING),
        _I.PASSTHROUGH: (close,                                      _S.WAITING),
        _I.BOUNDARY:    (close,                                      _S.WAITING),
        _I.DISCARD:     ((Do.discard_open,),                         _S.WAITING),
        _I.COMPLETE:    ((*close, Do.release_calls, Do.conclude),    _S.COMPLETED),
        _I.STOP_SHORT:  ((Do.withhold_calls, Do.conclude),           _S.INCOMPLETE),
        _I.FAIL:        ((Do.conclude,),                             _S.FAILED),  # so a retry starts clean
    }  # fmt: skip


def _staying(state: State) -> Rows:
    """The inputs that leave the open item open."""
    quiet = _I.START, _I.ARGUMENTS, _I.CITATION, _I.KEEPALIVE
    rows: Rows = dict.fromkeys(quiet, ((), state))
    return rows | {
        _I.LATE_THOUGHT: ((Do.defer_reasoning,), state),
        _I.LOGPROBS:     ((Do.drop_logprobs,),   state),
        _I.OPAQUE:       ((Do.emit_state,),      state),
    }  # fmt: skip


def _holding(state: State, delta: Input) -> Rows:
    """A state with an open item, to which `delta` appends."""
    return _leaving(Do.close) | _staying(state) | {
        delta:         ((), state),
        # The message is closed, so that the user keeps its text.
        _I.STOP_SHORT: ((Do.close_incomplete, Do.withhold_calls, Do.conclude), _S.INCOMPLETE),
    }  # fmt: skip


_WAITING = _leaving() | _staying(_S.WAITING)

TRANSITIONS: dict[State, Rows] = {
    _S.IDLE:      {input: ((Do.start, *actions), state) for input, (actions, state) in _WAITING.items()},
    _S.WAITING:   _WAITING,
    _S.REASONING: _holding(_S.REASONING, _I.THOUGHT) | {
        _I.OPAQUE:   ((Do.attach_state,),    _S.REASONING),
    },
    _S.SPEAKING:  _holding(_S.SPEAKING, _I.TEXT) | {
        _I.LOGPROBS: ((Do.append_logprobs,), _S.SPEAKING),
        _I.CITATION: ((Do.place_citations,), _S.SPEAKING),
    },
    _S.REFUSING:  _holding(_S.REFUSING, _I.REFUSAL),
    _S.CALLING:   _leaving() | _staying(_S.CALLING),
    **{end: dict.fromkeys(Input, ((Do.refuse,), end)) for end in (_S.COMPLETED, _S.INCOMPLETE, _S.FAILED)},
}  # fmt: skip
