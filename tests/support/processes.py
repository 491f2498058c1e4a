"""Start a server on loopback as a process of its own, and read what it costs (Linux, from /proc)."""

import ctypes
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

ROOT = Path(__file__).parents[2]
# A child imports the same streamfsm as this process, which may be a wheel's.
PYTHON_PATH = {name: os.environ[name] for name in ("PYTHONPATH", "PYTHONSAFEPATH") if name in os.environ}
_LIBC = ctypes.CDLL(None)


def report(line: str, met: bool) -> bool:
    print(f"{line}: {'met' if met else 'MISSED'}", flush=True)
    return met


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def cpu_seconds(self) -> float:
        """User and system time of all its threads."""
        clock = ctypes.c_int()
        if failure := _LIBC.clock_getcpuclockid(self.process.pid, ctypes.byref(clock)):
            raise OSError(failure, os.strerror(failure))
        return time.clock_gettime(clock.value)

    def megabytes(self, peak: bool = False) -> float:
        """Resident memory."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


@contextmanager
def started(*command: str, log: IO[bytes] | None = None, **variables: str) -> Iterator[Server]:
    """Run `command --port N` with only these variables and a fresh HOME, and wait until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as home:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=ROOT,
            env={"HOME": home} | PYTHON_PATH | variables,
            stdout=log,
            stderr=log,
        )
        try:
            _wait_for(process, port)
            yield Server(process, port)
        finally:
            process.kill()
            process.wait()


def serve(upstream: str, *options: str, log: IO[bytes] | None = None) -> AbstractContextManager[Server]:
    streamfsm = [sys.executable, "-m", "streamfsm"]
    return started(*streamfsm, "serve", "--upstream", upstream, *options, log=log)


def make_certificate(folder: Path) -> Path:
    """A self-signed one for loopback, with `key.pem` beside it. It needs openssl."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -out cert.pem"
    names = "subjectAltName=IP:127.0.0.1,DNS:provider.invalid"
    more = ["-keyout", "key.pem", "-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*make.split(), *more], cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


def _wait_for(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            time.sleep(0.05)
        else:
            return
    raise RuntimeError(f"{process.args!r} did not start listening")
