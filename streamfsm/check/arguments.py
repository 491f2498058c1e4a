"""Questions about a call's arguments, as lenient as a proxy may fairly be."""

import json
from typing import Any

_first_value = json.JSONDecoder(strict=False).raw_decode
_MOST_VALUES = 1024


def values(arguments: str) -> list[Any] | None:
    """The JSON values that follow one another in the text, or None if one of them is broken."""
    found: list[Any] = []
    at, end = 0, len(arguments.rstrip())
    try:
        while at < end and len(found) < _MOST_VALUES:
            if arguments[at].isspace():
                at += 1
            else:
                value, at = _first_value(arguments, at)
                found.append(value)
    except (ValueError, RecursionError):
        return None
    return found


def mean_the_same(streamed: str, closing: str) -> bool:
    """Whether `closing` differs from `streamed` only in spelling, wrapping and the types of scalars."""
    before, after = values(streamed), values(closing)
    if before is None or not after or len(after) > 1:
        return False
    meant = [value for value in before if value not in ({}, "", None)] or [{}]
    try:
        return all(_alike(value, after[0]) for value in meant)
    except RecursionError:
        return False


def _alike(before: Any, after: Any) -> bool:
    if isinstance(before, str) and not isinstance(after, str):
        read = values(before.lower() if isinstance(after, bool) else before) or []
        return len(read) == 1 and _alike(read[0], after)
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() == after.keys() and all(_alike(before[key], after[key]) for key in before)
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(_alike, before, after))
    return bool(before == after) and isinstance(before, bool) == isinstance(after, bool)
