"""The neutral request.

`path` is where a thing stood in the client's body. `extra` and `Passthrough` hold what only the client's
dialect can say; readers fill them only when the upstream speaks that dialect too. `cache` is a
`cache_control` mark, filled only when the upstream takes them. A history is a tree, so its many nodes
are kept from the garbage collector.
"""

from collections.abc import Callable, Sequence, Set
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import Json
from streamfsm.core.provider_state import ProviderState
from streamfsm.request.notes import Notes

T = TypeVar("T")
Role = Literal["system", "user", "assistant"]


class Text(Struct, gc=False):
    """A part of a message that is text."""

    text: str
    extra: Json | None = None
    cache: Json | None = None


class Media(Struct):
    """An image, a sound or a document, by address or as a `data:` URL."""

    url: str
    mime: str  # "image/*" where only the kind is known
    path: str
    name: str | None = None
    detail: str | None = None
    extra: Json | None = None
    cache: Json | None = None

    @property
    def is_image(self) -> bool:
        return self.mime.startswith("image/")

    @property
    def base64(self) -> str | None:
        if not self.url.startswith("data:"):
            return None
        header, _, data = self.url.partition(",")
        return data if header.endswith(";base64") else None

    @property
    def is_on_the_web(self) -> bool:
        return self.url.startswith(("https://", "http://"))

    @property
    def filename(self) -> str:
        return self.name or f"file.{self.mime.rpartition('/')[2]}"


class Passthrough(Struct):
    """A part or an item that passes untouched."""

    value: Json
    by_assistant: bool = False


Part = Text | Media | Passthrough


class Message(Struct, gc=False):
    """A message of the system, the user or the assistant."""

    role: Role
    parts: list[Part]
    path: str
    extra: Json | None = None


class Thought(Struct, gc=False):
    """The reasoning of an earlier answer, with any state that its provider wants back."""

    text: str
    states: list[ProviderState]
    path: str
    extra: Json | None = None


class Result(Struct, frozen=True, gc=False):
    """A tool's result."""

    call_id: str  # "" in dialects that pair by name
    parts: list[Part]
    path: str
    extra: Json | None = None
    is_error: bool = False
    name: str = ""
    loaded: tuple[ToolRef, ...] = ()  # tools that a search found, to be told by their upstream names
    cache: Json | None = None
    raw: Raw | None = None  # in place of `parts`: its text, still a JSON string


UNANSWERED = Result("", [], "")


class HistoryCall(Struct, gc=False):
    """A tool call of an earlier answer."""

    id: str
    tool: ToolRef
    arguments: str  # JSON text; a custom tool's input is already wrapped
    path: str
    extra: Json | None = None
    cache: Json | None = None
    is_async: bool = False  # The model went on without waiting for its result.
    # Set by repair.
    name: str = ""  # as the upstream knows the tool
    result: Result = UNANSWERED
    turn: int = 0  # its reply's place among the turns
    had_no_id: bool = False


class Reply(Struct, gc=False):
    """One assistant turn of a repaired history. The results of its calls follow it."""

    items: list[Message | Thought | HistoryCall | Passthrough]
    calls: list[HistoryCall]

    def in_speaking_order(self, dialect: str) -> list[Message | Thought | HistoryCall | Passthrough]:
        """Reasoning first and calls last, wherever the client's dialect had to put them."""
        for item in self.items:
            if isinstance(item, Passthrough) or item.extra:
                return self.items  # already in the upstream's own order
            if isinstance(item, Thought) and any(state.dialect == dialect for state in item.states):
                return self.items  # a signature covers what came before it
        return sorted(self.items, key=lambda item: isinstance(item, HistoryCall) - isinstance(item, Thought))


class CachedTurns(Struct, frozen=True, kw_only=True):
    """Turns that an earlier request has converted, from the model's first reply up to a later one.

    A step that walks a history must either take what it needs from here, or raise `NeedsWholeHistory`.
    """

    messages: tuple[Raw, ...] = ()  # Each holds several of the upstream's messages, with their commas.
    notes: Notes
    weight: int = 0  # For the estimate of tokens.
    client_ids: Set[str] = frozenset()  # Of their calls, all of which have a result.
    upstream_ids: Set[str] = frozenset()
    tools: dict[str, ToolRef] = {}  # Those that they name, by their upstream names.
    marked_up: tuple[str, ...] = ()  # The texts that the model was shown and that may hold a call's markup.
    mentions_json: bool = False
    has_images: bool = False
    has_media: bool = False
    has_marks: bool = False


class NeedsWholeHistory(Exception):
    """A step cannot be sure of its result with `CachedTurns`, so the request is converted without them."""


