"""An error as Gemini clients expect it."""

from typing import Any

from streamfsm.core.failure import Failure

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def error_body(failure: Failure, param: str | None = None) -> dict[str, Any]:
    status = _STATUSES.get(failure.status, "INTERNAL" if failure.status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": failure.status, "message": failure.message, "status": status}}
