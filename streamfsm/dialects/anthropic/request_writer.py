"""The neutral request, written for Anthropic's Messages endpoint."""

from streamfsm.dialects.anthropic.request_messages import write_messages
from streamfsm.request.content import present
from streamfsm.request.model import Json, Request, Tool
from streamfsm.request.names import Spelling
from streamfsm.request.profile import Profile
from streamfsm.request.report import Report
from streamfsm.request.schemas import object_schema
from streamfsm.request.settings import BUDGETS, clamp, same_names, take, take_effort, write_settings

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_THINKING = ("thinking", "redacted_thinking")
_LEAST_BUDGET = 1024
_CACHE = {"type": "ephemeral"}


def spelling(profile: Profile) -> Spelling:
    return Spelling(r"[A-Za-z0-9_-]{1,128}", r"[A-Za-z0-9_-]+")


def path(request: Request) -> str:
    return "/messages"


def write_conversation(request: Request, profile: Profile, report: Report) -> Json:
    tools = [tool.extra or _tool(tool) for tool in request.tools]
    return present(model=request.model or None, **write_messages(request, report), tools=tools or None)


def write_options(request: Request, body: Json, profile: Profile, report: Report) -> Json:
    options = write_settings(request, {"max_tokens": "max_tokens", "stop": "stop_sequences"})
    thinking = _thinking(request, body, options.get("max_tokens", _default_cap(profile)), profile, report)
    options |= thinking
    # The models that take an effort refuse sampling settings, and the older ones do while they think.
    if profile.thinking_budgets and thinking.get("thinking", {}).get("type") != "enabled":
        clamp(request, "temperature", 0, 1, report)
        first = "temperature" if "temperature" in request.settings else "top_p"  # never both
        options |= write_settings(request, same_names(first, "top_k"))
    if (output := request.output) and output.schema is None:
        report.note(output.path, "changed", "JSON is asked for in the system prompt, but not enforced.")
        body.setdefault("system", []).append({"type": "text", "text": "Answer with a JSON object alone."})
    elif output:
        options.setdefault("output_config", {})["format"] = {
            "type": "json_schema",
            "schema": output.described_schema(),
        }
    return options


def finish(request: Request, body: Json, profile: Profile, report: Report) -> None:
    if body.get("max_tokens") is None:
        body["max_tokens"] = _default_cap(profile)
        report.note("", "defaulted", f"The upstream needs a token cap, so it is {body['max_tokens']}.")
    if request.stream:
        body["stream"] = True
    if (
        request.cache_prompt and not request.native
    ):  # an Anthropic client places its own, and only four may be
        _place_breakpoints(body)


def _default_cap(profile: Profile) -> int:
    return min(profile.default_max_tokens, profile.max_output_tokens or profile.default_max_tokens)


def _tool(tool: Tool) -> Json:
    schema = object_schema(tool.parameters)
    return present(
        name=tool.name, description=tool.description or None, input_schema=schema, strict=tool.strict or None
    )


def _thinking(request: Request, body: Json, cap: int, profile: Profile, report: Report) -> Json:
    wanted = request.settings.get("effort")
    if wanted is None:
        return {}
    obstacle = None
    if request.choice.mode == "required":
        obstacle = "a call is forced"
    elif profile.thinking_budgets and cap <= _LEAST_BUDGET:
        obstacle = "the token cap leaves no room for it"
    elif profile.thinking_budgets and _loop_began_unthinking(body["messages"]):
        obstacle = "the calls being answered were made without it"
    if obstacle or wanted.value == "none":
        if take(request, "effort") != "none":
            report.note(wanted.path, "changed", f"Thinking is off, since {obstacle}.")
        return {"thinking": {"type": "disabled"}}
    if not profile.thinking_budgets:
        effort = take_effort(request, _EFFORTS, report)
        return {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": effort},
        }
    by_effort = BUDGETS[take(request, "effort")]
    budget = min(take(request, "budget") or by_effort, cap * 3 // 4)  # the cap counts the answer too
    return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _LEAST_BUDGET)}}


def _loop_began_unthinking(messages: list[Json]) -> bool:
    """With a budget, the assistant turn that opened the current run of calls must begin with thinking."""
    opener = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            opener = message
        elif message["content"][0]["type"] != "tool_result":
            break
    return opener is not None and opener["content"][0]["type"] not in _THINKING


def _place_breakpoints(body: Json) -> None:
    """After the tools, after the system prompt, and where this request and the one before it ended."""
    by_user = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in (body.get("tools"), body.get("system"), *by_user[-2:]):
        if blocks:
            blocks[-1]["cache_control"] = dict(_CACHE)
