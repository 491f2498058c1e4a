"""The functions that convert this dialect's requests."""

from streamfsm.dialects.dialect import RequestSide
from streamfsm.dialects.gemini import request_reader, request_writer, tool_choice
from streamfsm.dialects.gemini.request_fields import CamelFields
from streamfsm.request.continuing import needs_no_switch
from streamfsm.request.schemas import SchemaRules

REQUEST_SIDE = RequestSide(
    history=request_reader.HISTORY,
    fields=CamelFields,
    read_conversation=request_reader.read_conversation,
    read_options=request_reader.read_options,
    read_choice=tool_choice.read,
    naming=request_writer.naming,
    choice_forms=tool_choice.forms,
    write_choice=tool_choice.write,
    write_conversation=request_writer.write_conversation,
    write_options=request_writer.write_options,
    finish=request_writer.finish,
    path=request_writer.path,
    cap_paths=("generationConfig.maxOutputTokens",),
    stop_path="generationConfig.stopSequences",
    harmless_tools=r"((functiondeclarations|googlesearch\w*|filesearch|retrieval|computeruse) )*",
    tool_kind=request_writer.tool_kinds,
    schemas=SchemaRules(takes_its_own=True),
    continues=needs_no_switch,
    effort_paths=("generationConfig.thinkingConfig",),
    format_paths=tuple(f"generationConfig.response{name}" for name in ("MimeType", "Schema", "JsonSchema")),
    refuses_effort=request_writer.refuses_effort,
    no_search=request_reader.no_search,
    write_effort=request_writer.write_effort,
    write_search=request_writer.write_search,
)
