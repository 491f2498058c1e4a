"""Reasoning that arrives in the text, between a leading <think> and its </think>."""

from enum import Enum

from streamfsm.filters.stage import Stage
from streamfsm.machine.output import OTHER_LOGPROBS, ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, Sink

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_LEAD = 64  # of white space before the opening tag


class Place(Enum):
    """Where the text has got to."""

    BEFORE = "nothing but white space so far"
    BEFORE_INSIDE = "the same, where the prompt opened the block"
    INSIDE = "in the block"
    AFTER = "in the text, where tags are only text"


_BEFORE, _BEFORE_INSIDE, _INSIDE, _AFTER = Place.BEFORE, Place.BEFORE_INSIDE, Place.INSIDE, Place.AFTER


class ThinkTags(Stage):
    """A filter for models that leave their reasoning in `<think>` tags.

    It sends text on as reasoning or text, holding back only what may be the start of a tag.
    """

    def __init__(self, next: Sink, output: Output, starts_inside: bool) -> None:
        self.next = next
        self.output = output
        self._held = ""
        self._place = _BEFORE_INSIDE if starts_inside else _BEFORE

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if self._place is not _AFTER and kind == "text":
            text = self._take_reasoning(text)
            if not text:
                if logprobs:
                    self.output.dropped("logprobs", OTHER_LOGPROBS)
                return
        self.next.append_text(kind, text, logprobs)

    def flush_held(self) -> None:
        """What was held is no tag after all."""
        if self._held:
            held, self._held = self._held, ""
            inside = self._place is not _BEFORE
            self._place = _INSIDE if inside else _AFTER
            self.next.append_text("reasoning" if inside else "text", held, b"")

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        if self._place is _AFTER or kind != "text":
            return self.next.fast_path_target(kind)
        fast_path_target = (
            self.next.fast_path_target("reasoning") if self._place is _INSIDE and not self._held else None
        )
        return fast_path_target and FastPathTarget(fast_path_target.item, fast_path_target.stops + b"<")

    def absorb(self, kind: ItemKind, text: str) -> None:
        self.next.absorb("reasoning" if self._place is _INSIDE and kind == "text" else kind, text)

    def is_left_open(self) -> bool:
        return self._place is _INSIDE or self.next.is_left_open()

    def _take_reasoning(self, text: str) -> str:
        """Returns what is left as text."""
        text, self._held = self._held + text, ""
        if self._place is not _INSIDE:
            rest = text.lstrip()
            may_open = len(text) - len(rest) <= _LONGEST_LEAD
            if may_open and rest.startswith(_OPEN):
                text = rest[len(_OPEN) :]
            elif may_open and _OPEN.startswith(rest):
                self._held = text
                return ""
            elif self._place is _BEFORE:
                self._place = _AFTER
                return text
            self._place = _INSIDE
        thought, closed, text = text.partition(_CLOSE)
        if closed:
            self._place = _AFTER
        elif (cut := thought.rfind("<", -len(_CLOSE))) >= 0 and _CLOSE.startswith(thought[cut:]):
            thought, self._held = thought[:cut], thought[cut:]
        if thought:
            self.next.append_text("reasoning", thought, b"")
        return text
