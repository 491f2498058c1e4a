"""The Call machine: one tool call, from its first fragment to its release."""

from collections.abc import Callable
from enum import StrEnum, auto

from streamfsm.core.failure import UNREADABLE, StreamFault
from streamfsm.machine.output import Delivery, Item
from streamfsm.machine.step import Step


class CallState(StrEnum):
    """How far a call has come."""

    UNNAMED = auto()
    WRITING = auto()  # The answer's finish reason will end it.
    OPEN = auto()  # Its dialect ends each call with an event, which has not come.
    CLOSED = auto()  # That event has come.
    DISPLACED = auto()  # The upstream has moved on to another call or completion.
    BROKEN_OFF = auto()  # It will never be finished, and the answer cannot do without it.
    CONFIRMED = auto()  # Its answer is finished, and only a filter can still stop it.
    RELEASED = auto()
    WITHHELD = auto()


class CallInput(StrEnum):
    """What a call is told. Only the gate sends CONFIRM and RELEASE."""

    NAME = auto()
    OPEN = auto()  # A name, in a dialect that will close the call.
    ARGUMENTS = auto()
    RESTATE = auto()  # The rest of the arguments, from a closing event.
    CLOSE = auto()
    DISPLACE = auto()
    BREAK_OFF = auto()
    CONFIRM = auto()
    RELEASE = auto()
    WITHHOLD = auto()


_S, _I = CallState, CallInput
_DROPPED = {_I.BREAK_OFF: _S.BROKEN_OFF, _I.WITHHOLD: _S.WITHHELD}
_WRITING = {
    _I.ARGUMENTS: _S.WRITING,
    _I.RESTATE: _S.WRITING,
    _I.CLOSE: _S.CLOSED,
    _I.DISPLACE: _S.DISPLACED,
    _I.CONFIRM: _S.CONFIRMED,
}


def _ignoring(state: CallState) -> dict[CallInput, CallState]:
    return {input: state for input in CallInput if input not in (_I.CONFIRM, _I.RELEASE)}


_ALLOWED = {
    _S.UNNAMED:    _ignoring(_S.UNNAMED) | _DROPPED | {_I.NAME: _S.WRITING, _I.OPEN: _S.OPEN},
    _S.WRITING:    _WRITING | _DROPPED,
    _S.DISPLACED:  _WRITING | _DROPPED,
    _S.OPEN:       {_I.ARGUMENTS: _S.OPEN, _I.RESTATE: _S.OPEN, _I.CLOSE: _S.CLOSED} | _DROPPED,
    _S.CLOSED:     {_I.RESTATE: _S.CLOSED, _I.CLOSE: _S.CLOSED, _I.CONFIRM: _S.CONFIRMED} | _DROPPED,
    _S.BROKEN_OFF: _ignoring(_S.BROKEN_OFF) | _DROPPED,
    _S.CONFIRMED:  {_I.RELEASE: _S.RELEASED, _I.WITHHOLD: _S.WITHHELD},
    _S.RELEASED:   {},
    _S.WITHHELD:   _ignoring(_S.WITHHELD),
}  # fmt: skip

# None marks a pair that should not happen. It fails the attempt.
CALL_TRANSITIONS = {
    state: {input: rows.get(input) for input in CallInput} for state, rows in _ALLOWED.items()
}

# How a call is taken back, as after a restart. A client may have built a call that it was shown, so
# that answer can no longer complete.
RETRACTIONS = {
    Delivery.HIDDEN: _I.WITHHOLD,
    Delivery.STREAMING: _I.BREAK_OFF,
    Delivery.PARTLY_SENT: _I.BREAK_OFF,
}

_FIRST = CallState.UNNAMED


class Call:
    """One tool call as the upstream gives it. `item` is the same call as the client would get it."""

    def __init__(self, call_id: str, trace: Callable[[Step], object] | None) -> None:
        self.state: CallState = _FIRST
        self.item = Item("call")
        self.item.call_id = call_id
        self.id = call_id  # The item's id may be replaced by one that suits the client.
        self.name = ""
        self.free_text = False  # The upstream sends this custom tool's input bare, so it is wrapped here.
        self.stops = b""  # The fast path leaves a fragment that holds one of these bytes to the reader.
        self._trace = trace

    def step(self, input: CallInput) -> None:
        before = self.state
        after = CALL_TRANSITIONS[before][input]
        if after is None:
            raise StreamFault(UNREADABLE, f"The upstream sent {input} for a call that is {before}.")
        self.state = after
        if self._trace is not None and after is not before:
            self._trace(Step(before, input, self.name, after, b""))

    def retract(self) -> None:
        self.step(RETRACTIONS[self.item.delivery])
