"""Tool schemas: the ones that stand in for other tool forms, and the rewrites that upstreams need."""

from collections.abc import Callable
from typing import Any

from streamfsm.core.context import CUSTOM_INPUT, ToolRef
from streamfsm.request.fields import Fields
from streamfsm.request.model import Json, OutputFormat, Tool

_HOLD_SCHEMAS = frozenset(
    ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
)
_NAME_SCHEMAS = frozenset(("properties", "patternProperties", "$defs", "definitions"))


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


def object_schema(parameters: Json | None) -> Json:
    """Parameters with the root that strict endpoints insist on."""
    schema = {key: value for key, value in (parameters or {}).items() if key != "$schema"}
    if schema.get("type") is None:
        schema["type"] = "object"
    if not schema.keys() & {"properties", "$ref", "anyOf", "oneOf", "allOf"}:
        schema["properties"] = {}
    return schema


def isolate_ref(schema: Json) -> Json:
    """The same meaning with nothing beside `$ref`, for validators of the older drafts."""
    if "$ref" not in schema or "type" not in schema:
        return schema
    return {key: value for key, value in schema.items() if key != "type"}


def custom_tool(ref: ToolRef, tool: Fields, grammar: Fields, kept_whole: bool = False) -> Tool:
    """A free-text tool as a function of one string, its grammar shown since it can't be enforced."""
    description = tool.get("description", str) or ""
    description += f"\n\nPass the whole raw input as the string argument `{CUSTOM_INPUT}`."
    if definition := grammar.get("definition", str):
        description += f" It must match this {grammar.get('syntax', str) or 'formal'} grammar:\n{definition}"
        if not kept_whole:
            tool.reading.report.note(
                grammar.path, "changed", "The grammar is shown to the model, not enforced."
            )
    parameters = {
        "type": "object",
        "properties": {CUSTOM_INPUT: {"type": "string", "description": "The tool's raw input."}},
        "required": [CUSTOM_INPUT],
        "additionalProperties": False,
    }
    return Tool(ref, description.lstrip(), parameters, tool.path)


def read_output_format(kind: str, form: Fields) -> OutputFormat | None:
    """The fields that both of OpenAI's dialects use."""
    schema = form.need("schema", dict) if kind == "json_schema" else None
    output = OutputFormat(
        form.path, schema, form.get("name", str), form.get("description", str), form.get("strict", bool)
    )
    form.rest()
    return None if kind == "text" else output
