"""Arguments that Gemini streams as values at JSON paths, put back together."""

import re
from typing import Any

_KEY = r"""\.([^.\[]+)|\[(\d{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]"""
_PATH = re.compile(rf"\$(?:{_KEY})++")


class _Pieces(list[str]):
    """A string still arriving."""


class PartialArguments:
    def __init__(self, max_depth: int) -> None:
        self._root: dict[str, Any] = {}
        self._max_depth = max_depth

    def add(self, piece: dict[str, Any]) -> bool:
        """Returns False if the piece does not fit what came before."""
        path = str(piece.get("jsonPath"))
        if not _PATH.fullmatch(path):
            return False
        keys = [int(m[2]) if m[2] else m[m.lastindex or 0] for m in re.finditer(_KEY, path)]
        if len(keys) > self._max_depth:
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
                child = child if child is not None else [] if isinstance(next_key, int) else {}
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


def _takes(node: Any, key: int | str) -> bool:
    return type(node) is (list if isinstance(key, int) else dict)


def _joined(node: Any) -> Any:
    if isinstance(node, _Pieces):
        return "".join(node)
    if isinstance(node, dict):
        return {key: _joined(child) for key, child in node.items()}
    return [_joined(child) for child in node] if isinstance(node, list) else node
