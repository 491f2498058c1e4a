"""Sampling, token caps and reasoning effort.

Settings go by their Chat names, with `max_tokens` for the cap, `effort` for how hard to think, and `budget`
for the same in tokens. A reader that finds a budget sets both.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json
from streamfsm.core.text import quoted
from streamfsm.profiles import Profile
from streamfsm.request.fields import Fields
from streamfsm.request.model import Request, Setting
from streamfsm.request.notes import Notes

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
EFFORT = "effort"
BUDGETS = dict(zip(EFFORTS, (0, 1024, 2048, 8192, 16384, 24576, 32768), strict=True))

_TYPES: dict[str, type] = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "seed": int,
    "presence_penalty": float,
    "frequency_penalty": float,
    "max_tokens": int,
    "logprobs": bool,
    "top_logprobs": int,
    "effort": str,
    "verbosity": str,
    "prompt_cache_key": str,
}
_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "logprobs",
    "top_logprobs",
)
_HINTS = ("prompt_cache_key", "budget")  # dropping these changes nothing that `effort` does not report


def same_names(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def read_settings(request: Request, fields: Fields, spelling: Mapping[str, str]) -> None:
    """Take the settings that `spelling` lists, as neutral name -> this dialect's."""
    for name, key in spelling.items():
        if key not in fields.data:
            continue
        value: Any
        if name == "stop":
            value = [fields.get(key, str)] if fields.holds(key, str) else fields.strings(key) or None
        else:
            value = fields.get(key, _TYPES[name])
        if name == "max_tokens" and value is not None and value < 0:
            raise ApiError(fields.at(key), "A token cap can't be negative.")
        if name == "effort" and value is not None and (value := value.lower()) not in EFFORTS:
            fields.lose("dropped", f"The effort {quoted(value)} is unknown.", key)
        elif value is not None and value is not False and (value or name != "top_logprobs"):
            request.settings[name] = Setting(value, fields.at(key))


def read_budget(request: Request, budget: int, path: str) -> None:
    effort = next((name for name in EFFORTS if BUDGETS[name] >= budget), EFFORTS[-1])
    request.settings["budget"] = Setting(budget, path)
    request.settings.setdefault("effort", Setting(effort, path))


def take(request: Request, name: str) -> Any:
    setting = request.settings.pop(name, None)
    return setting and setting.value


def write_settings(request: Request, spelling: Mapping[str, str]) -> Json:
    return {key: take(request, name) for name, key in spelling.items() if name in request.settings}


def clamp(request: Request, name: str, least: float, most: float, notes: Notes) -> None:
    setting = request.settings.get(name)
    if setting and not least <= setting.value <= most:
        setting.value = min(max(setting.value, least), most)
        notes.add(setting.path, "changed", f"Sent as {setting.value}, the nearest that the upstream takes.")


def take_effort(request: Request, accepted: Sequence[str], notes: Notes) -> str | None:
    """The nearest accepted effort. One that has none stays among the settings, to be noted as dropped."""
    setting = request.settings.get("effort")
    if setting is None:
        return None
    if setting.value in accepted:
        return str(take(request, "effort"))
    nearest = None if setting.value == "none" else _nearest_effort(setting.value, accepted)
    if nearest is None:
        return None
    take(request, "effort")
    notes.add(setting.path, "changed", f"The effort is sent as {nearest!r}, the nearest that is accepted.")
    return nearest


def note_unwritten(request: Request, notes: Notes) -> None:
    for name, setting in request.settings.items():
        if name not in _HINTS:
            notes.add(setting.path, "dropped", "The upstream does not take this setting.")


def fit_to_model(request: Request, profile: Profile, notes: Notes) -> list[str]:
    """Change what the model is known to refuse, whoever the client. Returns the paths of what changed.

    An effort may be spelled in several fields, so `EFFORT` stands for them.
    """
    settings, stale = request.settings, []
    effort = settings.get("effort")
    if effort and profile.model_efforts is not None and effort.value not in profile.model_efforts:
        stale.append(EFFORT)
        settings.pop("budget", None)
        if nearest := _nearest_effort(effort.value, profile.model_efforts):
            effort.value = nearest
            notes.add(effort.path, "changed", f"The effort is sent as {nearest!r}, the model's nearest.")
        else:
            del settings["effort"]
            if effort.value != "none":  # which a model that can't think does anyway
                notes.add(effort.path, "dropped", "This model is not known to take an effort.")
            effort = None
    if profile.sampling != "always" and not _takes_sampling(profile, effort):
        for name in _SAMPLING:
            if setting := settings.pop(name, None):
                stale.append(setting.path)
                notes.add(setting.path, "dropped", "This model does not take it while it thinks.")
    return stale


def _takes_sampling(profile: Profile, effort: Setting | None) -> bool:
    if effort is None:
        return profile.sampling == "unless_effort"
    return profile.sampling != "never" and effort.value == "none"


def _nearest_effort(wanted: str, accepted: Sequence[str]) -> str | None:
    """Of those that think, and the higher of two that are as near."""
    thinking = [effort for effort in reversed(EFFORTS[1:]) if effort in accepted]
    return min(thinking, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted)), default=None)
