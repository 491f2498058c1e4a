"""Reading a request's body, within the limits on its size and its time."""

import asyncio

from streamfsm.adapters.asgi_response import Receive
from streamfsm.core.failure import CLIENT_LEFT, SHUTTING_DOWN, ApiError, Failure
from streamfsm.core.jobs import Run
from streamfsm.gateway.budget import overloaded
from streamfsm.gateway.request import ClientRequest
from streamfsm.offload import THREAD_BYTES, offload
from streamfsm.server.proxy import LoopState, Proxy

_TOO_SLOW = Failure("request_timeout", "The request's body did not arrive in time.", 408)
_BODY_DROPPED = (
    "The server dropped the body, since the request offers another protocol. "
    "Have the client use HTTP/1.1, or start uvicorn with --http h11."
)


class Upload:
    """One body on its way in. What has been read counts against the gateway's body budget."""

    __slots__ = ("_deadline", "_failure", "_heard_at", "_proxy", "_started", "_state")

    def __init__(self, proxy: Proxy, state: LoopState) -> None:
        self._proxy = proxy
        self._state = state
        self._started = self._heard_at = state.ticker.loop.time()
        self._deadline = asyncio.timeout(None)
        self._failure: Failure | None = None

    async def read(self, request: ClientRequest, receive: Receive) -> bytes:
        """Raises `ApiError` for a body that is refused, or whose client has left."""
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise ApiError("", "Compressed requests are not supported: send plain JSON.", 415)
        self._state.ticker.add(self)
        try:
            async with self._deadline:
                return await self._read(request, receive)
        except TimeoutError:
            raise ApiError.of(self._failure or _TOO_SLOW) from None
        finally:
            self._state.ticker.remove(self)

    def tick(self, now: float) -> None:
        settings = self._proxy.settings
        if self._failure:
            return
        if now >= self._state.closing_time():
            self._failure = SHUTTING_DOWN
        elif now - self._heard_at >= settings.idle_timeout or now - self._started >= settings.answer_timeout:
            self._failure = _TOO_SLOW
        if self._failure:
            self._deadline.reschedule(now)

    async def _read(self, request: ClientRequest, receive: Receive) -> bytes:
        declared = request.headers.get("content-length", "")
        expected = int(declared[:30]) if declared.isdecimal() else 0
        pieces: list[bytes] = []
        self._reserve(request, 0, 0, expected)
        size, more = 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ApiError.of(CLIENT_LEFT)
            pieces.append(piece := message.get("body", b""))
            size += len(piece)
            self._reserve(request, len(piece), size, expected)
            if more := message.get("more_body", False):
                self._heard_at = self._state.ticker.loop.time()
        if expected and not size and "upgrade" in request.headers:
            raise ApiError("", _BODY_DROPPED)
        if size <= THREAD_BYTES:
            return b"".join(pieces)
        body: bytes = await offload(Run(lambda: b"".join(pieces), waits=True))  # It lets go of the GIL.
        return body

    def _reserve(self, request: ClientRequest, added: int, size: int, expected: int) -> None:
        options = self._proxy.gateway.options
        if max(size, expected) > (limit := options.limits.max_request_bytes):
            raise ApiError("", f"The request is larger than {limit} bytes.", 413, code="request_too_large")
        if not options.budget.reserve(request, added, max(0, expected - size)):
            raise overloaded()
