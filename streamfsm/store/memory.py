"""A store in this process's memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamfsm.core.limits import MIB
from streamfsm.store.bounds import DAYS, BoundedStore


class _Kept(NamedTuple):
    """One entry."""

    value: bytes
    size: int
    expires: float


class MemoryStore(BoundedStore):
    """A store in this process's memory, which evicts its oldest entries when it is full."""

    blocks = False

    def __init__(self, *, days: float = DAYS, max_bytes: int = 128 * MIB) -> None:
        super().__init__(days, max_bytes)
        self._entries: OrderedDict[str, _Kept] = OrderedDict()  # the first to expire comes first
        self._size = 0
        self._lock = threading.Lock()

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            self._trim()
            return list(map(self._value, keys))

    def sizes(self, keys: Sequence[str]) -> list[int]:
        return [len(value or b"") for value in self.read(keys)]

    def write(
        self,
        entries: Mapping[str, bytes | None],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        sizes = self._sizes(entries)
        with self._lock:
            self._trim()
            if any(self._value(key) != value for key, value in (expect or {}).items()):
                return False
            expires = time.time() + self.lifetime
            for key in renew:
                if kept := self._entries.pop(key, None):
                    self._entries[key] = _Kept(kept.value, kept.size, expires)
            for key, value in entries.items():
                if kept := self._entries.pop(key, None):
                    self._size -= kept.size
                if value is not None:
                    self._entries[key] = _Kept(value, sizes[key], expires)
                    self._size += sizes[key]
            self._trim()
        return True

    def _value(self, key: str) -> bytes | None:
        kept = self._entries.get(key)
        return None if kept is None else kept.value

    def _trim(self) -> None:
        now, entries = time.time(), self._entries
        while entries and (self._size > self.max_bytes or next(iter(entries.values())).expires <= now):
            self._size -= entries.popitem(last=False)[1].size
