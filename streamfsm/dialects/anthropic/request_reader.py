"""An Anthropic Messages request, read into the neutral one."""

import re
from hashlib import sha256
from typing import Any

from msgspec import Struct, ValidationError, convert

import streamfsm.dialects.anthropic.tool_choice as tool_choice
from streamfsm.core.context import ToolRef
from streamfsm.core.failure import NO_THREADS, ApiError
from streamfsm.core.jsontext import Json, holds_deeper, to_json
from streamfsm.core.limits import LARGEST_SIZE
from streamfsm.core.text import quoted
from streamfsm.dialects.anthropic.client_tools import as_function
from streamfsm.dialects.dialect import RequestReader
from streamfsm.request.content import data_url, media_at, replayed_thought
from streamfsm.request.fields import Fields, ReadContext, item_paths
from streamfsm.request.model import (
    Entry,
    HistoryCall,
    Media,
    Message,
    NeedsWholeHistory,
    OutputFormat,
    Part,
    Passthrough,
    Request,
    Result,
    Role,
    Setting,
    Text,
    Thought,
    Tool,
    WebTool,
)
from streamfsm.request.settings import read_budget, read_settings, same_names
from streamfsm.request.updates import add_tools, offer, read_update

HISTORY = "messages"

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_BLOCKS = ("image", "document", "search_result", "tool_reference")  # and text
_CHANGES = ("compaction", "tool_addition", "tool_removal")
_SETTINGS = same_names("max_tokens", "temperature", "top_p", "top_k", "seed") | {"stop": "stop_sequences"}
_BOOKKEEPING = frozenset(
    ("type", "cache_control", "citations", "caller", "defer_loading", "eager_input_streaming")
)
# Claude Code's first system line is meant for Anthropic's billing, and its changes would defeat any cache.
_BILLING_LINE = "x-anthropic-billing-header:"
_SESSION = re.compile(
    r'"session_id": ?"([^"]+)"|_session_([\w-]+)'
)  # in Claude Code's `user_id`, new and old


class _SentTool(Struct, forbid_unknown_fields=True, gc=False):
    """A plain function tool, as a client declares it."""

    name: str
    input_schema: dict  # type: ignore[type-arg]
    description: str = ""
    defer_loading: Any = None
    eager_input_streaming: Any = None


def read_conversation(body: Fields, request: Request) -> None:
    if body.data.get("thread"):
        reason = "No threads are stored: send the whole history in `messages`."
        raise ApiError("thread", reason, code=NO_THREADS)
    request.cache = body.cache_mark()
    system = _read_parts(body, "system")
    first = system[0] if system else None
    if isinstance(first, Text) and first.text.startswith(_BILLING_LINE) and not request.same_dialect:
        rest = first.text.partition("\n")[2].lstrip()
        system[:1] = [Text(rest, cache=first.cache)] if rest else []
    if system:
        request.history.append(Message("system", system, "system"))
    for index, tool in enumerate(body.get("tools", list) or ()):
        if not request.same_dialect and (plain := _plain_tool(tool, f"tools[{index}]")):
            request.tools.append(plain)
        else:
            request.tools += _read_tool(Fields(tool, f"tools[{index}]", body.context), request)
    read_history(body.get(HISTORY, list) or [], 0, body.context, request)


def read_history(messages: list[Any], first: int, context: ReadContext, request: Request) -> None:
    passing: list[Entry] = []  # System messages that last until the user's next one.
    cleared: set[int] = set()
    if request.cached is not None and not (context.history_goes_on or _has_users_turn(messages)):
        raise NeedsWholeHistory  # Cached system messages were cleared on the word that one follows.
    paths: list[str] = item_paths(HISTORY, first, len(messages))
    for index, sent in enumerate(messages):
        path = paths[index]
        if not (passing or request.same_dialect) and (items := _plain_message(sent, path, context)):
            request.history += items
            continue
        message = Fields(sent, path, context)
        is_passing = not request.same_dialect and message.data.pop("clear_at", None) == "next_user_message"
        if passing and message.data.get("role") == "user":
            cleared.update(map(id, passing))
            passing = []
        items = _read_message(message, request)
        request.history += items
        passing += items if is_passing else ()
    if context.history_goes_on:
        cleared.update(map(id, passing))
    if cleared:
        request.history = [item for item in request.history if id(item) not in cleared]


