"""One answer: its attempts upstream, and their bytes on the way to the client.

`Recovery` decides everything. The request's task only starts and ends attempts; in between, the
upstream's connection calls in here with each chunk, and the clock with each tick.
"""

import asyncio
import re
from functools import partial

from streamfsm.adapters.replies import kept_headers, opens_stream, plain_reply
from streamfsm.core.failure import BROKEN, CLIENT_LEFT, ApiError, Failure
from streamfsm.exchange import RequestError, convert_request
from streamfsm.gateway.routing import RouteDecision
from streamfsm.recovery import Recovery, Tried
from streamfsm.recovery.attempts import DEFAULT_ATTEMPTS
from streamfsm.server.access_log import log_attempt, note_codes
from streamfsm.server.http_client.connection import Connection
from streamfsm.server.http_client.pool import Endpoint
from streamfsm.server.offload import INLINE_BYTES
from streamfsm.server.recorder import Recorder
from streamfsm.server.visit import DEFECT, Visit

_LONGEST_NOTES = 1000  # characters of the header
# llama.cpp closes a connection after a stream without saying so. One that was reused, and closes this
# soon without a byte, never took the request, so that is sent again.
_STALE_SECONDS = 1
# What an upstream sends only to keep its connection open.
_is_filler = re.compile(
    rb'(?:\s+|:[^\n]*|event: ?(?:ping|keepalive)|data: ?\{(?:\}|"type": ?"(?:ping|keepalive)"[^\n]*))*+'
).fullmatch


