"""Lists of models: reading any upstream's, and writing each client's."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from streamfsm.gateway.agents import ModelInfo, codex_catalog
from streamfsm.profiles import Profile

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


def listed(name: str, profile: Profile) -> ModelInfo:
    """A model as its profile describes it."""
    return ModelInfo(name, profile.context_window, profile.images, profile.efforts)


def read_listing(listing: Any) -> list[ModelInfo] | None:
    """The models on a page of any dialect's list, or None if it is no such list."""
    entries = listing.get("data", listing.get("models")) if isinstance(listing, dict) else listing
    if not isinstance(entries, list):
        return None
    return [
        ModelInfo(name.removeprefix("models/"), _window(entry))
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


def model_list(
    models: Sequence[ModelInfo | str], client: str, query: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The whole list on one page. A bare name is a model of which nothing more is known."""
    known = [ModelInfo(model) if isinstance(model, str) else model for model in models]
    if query and "client_version" in query:  # only Codex sends it
        return codex_catalog(known)
    entries = [model_entry(model, client) for model in known]
    if client == "gemini":
        return {"models": entries}
    if client == "anthropic":
        first, last = (known[0].name, known[-1].name) if known else (None, None)
        return {"data": entries, "has_more": False, "first_id": first, "last_id": last}
    return {"object": "list", "data": entries}


def model_entry(model: ModelInfo, client: str) -> dict[str, Any]:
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
