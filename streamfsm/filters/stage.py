"""A link in the chain of filters."""

from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import OTHER_LOGPROBS, Answer, ItemKind
from streamfsm.machine.sink import Lane, Quotes, Sink, WrittenCalls


class Stage(Sink):
    """Passes everything on as it is."""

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

    def say_instead(self, kind: ItemKind, text: str, given: str, logprobs: bytes) -> None:
        """Send `text` in place of the delta `given`. Its logprobs fit only the same text."""
        if logprobs and text != given:
            self.answer.dropped("logprobs", OTHER_LOGPROBS)
            logprobs = b""
        if text:
            self.next.say(kind, text, logprobs)
