"""`tool_choice` as Anthropic spells it: `any` for required, and the parallel flag inside and inverted."""

from streamfsm.core.jsontext import Json
from streamfsm.profiles import Form, Profile
from streamfsm.request.fields import Fields
from streamfsm.request.model import AUTO, Tool, ToolChoice

_SERIAL = "disable_parallel_tool_use"


def forms(profile: Profile) -> frozenset[Form]:
    return frozenset(profile.tool_choice) - {"subset"}  # some models refuse any force


def read(body: Fields) -> ToolChoice:
    if "tool_choice" not in body.data:
        return AUTO
    choice = body.child("tool_choice")
    kind = choice.one_of("type", ("auto", "any", "tool", "none"), None if choice.data else "auto")
    names = (choice.need("name", str),) if kind == "tool" else None
    allow_parallel = not choice.get(_SERIAL, bool)
    if kept := choice.rest():
        body.data["tool_choice"] = {"type": "auto"} | kept  # What `write` gives is merged over this.
    return ToolChoice(
        "auto" if kind == "auto" else "none" if kind == "none" else "required",
        names,
        allow_parallel,
        parallel_path=choice.at(_SERIAL),
    )


def write(choice: ToolChoice, tools: list[Tool], profile: Profile) -> Json:
    written: Json = {"type": "any" if choice.mode == "required" else choice.mode}
    if choice.names:
        written = {"type": "tool", "name": choice.names[0]}
    if not choice.allow_parallel:
        written[_SERIAL] = True
    return {} if written == {"type": "auto"} else {"tool_choice": written}
