"""The neutral request, written for a Responses endpoint that is asked to store nothing."""

import streamfsm.dialects.responses.request_tools as request_tools
import streamfsm.dialects.responses.tool_choice as tool_choice
from streamfsm.core.jsontext import Json
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.profiles import Profile
from streamfsm.request.content import (
    as_text,
    json_instruction,
    mentions_json,
    note_json_asked,
    note_reasoning_dropped,
    stand_in,
    states_for,
    text_of,
    with_breakpoint,
    with_error_prefix,
    without_none,
)
from streamfsm.request.model import (
    HistoryCall,
    Message,
    Part,
    Passthrough,
    Reply,
    Request,
    Text,
    Thought,
    Tool,
    WebTool,
)
from streamfsm.request.names import NamingRules
from streamfsm.request.notes import Notes
from streamfsm.request.schemas import SchemaRules, object_schema
from streamfsm.request.settings import clamp, same_names, take, write_settings

_SETTINGS = {"max_tokens": "max_output_tokens"} | same_names(
    "temperature", "top_p", "top_logprobs", "prompt_cache_key"
)
_LEAST_OUTPUT_TOKENS = 16


def naming(profile: Profile) -> NamingRules:
    return NamingRules(
        r"[A-Za-z0-9_-]{1,64}",
        r"(?s).+" if profile.call_ids == "unlimited" else r"(?s).{1,64}",
        keeps_own_tools=profile.newer_forms,
    )


def path(request: Request, profile: Profile) -> str:
    return "/responses"


def write_conversation(request: Request, profile: Profile, notes: Notes) -> Json:
    items: list[Json] = []
    for turn in request.turns:
        if isinstance(turn, Reply):
            items += _reply(turn, profile, notes)
        elif isinstance(turn, Message):
            items.append(_message(turn, notes))
        elif isinstance(turn, Passthrough):
            items.append(turn.value)
    body = without_none(model=request.model or None, input=items or None)
    if request.tools and not (request.same_dialect and profile.newer_forms):
        body["tools"] = [_tool(tool) for tool in request.tools]
    elif request.search and request.search.function:  # The client's other tools pass as they came.
        others = [
            tool for tool in request.extra.get("tools", ()) if not tool["type"].startswith("web_search")
        ]
        body["tools"] = [_tool(tool) for tool in request.tools if tool.path == request.search.path] + others
    if request.cache and profile.cache_marks:
        body["cache_control"] = request.cache
    return body


def _tool(tool: Tool) -> Json:
    if tool.extra and tool.hosted:
        return tool.extra
    written = without_none(
        type="function",
        name=tool.name,
        description=tool.description or None,
        parameters=object_schema(tool.parameters),
        strict=None if tool.extra else bool(tool.strict),  # Responses alone takes an absent flag for true.
    )
    return written | (tool.extra or {}) | {"name": tool.name}


