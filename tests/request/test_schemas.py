"""Schemas, as each upstream takes them."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import Profile, convert_request
from tests.request.support import DIALECTS, codes, minimal, nodes

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PAIRS = [
    (client, upstream) for client in DIALECTS for upstream in DIALECTS if {client, upstream} != {"gemini"}
]


def thing(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def with_tool(client, schema, **more):
    tool = {
        "chat": {"type": "function", "function": {"name": "f", "parameters": schema, **more}},
        "responses": {"type": "function", "name": "f", "parameters": schema, **more},
        "anthropic": {"name": "f", "input_schema": schema, **more},
        "gemini": {"functionDeclarations": [{"name": "f", "parametersJsonSchema": schema}]},
    }[client]
    return minimal(client) | {"tools": [tool]}


def sent_tool(exchange):
    (tool,) = exchange.body["tools"]
    return tool.get("function") or tool.get("functionDeclarations", [tool])[0]


def adapt(schema, client="responses", upstream="chat", profile="default", **more):
    exchange = convert_request(with_tool(client, schema, **more), client, upstream, profile)
    tool = sent_tool(exchange)
    notes = [code for code in codes(exchange) if code != "defaulted"]
    return tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"], notes


def with_format(schema):
    return minimal("responses", text={"format": {"type": "json_schema", "name": "n", "schema": schema}})


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_union_at_the_root_becomes_one_object(client, upstream):
    move = thing(["op", "to"], op={"const": "move"}, to=TEXT)
    wait = thing(["op", "ms"], op={"const": "wait"}, ms=NUMBER)
    union = {"anyOf": [{"$ref": "#/$defs/move"}, wait], "$defs": {"move": move}, "description": "A step."}
    schema, notes = adapt(union, client, upstream)
    assert schema["properties"] == {
        "op": {"anyOf": [{"const": "wait"}, {"const": "move"}]},
        "to": TEXT,
        "ms": NUMBER,
    }
    assert (schema["type"], schema["required"], notes) == ("object", ["op"], ["changed"])
    assert schema["description"] == "A step. Give one of these sets: (op, to) or (op, ms)"
    assert "anyOf" not in schema


def test_all_of_at_the_root_loses_nothing():
    schema, notes = adapt({"allOf": [thing("a", a=TEXT), thing("b", a={"minLength": 1}, b=NUMBER)]})
    assert (schema, notes) == (thing("ab", a={"allOf": [TEXT, {"minLength": 1}]}, b=NUMBER), [])


def test_a_reference_into_a_merged_branch_still_finds_it():
    schema, _ = adapt({"oneOf": [thing(a=NUMBER), thing(b={"$ref": "#/oneOf/0/properties/a"})]})
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"b": 1}) and not validator.is_valid({"b": "x"})


@pytest.mark.parametrize("ref", ["#/$defs/a", "#/$defs/none", "#/x/7/y", "https://example.com/s.json"])
def test_a_plain_reference_at_the_root_is_left(ref):
    schema = {"$ref": ref, "$defs": {"a": thing(a=TEXT)}, "x": [1], "type": "object"}
    assert adapt(schema) == (schema, [])


def test_not_at_the_root_is_only_described():
    schema, notes = adapt(thing(a=TEXT) | {"not": {"required": ["a"]}})
    assert (schema, notes) == (thing(a=TEXT) | {"description": '(not: {"required":["a"]})'}, ["changed"])


def test_a_profile_may_keep_unions_and_a_merged_one_is_not_strict():
    union = {"type": "object", "anyOf": [thing("a", a=TEXT), thing("b", b=TEXT)]}
    assert adapt(union, profile=Profile(root_unions=True)) == (union, [])
    assert adapt(union, "chat", strict=True) == (union, [])
    assert "strict" not in sent_tool(convert_request(with_tool("responses", union, strict=True)))


branches = st.recursive(
    st.dictionaries(st.sampled_from("abc"), st.sampled_from([TEXT, NUMBER]), min_size=1).flatmap(
        lambda properties: st.sets(st.sampled_from(sorted(properties))).map(
            lambda required: thing(sorted(required), **properties)
        )
    ),
    lambda inner: st.builds(
        lambda key, each: {key: each},
        st.sampled_from(["anyOf", "oneOf", "allOf"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(branches, st.sets(st.sampled_from("abc")))
def test_merging_keeps_every_property_and_requires_nothing_new(schema, given_names):
    merged, _ = adapt(schema)
    declared = {name for path, node in nodes(schema) if path.endswith("properties") for name in node}
    assert merged["properties"].keys() == declared
    for value in ("x", 1):
        if jsonschema.Draft202012Validator(schema).is_valid(dict.fromkeys(given_names, value)):
            assert given_names >= set(merged.get("required", ()))


@pytest.mark.parametrize("upstream", ["chat", "anthropic"])
def test_shared_and_recursive_references_are_never_expanded(upstream):
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(2000)}
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d2000": thing("a", a={"$ref": "#"})}}
    merged, _ = adapt(schema, upstream=upstream, strict=True)
    assert merged["properties"].keys() == {"a"} and len(json.dumps(merged)) < 2 * len(json.dumps(schema))


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("upstream", ["chat", "responses"])
@pytest.mark.parametrize(
    "pattern", [r"^\p{L}+$", r"\PL", r"(?<year>\d+)", r"\u{1F600}", r"[^]*", r"\cA", r"\k<a>"]
)
def test_only_a_pattern_that_cannot_be_compiled_is_dropped(client, upstream, pattern):
    plain = TEXT | {"pattern": r"^(?!x)\\p{2}$"}  # a backslash, then pp
    odd = {"type": "array", "items": TEXT | {"pattern": pattern}}
    schema, notes = adapt(thing(pattern=plain, odd=odd), client, upstream)
    assert (schema["properties"]["pattern"], notes) == (plain, ["changed"])
    assert schema["properties"]["odd"]["items"] == TEXT | {"description": f"(pattern: {json.dumps(pattern)})"}


@pytest.mark.parametrize(
    ("pattern", "options", "is_kept"),
    [
        (r"^\p{L}$", {"upstream": "anthropic"}, True),
        (r"^\p{L}$", {"profile": Profile(patterns="any")}, True),
        (r"^(?!x)a$", {"strict": True}, False),
        (r"^(a)\1$", {"strict": True, "upstream": "anthropic"}, False),
        (r"a+", {"profile": "llama-cpp"}, False),
        (r"^a+$", {"profile": "llama-cpp"}, True),
    ],
)
def test_patterns_differ_by_upstream(pattern, options, is_kept):
    schema, _ = adapt(thing(a=TEXT | {"pattern": pattern}), **options)
    assert ("pattern" in schema["properties"]["a"]) == is_kept


def test_names_by_a_dropped_pattern_are_not_forbidden():
    schema, _ = adapt(thing() | {"patternProperties": {r"\p{L}": TEXT}, "additionalProperties": False})
    assert jsonschema.Draft202012Validator(schema).is_valid({"a": "b"})


BOUNDED = thing(
    ["tags"],
    tags={"type": "array", "items": TEXT | {"format": "regex"}, "minItems": 2, "uniqueItems": True},
    maximum={"oneOf": [NUMBER | {"multipleOf": 5}, thing(at=TEXT | {"format": "date"})]},
) | {"$schema": "https://json-schema.org/draft/2020-12/schema", "additionalProperties": True}
CLOSED = thing(
    ["tags"],
    tags={
        "type": "array",
        "items": TEXT | {"description": '(format: "regex")'},
        "description": "(minItems: 2, uniqueItems: true)",
    },
    maximum={
        "anyOf": [
            NUMBER | {"description": "(multipleOf: 5)"},
            thing(at=TEXT | {"format": "date"}) | {"additionalProperties": False},
        ]
    },
) | {"additionalProperties": False}


@pytest.mark.parametrize("client", ["chat", "responses", "anthropic"])
def test_a_strict_tool_keeps_to_anthropic_s_subset(client):
    assert adapt(BOUNDED, client, "anthropic", strict=True) == (CLOSED, ["changed"])
    assert adapt(BOUNDED, client, "anthropic")[0]["properties"] == BOUNDED["properties"]


def test_an_output_schema_keeps_to_anthropic_s_subset():
    own = minimal("anthropic", output_config={"format": {"type": "json_schema", "schema": BOUNDED}})
    for body, client in ((with_format(BOUNDED), "responses"), (own, "anthropic")):
        assert convert_request(body, client, "anthropic").body["output_config"]["format"]["schema"] == CLOSED


@pytest.mark.parametrize(
    "inner",
    [
        {"$ref": "#"},
        {"$ref": "#/nowhere"},
        {},
        {"type": "object"},
        {"type": "object", "additionalProperties": NUMBER},
        {"type": "array", "prefixItems": [TEXT]},
        {"allOf": [thing(a=TEXT), thing(b=TEXT)]},
    ],
)
def test_what_the_subset_cannot_say_is_not_enforced_but_kept_whole(inner):
    schema = thing(value=inner)
    for client in ("responses", "anthropic"):
        exchange = convert_request(with_tool(client, schema, strict=True), client, "anthropic")
        assert sent_tool(exchange) == {"name": "f", "input_schema": schema} and "changed" in codes(exchange)
    body = convert_request(with_format(schema), upstream="anthropic").body
    assert (
        "output_config" not in body and json.dumps(schema, separators=(",", ":")) in body["system"][0]["text"]
    )


@pytest.mark.parametrize("upstream", ["chat", "responses", "anthropic"])
def test_gemini_s_own_schema_becomes_json_schema(upstream):
    node = {
        "type": "OBJECT",
        "properties": {"ref": {"type": "STRING"}, "next": {"ref": "#/defs/N", "nullable": True}},
    }
    own = {
        "type": "OBJECT",
        "properties": {
            "defs": {"type": "ARRAY", "items": {"ref": "#/defs/N"}, "max_items": "3"},
            "mood": {"type": "STRING", "enum": ["up"], "nullable": True},
            "any": {"type": "TYPE_UNSPECIFIED", "any_of": [{"type": "STRING"}], "nullable": True},
        },
        "defs": {"N": node},
    }
    body = minimal("gemini") | {"tools": [{"functionDeclarations": [{"name": "f", "parameters": own}]}]}
    tool = sent_tool(convert_request(body, "gemini", upstream))
    validator = jsonschema.Draft202012Validator(tool.get("parameters") or tool["input_schema"])
    assert validator.is_valid({"defs": [{"ref": "a", "next": {"next": None}}], "mood": None, "any": None})
    assert not validator.is_valid({"defs": [{"next": {"ref": 1}}]}) and not validator.is_valid(
        {"defs": [{}] * 4}
    )
