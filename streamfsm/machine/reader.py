"""What a dialect implements to send its events to the machine."""

from abc import ABC, abstractmethod
from typing import Any

from streamfsm.core.failure import UNREADABLE, StreamFault, excerpt, read_failure
from streamfsm.machine.answer import CLEAN, Citation
from streamfsm.machine.endings import UNKNOWN_EVENT
from streamfsm.machine.table import CITATION, Machine


class Reader(ABC):
    """Raises StreamFault for an upstream's error, and lets msgspec's errors through for bad JSON."""

    def __init__(self, machine: Machine, starts_in_think: bool) -> None:
        self.machine = machine
        self.answer = machine.answer
        self.done = False  # the dialect's end marker has come

    @abstractmethod
    def read(self, payload: bytes) -> str | None:
        """Read one frame's data.

        Returns the delta if the frame is repeatable: it appended one JSON string's value, unchanged, and
        the same frame with any other string would now do just that, and at most report usage.
        Returns "" if it is inert: it left everything as it was, but for usage and notes. Otherwise None.
        """

    @abstractmethod
    def read_whole(self, body: bytes) -> None:
        """Read a non-streaming answer."""

    def flush(self) -> None:  # noqa: B027
        """The stream is ending: send what was held back."""

    def absorb(self, text: str) -> bool:
        """Take in deltas that the fast path has sent on. False if their frame has to be read instead."""
        self.machine.absorb(text)
        return True

    def awaits_tag(self) -> bool:
        """Whether a "<" in the next delta may begin a tag, which the fast path must then leave alone."""
        return False

    def cite(self, cited: Any) -> None:
        """Send a citation given as an object of url, title, start_index and end_index."""
        if isinstance(cited, dict) and isinstance(cited.get("url"), str):
            span = count(cited.get("start_index")), count(cited.get("end_index"))
            self.machine.send(CITATION, Citation(cited["url"], str(cited.get("title") or ""), *span))
        else:
            self.answer.dropped("citations", "A citation without a URL")

    def upstream_error(self, error: Any) -> StreamFault:
        return StreamFault(*read_failure(error))

    def out_of_order(self, what: str) -> StreamFault:
        return StreamFault(UNREADABLE, f"The upstream sent {what}.")

    def unknown_finish(self, reason: str) -> str:
        self.answer.note("finish", "unknown_finish", f"{reason[:80]!r} was taken for a normal finish.")
        return CLEAN

    def unknown(self, payload: bytes) -> None:
        self.answer.note("$", UNKNOWN_EVENT, f"An unknown event was skipped: {excerpt(payload)}")


def count(value: Any) -> int:
    """A token count. Providers send nulls and floats, and a bad count is no reason to lose an answer."""
    return int(value) if type(value) in (int, float) and 0 < value < 1 << 53 else 0
