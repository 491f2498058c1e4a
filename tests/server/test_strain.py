"""No request, client or upstream can hold the proxy, or its memory, for long."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import pytest

from streamfsm import Limits
from streamfsm.server import counting, offload, relay
from tests.server.rig import (
    ASK,
    HEL,
    HELLO,
    WHOLE_ASK,
    chunk,
    ending,
    error_of,
    eventually,
    on_both_hosts,
    raw_request,
    text_of,
)

LARGE = "x" * (offload.INLINE_BYTES + 1)


@pytest.mark.parametrize(
    ("path", "module", "slow"),
    [("/v1/messages", relay, "convert_request"), ("/v1/messages/count_tokens", counting, "estimate_tokens")],
)
def test_others_are_served_while_a_large_request_is_worked_on(proxy, monkeypatch, path, module, slow):
    began, may_end, real = threading.Event(), threading.Event(), getattr(module, slow)

    def held_up(*args, **options):
        began.set()
        assert may_end.wait(20)
        return real(*args, **options)

    monkeypatch.setattr(module, slow, held_up)
    client = proxy()
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": LARGE}]}
    with ThreadPoolExecutor() as threads:
        large = threads.submit(client.post, path, json=body)
        assert began.wait(20) and client.get("/health").status_code == 200
        may_end.set()
        assert large.result().status_code == 200


def test_a_huge_request_is_converted_in_another_process(upstream, proxy, monkeypatch, tmp_path):
    monkeypatch.setattr(offload, "THREAD_BYTES", offload.INLINE_BYTES)
    client = proxy(record=str(tmp_path))
    tool = {"type": "function", "name": "a.b", "parameters": {"type": "object"}}
    assert (
        text_of(client.post("/v1/responses", json=ASK | {"input": LARGE, "tools": [tool]}).content) == "Hello"
    )
    assert upstream.seen[0].body["messages"][0]["content"] == LARGE
    assert client.post("/v1/messages/count_tokens", json=[LARGE]).status_code == 400


def test_a_helper_process_that_dies_is_an_error():
    with pytest.raises(ChildProcessError):
        anyio.run(offload.Offloader().run, partial(os._exit, 1), offload.THREAD_BYTES + 1)


def test_count_tokens_takes_half_a_surrogate_pair(proxy):
    client = proxy()
    assert client.post("/v1/messages/count_tokens", content=b'{"messages":["a\\ud83d"]}').status_code == 200
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 100_000}
    counted = client.post(
        "/v1/responses/input_tokens", json={"input": [{"role": "user", "content": [image]}]}
    )
    assert 1500 < counted.json()["input_tokens"] < 1520


def test_bodies_being_read_share_a_budget(proxy, receipts):
    client = proxy(body_budget=1, limits=Limits(max_request_bytes=1000))
    with raw_request(client, b" " * 990, length=999):
        answer = eventually(lambda: (a := client.post("/v1/responses", json=ASK)).status_code == 503 and a)
        assert answer.headers["retry-after"] == "1"
    eventually(lambda: any(receipt.outcome == "disconnected" for receipt in receipts))
    assert client.post("/v1/responses", json=ASK).status_code == 200


@on_both_hosts
def test_an_upload_that_stalls_gets_408(proxy):
    with raw_request(proxy(idle_timeout=0.1), b"{", length=99) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 408")


@on_both_hosts
def test_a_client_that_stops_reading_is_dropped_in_the_end(upstream, proxy, receipts):
    def flood(handler):
        handler.begin()
        for _ in range(20_000):
            handler.write(chunk(content="x" * 16_000))

    upstream.script = flood
    with raw_request(proxy(idle_timeout=1), ASK):
        [receipt] = eventually(lambda: receipts)
        assert receipt.outcome == "disconnected" and upstream.hung_up.wait(20)


def test_an_upstream_that_sends_only_filler_is_ended(upstream, proxy):
    def filler(handler):
        handler.begin()
        handler.write(HEL)
        while not upstream.hung_up.wait(0.005):
            handler.write(b": still here\n\n")

    upstream.script = filler
    kind, message = ending(proxy(idle_timeout=1, answer_timeout=1).post("/v1/responses", json=ASK).content)
    assert (kind, message) == ("response.failed", "The upstream sent only keep-alives for 1 seconds.")


def test_broken_chunking_ends_the_stream_at_once(upstream, proxy):
    upstream.script = lambda h: (h.begin(), h.write(HEL), h.wfile.write(b"HTTP/1.1 502 Bad\r\n"), h.stall())
    frames = proxy().post("/v1/responses", json=ASK).content
    assert text_of(frames) == "Hel" and "not valid HTTP" in ending(frames)[1]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"])
def test_a_client_that_does_not_stream_gets_no_error_with_status_200(upstream, proxy, path):
    upstream.answers(HEL)
    messages = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    body = {"contents": [{"parts": [{"text": "Hi"}]}]} if "beta" in path else messages
    status, message = error_of(proxy().post(path, json=body))
    assert status == 502 and "ended before" in message


def test_an_upstream_that_hangs_up_or_stalls_on_a_side_question(upstream, proxy):
    client = proxy(idle_timeout=0.5, limits=Limits(max_event_bytes=1000))
    upstream.script = lambda handler: setattr(handler, "close_connection", True)
    assert error_of(client.post("/v1/responses", json=WHOLE_ASK))[1].startswith(
        "The upstream gave no HTTP answer"
    )
    assert client.get("/v1/models").status_code == 502
    upstream.answers({"data": ["x" * 2000]})
    assert "longer than 1000 bytes" in error_of(client.get("/v1/models"))[1]
    upstream.script = lambda handler: handler.stall()
    assert client.get("/v1/models").status_code == 504


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/models"])
def test_a_kept_connection_that_turns_out_closed_costs_no_attempt(
    upstream, proxy, receipts, monkeypatch, path
):
    def once_a_connection(handler):
        if hasattr(handler, "has_answered"):
            dropped.append(handler)
            handler.close_connection = True
        else:
            handler.has_answered = True
            handler.reply(HELLO if handler.body else {"data": []})

    def ask():
        answer = client.post(path, json=ASK) if "responses" in path else client.get(path)
        assert answer.status_code == 200 and "failed" not in answer.text
        return dropped

    monkeypatch.setattr(relay, "_STALE_SECONDS", 60)
    upstream.script, dropped, client = once_a_connection, [], proxy()
    eventually(ask)
    assert all(receipt.attempts == 1 for receipt in receipts)


def test_a_defect_still_ends_the_answer(upstream, proxy, monkeypatch, caplog):
    upstream.script = lambda h: (h.begin(), h.write(HEL), h.stall())
    monkeypatch.setattr(relay.Relay, "_feed_with_care", lambda *_: 1 / 0)
    client = proxy()
    assert ending(client.post("/v1/responses", json=ASK).content) == ("response.failed", "The proxy failed.")
    assert error_of(client.post("/v1/responses", json=WHOLE_ASK)) == (500, "The proxy failed.")
    assert "ZeroDivisionError" in caplog.text and upstream.hung_up.wait(20)


def test_requests_in_a_pipeline_and_of_http_1_0_are_answered(upstream, proxy):
    upstream.answers(HELLO)
    client, body = proxy(), json.dumps(ASK).encode()
    with raw_request(client, ASK) as connection:
        connection.sendall(b"POST /v1/responses HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        received = connection.makefile("rb").read()
    assert received.count(b"HTTP/1.1 200") == received.count(b"event: response.completed") == 2
