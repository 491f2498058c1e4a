"""Requested JSON that a model has put in a Markdown fence."""

import re
from enum import Enum

from streamfsm.filters.stage import Stage
from streamfsm.machine.output import ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, Sink

_OPENING = re.compile(r"\s*```+(?:json)?\s*(?=[^\s`j])", re.IGNORECASE)
_MAY_OPEN = re.compile(r"\s*(?:`{0,2}|```+(?:j|js|jso|json)?\s*)", re.IGNORECASE)
_CLOSING = re.compile(r"\n[ \t]*```")  # No JSON string holds a line break.
_LONGEST_HELD = 64


class _Place(Enum):
    """Where the text has got to."""

    BEFORE = "nothing so far but what may open a fence"
    BARE = "in a text that has no fence"
    INSIDE = "in the fence"
    AFTER = "past the fence"


class Fence(Stage):
    """A filter that sends on only what is inside a fence, if the text begins with one."""

    def __init__(self, next: Sink, output: Output) -> None:
        super().__init__(next, output)
        self._place = _Place.BEFORE
        self._held = ""

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if kind != "text" or self._place is _Place.BARE:
            return self.next.append_text(kind, text, logprobs)
        pending, self._held = self._held + text, ""
        if self._place is _Place.BEFORE:
            pending = self._open(pending)
        if self._place is _Place.INSIDE:
            pending = self._inside(pending)
        elif self._place is _Place.AFTER:
            pending = self._after(pending)
        self.append_instead(kind, pending, text, logprobs)

    def flush_held(self) -> None:
        held, self._held = self._held, ""
        if self._place is _Place.INSIDE and "```" in held:
            self._place = _Place.AFTER
        elif held:
            self.next.append_text("text", held, b"")

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        return self.next.fast_path_target(kind) if kind != "text" or self._place is _Place.BARE else None

    def _open(self, text: str) -> str:
        opening = _OPENING.match(text)
        if opening and text[opening.end()] in '{["-0123456789':
            self._place = _Place.INSIDE
            self.output.note("content", "fence_removed", "The fence around the requested JSON was taken off.")
            return text[opening.end() :]
        if len(text) <= _LONGEST_HELD and _MAY_OPEN.fullmatch(text):
            self._held = text
            return ""
        self._place = _Place.BARE
        return text

    def _inside(self, text: str) -> str:
        if closing := _CLOSING.search(text):
            self._place = _Place.AFTER
            self._after(text[closing.end() :])
            return text[: closing.start()].rstrip()
        end = max(len(text.rstrip("` \t\r\n")), len(text) - _LONGEST_HELD)
        self._held = text[end:]
        return text[:end]

    def _after(self, text: str) -> str:
        if text.strip("` \t\r\n"):
            self.output.dropped("content", "Text after the requested JSON")
        return ""
