"""Claude Code lets the `env` of its settings beat the process's, and `--settings` beat the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamfsm.gateway.agents import claude_aliases, claude_picker, claude_variables
from streamfsm.launch.agent import (
    Agent,
    Invocation,
    ProxyInfo,
    no_proxy,
    overlay,
    own_folder,
    parse_settings,
    read_settings,
    take_option,
    write_json,
)
from streamfsm.launch.saved_choice import choice_undone, in_json

# Each would choose another server, or add a credential to the requests.
_BLANKED = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
)


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    model = proxy.models[0]
    variables = {
        **dict.fromkeys(_BLANKED, ""),
        **no_proxy(given.environment),
        **claude_variables(model),
        **claude_aliases(proxy.find),
        "ANTHROPIC_BASE_URL": proxy.url,
        "ANTHROPIC_AUTH_TOKEN": proxy.token,  # an API key would open a dialog
        "ANTHROPIC_MODEL": model.name,
        "CLAUDE_CODE_AUTO_MODE_SERVER": "0",
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",  # or it rewrites an old model's name in their file
    }
    if model.tokens < 1_000_000:  # or the picker's default row would claim a million
        variables["CLAUDE_CODE_DISABLE_1M_CONTEXT"] = "1"
    ours = {"env": variables, "apiKeyHelper": "", "modelPicker": claude_picker(proxy.models)}
    # Auto mode has Anthropic's server judge each action. Without it, the user is asked; letting whatever
    # model is behind the proxy approve its own commands has to be their own choice.
    if "auto" not in take_option(given.arguments, "--permission-mode")[0]:
        ours["disableAutoMode"] = "disable"
    # Claude Code reads only the last --settings, so the user's goes under ours.
    theirs, arguments = take_option(given.arguments, "--settings")
    settings = overlay(_read(theirs[-1]) if theirs else {}, ours)
    path = write_json(proxy.folder / "settings.json", settings)
    managed = {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
    own = own_folder(given, "CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    with choice_undone(own, in_json(proxy.names, "model")):
        yield Invocation(["--settings", path, *arguments], given.environment | variables | managed)


def _read(value: str) -> dict[str, Any]:
    return (
        parse_settings(value, "--settings") if value.lstrip().startswith("{") else read_settings(Path(value))
    )


CLAUDE = Agent(
    "Claude Code", "npm install -g @anthropic-ai/claude-code", ("--model",), _prepare, prompt_tokens=13_000
)
