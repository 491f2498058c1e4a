"""One conversion that goes on from what is cached."""

from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.json import decode

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.dialects.dialect import RequestReader, RequestWriter
from streamfsm.prefix_cache.frame import OBJECT_BYTES, Frame, read_frame
from streamfsm.prefix_cache.layout import (
    Growth,
    Layout,
    find_end,
    find_growth,
    find_layout,
    new_items,
    varying_end,
)
from streamfsm.prefix_cache.turns import NO_TURNS, add_cached, extended
from streamfsm.request.decoding import STAND_IN
from streamfsm.request.fields import Fields
from streamfsm.request.model import CachedTurns, NeedsWholeHistory, Request
from streamfsm.request.notes import Notes

_STEPS = 4  # Reading, two of repair, and writing.
_GROWTH_BYTES = 12 << 10  # Adding to the cached turns has a fixed cost, so it waits for this much.
_GLIMPSE_BYTES = 64


class _Decoding(Enum):
    """How a body was decoded. A result keeps its escapes only in the dialect's own way, so none may mix."""

    OWN = "in the dialect's own way"
    PLAIN = "as plain JSON, since the dialect's way did not take its frame or its last turns"
    ALWAYS_PLAIN = "as plain JSON, like every body that has the cached turns"


class Converted(Struct, frozen=True):
    """One body, and what is cached of it."""

    body: bytes
    layout: Layout
    varying_size: int  # Of its last field, if that is no part of the frame.
    frame: Frame
    turns: CachedTurns
    decoding: _Decoding
    grows_at: int  # The turns of a body of this size are worth another look.

    def begins(self, body: bytes) -> bool:
        """Whether that is a later body of this one's. Many begin alike, so the end is compared first."""
        own, end = self.body, self.layout.shared_end
        glimpse = max(end - _GLIMPSE_BYTES, 0)
        return body.startswith(own[glimpse:end], glimpse) and body.startswith(memoryview(own)[:end])

    def size(self) -> int:
        """About how much memory it holds."""
        turns = self.turns
        objects = len(turns.client_ids) + len(turns.upstream_ids) + len(turns.tools) + len(turns.notes.items)
        texts = sum(map(len, turns.messages)) + 4 * sum(map(len, turns.marked_up))
        return len(self.body) + self.frame.size + texts + OBJECT_BYTES * objects


class Reuse:
    """The reader of one body for `convert_request`, which is given only `text`.

    The `old` turns are at the start of the `layout`. `frame` is the body's, if it has been read before.
    """

    def __init__(
        self,
        body: bytes,
        layout: Layout,
        varying: bytes,
        growth: Growth | None,
        old: Converted | None = None,
        frame: Frame | None = None,
    ) -> None:
        self._body = body
        self._layout = layout
        self._converted = old
        self._frame = frame
        self._growth = growth
        self._notes: Notes | None = None
        self._varying_size = len(varying)
        # A field that comes twice has its second value.
        self.text = frame.options[:-1] + (varying or b"}") if frame else layout.frame_of(body)
        self.reads_frame = frame is None

    def read_conversation(
        self, fields: Fields, reader: RequestReader, writer: RequestWriter, request: Request
    ) -> None:
        old, frame, layout, reading = self._converted, self._frame, self._layout, fields.context
        if reading.same_dialect or not (reader.read_history and writer.write_turns):
            raise NeedsWholeHistory
        if frame is not None:
            del fields.data[reader.history]
            frame.restore(request, reading)
        elif old is None or old.frame.reading.profile == reading.profile:  # The body may name another model.
            frame = read_frame(fields, reader, request, self.text, layout.first)
        else:
            raise NeedsWholeHistory
        items, decoding = self._new_items(reader, frame)
        turns, grows_at = (old.turns, old.grows_at) if old else (NO_TURNS, 0)
        if growth := self._growth:
            older, items = items[: growth.items], items[growth.items :]
            turns = extended(turns, older, layout.first + layout.cached, reader, writer, reading)
            layout, grows_at = layout.grown(growth), len(self._body) + _GROWTH_BYTES
        if growth or self.reads_frame:
            self._converted = Converted(
                self._body, layout, self._varying_size, frame, turns, decoding, grows_at
            )
        add_cached(turns, request, reading)
        reader.read_history(items, layout.first + layout.cached, reading, request)
        self._notes = reading.notes

    def finish(self) -> Converted:
        """What to keep, unless an item such as a summary has taken the cached turns out of the history."""
        if not (self._converted and self._notes and len(self._notes.step_starts) == _STEPS):
            raise NeedsWholeHistory
        return self._converted

    def _new_items(self, reader: RequestReader, frame: Frame) -> tuple[list[Any], _Decoding]:
        """Decoded as they would be within the whole body. The stand-in shows that they are one list."""
        body, layout, own = self._body, self._layout, reader.decode
        before = self._converted.decoding if self._converted else None
        decoding = (
            _Decoding.ALWAYS_PLAIN if own is None or before is _Decoding.ALWAYS_PLAIN else _Decoding.OWN
        )
        text = layout.new_items_of(body, reader.history, layout.end)
        try:
            decoded = own and decoding is _Decoding.OWN and not frame.is_plain_json and own(text, True)
            if own and not decoded and decoding is _Decoding.OWN:
                older = self._growth and layout.new_items_of(body, reader.history, self._growth.cached_end)
                decoding = _Decoding.ALWAYS_PLAIN if older and not own(older, True) else _Decoding.PLAIN
            decoded = decoded or decode(text)
        except JSON_ERRORS:
            raise NeedsWholeHistory from None
        items: list[Any] = decoded[reader.history]
        is_mixed = before is not None and (before is _Decoding.OWN) != (decoding is _Decoding.OWN)
        if is_mixed or len(decoded) != 1 or items[:1] != [STAND_IN]:
            raise NeedsWholeHistory
        return items[1:], decoding


def first_reuse(body: bytes, reader: RequestReader) -> Reuse | None:
    """For a body of which nothing is cached yet. None if it has too few turns."""
    if not ((found := find_layout(body, reader.history)) and (growth := find_growth(body, *found))):
        return None
    return Reuse(body, found[0], varying_end(body, reader.varying_field), growth)


def next_reuse(body: bytes, reader: RequestReader, old: Converted) -> Reuse | None:
    """For a body that `old` begins. None if its history has no end."""
    layout, varying = old.layout, varying_end(body, reader.varying_field)
    ending = memoryview(old.body)[layout.end : len(old.body) - old.varying_size]
    end: int | None = len(body) - len(varying) - len(ending)
    frame = old.frame if end and end > layout.shared_end and body.startswith(ending, end) else None
    if frame is None or bool(varying) != bool(old.varying_size):
        frame, end = None, find_end(body, reader.history, layout)
    if end is None:
        return None
    layout = Layout(*layout[:-1], end)
    growth = find_growth(body, layout, new_items(body, layout)) if len(body) >= old.grows_at else None
    return Reuse(body, layout, varying, growth, old, frame)
