"""A response that reports each transition."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streamfsm.core.provider_state import ProviderState
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import Citation, Item, ItemKind, Output
from streamfsm.machine.response import DELTA_INPUTS, ENDING_INPUTS, Response
from streamfsm.machine.sink import ReasoningSpans
from streamfsm.machine.step import Step
from streamfsm.machine.table import Input
from streamfsm.machine.writer import Writer


class TracedResponse(Response):
    """A response that gives each of its steps, with the frames that it wrote, to `report`."""

    def __init__(
        self, output: Output, writer: Writer, holds_calls: bool, report: Callable[[Step], object]
    ) -> None:
        super().__init__(output, writer, holds_calls)
        self._report = report
        self._reported = 0  # frames of `writer.out`, so that a step within a step reports its own

    @contextmanager
    def _reporting(self, input: Input, value: Any = None) -> Iterator[None]:
        self._before, self._reported = self.state, len(self.writer.out)
        try:
            yield
        finally:
            frames = b"".join(self.writer.out[self._reported :])
            step = Step(self._before, input, value, self.state, frames)
            self._before, self._reported = self.state, len(self.writer.out)
            self._report(step)

    def begin(self, model: str | None) -> None:
        with self._reporting(Input.START):
            super().begin(model)

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        with self._reporting(Input.LATE_THOUGHT if self.is_late(kind) else DELTA_INPUTS[kind], text):
            super().append_text(kind, text, logprobs)

    def logprobs(self, entries: bytes) -> None:
        with self._reporting(Input.LOGPROBS, entries):
            super().logprobs(entries)

    def cite(self, citation: Citation) -> None:
        with self._reporting(Input.CITATION, citation):
            super().cite(citation)

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        with self._reporting(Input.OPAQUE, state):
            super().opaque(state, quotes)

    def passthrough(self, text: bytes) -> None:
        with self._reporting(Input.PASSTHROUGH, text):
            super().passthrough(text)

    def boundary(self, phase: str | None) -> None:
        with self._reporting(Input.BOUNDARY, phase):
            super().boundary(phase)

    def call(self, call: Item, is_doubtful: bool, keeps_its_place: bool) -> None:
        with self._reporting(Input.CALL, call):
            super().call(call, is_doubtful, keeps_its_place)

    def arguments(self, text: str, call: Item) -> None:
        with self._reporting(Input.ARGUMENTS, text):
            super().arguments(text, call)

    def keepalive(self, held_bytes: int) -> None:
        with self._reporting(Input.KEEPALIVE):
            super().keepalive(held_bytes)

    def end(self, outcome: Outcome, released: list[Item]) -> None:
        with self._reporting(ENDING_INPUTS[outcome.status], outcome):
            super().end(outcome, released)
