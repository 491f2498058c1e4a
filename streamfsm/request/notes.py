"""How a conversion tells what it dropped, changed or refused."""

from typing import get_args

from streamfsm.core.failure import ApiError
from streamfsm.core.notes import Loss, Note, Repair

LOSSES = frozenset(get_args(Loss))


class Notes:
    """The notes that one conversion collects."""

    __slots__ = ("_messages", "_step_starts", "items")

    def __init__(self) -> None:
        self.items: list[Note] = []
        self._messages: set[str] = set()
        self._step_starts: tuple[int, ...] = ()  # How many notes there were at each call of `repeat_step`.

    def add(self, path: str, code: Loss | Repair, message: str) -> None:
        self.items.append(Note(path, code, message))

    def add_once(self, path: str, code: Loss | Repair, message: str) -> None:
        """For what befalls every turn alike: the first path stands for the rest."""
        if message not in self._messages:
            self._messages.add(message)
            self.add(path, code, message)

    def repeat(self, earlier: "Notes", start: int = 0, end: int | None = None) -> None:
        """Add those notes again, as they were added there."""
        for note in earlier.items[start:end]:
            if note.message not in self._messages:
                self.items.append(note)
                if note.message in earlier._messages:
                    self._messages.add(note.message)

    def repeat_step(self, earlier: "Notes") -> None:
        """Add what the same step of an `earlier` conversion noted, so that a cache changes no order.

        Each step that notes anything about a history calls this once, when it meets `CachedTurns`.
        """
        step = len(self._step_starts)
        self._step_starts += (len(self.items),)
        if earlier.items:
            self.repeat(earlier, *earlier._step_starts[step : step + 2])

    def refuse_losses(self) -> None:
        for note in self.items:
            if note.code in LOSSES:
                raise ApiError(note.path, f"{note.message} Strict conversion allows no loss.")