class Relay:
    def __init__(self, visit: Visit, body: bytes, routed: RouteDecision) -> None:
        caller, proxy = visit.caller, visit.proxy
        route, settings, config = caller.route, proxy.settings, proxy.config
        assert route is not None
        self._visit = visit
        self._outlet = visit.outlet
        self._learn = routed.learn
        self._size = len(body)
        attempts = settings.attempts or config.attempts
        grant = caller.grant
        self._recovery = Recovery(
            body,
            routed.targets,
            route.dialect,
            attempts=attempts or (1 if settings.calls == "streamed" else DEFAULT_ATTEMPTS),
            retry_refusals=attempts is not None,
            deadline=config.deadline,
            headers=caller.passable_headers(),
            convert=partial(convert_request, model=route.model, stream=route.stream, **proxy.conversion),
            on_attempt=self._attempt_ended,
            truncation=settings.truncation,
            starts_in_think=settings.starts_in_think,
            calls=settings.calls,
            filters=list(grant.filters()) if grant and grant.filters else (),
            redact=visit.redact,
        )
        self._feed = self._recovery.feed  # used only while it is steady
        self._recorder: Recorder | None = None
        if settings.record is not None:
            self._recorder = Recorder(settings.record, route.dialect, visit.redact)
            visit.receipt.recording = self._recorder.name
        self._unrecorded = body if self._recorder else b""

        self._connection: Connection | None = None  # while an attempt reads from it
        # The request, for as long as its connection may turn out to be stale.
        self._again: tuple[Endpoint, bytes, bytes] | None = None
        self._is_stream = False
        self._has_head = False  # of this attempt
        self._is_steady = False  # nothing is left to do for a chunk but to feed it and write the frames
        self._defect: Exception | None = None
        # What happened since the last tick, and the times of the ticks that last saw it.
        self._has_heard = self._has_news = self._has_sent = False
        self._asked_at = self._heard_at = self._news_at = self._sent_at = visit.started

    async def run(self) -> None:
        visit, recovery = self._visit, self._recovery
        visit.timed = self
        try:
            try:
                await visit.guarded(self._make_attempts())
                last = recovery.finish()
            except RequestError:
                raise
            except ApiError as refused:  # the proxy's own doing
                last = self._abort(refused.failure)
            visit.timed = None
            self._put(last)
            await self._respond()
        except Exception:
            if not self._outlet.has_left and self._outlet.status is not None:
                self._put(self._abort(DEFECT))
                await visit.guarded(self._outlet.end())
            raise
        finally:
            self._conclude()

    async def _make_attempts(self) -> None:
        visit, recovery = self._visit, self._recovery
        if self._recorder:
            await self._save(partial(self._recorder.save_request, self._unrecorded))
            self._unrecorded = b""
        while not recovery.is_over:
            await self._start_attempt()
            await visit.until(self._is_between_attempts)
            if self._again:
                await self._send_on_new(*self._again)
                await visit.until(self._is_between_attempts)
            if self._defect:
                raise self._defect

    def _is_between_attempts(self) -> bool:
        return self._connection is None

    async def _start_attempt(self) -> None:
        """Send the next request. Its bytes live no longer than this call."""
        visit, proxy = self._visit, self._visit.proxy
        if self._size <= INLINE_BYTES:
            request = self._recovery.next_request()
        elif job := self._recovery.conversion():
            request = self._recovery.next_request(await visit.wait(proxy.offloader.run(job, self._size)))
        if request is None:
            return
        visit.free_body()
        budget, recovery = proxy.budget, self._recovery
        if not (recovery.may_ask_again and budget.keep(self, self._size, recovery.stop_retrying)):
            recovery.stop_retrying()
            budget.release(self)
        self._is_stream, self._has_head, self._is_steady = request.stream, False, False
        if request.delay:
            await visit.wait(asyncio.sleep(request.delay))
        visit.receipt.attempts = request.number
        if self._recorder:
            await self._save(partial(self._recorder.save_attempt, request.number, request.content))
        endpoint = proxy.network.endpoint(request.target.url)
        head = endpoint.head(request.url, visit.trace_headers() | request.headers, request.content)
        # A kept connection may turn out to be stale, and then the request is sent again.
        if connection := proxy.pool.take(endpoint) if request.exchange.is_repeatable else None:
            self._again = endpoint, head, request.content
            self._send_on(connection, head, request.content)
        else:
            await self._send_on_new(endpoint, head, request.content)

    async def _send_on_new(self, endpoint: Endpoint, head: bytes, body: bytes) -> None:
        self._again = None
        try:
            await self._visit.wait(self._connect(endpoint, head, body))
        except ApiError as refused:
            if self._visit.is_interrupted:
                raise
            self._end_attempt(refused.failure)

    async def _connect(self, endpoint: Endpoint, head: bytes, body: bytes) -> None:
        """One step, so that no interruption can leave a new connection without an owner."""
        self._send_on(await self._visit.proxy.pool.connect(endpoint), head, body)

    def _send_on(self, connection: Connection, head: bytes, body: bytes) -> None:
        self._connection = connection
        self._asked_at = self._heard_at = self._news_at = self._visit.proxy.clock.loop.time()
        connection.ask(head, body, self)
        self._outlet.read_from(connection)

    async def _save(self, save: "partial[None]") -> None:
        if self._size <= INLINE_BYTES:
            return save()
        await self._visit.wait(asyncio.to_thread(save))

    def head_received(self, status: int, headers: dict[str, str]) -> None:
        self._has_heard, self._has_head, self._again = True, True, None
        if self._recorder:
            self._recorder.begin(
                status, {"content-type": headers.get("content-type", ""), **kept_headers(headers)}
            )
        self._recovery.begin(status, headers)
        if self._outlet.status is None and opens_stream(self._recovery):
            self._outlet.begin_stream(self._headers())

    def body_received(self, data: bytes) -> None:
        self._has_heard = True
        try:
            frames = self._feed(data) if self._is_steady else self._feed_with_care(data)
        except Exception as error:  # which the event loop would take for the socket's
            self._defect, frames = error, b""
            self._disconnect(False)
            return self._outlet.wake()
        if not self._recovery.wants_more:
            self._end_attempt(None, frames)
        elif not frames:
            self._has_news = self._has_news or not _is_filler(data)
        elif self._is_steady:
            self._has_news = self._has_sent = True
            self._outlet.write(frames)
        else:
            self._has_news = True
            self._put(frames)

    def body_ended(self, problem: str | None) -> None:
        if self._again and self._connection and self._connection.is_silent:
            self._disconnect(False)
            return self._outlet.wake()
        failure = None
        if problem and self._has_head:
            failure = Failure(BROKEN, f"The upstream connection broke: {problem}")
        elif problem:
            failure = Failure(BROKEN, f"The upstream gave no HTTP answer: {problem}")
        self._end_attempt(failure, has_body_ended=True)

    def tick(self, now: float) -> None:
        settings, is_blocked = self._visit.proxy.settings, self._outlet.is_blocked
        if self._has_heard or is_blocked:  # waiting for a slow client is not the upstream's silence
            self._heard_at = now
        if self._has_news or is_blocked:
            self._news_at = now
        if self._has_sent or is_blocked or self._recovery.translator is None:
            self._sent_at = now
        self._has_heard = self._has_news = self._has_sent = False
        if self._connection and now - self._asked_at >= _STALE_SECONDS:
            self._again = None
        if self._connection and (failure := self._overdue(now)):
            self._end_attempt(failure)
        elif self._is_keepalive_due(now - self._sent_at, settings.keepalive):
            self._put(self._recovery.keepalive())
            self._sent_at, self._has_sent = now, False

    def _is_keepalive_due(self, silence: float, interval: float) -> bool:
        translator = self._recovery.translator
        if translator is None or self._recovery.is_over or not self._is_stream:
            return False
        return translator.is_keepalive_due(silence, interval)

    def _overdue(self, now: float) -> Failure | None:
        settings = self._visit.proxy.settings
        idle, whole = settings.idle_timeout, settings.answer_timeout
        if not (self._is_stream and self._has_head):
            if now - self._asked_at >= (seconds := idle if self._is_stream else whole):
                return Failure(BROKEN, f"The upstream did not answer in {seconds:g} seconds.", 504)
        elif now - self._heard_at >= idle:
            return Failure(BROKEN, f"The upstream sent nothing for {idle:g} seconds.", 504)
        elif now - self._news_at >= (seconds := max(idle, whole)):
            return Failure(BROKEN, f"The upstream sent only keep-alives for {seconds:g} seconds.", 504)
        return None

    def _feed_with_care(self, data: bytes) -> bytes:
        if self._recorder:
            self._recorder.write(data)
        frames = self._recovery.feed(data)
        visit, translator = self._visit, self._recovery.translator
        if self._is_stream and translator and translator.has_output:
            if visit.receipt.first_token is None:
                visit.receipt.first_token = visit.proxy.clock.loop.time() - visit.started
            self._is_steady = self._recorder is None and self._outlet.status is not None
            self._feed = self._recovery.feed
        return frames

    def _put(self, frames: bytes) -> None:
        outlet = self._outlet
        if outlet.status is None:
            if not opens_stream(self._recovery):
                return
            outlet.begin_stream(self._headers())
        if not frames:
            return
        self._has_sent = True
        (outlet.write if self._connection else outlet.hold)(frames)
        outlet.wake()

    def _end_attempt(
        self, failure: Failure | None, frames: bytes = b"", has_body_ended: bool = False
    ) -> None:
        recovery, self._again = self._recovery, None
        if self._recorder and failure and not self._has_head:
            self._recorder.save_failure(failure)
        frames += recovery.close(failure)
        # After a cut the rest of the answer may still come, and the next request must not be given it.
        last = recovery.tried[-1]
        is_refusal = has_body_ended and 300 <= (last.status or 0) < 500
        self._disconnect(failure is None and (recovery.was_read_whole or is_refusal))
        self._put(frames)
        self._outlet.wake()

    def _disconnect(self, is_reusable: bool) -> None:
        connection, self._connection = self._connection, None
        self._outlet.read_from(None)
        if self._recorder:
            self._recorder.end()
        if connection and is_reusable:
            self._visit.proxy.pool.release(connection)
        elif connection:
            connection.close()

    def _abort(self, why: Failure) -> bytes:
        self._disconnect(False)
        return self._recovery.abort(why.message, why.code, why.status)

    def _attempt_ended(self, tried: Tried) -> None:
        visit = self._visit
        self._learn(tried)
        visit.proxy.metrics.count_attempt(tried)
        if tried.then or tried.number > 1:  # a lone attempt is told by the request's own line
            log_attempt(tried, visit.receipt.request_id, visit.redact)

    def _headers(self) -> dict[str, str]:
        headers = self._visit.headers(kept_headers(self._recovery.upstream_headers))
        if notes := self._recovery.request_notes:
            headers["x-streamfsm-notes"] = note_codes(notes)[:_LONGEST_NOTES]
        return headers

    async def _respond(self) -> None:
        visit, recovery = self._visit, self._recovery
        receipt, outcome = visit.receipt, recovery.outcome
        assert outcome is not None
        if self._outlet.status is None:
            status, body, headers = plain_reply(recovery, receipt.client, self._headers())
            await visit.guarded(visit.reply(body, status, headers))
        else:
            await visit.guarded(self._outlet.end())
        if not self._outlet.has_left:
            receipt.outcome, receipt.reason = outcome.status, outcome.reason
            receipt.message = outcome.message or None

    def _conclude(self) -> None:
        """However the request ends, its upstream is let go, and what it used is known."""
        visit, recovery = self._visit, self._recovery
        receipt, visit.timed = visit.receipt, None
        visit.proxy.budget.release(self)
        if not recovery.is_over:
            self._abort(CLIENT_LEFT)
        if recovery.exchange:
            receipt.model = recovery.exchange.model
        if recovery.tried:
            receipt.provider = recovery.tried[-1].target.name or None
        if outcome := recovery.outcome:
            receipt.usage, receipt.usage_is_partial = outcome.usage, outcome.usage_is_partial
        receipt.notes, receipt.cost = recovery.notes, recovery.cost
        del self._recovery, self._feed  # which refer back to this object
