"""A Chat Completions request, read into the neutral one."""

from typing import get_args

import streamfsm.dialects.chat.tool_choice as tool_choice
from streamfsm.core.context import ToolRef
from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json
from streamfsm.core.provider_state import ProviderState, decode_blob
from streamfsm.core.text import quoted
from streamfsm.dialects.dialect import RequestReader
from streamfsm.profiles import OptionalSetting
from streamfsm.request.content import (
    custom_arguments,
    data_url,
    file_media,
    media_at,
    with_cache_control,
    without_none,
)
from streamfsm.request.fields import Fields
from streamfsm.request.model import (
    Entry,
    HistoryCall,
    Media,
    Message,
    Part,
    Passthrough,
    Request,
    Result,
    Text,
    Thought,
    Tool,
)
from streamfsm.request.openai_common import custom_tool, read_output_format
from streamfsm.request.settings import read_settings, same_names

HISTORY = "messages"

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SETTINGS = {"effort": "reasoning_effort"} | same_names("max_tokens", *get_args(OptionalSetting))
_BODY_BOOKKEEPING = frozenset(
    ("store", "metadata", "user", "safety_identifier", "prompt_cache_options", "prompt_cache_retention")
)


def read_conversation(body: Fields, request: Request) -> None:
    request.cache = body.cache_mark()
    request.echo["legacy_functions"] = bool(body.data.get("functions") and not body.data.get("tools"))
    request.tools += [_read_function(function) for function in body.each("functions")]
    for tool in body.each("tools"):
        request.tools += _read_tool(tool)
    for message in body.each(HISTORY):
        request.history += _read_message(message)


def read_options(body: Fields, request: Request) -> None:
    if not request.model:
        raise ApiError("model", "This field is required.")
    read_settings(request, body, _SETTINGS)
    read_settings(request, body, {"max_tokens": "max_completion_tokens"})
    request.choices = body.choice_count("n")
    body.refuse_audio("modalities")
    request.forbids_storing = body.data.get("store") is False
    streaming = body.child("stream_options")
    request.echo["include_usage"] = bool(streaming.get("include_usage", bool))
    streaming.rest(("include_obfuscation",))
    form = body.child("response_format")
    kind = form.one_of("type", ("text", "json_object", "json_schema"), "text")
    request.output = read_output_format(kind, form.child("json_schema") if kind == "json_schema" else form)
    if kind == "json_schema":
        form.rest()
    body.rest(_BODY_BOOKKEEPING)


def _rest(fields: Fields, **inner: Json | None) -> Json | None:
    """What is left of an object, less what SDKs add to their echoes and strict endpoints refuse.

    `inner` is what is left of the objects that were taken from it.
    """
    for key in ("cache_control", "annotations", "index", "parsed", "parsed_arguments"):
        fields.data.pop(key, None)
    fields.data = {key: value for key, value in fields.data.items() if value is not None}
    nested = {key: value for key, value in inner.items() if value}
    return (fields.rest() or {}) | nested or None


def _read_tool(fields: Fields) -> list[Tool]:
    kind = fields.get("type", str) or "function"
    if kind == "function":
        tool = _read_function(fields.child("function"))
    elif kind == "custom":
        custom = fields.child("custom")
        ref = ToolRef(custom.need("name", str), kind="custom")
        tool = custom_tool(ref, custom, custom.child("format").child("grammar"))
    elif fields.context.same_dialect:
        return [
            Tool(
                ToolRef(kind),
                "",
                None,
                fields.path,
                extra={"type": kind} | (_rest(fields) or {}),
                hosted=True,
            )
        ]
    else:
        fields.lose_tool(kind)
        return []
    tool.cache = fields.cache_mark() or tool.cache
    tool.extra = _rest(fields, **tool.extra or {})
    return [tool]


def _read_function(function: Fields) -> Tool:
    ref, description = ToolRef(function.need("name", str)), function.get("description", str) or ""
    parameters, strict = function.get("parameters", dict), function.get("strict", bool)
    mark = function.cache_mark()
    extra = _rest(function)
    return Tool(
        ref, description, parameters, function.path, strict, extra and {"function": extra}, cache=mark
    )


def _read_message(message: Fields) -> list[Entry]:
    role = message.one_of("role", _ROLES)
    if role in ("tool", "function"):
        message.loose_output("content")
    parts = _read_parts(message)
    if (mark := message.cache_mark()) and parts and not isinstance(parts[-1], Passthrough):
        parts[-1].cache = mark
    if role == "assistant":
        return _read_assistant(message, parts)
    if role in ("tool", "function"):
        call_id, name = message.get("tool_call_id", str) or "", message.get("name", str) or ""
        if role == "tool" and name and message.context.same_dialect:
            message.data["name"] = name
        return [Result(call_id, parts, message.path, _rest(message), name=name)]
    return [Message("user" if role == "user" else "system", parts, message.path, _rest(message))]


