"""A saved stream, in the forms that people really save one, as clean SSE."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from io import BufferedReader
from itertools import chain, count, takewhile
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from streamfsm.core.jsontext import is_unclosed
from streamfsm.core.limits import DEFAULT_LIMITS
from streamfsm.core.names import DialectName
from streamfsm.dialects import DIALECTS
from streamfsm.wire.sniffing import BodyFormat, FormatSniffer

_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ (\d{3})")
_SSE_LINE = re.compile(rb"(?:data|event|id|retry|error)?:")
_EVENT = re.compile(rb'"delta"\s*:|"type"\s*:\s*"(?:response\.|message_start)')
_SAMPLE_LINES = 40
_EVENT_TYPES = ("response.", "message_", "content_block_", "ping", "error")

# How other tools' captures begin.
GZIP = b"\x1f\x8b"
FLOWS = re.compile(rb"\d+:\d+:\w+[;,]")
CASSETTE = re.compile(rb"(?m)^(?:(?:http_)?interactions:|requests:\r?$|- request:)")
_ARCHIVE = re.compile(rb'\s*\{\s*"(?:log"\s*:\s*\{|(?:http_)?interactions")')
_TRY_IMPORT = "If it is another tool's capture, `streamfsm import` makes a recording of it"


class RecordingError(ValueError):
    """The file is no recording."""


class Recording(NamedTuple):
    """An upstream's saved response. The adapters can read it as a source."""

    status: int
    headers: dict[str, str]
    whole: bool  # the body is one JSON value, such as a non-streaming answer or an HTTP error
    dialect: DialectName | None  # where it is plain from the first event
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
    if first.startswith(GZIP):
        raise RecordingError("it is compressed; unpack it with gunzip, or with `streamfsm import`")
    if FLOWS.match(first):
        raise RecordingError("it holds mitmproxy's flows; `streamfsm import` makes recordings of them")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in first:
        raise RecordingError("it is UTF-16 or binary; save it as UTF-8")
    first = first.removeprefix(codecs.BOM_UTF8)
    if not first.strip():
        first = next(filter(bytes.strip, lines), b"")
    if not first and not in_series:
        raise RecordingError("it is empty")
    has_head = bool(_STATUS_LINE.match(first))
    while match := _STATUS_LINE.match(first):  # several, after a 100 Continue or a proxy's CONNECT
        status, headers = int(match[1]), _headers(lines)
        first = next(filter(bytes.strip, lines), b"")
    first = first.lstrip()

    if status >= 300 or (has_head and first.startswith(b"<")):  # A provider's page may have status 200.
        return Recording(status, headers, True, None, chain([first], lines))
    sniffer = FormatSniffer()
    sniffer.feed(first)
    if not first or sniffer.form is BodyFormat.SSE:
        if first and not _SSE_LINE.match(first):
            start = first[:60].decode(errors="replace")
            raise RecordingError(f"it begins with {start!r}, which is neither SSE nor JSON. {_TRY_IMPORT}")
        head = [first]
        while len(head) < _SAMPLE_LINES and not head[-1].startswith(b"data:") and (line := next(lines, b"")):
            head.append(line)
        return Recording(status, headers, False, _dialect(head[-1]), _sse(chain(head, lines)))
    events = sniffer.feed(next(filter(bytes.strip, lines), b""))
    if sniffer.form is BodyFormat.LINES:
        if not has_head:
            _check_is_answer(first)
        rest = _json_lines(sniffer, lines, longest_line)
        return Recording(status, headers, False, _dialect(first), chain([events], rest))
    body = b"".join([sniffer.close(), *lines])
    if not has_head:  # With a head it is what the provider sent, whatever that is.
        value = _check_is_answer(body)
        if isinstance(value, list) and _EVENT.search(body):  # A program has saved its chunks as an array.
            frames = [b"data: %b\n\n" % json.dumps(each).encode() for each in value]
            return Recording(status, headers, False, _dialect(body), iter(frames))
    if body == first and _EVENT.search(body) and not is_unclosed(body):  # lines, cut after the first
        return Recording(status, headers, False, _dialect(body), _sse([b"data: " + body]))
    return Recording(status, headers, True, _dialect(body), iter([body]))


def read_file(
    file: BinaryIO, longest_line: int = DEFAULT_LIMITS.max_event_bytes, *, in_series: bool = False
) -> Recording:
    read = cast(BufferedReader, file).read1  # It returns what a pipe has, without waiting for more.
    return read_recording(iter(partial(read, 1 << 16), b""), longest_line, in_series=in_series)


def create_private(path: str | PathLike[str]) -> BinaryIO:
    """A new file for its owner alone, since a recording holds prompts."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def http_head(status: int, headers: Mapping[str, str]) -> bytes:
    """What a recording begins with, unless it is of a stream with status 200."""
    lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="replace")


def is_whole_answer(value: dict[str, Any]) -> bool:
    choices = value.get("choices")
    if choices and isinstance(choices, list) and isinstance(choices[0], dict):
        return "message" in choices[0] and "delta" not in choices[0]
    return value.get("object") == "response" or (value.get("type") == "message" and "stop_reason" in value)


def is_event(value: Any) -> bool:
    """Whether parsed JSON is an event, a whole answer or an error, in any dialect."""
    if not isinstance(value, dict):
        return False
    return (
        isinstance(value.get("choices", value.get("candidates")), list)
        or (str(value.get("type")).startswith(_EVENT_TYPES) and "level" not in value)
        or isinstance(value.get("error"), dict)
        or any(key in value for key in ("promptFeedback", "usageMetadata"))
        or value.get("object") == "chat.completion.chunk"
        or is_whole_answer(value)
    )


def _check_is_answer(text: bytes) -> Any:
    """Its value, or None if it is cut. Other JSON must not be served, or taken for a provider's failure."""
    try:
        value = json.loads(text.decode(), strict=False)
    except (ValueError, RecursionError) as error:
        if is_unclosed(text) and not _ARCHIVE.match(text):
            return None
        if isinstance(error, UnicodeError):
            raise RecordingError("it is not UTF-8; save it as UTF-8") from None
        raise RecordingError(f"it is not valid JSON: {error}. {_TRY_IMPORT}") from None
    first = value[0] if value and isinstance(value, list) else value
    if is_event(first) or (isinstance(first, dict) and any(map(first.get, ("error", "detail", "code")))):
        return value
    raise RecordingError(f"it is JSON, but no answer of any dialect. {_TRY_IMPORT}")


def recordings_in(folder: Path, *, with_later_attempts: bool = False) -> list[Path]:
    """Its .sse files, by their names, and so in the order in which they were recorded."""
    paths = sorted(folder.glob("*.sse"))
    later = {each for path in paths for each in series(path)[1:]}
    firsts = [path for path in paths if path not in later]
    return [each for path in firsts for each in series(path)] if with_later_attempts else firsts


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


def _dialect(sample: bytes) -> DialectName | None:
    found = [dialect.name for dialect in DIALECTS.values() if re.search(dialect.mark, sample)]
    return found[0] if len(found) == 1 else None
