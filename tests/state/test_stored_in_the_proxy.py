"""State over HTTP: whose it is, and what it survives."""

import json
import os
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from streamfsm import offload, parse_events
from streamfsm.core.jobs import INLINE_BYTES
from streamfsm.state import StoreError
from streamfsm.state.reading import TopLevel
from tests.state.model import SUMMARY, says, spoken
from tests.state.proxy import Served, serve, served
from tests.state.support import Watched, user, wait_until
from tests.state.validity import check_response, check_stream
from tests.support.streams import text

HISTORY = [user("Tea, please."), {"role": "assistant", "content": "Boiling."}, user("Milk?")]
EAGER = [{"type": "compaction", "compact_threshold": 1}]


def test_the_openai_sdk_chains_retrieves_lists_counts_compacts_connects_and_deletes(proxy):
    responses = proxy.sdk().responses
    first = responses.create(model="m", input="One. " * 50)
    with responses.stream(model="m", input="Two.", previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    assert responses.retrieve(second.id).output_text == "Answer 2."
    assert [item.role for item in responses.input_items.list(second.id, limit=2)] == [
        "user",
        "assistant",
        "user",
    ]
    counts = [
        responses.input_tokens.count(input="Three.", **fields).input_tokens
        for fields in ({}, {"previous_response_id": second.id})
    ]
    assert counts[1] > counts[0] + 50
    compacted = responses.compact(model="m", previous_response_id=second.id)
    responses.create(model="m", input=[*compacted.to_dict(warnings=False)["output"], user("Three.")])
    assert SUMMARY in json.dumps(proxy.model.last)
    with responses.connect() as connection:
        connection.response.create(model="m", input="Three.", previous_response_id=second.id)
        third = next(event.response for event in connection if event.type == "response.completed")
    assert len(spoken(proxy.model.last)) == 5
    responses.delete(third.id)
    assert proxy.request("GET", f"/responses/{third.id}").status_code == 404


def test_a_second_key_finds_nothing_anywhere(proxy):
    conversation = proxy.post("/conversations", items=[user("Zero.") | {"id": "msg_0"}]).json()["id"]
    response = proxy.post(input="One.").json()
    (asked,) = proxy.request("GET", f"/responses/{response['id']}/input_items").json()["data"]
    of_response, of_conversation = f"/responses/{response['id']}", f"/conversations/{conversation}"
    routes = [
        *(("GET", of_response + end) for end in ("", "/input_items")),
        *((method, of_conversation + end) for method in ("GET", "POST") for end in ("", "/items")),
        *((method, f"{of_conversation}/items/msg_0") for method in ("GET", "DELETE")),
        ("DELETE", of_conversation),
        ("DELETE", of_response),
    ]
    for method, path in ("POST", f"{of_response}/cancel"), *routes:
        assert proxy.request(method, path, "key-two").status_code == 404, (method, path)
    references = [{"id": response["output"][0]["id"]}], [{"id": asked["id"]}]
    mentions = [{"previous_response_id": response["id"]}, {"conversation": conversation}]
    with proxy.socket("key-two") as line:
        for fields in [each | {"input": "Two."} for each in mentions] + [
            {"input": each} for each in references
        ]:
            for path in "/responses", "/responses/compact", "/responses/input_tokens":
                assert "not found" in proxy.post(path, "key-two", **fields).json()["error"]["message"]
            line.send(**fields)
            assert "not found" in line.next()["error"]["message"]
    assert proxy.post("/conversations", "key-two", items=references[0]).status_code == 404
    assert len(proxy.model.requests) == 1
    assert [proxy.request(*route).status_code for route in routes] == [200] * len(routes)


def test_a_body_that_conversion_refuses_gets_the_same_error_stored_or_not(proxy):
    for fields in {"input": 3}, {"input": [3]}, {"input": "One.", "model": 3}:
        stored, unstored = (proxy.post(store=store, **fields) for store in (True, False))
        assert (stored.status_code, stored.json()) == (400, unstored.json())
    assert proxy.request("POST", "/responses/compact", content=b"{").status_code == 400


def test_a_huge_request_is_read_in_another_process_and_stored_whole(proxy, monkeypatch):
    monkeypatch.setattr(offload, "THREAD_BYTES", INLINE_BYTES)
    words, readers = "".join(map(str, range(400_000))), []
    monkeypatch.setattr(TopLevel, "items", lambda *_: readers.append("this process"))
    first = proxy.post(input=words).json()
    refused = proxy.post(input=words, background=True)
    assert (readers, refused.json()["error"]["code"]) == ([], "unsupported_parameter")
    monkeypatch.undo()
    proxy.post(input="Two.", previous_response_id=first["id"])
    assert spoken(proxy.model.last) == [("user", words), ("assistant", "Answer 1."), ("user", "Two.")]


def test_an_upstream_s_error_keeps_its_status_and_headers(proxy):
    for fields in {}, {"stream": True}, {"stream": True, "context_management": EAGER}:
        proxy.model.will((429, {"error": "Slow down."}, {"retry-after": "7"}))
        refused = proxy.post(input=HISTORY, **fields)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "7")


def test_a_compacted_answer_streamed_or_whole(proxy):
    fields = {"input": HISTORY, "context_management": EAGER}
    whole = check_response(proxy.post(**fields).json())
    streamed = check_stream(proxy.post(**fields, stream=True).content)
    for response in whole, streamed:
        assert [item["type"] for item in response["output"]] == ["compaction", "message"]
        assert proxy.request("GET", f"/responses/{response['id']}").json() == response


