"""`reasoning_details`, which OpenRouter and MiniMax want back, gathered from their fragments."""

from typing import Any

import msgspec

from streamfsm.core.opaque import Opaque
from streamfsm.machine.table import OPAQUE, REASONING, Machine

_TEXT_KEY = {"reasoning.text": "text", "reasoning.summary": "summary"}
_LABELS = ("type", "format", "index", "id")


def text_of(details: list[dict[str, Any]]) -> str:
    texts = (detail.get("text") or detail.get("summary") for detail in details)
    return "".join(text for text in texts if isinstance(text, str))


class ReasoningDetails:
    """An entry keeps only the length of its text: the machine holds the text, and once is enough."""

    __slots__ = ("_entries", "_lengths", "_machine")

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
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
                self._machine.answer.charge(len(msgspec.json.encode(fields)) + 64)
                entries.append(fields)
                self._lengths.append(0)
            elif fields != last:
                added = {key: value for key, value in fields.items() if value and last.get(key) != value}
                self._machine.answer.charge(len(msgspec.json.encode(added)) - 2)
                last |= added
            if len(details) > 1:
                self._lengths[-1] += len(text_of([detail]))
        if mirrored:
            self._lengths[-1] += len(thought)
        return mirrored and _continues(entries[-1], fields) and _are_labels(fields)

    def flush(self) -> None:
        """Hand over what has gathered, while the reasoning that it describes is still open."""
        machine, entries, lengths = self._machine, self._entries, self._lengths
        if not entries:
            return
        self._entries, self._lengths = [], []
        # Only the end of the reasoning is theirs, and a character is at most four bytes.
        content = machine.current.content if machine.state is REASONING else b""
        text = content[max(len(content) - 4 * sum(lengths), 0) :].decode(errors="ignore")
        start = max(len(text) - sum(lengths), 0)
        for entry, length in zip(entries, lengths, strict=True):
            if key := _TEXT_KEY.get(str(entry.get("type")), "text" if length else None):
                entry[key] = text[start : start + length]
            start += length
        machine.send(OPAQUE, Opaque("chat", {"reasoning_details": entries}))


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
