"""The series of attempts that answers one client request."""

import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from msgspec import Struct

from streamfsm.core.failure import BROKEN, Failure
from streamfsm.core.notes import Note
from streamfsm.exchange import Body, Exchange, convert_request
from streamfsm.machine.answer import Outcome, Usage
from streamfsm.recovery.conversion import Conversion, Converted
from streamfsm.recovery.policy import REMEDIES, Rota, Sequel, Tried, Trouble, diagnose, retry_after
from streamfsm.recovery.target import Target
from streamfsm.translator import Translator

_LONGEST_PAGE = 1 << 16
_NO_HEADERS: Mapping[str, str] = {}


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
    exchange: Exchange

    def __repr__(self) -> str:
        return f"<Outgoing {self.number} to {self.target}>"  # the fields hold the key


def _ignore(data: bytes) -> bytes:
    return b""


class Recovery:
    """Says what to send next, to whom and when, and joins the answers into one client stream."""

    translator: Translator | None = None
    exchange: Exchange | None = None
    failure: Failure | None = None
    upstream_headers = _NO_HEADERS
    cost: float | None = None
    is_over = False
    feed: Callable[[bytes], bytes] = staticmethod(_ignore)

    _rota: Rota | None = None
    _index = 0
    _is_open = False
    _status: int | None = None
    _page: bytearray | None = None
    _intake: Any = None
    _began = 0.0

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
        self._turns = [(index, 0.0) for index in range(len(targets))]
        self._notes: list[Note] = []
        self.tried: list[Tried] = []

    @property
    def wants_more(self) -> bool:
        if self._page is not None:
            return len(self._page) < _LONGEST_PAGE
        return self.translator is not None and self.translator.outcome is None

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
        if self.is_over:
            return None
        targets = [self._targets[index] for index, _ in self._turns]
        return Conversion(self._convert, self._body, self._client, targets)

    def next_request(self, converted: Converted | None = None) -> Outgoing | None:
        if self._is_open:
            raise RuntimeError("the last attempt is still open: call close() first")
        if converted is None and (conversion := self.conversion()):
            converted = conversion()
        if converted is None or self.is_over:
            return None
        if (exchange := converted.exchange) is None:
            self.is_over = True
            if not self.tried:
                raise converted.refusals[0]
            return None
        self._index, ready = self._turns[len(converted.refusals)]
        target, number, now = self._targets[self._index], len(self.tried) + 1, time.monotonic()
        if number == self._attempts:
            self._body = b""
        self.exchange, self._is_open, self._status, self._began = exchange, True, None, max(now, ready)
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
        if not self._is_open:
            return
        assert self.exchange
        self._status, self.upstream_headers = status, headers
        if not 200 <= status < 300 or headers.get("content-type", "").startswith("text/html"):
            self._page, self.feed = bytearray(), self._keep_page
            return
        self.failure = None
        options = {k: v for k, v in self._options.items() if k not in ("calls", "filters", "redact")}
        self.translator = self.exchange.translator(**options)
        self._intake = import_module("streamfsm.adapters.intake").Intake(self.translator)
        self.feed = self._intake.feed

    def close(self, error: str | Failure | None = None) -> bytes:
        if not self._is_open:
            return b""
        frames, pause = b"", None
        if self.translator:
            message = error.message if isinstance(error, Failure) else error
            frames = self._intake.close() if message is None else self.translator.fail(message)
            outcome = self.translator.outcome
            assert outcome
        else:
            if self._page is not None:
                page = self._options.get("redact", bytes)(bytes(self._page))
                self.failure = import_module("streamfsm.adapters.intake").http_failure(self._status, page)
                pause = retry_after(self.upstream_headers, page)
            else:
                self.failure = error if isinstance(error, Failure) else Failure(BROKEN, error or "No answer.")
            assert self.failure
            outcome = _failed(self.failure)
        trouble, self._turns = diagnose(outcome), []
        if not self.translator and len(self.tried) + 1 < self._attempts:
            self._rota = self._rota or Rota(self._targets, self._deadline, time.monotonic)
            self._turns = self._rota.after(self._index, trouble, pause)
        self._record(outcome, trouble, pause, "retry" if self._turns else None)
        return frames

    def keepalive(self) -> bytes:
        return self.translator.keepalive() if self.translator else b""

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        frames = self.translator.fail(message) if self.translator else b""
        if not self.is_over and not self.translator:
            self.failure = Failure(code, message, status)
        self.is_over = True
        if self._is_open and self.outcome:
            self._record(self.outcome, Trouble.NONE, None, None)
        return frames

    def finish(self) -> bytes:
        return b""

    def _keep_page(self, data: bytes) -> bytes:
        if self._page is not None:
            self._page += data[: _LONGEST_PAGE - len(self._page)]
        return b""

    def _record(self, outcome: Outcome, trouble: Trouble, pause: float | None, then: Sequel | None) -> None:
        target, seconds = self._targets[self._index], max(0, time.monotonic() - self._began)
        self._is_open, self._page, self.feed, self.is_over = False, None, _ignore, then is None
        if target.price and outcome.usage:
            self.cost = target.price.of(outcome.usage or Usage())
        blame = REMEDIES[trouble].blame
        tried = Tried(len(self.tried) + 1, target, self._status, outcome, seconds, blame, pause, then)
        self.tried.append(tried)
        if self._on_attempt:
            self._on_attempt(tried)


def _failed(failure: Failure) -> Outcome:
    return Outcome("failed", failure.code, None, failure.message, failure.status)
