"""What the Response's transitions do. Each action gets its input's value, and none looks at the state."""

from typing import Any

import msgspec

from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import ITEM_COST, OTHER_LOGPROBS, Citation, Delivery, Item, Output
from streamfsm.machine.sink import ReasoningSpans, Sink
from streamfsm.machine.writer import Mark, Writer

QuotingState = tuple[ProviderState, ReasoningSpans | None]
End = tuple[Outcome, list[Item]]  # with the calls to release

_NO_ITEM = Item("passthrough")
_HIDDEN, _STREAMING = Delivery.HIDDEN, Delivery.STREAMING


class Actions(Sink):
    """The part of a response that opens, closes and writes items."""

    def __init__(self, output: Output, writer: Writer) -> None:
        self.output = output
        self.writer = writer
        self.current: Item = _NO_ITEM  # the open reasoning or message
        self.outcome: Outcome | None = None
        self.next_id = ""  # The provider's id for the next message or reasoning, where its ids pass.
        self.next_extra: dict[str, Any] | None = None  # Its unknown fields, for a client of the same dialect.
        self._phase: str | None = None  # of the next message
        self._citations: list[Citation] = []  # waiting for their text
        self._late: Item | None = None  # Reasoning that waits for the open message to close.
        # A held call whose place matters, and all the items after it. Anthropic, for one, refuses a
        # history in which signed blocks have moved.
        self._queue: list[Item] = []
        # Where the release and the terminal event began, in case the response cannot be stored.
        self._before_release: Mark | None = None
        self._before_end: Mark | None = None

    def start(self, _: Any) -> None:
        self.writer.start()

    def open_reasoning(self, _: Any) -> None:
        self.current = self._add(Item("reasoning"))

    def open_text(self, _: Any) -> None:
        item = Item("text")
        item.phase = self._phase
        self.current = self._add(item)

    def open_refusal(self, _: Any) -> None:
        self.current = self._add(Item("refusal"))

    def defer_reasoning(self, _: Any) -> None:
        if self._late is None:
            self.output.count_bytes(ITEM_COST)
            self._late = Item("reasoning")

    def close(self, _: Any) -> None:
        self._close_current("completed")

    def close_incomplete(self, _: Any) -> None:
        self._close_current("incomplete")

    def place_citations(self, _: Any) -> None:
        if self._citations:
            for citation in self._citations:
                self._cite(self.current, citation)
            self._citations.clear()

    def append_logprobs(self, entries: bytes) -> None:
        self._keep_logprobs(entries)
        if self.current.delivery is _STREAMING:
            self.writer.delta(self.current, "", entries)

    def drop_logprobs(self, _: Any) -> None:
        self.output.dropped("logprobs", OTHER_LOGPROBS)

    def attach_state(self, state: QuotingState) -> None:
        self._attach(state, self.current)

    def emit_state(self, state: QuotingState) -> None:
        """State with no reasoning to ride on gets an empty item, without disturbing the open one."""
        if self._late is not None:
            self._attach(state, self._late)
        else:
            item = Item("reasoning")
            self._attach(state, item)
            self._close(self._add(item))

    def release_calls(self, end: End) -> None:
        released = end[1]
        if released:
            self._before_release = self.writer.mark()
        if self._queue:
            queued = set(self._queue)
            for call in released:
                if call not in queued:
                    self._release(call)
            self._empty_queue(released)
        else:
            for call in released:
                self._release(call)
        if not self.output.items:
            self.output.note("output", "empty_output", "The upstream finished without any output.")

    def withhold_calls(self, _: Any) -> None:
        self._empty_queue([])

    def discard_open(self, _: Any) -> None:
        """The items that are not closed are left out of the response."""
        self.current, self._late = _NO_ITEM, None
        self._queue.clear()
        for item in self.output.items:
            if item.status == "in_progress":
                item.delivery = _HIDDEN

    def conclude(self, end: End) -> None:
        for item in self.output.items:
            if item.status == "in_progress":
                item.status = "incomplete"
        if self._citations:
            self.output.dropped("annotations", "Citations without text")
        self.outcome, self._before_end = end[0], self.writer.mark()
        self.writer.end(end[0])

    def refuse(self, _: Any) -> None:
        raise RuntimeError("the response has ended")

    def _add(self, item: Item) -> Item:
        """Begin an item other than a call: for the client, or behind a held call."""
        self.output.count_bytes(ITEM_COST)
        if self.next_id:
            item.id, self.next_id = self.next_id, ""
        if self.next_extra is not None:
            item.extra, self.next_extra = self.next_extra, None
        if self._queue:
            self._queue.append(item)
        else:
            self._open(item)
        return item

    def _open(self, item: Item) -> None:
        """Announce an item. It has been charged for, since the limit must not be met during a release."""
        item.index, item.delivery = len(self.output.items), _STREAMING
        self.output.items.append(item)
        self.writer.open(item)

    def _close(self, item: Item) -> None:
        item.status = "completed"
        if item.delivery is not _HIDDEN:
            self.writer.close(item)

    def _close_current(self, status: Any) -> None:
        item, late = self.current, self._late
        item.status, self.current = status, _NO_ITEM
        if item.delivery is not _HIDDEN:
            self.writer.close(item)
        if late is not None:
            late.status, self._late = status, None
            if self._queue:
                self._queue.append(late)
            else:
                self._write(late)

    def _cite(self, item: Item, citation: Citation) -> None:
        item.citations.append(citation)
        if item.delivery is _STREAMING:
            self.writer.cite(item, citation)

    def _empty_queue(self, released: list[Item]) -> None:
        queue, self._queue = self._queue, []
        may_leave = set(released)
        for item in queue:
            if item.kind != "call":
                self._write(item)
            elif item in may_leave:
                self._release(item)

    def _write(self, item: Item) -> None:
        """Send an item that has waited, as the events that it would have had."""
        status, item.status = item.status, "in_progress"
        if item.kind == "passthrough" or not item.content:
            self._open(item)
        else:
            content, states, citations = item.content, item.opaque, item.citations
            item.content, item.opaque, item.citations = bytearray(), [], []
            self._open(item)
            item.content, item.opaque = content, states
            self.writer.delta(item, content.decode(), bytes(item.logprobs))
            for citation in citations:
                self._cite(item, citation)
        item.status = status
        if status != "in_progress":
            self.writer.close(item)

    def _release(self, call: Item) -> None:
        delivery = call.delivery
        if delivery is _HIDDEN:
            for state in self._signatures(call):
                signature = Item("reasoning")
                signature.opaque.append(state)
                self._open(signature)
                self._close(signature)
            self._show(call)
        if delivery is not _STREAMING and len(call.content) > call.sent:
            self.writer.delta(call, call.content[call.sent :].decode(), b"")
        self._close(call)

    def _show(self, call: Item) -> None:
        output = self.output
        if not self.writer.keeps_call_id(call.call_id):
            call.call_id = f"call_{output.token}_{len(output.items)}"
        while call.call_id in output.calls or call.call_id in (output.context.used_call_ids or ()):
            minted = f"call_{output.token}_{len(output.items)}"
            call.call_id = call.call_id + "x" if call.call_id.startswith(minted) else minted
        self._open(call)
        output.calls[call.call_id] = call

    def _signatures(self, call: Item) -> list[ProviderState]:
        """A call's own state, which names it by its place among the calls that the client gets."""
        if not call.opaque:
            return []
        shown = list(self.output.calls.values())
        place = {"call": len(shown) if call.delivery is _HIDDEN else shown.index(call)}
        states, call.opaque = call.opaque, []
        return [msgspec.structs.replace(state, data=state.data | place) for state in states]

    def _keep_logprobs(self, entries: bytes) -> None:
        item = self.current
        self.output.count_bytes(len(entries))
        item.logprobs += b"," + entries if item.logprobs else entries

    def _attach(self, quoting: QuotingState, reasoning: Item) -> None:
        """Give a reasoning item its state, with the parts of its text that the state repeats."""
        state, quotes = quoting
        if quotes:
            total, content = sum(length for _, _, length in quotes), reasoning.content
            # A character is at most four bytes.
            text = content[max(len(content) - 4 * total, 0) :].decode(errors="ignore")
            start = max(len(text) - total, 0)
            for holder, key, length in quotes:
                holder[key] = holder.get(key, "") + text[start : start + length]
                start += length
        self.output.count_bytes(ITEM_COST + len(msgspec.json.encode(state)))
        reasoning.opaque.append(state)
