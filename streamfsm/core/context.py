"""What a request tells the translation of its answer."""

from collections.abc import Mapping, Set
from typing import Any, Literal

from msgspec import Struct

# A builtin tool is one of the dialect's own that the client runs. A call's arguments are its whole item.
ToolKind = Literal["function", "custom", "search", "builtin"]

# A custom tool takes free text. Upstream it is a function with this one string parameter.
CUSTOM_INPUT = "input"


class ToolRef(Struct, frozen=True):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    kind: ToolKind = "function"


class Context(Struct, frozen=True, kw_only=True):
    model: str = ""  # reported when the upstream names none
    tools: Mapping[str, ToolRef] = {}  # by the name that the upstream was given
    used_call_ids: Set[str] | None = None  # ids in the history, not to be issued again; None if unknown
    echo: Mapping[str, Any] = {}  # settings that the client's dialect repeats, in its own spelling
    schemas: Mapping[str, Mapping[str, Any]] = {}  # parameters of the tools that may be called, by the same
    prompt_tokens: int = 0  # an estimate, for clients that show one before the upstream has counted
    max_tokens: int = 0  # the cap that the upstream was given, if any
    issuer: str = ""  # names the provider in its opaque state, where a client may meet several
    wants_reasoning: bool = False  # the upstream needs it back, and the client returns only what is signed
    # From the profile.
    text_calls: bool = False
    cumulative_text: bool = False
    clean_finishes: tuple[str, ...] = ()
