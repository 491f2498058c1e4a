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
    """The parser of calls that are written as text.

    It reads one answer's text. `schemas` has the parameters of each tool that may be called, by its name.

    Markup becomes calls only if it names such tools, is whole, is no example, and ends the answer. With
    `thought`, an answer that begins with one of gpt-oss's channels loses their markers, and its analysis goes
    to that function. `before` is text that the answer goes on from.
    """

    __slots__ = (
        "_calls",
        "_cursor",
        "_has_channels",
        "_out",
        "_parser",
        "_prose",
        "_schemas",
        "_thought",
        "has_head",
        "is_holding",
        "is_thinking",
    )

    def __init__(
        self, schemas: Schemas, thought: Callable[[str], object] | None = None, before: str = ""
    ) -> None:
        self._schemas, self._thought = schemas, thought
        self._prose = Prose()
        self._prose.unread.append(before)
        self._cursor = Cursor()
        self._parser: Parsing[None] | None = None  # while it is in the middle of something
        self._out: list[str] = []
        self._calls: WrittenCalls = []
        self._has_channels = self.is_thinking = self.is_holding = False
        self.has_head = False  # What is held begins with the head of a call.

    def feed(self, text: str) -> str:
        """The text that may go on now."""
        if not self.is_holding and not _has_trigger(text):
            self._prose.unread.append(text)
            return text
        self._cursor.add(text)
        return self._advance()

    def is_in_call(self) -> bool:
        """Whether what is held is a call's markup that would not be whole if the text ended here."""
        return self.has_head and not calls_ending(self._cursor.untaken(), self._schemas)

    def finish(self) -> tuple[str, str, WrittenCalls]:
        """The text has ended: the rest of it, the markup after that, and its calls as (name, arguments)."""
        if not self.is_holding:
            return "", "", []
        self._cursor.has_ended = True
        text, markup = self._advance(), self._cursor.take()
        calls, self._calls, self._cursor = self._calls, [], Cursor()
        return text, markup, calls

    def flush(self) -> str:
        """All that is held, as text. More may be fed afterwards."""
        text, markup, _ = self.finish()
        self._prose.unread.append(markup)
        return text + markup

    def _advance(self) -> str:
        parser = self._parser or self._read()
        self._parser = parser if next(parser, True) is None else None
        cursor = self._cursor
        self.is_holding = bool(self._parser) or self.is_thinking or cursor.at < len(cursor.text)
        text = "".join(self._out)
        self._out.clear()
        return text

    def _read(self) -> Parsing[None]:
        """Reads all that has come. It waits only inside what may be a call."""
        cursor = self._cursor
        while True:
            if self.is_thinking and not self._read_thought():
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
                self.has_head = True
                with suppress(NoCall):
                    self._calls = yield from self._read_calls(marker)
                self.has_head = False
                if self._calls:
                    return
            elif self._thought and (
                self._has_channels or (self._prose.is_blank and marker.template in CHANNELS)
            ):
                self._has_channels = True
                self.is_thinking = CHANNELS.get(marker.template, False)
                cursor.take()

    def _read_thought(self) -> bool:
        """Returns whether the thought is over."""
        assert self._thought
        self.is_thinking = self._cursor.approach(_THOUGHT_ENDS) is None
        if text := self._cursor.take():
            self._thought(text)
        return not self.is_thinking

    def _read_calls(self, head: Marker) -> Parsing[WrittenCalls]:
        """Calls from here to the end of the answer."""
        cursor, calls = self._cursor, []
        while True:
            calls += yield from read_call(cursor, head, self._schemas)
            while (yield from cursor.accept(BY_HEAD[head.template].after)):
                pass
            if not (yield from cursor.peek()):
                return calls
            following = yield from cursor.look(_STARTS)
            if following is None or following.template not in BY_HEAD:
                raise NoCall
            head, cursor.at = following, following.end


def read_call(cursor: Cursor, head: Marker, schemas: Schemas) -> Parsing[WrittenCalls]:
    """The body and the tail that follow a head. Some families put several calls there."""
    family = BY_HEAD[head.template]
    calls = yield from family.body(cursor, head.name and declared(head.name, schemas), schemas)
    if family.tails.templates:
        yield from cursor.expect(family.tails)
    return calls


def calls_ending(text: str, schemas: Schemas) -> WrittenCalls:
    """The calls that a whole text ends in."""
    if not schemas:
        return []
    reader = MarkupReader(schemas)
    reader.feed(text)
    return reader.finish()[2]
