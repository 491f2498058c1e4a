"""The settings that a response object repeats, in forms that both OpenAI's types and Open Responses allow."""

from streamfsm.request.model import Json, Request

_SAME = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "prompt_cache_key")
_EFFORTS = {"minimal": "low", "max": "xhigh"}  # Open Responses has neither


def echo(request: Request, summary: str | None) -> Json:
    values = {name: setting.value for name, setting in request.settings.items()}
    effort = values.get("effort")
    text: Json = {"format": _format(request)}
    if values.get("verbosity") in ("low", "medium", "high"):
        text["verbosity"] = values["verbosity"]
    return {name: values[name] for name in _SAME if name in values} | {
        "tools": _functions(request),
        "tool_choice": _choice(request),
        "parallel_tool_calls": request.choice.allow_parallel,
        "max_output_tokens": values.get("max_tokens"),
        "text": text,
        "reasoning": {
            "effort": effort and _EFFORTS.get(effort, effort),
            "summary": summary if summary in ("auto", "concise", "detailed") else None,
        },
    }


def _functions(request: Request) -> list[Json]:
    """Open Responses knows no other kind of tool."""
    return [
        {
            "type": "function",
            "name": tool.ref.name,
            "description": tool.description or None,
            "parameters": tool.parameters,
            "strict": tool.strict,
        }
        for tool in request.tools
        if tool.ref.kind == "function" and not tool.ref.namespace and not tool.hosted
    ]


def _choice(request: Request) -> Json | str:
    choice = request.choice
    if choice.names is None or choice.mode == "none":
        return choice.mode
    entries = [{"type": "function", "name": name} for name in choice.names]
    if choice.mode == "required" and len(entries) == 1:
        return entries[0]
    return {"type": "allowed_tools", "mode": choice.mode, "tools": entries}


def _format(request: Request) -> Json:
    """As OpenAI echoes it, schema and all, though Open Responses has null there: SDKs parse by the echo."""
    output = request.output
    if output is None or output.schema is None:
        return {"type": "json_object" if output else "text"}
    return {
        "type": "json_schema",
        "name": output.name or "output",
        "description": output.description,
        "schema": output.schema,
        "strict": bool(output.strict),
    }
