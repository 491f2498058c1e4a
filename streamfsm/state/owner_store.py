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
_TRIES = 1000  # a write is lost only to one that wins, so this many writers may race


class OwnerStore:
    """One owner's view of a store.

    Names are `kind:id`. A value is the format's version, a colon and JSON.
    """

    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._prefix = sha256(b"streamfsm owner:" + owner.encode(errors="replace")).hexdigest()[:32] + ":"

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        try:
            return self._store.read([self._prefix + name for name in names]) if names else []
        except StoreError as error:
            raise unavailable(error) from error

    def get(self, name: str, kind: type[T]) -> T | None:
        (value,) = self.read([name])
        return None if value is None else unpack(value, kind)

    def write(
        self,
        entries: Mapping[str, Any],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        prefix = self._prefix
        try:
            return self._store.write(
                {prefix + name: _pack(value) for name, value in entries.items()},
                [prefix + name for name in renew],
                {prefix + name: value for name, value in (expect or {}).items()},
            )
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
