"""Saying no to a field."""

from collections.abc import Collection
from typing import Any

Json = dict[str, Any]


class Rejected(AssertionError):
    """The endpoint's HTTP 400."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


def require(condition: object, where: str, complaint: str) -> None:
    if not condition:
        raise Rejected(f"{where}: {complaint}")


def has_keys(value: Any, where: str, required: Collection[str], optional: Collection[str] = ()) -> None:
    require(isinstance(value, dict), where, "expected an object")
    require(not (missing := set(required) - set(value)), where, f"missing {sorted(missing)}")
    require(not (unknown := set(value) - {*required, *optional}), where, f"unknown field {sorted(unknown)}")


def objects(value: Any, where: str) -> list[tuple[str, Json]]:
    """A list of objects that is not empty, each with its own path."""
    require(isinstance(value, list) and value, where, "must not be empty, and must be a list")
    require(all(isinstance(each, dict) for each in value), where, "must hold only objects")
    return [(f"{where}[{index}]", each) for index, each in enumerate(value)]


def text(owner: Any, key: str, where: str) -> str:
    """A string that is not blank."""
    value = owner.get(key) if isinstance(owner, dict) else None
    require(isinstance(value, str) and value.strip(), f"{where}.{key}", "expected text")
    return str(value)
