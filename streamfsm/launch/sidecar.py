"""The proxy in a process of its own, away from the client's terminal and its signals.

It reads its settings from standard input, where no other process sees the keys, and writes its URL. It
stops when that input closes, so it cannot outlive the launcher, and then writes its tally.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from streamfsm.launch.agent import CannotLaunch
from streamfsm.launch.usage_summary import UsageSummary

if TYPE_CHECKING:
    from streamfsm.server import Settings

_STOP_SECONDS = 10


class Sidecar:
    """The launcher's handle on the proxy's process."""

    def __init__(self, log: Path) -> None:
        """Starts the process, which loads while the caller works out its settings."""
        self._log = log
        with log.open("ab") as file:
            # -P keeps the project's own modules, which the agent can write, out of a process that holds keys.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._orders, self._replies = self._process.stdin, self._process.stdout

    def serve(self, settings: "Settings", level: str) -> str:
        """Its URL, once it listens."""
        with suppress(BrokenPipeError):
            pickle.dump((settings, level), self._orders)
            self._orders.flush()
        if not (url := self._replies.readline().decode().strip()):
            cause = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CannotLaunch(f"The proxy did not start: {cause} (see {self._log})")
        return url

    def stop(self) -> UsageSummary | None:
        """None if it never served, or did not last."""
        with suppress(BrokenPipeError):
            self._orders.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        with self._replies:
            os.set_blocking(self._replies.fileno(), False)  # a helper that it left may hold the pipe open
            line = self._replies.readline()
        return msgspec.json.decode(line, type=UsageSummary) if line.startswith(b"{") else None


def _serve() -> None:
    from streamfsm.server.run.start import run

    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        settings, level = pickle.load(sys.stdin.buffer)
    except EOFError:
        return

    def stop_with_the_launcher() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    def announce(url: str) -> None:
        threading.Thread(target=stop_with_the_launcher, daemon=True).start()
        os.write(1, f"{url}\n".encode())

    summary = UsageSummary()
    run(settings, "127.0.0.1", 0, 1, level, announce, summary.add)
    with suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(summary) + b"\n")


if __name__ == "__main__":
    _serve()
