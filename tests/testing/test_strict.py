"""The rules of a history, in the three dialects beside Chat."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfsm.testing import Rejected, check_request


def anthropic(*contents):
    turns = [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]
    return "anthropic", {"model": "m", "max_tokens": 9, "messages": turns}


def responses(*items, **fields):
    return "responses", {"model": "m", "input": list(items), **fields}


def gemini(*parts):
    return "gemini", {
        "contents": [{"role": ("user", "model")[n % 2], "parts": p} for n, p in enumerate(parts)]
    }


USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
CALL, OUTPUT = ({"type": kind, "call_id": "a"} for kind in ("function_call", "function_call_output"))
HI, UNSIGNED, ANSWER = {"text": "hi"}, {"functionCall": {"name": "f"}}, {"functionResponse": {"name": "f"}}
SIGNED = UNSIGNED | {"thoughtSignature": "c2ln"}
FUNCTION = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
PARTS = [
    {"type": "text", "text": "hi"},
    {"type": "image_url", "image_url": {"url": "data:,"}},
    {"type": "file", "file": {"filename": "a", "file_data": "b"}},
]
CHAT = {
    "model": "m",
    "tools": [FUNCTION],
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
    "messages": [
        {"role": "user", "content": PARTS},
        {
            "role": "assistant",
            "tool_calls": [FUNCTION | {"id": "a", "function": {"name": "f", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ],
}
RIGHT = [
    ("chat", CHAT),
    anthropic("hi", [{"type": "thinking", "signature": "s"}, USE], [RESULT]),
    responses({"role": "user", "content": "hi"}, CALL, OUTPUT),
    responses(OUTPUT, previous_response_id="resp_1"),
    responses(input="hi"),
    gemini([HI], [SIGNED], [ANSWER]),
]


@pytest.mark.parametrize(("dialect", "body"), RIGHT)
def test_a_sound_history_passes(dialect, body):
    check_request(body, dialect)


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        (anthropic(" "), "expected text"),
        (anthropic("hi", [USE]), "no results"),
        (anthropic([RESULT]), "has results for"),
        (anthropic("hi", [USE], [{"type": "text", "text": "a"}, RESULT]), "must come first"),
        (anthropic("hi", [USE], [RESULT], [USE], [RESULT]), "repeated call id"),
        (anthropic("hi", [USE | {"id": "functions.f:0"}]), "bad or repeated"),
        (anthropic("hi", [{"type": "thinking", "signature": ""}]), "signature"),
        (responses(CALL), "no results"),
        (responses(OUTPUT), "answers no call"),
        (responses(CALL, OUTPUT, CALL, OUTPUT), "repeated call id"),
        (responses(input="hi", tool_choice="auto"), "only allowed with tools"),
        (gemini([HI], [UNSIGNED], [ANSWER]), "thoughtSignature"),
        (gemini([HI], [SIGNED], [HI]), "has results for"),
        (gemini([]), "must not be empty"),
        (("gemini", {"contents": [{"role": "model", "parts": [HI]}]}), "must alternate"),
    ],
)
def test_a_faulty_one_is_refused(request_, complaint):
    with pytest.raises(Rejected, match=complaint):
        check_request(request_[1], request_[0])


def test_an_unknown_dialect_is_the_callers_mistake():
    with pytest.raises(ValueError, match="choose from"):
        check_request({}, "openai")


def spoiled(value, data):
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(st.sampled_from([None, 1, "x", [], {}, [1], [{}]]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    value[key] = spoiled(value[key], data)
    return value


@given(st.sampled_from(RIGHT), st.data())
def test_a_value_of_any_type_gives_only_a_refusal(right, data):
    try:
        check_request(spoiled(right[1], data), right[0])
    except Rejected as rejected:
        assert re.match(r"[\w.\[\]]+: ", str(rejected))  # it names the field
