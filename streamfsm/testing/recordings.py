"""A saved stream, in the forms that people really save one, as clean SSE."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, takewhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from streamfsm.core.jsontext import is_unclosed
from streamfsm.core.limits import DEFAULT_LIMITS
from streamfsm.dialects import DIALECTS
from streamfsm.wire.sniffing import BodyFormat, FormatSniffer

_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ (\d{3})")
_SSE_LINE = re.compile(rb"(?:data|event|id|retry|error)?:")
_EVENT = re.compile(rb'"delta"\s*:|"type"\s*:\s*"(?:response\.|message_start)')
_SAMPLE_LINES = 40


class RecordingError(ValueError):
    """The file is no recording."""


class Recording(NamedTuple):
    """An upstream's saved response. The adapters can read it as a source."""

    status: int
    headers: dict[str, str]
    whole: bool  # the body is one JSON value, such as a non-streaming answer or an HTTP error
    dialect: str | None  # where it is plain from the first event
    body: Iterator[bytes]

    def iter_bytes(self) -> Iterator[bytes]:
        return self.body


def read_recording(
    chunks: Iterable[bytes], longest_line: int = DEFAULT_LIMITS.max_event_bytes, *, in_series: bool = False
) -> Recording:
    """Read SSE, one JSON event a line, or a JSON body; each with or without the head that `curl -i` prints.

    Only the first event is read before this returns, so a live pipe stays live. In a `series`, an empty file
    is an attempt that was cut before its first byte.
    """
    lines = _lines(chunks, longest_line)
    status, headers = 200, {}
    first = next(filter(bytes.strip, lines), b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in first:
        raise RecordingError("it is UTF-16 or binary; save it as UTF-8")
    first = first.removeprefix(codecs.BOM_UTF8)
    if not first.strip():
        first = next(filter(bytes.strip, lines), b"")
    if not first and not in_series:
        raise RecordingError("it is empty")
    while match := _STATUS_LINE.match(first):  # several, after a 100 Continue or a proxy's CONNECT
        status, headers = int(match[1]), _headers(lines)
        first = next(filter(bytes.strip, lines), b"")
    first = first.lstrip()

    if status >= 300:
        return Recording(status, headers, True, None, chain([first], lines))
    sniffer = FormatSniffer()
    sniffer.feed(first)
    if not first or sniffer.form is BodyFormat.SSE:
        if first and not _SSE_LINE.match(first):
            start = first[:60].decode(errors="replace")
            raise RecordingError(f"it begins with {start!r}, which is neither SSE nor JSON")
        head = [first]
        while len(head) < _SAMPLE_LINES and not head[-1].startswith(b"data:") and (line := next(lines, b"")):
            head.append(line)
        return Recording(status, headers, False, _dialect(head[-1]), _sse(chain(head, lines)))
    events = sniffer.feed(next(filter(bytes.strip, lines), b""))
    if sniffer.form is BodyFormat.LINES:
        rest = _json_lines(sniffer, lines, longest_line)
        return Recording(status, headers, False, _dialect(first), chain([events], rest))
    body = b"".join([sniffer.close(), *lines])
    if body == first and _EVENT.search(body) and not is_unclosed(body):  # lines, cut after the first
        return Recording(status, headers, False, _dialect(body), _sse([b"data: " + body]))
    return Recording(status, headers, True, _dialect(body), iter([body]))


def series(path: str | PathLike[str], unless: Iterable[str | PathLike[str]] = ()) -> list[Path]:
    """NAME.sse, and then NAME.2.sse, NAME.3.sse and so on: the recorded attempts at one request.

    It stops before a file in `unless`, which is for those that a user has named beside this one.
    """
    first, named = Path(path), set(map(Path, unless))
    later = (first.parent / f"{first.stem}.{number}{first.suffix}" for number in count(2))
    return [first, *takewhile(lambda each: each.is_file() and each not in named, later)]


def _lines(chunks: Iterable[bytes], longest: int) -> Iterator[bytes]:
    """Lines with their ends as LF. One past the limit goes on in pieces, for the translator to refuse."""
    line = bytearray()
    after_cr = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            text = piece.rstrip(b"\r\n")
            line += text
            if text != piece or len(line) > longest:
                yield bytes(line) + (b"\n" if text != piece else b"")
                line.clear()
    if line:
        yield bytes(line)


def _headers(lines: Iterator[bytes]) -> dict[str, str]:
    headers = {}
    for line in lines:
        if not line.strip():
            break
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.strip().lower()] = value.strip()
    return headers


def _sse(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Editors and `grep` lose or add blank lines, so an event whose data is one whole line ends there."""
    named = b""  # an `event:` line, kept with the data after it
    runs_on = False  # the event has several lines, and only a blank one ends it
    for line in lines:
        line = line.lstrip(b" \t")
        if not line.strip():
            if runs_on:
                yield b"\n"
            runs_on = False
        elif line.startswith(b"event:") and not runs_on:
            named = line
        elif line.startswith((b":", b"id:", b"retry:")) or runs_on:
            yield line + (b"\n" if line.endswith(b"\n") and not runs_on else b"")
        else:
            runs_on = not line.endswith(b"\n") or is_unclosed(line)
            yield named + line + (b"" if runs_on else b"\n")
            named = b""
    if named:
        yield named


def _json_lines(sniffer: FormatSniffer, lines: Iterable[bytes], longest: int) -> Iterator[bytes]:
    for line in lines:
        yield sniffer.feed(line)
        if len(sniffer.held) > longest:
            break
    if sniffer.held.strip():
        yield sniffer.close()


def _dialect(sample: bytes) -> str | None:
    found = [name for name, dialect in DIALECTS.items() if re.search(dialect.mark, sample)]
    return found[0] if len(found) == 1 else None
