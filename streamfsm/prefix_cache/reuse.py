"""One conversion that goes on from what is cached."""

from typing import Any

from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.dialects import find_dialect
from streamfsm.dialects.dialect import RequestReader
from streamfsm.exchange import Exchange, exchange_of
from streamfsm.prefix_cache.layout import Growth, Layout, find_end, find_growth, find_layout, varying_size
from streamfsm.prefix_cache.memory import size_of
from streamfsm.prefix_cache.preamble import Key, Preamble, read_preamble
from streamfsm.prefix_cache.turns import NO_TURNS, extended, read_after
from streamfsm.request.decoding import STAND_IN
from streamfsm.request.model import CachedTurns, NeedsWholeHistory, OwnSearch

_GROWTH_BYTES = 12 << 10  # Adding to the cached turns has a fixed cost, so it waits for this much.
_GLIMPSE_BYTES = 64
# Reading a preamble for the cache costs about as much as converting this many times its size in turns.
_PREAMBLE_COST = 2


class CachedBody(Struct, frozen=True):
    """One body of a conversation, and what is cached of it.

    A dialect's own decoding takes a body whole or not at all, and spells some things otherwise than plain
    JSON does. So the parts of a body must all be decoded in the way that the whole would be.
    """

    body: bytes
    layout: Layout
    varying_size: int  # Of its last field, if that is no part of the preamble.
    preamble: Preamble
    has_odd_items: bool  # Among the cached ones, so that the dialect's own decoding takes no such body.
    turns: CachedTurns = NO_TURNS
    grows_at: int = 0  # The turns of a body of this size are worth another look.
    growth: Growth | None = None  # What converting this body will add to the cached turns.

    def begins(self, body: bytes) -> bool:
        """Whether that is a later body of this one's. Many begin alike, so the end is compared first."""
        own, end = self.body, self.layout.cached_end
        glimpse = max(end - _GLIMPSE_BYTES, 0)
        return body.startswith(own[glimpse:end], glimpse) and body.startswith(memoryview(own)[:end])

    def size(self) -> int:
        return len(self.body) + self.preamble.size + size_of(self.turns)


def first_body(body: bytes, key: Key) -> CachedBody:
    """For a body of which nothing is cached yet."""
    reader = find_dialect(key.client).request_reader()
    layout = find_layout(body, reader.history)
    if layout is None or (growth := find_growth(body, layout)) is None:  # It has too few turns.
        raise NeedsWholeHistory
    has_odd_items = False
    if reader.decode is not None:
        has_odd_items = _decode(layout.new_items_of(body, reader.history, growth.cached_end), reader) is None
    preamble = read_preamble(layout.preamble_of(body), key, layout.first, not has_odd_items)
    varying = _varying_size(body, reader, preamble)
    return CachedBody(body, layout, varying, preamble, has_odd_items, growth=growth)


def next_body(body: bytes, key: Key, old: CachedBody) -> CachedBody:
    """For a body that `old` begins."""
    reader, layout, preamble = find_dialect(key.client).request_reader(), old.layout, old.preamble
    varying = _varying_size(body, reader, preamble)
    ending = memoryview(old.body)[layout.end : len(old.body) - old.varying_size]
    end = len(body) - varying - len(ending)
    if bool(varying) == bool(old.varying_size) and end > layout.cached_end and body.startswith(ending, end):
        layout = layout.ending_at(end)
    else:
        is_worth_it = layout.cached_end - layout.start >= _PREAMBLE_COST * (layout.start + len(ending))
        if not (is_worth_it and (found := find_end(body, reader.history, layout))):
            raise NeedsWholeHistory
        layout = layout.ending_at(found)
        preamble = read_preamble(layout.preamble_of(body), key, layout.first, not old.has_odd_items)
        # The body may name another model, or have a field that changes its decoding.
        if _rules_of(preamble) != _rules_of(old.preamble):
            raise NeedsWholeHistory
    growth = find_growth(body, layout) if len(body) >= old.grows_at else None
    return CachedBody(body, layout, varying, preamble, old.has_odd_items, old.turns, old.grows_at, growth)


def convert_rest(
    cached: CachedBody, own_search: OwnSearch | None, options: dict[str, Any]
) -> tuple[Exchange, CachedBody]:
    """Convert what is not cached of the body. The `options` are those of `exchange_of`."""
    preamble, layout, turns = cached.preamble, cached.layout, cached.turns
    request, reading = preamble.copies(own_search)
    reader = find_dialect(reading.dialect).request_reader()
    items = _uncached_items(cached, reader)
    if growth := cached.growth:
        writer = find_dialect(preamble.upstream).request_writer()
        older, items = items[: growth.items], items[growth.items :]
        turns = extended(turns, older, layout.first + layout.cached_items, reader, writer, reading)
        layout, grows_at = layout.grown(growth), len(cached.body) + _GROWTH_BYTES
        cached = replace(cached, layout=layout, turns=turns, grows_at=grows_at, growth=None)
    request.history += read_after(turns, items, layout.first + layout.cached_items, reader, reading)
    request.cached = turns
    reading.notes.repeat(preamble.option_notes)
    return exchange_of(request, reading, preamble.upstream, **options), cached


def _rules_of(preamble: Preamble) -> tuple[object, ...]:
    return preamble.upstream, preamble.reading.profile, preamble.is_plain_json


def _varying_size(body: bytes, reader: RequestReader, preamble: Preamble) -> int:
    """A field that the profile passes on is a part of the preamble like any other."""
    name, reading = reader.varying_field, preamble.reading
    return (
        varying_size(body, name, reading.limits) if name and name not in reading.profile.extra_fields else 0
    )


def _uncached_items(cached: CachedBody, reader: RequestReader) -> list[Any]:
    """The stand-in before them shows that they are all of one list."""
    text = cached.layout.new_items_of(cached.body, reader.history, cached.layout.end)
    decoded = _decode(text, None if cached.preamble.is_plain_json else reader)
    items: list[Any] = decoded[reader.history] if decoded is not None and len(decoded) == 1 else []
    if len(items) < 2 or items[0] != STAND_IN:
        raise NeedsWholeHistory
    return items[1:]


def _decode(text: bytes, reader: RequestReader | None) -> Any:
    """By the reader's own decoding, if it has one."""
    try:
        return reader.decode(text, True) if reader and reader.decode else decode(text)
    except JSON_ERRORS:
        raise NeedsWholeHistory from None
