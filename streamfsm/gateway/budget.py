"""The memory that all requests' bodies share."""

from collections.abc import Callable
from threading import Lock


class BodyBudget:
    """The memory that requests' bodies may take together.

    It counts the bytes of the bodies that are being read, and of those that are kept for a retry.

    Kept bodies take at most half, and give way to a request that is being read, so that healing never costs a
    client its answer.
    """

    def __init__(self, size: int) -> None:
        self.free_bytes = size
        self._keepable_bytes = size // 2
        self._read: dict[object, int] = {}
        self._kept: dict[object, tuple[int, Callable[[], None]]] = {}
        self._lock = Lock()  # A gateway may serve several threads.

    def reserve(self, owner: object, size: int, still_due: int = 0) -> bool:
        """Count `size` more bytes as read, if there is room for those and for the ones `still_due`."""
        with self._lock:
            while size + still_due > self.free_bytes and self._kept:
                oldest = next(iter(self._kept))
                self._kept[oldest][1]()
                self._release(oldest)
            if size + still_due > self.free_bytes:
                return False
            self._read[owner] = self._read.get(owner, 0) + size
            self.free_bytes -= size
            return True

    def keep(self, owner: object, size: int, drop: Callable[[], None]) -> bool:
        """Whether the owner's body, which has been read, may be kept until `release` or a call of `drop`."""
        with self._lock:
            self.free_bytes += self._read.pop(owner, 0)
            if owner not in self._kept and size <= min(self._keepable_bytes, self.free_bytes):
                self._kept[owner] = size, drop
                self.free_bytes -= size
                self._keepable_bytes -= size
            return owner in self._kept

    def release(self, owner: object) -> None:
        with self._lock:
            self._release(owner)

    def _release(self, owner: object) -> None:
        self.free_bytes += self._read.pop(owner, 0)
        if owner in self._kept:
            size, _ = self._kept.pop(owner)
            self.free_bytes += size
            self._keepable_bytes += size
