"""A reader's short way through an agent's usual items gives just what its long way does."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import Limits, RequestError, convert_request
from streamfsm.core.jsontext import holds_deeper, nests_deeper
from streamfsm.dialects.anthropic import request_reader as anthropic
from streamfsm.dialects.gemini import request_reader as gemini
from streamfsm.request.content import PLACEHOLDER_SIGNATURE

TEXTS = st.sampled_from(["Hi", "Hi", "é", "", "<think>\nSo.\n</think>"])
ARGUMENTS = st.sampled_from([{}, {"a": 1}, {"a": [[[[[1]]]]]}, {"output": "x"}, {"error": "x"}, None])
ODD = st.sampled_from([{}] * 6 + [{"other": 1}, {"id": None}, {"name": 1}, {"cache_control": {"type": "x"}}])


def objects(optional=None, **fields):
    usual = {key: st.just(value) if type(value) is str else value for key, value in fields.items()}
    return st.builds(dict.__or__, st.fixed_dictionaries(usual, optional=optional), ODD)


BLOCKS = st.one_of(
    objects(type="text", text=TEXTS),
    objects(type="thinking", thinking=TEXTS, signature=TEXTS),
    objects(type="tool_use", id=TEXTS, name="f", input=ARGUMENTS),
    objects({"is_error": st.booleans() | TEXTS}, type="tool_result", tool_use_id=TEXTS, content=TEXTS),
)
SIGNED = {"thoughtSignature": st.sampled_from([PLACEHOLDER_SIGNATURE, "abcd"])}
PARTS = st.one_of(
    objects(text=TEXTS),
    objects(SIGNED, functionCall=objects({"id": TEXTS}, name="f", args=ARGUMENTS)),
    objects(functionResponse=objects({"id": TEXTS}, name="f", response=ARGUMENTS)),
)
MESSAGES = objects(role=st.sampled_from(["user", "assistant"]), content=st.lists(BLOCKS, max_size=3))
CONTENTS = objects(role=st.sampled_from(["user", "model"]), parts=st.lists(PARTS, max_size=3))


def converted(body, client):
    try:
        exchange = convert_request(body, client, "chat", "deepseek", "m", limits=Limits(max_depth=5))
    except RequestError as error:
        return error.path, error.message
    return exchange.body, exchange.notes, exchange.context.prompt_tokens


@pytest.mark.parametrize(
    ("client", "reader", "short_way", "turns"),
    [("anthropic", anthropic, "_plain_message", MESSAGES), ("gemini", gemini, "_plain_turn", CONTENTS)],
)
def test_both_ways_agree(client, reader, short_way, turns):
    @settings(max_examples=400, derandomize=True, deadline=None)
    @given(st.lists(turns, min_size=1, max_size=3))
    def check(history):
        body = {reader.HISTORY: history}
        with mock.patch.object(reader, short_way, return_value=[]):
            expected = converted(body, client)
        assert converted(body, client) == expected

    check()


@settings(derandomize=True, deadline=None)
@given(st.recursive(st.just("[{"), lambda v: st.lists(v, max_size=2) | st.dictionaries(TEXTS, v, max_size=2)))
def test_the_depth_of_a_value_is_that_of_its_text(value):
    for limit in range(1, 6):
        assert holds_deeper(value, limit) == nests_deeper(json.dumps(value).encode(), limit)
