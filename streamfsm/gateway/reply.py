"""The client's side of a call: when its head leaves, what it holds, and what an error becomes."""

import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from streamfsm.core.failure import CLIENT_LEFT, INTERNAL_ERROR, INTERRUPTED, ApiError, Failure, retry_headers
from streamfsm.core.redaction import Redactor
from streamfsm.dialects import find_dialect
from streamfsm.gateway.commands import Command, Done, Head
from streamfsm.gateway.receipt import Receipt, hide_keys, note_codes
from streamfsm.machine.outcome import Outcome
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Recovery

INTERRUPT = Failure(INTERRUPTED, "The client interrupted it.", 499)

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}
RETRY_HEADERS = ("retry-after", "x-should-retry")
_KEPT_HEADERS = (*RETRY_HEADERS, "request-id", "x-request-id", "x-ratelimit-", "anthropic-ratelimit-")
_is_plain_header = re.compile(r"[a-z0-9_.-]+:[ -~]*").fullmatch
_LONGEST_NOTES = 1000  # This many characters of the notes' codes go in a header.


class Reply:
    """The response to one call, as commands for a driver, and its receipt.

    A stream's head leaves as soon as there is a translator for it, and from then on an error is the
    stream's terminal event. Any other head leaves with its whole body, so an error keeps its status.
    """

    def __init__(self, receipt: Receipt, redact: Redactor, started: float) -> None:
        self.commands: deque[Command] = deque()
        self.receipt = receipt
        self.redact = redact
        self.started = started
        self.stream: Translator | None = None
        # It makes a stream for a client that has waited long for one. Without it, such a client waits on.
        self.make_stream: Callable[[], Translator] | None = None
        self.recovery: Recovery | None = None  # The latest.
        self.upstream_headers: Mapping[str, str] = {}
        self.error: Exception | None = None
        self.client_keys: Sequence[str] | None = None  # None if they are not known.

    def open_stream(self, translator: Translator) -> None:
        if self.stream is None:
            self.stream = translator
            self._send_head(200, self._headers() | _STREAM_HEADERS, True)

    def write(self, frames: bytes) -> None:
        if frames and self.stream is not None:
            self.commands.append(frames)

    def write_keepalive(self, silence: float, interval: float) -> bool:
        """Whether one was due after so many seconds without a frame."""
        if self.stream is None and self.make_stream is not None and silence >= interval:
            self.open_stream(self.make_stream())
        if self.stream is None or not self.stream.is_keepalive_due(silence, interval):
            return False
        self.write(self.stream.keepalive())
        return True

    def cut_stream(self, failure: Failure) -> None:
        """Give the stream its terminal event now, unless it has one."""
        if (stream := self.stream) is not None:
            failure = self._redacted(failure)
            is_interrupt = failure.code == INTERRUPTED
            self.write(stream.pipeline.interrupt() if is_interrupt else stream.stream.abort(failure))

    def send_answer(self, translator: Translator) -> None:
        """The model's answer has ended. A client that does not stream gets all of it now."""
        if self.stream is None:
            failure = translator.failure
            headers = self._error_headers(failure, {}) if failure else self._headers()
            self._send_body(failure.status if failure else 200, translator.response(), headers)
        self.note_outcome(translator.outcome)

    def send_json(self, body: Any, headers: Mapping[str, str] = {}) -> None:
        self._send_body(200, body, {**self._headers(), **headers})
        self.receipt.outcome = "completed"

    def send_content(self, status: int, content: bytes, headers: dict[str, str]) -> None:
        self._send_head(status, headers | {"content-length": str(len(content))}, False)
        self.commands.append(content)

    def send_error(self, error: Exception) -> None:
        receipt, failure = self.receipt, self._redacted(self._naming_the_key(failure_in(error)))
        self.error = self.error or error
        if self.stream is not None:
            self.cut_stream(failure)
            self.write(self.stream.pipeline.saved(False, failure))
            self.note_outcome(self.stream.outcome)
        else:
            path, headers = (error.path, error.headers) if isinstance(error, ApiError) else ("", {})
            body = find_dialect(receipt.client).error_body(failure, path or None)
            self._send_body(failure.status, body, self._error_headers(failure, headers))
            receipt.outcome = "failed" if receipt.attempts or failure.status >= 500 else "rejected"
            receipt.reason, receipt.message = failure.code, failure.message
        if failure.code == CLIENT_LEFT.code:
            receipt.outcome, receipt.reason, receipt.message = "disconnected", None, None
            receipt.status = receipt.status if self.stream else None

    def close(self) -> None:
        self.receipt.seconds = monotonic() - self.started
        hide_keys(self.receipt, self.redact)
        self.make_stream = None
        # A traceback would keep the body in a cycle, and the collector counts objects, not bytes.
        error: BaseException | None = self.error
        while isinstance(error, ApiError):
            error.__traceback__, error = None, error.__context__
        self.commands.append(Done(self.receipt, self.error))

    def note_outcome(self, outcome: Outcome | None) -> None:
        receipt = self.receipt
        assert outcome is not None, "the answer has ended"
        receipt.outcome, receipt.reason, receipt.message = (
            outcome.status,
            outcome.reason,
            outcome.message or None,
        )

    def _send_head(self, status: int, headers: dict[str, str], is_stream: bool) -> None:
        self.receipt.status = status
        self.commands.append(Head(status, headers, is_stream))

    def _send_body(self, status: int, body: Any, headers: dict[str, str]) -> None:
        self.send_content(status, msgspec.json.encode(body), headers | {"content-type": "application/json"})

    def _headers(self) -> dict[str, str]:
        headers = kept_headers(self.upstream_headers)
        if headers and (values := "\n".join(headers.values())) != (safe := self.redact.text(values)):
            headers = dict(zip(headers, safe.split("\n"), strict=True))
        # Some agents take an error in a stream for the provider's, and retry it, only if it has this header.
        headers.setdefault("x-request-id", request_id := self.receipt.request_id)
        headers["x-streamfsm-request-id"] = request_id
        if self.recovery and (notes := self.recovery.request_notes):
            headers["x-streamfsm-notes"] = note_codes(notes)[:_LONGEST_NOTES]
        return headers

    def _error_headers(self, failure: Failure, own: Mapping[str, str]) -> dict[str, str]:
        sent = {**self._headers(), **own}
        headers = {name: value for name, value in sent.items() if not name.startswith(RETRY_HEADERS)}
        headers |= retry_headers(failure, sent)
        if self.recovery and len(self.recovery.tried) > 1:  # Otherwise the SDKs' retries would multiply ours.
            headers["x-should-retry"] = "false"
        return headers

    def _redacted(self, failure: Failure) -> Failure:
        return failure._replace(message=self.redact.text(failure.message))

    def _naming_the_key(self, failure: Failure) -> Failure:
        """A provider says "your key", which a client would take for its own."""
        recovery, keys = self.recovery, self.client_keys
        if failure.status != 401 or keys is None or not (recovery and recovery.tried):
            return failure
        if (target := recovery.tried[-1].target).key is None or target.key in keys:
            return failure
        return failure._replace(message=f"The proxy's key for {target} was refused: {failure.message}")


def failure_in(error: Exception) -> Failure:
    """What a client is told of an exception. Of a defect it learns only that there was one."""
    return error.failure if isinstance(error, ApiError) else INTERNAL_ERROR


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The upstream's headers that a client has a use for. Names are in lower case."""
    return {n: v for n, v in headers.items() if n.startswith(_KEPT_HEADERS) and _is_plain_header(f"{n}:{v}")}
