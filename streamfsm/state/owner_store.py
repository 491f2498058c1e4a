"""One owner's part of a store. Nothing else makes a key, so no route can reach another owner's entries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.state.copying import Piece, concatenate
from streamfsm.state.errors import unavailable
from streamfsm.state.storage import Store, StoreError

T = TypeVar("T")

_VERSION = b"1:"
_DAMAGED = "an entry is damaged"
_BATCH_BYTES = 4 << 20
_TRIES = 1000  # a write is lost only to one that wins, so this many writers may race


class OwnerStore:
    """One owner's view of a store, for one request.

    Names are `kind:id`. A value is the format's version, a colon and JSON. What the `former` owner stored is
    seen too, and becomes this owner's when it is changed.
    """

    def __init__(self, store: Store, owner: str, former: str | None = None) -> None:
        self._store = store
        self._prefix = _prefix_of(owner)
        self._former = None if former is None else _prefix_of(former)
        self._found_under: dict[str, str] = {}  # The prefix of each name that has been read, given a former.

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        values = _asked(self._store.read, self._prefix, names)
        if self._former is None:
            return values
        self._found_under |= dict.fromkeys(names, self._prefix)
        missing = [index for index, value in enumerate(values) if value is None]
        inherited = _asked(self._store.read, self._former, [names[index] for index in missing])
        for index, value in zip(missing, inherited, strict=True):
            if value is not None:
                values[index], self._found_under[names[index]] = value, self._former
        return values

    def read_in_batches(self, names: Sequence[str]) -> Iterator[list[bytes | None]]:
        """For values of any size, so that the caller can stop before it has too many."""
        prefixes = filter(None, (self._prefix, self._former)) if len(names) > 1 else ()
        start = size = 0
        for end, sizes in enumerate(
            zip(*(_asked(self._store.sizes, p, names) for p in prefixes), strict=True)
        ):
            if (size := size + sum(sizes)) > _BATCH_BYTES and end > start:
                yield self.read(names[start:end])
                start, size = end, sum(sizes)
        yield self.read(names[start:])

    def get(self, name: str, kind: type[T]) -> T | None:
        (value,) = self.read([name])
        return None if value is None else unpack(value, kind)

    def write(
        self,
        entries: Mapping[str, Any],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        prefix, former, found_under = self._prefix, self._former, self._found_under
        written = {prefix + name: _pack(value) for name, value in entries.items()}
        renewed = [prefix + name for name in renew]
        if former is not None:
            gone = (
                name for name, value in entries.items() if value is None or found_under.get(name) == former
            )
            written |= dict.fromkeys(former + name for name in gone)
            renewed += [former + name for name in renew if found_under.get(name) != prefix]
        expected = {found_under.get(name, prefix) + name: value for name, value in (expect or {}).items()}
        try:
            return self._store.write(written, renewed, expected)
        except StoreError as error:
            raise unavailable(error) from error


def _prefix_of(owner: str) -> str:
    return sha256(b"streamfsm owner:" + owner.encode(errors="replace")).hexdigest()[:32] + ":"


def _asked(ask: Callable[[list[str]], list[T]], prefix: str, names: Sequence[str]) -> list[T]:
    try:
        return ask([prefix + name for name in names]) if names else []
    except StoreError as error:
        raise unavailable(error) from error


def cas_attempts() -> Iterator[None]:
    """For a loop that reads, and then writes on the condition that nothing has changed."""
    for _ in range(_TRIES):
        yield
    raise unavailable("too many requests are changing the same thing")


@contextmanager
def expecting_damage() -> Iterator[None]:
    """Items stay text when their entry is unpacked, so damage to one shows only where it is looked into."""
    try:
        yield
    except JSON_ERRORS:
        raise unavailable(_DAMAGED) from None


def unpack(value: bytes, kind: type[T]) -> T:
    if not value.startswith(_VERSION):
        raise unavailable("an entry was written by a later version of streamfsm")
    try:
        unpacked: T = _decoder(kind).decode(memoryview(value)[len(_VERSION) :])
    except JSON_ERRORS:
        raise unavailable(_DAMAGED) from None
    return unpacked


_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def packed(pieces: Sequence[Piece]) -> bytes:
    """A value from the pieces of its JSON. `write` takes it as it is."""
    return concatenate([_VERSION, *pieces])


def _pack(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else _VERSION + msgspec.json.encode(value)
