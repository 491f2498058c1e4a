"""The neutral request, written for a Chat Completions endpoint as its profile describes it."""

from functools import partial
from typing import Any

from msgspec import Raw

import streamfsm.dialects.chat.tool_choice as tool_choice
from streamfsm.core.jsontext import Json, encoded_items, merged
from streamfsm.dialects.chat.request_messages import MessageWriter
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.profiles import Profile
from streamfsm.request.content import (
    json_instruction,
    mentions_json,
    merge,
    note_json_asked,
    with_breakpoint,
    with_cache_control,
    without_none,
)
from streamfsm.request.model import CachedTurns, NeedsWholeHistory, OutputFormat, Request, Tool, Turn, WebTool
from streamfsm.request.names import NamingRules
from streamfsm.request.notes import Notes
from streamfsm.request.schemas import SchemaRules, object_schema
from streamfsm.request.settings import take, take_effort

_CALL_IDS = {"any": r"(?s).{1,40}", "unlimited": r"(?s).+", "nine_alphanumerics": r"[A-Za-z0-9]{9}"}
_SPELLINGS = {
    name: NamingRules(r"[A-Za-z0-9_-]{1,64}", ids, keeps_own_tools=False) for name, ids in _CALL_IDS.items()
}


def naming(profile: Profile) -> NamingRules:
    return _SPELLINGS[profile.call_ids]


def path(request: Request, profile: Profile) -> str:
    return "/chat/completions"


def write_conversation(request: Request, profile: Profile, notes: Notes) -> Json:
    body: Json = {"model": request.model} if request.model else {}
    body["messages"] = write_turns(request, profile, notes)
    if request.tools and (
        tools := request.remembered("tools", request.tools, partial(_tools, request, profile), notes)
    ):
        body["functions" if profile.legacy_functions else "tools"] = list(tools)
    if request.cache:
        body["cache_control"] = request.cache
    if request.same_dialect and (hosted := [tool.extra for tool in request.tools if tool.hosted]):
        body["tools"] = body.get("tools", []) + hosted
    return body


def _tools(request: Request, profile: Profile, notes: Notes) -> list[Any]:
    tools: list[Json] = []
    for tool in request.tools:
        if tool.hosted:
            continue
        function = _function(tool, profile, notes)
        if profile.legacy_functions:
            tools.append(function | (tool.extra or {}).get("function", {}))
            continue
        written: Json = {"type": "function", "function": function}
        if tool.extra:  # Only a Chat client's can reach a Chat upstream.
            written = merged(written, tool.extra)
        tools.append(with_cache_control(written, tool.cache) if tool.cache else written)
        if profile.cache_breakpoints:
            tools[-1].pop("cache_control", None)
    return [encoded_items(tools)] if tools and request.memo is not None else tools


def write_turns(request: Request, profile: Profile, notes: Notes) -> list[Any]:
    turns = request.turns
    if turns[0] is request.cached:  # `_instruct` may need the first message, and cached ones are JSON.
        raise NeedsWholeHistory
    if request.memo is None or request.output:  # Only a format leads to `_instruct`.
        return _messages(turns, request, profile, notes)
    place = [*map(type, turns)].index(CachedTurns)

    def write_opening(notes: Notes) -> Raw:
        return encoded_items(_messages(turns[:place], request, profile, notes))

    opening = request.remembered("opening", turns[:place], write_opening, notes)
    return [opening, *_messages(turns[place:], request, profile, notes)]


def _messages(turns: list[Turn], request: Request, profile: Profile, notes: Notes) -> list[Any]:
    messages = MessageWriter(request, profile, notes).write(turns)
    for message in messages if profile.cache_breakpoints else ():
        if type(message) is dict:  # The others are cached, and have been through this.
            _respell_marks(message)
    return messages


