"""Providers' many ways to report an error, reduced to a message and a code that clients act on."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS, PADDING

CONTEXT_OVERFLOW = "context_length_exceeded"
RATE_LIMIT = "rate_limit_exceeded"
QUOTA = "insufficient_quota"
SERVER_ERROR = "server_error"
INVALID_REQUEST = "invalid_request_error"
TRUNCATED = "stream_truncated"
BROKEN = "upstream_error"
UNREADABLE = "invalid_upstream_stream"
OVER_LIMIT = "limit_exceeded"
NO_THREADS = "thread_unsupported_request"  # Anthropic's SDK resends the whole history on this
UNUSABLE_CALL = "invalid_tool_call"
FILTER_FAILED = "filter_failed"
MISMATCH = "attempt_mismatch"  # It stops a further attempt, and no client is told it.

_LONGEST_MESSAGE = 4000
_BAD_GATEWAY = 502
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_DEFAULT_WAIT = 2
_WAIT = r"(?:try again|retry) (?:in|after) ((?:\d{1,9}(?:\.\d{1,9})? ?(?:ms|milli|[hms])){1,3})"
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


class Failure(NamedTuple):
    code: str
    message: str
    status: int = _BAD_GATEWAY  # for an answer that is not streamed


class StreamFault(Exception):
    """Raised below the translator to end the stream as failed. It never reaches a caller."""

    def __init__(self, code: str, message: str, status: int = _BAD_GATEWAY) -> None:
        self.failure = Failure(code, message, status)


def excerpt(data: bytes) -> str:
    """The start of some bad input, quoted so that it is safe in a log or a terminal."""
    return repr(data[:120].decode(errors="replace")) + ("..." if len(data) > 120 else "")


def read_failure(error: Any, status: int | None = None) -> Failure:
    """Read any provider's error, as a body's bytes or as parsed JSON, with its HTTP status if any."""
    if isinstance(error, bytes):
        try:
            error = msgspec.json.decode(error)
        except JSON_ERRORS:
            error = error[: _LONGEST_MESSAGE * 4].decode(errors="replace").strip()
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
    if code == CONTEXT_OVERFLOW or status is None:  # clients compact on a 400, and retry a 500 for ever
        status = _STATUS_OF.get(code, _BAD_GATEWAY)
    return Failure(code, message, status)


def http_failure(status: int, body: bytes) -> Failure:
    """What an HTTP answer that holds no model output means."""
    if 300 <= status < 400:
        message = f"The upstream redirected with HTTP {status}, which is not followed."
        return Failure("upstream_redirect", message)
    if body.lstrip(PADDING).startswith(b"<"):
        title = re.search(rb"<title>([^<]{1,120})", body, re.IGNORECASE)
        page = excerpt(title[1].strip() if title else body)
        body = f"The upstream answered HTTP {status} with an HTML page: {page}".encode()
    return read_failure(body, status if 400 <= status < 600 else _BAD_GATEWAY)


def retry_headers(failure: Failure, sent: Mapping[str, str] | None = None) -> dict[str, str]:
    """The headers that tell a client whether to try again and when, given those that the upstream `sent`."""
    if failure.code == QUOTA:  # Claude Code and the SDKs would retry a 429 that can never succeed
        return {"x-should-retry": "false"}
    headers = {name: sent[name] for name in _RETRY_HEADERS if name in sent} if sent else {}
    if failure.status == 429 and "retry-after" not in headers:  # without it Codex ends the turn
        headers["retry-after"] = str(_stated_wait(failure.message, headers.get("retry-after-ms", "")))
    return headers


def _stated_wait(message: str, milliseconds: str) -> int:
    """Whole seconds, from a header or from words such as "try again in 1m2.5s"."""
    stated = re.search(_WAIT, f"retry in {milliseconds}ms {message}", re.ASCII | re.IGNORECASE)
    if stated is None:
        return _DEFAULT_WAIT
    amounts = re.findall(r"([\d.]+) ?(ms|milli|[hms])", stated[1].lower())
    return max(ceil(sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)), 1)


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


def openai_error_body(failure: Failure, param: str | None = None) -> dict[str, Any]:
    """The shape that both of OpenAI's dialects use."""
    kind = SERVER_ERROR if failure.status >= 500 else INVALID_REQUEST
    if failure.code in (QUOTA, RATE_LIMIT):
        kind = failure.code
    return {"error": {"message": failure.message, "type": kind, "param": param, "code": failure.code}}
