"""The memory that all requests' bodies share."""

from collections.abc import Callable


class BodyBudget:
    """Counts the bodies that are being read, and those that are kept for a retry.

    Kept bodies take at most half, and give way to a request that is being read, so that healing never
    costs a client its answer.
    """

    def __init__(self, size: int) -> None:
        self.free_bytes = size
        self._keepable_bytes = size // 2
        self._kept: dict[object, tuple[int, Callable[[], None]]] = {}

    def make_room(self, size: int) -> bool:
        """Whether so many bytes can be read, if need be by dropping the bodies that were kept longest."""
        while size > self.free_bytes and self._kept:
            owner = next(iter(self._kept))
            self._kept[owner][1]()
            self.release(owner)
        return size <= self.free_bytes

    def keep(self, owner: object, size: int, drop: Callable[[], None]) -> bool:
        """Whether the owner's body may be kept, until `release` or a call of `drop`."""
        if owner not in self._kept and size <= min(self._keepable_bytes, self.free_bytes):
            self._kept[owner] = size, drop
            self.free_bytes -= size
            self._keepable_bytes -= size
        return owner in self._kept

    def release(self, owner: object) -> None:
        if owner in self._kept:
            size, _ = self._kept.pop(owner)
            self.free_bytes += size
            self._keepable_bytes += size