def write_options(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    options: Json = {}
    for name in (*profile.settings, "max_tokens") if request.settings else ():
        if name in request.settings:
            options[name] = take(request, name)
    if _tools_stop_thinking(request, profile):
        _stop_thinking(request, options, profile, notes)
    return options | _response_format(request, body, profile, notes) if request.output else options


def write_effort(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    fields: Json = {}
    wanted = request.settings["effort"].value
    if _force_stops_thinking(request, profile) or _tools_stop_thinking(request, profile):
        return fields
    if effort := take_effort(request, profile.efforts, notes):
        fields = _effort_field(effort, profile)
    if switch := profile.thinking_off if wanted == "none" else profile.thinking_on:
        take(request, "effort")
        merge(fields, switch)
    return fields


def write_search(search: WebTool, profile: Profile, notes: Notes) -> Json:
    return {} if search.fetches else profile.search_on


def finish(request: Request, body: Json, profile: Profile, notes: Notes) -> None:
    if request.same_dialect and request.output and request.output.schema is None:
        _ask_for_json(request, request.output, body["messages"], profile, notes)
    if request.same_dialect and _tools_stop_thinking(request, profile):
        _stop_thinking(request, body, profile, notes)
    if profile.max_tokens_field:
        for key in ("max_tokens", "max_completion_tokens"):
            if key in body:
                body[profile.max_tokens_field] = body.pop(key)
    if _force_stops_thinking(request, profile):
        notes.add(
            request.choice.path, "changed", "Thinking is off, since the upstream can't also force a call."
        )
        body.pop(profile.effort_field, None)
        merge(body, profile.thinking_off)
    if request.prefill and profile.prefill:
        merge(body["messages"][-1], profile.prefill.message)
        merge(body, profile.prefill.body)
        if not profile.prefill.with_thinking:
            merge(body, profile.thinking_off)
    if profile.cache_breakpoints:
        body.pop("cache_control", None)
    if request.forbids_storing and profile.stores_answers:
        body["store"] = False
    if request.stream:
        body["stream"] = True
    if request.stream and profile.stream_usage:
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    else:
        body.pop("stream_options", None)


def _force_stops_thinking(request: Request, profile: Profile) -> bool:
    return request.choice.mode == "required" and not profile.force_while_thinking


def _tools_stop_thinking(request: Request, profile: Profile) -> bool:
    """A model that cannot stop is sent as it is, and OpenAI's own error names the route that it needs."""
    return (
        not profile.tools_while_thinking
        and bool(request.tools)
        and "none" in (profile.model_efforts or ("none",))
    )


def _respell_marks(message: Json) -> None:
    """OpenAI takes a cache mark only on a message's part."""
    for call in message.get("tool_calls", ()):
        call.pop("cache_control", None)
    if isinstance(parts := message["content"], list):
        message["content"] = [with_breakpoint(part, part.pop("cache_control", None)) for part in parts]


def _stop_thinking(request: Request, body: Json, profile: Profile, notes: Notes) -> None:
    merge(body, _effort_field("none", profile))
    wanted = request.settings.pop("effort", None)
    message = (
        "Thinking is off: on Chat this model takes tools only without it. Its Responses route takes both."
    )
    if wanted is None:
        notes.add("", "defaulted", message)
    elif wanted.value != "none":
        notes.add(wanted.path, "changed", message)


def _effort_field(effort: str, profile: Profile) -> Json:
    *outer, key = profile.effort_field.split(".")
    field: Json = {key: effort}
    for name in reversed(outer):
        field = {name: field}
    return field


def _function(tool: Tool, profile: Profile, notes: Notes) -> Json:
    function: Json = {
        "name": tool.name,
        "description": tool.description,
        "parameters": object_schema(tool.parameters),
    }
    if not tool.description:
        del function["description"]
    if tool.strict and profile.strict_tools and not profile.legacy_functions:
        function["strict"] = True
    elif tool.strict:
        notes.add(tool.path, "changed", "The upstream does not enforce this tool's schema.")
    return function


def _response_format(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    output, messages = request.output, body["messages"]
    assert output is not None
    support = profile.structured_output if profile.format_with_tools or not request.tools else "prompt"
    if support == "json_schema_only" or (support == "json_schema" and output.schema is not None):
        form = without_none(
            name=output.name or "output",
            description=output.description,
            schema={"type": "object"} if output.schema is None else output.schema,
            strict=output.strict,
        )
        return {"response_format": {"type": "json_schema", "json_schema": form}}
    if output.schema is not None or support == "prompt":
        notes.add(output.path, "changed", "The format is asked for in the system prompt, but not enforced.")
        _instruct(json_instruction(output), messages, profile)
    else:
        _ask_for_json(request, output, messages, profile, notes)
    return {} if support == "prompt" else {"response_format": {"type": "json_object"}}


def _ask_for_json(
    request: Request, output: OutputFormat, messages: list[Json], profile: Profile, notes: Notes
) -> None:
    if not mentions_json(request):
        note_json_asked(output, notes)
        _instruct(json_instruction(output), messages, profile)


def _instruct(line: str, messages: list[Json], profile: Profile) -> None:
    first = messages[0]
    if first["role"] != profile.system_role:
        messages.insert(0, {"role": profile.system_role, "content": line})
    elif isinstance(first["content"], str):
        first["content"] += f"\n\n{line}"
    else:
        first["content"].append({"type": "text", "text": line})


WRITER = RequestWriter(
    naming=naming,
    choice_forms=tool_choice.forms,
    write_choice=tool_choice.write,
    write_conversation=write_conversation,
    write_options=write_options,
    finish=finish,
    path=path,
    cap_paths=("max_completion_tokens", "max_tokens"),
    stop_path="stop",
    harmless_tools=r"|custom|(\w+:)?(web|browser)_search\w*",
    lists_settings=True,
    writes_raw=True,
    write_turns=write_turns,
    schemas=SchemaRules("common"),
    takes_marks=lambda profile: profile.cache_marks or profile.cache_breakpoints,
    continues=lambda profile: True,
    effort_paths=("reasoning_effort",),
    format_paths=("response_format",),
    write_effort=write_effort,
    write_search=write_search,
)
