"""One client request of any route: its task, its waits, and what may cut them short."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from streamfsm.adapters.replies import error_headers
from streamfsm.core.failure import INVALID_REQUEST, SHUTTING_DOWN, ApiError, Failure
from streamfsm.core.redaction import Redactor
from streamfsm.core.text import fits_header
from streamfsm.dialects import find_dialect
from streamfsm.exchange import RequestError
from streamfsm.server.access_log import Receipt
from streamfsm.server.auth import Caller, refusal
from streamfsm.server.offload import THREAD_BYTES
from streamfsm.server.response_sender import Outlet
from streamfsm.server.ticker import Timed

if TYPE_CHECKING:
    from streamfsm.server.proxy import Proxy

T = TypeVar("T")

LAST_EVENT_SECONDS = 2  # for a client to take its terminal event at shutdown
DEFECT = Failure("server_error", "The proxy failed.", 500)

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")


class ClientLeft(Exception):
    pass


class Visit:
    """All that ends a request early goes through `_interrupt`, and comes out of `guarded` as an exception."""

    __slots__ = (
        "_heard_at",
        "_interruption",
        "_is_cancelled",
        "_is_uploading",
        "_reserved",
        "_task",
        "caller",
        "outlet",
        "proxy",
        "receipt",
        "redact",
        "started",
        "timed",
    )

    def __init__(self, proxy: "Proxy", caller: Caller, outlet: Outlet) -> None:
        self.proxy = proxy
        self.caller = caller
        self.outlet = outlet
        self.redact = Redactor([*proxy.secrets, *caller.keys])
        self.receipt = Receipt(caller.request_id(), caller.path, caller.dialect)
        self.started = self._heard_at = proxy.clock.loop.time()
        self.timed: Timed | None = None  # gets the ticks while the client keeps up
        self._task = asyncio.current_task(proxy.clock.loop)
        self._interruption: Exception | None = None
        self._is_cancelled = self._is_uploading = False
        self._reserved = 0

    async def guarded(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except asyncio.CancelledError:
            assert self._task is not None
            was_ours, self._is_cancelled = self._is_cancelled, False
            if not was_ours or self._task.uncancel():
                raise
            assert self._interruption is not None
            raise self._interruption from None

    @property
    def is_interrupted(self) -> bool:
        return self._interruption is not None

    def tick(self, now: float) -> None:
        self.proxy.notice_shutdown()
        outlet, settings, closing_at = self.outlet, self.proxy.settings, self.proxy.closing_at
        if outlet.is_blocked:
            if outlet.blocked_since is None:
                outlet.blocked_since = now
            elif now - outlet.blocked_since >= settings.idle_timeout or now > closing_at + LAST_EVENT_SECONDS:
                outlet.drop()
                self.receipt.reason = "client_stalled"
                return self._interrupt(ClientLeft(), even_a_send=True)
        if now >= closing_at:
            self._interrupt(ApiError.of(SHUTTING_DOWN))
        elif self._is_uploading:
            if now - self._heard_at >= settings.idle_timeout or now - self.started >= settings.answer_timeout:
                self._interrupt(refusal(408, "The request's body did not arrive in time.", "request_timeout"))
        elif self.timed:
            self.timed.tick(now)

    def watch_client(self) -> None:
        self.outlet.listen(lambda: self._interrupt(ClientLeft()))

    def _interrupt(self, error: Exception, even_a_send: bool = False) -> None:
        """A send is left to finish, since its frames would be lost. `until` raises the error after it."""
        if self._interruption is not None and not even_a_send:
            return
        self._interruption = error
        if self._task and not self._is_cancelled and (even_a_send or not self.outlet.is_sending):
            self._is_cancelled = True
            self._task.cancel()

    async def until(self, is_done: Callable[[], object]) -> None:
        """Wait, and keep the client's stream going. Whatever makes `is_done` true must wake the outlet."""
        while not is_done():
            await self.outlet.turn()
            if self.outlet.has_left:
                raise ClientLeft
            if self._interruption is not None:
                raise self._interruption

    async def wait(self, slow: Awaitable[T]) -> T:
        """Await something else than the upstream's answer."""
        if self.outlet.status is None:
            return await slow
        aside = asyncio.ensure_future(slow)
        aside.add_done_callback(self.outlet.wake)
        try:
            await self.until(aside.done)
        finally:
            aside.cancel()
        return aside.result()

    async def read_body(self) -> bytes:
        headers, limit = self.caller.headers, self.proxy.settings.limits.max_request_bytes
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise refusal(415, "Compressed requests are not supported: send plain JSON.")
        declared = headers.get("content-length", "")
        expected = int(declared[:30]) if declared.isdecimal() else 0
        pieces: list[bytes] = []
        more = self._is_uploading = True
        try:
            while True:
                if max(expected, self._reserved) > limit:
                    raise refusal(413, f"The request is larger than {limit} bytes.", "request_too_large")
                if not self.proxy.budget.make_room(max(0, expected - self._reserved)):
                    failure = Failure("overloaded", "The proxy is reading too many large requests.", 503)
                    raise ApiError.of(failure, "", {"retry-after": "1"})
                if not more and self._reserved > THREAD_BYTES:  # a copy that large lets go of the GIL
                    return await asyncio.to_thread(b"".join, pieces)
                if not more:
                    return b"".join(pieces)
                message = await self.outlet.receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeft
                pieces.append(piece := message.get("body", b""))
                self._reserved += len(piece)
                self.proxy.budget.free_bytes -= len(piece)
                if more := message.get("more_body", False):
                    self._heard_at = self.proxy.clock.loop.time()
        finally:
            self._is_uploading = False

    def take_over_body(self, other: "Visit") -> None:
        """Its share of the budget, which lasts until the request has been converted."""
        self._reserved, other._reserved = self._reserved + other._reserved, 0

    def free_body(self) -> None:
        self.proxy.budget.free_bytes += self._reserved
        self._reserved = 0

    def trace_headers(self) -> dict[str, str]:
        """What lets an upstream's logs and traces be joined to the client's."""
        sent, headers = self.caller.headers, {"x-request-id": self.receipt.request_id}
        if "traceparent" in sent and _TRACEPARENT.fullmatch(sent["traceparent"]):
            headers["traceparent"] = sent["traceparent"]
            if (state := sent.get("tracestate")) and fits_header(state):
                headers["tracestate"] = state
        return headers

    def headers(self, others: Mapping[str, str]) -> dict[str, str]:
        return {**others, "x-streamfsm-request-id": self.receipt.request_id}

    async def reply(self, body: Any, status: int = 200, headers: Mapping[str, str] = {}) -> None:
        await self.outlet.reply(status, msgspec.json.encode(body), b"application/json", self.headers(headers))

    async def succeed(self, body: Any, headers: Mapping[str, str] = {}) -> None:
        self.receipt.outcome = "completed"
        await self.reply(body, 200, headers)

    async def refuse(self, error: RequestError | ApiError) -> None:
        """Answer with an error in the client's shape."""
        receipt = self.receipt
        receipt.outcome = "failed" if receipt.attempts else "rejected"
        if isinstance(error, RequestError):
            receipt.reason, receipt.message = INVALID_REQUEST, str(error)
            return await self.reply(error.body(receipt.client), error.status)
        failure = error.failure._replace(message=self.redact.text(error.failure.message))
        receipt.reason, receipt.message = failure.code, failure.message
        await self.reply(
            find_dialect(receipt.client).error_body(failure),
            failure.status,
            error_headers(failure, error.headers),
        )
