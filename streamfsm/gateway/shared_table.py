"""A small cache in memory that several worker processes can share."""

import struct
from mmap import mmap
from typing import NamedTuple

_FIELDS = 4  # A slot holds a tag and an entry.
_SLOT = struct.Struct("=QQdd")
_SET = struct.Struct("=" + "QQdd" * 4)  # These are the slots that one tag may take.

SLOT_BYTES = _SLOT.size


class Entry(NamedTuple):
    """A number, and the period for which it holds."""

    value: int = 0
    since: float = 0.0
    until: float = 0.0


NOTHING = Entry()


class SharedTable:
    """A fixed-size cache in a buffer that workers may share. Its entries are hints, so it needs no lock."""

    def __init__(self, buffer: bytearray | mmap, start: int, end: int) -> None:
        self._buffer, self._start = buffer, start
        self._sets = (end - start) // _SET.size

    def get(self, tag: int) -> Entry:
        fields = _SET.unpack_from(self._buffer, self._offset(tag))
        tags = fields[::_FIELDS]
        if tag not in tags:
            return NOTHING
        at = tags.index(tag) * _FIELDS
        return Entry(*fields[at + 1 : at + _FIELDS])

    def put(self, tag: int, entry: Entry) -> None:
        """In its own slot, or else in the one that expires first."""
        offset = self._offset(tag)
        fields = _SET.unpack_from(self._buffer, offset)
        tags, expiries = fields[::_FIELDS], fields[_FIELDS - 1 :: _FIELDS]
        way = tags.index(tag) if tag in tags else expiries.index(min(expiries))
        _SLOT.pack_into(self._buffer, offset + way * _SLOT.size, tag, *entry)

    def _offset(self, tag: int) -> int:
        return self._start + tag % self._sets * _SET.size
