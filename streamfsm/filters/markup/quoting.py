"""Calls whose markup stands in a text that the model was shown. If it repeats one, that is no call."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from streamfsm.core.arguments import canonical, normalise
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.filters.markup.bodies import Schemas
from streamfsm.filters.markup.cursor import Cursor, Markers, NoCall
from streamfsm.filters.markup.families import BY_HEAD
from streamfsm.filters.markup.reader import read_call

CallKey = tuple[str, bytes]

_HEADS = Markers(*BY_HEAD)
# A pattern that begins with one literal is many times as fast.
_LOOKS = [
    re.compile(rf"{re.escape(first)}(?:{'|'.join(sorted(rests))})").search
    for first in sorted({head[0] for head in BY_HEAD})
    if (rests := {Markers.pattern(head[1:4]) for head in BY_HEAD if head[0] == first})
]
# What agents' tools put before each line of a file: a number, a path and a number, or a diff's sign.
_GUTTER = re.compile(
    r"^(?:[ \t]*+(?:[^\s:]{1,200}+[:-])?L?\d{1,9}+(?:\t|→|[:|-] ?| \| ?)|[+>] ?)", re.MULTILINE
)


def call_key(name: str, arguments: str, schemas: Schemas) -> CallKey:
    """The same value for all spellings of one call."""
    mended = normalise(arguments, schemas.get(name))
    return name, canonical(mended[0] if mended else arguments)


def may_hold_calls(text: str) -> bool:
    """A quick test, which nearly all texts fail."""
    return any(look(text) for look in _LOOKS) or "\\u003c" in text


def calls_in(text: str, schemas: Schemas) -> Iterator[CallKey]:
    """Every call whose markup stands anywhere in the text, also behind line numbers or inside JSON."""
    for plain in (text, *_strings_in(text)):
        for view in {plain, _GUTTER.sub("", plain)}:
            cursor = Cursor(view, has_ended=True)
            while head := cursor.approach(_HEADS):
                cursor.at = head.end
                with suppress(NoCall):
                    try:
                        next(read_call(cursor, head, schemas))  # All the text is there, so it never waits.
                    except StopIteration as read:
                        yield from (call_key(name, arguments, schemas) for name, arguments in read.value)


def _strings_in(text: str) -> Iterator[str]:
    """The strings of a text that is JSON."""
    try:
        pending: list[Any] = [msgspec.json.decode(text)]
    except JSON_ERRORS:
        return
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | dict):
            pending += value.values() if isinstance(value, dict) else value
