"""The ASGI and the WSGI middleware, around apps of their own."""

import asyncio
import gzip
import json
import threading
import time

import anyio
import flask
import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import Response, StreamingResponse

from streamfsm import Limits, parse_events
from streamfsm.adapters import asgi, wsgi
from streamfsm.store import open_store
from tests.support.hosts import running_wsgi
from tests.support.rig import (
    ASK,
    CALL_BEGUN,
    DONE,
    HEL,
    HELLO,
    LO,
    STOP,
    chunk,
    ending,
    eventually,
    running,
    text_of,
)

MESSAGES = {"model": "m", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
MODELS = {"object": "list", "data": [{"id": "m", "object": "model", "own": True}]}


class Host:
    """An app whose Chat route gives `chunks`: bytes, seconds to wait, or an exception to raise."""

    def __init__(self, kind):
        self.kind, self.chunks, self.headers = kind, [HELLO], {}
        self.seen, self.receipts, self.events = [], [], []

    def serving(self, prefix="/v1", **options):
        options.setdefault("on_end", self.receipts.append)
        return (self._fastapi if self.kind == "asgi" else self._flask)(prefix, options)

    def _fastapi(self, prefix, options):
        app = FastAPI()
        app.add_middleware(asgi.TranslatingMiddleware, **options)

        async def body():
            try:
                for each in self.chunks:
                    if isinstance(each, Exception):
                        raise each
                    if isinstance(each, bytes):
                        yield each
                    else:
                        await asyncio.sleep(each)
                self.events.append("ran to its end")
            finally:
                self.events.append("closed")

        @app.post(f"{prefix}/chat/completions")
        async def chat(request: Request, tasks: BackgroundTasks):
            self.seen.append((dict(request.headers), request.url.query, await request.json()))
            tasks.add_task(self.events.append, "afterwards")
            return StreamingResponse(body(), headers=self.headers, media_type="text/event-stream")

        app.get(f"{prefix}/models")(lambda: MODELS)
        app.post("/{rest:path}")(lambda: Response("own"))
        return running(app)

    def _flask(self, prefix, options):
        app = flask.Flask("host")
        app.wsgi_app = wsgi.TranslatingMiddleware(app.wsgi_app, **options)

        def body():
            try:
                for each in self.chunks:
                    if isinstance(each, Exception):
                        raise each
                    if isinstance(each, bytes):
                        yield each
                    else:
                        time.sleep(each)
                assert flask.request.path.endswith("/chat/completions")
                self.events.append("ran to its end")
            finally:
                self.events.append("closed")

        @app.post(f"{prefix}/chat/completions")
        def chat():
            request = flask.request
            headers = {name.lower(): value for name, value in request.headers}
            self.seen.append((headers, request.query_string.decode(), request.json))
            response = flask.Response(flask.stream_with_context(body()), headers=self.headers)
            response.call_on_close(lambda: self.events.append("afterwards"))
            return response

        app.get(f"{prefix}/models", endpoint="models")(lambda: MODELS)
        app.post("/<path:rest>", endpoint="own")(lambda rest: "own")
        return running_wsgi(app)


@pytest.fixture(params=["asgi", "wsgi"])
def host(request):
    return Host(request.param)


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, timeout=20) as client:
        yield client


def test_the_app_sees_a_chat_request_with_the_clients_headers_and_finishes_its_work(host, client):
    host.chunks, host.headers = [HEL, LO, STOP, DONE, 0.05], {"set-cookie": "a=b", "etag": "stale"}
    sent = {"x-api-key": "key-of-ann", "x-tenant": "acme", "accept-encoding": "gzip"}
    with host.serving() as url:
        answer = client.post(f"{url}/v1/messages?beta=true&team=7", json=MESSAGES, headers=sent)
        eventually(lambda: "afterwards" in host.events)
    client.cookies.clear()
    ((headers, query, body),), (receipt,) = host.seen, host.receipts
    assert (headers["authorization"], headers["x-tenant"], query) == ("Bearer key-of-ann", "acme", "team=7")
    assert (headers["accept-encoding"], body["messages"]) == ("identity", MESSAGES["messages"])
    assert parse_events(answer.content)[-1].type == "message_stop"
    assert (answer.headers["set-cookie"], "etag" in answer.headers) == ("a=b", False)
    assert host.events == ["ran to its end", "closed", "afterwards"]
    assert (receipt.outcome, receipt.usage.total_tokens, receipt.estimated_usage) == ("completed", 10, None)


def test_the_apps_own_routes_are_left_alone(host, client):
    host.chunks = [CALL_BEGUN]
    with host.serving() as url:
        for path in "/v1/threads/1/messages", "/messages", "/forms/responses", "/v1/embeddings":
            assert client.post(url + path, json=MESSAGES).text == "own"
        assert client.post(f"{url}/v1/chat/completions", json=MESSAGES).content == CALL_BEGUN
        assert client.get(f"{url}/v1/models").json() == MODELS
    assert host.receipts == []


def test_models_and_token_counts_come_in_each_dialects_shape_under_any_base(host, client):
    with host.serving("/api/v1", base="/api/v1") as url:
        anthropic = client.get(f"{url}/api/v1/models", headers={"anthropic-version": "2023-06-01"}).json()
        gemini = client.get(f"{url}/api/v1beta/models").json()
        codex = client.get(f"{url}/api/v1/models?client_version=1").json()
        count = client.post(f"{url}/api/v1/messages/count_tokens", json=MESSAGES).json()
        assert client.post(f"{url}/v1/messages", json=MESSAGES).text == "own"
    assert (anthropic["data"][0]["type"], gemini["models"][0]["name"]) == ("model", "models/m")
    assert codex["models"][0]["slug"] == "m" and count["input_tokens"] > 0


