"""A machine that reports each transition."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamfsm.machine.answer import Answer
from streamfsm.machine.table import Input, Machine, State
from streamfsm.machine.writer import Writer


class Step(NamedTuple):
    before: State
    input: Input
    value: Any
    after: State
    frames: bytes


class TracedMachine(Machine):
    __slots__ = ("_report",)

    def __init__(self, answer: Answer, writer: Writer, report: Callable[[Step], object]) -> None:
        super().__init__(answer, writer)
        self._report = report

    def send(self, input: Input, value: Any = None, detail: Any = None) -> None:
        before, written = self.state, len(self.writer.out)
        try:
            super().send(input, value, detail)
        finally:
            self._report(Step(before, input, value, self.state, b"".join(self.writer.out[written:])))
