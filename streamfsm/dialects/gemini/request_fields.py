"""How Gemini spells things: its settings, keys in either case, and schemas in a dialect of OpenAPI's."""

import re
from typing import Any

from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.dialects.gemini.api import spelled
from streamfsm.request.fields import Fields, ReadContext
from streamfsm.request.schemas import rewrite

SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "seed": "seed",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "logprobs": "responseLogprobs",
    "top_logprobs": "logprobs",
}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_OWN_TYPE = re.compile(rb'"type":(?!"[a-z]+"|[{\[])').search  # A look at the text is quicker than a walk.
_TYPES = ("TYPE_UNSPECIFIED", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL")


def _camel(key: str) -> str:
    if "_" not in key:
        return key
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


class CamelFields(Fields):
    """`Fields` that take snake case as well as camel case.

    Only the keys of objects that are taken apart change case, never those of arguments or properties.
    """

    __slots__ = ()

    def __init__(self, value: Any, path: str, context: ReadContext) -> None:
        super().__init__(value, path, context)
        has_snake_case = "_" in "".join(value)
        self.data = {_camel(key): inner for key, inner in value.items()} if has_snake_case else dict(value)

    def listed(self, key: str) -> "CamelFields":
        """Allow one object where a list is meant, as Google's servers do."""
        if self.holds(key, dict):
            self.data[key] = [self.data[key]]
        return self


def read_schema(holder: Fields, json_key: str, openapi_key: str) -> Json | None:
    as_json, as_openapi = holder.get(json_key, dict), holder.get(openapi_key, dict)
    if as_json and not (holder.context.same_dialect or _OWN_TYPE(encode(as_json))):
        return as_json
    schema: Json | None = rewrite(as_json, _lower_types) or rewrite(as_openapi, _from_openapi)
    return schema


def _lower_types(schema: Json) -> Json:
    """Gemini's clients put upper-case types even in the fields meant for JSON Schema."""
    kind = spelled(schema.get("type"), _TYPES)
    return schema | {"type": kind.lower()} if isinstance(kind, str) else schema


def _from_openapi(schema: Json) -> Json:
    """One level of Gemini's own `Schema` as JSON Schema."""
    schema = _lower_types({_camel(key): value for key, value in schema.items() if value is not None})
    schema.pop("propertyOrdering", None)
    if schema.get("type") == "type_unspecified":
        del schema["type"]
    for key in ("ref", "defs"):
        if key in schema:
            schema[f"${key}"] = schema.pop(key)
    if isinstance(ref := schema.get("$ref"), str) and ref.startswith("#/defs/"):
        schema["$ref"] = f"#/${ref[2:]}"
    for key in _COUNTS:  # protobuf writes 64-bit integers as strings
        if isinstance(count := schema.get(key), str) and count.isdecimal() and len(count) < 20:
            schema[key] = int(count)
    if not schema.pop("nullable", None):
        return schema
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
        if isinstance(schema.get("enum"), list):
            schema["enum"] = [*schema["enum"], None]
    elif "$ref" in schema:
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}, {"type": "null"}]
    elif isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    return schema
