"""Everything about one dialect, in one record."""

from collections.abc import Callable, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from msgspec import Struct

import streamfsm.dialects.openai_api as openai_api
from streamfsm.core.failure import Failure
from streamfsm.core.jsontext import Json

if TYPE_CHECKING:
    from streamfsm.machine.reader import Reader
    from streamfsm.machine.writer import Writer
    from streamfsm.profiles import Form, Profile
    from streamfsm.request.decoding import FastDecoder
    from streamfsm.request.fields import Fields
    from streamfsm.request.model import Request, Tool, ToolChoice, WebTool
    from streamfsm.request.names import NamingRules
    from streamfsm.request.notes import Notes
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
    reader: "type[Reader]"
    writer: "type[Writer]"
    shape: "Shape"  # the keys of its delta frames
    think_tags: bool = False  # its providers may leave reasoning in the text


def _type_of(tool: Any) -> str:
    return str(tool.get("type") or "") if isinstance(tool, dict) else ""


class RequestSide(Struct, frozen=True, kw_only=True):
    history: str  # the body's key for the conversation
    prefills: bool = False  # a last assistant turn is the start of the answer
    fields: "type[Fields]"
    read_conversation: "Callable[[Fields, Request], None]"
    read_options: "Callable[[Fields, Request], None]"
    read_choice: "Callable[[Fields], ToolChoice]"

    naming: "Callable[[Profile], NamingRules]"
    choice_forms: "Callable[[Profile], Set[Form]]"
    write_choice: "Callable[[ToolChoice, list[Tool], Profile], Json]"
    write_conversation: "Callable[[Request, Profile, Notes], Json]"
    write_options: "Callable[[Request, Json, Profile, Notes], Json]"
    finish: "Callable[[Request, Json, Profile, Notes], None]"
    path: "Callable[[Request], str]"
    cap_paths: tuple[str, ...] = ()  # Where its body may have the token cap, with dots. The first one counts.
    stop_path: str = ""  # The same for stop sequences, if it has them.
    # A pattern for the kinds of tool that the client runs, or that only read the web.
    harmless_tools: str = ""
    tool_kind: Callable[[Any], str] = _type_of
    effect_fields: tuple[str, ...] = ()  # Fields with which the provider runs tools or changes its state.

    # The rest is what only some dialects have.
    decode: "FastDecoder | None" = None  # used when the upstream is of another dialect
    lists_settings: bool = False  # Its providers differ in their settings, so a profile lists them.
    writes_raw: bool = False  # it takes a `Result` that is still JSON
    schemas: "SchemaRules | None" = None
    stores_answers: bool = False  # A later request can go on from one of its answers, by that answer's id.
    counts_prompt: bool = False  # its answers open with the prompt's size
    takes_marks: "Callable[[Profile], bool] | None" = None  # `cache_control`
    continues: "Callable[[Profile], bool] | None" = None  # whether the profile's prefill works on this route
    # For a client of the same dialect: where its body has what may have to be written again, with dots.
    effort_paths: tuple[str, ...] = ()
    format_paths: tuple[str, ...] = ()
    refuses_effort: "Callable[[Json, Profile], bool] | None" = None  # in the form that the body has it
    write_effort: "Callable[[Request, Json, Profile, Notes], Json] | None" = None
    # Side requests: the fields that make this upstream search, if any, and the answer where none does.
    write_search: "Callable[[WebTool, Profile, Notes], Json] | None" = None
    no_search: "Callable[[str], Json] | None" = None


class ErrorBody(Protocol):
    def __call__(self, failure: Failure, param: str | None = None) -> dict[str, Any]: ...


class Dialect(Struct, frozen=True, kw_only=True):
    """The two sides are imported on first use, so a process pays only for what it speaks."""

    name: str
    wire: Wire
    mark: bytes  # a pattern for what only its events and answers hold, to tell its files
    error_body: ErrorBody
    model_entry: Callable[[str, int | None], Json] = openai_api.model_entry  # From a name and a window.
    model_list: Callable[[list[Json]], Json] = openai_api.model_list
    token_count: Callable[[int], Json] | None = None  # The answer of its route for token counts.
    # The path and the body that ask an upstream for that count, given a client's body and the model.
    count_request: Callable[[Json, str | None], tuple[str, Json]] | None = None
    streams: Callable[[], StreamSide]
    requests: Callable[[], RequestSide]
