"""One client stream's wiring: its response, its filters, its gate, and the attempt that is being read."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from typing import TYPE_CHECKING, Any

from streamfsm.core.context import Context
from streamfsm.core.failure import Failure, StreamFault
from streamfsm.core.limits import Size
from streamfsm.core.upstream_errors import read_error
from streamfsm.dialects import find_dialect
from streamfsm.filters.chain import attempt_filters, note_missed_filters
from streamfsm.filters.custom import Filter
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call
from streamfsm.machine.endings import Ending
from streamfsm.machine.gate import Decision, Gate, Review, fault_cause
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.output import Output
from streamfsm.machine.phases import Cause
from streamfsm.machine.response import Response
from streamfsm.machine.sink import Sink
from streamfsm.machine.writer import Writer
from streamfsm.translator.event_decoder import EventDecoder
from streamfsm.wire.payloads import as_json

if TYPE_CHECKING:
    from streamfsm.filters.joining import Joiner

# Cython treats `str` and `bytes` as exact types. These aliases also admit subclasses and buffers.
Name = str
Buffer = bytes


class PipelineState(Enum):
    """What a pipeline is doing."""

    READING = "an attempt"
    PAUSED = "between the gate's decision and its commit, so that another attempt can follow"
    BETWEEN_TURNS = "the model's turn is over, and the host is running its calls"
    SAVING = "the ending has been written, and is held back until the response has been stored"
    ENDED = "the terminal event has been written"


_READING, _PAUSED, _ENDED = PipelineState.READING, PipelineState.PAUSED, PipelineState.ENDED
_SAVING = PipelineState.SAVING
_COMPLETED = Ending.COMPLETED


class Pipeline:
    """What a `Translator` does, with the pause that `Recovery` needs. `Translator` describes the methods.

    If `pauses` is set, it waits after each attempt for `commit` or `retry`. If `saves` is set, its ending
    waits for `saved`. It is apart from `Translator` only because the public class must be plain Python.
    """

    attempt: Attempt
    _decoder: EventDecoder

    def __init__(
        self,
        output: Output,
        upstream: Name,
        client: Name,
        holds_calls: bool,
        truncation_fails: bool,
        starts_in_think: bool,
        fast_path: bool,
        filters: Sequence[Filter],
    ) -> None:
        self.output = output
        self.state: PipelineState = _READING
        self.pauses = False
        self.saves = False
        self.decision: Decision | None = None  # of the last attempt that has stopped
        self._writer: Writer = find_dialect(client).streams().writer(output)
        reviews: Sequence[Review] = ()
        if filters:  # what few use is imported only for them
            from streamfsm.filters import user

            reviews = user.reviews(filters, output)
        if reviews:
            holds_calls = True
        if output.trace is None:
            self.response: Response = Response(output, self._writer, holds_calls)
        else:
            from streamfsm.machine.tracing import TracedResponse

            self.response = TracedResponse(output, self._writer, holds_calls, output.trace)
        self.gate = Gate(self.response, reviews, truncation_fails)
        self.sink: Sink = user.rewriters(filters, self.response, output) if filters else self.response
        self.client = client
        self._starts_in_think = starts_in_think
        self._has_filters: bool = bool(filters)
        self._fast_path: bool = fast_path and output.trace is None
        self._past_hits: Size = 0
        self._earlier_turns: Usage | None = None  # Their output.
        self._held_before: Size = 0  # at the last keep-alive
        self._begin(upstream, self.sink, "")

    def hits(self) -> int:
        return self._past_hits + self._decoder.hits()

    def usage(self) -> Usage | None:
        self._decoder.catch_up()
        return self.gate.usage(self.attempt)

    def cost(self) -> float | None:
        return self.gate.cost(self.attempt)

    def is_reading(self) -> bool:
        return self.state is _READING

    def outcome(self) -> Outcome | None:
        return self.response.outcome

    def body(self, outcome: Outcome) -> dict[str, Any]:
        return self._writer.body(outcome)

    def feed(self, data: Buffer) -> bytes:
        decoder = self._decoder
        frame = decoder.splice_rest(data) if decoder.partial else decoder.splice(data)
        if frame is not None:
            return frame
        if self.state is not _READING:
            return b""
        try:
            decoder.feed(data if type(data) is bytes else bytes(data))
        except StreamFault as fault:
            self.attempt.stop(fault_cause(fault), fault.failure)
        return self._take() if self.attempt.cause is None else self._end()

    def feed_parsed(self, value: Any, status: int, whole: bool) -> bytes:
        if self.state is not _READING:
            return b""
        try:
            if status >= 300:
                text = as_json(value) if not isinstance(value, str) else value.encode(errors="replace")
                raise StreamFault(*read_error(self.output.redact(text), status))
            self._decoder.feed_payload(as_json(value), whole)
        except StreamFault as fault:
            self.attempt.stop(fault_cause(fault), fault.failure)
        return self._take() if self.attempt.cause is None else self._end()

    def close(self) -> bytes:
        return self._stop(Cause.EOF, None)

    def fail(self, failure: Failure) -> bytes:
        return self._stop(Cause.BREAK, failure)

    def refuse(self, failure: Failure) -> bytes:
        """End the attempt with an error that did not come in its stream."""
        return self._stop(Cause.ERROR, failure)

    def interrupt(self) -> bytes:
        if self.response.outcome is not None:
            return b""
        self._decoder.close()
        self.gate.interrupt(self.attempt)
        return self._ended()

    def abort(self, failure: Failure) -> bytes:
        if self.response.outcome is not None:
            return b""
        self.pauses = False
        self.attempt.stop(Cause.ERROR, failure)
        return self._end()

    def keepalive(self) -> bytes:
        if self.response.outcome is not None:
            return b""
        self._decoder.catch_up()
        held_before, self._held_before = self._held_before, self.attempt.sink.held_size()
        self.response.keepalive(self._held_before - held_before)
        return self._take()

    def is_keepalive_due(self, silence: float, interval: float) -> bool:
        if silence >= interval:
            return True
        return silence >= self._writer.progress_seconds and self.attempt.sink.held_size() > 0

    def commit(self) -> bytes:
        """After a pause, end as the gate has decided."""
        decision = self.decision
        if self.state is not _PAUSED or decision is None:
            return b""
        self.state = _ENDED  # A filter that is called from here on must find no stream to feed.
        self.gate.commit(self.attempt, decision)
        if decision.ending is _COMPLETED:
            note_missed_filters(self.output)
        return self._ended()

    def saved(self, is_stored: bool = True, failure: Failure | None = None) -> bytes:
        """The ending that was held back. If the response was not stored, it says so, or is that failure."""
        if self.state is not _SAVING:
            return b""
        self.state = _ENDED
        if not is_stored:
            self.output.own_fields = self.output.own_fields | {"store": False}
            self._writer.renamed()
            self.gate.end_again(failure)
        return self._take()

    def lead_with(self, item: Buffer) -> None:
        """Before any input, write an item of our own. It leaves with the next frames."""
        self.response.passthrough(item)
        self.output.own_items += 1

    def attach(self, upstream: Name, context: Context) -> None:
        """Before any input, name the upstream of a response that was begun without one."""
        self.output.context = context
        self._writer.renamed()
        self._begin(upstream, self.sink, "")

    def retry(self, upstream: Name, context: Context, join: Callable[[], "Joiner"], prefill: Name) -> Any:
        """After a pause, read another attempt through the filter that `join` makes, and return that.

        `prefill` is the text that the upstream was given as the start of its answer, if any.
        """
        if self.state is not _PAUSED or self.decision is None:
            raise RuntimeError("no attempt is waiting to be followed")
        self.gate.pass_over(self.attempt, self.decision)
        self._past_hits, self._held_before = self.hits(), 0
        self.response.begin_again()
        self.output.context, self.state = context, _READING
        joiner = join()
        self._begin(upstream, joiner, prefill)
        return joiner

    def end_turn(self, tool: Name) -> list[Call]:
        """After a pause, end a completed turn but not the response. The host runs its calls to `tool`."""
        if self.state is not _PAUSED or self.decision is None:
            raise RuntimeError("no turn is waiting to be ended")
        self.state = PipelineState.BETWEEN_TURNS
        calls = self.gate.release_to_host(self.attempt, self.decision, tool)
        self.response.begin_again()
        self.response.boundary(None)
        return calls

    def next_turn(self, upstream: Name, context: Context) -> None:
        """Read the model's next turn. The client is told the last prompt's size, and all of the output."""
        if self.state is not PipelineState.BETWEEN_TURNS or self.decision is None:
            raise RuntimeError("no turn has ended")
        self.gate.pass_over(self.attempt, self.decision)
        usage = self.output.usage
        if usage is not None:
            self._earlier_turns = Usage(0, usage.output_tokens, 0, 0, usage.reasoning_tokens)
        self._past_hits, self._held_before = self.hits(), 0
        self.output.context, self.state = context, _READING
        self.sink.begin_turn()
        self._begin(upstream, self.sink, "")

    def take(self) -> bytes:
        """The frames of what the host has written between turns."""
        return self._take()

    def take_over(self, paused: "Pipeline", joiner: Sink) -> None:
        """Before any input, take the place of a paused pipeline whose frames were never sent."""
        assert paused.decision is not None, "it has paused"
        paused.gate.pass_over(paused.attempt, paused.decision)
        paused.state = _ENDED
        with suppress(StreamFault):  # An embedder's filter must not bring held text into this answer.
            paused.sink.flush()
        self.gate.inherit(paused.gate)
        self.output.notes += paused.output.notes
        self._begin(self._upstream, joiner, "")

    def _begin(self, upstream: Name, sink: Sink, prefill: Name) -> None:
        self._upstream = upstream
        output, side = self.output, find_dialect(upstream).streams()
        self.attempt = attempt = Attempt(self.response, sink, output.context, upstream == self.client)
        attempt.carried = self._earlier_turns
        output.extras = self._extras() if attempt.same_dialect else None
        starts_in_think = self._starts_in_think or output.context.starts_in_think
        attempt.sink = attempt_filters(attempt, output, side.think_tags, starts_in_think, prefill)
        self._decoder = EventDecoder(side, attempt, self._writer, self._fast_path)

    def _extras(self) -> Any:
        from streamfsm.machine.extras import Extras

        context, is_joined = self.output.context, bool(self.response.text_so_far())
        is_filtered = self._has_filters or bool(context.stop_sequences) or context.cumulative_text
        return Extras(self.response, is_filtered, is_joined)

    def _ended(self) -> bytes:
        self.state = _SAVING if self.saves else _ENDED
        return b"" if self.saves else self._take()

    def _take(self) -> bytes:
        out = self._writer.out
        if len(out) == 1:
            return out.pop()
        frames = b"".join(out)
        out.clear()
        return frames

    def _stop(self, cause: Cause, failure: Failure | None) -> bytes:
        if self.state is not _READING:
            return b""
        attempt = self.attempt
        try:
            if self._decoder.partial and cause is not Cause.ERROR:
                self._decoder.read_last_frame()
        except StreamFault as fault:
            attempt.stop(fault_cause(fault), fault.failure)
        if attempt.cause is None:
            attempt.stop(cause, failure)
        return self._end()

    def _end(self) -> bytes:
        """The attempt has stopped. Take it through the gate, as far as the pause if there is one."""
        attempt = self.attempt
        try:
            self._decoder.close()
            self.gate.prepare(attempt)
        except StreamFault as fault:
            if attempt.cause is not Cause.ERROR:  # The first error is the one to tell.
                attempt.stop(fault_cause(fault), fault.failure)
        self.decision, self.state = self.gate.decide(attempt), _PAUSED
        return self._take() if self.pauses else self.commit()
