"""From a frame, or a parsed chunk, to the JSON that a dialect's reader is given."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from streamfsm.core.failure import UNREADABLE, Failure, StreamFault
from streamfsm.core.jsontext import JSON_ERRORS, is_unclosed
from streamfsm.core.text import excerpt
from streamfsm.core.upstream_errors import read_error
from streamfsm.wire.sse import NotAFrame, parse_frame

PINGS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")


def payload_of(frame: bytes, redact: Callable[[bytes], bytes]) -> bytes:
    """The frame's data, or b"" if it has nothing to read. An error or a frame that is no SSE is a fault."""
    try:
        name, payload = parse_frame(frame)
    except NotAFrame as error:
        raise StreamFault(*_not_a_stream(redact(error.text))) from None
    if name == b"error":
        raise StreamFault(*read_error(redact(payload)))
    return b"" if name in PINGS else payload


def is_cut(payload: bytes) -> bool:
    """Whether this is the beginning of an event, rather than a whole one, readable or not."""
    return payload not in (b"", b"[DONE]") and (b"[DONE]".startswith(payload) or is_unclosed(payload))


def as_json(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value.removeprefix(codecs.BOM_UTF8)
    try:
        if hasattr(value, "model_dump_json"):
            return str(value.model_dump_json(by_alias=True, exclude_unset=True)).encode()
        import json  # unlike msgspec, it can write half a surrogate pair

        return json.dumps(value, default=dict).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise StreamFault(UNREADABLE, f"The upstream's event is not JSON data: {error}") from None


def _not_a_stream(text: bytes) -> Failure:
    """Some servers answer 200 with a bare JSON error, or write one into the stream."""
    with suppress(*JSON_ERRORS):
        body = msgspec.json.decode(text)
        first = body[0] if isinstance(body, list) and body else body
        if isinstance(first, dict) and (first.get("error") or first.get("message") or first.get("detail")):
            return read_error(body)
    kind = {b"{": "JSON", b"[": "JSON", b"<": "HTML"}.get(text[:1], "text")
    return Failure(
        UNREADABLE, f"The upstream sent {kind} where an event stream was expected: {excerpt(text)}"
    )