@pytest.mark.parametrize(
    ("summary_ends", "answer", "code"),
    [("stop", says("Yes."), None), ("length", None, "server_error"), ("stop", (401, {}), "invalid_api_key")],
)
def test_a_slow_summary_is_kept_alive_and_any_error_then_ends_the_stream(summary_ends, answer, code):
    gate = threading.Event()
    with served(keepalive=0.02) as proxy:
        proxy.model.will([text("Slow"), gate, *says(".", summary_ends)], answer)
        fields = {"model": "m", "input": HISTORY, "stream": True, "context_management": EAGER}
        with proxy.sdk().responses.with_streaming_response.create(**fields) as stream:
            gate.set()
            response = check_stream(stream.read())
    assert (response["error"] or {}).get("code") == code


def test_a_store_that_hangs_and_then_fails_stops_only_those_who_need_it(caplog):
    reached, gate = threading.Event(), threading.Event()

    class Hanging(Watched):
        def _up(self):
            reached.set()
            gate.wait(60)
            raise StoreError("it is down") from OSError("the operator's detail")

    with served(store=Hanging()) as proxy, ThreadPoolExecutor() as pool:
        waiting = pool.submit(proxy.post, input="Two.", previous_response_id="resp_1")
        assert reached.wait(60)
        assert proxy.post(input="One.", store=False).status_code == 200
        with proxy.socket() as line:
            assert line.ask("Two.", line.ask("One."))["status"] == "completed"
            gate.set()
            unsaved = line.ask("One.", store=None)
            assert (unsaved["store"], line.ask("Two.", unsaved)["status"]) == (False, "completed")
        for refused in waiting.result(), proxy.post(input="One.", store=True):
            assert (refused.status_code, refused.json()["error"]["code"]) == (503, "store_unavailable")
            assert "operator" not in refused.text
        assert check_stream(proxy.post(input="One.", store=True, stream=True).content)["status"] == "failed"
        assert proxy.post(input="One.").json()["store"] is False
    assert "the operator's detail" in caplog.text


def test_a_response_whose_end_was_seen_survives_kill_9(tmp_path, model):
    options = "--store", str(tmp_path / "responses.db")
    with model.serving() as upstream:
        with serve(upstream, *options) as first:
            for event in (
                Served(first.url, model).sdk().responses.create(model="m", input="One.", stream=True)
            ):
                if event.type == "response.completed":
                    first.process.kill()
                    break
        with serve(upstream, *options) as second:
            Served(second.url, model).post(input="Two.", previous_response_id=event.response.id)
    assert spoken(model.last) == [("user", "One."), ("assistant", "Answer 1."), ("user", "Two.")]


def test_two_replicas_on_one_valkey_continue_each_other_s_chains(valkey_url, model):
    with model.serving() as upstream, ExitStack() as stack:
        replicas = [stack.enter_context(serve(upstream, "--store", valkey_url)) for _ in range(2)]
        parent = None
        for replica in replicas * 3:
            answer = Served(replica.url, model).post(input="More.", previous_response_id=parent, stream=True)
            parent = parse_events(answer.content)[-1].data["response"]["id"]
    assert [words for _, words in spoken(model.last)][1::2] == [f"Answer {n}." for n in range(1, 6)]


def test_workers_share_the_default_file_which_is_named_at_once_and_made_at_first_use(tmp_path, model):
    with (
        model.serving() as upstream,
        (tmp_path / "log").open("wb") as log,
        serve(upstream, "--workers", "2", log=log) as server,
    ):
        try:
            said = wait_until(lambda: (tmp_path / "log").read_text().partition("stored in ")[2])
            path, proxy = said.splitlines()[0].removesuffix("."), Served(server.url, model)
            proxy.post(input="One.", store=False)
            with proxy.socket() as line:  # a message past uvicorn's own limit
                assert line.ask("x" * (17 << 20), generate=False)["status"] == "completed"
            assert not os.path.exists(os.path.dirname(path))

            def talk(_):
                response = {"id": None}
                for _ in range(4):
                    response = proxy.post(input="More.", previous_response_id=response["id"]).json()
                return len(proxy.request("GET", f"/responses/{response['id']}/input_items").json()["data"])

            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(talk, range(4))) == [7] * 4
            assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
        finally:
            server.process.send_signal(signal.SIGTERM)  # a kill would leave the workers behind
            server.process.wait(60)


def test_a_store_that_cannot_be_written_is_said_so_and_the_proxy_answers(tmp_path, model):
    with (
        model.serving() as upstream,
        (tmp_path / "log").open("wb") as log,
        serve(upstream, "--store", str(tmp_path / "log" / "responses.db"), log=log) as server,
    ):
        response = Served(server.url, model).post(input="One.").json()
    assert (response["status"], response["store"]) == ("completed", False)
    assert "cannot be written" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("has_sibling", [False, True])
def test_a_response_whose_parent_is_deleted_meanwhile_is_stored_only_if_it_can_go_on(proxy, has_sibling):
    parent = proxy.post(input="One").json()["id"]
    if has_sibling:
        proxy.post(input="Two", previous_response_id=parent)
    asked, deleted = len(proxy.model.requests), threading.Event()
    proxy.model.will([deleted, *says("Late.")])
    with ThreadPoolExecutor(1) as thread:
        making = thread.submit(proxy.post, input="Three", previous_response_id=parent)
        wait_until(lambda: len(proxy.model.requests) > asked)
        proxy.request("DELETE", f"/responses/{parent}")
        deleted.set()
    child = making.result().json()
    goes_on = proxy.post(input="Four", previous_response_id=child["id"]).status_code == 200
    assert (child["status"], child["store"], goes_on) == ("completed", has_sibling, has_sibling)