def _has_users_turn(messages: list[Any]) -> bool:
    for message in reversed(messages):  # noqa: SIM110
        if type(message) is dict and message.get("role") == "user":
            return True
    return False


def read_options(body: Fields, request: Request) -> None:
    if not request.model:
        raise ApiError("model", "This field is required.")
    read_settings(request, body, _SETTINGS)
    output, thinking = body.child("output_config"), body.child("thinking")
    read_settings(request, output, same_names("effort"))
    kind = thinking.get("type", str)
    request.echo["thinking"] = kind in ("enabled", "adaptive")
    if kind in ("disabled", "between_tools"):
        request.settings["effort"] = Setting("none", thinking.path)
    elif kind == "enabled":
        read_budget(request, thinking.need("budget_tokens", int), thinking.at("budget_tokens"))
    elif kind:
        request.settings.setdefault("effort", Setting("high", thinking.path))  # Anthropic's own default
    for form in (body.child("output_format"), output.child("format")):
        if form.data:
            request.output = OutputFormat(form.path, form.need("schema", dict))
            form.rest(_BOOKKEEPING)
    thinking.rest(("display",))
    output.rest()
    _read_session(body.data.get("metadata"), request)
    body.rest(("metadata",))


def _read_session(metadata: object, request: Request) -> None:
    """OpenAI's cache hits are erratic without a key for the conversation. The device's id stays here."""
    user = metadata.get("user_id") if isinstance(metadata, dict) else None
    if isinstance(user, str) and (session := _SESSION.search(user[:1024])):
        key = sha256((session[1] or session[2]).encode()).hexdigest()[:32]
        request.settings["prompt_cache_key"] = Setting(key, "metadata.user_id")


def _plain_tool(value: Any, path: str) -> Tool | None:
    """Agents send dozens of these with every request."""
    try:
        sent = convert(value, _SentTool)
    except ValidationError:
        return None
    return Tool(ToolRef(sent.name), sent.description, sent.input_schema, path)


def _plain_message(sent: Any, path: str, context: ReadContext) -> list[Entry] | None:
    """Nearly all of an agent's history: text, calls and results, with no field that needs a closer look."""
    if type(sent) is not dict or len(sent) != 2 or context.running:
        return None
    role, blocks = sent.get("role"), sent.get("content")
    if type(blocks) is not list or not (role == "assistant" or role == "user"):
        return None
    items: list[Entry] = []
    for index, block in enumerate(blocks):
        if type(block) is not dict or (item := _plain_block(block, role, path, index, context)) is None:
            return None
        if items and type(items[-1]) is Message and type(item) is not HistoryCall:
            return None  # Only a call ends a message's parts.
        items.append(item)
    return items


def _plain_block(block: Json, role: Role, path: str, index: int, context: ReadContext) -> Entry | None:
    kind, size = block.get("type"), len(block) - ("cache_control" in block and not context.takes_marks)
    if kind == "text":
        text = block.get("text")
        is_plain = (
            size == 2 and type(text) is str and not text.startswith("<")
        )  # It may be reasoning in tags.
        return Message(role, [Text(text)], path) if is_plain else None  # type: ignore[arg-type]
    path = f"{path}.content[{index}]"
    if kind == "tool_result":
        call_id, text, is_error = block.get("tool_use_id"), block.get("content"), block.get("is_error")
        if size == 3 + (type(is_error) is bool) and type(call_id) is str and type(text) is str and text:
            return Result(call_id, [Text(text)], path, None, bool(is_error))
    elif kind == "tool_use":
        call_id, name, arguments = block.get("id"), block.get("name"), block.get("input")
        is_plain = size == 4 and type(arguments) is dict
        is_plain = is_plain and not holds_deeper(arguments, min(context.limits.max_depth, LARGEST_SIZE))
        if is_plain and type(call_id) is str and type(name) is str:
            return HistoryCall(call_id, ToolRef(name), to_json(arguments), path)
    elif kind == "thinking":
        text = block.get("thinking")
        if size == 3 and block.get("signature") == "" and type(text) is str and text:
            return Thought(text, [], path)
    return None


