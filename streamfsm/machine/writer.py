"""What a dialect implements to be driven by a response."""

from typing import Any

from streamfsm.core.failure import Failure
from streamfsm.core.limits import Size
from streamfsm.machine.answer import FILTERED, LENGTH, Answer, Citation, Item, Outcome


class DeltaFrame:
    """What a writer puts around a delta: `head`, any sequence number, `middle`, the escaped text, `tail`."""

    def __init__(self, head: bytes, middle: bytes, tail: bytes, unwraps: bool = False) -> None:
        self.head = head
        self.middle = middle
        self.tail = tail
        self.unwraps = unwraps  # it takes a custom tool's input out of its wrapper


NO_FRAME = DeltaFrame(b"", b"", b"")


class Writer:
    """Each method appends whole frames to `out`, maybe in pieces.

    Only `close` of a call may make that call runnable.
    """

    holds_calls = False  # its clients run whatever they have seen of a call
    restates_arguments = False  # a call's closing event has all of them, and its clients go by that

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.out: list[bytes] = []
        self.sequence: Size = -1  # the next event's number, in a dialect that numbers them

    def start(self) -> None:
        raise NotImplementedError

    def renamed(self) -> None:
        """The model's name has become known since the start."""

    def open(self, item: Item) -> None:
        pass

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        raise NotImplementedError

    def cite(self, item: Item, citation: Citation) -> None:
        pass

    def close(self, item: Item) -> None:
        pass

    def keepalive(self) -> None:
        raise NotImplementedError

    def end(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def body(self, outcome: Outcome) -> dict[str, Any]:
        """The ended answer as a non-streaming body."""
        raise NotImplementedError

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        """What `delta` writes, if that is all it does. The fast path then writes it instead."""
        return None

    def absorb(self, call: Item, text: str) -> None:
        """The fast path has written these arguments."""

    def keeps_call_id(self, call_id: str) -> bool:
        """Whether the upstream's id will do for this client. If not, one is minted."""
        return bool(call_id)

    def has_stop_reason(self, reason: str | None) -> bool:
        """Whether the dialect can say that an answer is incomplete for this reason, short of an error."""
        return reason in (LENGTH, FILTERED)

    def settle(self, outcome: Outcome) -> Outcome:
        """The outcome with the HTTP status that this dialect needs to tell it."""
        if outcome.status == "incomplete" and not self.has_stop_reason(outcome.reason):
            return Outcome("incomplete", outcome.reason, outcome.usage, outcome.message, 502)
        return outcome

    def note_losses(self, item: Item, refusals: bool = False) -> None:
        """For a dialect that has no phases, and without `refusals` none of those."""
        if item.phase:
            self.answer.dropped("phase", "A message's phase")
        if item.kind == "refusal" and not refusals:
            self.answer.note("refusal", "refusal_as_text", "A refusal was sent as text.")


def failure_of(outcome: Outcome) -> Failure | None:
    """The error that tells a settled outcome, or None if a stop reason does."""
    if outcome.http_status == 200:
        return None
    return Failure(outcome.reason or "", outcome.message, outcome.http_status)
