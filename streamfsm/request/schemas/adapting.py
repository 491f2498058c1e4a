"""Which schemas need changing for an upstream, and the changes, level by level."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec.json import decode, encode

from streamfsm.core.jsontext import Json
from streamfsm.profiles import Profile
from streamfsm.request.model import OutputFormat, Request, Tool
from streamfsm.request.notes import Notes
from streamfsm.request.schemas.closing import can_be_closed
from streamfsm.request.schemas.root_unions import RootMerger
from streamfsm.request.schemas.walking import (
    BRANCHES,
    DEFINITIONS,
    describes_object,
    rewrite,
    with_remark,
)

_NOT_AT_THE_ROOT = frozenset((*BRANCHES, "$ref", "not", "enum"))
_MOST_KEYWORDS_TOLD = 16

# What a pattern may not hold, once its escaped backslashes are gone. The first is JavaScript's own syntax.
_UNCOMMON = r"\\[pPk][{<]|\\[pP][A-Z]|\\u\{|\\c[A-Za-z]|\(\?<[^=!]|\[\^\]"
_PATTERN_VALUES = re.compile(rb'"pattern":("(?:[^"\\]++|\\.)*+")')  # in JSON text
_NOT_SIMPLE = _UNCOMMON + r"|\(\?<?[=!]|\\[1-9bB]"
_REFUSED_PATTERNS = {
    "common": re.compile(_UNCOMMON),
    "simple": re.compile(_NOT_SIMPLE),
    "anchored": re.compile(_NOT_SIMPLE + r"|\A(?!\^)|(?<!\$)\Z"),
}

# Anthropic enforces only these, and refuses a schema with any other.
_STRICT_KEYWORDS = frozenset(
    (
        *DEFINITIONS,
        *("$ref", "anyOf", "allOf", "type", "enum", "const", "properties", "required", "items", "pattern"),
        *("additionalProperties", "description", "title", "default"),
    )
)
_STRICT_VALUES = {
    "minItems": (0, 1),
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
_SAY_NOTHING = ("$schema", "$id", "$comment")


class SchemaRules(NamedTuple):
    """What a dialect's own maker refuses."""

    patterns: Literal["any", "common"] = "any"
    strict_subset: bool = False
    takes_its_own: bool = False  # a client of the same dialect has its schemas passed unread


def adapt_schemas(request: Request, rules: SchemaRules, profile: Profile, notes: Notes) -> None:
    if request.same_dialect and rules.takes_its_own:
        return
    # Nearly all schemas need nothing, and a look at their text is much quicker than a walk.
    patterns = profile.patterns or rules.patterns
    may_need = request.remembered(
        "may need work",
        request.tools,
        lambda _: _may_need_work([tool.parameters for tool in request.tools], patterns, profile),
        notes,
    )
    for tool in request.tools:
        schema = tool.parameters
        if schema and (
            tool.strict
            or not _NOT_AT_THE_ROOT.isdisjoint(schema)
            or (may_need and _may_need_work(schema, patterns, profile))
        ):
            tool.parameters = _Adapter(rules, profile, notes, request.same_dialect).tool(tool, schema)
    if (output := request.output) and output.schema:
        output.schema = _Adapter(rules, profile, notes, request.same_dialect).output(output, output.schema)


def _may_need_work(schema: Any, patterns: str, profile: Profile) -> bool:
    text = encode(schema)
    if not profile.type_beside_ref and b'"$ref"' in text:
        return True
    if patterns == "any" or text.find(b'"pattern') < 0:
        return False
    refused = _REFUSED_PATTERNS[patterns].search
    return b'"patternProperties"' in text or any(
        refused(decode(each)) for each in _PATTERN_VALUES.findall(text)
    )


def object_schema(parameters: Json | None) -> Json:
    """Parameters with the root that strict endpoints insist on."""
    schema = dict(parameters or ())
    schema.pop("$schema", None)
    if schema.get("type") is None:
        schema["type"] = "object"
    if "properties" not in schema and schema.keys().isdisjoint(("$ref", *BRANCHES)):
        schema["properties"] = {}
    return schema


