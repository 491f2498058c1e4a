"""Everything about one dialect, in one record."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from msgspec import Struct

import streamfsm.dialects.openai_api as openai_api
from streamfsm.core.failure import Failure
from streamfsm.core.jsontext import Json
from streamfsm.core.names import DialectName

if TYPE_CHECKING:
    from streamfsm.machine.output import Citation
    from streamfsm.machine.reader import Reader
    from streamfsm.machine.writer import Writer
    from streamfsm.profiles import Form, Profile
    from streamfsm.request.decoding import FastDecoder
    from streamfsm.request.fields import Fields, ReadContext
    from streamfsm.request.model import Request, Tool, ToolChoice, WebTool
    from streamfsm.request.names import NamingRules
    from streamfsm.request.notes import Notes
    from streamfsm.request.own_search import Found, Page
    from streamfsm.request.schemas import SchemaRules
    from streamfsm.wire.fastpath import Shape


class Wire(NamedTuple):
    """How a dialect travels over HTTP."""

    base: str  # what a base URL ends in
    answer: str  # a pattern for the path after the base
    key_header: str
    key_prefix: str = ""
    token_count: str = ""  # a pattern for the token-count path, if there is one
    required_headers: Mapping[str, str] = {}
    kept_headers: tuple[str, ...] = ()  # passed on when client and upstream share the dialect


class StreamSide(Struct, frozen=True):
    """How one dialect's streams are read and written."""

    reader: "type[Reader]"
    writer: "type[Writer]"
    shape: "Shape"  # the keys of its delta frames
    think_tags: bool = False  # its providers may leave reasoning in the text


def _type_of(tool: Any) -> str:
    return str(tool.get("type") or "") if isinstance(tool, dict) else ""


class RequestReader(Struct, frozen=True, kw_only=True):
    """How a client's request in one dialect is read into the neutral request."""

    history: str  # The body's key for the conversation.
    read_conversation: "Callable[[Fields, Request], None]"
    read_options: "Callable[[Fields, Request], None]"
    read_choice: "Callable[[Fields], ToolChoice]"

    fields: "type[Fields] | None" = None  # A subclass, if its keys have more than one spelling.
    decode: "FastDecoder | None" = None  # It is used when the upstream is of another dialect.
    # For the prefix cache: the part of `read_conversation` that reads some items, given the first's index.
    read_history: "Callable[[list[Any], int, ReadContext, Request], None] | None" = None
    varying_field: str = ""  # An object that nothing reads, and that its agent writes last and ever anew.
    prefills: bool = False  # A last assistant turn is the start of the answer.
    counts_prompt: bool = False  # Its answers open with the prompt's size.
    output_is_strict: bool = False  # Its output schemas bind with no flag.


class RequestWriter(Struct, frozen=True, kw_only=True):
    """How the neutral request is written for an upstream of one dialect. Paths in a body have dots."""

    path: "Callable[[Request, Profile], str]"
    naming: "Callable[[Profile], NamingRules]"
    write_conversation: "Callable[[Request, Profile, Notes], Json]"
    write_options: "Callable[[Request, Json, Profile, Notes], Json]" = lambda *_: {}
    choice_forms: "Callable[[Profile], Set[Form]]" = lambda _: frozenset()
    write_choice: "Callable[[ToolChoice, list[Tool], Profile], Json]" = lambda *_: {}
    finish: "Callable[[Request, Json, Profile, Notes], None]" = lambda *_: None
    write_effort: "Callable[[Request, Json, Profile, Notes], Json] | None" = None
    write_search: "Callable[[WebTool, Profile, Notes], Json] | None" = None  # The fields that make it search.
    schemas: "SchemaRules | None" = None
    lists_settings: bool = False  # Its providers differ in their settings, so a profile lists them.
    writes_raw: bool = False  # It takes a `Result` that is still JSON.
    # For the prefix cache: the part of `write_conversation` that writes the turns. It takes `CachedTurns`.
    write_turns: "Callable[[Request, Profile, Notes], list[Any]] | None" = None
    takes_marks: "Callable[[Profile], bool] | None" = None  # Whether `cache_control` may be sent.
    has_strict_tools: bool = True
    places_marks: bool = False  # It has its own places for the marks of `cache_prompt`.
    output_is_strict: bool = False  # Its output schemas bind with no flag.
    continues: "Callable[[Profile], bool] | None" = None  # Whether the profile's prefill works on this route.

    # These tell what a finished body means.
    cap_paths: tuple[str, ...] = ()  # Where it may have the token cap. The first one counts.
    stop_path: str = ""  # Where it has stop sequences, if it can.
    harmless_tools: str = (
        ""  # A pattern for the kinds of tool that the client runs, or that only read the web.
    )
    tool_kind: Callable[[Any], str] = _type_of
    effect_fields: tuple[str, ...] = ()  # Fields with which the provider runs tools or changes its state.
    stores_answers: bool = False  # A later request can go on from one of its answers, by that answer's id.

    # These are for a client of the same dialect, whose own options may have to be written again.
    rewrites_tools: bool = True  # If not, its tools can only pass as they came.
    effort_paths: tuple[str, ...] = ()
    format_paths: tuple[str, ...] = ()
    refuses_effort: "Callable[[Json, Profile], bool] | None" = None  # In the form that the body has it.


class SearchForms(Struct, frozen=True, kw_only=True):
    """How a client of one dialect is told of a search that the gateway made."""

    items: "Callable[[Found, str], list[Json]]" = lambda *_: []  # Given what makes their ids unique.
    item_types: tuple[str, ...] = ()
    # Given the pages that were found, and the places where the answer links to them.
    citations: "Callable[[Sequence[Page], list[Citation]], list[Citation]]" = lambda _, linked: linked
    # These are for a side request. The first takes the user's text and the User-Agent.
    side_query: Callable[[str, str], str | None] = lambda *_: None
    answer: "Callable[[Found], Json] | None" = None


def on_first_use(name: str) -> Callable[[], Any]:
    """A function that imports `module:attribute` when it is first called."""
    module, _, attribute = name.partition(":")
    return cache(lambda: getattr(import_module(module), attribute))


class ErrorBody(Protocol):
    """A function that writes a failure as a dialect's error body."""

    def __call__(self, failure: Failure, param: str | None = None) -> dict[str, Any]: ...


class Dialect(Struct, frozen=True, kw_only=True):
    """One LLM API. Its parts are imported on first use, so a process pays only for what it speaks."""

    name: DialectName
    wire: Wire
    mark: bytes  # a pattern for what only its events and answers hold, to tell its files
    error_body: ErrorBody
    model_entry: Callable[[str, int | None], Json] = openai_api.model_entry  # From a name and a window.
    model_list: Callable[[list[Json]], Json] = openai_api.model_list
    token_count: Callable[[int], Json] | None = None  # The answer of its route for token counts.
    # The path and the body that ask an upstream for that count, given a client's body and the model.
    count_request: Callable[[Json, str | None], tuple[str, Json]] | None = None
    streams: Callable[[], StreamSide]
    request_reader: Callable[[], RequestReader]
    request_writer: Callable[[], RequestWriter]
    search_forms: Callable[[], SearchForms] = SearchForms
