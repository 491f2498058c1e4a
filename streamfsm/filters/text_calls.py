"""Tool calls that a model wrote as text. `markup` knows how each family of models writes them."""

from streamfsm.filters.markup import TRIGGERS, MarkupReader, looks_like_call
from streamfsm.filters.stage import Stage
from streamfsm.machine.answer import Answer, ItemKind
from streamfsm.machine.sink import Lane, Sink, WrittenCalls


class TextCalls(Stage):
    def __init__(self, next: Sink, answer: Answer) -> None:
        super().__init__(next, answer)
        self._markup = MarkupReader(answer.context.schemas, lambda text: next.say("reasoning", text, b""))
        self._owed = 0  # what is held counts against the output limit until it is sent on

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if kind != "text":
            self.let_go()  # so the markup did not end the answer
            self.next.say(kind, text, logprobs)
            return
        free = self._markup.feed(text)
        self._owe(self._owed + len(text) - len(free))
        self.say_instead(kind, free, text, logprobs)

    def let_go(self) -> None:
        self._owe(0)
        if self._markup.is_holding and (held := self._markup.flush()):
            self.next.say("text", held, b"")

    def finish(self) -> WrittenCalls:
        self._owe(0)
        text, calls = self._markup.finish()
        if text:
            self.next.say("text", text, b"")
        if calls:
            self.answer.note("content", "text_call", "A tool call that was written as text became a call.")
        return self.next.finish() + calls

    def lane(self, kind: ItemKind) -> Lane | None:
        lane = None if self._markup.is_holding else self.next.lane(kind)
        return Lane(lane.item, lane.stops + TRIGGERS) if lane and kind == "text" else lane

    def absorb(self, kind: ItemKind, text: str) -> None:
        if kind == "text":
            self._markup.feed(text)
        self.next.absorb(kind, text)

    def _owe(self, size: int) -> None:
        owed, self._owed = self._owed, size
        self.answer.charge(size - owed)


def note_unread_calls(text: str, answer: Answer) -> None:
    if looks_like_call(text, answer.context.schemas):
        message = "The text looks like a tool call. Set `text_calls = true` in the profile to have it read."
        answer.note("content", "call_as_text", message)
