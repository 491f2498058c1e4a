"""One client stream. Each method takes its input through the table, and then writes its value."""

from collections.abc import Collection

from streamfsm.core.arguments import normalise
from streamfsm.core.opaque import Opaque
from streamfsm.machine.actions import Actions
from streamfsm.machine.answer import ITEM_COST, Answer, Citation, Item, ItemKind, Outcome, Usage
from streamfsm.machine.sink import Lane, Quotes
from streamfsm.machine.table import TRANSITIONS, Input, State
from streamfsm.machine.writer import Writer

DELTA_INPUTS = {"reasoning": Input.THOUGHT, "text": Input.TEXT, "refusal": Input.REFUSAL}
ENDING_INPUTS = {"completed": Input.COMPLETE, "incomplete": Input.STOP_SHORT, "failed": Input.FAIL}

# Looking a member up on its enum costs as much as a transition.
_IDLE = State.IDLE
_START = Input.START
_CALL = Input.CALL
_ARGUMENTS = Input.ARGUMENTS
_FINISH = Input.FINISH
_USAGE = Input.USAGE


class Response(Actions):
    def __init__(self, answer: Answer, writer: Writer, holds_calls: bool) -> None:
        super().__init__(answer, writer)
        self.state = _IDLE
        self._holds_calls: bool = holds_calls or writer.holds_calls
        self._cited_before: Collection[Citation] = ()

    def begin(self, model: str | None) -> None:
        if model:
            self.answer.model = model
            if self.state is not _IDLE:  # a keep-alive or another attempt came first
                self.writer.renamed()
        self._step(_START)

    def begin_again(self) -> None:
        """Another attempt follows."""
        answer = self.answer
        self._cited_before = {citation for item in answer.items for citation in item.citations}
        self._citations.clear()
        answer.had_calls, answer.stop_sequence, answer.details = False, None, {}

    def say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self._step(DELTA_INPUTS[kind])
        if logprobs:
            self._keep_logprobs(logprobs)
        self._append(self.current, text)
        self.writer.delta(self.current, text, logprobs)

    def logprobs(self, entries: bytes) -> None:
        self._logprobs = entries
        self._step(Input.LOGPROBS)

    def cite(self, citation: Citation) -> None:
        if citation not in self._cited_before:
            self.answer.charge(ITEM_COST + len(citation.url) + len(citation.title) + len(citation.native))
            self._citations.append(citation)
        self._step(Input.CITATION)

    def opaque(self, state: Opaque, quotes: Quotes | None) -> None:
        self._state, self._quotes = state, quotes
        self._step(Input.OPAQUE)

    def native(self, text: bytes) -> None:
        self.answer.charge(len(text))
        self._step(Input.NATIVE)
        item = Item("native")
        item.content += text
        self._close(self._open(item))

    def boundary(self, phase: str | None) -> None:
        self._step(Input.BOUNDARY)
        self._phase = phase

    def call(self, call: Item) -> None:
        """A call has got its name. Its state goes first, to join the reasoning that led to it."""
        self.answer.charge(ITEM_COST)
        self.answer.had_calls = True
        shown = not self._holds_calls and call.tool.kind != "builtin"
        for state in self._signatures(call) if shown else ():
            self.opaque(state, None)
        self._step(_CALL)
        if shown:
            call.live = True
            self._show(call)

    def arguments(self, text: str, call: Item) -> None:
        self._step(_ARGUMENTS)
        if call.live and call.tool.kind != "custom" and self._may_need_mending(call, text):
            call.live, call.sent = False, len(call.content)
        self._append(call, text)
        if call.live:
            self.writer.delta(call, text, b"")

    def sign(self, state: Opaque, call: Item) -> None:
        self.answer.charge(ITEM_COST)
        call.opaque.append(state)
        for signature in self._signatures(call) if call.index >= 0 else ():
            self.opaque(signature, None)

    def complete_arguments(self, call: Item, text: str) -> bool:
        """Give a vouched call its last arguments. False if its client has built it from other ones."""
        data = text.encode()
        sent = len(call.content) if call.live else call.sent
        if not data.startswith(call.content[:sent]):
            if not self.writer.restates_arguments:
                return False
            sent = len(data)
        call.content[:] = data
        call.live, call.sent = False, sent
        return True

    def finish_reason(self, reason: str) -> None:
        self._step(_FINISH)

    def usage(self, usage: Usage) -> None:
        self.answer.usage = usage
        self._step(_USAGE)

    def keepalive(self) -> None:
        self._step(Input.KEEPALIVE)
        self.writer.keepalive()

    def end(self, outcome: Outcome, released: list[Item]) -> None:
        self.outcome, self._released = self.writer.settle(outcome), released
        self._step(ENDING_INPUTS[outcome.status])

    def lane(self, kind: ItemKind) -> Lane | None:
        return Lane(self.current) if self.current.kind == kind else None

    def absorb(self, kind: ItemKind, text: str) -> None:
        self._append(self.current, text)

    def absorb_arguments(self, text: str, call: Item) -> None:
        self._append(call, text)
        if call.live:
            self.writer.absorb(call, text)

    def _append(self, item: Item, text: str) -> None:
        data = text.encode()
        self.answer.charge(len(data))
        item.content += data

    def _step(self, input: Input) -> None:
        actions, after = TRANSITIONS[self.state][input]
        self.state = after
        for action in actions:
            action(self)

    def _may_need_mending(self, call: Item, text: str) -> bool:
        """From such a fragment on, a call's arguments wait for its release, so that none are taken back."""
        if not call.content:
            if text.lstrip().startswith(('"', "{}")):
                return True
            schema = self.answer.context.schemas.get(call.tool.name)
            if schema is not None and text.endswith("}") and normalise(text, schema):
                return True
        return "}{" in text or (text[0] == "{" and call.content.endswith(b"}"))
