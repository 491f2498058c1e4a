"""Masking all that a recording or a request says, and keeping how it says it.

Every string is masked unless its field is known to be structure, so a field that we have never seen leaks
nothing. A mask keeps a text's length and its white space, and keeps JSON as valid or as broken as it was.
"""

import json
import re
from collections import defaultdict
from itertools import accumulate
from typing import Any

from streamfsm.core.upstream_errors import read_error
from streamfsm.testing.captures import Imported
from streamfsm.testing.recordings import read_recording

_STRUCTURE = frozenset((
    "type", "object", "role", "model", "modelVersion", "provider", "status", "phase", "format", "namespace",
    "id", "call_id", "item_id", "tool_call_id", "tool_use_id", "responseId", "system_fingerprint",
    "finish_reason", "native_finish_reason", "finishReason", "stop_reason", "reason", "blockReason", "code",
    "service_tier", "modality", "tool_choice", "effort", "reasoning_effort", "mode", "media_type", "mimeType",
    "truncation", "include", "required",
))  # fmt: skip
# A `name` under one of these is a tool's. Elsewhere it may be a person's.
_TOOL_FIELDS = frozenset((
    "function", "function_call", "functionCall", "functionResponse", "custom", "tools", "tool_calls",
    "functionDeclarations", "tool_choice",
))  # fmt: skip
# In these the user chooses the keys too, and numbers are content.
_FREE_FORM = frozenset(("args", "arguments", "input", "output", "metadata", "default", "const", "variables"))
_NUMBERS_OF_CONTENT = ("logprob", "logProbability", "token_id", "tokenId", "numberValue", "default", "const")
_KEPT_HEADERS = ("content-type", "retry-after", "x-should-retry")
_JSON_TEXT = ("arguments", "partial_json")
_is_word = re.compile(r"[\w.:/@+|=-]{0,200}").fullmatch
_is_tool_type = re.compile("tool|call|function").search
_MARKUP_OR_CHARACTER = re.compile(r"(</?(?:think|thinking|thought|reasoning)>)|\S")
_JSON_TOKEN = re.compile(r'"((?:[^"\\]|\\.?)*+)("?)|(-?\d[\d.]*+)([eE][+-]?\d+)?|([^\s"{}\[\],:]+)', re.S)
_DATA_LINE = re.compile(r"((?:data|error): ?)(.*)", re.S)
_FIELD = re.compile(r"(?:(?:event|id|retry)?:)?")
_PLAIN_LINE = re.compile(r"\s*|event: ?[\w.-]{0,80}\s*|data: ?\[DONE\]\s*").fullmatch

_Slot = tuple[Any, Any]  # A container, and the key or index of a string in it.


def scrubbed(answer: Imported) -> Imported:
    recording = read_recording([answer.recording])
    body = b"".join(recording.body)
    body = _scrub_json(body, answer.status) if recording.whole else _scrub_stream(body)
    headers = {name: value for name, value in answer.headers.items() if name.startswith(_KEPT_HEADERS)}
    return answer._replace(body=body, headers=headers, request=answer.request and _scrub_json(answer.request))


def _scrub_stream(stream: bytes) -> bytes:
    """`stream` is SSE with one data line an event, as `read_recording` gives it."""
    scrubber = _Scrubber()
    lines: list[tuple[str, Any]] = []
    for line in stream.decode(errors="replace").split("\n"):
        data = _DATA_LINE.match(line)
        if _PLAIN_LINE(line):
            lines.append((line, None))
        elif data and (value := scrubber.add(data[2])) is not None:
            lines.append((data[1], value))
        elif data:
            lines.append((data[1] + _masked_json(data[2]), None))
        else:
            rest = _FIELD.sub("", line, 1)
            lines.append((line.removesuffix(rest) + _masked_json(rest), None))
    scrubber.mask_deltas()
    return "\n".join(start + (_dumped(value) if value is not None else "") for start, value in lines).encode()


def _scrub_json(body: bytes, status: int = 200) -> bytes:
    """A request, a whole answer or an HTTP error."""
    scrubber, text = _Scrubber(), body.decode(errors="replace")
    value = scrubber.add(text, status)
    scrubber.mask_deltas()
    if value is not None:
        return _dumped(value).encode()
    start = "<" if text.lstrip().startswith("<") else ""  # By this a reader knows an HTML page.
    return (start + _masked_json(text.lstrip().removeprefix(start))).encode()


