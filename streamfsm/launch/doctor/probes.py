"""What the doctor asks, in order, and what each answer means for the profile.

Requests are in the Responses dialect and are converted as a client's are, so a pass holds for clients.
"""

import base64
import re
import struct
import zlib
from collections.abc import Callable, Mapping
from itertools import pairwise

import msgspec

from streamfsm.launch.doctor.terms import Grade, Heard, Json, Mark, Mend, Probe, Topic
from streamfsm.request.profile import Form, Profile
from streamfsm.request.settings import EFFORTS

TOKEN_CAP = 1024  # room for a model that thinks first
ANSWER = "answer"

_YES = Mark(Grade.YES)
_TAKEN = None  # no judge: any answer is a pass
_CAPPED = Mark(Grade.UNSURE, "the answer reached the token cap")
_REFUSED, _WRONG = (Grade.REFUSED,), (Grade.WRONG,)
_FAILED = _REFUSED + _WRONG
_FORMS: tuple[Form, ...] = ("none", "required", "named", "subset", "serial")


def _ask(text: str, *more: Json, **fields: object) -> Json:
    return {
        "input": [{"role": "user", "content": [{"type": "input_text", "text": text}, *more]}],
        "max_output_tokens": TOKEN_CAP,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        **fields,
    }


# The stream.

_COUNT = _ask("Write the numbers from one to ten in words, and nothing else.")
_HELLO = "Answer with the one word: hello"
_NO_USAGE: Json = {"stream_usage": False}
_STREAM_MENDS = tuple(
    Mend(_REFUSED, " and ".join(remarks), fields)
    for remarks, fields in (
        (["without stream_options"], _NO_USAGE),
        *(
            ([f"with {field}", *also], {"max_tokens_field": field} | usage)
            for also, usage in (([], {}), (["without stream_options"], _NO_USAGE))
            for field in ("max_completion_tokens", "max_tokens")
        ),
    )
)


def _ends(heard: Heard) -> Mark:
    if heard.outcome.status == "completed" or heard.is_capped:
        return _YES
    return Mark(Grade.WRONG, heard.outcome.message)


def _has_usage(heard: Heard) -> Mark:
    usage = heard.outcome.usage
    return _YES if usage and usage.input_tokens else Mark(Grade.WRONG, "clients can't tell when to compact")


def _is_incremental(heard: Heard) -> Mark:
    deltas = heard.deltas
    if len(deltas) > 2 and all(b.startswith(a) and len(b) > len(a) for a, b in pairwise(deltas)):
        return Mark(Grade.WRONG, "each repeats the text so far")
    return _YES


# Calls.

_TOOLS = [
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
_CALL = _ask(_WEATHER, tools=_TOOLS)
_SUBSET = [{"type": "function", "name": name} for name in ("get_time", "get_population")]
_THINKING_OFF: tuple[Json, ...] = ({"thinking": {"type": "disabled"}}, {"enable_thinking": False})
_FORCE_MENDS = tuple(
    Mend(_REFUSED, "with thinking off", {"force_while_thinking": False, "thinking_off": switch})
    for switch in _THINKING_OFF
)


def _calls_properly(heard: Heard) -> Mark:
    if heard.outcome.reason == "unknown_finish":
        return Mark(Grade.WRONG, "it finishes for a reason that is on no list")
    if any(re.search(r'"city"\s*:\s*"[^"]*"', call["arguments"]) for call in heard.calls):
        return Mark(Grade.YES, "structured")
    if heard.is_capped:
        return _CAPPED
    if not heard.calls and "get_weather" in heard.text:
        return Mark(Grade.WRONG, "written as text, in no markup that is known")
    return Mark(Grade.UNSURE, "the model made no proper call")


def _its_finish(profile: Profile, heard: Heard) -> Json:
    quoted = (re.search("'(.+)'", note.message) for note in heard.notes if note.code == "unknown_finish")
    return {"clean_finishes": [*profile.clean_finishes, *(match[1] for match in quoted if match)]}


def _text_and_finish(profile: Profile, heard: Heard) -> Json:
    return {"text_calls": True} | _its_finish(profile, heard)


def _obeys(rule: Callable[[list[str]], bool]) -> Callable[[Heard], Mark]:
    def judge(heard: Heard) -> Mark:
        if heard.outcome.status != "completed":
            return _CAPPED if heard.is_capped else Mark(Grade.UNSURE, heard.outcome.message)
        return _YES if rule([call["name"] for call in heard.calls]) else Mark(Grade.WRONG, "ignored")

    return judge


def _form(form: Form, request: Json, rule: Callable[[list[str]], bool], *dialects: str) -> Probe:
    probe = Probe(
        form,
        request | {"tools": _TOOLS},
        _obeys(rule),
        "tool.choice|parallel",
        {"tool_choice": _FORMS},
        _FORCE_MENDS if form in ("required", "named") else (),
    )
    return probe._replace(dialects=dialects) if dialects else probe


def _settle_forms(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    def is_taken(form: Form) -> bool:
        grade = marks.get(form, Mark(Grade.UNSURE)).grade
        # A model may make no call, or only one, of its own accord.
        if grade is Grade.UNSURE or (grade is Grade.YES and form in ("none", "serial")):
            return form in profile.tool_choice
        return grade is Grade.YES

    forms = [*filter(is_taken, _FORMS)]
    return {} if set(forms) == set(profile.tool_choice) else {"tool_choice": forms}


def _has_tools(profile: Profile, marks: Mapping[str, Mark]) -> bool:
    return marks["call"].grade is not Grade.REFUSED


# The next turn.

_MADE_UP_CALL = {
    "type": "function_call",
    "call_id": "call_doctor_1",
    "name": "get_weather",
    "arguments": '{"city":"Oslo"}',
}


def _next_turn(earlier: Mapping[str, Heard]) -> Json:
    heard = earlier["call"]
    output = heard.output if heard.calls else (_MADE_UP_CALL,)
    results = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "Snow."}
        for item in output
        if item["type"] == "function_call"
    ]
    return _CALL | {"input": [*_CALL["input"], *output, *results]}


