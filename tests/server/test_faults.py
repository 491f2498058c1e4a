"""Whatever the upstream or the client does wrong ends clearly and frees what it held."""

import json
import socket
import threading
import time

import pytest

from streamfsm import Limits, parse_events
from streamfsm.testing import replay
from streamfsm.translator.upstream_response import UpstreamResponse
from tests.support.rig import (
    ASK,
    CALL_BEGUN,
    CALLING,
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
    whole,
)

MESSAGES = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def test_an_http_error_keeps_its_status_and_retry_after(upstream, proxy):
    upstream.answers({"error": {"message": "Slow down"}}, 429, headers={"Retry-After": "7", "x-other": "1"})
    answer = proxy().post("/v1/messages", json=MESSAGES)
    assert (answer.status_code, answer.headers["retry-after"], "x-other" in answer.headers) == (
        429,
        "7",
        False,
    )
    assert answer.json() == {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}


def test_an_overflow_is_a_400_whatever_the_upstream_called_it(upstream, proxy):
    overflow = {"error": {"message": "This model's maximum context length is 8 tokens"}}
    client = proxy()
    for status, stream in ((500, True), (200, False)):
        upstream.answers(overflow, status)
        code, message = error_of(client.post("/v1/messages", json=MESSAGES | {"stream": stream}))
        assert code == 400 and message.startswith("prompt is too long")


def test_a_refused_connection(proxy):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        client = proxy(upstream=f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")
        status, message = error_of(client.post("/v1/responses", json=ASK))
    assert status == 502 and "Cannot connect" in message and "refused" in message


def test_a_tls_fault(proxy):
    with socket.create_server(("127.0.0.1", 0)) as plain:

        def speak_no_tls():
            with plain.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=speak_no_tls, daemon=True).start()
        client = proxy(upstream=f"https://127.0.0.1:{plain.getsockname()[1]}/v1")
        status, message = error_of(client.post("/v1/responses", json=ASK))
    assert status == 502 and message.startswith("TLS with the upstream")


@pytest.mark.parametrize(("sent", "expected"), [(200, 502), (503, 503)])
def test_an_html_page(upstream, proxy, sent, expected):
    upstream.answers(b"<html><title>Sign in</title>" + b"x" * 200_000, sent, "text/html")
    assert error_of(proxy().post("/v1/responses", json=ASK)) == (
        expected,
        f"The upstream answered HTTP {sent} with an HTML page: 'Sign in'",
    )


def test_a_redirect_is_not_followed(upstream, proxy):
    upstream.answers({}, 307, headers={"location": upstream.url + "/elsewhere"})
    answer = proxy().post("/v1/responses", json=ASK)
    assert (answer.status_code, "location" in answer.headers, len(upstream.seen)) == (502, False, 1)


def test_an_answer_of_the_wrong_form_is_still_translated(upstream, proxy):
    client = proxy()
    upstream.answers(whole(content="Hello"))
    frames = client.post("/v1/responses", json=ASK).content
    assert (text_of(frames), ending(frames)) == ("Hello", ("response.completed", None))
    upstream.answers(CALLING, kind="application/json")
    assert client.post("/v1/responses", json=WHOLE_ASK).json()["output"][0]["name"] == "weather"


def test_a_cut_whole_answer_is_no_success(upstream, proxy):
    upstream.answers(json.dumps(whole(content="Hello")).encode()[:-30], kind="application/json")
    assert proxy().post("/v1/responses", json=WHOLE_ASK).status_code == 502


@pytest.mark.parametrize(
    ("fault", "kind", "detail"),
    [
        ("cut", "response.incomplete", "stream_truncated"),
        ("reset", "response.failed", "The upstream connection broke"),
        ("stall", "response.failed", "The upstream sent nothing for 0.5 seconds."),
    ],
)
@on_both_hosts
def test_a_broken_stream_releases_no_call(proxy, tmp_path, fault, kind, detail):
    (tmp_path / "call.sse").write_bytes(CALLING)
    with replay(tmp_path / "call.sse", **{fault: len(CALL_BEGUN)}) as url:
        client = proxy(upstream=url, calls="streamed", idle_timeout=0.5 if fault == "stall" else 60)
        frames = client.post("/v1/responses", json=ASK).content
    types = [event.type for event in parse_events(frames)]
    assert "response.function_call_arguments.delta" in types and "response.output_item.done" not in types
    assert ending(frames)[0] == kind and ending(frames)[1].startswith(detail)


def test_bytes_before_a_dropped_connection_are_not_lost(upstream, proxy):
    def script(handler):
        head = b"HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n"
        handler.wfile.write(head + HEL)
        handler.connection.shutdown(socket.SHUT_RDWR)

    upstream.script = script
    frames = proxy().post("/v1/responses", json=ASK).content
    assert (text_of(frames), ending(frames)[0]) == ("Hel", "response.failed")
    assert "400" not in ending(frames)[1]