def _read_tool(fields: Fields, request: Request) -> list[Tool]:
    sent = fields.snapshot()
    kind = fields.get("type", str) or "custom"
    if kind != "custom":
        name = fields.get("name", str) or fields.path
        if not request.same_dialect and (function := as_function(kind, name, fields.path)):
            function.cache = fields.cache_mark()
            fields.rest(_BOOKKEEPING)
            return [function]
        request.hosted_tools += 1
        if kind.startswith("web_search_"):
            domains = fields.strings("allowed_domains"), fields.strings("blocked_domains")
            request.search = WebTool(fields.path, False, *domains, fields.get("max_uses", int))
        fields.lose_tool(kind)
        return [Tool(ToolRef(name), "", None, fields.path, extra=sent, hosted=True)] if sent else []
    ref, description = ToolRef(fields.need("name", str)), fields.get("description", str) or ""
    tool = Tool(
        ref, description, fields.get("input_schema", dict), fields.path, fields.get("strict", bool), sent
    )
    tool.cache = fields.cache_mark()
    fields.rest(_BOOKKEEPING)
    return [tool]


def _read_message(message: Fields, request: Request) -> list[Entry]:
    role = _ROLES[message.one_of("role", _ROLES)]
    items: list[Entry] = []
    parts: list[Part] = []
    if message.holds("content", str):
        parts.append(Text(message.need("content", str)))
    for block in message.each("content"):
        kind = block.data.get("type")
        if kind == "thinking" and not (block.data.get("thinking") or block.data.get("signature")):
            continue  # Such a block only showed progress while a call was held.
        if kind in ("tool_use", "thinking", "redacted_thinking"):
            if parts:
                items.append(Message(role, parts, message.path))
                parts = []
            items.append(_read_call(block) if kind == "tool_use" else _read_thinking(block))
        elif kind == "tool_result":
            if (running := block.context.running) and str(block.data.get("tool_use_id")) in running:
                parts += block.untranslatable("a further result")
            else:
                items.append(_read_result(block))
        elif kind in _CHANGES and not request.same_dialect:
            items += _read_change(block, request)
        else:
            read = _read_part(block)
            is_foreign = role == "assistant" and not (parts or block.context.same_dialect)
            if is_foreign and (thought := replayed_thought(read, block.path)):
                items.append(thought)
            else:
                parts += read
    if role == "system" and not request.same_dialect:
        output = message.child("output_config")
        read_update(request, output, "effort")
        output.rest()
    extra = message.rest(_BOOKKEEPING) if message.data else None
    if extra and not parts and role != "assistant":
        items.append(Passthrough({"role": role} | extra))
    elif parts or extra or not (items or role == "system"):
        items.append(Message(role, parts, message.path, extra))
    return items


def _read_change(block: Fields, request: Request) -> list[Entry]:
    """A block that changes the tools, or that stands for all the conversation before it."""
    kind = block.one_of("type", _CHANGES)
    if kind != "compaction":
        _read_tool_change(kind, block, request)
        return []
    for change in block.each("tool_changes"):
        _read_tool_change(change.need("type", str), change, request)
    summary, mark = block.get("content", str), block.cache_mark()
    block.rest(("encrypted_content", "signature"))
    if not summary:  # The compaction failed, and the history stands.
        return []
    request.need_whole_history()
    request.history[:] = [item for item in request.history if type(item) is Message and item.role == "system"]
    return [
        Message("user", [Text(f"A summary of the conversation so far:\n\n{summary}", cache=mark)], block.path)
    ]


def _read_tool_change(kind: str, block: Fields, request: Request) -> None:
    tool = block.child("tool")
    form = tool.need("type", str)
    if form == "tool_definition" and kind == "tool_addition":
        tool.check_depth("definition")
        add_tools(_read_tool(tool.child("definition"), request), request)
    elif form == "tool_reference":
        offer([ToolRef(tool.need("name", str))], kind == "tool_addition", request)
    else:
        block.lose("hosted_tool", f"The upstream has no tool that {quoted(form)} could name.")
    block.rest(_BOOKKEEPING)


def _read_call(block: Fields) -> HistoryCall:
    call_id, tool = block.get("id", str) or "", ToolRef(block.need("name", str))
    arguments, mark = block.free_text("input"), block.cache_mark()
    return HistoryCall(call_id, tool, arguments, block.path, block.rest(_BOOKKEEPING), mark)


