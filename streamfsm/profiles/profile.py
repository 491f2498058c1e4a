"""What one provider accepts, as data.

A profile is a stack of sparse tables, and a later one beats an earlier one. For a model the order is: the
defaults, the catalogue, `models.toml`, the provider's fields, its rules for models, the user's fields, the
user's rules.
"""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, dataclass_transform
from urllib.parse import urlsplit

import msgspec

from streamfsm.core.names import DialectName
from streamfsm.core.text import suggestion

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

    message: _Table = {}  # Fields for that message.
    body: _Table = {}  # Fields for the request.
    base: str = ""  # What the URL has in place of its `/v1`.
    echoes: bool = False  # Its answer begins with the prefill.
    with_tools: bool = True
    with_thinking: bool = True


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Sparse:
    """A record that holds only the fields that it was given. The class has the defaults of the others."""

    def __init__(self, **fields: Any) -> None:
        self._stack((), _checked(fields) if fields else {})

    @property
    def _layers(self) -> tuple[_Table, ...]:
        return vars(self)["_layers"]  # type: ignore[no-any-return]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a profile is immutable: use `updated`")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sparse) and self._layers == other._layers

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if name in FIELDS)
        return f"Profile({', '.join(given)})"

    def _stack(self, under: tuple[_Table, ...], top: _Table) -> None:
        layers: tuple[_Table, ...] = (*under, top) if top else under
        for layer in layers:
            vars(self).update(layer)
        rules = {pattern: rule for layer in layers for pattern, rule in layer.get("models", {}).items()}
        vars(self).update({"models": rules} if rules else {}, _layers=layers)


