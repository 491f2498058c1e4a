"""A link in the chain of filters."""

from streamfsm.core.limits import Size
from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.output import OTHER_LOGPROBS, Citation, ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, ReasoningSpans, Sink, WrittenCalls


class Stage(Sink):
    """A filter that passes everything on as it is, for others to build on."""

    def __init__(self, next: Sink, output: Output) -> None:
        self.next = next
        self.output = output

    def flush_held(self) -> None:
        """Send on what this stage alone holds back."""

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self.next.append_text(kind, text, logprobs)

    def logprobs(self, entries: bytes) -> None:
        self.next.logprobs(entries)

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        self.next.opaque(state, quotes)

    def cite(self, citation: Citation) -> None:
        self.next.cite(citation)

    def passthrough(self, text: bytes) -> None:
        self.flush_held()
        self.next.passthrough(text)

    def boundary(self, phase: str | None) -> None:
        self.flush_held()
        self.next.boundary(phase)

    def flush(self) -> None:
        self.flush_held()
        self.next.flush()

    def finish(self) -> WrittenCalls:
        self.flush_held()
        return self.next.finish()

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        return self.next.fast_path_target(kind)

    def absorb(self, kind: ItemKind, text: str) -> None:
        self.next.absorb(kind, text)

    def begin_turn(self) -> None:
        self.next.begin_turn()

    def text_so_far(self) -> str:
        return self.next.text_so_far()

    def held_size(self) -> Size:
        return self.next.held_size()

    def is_left_open(self) -> bool:
        return self.next.is_left_open()

    def holds_markup(self) -> bool:
        return self.next.holds_markup()

    def is_joined(self) -> bool:
        return self.next.is_joined()

    def append_instead(self, kind: ItemKind, text: str, given: str, logprobs: bytes) -> None:
        """Send `text` in place of the delta `given`. Its logprobs fit only the same text."""
        if logprobs and text != given:
            self.output.dropped("logprobs", OTHER_LOGPROBS)
            logprobs = b""
        if text:
            self.next.append_text(kind, text, logprobs)
