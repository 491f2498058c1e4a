"""Every known habit and failure of Chat providers, on an answer of our own, for every client."""

import json

import pytest

from streamfsm import check_stream, convert_request
from tests.support import quirks
from tests.support.quirks import BROKEN, CALLS, WHOLE, chunk, events, sse
from tests.support.responses_rules import check_event, check_response
from tests.support.sdks import ANSWERS
from tests.support.streams import DIALECTS, MODES, Run, bytewise

TEXT, REASONING = "".join(quirks.TEXT), "".join(quirks.REASONING)
STREAMS = WHOLE | {name: stream for name, (stream, _) in BROKEN.items()}

each_calls_mode = pytest.mark.parametrize("calls", ["streamed", "held"])


@each_calls_mode
@pytest.mark.parametrize("quirk", WHOLE)
def test_a_quirk_changes_nothing_of_the_answer(quirk, calls):
    run = Run(WHOLE[quirk], calls=calls)
    assert run.ending == ("completed", None)
    assert (run.text, run.reasoning, run.calls) == (TEXT, REASONING, CALLS)
    assert len({item["call_id"] for item in run.released}) == 2
    usage = run.outcome.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (31, quirks.CACHED, 17)


@each_calls_mode
@pytest.mark.parametrize("fault", BROKEN)
def test_a_fault_keeps_the_text_and_releases_no_call(fault, calls):
    stream, (status, reason) = BROKEN[fault]
    run = Run(stream, calls=calls)
    assert run.ending == (status, reason or run.outcome.reason)
    assert (run.text, run.reasoning, run.calls) == (TEXT, REASONING, [])
    assert status != "failed" or "It broke." in run.outcome.message
    assert calls == "streamed" or b"weather" not in run.output


@pytest.mark.parametrize("name", STREAMS)
def test_every_client_gets_the_same_legal_bytes_however_they_are_read(name):
    stream = STREAMS[name]
    for client in DIALECTS:
        (output,) = {Run(stream, client=client, mode=mode).output for mode in MODES}
        assert check_stream(output, client) == []
    assert Run(*bytewise(stream)).output == Run(stream).output


@pytest.mark.parametrize("name", STREAMS)
def test_responses_events_keep_to_the_schema(name):
    for event in Run(STREAMS[name]).events:
        check_event(event.data)


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "quirk",
    ["plain", "interleaved fragments", "text after the calls", "reasoning after the text", "no call ids"],
)
def test_each_sdk_rebuilds_the_answer(quirk, client):
    said, reasoning, calls = ANSWERS[client](Run(WHOLE[quirk], client=client).output)
    assert (said, reasoning) == (TEXT, REASONING)
    assert calls in (CALLS, [(name, json.loads(arguments)) for name, arguments in CALLS])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fault", BROKEN)
def test_a_detour_through_any_dialect_completes_no_broken_answer(fault, dialect):
    onward = Run(Run(BROKEN[fault][0], client=dialect).output, upstream=dialect)
    assert onward.outcome.status != "completed"
    assert (onward.text, onward.calls) == (TEXT, [])


def test_a_finished_call_without_arguments_has_an_empty_object():
    assert Run(sse(events(calls=quirks.call(0)[:1]))).calls == [("weather", "{}")]


def test_a_cut_before_any_output_fails():
    assert Run(sse(events("start"))).ending == ("failed", "stream_truncated")


CITATION = {"url": "https://example.com", "title": "Tides", "start_index": 0, "end_index": 3}
LOGPROB = {"token": "Zoë", "logprob": -0.5, "top_logprobs": [{"token": "Zoe", "logprob": -2}]}
TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
RARER_PARTS = {
    "response.refusal.done": chunk(refusal="I won't."),
    "response.output_text.annotation.added": chunk(
        content="Zoë", annotations=[{"type": "url_citation", "url_citation": CITATION}]
    ),
    "response.output_text.done": quirks.in_choice(delta={"content": "Zoë"}, logprobs={"content": [LOGPROB]}),
    "response.custom_tool_call_input.done": chunk(
        tool_calls=[{"index": 0, "id": "c", "type": "custom", "custom": {"name": "patch", "input": "+a"}}]
    ),
}
REQUESTS = {
    "nothing": {},
    "a forced tool": {"tools": [TOOL], "tool_choice": {"type": "function", "name": "weather"}},
    "allowed tools": {
        "tools": [TOOL, TOOL | {"name": "tides"}],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "function", "name": "tides"}],
        },
    },
    "a schema": {"text": {"format": {"type": "json_schema", "name": "a", "schema": TOOL["parameters"]}}},
    "settings": {
        "reasoning": {"effort": "minimal"},
        "temperature": 0,
        "metadata": {"a": "b"},
        "store": False,
    },
}


@pytest.mark.parametrize("kind", RARER_PARTS)
def test_the_rarer_events_keep_to_the_schema(kind):
    run = Run(sse([RARER_PARTS[kind], chunk("stop")]))
    assert kind in [event.type for event in run.events]
    for event in run.events:
        check_event(event.data)


@pytest.mark.parametrize("upstream", ["chat", "responses"])
@pytest.mark.parametrize("fields", REQUESTS.values(), ids=REQUESTS)
def test_the_echo_of_a_request_keeps_to_the_schema(fields, upstream):
    translator = convert_request({"model": "m", "input": "Hi", **fields}, upstream=upstream).translator()
    translator.fail("gone")
    check_response(translator.response())
