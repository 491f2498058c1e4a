"""Save a request and each of its attempts, for their owner only and without keys.

NAME.request.json is what the client sent. NAME.upstream.json and NAME.sse are the first attempt's
request and answer, NAME.2.upstream.json and NAME.2.sse the second's, and so on.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

import msgspec

from streamfsm.core.failure import Failure
from streamfsm.core.jobs import Run
from streamfsm.core.redaction import Redactor
from streamfsm.gateway.reply import kept_headers
from streamfsm.server.access_log import log


def _create(path: str) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class Recorder:
    """The files of one request. If they cannot be written, that is logged and the answer goes on."""

    def __init__(self, directory: str, client: str, redact: Redactor) -> None:
        self.name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{client}-{token_hex(3)}"
        self._stem = self._attempt = str(Path(directory, self.name))
        self._redact = redact
        self._awaits_head = False
        self._reach = 0
        self._unwritten = b""  # may end in the first half of a key
        self._file: BinaryIO | None = None

    def saving(self, number: int, original: bytes, converted: bytes) -> Run:
        """The job that saves an attempt's request, and with the first also the client's own."""
        self._attempt = attempt = self._stem if number == 1 else f"{self._stem}.{number}"
        self._awaits_head = True

        def save() -> None:
            if number == 1:
                self._save(f"{self._stem}.request.json", original)
            self._save(f"{attempt}.upstream.json", converted)

        return Run(save, len(converted))

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        if not self._awaits_head:
            return
        self._awaits_head = False
        headers = {"content-type": headers.get("content-type", ""), **kept_headers(headers)}
        self._reach = self._redact.reach
        try:
            self._file = _create(f"{self._attempt}.sse")
        except OSError as error:
            self._give_up(error)
        if status != 200 or "event-stream" not in headers.get("content-type", ""):
            lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
            self.write("\r\n".join(lines).encode(errors="replace"))

    def write(self, data: bytes) -> None:
        if self._file is None:
            return
        data = self._redact(self._unwritten + data)
        safe = max(0, len(data) - self._reach)
        self._unwritten = data[safe:]
        try:
            self._file.write(data[:safe])
        except OSError as error:
            self._give_up(error)

    def end(self, failure: Failure | None = None) -> None:
        if failure and self._awaits_head:  # An error stands in for the response, so that a series has no gap.
            self.begin(failure.status, {"content-type": "application/json"})
            self.write(msgspec.json.encode({"error": {"code": failure.code, "message": failure.message}}))
        if self._file is not None:
            try:
                self._file.write(self._unwritten)
                self._file.close()
            except OSError as error:
                self._give_up(error)
        self._file, self._unwritten = None, b""

    def _save(self, path: str, body: bytes) -> None:
        try:
            with _create(path) as file:
                file.write(self._redact(body))
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        log.warning("recording %s is incomplete: %s", self.name, error)
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
