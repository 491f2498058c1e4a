"""What both of OpenAI's dialects answer besides model output: errors and lists of models."""

from streamfsm.core.failure import INVALID_REQUEST, QUOTA, RATE_LIMIT, SERVER_ERROR, Failure
from streamfsm.core.jsontext import Json


def error_body(failure: Failure, param: str | None = None) -> Json:
    kind = SERVER_ERROR if failure.status >= 500 else INVALID_REQUEST
    if failure.code in (QUOTA, RATE_LIMIT):
        kind = failure.code
    return {"error": {"message": failure.message, "type": kind, "param": param, "code": failure.code}}


def model_entry(name: str, window: int | None) -> Json:
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "upstream"}
    return entry | ({"context_window": window} if window else {})


def model_list(entries: list[Json]) -> Json:
    return {"object": "list", "data": entries}
