"""Every route, each way of passing a key, and what the upstream is sent."""

import json

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from streamfsm import Translator, parse_events
from streamfsm.server import Settings, create_app
from tests.support.rig import (
    ASK,
    HELLO,
    ending,
    raw_request,
    running,
    text_of,
)

MESSAGES = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
STREAMING = {
    "responses": ("/v1/responses", ASK, {"authorization": "Bearer k"}),
    "chat": ("/v1/chat/completions", MESSAGES | {"stream": True}, {"authorization": "Bearer k"}),
    "anthropic": ("/v1/messages", MESSAGES | {"stream": True}, {"x-api-key": "k"}),
    "gemini": ("/v1beta/models/m:streamGenerateContent?alt=sse", CONTENTS, {"x-goog-api-key": "k"}),
}
UPGRADE = {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-version": "13"}


def translated(stream, upstream, client):
    translator = Translator(upstream, client)
    return translator.feed(stream) + translator.close()


@pytest.mark.parametrize("dialect", STREAMING)
def test_every_client_streams_from_every_upstream(upstream, proxy, dialect):
    path, _, key = STREAMING[dialect]
    upstream.answers(translated(HELLO, "chat", dialect))
    base = upstream.url + ("beta" if dialect == "gemini" else "")
    client = proxy(upstream=base, upstream_dialect=dialect)
    for name, (route, body, headers) in STREAMING.items():
        answer = client.post(route, json=body, headers=headers)
        assert answer.headers["content-type"].startswith("text/event-stream"), answer.text
        frames = translated(answer.content, name, "responses")
        assert (text_of(frames), ending(frames)) == ("Hello", ("response.completed", None))
        seen = upstream.seen[-1]
        assert seen.path == path
        keys = {
            h: seen.headers[h] for h in ("authorization", "x-api-key", "x-goog-api-key") if h in seen.headers
        }
        assert keys == key
        assert ("anthropic-version" in seen.headers) == (dialect == "anthropic")


def test_a_gemini_client_may_put_key_and_model_in_the_url(upstream, proxy):
    answer = proxy().post("/v1beta/models/acme/llama3:8b:generateContent?key=k", json=CONTENTS)
    assert answer.json()["candidates"][0]["content"]["parts"] == [{"text": "Hello"}]
    assert upstream.seen[0].body["model"] == "acme/llama3:8b"
    assert upstream.seen[0].headers["authorization"] == "Bearer k"


def test_settings_shape_the_upstream_request(upstream, proxy):
    client = proxy(
        upstream=upstream.url + "/?api-version=1",
        model="other",
        key="held",
        headers={"X-Title": "mine"},
        body_fields={"top_k": 5, "stream_options": None},
    )
    client.post(
        "/v1/responses", json=ASK, headers={"authorization": "Bearer k", "cookie": "a=b", "session-id": "s"}
    )
    [seen] = upstream.seen
    assert seen.path == "/v1/chat/completions?api-version=1"
    assert (seen.body["model"], seen.body["top_k"], "stream_options" in seen.body) == ("other", 5, False)
    assert (seen.headers["authorization"], seen.headers["x-title"]) == ("Bearer held", "mine")
    assert "cookie" not in seen.headers and "session-id" not in seen.headers


def test_beta_headers_pass_only_within_a_dialect(upstream, proxy):
    for dialect in ("anthropic", "chat"):
        proxy(upstream_dialect=dialect).post("/v1/messages", json=MESSAGES, headers={"anthropic-beta": "b"})
    assert [seen.headers["anthropic-beta"] for seen in upstream.seen] == ["b", None]


@pytest.mark.parametrize(
    ("path", "field", "wrap"),
    [
        ("/v1/messages/count_tokens", "input_tokens", lambda text: {"messages": [{"content": text}]}),
        (
            "/v1beta/models/m:countTokens",
            "totalTokens",
            lambda text: {"contents": [{"parts": [{"text": text}]}]},
        ),
    ],
)
def test_token_counts_across_dialects_are_marked_as_estimates(upstream, proxy, path, field, wrap):
    client = proxy()
    image = {"mimeType": "image/png", "data": "A" * 400_000}
    answers = [client.post(path, json=wrap(text)) for text in ("", "word" * 100, "字" * 100, image)]
    empty, *counts = (answer.json()[field] for answer in answers)
    assert [count - empty for count in counts] == [100, 100, 1500]
    assert answers[0].headers["x-streamfsm-estimate"] == "true"
    assert client.post(path, content=b"[" * 100_000).status_code == 400
    assert upstream.seen == []


def test_token_counts_within_a_dialect_come_from_the_upstream(upstream, proxy):
    upstream.answers({"input_tokens": 42})
    answer = proxy(upstream_dialect="anthropic", model="other").post(
        "/v1/messages/count_tokens", json=MESSAGES
    )
    assert (answer.json(), "x-streamfsm-estimate" in answer.headers) == ({"input_tokens": 42}, False)
    proxy(upstream_dialect="gemini").post("/v1beta/models/a%3Fb:countTokens", json=CONTENTS)
    assert [seen.path for seen in upstream.seen] == [
        "/v1/messages/count_tokens",
        "/v1/models/a%3Fb:countTokens",
    ]
    assert upstream.seen[0].body["model"] == "other"


def test_models_are_listed_in_the_clients_shape(upstream, proxy):
    upstream.answers({"models": [{"name": "models/a"}, {"name": "models/b"}]})
    client = proxy(upstream_dialect="gemini")
    assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["a", "b"]
    assert client.get("/v1/models", headers={"anthropic-version": "1"}).json()["data"][0]["type"] == "model"
    assert proxy(model="only").get("/v1beta/models").json()["models"][0]["name"] == "models/only"
    upstream.answers({"hello": 1})
    assert client.get("/v1/models").status_code == 502


def test_requests_that_fit_no_route(proxy):
    client = proxy()
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/v1/messages", headers={"upgrade": "websocket"}).status_code == 426
    assert client.head("/api/hello").status_code == 200
    assert client.get("/v1/responses").headers["allow"] == "POST"
    assert client.post("/responses", json=ASK).json()["error"]["code"] == "not_found"
    assert "alt=sse" in client.post("/v1beta/models/m:streamGenerateContent", json=CONTENTS).text


def test_the_app_mounts_in_another(upstream):
    inner = create_app(Settings(upstream=upstream.url))
    outer = Starlette(routes=[Mount("/llm", inner)], lifespan=inner.router.lifespan_context)
    with running(outer, ws="auto") as url, httpx.Client(base_url=f"{url}/llm", trust_env=False) as client:
        assert parse_events(client.post("/v1/responses", json=ASK).content)[-1].type == "response.completed"
        handshake = UPGRADE | {"sec-websocket-key": "A" * 22 + "=="}
        assert client.get("/v1/messages", headers=handshake).status_code == 426


def test_count_tokens_takes_half_a_surrogate_pair(proxy):
    client = proxy()
    assert client.post("/v1/messages/count_tokens", content=b'{"messages":["a\\ud83d"]}').status_code == 200
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 100_000}
    counted = client.post(
        "/v1/responses/input_tokens", json={"input": [{"role": "user", "content": [image]}]}
    )
    assert 1500 < counted.json()["input_tokens"] < 1520


