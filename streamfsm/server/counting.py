"""How many tokens a request holds: the upstream's count where it has one, and otherwise an estimate."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from streamfsm.core.failure import ApiError
from streamfsm.core.limits import Limits
from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, weight
from streamfsm.exchange import RequestError
from streamfsm.request.decoding import check_depth, decode_body
from streamfsm.request.notes import Notes

_MEDIA_TYPE_KEYS = {"media_type", "mimeType", "mime_type"}
_MEDIA_PARTS = ("input_image", "input_file")
_UNCOUNTED_KEYS = {
    "cache_control",
    "encrypted_content",
    "metadata",
    "model",
    "signature",
    "thoughtSignature",
    "thought_signature",
}

_Json = dict[str, Any]


class Counting(NamedTuple):
    answer: Callable[[int], _Json]
    # The upstream's path and body for a client's body and the model to count for, if it can be asked.
    forward: Callable[[_Json, str | None], tuple[str, _Json]] | None = None


def _anthropic_count(body: _Json, model: str | None) -> tuple[str, _Json]:
    return "/messages/count_tokens", body | ({"model": model} if model else {})


def _gemini_count(body: _Json, model: str | None) -> tuple[str, _Json]:
    name = (model or "").removeprefix("models/")
    if isinstance(inner := body.get("generateContentRequest"), dict):
        body = body | {"generateContentRequest": inner | {"model": f"models/{name}"}}
    return f"/models/{quote(name, safe='')}:countTokens", body


COUNTING = {
    "anthropic": Counting(lambda total: {"input_tokens": total}, _anthropic_count),
    "gemini": Counting(lambda total: {"totalTokens": total}, _gemini_count),
    # Few of the servers that speak Responses have this route.
    "responses": Counting(lambda total: {"object": "response.input_tokens", "input_tokens": total}),
}


def forwarded(body: bytes, dialect: str, model: str | None, limits: Limits) -> tuple[str, bytes]:
    forward = COUNTING[dialect].forward
    assert forward is not None
    path, fields = forward(_decode(body, limits), model)
    return path, msgspec.json.encode(fields)


def estimated(body: bytes, dialect: str, limits: Limits) -> _Json:
    return COUNTING[dialect].answer(estimate_tokens(_decode(body, limits)))


def _decode(body: bytes, limits: Limits) -> _Json:
    try:
        fields = decode_body(body, limits, Notes())
        check_depth(fields, "", limits)
    except ApiError as refusal:
        raise RequestError(*refusal.args) from None
    if not isinstance(fields, dict):
        raise RequestError("", "The request must be a JSON object.")
    return fields


def estimate_tokens(body: Any) -> int:
    """The size of a request in any dialect, with no need to convert it."""
    characters, pending = 0, [body]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if _is_medium(value):
                characters += MEDIUM_TOKENS * WEIGHT_OF_TOKEN
            else:
                pending += (part for item in value.items() if item[0] not in _UNCOUNTED_KEYS for part in item)
        elif isinstance(value, list):
            pending += value
        else:
            characters += weight(str(value))
    return -(-characters // WEIGHT_OF_TOKEN)


def _is_medium(part: _Json) -> bool:
    kind = part.get("type")
    return kind in _MEDIA_PARTS or (
        "data" in part and kind != "text" and bool(part.keys() & _MEDIA_TYPE_KEYS)
    )
