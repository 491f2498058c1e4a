"""Tool calls: how they come, what steers them, and what must go back with their results."""

import re
from collections.abc import Callable, Mapping

from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Change, Grade, Probe, ProbeGroup, ProbeResponse, ProbeResult, Workaround
from streamfsm.doctor.probes.common import CAPPED, REFUSED, TAKEN, WRONG, YES, ask
from streamfsm.profiles import Form, Profile

_FORMS: tuple[Form, ...] = ("none", "required", "named", "subset", "serial")
TOOLS = [
    {
        "type": "function",
        "name": f"get_{what}",
        "description": f"Get a city's {what}.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        "strict": False,
    }
    for what in ("weather", "time", "population")
]
_WEATHER = "Use your tool to get the weather in Oslo."
CALL = ask(_WEATHER, tools=TOOLS)
_SUBSET = [{"type": "function", "name": name} for name in ("get_time", "get_population")]
_THINKING_OFF: tuple[Json, ...] = ({"thinking": {"type": "disabled"}}, {"enable_thinking": False})
_FORCE_WORKAROUNDS = tuple(
    Workaround(REFUSED, "with thinking off", {"force_while_thinking": False, "thinking_off": switch})
    for switch in _THINKING_OFF
)


def _calls_properly(response: ProbeResponse) -> ProbeResult:
    if response.outcome.reason == "unknown_finish":
        return ProbeResult(Grade.WRONG, "it finishes for a reason that is on no list")
    if any(re.search(r'"city"\s*:\s*"[^"]*"', call["arguments"]) for call in response.calls):
        return YES
    if response.is_capped:
        return CAPPED
    if not response.calls and "get_weather" in response.text:
        return ProbeResult(Grade.WRONG, "written as text, in no markup that is known")
    return ProbeResult(Grade.UNSURE, "the model made no proper call")


def _its_finish(profile: Profile, response: ProbeResponse) -> Json:
    quoted = (re.search("'(.+)'", note.message) for note in response.notes if note.code == "unknown_finish")
    return {"clean_finishes": [*profile.clean_finishes, *(match[1] for match in quoted if match)]}


def _text_and_finish(profile: Profile, response: ProbeResponse) -> Json:
    return {"text_calls": True} | _its_finish(profile, response)


def _rereading(remark: str, change: Change) -> Workaround:
    return Workaround(WRONG, remark, change, only_chat=False, resends=False)


_CALL_WORKAROUNDS = (
    _rereading("written as text", {"text_calls": True}),
    _rereading("with a finish reason of its own", _its_finish),
    _rereading("as text, with a finish reason of its own", _text_and_finish),
    Workaround(REFUSED, "as legacy functions", {"legacy_functions": True}),
    Workaround(REFUSED, "with no effort", {"tools_while_thinking": False}),
)


def _obeys(rule: Callable[[list[str]], bool]) -> Callable[[ProbeResponse], ProbeResult]:
    def judge(response: ProbeResponse) -> ProbeResult:
        if response.outcome.status != "completed":
            return CAPPED if response.is_capped else ProbeResult(Grade.UNSURE, response.outcome.message)
        return YES if rule([call["name"] for call in response.calls]) else ProbeResult(Grade.WRONG, "ignored")

    return judge


def _form(form: Form, request: Json, rule: Callable[[list[str]], bool], *dialects: str) -> Probe:
    probe = Probe(
        form,
        request | {"tools": TOOLS},
        _obeys(rule),
        "tool.choice|parallel",
        {"tool_choice": _FORMS},
        _FORCE_WORKAROUNDS if form in ("required", "named") else (),
    )
    return probe._replace(dialects=dialects) if dialects else probe


