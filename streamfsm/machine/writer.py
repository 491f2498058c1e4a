"""What a dialect implements to be driven by a response."""

from math import inf
from typing import Any

from streamfsm.core.failure import Failure
from streamfsm.core.limits import Size
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import FILTERED, LENGTH, Citation, Item, Output


class DeltaFrame:
    """What a writer puts around a delta: `head`, any sequence number, `middle`, the escaped text, `tail`."""

    def __init__(self, head: bytes, middle: bytes, tail: bytes, unwraps: bool = False) -> None:
        self.head = head
        self.middle = middle
        self.tail = tail
        self.unwraps = unwraps  # it takes a custom tool's input out of its wrapper


NO_FRAME = DeltaFrame(b"", b"", b"")

Mark = tuple[int, int, int]  # How many pieces, events and items a writer has written.


class Writer:
    """A dialect's side of a response. Each method appends whole frames to `out`, maybe in pieces.

    Only `close` of a call may make that call runnable.
    """

    holds_calls = False  # its clients run whatever they have seen of a call
    restates_arguments = False  # a call's closing event has all of them, and its clients go by that
    progress_seconds = inf  # How soon its clients need `progress`, if that is before a keep-alive is due.
    choices_key = ""  # Where its bodies list their choices, in a dialect that has several.

    def __init__(self, output: Output) -> None:
        self.output = output
        self.is_last_choice = True  # So it is this writer that ends the stream.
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

    def event(self, event: dict[str, Any]) -> None:
        """Write what an upstream of this dialect sent, and no reader knows."""

    def keepalive(self) -> None:
        raise NotImplementedError

    def progress(self, held_bytes: Size) -> None:
        """A keep-alive for a time when the model is writing, but what it writes is held back."""
        self.keepalive()

    def end(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def body(self, outcome: Outcome) -> dict[str, Any]:
        """The ended answer as a non-streaming body."""
        raise NotImplementedError

    # These four are for a dialect whose responses can be stored.

    def response_id(self) -> str:
        raise NotImplementedError

    def to_store(self, outcome: Outcome) -> tuple[bytes, bytes]:
        """The JSON of the ended response, and of those of its items that a later turn gets as history."""
        raise NotImplementedError

    def mark(self) -> Mark:
        return len(self.out), self.sequence, len(self.output.items)

    def rewind(self, mark: Mark) -> None:
        """Forget what was written since the mark. None of it has been taken from `out`."""
        del self.out[mark[0] :]
        self.sequence = mark[1]

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        """What `delta` writes, if that is all it does. The fast path then writes it instead."""
        return None

    def absorb(self, call: Item, text: str) -> None:
        """The fast path has written these arguments."""

    def keeps_call_id(self, call_id: str) -> bool:
        """Whether the upstream's id will do for this client. If not, one is minted."""
        return bool(call_id)

    def has_stop_reason(self, reason: str | None) -> bool:
        """Whether the dialect can say that an answer is incomplete for this reason, short of an error.

        Agents take a token cap with no call in sight for a finished turn, so it cannot stand for a held call.
        """
        return reason == FILTERED or (reason == LENGTH and not self.output.hides_calls())

    def note_losses(self, item: Item, refusals: bool = False) -> None:
        """For a dialect that has no phases, and without `refusals` none of those."""
        if item.phase:
            self.output.dropped("phase", "A message's phase")
        if item.kind == "refusal" and not refusals:
            self.output.note("refusal", "refusal_as_text", "A refusal was sent as text.")


def failure_of(outcome: Outcome) -> Failure | None:
    """The error that tells an outcome, or None if a stop reason does."""
    if outcome.http_status == 200:
        return None
    return Failure(outcome.reason or "", outcome.message, outcome.http_status)
