"""What the transitions do. Every action takes an input's value and detail, and none looks at the state."""

from typing import Any

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import CLEAN, ITEM_COST, OTHER_LOGPROBS, Answer, Citation, Item, Outcome, Usage
from streamfsm.machine.writer import Writer

_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_NO_ITEM = Item("text")


class Actions:
    __slots__ = ("answer", "current", "outcome", "phase", "writer")

    def __init__(self, answer: Answer, writer: Writer) -> None:
        self.answer = answer
        self.writer = writer
        self.current = _NO_ITEM  # the open reasoning or message, else the call last added to
        self.phase: str | None = None  # of the next message
        self.outcome: Outcome | None = None

    def start(self, value: Any, detail: Any) -> None:
        self.writer.start()

    def open_reasoning(self, value: Any, detail: Any) -> None:
        self.current = self._open(Item("reasoning"))

    def open_text(self, value: Any, detail: Any) -> None:
        self.current = self._open(Item("text", phase=self.phase))
        early = self.answer.early_citations
        for citation in early:
            self._cite(citation)
        early.clear()

    def open_refusal(self, value: Any, detail: Any) -> None:
        self.current = self._open(Item("refusal"))

    def append(self, text: str, logprobs: bytes | None) -> None:
        item = self.current
        data = text.encode()
        if logprobs:
            self.answer.charge(len(logprobs))
            item.logprobs += b"," + logprobs if item.logprobs else logprobs
        self.answer.charge(len(data))
        item.content += data
        self.writer.delta(item, text, logprobs or b"")

    def append_logprobs(self, logprobs: bytes, _: None) -> None:
        self.append("", logprobs)

    def drop_logprobs(self, value: Any, detail: Any) -> None:
        self.answer.dropped("logprobs", OTHER_LOGPROBS)

    def cite(self, citation: Citation, _: None) -> None:
        self.answer.charge(ITEM_COST + len(citation.url) + len(citation.title))
        self._cite(citation)

    def hold_citation(self, citation: Citation, _: None) -> None:
        self.answer.charge(ITEM_COST + len(citation.url) + len(citation.title))
        self.answer.early_citations.append(citation)

    def attach_opaque(self, opaque: Opaque, _: None) -> None:
        self.answer.charge(ITEM_COST + len(msgspec.json.encode(opaque)))
        self.current.opaque.append(opaque)

    def emit_opaque(self, opaque: Opaque, _: None) -> None:
        """State with no reasoning to ride on gets an empty item, without disturbing the open one."""
        self.answer.charge(len(msgspec.json.encode(opaque)))
        self._close(self._open(Item("reasoning", opaque=[opaque])))

    def set_phase(self, phase: str | None, _: None) -> None:
        self.phase = phase

    def close(self, value: Any, detail: Any) -> None:
        self._close(self.current)

    def close_incomplete(self, value: Any, detail: Any) -> None:
        self.current.status = "incomplete"
        self.writer.close(self.current)

    def open_call(self, call: Item, _: None) -> None:
        answer = self.answer
        answer.admit_call()
        answer.charge(len(call.tool.name) + len(call.tool.namespace or "") + len(call.call_id))
        if call.tool.kind == "function" and call.tool.namespace is None:
            call.tool = answer.context.tools.get(call.tool.name, call.tool)
        if not self.writer.keeps_call_id(call.call_id):
            call.call_id = f"call_{answer.token}_{len(answer.items)}"
        while call.call_id in answer.calls or call.call_id in (answer.context.used_call_ids or ()):
            minted = f"call_{answer.token}_{len(answer.items)}"
            call.call_id = call.call_id + "x" if call.call_id.startswith(minted) else minted
        self.current = self._open(call)
        answer.calls[call.call_id] = call

    def append_arguments(self, text: str, call: Item) -> None:
        data = text.encode()
        self.answer.charge(len(data))
        call.content += data
        self.writer.delta(call, text, b"")

    def follow_call(self, _: str, call: Item) -> None:
        self.current = call

    def withdraw_finish(self, value: Any, detail: Any) -> None:
        """A finish reason vouches only for the calls before it: a later one may yet be cut."""
        if self.answer.stop == CLEAN:
            self.answer.stop = None

    def record_finish(self, stop: str, _: None) -> None:
        if self.answer.stop in (None, CLEAN):  # a later "stop" does not undo a "length"
            self.answer.stop = stop

    def record_usage(self, usage: Usage, _: None) -> None:
        last = self.answer.usage
        if last is not None:
            usage = Usage(
                usage.input_tokens or last.input_tokens,
                usage.output_tokens or last.output_tokens,
                usage.cached_tokens or last.cached_tokens,
                usage.cache_write_tokens or last.cache_write_tokens,
                usage.reasoning_tokens or last.reasoning_tokens,
            )
        self.answer.usage = usage

    def keepalive(self, value: Any, detail: Any) -> None:
        self.writer.keepalive()

    def release_calls(self, value: Any, detail: Any) -> None:
        answer = self.answer
        for call in answer.calls.values():
            if not call.content.strip():
                call.content += b"{}"
                self.writer.delta(call, "{}", b"")
            elif call.tool.kind != "custom":
                try:
                    _check_json(bytes(call.content))
                except JSON_ERRORS:
                    message = f"The arguments of {call.tool.name!r} are not valid JSON and pass as they are."
                    answer.note(f"output[{call.index}]", "invalid_arguments", message)
            self._close(call)
        if not answer.items:
            answer.note("output", "empty_output", "The upstream finished without any output.")

    def conclude(self, outcome: Outcome, _: None) -> None:
        answer = self.answer
        for item in answer.items:
            if item.status == "in_progress":
                item.status = "incomplete"
        if answer.early_citations:
            answer.dropped("annotations", "Citations without text")
        if answer.nameless_calls:
            answer.note("tool_calls", "nameless_call", "A tool call that never got a name was dropped.")
        self.outcome = outcome
        self.writer.end(outcome)

    def _open(self, item: Item) -> Item:
        self.answer.charge(ITEM_COST)
        item.index = len(self.answer.items)
        self.answer.items.append(item)
        self.writer.open(item)
        return item

    def _close(self, item: Item) -> None:
        item.status = "completed"
        self.writer.close(item)

    def _cite(self, citation: Citation) -> None:
        self.current.citations.append(citation)
        self.writer.cite(self.current, citation)
