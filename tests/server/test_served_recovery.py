"""Routing and recovery through a running `streamfsm serve --config`."""

import json
import re
import signal
import sys
import threading
from contextlib import ExitStack

import httpx
import pytest
from click.testing import CliRunner

from streamfsm import check_stream
from streamfsm.cli import main
from streamfsm.testing import FakeProvider, Script
from tests.recovery.drive import BODIES
from tests.support.processes import started
from tests.support.rig import eventually
from tests.support.streams import DIALECTS, Run

KEYS = {"A1": "sk-first-key", "A2": "sk-second-key", "B": "sk-third-key"}
FILE = """\
attempts = 3
[providers.a]
url = "{a}"
key_env = ["A1", "A2"]
[providers.b]
url = "{b}"
dialect = "anthropic"
key_env = "B"
[models.{model}]
use = {use}
context_window = 50000
price = {{ input = 1000000, output = 0 }}
[routes]
"m*" = "{model}"
"""
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent?alt=sse",
}
ANSWER = Script("One, two, three, four.", calls=[("count", {"to": 5})], reasoning="Let me count.")


class Deployment:
    def __init__(self, folder, stack, *options):
        self.a = stack.enter_context(FakeProvider(strict=True))
        self.b = stack.enter_context(FakeProvider(dialect="anthropic", strict=True))
        self.file, self.log, self.record = folder / "streamfsm.toml", folder / "log", folder / "record"
        self._resets = 0
        self.reset()
        command = ["/usr/bin/env", *map("=".join, KEYS.items()), sys.executable, "-m", "streamfsm", "serve"]
        command += ["--config", str(self.file), "--record", str(self.record), *options]
        self.server = stack.enter_context(started(*command, log=stack.enter_context(self.log.open("wb"))))
        stack.callback(self.server.process.wait, 30)
        stack.callback(self.server.process.terminate)
        # A connection for each request, so that any worker may get it.
        headers = {"authorization": "Bearer sk-clients-own", "connection": "close"}
        self.http = httpx.Client(base_url=self.server.url, headers=headers, timeout=60, trust_env=False)
        stack.enter_context(self.http)

    def reset(self):
        """Rests are kept by the upstream's model, so other names for it begin afresh."""
        self._resets += 1
        self.configure(f"a/x{self._resets}", f"b/y{self._resets}")
        for provider in self.a, self.b:
            provider.answer_with(ANSWER)
            provider.requests.clear()

    def configure(self, *use, model="main"):
        self.file.write_text(FILE.format(a=self.a.url, b=self.b.url, use=json.dumps(use), model=model))

    def post(self, client="responses", **fields):
        return self.http.post(PATHS[client], json=BODIES[client] | {"stream": True} | fields)

    def ask(self, client="responses", **fields):
        answer = self.post(client, **fields)
        assert (answer.status_code, check_stream(answer.content, client)) == (200, [])
        return Run(answer.content, upstream=client)

    def keys_used(self):
        return [request.headers["authorization"].removeprefix("Bearer ") for request in self.a.requests]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ExitStack() as stack:
        yield Deployment(tmp_path_factory.mktemp("served"), stack)


@pytest.fixture
def served(shared):
    shared.reset()
    return shared


@pytest.mark.parametrize("client", DIALECTS)
def test_a_cut_answer_goes_on_at_a_provider_of_another_dialect(served, client):
    served.a.answer_with(ANSWER.reset("in-text"), Script.error(503))
    seen = served.ask(client)
    assert (seen.ending, seen.text) == (("completed", None), "One, two, three, four.")
    assert [(name, json.loads(arguments)) for name, arguments in seen.calls] == [("count", {"to": 5})]
    assert (len(served.a.requests), len(served.b.requests)) == (2, 1)
    assert re.findall(r"sk-[\w-]+", str(served.b.requests)) == [KEYS["B"]]
    assert set(re.findall(r"sk-[\w-]+", str(served.a.requests))) < {KEYS["A1"], KEYS["A2"]}


