"""Who may spend the key, and where it must never show."""

import json
import logging
import re
import socket
import stat

import pytest
from starlette.testclient import TestClient

from streamfsm import Limits
from streamfsm.core.redaction import Redactor
from streamfsm.server import Settings, create_app
from streamfsm.server.recorder import Recorder
from streamfsm.testing.recordings import read_recording
from tests.support.rig import ASK, HELLO, eventually

KEY = "sk-held-by-the-proxy"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "LLM.test"}, 200),
        ({"host": "rebound.test"}, 403),
        ({"host": "localhost.rebound.test"}, 403),
        ({"host": "[broken"}, 403),
        ({"origin": "https://page.test"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://rebound.test", "host": "rebound.test"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_a_web_page_cannot_spend_the_key(upstream, proxy, headers, status):
    answer = proxy(key=KEY, allowed_hosts=("llm.test",)).post("/v1/responses", json=ASK, headers=headers)
    assert (answer.status_code, len(upstream.seen)) == (status, status == 200)


def test_a_key_in_an_extra_header_is_guarded_too(proxy):
    foreign = {"host": "rebound.test"}
    assert proxy(headers={"api-key": KEY}).post("/v1/responses", json=ASK, headers=foreign).status_code == 403
    assert proxy(headers={"x-title": "t"}).post("/v1/responses", json=ASK, headers=foreign).status_code == 200


def test_a_mounted_app_with_a_key_and_no_token_is_local_only(upstream):
    app = create_app(Settings(upstream=upstream.url, key=KEY))
    with TestClient(app, base_url="http://192.0.2.1") as client:  # in process: the address is only a label
        answer = client.post("/v1/responses", json=ASK, headers={"host": "localhost"})
    assert (answer.status_code, upstream.seen) == (403, [])


def test_the_token_is_demanded_and_never_passed_on(upstream, proxy):
    client = proxy(token="the-token")
    for headers in ({}, {"authorization": "Bearer wrong"}, {"x-api-key": "é".encode()}):
        assert client.post("/v1/responses", json=ASK, headers=headers).status_code == 401
    assert (client.get("/metrics").status_code, client.get("/health").status_code) == (401, 200)
    for headers in ({"authorization": "bearer the-token"}, {"x-api-key": "the-token"}):
        assert client.post("/v1/responses", json=ASK, headers=headers).status_code == 200
    assert [seen.headers["authorization"] for seen in upstream.seen] == [None, None]


@pytest.mark.parametrize("model", ["../../files", "tunedModels/../../files", "a?b#c", "a\r\nb é"])
def test_a_model_name_cannot_steer_the_upstream_path(upstream, proxy, model):
    proxy(upstream_dialect="gemini").post("/v1/responses", json=ASK | {"model": model})
    [seen] = upstream.seen
    assert re.fullmatch(r"/v1/\w+/[\w.%-]+:streamGenerateContent\?alt=sse", seen.path, re.ASCII)


def test_a_key_cannot_add_a_header(upstream, proxy):
    assert proxy().post("/v1/responses?key=a%0D%0Ax-added:%201", json=ASK).status_code == 401
    assert upstream.seen == []


@pytest.mark.parametrize(
    "rest", [b"content-length: 999999999\r\n\r\n", b"transfer-encoding: chunked\r\n\r\n400\r\n" + b" " * 1024]
)
def test_a_large_body_is_refused_before_its_end(proxy, rest):
    client = proxy(limits=Limits(max_request_bytes=1000))
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20) as connection:
        connection.sendall(b"POST /v1/responses HTTP/1.1\r\nhost: localhost\r\n" + rest)
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_bad_bodies_get_a_clear_error(upstream, proxy):
    client = proxy()
    assert client.post("/v1/responses", content=b"{").status_code == 400
    assert client.post("/v1/responses", json=ASK | {"input": 5}).json()["error"]["param"] == "input"
    assert client.post("/v1/responses", json=ASK, headers={"content-encoding": "zstd"}).status_code == 415
    assert upstream.seen == []


def test_one_log_line_a_request_with_no_key_and_no_forged_line(upstream, proxy, caplog):
    caplog.set_level(logging.INFO, "streamfsm.server")
    client = proxy(key=KEY)
    client.post("/v1/responses", json=ASK | {"tools": [{"type": "web_search"}]})
    upstream.answers({"error": {"message": f"Bad key {KEY}\noutcome=completed \x1b[2J"}}, 401)
    answer = client.post("/v1/responses", json=ASK)
    eventually(lambda: len(caplog.messages) == 2)
    good, bad = caplog.messages
    fields = dict(field.split("=") for field in good.split())
    assert (fields["outcome"], fields["input_tokens"], fields["output_tokens"]) == ("completed", "7", "3")
    assert fields["first_token_ms"].isdigit() and fields["notes"]
    assert "status=401 outcome=failed" in bad and bad.isprintable()
    assert KEY not in bad + answer.text + repr(Settings(upstream=upstream.url, key=KEY))
    metrics = client.get("/metrics").text.splitlines()
    assert 'streamfsm_requests_total{client="responses",outcome="completed"} 1.0' in metrics
    assert 'streamfsm_requests_total{client="responses",outcome="failed"} 1.0' in metrics
    assert 'streamfsm_tokens_total{kind="input"} 7.0' in metrics


def test_recordings_are_private_readable_and_keyless(upstream, proxy, tmp_path):
    directory = tmp_path / "saved"
    client = proxy(record=str(directory))
    headers = {"authorization": f"Bearer {KEY}"}
    client.post("/v1/responses", json=ASK, headers=headers)
    upstream.answers({"error": f"Bad key {KEY}"}, 429, headers={"retry-after": "3", "set-cookie": "s=1"})
    client.post("/v1/responses", json=ASK | {"input": KEY}, headers=headers)
    eventually(lambda: "in_flight 0" in client.get("/metrics").text)
    files = sorted(directory.iterdir())
    request, stream, sent, _, error, _ = [file for file in files if ".meta." not in file.name]
    assert (json.loads(request.read_bytes()), stream.read_bytes()) == (ASK, HELLO)
    assert json.loads(sent.read_bytes()) == upstream.seen[0].body
    recording = read_recording([error.read_bytes()])
    assert (recording.status, recording.headers["retry-after"]) == (429, "3")
    assert "set-cookie" not in recording.headers
    assert not any(KEY.encode() in file.read_bytes() for file in files)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (directory, *files)] == [0o700] + [0o600] * 8


