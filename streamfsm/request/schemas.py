"""Every change to a JSON Schema that an upstream needs. No property is lost, and no `$ref` is expanded."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from msgspec.json import decode, encode

from streamfsm.request.model import Json, OutputFormat, Request, Tool
from streamfsm.request.profile import Profile
from streamfsm.request.report import Report

_UNIONS = ("anyOf", "oneOf")
_BRANCHES = (*_UNIONS, "allOf")
_DEFINITIONS = ("$defs", "definitions")
_HOLD_SCHEMAS = frozenset(
    (
        *_BRANCHES,
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
    )
)
_NAME_SCHEMAS = frozenset((*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas"))
_NOT_AT_THE_ROOT = frozenset((*_BRANCHES, "$ref", "not", "enum"))
_DEEPEST_BRANCH, _MOST_REQUIRED = 32, 4096  # past these, a merged union requires no more
_MOST_SETS_TOLD = 16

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
        *_DEFINITIONS,
        *("$ref", "anyOf", "allOf", "type", "enum", "const", "properties", "required", "items", "pattern"),
        *("additionalProperties", "description", "title", "default"),
    )
)
_STRICT_VALUES = {
    "minItems": (0, 1),
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
_SAY_NOTHING = ("$schema", "$id", "$comment")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


class SchemaRules(NamedTuple):
    """What a dialect's own maker refuses."""

    patterns: Literal["any", "common"] = "any"
    strict_subset: bool = False
    takes_its_own: bool = False  # a client of the same dialect has its schemas passed unread


def adapt_schemas(request: Request, rules: SchemaRules, profile: Profile, report: Report) -> None:
    if request.native and rules.takes_its_own:
        return
    # Nearly all schemas need nothing, and a look at their text is much quicker than a walk.
    patterns = profile.patterns or rules.patterns
    may_need = _may_need_work([tool.parameters for tool in request.tools], patterns, profile)
    for tool in request.tools:
        schema = tool.parameters
        if schema and (
            tool.strict
            or not _NOT_AT_THE_ROOT.isdisjoint(schema)
            or (may_need and _may_need_work(schema, patterns, profile))
        ):
            tool.parameters = _Adapter(rules, profile, report, request.native).tool(tool, schema)
    if (output := request.output) and output.schema:
        output.schema = _Adapter(rules, profile, report, request.native).output(output, output.schema)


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
    if "properties" not in schema and schema.keys().isdisjoint(("$ref", *_BRANCHES)):
        schema["properties"] = {}
    return schema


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


def lower_types(schema: Json) -> Json:
    """Gemini's clients put upper-case types even in the fields meant for JSON Schema."""
    kind = schema.get("type")
    return schema | {"type": kind.lower()} if isinstance(kind, str) else schema


def from_openapi(schema: Json) -> Json:
    """One level of Gemini's own `Schema`, its keys in camel case, as JSON Schema."""
    schema = lower_types({key: value for key, value in schema.items() if value is not None})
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


class _Adapter:
    """Adapts one schema, and notes what the upstream no longer enforces."""

    def __init__(self, rules: SchemaRules, profile: Profile, report: Report, native: bool) -> None:
        self._rules = rules
        self._profile = profile
        self._report = report
        self._native = native
        self._refused = _REFUSED_PATTERNS.get(profile.patterns or rules.patterns)
        self._closes = False
        self._loosened: dict[str, None] = {}

    def tool(self, tool: Tool, sent: Json) -> Json:
        schema = sent
        # OpenAI's strict form needs every property required, so a client that asks for it keeps its root.
        keeps_root = self._native and tool.strict and not self._rules.strict_subset
        if not (self._profile.root_unions or keeps_root):
            schema = self._plain_root(schema)
        if tool.strict and self._rules.strict_subset:
            self._closes = _can_be_closed(schema)
        if tool.strict and not (self._closes if self._rules.strict_subset else not self._loosened):
            self._report.note(tool.path, "changed", "The upstream can't enforce this tool's schema.")
            tool.strict = False
            if tool.extra:
                tool.extra.pop("strict", None)
        return self._finish(schema, sent, bool(tool.strict), tool.path)

    def output(self, output: OutputFormat, sent: Json) -> Json:
        if self._rules.strict_subset:
            self._closes = output.enforceable = _can_be_closed(sent)
        return self._finish(sent, sent, self._closes or bool(output.strict), output.path)

    def _finish(self, schema: Json, sent: Json, strict: bool, path: str) -> Json:
        if strict and self._profile.patterns is None and (self._refused or self._closes):
            self._refused = _REFUSED_PATTERNS["simple"]  # it is compiled to a grammar
        adapted: Json = rewrite(schema, self._level)
        if self._loosened:
            keywords = ", ".join(sorted(self._loosened)[:_MOST_SETS_TOLD])[:200]
            self._report.note(
                path, "changed", f"The model is only told of {keywords!r}: it is refused upstream."
            )
        if not self._native:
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
        if _is_object(schema):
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
        return _with_remark(schema, f"({told})")

    def _plain_root(self, schema: Json) -> Json:
        """Tools' parameters must be one object at the root."""
        if refused := [key for key in ("not", "enum") if key in schema]:
            schema = self._describe(schema, refused)
        merger = _RootMerger(schema)
        self._loosened |= dict.fromkeys(merger.unions)
        return merger.merged() if merger.has_branches else schema


