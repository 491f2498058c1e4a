"""What a dialect implements: a reader that sends inputs to the machine, and a writer that it drives."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from streamfsm.failure import Failure, StreamFault, excerpt, read_failure
from streamfsm.machine.answer import FILTERED, LENGTH, Answer, Citation, Item, Outcome
from streamfsm.machine.endings import UNKNOWN_EVENT

if TYPE_CHECKING:
    from streamfsm.machine.table import Machine


class Reader(ABC):
    """Raises StreamFault for an upstream's error, and lets msgspec's errors through for bad JSON.

    Either happens before the payload has had any effect, or ends the stream.
    """

    def __init__(self, machine: "Machine", starts_in_think: bool) -> None:
        self.machine = machine
        self.answer = machine.answer
        self.done = False  # the dialect's end marker has come

    @abstractmethod
    def read(self, payload: bytes) -> str | None:
        """Read one frame's data.

        Returns the delta if the frame is repeatable: it appended one JSON string's value, unchanged, and
        the same frame with any other string would now do just that, and at most report usage.
        """

    @abstractmethod
    def read_whole(self, body: bytes) -> None:
        """Read a non-streaming answer."""

    def flush(self) -> None:  # noqa: B027
        """The stream is ending: send what was held back."""

    def awaits_tag(self) -> bool:
        """Whether a "<" in the next delta may begin a tag, which the fast path must then leave alone."""
        return False

    def upstream_error(self, error: Any) -> StreamFault:
        return StreamFault(*read_failure(error))

    def unknown(self, payload: bytes) -> None:
        self.answer.note("$", UNKNOWN_EVENT, f"An unknown event was skipped: {excerpt(payload)}")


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


def count(value: Any) -> int:
    """A token count. Providers send nulls and floats, and a bad count is no reason to lose an answer."""
    return int(value) if type(value) in (int, float) and 0 < value < 1 << 53 else 0
