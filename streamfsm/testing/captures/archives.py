"""Files that hold many exchanges: HAR, the cassettes of the VCR family, and mitmproxy's flows."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from streamfsm.testing.captures.capture import (
    LARGEST_CAPTURE,
    TOO_LARGE,
    Capture,
    header_list,
    needed,
    text_of,
)
from streamfsm.testing.recordings import RecordingError

_DEEPEST = 200
_BASE64_GZIP = "H4sI"
_LENGTH = re.compile(rb"(\d{1,12}):").match


def from_har(document: Any) -> Iterator[Capture]:
    for entry in document["log"]["entries"]:
        request, response = entry["request"], entry["response"]
        content = response.get("content") or {}
        text = content.get("text")
        yield Capture(
            _from_base64(text) if text and content.get("encoding") == "base64" else _encoded(text),
            int(response["status"]),
            header_list((each["name"], each["value"]) for each in response.get("headers", ())),
            request["method"],
            request["url"],
            _encoded((request.get("postData") or {}).get("text")),
            header_list((each["name"], each["value"]) for each in request.get("headers", ())),
        )


def _from_base64(text: str) -> bytes:
    """Polly.js keeps a JSON array of the chunks."""
    return b"".join(map(b64decode, json.loads(text) if text.startswith("[") else [text]))


def from_cassette(document: Any) -> Iterator[Capture]:
    """vcrpy's, in each of its shapes, and those of Ruby's VCR, Betamax and go-vcr."""
    if isinstance(document, dict) and "responses" in document:  # LangChain's serializer keeps two lists.
        pairs = zip(document["requests"], document["responses"], strict=True)
        document = [{"request": request, "response": response} for request, response in pairs]
    elif isinstance(document, dict):
        document = document.get("interactions") or document.get("http_interactions") or ()
    for interaction in document:
        request, response = interaction["request"], interaction["response"]
        status = response.get("status_code") or response.get("code") or response["status"]
        yield Capture(
            _cassette_body(response),
            int(status["code"] if isinstance(status, dict) else str(status)[:3]),
            header_list((response.get("headers") or {}).items()),
            str(request.get("method", "POST")).upper(),
            str(request.get("uri") or request.get("url") or ""),
            _cassette_body(request),
            header_list((request.get("headers") or {}).items()),
        )


def _cassette_body(message: dict[str, Any]) -> bytes | None:
    body = message.get("parsed_body", message.get("body", message.get("content")))
    if isinstance(body, dict) and "parsed_body" not in message:
        if body.get("base64_string"):
            return b64decode(body["base64_string"])
        body = body.get("string", body)
    if isinstance(body, str) and body.startswith(_BASE64_GZIP):
        return b64decode(body)
    if isinstance(body, list) and body and all(isinstance(piece, str | bytes) for piece in body):
        return b"".join(_encoded(piece) or b"" for piece in body)
    return json.dumps(body, default=text_of).encode() if isinstance(body, dict | list) else _encoded(body)


def _encoded(text: str | bytes | None) -> bytes | None:
    return text if text is None or isinstance(text, bytes) else text.encode(errors="replace")


def load_yaml(data: bytes) -> Any:
    """Python's tags are read as plain data, so a cassette can run no code."""
    yaml = needed("yaml")

    def plain(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return loader.construct_sequence(node, deep=True)
        return b64decode(node.value) if tag.endswith("binary") else node.value

    loader: Any = type("Loader", (yaml.CSafeLoader,), {})
    loader.add_multi_constructor("", plain)
    try:
        _check_size(yaml, data)
        return yaml.load(data, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # The error's own words would quote a line, maybe a key.
        raise RecordingError(
            "it is not valid YAML" + (f", at line {mark.line + 1}" if mark else "")
        ) from None


def _check_size(yaml: Any, data: bytes) -> None:
    """libyaml recurses without a limit, and a few aliases can stand for gigabytes."""
    total, sizes, opened = 0, {}, []
    for event in yaml.parse(data, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, LARGEST_CAPTURE)
        if total > min(LARGEST_CAPTURE, 1000 * len(data)) or len(opened) > _DEEPEST:
            raise RecordingError(f"its YAML nests too deep, or expands so that {TOO_LARGE}")


def from_flows(data: bytes) -> Iterator[Capture]:
    """mitmproxy's own reader can't be a dependency: it pins versions of h11 that httpx can't run with."""
    at, end = 0, len(data.rstrip())
    while at < end:
        flow, at = _tnetstring(data, at, 0)
        if (request := flow.get("request")) and (response := flow.get("response")):
            yield Capture(
                response["content"],
                response["status_code"],
                header_list(response["headers"]),
                text_of(request["method"]),
                text_of(request["path"]),
                request["content"],
                header_list(request["headers"]),
            )


def _tnetstring(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    """The value at that offset, and the offset after it. Each is LENGTH:BYTES and a letter for its type."""
    if not (length := _LENGTH(data, at)) or (end := length.end() + int(length[1])) >= len(data):
        raise RecordingError(f"its flows are cut or damaged at byte {at}")
    kind, at = data[end : end + 1], length.end()
    if kind not in b"]}":
        value = data[at:end]
        return int(value) if kind == b"#" else None if kind == b"~" else value, end + 1
    if depth > _DEEPEST:
        raise RecordingError("its flows nest too deep")
    items = []
    while at < end:
        item, at = _tnetstring(data, at, depth + 1)
        items.append(item)
    return items if kind == b"]" else dict(zip(map(text_of, items[::2]), items[1::2], strict=True)), end + 1
