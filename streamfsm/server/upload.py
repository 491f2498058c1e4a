"""Gathering a request's body, within the limits on its size and its time."""

from collections.abc import Callable

from streamfsm.core.failure import SHUTTING_DOWN, ApiError, Failure
from streamfsm.core.jobs import Run
from streamfsm.gateway.budget import overloaded
from streamfsm.gateway.request import ClientRequest
from streamfsm.offload import THREAD_BYTES
from streamfsm.server.proxy import LoopState, Proxy

_TOO_SLOW = Failure("request_timeout", "The request's body did not arrive in time.", 408)


class Upload:
    """One body on its way in. What has come counts against the gateway's body budget.

    Making it and adding to it raise `ApiError` for a body that is refused. Its host has it ticked.
    """

    __slots__ = (
        "_heard_at",
        "_on_overdue",
        "_pieces",
        "_proxy",
        "_request",
        "_started",
        "_state",
        "expected_size",
        "size",
    )

    def __init__(
        self, proxy: Proxy, state: LoopState, request: ClientRequest, on_overdue: Callable[[], None]
    ) -> None:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise ApiError("", "Compressed requests are not supported: send plain JSON.", 415)
        self._proxy = proxy
        self._state = state
        self._request = request
        self._on_overdue = on_overdue
        self._started = self._heard_at = state.ticker.loop.time()
        declared = request.headers.get("content-length", "")
        self.expected_size = int(declared[:30]) if declared.isdecimal() else 0
        self._pieces: list[bytes] = []
        self.size = 0

    def add(self, piece: bytes) -> None:
        """An empty piece checks the size that was announced."""
        options = self._proxy.gateway.options
        self.size += len(piece)
        if max(self.size, self.expected_size) > (limit := options.limits.max_request_bytes):
            raise ApiError("", f"The request is larger than {limit} bytes.", 413, code="request_too_large")
        if not options.budget.reserve(self._request, len(piece), max(0, self.expected_size - self.size)):
            raise overloaded()
        if piece:  # A lone piece is then joined without a copy.
            self._pieces.append(piece)
        self._heard_at = self._state.ticker.loop.time()

    def tick(self, now: float) -> None:
        settings = self._proxy.settings
        is_slow = (
            now - self._heard_at >= settings.idle_timeout or now - self._started >= settings.answer_timeout
        )
        if is_slow or now >= self._state.closing_time():
            self._state.ticker.remove(self)
            self._on_overdue()

    def overdue(self) -> ApiError:
        """The refusal, once it has called `on_overdue`."""
        is_closing = self._state.ticker.loop.time() >= self._state.closing_time()
        return ApiError.of(SHUTTING_DOWN if is_closing else _TOO_SLOW)

    def joining(self) -> Run:
        """The job that gives the whole body. A huge one is joined in a thread, without the GIL."""
        return Run(self._take, waits=self.size > THREAD_BYTES)

    def _take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
