"""One client stream's wiring: its response, its filters, and the attempt that is being read."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from streamfsm.core.context import Context
from streamfsm.core.failure import BROKEN, Failure, StreamFault, read_failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.notes import Note
from streamfsm.dialects import find_dialect
from streamfsm.feeder import Feeder
from streamfsm.filters.chain import attempt_filters, note_missed_filters
from streamfsm.filters.custom import FILTER_FAILED, Filter, Rewriter, overrides, review
from streamfsm.framing.payloads import as_json
from streamfsm.machine import gate
from streamfsm.machine.answer import Answer, Outcome, Usage
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.phases import Cause
from streamfsm.machine.response import Response
from streamfsm.machine.sink import Sink
from streamfsm.machine.table import State
from streamfsm.machine.tracing import Step, TracedResponse

if TYPE_CHECKING:
    pass

_NO_CONTEXT = Context()


class Model(Protocol):
    """A pydantic model, such as an SDK's chunk."""

    def model_dump_json(self, *, by_alias: bool, exclude_unset: bool) -> str: ...


class Ended(Struct, frozen=True):
    """How an attempt ended, for whoever decides on another."""

    outcome: Outcome  # that the client would get
    failure: Failure | None
    said: str  # all the text so far, as the model wrote it
    is_empty: bool  # this attempt had no text, refusal or call
    had_output: bool  # this attempt added something


def _random_id() -> str:
    return os.urandom(12).hex()


