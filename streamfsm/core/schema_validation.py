"""Checking a value against a client's JSON Schema, in bounded time and with nothing fetched.

Where a check is in doubt it lets the value pass, since a false breach would fail a good answer.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from time import thread_time
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from msgspec.json import encode

from streamfsm.core.schema_types import Schema, referred

_SECONDS = 0.25
_SECONDS_A_BYTE = 5e-6  # Honest checking is linear in the value, and takes about a fifth of this.
_LONGEST_PATTERN = 4096
_MOST_REPEATS = 100_000  # `regex` writes out a counted repeat when it compiles one.
# The library would match these with `re`, or walk them, where no deadline can stop it.
_UNBOUNDED = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef")

_Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]
_running: ContextVar[tuple[Any, float]] = ContextVar("running")  # The root schema, and the deadline.


class Unchecked(Exception):
    """The schema is malformed, refers to another document, or takes too long to check."""


def first_breach(schema: Schema, value: Any, size: int) -> str | None:
    """Where and how a value of `size` bytes breaks the schema. The words quote none of its values."""
    root = _without_drafts(schema)
    token = _running.set((root, thread_time() + _SECONDS + size * _SECONDS_A_BYTE))
    try:
        error = next(_Validator(root).iter_errors(value), None)
    except Exception as cause:  # A malformed schema can make the library raise anything.
        raise Unchecked from cause
    finally:
        _running.reset(token)
    return error and f"`{error.validator}` at {error.json_path[:80]!r}"


def _without_drafts(node: Any) -> Any:
    """At a `$schema` the library would change to a validator that has none of our bounds."""
    if isinstance(node, list):
        return [_without_drafts(each) for each in node]
    if not isinstance(node, dict):
        return node
    kept = (item for item in node.items() if item[0] not in ("$schema", "$id") or type(item[1]) is not str)
    return {key: _without_drafts(value) for key, value in kept}


def _seconds_left() -> float:
    left = _running.get()[1] - thread_time()
    if left <= 0:
        raise TimeoutError
    return left


def _reference(validator: Any, reference: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    target = referred(_running.get()[0], reference)
    if target is None:
        raise LookupError(reference)
    yield from validator.descend(value, target)


def _pattern(validator: Any, pattern: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    if not isinstance(value, str) or len(pattern) > _LONGEST_PATTERN:
        return
    if math.prod(int(count) or 1 for count in re.findall(r"\{\s*(\d+)", pattern)) > _MOST_REPEATS:
        return
    try:
        if not regex.search(pattern, value, timeout=_seconds_left()):
            yield ValidationError("no match")
    except regex.error:  # It is in JavaScript's own syntax.
        return


def _unique(validator: Any, is_wanted: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """The library compares each pair of objects."""
    if is_wanted and isinstance(value, list) and len({encode(v, order="sorted") for v in value}) < len(value):
        yield ValidationError("a repeat")


def _does_not_apply(keyword: str, wanted: Any, value: Any, schema: Any) -> bool:
    if value is None and schema.get("nullable") is True:
        return True
    if keyword == "enum":  # Gemini spells the members of an integer's enum as strings.
        return schema.get("type") == "integer" and str(value) in wanted
    if keyword == "multipleOf":  # Floats would make 0.3 no multiple of 0.1.
        return type(wanted) is not int
    if keyword in ("exclusiveMinimum", "exclusiveMaximum"):  # Draft 4 has a flag here.
        return type(wanted) is bool
    return keyword == "additionalProperties" and "patternProperties" in schema


def _bounded(keyword: str, check: _Keyword) -> _Keyword:
    def run(validator: Any, wanted: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        _seconds_left()
        if keyword not in _UNBOUNDED and not _does_not_apply(keyword, wanted, value, schema):
            for error in check(validator, wanted, value, schema) or ():
                _seconds_left()
                yield error

    return run


_KEYWORDS: dict[str, Any] = {
    **Draft202012Validator.VALIDATORS,
    "$ref": _reference,
    "pattern": _pattern,
    "uniqueItems": _unique,
}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {keyword: _bounded(keyword, check) for keyword, check in _KEYWORDS.items()}
)