class _Adapter:
    """Adapts one schema, and notes what the upstream no longer enforces."""

    def __init__(self, rules: SchemaRules, profile: Profile, notes: Notes, same_dialect: bool) -> None:
        self._rules = rules
        self._profile = profile
        self._notes = notes
        self._same_dialect = same_dialect
        self._refused = _REFUSED_PATTERNS.get(profile.patterns or rules.patterns)
        self._closes = False
        self._loosened: dict[str, None] = {}

    def tool(self, tool: Tool, sent: Json) -> Json:
        schema = sent
        # OpenAI's strict form needs every property required, so a client that asks for it keeps its root.
        keeps_root = self._same_dialect and tool.strict and not self._rules.strict_subset
        if not (self._profile.root_unions or keeps_root):
            schema = self._plain_root(schema)
        if tool.strict and self._rules.strict_subset:
            self._closes = can_be_closed(schema)
        if tool.strict and not (self._closes if self._rules.strict_subset else not self._loosened):
            self._notes.add(tool.path, "changed", "The upstream can't enforce this tool's schema.")
            tool.strict = False
            if tool.extra:
                tool.extra.pop("strict", None)
        return self._finish(schema, sent, bool(tool.strict), tool.path)

    def output(self, output: OutputFormat, sent: Json) -> Json:
        if self._rules.strict_subset:
            self._closes = output.enforceable = can_be_closed(sent)
        return self._finish(sent, sent, self._closes or bool(output.strict), output.path)

    def _finish(self, schema: Json, sent: Json, strict: bool, path: str) -> Json:
        if strict and self._profile.patterns is None and (self._refused or self._closes):
            self._refused = _REFUSED_PATTERNS["simple"]  # it is compiled to a grammar
        adapted: Json = rewrite(schema, self._level)
        if self._loosened:
            keywords = ", ".join(sorted(self._loosened)[:_MOST_KEYWORDS_TOLD])[:200]
            self._notes.add(
                path, "changed", f"The model is only told of {keywords!r}: it is refused upstream."
            )
        if not self._same_dialect:
            return adapted
        sent.clear()  # a client's own tools are passed as they came, with this very object in them
        sent |= adapted
        return sent

    def _level(self, schema: Json) -> Json:
        if "$ref" in schema and not self._profile.type_beside_ref:
            schema = {key: value for key, value in schema.items() if key != "type"}
        if self._refuses(schema.get("pattern")):
            schema = self._describe(schema, ["pattern"])
        by_pattern = schema.get("patternProperties")
        if isinstance(by_pattern, dict) and any(map(self._refuses, by_pattern)):
            schema = self._describe(schema, ["patternProperties"])
            schema.pop("additionalProperties", None)  # or those names would be forbidden
        return self._close(schema) if self._closes else schema

    def _refuses(self, pattern: Any) -> bool:
        if self._refused is None or not isinstance(pattern, str):
            return False
        return self._refused.search(pattern.replace("\\\\", "_")) is not None

    def _close(self, schema: Json) -> Json:
        schema = {key: value for key, value in schema.items() if key not in _SAY_NOTHING}
        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if describes_object(schema):
            if schema.get("additionalProperties", False) is not False:
                self._loosened["additionalProperties"] = None
            schema["additionalProperties"] = False
        refused = [
            key
            for key, value in schema.items()
            if key not in _STRICT_KEYWORDS and value not in _STRICT_VALUES.get(key, ())
        ]
        return self._describe(schema, refused) if refused else schema

    def _describe(self, schema: Json, keywords: Sequence[str]) -> Json:
        """Move constraints into the description, where the model may still heed them."""
        schema = dict(schema)
        self._loosened |= dict.fromkeys(keywords)
        told = ", ".join(f"{key}: {encode(schema.pop(key)).decode()}" for key in keywords)
        return with_remark(schema, f"({told})")

    def _plain_root(self, schema: Json) -> Json:
        """Tools' parameters must be one object at the root."""
        if refused := [key for key in ("not", "enum") if key in schema]:
            schema = self._describe(schema, refused)
        merger = RootMerger(schema)
        self._loosened |= dict.fromkeys(merger.unions)
        return merger.merged() if merger.has_branches else schema
