"""What Anthropic, Gemini and Responses upstreams send."""

import pytest

from streamfsm import Usage
from streamfsm.core.provider_state import ProviderState, decode_blob, encode_blob
from tests.support.events import anthropic, block, event, parts
from tests.support.streams import DIALECTS, DONE, Run, call, finish, frame, text, thought, translator


def states(run):
    return [
        decode_blob(item["encrypted_content"]) for item in run.final["output"] if "encrypted_content" in item
    ]


THINKING = [
    *block(0, {"type": "thinking"}, {"thinking": "a"}, {"signature": "S"}, {"signature": "1"}),
    *block(1, {"type": "redacted_thinking", "data": "R"}),
    *block(2, {"type": "thinking"}, {"thinking": "b"}, {"signature": "S2"}),
]
TOOL_USE = block(0, {"type": "tool_use", "id": "t", "name": "f", "input": {}}, {"partial_json": '{"a":1}'})


def test_each_thinking_block_keeps_its_own_signature():
    datas = [{"signature": "S1"}, {"redacted": "R"}, {"signature": "S2"}]
    assert states(anthropic(*THINKING)) == [[ProviderState("anthropic", data)] for data in datas]
    assert anthropic(*THINKING, client="anthropic").translator.response()["content"] == [
        {"type": "thinking", "thinking": "a", "signature": "S1"},
        {"type": "redacted_thinking", "data": "R"},
        {"type": "thinking", "thinking": "b", "signature": "S2"},
    ]


def test_anthropics_cached_tokens_are_counted_into_the_input_and_out_again():
    assert anthropic().outcome.usage == Usage(15, 5, 10, 2)
    assert anthropic(client="anthropic").translator.response()["usage"]["input_tokens"] == 3


@pytest.mark.parametrize(
    ("stop", "ending"),
    [
        ("tool_use", ("completed", None)),
        ("max_tokens", ("incomplete", "max_output_tokens")),
        ("refusal", ("incomplete", "content_filter")),
        ("pause_turn", ("incomplete", "pause_turn")),
        (None, ("incomplete", "stream_truncated")),
    ],
)
def test_a_stopped_tool_block_is_released_only_by_a_clean_finish(stop, ending):
    run = anthropic(*TOOL_USE, stop=stop)
    assert (run.ending, run.calls) == (ending, [("f", '{"a":1}')] * (stop == "tool_use"))


def test_a_server_tool_is_not_a_call_and_its_citation_spans_its_block():
    cited = {"citation": {"url": "https://example.com", "title": "E"}}
    run = anthropic(
        *block(0, {"type": "server_tool_use", "id": "s", "name": "web_search"}, {"partial_json": "{}"}),
        *block(1, {"type": "text"}, *[{"text": "a"}] * 3),
        *block(2, {"type": "text"}, cited, *[{"text": "b"}] * 4),
    )
    [annotation] = run.final["output"][0]["content"][0]["annotations"]
    assert (run.calls, run.notes, annotation["start_index"], annotation["end_index"]) == (
        [],
        ["output_dropped"],
        3,
        7,
    )


@pytest.mark.parametrize(
    ("first", "last", "usage"),
    [
        ({"input_tokens": 700}, {"input_tokens": 0, "cache_read_input_tokens": 700}, Usage(700, 4, 700)),
        ({"input_tokens": 700}, {"input_tokens": 100, "cache_read_input_tokens": 600}, Usage(700, 4, 600)),
        ({"input_tokens": 700}, {"input_tokens": 0, "cache_read_input_tokens": 0}, Usage(700, 4)),
        (
            {"input_tokens": 9, "cache_read_input_tokens": 50},
            {"input_tokens": 0, "cache_read_input_tokens": 50},
            Usage(59, 4, 50),
        ),
    ],
)
def test_input_that_turns_out_to_be_cached_is_counted_once(first, last, usage):
    closing = event("message_delta", delta={"stop_reason": "end_turn"}, usage=last | {"output_tokens": 4})
    assert (
        Run(event("message_start", message={"usage": first}), closing, upstream="anthropic").outcome.usage
        == usage
    )


def test_what_is_unknown_inside_a_known_event_leaves_a_note():
    odd_delta = anthropic(*block(0, {"type": "text", "text": "a"}, {"type": "hum_delta", "hum": "mm"}))
    odd_part = Run(parts({"hum": {}}, {"text": "a", "pitch": 3}, finishReason="STOP"), upstream="gemini")
    assert [note.message for run in (odd_delta, odd_part) for note in run.translator.notes] == [
        "A delta of type 'hum_delta' cannot be carried.",
        "A part of type 'hum' cannot be carried.",
        "A part's field 'pitch' cannot be carried.",
    ]


