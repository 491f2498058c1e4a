"""Codex offers its tools in one of three forms, chosen by the model's name."""

import json
from itertools import repeat

import pytest

from tests.e2e.providers import Anthropic, Chat, Gemini
from tests.e2e.script import FINAL, Call
from tests.e2e.upstream import DROP, EOF, LENGTH

COMMAND = {"cmd": "echo ran >> log.txt; echo $((6 * 7))nd", "login": False}
PATCH = '*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new "é" \\n\n*** End Patch\n'
SHELL = Call("exec_command", COMMAND, "42nd")
SHOUT = Call("shout", {"text": "hello"}, "HELLO")

MODELS = {"functions": "deepseek-chat", "custom-tools": "gpt-5.5", "code-mode": "gpt-5.6-sol"}
SCRIPTS = {
    "functions": [
        [SHELL],
        [Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}EOF"}, "Success"), SHOUT],
    ],
    "custom-tools": [
        [SHELL],
        [Call("apply_patch", PATCH, "Success"), Call("tool_search", {"query": "shout"})],
        [SHOUT],
    ],
    "code-mode": [
        [Call("exec", f"text(await tools.exec_command({json.dumps(COMMAND)}))", "42nd")],
        [Call("exec", f"await tools.apply_patch({json.dumps(PATCH)})")],
        [Call("exec", 'text(await tools.mcp__tiny__shout({text: "hello"}))', "HELLO")],
    ],
}

each_form = pytest.mark.parametrize("form", MODELS)


def check_task_done(clients, upstream, run):
    assert not upstream.objections, upstream.objections[0]
    assert upstream.finished
    assert (run.code, run.stdout.strip()) == (0, FINAL)
    assert (clients.project / "log.txt").read_text() == "ran\n"
    assert (clients.project / "notes.txt").read_text("utf-8") == 'new "é" \\n\n'


def check_nothing_ran(clients, upstream, run):
    assert not upstream.objections, upstream.objections[0]
    assert upstream.spoiled
    assert not (clients.project / "log.txt").exists()
    assert run.code == 1


@each_form
@pytest.mark.parametrize("provider", [Chat, Anthropic, Gemini])
def test_runs_a_command_applies_a_patch_and_calls_an_mcp_tool(clients, proxy, provider, form):
    upstream, url = proxy(provider(), SCRIPTS[form])
    check_task_done(clients, upstream, clients.codex(url, MODELS[form]))


@each_form
@pytest.mark.parametrize(("fault", "told"), [(EOF, "stream_truncated"), (LENGTH, "max_output_tokens")])
def test_runs_nothing_from_an_unfinished_answer_and_says_why(clients, proxy, form, fault, told):
    upstream, url = proxy(Chat(), SCRIPTS[form], repeat(fault))
    run = clients.codex(url, MODELS[form])
    check_nothing_ran(clients, upstream, run)
    assert told in run.stderr


@pytest.mark.parametrize("provider", [Anthropic, Gemini])
def test_runs_nothing_from_a_cut_stream_that_had_closed_its_call(clients, proxy, provider):
    upstream, url = proxy(provider(), SCRIPTS["functions"], repeat(EOF))
    run = clients.codex(url, MODELS["functions"])
    check_nothing_ran(clients, upstream, run)
    assert "stream_truncated" in run.stderr


def test_runs_nothing_while_the_connection_keeps_dropping(clients, proxy):
    upstream, url = proxy(Chat(), SCRIPTS["functions"], repeat(DROP))
    run = clients.codex(url, MODELS["functions"])
    check_nothing_ran(clients, upstream, run)
    assert "upstream" in run.stderr


@pytest.mark.parametrize("provider", [Chat, Anthropic, Gemini])
def test_retries_a_dropped_connection_and_runs_the_command_once(clients, proxy, provider):
    upstream, url = proxy(provider(), SCRIPTS["functions"], [DROP])
    check_task_done(clients, upstream, clients.codex(url, MODELS["functions"]))
    assert upstream.spoiled == 1
