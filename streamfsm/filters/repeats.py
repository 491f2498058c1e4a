"""The join between one attempt's text and the next one's."""

from streamfsm.core.failure import StreamFault
from streamfsm.filters.afterthoughts import Afterthoughts
from streamfsm.filters.stage import Stage
from streamfsm.machine.answer import Answer, ItemKind
from streamfsm.machine.sink import Lane, Sink, WrittenCalls

DIVERGED = "continuation_failed"
_SHORTEST_PART_REPEAT = 32  # characters. Fewer may be a continuation that happens to begin like the answer.


def _in_common(one: str, other: str) -> int:
    """The length of the start that they share."""
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


class _Overlap:
    """Takes what was already said off the start of a new answer, holding text only while it may be that."""

    def __init__(self, said: str, exact: bool, prefilled: bool) -> None:
        self._words = said.strip()
        self._space = said[len(said.rstrip()) :]  # sent already, and likely to come again
        self._exact = exact
        self._prefilled = prefilled
        self._lead: list[str] = []  # the new answer's leading white space
        self._matched = 0

    @property
    def is_over(self) -> bool:
        return not (self._words or self._space)

    def feed(self, text: str) -> str:
        if self._words:
            text = self._after_repeat(text)
        if text and self._space:
            again = _in_common(text, self._space)
            self._space = self._space[again:] if again == len(text) else ""
            return text[again:]
        return text

    def end(self) -> str:
        """The new answer has finished."""
        return self.feed(self._stray()) if self._words else ""

    def _after_repeat(self, text: str) -> str:
        if not self._matched:
            rest = text.lstrip()
            self._lead.append(text[: len(text) - len(rest)])
            text = rest
        same = _in_common(text, self._words[self._matched : self._matched + len(text)])
        self._matched += same
        if self._matched == len(self._words):
            self._words = ""
            return text[same:]
        return self._stray() + text[same:] if same < len(text) else ""

    def _stray(self) -> str:
        """The new answer is no whole repeat. Returns what of it was held and still has to be sent."""
        if self._exact:
            raise StreamFault(DIVERGED, "The answer was cut, and the next one did not begin the same way.")
        held, self._words = self._words[: self._matched], ""
        if self._prefilled or len(held) < _SHORTEST_PART_REPEAT:
            return "".join(self._lead) + held
        return held[max(held.rfind(" ", -_SHORTEST_PART_REPEAT), held.rfind("\n", -_SHORTEST_PART_REPEAT)) :]


class Repeats(Stage):
    """Lives as long as the response, and knows what it has said."""

    def __init__(self, next: Sink, answer: Answer) -> None:
        super().__init__(next, answer)
        self._client_side = next
        self._said = {"text": bytearray(), "refusal": bytearray()}
        self._overlaps: dict[ItemKind, _Overlap] = {}
        self._last: ItemKind = "text"
        self.has_heard = False  # any words from this attempt, even repeated ones

    def said(self, kind: ItemKind) -> str:
        return self._said[kind].decode()

    def begin_again(self, exact: bool, prefilled: bool) -> None:
        if self._last == "reasoning":  # the next attempt signs only reasoning of its own
            self.next.boundary(None)
        if self.said("text").strip():
            self.next, self._last = Afterthoughts(self._client_side, self.answer), "text"
        self.has_heard = False
        kinds: tuple[ItemKind, ...] = ("text", "refusal")
        self._overlaps = {
            kind: _Overlap(self.said(kind), exact, prefilled) for kind in kinds if self._said[kind]
        }

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self.has_heard |= kind != "reasoning" and bool(text.strip())
        new = text
        if overlap := self._overlaps.get(kind):
            new = overlap.feed(text)
            if overlap.is_over:
                del self._overlaps[kind]
        if new:
            self._keep(kind, new)
            self.say_instead(kind, new, text, logprobs)

    def boundary(self, phase: str | None) -> None:
        if self._last not in self._overlaps:  # else the new answer's first message goes on with the open one
            self.next.boundary(phase)

    def finish(self) -> WrittenCalls:
        overlaps, self._overlaps = self._overlaps, {}
        for kind, overlap in overlaps.items():
            self.say(kind, overlap.end(), b"")
        return self.next.finish()

    def lane(self, kind: ItemKind) -> Lane | None:
        return None if kind in self._overlaps else self.next.lane(kind)

    def absorb(self, kind: ItemKind, text: str) -> None:
        self.has_heard |= kind != "reasoning" and bool(text.strip())
        self._keep(kind, text)
        self.next.absorb(kind, text)

    def _keep(self, kind: ItemKind, text: str) -> None:
        self._last = kind
        if kind != "reasoning":
            self._said[kind] += text.encode()
