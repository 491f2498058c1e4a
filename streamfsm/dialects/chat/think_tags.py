"""Reasoning that arrives in the text, between a leading <think> and its </think>."""

from enum import Enum

from streamfsm.machine.answer import OTHER_LOGPROBS
from streamfsm.machine.table import TEXT, THOUGHT, Machine

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_LEAD = 64  # of white space before the opening tag


class Place(Enum):
    BEFORE = "nothing but white space so far"
    BEFORE_INSIDE = "the same, where the prompt opened the block"
    INSIDE = "in the block"
    AFTER = "in the text, where tags are only text"


BEFORE, BEFORE_INSIDE, INSIDE, AFTER = Place


class ThinkTags:
    """Sends content on as reasoning or text, holding back only what may be the start of a tag."""

    __slots__ = ("_held", "_machine", "place")

    def __init__(self, machine: Machine, starts_inside: bool) -> None:
        self._machine = machine
        self._held = ""
        self.place = BEFORE_INSIDE if starts_inside else BEFORE

    def feed(self, content: str, logprobs: bytes | None) -> bool:
        """Returns whether the content went on whole, as one delta."""
        if self.place is AFTER:
            self._machine.send(TEXT, content, logprobs)
            return True
        text = self._held + content
        self._held = ""
        if self.place is BEFORE or self.place is BEFORE_INSIDE:
            rest = text.lstrip()
            may_open = len(text) - len(rest) <= _LONGEST_LEAD
            if may_open and rest.startswith(_OPEN):
                self.place, text = INSIDE, rest[len(_OPEN) :]
            elif may_open and _OPEN.startswith(rest):
                self._held = text
                text = ""
            else:
                self.place = AFTER if self.place is BEFORE else INSIDE
        if self.place is INSIDE:
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self.place = AFTER
            elif (cut := thought.rfind("<", -len(_CLOSE))) >= 0 and _CLOSE.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            if thought:
                self._machine.send(THOUGHT, thought)
            if not text and not logprobs:
                return thought == content and not self._held and not closed
        if text:
            self._machine.send(TEXT, text, logprobs)
        elif logprobs:
            self._machine.answer.dropped("logprobs", OTHER_LOGPROBS)
        return text == content and self.place is AFTER

    def flush(self) -> None:
        """What was held is no tag after all."""
        if self._held:
            held, self._held = self._held, ""
            inside = self.place is not BEFORE
            self.place = INSIDE if inside else AFTER
            self._machine.send(THOUGHT if inside else TEXT, held)
