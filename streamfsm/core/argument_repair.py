"""Arguments written again: as the one object that they hold, with the types that their schema asks for."""

import json
import re
from typing import Any

from streamfsm.core.schema_types import Expected, Schema

NUMBER = re.compile(r"(-?)(0|[1-9][0-9]*+)(?:\.([0-9]++))?(?:[eE]([-+]?[0-9]{1,3}))?")

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[-0-9][-+.0-9eE]*+|[{}\[\],]')
_BLANK = re.compile(r"[ \t\r\n]*+")
_EXACT_DIGITS = 15  # a float holds this many, so no reader can take the integer for another number
_PLACEHOLDERS: tuple[Any, ...] = ({}, "", None)


def _as_written(number: str) -> tuple[str]:
    return (number,)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


# Unlike msgspec's, this decoder says where a value ends, and takes numbers of any size.
_first_value = json.JSONDecoder(
    parse_int=_as_written, parse_float=_as_written, parse_constant=_refuse
).raw_decode


def rewritten(arguments: str, schema: Schema | None) -> tuple[str, str] | None:
    """As `normalise`, without its quick look."""
    try:
        mended, faults = _one_object(arguments)
    except (ValueError, RecursionError):
        return None
    if schema and (retyped := _retype(mended, Expected(schema))) != mended:
        mended = retyped
        faults.append("held a value of another type than the tool's schema asks for")
    return (mended, " and ".join(faults)) if faults else None


def json_value(text: str) -> Any:
    """The value that `text` spells, with each number as a tuple of its text. Raises ValueError."""
    try:
        (value, _), *others = _values(text)
    except RecursionError:
        raise ValueError("the value nests too deeply") from None
    if others:
        raise ValueError("more than one value")
    return value


def whole_number(text: str) -> str | None:
    """A JSON number as an integer, if it is exactly one and not too big for every reader to agree."""
    if not (number := NUMBER.fullmatch(text)):
        return None
    sign, whole, fraction, exponent = number.groups("")
    if not fraction and not exponent:
        return text
    digits = (whole + fraction).rstrip("0")
    zeros = len(whole) + int(exponent or 0) - len(digits)
    if not (digits := digits.lstrip("0")):
        return "0"
    return sign + digits + "0" * zeros if 0 <= zeros <= _EXACT_DIGITS - len(digits) else None


def _values(text: str) -> list[tuple[Any, str]]:
    """Each of the JSON values that follow one another, with its text."""
    values, at = [], 0
    while (blank := _BLANK.match(text, at)) and (start := blank.end()) < len(text):
        value, at = _first_value(text, start)
        values.append((value, text[start:at]))
    return values


def _one_object(arguments: str) -> tuple[str, list[str]]:
    """The one object that the text holds, and what stood in the way. Raises ValueError."""
    values, faults = _values(arguments), []
    if len(values) == 1 and type(values[0][0]) is dict:
        return arguments, []
    if not values:
        raise ValueError("no arguments")
    meant = [each for each in values if each[0] not in _PLACEHOLDERS]
    if len(meant) < len(values):
        faults.append("held an empty placeholder")
    (value, text), *repeats = meant or [({}, "{}")]
    if any(other != value for other, _ in repeats):
        raise ValueError("values that differ")
    if repeats:
        faults.append("held the same object more than once")
    if type(value) is str:
        value.encode()  # half a surrogate pair was safe as an escape, but is not as text
        value, text = json_value(value), value
        faults.append("were encoded twice")
    if type(value) is not dict:
        raise ValueError("no object")
    return text, faults


def _retype(text: str, expected: Expected, may_unwrap: bool = True) -> str:
    """Valid JSON with each scalar that misfits its schema written again."""
    pieces: list[str] = []
    copied = 0
    around: list[tuple[Expected, int | None]] = []  # each open container, and an array's current index
    is_key = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "{":
            around.append((expected, None))
            is_key = True
        elif token == "[":
            around.append((expected, 0))
            expected = expected.item(0)
        elif token in "}]":
            around.pop()
        elif token == ",":
            container, index = around[-1]
            is_key = index is None
            if index is not None:
                around[-1] = container, index + 1
                expected = container.item(index + 1)
        elif is_key:
            expected, is_key = around[-1][0].member(json.loads(token)), False
        elif fitted := _fit(token, expected, may_unwrap):
            pieces += text[copied : match.start()], fitted
            copied = match.end()
    return "".join(pieces) + text[copied:]


def _fit(token: str, expected: Expected, may_unwrap: bool) -> str | None:
    types = expected.types
    if token[0] != '"':
        if "string" in types and expected.forbids("integer") and expected.forbids("number"):
            return f'"{token}"' if token.lstrip("-").isdecimal() else None
        return whole_number(token) if "integer" in types or "number" in types else None
    if not expected.forbids("string"):
        return None
    text: str = json.loads(token)
    if NUMBER.fullmatch(text):
        whole = whole_number(text)
        return whole or text if "number" in types else whole if "integer" in types else None
    if text.lower() in ("true", "false"):
        return text.lower() if "boolean" in types else None
    if text == "null":
        return text if "null" in types else None
    if may_unwrap and {"[": "array", "{": "object"}.get(text[:1]) in types:
        try:
            text.encode()
            json_value(text)
        except ValueError:
            return None
        return _retype(text, expected, may_unwrap=False)
    return None
