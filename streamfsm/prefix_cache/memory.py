"""How much memory a cached value holds."""

from sys import getsizeof
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import astuple

from streamfsm.request.notes import Notes


def size_of(value: object) -> int:
    """With all that it refers to, which must be a tree. A set is taken to hold strings."""
    size = 0
    pending: list[Any] = [value]
    for each in pending:
        size += getsizeof(each)
        if type(each) is str:
            continue
        if isinstance(each, dict):
            pending += (*each, *each.values())
        elif isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, set):
            size += sum(map(getsizeof, each))
        elif isinstance(each, Raw):
            size += len(each)
        elif isinstance(each, Struct):
            pending += astuple(each)
        elif isinstance(each, Notes):
            pending += each.items
    return size
