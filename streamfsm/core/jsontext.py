"""Questions about JSON text that streams and requests both ask."""

from codecs import BOM_UTF8
from itertools import accumulate
from typing import Any

import msgspec

from streamfsm.core.limits import Size

# What msgspec raises for bytes that are not the JSON asked for.
Json = dict[str, Any]

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

PADDING = b" \t\r\n" + BOM_UTF8  # what may come before a body

# Where a dialect wants arguments as an object, text that is not one travels under this key.
UNPARSED_ARGUMENTS = "__unparsed_arguments"

_DEEPEST_ARGUMENTS = 200  # safely below the depth at which encoding them again would overflow the stack
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_LARGEST_COPY: Size = 1 << 16  # beyond this, fresh memory costs more than counting
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, +1 and -1


class _AnyObject(msgspec.Struct):
    """A JSON object with any members. Decoding into this checks the syntax and builds nothing."""


_check_object = msgspec.json.Decoder(_AnyObject).decode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def is_object(text: bytes | bytearray | str) -> bool:
    try:
        _check_object(text)
    except JSON_ERRORS:
        return False
    return True


def is_json(text: bytes | bytearray) -> bool:
    try:
        _check_json(text)
    except JSON_ERRORS:
        return False
    return True


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def encoded_items(items: list[Any]) -> msgspec.Raw:
    """One item that is encoded as all of these are, of which there must be at least one."""
    return msgspec.Raw(msgspec.json.encode(items)[1:-1])


def merged(under: Any, over: Any) -> Any:
    """Two objects as one, level by level. Where they differ otherwise, `over` wins."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: merged(under.get(key), value) for key, value in over.items()}


def _unescaped(text: bytes) -> bytes:
    """Without the escapes that could be taken for the end of a string."""
    return text.replace(b"\\\\", b"").replace(b'\\"', b"")


def _steps(text: bytes) -> bytes:
    """+1 or -1 for each bracket outside a string."""
    structure = _unescaped(text).translate(_STEPS, _NOT_STRUCTURE)
    return b"".join(structure.replace(b'""', b"").split(b'"')[::2])


def is_unclosed(text: bytes) -> bool:
    """Whether an array or object is still open at the end, or the string that the text begins with."""
    steps = _steps(text)
    if steps.count(1) * 2 > len(steps):
        return True
    return text.lstrip().startswith(b'"') and _unescaped(text).count(b'"') % 2 == 1


def nests_deeper(text: bytes, limit: Size) -> bool:
    """Whether arrays and objects of JSON nest more than `limit` deep. Linear, and safe on any bytes."""
    # An object around another takes five bytes, as in {"":}, so most texts need no closer look.
    size = len(text)
    if size > _LARGEST_COPY and text.count(b"[") + text.count(b"{") <= limit:
        return False
    arrays = size - len(text.replace(b"[", b""))  # quicker than count()
    if arrays + (size + 3) // 5 <= limit or arrays + size - len(text.replace(b"{", b"")) <= limit:
        return False
    steps = _steps(text)
    return b"\x01" * (limit + 1) in steps or max(accumulate(memoryview(steps).cast("b")), default=0) > limit


def holds_deeper(value: Any, limit: Size) -> bool:
    """`nests_deeper` for JSON that has been decoded. It goes level by level, and reads no string."""
    level: list[Any] = [value] if type(value) is dict or type(value) is list else []
    while level and limit > 0:
        below: list[Any] = []
        for holder in level:
            for inner in holder.values() if type(holder) is dict else holder:
                if type(inner) is dict or type(inner) is list:
                    below.append(inner)
        level, limit = below, limit - 1
    return len(level) > 0


def arguments_object(arguments: str) -> dict[str, Any]:
    """A call's arguments as an object. Text that is not one is wrapped whole, never repaired."""
    text = arguments.encode(errors="replace").strip() or b"{}"
    try:
        value = None if nests_deeper(text, _DEEPEST_ARGUMENTS) else msgspec.json.decode(text)
    except JSON_ERRORS:
        value = None
    return value if isinstance(value, dict) else {UNPARSED_ARGUMENTS: arguments}


def arguments_text(arguments: Any) -> str:
    """The inverse of `arguments_object`."""
    if isinstance(arguments, dict) and len(arguments) == 1:
        unparsed = arguments.get(UNPARSED_ARGUMENTS)
        if isinstance(unparsed, str):
            return unparsed
    return to_json(arguments)
