"""A history as plain text. Any model can read that, it calls for no tools, and it can be cut anywhere."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.json import encode

from streamfsm.core.compaction import SUMMARY_HEADING
from streamfsm.core.jsontext import Json
from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, estimate_text, weight

QUOTE = "| "

_ATTACHMENT = "[an attachment, not shown]"
_NOT_IN_TITLE = re.compile(r"[^\w .:/-]+")
_BOOKKEEPING = ("type", "id", "status", "call_id", "name", "encrypted_content")


def transcript(items: Iterable[Json]) -> str:
    return "\n\n".join(filter(None, map(_entry, items)))


def tokens_in(text: str) -> int:
    return estimate_text(text) + text.count(_ATTACHMENT) * MEDIUM_TOKENS


def characters_for(tokens: int, text: str) -> int:
    """How much of `text` makes about that many tokens."""
    return tokens * WEIGHT_OF_TOKEN * len(text) // max(weight(text), 1)


def is_summary(item: Json) -> bool:
    content = item.get("content")
    return item.get("role") == "user" and isinstance(content, str) and content.startswith(SUMMARY_HEADING)


def quote(text: str) -> str:
    """Every line is marked, so that nothing in a text can pass for a heading or for the transcript's end."""
    return QUOTE + f"\n{QUOTE}".join(text.splitlines())


def _section(title: object, text: str) -> str:
    return f"[{_NOT_IN_TITLE.sub(' ', str(title))}]\n{quote(text)}"


def _entry(item: Json) -> str:
    kind = str(item.get("type") or "message")
    if kind == "reasoning":
        return ""
    if is_summary(item):
        return _section("summary of what came before", item["content"].removeprefix(SUMMARY_HEADING))
    if kind == "message":
        return _section(item.get("role"), _text(item.get("content")))
    title = " ".join(str(item[key]) for key in ("type", "name", "call_id") if item.get(key))
    said = next((item[key] for key in ("arguments", "input", "output", "content") if key in item), None)
    if said is None:
        said = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
    return _section(title, _text(said))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_part, content))
    return content if isinstance(content, str) else encode(content).decode()


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return _text(part)
    said = (part.get(key) for key in ("text", "refusal", "encrypted_content"))
    return next((text for text in said if isinstance(text, str)), _ATTACHMENT)
