"""The neutral request, written for Anthropic's Messages endpoint."""

from urllib.parse import quote

import streamfsm.dialects.anthropic.tool_choice as tool_choice
from streamfsm.core.jsontext import Json
from streamfsm.dialects.anthropic.request_messages import write_messages
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.profiles import Profile
from streamfsm.request.content import json_instruction, with_cache_control, without_none
from streamfsm.request.continuing import needs_no_switch
from streamfsm.request.model import Request, Tool, WebTool
from streamfsm.request.names import NamingRules
from streamfsm.request.notes import Notes
from streamfsm.request.schemas import SchemaRules, object_schema
from streamfsm.request.settings import BUDGETS, clamp, same_names, take, take_effort, write_settings

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_THINKING = ("thinking", "redacted_thinking")
_LEAST_BUDGET = 1024
_MOST_MARKS = 4
_CACHE = {"type": "ephemeral"}


def naming(profile: Profile) -> NamingRules:
    return NamingRules(
        r"[A-Za-z0-9_-]{1,128}", r"(?s).+" if profile.call_ids == "unlimited" else r"[A-Za-z0-9_-]+"
    )


def path(request: Request, profile: Profile) -> str:
    if not profile.model_in_url:
        return "/messages"
    return (
        f"/models/{quote(request.model, safe='@')}:{'streamRawPredict' if request.stream else 'rawPredict'}"
    )


def write_conversation(request: Request, profile: Profile, notes: Notes) -> Json:
    tools = [tool.extra or _tool(tool) for tool in request.tools]
    messages = write_messages(request, profile, notes)
    model = None if profile.model_in_url else request.model
    return without_none(model=model or None, **messages, tools=tools or None, cache_control=request.cache)


def write_options(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    options = write_settings(request, {"max_tokens": "max_tokens", "stop": "stop_sequences"})
    # The newer models refuse sampling settings, and the older ones do while they think.
    thinks = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if (profile.thinking_budgets or profile.anthropic_sampling) and not thinks:
        clamp(request, "temperature", 0, 1, notes)
        first = "temperature" if "temperature" in request.settings else "top_p"  # never both
        options |= write_settings(request, same_names(first, "top_k"))
    if (output := request.output) and (output.schema is None or not output.enforceable):
        notes.add(output.path, "changed", "JSON is asked for in the system prompt, but not enforced.")
        ask = json_instruction(output) if output.schema else "Answer with a JSON object alone."
        body.setdefault("system", []).append({"type": "text", "text": ask})
    elif output:
        options["output_config"] = {"format": {"type": "json_schema", "schema": output.described_schema()}}
    return options


def refuses_effort(body: Json, profile: Profile) -> bool:
    """The older models know no adaptive thinking, and the newer ones no budget."""
    kind = (body.get("thinking") or {}).get("type")
    if profile.thinking_budgets:
        return kind in ("adaptive", "between_tools")
    return kind == "enabled" and profile.refuses_budgets


def write_effort(request: Request, body: Json, profile: Profile, notes: Notes) -> Json:
    wanted, asked_cap = request.settings["effort"], request.settings.get("max_tokens")
    cap = asked_cap.value if asked_cap else _default_cap(request, profile)
    obstacle = None
    if request.choice.mode == "required" and not _always_thinks(profile):
        obstacle = "a call is forced"
    elif profile.thinking_budgets and cap <= _LEAST_BUDGET:
        obstacle = "the token cap leaves no room for it"
    elif profile.thinking_budgets and _loop_began_unthinking(body["messages"]):
        obstacle = "the calls being answered were made without it"
    if obstacle or wanted.value == "none":
        if take(request, "effort") != "none":
            notes.add(wanted.path, "changed", f"Thinking is off, since {obstacle}.")
        return {"thinking": {"type": "disabled"}}
    if not profile.thinking_budgets:
        effort = take_effort(request, _EFFORTS, notes)
        return {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": effort},
        }
    by_effort = BUDGETS[take(request, "effort")]
    return _budget(take(request, "budget") or by_effort, cap)


def write_search(search: WebTool, profile: Profile, notes: Notes) -> Json:
    if search.fetches or not profile.web_search:
        return {}
    return {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}


def finish(request: Request, body: Json, profile: Profile, notes: Notes) -> None:
    if body.get("max_tokens") is None:
        body["max_tokens"] = _default_cap(request, profile)
        notes.add("", "defaulted", f"The upstream needs a token cap, so it is {body['max_tokens']}.")
    budget, cap = request.settings.get("budget"), body["max_tokens"]
    if request.same_dialect and budget and cap == request.most_tokens and budget.value >= cap:
        body |= _budget(budget.value, cap) if cap > _LEAST_BUDGET else {"thinking": {"type": "disabled"}}
        notes.add(budget.path, "changed", "The budget was cut to fit the lowered token cap.")
    if profile.between_tools and (body.get("thinking") or {}).get("type") == "disabled":
        body["thinking"] = {"type": "between_tools"}
        notes.add("", "changed", "This model can't stop thinking, so it thinks only between tools.")
    if any(map(str.isspace, stops := body.get("stop_sequences") or ())):
        body["stop_sequences"] = [stop for stop in stops if not stop.isspace()]
        notes.add("", "stop_applied", "The upstream refuses a blank stop sequence, so it is applied here.")
    if request.stream:
        body["stream"] = True
    if not request.same_dialect:  # an Anthropic client knows the rules for marks
        _limit_cache_marks(request, body, notes)


def _always_thinks(profile: Profile) -> bool:
    return bool(profile.model_efforts) and "none" not in (profile.model_efforts or ())


def _default_cap(request: Request, profile: Profile) -> int:
    return min(profile.default_max_tokens, request.most_tokens or profile.default_max_tokens)


def _budget(wanted: int, cap: int) -> Json:
    budget = min(wanted, cap * 3 // 4)  # the cap counts the answer too
    return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _LEAST_BUDGET)}}


