"""Tool calls that a model wrote as text. `markup` knows how each family of models writes them."""

from streamfsm.core.limits import Size
from streamfsm.filters.markup import TRIGGERS, MarkupReader, call_key, calls_ending
from streamfsm.filters.stage import Stage
from streamfsm.machine.output import ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, Sink, WrittenCalls


class TextCalls(Stage):
    """A filter for models that write their calls as text.

    It holds back markup that may end the answer, and gives it up as calls when the answer has finished.

    `prefill` is the text that this attempt goes on from, which may have opened a quotation or a code block.
    """

    def __init__(self, next: Sink, output: Output, prefill: str) -> None:
        super().__init__(next, output)
        self._schemas = output.context.schemas
        self._markup = MarkupReader(self._schemas, self._think, prefill)
        self._owed = 0  # what is held counts against the output limit until it is sent on
        # Some models end their reasoning with the call and say nothing else. None once there is more.
        self._reasoning: bytearray | None = None if prefill else bytearray()

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if kind == "text":
            free = self._markup.feed(text)
            self._owe(self._owed + len(text) - len(free))
            self._keep(kind, free)
            self.append_instead(kind, free, text, logprobs)
        else:
            self.flush_held()  # so the markup did not end the answer
            self._keep(kind, text)
            self.next.append_text(kind, text, logprobs)

    def flush_held(self) -> None:
        self._owe(0)
        if self._markup.is_holding and (held := self._markup.flush()):
            self._keep("text", held)
            self.next.append_text("text", held, b"")

    def finish(self) -> WrittenCalls:
        self._owe(0)
        if self._markup.is_in_call():
            self.output.note(
                "content", "unclosed_markup", "A tool call's markup was not closed, so it is text."
            )
        text, markup, calls = self._markup.finish()
        if not (calls or text.strip() or self.output.had_calls) and self._reasoning:
            calls = calls_ending(self._reasoning.decode(), self._schemas)
        quoted = self.output.context.quoted_calls
        if quoted and any(call_key(*call, self._schemas) in quoted for call in calls):
            message = (
                "The model repeated a call's markup from a tool's result or a user's message, so it is text."
            )
            self.output.note("content", "quoted_markup", message)
            text, calls = text + markup, []
        if text:
            self.next.append_text("text", text, b"")
        if calls:
            self.output.note("content", "text_call", "A tool call that was written as text became a call.")
        return self.next.finish() + calls

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        fast_path_target = None if self._markup.is_holding else self.next.fast_path_target(kind)
        return (
            FastPathTarget(fast_path_target.item, fast_path_target.stops + TRIGGERS)
            if fast_path_target and kind == "text"
            else fast_path_target
        )

    def absorb(self, kind: ItemKind, text: str) -> None:
        if kind == "text":
            self._markup.feed(text)
        self._keep(kind, text)
        self.next.absorb(kind, text)

    def held_size(self) -> Size:
        return (self._owed if self._markup.has_head else 0) + self.next.held_size()

    def is_left_open(self) -> bool:
        return self._markup.is_thinking or self._markup.is_in_call()

    def holds_markup(self) -> bool:
        return self._markup.has_head

    def _think(self, text: str) -> None:
        self.next.append_text("reasoning", text, b"")

    def _keep(self, kind: ItemKind, text: str) -> None:
        if self._reasoning is not None and kind == "reasoning":
            self._reasoning += text.encode()
        elif self._reasoning is not None and text.strip():
            self._reasoning = None

    def _owe(self, size: int) -> None:
        owed, self._owed = self._owed, size
        self.output.count_bytes(size - owed)


def note_unread_calls(text: str, output: Output) -> None:
    if calls_ending(text, output.context.schemas):
        message = "The text looks like a tool call. Set `text_calls = true` in the profile to have it read."
        output.note("content", "call_as_text", message)
