"""The events of a saved SSE stream."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

Json = dict[str, Any]
_BOM = b"\xef\xbb\xbf"
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")  # It matches once more, and empty, at the end.


@dataclass(frozen=True, slots=True)
class Frame:
    """One SSE event, with its JSON decoded."""

    name: str | None  # the `event:` field
    data: bytes | None  # None for a comment
    value: Json | None = None  # the data, if it is a JSON object

    @property
    def is_done(self) -> bool:
        return self.data is not None and self.data.strip() == b"[DONE]"

    @property
    def is_damaged(self) -> bool:
        """Whether it starts as an object, but not even a lenient parser reads it."""
        if self.value is not None or not self.data or not self.data.startswith(b"{"):
            return False
        try:
            json.loads(self.data.decode(errors="replace"), strict=False)
        except (ValueError, RecursionError):
            return True
        return False


def read_frames(stream: bytes) -> Iterator[Frame]:
    """Other fields, such as the headers of `curl -i`, are skipped. The last blank line may be missing."""
    name: str | None = None
    lines: list[bytes] = []
    for match in _LINE.finditer(stream, len(_BOM) if stream.startswith(_BOM) else 0):
        field, _, value = (line := match[1]).partition(b":")
        if not line:
            if data := b"\n".join(lines):
                yield Frame(name, data, parse_object(data))
            name, lines = None, []
        elif not field:
            yield Frame(None, None)
        elif field == b"event":
            name = value.strip().decode(errors="replace")
        elif field == b"data":
            lines.append(value.removeprefix(b" "))


def json_frames(source: bytes) -> list[Frame]:
    """An upstream answer that is JSON events, or one JSON body as the event that would end it."""
    text = source[max(source.find(b"{"), 0) :]  # after a BOM, or the head that `curl -i` prints
    if listed := parse_object(b'{"events": [%b}' % text):  # Gemini's stream without `alt=sse` is an array
        return [Frame(None, b"", event) for event in listed["events"] if isinstance(event, dict)]
    if (body := parse_object(text)) is None:
        return [Frame(None, line, parse_object(line)) for line in map(bytes.strip, text.splitlines()) if line]
    if body.get("object") == "response":
        body = {"type": f"response.{body.get('status')}", "response": body}
    elif body.get("type") == "message":
        body = {"type": "message_delta", "delta": body}
    return [Frame(None, text, body)]


def parse_object(text: bytes | str) -> Json | None:
    try:
        value = _decode(text.decode() if isinstance(text, bytes) else text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse).decode
