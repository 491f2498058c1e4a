"""One transition, as a trace reports it."""

from enum import StrEnum
from typing import Any, NamedTuple

_MACHINES = {"State": "response", "Phase": "attempt", "CallState": "call", "Verdict": "gate"}


class Step(NamedTuple):
    """One row of a table that was followed, with its input's value and the frames that it wrote.

    For the gate, `before` is the attempt's verdict, `input` what the answer holds, and `after` the ending.
    """

    before: StrEnum
    input: StrEnum
    value: Any
    after: StrEnum
    frames: bytes

    @property
    def machine(self) -> str:
        """Whose step it is: "attempt", "call", "gate" or "response"."""
        return _MACHINES[type(self.before).__name__]
