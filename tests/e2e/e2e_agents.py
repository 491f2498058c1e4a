"""What the coding agents make of calls written as text, of calls in progress, and of a web search."""

import json
from functools import cache

import pytest

from streamfsm.testing import FakeProvider, Replay
from tests.e2e.clients import shell
from tests.e2e.script import FINAL, Answer
from tests.e2e.tap import Tap
from tests.e2e.upstream import EOF, LENGTH, running
from tests.request.strict_chat import check_chat_request
from tests.support.processes import serve
from tests.support.streams import DONE, finish, text, thought

COMMAND = "echo ran >> log.txt; expr 6000 + 42"
SHELLS = {client: shell(client, COMMAND) for client in ("codex", "claude")}
SEARCHES = {"claude": "WebSearch", "gemini": "google_web_search"}
INVENTION = "The moon is made of Stilton, says https://cheese.example."

each_shell = pytest.mark.parametrize("client", SHELLS)


def hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def qwen_coder(name, arguments):
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


class OneStep:
    """A model that gives `first` until it is sent a tool's result, and invents when it has no tools."""

    def begin(self, first, fault=None):
        self.first, self.fault, self.results, self.asked = first, fault, [], 0

    def __call__(self, body):
        check_chat_request(body)
        if "tools" not in body:
            return Answer(0, [], INVENTION), None
        self.results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        self.asked += 1
        return (Answer(1, []), None) if self.results else (self.first, self.fault)


@pytest.fixture(scope="module")
def served(chat_proxy, tmp_path_factory):
    profile = tmp_path_factory.mktemp("profile") / "open-model.toml"
    profile.write_text("text_calls = true\n")
    model, options = OneStep(), {"default": [], "text_calls": ["--profile", str(profile)]}
    return model, cache(lambda name: chat_proxy(model, *options[name]))


@pytest.fixture
def play(served, clients):
    """Run a client on a first answer. Return the run, the model, and what the client was sent."""
    model, proxy_for = served

    def play(client, profile, first, fault=None):
        upstream, url = proxy_for(profile)
        upstream.objections.clear()
        model.begin(first, fault)
        with running(Tap(url)) as tap:
            arguments = ["deepseek-chat"] if client == "codex" else []
            run = getattr(clients, client)(tap.url, *arguments)
        assert not upstream.objections, upstream.objections[0]
        assert model.asked
        return run, model, bytes(tap.heard)

    return play


@each_shell
@pytest.mark.parametrize("markup", [hermes, qwen_coder])
def test_runs_a_command_written_as_text(play, clients, client, markup):
    run, model, _ = play(client, "text_calls", Answer(0, [], f"I will run it.\n{markup(*SHELLS[client])}"))
    assert (clients.project / "log.txt").read_text() == "ran\n"
    assert len(model.results) == 1 and "6042" in model.results[0]
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)


@each_shell
@pytest.mark.parametrize("setting", ["Like so:\n```\n{}\n```", "Like so: `{}`"], ids=["fenced", "quoted"])
def test_shows_an_example_of_a_call_and_runs_nothing(play, clients, client, setting):
    example = hermes(*SHELLS[client]).replace("\n", "")
    run, model, _ = play(client, "text_calls", Answer(0, [], setting.format(example)))
    assert not (clients.project / "log.txt").exists() and not model.results
    assert run.code == 0 and setting.format(example) in run.stdout


@each_shell
@pytest.mark.parametrize("fault", [EOF, LENGTH])
def test_runs_no_text_call_from_an_unfinished_answer(play, clients, client, fault):
    _, model, _ = play(client, "text_calls", Answer(0, [], hermes(*SHELLS[client])), fault)
    assert not (clients.project / "log.txt").exists() and not model.results


@each_shell
def test_is_sent_nothing_of_a_call_before_the_answer_ends(play, clients, client):
    _, _, heard = play(client, "default", Answer(0, [SHELLS[client]]), EOF)
    assert (
        b"Working" in heard and b"expr" not in heard and SHELLS[client][0].encode() + b'","arg' not in heard
    )
    assert not (clients.project / "log.txt").exists()


@each_shell
def test_shows_all_of_a_text_that_reasoning_interrupts(clients, client):
    stream = text("Do not delete ") + thought("Hm.") + text("the backup.") + finish() + DONE
    with FakeProvider(lambda request: Replay(stream)) as provider, serve(provider.url) as server:
        run = getattr(clients, client)(server.url, *["deepseek-chat"] * (client == "codex"))
    assert run.stdout.strip() == "Do not delete the backup."


@pytest.mark.parametrize("client", SEARCHES)
def test_a_web_search_never_shows_the_models_invention(play, client):
    run, model, heard = play(client, "default", Answer(0, [(SEARCHES[client], {"query": "the moon"})]))
    (result,) = model.results
    print(result)
    assert "Stilton" not in result and b"Stilton" not in heard
    assert "unavailable" in result.lower() or "no search results" in result.lower()
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)
