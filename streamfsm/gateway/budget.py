"""The memory that all requests' bodies and histories share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from streamfsm.core.failure import ApiError, Failure

_OVERLOADED = Failure("overloaded", "The proxy is holding too many large requests.", 503)


def overloaded() -> ApiError:
    """The error for a request that the budget has no room for."""
    return ApiError.of(_OVERLOADED, headers={"retry-after": "1"})


class _Droppable:
    """Bytes that their owners can do without, the oldest first."""

    def __init__(self) -> None:
        self.size = 0
        self.entries: dict[object, tuple[int, Callable[[], None]]] = {}

    def add(self, owner: object, size: int, drop: Callable[[], None]) -> None:
        self.entries[owner] = size, drop
        self.size += size

    def remove(self, owner: object) -> None:
        if owner in self.entries:
            self.size -= self.entries.pop(owner)[0]

    def drop_oldest(self) -> None:
        oldest = next(iter(self.entries))
        self.entries[oldest][1]()
        self.remove(oldest)


class BodyBudget:
    """The memory that requests' bodies and histories may take together.

    What a request needs is reserved: its body and history until they are converted, and its input until that
    is stored. Bodies that are kept for a retry take at most half, and so do the chains that idle sockets
    remember. Both give way to a reservation, so that they never cost a client its answer.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reserved: dict[object, int] = {}
        self._reserved_bytes = 0
        self._bodies, self._chains = _Droppable(), _Droppable()
        self._lock = Lock()  # A gateway may serve several threads.

    @property
    def free_bytes(self) -> int:
        return self._size - self._reserved_bytes - self._bodies.size - self._chains.size

    def reserve(self, owner: object, size: int, still_due: int = 0) -> bool:
        """Count `size` more bytes as needed, if there is room for those and for the ones `still_due`."""
        with self._lock:
            if self._reserved_bytes + size + still_due > self._size:
                return False
            self._add(owner, size)
            while still_due > self.free_bytes:
                (self._bodies if self._bodies.entries else self._chains).drop_oldest()
            return True

    @contextmanager
    def for_job(self) -> Iterator[Callable[[int], None]]:
        """A function that reserves bytes until the job ends, which may be after its request has.

        It drops nothing, since a job runs in a thread of its own.
        """

        def reserve(size: int) -> None:
            with self._lock:
                if self._reserved_bytes + size > self._size:
                    raise overloaded()
                self._add(job, size)

        job = object()
        try:
            yield reserve
        finally:
            self.release(job)

    def move(self, owner: object, heir: object, leaving: int = 0) -> None:
        """Pass a reservation on, but for the bytes that it is `leaving`."""
        with self._lock:
            moved = max(self._reserved.get(owner, 0) - leaving, 0)
            self._add(owner, -moved)
            self._add(heir, moved)

    def keep(self, owner: object, size: int, drop: Callable[[], None]) -> bool:
        """Whether the owner's body, which has been read, may be kept until `release` or a call of `drop`."""
        with self._lock:
            self._reserved_bytes -= self._reserved.pop(owner, 0)
            bodies = self._bodies
            if owner not in bodies.entries and size <= min(self._size // 2 - bodies.size, self.free_bytes):
                bodies.add(owner, size, drop)
            return owner in bodies.entries

    def remember(self, owner: object, size: int, drop: Callable[[], None]) -> None:
        """Count a socket's chains anew. Those of the sockets that have been idle for longest make room."""
        with self._lock:
            chains = self._chains
            chains.remove(owner)
            while chains.entries and size > min(self._size // 2 - chains.size, self.free_bytes):
                chains.drop_oldest()
            chains.add(owner, size, drop)
            while self.free_bytes < 0 and chains.entries:
                (self._bodies if self._bodies.entries else chains).drop_oldest()

    def release(self, owner: object) -> None:
        with self._lock:
            self._reserved_bytes -= self._reserved.pop(owner, 0)
            self._bodies.remove(owner)
            self._chains.remove(owner)

    def _add(self, owner: object, size: int) -> None:
        self._reserved[owner] = self._reserved.get(owner, 0) + size
        self._reserved_bytes += size
