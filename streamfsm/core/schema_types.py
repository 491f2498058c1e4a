"""Which JSON types a tool's schema allows at each place in its arguments."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

_TYPE_OF: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_BRANCHES = ("anyOf", "oneOf", "allOf")


class Expected:
    """One place in the arguments. It errs towards allowing too much, and takes any JSON as a schema."""

    __slots__ = ("_known", "_members", "_nodes", "_root", "is_open", "types")

    def __init__(self, root: Schema | None, nodes: Iterable[Any] | None = None) -> None:
        self._root = root
        self._known: dict[frozenset[int], Expected] = {}
        self._members: dict[str | int, Expected] = {}
        self._nodes: list[Schema] = []
        self.types: set[str] = set()  # those that the schema names
        self.is_open = False  # whether it allows others too
        seen: set[int] = set()
        waiting = [(node, False) for node in ((root,) if nodes is None else nodes)]
        while waiting:
            node, is_narrowed = waiting.pop()
            if not isinstance(node, Mapping):
                self.is_open |= node is not False and not is_narrowed
            elif id(node) not in seen:
                seen.add(id(node))
                self._nodes.append(node)
                types = _own_types(node)
                self.types |= types
                branches = [each for key in _BRANCHES for each in _listed(node.get(key))]
                if "$ref" in node:
                    branches.append(referred(root, node["$ref"]))
                is_narrowed = is_narrowed or bool(types)
                self.is_open |= not branches and not is_narrowed
                waiting += [(branch, is_narrowed) for branch in branches]
                if node.get("nullable") is True:
                    self.types.add("null")
        self.is_open |= not self.types

    def forbids(self, kind: str) -> bool:
        return not self.is_open and kind not in self.types

    def declares(self, key: str) -> bool:
        return any(key in _mapped(node.get("properties")) for node in self._nodes)

    def member(self, key: str) -> "Expected":
        """What an object here may hold under `key`."""
        if key not in self._members:
            nodes = [each[key] for node in self._nodes if key in (each := _mapped(node.get("properties")))]
            if not nodes and not any("patternProperties" in node for node in self._nodes):
                nodes = [node[extra] for node in self._nodes if (extra := "additionalProperties") in node]
            self._members[key] = self._place(nodes)
        return self._members[key]

    def item(self, index: int) -> "Expected":
        """What an array here may hold at `index`."""
        nodes = []
        for node in self._nodes:
            first = _listed(node.get("prefixItems")) or _listed(node.get("items"))
            if index < len(first):
                nodes.append(first[index])
            elif "items" in node:
                nodes.append(node["items"])
        return self._place(nodes)

    def _place(self, nodes: list[Any]) -> "Expected":
        """Each set of nodes is read once, so that a recursive schema costs no more than a flat one."""
        identity = frozenset(map(id, nodes))
        if identity not in self._known:
            place = self._known[identity] = Expected(self._root, nodes)
            place._known = self._known
        return self._known[identity]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapped(value: Any) -> Schema:
    return value if isinstance(value, Mapping) else {}


def _own_types(node: Schema) -> set[str]:
    named = node.get("type")
    if types := {each.lower() for each in _listed(named) or [named] if isinstance(each, str)}:
        return types
    values = [node["const"]] if "const" in node else _listed(node.get("enum"))
    types = {_TYPE_OF.get(type(value), "string") for value in values}
    return types | {kind for key, kind in (("properties", "object"), ("items", "array")) if key in node}


def referred(root: Any, reference: Any) -> Any:
    """What a `$ref` points at inside the same document, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list) and step.isdecimal() and len(step) < 10 and int(step) < len(root):
            root = root[int(step)]
        else:
            root = _mapped(root).get(step.replace("~1", "/").replace("~0", "~"))
    return root
