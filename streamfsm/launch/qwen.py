"""Qwen Code lets the system's settings beat the user's, and a variable names their file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamfsm.launch.agent import (
    TOKEN_VARIABLE,
    Agent,
    Invocation,
    ProxyInfo,
    overlay,
    own_folder,
    read_settings,
    write_json,
)
from streamfsm.launch.saved_choice import choice_undone, in_json

_SETTINGS_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
_DEFAULTS_VARIABLE = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDER = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    url, first = f"{proxy.url}/v1", proxy.models[0].name
    models = [
        {
            "id": model.name,
            "baseUrl": url,
            "envKey": TOKEN_VARIABLE,
            "generationConfig": {
                "contextWindowSize": model.tokens,
                "modalities": {"image": model.images},
                "samplingParams": {"max_tokens": model.answer_tokens},
            },
        }
        for model in proxy.models
    ]
    ours = {
        "modelProviders": {"openai": models},
        "model": {"name": first, "baseUrl": url},
        "security": {"auth": {"selectedType": "openai"}},
    }
    # Our file takes the place of an administrator's, whose settings must still hold.
    system = Path(given.environment.get(_SETTINGS_VARIABLE) or f"{_SYSTEM_FOLDER}/settings.json")
    settings = overlay(ours, read_settings(system) if system.exists() else {})
    variables = {
        _DEFAULTS_VARIABLE: given.environment.get(_DEFAULTS_VARIABLE)
        or str(system.with_name("system-defaults.json")),
        _SETTINGS_VARIABLE: write_json(proxy.folder / "settings.json", settings),
        TOKEN_VARIABLE: proxy.token,
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": proxy.token,
        "OPENAI_MODEL": first,
    }
    undo = in_json([*proxy.names, url], "model.name", "model.baseUrl", "security.auth.selectedType")
    with choice_undone(own_folder(given, "QWEN_HOME", ".qwen") / "settings.json", undo):
        yield Invocation(given.arguments, given.environment | variables)


QWEN = Agent(
    "Qwen Code", "npm install -g @qwen-code/qwen-code", ("--model", "-m"), _prepare, prompt_tokens=19_000
)
