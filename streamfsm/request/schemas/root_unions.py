"""Tools' parameters must be one object at the root, so a union there is merged."""

from typing import Any

from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.request.schemas.walking import (
    BRANCHES,
    UNIONS,
    objects_in,
    rewrite,
    target_of,
    with_remark,
)

_DEEPEST_BRANCH, _MOST_REQUIRED = 32, 4096  # past these, a merged union requires no more
_MOST_SETS_TOLD = 16


class RootMerger:
    """One object with the properties of all the root's branches. Each branch is visited once."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._nodes = [root]
        seen = {id(root)}
        for node in self._nodes:
            for inner in (
                *self._parts(node),
                *(branch for key in UNIONS for branch in objects_in(node.get(key))),
            ):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    self._nodes.append(inner)
        self.unions = [key for key in UNIONS if any(key in node for node in self._nodes)]
        self.has_branches = bool(self.unions) or any("allOf" in node for node in self._nodes)
        self._names: dict[str, int] = {}  # required somewhere, each with its bit
        self._masks: dict[int, int] = {}

    def merged(self) -> Json:
        root = self._root
        schema = {key: value for key, value in root.items() if key not in (*BRANCHES, "$ref", "required")}
        schema |= {"type": "object", "properties": self._properties()}
        if required := self._named(self._required(root, 0)):
            schema["required"] = required
        branches = [branch for key in UNIONS for branch in objects_in(root.get(key))][: _MOST_SETS_TOLD + 1]
        sets = dict.fromkeys(", ".join(self._named(self._required(branch, 1))) for branch in branches)
        if 1 < len(sets) <= _MOST_SETS_TOLD:
            schema = with_remark(
                schema, "Give one of these sets: " + " or ".join(f"({each})" for each in sets)
            )
        return self._keep_targets(schema)

    def _parts(self, node: Json) -> list[Json]:
        """The schemas that all hold where `node` does."""
        target = target_of(node, self._root)
        return objects_in(node.get("allOf")) + ([] if target is None else [target])

    def _properties(self) -> Json:
        forms: dict[str, dict[bytes, Any]] = {}
        for node in self._nodes:
            if isinstance(properties := node.get("properties"), dict):
                for name, form in properties.items():
                    forms.setdefault(name, {})[encode(form)] = form
        keyword = "anyOf" if self.unions else "allOf"
        return {
            name: {keyword: list(each.values())} if len(each) > 1 else next(iter(each.values()))
            for name, each in forms.items()
        }

    def _required(self, node: Json, depth: int) -> int:
        """What every branch requires, as bits, so that many branches with many names stay cheap."""
        if id(node) in self._masks or depth > _DEEPEST_BRANCH:
            return self._masks.get(id(node), 0)
        self._masks[id(node)] = mask = 0  # for a branch that refers to itself
        for name in listed if isinstance(listed := node.get("required"), list) else ():
            if isinstance(name, str) and (name in self._names or len(self._names) < _MOST_REQUIRED):
                mask |= 1 << self._names.setdefault(name, len(self._names))
        for part in self._parts(node):
            mask |= self._required(part, depth + 1)
        for key in UNIONS:
            common = -1
            for branch in objects_in(node.get(key)):
                common &= self._required(branch, depth + 1)
            mask |= max(common, 0)
        self._masks[id(node)] = mask
        return mask

    def _named(self, mask: int) -> list[str]:
        return [name for name, bit in zip(self._names, f"{mask:b}"[::-1], strict=False) if bit == "1"]

    def _keep_targets(self, schema: Json) -> Json:
        """A `$ref` into a branch must still find it."""
        moved = tuple(f"#/{key}/" for key in BRANCHES)
        if not any(f'"{prefix}'.encode() in encode(self._root) for prefix in moved):
            return schema
        definitions = schema.get("$defs")
        branches = {key: self._root[key] for key in BRANCHES if key in self._root}
        schema["$defs"] = (definitions if isinstance(definitions, dict) else {}) | {"root_branches": branches}

        def redirect(level: Json) -> Json:
            ref = level.get("$ref")
            is_moved = isinstance(ref, str) and ref.startswith(moved)
            return level | {"$ref": f"#/$defs/root_branches{str(ref)[1:]}"} if is_moved else level

        redirected: Json = rewrite(schema, redirect)
        return redirected
