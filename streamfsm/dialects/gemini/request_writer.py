"""The neutral request, written for Gemini's `generateContent`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any
from urllib.parse import quote

import streamfsm.dialects.gemini.tool_choice as tool_choice
from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json, arguments_object, merged
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.dialects.gemini.request_fields import SETTINGS
from streamfsm.profiles import Profile
from streamfsm.request.content import (
    OPENING,
    PLACEHOLDER_SIGNATURE,
    alternate,
    note_late_system,
    note_reasoning_dropped,
    split_system,
    stand_in,
    states_for,
    text_of,
    without_none,
)
from streamfsm.request.continuing import needs_no_switch
from streamfsm.request.model import (
    HistoryCall,
    Media,
    Message,
    Part,
    Passthrough,
    Reply,
    Request,
    Text,
    Thought,
    Turn,
    WebTool,
)
from streamfsm.request.names import NamingRules
from streamfsm.request.notes import Notes
from streamfsm.request.schemas import SchemaRules, object_schema
from streamfsm.request.settings import BUDGETS, take, take_effort, write_settings

_LEVELS = ("low", "medium", "high")
_LARGEST_BUDGET = BUDGETS["xhigh"]  # that all models take
_SIGNATURE = "thoughtSignature"


def naming(profile: Profile) -> NamingRules:
    return NamingRules(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}", r"(?s).+")


def path(request: Request, profile: Profile) -> str:
    if not request.model:
        raise ApiError("model", "A Gemini upstream needs a model for its URL.")
    model = quote(request.model.removeprefix("models/"), safe="")  # a client's text must not steer the URL
    return f"/models/{model}:{'streamGenerateContent?alt=sse' if request.stream else 'generateContent'}"


def write_conversation(request: Request, profile: Profile, notes: Notes) -> Json:
    leading, turns = split_system(request.turns)
    joined = alternate(_turns(turns, request.same_dialect, notes), notes)
    body: Json = {
        "contents": [
            {"role": role, "parts": list(run), **extra}
            for role, parts, extra in joined
            # The newer models refuse any other part after a function's response in its turn.
            for _, run in groupby(parts or [{"text": OPENING}], lambda part: "functionResponse" in part)
        ]
    }
    if leading:
        body["systemInstruction"] = {
            "parts": [part for message in leading for part in _system_parts(message, notes)]
        } | (leading[0].extra or {})
    if request.tools and not request.same_dialect:
        declarations = []
        for tool in request.tools:
            if tool.strict:
                notes.add(tool.path, "changed", "The upstream does not enforce this tool's schema.")
            # Unlike `parameters`, this field takes JSON Schema as it is, `additionalProperties` and all.
            schema = object_schema(tool.parameters)
            declarations.append(
                without_none(
                    name=tool.name, description=tool.description or None, parametersJsonSchema=schema
                )
            )
        body["tools"] = [{"functionDeclarations": declarations}]
    return body


def _system_parts(message: Message, notes: Notes) -> list[Json]:
    if any(isinstance(part, Passthrough) or part.extra for part in message.parts):
        return _parts(message.parts, notes)
    return [{"text": text_of(message.parts, notes)}]


def write_options(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    config = write_settings(request, SETTINGS)
    if output := request.output:
        schema = output.described_schema()
        if schema:
            schema.pop("$schema", None)
        config |= without_none(responseMimeType="application/json", responseJsonSchema=schema)
    return {"generationConfig": config} if config else {}


def refuses_effort(body: Json, profile: Profile) -> bool:
    """The older models know no levels, and a few know no budgets."""
    thinking = (body.get("generationConfig") or {}).get("thinkingConfig") or {}
    if profile.refuses_budgets:
        return "thinkingBudget" in thinking or "thinking_budget" in thinking
    return profile.thinking_budgets and bool(thinking.get("thinkingLevel") or thinking.get("thinking_level"))


def write_effort(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    thinking: Json = {"includeThoughts": request.echo["include_thoughts"] if request.same_dialect else True}
    if request.settings["effort"].value == "none":
        thinking = {"thinkingBudget": BUDGETS[take(request, "effort")]}
    elif profile.thinking_budgets:
        by_effort = BUDGETS[take(request, "effort")]
        thinking["thinkingBudget"] = min(take(request, "budget") or by_effort, _LARGEST_BUDGET)
    else:
        levels = profile.model_efforts or _LEVELS
        thinking["thinkingLevel"] = str(take_effort(request, levels, notes)).upper()
    return {"generationConfig": {"thinkingConfig": thinking}}


def write_search(search: WebTool, profile: Profile, notes: Notes) -> Json:
    return {"tools": [{"googleSearch": {}}]}  # only Google speaks this dialect


def finish(request: Request, body: Json, profile: Profile, notes: Notes) -> None:
    """The model and the wish to stream are in the path, so nothing is left to add."""


def _turns(turns: list[Turn], same_dialect: bool, notes: Notes) -> Iterator[tuple[str, list[Json], Json]]:
    for turn in turns:
        if isinstance(turn, Reply):
            extras = (item.extra or {} for item in turn.items if isinstance(item, Message))
            yield (
                "model",
                _reply(turn, same_dialect, notes),
                {k: v for extra in extras for k, v in extra.items()},
            )
            yield "user", [_result(call, notes) for call in turn.calls], {}
            # Beside the responses rather than inside them, where only the newer models take media.
            media = [part for call in turn.calls if not call.result.extra for part in call.result.parts]
            yield "user", _parts([part for part in media if isinstance(part, Media)], notes), {}
        elif isinstance(turn, Message):
            if turn.role == "system":
                note_late_system(turn, notes)
            yield "user", _parts(turn.parts, notes), turn.extra or {}
        elif isinstance(turn, Passthrough):  # These are the fields of a turn that holds only results.
            yield "user", [], turn.value


def _reply(reply: Reply, same_dialect: bool, notes: Notes) -> list[Json]:
    parts: list[Json] = []
    calls: list[Json] = []
    for item in reply.items if same_dialect else reply.in_speaking_order(""):
        if isinstance(item, HistoryCall):
            call = without_none(id=_id(item), name=item.name, args=arguments_object(item.arguments))
            calls.append(merged({"functionCall": call}, item.extra or {}))
            parts.append(calls[-1])
        elif isinstance(item, Message):
            parts += _parts(item.parts, notes)
    last_text = [part for part in parts if "text" in part and _SIGNATURE not in part][-1:]
    for item in reply.items:
        if isinstance(item, Thought):
            _sign(item, parts, calls, last_text, notes)
    if calls and _SIGNATURE not in calls[0]:
        calls[0][_SIGNATURE] = PLACEHOLDER_SIGNATURE
        notes.add_once(
            reply.calls[0].path, "placeholder_signature", "Unsigned calls are given a placeholder."
        )
    return parts


def _sign(
    thought: Thought, parts: list[Json], calls: list[Json], last_text: list[Json], notes: Notes
) -> None:
    """Put each signature back on its call, or on the last text, or on an empty text of its own."""
    states = states_for("gemini", thought, notes)
    if thought.text and not states:
        note_reasoning_dropped(thought, notes)
    for state in states:
        position = state.data.get("call")
        if type(position) is int and 0 <= position < len(calls):
            signed = calls[position]
        elif last_text:
            signed = last_text.pop()
        else:
            parts.append(signed := {"text": ""})
        signed[_SIGNATURE] = state.data.get("signature")


def _id(call: HistoryCall) -> str | None:
    return None if call.had_no_id else call.id


def _result(call: HistoryCall, notes: Notes) -> Json:
    result = call.result
    text = text_of([part for part in result.parts if not isinstance(part, Media)], notes)
    content = {"functionResponse": {"response": {"error" if result.is_error else "output": text}}}
    written: Json = merged(
        {"functionResponse": without_none(id=_id(call), name=call.name)}, result.extra or content
    )
    return written


def _parts(parts: list[Part], notes: Notes) -> list[Json]:
    return [_part(part, notes) for part in parts if part != Text("")]


def _part(part: Part, notes: Notes) -> Json:
    if isinstance(part, Passthrough):
        return part.value
    if isinstance(part, Text):
        return {"text": part.text} | (part.extra or {})
    if part.base64 is not None:
        return {"inlineData": {"mimeType": part.mime, "data": part.base64}}
    if part.is_on_the_web:
        return {
            "fileData": without_none(
                mimeType=None if part.mime.endswith("/*") else part.mime, fileUri=part.url
            )
        }
    return {"text": stand_in(part, notes)}


def tool_kinds(group: Any) -> str:
    """The kinds in one entry of `tools`, each in lower case and with a space after it."""
    kinds = [kind for kind, value in group.items() if value is not None] if isinstance(group, dict) else []
    return "".join(f"{kind.replace('_', '').lower()} " for kind in kinds)


WRITER = RequestWriter(
    naming=naming,
    choice_forms=tool_choice.forms,
    write_choice=tool_choice.write,
    write_conversation=write_conversation,
    write_options=write_options,
    finish=finish,
    path=path,
    cap_paths=("generationConfig.maxOutputTokens",),
    stop_path="generationConfig.stopSequences",
    harmless_tools=r"((functiondeclarations|googlesearch\w*|filesearch|retrieval|computeruse) )*",
    tool_kind=tool_kinds,
    schemas=SchemaRules(takes_its_own=True),
    continues=needs_no_switch,
    has_strict_tools=False,
    output_is_strict=True,
    effort_paths=("generationConfig.thinkingConfig",),
    format_paths=tuple(f"generationConfig.response{name}" for name in ("MimeType", "Schema", "JsonSchema")),
    refuses_effort=refuses_effort,
    write_effort=write_effort,
    write_search=write_search,
    rewrites_tools=False,
)
