"""Asking for the rest of a cut answer, and curing a refusal."""

import pickle

import pytest

from streamfsm import Profile, convert_request
from streamfsm.core.upstream_errors import read_error
from tests.request.strict_others import CHECKS
from tests.request.support import DIALECTS, PNG_URL, SCHEMA, call, minimal, output, responses, say, strings

FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    ("profile", "on_message", "on_body"),
    [
        ("deepseek", {"prefix": True}, {}),
        ("mistral", {"prefix": True}, {}),
        ("kimi", {"partial": True}, {}),
        ("qwen", {"partial": True}, {"enable_thinking": False}),
        ("vllm", {}, {"continue_final_message": True, "add_generation_prompt": False}),
        ("sglang", {}, {"continue_final_message": True}),
    ],
)
def test_a_prefill(client, profile, on_message, on_body):
    exchange = convert_request(minimal(client), client, profile=profile, continuing="One, two, ")
    assert exchange.body["messages"][-1] == say("assistant", "One, two,") | on_message
    assert exchange.continuation == "prefill" and exchange.body.items() >= on_body.items()


@pytest.mark.parametrize("upstream", DIALECTS)
def test_the_same_request_where_there_is_no_prefill(upstream):
    body = responses(say("user", "a"), call("1"), output("1"))
    exchange = convert_request(body, upstream=upstream, continuing="One, two, ", strict=True)
    assert (exchange.continuation, exchange.body) == ("repeat", convert_request(body, upstream=upstream).body)


@pytest.mark.parametrize("upstream", DIALECTS)
def test_after_a_capped_call_the_model_is_told_why(upstream):
    body = responses(say("user", "a"), call("1"), output("1"))
    exchange = convert_request(body, upstream=upstream, call_was_too_long=True, strict=True)
    CHECKS[upstream](exchange.body)
    assert "shorter" in strings(exchange.body)


@pytest.mark.parametrize(("spent", "cap"), [(30, 70), (0, 98), (100, 100)])
def test_a_prefill_gets_what_is_left_of_the_cap(spent, cap):
    body = responses(max_output_tokens=100)
    exchange = convert_request(body, profile="vllm", continuing="One, two,", spent_tokens=spent)
    assert (exchange.body["max_tokens"], exchange.continuation) == (
        cap,
        "prefill" if spent < 100 else "repeat",
    )


@pytest.mark.parametrize(
    ("upstream", "profile", "fields", "expected"),
    [
        ("chat", "deepseek", minimal("chat", ["f"]), "repeat"),
        ("chat", "vllm", minimal("chat", ["f"], tool_choice="required"), "repeat"),
        ("responses", "vllm", {}, "repeat"),
        ("anthropic", "vllm", {}, "repeat"),
        ("anthropic", "default", {"model": "claude-sonnet-4-5"}, "prefill"),
        ("anthropic", "default", {"model": "claude-sonnet-4-5", "reasoning_effort": "low"}, "repeat"),
        ("anthropic", "default", {"model": "claude-sonnet-4-6"}, "repeat"),
        ("gemini", "google", {"model": "gemini-2.5-flash"}, "prefill"),
        ("gemini", "google", {"model": "gemini-3.6-flash"}, "repeat"),
    ],
)
def test_where_a_prefill_is_refused(upstream, profile, fields, expected):
    assert (
        convert_request(minimal("chat") | fields, "chat", upstream, profile, continuing="a").continuation
        == expected
    )


def test_structured_output_is_prefilled_or_repeated():
    body = minimal("chat", **FORMAT)
    again = convert_request(body, "chat", continuing='{"x')
    assert (again.continuation, again.body) == ("repeat", convert_request(body, "chat").body)
    prefilled = convert_request(body, "chat", profile="vllm", continuing='{"x')
    assert prefilled.continuation == "prefill" and "response_format" not in prefilled.body


