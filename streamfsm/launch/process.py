"""Run the client as if the shell had started it, and leave behind only the jobs that it detached.

The client shares our process group and terminal, so the keyboard's signals reach it by themselves. A signal
that a program sends to us is passed on. Signals are awaited and not handled, since that tells who sent them.
"""

import ctypes
import os
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = _FROM_KEYBOARD | {signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 2
_GIVE_UP_SECONDS = 5
_POLL_SECONDS = 0.02

_SCREEN_RESET = (
    b"\x1b7\x1b[?1049l"  # the main screen; the cursor is saved first in case this is already it
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l"  # no mouse reports
    b"\x1b[?1004l\x1b[?2004l\x1b[?2026l"  # no focus reports, bracketed paste or held output
    b"\x1b[<u\x1b[>4m"  # plain keys
    b"\x1b[0m\x1b[?25h\r\n"  # plain text and a cursor
)


@contextmanager
def signals_held() -> Iterator[None]:
    """Signals wait until `run_client` takes them. Threads started meanwhile never get one."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_client(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The client's exit status, as a shell gives it. Call it with signals held."""
    not_the_clients = _children()
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that what the client orphans becomes ours
    signal.signal(signal.SIGCHLD, lambda number, frame: None)  # BSD drops a signal that is ignored
    with _terminal_restored() as terminal:
        client = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=_as_client)
        client.returncode = status = _wait(client.pid, terminal)
        _end_orphans(not_the_clients)
    return status if status >= 0 else 128 - status


def drop_held_signals() -> None:
    """Forget a late Ctrl-C, meant for the client, which would otherwise replace its exit status."""
    for number in _PASSED_ON:
        signal.signal(number, signal.SIG_IGN)


def _as_client() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # in case we are killed outright
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)


def _wait(client: int, terminal: int | None) -> int:
    while True:
        number, typed = _next_signal(terminal)
        if number != signal.SIGCHLD:
            if not typed:
                os.kill(client, number)
            continue
        for pid, status in _changes():
            if pid == client and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if pid == client and _in_foreground(terminal):
                # It suspended only itself, and the shell is watching us.
                os.kill(0, signal.SIGTSTP)
                os.kill(client, signal.SIGCONT)


def _next_signal(terminal: int | None) -> tuple[int, bool]:
    """A signal, and whether it was typed at the terminal."""
    if hasattr(signal, "sigwaitinfo"):
        info = signal.sigwaitinfo(_AWAITED)
        return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code > 0  # the kernel's
    number = signal.sigwait(_AWAITED)  # macOS does not tell the sender
    return number, number in _FROM_KEYBOARD and _in_foreground(terminal)


def _changes() -> Iterator[tuple[int, int]]:
    """Each child that has ended or stopped, with its wait status."""
    with suppress(ChildProcessError):
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            yield change


def _end_orphans(spared: set[int]) -> None:
    """Each that ends hands its own children to us, so this goes on until there are none.

    A job in a session of its own, such as a database or tmux, was meant to outlive the client.
    """
    started, asked = time.monotonic(), set[int]()
    while (orphans := _children() - spared) and (waited := time.monotonic() - started) < _GIVE_UP_SECONDS:
        for pid in orphans:
            with suppress(OSError):  # such as one that runs as another user
                if waited > _GRACE_SECONDS:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    os.kill(pid, signal.SIGTERM)
                os.waitpid(pid, os.WNOHANG)
        asked |= orphans
        time.sleep(_POLL_SECONDS)


def _children() -> set[int]:
    """Those in our own session. It is empty without Linux's /proc."""
    found, parent_and_session = set(), [b"%d" % os.getpid(), b"%d" % os.getsid(0)]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if stat.read_bytes().rpartition(b")")[2].split()[1:4:2] == parent_and_session:
                found.add(int(stat.parent.name))
    return found


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _in_foreground(terminal: int | None) -> bool:
    with suppress(OSError):
        return terminal is not None and os.tcgetpgrp(terminal) == os.getpgrp()
    return False


@contextmanager
def _terminal_restored() -> Iterator[int | None]:
    """Undo what a client that was killed had no time to."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        yield None
        return
    # In a pipeline or the background, the terminal's modes are another program's.
    is_ours = os.isatty(0) and os.isatty(1) and _in_foreground(terminal)
    modes = termios.tcgetattr(terminal)
    try:
        yield terminal
    finally:
        with suppress(OSError, termios.error):  # the terminal may be gone
            if is_ours and _in_foreground(terminal) and termios.tcgetattr(terminal) != modes:
                termios.tcsetattr(terminal, termios.TCSAFLUSH, modes)
                os.write(terminal, _SCREEN_RESET)
        os.close(terminal)
