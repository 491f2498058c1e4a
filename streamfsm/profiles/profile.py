"""What one provider accepts, as data. docs/providers.md describes each field."""

import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict, replace

# What an upstream can be told, beyond auto. "serial" is the switch that forbids parallel calls.
Form = Literal["none", "required", "named", "subset", "serial"]
_Tokens = Annotated[int, msgspec.Meta(ge=1)]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Table = dict[str, Any]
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

# Clients name the models, so both are bounded.
_MODELS_REMEMBERED = 256
_LONGEST_MODEL = 256


class Prefill(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a provider is told to go on from a last assistant message."""

    message: _Table = {}
    body: _Table = {}
    base: str = ""
    echoes: bool = False  # Its answer begins with the prefill.
    with_tools: bool = True
    with_thinking: bool = True


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """The defaults are the strict profile."""

    name: str = "default"
    sources: tuple[str, ...] = ()

    # Where the provider is.
    url: str | None = None
    dialect: str = "chat"
    key_env: str | None = None
    key_header: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9-]+\Z")] | None = None

    # Fields that differ by model.
    models: dict[str, _Table] = {}
    known_models: bool = True

    # For an upstream of any dialect.
    context_window: _Tokens | None = None
    max_output_tokens: _Tokens | None = None
    omit: tuple[str, ...] = ()
    body: _Table = {}
    images: bool = True
    call_ids: Literal["any", "unlimited", "nine_alphanumerics"] = "any"
    tool_choice: tuple[Form, ...] = ("none", "required", "named", "serial")
    model_efforts: tuple[_Effort, ...] | None = None
    sampling: Literal["always", "unless_effort", "at_effort_none", "never"] = "always"
    binds_thinking: bool = False
    plain_reasoning: bool | None = None
    reasoning_required: bool = False
    root_unions: bool = False
    patterns: Literal["any", "common", "simple", "anchored"] | None = None
    type_beside_ref: bool = True
    prefill: Prefill | None = None
    web_search: bool | None = None

    # For its answers.
    text_calls: bool = False
    cumulative_text: bool = False
    clean_finishes: tuple[str, ...] = ()
    always_finishes: bool = False

    # For Anthropic and Gemini upstreams.
    default_max_tokens: _Tokens = 32000
    thinking_budgets: bool = False
    between_tools: bool = False

    # For Chat upstreams.
    system_role: Literal["system", "developer"] = "system"
    late_system: bool = False
    user_after_tool: bool = True
    join_user_turns: bool = False
    files: bool = True
    cache_marks: bool = False
    legacy_functions: bool = False
    force_while_thinking: bool = True
    tools_while_thinking: bool = True
    strict_tools: bool = True
    structured_output: Literal["json_schema", "json_schema_only", "json_object", "prompt"] = "json_schema"
    format_with_tools: bool = True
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
    stores_answers: bool = False
    efforts: tuple[_Effort, ...] = ("low", "medium", "high")
    effort_field: str = "reasoning_effort"
    thinking_on: _Table = {}
    thinking_off: _Table = {}
    search_on: _Table = {}
    reasoning_field: Literal["reasoning_content", "reasoning", "none"] | None = None
    state_fields: tuple[Literal["reasoning_details", "extra_content"], ...] | None = None
    signature_required: bool = False

    def __post_init__(self) -> None:
        for pattern, table in self.models.items():
            try:
                if "models" in table:
                    raise ValueError("`models` can't be nested.")
                _checked(table)
            except ValueError as error:
                raise ValueError(f"models.{pattern!r}: {error}") from None

    def for_model(self, name: str) -> "Profile":
        """The profile as it holds for one model, with no rule left to apply."""
        resolved = self._resolved
        profile = resolved.get(name)
        if profile is None:
            if len(resolved) >= _MODELS_REMEMBERED:
                resolved.clear()
            name = name[-_LONGEST_MODEL:]
            profile = resolved[name] = self._resolve(name.lower().removeprefix("models/"))
        return profile

    def updated(self, table: Mapping[str, Any]) -> "Profile":
        """This profile with the fields of a file's table, which also beat its rules for models."""
        fields = _checked(table)
        if "url" in fields and not self.is_home(fields["url"]):
            fields.setdefault("key_env", None)
        own_rules = fields.pop("models", {})
        rules = {
            pattern: {key: value for key, value in rule.items() if key not in fields}
            for pattern, rule in self.models.items()
        }
        # A family's rule yields only to a value other than the default, so a default must be said again.
        known = {key for rule in _families().values() for key in rule}
        if said := {key: table[key] for key in fields.keys() & known if fields[key] == _DEFAULTS[key]}:
            rules["*"] = rules.pop("*", {}) | said
        for pattern, rule in own_rules.items():
            rules[pattern] = rules.pop(pattern, {}) | rule
        return replace(self, **fields, models=rules)

    def is_home(self, url: str | None) -> bool:
        """Whether this profile's key may go to that address. One that only borrows its rules gets no key."""
        return self.url is None or urlsplit(url or "")[:2] == urlsplit(self.url)[:2]

    def auth(self, key: str) -> dict[str, str] | None:
        """The header that carries a key, or None where it is the dialect's own."""
        if self.key_header is None:
            return None
        header = self.key_header.lower()
        return {header: f"Bearer {key}" if header == "authorization" else key}

    @cached_property
    def _resolved(self) -> "dict[str, Profile]":
        return {}

    def _resolve(self, name: str) -> "Profile":
        known = _matching(_families(), name) if self.known_models else {}
        table = {key: value for key, value in known.items() if getattr(self, key) == _DEFAULTS[key]}
        return replace(self, **_checked(table | _matching(self.models, name)) | _NO_RULES)


_DEFAULT = Profile()
_DEFAULTS = asdict(_DEFAULT)
_NO_RULES: _Table = {"models": {}, "known_models": False}


def _matching(rules: Mapping[str, _Table], name: str) -> _Table:
    """The fields of every rule that has a pattern for the name. Later rules win."""
    table: _Table = {}
    for patterns, rule in rules.items():
        if any(fnmatchcase(name, pattern.strip()) for pattern in patterns.lower().split("|")):
            table |= rule
    return table


def _checked(table: Mapping[str, Any]) -> _Table:
    """A table's fields as `Profile` holds them."""
    for key in table:
        if key not in _DEFAULTS:
            raise ValueError(f"unknown field {key!r}.{suggestion(key, _DEFAULTS)}")
    plain = msgspec.to_builtins(dict(table), builtin_types=(bytes,))
    plain |= {key: None for key in ("prefill",) if plain.get(key) is False}  # TOML has no null
    try:
        profile = msgspec.convert(plain, Profile)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None
    return {key: getattr(profile, key) for key in table}


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that names the choice which was probably meant; or nothing."""
    from difflib import get_close_matches  # only a mistake pays for the import

    close = get_close_matches(word.lower()[:80], list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _read_data(name: str) -> dict[str, _Table]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@cache
def _families() -> dict[str, _Table]:
    return _read_data("models.toml")


@cache
def built_in() -> dict[str, _Table]:
    return _read_data("profiles.toml")


@cache
def _built_in_profile(name: str) -> Profile:
    table = {"name": name} | built_in()[name]
    base = table.pop("extends", None)
    return _built_in_profile(base).updated(table) if base else Profile(**_checked(table))


def load_profile(name: str | PathLike[str]) -> Profile:
    """A built-in profile by name, or a TOML file's, which may start from one with `extends = "NAME"`."""
    if name == "default":
        return _DEFAULT
    if isinstance(name, str) and name in built_in():
        return _built_in_profile(name)
    path = Path(name)
    if path.suffix != ".toml" and not path.is_file():
        raise ValueError(
            f"unknown profile {str(name)!r}.{suggestion(str(name), built_in())} "
            f"Give a TOML file or one of {', '.join(built_in())}"
        )
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        base = table.pop("extends", "default")
        if not isinstance(base, str) or base not in built_in():
            raise ValueError(
                f"`extends` must be one of {', '.join(built_in())}.{suggestion(str(base), built_in())}"
            )
        return _built_in_profile(base).updated({"name": path.stem} | table)
    except (OSError, ValueError) as error:
        raise ValueError(f"profile {path}: {error}") from None
