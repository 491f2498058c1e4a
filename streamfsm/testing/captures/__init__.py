"""Other tools' captures, read as recordings. No key is in what this gives."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from streamfsm.core.names import DialectName
from streamfsm.core.redaction import Redactor, credentials
from streamfsm.dialects.routes import find_route
from streamfsm.gateway.reply import kept_headers
from streamfsm.testing.captures import archives
from streamfsm.testing.captures.capture import LARGEST_CAPTURE, TOO_LARGE, Capture, decompressed
from streamfsm.testing.captures.curl import from_curl, is_curl
from streamfsm.testing.captures.logs import from_log
from streamfsm.testing.recordings import CASSETTE, FLOWS, RecordingError, http_head, read_recording

__all__ = ["LARGEST_CAPTURE", "Imported", "read_captures"]

_CONVERSATION = ("messages", "input", "contents", "system")  # A field named "key" there is the user's data.
_MOST_SECRETS = 64
_JSON_CASSETTE = re.compile(rb'"(?:http_)?interactions"\s*:\s*\[')
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
# A key may be quoted where no header shows it, as in a 401's message in a log.
_KEY = re.compile(rb"(?<![A-Za-z0-9+/_-])(?:sk-|gsk_|xai-|hf_|pplx-|nvapi-|csk-|AIza)[\w-]{20,}")


class Imported(NamedTuple):
    """One LLM answer from a capture."""

    body: bytes | None  # SSE or JSON. None if the tool did not keep it, or it can't be read.
    status: int
    headers: dict[str, str]
    is_stream: bool
    dialect: DialectName | None
    model: str  # Only where the URL names it.
    request: bytes | None

    @property
    def recording(self) -> bytes:
        """As `serve --record` writes it."""
        return (b"" if self.is_stream else http_head(self.status, self.headers)) + (self.body or b"")


def read_captures(data: bytes) -> list[Imported]:
    """The answers in a file of any supported kind, in order. It raises `RecordingError` if there is none."""
    if len(data) > LARGEST_CAPTURE:
        raise RecordingError(TOO_LARGE)
    answers, size = [], 0
    try:
        captures = list(_captures(decompressed(data)))
        # A key that one exchange sent may be quoted in another.
        secrets = list(dict.fromkeys(s for each in captures for s in _in_headers(each)))[:_MOST_SECRETS]
        for capture in captures:
            if answer := _imported(capture, secrets):
                answers.append(answer)
                if (size := size + len(answer.body or b"") + len(answer.request or b"")) > LARGEST_CAPTURE:
                    raise RecordingError(TOO_LARGE)
    except RecordingError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, OverflowError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong kind"
        raise RecordingError(f"one of its entries {problem}") from None
    if not answers:
        raise RecordingError(
            "it holds no LLM answer. These are read: HAR, VCR cassettes, mitmproxy's flows, curl's output, "
            "SSE, JSON events and log lines with them"
        )
    return answers


def _captures(data: bytes) -> Iterable[Capture]:
    if FLOWS.match(data):
        return archives.from_flows(data)
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # PowerShell's `>` saves so.
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(BOM_UTF8)
    if not data.strip():
        raise RecordingError("it is empty")
    if data.lstrip().startswith(b"{"):
        if re.match(rb'\s*\{\s*"log"\s*:\s*\{', data):
            with suppress(KeyError):  # A log's lines may begin so too.
                return list(archives.from_har(_json(data)))
            raise RecordingError("it is a HAR with an entry that lacks its request or its response")
        if _JSON_CASSETTE.search(data):
            return archives.from_cassette(_json(data))
    elif CASSETTE.search(data):
        return archives.from_cassette(archives.load_yaml(data))
    elif data.startswith(b"log:"):  # Polly.js can keep its HAR as YAML.
        return archives.from_har(archives.load_yaml(data))
    elif is_curl(data):
        return from_curl(data)
    return [Capture(data)] if _is_sse(data) else from_log(_COLOUR.sub(b"", data).decode(errors="replace"))


def _json(data: bytes, default: Any = None) -> Any:
    try:
        return json.loads(data.decode(errors="replace"), strict=False)
    except ValueError as error:
        if default is None:
            raise RecordingError(f"its JSON is cut or damaged: {error}") from None
        return default


def _is_sse(body: bytes) -> bool:
    return body.lstrip(b" \t\r\n" + BOM_UTF8).startswith(
        (b"data:", b"event:", b":", b"id:", b"retry:", b"error:")
    )


def _imported(capture: Capture, secrets: list[str]) -> Imported | None:
    """None for an exchange that is not with a model."""
    route = find_route(unquote(urlsplit(capture.url).path))
    if capture.method != "POST" or (route and route.counts_tokens) or 300 <= capture.status < 400:
        return None
    request = decompressed(capture.request or b"", capture.request_headers)
    asked = _json(request, {})
    asked = asked if isinstance(asked, dict) else {}
    # An app's own /messages is no route of Anthropic's, so the path alone does not decide.
    is_to_model = bool(route and ("model" in asked or route.model or not request)) or not capture.url
    body = None if capture.body is None else decompressed(capture.body, capture.headers)
    dialect = route.dialect if route and is_to_model else None
    is_ok = 200 <= capture.status < 300
    if body and is_ok:
        if body.lstrip().startswith(b"[") and (events := from_log(body.decode(errors="replace"))):
            body = events[0].body or b""  # Without alt=sse, Gemini streams an array.
        with suppress(RecordingError):
            dialect = read_recording([body]).dialect or dialect
    if dialect is None and not (is_to_model and body and (_is_sse(body) or not is_ok or b'"error"' in body)):
        return None
    settings = {name: value for name, value in asked.items() if name not in _CONVERSATION}
    redactor = Redactor([*secrets, *_in_headers(capture)[:_MOST_SECRETS], *credentials("", {}, settings)])

    def redact(data: bytes) -> bytes:
        return _KEY.sub(b"[redacted]", redactor(data))

    kept = {"content-type": "application/json", **kept_headers(dict(capture.headers))}
    answer = Imported(
        None if body is None or not 200 <= capture.status < 600 else redact(body),
        200 if is_ok else capture.status,
        {name: redact(value.encode()).decode() for name, value in kept.items()},
        is_ok and _is_sse(body or b""),
        dialect,
        redactor.text(route.model or "") if route else "",
        redact(request) if asked else None,
    )
    try:
        read_recording([answer.recording])
    except RecordingError:  # A page, or bytes that the tool has garbled.
        return answer._replace(body=None)
    return answer


def _in_headers(capture: Capture) -> list[str]:
    return list(dict.fromkeys(_secrets(capture)))


def _secrets(capture: Capture) -> Iterator[str]:
    yield from credentials(capture.url, {}, {})
    yield unquote(urlsplit(capture.url).password or "")
    for name, value in capture.request_headers + [h for h in capture.headers if h[0] == "set-cookie"]:
        if name.endswith("cookie"):
            pairs = value.split(";")[: 1 if name == "set-cookie" else None]
            yield from (pair.partition("=")[2].strip() for pair in pairs)
        elif not name.startswith(":"):  # HTTP/2's :authority is only named like a credential.
            yield from credentials("", {name: value}, {})