def _read_assistant(message: Fields, parts: list[Part]) -> list[Entry]:
    if refusal := message.get("refusal", str):
        parts.append(Text(refusal))
    shown = without_none(
        reasoning_content=message.get("reasoning_content", str), reasoning=message.get("reasoning", str)
    )
    states = _read_details(message)
    if (content := message.free("extra_content")) is not None:
        states.append(ProviderState("chat", {"extra_content": content}))
    calls: list[Entry] = []
    for call in message.each("tool_calls"):
        if (content := call.free("extra_content")) is not None:
            states.append(ProviderState("chat", {"extra_content": content, "call": len(calls)}))
        kind = call.one_of("type", ("function", "custom"), "function")
        calls.append(_read_call(call, call.child(kind), kind))
    if (legacy := message.child("function_call")).data:
        calls.append(_read_call(legacy, legacy, "function"))

    items: list[Entry] = []
    if shown or states:
        text = next(iter(shown.values()), "") or "".join(state.text for state in states)
        items.append(Thought(text, states, message.path, shown if message.context.same_dialect else None))
    extra = _rest(message)
    if extra or not calls or any(part != Text("") for part in parts):
        items.append(Message("assistant", parts, message.path, extra))
    return items + calls


def _read_details(message: Fields) -> list[ProviderState]:
    """`reasoning_details`, in which a blob of ours may ride beside a provider's own entries."""
    states: list[ProviderState] = []
    own = []
    for detail in message.each("reasoning_details"):
        blob = detail.data.get("data")
        if isinstance(blob, str) and (
            detail.data.get("format") == "streamfsm" or decode_blob(blob) is not None
        ):
            states += (
                detail.states(blob, {})
                if decode_blob(blob) is not None
                else [ProviderState("", {"blob": blob})]
            )
        else:
            own.append(detail.whole())
    return [ProviderState("chat", {"reasoning_details": own}), *states] if own else states


def _read_call(call: Fields, inner: Fields, kind: str) -> HistoryCall:
    name = inner.need("name", str)
    if kind == "custom":
        tool, arguments = ToolRef(name, kind="custom"), custom_arguments(inner.get("input", str) or "")
    elif inner.holds("arguments", str):
        tool, arguments = ToolRef(name), inner.need("arguments", str)
    else:
        tool, arguments = ToolRef(name), inner.free_text("arguments")
    mark = call.cache_mark()
    call_id, own = call.get("id", str) or "", None if inner is call else _rest(inner)
    return HistoryCall(call_id, tool, arguments, call.path, _rest(call, function=own), mark)


def _read_parts(message: Fields) -> list[Part]:
    if message.holds("content", str):
        return [Text(message.need("content", str))]
    return [part for fields in message.each("content") for part in _read_part(fields)]


def _read_part(part: Fields) -> list[Part]:
    kind = part.need("type", str)
    mark = part.cache_mark()
    if kind in ("text", "refusal"):
        return [Text(part.need(kind, str), _rest(part), mark)]
    inner, own = part.data.get(kind), None
    if kind == "image_url":
        image = (
            Fields({"url": part.data.pop(kind)}, part.at(kind), part.context)
            if type(inner) is str
            else part.child(kind)
        )
        media = media_at(image.need("url", str), "image/*", part.path)
        media.detail = image.get("detail", str)
        own = _rest(image)
    elif kind == "input_audio" and not part.context.same_dialect:
        audio = part.child(kind)
        mime = f"audio/{audio.need('format', str)}"
        media = Media(data_url(mime, audio.need("data", str)), mime, part.path)
    elif kind == "file" and not part.context.same_dialect and type(inner) is dict and inner.get("file_data"):
        file = part.child(kind)
        media = file_media(file.need("file_data", str), file.get("filename", str), part.path)
    else:
        part.data = with_cache_control({"type": kind} | part.data, mark)
        if kind == "file":
            return [part.stored_file("file")]
        return [*part.untranslatable(f"a part of type {quoted(kind)}")]
    media.extra, media.cache = _rest(part, image_url=own), mark
    return [part.admit(media)]


READER = RequestReader(
    history=HISTORY,
    read_conversation=read_conversation,
    read_options=read_options,
    read_choice=tool_choice.read,
)
