"""The one reader of providers' errors. It reduces each to a message and a code that clients act on."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from streamfsm.core.failure import (
    BAD_GATEWAY,
    CONTEXT_OVERFLOW,
    INVALID_REQUEST,
    OWN_SIGNALS,
    QUOTA,
    RATE_LIMIT,
    SERVER_ERROR,
    Failure,
)
from streamfsm.core.jsontext import JSON_ERRORS, PADDING
from streamfsm.core.text import excerpt

_LONGEST_MESSAGE = 4000
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_WAIT_IN_WORDS = rf"(?:try again|retry) (?:in|after) ((?:{_NUMBER} ?(?:ms|milli|[hms])){{1,3}})"
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_STATUS_OF = {
    CONTEXT_OVERFLOW: 400,
    INVALID_REQUEST: 400,
    RATE_LIMIT: 429,
    QUOTA: 429,
    "overloaded_error": 529,
}
_CODE_OF = {401: "invalid_api_key", 402: QUOTA, 403: "permission_denied", 404: "not_found", 429: RATE_LIMIT}

# Searched in this order, in the code, the type and the message together. A rate limit comes before an
# overflow because its message often speaks of too many tokens.
_WORDINGS = (
    (
        QUOTA,
        r"insufficient.(quota|balance|credit)|credit balance is too low|billing_error|billing.hard.limit"
        r"|spend(ing)?.(limit|cap)|reached your specified.{0,20}usage limits|usage_limit_(reached|exceeded)"
        r"|monthly included credits|credit_balance_exhausted|exceeded_current_quota",
    ),
    (RATE_LIMIT, r"rate.?limit|too many requests|tokens per min|resource_exhausted"),
    (
        CONTEXT_OVERFLOW,
        r"context.(length|window|size|limit).{0,40}exceed|maximum (context|prompt) length"
        r"|(exceed|larger than|longer than|greater than).{0,60}context\b(?! deadline)|exceed_context"
        r"|(prompt|input)( is)? too long|input token count.{0,40}exceeds|exceeded model token limit"
        r"|range of input length|reduce the length of the messages|prompt exceeds max length"
        r"|longer than the maximum model length|too large for model with|context (the )?overflow"
        r"|(input|prompt) (length|tokens?( count)?)\b.{0,40}exceeds? (the )?(max|limit|configured limit)"
        r"|too many input tokens|inputs. (tokens \+ .max_new_tokens. must be|must have less than)",
    ),
)


def read_error(error: Any, status: int | None = None, headers: Mapping[str, str] = {}) -> Failure:
    """Read an error from a body's bytes or from parsed JSON. One that came in a stream has no `status`."""
    if status is not None and 300 <= status < 400:
        message = f"The upstream redirected with HTTP {status}, which is not followed."
        return Failure("upstream_redirect", message)
    if isinstance(error, bytes):
        error = _decoded(error, status)
    if status is not None and not 400 <= status < 600:  # SDKs take any 200 for a success.
        status = BAD_GATEWAY
    fields = _fields(error if isinstance(error, dict | list) else {"message": error})
    message = _message(fields)[:_LONGEST_MESSAGE] or (
        f"The upstream answered HTTP {status}." if status else "The upstream reported an error."
    )
    found = (fields.get(key) for key in ("code", "type", "status", "status_code"))
    labels = [str(label)[:100] for label in found if type(label) in (str, int)]
    names = [label for label in labels if label != "error" and not label.lstrip("-").isdigit()]
    if status is None:
        status = next((int(label) for label in labels if re.fullmatch(r"[45]\d\d", label, re.ASCII)), None)
    details = fields.get("details")
    cause = details.get("error_code") if isinstance(details, dict) else None  # Anthropic's finer code
    code = _code(names, f"{cause[:100]} {message}" if isinstance(cause, str) else message, status)
    if code in OWN_SIGNALS:
        code = f"upstream_{code}"
    if code == CONTEXT_OVERFLOW or status is None:  # clients compact on a 400, and retry a 500 for ever
        status = _STATUS_OF.get(code, BAD_GATEWAY)
    wait = _wait_in_headers(headers) if headers else None
    return Failure(code, message, status, _wait_in_body(details, message) if wait is None else wait)


def _decoded(body: bytes, status: int | None) -> Any:
    if status is not None and body.lstrip(PADDING).startswith(b"<"):
        title = re.search(rb"<title>([^<]{1,120})", body, re.IGNORECASE)
        page = excerpt(title[1].strip() if title else body)
        return f"The upstream answered HTTP {status} with an HTML page: {page}"
    try:
        return msgspec.json.decode(body)
    except JSON_ERRORS:
        return body[: _LONGEST_MESSAGE * 4].decode(errors="replace").strip()


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    stated = {name.lower(): value.strip() for name, value in headers.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(_NUMBER, stated.get(name, ""), re.ASCII):
            return float(stated[name]) * unit
    if "retry-after" not in stated:
        return None
    # These are slow to import, and few providers send a date.
    from datetime import UTC
    from email.utils import parsedate_to_datetime

    try:
        date = parsedate_to_datetime(stated["retry-after"])
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _wait_in_body(details: Any, message: str) -> float | None:
    """From Gemini's `retryDelay`, or from words such as "try again in 1m2.5s"."""
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and isinstance(delay := detail.get("retryDelay"), str):
            message = f"retry in {delay[:30]} {message}"
            break
    stated = re.search(_WAIT_IN_WORDS, message, re.ASCII | re.IGNORECASE)
    if stated is None:
        return None
    amounts = re.findall(r"([\d.]+) ?(ms|milli|[hms])", stated[1].lower())
    return sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)


def _fields(error: Any) -> dict[str, Any]:
    """The innermost error object, with what the outer ones add."""
    fields: dict[str, Any] = {}
    while True:
        if isinstance(error, list) and error:  # Gemini wraps its error in an array
            error = error[0]
        elif isinstance(error, dict):
            fields |= {key: value for key, value in error.items() if value}
            error = error.get("error")
        else:
            return fields


def _message(fields: dict[str, Any]) -> str:
    found = next((fields[key] for key in ("message", "error", "detail", "msg") if key in fields), "")
    try:
        message = found if isinstance(found, str) else msgspec.json.encode(found).decode()
    except (RecursionError, TypeError, UnicodeError):  # nested too deep, or parsed by someone else
        message = ""
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):  # OpenRouter's real cause
        return f"{message}: {metadata['raw']}"
    return message


def _code(names: list[str], message: str, status: int | None) -> str:
    said = " ".join([*names, message]).lower()
    for code, wording in _WORDINGS:
        if re.search(wording, said) and not (code == CONTEXT_OVERFLOW and status == 429):
            return code
    if status in (402, 429):
        return _CODE_OF[status]
    if names:
        return names[0]
    if status is None or status >= 500:
        return SERVER_ERROR
    return _CODE_OF.get(status, INVALID_REQUEST)
