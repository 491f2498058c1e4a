"""One client stream. Each method takes its input through the table, and then writes its value."""

from collections.abc import Collection
from typing import Any

from streamfsm.core.arguments import normalise
from streamfsm.core.limits import Size
from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.actions import Actions
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import ITEM_COST, Citation, Delivery, Item, ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, ReasoningSpans
from streamfsm.machine.table import TRANSITIONS, Input, State
from streamfsm.machine.writer import Writer

DELTA_INPUTS = {"reasoning": Input.THOUGHT, "text": Input.TEXT, "refusal": Input.REFUSAL}
ENDING_INPUTS = {"completed": Input.COMPLETE, "incomplete": Input.STOP_SHORT, "failed": Input.FAIL}

# Looking a member up on its enum costs as much as a transition.
_IDLE = State.IDLE
_REASONING = State.REASONING
_START = Input.START
_CALL = Input.CALL
_ARGUMENTS = Input.ARGUMENTS
_HIDDEN, _STREAMING, _PARTLY_SENT = Delivery.HIDDEN, Delivery.STREAMING, Delivery.PARTLY_SENT


class Response(Actions):
    """The Response machine: what the client has been sent, over all of an answer's attempts."""

    def __init__(self, output: Output, writer: Writer, holds_calls: bool) -> None:
        super().__init__(output, writer)
        self.state = _IDLE
        self._holds_calls: bool = holds_calls or writer.holds_calls
        self._held_calls: list[Item] = []
        self._cited_before: Collection[Citation] = ()

    def begin(self, model: str | None) -> None:
        if model:
            self.output.model = model
            if self.state is not _IDLE:  # a keep-alive or another attempt came first
                self.writer.renamed()
        self._step(_START, None)

    def renamed(self) -> None:
        if self.state is not _IDLE:
            self.writer.renamed()

    def begin_again(self) -> None:
        """Another attempt follows. What waited behind this one's calls is sent, and the calls never are."""
        output = self.output
        self._empty_queue([])
        if self.state is _REASONING:  # The next attempt signs only reasoning of its own.
            self.boundary(None)
        self._cited_before = {citation for item in output.items for citation in item.citations}
        self._citations.clear()
        self._held_calls.clear()
        self.next_extra = None
        output.had_calls, output.stop_sequence, output.details = False, None, {}

    def hold_calls(self) -> None:
        self._holds_calls = True

    def begin_turn(self) -> None:
        self.output.own_items = len(self.output.items)

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if self.is_late(kind):
            self._step(Input.LATE_THOUGHT, None)
            self.absorb(kind, text)
            return
        self._step(DELTA_INPUTS[kind], None)
        item = self.current
        if logprobs:
            self._keep_logprobs(logprobs)
        self._append(item, text)
        if item.delivery is _STREAMING:
            self.writer.delta(item, text, logprobs)

    def is_late(self, kind: ItemKind) -> bool:
        """Whether a delta of this kind is reasoning that would split a message."""
        return kind == "reasoning" and self.state is not _REASONING and self.current.has_words()

    def logprobs(self, entries: bytes) -> None:
        self._step(Input.LOGPROBS, entries)

    def cite(self, citation: Citation) -> None:
        if citation not in self._cited_before:
            self.output.count_bytes(
                ITEM_COST + len(citation.url) + len(citation.title) + len(citation.raw_json)
            )
            self._citations.append(citation)
        self._step(Input.CITATION, None)

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        self._step(Input.OPAQUE, (state, quotes))

    def passthrough(self, text: bytes) -> None:
        self.output.count_bytes(len(text))
        self._step(Input.PASSTHROUGH, None)
        item = Item("passthrough")
        item.content += text
        self._close(self._add(item))

    def boundary(self, phase: str | None) -> None:
        self._step(Input.BOUNDARY, None)
        self._phase = phase

    def call(self, call: Item, is_doubtful: bool, keeps_its_place: bool) -> None:
        """A call has got its name.

        One that `is_doubtful` is held even if others are streamed. If it `keeps_its_place`, what follows
        a held call waits behind it.
        """
        self.output.count_bytes(ITEM_COST)
        if self._holds_calls or is_doubtful or self._queue or call.tool.kind == "builtin":
            self._step(_CALL, None)
            self._held_calls.append(call)
            if keeps_its_place and not self.writer.holds_calls:
                self._queue.append(call)
            return
        for state in self._signatures(call):  # Its state goes first, to join the reasoning that led to it.
            self.opaque(state, None)
        self._step(_CALL, None)
        self._show(call)

    def arguments(self, text: str, call: Item) -> None:
        self._step(_ARGUMENTS, None)
        if call.delivery is _STREAMING and call.tool.kind != "custom" and self._may_need_mending(call, text):
            call.delivery, call.sent = _PARTLY_SENT, len(call.content)
        self._append(call, text)
        if call.delivery is _STREAMING:
            self.writer.delta(call, text, b"")

    def sign(self, state: ProviderState, call: Item) -> None:
        self.output.count_bytes(ITEM_COST)
        call.opaque.append(state)
        for signature in () if call.delivery is _HIDDEN else self._signatures(call):
            self.opaque(signature, None)

    def complete_arguments(self, call: Item, text: str) -> bool:
        """Give a confirmed call its last arguments. False if its client has built it from other ones."""
        data = text.encode()
        if call.delivery is not _HIDDEN:
            sent = len(call.content) if call.delivery is _STREAMING else call.sent
            if not data.startswith(call.content[:sent]):
                if not self.writer.restates_arguments:
                    return False
                sent = len(data)
            call.delivery, call.sent = _PARTLY_SENT, sent
        call.content[:] = data
        return True

    def keepalive(self, held_bytes: Size) -> None:
        """Show that the stream is alive. `held_bytes` of output have been held back since the last time."""
        self._step(Input.KEEPALIVE, None)
        if held_bytes > 0:
            self.writer.progress(held_bytes)
        else:
            self.writer.keepalive()

    def end(self, outcome: Outcome, released: list[Item]) -> None:
        self._step(ENDING_INPUTS[outcome.status], (outcome, released))

    def discard(self) -> None:
        self._step(Input.DISCARD, None)

    def roll_back(self, keeps_calls: bool) -> None:
        """Undo an ending that has not left, so that the response can end otherwise."""
        mark = self._before_end if keeps_calls else self._before_release or self._before_end
        assert mark is not None, "the response has ended"
        output = self.output
        if not keeps_calls:
            del output.items[mark[2] :]
            output.calls = {name: call for name, call in output.calls.items() if call.index < mark[2]}
            for call in output.calls.values():
                call.status = "in_progress"
        self.writer.rewind(mark)
        self.state, self.outcome, self._before_release = State.WAITING, None, None

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        item = self._item_for(kind)
        return None if item is None else FastPathTarget(item)

    def absorb(self, kind: ItemKind, text: str) -> None:
        item = self._item_for(kind)
        assert item is not None, "deltas come only where there is an item for them"
        self._append(item, text)

    def absorb_arguments(self, text: str, call: Item) -> None:
        self._append(call, text)
        if call.delivery is _STREAMING:
            self.writer.absorb(call, text)

    def text_so_far(self) -> str:
        return "".join([item.text for item in self._all_items() if item.kind in ("text", "refusal")])

    def reasoning_so_far(self) -> str:
        return "".join([item.text for item in self._all_items() if item.kind == "reasoning"])

    def held_size(self) -> Size:
        size = 0 if self._late is None else len(self._late.content)
        for item in {*self._held_calls, *self._queue}:
            size += 1 + len(item.content)
        return size

    def _all_items(self) -> list[Item]:
        items = self.output.model_items() + self._queue
        return items if self._late is None else [*items, self._late]

    def _item_for(self, kind: ItemKind) -> Item | None:
        if self.current.kind == kind:
            return self.current
        return self._late if kind == "reasoning" else None

    def _append(self, item: Item, text: str) -> None:
        data = text.encode()
        self.output.count_bytes(len(data))
        item.content += data

    def _step(self, input: Input, value: Any) -> None:
        actions, after = TRANSITIONS[self.state][input]
        self.state = after
        for action in actions:
            action(self, value)

    def _may_need_mending(self, call: Item, text: str) -> bool:
        """From such a fragment on, a call's arguments wait for its release, so that none are taken back."""
        if not call.content:
            if text.lstrip().startswith(('"', "{}")):
                return True
            schema = self.output.context.schemas.get(call.tool.name)
            if schema is not None and text.endswith("}") and normalise(text, schema):
                return True
        return "}{" in text or (text[0] == "{" and call.content.endswith(b"}"))
