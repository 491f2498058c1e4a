"""Gemini CLI takes its way of signing in only from a settings file, so it is given a home of links.

Everything there leads to the user's own files, but for settings.json, which is theirs with ours laid over it.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamfsm.gateway.agents import GEMINI_AUTH, gemini_settings
from streamfsm.launch.agent import (
    Agent,
    CannotLaunch,
    Invocation,
    ProxyInfo,
    overlay,
    read_settings,
    write_json,
)

_FOLDER = ".gemini"
_SETTINGS = "settings.json"
_HISTORY = ("tmp", "history")
_USUAL_TOOL_OUTPUT = 40_000  # characters
# Left out of the picker, where they would all mean our first model. One that is missing here does no harm.
_VENDOR_MODELS = (
    "auto gemini-2.5-flash gemini-2.5-flash-lite gemini-2.5-pro gemini-3-flash-preview gemini-3-pro-preview "
    "gemini-3.1-flash-lite gemini-3.1-pro-preview gemini-3.5-flash gemini-3.5-flash-lite gemini-3.8-flash "
    "gemma-4-26b-a4b-it gemma-4-31b-it"
)
# Blank rather than absent, or Gemini CLI would fill them from a .env file.
_BLANKED = (
    "GEMINI_API_KEY_AUTH_MECHANISM",
    "GEMINI_CLI_AUTH_OVERRIDE",
    "GEMINI_CLI_CUSTOM_HEADERS",
    "GOOGLE_API_KEY",
    "GOOGLE_GENAI_API_VERSION",
    "GOOGLE_GENAI_USE_GCA",
    "GOOGLE_GENAI_USE_VERTEXAI",
)


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    _refuse_other_sign_in(Path.cwd() / _FOLDER / _SETTINGS)
    real = Path(given.environment.get("GEMINI_CLI_HOME") or Path.home()).absolute()
    theirs = _without_addresses(_read(real / _FOLDER / _SETTINGS))
    for name in _HISTORY:  # made now, so that a first session is kept even if we are killed
        (real / _FOLDER / name).mkdir(parents=True, exist_ok=True)
    home = proxy.folder / "home"
    _link(real, home, but=_FOLDER)
    _link(real / _FOLDER, home / _FOLDER, but=_SETTINGS)
    write_json(home / _FOLDER / _SETTINGS, overlay(theirs, _ours(proxy)))
    variables = {
        **dict.fromkeys(_BLANKED, ""),
        "GEMINI_CLI_HOME": str(home),
        "GOOGLE_GEMINI_BASE_URL": proxy.url,
        "GEMINI_API_KEY": proxy.token,
        "GEMINI_MODEL": proxy.models[0].name,
    }
    try:
        yield Invocation(given.arguments, given.environment | variables)
    finally:
        _carry_back(home / _FOLDER, real / _FOLDER)


def _ours(proxy: ProxyInfo) -> dict[str, Any]:
    model = proxy.models[0]
    hidden = {name: {"isVisible": False} for name in _VENDOR_MODELS.split()}
    shown = {each.name: {"tier": "custom", "isVisible": True} for each in proxy.models}
    settings = {
        # With this, a setting that we did not see makes Gemini CLI stop, and not go round the proxy.
        "security": {"auth": {"enforcedType": GEMINI_AUTH}},
        "experimental": {"dynamicModelConfiguration": True},
        "modelConfigs": {"modelDefinitions": hidden | shown},
    }
    if model.step * 3 < _USUAL_TOOL_OUTPUT:
        settings["tools"] = {"truncateToolOutputThreshold": model.step * 3}
    return overlay(settings, gemini_settings(model))


def _read(path: Path) -> dict[str, Any]:
    return read_settings(path) if path.exists() else {}


def _refuse_other_sign_in(path: Path) -> None:
    """The settings of the working directory beat ours, and nothing that we can set beats them."""
    value: Any = _read(path)
    for key in ("security", "auth", "selectedType"):
        value = value.get(key) if isinstance(value, dict) else None
    if value not in (None, GEMINI_AUTH):
        raise CannotLaunch(
            f"{path} would take Gemini CLI round the proxy: "
            "start in another folder, or remove its security.auth.selectedType."
        )


def _without_addresses(settings: dict[str, Any]) -> dict[str, Any]:
    """A model's `httpOptions` can name a server and a key of its own."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(inner) for key, inner in value.items() if key != "httpOptions"}
        return [*map(cleaned, value)] if isinstance(value, list) else value

    return {key: cleaned(value) if key == "modelConfigs" else value for key, value in settings.items()}


def _link(source: Path, mirror: Path, but: str) -> None:
    mirror.mkdir()
    for entry in source.iterdir():
        if entry.name != but:
            (mirror / entry.name).symlink_to(entry)


def _carry_back(mirror: Path, source: Path) -> None:
    """Keep what Gemini CLI made, or saved by renaming over a link: its projects and trusted folders."""
    for entry in mirror.iterdir():
        if entry.is_symlink() or entry.name.startswith(_SETTINGS):
            continue
        with suppress(OSError):
            if entry.is_dir():
                shutil.copytree(entry, source / entry.name, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy2(entry, source / entry.name)


GEMINI = Agent(
    "Gemini CLI", "npm install -g @google/gemini-cli", ("--model", "-m"), _prepare, prompt_tokens=13_000
)
