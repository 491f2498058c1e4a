"""Claude Code and Gemini CLI on a strict Chat provider."""

from itertools import chain, repeat

import pytest

from tests.e2e.providers import Chat
from tests.e2e.script import FINAL, Call
from tests.e2e.upstream import DROP, EMPTY, EOF, LENGTH

COMMAND = {"command": "echo ran >> log.txt; expr 6000 + 42"}
NEW = 'new "é"'

each_client = pytest.mark.parametrize("client", ["claude", "gemini"])


def script(client, project):
    file = {"file_path": str(project / "notes.txt")}
    edit = {**file, "old_string": "old", "new_string": NEW}
    if client == "claude":
        return [[Call("Bash", COMMAND, "6042"), Call("Read", file, "old")], [Call("Edit", edit)]]
    return [
        [Call("run_shell_command", COMMAND, "6042"), Call("read_file", file, "old")],
        [Call("replace", {**edit, "instruction": "Renew the notes."})],
    ]


@each_client
@pytest.mark.parametrize("faults", [[], [EOF], [DROP], [EMPTY]], ids=["clean", EOF, DROP, EMPTY])
def test_runs_a_command_once_and_edits_a_file(clients, proxy, client, faults):
    upstream, url = proxy(Chat(), script(client, clients.project), faults)
    run = getattr(clients, client)(url)
    assert not upstream.objections, upstream.objections[0]
    assert upstream.finished and upstream.spoiled == len(faults)
    assert not upstream.unstreamed
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)
    assert (clients.project / "log.txt").read_text() == "ran\n"
    assert (clients.project / "notes.txt").read_text("utf-8") == NEW + "\n"


@each_client
@pytest.mark.parametrize("fault", [EOF, LENGTH])
def test_an_unfinished_answer_after_a_tools_result_is_no_finished_turn(clients, proxy, client, fault):
    _, url = proxy(Chat(), script(client, clients.project), chain([None], repeat(fault)))
    run = getattr(clients, client)(url)
    assert "API Error" in run.stdout if client == "claude" else "[ERROR]" in run.stderr


@each_client
@pytest.mark.parametrize("fault", [EOF, DROP, LENGTH])
def test_runs_nothing_from_an_unfinished_answer(clients, proxy, client, fault):
    upstream, url = proxy(Chat(), script(client, clients.project), repeat(fault))
    run = getattr(clients, client)(url)
    assert not upstream.objections, upstream.objections[0]
    assert upstream.spoiled
    assert not (clients.project / "log.txt").exists()
    assert "API Error" in run.stdout if client == "claude" else "[ERROR] Model stream ended" in run.stderr
