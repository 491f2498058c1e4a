"""Providers whose every delta is all the text or reasoning so far."""

from streamfsm.filters.stage import Stage
from streamfsm.machine.output import ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, Sink


class CumulativeText(Stage):
    """A filter for providers whose every delta repeats all of the text so far."""

    def __init__(self, next: Sink, output: Output) -> None:
        super().__init__(next, output)
        self._so_far: dict[ItemKind, str] = {}

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        new = text.removeprefix(self._so_far.get(kind, ""))
        self._so_far[kind] = text
        if new:
            self.next.append_text(kind, new, logprobs)

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        return None