def test_requests_in_a_pipeline_and_of_http_1_0_are_answered(upstream, proxy):
    upstream.answers(HELLO)
    client, body = proxy(), json.dumps(ASK).encode()
    with raw_request(client, ASK) as connection:
        connection.sendall(b"POST /v1/responses HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        received = connection.makefile("rb").read()
    assert received.count(b"HTTP/1.1 200") == received.count(b"event: response.completed") == 2


def test_a_search_that_the_upstream_cannot_make_is_not_left_to_the_model(upstream, proxy):
    client = proxy()
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    asked = [{"role": "user", "content": "Perform a web search for the query: tides"}]
    assert (
        "unavailable" in client.post("/v1/messages", json=MESSAGES | {"tools": tools, "messages": asked}).text
    )
    body = {"contents": [{"parts": [{"text": "tides"}]}], "tools": [{"googleSearch": {}}]}
    assert "unavailable" in client.post("/v1beta/models/m:generateContent", json=body).text
    assert upstream.seen == []


def test_every_page_of_the_upstreams_models_is_listed(upstream, proxy):
    first = {"data": [{"id": "a"}], "has_more": True, "last_id": "a"}
    last = {"data": [{"id": "org/b", "max_input_tokens": 5000}]}
    upstream.script = lambda handler: handler.reply(last if "after_id=a" in handler.path else first)
    client = proxy(upstream_dialect="anthropic")
    listing = client.get("/v1/models", headers={"authorization": "Bearer k"}).json()
    assert [model["id"] for model in listing["data"]] == ["a", "org/b"]
    assert upstream.seen[0].headers["x-api-key"] == "k"
    assert client.get("/v1/models/c").status_code == 404
    assert proxy(model="org/b").get("/v1/models/org/b").json()["context_window"] == 5000
    upstream.answers(HELLO, 500)
    assert proxy(model="only").get("/v1/models/only").status_code == 200


@pytest.mark.parametrize(
    "given",
    [
        {"config": "file.toml", "model": "m"},
        {"attempts": 0},
        {"calls": "never"},
        {"key": "a\nb"},
        {"keepalive": 0},
        {"shutdown_grace": -1},
    ],
)
def test_bad_settings_are_refused_by_name(given):
    with pytest.raises(ValueError, match=list(given)[-1]):
        Settings(**given)
