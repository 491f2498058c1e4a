"""A Gemini `generateContent` request, read into the neutral one. Its model is in the URL, not here."""

from itertools import groupby
from typing import Any

import streamfsm.dialects.gemini.tool_choice as tool_choice
from streamfsm.core.context import ToolRef
from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json, holds_deeper, to_json
from streamfsm.core.limits import LARGEST_SIZE
from streamfsm.core.provider_state import ProviderState, decode_blob
from streamfsm.dialects.dialect import RequestReader
from streamfsm.dialects.gemini.request_fields import SETTINGS, CamelFields, read_schema
from streamfsm.request.content import PLACEHOLDER_SIGNATURE, data_url, without_none
from streamfsm.request.fields import Fields, ReadContext, item_paths
from streamfsm.request.model import (
    Entry,
    HistoryCall,
    Media,
    Message,
    OutputFormat,
    Part,
    Passthrough,
    Request,
    Result,
    Text,
    Thought,
    Tool,
    WebTool,
)
from streamfsm.request.settings import read_budget, read_settings

HISTORY = "contents"

_ROLES = ("user", "model", "function", "tool", "system")
_GOOGLES_OWN = ("gs://", "https://generativelanguage.googleapis.com/", "files/")
_WEB_TOOLS = {"googleSearch": False, "googleSearchRetrieval": False, "urlContext": True}  # True if it fetches


def read_conversation(body: Fields, request: Request) -> None:
    assert isinstance(body, CamelFields)
    if body.holds("systemInstruction", str):
        body.data["systemInstruction"] = {"parts": [{"text": body.data["systemInstruction"]}]}
    system = body.child("systemInstruction")
    if parts := [part for fields in system.listed("parts").each("parts") for part in _read_part(fields)]:
        system.data.pop("role", None)
        request.history.append(Message("system", parts, system.path, system.rest()))
    tools = body.listed("tools").data.get("tools")
    for group in body.each("tools"):
        _read_tools(group, request)
    if tools and request.same_dialect:
        body.data["tools"] = tools
    read_history(body.listed(HISTORY).get(HISTORY, list) or [], 0, body.context, request)


def read_history(contents: list[Any], first: int, context: ReadContext, request: Request) -> None:
    paths, start = item_paths(HISTORY, first, len(contents)), 0
    while start < len(contents):
        end = start + 1  # google-genai keeps each chunk of a streamed answer as a turn
        while end < len(contents) and _is_models(contents[start]) and _is_models(contents[end]):
            end += 1
        is_alone = end == start + 1 and not request.same_dialect
        if not (is_alone and (items := _plain_turn(contents[start], paths[start], context))):
            turns = [CamelFields(contents[at], paths[at], context) for at in range(start, end)]
            roles = [turn.one_of("role", _ROLES, "user") for turn in turns]
            items = _read_turn(roles[0], turns)
        request.history += items
        start = end


def read_options(body: Fields, request: Request) -> None:
    if body.data.get("cachedContent") and not request.same_dialect:
        raise ApiError("cachedContent", "Only a Gemini upstream can look up cached content.")
    if not request.model:
        body.lose("dropped", "No model is named: a Gemini client names it in the URL.", "model")
    config = body.child("generationConfig")
    if request.same_dialect and config.data:  # in one case, so that a cap can be found in it
        request.extra["generationConfig"] = dict(config.data)
    read_settings(request, config, SETTINGS)
    request.choices = config.choice_count("candidateCount")
    config.refuse_audio("responseModalities")
    if not request.same_dialect:
        _read_response_format(config)
    schema = read_schema(config, "responseJsonSchema", "responseSchema")
    mime = config.get("responseMimeType", str)
    if mime == "application/json" or (schema and mime is None):
        request.output = OutputFormat(config.at("responseMimeType"), schema)
    elif mime not in (None, "text/plain"):
        config.lose("dropped", "The upstream has no such output format.", "responseMimeType")

    thinking = config.child("thinkingConfig")
    request.echo["include_thoughts"] = bool(thinking.get("includeThoughts", bool))
    read_settings(request, thinking, {"effort": "thinkingLevel"})
    budget = thinking.get("thinkingBudget", int)
    if budget is not None and budget >= 0:  # -1 leaves it to the model
        read_budget(request, budget, thinking.at("thinkingBudget"))
    thinking.rest()
    config.rest()
    body.rest(("labels",))


