"""A link in the chain of filters."""

from streamfsm.core.limits import Size
from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import OTHER_LOGPROBS, Answer, Citation, ItemKind
from streamfsm.machine.sink import Lane, Quotes, Sink, WrittenCalls


class Stage(Sink):
    """A filter that passes everything on as it is, for others to build on."""

    def __init__(self, next: Sink, answer: Answer) -> None:
        self.next = next
        self.answer = answer

    def let_go(self) -> None:
        """Send on what this stage alone holds back."""

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self.next.say(kind, text, logprobs)

    def logprobs(self, entries: bytes) -> None:
        self.next.logprobs(entries)

    def opaque(self, state: Opaque, quotes: Quotes | None) -> None:
        self.next.opaque(state, quotes)

    def cite(self, citation: Citation) -> None:
        self.next.cite(citation)

    def native(self, text: bytes) -> None:
        self.let_go()
        self.next.native(text)

    def boundary(self, phase: str | None) -> None:
        self.let_go()
        self.next.boundary(phase)

    def flush(self) -> None:
        self.let_go()
        self.next.flush()

    def finish(self) -> WrittenCalls:
        self.let_go()
        return self.next.finish()

    def lane(self, kind: ItemKind) -> Lane | None:
        return self.next.lane(kind)

    def absorb(self, kind: ItemKind, text: str) -> None:
        self.next.absorb(kind, text)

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

    def say_instead(self, kind: ItemKind, text: str, given: str, logprobs: bytes) -> None:
        """Send `text` in place of the delta `given`. Its logprobs fit only the same text."""
        if logprobs and text != given:
            self.answer.dropped("logprobs", OTHER_LOGPROBS)
            logprobs = b""
        if text:
            self.next.say(kind, text, logprobs)
