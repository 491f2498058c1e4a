"""Reading text that is still arriving.

A parser is a generator that yields when it needs more text. It decides nothing that more text could change,
so its result is the same however the text is split. It never steps back, so its cost is linear.
"""

import re
from collections.abc import Generator
from functools import cached_property
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")
Parsing = Generator[None, None, _T]

# A template is literal text but for these. Each has a bounded length, which bounds what is ever read twice.
_WILDCARDS = {
    "~": r"\s{0,64}+",
    "¦": "[\uff5c|\u2016]{1,2}+",  # DeepSeek's bar, and what tokenizers make of it
    "$name": r"[\w.-]{1,128}+",
    "$key": r'[^<>"\n]{1,128}+',
    "$type": r"[a-z]{1,16}+",
    "$word": r"[\w-]{1,64}+",
}
_CAPTURED = ("$name", "$key", "$type")
_AHEAD = "^"  # what follows must be there, but is left unread
_ATOM = re.compile(r"\$(?:name|key|type|word)|.", re.DOTALL)
_LONGEST = 1024  # no template matches more
SPACE = re.compile(r"\s*+")


class NoCall(Exception):
    """What was read is only text."""


class Marker(NamedTuple):
    """A template that matched."""

    template: str
    start: int
    end: int
    name: str = ""
    key: str = ""
    type: str = ""


def _pattern(atom: str) -> str:
    return _WILDCARDS.get(atom) or re.escape(atom)


class Markers:
    """A set of tags to look for.

    Templates, of which the first to match wins. Each begins and ends with a literal character.
    """

    def __init__(self, *templates: str) -> None:
        self.templates = tuple(dict.fromkeys(templates))

    @staticmethod
    def pattern(template: str) -> str:
        """A template, or the start of one, as a regular expression."""
        return "".join(map(_pattern, _ATOM.findall(template.replace(_AHEAD, ""))))

    @cached_property
    def _whole(self) -> tuple[re.Pattern[str], dict[int | None, tuple[str, dict[str, int]]]]:
        """One pattern for all, and by the empty group that ends each template, where its captures are."""
        branches, groups = [], 0
        by_last_group: dict[int | None, tuple[str, dict[str, int]]] = {}
        for template in self.templates:
            branch, captures = "", {}
            for atom in _ATOM.findall(template):
                if atom in _CAPTURED:
                    groups = captures[atom[1:]] = groups + 1
                    branch += f"({_pattern(atom)})"
                else:
                    branch += "(?=" if atom == _AHEAD else _pattern(atom)
            branches.append(branch + ")" * template.count(_AHEAD) + "()")
            groups += 1
            by_last_group[groups] = template, captures
        return re.compile("|".join(branches) or "(?!)"), by_last_group

    @cached_property
    def beginning(self) -> re.Pattern[str]:
        """Matches where the text ends in the middle of a template."""
        branches = []
        for template in self.templates:
            if atoms := [*map(_pattern, _ATOM.findall(template.replace(_AHEAD, "")))][:-1]:
                branches.append(atoms[0] + "".join(rf"(?:{atom}|\Z)" for atom in atoms[1:]) + r"\Z")
        return re.compile("|".join(dict.fromkeys(branches)) or "(?!)")

    def match(self, text: str, at: int) -> Marker | None:
        return self._marker(self._whole[0].match(text, at))

    def search(self, text: str, at: int) -> Marker | None:
        return self._marker(self._whole[0].search(text, at))

    def _marker(self, match: re.Match[str] | None) -> Marker | None:
        if match is None:
            return None
        template, captures = self._whole[1][match.lastindex]
        captured = {field: match[group] for field, group in captures.items()}
        return Marker(template, match.start(), match.end(), **captured)


class Cursor:
    """A place in the text. What lies behind it is kept until it is taken."""

    __slots__ = ("_behind", "_taken", "at", "has_ended", "text")

    def __init__(self, text: str = "", has_ended: bool = False) -> None:
        self.text, self.has_ended = text, has_ended
        self.at = self._taken = 0
        self._behind: list[str] = []

    def add(self, text: str) -> None:
        if self._taken < self.at:
            self._behind.append(self.text[self._taken : self.at])
        self.text = self.text[self.at :] + text
        self.at = self._taken = 0

    def take(self) -> str:
        """All that was read since the last time."""
        read = "".join(self._behind) + self.text[self._taken : self.at]
        self._behind.clear()
        self._taken = self.at
        return read

    def untaken(self) -> str:
        """All that has come and was not taken, whether it has been read or not."""
        return "".join(self._behind) + self.text[self._taken :]

    def approach(self, markers: Markers) -> Marker | None:
        """Moves up to the next marker, or else as far as none can begin."""
        text = self.text
        marker = markers.search(text, self.at)
        stop = marker.start if marker else len(text)
        if not self.has_ended and stop > (tail := len(text) - _LONGEST):
            begun = markers.beginning.search(text, max(self.at, tail))
            if begun and begun.start() <= stop:
                marker, stop = None, begun.start()
        self.at = stop
        return marker

    def more(self) -> Parsing[None]:
        if self.has_ended:
            raise NoCall
        yield

    def peek(self) -> Parsing[str]:
        """Passes white space, and returns the next character, or "" at the end."""
        yield from self.span(SPACE)
        return self.text[self.at : self.at + 1]

    def span(self, characters: re.Pattern[str]) -> Parsing[str]:
        """Reads as far as a pattern of the form `[...]*` goes."""
        pieces = []
        while True:
            match = characters.match(self.text, self.at)
            assert match
            pieces.append(match[0])
            self.at = match.end()
            if self.at < len(self.text) or self.has_ended:
                return "".join(pieces)
            yield

    def look(self, markers: Markers) -> Parsing[Marker | None]:
        """The marker that stands here, left unread."""
        while not self.has_ended and (
            self.at == len(self.text) or markers.beginning.match(self.text, self.at)
        ):
            yield
        return markers.match(self.text, self.at)

    def accept(self, markers: Markers) -> Parsing[Marker | None]:
        """Passes white space, and reads a marker if one stands there."""
        yield from self.peek()
        if marker := (yield from self.look(markers)):
            self.at = marker.end
        return marker

    def expect(self, markers: Markers) -> Parsing[Marker]:
        if marker := (yield from self.accept(markers)):
            return marker
        raise NoCall

    def until(self, markers: Markers) -> Parsing[tuple[str, Marker]]:
        """Reads through the next marker, and returns what came before it too."""
        pieces = []
        while True:
            start = self.at
            marker = self.approach(markers)
            pieces.append(self.text[start : self.at])
            if marker:
                self.at = marker.end
                return "".join(pieces), marker
            yield from self.more()
