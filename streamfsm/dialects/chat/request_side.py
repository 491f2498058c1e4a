"""The functions that convert this dialect's requests."""

from streamfsm.dialects.chat import request_reader, request_writer, tool_choice
from streamfsm.dialects.dialect import RequestSide
from streamfsm.request.fields import Fields
from streamfsm.request.schemas import SchemaRules

REQUEST_SIDE = RequestSide(
    history=request_reader.HISTORY,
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
    cap_paths=("max_completion_tokens", "max_tokens"),
    stop_path="stop",
    harmless_tools=r"|custom|(\w+:)?(web|browser)_search\w*",
    lists_settings=True,
    writes_raw=True,
    schemas=SchemaRules("common"),
    takes_marks=lambda profile: profile.cache_marks,
    continues=lambda profile: True,
    effort_paths=("reasoning_effort",),
    format_paths=("response_format",),
    write_effort=request_writer.write_effort,
    write_search=request_writer.write_search,
)
