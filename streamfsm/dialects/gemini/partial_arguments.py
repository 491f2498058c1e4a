"""Arguments that Gemini streams as values at JSON paths, put back together."""

import re
from typing import Any

from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import ITEM_COST

_KEY = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]""")


class _Pieces(list[str]):
    """A string still arriving."""


class PartialArguments:
    """A call's arguments, built from the JSON paths in which Vertex streams them."""

    def __init__(self, attempt: Attempt, so_far: Any) -> None:
        self._root = so_far
        self._attempt = attempt

    def add(self, piece: dict[str, Any]) -> bool:
        """Returns False if the piece does not fit what came before."""
        keys = _keys(str(piece.get("jsonPath")), self._attempt.limits.max_depth)
        if not keys:
            return False
        node: Any = self._root
        for key, next_key in zip(keys, [*keys[1:], None], strict=True):
            if not _takes(node, key):
                return False
            if isinstance(key, int) and key >= len(node):
                if key > len(node):
                    return False
                node.append(None)
            child = node[key] if isinstance(key, int) else node.get(key)
            if next_key is not None:
                if child is None:
                    self._attempt.count_bytes(ITEM_COST)  # two bytes of path make a whole container
                    child = [] if isinstance(next_key, int) else {}
            elif isinstance(text := piece.get("stringValue"), str):
                child = child if isinstance(child, _Pieces) else _Pieces()
                child.append(text)
            elif "numberValue" in piece or "boolValue" in piece or "nullValue" in piece:
                child = piece.get("numberValue", piece.get("boolValue"))
            node[key] = child
            node = child
        return True

    def value(self) -> Any:
        return _joined(self._root)


def _keys(path: str, most: int) -> list[int | str] | None:
    keys: list[int | str] = []
    at = 1
    while len(keys) < most and (match := _KEY.match(path, at)):
        keys.append(int(match[2]) if match[2] else match[match.lastindex or 0])
        at = match.end()
    return keys if path.startswith("$") and at == len(path) else None


def _takes(node: Any, key: int | str) -> bool:
    return type(node) is (list if isinstance(key, int) else dict)


def _joined(node: Any) -> Any:
    if isinstance(node, _Pieces):
        return "".join(node)
    if isinstance(node, dict):
        return {key: _joined(child) for key, child in node.items()}
    return [_joined(child) for child in node] if isinstance(node, list) else node