@pytest.mark.parametrize("body", [ASK, WHOLE_ASK])
def test_an_upstream_that_never_answers(upstream, proxy, body):
    upstream.script = lambda handler: handler.stall()
    client = proxy(**{"idle_timeout" if body["stream"] else "answer_timeout": 0.3})
    assert error_of(client.post("/v1/responses", json=body)) == (
        504,
        "The upstream did not answer in 0.3 seconds.",
    )
    assert upstream.hung_up.wait(20)


@on_both_hosts
def test_silence_is_filled_with_events_not_comments(upstream, proxy):
    upstream.stalls_after(b": thinking\n\n")
    with proxy(keepalive=0.02).stream("POST", "/v1/responses", json=ASK) as answer:
        frames, received = b"", answer.iter_bytes()
        while len(parse_events(frames)) < 5:
            frames += next(received)
    assert parse_events(frames)[0].type == "response.created"
    assert not any(line.startswith(b":") for line in frames.splitlines())


@pytest.mark.parametrize("when", ["before the headers", "in a stream", "in a whole answer"])
@on_both_hosts
def test_a_client_that_leaves_frees_its_upstream_connection(upstream, proxy, when):
    upstream.stalls_after(HEL)
    if when == "before the headers":
        upstream.script = lambda handler: handler.stall()
    client = proxy()  # whose own timeouts are minutes away
    with raw_request(client, WHOLE_ASK if when == "in a whole answer" else ASK) as connection:
        eventually(lambda: upstream.seen)
        while when == "in a stream" and b"Hel" not in connection.recv(65536):
            pass
        assert not upstream.hung_up.is_set()
    assert upstream.hung_up.wait(20)
    eventually(lambda: 'outcome="disconnected"} 1' in client.get("/metrics").text)
    assert "streamfsm_requests_in_flight 0" in client.get("/metrics").text


@on_both_hosts
def test_a_client_that_stops_reading_stops_the_upstream(upstream, proxy):
    piece, total, sent = chunk(content="x" * 16_000), 256 << 20, [0]

    def flood(handler):
        handler.begin()
        while sent[0] < total:
            handler.write(piece)
            sent[0] += len(piece)
        handler.write(b"")

    def stopped():
        before = sent[0]
        time.sleep(0.5)
        return sent[0] == before and before

    upstream.script = flood
    client = proxy(limits=Limits(max_output_bytes=2 * total))
    with raw_request(client, ASK) as connection:
        held = eventually(stopped)
        assert held < total // 4  # what the four socket buffers between them can hold
        while sent[0] < held + (4 << 20):  # reading on lets it flow again
            received = connection.recv(1 << 20)
            assert received and b"response.failed" not in received
    assert upstream.hung_up.wait(20) and sent[0] < total // 2


def test_broken_chunking_ends_the_stream_at_once(upstream, proxy):
    upstream.script = lambda h: (h.begin(), h.write(HEL), h.wfile.write(b"HTTP/1.1 502 Bad\r\n"), h.stall())
    frames = proxy().post("/v1/responses", json=ASK).content
    assert text_of(frames) == "Hel" and "not valid HTTP" in ending(frames)[1]


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent", "/v1/responses"]
)
def test_a_client_that_does_not_stream_gets_no_error_with_status_200(upstream, proxy, path):
    upstream.answers(HEL)
    messages = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    body = {"contents": [{"parts": [{"text": "Hi"}]}]} if "beta" in path else messages
    body = WHOLE_ASK if "responses" in path else body
    status, message = error_of(proxy().post(path, json=body))
    assert status == 502 and "ended without" in message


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


def test_a_defect_still_ends_the_answer(upstream, proxy, monkeypatch, caplog):
    upstream.script = lambda h: (h.begin(), h.write(HEL), h.stall())
    monkeypatch.setattr(UpstreamResponse, "_feed", lambda *_: 1 / 0)
    client = proxy()
    assert ending(client.post("/v1/responses", json=ASK).content) == ("response.failed", "The proxy failed.")
    assert error_of(client.post("/v1/responses", json=WHOLE_ASK)) == (500, "The proxy failed.")
    assert "ZeroDivisionError" in caplog.text and upstream.hung_up.wait(20)


def test_a_stream_labelled_html_is_translated(upstream, proxy):
    upstream.script = lambda h: (h.begin(kind="text/html"), h.write(b"\n"), h.write(HELLO), h.write(b""))
    frames = proxy().post("/v1/responses", json=ASK).content
    assert (text_of(frames), ending(frames)) == ("Hello", ("response.completed", None))


def test_a_whole_answer_that_stalls_is_a_504(upstream, proxy):
    upstream.stalls_after(b"{")
    assert proxy(answer_timeout=0.3).post("/v1/responses", json=WHOLE_ASK).status_code == 504


def test_a_rate_limit_says_when_to_retry_and_a_spent_quota_says_not_to(upstream, proxy):
    client = proxy()
    upstream.answers({"error": {"message": "Rate limit reached"}}, 429)
    assert client.post("/v1/responses", json=ASK).headers["retry-after"].isdigit()
    upstream.answers({"error": {"code": "insufficient_quota"}}, 429, headers={"retry-after": "1"})
    headers = client.post("/v1/responses", json=ASK).headers
    assert (headers["x-should-retry"], "retry-after" in headers) == ("false", False)
