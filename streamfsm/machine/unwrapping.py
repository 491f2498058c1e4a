"""A custom tool's free text, taken out of the one-string JSON object that the upstream writes it in."""

import json
import re

from streamfsm.core.context import CUSTOM_INPUT

_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_INPUT}"\s*:\s*"')
_LONGEST_OPENING = 64
# Characters and whole escapes. It has no lookahead, which possessive repeats mishandle before Python 3.11.5.
_SETTLED = re.compile(r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_LONGEST_ESCAPE = 6
_SURROGATE = re.compile("[\ud800-\udfff]")
# Models often leave a patch's line breaks unescaped, which loses nothing.
_DECODER = json.JSONDecoder(strict=False)
_decode, _decode_start = _DECODER.decode, _DECODER.raw_decode


class Unwrapper:
    """The reader of a custom tool's input, which a model writes inside a JSON object.

    It gives the text as its fragments arrive. What it gives is always a prefix of `whole_input`.
    """

    __slots__ = ("_held", "_inside")

    def __init__(self) -> None:
        self._held: str | None = ""  # None once there is nothing more to stream
        self._inside = False

    @property
    def is_settled(self) -> bool:
        """Whether it is inside the text, with nothing held."""
        return self._inside and self._held == ""

    def length_of(self, fragment: str) -> int:
        """Of what `feed` would give for a fragment that leaves it settled."""
        return len(_decode(f'"{fragment}"'))

    def feed(self, fragment: str) -> str:
        if self._held is None:
            return ""
        text = self._held + fragment
        if not self._inside:
            opening = _OPENING.match(text, 0, _LONGEST_OPENING)
            if opening is None:
                self._held = text if len(text) < _LONGEST_OPENING else None
                return ""
            self._inside = True
            text = text[opening.end() :]
        match = _SETTLED.match(text)
        assert match is not None, "the pattern matches the empty string"
        settled, rest = _decode(f'"{match[0]}"'), text[match.end() :]
        self._held = None if rest.startswith('"') or len(rest) >= _LONGEST_ESCAPE else rest
        if self._held is not None and "\ud800" <= settled[-1:] <= "\udbff":  # its other half may follow
            settled, self._held = settled[:-1], text[match.end() - _LONGEST_ESCAPE :]
        return _as_text(settled)


def whole_input(arguments: str) -> str | None:
    if arguments.strip() and not arguments.lstrip().startswith("{"):
        return arguments  # the model wrote the text bare
    try:
        if opening := _OPENING.match(arguments, 0, _LONGEST_OPENING):
            text, end = _decode_start(arguments, opening.end() - 1)  # the first, if the key repeats
            _decode('{"":""' + arguments[end:])  # the rest must close the wrapper
            return _as_text(text)
        wrapper = _decode(arguments)
    except (ValueError, RecursionError):
        return None
    value = next(iter(wrapper.values())) if len(wrapper) == 1 else wrapper.get(CUSTOM_INPUT)
    return _as_text(value) if isinstance(value, str) else None


def _as_text(value: str) -> str:
    """Without halves of surrogate pairs."""
    try:
        value.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", value)
    return value
