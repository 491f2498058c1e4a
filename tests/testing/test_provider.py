import socket
import subprocess
import sys
from unittest import mock

import anthropic
import httpx
import openai
import pytest
from click.testing import CliRunner

import streamfsm.testing
from streamfsm.cli import main
from streamfsm.testing import FakeProvider, Script, replay
from streamfsm.testing.fixtures import fake_provider  # noqa: F401 (also where the package is not installed)

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "m", "messages": HI, "stream": True}
HELLO = Script("Hello there")


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=30) as client:
        yield client


def test_one_provider_serves_each_sdk_and_shows_what_it_got(fake_provider):  # noqa: F811
    fake_provider.answer_with(Script(calls=[("ls", {"dir": "."})]), HELLO)
    with openai.OpenAI(base_url=fake_provider.url, api_key="k") as client:
        with client.responses.stream(model="m", input="hi") as stream:
            assert stream.get_final_response().output[0].arguments == '{"dir": "."}'
        assert (
            client.chat.completions.create(model="n", messages=HI).choices[0].message.content == "Hello there"
        )
        assert [model.id for model in client.models.list()] == ["replay"]
    with anthropic.Anthropic(base_url=fake_provider.url.removesuffix("/v1"), api_key="k") as client:
        assert client.messages.count_tokens(model="m", messages=HI).input_tokens > 0
        with client.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
            assert stream.get_final_message().content[0].input == {"dir": "."}
    first, second, third = fake_provider.requests
    assert (first.path, first.body["input"], first.stream) == ("/v1/responses", "hi", True)
    assert (second.model, second.stream, second.headers["authorization"]) == ("n", False, "Bearer k")
    assert third.dialect == "anthropic"


def test_an_answer_can_depend_on_the_request(http):
    with FakeProvider(lambda request: Script([request.model]), dialect="gemini") as provider:
        answer = http.post(f"{provider.url}/models/a%2Fb:generateContent", json={})
    assert answer.json()["candidates"][0]["content"]["parts"] == [{"text": "a/b"}]


def test_an_http_error_is_in_the_requests_dialect(http):
    with FakeProvider(Script.error(429, "Slow down", {"Retry-After": "3"})) as provider:
        answer = http.post(f"{provider.url}/messages", json=ASK)
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "3")
    assert answer.json()["error"] == {"type": "rate_limit_error", "message": "Slow down"}


def test_a_strict_provider_refuses_and_keeps_its_answer(http):
    orphan = {"role": "tool", "tool_call_id": "a", "content": "ok"}
    with FakeProvider(HELLO, Script.error(500), strict=True, allow=["store"]) as provider:
        url = f"{provider.url}/chat/completions"
        refused = http.post(url, json=ASK | {"messages": [*HI, orphan]})
        assert http.post(url, content=b"{").status_code == 400
        assert http.post(url, json=ASK | {"store": False}).status_code == 200
    assert refused.status_code == 400 and "messages[1]: answers no call" in refused.text
    assert [bool(request.refusal) for request in provider.requests] == [True, True, False]


def test_a_cut_past_the_end_of_a_script_fails_the_test(http):
    with pytest.raises(ValueError, match="has only"), FakeProvider(HELLO.cut(events=99)) as provider:
        assert http.post(provider.url, json=ASK).status_code == 500


def test_what_is_no_answer_is_refused():
    with pytest.raises(TypeError, match="a Script"):
        FakeProvider("Hello")
    with pytest.raises(ValueError, match="no recording"), replay():
        pass
    assert not hasattr(streamfsm.testing, "Nothing")


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("cut", None),
        ("drop", httpx.RemoteProtocolError),
        ("reset", httpx.ReadError),
        ("stall", httpx.ReadTimeout),
    ],
)
def test_a_break_reaches_the_client(http, kind, error):
    received, raised = b"", None
    with FakeProvider(getattr(HELLO, kind)("in-text"), pace=0.001) as provider:
        try:
            with http.stream("POST", provider.url, json=ASK, timeout=1 if kind == "stall" else 30) as answer:
                for data in answer.iter_bytes():
                    received += data
        except httpx.TransportError as caught:
            raised = type(caught)
    assert raised is error and b"there" not in received
    assert kind == "stall" or b"Hello" in received


def test_leaving_ends_a_stalled_answer():
    with socket.socket() as client:
        with FakeProvider(HELLO.stall(events=0)) as provider:
            client.connect((provider.host, provider.port))
            client.sendall(b"POST / HTTP/1.1\r\n\r\n")
            assert client.recv(4096).startswith(b"HTTP/1.1 200")
        assert client.recv(4096) == b""


