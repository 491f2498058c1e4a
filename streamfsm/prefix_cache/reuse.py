"""One conversion that goes on from what is cached."""

from typing import Any

from msgspec import Struct
from msgspec.json import decode

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.dialects.dialect import RequestReader, RequestWriter
from streamfsm.prefix_cache.layout import Growth, Layout, find_end, find_growth, find_layout, varying_end
from streamfsm.prefix_cache.memory import size_of
from streamfsm.prefix_cache.preamble import Preamble, read_preamble
from streamfsm.prefix_cache.turns import NO_TURNS, add_cached, extended
from streamfsm.request.decoding import STAND_IN
from streamfsm.request.fields import Fields
from streamfsm.request.model import CachedTurns, NeedsWholeHistory, Request

_GROWTH_BYTES = 12 << 10  # Adding to the cached turns has a fixed cost, so it waits for this much.
_GLIMPSE_BYTES = 64
# Reading a preamble for the cache costs about as much as converting this many times its size in turns.
_PREAMBLE_COST = 2


class CachedBody(Struct, frozen=True):
    """One body of a conversation, and what is cached of it."""

    body: bytes
    layout: Layout
    varying_size: int  # Of its last field, if that is no part of the preamble.
    preamble: Preamble
    turns: CachedTurns
    has_odd_items: bool  # Among the cached ones, so that the dialect's own decoding takes no such body.
    grows_at: int  # The turns of a body of this size are worth another look.

    def begins(self, body: bytes) -> bool:
        """Whether that is a later body of this one's. Many begin alike, so the end is compared first."""
        own, end = self.body, self.layout.cached_end
        glimpse = max(end - _GLIMPSE_BYTES, 0)
        return body.startswith(own[glimpse:end], glimpse) and body.startswith(memoryview(own)[:end])

    def size(self) -> int:
        return len(self.body) + self.preamble.size + size_of(self.turns)


class Reuse:
    """The reader of one body for `convert_request`, which is given only `text`. Then `cached` is to be kept.

    A dialect's own decoding takes a body whole or not at all, and spells some things otherwise than plain
    JSON does. So the parts of a body must all be decoded in the way that the whole would be.
    """

    def __init__(
        self,
        body: bytes,
        layout: Layout,
        varying: bytes,
        growth: Growth | None,
        has_odd_items: bool,
        old: CachedBody | None = None,
        preamble: Preamble | None = None,  # The old one, if the body has the same.
    ) -> None:
        self._body = body
        self._layout = layout
        self._varying_size = len(varying)
        self._growth = growth
        self._has_odd_items = has_odd_items
        self._preamble = preamble
        self.cached = old
        self.reads_preamble = preamble is None
        self.tries_own_decoding = preamble is None and not has_odd_items
        # A field that comes twice has its second value.
        self.text = preamble.options[:-1] + (varying or b"}") if preamble else layout.preamble_of(body)

    def read_conversation(
        self, fields: Fields, reader: RequestReader, writer: RequestWriter, request: Request
    ) -> None:
        old, layout, reading = self.cached, self._layout, fields.context
        if reading.same_dialect or not (reader.read_history and writer.write_turns):
            raise NeedsWholeHistory
        preamble = self._read_preamble(fields, reader, request)
        items = self._decode_items(reader, preamble)
        turns, grows_at = (old.turns, old.grows_at) if old else (NO_TURNS, 0)
        if growth := self._growth:
            older, items = items[: growth.items], items[growth.items :]
            turns = extended(turns, older, layout.first + layout.cached_items, reader, writer, reading)
            layout, grows_at = layout.grown(growth), len(self._body) + _GROWTH_BYTES
        if growth or self.reads_preamble:
            self.cached = CachedBody(
                self._body, layout, self._varying_size, preamble, turns, self._has_odd_items, grows_at
            )
        add_cached(turns, request, reading)
        reader.read_history(items, layout.first + layout.cached_items, reading, request)
        request.tool_results = preamble.tool_results

    def _read_preamble(self, fields: Fields, reader: RequestReader, request: Request) -> Preamble:
        if (preamble := self._preamble) is not None:
            del fields.data[reader.history]
            preamble.restore(request, fields.context)
            return preamble
        preamble = read_preamble(fields, reader, request, self._layout.first, len(self.text))
        old = self.cached.preamble if self.cached else preamble
        # The body may name another model, or have a field that changes its decoding.
        if (old.reading.profile, old.is_plain_json) != (preamble.reading.profile, preamble.is_plain_json):
            raise NeedsWholeHistory
        return preamble

    def _decode_items(self, reader: RequestReader, preamble: Preamble) -> list[Any]:
        """Those that are not cached. The stand-in before them shows that they are all of one list."""
        text = self._layout.new_items_of(self._body, reader.history, self._layout.end)
        try:
            decoded = (
                reader.decode(text, True) if reader.decode and not preamble.is_plain_json else decode(text)
            )
        except JSON_ERRORS:
            raise NeedsWholeHistory from None
        items: list[Any] = decoded[reader.history] if decoded is not None and len(decoded) == 1 else []
        if len(items) < 2 or items[0] != STAND_IN:
            raise NeedsWholeHistory
        return items[1:]


def first_reuse(body: bytes, reader: RequestReader) -> Reuse | None:
    """For a body of which nothing is cached yet. None if it has too few turns."""
    layout = find_layout(body, reader.history)
    if layout is None or (growth := find_growth(body, layout)) is None:
        return None
    has_odd_items = False
    if reader.decode is not None:
        older = layout.new_items_of(body, reader.history, growth.cached_end)
        try:
            has_odd_items = reader.decode(older, True) is None
        except JSON_ERRORS:
            return None
    return Reuse(body, layout, varying_end(body, reader.varying_field), growth, has_odd_items)


def next_reuse(body: bytes, reader: RequestReader, old: CachedBody) -> Reuse | None:
    """For a body that `old` begins. None if its history has no end, or if it would gain nothing."""
    layout, varying = old.layout, varying_end(body, reader.varying_field)
    ending = memoryview(old.body)[layout.end : len(old.body) - old.varying_size]
    end = len(body) - len(varying) - len(ending)
    preamble: Preamble | None = old.preamble
    if not (
        bool(varying) == bool(old.varying_size) and end > layout.cached_end and body.startswith(ending, end)
    ):
        if layout.cached_end - layout.start < _PREAMBLE_COST * (layout.start + len(ending)):
            return None
        preamble, end = None, find_end(body, reader.history, layout) or 0
    if not end:
        return None
    layout = layout._replace(end=end)
    growth = find_growth(body, layout) if len(body) >= old.grows_at else None
    return Reuse(body, layout, varying, growth, old.has_odd_items, old, preamble)
