"""The two questions that clients ask besides an answer: how many tokens, and which models."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MEDIUM = 1500  # an image or a document, whose encoded length says little
_MEDIA_TYPE_KEYS = {"media_type", "mimeType", "mime_type"}
_UNCOUNTED_KEYS = {"model", "metadata", "cache_control", "signature", "thoughtSignature", "thought_signature"}


class Counting(NamedTuple):
    total_field: str
    # The upstream's path and body for a client's body and the model to count for.
    forward: Callable[[dict[str, Any], str | None], tuple[str, dict[str, Any]]]


def _anthropic_count(body: dict[str, Any], model: str | None) -> tuple[str, dict[str, Any]]:
    return "/messages/count_tokens", body | ({"model": model} if model else {})


def _gemini_count(body: dict[str, Any], model: str | None) -> tuple[str, dict[str, Any]]:
    name = (model or "").removeprefix("models/")
    if isinstance(inner := body.get("generateContentRequest"), dict):
        body = body | {"generateContentRequest": inner | {"model": f"models/{name}"}}
    return f"/models/{quote(name, safe='')}:countTokens", body


COUNTING = {
    "anthropic": Counting("input_tokens", _anthropic_count),
    "gemini": Counting("totalTokens", _gemini_count),
}


def estimate_tokens(body: Any) -> int:
    """Four ASCII characters a token, one token for any other character, and a flat rate for media."""
    characters, pending = 0, [body]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if "data" in value and value.keys() & _MEDIA_TYPE_KEYS and value.get("type") != "text":
                characters += _TOKENS_PER_MEDIUM * _CHARACTERS_PER_TOKEN
            else:
                pending += (part for item in value.items() if item[0] not in _UNCOUNTED_KEYS for part in item)
        elif isinstance(value, list):
            pending += value
        else:
            text = str(value)
            plain = len(text.encode("ascii", "ignore"))
            characters += plain + (len(text) - plain) * _CHARACTERS_PER_TOKEN
    return -(-characters // _CHARACTERS_PER_TOKEN)


def model_names(listing: Any) -> list[str] | None:
    """The names in any dialect's list of models, or None if it is no such list."""
    entries = listing.get("data", listing.get("models")) if isinstance(listing, dict) else listing
    if not isinstance(entries, list):
        return None
    names = (entry.get("id") or entry.get("name") for entry in entries if isinstance(entry, dict))
    return [name.removeprefix("models/") for name in names if isinstance(name, str)]


def model_list(names: list[str], client: str) -> dict[str, Any]:
    if client == "gemini":
        methods = ["generateContent", "countTokens"]
        return {
            "models": [{"name": f"models/{name}", "supportedGenerationMethods": methods} for name in names]
        }
    if client == "anthropic":
        fixed = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
        return {"data": [{"id": name, "display_name": name, **fixed} for name in names], "has_more": False}
    data = [{"id": name, "object": "model", "created": 0, "owned_by": "upstream"} for name in names]
    return {"object": "list", "data": data}