class Profile(_Sparse):
    """What a provider or a model accepts. The defaults are the strict profile."""

    name: str = "default"
    """What people call it."""
    sources: tuple[str, ...] = ()
    """Links to what its values were read from."""

    # Where the provider is.
    url: str | None = None
    """The provider's base URL."""
    dialect: DialectName = "chat"
    """The dialect that is spoken there."""
    dialect_without_tools: DialectName | None = None
    """A second dialect there, in which a client that speaks it is served unless its request has tools."""
    model_in_url: bool = False
    """Whether an Anthropic upstream has Vertex's paths, which name the model."""
    key_env: str | None = None
    """The environment variable that holds the key."""
    key_header: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9-]+\Z")] | None = None
    """The header for the key, if it is not the dialect's own. `authorization` takes a bearer token."""
    pass_headers: tuple[str, ...] = ()
    """The client's own headers that go upstream as they came."""

    # Fields that differ by model.
    models: dict[str, _Table] = {}
    """Fields that hold only for some models, by a pattern of their names."""
    known_models: bool = True
    """Whether the rules of `models.toml` apply."""
    catalog: str = ""
    """The provider's name in `catalog.json`, which has its models' sizes and prices."""
    list_price: dict[Literal["input", "output", "cached", "cache_write"], float] = {}
    """Dollars for a million tokens, which count where a target has no price of its own."""
    lists_loaded: bool = False
    """Whether Ollama's `/api/ps` tells the window that a model really runs with."""

    # For an upstream of any dialect.
    context_window: _Tokens | None = None
    """The model's window in tokens. The token cap is lowered to what the prompt leaves of it.

    The prompt is estimated, with a quarter to spare. The cap never falls below 1,024 tokens, or an eighth of
    a small window. The catalogue's figure lowers no cap.
    """
    max_output_tokens: _Tokens | None = None
    """The highest token cap that is accepted."""
    omit: tuple[str, ...] = ()
    """Top-level fields to remove from a request, with a note."""
    body: _Table = {}
    """Fields to merge into every request."""
    extra_fields: tuple[str, ...] = ()
    """The provider's own top-level fields, which pass from a client of any dialect."""
    images: bool = True
    """Whether images are accepted. If not, a short text stands in for each."""
    call_ids: Literal["any", "unlimited", "nine_alphanumerics"] = "any"
    """The form that a tool call's id must have. `any` is the dialect's own rule."""
    tool_choice: tuple[Form, ...] = ("none", "required", "named", "serial")
    """The forms of tool choice that a Chat or Anthropic upstream accepts."""
    model_efforts: tuple[_Effort, ...] | None = None
    """Exactly the reasoning efforts that the model has, if they are known."""
    sampling: Literal["always", "unless_effort", "at_effort_none", "never"] = "always"
    """When temperature, `top_p`, `top_k`, penalties and logprobs may be sent."""
    enforces_schemas: bool = False
    """Whether the provider holds strict output and strict tools to their schemas. If not, we check them."""
    cache_breakpoints: bool = False
    """Whether a Chat or Responses upstream takes a cache mark as `prompt_cache_breakpoint`."""
    newer_forms: bool = True
    """Whether a Responses route has namespaces, custom tools, tool search and the like."""
    binds_thinking: bool = False
    """Whether a signature is refused once the list of tools has grown."""
    plain_reasoning: bool | None = None
    """Whether unsigned reasoning goes back to an Anthropic or Responses upstream."""
    reasoning_required: bool = False
    """Whether a turn with tool calls must have reasoning, if only empty."""
    root_unions: bool = False
    """Whether a union may stand at the root of a tool's schema."""
    patterns: Literal["any", "common", "simple", "anchored"] | None = None
    """Which regular expressions a schema may keep. None takes the dialect's rule.

    `common` has none of JavaScript's own syntax, `simple` no lookaround, word boundary or backreference
    either, and `anchored` is simple and runs from `^` to `$`.
    """
    type_beside_ref: bool = True
    """Whether a schema with `$ref` may keep its `type`."""
    prefill: Prefill | None = None
    """How to continue a cut answer, if the provider can."""
    web_search: bool | None = None
    """Whether the upstream has its dialect's search tool, if that is known."""

    # For its answers.
    text_calls: bool = False
    """Whether tool calls that are written as text are read as calls."""
    cumulative_text: bool = False
    """Whether each text delta repeats all the text so far."""
    starts_in_think: bool = False
    """Whether the prompt opens the <think> block, so that answers begin inside it."""
    clean_finishes: tuple[str, ...] = ()
    """Further finish reasons that mean a finished answer."""
    always_finishes: bool = False
    """Whether every answer has a finish reason, so that one without is cut."""

    # For Anthropic and Gemini upstreams.
    default_max_tokens: _Tokens = 32000
    """Anthropic's `max_tokens` when the client gives none."""
    thinking_budgets: bool = False
    """Whether thinking is asked for as a token budget, and not as an effort."""
    refuses_budgets: bool = False
    """Whether a client's own token budget for thinking must become an effort."""
    anthropic_sampling: bool = False
    """Whether an Anthropic upstream that takes no budgets is sent sampling settings from other dialects."""
    checks_signatures: bool = False
    """Whether an Anthropic upstream refuses thinking that another vendor has signed."""
    between_tools: bool = False
    """Whether Anthropic's thinking is `between_tools` where it would be `disabled`."""

    # For Chat upstreams.
    system_role: Literal["system", "developer"] = "system"
    """The role of system messages."""
    late_system: bool = False
    """Whether a system message may follow the first turn."""
    user_after_tool: bool = True
    """Whether a user's message may directly follow a tool's result."""
    join_user_turns: bool = False
    """Whether neighbouring user messages must become one."""
    files: bool = True
    """Whether documents and sound are accepted. If not, a short text stands in for each."""
    cache_marks: bool = False
    """Whether the client's `cache_control` is sent."""
    legacy_functions: bool = False
    """Whether tools are written as `functions` and `function_call`."""
    force_while_thinking: bool = True
    """Whether a tool may be forced while the model thinks. If not, `thinking_off` applies."""
    tools_while_thinking: bool = True
    """Whether the model can think when it has tools. If not, it gets the effort `none`."""
    strict_tools: bool = True
    """Whether a tool's `strict` is sent."""
    structured_output: Literal["json_schema", "json_schema_only", "json_object", "prompt"] = "json_schema"
    """How JSON output is asked for. With the last two, the schema goes in the system prompt."""
    format_with_tools: bool = True
    """Whether a request with tools may have a response format. If not, it goes in the prompt."""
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
    """The optional settings that are accepted."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name of the token cap. None is `max_tokens`, or a Chat client's own."""
    stream_usage: bool = True
    """Whether `stream_options.include_usage` is sent."""
    stores_answers: bool = False
    """Whether the provider may keep answers, so that a client's `store: false` matters."""
    efforts: tuple[_Effort, ...] = ("low", "medium", "high")
    """The reasoning efforts that the route accepts. The nearest is sent."""
    effort_field: str = "reasoning_effort"
    """Where the effort goes. A dot nests, as in `reasoning.effort`."""
    thinking_on: _Table = {}
    """Fields to merge into a request that asks for an effort."""
    thinking_off: _Table = {}
    """Fields to merge into a request that asks for no thinking."""
    search_on: _Table = {}
    """Fields to merge into a search request, to make the provider search."""
    reasoning_field: Literal["reasoning_content", "reasoning", "none"] | None = None
    """Where earlier reasoning goes. None passes only a Chat client's own."""
    state_fields: tuple[Literal["reasoning_details", "extra_content"], ...] | None = None
    """The provider state to send back. None passes only a Chat client's own."""
    signature_required: bool = False
    """Whether an unsigned first call gets Google's placeholder signature."""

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
        """This profile with further fields, which also beat its rules for models."""
        fields = _checked(table)
        if "url" in fields and self.url and not _is_same_host(fields["url"], self.url):
            fields.setdefault("key_env", None)
        if "dialect" in fields:
            fields.setdefault("dialect_without_tools", None)
        return _stacked(self._layers, fields)

    @cached_property
    def stated_window(self) -> int | None:
        """The window, unless only the catalogue gives it. That often gives just the prompt's limit."""
        return self.context_window if any("context_window" in layer for layer in self._own_layers) else None

    @cached_property
    def has_one_dialect(self) -> bool:
        """Whether `dialect` holds for every model and every request."""
        return not (self.dialect_without_tools or any("dialect" in rule for rule in self.models.values()))

    def key_env_for(self, url: str | None) -> str | None:
        """The variable with the key for that address. A provider that only borrows the rules gets no key."""
        return self.key_env if url is None or _is_same_host(url, self.url) else None

    def auth(self, key: str) -> dict[str, str] | None:
        """The header that carries a key, or None where it is the dialect's own."""
        if self.key_header is None:
            return None
        header = self.key_header.lower()
        return {header: f"Bearer {key}" if header == "authorization" else key}

    @cached_property
    def _resolved(self) -> "dict[str, Profile]":
        return {}

    @property
    def _own_layers(self) -> list[_Table]:
        return [layer for layer in self._layers if not isinstance(layer, _Facts)]

    def _resolve(self, name: str) -> "Profile":
        under = tuple(layer for layer in self._layers if isinstance(layer, _Facts))
        if self.catalog:
            from streamfsm.profiles.catalog import facts_of

            under = (_Facts(_checked(facts_of(self.catalog, name))),)
        # A provider's `images = false` is only for the models that its catalogue does not know better.
        images = {"images": True} if under and under[0].get("images") else {}
        table = _matching(_families(), name) if self.known_models else {}
        for layer in self._own_layers:
            table |= (
                layer | (images if layer.get("catalog") else {}) | _matching(layer.get("models", {}), name)
            )
        return _stacked(under, table | {"models": {}, "known_models": False, "catalog": ""})


