"""`reasoning_details`, which OpenRouter and MiniMax want back, gathered from their fragments."""

from typing import Any

import msgspec

from streamfsm.machine.attempt import Attempt
from streamfsm.machine.sink import ReasoningSpans

_TEXT_KEY = {"reasoning.text": "text", "reasoning.summary": "summary"}
_LABELS = ("type", "format", "index", "id")


def text_of(details: list[dict[str, Any]]) -> str:
    texts = [detail.get("text") or detail.get("summary") for detail in details]
    return "".join([text for text in texts if isinstance(text, str)])


class ReasoningDetails:
    """An entry keeps only the length of its text: the response holds the text, and once is enough."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._entries: list[dict[str, Any]] = []
        self._lengths: list[int] = []

    def feed(self, details: list[dict[str, Any]], thought: str) -> bool:
        """Take the details that came with `thought`. Returns whether they only mirrored it."""
        entries = self._entries
        mirrored = len(details) == 1
        for detail in details:
            fields = {key: value for key, value in detail.items() if key not in ("text", "summary")}
            last = entries[-1] if entries else None
            if last is None or not _continues(last, fields):
                self._attempt.count_bytes(len(msgspec.json.encode(fields)) + 64)
                entries.append(fields)
                self._lengths.append(0)
            elif fields != last:
                added = {key: value for key, value in fields.items() if value and last.get(key) != value}
                self._attempt.count_bytes(len(msgspec.json.encode(added)) - 2)
                last |= added
            if len(details) > 1:
                self._lengths[-1] += len(text_of([detail]))
        if mirrored:
            self._lengths[-1] += len(thought)
        return mirrored and _continues(entries[-1], fields) and _are_labels(fields)

    def keep_whole(self, details: list[dict[str, Any]]) -> None:
        """Details whose text may not be the end of the reasoning, and so cannot be quoted from there."""
        self._attempt.count_bytes(len(msgspec.json.encode(details)))
        self._entries += details
        self._lengths += [0] * len(details)

    def lengthen(self, size: int) -> None:
        self._lengths[-1] += size

    def flush(self) -> None:
        """Hand over what has gathered, while the reasoning that it describes is still open."""
        quotes: ReasoningSpans = []
        for entry, length in zip(self._entries, self._lengths, strict=True):
            key = _TEXT_KEY.get(str(entry.get("type")), "text" if length else None)
            if key:
                entry[key] = text if isinstance(text := entry.get(key), str) else ""
                quotes.append((entry, key, length))
        self._attempt.opaque("chat", {"reasoning_details": self._entries}, quotes)


def _are_labels(fields: dict[str, Any]) -> bool:
    """Anything else is kept as it came, yet could be taken by the fast path for a delta or padding."""
    return all(not value or (key in _LABELS and type(value) in (str, int)) for key, value in fields.items())


def _continues(entry: dict[str, Any], fields: dict[str, Any]) -> bool:
    """Text runs on until its signature; encrypted entries come whole."""
    return (
        entry.get("type") == fields.get("type")
        and entry.get("index") == fields.get("index")
        and not (entry.get("data") or entry.get("signature"))
    )
