"""What the Response's transitions do. No action looks at the state."""

import msgspec

from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import ITEM_COST, OTHER_LOGPROBS, Answer, Citation, Item, Outcome
from streamfsm.machine.sink import Quotes, Sink
from streamfsm.machine.writer import Writer

_NO_ITEM = Item("native")


class Actions(Sink):
    """An input whose effect differs by state leaves its value here, for the row's actions to take."""

    _logprobs: bytes
    _state: Opaque
    _quotes: Quotes | None
    _released: list[Item]

    def __init__(self, answer: Answer, writer: Writer) -> None:
        self.answer = answer
        self.writer = writer
        self.current: Item = _NO_ITEM  # the open reasoning or message
        self.outcome: Outcome | None = None
        self._phase: str | None = None  # of the next message
        self._citations: list[Citation] = []  # waiting for their text

    def start(self) -> None:
        self.writer.start()

    def open_reasoning(self) -> None:
        self.current = self._open(Item("reasoning"))

    def open_text(self) -> None:
        item = Item("text")
        item.phase = self._phase
        self.current = self._open(item)

    def open_refusal(self) -> None:
        self.current = self._open(Item("refusal"))

    def close(self) -> None:
        self._close(self.current)
        self.current = _NO_ITEM

    def close_incomplete(self) -> None:
        self.current.status = "incomplete"
        self.writer.close(self.current)

    def place_citations(self) -> None:
        if self._citations:
            for citation in self._citations:
                self.current.citations.append(citation)
                self.writer.cite(self.current, citation)
            self._citations.clear()

    def append_logprobs(self) -> None:
        self._keep_logprobs(self._logprobs)
        self.writer.delta(self.current, "", self._logprobs)

    def drop_logprobs(self) -> None:
        self.answer.dropped("logprobs", OTHER_LOGPROBS)

    def attach_state(self) -> None:
        self.current.opaque.append(self._quoting(self.current.content))

    def emit_state(self) -> None:
        """State with no reasoning to ride on gets an empty item, without disturbing the open one."""
        self._emit(self._quoting(bytearray()))

    def release_calls(self) -> None:
        for call in self._released:
            self._release(call)
        if not self.answer.items:
            self.answer.note("output", "empty_output", "The upstream finished without any output.")

    def conclude(self) -> None:
        for item in self.answer.items:
            if item.status == "in_progress":
                item.status = "incomplete"
        if self._citations:
            self.answer.dropped("annotations", "Citations without text")
        assert self.outcome is not None
        self.writer.end(self.outcome)

    def refuse(self) -> None:
        raise RuntimeError("the response has ended")

    def _open(self, item: Item, paid: bool = False) -> Item:
        """The limit is never met while calls are being released, so those items are `paid` for before."""
        if not paid:
            self.answer.charge(ITEM_COST)
        item.index = len(self.answer.items)
        self.answer.items.append(item)
        self.writer.open(item)
        return item

    def _release(self, call: Item) -> None:
        if call.index < 0:
            for state in self._signatures(call):
                self._emit(state)
            self._show(call)
        if not call.live and len(call.content) > call.sent:
            self.writer.delta(call, call.content[call.sent :].decode(), b"")
        self._close(call)

    def _emit(self, state: Opaque) -> None:
        item = Item("reasoning")
        item.opaque.append(state)
        self._close(self._open(item, True))

    def _close(self, item: Item) -> None:
        item.status = "completed"
        self.writer.close(item)

    def _show(self, call: Item) -> None:
        answer = self.answer
        if not self.writer.keeps_call_id(call.call_id):
            call.call_id = f"call_{answer.token}_{len(answer.items)}"
        while call.call_id in answer.calls or call.call_id in (answer.context.used_call_ids or ()):
            minted = f"call_{answer.token}_{len(answer.items)}"
            call.call_id = call.call_id + "x" if call.call_id.startswith(minted) else minted
        answer.calls[call.call_id] = self._open(call, True)

    def _signatures(self, call: Item) -> list[Opaque]:
        """A call's own state, which names it by its place among the calls that the client gets."""
        if not call.opaque:
            return []
        shown = list(self.answer.calls.values())
        place = {"call": shown.index(call) if call.index >= 0 else len(shown)}
        states, call.opaque = call.opaque, []
        return [msgspec.structs.replace(state, data=state.data | place) for state in states]

    def _keep_logprobs(self, entries: bytes) -> None:
        item = self.current
        self.answer.charge(len(entries))
        item.logprobs += b"," + entries if item.logprobs else entries

    def _quoting(self, reasoning: bytearray) -> Opaque:
        if self._quotes:
            total = sum(length for _, _, length in self._quotes)
            # A character is at most four bytes.
            text = reasoning[max(len(reasoning) - 4 * total, 0) :].decode(errors="ignore")
            start = max(len(text) - total, 0)
            for holder, key, length in self._quotes:
                holder[key] = holder.get(key, "") + text[start : start + length]
                start += length
        self.answer.charge(ITEM_COST + len(msgspec.json.encode(self._state)))
        return self._state
