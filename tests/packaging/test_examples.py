"""Every example runs, against a recording."""

import asyncio
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from aiohttp.test_utils import TestClient, TestServer

from streamfsm import parse_events
from streamfsm.testing import check_proxy, replay
from tests.support.hosts import example_app
from tests.support.rig import ASK, eventually, running

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = "rm -r build/cache"


@pytest.fixture
def provider(request, monkeypatch):
    with replay(EXAMPLES / "recordings" / getattr(request, "param", "tool-call.sse")) as url:
        monkeypatch.setenv("UPSTREAM", url)
        monkeypatch.setenv("API_KEY", "k")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield


def python(*args):
    return subprocess.run(
        [sys.executable, *args], cwd=EXAMPLES.parent, capture_output=True, text=True, timeout=120
    )


def test_demo():
    result = python("examples/demo.py")
    assert result.returncode == 0 and COMMAND in result.stdout.splitlines()[-1], result.stderr


@pytest.mark.parametrize("framework", ["fastapi", "flask"])
@pytest.mark.parametrize("client", ["responses", "anthropic", "gemini", "chat"])
def test_a_wrapped_app_is_right_on_every_trial(framework, client, monkeypatch):
    monkeypatch.setattr("streamfsm.testing.probe.PACE", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    options = {"clients": ["chat"]} if client == "chat" else {}
    with example_app(framework, f"http://127.0.0.1:{port}/v1", **options) as url:
        findings = check_proxy(url, port, client=client)
    assert [(each.title, each.faults, each.remarks) for each in findings if each.faults or each.remarks] == []


def test_aiohttp_proxy(provider):
    ask = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}

    async def main():
        async with TestClient(TestServer(runpy.run_path(EXAMPLES / "aiohttp_proxy.py")["app"])) as client:
            streamed = await client.post("/v1/messages", json=ask | {"stream": True})
            whole = await client.post("/v1/messages", json=ask)
            return await streamed.read(), await whole.json()

    frames, message = asyncio.run(main())
    assert parse_events(frames)[-1].type == "message_stop"
    assert message["content"][-1]["input"] == {"cmd": COMMAND}


@pytest.mark.parametrize(
    ("provider", "code", "last"),
    [("tool-call.sse", 0, "response.completed"), ("cut.sse", 1, "response.incomplete")],
    indirect=["provider"],
)
def test_plain_sync(provider, code, last):
    result = python("examples/plain_sync.py", "m", "Hi")
    assert (result.returncode, parse_events(result.stdout.encode())[-1].type) == (code, last)


def test_sdk_transport(provider):
    result = python("examples/sdk_transport.py", "m", "Hi")
    assert result.returncode == 0 and COMMAND in result.stdout, result.stderr


def test_healing(monkeypatch):
    with replay(EXAMPLES / "recordings/cut.sse", EXAMPLES / "recordings/tool-call.sse") as url:
        monkeypatch.setenv("UPSTREAM", url)
        monkeypatch.setenv("API_KEY", "k")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        result = python("examples/healing.py", "m", "Hi")
    last = parse_events(result.stdout.encode())[-1]
    assert COMMAND in last.data["response"]["output"][-1]["arguments"] and "Attempt 1" in result.stderr


def test_billing_gateway(provider, monkeypatch):
    def ask(key):
        return client.post("/v1/responses", json=ASK, headers={"authorization": f"Bearer {key}"})

    monkeypatch.setenv("ACME_KEY", "key-of-acme")
    monkeypatch.setenv("GLOBEX_KEY", "key-of-globex")
    gateway = runpy.run_path(EXAMPLES / "billing_gateway.py")
    credit = gateway["credit"]
    credit["globex"] = 1e-9
    with running(gateway["app"]) as url, httpx.Client(base_url=url) as client:
        assert COMMAND in ask("key-of-acme").text and COMMAND not in ask("key-of-globex").text
        eventually(lambda: credit["globex"] < 0)
        assert (ask("key-of-globex").status_code, ask("other").status_code) == (402, 401)
    assert 100 - credit["acme"] == pytest.approx((1e-9 - credit["globex"]) / 2)


def test_replay_in_pytest():
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/replay_in_pytest.py")
    assert "4 passed" in result.stdout, result.stdout