Entry = Message | Thought | HistoryCall | Result | Passthrough | CachedTurns
Turn = Message | Reply | Passthrough | CachedTurns


class Tool(Struct):
    """A tool that the client declares."""

    ref: ToolRef
    description: str
    parameters: Json | None
    path: str
    strict: bool | None = None
    extra: Json | None = None
    hosted: bool = False  # run by the provider; all of it is in `extra`
    name: str = ""  # as the upstream knows it
    cache: Json | None = None


class WebTool(Struct):
    """A hosted tool that reads the web."""

    path: str
    fetches: bool = False  # it opens the pages that the prompt names, rather than searching
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None
    most_uses: int | None = None
    # These are set by the conversion, for an upstream that cannot search.
    is_needed: bool = False  # The request is for a search, and does not merely offer one.
    query: str | None = None  # A side request's, which the gateway is to search for.
    function: str = ""  # The name under which the model is offered the gateway's search.


class OwnSearch(Struct, frozen=True):
    """Tells a conversion that the gateway can search the web, and how far it has come with this request."""

    user_agent: str = ""
    said: tuple[Message | Thought, ...] = ()  # The model's earlier turns, with their searches as state.
    is_spent: bool = False  # No further search is allowed.
    answer: Json | None = None  # To a side request, in the client's dialect.


class ToolChoice(Struct, frozen=True):
    """One tool is `required` with one name; a subset is `auto` or `required` with any number."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] | None = None
    allow_parallel: bool = True
    path: str = "tool_choice"
    parallel_path: str = "parallel_tool_calls"
    extra: Json | None = None
    passthrough: Json | None = None  # the client's own fields, for a choice that no other dialect has


AUTO = ToolChoice()


class OutputFormat(Struct):
    """JSON output, to a schema if there is one."""

    path: str
    schema: Json | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    enforceable: bool = True  # if not, it can only be asked for in words

    def described_schema(self) -> Json | None:
        """For dialects with no field beside the schema to describe it."""
        if self.schema is None or not self.description:
            return self.schema
        return self.schema | {
            "description": f"{self.description} {self.schema.get('description', '')}".strip()
        }


class Setting(Struct):
    """A sampling option's value, and where the client gave it."""

    value: Any
    path: str


class Request(Struct, kw_only=True):
    """The neutral request, which every dialect is read into and written from."""

    same_dialect: bool  # the upstream speaks the client's dialect
    model: str = ""
    asked_model: str | None = None  # The body's own, which may have been overridden.
    stream: bool = False
    history: list[Entry] = []  # as the client sent it
    turns: list[Turn] = []  # as repair left it
    tools: list[Tool] = []
    choice: ToolChoice = AUTO
    output: OutputFormat | None = None
    settings: dict[str, Setting] = {}  # by the names in `settings.py`
    extra: Json = {}
    echo: Json = {}
    cache: Json | None = None
    cache_prompt: bool = False
    drops_unsigned: bool = False  # the client may not return reasoning that has no opaque state
    forbids_storing: bool = False
    continues_state: bool = False  # It goes on from a history that the provider has stored.
    choices: int = 1
    hosted_tools: int = 0
    search: WebTool | None = None
    tools_at: list[int] = []  # for the last tools, which the history declares: their places in it
    withdrawn: Set[ToolRef] = frozenset()  # The tools that the history has taken away.
    # What the history has changed since the request's own options: settings, and the format as `output`.
    updates: dict[str, Setting] | None = None
    may_truncate: bool = False  # The oldest turns are to be left out if the history does not fit.
    most_tokens: int | None = None  # the highest token cap that the upstream takes
    prefill: bool = False  # the last turn is a cut answer, to be continued
    cached: CachedTurns | None = None  # It is in the history too.
    memo: dict[str, Any] | None = None  # For `remembered`. The requests of a cached conversation share it.

    def remembered(self, name: str, inputs: Sequence[Struct], work: Callable[[Notes], T], notes: Notes) -> T:
        """The result of `work`, which depends only on the `inputs` as they now are, and makes notes."""
        if self.memo is None:
            return work(notes)
        result: T
        old_inputs, result, own_notes = self.memo.get(name, (None, None, None))
        if old_inputs != inputs:
            own_notes = Notes()
            _, result, _ = self.memo[name] = [*map(replace, inputs)], work(own_notes), own_notes
        if own_notes.items:
            notes.repeat(own_notes)
        return result

    def need_whole_history(self) -> None:
        """For a step that cannot work with `CachedTurns`."""
        if self.cached is not None:
            raise NeedsWholeHistory
