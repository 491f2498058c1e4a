"""A request's size in tokens, estimated with no tokenizer."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamfsm.request.model import Entry, HistoryCall, Message, Part, Passthrough, Request, Result, Text

_CHARACTERS_PER_TOKEN = 4
_MEDIUM = 1500 * _CHARACTERS_PER_TOKEN  # an image or a document, whose encoded length says little
_FRAME = 4 * _CHARACTERS_PER_TOKEN  # what a chat template puts around an item
_LEAST_ROOM = 1024


def estimate_prompt(request: Request, more: str = "") -> int:
    """Four ASCII characters a token, about one token for any other, and a flat rate for media."""
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    size = len(msgspec.json.encode(tools)) + _FRAME * len(request.history) + _measure(request.history)
    return (size + _weigh(more)) // _CHARACTERS_PER_TOKEN


def estimate_text(text: str) -> int:
    return _weigh(text) // _CHARACTERS_PER_TOKEN


def room_to_answer(window: int, prompt_tokens: int) -> int:
    """With a margin for the estimate. If nothing seems left, the upstream is still asked: it can count."""
    return max(window - prompt_tokens * 5 // 4, least_room(window))


def least_room(window: int) -> int:
    return max(min(_LEAST_ROOM, window // 8), 1)


def _measure(items: Iterable[Entry | Part]) -> int:
    size = 0
    for item in items:
        if type(item) is Text:
            size += _weigh(item.text)
        elif type(item) is Result and item.raw is not None:
            size += len(item.raw)
        elif type(item) is Message or type(item) is Result:
            size += _measure(item.parts)
        elif type(item) is HistoryCall:
            size += _weigh(item.arguments) + len(item.tool.name)
        elif type(item) is Passthrough:
            size += min(len(msgspec.json.encode(item.value)), 4 * _MEDIUM)  # it may hold a file
        else:
            text: Any = getattr(item, "text", None)
            size += _MEDIUM if text is None else _weigh(text)
    return size


def _weigh(text: str) -> int:
    if text.isascii():
        return len(text)
    return len(text) + (len(text.encode(errors="replace")) - len(text)) * 3 // 2
