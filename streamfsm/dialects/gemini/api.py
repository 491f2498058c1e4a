"""What Gemini's API answers besides model output: errors, lists of models and token counts."""

from typing import Any
from urllib.parse import quote

from streamfsm.core.failure import Failure
from streamfsm.core.jsontext import Json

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


def model_entry(name: str, window: int | None) -> Json:
    entry: Json = {"name": f"models/{name}", "supportedGenerationMethods": ["generateContent", "countTokens"]}
    return entry | ({"inputTokenLimit": window} if window else {})


def model_list(entries: list[Json]) -> Json:
    return {"models": entries}


def token_count(total: int) -> Json:
    return {"totalTokens": total}


def count_request(body: Json, model: str | None) -> tuple[str, Json]:
    name = (model or "").removeprefix("models/")
    if isinstance(inner := body.get("generateContentRequest"), dict):
        body = body | {"generateContentRequest": inner | {"model": f"models/{name}"}}
    return f"/models/{quote(name, safe='')}:countTokens", body


def spelled(value: Any, names: tuple[str, ...]) -> Any:
    """An enum's name. Vertex's SDKs ask for numbers in their place, and send them."""
    return names[value] if type(value) is int and 0 <= value < len(names) else value
