"""The series of attempts that answers one client request."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from time import monotonic
from typing import Unpack

from msgspec import Struct

from streamfsm.core.failure import BROKEN, CONTEXT_OVERFLOW, Failure
from streamfsm.core.names import DialectName
from streamfsm.core.notes import Note, NoteCode
from streamfsm.core.redaction import Redactor
from streamfsm.dialects.reading import Body
from streamfsm.exchange import Exchange, convert_request
from streamfsm.filters.joining import Method
from streamfsm.machine.endings import Ending
from streamfsm.machine.outcome import Outcome
from streamfsm.recovery.conversion import Conversion, Converted
from streamfsm.recovery.policy import (
    RETRY_RULES,
    FailureKind,
    NextStep,
    Tried,
    kind_of_answer,
    kind_of_failure,
)
from streamfsm.recovery.reporting import cost_of, next_step_note
from streamfsm.recovery.resumption import Resumption
from streamfsm.recovery.schedule import Schedule
from streamfsm.recovery.target import Target, request_headers, secrets_of
from streamfsm.request.model import OwnSearch, WebTool
from streamfsm.translator import Translator
from streamfsm.translator.pipeline import PipelineState
from streamfsm.translator.translator import TranslatorOptions, check_options
from streamfsm.translator.upstream_response import UpstreamResponse, ignore

DEFAULT_ATTEMPTS = 3

_NO_HEADERS: Mapping[str, str] = {}
# After these, a refusal is of a request that we rewrote, so the client can do nothing about it.
_OUR_DOING = (FailureKind.REFUSED, FailureKind.CURABLE, FailureKind.NO_PREFILL)
_NATURAL_ENDINGS = (Ending.COMPLETED, Ending.SHORT, Ending.UNKNOWN_FINISH)


class Outgoing(Struct, frozen=True):
    """What to POST, after waiting `delay` seconds."""

    number: int
    delay: float
    target: Target
    path: str
    url: str
    headers: dict[str, str]
    content: bytes
    stream: bool
    exchange: Exchange  # without its body

    def __repr__(self) -> str:
        return f"<Outgoing {self.number} to {self.target}>"  # the fields hold the key


class RecoveryState(Enum):
    """What a recovery is waiting for."""

    READY = "a call of next_request"
    IN_ATTEMPT = "the upstream's response"
    PAUSED = "the host, which may search the web and then call next_turn"
    OVER = "nothing: there will be no further attempt"


class Recovery:
    """The attempts at one request.

    It says what to send next, to whom and when, and joins the answers into one client stream.

    For each `next_request()`: wait, POST, `begin`, `feed` while it `wants_more`, and `close`. Then `finish`.
    Whatever these return goes to the client. If `translator` is still None at the end, no upstream accepted
    the request, and `failure` says why.

    No attempt starts later than `deadline` seconds after the first failure, or after the last output. Without
    `retry_refusals`, only a broken answer is asked for again from the same target. `headers` are the
    client's. `convert` stands in for `convert_request`, to give it options. The other options are the
    `Translator`'s.
    """

    def __init__(
        self,
        body: Body,
        targets: Sequence[Target],
        client: DialectName = "responses",
        *,
        attempts: int = DEFAULT_ATTEMPTS,
        deadline: float = 60,
        retry_refusals: bool = True,
        headers: Mapping[str, str] = _NO_HEADERS,
        convert: Callable[..., Exchange] = convert_request,
        on_attempt: Callable[[Tried], object] | None = None,
        **options: Unpack[TranslatorOptions],
    ) -> None:
        if not targets or attempts < 1:
            raise ValueError("a recovery needs a target, and at least one attempt")
        check_options(options)
        self._body = body
        self._schedule = Schedule(targets, deadline, retry_refusals)
        self.client = client
        self._attempts = self._attempts_a_turn = attempts
        self._headers = headers
        self._convert = convert
        self._on_attempt = on_attempt
        self._options = options
        if not options.get("redact"):
            options["redact"] = Redactor(secrets_of(targets))
        self.redact: Callable[[bytes], bytes] = options["redact"]
        self.open_translator: Callable[..., Translator] = Exchange.translator  # The state layer has its own.
        self.own_search: OwnSearch | None = None  # The gateway sets this if it can search the web.
        if attempts > 1:  # A call that the client has seen could not be taken back.
            options["calls"] = "held"

        self._state = RecoveryState.READY
        self.translator: Translator | None = None  # made when an upstream first accepts the request
        self.exchange: Exchange | None = None  # the latest
        self.failure: Failure | None = None
        self.tried: list[Tried] = []
        self.cost: float | None = None

        # Of the latest attempt.
        self._response: UpstreamResponse | None = None
        self._began = 0.0
        self._size_before = 0
        # Its frames, while a client that does not stream may yet get another attempt's in their place.
        self._unsent: list[bytes] | None = None

        # Of those before it.
        self._failure_kind: FailureKind | None = None
        self._resumption: Resumption | None = None
        self._notes: list[Note] = []

    @property
    def is_over(self) -> bool:
        return self._state is RecoveryState.OVER

    @property
    def may_ask_again(self) -> bool:
        """Whether a further attempt is possible, for which the client's body is being kept."""
        return (
            not self.is_over and len(self.tried) + (self._state is RecoveryState.IN_ATTEMPT) < self._attempts
        )

    @property
    def may_search(self) -> bool:
        """Whether the model has been offered the gateway's search, so that another turn may follow."""
        search = self.exchange and self.exchange.search
        return bool(search and search.function and not self.is_over)

    @property
    def awaited_search(self) -> WebTool | None:
        """The client's search tool, while the gateway is to answer a side request or a completed turn."""
        return self.exchange.search if self._state is RecoveryState.PAUSED and self.exchange else None

    @property
    def feed(self) -> Callable[[bytes], bytes]:
        """Takes the body's next bytes, and returns the client's frames."""
        if self._response is None:
            return ignore
        is_streamed = self.exchange is not None and self.exchange.stream
        return self._response.feed if is_streamed else self._feed_unsent

    @property
    def wants_more(self) -> bool:
        """Whether the rest of this attempt's body is of use."""
        return self._response is not None and self._response.wants_more

    @property
    def was_read_whole(self) -> bool:
        """Whether the last attempt's answer came to an end of its own, so that no more of it will follow."""
        translator = self._response and self._response.translator
        decision = translator.pipeline.decision if translator else None
        return decision is not None and decision.ending in _NATURAL_ENDINGS

    @property
    def upstream_headers(self) -> Mapping[str, str]:
        return _NO_HEADERS if self._response is None else self._response.headers

    @property
    def outcome(self) -> Outcome | None:
        if self.translator:
            return self.translator.outcome
        return _failed(self.failure) if self.failure and self.is_over else None

    @property
    def request_notes(self) -> list[Note]:
        return [*(self.exchange.notes if self.exchange else ()), *self._notes]

    @property
    def notes(self) -> list[Note]:
        return self.request_notes + (self.translator.notes if self.translator else [])

    def conversion(self) -> Conversion | None:
        """The slow part of `next_request`, to call in a thread or another process and pass to it."""
        if self.is_over or self._state is RecoveryState.PAUSED:
            return None
        retry = self._resumption.request_options() if self._resumption else {}
        if self.own_search:
            retry["own_search"] = self.own_search
        return Conversion(self._convert, self._body, self.client, self._schedule.candidates(), retry)

    def next_request(self, converted: Converted | None = None) -> Outgoing | None:
        """None when it is over. The first call raises `RequestError` if no target can take the request."""
        if self._state is RecoveryState.IN_ATTEMPT:
            raise RuntimeError("the last attempt is still open: call close() first")
        if converted is None and (conversion := self.conversion()):
            converted = conversion()
        if converted is None or self.is_over:
            return None
        if (exchange := converted.exchange) is None:
            self._state = RecoveryState.OVER
            if self._is_between_turns:
                self.failure = converted.refusals[0].failure
            if self.tried:
                return None
            raise converted.refusals[0]
        self.exchange = exchange
        if exchange.search and exchange.search.query is not None:
            self._state = RecoveryState.PAUSED
            return None
        if exchange.is_answered:
            self._state, self.failure = RecoveryState.OVER, None
            self.translator = self.translator or self.open_translator(exchange, **self._options)
            return None
        ready = self._schedule.choose(converted.choice)
        target, number, now = self._schedule.current, len(self.tried) + 1, monotonic()
        if converted.unmet_need:
            self.note(
                "rerouted", f"An earlier target cannot take this {converted.unmet_need}, but {target} can."
            )
        if number > 1 and self.tried[-1].then:
            self._notes.append(next_step_note(self.tried[-1], self._failure_kind, target, exchange))
        self._state, self._began = RecoveryState.IN_ATTEMPT, max(now, ready)
        self._response = UpstreamResponse(self._accept, self.redact)
        if number == self._attempts:
            self.stop_retrying()
        return Outgoing(
            number,
            self._began - now,
            target,
            exchange.path,
            exchange.url(target.url),
            request_headers(target, self.client, self._headers, exchange.upstream),
            converted.content,
            exchange.stream,
            exchange,
        )

    def stop_retrying(self) -> None:
        """Make the attempt under way the last, and let go of the client's body."""
        if self._state is not RecoveryState.READY:
            self._attempts = len(self.tried) + 1
            self._body = self._body if self.may_search else b""

    def next_turn(self, own_search: OwnSearch) -> None:
        """After a search, go on with the same target, and with as many attempts as at first."""
        self._schedule.start_over()
        self._attempts = len(self.tried) + self._attempts_a_turn
        self._state, self.own_search = RecoveryState.READY, own_search
        self._resumption = self._unsent = None
        self._schedule.retries_refusals |= self._is_between_turns  # A client's retry would repeat every turn.

    def note(self, code: NoteCode, message: str) -> None:
        self._notes.append(Note("$", code, message))

    def begin(self, status: int, headers: Mapping[str, str] = _NO_HEADERS) -> None:
        """The upstream's head has come, with any status. Headers are looked up in lower case."""
        if self._response is not None:
            self._response.begin(status, headers)

    def close(self, error: str | Failure | None = None) -> bytes:
        """This attempt is over, by the end of its body or by that fault of the transport."""
        response = self._response
        if self._state is not RecoveryState.IN_ATTEMPT or response is None:
            return b""
        if isinstance(error, str):
            error = Failure(BROKEN, error or "The upstream broke.")
        frames = self._unless_unsent(response.close(error))
        if response.translator is not None:
            self._answered(response.translator)
        elif response.refusal is not None:
            self.failure, outcome = response.refusal, _failed(response.refusal)
            self._decide(outcome, kind_of_failure(outcome), response.refusal.retry_after)
        return frames + self.finish() if self.is_over else frames

    def keepalive(self) -> bytes:
        return self.translator.keepalive() if self.translator and self._unsent is None else b""

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        """Stop now, as when the client has left. Nobody is blamed."""
        frames = (
            self._take_unsent() + self.translator.abort(message, code, status) if self.translator else b""
        )
        if not (self.is_over or self.translator):
            self.failure = Failure(code, message, status)
        was_in_attempt, self._state = self._state is RecoveryState.IN_ATTEMPT, RecoveryState.OVER
        if was_in_attempt and self._response is not None and (outcome := self.outcome):
            self._response.abandon()
            self._record(outcome, FailureKind.NONE, None, None)
        return frames

    def finish(self) -> bytes:
        """The last frames, if the client's stream still lacks its end."""
        translator, failure = self.translator, self.failure
        if translator is None:
            return b""
        self._state, frames = RecoveryState.OVER, self._take_unsent()
        if self._is_between_turns:  # The last turn is complete, but the response is not.
            return frames + translator.stream.abort(failure or Failure(BROKEN, "No turn followed a search."))
        if failure is not None and (self._failure_kind not in _OUR_DOING or failure.code == CONTEXT_OVERFLOW):
            return frames + translator.stream.abort(failure)
        return frames + translator.close() + translator.pipeline.commit()

    def refusal_as_stream(self) -> bytes:
        """If no upstream took the request, a stream that says so."""
        if self.translator or not (self.exchange and self.failure):
            return b""
        return self.exchange.translator(**self._options).stream.refuse(self.failure)

    @property
    def _is_between_turns(self) -> bool:
        return self.translator is not None and self.translator.pipeline.state is PipelineState.BETWEEN_TURNS

    def _accept(self) -> Translator:
        """The translator for an answer that has begun."""
        exchange, resumption, earlier = self.exchange, self._resumption, self.translator
        assert exchange is not None
        self.failure = None
        if earlier is not None and self._is_between_turns:
            earlier.pipeline.next_turn(exchange.upstream, exchange.context)
            return earlier
        if earlier is not None and resumption is not None and self._unsent is None:
            resumption.resume(
                earlier.pipeline, exchange.upstream, exchange.context, _prefill_method(exchange)
            )
            self._size_before = earlier.pipeline.output.size()
            return earlier
        options = self._options if exchange.stream else self._options | {"calls": "held"}
        self.translator = translator = self.open_translator(exchange, **options)
        if self.may_search:  # The client must never see a call that is the gateway's to run.
            translator.pipeline.response.hold_calls()
        if earlier is not None and resumption is not None:
            resumption.start_over(earlier.pipeline, translator.pipeline)
        if (self.may_ask_again or self.may_search) and translator.stream is translator.pipeline:
            translator.pipeline.pauses = True
            self._unsent = None if exchange.stream else []
        elif self._unsent is not None:
            self._unsent = []
        return translator

    def _feed_unsent(self, data: bytes) -> bytes:
        return self._unless_unsent(self._response.feed(data)) if self._response else b""

    def _unless_unsent(self, frames: bytes) -> bytes:
        if self._unsent is None:
            return frames
        self._unsent.append(frames)
        return b""

    def _take_unsent(self) -> bytes:
        unsent, self._unsent = self._unsent, None
        return b"".join(unsent or ())

    def _answered(self, translator: Translator) -> None:
        pipeline = translator.pipeline
        if pipeline.decision is None or translator.stream is not pipeline:
            assert translator.outcome is not None
            return self._record(translator.outcome, FailureKind.NONE, None, None)
        outcome, kind = translator.outcome or pipeline.decision.outcome, kind_of_answer(pipeline)
        if kind is FailureKind.NONE and pipeline.decision.ending is Ending.COMPLETED and self.may_search:
            self._record(outcome, kind, None, None)
            self._state = RecoveryState.PAUSED
            return
        if kind is FailureKind.NONE or translator.outcome or not pipeline.attempt.can_be_followed:
            return self._record(outcome, kind, None, None)
        # Nothing can mend a text that breaks its schema once the client has it.
        if (
            pipeline.attempt.breach
            and not pipeline.attempt.calls
            and self._unsent is None
            and pipeline.sink.text_so_far().strip()
        ):
            return self._record(outcome, kind, None, None)
        resumption = self._resumption = self._resumption or Resumption()
        before = len(resumption.text)
        resumption.note_break(pipeline, was_sent=self._unsent is None)
        is_stall = kind is FailureKind.DOWN and self._schedule.retries_refusals
        if (kind is FailureKind.BROKEN or is_stall) and len(resumption.text) > before:
            kind = FailureKind.CUT
        if pipeline.output.size() > self._size_before:
            self._schedule.made_progress()
        failure = pipeline.attempt.failure
        self._decide(outcome, kind, failure.retry_after if failure else None)

    def _decide(self, outcome: Outcome, kind: FailureKind, pause: float | None) -> None:
        assert self.exchange is not None and self._response is not None
        target, then = self._schedule.current, None
        if (
            kind is FailureKind.CUT is self._failure_kind
            and self.tried[-1].target.deployment == target.deployment
        ):
            kind = FailureKind.BROKEN
        was_turned_away = 400 <= (self._response.status or 0) < 500
        if self.may_ask_again and (self.exchange.is_repeatable or was_turned_away):
            if kind is FailureKind.REFUSED or kind is FailureKind.MISMATCH:
                kind = self._schedule.try_to_cure(self.exchange, outcome, kind)
            if following := self._schedule.after_failure(self.exchange, outcome, kind, pause):
                then = self._next_step(kind, following.deployment == target.deployment)
        self._record(outcome, kind, pause, then)

    def _next_step(self, kind: FailureKind, is_same_provider: bool) -> NextStep:
        if kind is FailureKind.CURABLE:
            return "cure"
        if self._resumption and self._resumption.text.strip():
            return "continue"
        return "retry" if is_same_provider else "fallback"

    def _record(
        self, outcome: Outcome, kind: FailureKind, pause: float | None, then: NextStep | None
    ) -> None:
        assert self._response is not None
        target, seconds = self._schedule.current, max(0.0, monotonic() - self._began)
        if (translator := self._response.translator) is not None and self.exchange is not None:
            cost = cost_of(translator.pipeline.attempt, target, self.exchange.profile)
            self.cost = self.cost if cost is None else (self.cost or 0) + cost
        self._failure_kind = kind
        self._state = RecoveryState.OVER if then is None else RecoveryState.READY
        number, blame = len(self.tried) + 1, RETRY_RULES[kind].blame
        self.tried.append(
            tried := Tried(number, target, self._response.status, outcome, seconds, blame, pause, then)
        )
        if self._on_attempt:
            self._on_attempt(tried)


def _prefill_method(exchange: Exchange) -> Method | None:
    prefill = exchange.profile.prefill
    if prefill is None or exchange.continuation != "prefill":
        return None
    return Method.ECHOED_PREFILL if prefill.echoes else Method.PREFILL


def _failed(failure: Failure) -> Outcome:
    return Outcome("failed", failure.code, None, failure.message, failure.status)