class Translator:
    """Translates one answer from the upstream's dialect to the client's.

    Every method returns whole SSE frames, maybe none. Bad input never raises: it ends the stream as
    failed. Exactly one terminal event is written, and after it every method returns b"".

    With `calls="held"` nothing of a tool call leaves before its release. `filters` rewrite text and review
    calls. `truncation="failed"` reports every cut stream as failed, which Codex retries. `starts_in_think`
    is for models whose prompt opens the <think> block. `clock` and `new_id` (letters and digits, called
    once) make a replay repeatable. `trace` is called with each transition, and turns the fast path off.
    `redact` sees the upstream's bytes before an error or a note quotes them. `context` and `recover` are
    how `Exchange` and `Recovery` take part.
    """

    def __init__(
        self,
        upstream: str = "chat",
        client: str = "responses",
        *,
        limits: Limits = DEFAULT_LIMITS,
        truncation: Literal["incomplete", "failed"] = "incomplete",
        starts_in_think: bool = False,
        fast_path: bool = True,
        clock: Callable[[], float] = time.time,
        new_id: Callable[[], str] = _random_id,
        trace: Callable[[Step], object] | None = None,
        context: Context = _NO_CONTEXT,
        calls: Literal["streamed", "held"] = "streamed",
        filters: Sequence[Filter] = (),
        redact: Callable[[bytes], bytes] = bytes,
        recover: Callable[[Ended], bool] | None = None,
    ) -> None:
        if truncation not in ("incomplete", "failed"):
            raise ValueError(f"truncation must be 'incomplete' or 'failed', not {truncation!r}")
        if calls not in ("streamed", "held"):
            raise ValueError(f"calls must be 'streamed' or 'held', not {calls!r}")
        token = new_id()
        if new_id is not _random_id and not token.replace("-", "").replace("_", "").isalnum():
            raise ValueError(f"new_id must return letters and digits, not {token!r}")
        answer = self._answer = Answer(
            context, limits, token, clock, int(clock()), limits.max_output_bytes, redact
        )
        self._writer = find_dialect(client).streams().writer(answer)
        self._reviews = (
            [partial(review, f, answer) for f in filters if overrides(f, "review")] if filters else ()
        )
        holds = calls == "held" or bool(self._reviews) or recover is not None
        self._response = (
            TracedResponse(answer, self._writer, holds, trace)
            if trace
            else Response(answer, self._writer, holds)
        )
        self._sink: Sink = self._response
        for filter in reversed(filters):
            if overrides(filter, "rewrite"):
                self._sink = Rewriter(self._sink, answer, filter)
        self._recover = recover
        if recover is not None:
            from streamfsm.filters.repeats import Repeats

            self._repeats: Repeats = Repeats(self._sink, answer)
            self._sink = self._repeats
        self._client = client
        self._truncation_fails = truncation == "failed"
        self._starts_in_think = starts_in_think
        self._fast_path = fast_path and not trace
        self._past_hits = 0
        self._begin(upstream, starts_in_think)

    @property
    def state(self) -> State:
        return self._response.state

    @property
    def outcome(self) -> Outcome | None:
        """None until the terminal event has been written."""
        return self._response.outcome

    @property
    def notes(self) -> list[Note]:
        return list(self._answer.notes)

    @property
    def limits(self) -> Limits:
        return self._answer.limits

    @property
    def has_output(self) -> bool:
        """Whether any reasoning, text, refusal or call has begun."""
        return bool(self._answer.items) or self._answer.had_calls

    @property
    def fast_path_hits(self) -> int:
        return self._past_hits + self._feeder.hits

    @property
    def usage(self) -> Usage | None:
        """So far, over all attempts."""
        self._feeder.catch_up()
        return self._answer.usage

    @property
    def cost(self) -> float | None:
        """What the provider says that the answer cost, if it does."""
        return self._answer.cost

    @property
    def paused(self) -> bool:
        """An attempt has ended, and `recover` has asked for another."""
        return self._attempt.verdict is not None and self._response.outcome is None

    def feed(self, data: bytes) -> bytes:
        """Take the upstream's next bytes, cut anywhere."""
        if not self._partial and (frame := self._splice(data)) is not None:
            return frame
        if self._attempt.verdict is not None:
            return b""
        try:
            self._feeder.feed(data if type(data) is bytes else bytes(data))
        except StreamFault as fault:
            self._attempt.stop(Cause.ERROR, fault.failure)
        return self._take() if self._attempt.verdict is None else self._end()

    def feed_chunk(self, chunk: Mapping[str, Any] | Model) -> bytes:
        """Take one upstream event that is already parsed."""
        return self._feed_parsed(chunk, 200, whole=False)

    def feed_response(self, body: bytes | Mapping[str, Any] | Model, status: int = 200) -> bytes:
        """Take a whole, non-streaming answer, or an HTTP error. The frames run to the terminal event."""
        return self._feed_parsed(body, status, whole=True) + self.close()

    def close(self) -> bytes:
        """The upstream's body has ended."""
        return self._stop(Cause.EOF, None) if self._attempt.verdict is None else b""

    def fail(self, message: str) -> bytes:
        """The transport broke or timed out. An answer that had already finished still completes."""
        return self._stop(Cause.BREAK, self._failure(BROKEN, message, 502))

    def refuse(self, failure: Failure) -> bytes:
        """End the attempt with an error that did not come in its stream."""
        return self._stop(Cause.ERROR, self._failure(*failure[:3]))

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        """Fail now and release nothing, whatever has been seen."""
        if self._response.outcome is not None:
            return b""
        self._attempt.stop(Cause.ERROR, self._failure(code, message, status))
        self._recover = None
        return self._end()

    def keepalive(self) -> bytes:
        """A frame that resets this client's idle timer."""
        if self._response.outcome is not None:
            return b""
        self._feeder.catch_up()
        self._response.keepalive()
        return self._take()

    def note(self, path: str, code: str, message: str) -> None:
        self._answer.note(path, code, message)

    def response(self) -> dict[str, Any]:
        """The ended answer as the client's non-streaming body, to be sent with `outcome.http_status`."""
        if self._response.outcome is None:
            raise RuntimeError("the stream has not ended: call close() first")
        return self._writer.body(self._response.outcome)

    def resume(
        self, upstream: str, context: Context, *, exact: bool = False, prefilled: bool = False
    ) -> None:
        """After a pause, take another attempt. Its repeat of the text so far is dropped.

        With `exact`, it fails unless it repeats all of that. `prefilled` says that it goes on from there.
        """
        if not self.paused:
            raise RuntimeError("no attempt is waiting to be followed")
        self._past_hits += self._feeder.hits
        self._answer.context = context
        self._response.begin_again()
        self._begin(upstream, self._starts_in_think and not prefilled)
        self._repeats.begin_again(exact, prefilled)

    def give_up(self) -> bytes:
        """After a pause, end as the last attempt did."""
        if not self.paused:
            return b""
        self._recover = None
        return self._end()

    def _begin(self, upstream: str, starts_in_think: bool) -> None:
        answer, side = self._answer, find_dialect(upstream).streams()
        sink = attempt_filters(self._sink, answer, side.think_tags, starts_in_think)
        self._attempt = Attempt(self._response, sink, answer.context, upstream == self._client)
        self._feeder = feeder = Feeder(side, self._attempt, self._writer, self._fast_path)
        self._partial, self._splice = feeder.partial, feeder.splicer.splice
        self._room_before = answer.room

    def _failure(self, code: str, message: str, status: int) -> Failure:
        said = self._answer.redact(message.encode(errors="replace")).decode(errors="replace")
        return Failure(code, said or "The upstream broke.", status)

    def _take(self) -> bytes:
        out = self._writer.out
        if len(out) == 1:
            return out.pop()
        frames = b"".join(out)
        out.clear()
        return frames

    def _feed_parsed(self, value: Any, status: int, whole: bool) -> bytes:
        attempt = self._attempt
        if attempt.verdict is not None:
            return b""
        try:
            if status >= 300:
                text = as_json(value) if not isinstance(value, str) else value.encode(errors="replace")
                raise StreamFault(*read_failure(self._answer.redact(text), status))
            self._feeder.feed_payload(as_json(value), whole)
        except StreamFault as fault:
            attempt.stop(Cause.ERROR, fault.failure)
        return self._take() if attempt.verdict is None else self._end()

    def _stop(self, cause: Cause, failure: Failure | None) -> bytes:
        attempt = self._attempt
        if attempt.verdict is not None:
            return b""
        try:
            if self._partial and cause is not Cause.ERROR:
                self._feeder.read_last_frame()
        except StreamFault as fault:
            attempt.stop(Cause.ERROR, fault.failure)
        if attempt.verdict is None:
            attempt.stop(cause, failure)
        return self._end()

    def _end(self) -> bytes:
        """The attempt has stopped. Pause for another, or take it through the gate."""
        attempt, answer = self._attempt, self._answer
        try:
            self._feeder.close()
            ending = gate.judge(attempt, answer)
            if self._recover is not None and self._asks_again(self._recover, ending):
                return self._take()
            attempt.sink.flush()
            if ending is gate.Ending.COMPLETED:
                gate.vouch(attempt, self._response, self._reviews)
                note_missed_filters(answer)
            else:
                ending = gate.ending_of(attempt, answer)  # what was held back may be its only text
        except StreamFault as fault:
            attempt.stop(Cause.ERROR, attempt.failure or fault.failure)
            ending = gate.Ending.FAILED
        gate.conclude(
            gate.outcome_of(ending, attempt, answer, self._truncation_fails), attempt, self._response
        )
        return self._take()

    def _asks_again(self, recover: Callable[[Ended], bool], ending: gate.Ending) -> bool:
        attempt, answer = self._attempt, self._answer
        outcome = gate.outcome_of(ending, attempt, answer, self._truncation_fails)
        if outcome.reason == FILTER_FAILED:
            return False
        failure = None
        if outcome.status == "failed":
            failure = attempt.failure or Failure(outcome.reason or "", outcome.message, outcome.http_status)
        said = self._repeats.said("text")
        is_empty = not (attempt.calls or self._repeats.has_heard)
        had_output = answer.room < self._room_before
        return recover(Ended(self._writer.settle(outcome), failure, said, is_empty, had_output))
