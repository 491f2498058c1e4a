"""Stop sequences, for an upstream that cannot be given them."""

from streamfsm.filters.stage import Stage
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, Sink


class StopSequences(Stage):
    """A filter for upstreams that take no stop sequences.

    It ends the text before the first stop sequence, and tells the attempt which it was.

    The rest of the answer is dropped but still read, since its usage comes last.
    """

    def __init__(self, next: Sink, output: Output, attempt: Attempt) -> None:
        super().__init__(next, output)
        self._sequences = output.context.stop_sequences
        self._attempt = attempt
        self._held = ""  # The end of the text, while it may be the start of a sequence.
        self._has_matched = False

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if self._has_matched:
            return
        if kind != "text":
            self.next.append_text(kind, text, logprobs)
            return
        pending, self._held = self._held + text, ""
        # A model stops at the sequence that it finishes first.
        found = [(at + len(each), at, each) for each in self._sequences if (at := pending.find(each)) >= 0]
        end = min(found)[1] if found else min(_start_of_partial(pending, each) for each in self._sequences)
        self._held, self._has_matched = "" if found else pending[end:], bool(found)
        self.append_instead(kind, pending[:end], text, logprobs)
        if found:
            self._attempt.stop_matched(min(found)[2])

    def flush_held(self) -> None:
        held, self._held = self._held, ""
        if held:
            self.next.append_text("text", held, b"")

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        return None if kind == "text" or self._has_matched else self.next.fast_path_target(kind)


def _start_of_partial(text: str, sequence: str) -> int:
    """Where the longest end of `text` that begins `sequence` starts, or the length of the text."""
    at = text.find(sequence[0], max(len(text) - len(sequence) + 1, 0))
    while at >= 0 and not sequence.startswith(text[at:]):
        at = text.find(sequence[0], at + 1)
    return len(text) if at < 0 else at
