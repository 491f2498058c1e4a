"""Other people's text, made safe to show in a message, a header or a terminal."""

from collections.abc import Iterable
from typing import Any


def quoted(value: Any) -> str:
    """A client's value, short and safe in a log."""
    return repr(value[:80]) if isinstance(value, str) else repr(value)[:80]


def excerpt(data: bytes) -> str:
    """The start of some bad input, quoted so that it is safe in a log or a terminal."""
    return repr(data[:120].decode(errors="replace")) + ("..." if len(data) > 120 else "")


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot move a cursor or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that a misspelt word probably meant."""
    from difflib import get_close_matches  # Only a mistake pays for this import.

    return next(iter(get_close_matches(word.lower()[:80], list(choices), n=1)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, with a space before it; or nothing."""
    close = closest(word, choices)
    return f" Did you mean {close!r}?" if close else ""
