"""The neutral request, written for a Chat Completions endpoint as its profile describes it."""

from streamfsm.dialects.chat.request_messages import MessageWriter
from streamfsm.request.content import merge, present, to_json
from streamfsm.request.model import Json, OutputFormat, Request, Tool
from streamfsm.request.names import Spelling
from streamfsm.request.profile import Profile
from streamfsm.request.report import Report
from streamfsm.request.schemas import isolate_ref, object_schema, rewrite
from streamfsm.request.settings import same_names, take, take_effort, write_settings

_CALL_IDS = {"any": r"(?s).{1,40}", "unlimited": r"(?s).+", "nine_alphanumerics": r"[A-Za-z0-9]{9}"}


def spelling(profile: Profile) -> Spelling:
    return Spelling(r"[A-Za-z0-9_-]{1,64}", _CALL_IDS[profile.call_ids], keeps_own_tools=False)


def path(request: Request) -> str:
    return "/chat/completions"


def write_conversation(request: Request, profile: Profile, report: Report) -> Json:
    body = present(model=request.model or None, messages=MessageWriter(request, profile, report).write())
    functions = [_function(tool, profile, report) for tool in request.tools if not tool.hosted]
    if functions and profile.legacy_functions:
        body["functions"] = functions
    elif functions:
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    if hosted := [tool.extra for tool in request.tools if tool.hosted]:
        body["tools"] = body.get("tools", []) + hosted
    return body


def write_options(request: Request, body: Json, profile: Profile, report: Report) -> Json:
    options = write_settings(request, same_names(*profile.settings) | {"max_tokens": "max_tokens"})
    wanted = request.settings.get("effort")
    if wanted and not _force_stops_thinking(request, profile):
        effort: Json | str | None = take_effort(request, profile.efforts, report)
        if effort:
            for key in reversed(profile.effort_field.split(".")):
                effort = {key: effort}
            merge(options, effort)  # type: ignore[arg-type]
        if switch := profile.thinking_off if wanted.value == "none" else profile.thinking_on:
            take(request, "effort")
            merge(options, switch)
    if request.output:
        options |= _response_format(request.output, body["messages"], profile, report)
    return options


def finish(request: Request, body: Json, profile: Profile, report: Report) -> None:
    body.pop("cache_control", None)
    if profile.max_tokens_field:
        for key in ("max_tokens", "max_completion_tokens"):
            if key in body:
                body[profile.max_tokens_field] = body.pop(key)
    if _force_stops_thinking(request, profile):
        report.note(
            request.choice.path, "changed", "Thinking is off, since the upstream can't also force a call."
        )
        body.pop(profile.effort_field, None)
        merge(body, profile.thinking_off)
    if request.prefill and profile.prefill:
        merge(body["messages"][-1], profile.prefill.message)
        merge(body, profile.prefill.body)
        if not profile.prefill.with_thinking:
            merge(body, profile.thinking_off)
    if request.stream:
        body["stream"] = True
    if request.stream and profile.stream_usage:
        merge(body, {"stream_options": {"include_usage": True}})
    else:
        body.pop("stream_options", None)


def _force_stops_thinking(request: Request, profile: Profile) -> bool:
    return request.choice.mode == "required" and not profile.force_while_thinking


def _function(tool: Tool, profile: Profile, report: Report) -> Json:
    parameters = object_schema(tool.parameters)
    if not profile.type_beside_ref:
        parameters = rewrite(parameters, isolate_ref)
    function = present(name=tool.name, description=tool.description or None, parameters=parameters)
    if tool.strict and profile.strict_tools and not profile.legacy_functions:
        function["strict"] = True
    elif tool.strict:
        report.note(tool.path, "changed", "The upstream does not enforce this tool's schema.")
    # Only a Chat client's `extra` can reach a Chat upstream.
    return function | (tool.extra or {})


def _response_format(output: OutputFormat, messages: list[Json], profile: Profile, report: Report) -> Json:
    if output.schema is not None and profile.structured_output == "json_schema":
        form = present(
            name=output.name or "output",
            description=output.description,
            schema=output.schema,
            strict=output.strict,
        )
        return {"response_format": {"type": "json_schema", "json_schema": form}}
    if output.schema is not None or profile.structured_output == "prompt":
        report.note(output.path, "changed", "The format is asked for in the system prompt, but not enforced.")
        ask = "Answer with JSON alone"
        ask += "." if output.schema is None else f", matching this schema: {to_json(output.schema)}"
        if messages[0]["role"] == profile.system_role:
            messages[0]["content"] += f"\n\n{ask}"
        else:
            messages.insert(0, {"role": profile.system_role, "content": ask})
    return {} if profile.structured_output == "prompt" else {"response_format": {"type": "json_object"}}