def _forms_taken(profile: Profile, results: Mapping[str, ProbeResult]) -> Json:
    def is_taken(form: Form) -> bool:
        grade = results.get(form, ProbeResult(Grade.UNSURE)).grade
        # A model may make no call, or only one, of its own accord.
        if grade is Grade.UNSURE or (grade is Grade.YES and form in ("none", "serial")):
            return form in profile.tool_choice
        return grade is Grade.YES

    forms = [*filter(is_taken, _FORMS)]
    return {} if set(forms) == set(profile.tool_choice) else {"tool_choice": forms}


def has_tools(profile: Profile, results: Mapping[str, ProbeResult]) -> bool:
    return results["call"].grade is not Grade.REFUSED


# The next turn.

_MADE_UP_CALL = {
    "type": "function_call",
    "call_id": "call_doctor_1",
    "name": "get_weather",
    "arguments": '{"city":"Oslo"}',
}


def _next_turn(earlier: Mapping[str, ProbeResponse]) -> Json:
    response = earlier["call"]
    output = response.output if response.calls else (_MADE_UP_CALL,)
    results = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "Snow."}
        for item in output
        if item["type"] == "function_call"
    ]
    return CALL | {"input": [*CALL["input"], *output, *results]}


def _next_turn_without_reasoning(earlier: Mapping[str, ProbeResponse]) -> Json:
    request = _next_turn(earlier)
    return request | {"input": [item for item in request["input"] if item.get("type") != "reasoning"]}


_TURN_WORKAROUNDS = (
    Workaround(REFUSED, "with no reasoning", {"reasoning_field": "none", "reasoning_required": False}),
    *(
        Workaround(
            REFUSED, f"with reasoning in `{field}`", {"reasoning_field": field, "reasoning_required": True}
        )
        for field in ("reasoning_content", "reasoning")
    ),
    Workaround(REFUSED, "with its signed state", {"state_fields": ["reasoning_details", "extra_content"]}),
    Workaround(REFUSED, "with call ids of nine characters", {"call_ids": "nine_alphanumerics"}),
)
_REASONING_WORKAROUNDS = (
    Workaround(REFUSED, "if an empty field stands in", {"reasoning_required": True}),
    Workaround(REFUSED, "if a placeholder stands in", {"signature_required": True}),
)


GROUPS = (
    ProbeGroup(
        "calls",
        (
            Probe(
                "call",
                CALL,
                _calls_properly,
                "tool|function",
                {"text_calls": False},
                _CALL_WORKAROUNDS,
            ),
        ),
    ),
    ProbeGroup(
        "tool_choice",
        (
            _form("none", ask(_WEATHER, tool_choice="none"), lambda names: not names),
            _form("required", ask("Greet Oslo.", tool_choice="required"), bool),
            _form(
                "named",
                ask(_WEATHER, tool_choice={"type": "function", "name": "get_time"}),
                lambda names: set(names) == {"get_time"},
            ),
            _form(
                "subset",
                ask(_WEATHER, tool_choice={"type": "allowed_tools", "mode": "required", "tools": _SUBSET}),
                lambda names: bool(names) and "get_weather" not in names,
                "chat",
                "responses",
            ),
            _form(
                "serial",
                ask("Get the weather in Oslo and in Lima, both at once.", parallel_tool_calls=False),
                lambda names: len(names) < 2,
                "chat",
                "responses",
                "anthropic",
            ),
        ),
        _forms_taken,
        lambda profile, results: has_tools(profile, results) and not profile.legacy_functions,
    ),
    ProbeGroup(
        "takes a result",
        (Probe("result", _next_turn, TAKEN, "reason", workarounds=_TURN_WORKAROUNDS),),
        needs=has_tools,
    ),
    ProbeGroup(
        "...without its reasoning",
        (
            Probe(
                "reasoning",
                _next_turn_without_reasoning,
                TAKEN,
                "reason|think|signature",
                {"reasoning_required": False, "signature_required": False},
                _REASONING_WORKAROUNDS,
            ),
        ),
        needs=lambda profile, results: results.get("result", ProbeResult(Grade.UNSURE)).grade is Grade.YES,
    ),
)