def _next_turn_without_reasoning(earlier: Mapping[str, Heard]) -> Json:
    request = _next_turn(earlier)
    return request | {"input": [item for item in request["input"] if item.get("type") != "reasoning"]}


_TURN_MENDS = (
    Mend(_REFUSED, "with no reasoning", {"reasoning_field": "none", "reasoning_required": False}),
    *(
        Mend(_REFUSED, f"with reasoning in `{field}`", {"reasoning_field": field, "reasoning_required": True})
        for field in ("reasoning_content", "reasoning")
    ),
    Mend(_REFUSED, "with its signed state", {"state_fields": ["reasoning_details", "extra_content"]}),
    Mend(_REFUSED, "with call ids of nine characters", {"call_ids": "nine_alphanumerics"}),
)
_REASONING_MENDS = (
    Mend(_REFUSED, "if an empty field stands in", {"reasoning_required": True}),
    Mend(_REFUSED, "if a placeholder stands in", {"signature_required": True}),
)


# Efforts and sampling.


def _efforts_sent(profile: Profile) -> tuple[str, ...]:
    return profile.efforts if profile.model_efforts is None else profile.model_efforts


def _settle_efforts(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grades = {marks[effort].grade for effort in EFFORTS}
    # A server that refuses none may be ignoring the field.
    if Grade.UNSURE in grades or Grade.REFUSED not in grades:
        return {}
    taken = [effort for effort in EFFORTS if marks[effort].grade is Grade.YES]
    return {} if set(taken) == set(_efforts_sent(profile)) else {"model_efforts": taken}


# Images.


def _green_square(side: int = 64) -> str:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\0\xb0\0" * side) * side)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _sees(heard: Heard) -> Mark:
    if "green" in heard.text.lower():
        return _YES
    return Mark(Grade.UNSURE, "taken, but the model did not tell its colour")


def _settle_images(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grade = marks["image"].grade
    return {} if grade is Grade.UNSURE else {"images": grade is Grade.YES}


# Prefill.

_REPEAT = _ask("Repeat this sentence: The quick brown fox jumps over the lazy dog.")
_BEGUN = "Very well, here it is: The quick brown fox"  # a model that starts afresh will not begin so
_PREFILL_MENDS = (
    Mend(_FAILED, "with `prefix`", {"prefill": {"message": {"prefix": True}}}),
    Mend(_FAILED, "with `partial`", {"prefill": {"message": {"partial": True}}}),
    Mend(
        _FAILED,
        "with `continue_final_message`",
        {"prefill": {"body": {"continue_final_message": True, "add_generation_prompt": False}}},
    ),
)


def _continues(heard: Heard) -> Mark:
    if heard.text.removeprefix(_BEGUN).lstrip().startswith("jump"):
        return _YES
    return _CAPPED if heard.is_capped and not heard.text else Mark(Grade.WRONG, "it starts afresh")


def _settle_prefill(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grade = marks["prefill"].grade
    if grade is Grade.YES:
        return {} if profile.prefill else {"prefill": {}}
    return {} if grade is Grade.UNSURE else {"prefill": False}


def _not_with_tools(profile: Profile, heard: Heard) -> Json:
    return {"prefill": msgspec.to_builtins(profile.prefill) | {"with_tools": False}}


TOPICS = (
    Topic("answers", (Probe(ANSWER, _COUNT, _TAKEN, "stream_options|max_.*tokens", mends=_STREAM_MENDS),)),
    Topic("stream ends properly", (Probe("ends", _COUNT, _ends, resends=False),)),
    Topic(
        "stream carries usage",
        (
            Probe(
                "usage",
                _COUNT,
                _has_usage,
                mends=(Mend(_WRONG, "when asked", {"stream_usage": True}),),
                resends=False,
            ),
        ),
    ),
    Topic(
        "deltas are new text",
        (
            Probe(
                "deltas",
                _COUNT,
                _is_incremental,
                mends=(Mend(_WRONG, "once repeats are dropped", {"cumulative_text": True}, resends=False),),
                resends=False,
            ),
        ),
    ),
    Topic(
        "calls",
        (
            Probe(
                "call",
                _CALL,
                _calls_properly,
                "tool|function",
                {"text_calls": False},
                (
                    Mend(_WRONG, "written as text", {"text_calls": True}, False, False),
                    Mend(_WRONG, "with a finish reason of its own", _its_finish, False, False),
                    Mend(_WRONG, "as text, with a finish reason of its own", _text_and_finish, False, False),
                    Mend(_REFUSED, "as legacy functions", {"legacy_functions": True}),
                    Mend(_REFUSED, "with no effort", {"tools_while_thinking": False}),
                ),
            ),
        ),
    ),
    Topic(
        "tool_choice",
        (
            _form("none", _ask(_WEATHER, tool_choice="none"), lambda names: not names),
            _form("required", _ask("Greet Oslo.", tool_choice="required"), bool),
            _form(
                "named",
                _ask(_WEATHER, tool_choice={"type": "function", "name": "get_time"}),
                lambda names: set(names) == {"get_time"},
            ),
            _form(
                "subset",
                _ask(_WEATHER, tool_choice={"type": "allowed_tools", "mode": "required", "tools": _SUBSET}),
                lambda names: bool(names) and "get_weather" not in names,
                "chat",
                "responses",
            ),
            _form(
                "serial",
                _ask("Get the weather in Oslo and in Lima, both at once.", parallel_tool_calls=False),
                lambda names: len(names) < 2,
                "chat",
                "responses",
                "anthropic",
            ),
        ),
        _settle_forms,
        lambda profile, marks: _has_tools(profile, marks) and not profile.legacy_functions,
    ),
    Topic(
        "takes a result",
        (Probe("result", _next_turn, _TAKEN, "reason", mends=_TURN_MENDS),),
        needs=_has_tools,
    ),
    Topic(
        "...without its reasoning",
        (
            Probe(
                "reasoning",
                _next_turn_without_reasoning,
                _TAKEN,
                "reason|think|signature",
                {"reasoning_required": False, "signature_required": False},
                _REASONING_MENDS,
            ),
        ),
        needs=lambda profile, marks: marks.get("result", Mark(Grade.UNSURE)).grade is Grade.YES,
    ),
    Topic(
        "efforts",
        tuple(
            Probe(
                effort,
                _ask(_HELLO, reasoning={"effort": effort}),
                _TAKEN,
                "effort|think",
                {"efforts": [effort], "model_efforts": [effort]},
            )
            for effort in EFFORTS
        ),
        _settle_efforts,
    ),
    Topic(
        "an effort beside tools",
        (
            Probe(
                "both",
                _CALL | {"reasoning": {"effort": "low"}},
                _TAKEN,
                "effort",
                mends=(Mend(_REFUSED, "by leaving it out", {"tools_while_thinking": False}),),
            ),
        ),
        needs=_has_tools,
    ),
    Topic(
        "sampling",
        (
            Probe(
                "sampling",
                _ask(_HELLO, temperature=0.5),
                _TAKEN,
                "temperature",
                mends=(Mend(_REFUSED, "by leaving it out", {"sampling": "never"}, False),),
            ),
        ),
    ),
    Topic(
        "images",
        (
            Probe(
                "image",
                _ask(
                    "Name this image's colour in a word.",
                    {"type": "input_image", "image_url": _green_square()},
                ),
                _sees,
                "image|vision|multimodal",
                {"images": True},
            ),
        ),
        _settle_images,
    ),
    Topic(
        "prefill",
        (
            Probe(
                "prefill",
                _REPEAT,
                _continues,
                "prefi|assistant",
                lambda profile: {} if profile.prefill else {"prefill": {}},
                _PREFILL_MENDS,
                _BEGUN,
            ),
        ),
        _settle_prefill,
    ),
    Topic(
        "...beside tools",
        (
            Probe(
                "prefill with tools",
                _REPEAT | {"tools": _TOOLS},
                _TAKEN,
                "prefi",
                mends=(Mend(_REFUSED, "by an instruction instead", _not_with_tools, False),),
                continuing=_BEGUN,
            ),
        ),
        needs=lambda profile, marks: _has_tools(profile, marks) and profile.prefill is not None,
    ),
)
