"""Finding the calls that end an answer's text, while the rest of it streams on."""

import re
from collections.abc import Callable
from contextlib import suppress

from streamfsm.filters.markup.bodies import Schemas, WrittenCalls, declared
from streamfsm.filters.markup.cursor import Cursor, Marker, Markers, NoCall, Parsing
from streamfsm.filters.markup.families import BY_HEAD, CHANNEL_ENDS, CHANNELS
from streamfsm.filters.markup.prose import Prose

_STARTS = Markers(*BY_HEAD, *CHANNELS, *CHANNEL_ENDS)
_THOUGHT_ENDS = Markers(*CHANNEL_ENDS, "<|start|>", "<|channel|>")

# Text with none of these bytes, fed while nothing is held, comes back unchanged.
TRIGGERS = "".join(sorted({template[0] for template in _STARTS.templates})).encode()

_has_trigger = re.compile(f"[{re.escape(TRIGGERS.decode())}]").search


class MarkupReader:
    """Reads one answer's text. `schemas` has the parameters of each tool that may be called, by its name.

    Markup becomes calls only if it names such tools, is whole, is no example, and ends the answer.
    With `thought`, an answer that begins with one of gpt-oss's channels loses their markers, and its
    analysis goes to that function.
    """

    __slots__ = (
        "_calls",
        "_cursor",
        "_has_channels",
        "_is_thinking",
        "_out",
        "_parser",
        "_prose",
        "_schemas",
        "_thought",
        "is_holding",
    )

    def __init__(self, schemas: Schemas, thought: Callable[[str], object] | None = None) -> None:
        self._schemas, self._thought = schemas, thought
        self._prose = Prose()
        self._cursor = Cursor()
        self._parser: Parsing[None] | None = None  # while it is in the middle of something
        self._out: list[str] = []
        self._calls: WrittenCalls = []
        self._has_channels = self._is_thinking = self.is_holding = False

    def feed(self, text: str) -> str:
        """The text that may go on now."""
        if not self.is_holding and not _has_trigger(text):
            self._prose.unread.append(text)
            return text
        self._cursor.add(text)
        return self._advance()

    def finish(self) -> tuple[str, WrittenCalls]:
        """The upstream vouched for the answer: the rest of its text, and its calls as (name, arguments)."""
        text, _, calls = self._end()
        return text, calls

    def flush(self) -> str:
        """All that is held, as text. More may be fed afterwards."""
        text, markup, _ = self._end()
        self._prose.unread.append(markup)
        return text + markup

    def _end(self) -> tuple[str, str, WrittenCalls]:
        if not self.is_holding:
            return "", "", []
        self._cursor.has_ended = True
        text, markup = self._advance(), self._cursor.take()
        calls, self._calls, self._cursor = self._calls, [], Cursor()
        return text, markup, calls

    def _advance(self) -> str:
        parser = self._parser or self._read()
        self._parser = parser if next(parser, True) is None else None
        cursor = self._cursor
        self.is_holding = bool(self._parser) or self._is_thinking or cursor.at < len(cursor.text)
        text = "".join(self._out)
        self._out.clear()
        return text

    def _read(self) -> Parsing[None]:
        """Reads all that has come. It waits only inside what may be a call."""
        cursor = self._cursor
        while True:
            if self._is_thinking and not self._read_thought():
                return
            marker = cursor.approach(_STARTS)
            if text := cursor.take():
                self._out.append(text)
                self._prose.unread.append(text)
            if marker is None:
                return
            cursor.at = marker.end
            if self._prose.is_showing():
                continue
            if marker.template in BY_HEAD:
                # What fails is not read again: a call inside it would be a quotation, and the cost quadratic.
                with suppress(NoCall):
                    self._calls = yield from self._read_calls(marker)
                    return
            elif self._thought and (
                self._has_channels or (self._prose.is_blank and marker.template in CHANNELS)
            ):
                self._has_channels = True
                self._is_thinking = CHANNELS.get(marker.template, False)
                cursor.take()

    def _read_thought(self) -> bool:
        """Returns whether the thought is over."""
        assert self._thought
        self._is_thinking = self._cursor.approach(_THOUGHT_ENDS) is None
        if text := self._cursor.take():
            self._thought(text)
        return not self._is_thinking

    def _read_calls(self, head: Marker) -> Parsing[WrittenCalls]:
        """Calls from here to the end of the answer."""
        cursor, calls = self._cursor, []
        while True:
            family = BY_HEAD[head.template]
            name = head.name and declared(head.name, self._schemas)
            calls += yield from family.body(cursor, name, self._schemas)
            if family.tails.templates:
                yield from cursor.expect(family.tails)
            while (yield from cursor.accept(family.after)):
                pass
            if not (yield from cursor.peek()):
                return calls
            following = yield from cursor.look(_STARTS)
            if following is None or following.template not in BY_HEAD:
                raise NoCall
            head, cursor.at = following, following.end


def looks_like_call(text: str, schemas: Schemas) -> bool:
    """Whether a whole answer's text would give a call."""
    if not schemas:
        return False
    reader = MarkupReader(schemas)
    reader.feed(text)
    return bool(reader.finish()[1])