def test_a_key_split_between_chunks_is_not_recorded(tmp_path):
    recorder = Recorder(str(tmp_path), "chat", Redactor([KEY]))
    recorder.saving(1, b"", b"")
    recorder.begin(200, {"content-type": "text/event-stream"})
    for letter in f"before {KEY} after":
        recorder.write(letter.encode())
    recorder.end()
    assert (tmp_path / f"{recorder.name}.sse").read_bytes() == b"before [redacted] after"


def test_an_answer_survives_a_recording_that_cannot_be_written(proxy, tmp_path, caplog):
    client = proxy(record=str(tmp_path / "gone"))
    (tmp_path / "gone").rmdir()
    assert b"response.completed" in client.post("/v1/responses", json=ASK).content
    assert "is incomplete" in caplog.text


def test_a_key_from_a_command_is_used_and_guarded_like_any_other(upstream, proxy, tmp_path):
    (path := tmp_path / "c.toml").write_text(
        f'providers.p = {{url="{upstream.url}", key_command=["echo", "printed-key"], body_fields.a=1}}\n'
        'models.m = {use = "p/x", body_fields.b = 2}\n'
    )
    flags = {"key_command": ("echo", "printed-key"), "pass_headers": ("x-session",)}
    for client in proxy(**flags), proxy(config=str(path)):
        assert client.post("/v1/responses", json=ASK, headers={"host": "evil.test"}).status_code == 403
        client.post("/v1/responses", json=ASK, headers={"authorization": "Bearer mine", "x-session": "s"})
    assert [seen.headers["authorization"] for seen in upstream.seen] == ["Bearer printed-key"] * 2
    assert [seen.headers["x-session"] for seen in upstream.seen] == ["s", None]
    assert (upstream.seen[1].body["a"], upstream.seen[1].body["b"]) == (1, 2)
