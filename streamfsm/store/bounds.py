"""What every store here is told, and how it stands a server or a lock that does not answer."""

import math
import time
from collections.abc import Mapping

from streamfsm.core.limits import MIB
from streamfsm.state import Store, StoreError

DAYS = 30
MAX_BYTES = 1024 * MIB
TIMEOUT = 5  # seconds
_OVERHEAD = 100  # bytes that an entry takes besides its key and its value, roughly


class BoundedStore(Store):
    """The base of our stores: expiry, a cap on size, and a circuit breaker for timeouts."""

    def __init__(self, days: float, max_bytes: int) -> None:
        if not (0 < days < math.inf and max_bytes > 0):
            raise ValueError("the store's lifetime and size must be positive")
        self.lifetime = days * 86400
        self.max_bytes = max_bytes
        self._rests_until = 0.0

    def _sizes(self, entries: Mapping[str, bytes | None]) -> dict[str, int]:
        """What each entry counts for against the cap, which one write must not exceed by itself."""
        sizes = {
            key: len(key) + len(value) + _OVERHEAD for key, value in entries.items() if value is not None
        }
        if sum(sizes.values()) > self.max_bytes:
            raise StoreError(f"this alone is larger than its cap of {self.max_bytes} bytes")
        return sizes

    def _timed_out(self, timeout: float) -> StoreError:
        """Fail at once for a while, or every request would wait as long, one behind the other."""
        self._rests_until = time.monotonic() + timeout
        return StoreError("it does not answer in time")

    def _check_rest(self) -> None:
        if time.monotonic() < self._rests_until:
            raise StoreError("it does not answer in time")
