"""Codex takes overrides as arguments, and they beat its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from streamfsm.gateway.agents import codex_catalog
from streamfsm.launch.agent import (
    PROVIDER,
    TOKEN_VARIABLE,
    Agent,
    Invocation,
    ProxyInfo,
    own_folder,
    write_json,
)
from streamfsm.launch.saved_choice import choice_undone, in_toml

_VENDOR_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    overrides = {
        "model": proxy.models[0].name,
        "model_catalog_json": write_json(proxy.folder / "models.json", codex_catalog(proxy.models)),
        "model_provider": PROVIDER,
        f"model_providers.{PROVIDER}.name": "streamfsm",
        f"model_providers.{PROVIDER}.base_url": f"{proxy.url}/v1",
        f"model_providers.{PROVIDER}.env_key": TOKEN_VARIABLE,
        f"model_providers.{PROVIDER}.wire_api": "responses",
        # The shared server takes no overrides, and Codex would warn of that.
        "features.daemon_auto_start": False,
    }
    arguments = [
        word
        for key, value in overrides.items()
        for word in ("-c", f"{key}={json.dumps(value, ensure_ascii=False)}")
    ]
    environment = {name: value for name, value in given.environment.items() if name not in _VENDOR_KEYS}
    settings = own_folder(given, "CODEX_HOME", ".codex") / "config.toml"
    with choice_undone(settings, in_toml(proxy.names, "model", "model_reasoning_effort")):
        yield Invocation(arguments + given.arguments, environment | {TOKEN_VARIABLE: proxy.token})


CODEX = Agent(
    "Codex",
    "npm install -g @openai/codex",
    ("--model", "-m"),
    _prepare,
    truncation="failed",
    prompt_tokens=8_000,
)
