"""The functions that convert this dialect's requests."""

from streamfsm.dialects.dialect import RequestSide
from streamfsm.dialects.responses import (
    request_plain,
    request_reader,
    request_tools,
    request_writer,
    tool_choice,
)
from streamfsm.request.fields import Fields
from streamfsm.request.schemas import SchemaRules

REQUEST_SIDE = RequestSide(
    history=request_reader.HISTORY,
    fields=Fields,
    decode=request_plain.decode_plain,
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
    cap_paths=("max_output_tokens",),
    harmless_tools=r"custom|namespace|apply_patch|(local_)?shell|computer\w*|(web|file|tool|x)_search\w*",
    tool_kind=request_tools.kind_of,
    effect_fields=("conversation", "background", "prompt"),
    stores_answers=True,
    schemas=SchemaRules("common"),
    effort_paths=("reasoning.effort",),
    write_effort=request_writer.write_effort,
    write_search=request_writer.write_search,
)
