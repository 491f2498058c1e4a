"""Which bytes of a delta frame may vary without changing what the frame means."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import DecodeError
from msgspec.json import decode, encode

# Kinds of hole. The compiled twin repeats these numbers and patterns.
DELTA, PADDING, NUMBER, COUNTER, SPACES = range(5)
_PADDING = rb"[ !#-\[\]-~]*+"
_NUMBER = rb"[1-9][0-9]{0,14}+"  # never zero, so that a run's last usage stands for all of the run
HOLES = (
    re.compile(rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++').match,
    re.compile(_PADDING).match,
    re.compile(_NUMBER).match,
    re.compile(_NUMBER).match,
    re.compile(rb" *+").match,
)

# How a run's deltas are written. In SEAMLESS, one that may begin a second object after a first does not
# match. UNWRAPPED takes off one level of escapes, so one that ends the string or in an escape does not.
PLAIN, SEAMLESS, UNWRAPPED = range(3)

_BACKSLASH = ord("\\")
_MOST_REMEMBERED = 128

# Literals and the holes between them: one literal more than there are holes.
Envelope = tuple[list[bytes], list[int]]


class Shape:
    """The keys of one dialect's delta frames.

    `deltas` hold the delta or a copy of it. The reader ignores `padding`, be it a string or a number.
    `counters` are running usage. Both are sought only after the delta, unless `leading` says that they may
    come first. With `spaced`, the spaces before a frame's last brace vary.
    """

    def __init__(
        self,
        *,
        deltas: Sequence[str],
        padding: Iterable[str] = (),
        counters: Iterable[str] = (),
        leading: bool = False,
        spaced: bool = False,
    ) -> None:
        self._delta_keys = {f'"{key}":{gap}"'.encode() for key in deltas for gap in ("", " ")}
        # What follows a delta is often the same in all of a provider's streams, so those start warm.
        self._cut = lru_cache(_MOST_REMEMBERED)(self._cut_anew)
        keys = "|".join(deltas).encode()
        self._find_escaped = re.compile(rb'"(?:%b)": ?("[^"\\]*+(?:\\.[^"\\]*+)++")' % keys).finditer
        self._leading = leading
        self._spaced = spaced
        padding_keys, counter_keys = ("|".join(keys).encode() or b"(?!)" for keys in (padding, counters))
        # A group's number is its kind of hole. The start of a float, or of a longer integer, is none.
        self._find_varying = re.compile(
            rb'"(?:(?:%b)": ?(?:"(%b)(?=")|(%b))|(?:%b)": ?(%b))(?![0-9.eE])'
            % (padding_keys, _PADDING, _NUMBER, counter_keys, _NUMBER)
        ).finditer

    def envelope(self, frame: bytes, quoted: bytes) -> Envelope | None:
        """Cut up a frame of valid JSON whose only effect was to append the JSON string `quoted`.

        In valid JSON, `"key":"` can only open that key's value, so each hole is a whole value. And as
        no literal has a backslash, the delta that was read cannot be hiding in one under another spelling.
        """
        pieces = frame.split(quoted)
        if len(pieces) == 1:
            pieces = frame.split(self._spelling(frame, quoted))
        last = len(pieces) - 1
        if not last:
            return None
        literals: list[bytes] = []
        holes: list[int] = []
        for number in range(last + 1):
            piece = b'"' + pieces[number] if number else pieces[0]
            if _BACKSLASH in piece:
                return None
            if number < last:
                piece += b'"'
                if piece[piece.rfind(b'"', 0, piece.rfind(b'":')) :] not in self._delta_keys:
                    return None
            if number or self._leading:
                more_literals, more_holes = self._cut(piece)
                literals += more_literals
                holes += more_holes
            else:
                literals.append(piece)
            if number < last:
                holes.append(DELTA)
        if self._spaced and literals[-1].endswith(b"}\n\n"):
            literals[-1:] = literals[-1][:-3].rstrip(b" "), b"}\n\n"
            holes.append(SPACES)
        return literals, holes

    def _cut_anew(self, piece: bytes) -> Envelope:
        literals, holes, start = [], [], 0
        for match in self._find_varying(piece):
            hole = match.lastindex or 0
            literals.append(piece[start : match.start(hole)])
            holes.append(hole)
            start = match.end()
        return [*literals, piece[start:]], holes

    def _spelling(self, frame: bytes, quoted: bytes) -> bytes:
        """The string as the provider escaped it."""
        for match in self._find_escaped(frame):
            if respelled(match[1][1:-1]) == quoted[1:-1]:
                return match[1]
        return quoted


def respelled(delta: bytes) -> bytes | None:
    """With the escapes that the general path writes. None for what is no text, such as half a pair."""
    try:
        return encode(decode(b'"%b"' % delta))[1:-1]
    except (DecodeError, UnicodeError):
        return None


def fold(envelope: Envelope, last_frame: bytes, deltas: bytes) -> bytes:
    """One frame that means the same as a whole run: its last, carrying all the run's deltas."""
    literals, holes = envelope
    pieces: list[bytes] = []
    at = 0
    for literal, hole in zip(literals, holes, strict=False):
        match = HOLES[hole](last_frame, at + len(literal))
        assert match is not None, "the frame has matched before"
        pieces += literal, deltas if hole == DELTA else match[0]
        at = match.end()
    return b"".join([*pieces, literals[-1]])