@pytest.mark.parametrize(
    ("sent", "first", "last"),
    [
        (b"POST / HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"[DONE]\n\n"),
        (b"HEAD / HTTP/1.1\r\nConnection: close\r\n\r\n", b"HTTP/1.1 200", b"chunked\r\n\r\n"),
        (
            b"POST / HTTP/1.1\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\n"
            b"connection: close\r\n\r\n1\r\n{\r\n1;a\r\n}\r\n0\r\n\r\n",
            b"HTTP/1.1 100",
            b"}}\r\n0\r\n\r\n",
        ),
        (b"POST / HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n", b"HTTP/1.1 400", b"\r\n\r\n"),
        (b"hello\r\n\r\n", b"HTTP/1.1 400", b"\r\n\r\n"),
    ],
)
def test_the_forms_of_http(sent, first, last):
    with FakeProvider() as provider, socket.create_connection((provider.host, provider.port)) as client:
        client.sendall(sent)
        with client.makefile("rb") as file:
            answer = file.read()
    assert answer.startswith(first) and answer.endswith(last)


@pytest.fixture
def attempts(tmp_path):
    (tmp_path / "a.sse").write_bytes(b"HTTP/1.1 503\r\n\r\n{}")
    (tmp_path / "a.2.sse").write_bytes(HELLO.serve("anthropic").body)
    return tmp_path / "a.sse", tmp_path / "a.2.sse"


@pytest.mark.parametrize("named", [1, 2])
def test_replay_takes_a_series_once(http, attempts, named):
    with replay(*attempts[:named]) as url:
        assert [http.post(url, json=ASK).status_code for _ in range(3)] == [503, 200, 503]


def test_a_series_may_hold_an_attempt_that_was_cut_before_its_first_byte(monkeypatch, http, attempts):
    def ask(url):
        assert [bool(http.post(url, json=ASK).content) for _ in range(2)] == [False, True]

    attempts[0].write_bytes(b"")
    with replay(attempts[0]) as url:
        ask(url)
    assert run_replay(monkeypatch, ask, attempts[0]).exit_code == 0
    attempts[1].unlink()
    assert "it is empty" in run_replay(monkeypatch, pytest.fail, attempts[0]).stderr


def test_a_series_that_begins_with_an_error_has_its_answers_dialect(monkeypatch, attempts):
    attempts[1].write_bytes(HELLO.serve("gemini").body)
    with replay(attempts[0]) as url:
        urls = [url]
    run_replay(monkeypatch, urls.append, attempts[0])
    assert [url.rpartition("/")[2] for url in urls] == ["v1beta", "v1beta"]


def run_replay(monkeypatch, while_serving, *arguments):
    def interrupt(provider):
        while_serving(provider.url)

    monkeypatch.setattr("streamfsm.cli.replay._serve_until_interrupted", interrupt)
    return CliRunner().invoke(main, ["replay", *map(str, arguments), "--port", "0"], catch_exceptions=False)


def test_the_command_takes_a_series(monkeypatch, http, attempts):
    def ask(url):
        url += "/chat/completions"
        assert [http.post(url, json=ASK).status_code for _ in range(2)] == [503, 200]
        assert http.post(url, json={}).status_code == 400

    assert run_replay(monkeypatch, ask, attempts[0], "--strict").exit_code == 0


@pytest.mark.parametrize(("place", "events"), [("in-text", 2), ("1-event", 1), ("7", 0)])
def test_the_command_breaks_at_a_place(monkeypatch, http, attempts, place, events):
    def ask(url):
        assert http.post(url, json=ASK).content.count(b"\n\n") == events

    assert run_replay(monkeypatch, ask, attempts[1], "--client", "chat", "--cut", place).exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cut", "99999"], "has only"),
        (["--cut", "1", "--stall", "1"], "one place"),
        (["--upstream", "gemini", "--fail", "nowhere"], "looks like anthropic, not gemini"),
    ],
)
def test_the_command_explains_a_mistake(monkeypatch, attempts, options, message):
    result = run_replay(monkeypatch, pytest.fail, attempts[1], *options)
    assert result.exit_code == 2 and message in result.stderr


def test_the_command_says_where_it_serves_until_interrupted(monkeypatch, attempts):
    event = mock.Mock(**{"Event.return_value.wait.side_effect": KeyboardInterrupt})
    monkeypatch.setattr("streamfsm.cli.replay.threading", event)
    result = CliRunner().invoke(main, ["replay", str(attempts[1]), "--port", "0"])
    assert result.exit_code == 0 and "anthropic provider at http://127.0.0.1:" in result.output


def test_the_command_explains_a_taken_port_and_a_wrong_file(attempts):
    with FakeProvider() as other:
        result = CliRunner().invoke(main, ["replay", str(attempts[0]), "--port", str(other.port)])
    assert result.exit_code == 1 and "in use" in result.stderr
    attempts[1].write_text("<html>")
    result = CliRunner().invoke(main, ["replay", str(attempts[0])])
    assert result.exit_code == 5 and "a.2.sse is not a recording" in result.stderr


def test_the_kit_needs_no_extra_and_recordings_load_no_server():
    program = """
import sys
import streamfsm.testing.recordings
assert not {"asyncio", "http.client", "streamfsm.testing.provider"} & set(sys.modules)
import streamfsm.cli.replay, streamfsm.testing.probe
assert not {"aiohttp", "httptools", "httpx", "starlette", "uvicorn", "streamfsm.server"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
