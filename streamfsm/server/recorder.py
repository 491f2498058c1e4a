"""Save an exchange as NAME.request.json and NAME.sse, for its owner only and without keys."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from streamfsm.server.report import log
from streamfsm.server.settings import redact


def _create(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class Recorder:
    """A recording that cannot be written is logged and given up; the answer goes on."""

    def __init__(self, directory: str, client: str, secrets: list[bytes], request: bytes) -> None:
        self.name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{client}-{token_hex(3)}"
        self._directory = Path(directory)
        self._secrets = secrets
        self._unwritten = b""  # may end in the first half of a key
        self._file: BinaryIO | None = None
        try:
            with _create(self._directory / f"{self.name}.request.json") as file:
                file.write(redact(request, secrets))
        except OSError as error:
            self._give_up(error)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        try:
            self._file = _create(self._directory / f"{self.name}.sse")
        except OSError as error:
            self._give_up(error)
        if status != 200 or "event-stream" not in headers.get("content-type", ""):
            lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
            self.write("\r\n".join(lines).encode(errors="replace"))

    def write(self, data: bytes) -> None:
        if self._file is None:
            return
        data = redact(self._unwritten + data, self._secrets)
        safe = max(0, len(data) - max(map(len, self._secrets), default=0))
        self._unwritten = data[safe:]
        try:
            self._file.write(data[:safe])
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        if self._file is not None:
            try:
                self._file.write(self._unwritten)
                self._file.close()
            except OSError as error:
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        log.warning("recording %s is incomplete: %s", self.name, error)
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
