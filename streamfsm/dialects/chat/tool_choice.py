"""Chat's two spellings: `tool_choice` with `parallel_tool_calls`, and the legacy `function_call`."""

from streamfsm.core.jsontext import Json
from streamfsm.profiles import Form, Profile
from streamfsm.request.fields import Fields
from streamfsm.request.model import AUTO, Tool, ToolChoice

_KINDS = ("function", "custom")
_MODES = ("auto", "none", "required")


def forms(profile: Profile) -> frozenset[Form]:
    listed = frozenset(profile.tool_choice)
    return listed & {"none", "named"} if profile.legacy_functions else listed


def read(body: Fields) -> ToolChoice:
    if body.data.keys().isdisjoint(("tool_choice", "function_call", "parallel_tool_calls")):
        return AUTO
    allow_parallel = body.get("parallel_tool_calls", bool) is not False
    key, unused = "tool_choice", "function_call"
    if body.data.get(key) is None and body.data.get(unused) is not None:
        key, unused = unused, key
    if body.data.pop(unused, None) is not None:
        body.context.notes.add(unused, "dropped", "`tool_choice` takes precedence.")

    mode, names, extra = "required", None, None
    if body.data.get(key) == "any":  # Mistral's word, which OpenRouter takes too.
        del body.data[key]
    elif not body.holds(key, dict):
        mode = body.one_of(key, _MODES, "auto")
    elif key == "function_call":
        names = (body.child(key).need("name", str),)
    elif body.data[key].get("type") == "allowed_tools":
        subset = body.child(key).child("allowed_tools")
        mode = subset.one_of("mode", _MODES, "auto")
        names = tuple(_name(entry) for entry in subset.each("tools"))  # type: ignore[assignment]
    else:
        choice = body.child(key)
        kind = choice.one_of("type", _KINDS)
        tool = choice.child(kind)
        names, extra = (tool.need("name", str),), choice.rest_with("function", tool)
    return ToolChoice(mode, names, allow_parallel, key, extra=extra)  # type: ignore[arg-type]


def _name(entry: Fields) -> str:
    return entry.child(entry.one_of("type", _KINDS)).need("name", str)


def write(choice: ToolChoice, tools: list[Tool], profile: Profile) -> Json:
    if profile.legacy_functions:
        if choice.names:
            return {"function_call": {"name": choice.names[0]}}
        return {"function_call": "none"} if choice.mode == "none" else {}
    fields: Json = {} if choice.allow_parallel else {"parallel_tool_calls": False}
    if choice.names is None:
        return fields if choice.mode == "auto" else {"tool_choice": choice.mode} | fields
    entries = [{"type": "function", "function": {"name": name}} for name in choice.names]
    if choice.mode == "required" and len(entries) == 1:
        return {"tool_choice": entries[0]} | fields
    subset = {"mode": choice.mode, "tools": entries}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": subset}} | fields
