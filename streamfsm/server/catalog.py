"""The two questions that clients ask besides an answer: how many tokens, and which models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from streamfsm.request.profile import Profile
from streamfsm.server.agents import Listed, codex_catalog, ready_settings

__all__ = ["Listed", "listed", "model_entry", "model_list", "next_page", "read_listing", "ready_settings"]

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


# Where lists give a model's window. The size that the server runs with comes before the size trained for.
_WINDOW_FIELDS = (
    ("max_model_len",),  # vLLM, SGLang
    ("meta", "n_ctx"),  # llama.cpp
    ("loaded_context_length",),  # LM Studio
    ("context_window",),  # Groq, and this proxy
    ("context_length",),  # OpenRouter, Together, Kimi
    ("max_context_length",),  # Mistral
    ("max_input_tokens",),  # Anthropic
    ("inputTokenLimit",),  # Gemini
)
_GEMINI_METHODS = ["generateContent", "countTokens"]


def listed(name: str, profile: Profile) -> Listed:
    """A model as its profile describes it."""
    return Listed(name, profile.context_window, profile.images, profile.efforts)


def read_listing(listing: Any) -> list[Listed] | None:
    """The models on a page of any dialect's list, or None if it is no such list."""
    entries = listing.get("data", listing.get("models")) if isinstance(listing, dict) else listing
    if not isinstance(entries, list):
        return None
    return [
        Listed(name.removeprefix("models/"), _window(entry))
        for entry in entries
        if isinstance(entry, dict) and isinstance(name := entry.get("id") or entry.get("name"), str)
    ]


def next_page(listing: Any) -> str | None:
    """The query string that asks for the rest of a list, if there is more."""
    if not isinstance(listing, dict):
        return None
    if token := listing.get("nextPageToken"):
        return urlencode({"pageToken": token})
    if listing.get("has_more") and (last := listing.get("last_id")):
        return urlencode({"after_id": last})
    return None


def model_names(listing: Any) -> list[str] | None:
    models = read_listing(listing)
    return None if models is None else [model.name for model in models]


def model_list(
    models: Sequence[Listed | str], client: str, query: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The whole list on one page. A bare name is a model of which nothing more is known."""
    known = [Listed(model) if isinstance(model, str) else model for model in models]
    if query and "client_version" in query:  # only Codex sends it
        return codex_catalog(known)
    entries = [model_entry(model, client) for model in known]
    if client == "gemini":
        return {"models": entries}
    if client == "anthropic":
        first, last = (known[0].name, known[-1].name) if known else (None, None)
        return {"data": entries, "has_more": False, "first_id": first, "last_id": last}
    return {"object": "list", "data": entries}


def model_entry(model: Listed, client: str) -> dict[str, Any]:
    name = model.name
    entry: dict[str, Any]
    if client == "gemini":
        entry = {"name": f"models/{name}", "supportedGenerationMethods": _GEMINI_METHODS}
        window_field = "inputTokenLimit"
    elif client == "anthropic":
        entry = {"id": name, "display_name": name, "type": "model", "created_at": "1970-01-01T00:00:00Z"}
        window_field = "max_input_tokens"
    else:
        entry = {"id": name, "object": "model", "created": 0, "owned_by": "upstream"}
        window_field = "context_window"
    return entry | ({window_field: model.window} if model.window else {})


def _window(entry: dict[str, Any]) -> int | None:
    for path in _WINDOW_FIELDS:
        value: Any = entry
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int and value > 0:
            return value
    return None
