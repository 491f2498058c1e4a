"""How a conversion tells what it dropped, changed or refused."""

from typing import Any, Literal, get_args

from streamfsm.core.failure import INVALID_REQUEST, Failure
from streamfsm.core.notes import Note

Loss = Literal[
    "unknown_field",
    "dropped",
    "changed",
    "hosted_tool",
    "narrowed_tools",
    "force_relaxed",
    "foreign_state",
]
Repair = Literal[
    "moved",
    "missing_result",
    "stray_result",
    "call_id",
    "bad_arguments",
    "empty_turn",
    "added_turn",
    "late_system",
    "renamed_tool",
    "reasoning_dropped",
    "placeholder_signature",
    "repeated_force",
    "bad_unicode",
    "defaulted",
    "continued",
    "bad_result",
    "image_type",
    "json_asked",
    "stop_applied",
]
LOSSES = frozenset(get_args(Loss))


class Refusal(ValueError):
    """A request that can't be converted. Callers meet it as `RequestError`, which knows the dialects."""

    def __init__(self, path: str, reason: str, status: int = 400, *, code: str = INVALID_REQUEST) -> None:
        super().__init__(path, reason, status)
        self.code = code
        self.path = path
        self.status = status
        self.message = f"{path}: {reason}" if path else reason

    def __str__(self) -> str:
        return self.message

    @property
    def failure(self) -> Failure:
        return Failure(self.code, self.message, self.status)


class Notes:
    """The notes that one conversion collects."""

    __slots__ = ("_messages", "items")

    def __init__(self) -> None:
        self.items: list[Note] = []
        self._messages: set[str] = set()

    def add(self, path: str, code: Loss | Repair, message: str) -> None:
        self.items.append(Note(path, code, message))

    def add_once(self, path: str, code: Loss | Repair, message: str) -> None:
        """For what befalls every turn alike: the first path stands for the rest."""
        if message not in self._messages:
            self._messages.add(message)
            self.add(path, code, message)

    def refuse_losses(self) -> None:
        for note in self.items:
            if note.code in LOSSES:
                raise Refusal(note.path, f"{note.message} Strict conversion allows no loss.")


def quoted(value: Any) -> str:
    """A client's value, short and safe in a log."""
    return repr(value[:80]) if isinstance(value, str) else repr(value)[:80]
