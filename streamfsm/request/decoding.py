"""A client's body as a private copy of plain JSON, which readers may take apart."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Mapping
from os import urandom
from typing import Any

import msgspec

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json, holds_deeper, nests_deeper
from streamfsm.core.limits import LARGEST_SIZE, Limits
from streamfsm.request.notes import Notes

FastDecoder = Callable[
    [bytes, bool], Any
]  # a dialect's own decoding, which gives None for what it can't take

LONG_BODY = 4096  # Below it, a `FastDecoder` that fails would cost more than one that works saves.
# The prefix cache puts this item in a history, for those that it takes out. No client can know it.
STAND_IN = int.from_bytes(urandom(7))

_BOMS = (BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE)
_TOO_LARGE = 413
_HIGH, _LOW = rb"\\ud[89ab][\da-f]{2}", rb"\\ud[c-f][\da-f]{2}"
_LONE_SURROGATE = re.compile(b"%b(?!%b)|(?<!%b)%b" % (_HIGH, _LOW, _HIGH, _LOW), re.IGNORECASE)


def decode_object(body: Any, limits: Limits) -> Json:
    """A whole body, for what looks at it without converting it."""
    fields = decode_text(body_text(body, limits), limits, Notes())
    if not isinstance(fields, dict):
        raise ApiError("", "The request must be a JSON object.")
    return fields


def body_text(body: Any, limits: Limits) -> bytes:
    try:
        text = bytes(body) if isinstance(body, (bytes, bytearray, memoryview)) else _encode(body)
    except RecursionError:
        raise _too_deep("", limits) from None
    except (msgspec.MsgspecError, ValueError, TypeError) as error:
        raise _not_json(error) from None
    if len(text) > limits.max_request_bytes:
        raise ApiError("", f"The request is larger than {limits.max_request_bytes} bytes.", _TOO_LARGE)
    if text.startswith(_BOMS):
        try:  # PowerShell's `>` writes UTF-16.
            text = text[len(BOM_UTF8) :] if text.startswith(BOM_UTF8) else text.decode("utf-16").encode()
        except UnicodeError as error:
            raise _not_json(error) from None
    if not text or text.isspace():
        raise ApiError("", "The request is not valid JSON: it is empty.")
    return text


def decode_text(
    text: bytes, limits: Limits, notes: Notes, quicker: FastDecoder | None = None, raw_results: bool = False
) -> Any:
    try:
        if quicker is not None and (decoded := quicker(text, raw_results)) is not None:
            return decoded
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            if (mended := without_lone_surrogates(text)) == text:
                raise
        notes.add("", "bad_unicode", "Half of a surrogate pair was replaced by U+FFFD.")
        return msgspec.json.decode(mended)
    except RecursionError:
        raise _too_deep("", limits) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _not_json(error) from None


def decode_raw(value: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _not_json(error) from None


def _not_json(error: Exception) -> ApiError:
    return ApiError("", f"The request is not valid JSON: {error}")


def check_depth(value: Any, path: str, limits: Limits) -> None:
    """For values of the client's own making. Scanning the whole body would cost more than converting it."""
    if holds_deeper(value, min(limits.max_depth, LARGEST_SIZE)):
        raise _too_deep(path, limits)


def check_text_depth(text: bytes, path: str, limits: Limits) -> None:
    if nests_deeper(text, min(limits.max_depth, LARGEST_SIZE)):
        raise _too_deep(path, limits)


def _too_deep(path: str, limits: Limits) -> ApiError:
    return ApiError(path, f"The JSON nests more than {limits.max_depth} deep.")


def _encode(body: Any) -> bytes:
    try:
        return msgspec.json.encode(body, enc_hook=_plain)
    except (UnicodeEncodeError, TypeError):  # Half of a surrogate pair, or a key that subclasses str.
        return json.dumps(body, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


def without_lone_surrogates(text: bytes) -> bytearray:
    """JavaScript clients cut tool output in the middle of an emoji, and then resend it in every turn."""
    mended = bytearray(text)
    for half in _LONE_SURROGATE.finditer(text.replace(b"\\\\", b"__")):  # an escaped backslash starts none
        mended[half.start() : half.end()] = rb"\ufffd"
    return mended
