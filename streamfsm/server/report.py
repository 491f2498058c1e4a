"""One log line a request, and the totals for Prometheus."""

import json
import logging
import multiprocessing
import os
import time
from collections import Counter
from dataclasses import dataclass, field

from streamfsm import Note, Translator
from streamfsm.server.settings import redact

log = logging.getLogger("streamfsm.server")

_LONGEST_VALUE = 300
_TOKEN_KINDS = ("input", "output", "cached", "reasoning")
_FAMILIES = {
    "requests_total": ("counter", "Requests that have ended, by client dialect and outcome."),
    "requests_in_flight": ("gauge", "Requests being served."),
    "tokens_total": ("counter", "Tokens that the upstream reported, by kind."),
    "first_token_seconds": ("summary", "Time from a streaming request to its first output."),
}


@dataclass(slots=True)
class Report:
    """What is known of one request so far."""

    path: str
    client: str
    secrets: list[bytes]
    started: float = field(default_factory=time.monotonic)
    status: int | None = None
    outcome: str = "disconnected"  # until an ending is known
    reason: str | None = None
    message: str | None = None
    model: str | None = None
    first_token: float | None = None
    notes: list[Note] = field(default_factory=list)
    tokens: dict[str, int] = field(default_factory=dict)
    recording: str | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def conclude(self, translator: Translator) -> None:
        self.notes += translator.notes
        if (outcome := translator.outcome) is not None:
            self.outcome, self.reason, self.message = outcome.status, outcome.reason, outcome.message
            if outcome.usage is not None:
                self.tokens = {kind: getattr(outcome.usage, f"{kind}_tokens") or 0 for kind in _TOKEN_KINDS}

    def line(self) -> str:
        codes = Counter(note.code for note in self.notes)
        fields = {
            "path": self.path,
            "status": self.status,
            "outcome": self.outcome,
            "reason": self.reason,
            "model": self.model,
            **{f"{kind}_tokens": count for kind, count in self.tokens.items()},
            "first_token_ms": None if self.first_token is None else round(self.first_token * 1000),
            "total_ms": round(self.elapsed() * 1000),
            "notes": ",".join(code if n == 1 else f"{code}*{n}" for code, n in codes.items()),
            "recording": self.recording,
            "message": self.message,
        }
        return " ".join(f"{name}={self.quote(str(v))}" for name, v in fields.items() if v not in (None, ""))

    def quote(self, value: str) -> str:
        """Text that cannot show a key, forge a field or a line, or steer a terminal."""
        value = redact(value.encode(errors="replace"), self.secrets).decode()[:_LONGEST_VALUE]
        quoted = json.dumps(value)
        return value if quoted[1:-1] == value and " " not in value and "=" not in value else quoted


class Metrics:
    def __init__(self) -> None:
        self._values: Counter[tuple[str, tuple[str, ...]]] = Counter({("requests_in_flight", ()): 0})
        # Workers share a port but not their counters, so each reports its own series.
        self._worker = (f'worker="{os.getpid()}"',) if multiprocessing.parent_process() else ()

    def begin(self) -> None:
        self._add("requests_in_flight", 1)

    def end(self, report: Report) -> None:
        self._add("requests_in_flight", -1)
        self._add("requests_total", 1, f'client="{report.client}"', f'outcome="{report.outcome}"')
        for kind, count in report.tokens.items():
            self._add("tokens_total", count, f'kind="{kind}"')
        if report.first_token is not None:
            self._add("first_token_seconds_sum", report.first_token)
            self._add("first_token_seconds_count", 1)
        if log.isEnabledFor(logging.INFO):
            log.info("%s", report.line())
        if log.isEnabledFor(logging.DEBUG):
            for note in report.notes:
                log.debug(
                    "note=%s at=%s message=%s", *map(report.quote, (note.code, note.path, note.message))
                )

    def render(self) -> str:
        lines = []
        for family, (kind, description) in _FAMILIES.items():
            lines += [f"# HELP streamfsm_{family} {description}", f"# TYPE streamfsm_{family} {kind}"]
            for (name, labels), value in sorted(self._values.items()):
                if name.startswith(family):
                    joined = ",".join(labels + self._worker)
                    lines.append(f"streamfsm_{name}{joined and '{' + joined + '}'} {value}")
        return "\n".join(lines) + "\n"

    def _add(self, name: str, amount: float, *labels: str) -> None:
        self._values[name, labels] += amount  # type: ignore[assignment]
