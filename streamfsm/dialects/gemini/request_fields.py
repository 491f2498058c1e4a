"""How Gemini spells things: its settings, keys in either case, and schemas in a dialect of OpenAPI's."""

from typing import Any

from streamfsm.request.fields import Fields, Reading
from streamfsm.request.model import Json
from streamfsm.request.schemas import from_openapi, lower_types, rewrite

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


def _camel(key: str) -> str:
    if "_" not in key:
        return key
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


class CamelFields(Fields):
    """Only the keys of objects that are taken apart change case, never those of arguments or properties."""

    __slots__ = ()

    def __init__(self, value: Any, path: str, reading: Reading) -> None:
        super().__init__(value, path, reading)
        self.data = {_camel(key): inner for key, inner in self.data.items()}

    def listed(self, key: str) -> "CamelFields":
        """Allow one object where a list is meant, as Google's servers do."""
        if self.holds(key, dict):
            self.data[key] = [self.data[key]]
        return self


def read_schema(holder: Fields, json_key: str, openapi_key: str) -> Json | None:
    as_json, as_openapi = holder.get(json_key, dict), holder.get(openapi_key, dict)
    schema: Json | None = rewrite(as_json, lower_types) or rewrite(as_openapi, _from_openapi)
    return schema


def _from_openapi(schema: Json) -> Json:
    return from_openapi({_camel(key): value for key, value in schema.items()})
