"""What one provider accepts, as data. docs/providers.md describes each field."""

import tomllib
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from streamfsm.request.choice import Form

_Tokens = Annotated[int, msgspec.Meta(ge=1)]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
OptionalSetting = Literal[
    "temperature",
    "top_p",
    "top_k",
    "stop",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "logprobs",
    "top_logprobs",
    "verbosity",
    "prompt_cache_key",
]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are the strict profile."""

    name: str = "default"
    sources: tuple[str, ...] = ()

    # For an upstream of any dialect.
    max_output_tokens: _Tokens | None = None
    omit: tuple[str, ...] = ()
    body: dict[str, Any] = {}

    # For Anthropic and Gemini upstreams.
    default_max_tokens: _Tokens = 32000
    thinking_budgets: bool = False

    # For Chat upstreams; `tool_choice` holds for Anthropic ones too.
    system_role: Literal["system", "developer"] = "system"
    late_system: bool = False
    user_after_tool: bool = True
    join_user_turns: bool = False
    images: bool = True
    files: bool = True
    call_ids: Literal["any", "nine_alphanumerics"] = "any"
    legacy_functions: bool = False
    tool_choice: tuple[Form, ...] = ("none", "required", "named", "serial")
    force_while_thinking: bool = True
    strict_tools: bool = True
    type_beside_ref: bool = True
    structured_output: Literal["json_schema", "json_object", "prompt"] = "json_schema"
    settings: tuple[OptionalSetting, ...] = (
        "temperature",
        "top_p",
        "stop",
        "seed",
        "presence_penalty",
        "frequency_penalty",
        "logprobs",
        "top_logprobs",
    )
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    stream_usage: bool = True
    efforts: tuple[_Effort, ...] = ("low", "medium", "high")
    effort_field: str = "reasoning_effort"
    thinking_on: dict[str, Any] = {}
    thinking_off: dict[str, Any] = {}
    reasoning_field: Literal["reasoning_content", "reasoning", "none"] | None = None
    reasoning_required: bool = False
    state_fields: tuple[Literal["reasoning_details", "extra_content"], ...] | None = None
    signature_required: bool = False


@cache
def built_in() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("profiles.toml").read_text(encoding="utf-8"))


def load_profile(name: str | PathLike[str]) -> Profile:
    """A built-in profile by name, or a TOML file's, which may start from one with `extends = "NAME"`."""
    if name == "default":
        return Profile()
    if isinstance(name, str) and name in built_in():
        return msgspec.convert({"name": name} | built_in()[name], Profile)
    path = Path(name)
    if path.suffix != ".toml" and not path.is_file():
        raise ValueError(f"unknown profile {str(name)!r}: give a TOML file or one of {', '.join(built_in())}")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        base = table.pop("extends", "default")
        if not isinstance(base, str) or base not in built_in():
            raise ValueError(f"`extends` must be one of {', '.join(built_in())}")
        return msgspec.convert(built_in()[base] | {"name": path.stem} | table, Profile)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"profile {path}: {error}") from None