class _Scrubber:
    """Masks JSON values in place. The deltas of one text or call are masked as one string."""

    def __init__(self) -> None:
        self._deltas: dict[tuple[bool, str], list[_Slot]] = defaultdict(list)
        self._keys: dict[str, str] = {}

    def add(self, text: str, status: int = 200) -> Any:
        """The value of that JSON, or None if it is no object or array."""
        try:
            value = json.loads(text, strict=False)
            if not isinstance(value, dict | list):
                return None
            first = value[0] if value and isinstance(value, list) else value
            error = _error_in(first, status) if isinstance(first, dict) else None
            code = read_error(error, None if status == 200 else status).code if error else None
            self._walk(value, "", "", False)
        except (ValueError, RecursionError):
            return None
        if error and code != read_error(error, None if status == 200 else status).code:
            error["code"] = code  # Only the message had told it.
        return value

    def mask_deltas(self) -> None:
        for (is_json, _), slots in self._deltas.items():
            pieces = [owner[key] for owner, key in slots]
            whole = (_masked_json if is_json else _masked)("".join(pieces))
            for (owner, key), piece, end in zip(slots, pieces, accumulate(map(len, pieces)), strict=True):
                owner[key] = whole[end - len(piece) : end]

    def _walk(self, owner: Any, field: str, place: str, is_free: bool) -> None:
        """`field` is the key that `owner` stands under, and `place` tells one run of deltas from another."""
        is_object = isinstance(owner, dict)
        if is_object:
            place += f"/{owner.get('index', owner.get('output_index', ''))}"
            is_free |= field == "top_logprobs" and "token" not in owner  # Here the tokens are the keys.
            if is_free:
                renamed = {self._masked_key(key): value for key, value in owner.items()}
                owner.clear()
                owner.update(renamed)
        for key, value in list(owner.items() if is_object else enumerate(owner)):
            name = str(key) if is_object else field
            if isinstance(value, dict | list):
                is_data = (
                    is_object and isinstance(value, dict) and name in _FREE_FORM and field != "properties"
                )
                is_data |= (field, name) == ("functionResponse", "response")
                self._walk(value, name, f"{place}/{name}", is_free or is_data)
            elif isinstance(value, str):
                self._string(owner, key, name, field, place, is_free)
            elif type(value) in (int, float) and (is_free or not is_object or name in _NUMBERS_OF_CONTENT):
                owner[key] = type(value)(0)  # A list of numbers is a token's bytes, or tokens' ids.

    def _masked_key(self, key: str) -> str:
        return self._keys.setdefault(key, f"x{len(self._keys) + 1}")

    def _string(self, owner: Any, key: Any, name: str, field: str, place: str, is_free: bool) -> None:
        text = owner[key]
        kind = str(owner.get("type")) if isinstance(owner, dict) else ""
        is_tool = name == "name" and (field in _TOOL_FIELDS or _is_tool_type(kind))
        if not is_free and (name in _STRUCTURE or is_tool) and _is_word(text):
            return
        is_json = name in _JSON_TEXT or "arguments" in kind
        if name == "jsonPath":  # Gemini names each piece of the arguments so.
            owner[key] = re.sub(r"""(?!\d+\])[^$.\[\]'"]+""", lambda found: self._masked_key(found[0]), text)
        elif name == "delta" or "/delta" in place or "/parts" in place:
            self._deltas[is_json, f"{place}/{name}/{kind}"].append((owner, key))
        else:
            owner[key] = (_masked_json if is_json else _masked)(text)


def _error_in(body: dict[str, Any], status: int) -> Any:
    response = body.get("response")
    error = body.get("error") or (response.get("error") if isinstance(response, dict) else None)
    if isinstance(error, dict):
        return error
    return body if error or status != 200 or body.get("type") == "error" else None


def _masked(text: str) -> str:
    """A text that opens like JSON may have been asked for as JSON, where an unclosed one is a cut."""
    if text.lstrip().startswith(("{", "[")):
        return _masked_json(text)
    return _MARKUP_OR_CHARACTER.sub(lambda found: found[1] or "x", text)


def _masked_json(text: str) -> str:
    """Of JSON that may be cut or invalid, only the punctuation and the three literals stay."""

    def mask(token: re.Match[str]) -> str:
        string, closing, number, exponent, word = token.groups()
        if string is not None:
            return f'"{"x" * len(string)}{closing}'
        if number:
            return re.sub(r"\d", "1", number) + re.sub(r"\d", "0", exponent or "")
        return word if word in ("true", "false", "null") else "x" * len(word)

    return _JSON_TOKEN.sub(mask, text)


def _dumped(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