def _tool(tool: Tool) -> Json:
    schema = object_schema(tool.parameters)
    written = without_none(
        name=tool.name, description=tool.description or None, input_schema=schema, strict=tool.strict or None
    )
    return with_cache_control(written, tool.cache)


def _loop_began_unthinking(messages: list[Json]) -> bool:
    """With a budget, the assistant turn that opened the current run of calls must begin with thinking."""
    opener = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            opener = message
        elif message["content"][0]["type"] != "tool_result":
            break
    return opener is not None and opener["content"][0]["type"] not in _THINKING


def _limit_cache_marks(request: Request, body: Json, notes: Notes) -> None:
    """The client's own marks stand, up to the number allowed. The later ones cover more."""
    blocks = [*body.get("tools", ()), *body.get("system", ())]
    for message in body["messages"]:
        for block in message["content"]:
            blocks += [*inner, block] if isinstance(inner := block.get("content"), list) else [block]
    with_marks = [block for block in (*blocks, body) if "cache_control" in block]
    for block in with_marks[:-_MOST_MARKS]:
        del block["cache_control"]
        notes.add_once("", "dropped", f"Only the last {_MOST_MARKS} cache marks are sent.")
    if request.cache_prompt and not with_marks:
        _place_breakpoints(body)


def _place_breakpoints(body: Json) -> None:
    """After the tools, after the system prompt, and where this request and the one before it ended."""
    by_user = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in (body.get("tools"), body.get("system"), *by_user[-2:]):
        if blocks:
            blocks[-1]["cache_control"] = dict(_CACHE)


WRITER = RequestWriter(
    naming=naming,
    choice_forms=tool_choice.forms,
    write_choice=tool_choice.write,
    write_conversation=write_conversation,
    write_options=write_options,
    finish=finish,
    path=path,
    cap_paths=("max_tokens",),
    stop_path="stop_sequences",
    harmless_tools=r"|custom|(bash|text_editor|computer|memory|web_search|tool_search)_\w+",
    effect_fields=("mcp_servers", "container"),
    schemas=SchemaRules(strict_subset=True),
    takes_marks=lambda profile: True,
    places_marks=True,
    output_is_strict=True,
    continues=needs_no_switch,
    effort_paths=("thinking", "output_config.effort"),
    format_paths=("output_format", "output_config.format"),
    refuses_effort=refuses_effort,
    write_effort=write_effort,
    write_search=write_search,
)
