"""Each client's own screen, under `streamfsm run` in tmux.

usage: tests/e2e/run PYTHON tests/e2e/by_hand_run_terminal.py
"""

import json
import os
import re
import shlex
import signal
import subprocess
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from tests.e2e.clients import TIMEOUT
from tests.e2e.launching import CLIENTS, MODEL, MODELS, PROVIDER_KEY, command, environment, furnish
from tests.support.stage import Said, staged

PROMPTS = {"codex": f"{MODEL} default", "claude": "manual mode on", "gemini": "Type your message"}
MODES = "#{alternate_on} #{cursor_flag} #{mouse_any_flag}"


class Terminal:
    def __init__(self, clients, variables):
        self._clients = clients
        self._mark = f"HOME={clients.home}\0".encode()
        self._variables = variables | {
            "HOME": str(clients.home),
            "TMPDIR": str(clients.temp),
            "LANG": "C.UTF-8",
            "COLORTERM": "truecolor",
        }
        self.tmux("new-session", "-d", "-x", "160", "-y", "50", "/bin/sh", "-i")
        self._own = self.processes()

    def tmux(self, *arguments):
        command = ["tmux", "-S", "../tmux", "-f", os.devnull, *arguments]
        return subprocess.check_output(command, cwd=self._clients.project, env=self._variables, text=True)

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def wait_for(self, text, pressing=None, pause=3):
        deadline = time.monotonic() + TIMEOUT / 3
        pressed = time.monotonic() - pause + 0.5
        while text not in (screen := self.screen()):
            assert time.monotonic() < deadline, f"no {text!r} in:\n{screen}"
            if pressing and time.monotonic() > pressed + pause:
                self.tmux("send-keys", pressing)
                pressed = time.monotonic()
            time.sleep(0.1)
        return screen

    def enter(self, text, until):
        """A client takes an Enter that comes at once for part of a paste, so it is repeated."""
        self.tmux("send-keys", "-l", text)
        self.wait_for(text)
        return self.wait_for(until, pressing="Enter")

    def processes(self):
        """Those with this test's HOME, by id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._mark in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")
        return found

    def started(self):
        return {pid: words for pid, words in self.processes().items() if pid not in self._own}

    def start(self, client, provider):
        script = self._clients.temp / "start.sh"
        script.write_text(
            f"trap : INT\nbefore=$(stty -g)\n{shlex.join(command(client, provider))}\nstatus=$?\n"
            '[ "$before" = "$(stty -g)" ] && modes=same || modes=changed\necho "ended: $status, $modes."\n'
            "while :; do read -r line || [ -t 0 ] || exit; done\n"
        )
        self.tmux("send-keys", f"exec /bin/sh {shlex.quote(str(script))}", "Enter")
        self.wait_for(PROMPTS[client])

    def assert_ended_well(self, status):
        screen = self.wait_for("ended: ")
        assert re.search(f"ended: ({status}), same", screen) and "streamfsm: " in screen, screen
        assert self.tmux("display", "-p", MODES).split() == ["0", "1", "0"]
        assert self.started() == {}


@pytest.fixture
def session(clients):
    with staged() as other, staged(lambda body: Said("Six sevens are 42."), MODELS, PROVIDER_KEY) as provider:
        furnish(clients, other.origin)
        terminal = Terminal(clients, environment(clients, other.origin))
        try:
            yield terminal, provider
        finally:
            terminal.tmux("kill-server")
    assert other.heads == []


@pytest.mark.parametrize("client", CLIENTS)
def test_reaches_its_prompt_answers_and_leaves_on_ctrl_c(session, client):
    terminal, provider = session
    terminal.start(client, provider)
    screen = terminal.wait_for(MODEL)
    if client == "codex" and "warning" in screen:  # where the machine has no bubblewrap
        terminal.tmux("send-keys", "F2")
        assert "1 of 1" in terminal.wait_for("could not find bubblewrap")
        terminal.tmux("send-keys", "Escape")
        terminal.wait_for(PROMPTS[client])
    else:
        assert "warning" not in screen.lower() and "⚠" not in screen, screen
    terminal.enter("Work out six sevens", until="Six sevens are 42.")
    assert not any(PROVIDER_KEY in word for words in terminal.started().values() for word in words)
    if client == "gemini":
        terminal.enter("/model", until="Select Model")
        assert "gemini-" not in terminal.wait_for("second", pressing="Enter").rpartition("Select Model")[2]
    else:
        terminal.enter("/model", until="second")
    terminal.wait_for("ended: ", pressing="C-c", pause=0.4)
    terminal.assert_ended_well("0|130")  # one Ctrl-C more may meet the client on its way out


@pytest.mark.parametrize(("client", "words"), [("codex", "/quit"), ("claude", "/exit"), ("gemini", "/quit")])
def test_leaves_on_its_own_command(session, client, words):
    terminal, provider = session
    terminal.start(client, provider)
    terminal.enter(words, until="ended: ")
    terminal.assert_ended_well(0)


def test_a_client_that_is_killed_leaves_no_process_and_a_sane_terminal(session):
    terminal, provider = session
    terminal.start("codex", provider)
    (pid,) = (
        pid for pid, words in terminal.started().items() if words[0].endswith("/bin/codex") and "-c" in words
    )
    os.kill(pid, signal.SIGKILL)
    terminal.assert_ended_well(137)


@pytest.mark.parametrize(
    ("client", "name", "leave"),
    [("codex", ".codex/config.toml", "/quit"), ("claude", ".claude/settings.json", "/exit")],
)
def test_the_picker_leaves_no_model_of_ours_in_the_settings(session, clients, client, name, leave):
    terminal, provider = session
    path, parse = clients.home / name, tomllib.loads if client == "codex" else json.loads
    before = parse(path.read_text())
    terminal.start(client, provider)
    terminal.enter("/model", until="second")
    terminal.tmux("send-keys", "Down")
    deadline = time.monotonic() + 30
    while parse(path.read_text()).get("model") == before.get("model"):
        assert time.monotonic() < deadline, terminal.screen()
        terminal.tmux("send-keys", "Enter")
        time.sleep(2)
    terminal.enter(leave, until="ended: ")
    after = parse(path.read_text())
    assert {key: after.get(key) for key in before if key != "tui"} == before and "second" not in str(after)
    assert after.get("model_reasoning_effort") == before.get("model_reasoning_effort")