def _read_response_format(config: Fields) -> None:
    """Vertex's newer spelling of the output's type and schema becomes the usual one."""
    assert isinstance(config, CamelFields)
    for form in config.listed("responseFormat").each("responseFormat"):
        text = form.child("text")
        mime = (text.get("mimeType", str) or "").lower().replace("_", "/")
        config.data |= without_none(
            responseMimeType=mime or None, responseJsonSchema=text.get("schema", dict)
        )
        text.rest()
        form.rest()


def _read_tools(group: CamelFields, request: Request) -> None:
    for declared in group.listed("functionDeclarations").each("functionDeclarations"):
        ref, description = ToolRef(declared.need("name", str)), declared.get("description", str) or ""
        parameters = read_schema(declared, "parametersJsonSchema", "parameters")
        request.tools.append(Tool(ref, description, parameters, declared.path))
        declared.rest()
    for kind, value in group.data.items():
        if value is not None:
            request.hosted_tools += 1
            if kind in _WEB_TOOLS:
                request.search = WebTool(group.at(kind), _WEB_TOOLS[kind])
            group.lose_tool(kind, kind)


def _is_models(content: Any) -> bool:
    return type(content) is dict and content.get("role") == "model"


def _plain_turn(content: Any, path: str, context: ReadContext) -> list[Entry]:
    """Nearly all of an agent's history: a text, calls and results. Empty if it needs a closer look."""
    if type(content) is not dict or len(content) != 2 or type(parts := content.get("parts")) is not list:
        return []
    if (role := content.get("role")) not in ("user", "model"):
        return []
    items: list[Entry] = []
    for index, part in enumerate(parts):
        if type(part) is not dict or len(part) != 1 + (part.get("thoughtSignature") == PLACEHOLDER_SIGNATURE):
            return []
        if type(text := part.get("text")) is str and text and not items:
            items.append(Message("user" if role == "user" else "assistant", [Text(text)], path))
        elif (item := _plain_function(part, f"{path}.parts[{index}]", context)) is not None:
            items.append(item)
        else:
            return []
    return items


def _plain_function(part: Json, path: str, context: ReadContext) -> Entry | None:
    is_call = "functionCall" in part
    sent = part.get("functionCall" if is_call else "functionResponse")
    if type(sent) is not dict or len(sent) != 2 + ("id" in sent):
        return None
    call_id, name, value = sent.get("id", ""), sent.get("name"), sent.get("args" if is_call else "response")
    if type(call_id) is not str or type(name) is not str or type(value) is not dict:
        return None
    if holds_deeper(value, min(context.limits.max_depth, LARGEST_SIZE)):
        return None
    if is_call:
        return HistoryCall(call_id, ToolRef(name), to_json(value), path)
    text = value.get("output") if len(value) == 1 else None
    return Result(call_id, [Text(text)], path, None, False, name) if type(text) is str else None


def _read_turn(role: str, contents: list[CamelFields]) -> list[Entry]:
    content = contents[0]
    items: list[Entry] = []
    thought, thinking = Thought("", [], content.path), []
    for part in (part for each in contents for part in each.listed("parts").each("parts")):
        thought.states += _take_signature(part)
        if part.data.get("functionCall") is not None:
            items.append(_read_call(part))
        elif part.data.get("functionResponse") is not None:
            items.append(_read_result(part))
        elif part.data.get("thought") and not part.context.same_dialect:
            thinking.append(part.get("text", str) or "")
        elif items and isinstance(items[-1], Message):
            items[-1].parts += _read_part(part)
        elif parts := [read for read in _read_part(part) if read != Text("")]:
            speaker = "assistant" if role == "model" else "system" if role == "system" else "user"
            items.append(Message(speaker, parts, content.path))  # type: ignore[arg-type]
    extra = {key: value for each in contents for key, value in (each.rest() or {}).items()}
    for item in items if role == "model" and not content.context.same_dialect else ():
        if isinstance(item, Message):
            item.parts = _joined(item.parts)
    thought.text = "".join(thinking) or "".join(state.text for state in thought.states)
    if thought.text or thought.states:
        items.insert(0, thought)
    if extra:
        said = next((item for item in items if isinstance(item, Message)), None)
        if said is not None:
            said.extra = extra
        else:
            items.append(
                Message("assistant", [], content.path, extra) if role == "model" else Passthrough(extra)
            )
    return items or [Message("user", [], content.path)]


