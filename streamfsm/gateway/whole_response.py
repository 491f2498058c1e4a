"""A receiver for an upstream's response that is of use only when it is whole."""

from collections.abc import Callable, Mapping

from streamfsm.core.failure import BROKEN, Failure


class WholeResponse:
    """Collects a response of at most `limit` bytes."""

    translator = None

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.body = bytearray()
        self.failure: Failure | None = None

    @property
    def wants_more(self) -> bool:
        return len(self.body) <= self._limit

    @property
    def was_read_whole(self) -> bool:
        return self.wants_more and self.status < 300

    @property
    def feed(self) -> Callable[[bytes], bytes]:
        return lambda data: self.body.extend(data) or b""  # type: ignore[func-returns-value]

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers

    def close(self, error: Failure | None) -> bytes:
        too_long = Failure(BROKEN, f"The upstream's answer is longer than {self._limit} bytes.")
        self.failure = error if self.wants_more else too_long
        return b""
