"""Save a request and each of its attempts, for their owner only and without keys.

NAME.request.json is what the client sent. NAME.upstream.json and NAME.sse are the first attempt's
request and answer, NAME.2.upstream.json and NAME.2.sse the second's, and so on.
NAME.meta.json has an attempt's profile, options and times.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import BinaryIO

import msgspec

from streamfsm.core.failure import Failure
from streamfsm.core.jobs import Run
from streamfsm.core.redaction import Redactor
from streamfsm.gateway.options import Options
from streamfsm.gateway.reply import kept_headers
from streamfsm.recovery import Outgoing
from streamfsm.server.access_log import log
from streamfsm.testing.metadata import SUFFIX, VERSION, Metadata, profile_fields
from streamfsm.testing.recordings import create_private, http_head

_DATA_LINE = b"\ndata:"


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
        self._metadata: Metadata | None = None
        self._asked_at = 0.0
        self._tail = b""  # The last bytes that came, in which a `data:` line may have begun.

    def saving_attempt(self, outgoing: Outgoing, original: bytes, options: Options) -> Run:
        """The job that saves an attempt's request, and with the first also the client's own."""
        exchange, given = outgoing.exchange, options.translation | options.conversion
        self._asked_at, self._tail = monotonic(), b"\n"
        self._metadata = Metadata(
            VERSION,
            exchange.upstream,
            exchange.client,
            exchange.model,
            exchange.context.issuer,
            exchange.context.max_tokens,
            profile_fields(exchange.profile),
            {name: value for name, value in given.items() if isinstance(value, str | bool)},
        )
        return self.saving(outgoing.number, original, outgoing.content)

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
            self._file = create_private(f"{self._attempt}.sse")
        except OSError as error:
            self._give_up(error)
        if status != 200 or "event-stream" not in headers.get("content-type", ""):
            self.write(http_head(status, headers))

    def write(self, data: bytes) -> None:
        if self._file is None:
            return
        if self._metadata is not None:
            seen = self._tail + data
            self._metadata.times += [round(monotonic() - self._asked_at, 3)] * seen.count(_DATA_LINE)
            self._tail = seen[1 - len(_DATA_LINE) :]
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
            if self._metadata is not None:
                self._save(self._attempt + SUFFIX, self._metadata.encoded())
        self._file, self._unwritten = None, b""

    def _save(self, path: str, body: bytes) -> None:
        try:
            with create_private(path) as file:
                file.write(self._redact(body))
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        log.warning("recording %s is incomplete: %s", self.name, error)
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
