"""A Responses request, read into the neutral one."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import to_builtins

import streamfsm.dialects.responses.request_plain as request_plain
import streamfsm.dialects.responses.tool_choice as tool_choice
from streamfsm.core.compaction import expand
from streamfsm.core.context import ToolRef
from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import to_json
from streamfsm.core.text import quoted
from streamfsm.dialects.dialect import RequestReader
from streamfsm.dialects.responses.events import in_container
from streamfsm.dialects.responses.names import ACTIONS
from streamfsm.dialects.responses.request_echo import echo
from streamfsm.dialects.responses.request_plain import ROLES, SentItem, read_plain
from streamfsm.dialects.responses.request_tools import SEARCH_TOOL, read_tool_changes, read_tools
from streamfsm.request.content import (
    custom_arguments,
    file_media,
    media_at,
    replayed_thought,
    without_none,
)
from streamfsm.request.fields import Fields, ReadContext, item_paths
from streamfsm.request.model import (
    HistoryCall,
    Message,
    Part,
    Passthrough,
    Request,
    Result,
    Setting,
    Text,
    Thought,
    Tool,
)
from streamfsm.request.openai_common import read_output_format
from streamfsm.request.settings import read_settings, same_names
from streamfsm.request.updates import add_tools, read_update, update_setting

HISTORY = "input"

_TEXT_KEYS = {
    "input_text": "text",
    "output_text": "text",
    "summary_text": "text",
    "text": "text",
    "refusal": "refusal",
    "encrypted_content": "encrypted_content",  # what one agent wrote to another: only OpenAI encrypts it
}
_SETTINGS = {"max_tokens": "max_output_tokens"} | same_names(
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "prompt_cache_key"),
    *("top_k", "seed", "stop"),  # These come in `extra_body`, for the providers that take them.
)
_NEED_A_STORE = {
    "previous_response_id": "No responses are stored: send the whole history in `input`.",
    "conversation": "No conversations are stored: send the whole history in `input`.",
    "background": "No responses are stored, so none can run in the background.",
}
_PROVIDERS_HISTORY = ("previous_response_id", "conversation", "prompt")
_RARE_OPTIONS = frozenset((*_NEED_A_STORE, "prompt", "truncation", "metadata", "safety_identifier"))
_EFFORT, _VERBOSITY = same_names("effort"), same_names("verbosity")
_OUR_ID = re.compile(r"[a-z]+_[0-9a-f]{24}_[0-9]+")
_FORMATS = ("text", "json_object", "json_schema")
_COMPACTIONS = ("compaction", "compaction_summary")
# These stand for history that only a Responses upstream can have, and an answer without it would be wrong.
_ONLY_ITS_OWN = dict.fromkeys(
    _COMPACTIONS,
    "This compaction item was written by another provider, and only that one can read it. "
    "Start a new conversation.",
) | {
    "item_reference": "This item is not stored here: send the item itself, as clients do with `store: false`."
}
_NOT_THE_MODELS = ("_output", "_response", "_update", "additional_tools", "agent_message", *_COMPACTIONS)
_ITEM_BOOKKEEPING = frozenset(
    ("type", "id", "status", "phase", "execution", "internal_chat_message_metadata_passthrough")
)
_OUTPUT_BOOKKEEPING = _ITEM_BOOKKEEPING | {"name", "namespace"}
_PART_BOOKKEEPING = frozenset(("annotations", "logprobs", "cache_control", "prompt_cache_breakpoint"))
_BODY_BOOKKEEPING = frozenset(
    (
        "store",
        "include",
        "stream_options",
        "client_metadata",
        "prompt_cache_options",
        "prompt_cache_retention",
        "cache_control",
        "user",
    )
)


def read_conversation(body: Fields, request: Request) -> None:
    data, history = body.data, request.history
    request.continues_state = body.context.stateful_upstream and any(map(data.get, _PROVIDERS_HISTORY))
    instructions = request.echo["instructions"] = body.get("instructions", str)
    if instructions and request.same_dialect:
        data["instructions"] = instructions
    elif instructions:
        history.append(Message("system", [Text(instructions)], "instructions"))
    if (tools := data.get("tools")) is not None:
        request.tools = read_tools(body)
        if tools and body.context.keeps_forms:
            data["tools"] = tools
    if body.context.takes_marks:
        request.cache = body.cache_mark()

    if type(data.get(HISTORY)) is str:
        history.append(Message("user", [Text(data.pop(HISTORY))], HISTORY))
    elif items := body.get(HISTORY, list):
        read_history(items, 0, body.context, request)


def read_history(items: list[Any], first: int, context: ReadContext, request: Request) -> None:
    history, translating = request.history, not request.same_dialect
    paths: list[str] = item_paths(HISTORY, first, len(items))
    if isinstance(items[0], SentItem):  # then all are
        for item, path in zip(items, paths, strict=True):
            if (entry := item.read(path)) is not None:
                history.append(entry)
            else:
                _read_item(Fields(to_builtins(item), path, context), request)
        return
    for index, item in _with_summaries(items, request):
        if translating and (entry := read_plain(item, paths[index])) is not None:
            history.append(entry)
        else:
            _read_item(Fields(item, paths[index], context), request)


def _with_summaries(items: list[Any], request: Request) -> Iterable[tuple[int, Any]]:
    for item in items:
        if type(item) is dict and item.get("type") in _COMPACTIONS:
            request.need_whole_history()  # A summary replaces what came before it.
            try:
                return expand(items)
            except ValueError as error:
                raise ApiError(HISTORY, str(error)) from None
    return enumerate(items)


def read_options(body: Fields, request: Request) -> None:
    data = body.data
    if not _RARE_OPTIONS.isdisjoint(data):
        _read_rare_options(body, request)
    if not (request.model or request.continues_state):
        raise ApiError("model", "This field is required.")
    if not data:
        return echo(request, None)
    # With this, Vercel's SDK returns only reasoning that has `encrypted_content`. Codex returns all.
    request.forbids_storing = data.get("store") is False
    request.drops_unsigned = request.forbids_storing and "client_metadata" not in data
    if body.get("store", bool):
        body.lose("dropped", "No responses are stored.", "store")
    read_settings(request, body, _SETTINGS)
    included = body.strings("include") if "include" in data else None
    if (included and "message.output_text.logprobs" in included) or "top_logprobs" in request.settings:
        request.settings["logprobs"] = Setting(True, "logprobs")
    summary = None
    if "reasoning" in data:
        reasoning = body.child("reasoning")
        read_settings(request, reasoning, _EFFORT)
        summary = reasoning.get("summary", str)
        reasoning.rest(("generate_summary", "context"))
    if "text" in data:
        text = body.child("text")
        read_settings(request, text, _VERBOSITY)
        form = text.child("format")
        request.output = read_output_format(form.one_of("type", _FORMATS, "text"), form)
        text.rest()
    echo(request, summary)
    body.rest(_BODY_BOOKKEEPING)


def _read_rare_options(body: Fields, request: Request) -> None:
    for key, reason in _NEED_A_STORE.items():
        value = body.data.pop(key, None)
        if value and not body.context.stateful_upstream:
            raise ApiError(key, reason)
        if value and key == "background":
            request.echo[key] = True
    if body.data.get("prompt") and not request.same_dialect:
        raise ApiError("prompt", "Only a Responses upstream can look up a stored prompt.")
    if body.get("truncation", str) == "auto":
        request.echo["truncation"], request.may_truncate = "auto", not request.same_dialect
    metadata = {key: value for key, value in (body.get("metadata", dict) or {}).items() if type(value) is str}
    request.echo |= {"metadata": metadata, "safety_identifier": body.get("safety_identifier", str)}


def _read_item(item: Fields, request: Request) -> None:
    is_reference = "id" in item.data and "role" not in item.data
    kind = item.data["type"] = item.get("type", str) or ("item_reference" if is_reference else "message")
    if request.continues_state:  # The start of this history is with the provider, so it cannot be repaired.
        request.history += item.untranslatable(kind)
        return
    has_our_id = request.same_dialect and (
        not item.context.stateful_upstream or _OUR_ID.fullmatch(str(item.data.get("id")))
    )
    if has_our_id and kind in ("message", "reasoning", "function_call", "custom_tool_call"):
        item.data.pop("id", None)  # The upstream would look it up in vain.
    _ITEM_READERS.get(kind, _read_other)(item, request)


def _read_parts(item: Fields, key: str) -> list[Part]:
    if item.holds(key, str):
        return [Text(item.need(key, str))]
    parts: list[Part] = []
    for part in item.each(key):
        kind = part.need("type", str)
        if kind in _TEXT_KEYS and (kind.endswith("_text") or not part.context.keeps_forms):
            mark = part.cache_mark() if part.context.takes_marks else None
            parts.append(Text(part.need(_TEXT_KEYS[kind], str), part.rest(_PART_BOOKKEEPING), mark))
        elif kind == "input_image" and (omitted := part.omitted_image()):
            parts.append(omitted)
        elif part.context.same_dialect:
            part.data["type"] = kind
            part.relabel(part.data, "image_url")
            parts += part.untranslatable(kind)
        else:
            parts += _read_media(part, kind)
    return parts


def _read_media(part: Fields, kind: str) -> list[Part]:
    if kind == "input_image" and (url := part.get("image_url", str)):
        media = media_at(url, "image/*", part.path)
    elif kind == "input_file" and (data := part.get("file_data", str)):
        media = file_media(data, part.get("filename", str), part.path)
    elif kind == "input_file" and (url := part.get("file_url", str)):
        media = media_at(url, "application/pdf", part.path)
        media.name = part.get("filename", str)
    elif part.data.get("file_id"):
        return [part.stored_file("image" if kind == "input_image" else "file")]
    else:
        return [*part.untranslatable(f"a part of type {quoted(kind)}")]
    media.detail, media.cache = part.get("detail", str), part.cache_mark()
    part.rest(_PART_BOOKKEEPING)
    return [part.admit(media)]


def _read_message(item: Fields, request: Request) -> None:
    role = item.one_of("role", ROLES)
    parts = _read_parts(item, "content")
    extra = item.rest(_ITEM_BOOKKEEPING)
    if request.same_dialect:
        extra = (extra or {}) | {"role": role}
    elif role == "assistant" and (thought := replayed_thought(parts, item.path)):
        request.history.append(thought)
        return
    request.history.append(Message(ROLES[role], parts, item.path, extra))


def _read_reasoning(item: Fields, request: Request) -> None:
    sent = item.snapshot()
    summary, content = ([_thought_of(part) for part in item.each(key)] for key in ("summary", "content"))
    blob = item.get("encrypted_content", str)
    states = item.states(blob, without_none(id=item.get("id", str), encrypted_content=blob))
    item.rest(_ITEM_BOOKKEEPING)
    request.history.append(Thought("".join(content) or "\n\n".join(summary), states, item.path, sent))


def _thought_of(part: Fields) -> str:
    text = part.get("text", str)
    part.rest(("type",))
    return text or ""


def _read_call(item: Fields, request: Request) -> None:
    sent, context = item.snapshot(), item.context
    kind, is_async = item.need("type", str), item.data.pop("async", None) is True
    if sent and is_async and context.keeps_forms:  # It may stay unanswered, and its result come late.
        context.keep_running(str(sent.get("call_id")))
        request.history.append(Passthrough(sent, by_assistant=True))
        return
    if not context.keeps_forms and (kind != "function_call" or item.data.get("namespace")):
        sent = None
    if (action := kind.removesuffix("_call")) in ACTIONS:
        tool, arguments = ToolRef(action, kind="action"), item.free_text(ACTIONS[action])
    elif kind == "custom_tool_call":
        tool = ToolRef(item.need("name", str), item.get("namespace", str), "custom")
        arguments = custom_arguments(item.get("input", str) or "")
    else:
        tool = (
            SEARCH_TOOL
            if kind == "tool_search_call"
            else ToolRef(item.need("name", str), item.get("namespace", str))
        )
        if item.holds("arguments", str):
            arguments = item.need("arguments", str)
        else:
            arguments = item.free_text("arguments")
    call_id = item.get("call_id", str) or ""
    request.history.append(HistoryCall(call_id, tool, arguments, item.path, sent, is_async=is_async))
    item.rest(_ITEM_BOOKKEEPING)


def _read_output(item: Fields, request: Request) -> None:
    if item.context.running and str(item.data.get("call_id")) in item.context.running:
        return _read_other(item, request)
    call_id, name = item.get("call_id", str) or "", item.data.get("name")
    item.loose_output("output")
    parts = _read_parts(item, "output")
    extra = item.rest(_OUTPUT_BOOKKEEPING)
    if extra and not item.context.keeps_forms:
        extra = {key: value for key, value in extra.items() if key not in ("type", "name", "namespace")}
    request.history.append(Result(call_id, parts, item.path, extra, name=name if type(name) is str else ""))


def _read_action(item: Fields, request: Request) -> None:
    if item.context.keeps_forms or in_container(item.data):
        return _read_other(item, request)
    item.data.pop("environment", None)
    _read_call(item, request)


def _read_action_output(item: Fields, request: Request) -> None:
    if item.context.keeps_forms:
        return _read_other(item, request)
    output, status = item.free("output"), item.get("status", str)
    text = output if isinstance(output, str) else to_json(output) if output else status or ""
    call_id = item.get("call_id", str) or ""
    request.history.append(Result(call_id, [Text(text)], item.path, is_error=status == "failed"))
    item.rest(_ITEM_BOOKKEEPING | {"max_output_length"})


def _read_search_call(item: Fields, request: Request) -> None:
    if item.data.get("execution") == "server":
        _read_other(item, request)
    else:
        _read_call(item, request)


def _read_search_output(item: Fields, request: Request) -> None:
    sent = item.snapshot() if item.context.keeps_forms else None
    if item.data.get("execution") == "server":
        request.history += item.untranslatable("a search that the provider ran", by_assistant=True)
        _declare(item, request)
        return
    found = _declare(item, request)
    parts: list[Part] = [] if found else [Text("No tools were found.")]
    loaded = tuple(tool.ref for tool in found)
    request.history.append(Result(item.get("call_id", str) or "", parts, item.path, sent, loaded=loaded))
    item.rest(_ITEM_BOOKKEEPING)


def _read_additional_tools(item: Fields, request: Request) -> None:
    if item.context.keeps_forms:
        _read_other(item, request)
    _declare(item, request)
    item.rest(_ITEM_BOOKKEEPING | {"role"})


def _declare(item: Fields, request: Request) -> list[Tool]:
    item.check_depth("tools")
    tools = read_tools(item)
    add_tools(tools, request)
    return tools


def _read_update(item: Fields, request: Request) -> None:
    if item.context.keeps_forms:
        _read_other(item, request)
    item.check_depth("tools")
    read_tool_changes(item.child("tools"), request)
    if item.context.keeps_forms:
        return
    reasoning, text = item.child("reasoning"), item.child("text")
    read_update(request, reasoning, "effort")
    if (form := text.child("format")).data:
        output = read_output_format(form.one_of("type", _FORMATS, "text"), form)
        update_setting(request, "output", Setting(output, form.path))
    reasoning.discard()
    text.discard()
    item.discard(_ITEM_BOOKKEEPING)


def _read_agent_message(item: Fields, request: Request) -> None:
    if item.context.keeps_forms:
        return _read_other(item, request)
    request.history.append(Message("user", _read_parts(item, "content"), item.path))
    item.rest(_ITEM_BOOKKEEPING | {"author", "recipient"})  # the text names both


def _refuse_compaction(item: Fields, request: Request) -> None:
    raise ApiError(
        item.path,
        "Remote compaction (`compaction_trigger`) is not supported. Codex compacts by itself when its "
        "provider has a name other than OpenAI or Azure.",
    )


def _read_other(item: Fields, request: Request) -> None:
    kind = item.data["type"]
    if kind in _ONLY_ITS_OWN and not request.same_dialect:
        raise ApiError(item.path, _ONLY_ITS_OWN[kind])
    by_assistant = not kind.endswith(_NOT_THE_MODELS)
    request.history += item.untranslatable(f"an item of type {quoted(kind)}", by_assistant)


_ITEM_READERS: dict[str, Callable[[Fields, Request], None]] = {
    "message": _read_message,
    "reasoning": _read_reasoning,
    "function_call": _read_call,
    "custom_tool_call": _read_call,
    "tool_search_call": _read_search_call,
    "function_call_output": _read_output,
    "custom_tool_call_output": _read_output,
    "tool_search_output": _read_search_output,
    **{f"{name}_call": _read_action for name in ACTIONS},
    **{f"{name}_call_output": _read_action_output for name in ACTIONS},
    "configuration_update": _read_update,
    "additional_tools": _read_additional_tools,
    "agent_message": _read_agent_message,
    "compaction_trigger": _refuse_compaction,
}


READER = RequestReader(
    history=HISTORY,
    decode=request_plain.decode_plain,
    read_conversation=read_conversation,
    read_history=read_history,
    varying_field="client_metadata",
    read_options=read_options,
    read_choice=tool_choice.read,
)
