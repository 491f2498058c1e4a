"""Finding one's way in a JSON Schema, which may be any JSON."""

from collections.abc import Callable
from typing import Any

from streamfsm.core.jsontext import Json
from streamfsm.core.schema_types import referred

UNIONS = ("anyOf", "oneOf")
BRANCHES = (*UNIONS, "allOf")
DEFINITIONS = ("$defs", "definitions")
_HOLD_SCHEMAS = frozenset(
    (
        *BRANCHES,
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
    )
)
_NAME_SCHEMAS = frozenset((*DEFINITIONS, "properties", "patternProperties", "dependentSchemas"))


def rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a schema and to each inside it, but never to property names, defaults or enums."""
    if isinstance(schema, list):
        return [rewrite(inner, change) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    changed = dict(change(schema))
    for key, value in changed.items():
        if key in _HOLD_SCHEMAS:
            changed[key] = rewrite(value, change)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            changed[key] = {name: rewrite(inner, change) for name, inner in value.items()}
    return changed


def with_remark(schema: Json, remark: str) -> Json:
    description = schema.get("description")
    return schema | {"description": f"{description} {remark}" if isinstance(description, str) else remark}


def describes_object(schema: Json) -> bool:
    kind = schema.get("type")
    return "properties" in schema or kind == "object" or (isinstance(kind, list) and "object" in kind)


def objects_in(value: Any) -> list[Json]:
    return [inner for inner in value if isinstance(inner, dict)] if isinstance(value, list) else []


def target_of(schema: Json, root: Json) -> Json | None:
    """What its `$ref` points at, if that is a schema inside the same document."""
    found = referred(root, schema.get("$ref"))
    return found if isinstance(found, dict) else None
