import copy
import json
import re
from unittest import mock

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import RequestError, convert_request
from streamfsm.dialects.responses import request_reader
from streamfsm.request.notes import LOSSES
from tests.request.choice_table import MODES, SPELLINGS, TOOLS, dialect, profile
from tests.request.strict_others import CHECKS
from tests.request.support import (
    DIALECTS,
    PNG_URL,
    call,
    codes,
    function,
    minimal,
    nodes,
    output,
    responses,
    say,
)

quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)

words = st.text('ab \n"\\é😀', max_size=4)
ids = st.sampled_from(["1", "2", "3", "", "a.b:0", "x" * 70])
names = st.sampled_from(["f", "a.b", "a_b", "n__f", "9", "x" * 65, "x" * 66, "é"])
image = st.just({"type": "input_image", "image_url": PNG_URL})
text = st.builds(dict, type=st.just("input_text"), text=words)
content = words | st.lists(text | image, max_size=2)
thought = st.builds(
    dict,
    type=st.just("reasoning"),
    summary=st.lists(st.builds(dict, type=st.just("summary_text"), text=words), max_size=2),
    encrypted_content=st.sampled_from([None, "foreign"]),
)
arguments = st.sampled_from(["{}", '{"a":"b"}', '{"a', ""])
item = st.one_of(
    st.builds(say, st.sampled_from(["user", "assistant", "developer"]), content).map(
        lambda m: m | {"type": "message"}
    ),
    st.builds(call, ids, names, arguments, namespace=st.sampled_from([None, "n"])),
    st.builds(output, ids, content),
    thought,
)
histories = st.lists(item, max_size=8).map(lambda items: [say("user", "hi"), *items])


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
@quick
@given(histories)
def test_any_history_becomes_one_that_is_accepted(upstream, items):
    CHECKS[upstream](convert_request(responses(*items), upstream=upstream).body)


def blocks(body):
    """A body's history as (role, block) pairs, since neighbouring turns of one role may be joined."""
    if "input" in body:
        return body["input"]
    turns = body.get("contents") or body["messages"]
    if "max_tokens" in body or "contents" in body:
        return [(turn["role"], block) for turn in turns for block in turn.get("parts") or turn["content"]]
    return turns


@pytest.mark.parametrize("upstream", DIALECTS)
@quick
@given(histories, st.lists(item, max_size=4), st.sampled_from(["user", "developer"]))
def test_a_longer_history_keeps_the_beginning_of_a_shorter_one(upstream, items, more, role):
    # A client sends its history once every call has a result, and after a result or a message of its own.
    pending = [output(each["call_id"]) for each in items if each.get("type") == "function_call"]
    sent = [*items, *pending, say(role, "go on")]
    shorter = convert_request(responses(*sent), upstream=upstream)
    later = [
        each
        for each in more
        if each["type"] != "function_call_output" or "missing_result" not in codes(shorter)
    ]
    longer = convert_request(responses(*sent, *later), upstream=upstream)
    assert blocks(longer.body)[: len(blocks(shorter.body))] == blocks(shorter.body)


rare = st.sampled_from(
    [
        {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "i"},
        {"type": "custom_tool_call_output", "call_id": "1", "name": "c", "output": {"a": 1}},
        {"type": "function_call_output", "call_id": "9", "name": "f", "output": "by name"},
        {"type": "tool_search_call", "call_id": "2", "execution": "client", "arguments": {"q": "x"}},
        {"type": "tool_search_call", "execution": "server"},
        {"type": "tool_search_output", "execution": "server", "tools": [function("h")]},
        {"type": "tool_search_output", "call_id": "2", "tools": [function("g")]},
        {"type": "agent_message", "author": "a", "content": [{"type": "input_text", "text": "t"}]},
        {"type": "web_search_call", "action": {}},
        {"type": "message", "role": "assistant", "content": "<think>\nt\n</think>"},
        {"type": "message", "role": "user", "content": "a", "mood": 1},
        say("user", "no type"),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "raw"}]},
        {"type": "message", "role": "user", "content": [{"type": "reasoning_text", "text": "odd"}]},
    ]
)


@quick
@given(st.lists(item | rare, max_size=8), st.sampled_from(DIALECTS[:1] * 2 + DIALECTS[2:]))
def test_the_typed_readers_give_what_the_general_one_does(items, upstream):
    def converted(**options):
        body = responses(say("user", "long " * 1000) | {"type": "message"}, *items, max_output_tokens=9)
        exchange = convert_request(body, upstream=upstream, profile="deepseek", **options)
        return json.loads(msgspec.json.encode(exchange.body)), exchange.notes, exchange.context.used_call_ids

    typed = [converted(), converted(raw_results=True)]
    with mock.patch("streamfsm.dialects.reading.LONG_BODY", 1 << 30):
        typed.append(converted())
        with mock.patch.object(request_reader, "read_plain", return_value=None):
            assert typed == [converted()] * 3


def test_results_stay_raw_only_when_asked():
    items = [say("user", "long " * 1000) | {"type": "message"}, call("1"), output("1", "é")]
    body = json.dumps(responses(*items)).encode()
    assert convert_request(body).body["messages"][2]["content"] == "é"
    assert convert_request(body, raw_results=True).body["messages"][2]["content"] == msgspec.Raw(rb'"\u00e9"')
    with pytest.raises(RequestError, match="not valid JSON"):
        convert_request(body.replace(rb'"\u00e9"', b'["\xff"]'), raw_results=True)


