"""Answers of llama.cpp b9222 running SmolLM2-135M-Instruct, as `serve --record` saved them."""

import json
from pathlib import Path

import pytest

from streamfsm import Translator, convert_request, parse_events
from streamfsm.check import check_stream
from streamfsm.testing.recordings import read_recording
from tests.support.streams import Run

RECORDINGS = Path(__file__).parents[2] / "examples" / "recordings"
CLIENTS = ["responses", "chat", "anthropic", "gemini"]
CAPS = {"call": 60, "call-length": 23}  # max_output_tokens of the requests that had a tool

# name: text, status, reason, (input, cached and output tokens)
ANSWERS = {
    "stop": ("The capital of France is Paris.", "completed", None, (42, 0, 8)),
    "length": (
        "The story of a lighthouse is a tale of perseverance, love",
        "incomplete",
        "max_output_tokens",
        (39, 24, 12),
    ),
    # The server got SIGKILL mid-answer. A file keeps the bytes but not the broken connection.
    "killed": ("The story of a lighthouse is a tale of perseverance", "incomplete", "stream_truncated", None),
}


def recorded(name):
    return (RECORDINGS / f"llama-{name}.sse").read_bytes()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_responses_client_gets_the_text_the_ending_and_the_usage(name):
    text, status, _, tokens = ANSWERS[name]
    translator = Translator()
    events = parse_events(translator.feed(recorded(name)) + translator.close())
    assert "".join(e.data["delta"] for e in events if e.type == "response.output_text.delta") == text
    assert events[-1].type == f"response.{status}"
    usage = translator.outcome.usage
    assert (usage and (usage.input_tokens, usage.cached_tokens, usage.output_tokens)) == tokens


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("name", ANSWERS)
def test_every_client_gets_a_legal_stream_with_the_same_outcome(name, client):
    translator = Translator(client=client)
    frames = translator.feed(recorded(name)) + translator.close()
    assert check_stream(frames, client, source=recorded(name)) == []
    assert (translator.outcome.status, translator.outcome.reason) == ANSWERS[name][1:3]


def test_the_killed_server_is_a_failure_when_the_connection_is_seen_to_break():
    translator = Translator()
    events = parse_events(translator.feed(recorded("killed")) + translator.fail("Connection lost"))
    assert events[-1].type == "response.failed"
    assert "response.output_item.done" not in [event.type for event in events]


def test_an_overflow_gets_the_code_that_makes_codex_compact():
    recording = read_recording([recorded("overflow")])
    exchange = convert_request({"model": "smollm2-135m", "input": "Too long"})
    status, body = exchange.convert_error(recording.status, b"".join(recording.body))
    assert (status, body["error"]["code"]) == (400, "context_length_exceeded")
    assert "3031 tokens" in body["error"]["message"]


def call_answered(route, name, client):
    """The model was shown two earlier calls, and had a chat template with tools."""
    request = {"model": "smollm2-135m", "input": "Weather in Oslo?", "max_output_tokens": CAPS[name]}
    request = convert_request(request, "responses", client).body
    exchange = convert_request(request, client, route, profile="llama-cpp", model="smollm2-135m", stream=True)
    translator = exchange.translator()
    source = recorded(name if route == "chat" else f"{route}-{name}")
    frames = translator.feed(source) + translator.close()
    assert check_stream(frames, client) == []
    return translator.outcome, frames


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("route", ["chat", "responses"])
def test_a_call_is_released_once_from_either_route(route, client):
    outcome, frames = call_answered(route, "call", client)
    assert outcome.status == "completed"
    ((name, arguments),) = Run(frames, upstream=client).calls
    assert (name, json.loads(arguments)) == ("get_weather", {"city": "Oslo"})


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("route", ["chat", "responses"])
def test_a_call_cut_by_the_token_cap_is_withheld_on_either_route(route, client):
    """The Responses route calls this answer, and its half call, completed."""
    outcome, frames = call_answered(route, "call-length", client)
    assert outcome.status == "incomplete"
    assert b"get_weather" not in frames