def _with_remark(schema: Json, remark: str) -> Json:
    description = schema.get("description")
    return schema | {"description": f"{description} {remark}" if isinstance(description, str) else remark}


def _is_object(schema: Json) -> bool:
    kind = schema.get("type")
    return "properties" in schema or kind == "object" or (isinstance(kind, list) and "object" in kind)


def _objects(value: Any) -> list[Json]:
    return [inner for inner in value if isinstance(inner, dict)] if isinstance(value, list) else []


def _target(schema: Json, root: Json) -> Json | None:
    """What a `$ref` points at, if that is inside the same document."""
    ref = schema.get("$ref")
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(found, dict):
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(found, list) and step.isdecimal() and len(step) < 10 and int(step) < len(found):
            found = found[int(step)]
        else:
            return None
    return found if isinstance(found, dict) else None


class _RootMerger:
    """One object with the properties of all the root's branches. Each branch is visited once."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._nodes = [root]
        seen = {id(root)}
        for node in self._nodes:
            for inner in (
                *self._parts(node),
                *(branch for key in _UNIONS for branch in _objects(node.get(key))),
            ):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    self._nodes.append(inner)
        self.unions = [key for key in _UNIONS if any(key in node for node in self._nodes)]
        self.has_branches = bool(self.unions) or any("allOf" in node for node in self._nodes)
        self._names: dict[str, int] = {}  # required somewhere, each with its bit
        self._masks: dict[int, int] = {}

    def merged(self) -> Json:
        root = self._root
        schema = {key: value for key, value in root.items() if key not in (*_BRANCHES, "$ref", "required")}
        schema |= {"type": "object", "properties": self._properties()}
        if required := self._named(self._required(root, 0)):
            schema["required"] = required
        branches = [branch for key in _UNIONS for branch in _objects(root.get(key))][: _MOST_SETS_TOLD + 1]
        sets = dict.fromkeys(", ".join(self._named(self._required(branch, 1))) for branch in branches)
        if 1 < len(sets) <= _MOST_SETS_TOLD:
            schema = _with_remark(
                schema, "Give one of these sets: " + " or ".join(f"({each})" for each in sets)
            )
        return self._keep_targets(schema)

    def _parts(self, node: Json) -> list[Json]:
        """The schemas that all hold where `node` does."""
        target = _target(node, self._root)
        return _objects(node.get("allOf")) + ([] if target is None else [target])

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
        for key in _UNIONS:
            common = -1
            for branch in _objects(node.get(key)):
                common &= self._required(branch, depth + 1)
            mask |= max(common, 0)
        self._masks[id(node)] = mask
        return mask

    def _named(self, mask: int) -> list[str]:
        return [name for name, bit in zip(self._names, f"{mask:b}"[::-1], strict=False) if bit == "1"]

    def _keep_targets(self, schema: Json) -> Json:
        """A `$ref` into a branch must still find it."""
        moved = tuple(f"#/{key}/" for key in _BRANCHES)
        if not any(f'"{prefix}'.encode() in encode(self._root) for prefix in moved):
            return schema
        definitions = schema.get("$defs")
        branches = {key: self._root[key] for key in _BRANCHES if key in self._root}
        schema["$defs"] = (definitions if isinstance(definitions, dict) else {}) | {"root_branches": branches}

        def redirect(level: Json) -> Json:
            ref = level.get("$ref")
            is_moved = isinstance(ref, str) and ref.startswith(moved)
            return level | {"$ref": f"#/$defs/root_branches{str(ref)[1:]}"} if is_moved else level

        redirected: Json = rewrite(schema, redirect)
        return redirected


def _can_be_closed(root: Json) -> bool:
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
        if key in (*_BRANCHES, "items"):
            yield from _objects([value] if isinstance(value, dict) else value)
        elif key in (*_DEFINITIONS, "properties") and isinstance(value, dict):
            yield from _objects(list(value.values()))
    if (target := _target(node, root)) is not None:
        yield target


def _is_closable(node: Json, root: Json) -> bool:
    if "$ref" in node:
        return _target(node, root) is not None and "/oneOf/" not in node["$ref"]
    if "prefixItems" in node or isinstance(node.get("items"), list) or len(_objects(node.get("allOf"))) > 1:
        return False
    has_branches = not node.keys().isdisjoint(_BRANCHES)
    if not _is_object(node):
        return has_branches or not node.keys().isdisjoint(("type", "enum", "const"))
    more = node.get("additionalProperties", node is not root)
    is_a_map = "patternProperties" in node or (more is not False and not node.get("properties"))
    return not (has_branches or is_a_map or (isinstance(more, dict) and more))
