"""Mending a finished call's arguments where they have one possible reading.

Whatever is not mended stays byte for byte, and unbalanced JSON is never closed.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS, arguments_object

_MAY_BE_NO_STRING = frozenset("-0123456789tTfFn[{")  # by its first character
_UNKNOWN: dict[str, Any] = {}

_decode = msgspec.json.Decoder().decode


def normalise(arguments: str, schema: Mapping[str, Any] | None) -> tuple[str, str] | None:
    """The mended arguments and what was wrong with them, or None if they are right or beyond mending.

    What was wrong completes the sentence "The arguments ...".
    """
    try:
        value = _decode(arguments)
        if type(value) is dict and not (schema and _may_misfit(value, schema)):
            return None
    except JSON_ERRORS:
        pass
    from streamfsm.core.argument_repair import rewritten  # few processes ever need it

    return rewritten(arguments, schema)


def canonical(arguments: str) -> bytes:
    """The same bytes for all spellings of the same arguments."""
    return msgspec.json.encode(arguments_object(arguments), order="sorted")


def _may_misfit(value: Any, schema: Any) -> bool:
    """A quick look that clears nearly every call. It follows no reference and no union."""
    if type(schema) is not dict:
        schema = _UNKNOWN
    if type(value) is dict:
        properties = schema.get("properties")
        if type(properties) is not dict:
            properties = _UNKNOWN
        for key, member in value.items():
            if type(member) is str and member[:1] not in _MAY_BE_NO_STRING:
                continue
            if _may_misfit(member, properties.get(key)):
                return True
        return False
    if type(value) is str:
        return value[:1] in _MAY_BE_NO_STRING and schema.get("type") != "string"
    if type(value) is list:
        items = None if "prefixItems" in schema else schema.get("items")
        return any(_may_misfit(item, items) for item in value)
    if type(value) is int:
        return schema is not _UNKNOWN and schema.get("type") not in ("integer", "number")
    return type(value) is float and value.is_integer()
