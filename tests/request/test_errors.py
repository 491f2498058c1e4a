"""What is refused, and what an upstream's errors become."""

import json

import pytest

from streamfsm import Limits, RequestError, convert_request
from tests.request.support import DIALECTS, SHARED, function, minimal, needs_shared, noted, responses, say


def refusal(body, client="responses", **options):
    with pytest.raises(RequestError) as caught:
        convert_request(body, client, **options)
    return caught.value


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "c"}}, "conversation"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"model": None}, "model"),
        ({"input": []}, "input"),
        ({"input": [say("user", "")]}, "input"),
        ({"input": 5}, "input"),
        ({"input": [say("robot", "x")]}, "input[0].role"),
        ({"input": [say("user", [{"type": "input_text", "text": 1}])]}, "input[0].content[0].text"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_output_tokens": True}, "max_output_tokens"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "namespace", "name": "n" * 1025}]}, "tools[0].name"),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
)
def test_a_refusal_names_the_field(fields, path):
    error = refusal(responses() | fields)
    assert (error.path, error.status) == (path, 400)
    assert error.body("responses")["error"]["param"] == path
    assert all(error.body(client)["error"]["message"].startswith(f"{path}: ") for client in DIALECTS)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"model": NaN}', b'{"a": "\xff"}', {"a": object()}, "text"]
)
def test_what_is_no_json_object_is_refused(body):
    assert refusal(body).status == 400


def test_a_byte_order_mark_and_crlf_are_read():
    text = json.dumps(responses(), indent=1).replace("\n", "\r\n")
    assert convert_request(text.encode("utf-8-sig")).body == convert_request(responses()).body


def test_the_size_limit():
    body = json.dumps(responses()).encode()
    convert_request(body, limits=Limits(max_request_bytes=len(body)))
    assert refusal(body, limits=Limits(max_request_bytes=len(body) - 1)).status == 413


def test_the_nesting_limit():
    convert_request(responses(metadata={"a": nested(198)}))
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {"a": nested(201)}}
    found = {"type": "additional_tools", "tools": [function("f", parameters={"a": nested(201)})]}
    for error in (
        refusal(responses(metadata={"a": nested(199)})),
        refusal(responses(found)),
        refusal(minimal("anthropic", messages=[say("assistant", [use])]), "anthropic"),
        refusal(b"[" * 1_000_000),
    ):
        assert "nests more than 200 deep" in error.message


def test_blocks_that_hold_blocks_are_read_one_level_deep():
    inner = "x"
    for _ in range(300):
        inner = [{"type": "search_result", "title": "t", "content": inner}]
    exchange = convert_request(minimal("anthropic", messages=[say("user", inner)]), "anthropic")
    assert noted(exchange) == [("messages[0].content[0].content[0]", "dropped")]


def test_losses_are_notes_with_paths_and_errors_when_strict():
    body = responses(say("user", "hi") | {"mood": 1}, {"type": "web_search_call"}, tools=[{"type": "mcp"}])
    assert noted(convert_request(body | {"odd key\n": 1})) == [
        ("tools[0]", "hosted_tool"),
        ("input[0].mood", "unknown_field"),
        ("input[1]", "dropped"),
        ("['odd key\\n']", "unknown_field"),
    ]
    assert refusal(body, strict=True).path == "tools[0]"
    assert convert_request(
        responses(say("user", ""), say("user", "hi")), strict=True
    ).notes  # a repair is no loss


def test_an_unknown_dialect_is_the_callers_mistake():
    with pytest.raises(ValueError, match="unknown dialect") as caught:
        convert_request(responses(), upstream="cohere")
    assert not isinstance(caught.value, RequestError)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 65536 tokens."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (500, "the request exceeds the available context size, try increasing it"),
    ],
)
def test_an_overflow_is_told_in_the_words_the_client_acts_on(status, message):
    body = json.dumps({"error": {"message": message}}).encode()
    codex = convert_request(responses()).convert_error(status, body)
    claude = convert_request(minimal("anthropic"), "anthropic").convert_error(status, body)
    assert (codex.status, codex.body["error"]["code"]) == (400, "context_length_exceeded")
    assert claude.status == 400 and claude.body["error"]["message"].startswith("prompt is too long")


@needs_shared
@pytest.mark.parametrize("client", DIALECTS)
def test_recorded_errors_keep_their_status(client):
    exchange = convert_request(minimal(client), client)
    for path in SHARED.glob("recordings/errors/*.json"):
        status, body = exchange.convert_error(int(path.stem[-3:]), path.read_bytes())
        assert status in (int(path.stem[-3:]), 400) and body["error"]["message"]
