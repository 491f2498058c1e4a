"""The side requests with which Claude Code and Gemini CLI search the web."""

import json

import pytest
from anthropic.types import Message

from streamfsm import RequestError, check_stream, convert_request
from tests.request.support import codes, minimal, say

SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
ASKS = {
    "anthropic": minimal("anthropic", messages=[say("user", "Perform a web search for the query: tides")])
    | {"tools": [SEARCH], "system": "You search.", "tool_choice": {"type": "tool", "name": "web_search"}},
    "gemini": minimal("gemini") | {"tools": [{"google_search": {}}]},
}
INVENTION = {"choices": [{"message": {"content": "Invented."}, "finish_reason": "stop"}]}


@pytest.mark.parametrize("client", ASKS)
@pytest.mark.parametrize(
    "feed",
    [
        lambda t: t.close(),
        lambda t: t.feed(b"data: %b\n\n" % json.dumps(INVENTION).encode()) + t.close(),
        lambda t: t.feed_chunk(INVENTION) + t.close(),
        lambda t: t.feed_response(INVENTION),
    ],
)
def test_the_client_is_told_that_search_is_unavailable_whatever_the_model_says(client, feed):
    exchange = convert_request(ASKS[client], client)
    frames = feed(translator := exchange.translator())
    assert exchange.is_answered and codes(exchange) == ["search_unavailable"]
    assert not check_stream(frames, client)
    assert b"unavailable" in frames and b"Invented" not in frames and translator.outcome.status == "completed"


def test_anthropic_s_own_form_of_it():
    use, result, _ = Message.model_validate(
        convert_request(ASKS["anthropic"], "anthropic").convert_answer(b"").body
    ).content
    assert (use.input, result.tool_use_id, result.content.error_code) == (
        {"query": "tides"},
        use.id,
        "unavailable",
    )


@pytest.mark.parametrize("client", ASKS)
@pytest.mark.parametrize(
    ("upstream", "profile", "word"),
    [
        ("responses", "openai", "web_search"),
        ("anthropic", "anthropic", "web_search_20250305"),
        ("gemini", "default", "google"),
        ("chat", "openrouter", "plugins"),
    ],
)
def test_an_upstream_that_can_search_is_asked_to(client, upstream, profile, word):
    exchange = convert_request(ASKS[client], client, upstream, profile, strict=True)
    assert not exchange.is_answered and word in json.dumps(exchange.body)


@pytest.mark.parametrize(
    ("client", "upstream", "profile"),
    [
        ("anthropic", "responses", "default"),
        ("anthropic", "anthropic", "llama-cpp"),
        ("gemini", "anthropic", "kimi"),
    ],
)
def test_speaking_a_dialect_is_not_having_its_search(client, upstream, profile):
    assert convert_request(ASKS[client], client, upstream, profile).is_answered


def test_domains_are_kept_or_noted():
    body = ASKS["anthropic"] | {"tools": [SEARCH | {"allowed_domains": ["a.example"]}]}
    kept = convert_request(body, "anthropic", "responses", "openai")
    assert (kept.body["tools"][0]["filters"], kept.notes) == ({"allowed_domains": ["a.example"]}, [])
    assert codes(convert_request(body, "anthropic", "gemini")) == ["dropped"]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [SEARCH, {"name": "f", "input_schema": {}}]},
        {"tools": [SEARCH, {"type": "bash_20250124", "name": "bash"}]},
        {"messages": [say("user", "a"), say("assistant", "b"), say("user", "c")]},
    ],
)
def test_a_conversation_that_merely_offers_search_goes_on(fields):
    exchange = convert_request(ASKS["anthropic"] | {"tool_choice": None} | fields, "anthropic")
    assert not exchange.is_answered and "hosted_tool" in codes(exchange)


@pytest.mark.parametrize("upstream", ["chat", "responses", "anthropic"])
def test_a_page_is_not_invented_either(upstream):
    with pytest.raises(RequestError, match="fetches"):
        convert_request(minimal("gemini") | {"tools": [{"urlContext": {}}]}, "gemini", upstream, "openai")
