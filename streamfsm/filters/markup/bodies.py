"""What stands between a call's head and its tail. Each reader returns calls as (name, arguments in JSON)."""

from collections.abc import Callable, Mapping
from itertools import product

import msgspec

from streamfsm.core.arguments import normalise
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.schema_types import Expected, Schema
from streamfsm.filters.markup import literals
from streamfsm.filters.markup.cursor import Cursor, Markers, NoCall, Parsing

Schemas = Mapping[str, Schema]
WrittenCalls = list[tuple[str, str]]
BodyReader = Callable[[Cursor, str, Schemas], Parsing[WrittenCalls]]

_NAME_FIRST = Markers('{~"name"~:~"$name"', '[~{~"name"~:~"$name"')
_VERBATIM = ("true", "string")  # DSML's string="true" and Kimi's type="string"


def declared(name: str, schemas: Schemas) -> str:
    """The tool that a name means. Kimi and gpt-oss put tools in a namespace of their own."""
    if name in schemas or (name := name.removeprefix("functions.")) in schemas:
        return name
    raise NoCall


class _CallObject(msgspec.Struct, forbid_unknown_fields=True):
    """A call that is written as one JSON object.

    Any other key may be an argument out of place, which the call would lose.
    """

    name: str
    arguments: msgspec.Raw = msgspec.Raw()
    parameters: msgspec.Raw = msgspec.Raw()
    id: str | int | None = None
    type: str | None = None


_decode_calls = msgspec.json.Decoder(_CallObject | list[_CallObject]).decode


def call_objects(cursor: Cursor, _: str, schemas: Schemas) -> Parsing[WrittenCalls]:
    """JSON objects that each hold a name and arguments: one, a list, or several in a row."""
    calls = []
    while True:
        if named := (yield from cursor.look(_NAME_FIRST)):
            declared(named.name, schemas)  # or else there is no need to hold the rest
        try:
            read = _decode_calls((yield from literals.json_container(cursor)))
        except JSON_ERRORS:
            raise NoCall from None
        for call in read if isinstance(read, list) else [read]:
            arguments = bytes(call.arguments or call.parameters or b"{}").decode()
            if not arguments.startswith("{"):
                arguments, _ = normalise(arguments, None) or ("", "")
            if not arguments or (call.arguments and call.parameters):
                raise NoCall
            calls.append((declared(call.name, schemas), arguments))
        if not calls:
            raise NoCall
        if (following := (yield from cursor.peek())) in (";", ","):
            cursor.at += 1
            following = yield from cursor.peek()
        if following != "{":
            return calls


def json_arguments(cursor: Cursor, name: str, _: Schemas) -> Parsing[WrittenCalls]:
    if (yield from cursor.peek()) != "{":
        raise NoCall
    return [(name, (yield from literals.json_container(cursor)))]


def gemma_arguments(cursor: Cursor, name: str, _: Schemas) -> Parsing[WrittenCalls]:
    return [(name, (yield from literals.members(cursor, ":")))]


def python_calls(cursor: Cursor, _: str, schemas: Schemas) -> Parsing[WrittenCalls]:
    """The rest of a list of calls with keyword arguments."""
    calls: WrittenCalls = []
    while (yield from literals.has_next(cursor, "]", bool(calls))):
        name = declared((yield from cursor.span(literals.BARE)), schemas)
        if (yield from cursor.peek()) != "(":
            raise NoCall
        calls.append((name, (yield from literals.members(cursor, "="))))
    return calls


class TaggedValues:
    """A syntax for a call's arguments.

    Each argument as unescaped text between two tags, or else all as one JSON object.

    A value may hold anything, its own tags too. So a closing tag counts only before another argument or the
    call's tail, and not inside a call that the value quotes.
    """

    def __init__(
        self, heads: tuple[str, ...], openers: tuple[str, ...], closer: str, tail: str, padding: str = ""
    ) -> None:
        self._openers = Markers(*openers)
        self._padding = padding
        self._last = f"{closer}~^{tail}"
        self._between = [f"{closer}~^{opener}" for opener in openers]
        self._quoted = [f"{head.partition('~^')[0]}~{opener}" for head, opener in product(heads, openers)]
        self._inside = Markers(self._last, *self._between, *self._quoted, *openers, closer)

    def __call__(self, cursor: Cursor, name: str, schemas: Schemas) -> Parsing[WrittenCalls]:
        if (yield from cursor.peek()) == "{":
            return (yield from json_arguments(cursor, name, schemas))
        expected = Expected(schemas[name])
        found: dict[str, str] = {}
        while opener := (yield from cursor.accept(self._openers)):
            if (key := opener.key.strip()) in found:
                raise NoCall
            found[key] = ""
            text = yield from self._value(cursor, expected, found)
            text = text.removeprefix(self._padding).removesuffix(self._padding)
            if opener.type in _VERBATIM:
                found[key] = literals.string(text)
            elif opener.type and literals.is_json(text):
                found[key] = text.strip()
            else:
                found[key] = literals.typed(text, expected.member(key))
        return [(name, literals.mapping(found))]

    def _value(self, cursor: Cursor, expected: Expected, found: dict[str, str]) -> Parsing[str]:
        pieces = []
        calls = tags = 0  # that the value itself has opened
        while True:
            text, marker = yield from cursor.until(self._inside)
            pieces.append(text)
            key = marker.key.strip()
            is_awaited = key not in found and expected.declares(key)
            if marker.template in self._quoted:
                calls += 1
            elif calls:
                calls -= marker.template == self._last
            elif marker.template in self._openers.templates:
                if is_awaited and text.endswith("\n"):
                    raise NoCall  # either a closing tag is missing or this is text, and nothing says which
                tags += 1
            elif marker.template == self._last or (marker.key and (is_awaited or not tags)):
                return "".join(pieces)
            else:
                tags = max(tags - 1, 0)
            pieces.append(cursor.text[marker.start : marker.end])


class NestedElements:
    """A syntax for a call's arguments.

    Arguments as elements that are named after them, with a prefix before every tag.
    """

    def __init__(self, prefix: str) -> None:
        self._closer, self._opener = f"{prefix}</$key>", f"{prefix}<$key>"
        self._tags = Markers(self._closer, self._opener)

    def __call__(self, cursor: Cursor, name: str, schemas: Schemas) -> Parsing[WrittenCalls]:
        return [(name, (yield from self._content(cursor, "invoke", Expected(schemas[name]), 0)))]

    def _content(self, cursor: Cursor, tag: str, expected: Expected, depth: int) -> Parsing[str]:
        """Reads through the element's closing tag."""
        if depth:
            text, marker = yield from cursor.until(self._tags)
        else:
            text, marker = "", (yield from cursor.expect(self._tags))
        items: list[str] = []
        found: dict[str, str] = {}
        while marker.template == self._opener:
            key = marker.key
            if text.strip() or depth > literals.DEEPEST or key in found:
                raise NoCall
            if key == "item" and depth and not expected.declares(key):
                items.append((yield from self._content(cursor, key, expected.item(len(items)), depth + 1)))
            else:
                found[key] = yield from self._content(cursor, key, expected.member(key), depth + 1)
            marker = yield from cursor.expect(self._tags)
        if marker.key != tag or (items and found):
            raise NoCall
        is_empty = not found and not text.strip() and expected.forbids("string")
        if items or (depth and is_empty and "array" in expected.types):
            return literals.array(items)
        if found or not depth or (is_empty and "object" in expected.types):
            return literals.mapping(found)
        return literals.typed(text, expected)