def test_geminis_partial_arguments_are_put_together():
    pieces = [
        {"jsonPath": "$.a.b", "stringValue": "x"},
        {"jsonPath": "$.a.b", "stringValue": "y"},
        {"jsonPath": "$.list[0]", "numberValue": 1},
        {"jsonPath": "$.list[1]['k.k']", "boolValue": False},
        {"jsonPath": "$.none", "nullValue": None},
    ]
    calls = [
        {"name": "f", "willContinue": True},
        *({"partialArgs": [p], "willContinue": True} for p in pieces),
    ]
    stream = [parts({"functionCall": piece}) for piece in calls]
    stop = parts(finishReason="STOP")
    whole = Run(*stream, parts({"functionCall": {}}), stop, upstream="gemini")
    assert whole.calls == [("f", '{"a":{"b":"xy"},"list":[1,{"k.k":false}],"none":null}')]
    assert Run(*stream, stop, upstream="gemini").ending == ("incomplete", "stream_truncated")


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (parts(finishReason="STOP"), ("completed", None)),
        (parts(finishReason="MAX_TOKENS"), ("incomplete", "max_output_tokens")),
        (parts(finishReason="SAFETY"), ("incomplete", "content_filter")),
        (frame({"promptFeedback": {"blockReason": "OTHER"}}), ("incomplete", "content_filter")),
        (parts(finishReason="MALFORMED_FUNCTION_CALL"), ("failed", "server_error")),
        (
            b'{\n "error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}\n}\n',
            ("failed", "rate_limit_exceeded"),
        ),
        (DONE, ("incomplete", "stream_truncated")),
    ],
)
def test_geminis_endings(last, ending):
    run = Run(parts({"functionCall": {"name": "f", "args": {}}}), last, upstream="gemini")
    assert (run.ending, len(run.calls)) == (ending, ending[0] == "completed")


def test_a_thought_signature_names_its_call():
    signed = {"functionCall": {"name": "g", "args": {}}, "thoughtSignature": "U0lH"}
    stream = parts({"functionCall": {"name": "f"}}, signed, finishReason="STOP")
    assert states(Run(stream, upstream="gemini")) == [
        [ProviderState("gemini", {"signature": "U0lH", "call": 1})]
    ]
    sent = (
        Run(stream, upstream="gemini", client="gemini").events[-1].data["candidates"][0]["content"]["parts"]
    )
    assert [part.get("thoughtSignature") for part in sent] == [None, "U0lH"]


CALL_ITEM = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}", "status": "completed"}


@pytest.mark.parametrize(
    ("item", "last", "ending"),
    [
        ({}, event("response.completed", response={"status": "completed"}), ("completed", None)),
        (
            {"status": "incomplete"},
            event("response.completed", response={}),
            ("incomplete", "stream_truncated"),
        ),
        ({}, event("response.completed", response={"status": "incomplete"}), ("incomplete", "unknown")),
        ({}, event("response.failed", response={"error": {"code": "oops"}}), ("failed", "oops")),
        ({}, event("error", code="oops", message="No."), ("failed", "oops")),
        ({}, DONE, ("incomplete", "stream_truncated")),
    ],
)
def test_a_responses_upstream_cannot_mask_its_ending(item, last, ending):
    done = event("response.output_item.done", output_index=0, item=CALL_ITEM | item)
    run = Run(done, last, upstream="responses")
    assert (run.ending, run.calls) == (ending, [("f", "{}")] * (ending[0] == "completed"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_whole_body_reads_like_its_stream(dialect):
    sent = Run(thought("r"), text("a"), call(0, "c", "f", '{"a":1}'), finish(), client=dialect)
    t = translator(dialect)
    t.feed_response(sent.translator.response())
    assert t.response()["output"] == Run(sent.output, upstream=dialect).final["output"]
    assert t.outcome.status == "completed"


def test_the_stored_form_of_a_blob_stays_readable():
    stored = (
        "c2ZzbTE6W3siZGlhbGVjdCI6ImFudGhyb3BpYyIsImRhdGEiOnsic2lnbmF0dXJlIjoiUyJ9LCJ0ZXh0IjoiPz8+PiJ9XQ=="
    )
    state = [ProviderState("anthropic", {"signature": "S"}, "??>>")]
    assert encode_blob(state) == stored
    assert decode_blob(stored) == decode_blob(stored.replace("+", "-").rstrip("=")) == state
    assert decode_blob("gAAAAB-another-vendor") is decode_blob(stored[:30]) is None
