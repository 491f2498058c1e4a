"""Unmodified SDKs on a provider of another dialect, with no server between."""

import json

import anthropic
import anyio
import httpx2
import openai
import pytest

from streamfsm import Translator
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from tests.support.rig import CALL_BEGUN, HEL, HELLO, Upstream, whole


@pytest.fixture
def upstream():
    with Upstream().running() as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def create(request, upstream):
    """`responses.create`, with a stream read to a list of at most `events` events."""
    options = {"base_url": upstream.url, "api_key": "k", "max_retries": 0}

    def call(events=99, **body):
        with openai.OpenAI(http_client=httpx2.Client(transport=TranslatingTransport()), **options) as client:
            answer = client.responses.create(**body)
            if not body.get("stream"):
                return answer
            with answer:
                read = [event for _, event in zip(range(events), answer, strict=False)]
            assert events == 99 or upstream.hung_up.wait(20)
            return read

    async def acall(events=99, **body):
        http_client = httpx2.AsyncClient(transport=AsyncTranslatingTransport())
        async with openai.AsyncOpenAI(http_client=http_client, **options) as client:
            answer = await client.responses.create(**body)
            if not body.get("stream"):
                return answer
            read = []
            async with answer:
                while len(read) < events and (event := await anext(answer, None)):
                    read.append(event)
            assert events == 99 or await anyio.to_thread.run_sync(upstream.hung_up.wait, 20)
            return read

    def create(**body):
        body = {"model": "m", "input": "Hi"} | body
        return call(**body) if request.param == "sync" else anyio.run(lambda: acall(**body))

    return create


def test_responses_on_a_chat_provider(upstream, create):
    assert create().output_text == "Hello"
    assert create(stream=True)[-1].response.output_text == "Hello"
    for seen in upstream.seen:
        assert (seen.path, seen.headers["authorization"]) == ("/v1/chat/completions", "Bearer k")
        assert seen.body["messages"] == [{"role": "user", "content": "Hi"}]


def test_errors_reach_the_sdk_as_its_own(upstream, create):
    upstream.answers({"detail": "Slow down"}, 429, headers={"retry-after": "7"})
    with pytest.raises(openai.RateLimitError, match="Slow down") as raised:
        create(stream=True)
    assert raised.value.response.headers["retry-after"] == "7"
    upstream.answers(json.dumps(whole(content="Hello")).encode()[:-30], kind="application/json")
    with pytest.raises(openai.InternalServerError):
        create()
    with pytest.raises(openai.BadRequestError, match="input"):
        create(input=5)


def test_the_sdks_timeout_ends_a_stalled_stream(upstream, create):
    upstream.stalls_after(CALL_BEGUN)
    types = [event.type for event in create(stream=True, timeout=0.5)]
    assert types[-1] == "response.failed" and "response.output_item.done" not in types


def test_closing_a_stream_closes_the_upstream(upstream, create):
    upstream.stalls_after(HEL)
    assert [event.type for event in create(stream=True, events=1)] == ["response.created"]


def test_an_answer_in_the_upstreams_own_dialect_is_gated_and_keeps_its_id(upstream):
    transport = TranslatingTransport(model="other")
    with openai.OpenAI(
        http_client=httpx2.Client(transport=transport), base_url=upstream.url, api_key="k"
    ) as sdk:
        ask = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        assert sdk.chat.completions.create(**ask).id == whole()["id"]
        upstream.answers(CALL_BEGUN)
        chunks = []
        with pytest.raises(openai.APIError, match="without a finish reason"):
            chunks.extend(sdk.chat.completions.create(**ask, stream=True))
    assert "Paris" not in str(chunks) and [seen.body["model"] for seen in upstream.seen] == ["other"] * 4


def test_the_sdks_retries_and_ours_do_not_multiply(upstream):
    upstream.answers(HEL)
    http_client = httpx2.Client(transport=TranslatingTransport())
    with (
        openai.OpenAI(http_client=http_client, base_url=upstream.url, api_key="k") as sdk,
        pytest.raises(openai.InternalServerError),
    ):
        sdk.responses.create(model="m", input="Hi")
    assert len(upstream.seen) == 3


def test_other_requests_pass_unchanged(upstream):
    body = {"model": "m", "messages": [], "unheard_of": 1}
    with httpx2.Client(transport=TranslatingTransport(), base_url=upstream.url) as client:
        for path in ("/moderations", "/embeddings"):
            assert client.post(path, json=body).json() == whole(content="Hello")
    assert [seen.body for seen in upstream.seen] == [body, body]


def test_the_key_moves_to_the_upstreams_header(upstream):
    translator = Translator("chat", "gemini")
    upstream.answers(translator.feed(HELLO))
    http_client = httpx2.Client(transport=TranslatingTransport("gemini", model="g"))
    base_url = upstream.url.removesuffix("/v1")
    with anthropic.Anthropic(base_url=base_url, api_key="k", http_client=http_client) as client:
        ask = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        with client.messages.stream(**ask) as stream:
            assert stream.get_final_text() == "Hello"
    [seen] = upstream.seen
    assert seen.path == "/v1/models/g:streamGenerateContent?alt=sse"
    assert (seen.headers["x-goog-api-key"], seen.headers["x-api-key"]) == ("k", None)
