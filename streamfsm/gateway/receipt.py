"""What is known of a call when it has ended."""

from collections.abc import Sequence
from random import getrandbits
from typing import Literal

from msgspec import Struct

from streamfsm.core.notes import Note
from streamfsm.core.redaction import Redactor
from streamfsm.machine.outcome import Usage


class Receipt(Struct):
    """How one request ended. Times are in seconds, and no field holds a key."""

    request_id: str
    path: str
    client: str  # its dialect
    tenant: str | None = None
    is_answer: bool = False  # as against a list of models, a token count or a wrong route
    status: int | None = None  # None if the client left before it was sent
    outcome: Literal["completed", "incomplete", "failed", "rejected", "disconnected"] = "disconnected"
    reason: str | None = None
    message: str | None = None
    model: str | None = None  # the one that the last attempt went to
    provider: str | None = None  # of the last attempt, if it has a name
    attempts: int = 0
    usage: Usage | None = None  # so far, and summed over the attempts
    cost: float | None = None
    notes: Sequence[Note] = ()
    first_token: float | None = None
    seconds: float = 0
    recording: str | None = None
    usage_is_partial: bool = False  # One of several attempts did not report all of its usage.
    estimated_usage: Usage | None = None  # Only for a cut or abandoned answer that lacks its usage.
    asked_model: str | None = None  # The client's name for the model.
    fallback_from: str | None = None  # The configuration's first target, if the proxy used another.
    calls: Sequence[tuple[str, bool]] = ()  # Of all attempts: each tool, and whether the gate let it pass.

    @property
    def released_calls(self) -> list[str]:
        """The tools of the calls that the client got. A failed save takes back those that had passed."""
        return [name for name, passed in self.calls if passed and self.outcome == "completed"]

    @property
    def withheld_calls(self) -> list[str]:
        return [name for name, passed in self.calls if not (passed and self.outcome == "completed")]


def new_request_id() -> str:
    return f"{getrandbits(96):024x}"


def note_codes(notes: Sequence[Note]) -> str:
    return counted([note.code for note in notes])


def counted(names: Sequence[str]) -> str:
    """Each name once, as in "read*2,bash"."""
    counts: dict[str, int] = {}
    for name in names:
        counts[name] = counts.get(name, 0) + 1
    return ",".join([name if count == 1 else f"{name}*{count}" for name, count in counts.items()])


def hide_keys(receipt: Receipt, redact: Redactor) -> None:
    """Redact what a client or an upstream wrote, before any of it is shortened."""
    named = f"{receipt.request_id} {receipt.path} {receipt.model} {receipt.asked_model} {receipt.calls}"
    if receipt.reason or receipt.message or any(map(named.__contains__, redact.secrets)):
        for field in ("request_id", "path", "model", "asked_model", "reason", "message"):
            if value := getattr(receipt, field):
                setattr(receipt, field, redact.text(value))
        receipt.calls = tuple((redact.text(name), passed) for name, passed in receipt.calls)