def test_a_series_is_logged_and_recorded_and_plays_again(served):
    served.a.answer_with(Script.error(429, f"Not {KEYS['A1']}, {KEYS['A2']}"), ANSWER.cut("in-call"), ANSWER)
    seen = served.ask(model="mine")
    name = max(served.record.glob("*.request.json")).name.removesuffix(".request.json")
    line = eventually(lambda: re.search(f".*{name}.*", served.log.read_text()))[0]
    assert "attempts=3" in line and "cost=" in line and "retried" in line and "continued" in line
    again = CliRunner().invoke(main, ["translate", str(served.record / f"{name}.sse")])
    replayed = Run(again.stdout_bytes, upstream="responses")
    assert (again.exit_code, replayed.text, replayed.calls) == (0, seen.text, seen.calls)
    assert not [path for path in [served.log, *served.record.iterdir()] if b"sk-" in path.read_bytes()]


def test_conversations_share_the_keys_and_keep_theirs_until_it_rests(served):
    for _ in range(2):
        for number in range(16):
            served.ask(input=f"Task {number}")
    used = served.keys_used()
    assert used[:16] == used[16:]
    served.a.answer_with(Script.error(429, headers={"retry-after": "600"}), *[ANSWER] * 20)
    served.a.requests.clear()
    for number in range(16):
        served.ask(input=f"Task {number}")
    [other] = {KEYS["A1"], KEYS["A2"]} - {used[0]}
    assert (served.keys_used(), served.b.requests) == ([used[0], *[other] * 16], [])


@pytest.mark.parametrize("stream", [True, False])
def test_with_every_provider_down_the_status_is_kept_and_attempts_are_bounded(served, stream):
    for provider in served.a, served.b:
        provider.answer_with(Script.error(503, "Down."))
    answer = served.post(stream=stream)
    assert (answer.status_code, answer.json()["error"]["message"]) == (503, "Down.")
    assert len(served.a.requests) + len(served.b.requests) == 3


def test_an_answer_that_is_not_streamed_is_recovered(served):
    served.a.answer_with(ANSWER.cut(bytes=50))
    answer = served.post("chat", stream=False)
    assert answer.json()["choices"][0]["message"]["content"] == "One, two, three, four."


def test_a_client_that_leaves_stops_the_attempts(served):
    served.a.answer_with(ANSWER.stall("in-text"))
    gone = served.log.read_text().count("outcome=disconnected")
    with served.http.stream("POST", "/v1/responses", json=BODIES["responses"] | {"stream": True}) as answer:
        next(answer.iter_bytes())
    eventually(lambda: served.log.read_text().count("outcome=disconnected") > gone)
    assert (len(served.a.requests), served.b.requests) == (1, [])


def test_models_are_listed_and_an_unknown_one_is_refused(served):
    listing = served.http.get("/v1/models")
    assert [model["id"] for model in listing.json()["data"]] == ["main"] and "50000" in listing.text
    answer = served.post(model="other")
    assert (answer.status_code, "The models are main." in answer.text) == (404, True)


def test_a_reload_spares_open_streams_and_a_bad_file_changes_nothing(served):
    asked, reloaded = threading.Event(), threading.Event()
    served.a.answer_with(lambda request: asked.set() or (reloaded.wait(30) and ANSWER.cut("in-text")), ANSWER)
    seen = []
    waiting = threading.Thread(target=lambda: seen.append(served.ask()))
    waiting.start()
    assert asked.wait(30)
    served.configure("b/z", model="renamed")
    served.ask(model="renamed")
    reloaded.set()
    waiting.join()
    assert (seen[0].text, len(served.a.requests)) == ("One, two, three, four.", 2)

    served.file.write_text("atempts = 2")
    served.server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "atempts: unknown key; did you mean attempts?" in served.log.read_text())
    served.ask(model="renamed")
    assert [request.model for request in served.b.requests] == ["z", "z"]


def test_workers_share_rests_and_conversations_even_with_one_attempt(tmp_path):
    with ExitStack() as stack:
        served = Deployment(tmp_path, stack, "--workers", "2", "--attempts", "1")
        served.a.answer_with(Script.error(503, headers={"retry-after": "600"}))
        assert served.post().status_code == 503
        for number in range(20):
            served.ask(input=f"Task {number % 5}")
        assert (len(served.a.requests), len(served.b.requests)) == (1, 20)
