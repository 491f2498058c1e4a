"""`tool_choice` and `parallel_tool_calls`, as Responses spells them."""

from msgspec.structs import replace

from streamfsm.core.jsontext import Json
from streamfsm.dialects.responses.names import ACTIONS
from streamfsm.profiles import Form, Profile
from streamfsm.request.choice import ALL_FORMS, hosted_choice
from streamfsm.request.fields import Fields
from streamfsm.request.model import AUTO, Tool, ToolChoice

_MODES = ("auto", "none", "required")
_BY_NAME = ("function", "custom")


def forms(profile: Profile) -> frozenset[Form]:
    return ALL_FORMS


def read(body: Fields) -> ToolChoice:
    data = body.data
    if data.get("tool_choice", "auto") == "auto" and data.get("parallel_tool_calls", True) is True:
        data.pop("tool_choice", None)
        data.pop("parallel_tool_calls", None)
        return AUTO
    choice = _read_choice(body)
    if body.get("parallel_tool_calls", bool) is not False:
        return choice
    passthrough = choice.passthrough and choice.passthrough | {"parallel_tool_calls": False}
    return replace(choice, allow_parallel=False, passthrough=passthrough)


def _read_choice(body: Fields) -> ToolChoice:
    if not body.holds("tool_choice", dict):
        return ToolChoice(body.one_of("tool_choice", _MODES, "auto"))  # type: ignore[arg-type]
    sent = body.data["tool_choice"]
    choice = body.child("tool_choice")
    kind = choice.need("type", str)
    if kind in _BY_NAME:
        return ToolChoice("required", (_name(choice),), extra=choice.rest())
    if kind in ACTIONS and not body.context.keeps_forms:
        return ToolChoice("required", (kind,))
    if kind.startswith("web_search") and body.context.own_search and not body.context.same_dialect:
        return ToolChoice("required", ("web_search",))
    if kind != "allowed_tools":
        body.data["tool_choice"] = sent
        return hosted_choice(body, "tool_choice", kind)
    mode = choice.one_of("mode", _MODES, "auto")
    names, passthrough = [], None
    for entry in choice.each("tools"):
        kind = entry.need("type", str)
        if kind in _BY_NAME:
            names.append(_name(entry))
            entry.discard()
        elif body.context.same_dialect:
            passthrough = {"tool_choice": sent}
        else:
            names.append(kind)  # the search tool goes by this name, and a hosted one is noted as missing
    return ToolChoice(mode, None if passthrough else tuple(names), passthrough=passthrough)  # type: ignore[arg-type]


def _name(entry: Fields) -> str:
    name, namespace = entry.need("name", str), entry.get("namespace", str)
    return f"{namespace}.{name}" if namespace else name


def write(choice: ToolChoice, tools: list[Tool], profile: Profile) -> Json:
    fields: Json = {} if choice.allow_parallel else {"parallel_tool_calls": False}
    if choice.names is None:
        return fields if choice.mode == "auto" else {"tool_choice": choice.mode} | fields
    # Only a Responses client's own tools are sent as they came, and only those have `extra`.
    custom = {tool.name for tool in tools if tool.extra and tool.ref.kind == "custom"}
    entries = [{"type": "custom" if name in custom else "function", "name": name} for name in choice.names]
    if choice.mode == "required" and len(entries) == 1:
        return {"tool_choice": entries[0]} | fields
    return {"tool_choice": {"type": "allowed_tools", "mode": choice.mode, "tools": entries}} | fields