class _Facts(dict[str, Any]):
    """The layer of a model's profile that came from the catalogue."""


FIELDS = tuple(Profile.__annotations__)
_DEFAULT = Profile()


def _stacked(under: tuple[_Table, ...], top: _Table) -> Profile:
    profile = Profile()
    profile._stack(under, top)
    return profile


def _is_same_host(url: str | None, other: str | None) -> bool:
    return urlsplit(url or "")[:2] == urlsplit(other or "")[:2]


def _matching(rules: Mapping[str, _Table], name: str) -> _Table:
    """The fields of every rule that has a pattern for the name. Later rules win."""
    table: _Table = {}
    for patterns, rule in rules.items():
        if any(fnmatchcase(name, pattern.strip()) for pattern in patterns.lower().split("|")):
            table |= _checked(rule)
    return table


def _checked(table: Mapping[str, Any]) -> _Table:
    """A table's fields as `Profile` holds them. Raises a ValueError that names the one at fault."""
    for key in table:
        if key not in FIELDS:
            raise ValueError(f"unknown field {key!r}.{suggestion(key, FIELDS)}")
    plain = msgspec.to_builtins(dict(table), builtin_types=(bytes,))
    plain |= {key: None for key in ("prefill",) if plain.get(key) is False}  # TOML has no null.
    try:
        typed = msgspec.convert(plain, _typed_table())
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None
    for pattern, rule in typed.get("models", {}).items():
        try:
            if "models" in rule:
                raise ValueError("`models` can't be nested.")
            _checked(rule)
        except ValueError as error:
            raise ValueError(f"models.{pattern!r}: {error}") from None
    return typed


@cache
def _typed_table() -> type[_Table]:
    """The fields' types, in the form in which msgspec checks a sparse table."""
    return TypedDict("Fields", Profile.__annotations__, total=False)  # type: ignore[operator, no-any-return]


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
    table: _Table = {"name": name} | built_in()[name]
    base = table.pop("extends", None)
    return _built_in_profile(base).updated(table) if base else Profile(**table)


def _profile_hint(name: str) -> str:
    """People also know a provider by its company, which its key's variable names: "zai" for glm."""
    variable = f"{name.upper()}_API_KEY"
    by_key = [known for known, table in built_in().items() if table.get("key_env") == variable]
    return suggestion(by_key[0] if by_key else name, built_in())


def load_profile(name: str | PathLike[str] | Profile) -> Profile:
    """A built-in profile by name, or a TOML file's, which may start from one with `extends = "NAME"`."""
    if isinstance(name, Profile):
        return name
    if name == "default":
        return _DEFAULT
    if isinstance(name, str) and name in built_in():
        return _built_in_profile(name)
    path = Path(name)
    if path.suffix != ".toml" and not path.is_file():
        raise ValueError(
            f"unknown profile {str(name)!r}.{_profile_hint(str(name))} "
            f"Give a TOML file or one of {', '.join(built_in())}"
        )
    from streamfsm.core.toml_file import parse_toml

    try:
        table = parse_toml(path.read_bytes())
        base = table.pop("extends", "default")
        if not isinstance(base, str) or base not in built_in():
            raise ValueError(
                f"there is no profile {base!r} for `extends`.{_profile_hint(str(base))} "
                f"Choose from {', '.join(built_in())}"
            )
        return _built_in_profile(base).updated({"name": path.stem} | table)
    except (OSError, ValueError) as error:
        raise ValueError(f"profile {path}: {error}") from None
