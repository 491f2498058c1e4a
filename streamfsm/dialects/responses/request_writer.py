"""The neutral request, written for a Responses endpoint that is asked to store nothing."""

from streamfsm.request.content import (
    as_text,
    flagged,
    note_reasoning_dropped,
    present,
    stand_in,
    states_for,
    text_of,
)
from streamfsm.request.model import Json, Message, Native, Part, PastCall, Reply, Request, Text, Thought
from streamfsm.request.names import Spelling
from streamfsm.request.profile import Profile
from streamfsm.request.report import Report
from streamfsm.request.schemas import object_schema
from streamfsm.request.settings import clamp, same_names, take, write_settings

_SETTINGS = {"max_tokens": "max_output_tokens"} | same_names(
    "temperature", "top_p", "top_logprobs", "prompt_cache_key"
)
_LEAST_OUTPUT_TOKENS = 16


def spelling(profile: Profile) -> Spelling:
    return Spelling(r"[A-Za-z0-9_-]{1,64}", r"(?s).{1,64}")


def path(request: Request) -> str:
    return "/responses"


def write_conversation(request: Request, profile: Profile, report: Report) -> Json:
    items: list[Json] = []
    for turn in request.turns:
        if isinstance(turn, Reply):
            items += _reply(turn, report)
        else:
            items.append(turn.value if isinstance(turn, Native) else _message(turn, report))
    body = present(model=request.model or None, input=items)
    if request.tools and not request.native:
        body["tools"] = [
            present(
                type="function",
                name=tool.name,
                description=tool.description or None,
                parameters=object_schema(tool.parameters),
                strict=bool(tool.strict),  # Responses alone takes an absent flag for true
            )
            for tool in request.tools
        ]
    return body


def write_options(request: Request, body: Json, profile: Profile, report: Report) -> Json:
    clamp(request, "max_tokens", _LEAST_OUTPUT_TOKENS, float("inf"), report)
    options: Json = write_settings(request, _SETTINGS) | {
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if take(request, "logprobs"):
        options["include"].append("message.output_text.logprobs")
    if effort := take(request, "effort"):
        options["reasoning"] = present(effort=effort, summary=None if effort == "none" else "auto")
    text = write_settings(request, same_names("verbosity"))
    if (output := request.output) and output.schema is None:
        text["format"] = {"type": "json_object"}
    elif output:
        text["format"] = present(
            type="json_schema",
            name=output.name or "output",
            description=output.description,
            schema=output.schema,
            strict=bool(output.strict),
        )
    return options | ({"text": text} if text else {})


def finish(request: Request, body: Json, profile: Profile, report: Report) -> None:
    if request.stream:
        body["stream"] = True
    else:
        body.pop("stream_options", None)


def _message(message: Message, report: Report) -> Json:
    content: list[Json] | str
    if message.role != "assistant":
        content = [_part(part, report) for part in message.parts]
    elif message.extra:  # a Responses client's own
        content = [_part(part, report, "output_text") for part in message.parts]
    else:
        content = text_of(message.parts, report)
    return {"type": "message", "role": message.role, "content": content} | (message.extra or {})


def _part(part: Part, report: Report, text_type: str = "input_text") -> Json:
    if isinstance(part, Native):
        return part.value
    if isinstance(part, Text):
        return {"type": text_type, "text": part.text} | (part.extra or {})
    if part.is_image:
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.mime.startswith(("audio/", "video/")) or as_text(part) is not None:
        return {"type": text_type, "text": stand_in(part, report)}
    if part.base64 is None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.filename, "file_data": part.url}


def _reply(reply: Reply, report: Report) -> list[Json]:
    items: list[Json] = []
    for item in reply.in_speaking_order():
        if isinstance(item, Thought):
            items += _reasoning(item, report)
        elif isinstance(item, PastCall):
            written = item.extra or {"type": "function_call", "name": item.name, "arguments": item.arguments}
            if written["type"] == "function_call":
                written["arguments"] = item.arguments
            items.append(written | {"call_id": item.id})
        else:
            items.append(item.value if isinstance(item, Native) else _message(item, report))
    return items + [_output(call, report) for call in reply.calls]


def _reasoning(thought: Thought, report: Report) -> list[Json]:
    states = states_for("responses", thought, report)
    if thought.extra is not None and not thought.states:
        return [thought.extra]
    if not states and thought.text:
        note_reasoning_dropped(thought, report)
    items = []
    for state in states:
        text = state.text
        item = thought.extra or {
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": text}] if text else [],
        }
        items.append(
            item | present(id=state.data.get("id"), encrypted_content=state.data.get("encrypted_content"))
        )
    return items


def _output(call: PastCall, report: Report) -> Json:
    result = call.result
    kind = call.extra["type"] if call.extra else "function_call"
    written: Json
    if kind == "tool_search_call":
        written = {"type": "tool_search_output", "execution": "client", "status": "completed", "tools": []}
    else:
        parts = flagged(result)
        is_text = all(isinstance(part, Text) for part in parts)
        output = text_of(parts, report) if is_text else [_part(part, report) for part in parts]
        written = {"type": f"{kind}_output", "output": output}
    return written | (result.extra or {}) | {"call_id": call.id}
