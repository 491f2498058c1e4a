"""Lists of models: reading any upstream's, and writing each client's."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from streamfsm.core.failure import UNREADABLE, ApiError, Failure
from streamfsm.dialects import find_dialect
from streamfsm.gateway.agents import ModelInfo, codex_catalog
from streamfsm.gateway.config import Config
from streamfsm.profiles import Profile
from streamfsm.recovery import Target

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
_MOST_PAGES = 100


def listed(name: str, profile: Profile) -> ModelInfo:
    """A model as its profile describes it."""
    efforts = profile.efforts if profile.model_efforts is None else profile.model_efforts
    return ModelInfo(name, profile.context_window, profile.images, efforts, profile.max_output_tokens)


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


class ModelPages:
    """Gathers every page of an upstream's list. The user's word beats it, and it beats the catalogue."""

    def __init__(self, target: Target) -> None:
        self._profile = target.profile
        self._models: dict[str, ModelInfo] = {}
        self._asked: set[str] = set()
        self._query = ""

    @property
    def models(self) -> list[ModelInfo]:
        return list(self._models.values())

    def next_path(self) -> str | None:
        if self._query in self._asked or len(self._asked) >= _MOST_PAGES:
            return None
        self._asked.add(self._query)
        return f"/models?{self._query}" if self._query else "/models"

    def take(self, listing: Any) -> None:
        """The JSON at the last path. Raises `ApiError` if it is no list."""
        if (page := read_listing(listing)) is None:
            raise ApiError.of(Failure(UNREADABLE, "The upstream's answer holds no list of models."))
        for model in page:
            profile = self._profile.for_model(model.name)
            window = profile.stated_window or model.window or profile.context_window
            self._models[model.name] = listed(model.name, profile)._replace(window=window)
        self._query = next_page(listing) or ""


def configured_models(config: Config) -> list[ModelInfo]:
    """Each has the least sizes that are known, so that a request fits whichever target answers."""
    models = []
    for name, targets in config.models.items():
        cap = min(filter(None, (target.profile.max_output_tokens for target in targets)), default=None)
        images = any(target.profile.images for target in targets)  # An image goes to the one that can see.
        model = listed(name, targets[0].profile)
        models.append(model._replace(window=config.window(name), cap=cap, images=images))
    return models


def model_list(models: Sequence[ModelInfo], client: str, query: Mapping[str, str] = {}) -> dict[str, Any]:
    """The whole list on one page."""
    if "client_version" in query:  # Only Codex sends it.
        return codex_catalog(models)
    dialect = find_dialect(client)
    return dialect.model_list([dialect.model_entry(model.name, model.window) for model in models])


def _window(entry: dict[str, Any]) -> int | None:
    for path in _WINDOW_FIELDS:
        value: Any = entry
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int and value > 0:
            return value
    return None
