"""A client's body as a private copy of plain JSON, which readers may take apart."""

import json
import re
from codecs import BOM_UTF8
from typing import Any

import msgspec

from streamfsm.core.jsontext import nests_deeper
from streamfsm.core.limits import Limits
from streamfsm.request.report import Refusal, Report

_TOO_LARGE = 413
_HIGH, _LOW = rb"\\ud[89ab][\da-f]{2}", rb"\\ud[c-f][\da-f]{2}"
_LONE_SURROGATE = re.compile(b"%b(?!%b)|(?<!%b)%b" % (_HIGH, _LOW, _HIGH, _LOW), re.IGNORECASE)


def decode_body(body: Any, limits: Limits, report: Report) -> Any:
    try:
        text = bytes(body) if isinstance(body, bytes | bytearray | memoryview) else _encode(body)
        if len(text) > limits.max_request_bytes:
            raise Refusal("", f"The request is larger than {limits.max_request_bytes} bytes.", _TOO_LARGE)
        return _decode(text.removeprefix(BOM_UTF8), report)
    except RecursionError:
        raise _too_deep("", limits) from None
    except (msgspec.MsgspecError, UnicodeError, TypeError) as error:
        raise Refusal("", f"The request is not valid JSON: {error}") from None


def check_depth(value: Any, path: str, limits: Limits) -> None:
    """For values of the client's own making. Scanning the whole body would cost more than converting it."""
    try:
        if not nests_deeper(msgspec.json.encode(value), limits.max_depth):
            return
    except RecursionError:
        pass
    raise _too_deep(path, limits)


def _too_deep(path: str, limits: Limits) -> Refusal:
    return Refusal(path, f"The JSON nests more than {limits.max_depth} deep.")


def _encode(body: Any) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body).encode()


def _decode(text: bytes, report: Report) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # JavaScript clients cut tool output in the middle of an emoji, and then resend it in every turn.
        mended = bytearray(text)
        for half in _LONE_SURROGATE.finditer(
            text.replace(b"\\\\", b"__")
        ):  # an escaped backslash starts none
            mended[half.start() : half.end()] = rb"\ufffd"
        if mended == text:
            raise
    report.note("", "bad_unicode", "Half of a surrogate pair was replaced by U+FFFD.")
    return msgspec.json.decode(mended)
