"""The reasoning of an attempt that continues a text."""

from collections.abc import Callable
from functools import partial

from streamfsm.core.opaque import Opaque
from streamfsm.filters.stage import Stage
from streamfsm.machine.answer import ITEM_COST, Answer, ItemKind
from streamfsm.machine.sink import Lane, Quotes, Sink, WrittenCalls


class Afterthoughts(Stage):
    """Keeps it from splitting the message, since agents show only the last message as their result.

    It goes out before the attempt's calls, which providers want it back with, and is dropped without any.
    """

    def __init__(self, next: Sink, answer: Answer) -> None:
        super().__init__(next, answer)
        self._held: list[Callable[[], None]] = []
        self._size = 0
        self._is_holding = True
        self._was_thinking = False

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self._was_thinking = kind == "reasoning" and self._is_holding
        if self._was_thinking:
            self._hold(partial(self.next.say, kind, text, b""), len(text.encode()))
        else:
            self.next.say(kind, text, logprobs)

    def opaque(self, state: Opaque, quotes: Quotes | None) -> None:
        if self._is_holding:
            self._hold(partial(self.next.opaque, state, quotes), len(str(state.data)))
        else:
            self.next.opaque(state, quotes)

    def boundary(self, phase: str | None) -> None:
        if self._is_holding and self._held:
            self._hold(partial(self.next.boundary, None), 0)
        if not self._was_thinking:
            self.next.boundary(phase)

    def flush(self) -> None:
        self._is_holding = self._was_thinking = False
        for send in self._take():
            send()
        self.next.flush()

    def finish(self) -> WrittenCalls:
        if self._take():
            self.answer.dropped("reasoning", "The reasoning of an attempt that only went on with the text")
        return self.next.finish()

    def lane(self, kind: ItemKind) -> Lane | None:
        return None if self._was_thinking else self.next.lane(kind)

    def _hold(self, send: Callable[[], None], size: int) -> None:
        self._size += size + ITEM_COST
        self.answer.charge(size + ITEM_COST)
        self._held.append(send)

    def _take(self) -> list[Callable[[], None]]:
        held, self._held = self._held, []
        self.answer.charge(-self._size)
        self._size = 0
        return held
