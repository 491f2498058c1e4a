"""Real providers' streams, and one small stream for each known fault."""

import json
from functools import cache

import anthropic
import jsonschema
import openai
import pytest
from google import genai

from tests.support.responses_rules import check_event
from tests.support.sdks import ANSWERS, responses_answer
from tests.support.streams import CORPUS, DIALECTS, MODES, ROOT, Run, bytewise, corpus_files, translator

CHAT = corpus_files("recordings/chat/*.sse")
FAULTS = corpus_files("faults/*.sse")
OTHERS = [file for dialect in DIALECTS[1:] for file in corpus_files(f"recordings/{dialect}/*.sse")]
OWN = [pytest.param(file, id=file.name) for file in sorted((ROOT / "examples/recordings").glob("*.sse"))]


@cache
def chat_expectations():
    lines = (CORPUS / "recordings/chat-expected.jsonl").read_text().splitlines()
    return {entry["file"]: entry for entry in map(json.loads, lines)}


@cache
def schema_validators():
    document = json.loads(next((CORPUS / "spec").glob("*.json")).read_text())
    return {
        schema["properties"]["type"]["enum"][0]: jsonschema.Draft202012Validator(document | schema)
        for name, schema in document["components"]["schemas"].items()
        if name.endswith("StreamingEvent")
    }


def dialect_of(file):
    if file.name.startswith("llama-responses"):
        return "responses"
    return file.parent.name if file.parent.name in DIALECTS else "chat"


def parsed(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


@pytest.mark.parametrize("file", CHAT + FAULTS)
def test_a_chat_stream_means_what_is_expected(file):
    beside = file.with_suffix(".json")
    expected = json.loads(beside.read_text()) if beside.exists() else chat_expectations()[file.name]
    run = Run(file.read_bytes())

    assert run.outcome.status == expected["status"] == run.final["status"] == run.names[-1]
    assert run.text.strip() == expected["text"].strip()
    assert run.reasoning.strip() == expected["reasoning"].strip()
    assert run.said("refusal").strip() == expected.get("refusal", "").strip()
    assert len(run.released) == len(expected["calls"]) == len({item["call_id"] for item in run.released})
    for item, wanted in zip(run.released, expected["calls"], strict=True):
        assert {key: item[key] for key in wanted} == wanted
    for key, tokens in (expected.get("usage") or {}).items():
        usage = run.final["usage"]
        assert (usage | usage["input_tokens_details"] | usage["output_tokens_details"])[key] == tokens
    if "error_code" in expected:
        assert run.final["error"]["code"] == expected["error_code"]
    if "incomplete_reason" in expected:
        assert run.final["incomplete_details"]["reason"] == expected["incomplete_reason"]


@pytest.mark.parametrize("file", CHAT + FAULTS + OTHERS + OWN)
def test_splitting_and_the_fast_path_change_no_byte(file):
    data, upstream = file.read_bytes(), dialect_of(file)
    for client in DIALECTS:
        outputs = {Run(data, upstream=upstream, client=client, mode=mode).output for mode in MODES}
        assert len(outputs) == 1
    assert Run(*bytewise(data), upstream=upstream).output == Run(data, upstream=upstream).output


@pytest.mark.parametrize("file", CHAT + FAULTS + OTHERS + OWN)
def test_events_pass_the_sdk_types_and_its_stream_helper(file):
    run = Run(file.read_bytes(), upstream=dialect_of(file))
    for event in run.events:
        if "response" in event.data:  # A provider's echo of its own hosted tools passes as it came.
            event.data["response"]["tools"] = []
        check_event(event.data)
    if run.outcome.status == "completed":
        calls = [(item["name"], item["arguments"]) for item in run.released if "arguments" in item]
        assert responses_answer(run.output) == (run.text, run.reasoning, calls)
    else:
        with pytest.raises((RuntimeError, openai.APIError)):
            responses_answer(run.output)


@pytest.mark.parametrize("file", FAULTS + corpus_files("recordings/chat/openai--*.sse"))
def test_events_pass_the_open_responses_schema(file):
    for event in dict(Run(file.read_bytes()).events).values():  # the last of each type
        schema_validators()[event["type"]].validate(event)


@pytest.mark.parametrize("client", ["chat", "anthropic", "gemini"])
@pytest.mark.parametrize("file", OTHERS + CHAT[::4] + OWN)
def test_each_sdk_rebuilds_the_answer(file, client):
    direct = Run(file.read_bytes(), upstream=dialect_of(file))
    run = Run(file.read_bytes(), upstream=dialect_of(file), client=client)
    assert run.ending == direct.ending
    if run.outcome.http_status != 200:
        with pytest.raises((openai.APIError, anthropic.APIError, genai.errors.APIError)):
            ANSWERS[client](run.output)
    elif run.outcome.status == "completed" and "invalid_arguments" not in run.notes:
        said, reasoning, calls = ANSWERS[client](run.output)
        assert said == direct.text + (direct.said("refusal") if client != "chat" else "")
        assert reasoning == direct.reasoning
        wanted = [
            (item["name"], parsed(item["arguments"]) if "arguments" in item else {"input": item["input"]})
            for item in direct.released
        ]
        assert [(name, parsed(arguments)) for name, arguments in calls] == wanted


@pytest.mark.parametrize("file", CHAT + FAULTS + OWN)
def test_a_detour_through_any_dialect_keeps_a_completed_answer_and_completes_no_other(file):
    direct = Run(file.read_bytes(), upstream=dialect_of(file))
    for dialect in DIALECTS:
        onward = Run(
            Run(file.read_bytes(), upstream=dialect_of(file), client=dialect).output, upstream=dialect
        )
        if dialect in ("responses", "gemini") and "invalid_arguments" in direct.notes:
            # These close each call, and one that closes with its JSON open was cut.
            assert (onward.outcome.reason, onward.calls) == ("stream_truncated", [])
            continue
        assert (onward.outcome.status == "completed") == (direct.outcome.status == "completed")
        assert onward.text + onward.said("refusal") == direct.text + direct.said("refusal")
        assert onward.reasoning == direct.reasoning
        assert [(n, parsed(a)) for n, a in onward.calls] == [(n, parsed(a)) for n, a in direct.calls]


@pytest.mark.parametrize("file", OTHERS)
def test_only_the_clients_own_tools_are_released(file):
    run = Run(file.read_bytes(), upstream=dialect_of(file))
    hosted = ("search", "fetch", "code_execution", "advisor", "ask_question")
    assert not [name for name, _ in run.calls if any(word in name for word in hosted)]
    cut_short = "max-tokens" in file.name or "incomplete" in file.name
    assert run.outcome.status == (
        "incomplete" if cut_short else "failed" if "failed" in file.name else "completed"
    )


@pytest.mark.parametrize("file", corpus_files("recordings/chat-json/*.json"))
def test_a_whole_answer_takes_the_same_machine(file):
    choice = json.loads(file.read_bytes())["choices"][0]
    t = translator()
    t.feed_response(file.read_bytes())
    response = t.response()
    assert response["status"] == ("incomplete" if choice["finish_reason"] == "length" else "completed")
    calls = [(item["name"], item["arguments"]) for item in response["output"] if "call_id" in item]
    wanted = [call["function"] for call in choice["message"].get("tool_calls") or ()]
    assert calls == [(function["name"], function["arguments"]) for function in wanted]
    content = choice["message"].get("content")
    if isinstance(content, str) and "<think>" not in content:
        assert (
            "".join(p.get("text", "") for item in response["output"] for p in item.get("content", ()))
            == content
        )
