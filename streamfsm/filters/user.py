"""Putting an answer's text and calls through an embedder's filters."""

from binascii import crc32
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from streamfsm.core.context import ToolRef
from streamfsm.core.failure import FILTER_FAILED, StreamFault
from streamfsm.core.jsontext import is_object
from streamfsm.core.provider_state import ProviderState
from streamfsm.filters.custom import Filter, ToolCall
from streamfsm.filters.stage import Stage
from streamfsm.machine.custom_input import WRAPPER_CLOSE, WRAPPER_OPEN, unwrap, wrap
from streamfsm.machine.output import Item, ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, ReasoningSpans, Sink

T = TypeVar("T")


def rewriters(filters: Sequence[Filter], sink: Sink, output: Output) -> Sink:
    for each in reversed(filters):
        if _overrides(each, "rewrite"):
            sink = Rewriter(sink, output, each)
    return sink


def reviews(filters: Sequence[Filter], output: Output) -> list[Callable[[Item], bool]]:
    return [partial(_review, each, output) for each in filters if _overrides(each, "review")]


def _overrides(filter: Filter, method: str) -> bool:
    return getattr(getattr(filter, method), "__func__", None) is not getattr(Filter, method)


def _guarded(output: Output, ask: Callable[[], T]) -> T:
    try:
        return ask()
    except Exception as error:
        # Its words may hold just what the filter is there to hide, so they go only to the notes.
        output.note("$", "filter_failed", repr(error)[:500])
        raise StreamFault(FILTER_FAILED, f"A filter raised {type(error).__name__}.", 500) from error


class Rewriter(Stage):
    """Puts each delta through an embedder's filter.

    It also drops what would give the original away: logprobs, and state that signs changed reasoning.
    """

    def __init__(self, next: Sink, output: Output, filter: Filter) -> None:
        super().__init__(next, output)
        self._filter = filter
        self._running: ItemKind | None = None
        self._reasoning_given = self._reasoning_sent = 0  # checksums
        self._text_given = bytearray()  # A further attempt is compared with what the model wrote.

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if kind != self._running:
            self.flush_held()
        if logprobs:
            self.logprobs(logprobs)
        if kind == "reasoning":
            self._reasoning_given = crc32(text.encode(), self._reasoning_given)
        else:
            self.output.count_bytes(len(text))
            self._text_given += text.encode()
        self._running = None  # so that a filter that raises is not asked again
        self._send(kind, lambda: self._filter.rewrite(text, kind))
        self._running = kind

    def logprobs(self, entries: bytes) -> None:
        self.output.dropped("logprobs", "Logprobs of filtered text")

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        if self._running == "reasoning":
            self.flush_held()
        if self._reasoning_given == self._reasoning_sent:
            self.next.opaque(state, quotes)
        else:
            self.output.dropped("reasoning", "The state that goes with rewritten reasoning")

    def flush_held(self) -> None:
        kind, self._running = self._running, None
        if kind:
            self._send(kind, lambda: self._filter.flush(kind))

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        return None

    def begin_turn(self) -> None:
        self._text_given.clear()
        self.next.begin_turn()

    def text_so_far(self) -> str:
        return self._text_given.decode()

    def _send(self, kind: ItemKind, ask: Callable[[], str]) -> None:
        if data := _guarded(self.output, lambda: ask().encode()):
            if kind == "reasoning":
                self._reasoning_sent = crc32(data, self._reasoning_sent)
            self.next.append_text(kind, data.decode(), b"")


def _review(filter: Filter, output: Output, item: Item) -> bool:
    """Put a confirmed call to a filter. False if it is vetoed."""
    tool = item.tool
    is_custom = tool.kind == "custom"

    def ask() -> bool:
        given = ToolCall(tool.name, unwrap(item.text) or "" if is_custom else item.text, tool.namespace)
        call = filter.review(given)
        if call is not None and call != given:
            if not (is_custom or is_object(call.arguments)):
                raise ValueError("a changed call's arguments must be a JSON object")
            arguments = WRAPPER_OPEN + wrap(call.arguments) + WRAPPER_CLOSE if is_custom else call.arguments
            # Only plain text may reach the writer: no subclass of str, and no half of a surrogate pair.
            name, namespace = call.name.encode().decode(), call.namespace and call.namespace.encode().decode()
            item.content[:] = arguments.encode()
            item.tool = ToolRef(name, namespace or None, tool.kind)
            output.note("tool_calls", "call_changed", f"A filter changed a call to {tool.name[:80]!r}.")
        return call is not None

    return _guarded(output, ask)
