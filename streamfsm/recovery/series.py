"""The series of attempts that answers one client request."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streamfsm.core.failure import BROKEN, CONTEXT_OVERFLOW, Failure, http_failure
from streamfsm.core.notes import Note
from streamfsm.exchange import Body, Exchange, convert_request
from streamfsm.framing.forms import is_markup
from streamfsm.intake import Intake
from streamfsm.machine.answer import Outcome, Usage
from streamfsm.recovery.conversion import Conversion, Converted
from streamfsm.recovery.policy import REMEDIES, Rota, Sequel, Tried, Trouble, diagnose, retry_after
from streamfsm.recovery.redaction import without_secrets
from streamfsm.recovery.target import Target
from streamfsm.request.profile import Profile
from streamfsm.translator import Ended, Translator

_LONGEST_PAGE = 1 << 16
_LONGEST_QUOTE = 200
_NO_HEADERS: Mapping[str, str] = {}
_NOTE_CODES = {"retry": "retried", "fallback": "retried", "continue": "continued", "cure": "cured"}
_CONTINUED = {
    "prefill": " to go on from a prefill",
    "instruction": " to go on by an instruction",
    "repeat": " for an exact repeat",
}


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


def _ignore(data: bytes) -> bytes:
    return b""


class Recovery:
    """Says what to send next, to whom and when, and joins the answers into one client stream.

    For each `next_request()`: wait, POST, `begin`, `feed` while it `wants_more`, and `close`. Then
    `finish`. Whatever these return goes to the client. If `translator` is still None at the end, no
    upstream accepted the request, and `failure` says why.

    No attempt starts later than `deadline` seconds after the first trouble, or after the last output.
    `headers` are the client's. `convert` stands in for `convert_request`, to give it options. The other
    options are the `Translator`'s.
    """

    __slots__ = (
        "_attempts", "_began", "_body", "_client", "_convert", "_deadline", "_ended", "_headers", "_index",
        "_intake", "_is_open", "_notes", "_on_attempt", "_options", "_page", "_rota", "_said",
        "_stated_cost", "_status", "_targets", "_trouble", "_turns", "_usage", "cost", "exchange",
        "failure", "feed", "is_over", "translator", "tried", "upstream_headers",
    )  # fmt: skip

    def __init__(
        self,
        body: Body,
        targets: Sequence[Target],
        client: str = "responses",
        *,
        attempts: int = 3,
        deadline: float = 60,
        headers: Mapping[str, str] = _NO_HEADERS,
        convert: Callable[..., Exchange] = convert_request,
        on_attempt: Callable[[Tried], object] | None = None,
        **options: Any,
    ) -> None:
        if not targets or attempts < 1:
            raise ValueError("a recovery needs a target, and at least one attempt")
        self._body = body
        self._targets = targets
        self._client = client
        self._attempts = attempts
        self._deadline = deadline
        self._headers = headers
        self._convert = convert
        self._on_attempt = on_attempt
        self._options = options
        if not options.get("redact"):
            options["redact"] = partial(without_secrets, targets)

        self.translator: Translator | None = None  # made when an upstream first accepts the request
        self.exchange: Exchange | None = None  # the latest
        self.failure: Failure | None = None
        self.upstream_headers = _NO_HEADERS
        self.tried: list[Tried] = []
        self.cost: float | None = None
        self.is_over = False
        self.feed: Callable[[bytes], bytes] = _ignore  # rebound, so that a chunk pays for no call here

        # Of the attempt under way.
        self._is_open = False
        self._index = 0
        self._began = 0.0
        self._status: int | None = None
        self._intake: Intake | None = None  # if it was accepted
        self._page: bytearray | None = None  # if it was refused, or is in doubt
        self._ended: list[Ended] = []

        # Of those before it.
        self._rota: Rota | None = None
        self._turns: list[tuple[int, float]] = []  # who may be next and from when; at first, all at once
        self._trouble: Trouble | None = None
        self._said = ""
        self._notes: list[Note] = []
        self._stated_cost: float | None = None
        self._usage: Usage | None = None

    @property
    def wants_more(self) -> bool:
        """Whether the rest of this attempt's body is of use."""
        if self._intake is not None:
            return not self._ended and self.translator.outcome is None  # type: ignore[union-attr]
        return self._page is not None and len(self._page) < _LONGEST_PAGE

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
        if self.is_over:
            return None
        targets = [self._targets[index] for index, _ in self._turns] if self._turns else self._targets
        return Conversion(self._convert, self._body, self._client, targets, self._said)

    def next_request(self, converted: Converted | None = None) -> Outgoing | None:
        """None when it is over. The first call raises `RequestError` if no target can take the request."""
        if self._is_open:
            raise RuntimeError("the last attempt is still open: call close() first")
        if converted is None and (conversion := self.conversion()):
            converted = conversion()
        if converted is None or self.is_over:
            return None
        if (exchange := converted.exchange) is None:
            self.is_over = True
            if self.tried:
                return None
            raise converted.refusals[0]
        self.exchange = exchange
        if exchange.is_answered:
            self.is_over, self.failure = True, None
            self.translator = self.translator or exchange.translator(**self._options)
            return None
        choice = len(converted.refusals)
        self._index, ready = self._turns[choice] if self._turns else (choice, 0.0)
        target, number, now = self._targets[self._index], len(self.tried) + 1, monotonic()
        if number > 1:
            self._note_sequel(self.tried[-1], target, exchange)
        if number == self._attempts:
            self._body = b""
        self._is_open, self._status, self._began = True, None, max(now, ready)
        self.upstream_headers = _NO_HEADERS
        return Outgoing(
            number,
            self._began - now,
            target,
            exchange.path,
            exchange.url(target.url),
            target.headers_for(self._client, self._headers),
            converted.content,
            exchange.stream,
            exchange,
        )

    def begin(self, status: int, headers: Mapping[str, str] = _NO_HEADERS) -> None:
        """The upstream's head has come, with any status. Headers are looked up in lower case."""
        if not self._is_open:
            return
        self._status, self.upstream_headers = status, headers
        if not 200 <= status < 300:
            self._page, self.feed = bytearray(), self._keep_page
        elif headers.get("content-type", "").lower().startswith("text/html"):
            self._page, self.feed = bytearray(), self._doubt
        else:
            self._accept()

    def close(self, error: str | Failure | None = None) -> bytes:
        """This attempt is over, by the end of its body or by that fault of the transport."""
        if not self._is_open:
            return b""
        if self._intake is None:
            self._refused(error)
            return self.finish() if self.is_over else b""
        translator = self.translator
        assert translator is not None
        if error is None:
            frames = self._intake.close()
        else:
            frames = translator.fail(error if isinstance(error, str) else error.message)
        if (outcome := translator.outcome) is not None:
            self._record(outcome, diagnose(outcome), None, None)
            return frames
        ended = self._ended.pop()
        trouble = diagnose(
            ended.outcome, added_text=len(ended.said) > len(self._said), is_empty=ended.is_empty
        )
        self._said = ended.said
        if self._rota and ended.had_output:
            self._rota.made_progress()
        self._decide(ended.outcome, trouble)
        return frames + self.finish() if self.is_over else frames

    def keepalive(self) -> bytes:
        return self.translator.keepalive() if self.translator else b""

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        """Stop now, as when the client has left. Nobody is blamed."""
        frames = self.translator.abort(message, code, status) if self.translator else b""
        if not (self.is_over or self.translator):
            self.failure = Failure(code, message, status)
        self.is_over = True
        if self._is_open and (outcome := self.outcome):
            self._record(outcome, Trouble.NONE, None, None)
        return frames

    def finish(self) -> bytes:
        """The last frames, if the client's stream still lacks its end."""
        translator, failure = self.translator, self.failure
        if translator is None or translator.outcome is not None:
            return b""
        self.is_over = True
        if not translator.paused:
            return translator.close()
        # A 400 to a request that we rewrote is not the client's to mend, unless it should compact.
        if failure is None or (self._trouble in _OUR_DOING and failure.code != CONTEXT_OVERFLOW):
            return translator.give_up()
        return self._resume().refuse(failure) + translator.give_up()

    def _accept(self) -> None:
        self.failure = self._page = None
        self._intake = Intake(self._resume() if self.translator else self._start())
        self.feed = self._intake.feed

    def _doubt(self, data: bytes) -> bytes:
        """Flask labels everything as HTML, so the first byte decides. A caller may keep this `feed`."""
        if self.feed == self._doubt:
            if (is_page := is_markup(data)) is None:
                return b""
            if is_page:
                self.feed = self._keep_page
            else:
                self._accept()
        return self.feed(data)

    def _start(self) -> Translator:
        assert self.exchange is not None
        options = self._options
        if self._attempts > len(self.tried) + 1:
            options["recover"] = partial(_pause_if_troubled, self._ended)
        elif self._attempts > 1 or not self.exchange.stream:
            options["calls"] = "held"
        self.translator = self.exchange.translator(**options)
        return self.translator

    def _resume(self) -> Translator:
        assert self.translator is not None and self.exchange is not None
        exchange, how = self.exchange, self.exchange.continuation
        self.translator.resume(
            exchange.upstream, exchange.context, exact=how == "repeat", prefilled=how == "prefill"
        )
        return self.translator

    def _keep_page(self, data: bytes) -> bytes:
        if self._page is not None:
            self._page += data[: _LONGEST_PAGE - len(self._page)]
        return b""

    def _refused(self, error: str | Failure | None) -> None:
        pause, redact = None, self._options["redact"]
        if self._page is not None and self._status is not None:  # the status stands even if the page broke
            page = redact(bytes(self._page))
            failure, pause = http_failure(self._status, page), retry_after(self.upstream_headers, page)
        else:
            failure = (
                error if isinstance(error, Failure) else Failure(BROKEN, error or "There was no answer.")
            )
            failure = failure._replace(message=redact(failure.message.encode(errors="replace")).decode())
        self.failure, outcome = failure, _failed(failure)
        self._decide(outcome, diagnose(outcome), pause)

    def _decide(self, outcome: Outcome, trouble: Trouble, pause: float | None = None) -> None:
        target, then = self._targets[self._index], None
        if trouble is Trouble.CUT is self._trouble and self.tried[-1].target.place == target.place:
            trouble = Trouble.DOWN
        if len(self.tried) + 1 < self._attempts:
            if trouble is Trouble.REFUSED:
                trouble = self._try_to_cure(outcome, target)
            self._rota = self._rota or Rota(self._targets, self._deadline, monotonic)
            self._turns = self._rota.after(self._index, trouble, pause)
            if self._turns:
                then = self._sequel(trouble, target)
        self._record(outcome, trouble, pause, then)

    def _try_to_cure(self, outcome: Outcome, target: Target) -> Trouble:
        """A cure is another profile, for this provider's model and this request alone."""
        assert self.exchange is not None
        exchange, trouble = self.exchange, Trouble.CURABLE
        cured: Profile | None = exchange.cure(
            Failure(outcome.reason or "", outcome.message, outcome.http_status)
        )
        if cured is None and exchange.continuation == "prefill" and outcome.reason != CONTEXT_OVERFLOW:
            cured, trouble = replace(exchange.profile, prefill=None), Trouble.NO_PREFILL
        if cured is None:
            return Trouble.REFUSED
        self._targets = [t.using(t.key, cured) if t.place == target.place else t for t in self._targets]
        return trouble

    def _sequel(self, trouble: Trouble, last: Target) -> Sequel:
        if trouble is Trouble.CURABLE:
            return "cure"
        if self._said.strip():
            return "continue"
        return "retry" if self._targets[self._turns[0][0]].place == last.place else "fallback"

    def _note_sequel(self, last: Tried, target: Target, exchange: Exchange) -> None:
        assert last.then is not None
        why = (
            f"{last.outcome.reason}: {last.outcome.message[:_LONGEST_QUOTE]}"
            if last.outcome.reason
            else "empty"
        )
        how = " with a cure" if last.then == "cure" else _CONTINUED.get(exchange.continuation, "")
        message = f"Attempt {last.number}, at {last.target}, fell short ({why}), so {target} was asked{how}."
        self._notes.append(Note("$", _NOTE_CODES[last.then], message))

    def _record(self, outcome: Outcome, trouble: Trouble, pause: float | None, then: Sequel | None) -> None:
        target, seconds = self._targets[self._index], max(0.0, monotonic() - self._began)
        if self._intake is not None:
            self._charge(target)
        self._is_open, self._intake, self._page, self.feed = False, None, None, _ignore
        self._trouble, self.is_over = trouble, then is None
        blame = REMEDIES[trouble].blame
        tried = Tried(len(self.tried) + 1, target, self._status, outcome, seconds, blame, pause, then)
        self.tried.append(tried)
        if self._on_attempt:
            self._on_attempt(tried)

    def _charge(self, target: Target) -> None:
        """The translator's figures are sums, and each attempt has its own price."""
        assert self.translator is not None
        stated, usage, price = self.translator.cost, self.translator.usage, target.price
        if stated is not None and stated != self._stated_cost:
            self.cost = (self.cost or 0) + stated - (self._stated_cost or 0)
        elif price and usage:
            self.cost = (self.cost or 0) + price.of(usage) - price.of(self._usage or Usage())
        self._stated_cost, self._usage = stated, usage


_OUR_DOING = (Trouble.REFUSED, Trouble.CURABLE, Trouble.NO_PREFILL)


def _pause_if_troubled(paused: list[Ended], ended: Ended) -> bool:
    """`close` decides what follows. This holds no Recovery, so that none waits for the garbage collector."""
    if diagnose(ended.outcome, is_empty=ended.is_empty) is Trouble.NONE:
        return False
    paused.append(ended)
    return True


def _failed(failure: Failure) -> Outcome:
    return Outcome("failed", failure.code, None, failure.message, failure.status)
