"""`toolConfig.functionCallingConfig`, which has no switch for parallel calls."""

from streamfsm.core.jsontext import Json
from streamfsm.dialects.gemini.api import spelled
from streamfsm.profiles import Form, Profile
from streamfsm.request.choice import ALL_FORMS
from streamfsm.request.fields import Fields
from streamfsm.request.model import Tool, ToolChoice

_MODES = ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED")


def forms(profile: Profile) -> frozenset[Form]:
    return ALL_FORMS - {"serial"}


def read(body: Fields) -> ToolChoice:
    config = body.child("toolConfig")
    calling = config.child("functionCallingConfig")
    if calling.holds("mode", int):
        calling.data["mode"] = spelled(calling.data["mode"], _MODES)
    if calling.holds("mode", str):
        calling.data["mode"] = calling.data["mode"].upper()
    mode = calling.one_of("mode", _MODES, "AUTO")
    names = tuple(calling.strings("allowedFunctionNames") or ()) or None
    if mode == "VALIDATED" and names is None:
        calling.lose("changed", "The upstream does not validate calls.", "mode")
        if body.context.same_dialect:
            calling.data["mode"] = mode
    if kept := calling.rest():
        config.data["functionCallingConfig"] = kept
    if kept := config.rest():
        body.data["toolConfig"] = kept
    return ToolChoice(
        "required" if mode == "ANY" else "none" if mode == "NONE" else "auto", names, path=config.path
    )


def write(choice: ToolChoice, tools: list[Tool], profile: Profile) -> Json:
    if choice.mode == "auto" and choice.names is None:
        return {}
    # Names are refused with AUTO; VALIDATED is the mode in which the model may call one of them or speak.
    calling: Json = {"mode": {"auto": "VALIDATED", "none": "NONE", "required": "ANY"}[choice.mode]}
    if choice.names:
        calling["allowedFunctionNames"] = list(choice.names)
    return {"toolConfig": {"functionCallingConfig": calling}}
