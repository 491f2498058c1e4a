"""One client stream's wiring: its response, its filters, and the attempt that is being read."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from streamfsm.core.context import Context
from streamfsm.core.failure import FILTER_FAILED, Failure, StreamFault, read_failure
from streamfsm.core.limits import Size
from streamfsm.dialects import find_dialect
from streamfsm.feeder import Feeder
from streamfsm.filters.chain import attempt_filters, note_missed_filters
from streamfsm.filters.custom import Filter
from streamfsm.framing.payloads import as_json
from streamfsm.machine import gate
from streamfsm.machine.answer import Answer, Outcome, Usage
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.phases import Cause
from streamfsm.machine.response import Response
from streamfsm.machine.sink import Sink
from streamfsm.machine.step import Step
from streamfsm.machine.writer import Writer

# Under these names the compiler takes any type.
Name = str  # or an enum's member
Buffer = bytes  # or a bytearray, or a memoryview


class Ended(Struct, frozen=True):
    """How an attempt ended, for whoever decides on another."""

    outcome: Outcome  # that the client would get
    failure: Failure | None
    said: str  # all the text so far, as the model wrote it
    is_empty: bool  # this attempt had no text, refusal or call
    had_output: bool  # this attempt added something


class Pipeline:
    """`Translator` describes the methods."""

    _attempt: Attempt
    _feeder: Feeder

    def __init__(
        self,
        answer: Answer,
        upstream: Name,
        client: Name,
        holds_calls: bool,
        truncation_fails: bool,
        starts_in_think: bool,
        fast_path: bool,
        trace: Callable[[Step], object] | None,
        filters: Sequence[Filter],
        recover: Callable[[Ended], bool] | None,
    ) -> None:
        self._answer = answer
        self._writer: Writer = find_dialect(client).streams().writer(answer)
        self._reviews: Sequence[gate.Review] = ()
        if filters:  # what few use is imported only for them
            from streamfsm.filters import applying

            self._reviews = applying.reviews(filters, answer)
        if self._reviews or recover is not None:
            holds_calls = True
        if trace is None:
            self.response: Response = Response(answer, self._writer, holds_calls)
        else:
            from streamfsm.machine.tracing import TracedResponse

            self.response = TracedResponse(answer, self._writer, holds_calls, trace)
        self._sink: Sink = applying.rewriters(filters, self.response, answer) if filters else self.response
        self._recover = recover
        if recover is not None:
            from streamfsm.filters.repeats import Repeats

            self._repeats: Repeats = Repeats(self._sink, answer)
            self._sink = self._repeats
        self._client = client
        self._truncation_fails = truncation_fails
        self._starts_in_think = starts_in_think
        self._fast_path: bool = fast_path and trace is None
        self._past_hits: Size = 0
        self._begin(upstream, starts_in_think)

    def hits(self) -> int:
        return self._past_hits + self._feeder.hits()

    def usage(self) -> Usage | None:
        self._feeder.catch_up()
        return self._answer.usage

    def is_paused(self) -> bool:
        return self._attempt.verdict is not None and self.response.outcome is None

    def feed(self, data: Buffer) -> bytes:
        feeder = self._feeder
        if not feeder.partial:
            frame = feeder.splice(data)
            if frame is not None:
                return frame
        if self._attempt.verdict is not None:
            return b""
        try:
            feeder.feed(data if type(data) is bytes else bytes(data))
        except StreamFault as fault:
            self._attempt.stop(Cause.ERROR, fault.failure)
        return self._take() if self._attempt.verdict is None else self._end()

    def close(self) -> bytes:
        return self._stop(Cause.EOF, None) if self._attempt.verdict is None else b""

    def fail(self, failure: Failure) -> bytes:
        return self._stop(Cause.BREAK, failure)

    def refuse(self, failure: Failure) -> bytes:
        return self._stop(Cause.ERROR, failure)

    def abort(self, failure: Failure) -> bytes:
        if self.response.outcome is not None:
            return b""
        self._attempt.stop(Cause.ERROR, failure)
        self._recover = None
        return self._end()

    def keepalive(self) -> bytes:
        if self.response.outcome is not None:
            return b""
        self._feeder.catch_up()
        self.response.keepalive()
        return self._take()

    def resume(self, upstream: Name, context: Context, exact: bool, prefilled: bool) -> None:
        self._past_hits = self.hits()
        self._answer.context = context
        self.response.begin_again()
        self._begin(upstream, self._starts_in_think and not prefilled)
        self._repeats.begin_again(exact, prefilled)

    def give_up(self) -> bytes:
        if not self.is_paused():
            return b""
        self._recover = None
        return self._end()

    def _begin(self, upstream: Name, starts_in_think: bool) -> None:
        answer, side = self._answer, find_dialect(upstream).streams()
        sink = attempt_filters(self._sink, answer, side.think_tags, starts_in_think)
        self._attempt = Attempt(self.response, sink, answer.context, upstream == self._client)
        self._feeder = Feeder(side, self._attempt, self._writer, self._fast_path)
        self._room_before: Size = answer.room

    def _take(self) -> bytes:
        out = self._writer.out
        if len(out) == 1:
            return out.pop()
        frames = b"".join(out)
        out.clear()
        return frames

    def feed_parsed(self, value: Any, status: int, whole: bool) -> bytes:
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
            if self._feeder.partial and cause is not Cause.ERROR:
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
            if gate.completes(ending):
                gate.vouch(attempt, self.response, self._reviews)
                note_missed_filters(answer)
            else:
                ending = gate.ending_of(attempt, answer)  # what was held back may be its only text
        except StreamFault as fault:
            attempt.stop(Cause.ERROR, attempt.failure or fault.failure)
            ending = gate.Ending.FAILED
        gate.conclude(
            gate.outcome_of(ending, attempt, answer, self._truncation_fails), attempt, self.response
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
