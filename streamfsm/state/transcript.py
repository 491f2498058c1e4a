"""A history as plain text. Any model can read that, it calls for no tools, and it can be cut anywhere."""

from collections.abc import Iterable
from typing import Any

from msgspec.json import encode

from streamfsm.core.compaction import SUMMARY_HEADING
from streamfsm.core.jsontext import Json
from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, estimate_text, weight

_ATTACHMENT = "[an attachment, not shown]"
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
    return isinstance(content, str) and content.startswith(SUMMARY_HEADING)


def _entry(item: Json) -> str:
    kind = str(item.get("type") or "message")
    if kind == "reasoning":
        return ""
    if is_summary(item):
        return "[summary of what came before]\n" + str(item["content"]).removeprefix(SUMMARY_HEADING)
    if kind == "message":
        return f"[{item.get('role')}]\n{_text(item.get('content'))}"
    title = " ".join(str(item[key]) for key in ("type", "name", "call_id") if item.get(key))
    said = next((item[key] for key in ("arguments", "input", "output", "content") if key in item), None)
    if said is None:
        said = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
    return f"[{title}]\n{_text(said)}"


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_part, content))
    return content if isinstance(content, str) else encode(content).decode()


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return _text(part)
    said = (part.get(key) for key in ("text", "refusal", "encrypted_content"))
    return next((text for text in said if isinstance(text, str)), _ATTACHMENT)
