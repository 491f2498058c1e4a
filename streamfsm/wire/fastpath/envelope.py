"""Which bytes of a delta frame may vary without changing what the frame means."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from msgspec import DecodeError
from msgspec.json import decode, encode

from streamfsm.core.limits import Byte, Size

# Kinds of hole. The compiled twin repeats these numbers and patterns.
DELTA, PADDING, NUMBER, COUNTER, SPACES, CLOCK, UNREAD = range(7)
UNREAD_DEPTH = 6
_LONGEST_UNREAD = 1 << 16  # its pattern needs memory for each value
DELTA_PATTERN = re.compile(rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++')
_PADDING = rb"[ !#-\[\]-~]*+"
_NUMBER = rb"[1-9][0-9]{0,14}+"  # never zero, so that a run's last usage stands for all of the run


@cache
def _unread() -> re.Pattern[bytes]:
    """The plainer kind of JSON object. Objects and arrays take turns in it, and only ASCII is escaped."""
    string = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u00[0-9a-fA-F]{2})*+"'
    scalar = string + rb"|-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|null"
    inner = b"(?!)"
    for _ in range(UNREAD_DEPTH // 2):
        array = rb"\[(?:(?:%b|%b)(?:, ?(?!\])|(?=\])))*\]" % (scalar, inner)
        inner = rb"\{(?:%b: ?(?:%b|%b)(?:, ?(?!\})|(?=\})))*\}" % (string, scalar, array)
    return re.compile(inner)


HOLES: tuple[Callable[[bytes, int], re.Match[bytes] | None], ...] = (
    DELTA_PATTERN.match,
    re.compile(_PADDING).match,
    re.compile(_NUMBER).match,
    re.compile(_NUMBER).match,
    re.compile(rb" *+").match,
    re.compile(_NUMBER).match,
    lambda frame, at: _unread().match(frame, at, at + _LONGEST_UNREAD),
)

# How a run's deltas are written. In SEAMLESS, one that may begin a second object after a first does not
# match. UNWRAPPED takes off one level of escapes, so one that ends the string or in an escape does not.
PLAIN, SEAMLESS, UNWRAPPED = range(3)

_BACKSLASH: Byte = ord("\\")
_ALONE = [bytes([hole]) for hole in range(len(HOLES))]
STAND_IN = b"\0"  # for an unread value. Valid JSON never holds it
_STAND_IN_BYTE: Byte = STAND_IN[0]
_MOST_REMEMBERED = 128
_CLOCK_SIZE: Size = 14  # enough for a time in milliseconds
_TIME = re.compile(rb" ?(%b)(?![0-9.eE])" % _NUMBER).match


class Envelope:
    """The bytes that a run of delta frames have in common.

    Literals, and the kinds of the holes between them: one literal more than there are holes.
    """

    def __init__(self, literals: list[bytes], holes: bytes) -> None:
        self.literals = literals
        self.holes = holes

    def open_hole(self, number: Size, start: Size, end: Size, hole: Size) -> None:
        """Where a literal has these bytes."""
        literal: bytes = self.literals[number]
        self.literals[number : number + 1] = literal[:start], literal[end:]
        self.holes = self.holes[:number] + _ALONE[hole] + self.holes[number:]


class Shape:
    """The keys of one dialect's delta frames.

    `deltas` hold the delta or a copy of it. The reader ignores `padding`, be it a string or a number.
    `counters` are running usage. Both are sought only after the delta, unless `leading` says that they may
    come first. It also ignores `clock`, a number that some providers keep as it is and others move on. With
    `spaced`, the spaces before a frame's last brace vary.
    """

    def __init__(
        self,
        *,
        deltas: Sequence[str],
        padding: Sequence[str] = (),
        counters: Sequence[str] = (),
        clock: str = "",
        leading: bool = False,
        spaced: bool = False,
    ) -> None:
        self._delta_keys: tuple[bytes, ...] = tuple(
            [f'"{key}":{gap}"'.encode() for gap in ("", " ") for key in deltas]
        )
        # What follows a delta is often the same in all of a provider's streams, so those start warm.
        self._cut = lru_cache(_MOST_REMEMBERED)(self._cut_anew)
        keys = "|".join(deltas).encode()
        self._find_escaped = re.compile(rb'"(?:%b)": ?("[^"\\]*+(?:\\.[^"\\]*+)++")' % keys).finditer
        self._leading = leading
        self._spaced = spaced
        self._clock: bytes = f'"{clock}":'.encode() if clock else b""
        padding_keys, counter_keys = ("|".join(keys).encode() or b"(?!)" for keys in (padding, counters))
        # A group's number is its kind of hole. The start of a float, or of a longer integer, is none.
        self._find_varying = re.compile(
            rb'"(?:(?:%b)": ?(?:"(%b)(?=")|(%b))|(?:%b)": ?(%b))(?![0-9.eE])'
            % (padding_keys, _PADDING, _NUMBER, counter_keys, _NUMBER)
        ).search

    def envelope(self, frame: bytes, quoted: bytes, ticks: bool = False) -> Envelope | None:
        """Cut up a frame of valid JSON whose only effect was to append the JSON string `quoted`.

        In valid JSON, `"key":"` can only open that key's value, so each hole is a whole value. And as
        no literal has a backslash, the delta that was read cannot be hiding in one under another spelling.
        A `STAND_IN` becomes a hole too, and with `ticks` so does the clock.
        """
        pieces: list[bytes] = frame.split(quoted)
        if len(pieces) == 1:
            pieces = frame.split(self._spelling(frame, quoted))
        last = len(pieces) - 1
        if not last:
            return None
        envelope = Envelope([], b"")
        for number in range(last + 1):
            piece: bytes = pieces[number]
            if _BACKSLASH in piece:
                return None
            if number < last:
                piece += b'"'
                if not piece.endswith(self._delta_keys):
                    return None
            if number or self._leading:
                cut: Envelope = self._cut(b'"' + piece if number else piece)
                envelope.literals += cut.literals
                envelope.holes += cut.holes
            else:
                envelope.literals.append(piece)
            if number < last:
                envelope.holes += _ALONE[DELTA]
        literals = envelope.literals
        if self._spaced and literals[-1].endswith(b"}\n\n"):
            literals[-1:] = literals[-1][:-3].rstrip(b" "), b"}\n\n"
            envelope.holes += _ALONE[SPACES]
        if ticks:
            self._free_clock(envelope)
        if _STAND_IN_BYTE in frame:
            _free_unread(envelope)
        return envelope

    def has_ticked(self, earlier: bytes, frame: bytes) -> bool:
        """Whether the clock reads differently in two frames."""
        at = earlier.find(self._clock) if self._clock else -1
        return at >= 0 and frame.find(earlier[at : at + len(self._clock) + _CLOCK_SIZE]) < 0

    def _free_clock(self, envelope: Envelope) -> None:
        for number, literal in enumerate(envelope.literals):
            at = literal.find(self._clock)
            if at >= 0 and (time := _TIME(literal, at + len(self._clock))):
                envelope.open_hole(number, time.start(1), time.end(), CLOCK)
                return

    def _cut_anew(self, piece: bytes) -> Envelope:
        envelope = Envelope([], b"")
        start = 0
        while match := self._find_varying(piece, start):
            hole = match.lastindex or 0
            envelope.literals.append(piece[start : match.start(hole)])
            envelope.holes += _ALONE[hole]
            start = match.end()
        envelope.literals.append(piece[start:] if start else piece)
        return envelope

    def _spelling(self, frame: bytes, quoted: bytes) -> bytes:
        """The string as the provider escaped it."""
        for match in self._find_escaped(frame):
            if respelled(match[1][1:-1]) == quoted[1:-1]:
                return match[1]
        return quoted


def _free_unread(envelope: Envelope) -> None:
    for number, literal in enumerate(envelope.literals):
        if (at := literal.find(STAND_IN)) >= 0:
            envelope.open_hole(number, at, at + 1, UNREAD)
            return


def respelled(delta: bytes) -> bytes | None:
    """With the escapes that the general path writes. None for what is no text, such as half a pair."""
    try:
        return encode(decode(b'"%b"' % delta))[1:-1]
    except (DecodeError, UnicodeError):
        return None


def fold(envelope: Envelope, last_frame: bytes, deltas: bytes) -> bytes:
    """One frame that means the same as a whole run: its last, carrying all the run's deltas."""
    literals = envelope.literals
    pieces: list[bytes] = []
    at = 0
    for literal, hole in zip(literals, envelope.holes, strict=False):
        match = HOLES[hole](last_frame, at + len(literal))
        assert match is not None, "the frame has matched before"
        pieces += literal, deltas if hole == DELTA else match[0]
        at = match.end()
    return b"".join([*pieces, literals[-1]])
