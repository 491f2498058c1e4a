"""What a request tells the translation of its answer."""

from collections.abc import Mapping, Set
from typing import Any, Literal

from msgspec import Struct

# A builtin tool is one of the dialect's own that the client runs. A call's arguments are its whole item.
# An action is such a tool that the upstream knows as a function. A call's arguments are only what to do.
ToolKind = Literal["function", "custom", "search", "builtin", "action"]

# A custom tool takes free text. Upstream it is a function with this one string parameter.
CUSTOM_INPUT = "input"


class ToolRef(Struct, frozen=True):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    kind: ToolKind = "function"


class Context(Struct, frozen=True, kw_only=True):
    """What the translation of an answer knows of its request. Tools go by the upstream's names for them."""

    model: str = ""  # reported when the upstream names none
    tools: Mapping[str, ToolRef] = {}
    schemas: Mapping[str, Mapping[str, Any]] = {}  # The parameters of the tools that may be called.
    ruled_out: Set[str] = frozenset()  # Declared tools that the tool choice does not allow.
    # Calls that stand as markup in a tool's result or a user's message: names and canonical arguments.
    quoted_calls: Set[tuple[str, bytes]] = frozenset()
    used_call_ids: Set[str] | None = None  # ids in the history, not to be issued again; None if unknown
    echo: Mapping[str, Any] = {}  # settings that the client's dialect repeats, in its own spelling
    prompt_tokens: int = 0  # an estimate, for clients that show one before the upstream has counted
    max_tokens: int = 0  # the cap that the upstream was given, if any
    stop_sequences: tuple[str, ...] = ()  # Those that the upstream could not be given.
    wants_json: bool = False
    may_fence: bool = False  # The model may put that JSON in a Markdown fence.
    # The schemas that the client was promised and the upstream may not keep: by tool, or by "" for the text.
    strict: Mapping[str, Mapping[str, Any]] = {}
    choices: int = 1  # How many answers were asked for.
    choice: int = 0  # Which of them is being translated.
    issuer: str = ""  # names the provider in its opaque state, where a client may meet several
    stateful_upstream: bool = False  # The provider keeps the client's state, so its own ids pass.
    wants_reasoning: bool = False  # the upstream needs it back, and the client returns only what is signed
    # From the profile.
    text_calls: bool = False
    cumulative_text: bool = False
    starts_in_think: bool = False
    clean_finishes: tuple[str, ...] = ()
    always_finishes: bool = False
