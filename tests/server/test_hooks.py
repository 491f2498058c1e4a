"""What an embedder is told and may decide, and what joins our logs to others'."""

import json
import logging
import re
import runpy
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx
import pytest
from starlette.exceptions import HTTPException
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from streamfsm import Filter, Target
from streamfsm.server import Grant, Settings, create_app
from tests.support.rig import (
    ASK,
    DONE,
    HEL,
    WHOLE_ASK,
    error_of,
    eventually,
    on_both_hosts,
    raw_request,
    running,
    text_of,
)

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def with_usage(**usage):
    return b"data: %b\n\n" % json.dumps({"choices": [], "usage": {"prompt_tokens": 5, **usage}}).encode()


class Loud(Filter):
    def rewrite(self, text, kind):
        return text.upper()


def test_a_hook_chooses_upstreams_and_filters_and_its_tenants_share_nothing(upstream, proxy, receipts):
    async def authorize(connection, key):
        if key == "broke":
            raise HTTPException(402, "Pay first.", {"X-Balance": "0"})
        return {
            "key-a": Grant("a", [Target(upstream.url, "for-a", "provider-key")], lambda: [Loud()]),
            "key-b": Grant("b", lambda model: [Target(upstream.url, "for-b")] if model == "m" else []),
            "key-c": Grant("c"),
        }.get(key)

    client = proxy(authorize)
    texts = [
        text_of(client.post("/v1/responses", json=ASK, headers=bearer(f"key-{k}")).content) for k in "abc"
    ]
    assert texts == ["HELLO", "Hello", "Hello"]
    assert [(seen.body["model"], seen.headers["authorization"]) for seen in upstream.seen] == [
        ("for-a", "Bearer provider-key"),
        ("for-b", None),
        ("m", None),
    ]
    assert client.post("/v1/responses", json=ASK | {"model": "n"}, headers=bearer("key-b")).status_code == 404
    assert client.post("/v1/responses", json=ASK).status_code == 401
    refused = client.post("/v1/responses", json=ASK, headers=bearer("broke"))
    assert (error_of(refused), refused.headers["x-balance"]) == ((402, "Pay first."), "0")
    assert client.get("/v1/models", headers=bearer("key-a")).json()["data"][0]["id"] == "for-a"

    stored = client.post("/v1/responses", json=WHOLE_ASK | {"store": True}, headers=bearer("key-a")).json()
    assert stored["output"][0]["content"][0]["text"] == "HELLO"
    found = [client.get(f"/v1/responses/{stored['id']}", headers=bearer(f"key-{k}")) for k in "ab"]
    assert [answer.status_code for answer in found] == [200, 404]
    eventually(lambda: len(receipts) == 10)
    assert [receipt.tenant for receipt in receipts if receipt.usage] == ["a", "b", "c", "a"]


@on_both_hosts
def test_each_turn_on_a_socket_is_authorized_and_accounted_for(proxy, receipts):
    known = {"key": Grant("a")}
    url = str(proxy(lambda connection, key: known.get(key)).base_url.join("/v1/responses")).replace(
        "http", "ws"
    )
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)

    def turn():
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hi"}))
        events = (json.loads(socket.recv(20)) for _ in range(99))
        return next(event for event in events if event["type"] in ("response.completed", "error"))

    with connect(url, additional_headers=bearer("key"), proxy=None) as socket:
        assert turn()["type"] == "response.completed"
        known.clear()
        assert turn()["status"] == 401
    eventually(lambda: [receipt.outcome for receipt in receipts] == ["rejected", "completed", "rejected"])


def test_an_app_needs_an_upstream_or_a_hook():
    create_app(Settings(), authorize=lambda connection, key: None)
    with pytest.raises(ValueError, match="upstream"):
        create_app(Settings())


@on_both_hosts
def test_the_usage_so_far_is_known_after_the_client_leaves(upstream, proxy):
    ended = []

    async def on_end(receipt):
        await anyio.sleep(0)
        ended.append(receipt)

    upstream.stalls_after(with_usage() + HEL)
    with raw_request(proxy(on_end=on_end), ASK) as connection:
        while b"Hel" not in connection.recv(65536):
            pass
    [receipt] = eventually(lambda: ended)
    assert (receipt.outcome, receipt.status, receipt.usage.input_tokens) == ("disconnected", 200, 5)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_end_hook_that_raises_is_logged_and_harms_nobody(proxy, caplog, is_async):
    async def fails_later(receipt):
        raise KeyError

    client = proxy(on_end=fails_later if is_async else lambda receipt: 1 / 0)
    assert text_of(client.post("/v1/responses", json=ASK).content) == "Hello"
    eventually(lambda: "on_end hook failed" in caplog.text)


def test_ids_notes_and_cost_are_passed_on(upstream, proxy, caplog):
    caplog.set_level(logging.DEBUG, "streamfsm.server")
    upstream.answers(HEL + with_usage(cost=0.00025) + DONE)
    client = proxy()
    sent = {"traceparent": TRACEPARENT, "tracestate": "a=1", "x-request-id": "theirs-1"}
    answer = client.post("/v1/responses", json=ASK | {"tools": [{"type": "web_search"}]}, headers=sent)
    assert {name: upstream.seen[0].headers[name] for name in sent} == sent
    assert answer.headers["x-streamfsm-request-id"] == "theirs-1"
    assert answer.headers["x-streamfsm-notes"] == "hosted_tool"
    eventually(lambda: "note=hosted_tool" in caplog.text)
    assert {"id=theirs-1", "cost=0.00025"} <= set(caplog.messages[0].split())
    metrics = client.get("/metrics").text
    assert (
        'first_token_seconds_bucket{le="+Inf"} 1.0' in metrics
        and 'cost_total{provider=""} 0.00025' in metrics
    )

    answer = client.post("/v1/responses", json=ASK, headers={"traceparent": "x", "x-request-id": "a b"})
    headers = upstream.seen[1].headers
    assert headers["x-request-id"] == answer.headers["x-streamfsm-request-id"] != "a b"
    assert "traceparent" not in headers


def test_the_billing_example_reserves_first_and_a_refusal_names_its_tenant(upstream, monkeypatch, caplog):
    def ask():
        return client.stream("POST", "/v1/responses", json=ASK, headers={"authorization": "Bearer globex"})

    for name, value in {
        "UPSTREAM": upstream.url,
        "API_KEY": "k",
        "ACME_KEY": "a",
        "GLOBEX_KEY": "globex",
    }.items():
        monkeypatch.setenv(name, value)
    caplog.set_level(logging.INFO, "streamfsm.server")
    example = runpy.run_path(Path(__file__).parents[2] / "examples/billing_gateway.py")
    upstream.stalls_after(HEL)
    with running(example["app"]) as url, httpx.Client(base_url=url, trust_env=False) as client:
        with ExitStack() as streams:
            assert [streams.enter_context(ask()).status_code for _ in range(5)] == [200] * 3 + [402] * 2
        eventually(lambda: example["reserved"]["globex"] == 0)
    assert re.search("status=402 .* tenant=globex", caplog.text)
