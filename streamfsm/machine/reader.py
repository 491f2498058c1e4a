"""What a dialect implements to report its events to an attempt."""

from typing import Any

import msgspec

from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import Citation

_LARGEST_COUNT = 2**53


class Reader:
    """The base of each dialect's stream reader, which reports events to an attempt.

    It says what it saw and decides nothing. It lets msgspec's errors through for bad JSON.
    """

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt

    def read(self, payload: bytes) -> str | None:
        """Read one frame's data.

        Returns the delta if the frame is repeatable: it reported one JSON string's value, unchanged, and
        the same frame with any other string would now do just that, and at most report usage.
        Returns "" if it is inert: it reported nothing but notes. Usage is not inert, since a run that
        resumed would not state its own again. Otherwise None.
        """
        raise NotImplementedError

    def read_whole(self, body: bytes) -> None:
        """Read a non-streaming answer."""
        raise NotImplementedError

    def flush(self) -> None:
        """The stream is ending: report what was held back."""

    def unread(self) -> bytes:
        """A JSON value near the top of the last repeatable frame that is now ignored, whatever it holds."""
        return b""

    def absorb(self, text: str) -> None:
        """The fast path has taken more frames like the last repeatable one, with these deltas."""
        self.attempt.absorb(text)

    def cite(self, cited: Any, verbatim: Any = None) -> None:
        """Report an object of url, title, start_index and end_index. Its own dialect gets `verbatim`."""
        raw_json = msgspec.json.encode(verbatim) if verbatim and self.attempt.same_dialect else b""
        if isinstance(cited, dict) and isinstance(cited.get("url"), str):
            title, start, end = (
                str(cited.get("title") or ""),
                cited.get("start_index"),
                cited.get("end_index"),
            )
            self.attempt.cite(Citation(cited["url"], title, count(start), count(end), raw_json))
        elif raw_json:
            self.attempt.cite(Citation("", raw_json=raw_json))
        else:
            self.attempt.dropped("citations", "A citation without a URL")


def count(value: Any) -> int:
    """A token count. Providers send nulls, floats and strings, and a bad one must not lose an answer."""
    kind = type(value)
    if kind is str and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if (kind is int or kind is float) and 0 < value < _LARGEST_COUNT else 0
