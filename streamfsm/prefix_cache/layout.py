"""Where a history's turns lie in a body."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import Limits
from streamfsm.request.decoding import STAND_IN, check_depth

_COMMA = re.compile(rb"\s*,?\s*").match
_MODELS_TYPES = ("reasoning", "function_call", "custom_tool_call")
_MARK = b'"cache_control"'
_LONGEST_VARYING = 4096
_STAND_IN = b"%d" % STAND_IN


class Layout(Struct, frozen=True):
    """Where the items of a body's history lie, from the model's first reply on.

    {..., "input": [ opening, | cached turns, | newer turns | ], ...}
                            start        cached_end        end
    """

    first: int  # The first reply's place in the history.
    cached_items: int
    start: int
    cached_end: int
    end: int

    def preamble_of(self, body: bytes) -> bytes:
        """The body with one item that stands in for all these."""
        view = memoryview(body)
        return b"".join((view[: self.start], _STAND_IN, view[self.end :]))

    def new_items_of(self, body: bytes, key: str, end: int) -> bytes:
        """An object that has, under `key`, the stand-in and then the uncached items up to `end`."""
        items = body[self.cached_end : end]
        return b'{"%b":[%b,%b]}' % (
            key.encode(),
            _STAND_IN,
            items if end == self.end else items.rstrip()[:-1],
        )

    def without_cached(self, body: bytes, stand_in: bytes = b"") -> bytes:
        view = memoryview(body)
        return b"".join((view[: self.start], stand_in, view[self.cached_end :]))

    def ending_at(self, end: int) -> "Layout":
        return Layout(self.first, self.cached_items, self.start, self.cached_end, end)

    def grown(self, growth: "Growth") -> "Layout":
        items = self.cached_items + growth.items
        return Layout(self.first, items, self.start, growth.cached_end, self.end)


class Growth(Struct, frozen=True):
    """Further items that are ready to be cached, from the start of one reply to the start of a later one."""

    items: int
    cached_end: int


class _Item(Struct, gc=False):
    """An item of a history, in any dialect."""

    role: Any = None
    type: Any = None


_decode_item = msgspec.json.Decoder(_Item).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def find_layout(body: bytes, key: str) -> Layout | None:
    """It is only a likely layout, until its preamble has shown the stand-in in its place."""
    items = _history(body, key)
    first = next((place for place, item in enumerate(items) if _speaker(item) == "model"), 0)
    opening = re.search(rb'"%b"\s*:\s*\[\s*' % key.encode(), body) if first else None
    start = opening and _skip(body, opening.end(), items[:first])
    end = start and _skip(body, start, items[first:])
    return Layout(first, 0, start, start, end) if start and end else None


def find_end(body: bytes, key: str, layout: Layout) -> int | None:
    """Of the history, in a body that begins like the one of this layout."""
    return _skip(body, layout.cached_end, _history(layout.without_cached(body), key)[layout.first :])


def varying_size(body: bytes, key: str, limits: Limits) -> int:
    """Of the end of the body from the comma before this field, if that is a sound object and the last."""
    at = body.rfind(b',"%b":{' % key.encode(), -_LONGEST_VARYING)
    try:
        last = msgspec.json.decode(b"{" + body[at + 1 :]) if at > 0 else {}
        check_depth(last, "", limits)
    except (ApiError, *JSON_ERRORS):
        return 0
    return len(body) - at if len(last) == 1 else 0


def find_growth(body: bytes, layout: Layout) -> Growth | None:
    """All uncached items before the last reply, or before the one before if a cache mark is yet to move."""
    try:
        items = _decode_items(b"[%b]" % body[layout.cached_end : layout.end])
    except JSON_ERRORS:
        return None
    reply, may_move = None, True  # `reply` is the earliest item yet seen of one, going backwards.
    for place in range(len(items) - 1, 0, -1):
        speaker = _speaker(items[place])
        if speaker == "model":
            reply = place
        elif speaker == "user" and reply and may_move and _MARK in bytes(items[place]):
            reply, may_move = None, False
        elif speaker == "user" and reply:
            end = _skip(body, layout.cached_end, items[:reply])
            return Growth(reply, end) if end else None
    return None


def _speaker(sent: Raw) -> Literal["model", "user", None]:
    try:
        item = _decode_item(sent)
    except JSON_ERRORS:
        return None
    if item.role in ("assistant", "model") or item.type in _MODELS_TYPES:
        return "model"
    return "user" if item.role == "user" or str(item.type).endswith("_output") else None


def _skip(body: bytes, at: int, items: list[Raw]) -> int | None:
    """Where these items end, with any comma, if they begin `at` that byte. A `Raw` does not say where."""
    for item in items:
        if not (body.startswith(item, at) and (comma := _COMMA(body, at + len(item)))):
            return None
        at = comma.end()
    return at if items else None


def _history(body: bytes, key: str) -> list[Raw]:
    try:
        items: list[Raw] = _history_decoder(key)(body).history
    except JSON_ERRORS:  # Conversion will mend it, or say what is wrong.
        return []
    return items


@cache
def _history_decoder(key: str) -> Callable[[bytes], Any]:
    body = msgspec.defstruct("body", [("history", list[Raw])], rename={"history": key})
    return msgspec.json.Decoder(body).decode
