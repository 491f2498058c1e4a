"""Real clients that leave their history with the proxy, and Codex on the socket."""

import json
import sys
import threading
from pathlib import Path

import pytest

from tests.e2e.clients import CODEX, CODEX_CONFIG, FRAMEWORKS_PYTHON, INSTALLED, NODE
from tests.e2e.tap import Tap
from tests.e2e.upstream import running
from tests.request.strict_chat import check_chat_request
from tests.state.model import SUMMARY, FakeModel, calls, is_summary_request, says, spoken
from tests.state.proxy import serve
from tests.support.streams import DONE, call, finish, frame, text

HERE = Path(__file__).parent
ON_SOCKET = 'supports_websockets = true\ncapabilities = { remote_compaction = "v2" }'


@pytest.fixture(scope="module")
def served():
    """A model, and the URL of `serve` with its defaults before it."""
    model = FakeModel()
    with model.serving() as upstream, serve(upstream) as server:
        yield model, server.url


@pytest.fixture
def model(served):
    served[0].__init__()
    return served[0]


def check_history_was_kept(model, run):
    assert (run.code, run.stdout.strip()) == (0, "Still a cat.")
    check_chat_request(model.last)
    assert [turn for turn in spoken(model.last) if turn[0] != "system"] == [
        ("user", "What is there?"),
        ("assistant", "Let me see."),
        ("tool", "a cat"),
        ("assistant", "A cat."),
        ("user", "And now?"),
    ]


def two_turns(model):
    thinking, *rest = calls()
    model.will([thinking, text("Let me see."), *rest], says("A cat."), says("Still a cat."))


@pytest.mark.parametrize("version", ["vercel6", "vercel7"])
def test_the_vercel_ai_sdk_keeps_its_history(clients, served, model, version):
    two_turns(model)
    check_history_was_kept(
        model, clients.run([NODE, HERE / "vercel_history.mjs", INSTALLED / version, served[1]])
    )


@pytest.mark.parametrize("way", ["chain", "session"])
def test_openai_agents_keeps_its_history(clients, served, model, way):
    two_turns(model)
    variables = {
        "OPENAI_BASE_URL": f"{served[1]}/v1",
        "OPENAI_API_KEY": "dummy",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    check_history_was_kept(
        model, clients.run([FRAMEWORKS_PYTHON, HERE / "agents_history.py", way], **variables)
    )


def runs(command, tokens):
    arguments = json.dumps({"cmd": command, "login": False})
    usage = frame({"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}})
    return [call(0, "call_1", "exec_command", arguments), finish("tool_calls"), usage, DONE]


@pytest.mark.parametrize("transport", ["socket", "http"])
def test_codex_is_compacted_in_mid_task_and_goes_on(clients, served, model, transport):
    model.will(
        runs("echo one >> log.txt; echo $((6 * 7))nd", tokens=90_000),
        says(SUMMARY),
        runs("echo two >> log.txt", tokens=100),
        says("All done."),
    )
    provider = ON_SOCKET if transport == "socket" else ON_SOCKET.partition("\n")[2]
    with running(Tap(served[1])) as tap:
        run = clients.codex(
            tap.url, "deepseek-chat", "-c", "model_auto_compact_token_limit=50000", provider=provider
        )
    assert (run.code, run.stdout.strip()) == (0, "All done.")
    assert "context compacted" in run.stderr
    assert (clients.project / "log.txt").read_text() == "one\ntwo\n"
    sockets, streams = tap.heard.count(b"HTTP/1.1 101"), tap.heard.count(b"text/event-stream")
    assert (sockets, streams) == ((1, 0) if transport == "socket" else (0, 4))

    before, summarising, after, last = model.requests
    assert is_summary_request(summarising) and "42nd" in json.dumps(summarising)
    for request in after, last:
        check_chat_request(request)
        assert request["messages"][0] == before["messages"][0] and request["tools"] == before["tools"]
        assert all(words in json.dumps(request) for words in ("Do the task.", SUMMARY))
        assert "42nd" not in json.dumps(request)
    assert spoken(before)[0][0] == "system" and len(spoken(before)[0][1]) > 1000


def test_codex_interrupts_a_response_and_goes_on_from_it(clients, served, model):
    gate = threading.Event()
    model.will([text("Half a sen"), gate], says("Turned left."))
    with running(Tap(served[1])) as tap:
        config = CODEX_CONFIG.partition("[mcp_servers")[0]
        clients.configure(
            ".codex/config.toml", config.format(model="gpt-6.2-sol", url=tap.url, provider=ON_SOCKET)
        )
        run = clients.run([sys.executable, HERE / "codex_steering.py", CODEX], PROVIDER_KEY="dummy")
    gate.set()
    assert (run.code, run.stdout.split()[0]) == (0, "completed")
    assert tap.heard.count(b"HTTP/1.1 101") == tap.heard.count(b'"reason":"interrupted"') == 1
    asked = json.dumps(model.last)
    assert "Go ahead." in asked and "Turn left." in asked and "Half a sen" not in asked