@st.composite
def conversations(draw):
    """A well-formed Responses body with every part that all dialects can say, and some that they can't."""
    said = st.text('ab"\\é😀', min_size=1, max_size=4)
    items = [say("developer", draw(said))] if draw(st.booleans()) else []
    for turn in range(draw(st.integers(1, 3))):
        items += [
            say("user", draw(said | st.lists(image, min_size=1, max_size=2))),
            say("assistant", draw(said)),
        ]
        calls = [
            call(f"c{turn}{n}", name, '{"x":"é"}')
            for n, name in enumerate(draw(st.lists(st.sampled_from(TOOLS), max_size=2)))
        ]
        if calls:
            items += [
                *calls,
                *(output(each["call_id"], draw(said)) for each in calls),
                say("assistant", draw(said)),
            ]
    options = {
        "temperature": st.sampled_from([0, 0.5, 1.5]),
        "top_p": st.just(0.9),
        "frequency_penalty": st.just(0.5),
        "reasoning": st.builds(dict, effort=st.sampled_from(["none", "minimal", "low", "high", "max"])),
    }
    choice = draw(st.sampled_from([forms["responses"] for forms in MODES.values()]))
    fields = draw(st.fixed_dictionaries({}, optional=options)) | choice
    return minimal(
        "responses", TOOLS, input=[*items, say("user", "end")], max_output_tokens=4096, store=False, **fields
    )


# A note names a field in its own dialect's words, which are compared here by their letters alone.
NOTED_AS = {
    "parallel_tool_calls": "parallel",
    "tool_choice": "toolchoice|toolconfig",
    "reasoning_effort": "effort",
}


@pytest.mark.parametrize("via", [spelling for spelling in SPELLINGS if spelling != "responses"])
@quick
@given(conversations())
def test_a_round_trip_keeps_the_meaning_or_leaves_a_note(via, body):
    direct = convert_request(body, profile="openai").body
    there = convert_request(body, "responses", dialect(via), profile(via))
    back = convert_request(there.body, dialect(via), "responses", model="m")
    again = convert_request(back.body, profile="openai").body
    if via != "legacy":  # which has no ids, and one call a message
        assert again["messages"] == direct["messages"]
    lost = " ".join(f"{note.path} {note.message}" for note in there.notes + back.notes if note.code in LOSSES)
    for field in {*again, *direct} - {"messages"}:
        assert again.get(field) == direct.get(field) or re.search(
            NOTED_AS.get(field, field.replace("_", "")), lost.lower().replace("_", "")
        )


@quick
@given(
    st.lists(
        st.tuples(st.sampled_from([None, "n", "a"]), names | st.text(max_size=3)), unique=True, min_size=1
    )
)
def test_every_tool_name_comes_back_as_it_was(pairs):
    tools = [
        {"type": "namespace", "name": space, "tools": [function(name)]} if space else function(name)
        for space, name in pairs
    ]
    exchange = convert_request(responses(tools=tools))
    CHECKS["chat"](exchange.body)
    calls = [
        {"id": str(n), "function": {"name": tool["function"]["name"], "arguments": "{}"}}
        for n, tool in enumerate(exchange.body["tools"])
    ]
    answer = exchange.convert_answer(
        {"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    ).body
    assert [(made.get("namespace"), made["name"]) for made in answer["output"]] == pairs


RICH = responses(
    say("developer", "s"),
    say(
        "user",
        [
            {"type": "input_text", "text": "t"},
            {"type": "input_image", "image_url": PNG_URL},
            {"type": "input_file", "file_data": "JVBE"},
        ],
    ),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "r"}], "encrypted_content": "e"},
    say("assistant", "a"),
    call("1"),
    {"type": "custom_tool_call", "call_id": "2", "name": "c", "input": "i"},
    output("1", [{"type": "input_image", "image_url": PNG_URL}]),
    {"type": "tool_search_output", "call_id": "3", "tools": [function("g")]},
    tools=[function("f"), {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}],
    tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]},
    text={"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
    reasoning={"effort": "low"},
    max_output_tokens=2000,
    temperature=1,
    stream=True,
)


@pytest.mark.parametrize("client", DIALECTS)
def test_any_value_in_any_place_is_converted_or_refused(client):
    body = (
        RICH if client == "responses" else convert_request(RICH, upstream=client, profile="openrouter").body
    )
    body = json.loads(json.dumps(body))
    refused = 0
    for _, holder in list(nodes(body)):
        for key in (
            list(holder)
            if isinstance(holder, dict)
            else range(len(holder) if isinstance(holder, list) else 0)
        ):
            original = holder[key]
            for wrong in (None, 1, True, "", "x", [], [1], {}, {"type": []}):
                holder[key] = copy.copy(wrong)
                for upstream in DIALECTS:
                    try:
                        json.dumps(convert_request(body, client, upstream, model="m").body)
                    except RequestError as error:
                        refused += bool(error.path)
            holder[key] = original
    assert refused > 100
