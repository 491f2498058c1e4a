"""A real Valkey or Redis server, for as long as a test or a benchmark needs one."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

_PATH = os.pathsep.join([str(Path(__file__).parents[2] / ".valkey/bin"), os.environ.get("PATH", os.defpath)])
PROGRAM = shutil.which("valkey-server", path=_PATH) or shutil.which("redis-server", path=_PATH)
ABSENT = "no valkey-server or redis-server: run tests/store/install_valkey"


class ValkeyProcess:
    def __init__(self, *options: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"valkey://127.0.0.1:{self.port}"
        self._options = options

    def __enter__(self) -> "ValkeyProcess":
        self._folder = tempfile.TemporaryDirectory()
        command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]
        self.process = subprocess.Popen(command, cwd=self._folder.name, stdout=subprocess.PIPE, text=True)
        said = ""
        for line in self.process.stdout:
            said += line
            if "Ready to accept connections" in line:
                return self
        raise RuntimeError(f"the server did not start:\n{said}")

    def __exit__(self, *raised: object) -> None:
        self.process.kill()
        self.process.communicate()
        self._folder.cleanup()