def _joined(parts: list[Part]) -> list[Part]:
    """The model's neighbouring texts are pieces of one, cut anywhere."""
    joined: list[Part] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        pieces = list(run)
        text = "".join(part.text for part in pieces if isinstance(part, Text))
        joined += [Text(text)] if is_text else pieces
    return joined


def _take_signature(part: CamelFields) -> list[ProviderState]:
    """Gemini's own signature stays on its part if it is going back to Gemini."""
    signature = part.get("thoughtSignature", str)
    if signature and part.context.same_dialect and decode_blob(signature) is None:
        part.data["thoughtSignature"] = signature
        return []
    return [] if signature == PLACEHOLDER_SIGNATURE else part.states(signature, {"signature": signature})


def _read_call(part: CamelFields) -> HistoryCall:
    call = part.child("functionCall")
    call_id, tool = call.get("id", str) or "", ToolRef(call.need("name", str))
    arguments = call.free_text("args")
    return HistoryCall(
        call_id, tool, arguments, part.path, part.rest_with("functionCall", call, ("thought",))
    )


def _read_result(part: CamelFields) -> Result:
    answer = part.child("functionResponse")
    call_id, name, sent = answer.get("id", str) or "", answer.need("name", str), answer.snapshot()
    response = answer.free("response")
    is_error = isinstance(response, dict) and response.keys() == {"error"}
    if isinstance(response, dict) and (is_error or response.keys() == {"output"}):
        (response,) = response.values()
    parts: list[Part] = [Text(response if isinstance(response, str) else to_json(response or {}))]
    parts += [media for fields in answer.each("parts") for media in _read_media(fields)]
    answer.rest()
    if sent is None or any(isinstance(each, Text) for each in parts[1:]):  # an image was omitted
        part.discard()
        return Result(call_id, parts, part.path, None, is_error, name)
    return Result(call_id, parts, part.path, {"functionResponse": sent} | (part.rest() or {}), is_error, name)


def _read_part(part: CamelFields) -> list[Part]:
    if part.data.get("text") is not None:
        return [Text(part.need("text", str), part.rest(("thought",)))]
    if part.context.same_dialect and part.data:
        source = part.data.get("inlineData") or part.data.get("fileData")
        key = "mime_type" if isinstance(source, dict) and "mime_type" in source else "mimeType"
        part.relabel(source, "data", key)
        is_image = isinstance(source, dict) and str(source.get(key)).startswith("image/")
        return (
            [omitted]
            if is_image and (omitted := part.omitted_image())
            else [*part.untranslatable("this part")]
        )
    return _read_media(part)


def _read_media(part: CamelFields) -> list[Part]:
    inline, stored = part.child("inlineData"), part.child("fileData")
    parts: list[Media] = []
    if inline.data:
        mime = inline.need("mimeType", str)
        # Google's SDKs write the URL-safe alphabet, which no other provider reads.
        data = inline.need("data", str).replace("-", "+").replace("_", "/")
        parts.append(Media(data_url(mime, data), mime, part.path, inline.get("displayName", str)))
    elif stored.data:
        uri, mime = stored.need("fileUri", str), stored.get("mimeType", str) or "application/octet-stream"
        if uri.startswith(_GOOGLES_OWN) and not part.context.same_dialect:
            part.rest(("thought",))
            return [stored.stored_file("image" if mime.startswith("image/") else "file")]
        else:
            parts.append(Media(uri, mime, part.path, stored.get("displayName", str)))
    inline.rest()
    stored.rest()
    part.rest(("thought",))
    return [part.admit(media) for media in parts]


READER = RequestReader(
    history=HISTORY,
    fields=CamelFields,
    read_conversation=read_conversation,
    read_history=read_history,
    read_options=read_options,
    read_choice=tool_choice.read,
    output_is_strict=True,
)
