"""The functions that convert this dialect's requests."""

from streamfsm.dialects.anthropic import request_reader, request_writer, tool_choice
from streamfsm.dialects.dialect import RequestSide
from streamfsm.request.continuing import needs_no_switch
from streamfsm.request.fields import Fields
from streamfsm.request.schemas import SchemaRules

REQUEST_SIDE = RequestSide(
    history=request_reader.HISTORY,
    prefills=True,
    fields=Fields,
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
    cap_paths=("max_tokens",),
    stop_path="stop_sequences",
    harmless_tools=r"|custom|(bash|text_editor|computer|memory|web_search|tool_search)_\w+",
    effect_fields=("mcp_servers", "container"),
    schemas=SchemaRules(strict_subset=True),
    counts_prompt=True,
    takes_marks=lambda profile: True,
    continues=needs_no_switch,
    effort_paths=("thinking", "output_config.effort"),
    format_paths=("output_format", "output_config.format"),
    refuses_effort=request_writer.refuses_effort,
    no_search=request_reader.no_search,
    write_effort=request_writer.write_effort,
    write_search=request_writer.write_search,
)
