"""Counting a history while it is read, so that one which is too large is refused before it is in memory."""

import re
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from msgspec import Raw
from msgspec.json import decode, encode

from streamfsm.core.compaction import digest_of, is_standing, is_summarised
from streamfsm.exchange import RequestError
from streamfsm.state.items import heads_of, split

Reserve = Callable[[int], object]  # It raises if there is no room for so many more bytes.

_RESERVE_STEP = 1 << 18
_mentions_compaction = re.compile(rb'"compaction(?:_summary)?"').search


class Replaced(IntEnum):
    """What the compactions that have been met stand for, of the items before them."""

    NOTHING = 0
    TURNS = 1  # The model's own turns, and its tools' results.
    EVERYTHING = 2  # All but the instructions and tools.


class Gatherer:
    """The count of one request's items. It is given them from the newest to the oldest."""

    def __init__(self, max_bytes: int, reserve: Reserve | None = None, *, trims: bool = True) -> None:
        self.replaced = Replaced.NOTHING
        self._room = self._max_bytes = max_bytes
        self._reserve = reserve
        self._unreserved = 0
        self._trims = trims

    def count(self, size: int, *, is_in_memory: bool = False) -> None:
        self._room -= size
        if self._room < 0:
            reason = f"With its history, the request is larger than {self._max_bytes} bytes."
            raise RequestError("input", reason, 413)
        self._unreserved += 0 if is_in_memory else size
        if self._reserve and self._unreserved >= _RESERVE_STEP:
            self._reserve(self._unreserved)
            self._unreserved = 0

    def add(self, array: Raw) -> Raw:
        """Count an array of items, and give it back without those that a later compaction has replaced."""
        if self.replaced or _mentions_compaction(memoryview(array)):
            trimmed = self._trim(array)
            array = trimmed if self._trims else array
        self.count(len(array))
        return array

    def _trim(self, array: Raw) -> Raw:
        kept = []
        for item, head in zip(reversed(split(array)), reversed(heads_of(array)), strict=True):
            kind = {"type": head.type, "role": head.role}
            if self.replaced is Replaced.EVERYTHING and not is_standing(kind):
                continue
            if self.replaced is Replaced.TURNS and is_summarised(kind):
                continue
            kept.append(item)
            with suppress(ValueError):  # Conversion says what is wrong with it.
                if str(head.type).startswith("compaction") and (digest := digest_of(decode(item))):
                    self.replaced = Replaced.EVERYTHING if digest.stands_alone else Replaced.TURNS
        return Raw(encode(kept[::-1]))
