"""opencode takes a configuration in a variable, and lays it over its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from streamfsm.launch.agent import (
    PROVIDER,
    TOKEN_VARIABLE,
    Agent,
    Invocation,
    ProxyInfo,
    overlay,
    parse_settings,
)

_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    models = {
        model.name: {
            "limit": {"context": model.tokens, "output": model.answer_tokens},
            "modalities": {"input": model.inputs, "output": ["text"]},
        }
        for model in proxy.models
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "streamfsm",
        "options": {"baseURL": f"{proxy.url}/v1", "apiKey": f"{{env:{TOKEN_VARIABLE}}}"},
        "models": models,
    }
    ours = {
        "provider": {PROVIDER: provider},
        "enabled_providers": [PROVIDER],
        "model": f"{PROVIDER}/{proxy.models[0].name}",
        "small_model": f"{PROVIDER}/{proxy.find('claude-haiku')}",  # It writes the sessions' titles.
    }
    theirs = parse_settings(given.environment.get(_CONFIG_VARIABLE, ""), _CONFIG_VARIABLE)
    variables = {_CONFIG_VARIABLE: json.dumps(overlay(theirs, ours)), TOKEN_VARIABLE: proxy.token}
    yield Invocation(given.arguments, given.environment | variables)


OPENCODE = Agent("opencode", "npm install -g opencode-ai", (), _prepare, prompt_tokens=7_000)
