import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfsm.core.arguments import normalise

INTEGER, NUMBER, BOOLEAN, STRING = ({"type": kind} for kind in ("integer", "number", "boolean", "string"))


@pytest.mark.parametrize(
    ("arguments", "mended", "why"),
    [
        (json.dumps('{"a": "\\u00e9"}'), '{"a": "\\u00e9"}', "encoded twice"),
        ('{}{"a": "}{"}', '{"a": "}{"}', "placeholder"),
        ('{"a": 1e999} { }', '{"a": 1e999}', "placeholder"),
        ('""{"a": 1}', '{"a": 1}', "placeholder"),
        ("{}{}", "{}", "placeholder"),
        ("null", "{}", "placeholder"),
        ('{"a": 1, "b": 2}\n{"b":2,"a":1}', '{"a": 1, "b": 2}', "more than once"),
    ],
)
def test_one_object_is_found(arguments, mended, why):
    result = normalise(arguments, None)
    assert result[0] == mended and why in result[1]


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        ' {"a": 1} ',
        '{"a": 1',
        '{}{"a": 1',
        '{"a": 1}}',
        '{"a": 1}{"a": 2}',
        '{"a": 1}{"a": true}',
        '{"a": NaN}{}',
        '"text"',
        "[{}]",
        json.dumps('{"a": 1'),
        json.dumps("{}{}"),
        json.dumps('{"a": "\ud800"}'),
        "[" * 5000 + "]" * 5000,
        json.dumps("[" * 5000),
    ],
)
def test_nothing_is_guessed(arguments):
    assert normalise(arguments, {"properties": {"a": INTEGER}}) is None


@pytest.mark.parametrize(
    ("schema", "value", "mended"),
    [
        (NUMBER, "30.0", "30"),
        (INTEGER, "-1.20e3", "-1200"),
        (INTEGER, "0.0", "0"),
        (NUMBER, "0.5", None),
        (NUMBER, "1.00000000000000000001", None),
        (NUMBER, "1e30", None),
        (NUMBER, "1e-9999", None),
        (INTEGER, "12345678901234567890.0", None),
        ({}, "30.0", None),
        (INTEGER, '"30"', "30"),
        (INTEGER, '"30.0"', "30"),
        (INTEGER, '"0.5"', None),
        (INTEGER, '"030"', None),
        (INTEGER, '"true"', None),
        (NUMBER, '"0.50"', "0.50"),
        (BOOLEAN, '"False"', "false"),
        (BOOLEAN, '"1"', None),
        (STRING, '"30.0"', None),
        ({"type": "INTEGER", "nullable": True}, '"null"', "null"),
        ({"type": ["integer", "string"]}, '"30"', None),
        ({"anyOf": [INTEGER, {"type": "null"}]}, '"30"', "30"),
        ({"anyOf": [INTEGER, {}]}, '"30"', None),
        ({"anyOf": [INTEGER, {"$ref": "other.json"}]}, '"30"', None),
        ({"type": "integer", "allOf": [{"minimum": 1}]}, '"30"', "30"),
        ({"enum": [1, 2]}, '"2"', "2"),
        ({"const": True}, '"true"', "true"),
        ({"items": INTEGER}, '[1.0, "2", [], {}, 3.0]', "[1, 2, [], {}, 3]"),
        ({"prefixItems": [INTEGER], "items": STRING}, '["1", "2"]', '[1, "2"]'),
        ({"type": "array"}, '["1"]', None),
        ({"additionalProperties": BOOLEAN}, '{"true": "true"}', '{"true": true}'),
        ({"additionalProperties": BOOLEAN, "patternProperties": {"a": STRING}}, '{"a": "true"}', None),
        ({"type": "array", "items": INTEGER}, '"[\\"1\\"]"', "[1]"),
        ({"type": "array"}, '"[1"', None),
        (
            {"$ref": "#/$defs/a~1tree"},
            '{"kids": [{"kids": [{"n": "1"}]}]}',
            '{"kids": [{"kids": [{"n": 1}]}]}',
        ),
        ({"$ref": "#/properties/x"}, '"1"', None),
    ],
)
def test_a_value_is_fitted_to_its_schema_and_the_rest_keeps_its_bytes(schema, value, mended):
    tree = {"properties": {"n": INTEGER, "kids": {"items": {"$ref": "#/$defs/a~1tree"}}}}
    root = {"properties": {"x": schema, "s": STRING}, "$defs": {"a/tree": tree}}
    around = '{ "s": "1.0 \\u00e9\\"", "x" : %s, "big": 123456789012345678901234567890.10 }'
    result = normalise(around % value, root)
    assert (result and result[0]) == (mended and around % mended)


KEYS = st.sampled_from(["a", "type", "properties", "items", "anyOf", "$ref", "enum", "additionalProperties"])
SCALARS = st.sampled_from([None, True, 1, 2.0, 2.5, "3", "true", "[1]", "integer", "array", "#", "#/a"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)


@given(st.dictionaries(KEYS, VALUES, max_size=2), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_json_serves_as_a_schema(arguments, schema):
    mended, _ = normalise("{}" + json.dumps(arguments), schema)
    assert json.loads(mended).keys() == arguments.keys()


@pytest.mark.parametrize("reference", ["#/$defs/a%20count", "#/$defs/either/anyOf/0"])
def test_a_reference_is_followed_however_it_is_written(reference):
    definitions = {"a count": {"type": "integer"}, "either": {"anyOf": [{"type": "integer"}]}}
    schema = {"type": "object", "properties": {"n": {"$ref": reference}}, "$defs": definitions}
    assert normalise('{"n":"3"}', schema)[0] == '{"n":3}'
