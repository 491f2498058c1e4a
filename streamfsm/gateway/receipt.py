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
    model: str | None = None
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


def new_request_id() -> str:
    return f"{getrandbits(96):024x}"


def note_codes(notes: Sequence[Note]) -> str:
    codes: dict[str, int] = {}
    for note in notes:
        codes[note.code] = codes.get(note.code, 0) + 1
    return ",".join(code if count == 1 else f"{code}*{count}" for code, count in codes.items())


def hide_keys(receipt: Receipt, redact: Redactor) -> None:
    """Redact what a client or an upstream wrote, before any of it is shortened."""
    named = f"{receipt.request_id} {receipt.path} {receipt.model}"
    if receipt.reason or receipt.message or any(map(named.__contains__, redact.secrets)):
        for field in ("request_id", "path", "model", "reason", "message"):
            if value := getattr(receipt, field):
                setattr(receipt, field, redact.text(value))
