"""The log's lines for a request and for an attempt. `log_reader` relies on the order of their fields."""

import json
import logging
import re
from collections.abc import Callable

from streamfsm.core.failure import ApiError
from streamfsm.core.redaction import Redactor
from streamfsm.gateway.receipt import Receipt, counted, note_codes
from streamfsm.recovery import Tried
from streamfsm.state.errors import STORE_UNAVAILABLE

log = logging.getLogger("streamfsm.server")

_LONGEST_VALUE = 300
_is_plain = re.compile(rf"[!#-<>-\[\]-~]{{1,{_LONGEST_VALUE}}}").fullmatch  # no space, quote, = or backslash
# Validators quote the part of a request that they refuse. Only a quoted name is safe to keep.
_QUOTATIONS = re.compile(
    r"""
      (?P<input> \\?["']input\\?["']:\ ? | input_value= )                    # Pydantic's, even of one word
    | ["'](?:message|msg|detail|error)\\?["']:\ ?\\?["']                     # the error's own text
    | ["'`\u201c\u2018] [\w$./:@\[\]-]{0,100} \\? ["'`\u201d\u2019] (?!\w)   # a name
    | (?P<text> (?<![^\s(\[{:=,]) \\* ["'`\u201c\u2018] )                    # any other opening quote
    """,
    re.VERBOSE | re.ASCII,
)


def quote(value: str) -> str:
    """Text that cannot forge a field or a line, or steer a terminal."""
    return value if _is_plain(value) else json.dumps(value[:_LONGEST_VALUE])


def _without_echo(message: str) -> str:
    """An upstream's error, up to where it may begin to repeat the prompt."""
    for found in _QUOTATIONS.finditer(message[: 2 * _LONGEST_VALUE]):  # No more than that is logged.
        if found.lastgroup:
            return message[: found.end()] + "..."
    return message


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
    if receipt.asked_model and receipt.asked_model != receipt.model:
        text += f" asked_model={quote(receipt.asked_model)}"
    if receipt.fallback_from:
        text += f" fallback_from={quote(receipt.fallback_from)}"
    if receipt.calls:
        if released := receipt.released_calls:
            text += f" released={quote(counted(released))}"
        if withheld := receipt.withheld_calls:
            text += f" withheld={quote(counted(withheld))}"
    if receipt.notes:
        text += f" notes={quote(note_codes(receipt.notes))}"
    if receipt.recording:
        text += f" recording={receipt.recording}"
    if receipt.message:
        text += f" message={quote(_without_echo(receipt.message))}"
    return text


def log_request(receipt: Receipt, redact: Redactor, write: Callable[[str], None]) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    write(line(receipt))
    if receipt.notes and log.isEnabledFor(logging.DEBUG):
        for note in receipt.notes:
            said = (quote(redact.text(text)) for text in (note.code, note.path, _without_echo(note.message)))
            log.debug("note=%s at=%s message=%s id=%s", *said, quote(receipt.request_id))


def log_error(error: Exception, request_id: str) -> None:
    """What went wrong on our side. Other errors are told by the request's own line."""
    if not isinstance(error, ApiError):
        log.error("Request %s met a defect.", request_id, exc_info=error)
    elif error.code == STORE_UNAVAILABLE:  # The operator may know its address, which the client is not told.
        cause = error.__cause__ and error.__cause__.__cause__
        log.warning("%s", f"{error} {str(cause)!r}" if cause else error)


def log_attempt(tried: Tried, request_id: str, redact: Redactor) -> None:
    fields = {
        "attempt": tried.number,
        "id": request_id,
        "provider": tried.target.name,
        "model": tried.target.model,
        "key": tried.target.key_variable,
        "status": tried.status,
        "ended": tried.outcome.status,
        "reason": tried.outcome.reason,
        "ms": round(tried.seconds * 1000),
        "then": tried.then,
        "message": _without_echo(tried.outcome.message),
    }
    log.info(" ".join(f"{k}={quote(redact.text(str(v)))}" for k, v in fields.items() if v not in (None, "")))
