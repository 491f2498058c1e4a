"""What is refused, and what an upstream's errors become."""

import json
import tracemalloc

import pytest

from streamfsm import Limits, RequestError, convert_request
from streamfsm.core.compaction import Digest, encode_digest
from streamfsm.core.failure import retry_headers
from streamfsm.core.upstream_errors import read_error
from tests.request.support import DIALECTS, function, minimal, noted, responses, say
from tests.support.streams import corpus_files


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
        ({"input": [say("user", "a"), {"type": "item_reference", "id": "msg_1"}]}, "input[1]"),
        ({"input": [{"id": "msg_1"}, say("user", "a")]}, "input[0]"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "input[0]"),
        ({"input": [{"type": "compaction", "encrypted_content": encode_digest(Digest("s"))[:-5]}]}, "input"),
        ({"input": [{"type": "compaction_trigger"}]}, "input[0]"),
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
        (400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."),
        (400, "Trying to keep the first 5000 tokens when context the overflows."),
        (400, "prompt token count of 140000 exceeds the limit of 128000"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096."),
    ],
)
def test_an_overflow_is_told_in_the_words_the_client_acts_on(status, message):
    body = json.dumps({"error": {"message": message}}).encode()
    codex = convert_request(responses()).convert_error(status, body)
    claude = convert_request(minimal("anthropic"), "anthropic").convert_error(status, body)
    assert (codex.status, codex.body["error"]["code"]) == (400, "context_length_exceeded")
    assert claude.status == 400 and claude.body["error"]["message"].startswith("prompt is too long")


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("path", corpus_files("recordings/errors/*.json"))
def test_recorded_errors_keep_their_status(path, client):
    exchange = convert_request(minimal(client), client)
    status, body = exchange.convert_error(int(path.stem[-3:]), path.read_bytes())
    assert status in (int(path.stem[-3:]), 400) and body["error"]["message"]


@pytest.mark.parametrize("upstream", DIALECTS)
def test_a_thread_is_refused_in_the_form_that_makes_the_sdk_resend(upstream):
    error = refusal(minimal("anthropic", thread={"type": "continue"}), "anthropic", upstream=upstream)
    assert error.body("anthropic")["error"]["details"] == {"error_code": "thread_unsupported_request"}


def test_our_own_compaction_item_becomes_its_summary():
    item = {"type": "compaction", "encrypted_content": encode_digest(Digest("So far."))}
    assert convert_request(responses(item)).body["messages"][0]["content"].endswith("So far.")


def test_another_dialect_s_body_is_named():
    assert "gemini" in refusal(minimal("gemini")).message


def test_backslashes_beside_half_an_emoji_take_little_memory():
    body = b'{"model":"m","input":"%b"}' % (rb"\\ud83d\ud83d\ude00\udc00" * 20_000)
    tracemalloc.start()
    try:
        text = convert_request(body).body["messages"][0]["content"]
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()
    assert text == "\\ud83d😀\ufffd" * 20_000


@pytest.mark.parametrize("key", ["code", "message", "detail", "details"])
def test_an_error_of_any_depth_is_read(key):
    deep = []
    for _ in range(300_000):  # past the stack limit of every Python, which differs by version
        deep = [deep]
    assert read_error({"error": {key: deep}}, 503)[:3] == (
        "server_error",
        "The upstream answered HTTP 503.",
        503,
    )


@pytest.mark.parametrize(
    "error",
    [
        {"type": "rate_limit_error", "details": {"error_code": "contract_spend_limit_reached"}},
        {"type": "requests", "code": "project_spend_limit_exceeded"},
        {"message": "You have reached your specified workspace API usage limits."},
    ],
)
def test_a_spent_quota_is_not_retried(error):
    failure = read_error({"error": error}, 429)
    assert failure.code == "insufficient_quota"
    assert retry_headers(failure, {"retry-after": "1"}) == {"x-should-retry": "false"}


@pytest.mark.parametrize(
    ("status", "message", "sent", "wait"),
    [
        (429, "Slow down.", {}, "2"),
        (429, "Slow down.", {"retry-after": "30"}, "30"),
        (429, "Slow down.", {"retry-after-ms": "4200"}, "5"),
        (429, "Please try again in 1m2.5s.", {}, "63"),
        (429, "Please retry in 20ms.", {}, "1"),
        (503, "Busy.", {"retry-after": "9", "server": "x"}, "9"),
        (500, "Broken.", {}, None),
    ],
)
def test_a_rate_limit_always_says_when_to_retry(status, message, sent, wait):
    headers = retry_headers(read_error({"message": message}, status, sent or {}), sent or {})
    assert headers.get("retry-after") == wait and "server" not in headers


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (302, b"", ("upstream_redirect", "redirected", 502)),
        (503, b"\n<html><title> Down </title>", ("server_error", "page: 'Down'", 503)),
        (402, b"Pay.", ("insufficient_quota", "Pay.", 402)),
        (
            400,
            b'[{"error": {"message": "a", "metadata": {"raw": "b"}}}]',
            ("invalid_request_error", "a: b", 400),
        ),
        (
            400,
            b'{"message": "The name exceeds the maximum allowed length."}',
            ("invalid_request_error", "name", 400),
        ),
    ],
)
def test_what_an_http_error_means(status, body, expected):
    code, message, status, _ = read_error(body, status)
    assert (code, status) == expected[::2] and expected[1] in message


@pytest.mark.parametrize("client", DIALECTS)
def test_a_whole_answer_comes_with_its_status(client):
    exchange = convert_request(minimal(client), client)
    whole = {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}
    assert exchange.convert_answer(whole).status == 200
    for status, body, expected in ((200, {"error": {"message": "Rate limit."}}, 429), (401, b"No.", 401)):
        answer = exchange.convert_answer(body, status)
        assert answer.status == expected and answer.body["error"]["message"]


def test_a_whole_answer_shows_no_call_that_was_withheld():
    half = {"id": "1", "function": {"name": "f", "arguments": '{"x": "rm -r bu'}}
    answer = {"choices": [{"message": {"tool_calls": [half]}, "finish_reason": "length"}]}
    assert convert_request(minimal("responses", ["f"])).convert_answer(answer).body["output"] == []


def test_paths_are_right_in_a_long_history():
    items = [say("user", "a" if number % 1500 else "") | {"type": "message"} for number in range(3001)]
    assert [path for path, _ in noted(convert_request(responses(*items)))] == [
        "input[0]",
        "input[1500]",
        "input[3000]",
    ]
