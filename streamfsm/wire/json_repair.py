"""JSON that providers really send but a strict parser refuses: half a surrogate pair, and -Infinity."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from streamfsm.core.failure import UNREADABLE, StreamFault
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.text import excerpt
from streamfsm.wire.payloads import PINGS

_MENDABLE = re.compile(rb"\\u[dD][89a-fA-F]|Infinity|NaN")
_MOST_HELD = 64


class JsonRepairer:
    """The repair of surrogate pairs that are split between frames.

    It moves the first half of a split pair to the next frame's string at the same place.
    """

    def __init__(self, redact: Callable[[bytes], bytes]) -> None:
        self._redact = redact
        self._held: dict[int, str] = {}  # by the hash of the path, whose keys may be long
        self._replaced = False

    @property
    def lost_halves(self) -> bool:
        return self._replaced or bool(self._held)

    def read_again(self, payload: bytes, error: Exception, read: Callable[[bytes], object]) -> None:
        """Read a payload that raised `error`, mended. If that cannot be, the stream has to fail."""
        if payload in PINGS:
            return
        # Only a first parse raises this, so the payload has had no effect yet.
        if type(error) is msgspec.DecodeError and (mended := self._mend(payload)):
            with suppress(*JSON_ERRORS):
                read(mended)
                return
        shown = excerpt(self._redact(payload))
        raise StreamFault(UNREADABLE, f"The upstream sent an event that cannot be read ({error}): {shown}")

    def _mend(self, payload: bytes) -> bytes | None:
        """The payload as strict JSON, or None if something else is wrong with it."""
        if not _MENDABLE.search(payload):
            return None
        try:
            value = json.loads(payload.decode(), parse_constant=lambda _: None)
            return msgspec.json.encode(self._walk(value, 0))
        except (ValueError, RecursionError):
            return None

    def _walk(self, value: Any, path: int) -> Any:
        if isinstance(value, dict):
            # Interleaved calls differ only in their index.
            index = value.get("index", value.get("output_index"))
            index = index if isinstance(index, int) else None
            return {key: self._walk(child, hash((path, index, key))) for key, child in value.items()}
        if isinstance(value, list):
            return [self._walk(child, path) for child in value]
        if not isinstance(value, str) or value.isascii():
            return value
        if "\udc00" <= value[0] <= "\udfff":
            value = self._held.pop(path, "") + value
        if "\ud800" <= value[-1] <= "\udbff" and len(self._held) < _MOST_HELD:
            self._replaced |= path in self._held
            value, self._held[path] = value[:-1], value[-1]
        mended = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        self._replaced |= mended.count("\ufffd") > value.count("\ufffd")
        return mended