def _read_result(block: Fields) -> Result:
    call_id, is_error = block.need("tool_use_id", str), bool(block.get("is_error", bool))
    if not block.context.same_dialect:
        is_error |= block.get("status", str) == "failed"
    elif block.data.get("status") == "running":
        block.context.keep_running(call_id)
    loaded = () if block.context.same_dialect else _references(block)
    block.loose_output("content")
    parts, mark = _read_parts(block, "content"), block.cache_mark()
    return Result(call_id, parts, block.path, block.rest(_BOOKKEEPING), is_error, "", loaded, mark)


def _references(result: Fields) -> tuple[ToolRef, ...]:
    """The deferred tools that a search found. They are already among the request's tools."""
    content = result.data.get("content")
    blocks = [block for block in content if type(block) is dict] if type(content) is list else []
    names = [block.get("tool_name") for block in blocks if block.get("type") == "tool_reference"]
    return tuple(ToolRef(name) for name in names if type(name) is str)


def _read_thinking(block: Fields) -> Thought:
    if block.need("type", str) == "redacted_thinking":
        text, blob = "", block.get("data", str)
        states = block.states(blob, {"redacted": blob})
    else:
        text, blob = block.get("thinking", str) or "", block.get("signature", str)
        states = block.states(blob, {"signature": blob})
    return Thought(text, states, block.path, block.rest(_BOOKKEEPING))


def _read_parts(holder: Fields, key: str, kinds: tuple[str, ...] = _BLOCKS) -> list[Part]:
    if holder.holds(key, str):
        text = holder.need(key, str)
        return [Text(text)] if text else []
    return [part for block in holder.each(key) for part in _read_part(block, kinds)]


def _read_part(block: Fields, kinds: tuple[str, ...] = _BLOCKS) -> list[Part]:
    data = block.data
    if len(data) == 2 and data.get("type") == "text" and type(text := data.get("text")) is str:
        return [Text(text)]
    kind = block.need("type", str)
    if kind == "text":
        text, mark = block.need("text", str), block.cache_mark()
        return [Text(text, block.rest(_BOOKKEEPING), mark)]
    if kind == "image" and (omitted := block.omitted_image()):
        return [omitted]
    block.data["type"] = kind
    if kind == "image" and block.context.same_dialect:
        block.relabel(block.data.get("source"), "data", "media_type")
    if block.context.same_dialect or kind not in kinds:
        return [*block.untranslatable(f"a block of type {quoted(kind)}")]
    parts: list[Part]
    if kind == "tool_reference":
        block.need("tool_name", str)
        parts = []  # its result lists it
    elif kind == "search_result":
        heading = f"{block.get('title', str) or ''} ({block.get('source', str) or ''})"
        parts = [Text(heading), *_read_parts(block, "content", ())]
    else:
        source = block.child("source")
        parts = _read_source(block, source, "image/*" if kind == "image" else "application/pdf")
        source.rest(("media_type", "file_id"))
    if parts and not isinstance(parts[-1], Passthrough):
        parts[-1].cache = block.cache_mark()
    block.rest(_BOOKKEEPING)
    return parts


def _read_source(block: Fields, source: Fields, assumed_mime: str) -> list[Part]:
    title, preface = block.get("title", str), block.get("context", str)
    kind = source.need("type", str)
    about: list[Part] = [Text(preface)] if preface else []
    if kind in ("text", "content"):
        inner = () if assumed_mime == "image/*" else ("image",)  # so that blocks can't nest without end
        content = _read_parts(source, "data" if kind == "text" else "content", inner)
        return [Text(title), *about, *content] if title else about + content
    if kind == "base64":
        mime = source.need("media_type", str)
        return [*about, block.admit(Media(data_url(mime, source.need("data", str)), mime, block.path, title))]
    if kind == "url":
        media = media_at(source.need("url", str), assumed_mime, block.path)
        media.name = title
        return [*about, media]
    return [*about, block.stored_file("image" if assumed_mime == "image/*" else "file")]


READER = RequestReader(
    history=HISTORY,
    prefills=True,
    read_conversation=read_conversation,
    read_history=read_history,
    read_options=read_options,
    read_choice=tool_choice.read,
    counts_prompt=True,
    output_is_strict=True,
)
