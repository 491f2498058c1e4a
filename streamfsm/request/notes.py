"""How a conversion tells what it dropped, changed or refused."""

from typing import get_args

from streamfsm.core.failure import ApiError
from streamfsm.core.notes import Loss, Note, Repair

LOSSES = frozenset(get_args(Loss))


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
                raise ApiError(note.path, f"{note.message} Strict conversion allows no loss.")
