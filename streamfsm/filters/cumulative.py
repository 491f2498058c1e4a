"""Providers whose every delta is all the text or reasoning so far."""

from streamfsm.filters.stage import Stage
from streamfsm.machine.answer import Answer, ItemKind
from streamfsm.machine.sink import Lane, Sink


class CumulativeText(Stage):
    def __init__(self, next: Sink, answer: Answer) -> None:
        super().__init__(next, answer)
        self._so_far: dict[ItemKind, str] = {}

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        new = text.removeprefix(self._so_far.get(kind, ""))
        self._so_far[kind] = text
        if new:
            self.next.say(kind, new, logprobs)

    def lane(self, kind: ItemKind) -> Lane | None:
        return None
