import socket
import subprocess
import sys

import anthropic
import httpx
import openai
import pytest

import streamfsm.testing
from streamfsm.testing import FakeProvider, Script, replay
from streamfsm.testing.fixtures import fake_provider  # noqa: F401 (also where the package is not installed)

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "m", "messages": HI, "stream": True}
HELLO = Script("Hello there")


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


def test_the_kit_needs_no_extra_and_recordings_load_no_server():
    program = """
import sys
import streamfsm.testing.recordings
assert not {"asyncio", "http.client", "streamfsm.testing.provider"} & set(sys.modules)
import streamfsm.cli.replay, streamfsm.testing.probe
assert not {"aiohttp", "httptools", "httpx", "starlette", "uvicorn", "streamfsm.server"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
