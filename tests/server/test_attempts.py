"""Held calls, further attempts and a configuration file, through the proxy."""

import json
import logging
import socket

import pytest

from streamfsm import check_stream, parse_events
from tests.support.rig import (
    ASK,
    CALL_BEGUN,
    CALLING,
    HEL,
    WHOLE_ASK,
    Upstream,
    chunk,
    ending,
    error_of,
    eventually,
    on_both_hosts,
    raw_request,
    text_of,
)

COMPLETED = ("response.completed", None)
BUSY = [{"error": {"message": "Busy"}}, 503, None, {"retry-after": "0"}]
MESSAGES = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], "stream": True}


@pytest.mark.parametrize(
    ("settings", "path", "headers", "is_shown"),
    [
        ({}, "/v1/responses", {}, False),
        ({}, "/v1/responses", {"originator": "codex_exec"}, False),
        ({}, "/v1/messages", {"user-agent": "claude-cli/2.1.0 (external, cli)"}, False),
        ({"attempts": 1}, "/v1/responses", {"user-agent": "codex_exec/1"}, False),
        ({"calls": "streamed"}, "/v1/messages", {}, True),
    ],
)
def test_a_cut_call_is_shown_only_if_calls_are_streamed(upstream, proxy, settings, path, headers, is_shown):
    upstream.answers(CALL_BEGUN)
    answer = proxy(**settings).post(path, json=ASK if "responses" in path else MESSAGES, headers=headers)
    assert (answer.status_code, "Paris" in answer.text) == (200, is_shown)
    assert len(upstream.seen) == (1 if settings else 3)


@on_both_hosts
def test_a_refusal_a_cut_and_a_stall_make_one_stream(upstream, proxy, receipts, caplog, tmp_path):
    caplog.set_level(logging.INFO, "streamfsm.server")
    upstream.in_turn(
        BUSY, [HEL], lambda h: (h.begin(), h.write(HEL + CALL_BEGUN), h.stall()), [HEL + CALLING]
    )
    client = proxy(attempts=4, idle_timeout=1, keepalive=0.05, record=str(tmp_path))
    frames = client.post("/v1/responses", json=ASK).content
    assert (text_of(frames), ending(frames), check_stream(frames)) == ("Hel", COMPLETED, [])
    types = [event.type for event in parse_events(frames)]
    assert types.count("response.function_call_arguments.done") == 1 < types.count("response.in_progress")
    [receipt] = eventually(lambda: receipts)
    assert receipt.attempts == 4 and [line.split()[0] for line in caplog.messages[:4]] == [
        f"attempt={number}" for number in range(1, 5)
    ]
    series = [".sse", ".2.sse", ".3.sse", ".4.sse", ".upstream.json", ".4.upstream.json"]
    assert all((tmp_path / f"{receipt.recording}{end}").exists() for end in series)
    assert 'streamfsm_attempts_total{outcome="completed",provider=""} 1.0' in client.get("/metrics").text


BUSY_IN_THE_STREAM = [b'data: {"error":{"message":"Busy","code":503}}\n\n']


@pytest.mark.parametrize(
    ("body", "refusal"), [(ASK, BUSY), (WHOLE_ASK, BUSY), (WHOLE_ASK, BUSY_IN_THE_STREAM)]
)
def test_after_our_retries_the_real_status_is_kept_and_the_sdk_is_told_not_to_retry(
    upstream, proxy, body, refusal
):
    upstream.in_turn(refusal)
    answer = proxy(attempts=2).post("/v1/responses", json=body)
    assert (error_of(answer), answer.headers["x-should-retry"], len(upstream.seen)) == (
        (503, "Busy"),
        "false",
        2,
    )


@pytest.mark.parametrize("status", [429, 500, 503])
def test_by_default_a_refusal_is_left_to_the_client_to_retry(upstream, proxy, status):
    upstream.in_turn([{"error": {"message": "Busy"}}, status])
    answer = proxy().post("/v1/responses", json=ASK)
    assert (answer.status_code, "x-should-retry" in answer.headers, len(upstream.seen)) == (status, False, 1)


@pytest.mark.parametrize(
    "first", [[chunk(role="assistant", content="")], BUSY_IN_THE_STREAM, [b": hello\n\n"]]
)
def test_once_an_upstream_has_said_200_a_stream_ends_with_an_event(upstream, proxy, first):
    upstream.in_turn(first, BUSY)
    answer = proxy().post("/v1/responses", json=ASK)
    assert (answer.status_code, ending(answer.content)) == (200, ("response.failed", "Busy"))


def test_a_request_that_may_have_had_an_effect_is_sent_once(upstream, proxy):
    upstream.in_turn([b'data: {"type":"response.created","response":{}}\n\n'])
    client = proxy(upstream_dialect="responses")
    for tool, requests in ({"type": "mcp", "server_label": "bank"}, 1), ({"type": "web_search"}, 3):
        upstream.seen.clear()
        client.post("/v1/responses", json=ASK | {"tools": [tool]})
        assert len(upstream.seen) == requests


def test_a_client_that_leaves_stops_the_attempts(upstream, proxy, receipts):
    upstream.in_turn([HEL], [{}, 429, None, {"retry-after": "30"}])
    with raw_request(proxy(attempts=5), ASK):
        eventually(lambda: len(upstream.seen) == 2)
    [receipt] = eventually(lambda: receipts)
    assert (receipt.outcome, len(upstream.seen)) == ("disconnected", 2)


def test_a_file_routes_falls_back_prices_and_is_read_again(
    upstream, proxy, receipts, tmp_path, monkeypatch, caplog
):
    def write(use):
        file.write_text(f"""
            attempts = 2
            providers.down.url = "http://127.0.0.1:{unlistening.getsockname()[1]}/v1"
            providers.down.key_env = "DOWN_KEY"
            providers.up.url = "{upstream.url}"
            providers.other.url = "{other.url}"
            [models.main]
            use = {json.dumps(use)}
            prices."{use[-1]}" = {{input = 1, output = 1}}
            context_window = 9000
        """)

    def ask(model="main", **more):
        return client.post("/v1/responses", json=ASK | {"model": model} | more, headers={"x-api-key": "mine"})

    monkeypatch.setenv("DOWN_KEY", "key-of-the-first")
    file = tmp_path / "routes.toml"
    with socket.socket() as unlistening, Upstream().running() as other:
        unlistening.bind(("127.0.0.1", 0))
        write(["down/a", "up/b"])
        client = proxy(config=str(file), record=str(tmp_path / "saved"))
        answer = ask()
        assert (text_of(answer.content), answer.headers["x-streamfsm-notes"]) == ("Hello", "retried")
        assert (upstream.seen[0].body["model"], upstream.seen[0].headers["authorization"]) == ("b", None)
        [receipt] = eventually(lambda: receipts)
        assert (receipt.provider, receipt.cost) == ("up", pytest.approx(10e-6))
        assert (tmp_path / "saved" / f"{receipt.recording}.sse").read_text().startswith("HTTP/1.1 502")
        assert ask("unknown").status_code == ask("unknown", input="x" * 300_000).status_code == 404
        assert client.get("/v1/models/main").json()["context_window"] == 9000
        write(["nobody/c"])
        assert ask().status_code == 200 and "models.main.use" in caplog.text
        write(["other/c"])
        assert ask().status_code == 200 and len(other.seen) == 1
        file.unlink()
        assert ask().status_code == 200 and len(other.seen) == 2
