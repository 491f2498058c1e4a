"""What Codex, Claude Code and Gemini CLI must be told about a model that is not their vendor's."""

import json
import shlex
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

DEFAULT_WINDOW = 128_000
GEMINI_AUTH = "gemini-api-key"

_GEMINI_WINDOW = 1_048_576  # what Gemini CLI believes of any model that it does not know
_GEMINI_WINDOWS = {"gemma-4-31b-it": 256_000, "gemma-4-26b-a4b-it": 256_000}
_CLAUDE_MARGIN = 13_000  # Claude Code compacts this far below the window less its output cap
_USUAL_CAP = 32_000  # The default of Claude Code and opencode.
_CLAUDE_ALIASES = ("haiku", "sonnet", "opus", "fable")


class ModelInfo(NamedTuple):
    """A model as a client sees it."""

    name: str
    window: int | None = None
    images: bool = True
    efforts: tuple[str, ...] = ()
    cap: int | None = None  # The most output tokens that it takes.
    wanted_cap: int | None = None  # The user's word, which beats all that we would work out.

    @property
    def tokens(self) -> int:
        return self.window or DEFAULT_WINDOW

    @property
    def step(self) -> int:
        """The room for one answer or one tool's output. The clients' own sizes would swamp a small window."""
        return self.tokens // 8

    @property
    def answer_tokens(self) -> int:
        return self.wanted_cap or min(self.step, self.cap or _USUAL_CAP)

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if self.images else ["text"]


def codex_catalog(models: Sequence[ModelInfo]) -> dict[str, Any]:
    return {"models": [_codex_entry(model, place) for place, model in enumerate(models, 1)]}


@cache
def _codex_prompt() -> str:
    """A catalog's entry replaces Codex's own system prompt, so it must bring one."""
    return files("streamfsm.gateway").joinpath("codex_prompt.md").read_text("utf-8")


def _codex_entry(model: ModelInfo, place: int) -> dict[str, Any]:
    tool_output = min(model.step, 10_000)
    return {
        "slug": model.name,
        "display_name": model.name,
        "description": _described(model),
        "priority": place,
        "visibility": "list",
        "supported_in_api": True,
        "base_instructions": _codex_prompt(),
        "include_skills_usage_instructions": True,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_reasoning_levels": [{"effort": effort, "description": ""} for effort in model.efforts],
        "input_modalities": model.inputs,
        "context_window": model.tokens,
        "auto_compact_token_limit": model.tokens - 2 * tool_output,  # Codex lowers it to 90%
        "truncation_policy": {"mode": "tokens", "limit": tool_output},
    }


def claude_variables(model: ModelInfo) -> dict[str, str]:
    """The sizes that suit this model. A tool's limit is set only where it is below Claude Code's own."""
    # The fixed margin would leave a small window less room than the system prompt takes, and Claude Code
    # would compact without end. So such a window is overstated by the part of the margin it can't afford.
    stated = model.tokens + max(0, _CLAUDE_MARGIN - model.step)
    sizes = {
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": stated,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": model.answer_tokens,
    }
    tool_output = model.tokens // 12  # it gives up if three turns keep refilling the window
    for name, size, usual in (
        ("CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS", tool_output, 25_000),
        ("MAX_MCP_OUTPUT_TOKENS", tool_output, 25_000),
        ("BASH_MAX_OUTPUT_LENGTH", tool_output * 3, 30_000),  # characters
    ):
        if size < usual:
            sizes[name] = size
    return {name: str(size) for name, size in sizes.items()}


def claude_aliases(find: Callable[[str], str]) -> dict[str, str]:
    """Our model for each of the names that Claude Code's side requests and sub-agents go by."""
    return {f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL": find(f"claude-{alias}") for alias in _CLAUDE_ALIASES}


def claude_picker(models: Sequence[ModelInfo]) -> dict[str, Any]:
    """Claude Code drops from a served list every name without "claude" or "anthropic" in it."""
    options = [
        {"model": model.name, "label": model.name, "description": _described(model)} for model in models
    ]
    return {"options": options, "replaceBuiltInOptions": True}


def gemini_settings(model: ModelInfo) -> dict[str, Any]:
    """Gemini CLI can't be told a window, only the share of its own figure at which to compress."""
    believed = _GEMINI_WINDOWS.get(model.name, _GEMINI_WINDOW)
    return {
        "security": {"auth": {"selectedType": GEMINI_AUTH}},
        "model": {"compressionThreshold": round(min(model.tokens / believed, 1) * 0.6, 4)},
    }


def ready_settings(
    url: str,
    models: Sequence[ModelInfo],
    token_variable: str | None,
    passes_key: bool,
    find: Callable[[str], str | None] = lambda name: None,
) -> str:
    """What to give each client, to use the proxy at `url` with the first of `models`.

    `find` gives the model that a route has for a vendor's name, if there is one.
    """
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    model = models[0] if models else ModelInfo("YOUR-MODEL")
    variable = token_variable or ("PROVIDER_API_KEY" if passes_key else None)
    key = f'"${variable}"' if variable else "unused"
    codex = [
        "# For Codex, in ~/.codex/config.toml:",
        f"model = {json.dumps(model.name, ensure_ascii=False)}",
        'model_provider = "streamfsm"',
        "[model_providers.streamfsm]",
        'name = "streamfsm"',
        f'base_url = "{url}/v1"',
        f'model_catalog_url = "{url}/v1/models"',
        'wire_api = "responses"',
    ]
    if variable:
        remark = "a variable that holds the client token" if token_variable else "omit if it needs no key"
        codex.append(f"env_key = {json.dumps(variable)}  # {remark}")
    name = shlex.quote(model.name)
    variables = claude_variables(model) | claude_aliases(lambda alias: shlex.quote(find(alias) or model.name))
    claude = [
        f"ANTHROPIC_BASE_URL={shlex.quote(url)} ANTHROPIC_AUTH_TOKEN={key} ANTHROPIC_API_KEY=",
        *(" ".join(pair) for pair in _in_twos([f"{name}={value}" for name, value in variables.items()])),
        f"claude --model {name}",
    ]
    gemini = [
        "# For Gemini CLI, in ~/.gemini/settings.json, and then in a shell:",
        json.dumps(gemini_settings(model)),
        f"GOOGLE_GEMINI_BASE_URL={shlex.quote(url)} GEMINI_API_KEY={key} gemini --model {name}",
    ]
    parts = ["\n".join(codex), "# For Claude Code, in a shell:\n" + " \\\n  ".join(claude), "\n".join(gemini)]
    return "\n\n".join(parts) + "\n"


def _described(model: ModelInfo) -> str:
    return f"{model.tokens:,} tokens of context" + ("" if model.window else " (assumed)")


def _in_twos(words: list[str]) -> list[list[str]]:
    return [words[start : start + 2] for start in range(0, len(words), 2)]
