"""A request's size in tokens, estimated with no tokenizer."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamfsm.core.tokens import MEDIUM_TOKENS, WEIGHT_OF_TOKEN, json_weight, weight
from streamfsm.request.model import (
    CachedTurns,
    Entry,
    HistoryCall,
    Message,
    Part,
    Passthrough,
    Request,
    Result,
    Text,
    Tool,
)
from streamfsm.request.notes import Notes

_MEDIUM = MEDIUM_TOKENS * WEIGHT_OF_TOKEN
_FRAME = 4 * WEIGHT_OF_TOKEN  # A chat template puts this much around an item.
_LEAST_ROOM = 1024


def estimate_prompt(request: Request, more: str = "") -> int:
    tools = request.remembered("weight", request.tools, lambda _: _weigh_tools(request.tools), Notes())
    return (tools + weigh(request.history) + weight(more)) // WEIGHT_OF_TOKEN


def _weigh_tools(tools: list[Tool]) -> int:
    return len(msgspec.json.encode([(tool.name, tool.description, tool.parameters) for tool in tools]))


def estimate_entry(item: Entry) -> int:
    return weigh([item]) // WEIGHT_OF_TOKEN


def weigh(history: list[Entry]) -> int:
    return _FRAME * len(history) + _measure(history)


def room_to_answer(window: int, prompt_tokens: int) -> int:
    """With a margin for the estimate. If nothing seems left, the upstream is still asked: it can count."""
    return max(window - prompt_tokens * 5 // 4, least_room(window))


def least_room(window: int) -> int:
    return max(min(_LEAST_ROOM, window // 8), 1)


def _measure(items: Iterable[Entry | Part]) -> int:
    size = 0
    for item in items:
        if type(item) is Text:
            size += weight(item.text)
        elif type(item) is Result and item.raw is not None:
            size += json_weight(bytes(item.raw))
        elif type(item) is Message or type(item) is Result:
            size += _measure(item.parts)
        elif type(item) is HistoryCall:
            size += weight(item.arguments) + len(item.tool.name)
        elif type(item) is Passthrough:
            size += min(len(msgspec.json.encode(item.value)), 4 * _MEDIUM)  # it may hold a file
        elif type(item) is CachedTurns:
            size += item.weight - _FRAME  # Their own frames are in their weight.
        else:
            text: Any = getattr(item, "text", None)
            size += _MEDIUM if text is None else weight(text)
    return size
