"""Values in the notations that models use, each read into JSON text. Numbers keep their digits."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from streamfsm.core.argument_repair import NUMBER, json_value, whole_number
from streamfsm.core.schema_types import Expected
from streamfsm.filters.markup.cursor import Cursor, Markers, NoCall, Parsing

DEEPEST = 64

_OUTSIDE_STRINGS = re.compile(r"[\s,:0-9.+\-Eaeflnrstu]*+")  # the letters of true, false and null
BARE = re.compile(r"[\w.+$@-]*+")
_INSIDE = {quote: re.compile(rf"[^{quote}\\]*+") for quote in "\"'"}
_CONTROLS = {code: json.dumps(chr(code))[1:-1] for code in range(32)}
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_BOOLEANS = {"true": "true", "false": "false", "1": "true", "0": "false"}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}

_DELIMITERS = {delimiter: Markers(delimiter) for delimiter in ('<|"|>', "<escape>")}  # Gemma's
_QUOTES = Markers(*_DELIMITERS, '"""', "'''", '"', "'")
_LONG_QUOTES = {quote: Markers(quote) for quote in ('"""', "'''")}
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL
)
_ESCAPED = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True)) | {"\n": ""}


def string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def array(items: Iterable[str]) -> str:
    return "[" + ",".join(items) + "]"


def mapping(members: dict[str, str]) -> str:
    return "{" + ",".join(f"{string(key)}:{value}" for key, value in members.items()) + "}"


def is_json(text: str) -> bool:
    try:
        json_value(text)
    except ValueError:
        return False
    return True


def typed(text: str, expected: Expected) -> str:
    """Untyped text as the first of the schema's types that it can be."""
    types, bare = expected.types, text.strip()
    if types <= {"string"}:
        return string(text)
    word = bare.lower()
    if "null" in types and (word == "null" or (word == "none" and "string" not in types)):
        return "null"
    if NUMBER.fullmatch(bare):
        whole = whole_number(bare)
        if "number" in types or (whole and "integer" in types):
            return whole or bare
    if "boolean" in types and word in _BOOLEANS:
        return _BOOLEANS[word]
    if {"{": "object", "[": "array"}.get(bare[:1]) in types and (value := _container(bare)):
        return value
    return bare if "string" not in types and is_json(bare) else string(text)


def _container(text: str) -> str | None:
    if is_json(text):
        return text
    cursor = Cursor(text, has_ended=True)
    try:
        with suppress(NoCall):
            next(literal(cursor))
    except StopIteration as read:  # with all of the text there, the parser never waits
        if cursor.at == len(text):
            return str(read.value)
    return None


def json_container(cursor: Cursor) -> Parsing[str]:
    """An object or array of JSON, in whose strings a model may have left line breaks unescaped."""
    if (yield from cursor.peek()) not in ("{", "["):
        raise NoCall
    pieces: list[str] = []
    depth = 0
    while True:
        character = cursor.text[cursor.at : cursor.at + 1]
        if character not in ('"', "{", "[", "}", "]") or depth > DEEPEST:
            raise NoCall
        cursor.at += 1
        if character == '"':
            pieces += '"', (yield from _quoted(cursor, '"')).translate(_CONTROLS), '"'
        else:
            pieces.append(character)
            depth += 1 if character in "{[" else -1
            if not depth:
                break
        pieces.append((yield from cursor.span(_OUTSIDE_STRINGS)))
    if not is_json(text := "".join(pieces)):
        raise NoCall
    return text


def _quoted(cursor: Cursor, quote: str) -> Parsing[str]:
    """Reads through the closing quote, and returns what came before it, with its escapes as they are."""
    pieces = []
    while True:
        pieces.append((yield from cursor.span(_INSIDE[quote[0]])))
        if cursor.text.startswith(quote[0], cursor.at):
            if len(quote) == 1 or (yield from cursor.look(_LONG_QUOTES[quote])):
                cursor.at += len(quote)
                return "".join(pieces)
            length = 1
        else:
            length = 2
            while len(cursor.text) < cursor.at + length:
                yield from cursor.more()
        pieces.append(cursor.text[cursor.at : cursor.at + length])
        cursor.at += length


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])


def _text(cursor: Cursor) -> Parsing[str | None]:
    """A string of Python's or Gemma's, if one stands here."""
    if not (quote := (yield from cursor.accept(_QUOTES))):
        return None
    if quote.template in _DELIMITERS:
        return (yield from cursor.until(_DELIMITERS[quote.template]))[0]
    text = _ESCAPE.sub(_unescape, (yield from _quoted(cursor, quote.template)))
    try:  # an escaped pair of surrogates is one character
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise NoCall from None


def literal(cursor: Cursor, depth: int = 0) -> Parsing[str]:
    """A value as Python or Gemma writes it."""
    if depth > DEEPEST:
        raise NoCall
    opener = yield from cursor.peek()
    if opener == "{":
        return (yield from members(cursor, ":", depth))
    if opener in _CLOSERS:
        cursor.at += 1
        items: list[str] = []
        while (yield from has_next(cursor, _CLOSERS[opener], bool(items))):
            items.append((yield from literal(cursor, depth + 1)))
        return array(items)
    if (text := (yield from _text(cursor))) is not None:
        return string(text)
    word = yield from cursor.span(BARE)
    if value := word if NUMBER.fullmatch(word) else _CONSTANTS.get(word.lower()):
        return value
    raise NoCall


def members(cursor: Cursor, separator: str, depth: int = 0) -> Parsing[str]:
    """Keys and their values, from the opening bracket at the cursor through its closer."""
    closer = _CLOSERS[cursor.text[cursor.at]]
    cursor.at += 1
    found: dict[str, str] = {}
    while (yield from has_next(cursor, closer, bool(found))):
        if (key := (yield from _text(cursor))) is None and not (key := (yield from cursor.span(BARE))):
            raise NoCall
        if key in found or (yield from cursor.peek()) != separator:
            raise NoCall
        cursor.at += 1
        found[key] = yield from literal(cursor, depth + 1)
    return mapping(found)


def has_next(cursor: Cursor, closer: str, needs_comma: bool) -> Parsing[bool]:
    """Reads up to a list's next entry, or through its end."""
    character = yield from cursor.peek()
    if needs_comma and character != closer:
        if character != ",":
            raise NoCall
        cursor.at += 1
        character = yield from cursor.peek()
    if character == closer:
        cursor.at += 1
    return character != closer
