"""What Anthropic's API answers besides model output: errors, lists of models and token counts."""

from typing import Any

from streamfsm.core.failure import CONTEXT_OVERFLOW, NO_THREADS, Failure
from streamfsm.core.jsontext import Json

_OVERFLOW_WORDING = "prompt is too long"  # the shape has no code, so clients compact on these words
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(failure: Failure, param: str | None = None) -> dict[str, Any]:
    kind = _TYPES.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
    message = failure.message
    if failure.code == CONTEXT_OVERFLOW and not message.startswith(_OVERFLOW_WORDING):
        message = f"{_OVERFLOW_WORDING}: {message}"
    details = {"details": {"error_code": NO_THREADS}} if failure.code == NO_THREADS else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def model_entry(name: str, window: int | None) -> Json:
    entry: Json = {"id": name, "display_name": name, "type": "model", "created_at": "1970-01-01T00:00:00Z"}
    return entry | ({"max_input_tokens": window} if window else {})


def model_list(entries: list[Json]) -> Json:
    first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
    return {"data": entries, "has_more": False, "first_id": first, "last_id": last}


def token_count(total: int) -> Json:
    return {"input_tokens": total}


def count_request(body: Json, model: str | None) -> tuple[str, Json]:
    return "/messages/count_tokens", body | ({"model": model} if model else {})
