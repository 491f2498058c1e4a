"""The settings that a response object repeats, in forms that both OpenAI's types and Open Responses allow."""

from streamfsm.core.jsontext import Json
from streamfsm.request.model import AUTO, Request

_SAME = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "prompt_cache_key")
_EFFORTS = {"minimal": "low", "max": "xhigh"}  # Open Responses has neither


def echo(request: Request, summary: str | None) -> None:
    """Add to `request.echo`. What it lacks, the response has at its default."""
    fields, choice, settings = request.echo, request.choice, request.settings
    if request.tools:
        fields["tools"] = _functions(request)
    if choice is not AUTO:
        fields["tool_choice"], fields["parallel_tool_calls"] = _choice(request), choice.allow_parallel
    if not (settings or request.output or summary):
        fields["reasoning"] = {"effort": None, "summary": None}
        return
    values = {name: setting.value for name, setting in settings.items()}
    for name, value in values.items():
        if name in _SAME:
            fields[name] = value
    effort = values.get("effort")
    fields["max_output_tokens"] = values.get("max_tokens")
    fields["text"] = {"format": _format(request)}
    if values.get("verbosity") in ("low", "medium", "high"):
        fields["text"]["verbosity"] = values["verbosity"]
    fields["reasoning"] = {
        "effort": effort and _EFFORTS.get(effort, effort),
        "summary": summary if summary in ("auto", "concise", "detailed") else None,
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
