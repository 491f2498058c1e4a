"""Stop sequences, for an upstream that cannot be given them."""

from streamfsm.filters.stage import Stage
from streamfsm.machine.answer import Answer, ItemKind
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.sink import Lane, Sink


class StopSequences(Stage):
    """Ends the text before the first stop sequence, and tells the attempt which it was.

    The rest of the answer is dropped but still read, since its usage comes last.
    """

    def __init__(self, next: Sink, answer: Answer, attempt: Attempt) -> None:
        super().__init__(next, answer)
        self._sequences = answer.context.stop_sequences
        self._attempt = attempt
        self._held = ""  # The end of the text, while it may be the start of a sequence.
        self._has_matched = False

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if self._has_matched:
            return
        if kind != "text":
            self.next.say(kind, text, logprobs)
            return
        pending, self._held = self._held + text, ""
        # A model stops at the sequence that it finishes first.
        found = [(at + len(each), at, each) for each in self._sequences if (at := pending.find(each)) >= 0]
        end = min(found)[1] if found else min(_start_of_partial(pending, each) for each in self._sequences)
        self._held, self._has_matched = "" if found else pending[end:], bool(found)
        self.say_instead(kind, pending[:end], text, logprobs)
        if found:
            self._attempt.stop_matched(min(found)[2])

    def let_go(self) -> None:
        held, self._held = self._held, ""
        if held:
            self.next.say("text", held, b"")

    def lane(self, kind: ItemKind) -> Lane | None:
        return None if kind == "text" or self._has_matched else self.next.lane(kind)


def _start_of_partial(text: str, sequence: str) -> int:
    """Where the longest end of `text` that begins `sequence` starts, or the length of the text."""
    at = text.find(sequence[0], max(len(text) - len(sequence) + 1, 0))
    while at >= 0 and not sequence.startswith(text[at:]):
        at = text.find(sequence[0], at + 1)
    return len(text) if at < 0 else at
