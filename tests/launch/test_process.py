"""The client's signals, terminal and orphans."""

import fcntl
import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

DRIVER = """
import os, signal, sys
from streamfsm.launch import process
if "AS_MACOS" in os.environ:
    del signal.sigwaitinfo
process._GRACE_SECONDS = 0.2
with process.signals_held():
    status = process.run_client([sys.executable, "-S", sys.argv[1]], os.environ)
    process.drop_held_signals()
print(f"status {status}", flush=True)
"""
COMMAND = [sys.executable, "-c", DRIVER, str(Path(__file__).with_name("fake_client.py"))]


class Screen:
    def __init__(self, descriptor):
        self.descriptor, self.text = descriptor, ""

    def wait_for(self, text):
        while text not in self.text:
            assert select.select([self.descriptor], [], [], 60)[0], self.text
            self.text += os.read(self.descriptor, 4096).decode()


@contextmanager
def on_a_terminal(acts, command=COMMAND, **variables):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        command,
        env=os.environ | {"ACTS": acts} | variables,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        try:
            yield process, Screen(ours)
            process.wait(60)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("variables", [{}, {"AS_MACOS": "1"}])
def test_ctrl_c_reaches_the_client_once(variables):
    with on_a_terminal("count_signals(until=signal.SIGTERM)", **variables) as (process, screen):
        screen.wait_for("\n")
        process.send_signal(signal.SIGSTOP)  # so that a second one could not merge with the first
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(screen.descriptor, b"\x03")
        screen.wait_for("SIGINT")
        process.send_signal(signal.SIGCONT)
        process.terminate()
        screen.wait_for("status 7")
    assert screen.text.count("SIGINT") == 1 and "\x1b" not in screen.text


def test_the_terminal_is_mended_after_a_killed_client():
    with on_a_terminal("import tty; tty.setraw(0); os.kill(os.getpid(), signal.SIGKILL)") as (_, screen):
        screen.wait_for("status 137")
        modes = termios.tcgetattr(screen.descriptor)[3]
    assert modes & termios.ECHO and modes & termios.ICANON and "\x1b[?25h" in screen.text


@pytest.mark.parametrize("whom", ["os.getpid()", "0"])
def test_a_client_that_suspends_gives_the_shell_its_turn(whom):
    shell = ["/bin/bash", "-mc", '"$@"; echo suspended; fg >/dev/null', "bash", *COMMAND]
    with on_a_terminal(f"os.kill({whom}, signal.SIGTSTP); tell('again')", shell) as (_, screen):
        screen.wait_for("status 0")
    assert screen.text.index("suspended") < screen.text.index("again")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans over")
def test_what_the_client_leaves_is_ended_unless_it_was_detached():
    acts = """
tell([
    leave_behind("echo $$; exec sleep 600"),
    leave_behind("sleep 600 & echo $!; wait"),
    leave_behind("trap '' TERM; echo $$; exec sleep 600"),
    leave_behind("echo $$; exec sleep 600", detached=True),
])
os.kill(os.getpid(), signal.SIGKILL)"""
    out = subprocess.run(
        COMMAND, env=os.environ | {"ACTS": acts}, stdout=subprocess.PIPE, text=True, start_new_session=True
    ).stdout
    left, status = out.splitlines()
    alive = [pid for pid in json.loads(left) if Path(f"/proc/{pid}").exists()]
    for pid in alive:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    assert status == "status 137" and alive == json.loads(left)[-1:]