def write_options(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    clamp(request, "max_tokens", _LEAST_OUTPUT_TOKENS, float("inf"), notes)
    options: Json = write_settings(request, _SETTINGS) | {"store": False}
    if profile.model_efforts != ():  # a model that can't think refuses this
        options["include"] = ["reasoning.encrypted_content"]
    if take(request, "logprobs"):
        options.setdefault("include", []).append("message.output_text.logprobs")
    text = write_settings(request, same_names("verbosity"))
    if (output := request.output) and output.schema is None:
        text["format"] = {"type": "json_object"}
    elif output:
        text["format"] = without_none(
            type="json_schema",
            name=output.name or "output",
            description=output.description,
            schema=output.schema,
            strict=bool(output.strict),
        )
    return options | ({"text": text} if text else {})


def write_effort(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    effort = take(request, "effort")
    return {
        "reasoning": without_none(
            effort=effort, summary=None if effort == "none" or request.same_dialect else "auto"
        )
    }


def write_search(search: WebTool, profile: Profile, notes: Notes) -> Json:
    if search.fetches or not profile.web_search:
        return {}
    filters = without_none(allowed_domains=search.allowed_domains)
    search.allowed_domains = None
    return {"tools": [without_none(type="web_search", filters=filters or None)], "tool_choice": "required"}


def finish(request: Request, body: Json, profile: Profile, notes: Notes) -> None:
    if (output := request.output) and output.schema is None and not mentions_json(request):
        note_json_asked(output, notes)  # `instructions` would not count
        body["input"].insert(0, _message(Message("system", [Text(json_instruction(output))], ""), notes))
    if request.stream:
        body["stream"] = True
    else:
        body.pop("stream_options", None)


def _message(message: Message, notes: Notes) -> Json:
    content: list[Json] | str
    if message.role != "assistant":
        content = [_marked(part, notes) for part in message.parts]
    elif message.extra:  # a Responses client's own
        content = [_part(part, notes, "output_text") for part in message.parts]
    else:
        content = text_of(message.parts, notes)
    return {"type": "message", "role": message.role, "content": content} | (message.extra or {})


def _marked(part: Part, notes: Notes) -> Json:
    return with_breakpoint(_part(part, notes), None if isinstance(part, Passthrough) else part.cache)


def _part(part: Part, notes: Notes, text_type: str = "input_text") -> Json:
    if isinstance(part, Passthrough):
        return part.value
    if isinstance(part, Text):
        return {"type": text_type, "text": part.text} | (part.extra or {})
    if part.is_image:
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.mime.startswith(("audio/", "video/")) or as_text(part) is not None:
        return {"type": text_type, "text": stand_in(part, notes)}
    if part.base64 is None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.filename, "file_data": part.url}


def _reply(reply: Reply, profile: Profile, notes: Notes) -> list[Json]:
    items: list[Json] = []
    for item in reply.in_speaking_order("responses"):
        if isinstance(item, Thought):
            items += _reasoning(item, profile, notes)
        elif isinstance(item, HistoryCall):
            written = item.extra or {"type": "function_call", "name": item.name, "arguments": item.arguments}
            if written["type"] == "function_call":
                written |= {"name": item.name, "arguments": item.arguments}
            items.append(written | {"call_id": item.id})
        else:
            items.append(item.value if isinstance(item, Passthrough) else _message(item, notes))
    return items + [_output(call, notes) for call in reply.calls]


def _reasoning(thought: Thought, profile: Profile, notes: Notes) -> list[Json]:
    items: list[Json] = []
    for state in states_for("responses", thought, notes):
        summary = [{"type": "summary_text", "text": state.text}] if state.text else []
        # The client's own fields go once, or a blob of many states would multiply them.
        item = thought.extra if thought.extra and not items else {"type": "reasoning", "summary": summary}
        item |= without_none(id=state.data.get("id"), encrypted_content=state.data.get("encrypted_content"))
        if profile.plain_reasoning is False and item.get("content"):
            del item["content"]
            note_reasoning_dropped(thought, notes)
        items.append(item)
    if items:
        return items
    is_unsigned = not any(state.data for state in thought.states)
    is_stored = thought.extra is not None and "id" in thought.extra
    if thought.extra is not None and is_unsigned and (is_stored or profile.plain_reasoning is not False):
        return [thought.extra | {"encrypted_content": None} if thought.states else thought.extra]
    if thought.text and profile.plain_reasoning:
        return [
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": thought.text}],
            }
        ]
    if thought.text:
        note_reasoning_dropped(thought, notes)
    return []


def _output(call: HistoryCall, notes: Notes) -> Json:
    result = call.result
    kind = call.extra["type"] if call.extra else "function_call"
    written: Json
    if kind == "tool_search_call":
        written = {"type": "tool_search_output", "execution": "client", "status": "completed", "tools": []}
    else:
        parts = with_error_prefix(result)
        output: str | list[Json]
        if not (parts and result.cache) and all(type(p) is Text and not (p.extra or p.cache) for p in parts):
            output = text_of(parts, notes)
        else:
            output = [_marked(part, notes) for part in parts]
            output[-1] = with_breakpoint(output[-1], result.cache)
        written = {"type": f"{kind}_output", "output": output}
    return written | (result.extra or {}) | {"call_id": call.id}


WRITER = RequestWriter(
    naming=naming,
    choice_forms=tool_choice.forms,
    write_choice=tool_choice.write,
    write_conversation=write_conversation,
    write_options=write_options,
    finish=finish,
    path=path,
    cap_paths=("max_output_tokens",),
    harmless_tools=r"custom|namespace|apply_patch|(local_)?shell|computer\w*|(web|file|tool|x)_search\w*",
    tool_kind=request_tools.kind_of,
    effect_fields=("conversation", "background", "prompt"),
    stores_answers=True,
    schemas=SchemaRules("common"),
    takes_marks=lambda profile: profile.cache_marks or profile.cache_breakpoints,
    effort_paths=("reasoning.effort",),
    format_paths=("text.format",),
    write_effort=write_effort,
    write_search=write_search,
)
