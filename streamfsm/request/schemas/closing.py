"""Which schemas Anthropic's strict subset can say."""

from collections.abc import Iterator

from streamfsm.core.jsontext import Json
from streamfsm.request.schemas.walking import (
    BRANCHES,
    DEFINITIONS,
    describes_object,
    objects_in,
    target_of,
)


def can_be_closed(root: Json) -> bool:
    """Whether Anthropic's subset can say it: no recursion, and no value that closing would leave empty."""
    done: set[int] = set()
    path = {id(root)}
    stack = [(root, _inner_schemas(root, root))]
    while stack:
        node, rest = stack[-1]
        inner = next(rest, None)
        if inner is None:
            if not _is_closable(node, root):
                return False
            path.remove(id(node))
            done.add(id(node))
            stack.pop()
        elif id(inner) in path:
            return False
        elif id(inner) not in done:
            path.add(id(inner))
            stack.append((inner, _inner_schemas(inner, root)))
    return True


def _inner_schemas(node: Json, root: Json) -> Iterator[Json]:
    for key, value in node.items():
        if key in (*BRANCHES, "items"):
            yield from objects_in([value] if isinstance(value, dict) else value)
        elif key in (*DEFINITIONS, "properties") and isinstance(value, dict):
            yield from objects_in(list(value.values()))
    if (target := target_of(node, root)) is not None:
        yield target


def _is_closable(node: Json, root: Json) -> bool:
    if "$ref" in node:
        return target_of(node, root) is not None and "/oneOf/" not in node["$ref"]
    if "prefixItems" in node or isinstance(node.get("items"), list) or len(objects_in(node.get("allOf"))) > 1:
        return False
    has_branches = not node.keys().isdisjoint(BRANCHES)
    if not describes_object(node):
        return has_branches or not node.keys().isdisjoint(("type", "enum", "const"))
    more = node.get("additionalProperties", node is not root)
    is_a_map = "patternProperties" in node or (more is not False and not node.get("properties"))
    return not (has_branches or is_a_map or (isinstance(more, dict) and more))
