"""pi learns of a provider from an extension, which it loads for one session."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from streamfsm.launch.agent import PROVIDER, TOKEN_VARIABLE, Agent, Invocation, ProxyInfo, own_folder
from streamfsm.launch.saved_choice import choice_undone, in_json


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    models = [
        {
            "id": model.name,
            "name": model.name,
            "reasoning": bool(model.efforts),
            "input": model.inputs,
            "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
            "contextWindow": model.tokens,
            "maxTokens": model.answer_tokens,
        }
        for model in proxy.models
    ]
    provider = {
        "baseUrl": f"{proxy.url}/v1",
        "apiKey": f"${TOKEN_VARIABLE}",
        "api": "openai-completions",
        "models": models,
    }
    extension = proxy.folder / "streamfsm.js"
    extension.write_text(f'export default (pi) => pi.registerProvider("{PROVIDER}", {json.dumps(provider)});')
    ours = ["--extension", str(extension), "--provider", PROVIDER, "--model", proxy.models[0].name]
    settings = own_folder(given, "PI_CODING_AGENT_DIR", ".pi/agent") / "settings.json"
    with choice_undone(settings, in_json([PROVIDER], "defaultProvider", "defaultModel")):
        yield Invocation(ours + given.arguments, given.environment | {TOKEN_VARIABLE: proxy.token})


PI = Agent("pi", "npm install -g @earendil-works/pi-coding-agent", (), _prepare, prompt_tokens=1_400)
