"""The Call machine: one tool call, from its first fragment to its release."""

from enum import StrEnum, auto

from streamfsm.core.failure import UNREADABLE, StreamFault
from streamfsm.machine.answer import Item


class CallState(StrEnum):
    UNNAMED = auto()
    WRITING = auto()  # the answer's finish ends it
    OPEN = auto()  # its dialect ends each call with an event, which has not come
    CLOSED = auto()  # by that event
    DISPLACED = auto()  # the upstream has moved on, so no finish makes up for unclosed arguments
    BROKEN_OFF = auto()  # it will never be finished, and the answer cannot do without it
    VOUCHED = auto()
    RELEASED = auto()
    WITHHELD = auto()


class CallInput(StrEnum):
    NAME = auto()
    OPEN = auto()  # a name, in a dialect that will close the call
    ARGUMENTS = auto()
    RESTATE = auto()  # the rest of them, from a closing event
    CLOSE = auto()
    DISPLACE = auto()
    BREAK_OFF = auto()
    VOUCH = auto()  # only the gate sends this, and the next
    RELEASE = auto()
    WITHHOLD = auto()


_S, _I = CallState, CallInput
_DROPPED = {_I.BREAK_OFF: _S.BROKEN_OFF, _I.WITHHOLD: _S.WITHHELD}
_WRITING = {
    _I.ARGUMENTS: _S.WRITING,
    _I.RESTATE: _S.WRITING,
    _I.CLOSE: _S.CLOSED,
    _I.DISPLACE: _S.DISPLACED,
    _I.VOUCH: _S.VOUCHED,
}


def _ignoring(state: CallState) -> dict[CallInput, CallState]:
    return {input: state for input in CallInput if input not in (_I.VOUCH, _I.RELEASE)}


_ALLOWED = {
    _S.UNNAMED:    _ignoring(_S.UNNAMED) | _DROPPED | {_I.NAME: _S.WRITING, _I.OPEN: _S.OPEN},
    _S.WRITING:    _WRITING | _DROPPED,
    _S.DISPLACED:  _WRITING | _DROPPED,
    _S.OPEN:       {_I.ARGUMENTS: _S.OPEN, _I.RESTATE: _S.OPEN, _I.CLOSE: _S.CLOSED} | _DROPPED,
    _S.CLOSED:     {_I.RESTATE: _S.CLOSED, _I.CLOSE: _S.CLOSED, _I.VOUCH: _S.VOUCHED} | _DROPPED,
    _S.BROKEN_OFF: _ignoring(_S.BROKEN_OFF) | _DROPPED,
    _S.VOUCHED:    {_I.RELEASE: _S.RELEASED, _I.WITHHOLD: _S.WITHHELD},
    _S.RELEASED:   {},
    _S.WITHHELD:   _ignoring(_S.WITHHELD),
}  # fmt: skip

# None marks a pair that should not happen. It fails the attempt.
CALL_TRANSITIONS = {
    state: {input: rows.get(input) for input in CallInput} for state, rows in _ALLOWED.items()
}


_FIRST = CallState.UNNAMED


class Call:
    def __init__(self, call_id: str) -> None:
        self.state: CallState = _FIRST
        self.item = Item("call")
        self.item.call_id = call_id
        self.name = ""  # as the upstream knows the tool
        self.free_text = False  # the upstream sends a custom tool's input bare, so it is wrapped here

    def step(self, input: CallInput) -> None:
        after = CALL_TRANSITIONS[self.state][input]
        if after is None:
            raise StreamFault(UNREADABLE, f"The upstream sent {input} for a call that is {self.state}.")
        self.state = after
