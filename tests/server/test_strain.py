"""No request, client or upstream can hold the proxy, or its memory, for long."""

import gc
import json
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import pytest

from streamfsm import Limits, offload
from streamfsm.core.jobs import INLINE_BYTES, Run
from streamfsm.gateway import counting
from streamfsm.prefix_cache import cache
from streamfsm.store.memory import MemoryStore
from tests.support.rig import (
    ASK,
    HEL,
    HELLO,
    chunk,
    ending,
    error_of,
    eventually,
    on_both_hosts,
    raw_request,
    text_of,
)

LARGE = "x" * (INLINE_BYTES + 1)


@pytest.mark.parametrize(
    ("path", "module", "slow"),
    [("/v1/messages", cache, "convert_request"), ("/v1/messages/count_tokens", counting, "estimate_tokens")],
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
    monkeypatch.setattr(offload, "THREAD_BYTES", INLINE_BYTES)
    client = proxy(record=str(tmp_path))
    tool = {"type": "function", "name": "a.b", "parameters": {"type": "object"}}
    assert (
        text_of(client.post("/v1/responses", json=ASK | {"input": LARGE, "tools": [tool]}).content) == "Hello"
    )
    assert upstream.seen[0].body["messages"][0]["content"] == LARGE
    assert client.post("/v1/messages/count_tokens", json=[LARGE]).status_code == 400


def test_a_helper_process_that_dies_is_an_error(proxy, monkeypatch):
    with pytest.raises(ChildProcessError):
        anyio.run(
            partial(offload.offload, may_spawn=True), Run(partial(os._exit, 1), 1 << 30, is_picklable=True)
        )
    monkeypatch.setattr(offload, "THREAD_BYTES", INLINE_BYTES)
    monkeypatch.setattr(offload, "_CHILD", os.devnull)
    client = proxy()
    for path in "/v1/responses", "/v1/responses/compact":
        assert error_of(client.post(path, json=ASK | {"input": LARGE})) == (500, "The proxy failed.")


def test_bodies_being_read_share_a_budget(proxy, receipts):
    client = proxy(body_budget=1, limits=Limits(max_request_bytes=1000))
    with raw_request(client, b" " * 990, length=999):
        answer = eventually(lambda: (a := client.post("/v1/responses", json=ASK)).status_code == 503 and a)
        assert answer.headers["retry-after"] == "1"
    eventually(lambda: any(receipt.outcome == "disconnected" for receipt in receipts))
    assert client.post("/v1/responses", json=ASK).status_code == 200


def test_a_stored_request_keeps_its_share_until_it_is_saved(upstream, proxy):
    reached, may_end = threading.Event(), threading.Event()

    class Slow(MemoryStore):
        def read(self, keys):
            reached.set()
            assert may_end.wait(20)
            return super().read(keys)

    client = proxy(store=Slow(), body_budget=1, limits=Limits(max_request_bytes=1000))
    large = ASK | {"input": "x" * 600, "store": True}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.post, "/v1/responses", json=large | {"previous_response_id": "r"})
        assert reached.wait(20)
        status = client.post("/v1/responses", json=large).status_code
        may_end.set()
        assert (status, waiting.result().status_code) == (503, 400)
    upstream.stalls_after(HEL)
    with client.stream("POST", "/v1/responses", json=large) as first:
        upstream.answers(HELLO)
        assert (first.status_code, client.post("/v1/responses", json=large).status_code) == (200, 503)
    eventually(lambda: client.post("/v1/responses", json=large).status_code == 200)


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


@pytest.mark.parametrize(
    "fields",
    [{}, {"store": True}, {"tools": 3}, {"previous_response_id": "r"}, {"model": LARGE * 3}, {"input": 3}],
    ids=["answered", "stored", "bad field", "no parent", "too large", "bad input"],
)
def test_a_request_that_has_ended_leaves_no_body_to_the_collector(
    upstream, proxy, receipts, tmp_path, fields
):
    client = proxy(limits=Limits(max_request_bytes=4 * len(LARGE)), store=str(tmp_path / "db"))
    body = json.dumps(ASK | {"input": LARGE * 2, "filler": LARGE} | fields).encode()
    client.post("/v1/responses", content=iter([body]) if "model" in fields else body)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            client.post("/v1/responses", content=iter([body]) if "model" in fields else body)
        eventually(lambda: len(receipts) == 11)
        upstream.seen.clear()
        assert tracemalloc.get_traced_memory()[0] < 4 * len(body)
    finally:
        tracemalloc.stop()
        gc.enable()
