"""What is known of a request when it ends, and its log line."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from streamfsm.core.notes import Note
from streamfsm.core.redaction import Redactor
from streamfsm.machine.outcome import Usage
from streamfsm.recovery import Tried

log = logging.getLogger("streamfsm.server")

_LONGEST_VALUE = 300
_is_plain = re.compile(rf"[!#-<>-\[\]-~]{{1,{_LONGEST_VALUE}}}").fullmatch  # no space, quote, = or backslash


class Receipt(Struct):
    """How one request ended. Times are in seconds, and no field holds a key."""

    request_id: str
    path: str
    client: str  # its dialect
    tenant: str | None = None
    is_answer: bool = False  # as against a list of models, a token count or a wrong route
    status: int | None = None  # None if the client left before it was sent
    outcome: Literal["completed", "incomplete", "failed", "rejected", "disconnected"] = "disconnected"
    reason: str | None = None
    message: str | None = None
    model: str | None = None
    provider: str | None = None  # of the last attempt, if it has a name
    attempts: int = 0
    usage: Usage | None = None  # so far, and summed over the attempts
    cost: float | None = None
    notes: Sequence[Note] = ()
    first_token: float | None = None
    seconds: float = 0
    recording: str | None = None
    usage_is_partial: bool = False  # One of several attempts did not report all of its usage.


def quote(value: str) -> str:
    """Text that cannot forge a field or a line, or steer a terminal."""
    return value if _is_plain(value) else json.dumps(value[:_LONGEST_VALUE])


def note_codes(notes: Sequence[Note]) -> str:
    codes: dict[str, int] = {}
    for note in notes:
        codes[note.code] = codes.get(note.code, 0) + 1
    return ",".join(code if count == 1 else f"{code}*{count}" for code, count in codes.items())


def hide_keys(receipt: Receipt, redact: Redactor) -> None:
    """Redact what a client or an upstream wrote, before any of it is shortened."""
    named = f"{receipt.request_id} {receipt.path} {receipt.model}"
    if receipt.reason or receipt.message or any(map(named.__contains__, redact.secrets)):
        for field in ("request_id", "path", "model", "reason", "message"):
            if value := getattr(receipt, field):
                setattr(receipt, field, redact.text(value))


def line(receipt: Receipt) -> str:
    text = f"path={quote(receipt.path)}"
    if receipt.status:
        text += f" status={receipt.status}"
    text += f" outcome={receipt.outcome}"
    if receipt.reason:
        text += f" reason={quote(receipt.reason)}"
    if receipt.tenant:
        text += f" tenant={quote(receipt.tenant)}"
    if receipt.provider:
        text += f" provider={quote(receipt.provider)}"
    if receipt.model:
        text += f" model={quote(receipt.model)}"
    if receipt.attempts > 1:
        text += f" attempts={receipt.attempts}"
    if usage := receipt.usage:
        text += (
            f" input_tokens={usage.input_tokens} output_tokens={usage.output_tokens}"
            f" cached_tokens={usage.cached_tokens} reasoning_tokens={usage.reasoning_tokens}"
        )
    if receipt.usage_is_partial:
        text += " usage=partial"
    if receipt.cost is not None:
        text += f" cost={receipt.cost:.10f}".rstrip("0").rstrip(".")
    if receipt.first_token is not None:
        text += f" first_token_ms={round(receipt.first_token * 1000)}"
    text += f" total_ms={round(receipt.seconds * 1000)} id={quote(receipt.request_id)}"
    if receipt.notes:
        text += f" notes={quote(note_codes(receipt.notes))}"
    if receipt.recording:
        text += f" recording={receipt.recording}"
    if receipt.message:
        text += f" message={quote(receipt.message)}"
    return text


def log_request(receipt: Receipt, redact: Redactor, write: Callable[[str], None]) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    write(line(receipt))
    if receipt.notes and log.isEnabledFor(logging.DEBUG):
        for note in receipt.notes:
            said = (quote(redact.text(text)) for text in (note.code, note.path, note.message))
            log.debug("note=%s at=%s message=%s", *said)


def log_attempt(tried: Tried, request_id: str, redact: Redactor) -> None:
    fields = {
        "attempt": tried.number,
        "id": request_id,
        "provider": tried.target.name,
        "model": tried.target.model,
        "status": tried.status,
        "ended": tried.outcome.status,
        "reason": tried.outcome.reason,
        "ms": round(tried.seconds * 1000),
        "then": tried.then,
        "message": tried.outcome.message,
    }
    log.info(" ".join(f"{k}={quote(redact.text(str(v)))}" for k, v in fields.items() if v not in (None, "")))
