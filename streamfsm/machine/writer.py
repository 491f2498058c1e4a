"""What a dialect implements to be driven by the machine."""

from abc import ABC, abstractmethod
from typing import Any

from streamfsm.core.failure import Failure
from streamfsm.machine.answer import FILTERED, LENGTH, Answer, Citation, Item, Outcome


class Writer(ABC):
    """Appends whole frames to `out`. Only `close` of a call may make that call runnable."""

    sequence = -1  # the next event's number, in a dialect that numbers them

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.out: list[bytes] = []

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def open(self, item: Item) -> None: ...

    @abstractmethod
    def delta(self, item: Item, text: str, logprobs: bytes) -> None: ...

    @abstractmethod
    def cite(self, item: Item, citation: Citation) -> None: ...

    @abstractmethod
    def close(self, item: Item) -> None: ...

    @abstractmethod
    def keepalive(self) -> None: ...

    @abstractmethod
    def end(self, outcome: Outcome) -> None: ...

    @abstractmethod
    def body(self, outcome: Outcome) -> dict[str, Any]:
        """The ended answer as a non-streaming body."""

    @abstractmethod
    def delta_frame(self, item: Item) -> tuple[bytes, bytes, bytes] | None:
        """What `delta` writes around the sequence number and the escaped text, if that is all it does."""

    def keeps_call_id(self, call_id: str) -> bool:
        """Whether the upstream's id will do for this client. If not, one is minted."""
        return bool(call_id)

    def settle(self, outcome: Outcome) -> Outcome:
        """The outcome as this dialect can tell it. Most have a stop reason only for a cap and a filter."""
        if outcome.status == "incomplete" and outcome.reason not in (LENGTH, FILTERED):
            return Outcome("incomplete", outcome.reason, outcome.usage, outcome.message, 502)
        return outcome


def failure_of(outcome: Outcome) -> Failure | None:
    """The error that tells a settled outcome, or None if a stop reason does."""
    if outcome.http_status == 200:
        return None
    return Failure(outcome.reason or "", outcome.message, outcome.http_status)
