"""What the resolver asks of a store: bytes under keys, written together, forgotten when long unused."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self


class StoreError(Exception):
    """The store cannot be used now. The message may be shown to a client, so it holds no address or path."""


class Store(ABC):
    """A key-value store for responses and conversations.

    Methods may block, are called from several threads at once, and raise only `StoreError`.

    A store may forget any entry at any time, and should begin with those written or renewed longest ago.
    """

    blocks = True  # if not, async callers save a small response without a thread

    @abstractmethod
    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key, or None."""

    @abstractmethod
    def write(
        self,
        entries: Mapping[str, bytes | None],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        """Set `entries`, where None deletes, and give the keys in `renew` a new lifetime: all or nothing.

        If a key in `expect` does not hold the value given for it, change nothing and return False.
        """

    def sizes(self, keys: Sequence[str]) -> list[int]:
        """About how large each value is, or 0. If a store can tell, large values are read a few at a time."""
        return [0] * len(keys)

    def close(self) -> None:  # noqa: B027
        """Let go of files and connections. A later call takes them up again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