def test_an_exception_ends_the_stream_and_is_logged_but_not_shown(host, client, caplog):
    host.chunks = [chunk(content="word " * 40), CALL_BEGUN, RuntimeError("postgres://secret")]
    with host.serving() as url:
        answer = client.post(f"{url}/v1/responses", json=ASK)
        (receipt,) = eventually(lambda: host.receipts)
    assert ending(answer.content)[0] == "response.failed" and len(host.seen) == 1
    assert "secret" not in answer.text and "function_call" not in answer.text and "secret" in caplog.text
    assert receipt.usage is None and receipt.estimated_usage.output_tokens == (200 + 17) // 4
    assert receipt.estimated_usage.input_tokens > 0


def test_a_client_that_leaves_stops_the_app_and_gets_one_receipt(host, client):
    host.chunks = [HEL, 30] if host.kind == "asgi" else [HEL, 0.01] * 3000
    with host.serving() as url:
        with client.stream("POST", f"{url}/v1/responses", json=ASK) as answer:
            next(answer.iter_raw())
        eventually(lambda: "closed" in host.events and host.receipts)
    (receipt,) = host.receipts
    assert (
        receipt.outcome == "disconnected" and receipt.estimated_usage and "ran to its end" not in host.events
    )


def test_a_held_call_gets_keepalives(host, client):
    piece = chunk(tool_calls=[{"index": 0, "function": {"arguments": " "}}])
    host.chunks = [CALL_BEGUN, *[0.03, piece] * 10, chunk("tool_calls"), DONE]
    with host.serving(keepalive=0.05) as url:
        types = [
            event.type for event in parse_events(client.post(f"{url}/v1/messages", json=MESSAGES).content)
        ]
    assert types.index("content_block_start") > 3 and types[-1] == "message_stop"


def test_gzip_a_second_attempt_and_a_store(host, client):
    host.chunks, host.headers = [gzip.compress(HELLO)], {"content-encoding": "gzip"}
    with host.serving(store=open_store("memory"), attempts=2) as url:
        frames = client.post(f"{url}/v1/responses", json=ASK | {"store": True}).content
        stored = client.get(f"{url}/v1/responses/{parse_events(frames)[-1].data['response']['id']}").json()
        host.chunks = [gzip.compress(CALL_BEGUN)]
        cut = client.post(f"{url}/v1/responses", json=ASK).content
    assert text_of(frames) == stored["output"][0]["content"][0]["text"] == "Hello"
    assert (ending(cut)[0], len(host.seen)) == ("response.incomplete", 3)


def test_bad_requests_never_reach_the_app_and_a_failing_hook_harms_nobody(host, client, caplog):
    with host.serving(limits=Limits(max_request_bytes=500), on_end=lambda receipt: 1 / 0) as url:
        bodies = b"{", b" " * 501, json.dumps(ASK).encode()
        statuses = [client.post(f"{url}/v1/responses", content=body).status_code for body in bodies]
        eventually(lambda: caplog.text.count("on_end hook failed") == 3)
    assert (statuses, len(host.seen)) == ([400, 413, 200], 1)


@pytest.mark.parametrize("middleware", [asgi.TranslatingMiddleware, wsgi.TranslatingMiddleware])
def test_a_wrong_option_fails_at_once(middleware):
    with pytest.raises(TypeError, match="Did you mean 'truncation'"):
        middleware(None, truncaton="failed")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_slow_client_gets_every_frame_in_order_from_the_apps_own_task(backend):
    sent, tasks, receipts = [], set(), []

    async def app(scope, receive, send):
        assert scope["path"] == "/llm/v1/chat/completions"
        await send({"type": "http.response.start", "status": 200})
        for number in range(30):
            await send({"type": "http.response.body", "body": chunk(content=f"{number} "), "more_body": True})
            await anyio.sleep(0.004 * (number % 4))
        await send({"type": "http.response.body", "body": STOP})

    async def send(message):
        if b"output_text.delta" in message.get("body", b""):
            tasks.add(anyio.get_current_task().id)
        await anyio.sleep(0.003)
        sent.append(message.get("body", b""))

    async def on_end(receipt):
        await anyio.sleep(0.01)
        receipts.append((receipt.outcome, threading.get_ident()))

    async def main():
        messages = [{"type": "http.request", "body": json.dumps(ASK).encode()}]

        async def receive():
            return messages.pop() if messages else await anyio.sleep_forever()

        scope = {"type": "http", "method": "POST", "path": "/llm/v1/responses", "root_path": "/llm"}
        middleware = asgi.TranslatingMiddleware(app, keepalive=0.004, on_end=on_end)
        await middleware(scope | {"query_string": b"", "headers": []}, receive, send)
        return anyio.get_current_task().id

    assert anyio.run(main, backend=backend) in tasks
    events = parse_events(b"".join(sent))
    assert [event.data["sequence_number"] for event in events] == list(range(len(events)))
    assert text_of(b"".join(sent)).split() == list(map(str, range(30)))
    assert receipts == [("completed", threading.get_ident())]


def test_an_estimate_counts_an_image_at_a_flat_rate(host, client):
    host.chunks = [HEL]
    image = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgoA" + "A" * 400_000}
    content = [image, {"type": "input_text", "text": "word" * 2000}]
    with host.serving() as url:
        client.post(f"{url}/v1/responses", json=ASK | {"input": [{"role": "user", "content": content}]})
        (receipt,) = eventually(lambda: host.receipts)
    assert receipt.estimated_usage.input_tokens == pytest.approx(1500 + 2000, rel=0.03)
