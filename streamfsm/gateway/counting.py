"""How many tokens a request holds: the upstream's count where it has one, and otherwise an estimate."""

from typing import Any

import msgspec

from streamfsm.core.jsontext import Json
from streamfsm.core.limits import Limits
from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, weight
from streamfsm.dialects import find_dialect
from streamfsm.request.decoding import check_depth, decode_object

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


def forwarded(body: bytes, dialect: str, model: str | None, limits: Limits) -> tuple[str, bytes]:
    """The path and the body that ask an upstream of the same dialect."""
    count_request = find_dialect(dialect).count_request
    assert count_request is not None
    path, fields = count_request(_decode(body, limits), model)
    return path, msgspec.json.encode(fields)


def estimated(body: bytes, dialect: str, limits: Limits) -> Json:
    token_count = find_dialect(dialect).token_count
    assert token_count is not None
    return token_count(estimate_tokens(_decode(body, limits)))


def _decode(body: bytes, limits: Limits) -> Json:
    fields = decode_object(body, limits)
    check_depth(fields, "", limits)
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


def _is_medium(part: Json) -> bool:
    kind = part.get("type")
    return kind in _MEDIA_PARTS or (
        "data" in part and kind != "text" and bool(part.keys() & _MEDIA_TYPE_KEYS)
    )