def test_white_space_alone_is_not_continued():
    assert (
        convert_request(responses(), profile="vllm", continuing="\n").body
        == convert_request(responses()).body
    )


def test_the_client_s_own_prefill_comes_first():
    body = minimal("anthropic", messages=[say("user", "a"), say("assistant", "On")])
    assert (
        convert_request(body, "anthropic", profile="vllm", continuing="e").body["messages"][-1]["content"]
        == "One"
    )


def test_the_url():
    plain, prefilled = (
        convert_request(responses(), profile="deepseek", continuing=said) for said in ("", "a")
    )
    assert plain.url("https://h/v1/") == "https://h/v1/chat/completions"
    for base in ("https://h/v1?k=1", "https://h?k=1", "https://h/beta?k=1"):
        assert pickle.loads(pickle.dumps(prefilled)).url(base) == "https://h/beta/chat/completions?k=1"
    gemini = convert_request(responses(stream=True), upstream="gemini")
    assert gemini.url("http://h?k=1") == "http://h/models/m:streamGenerateContent?alt=sse&k=1"


def cure(message, body, status=400, **options):
    return convert_request(body, **options).cure(read_error({"error": {"message": message}}, status))


@pytest.mark.parametrize(
    ("message", "cap"),
    [
        ("maximum context length is 32768 tokens. However, you requested 44000 tokens (12000 in the messages, 32000 in the completion)", 20768),  # noqa: E501
        ("maximum context length is 32,768 tokens. However, you requested about 44000 tokens (9000 of text input, 3000 of tool input)", 20768),  # noqa: E501
        ("'max_tokens' is too large: 32000. The maximum context length is 32768 tokens and your request has 12000 input tokens", 20768),  # noqa: E501
        ("input length and `max_tokens` exceed context limit: 188000 + 32000 > 200000", 12000),
        ("`inputs` tokens + `max_new_tokens` must be <= 16000. Given: 1000 `inputs` tokens and 32000 `max_new_tokens`", 15000),  # noqa: E501
        ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens", 16384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", 8192),
        ("max_tokens=32000 cannot be greater than max_model_len=8192", pytest.approx(8150, abs=42)),
        ("maximum context length is 32768 tokens. However, you requested 72000 tokens (40000 in the messages)", None),  # noqa: E501
        ("the request exceeds the available context size (8192 tokens)", None),
        ("prompt is too long: 210000 tokens > 200000 maximum", None),
        ("the valid range of max_tokens is [1, 65536]", None),
    ],
)  # fmt: skip
def test_a_cap_that_does_not_fit(message, cap):
    body = responses(max_output_tokens=32000)
    cured = cure(message, body)
    assert (cured and convert_request(body, profile=cured).body["max_tokens"]) == cap
    assert cure(message, responses()) is None and cure(message, body, 429) is None


def test_the_cap_that_anthropic_needed_is_cured_too():
    cured = cure("max_tokens: 32000 > 4096, which is the maximum allowed", responses(), upstream="anthropic")
    assert convert_request(responses(), upstream="anthropic", profile=cured).body["max_tokens"] == 4096


@pytest.mark.parametrize(
    ("status", "message", "is_cured"),
    [
        (400, "unknown variant `image_url`, expected `text`", True),
        (404, "No endpoints found that support image input", True),
        (500, "image input is not supported - hint: you may need to provide the mmproj", True),
        (400, "org/coder is not a multimodal model", True),
        (400, "This model doesn't support images.", True),
        (400, "We do not support image type bmp.", False),
        (400, "The image is too large.", False),
    ],
)
def test_an_image_for_a_text_only_model(status, message, is_cured):
    body = responses(say("user", [{"type": "input_image", "image_url": PNG_URL}]))
    cured = cure(message, body, status)
    assert (
        cured is not None and PNG_URL not in strings(convert_request(body, profile=cured).body)
    ) == is_cured
    assert cure(message, responses(), status) is None
    assert cure(message, body, status, profile=Profile(images=False)) is None
