"""Events that a program has printed: JSON values in a row or an array, and log lines that wrap them."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from streamfsm.testing.captures.capture import Capture
from streamfsm.testing.recordings import is_event, is_whole_answer

_DONE = "[DONE]"
_DEEPEST_WRAPPER = 4
_MOST_STARTS = 8  # A line's own prefix may have braces too. Only so many are tried, to keep the cost linear.
_OPENERS = ("message_start", "response.created")
_decode = json.JSONDecoder(strict=False).raw_decode
_skip_separators = re.compile(r"(?:[\s,\]]|\[(?!DONE))*+").match
_LINE_END = re.compile(r"[\r\n]")
_PYTHON_STRING = re.compile(r"""\bb?(['"])(?:data|event):""")
_EVENT_START = re.compile(r'data: ?\{|"(?:choices|candidates|delta)"\s*:')


class _Event(NamedTuple):
    """One event's data. It has no `value` if it is the end marker or is damaged."""

    data: str
    value: dict[str, Any] = {}  # noqa: RUF012 (it is never changed)


def from_log(text: str) -> list[Capture]:
    """One capture for each answer. A damaged event is kept, since without it the answer would look whole."""
    events = list(_in_text(text, 0))
    counts = Counter(map(_answer_id, events))
    answers: list[list[_Event]] = []
    by_id: dict[str, list[_Event]] = {}
    current: list[_Event] | None = None
    for event in events:
        # Answers may be interleaved. An id that comes only once names none: some providers number chunks.
        answer_id = _answer_id(event)
        is_named, is_whole = bool(answer_id) and counts[answer_id] > 1, is_whole_answer(event.value)
        if is_named and answer_id in by_id:
            current = by_id[answer_id]
        elif (
            current is None
            or is_whole
            or event.value.get("type") in _OPENERS
            # Groq changes the id within an answer, but gives the role only at its start.
            or (is_named and by_id and (_has_role(event) or not any(map(_has_role, current[:3]))))
        ):
            answers.append(current := [])
        if is_named:
            by_id[answer_id] = current
        current.append(event)
        if is_whole or event.data == _DONE:
            current = None
            by_id.pop(answer_id, None)
    # What some gateways send after the end marker, such as the cost, is no answer.
    said = (
        each for each in answers if any(event.value and event.value.get("choices") != [] for event in each)
    )
    return [Capture(_body(answer)) for answer in said]


def _has_role(event: _Event) -> bool:
    return '"role":"' in event.data


def _answer_id(event: _Event) -> str:
    found = event.value.get("id") if "choices" in event.value else event.value.get("responseId")
    return found if isinstance(found, str) else ""


def _body(answer: list[_Event]) -> bytes:
    if len(answer) == 1 and is_whole_answer(answer[0].value):
        return answer[0].data.encode(errors="backslashreplace")
    frames = []
    for data, value in answer:
        kind = value.get("type")
        name = f"event: {kind}\n" if isinstance(kind, str) and kind.isprintable() else ""
        frames.append(f"{name}data: {_LINE_END.sub(' ', data)}\n\n")
    return "".join(frames).encode(errors="backslashreplace")


def _in_text(text: str, depth: int) -> Iterator[_Event]:
    """JSON values for as long as there are any, whatever lines they span, and then line by line."""
    at = 0
    with suppress(ValueError, RecursionError):
        while (at := _skip_separators(text, at).end()) < len(text) and text[at] in '{"':  # type: ignore[union-attr]
            value, at = _decode(text, at)
            yield from _in_value(value, depth)
    if text[at : at + 2] in ("{\n", "{\r"):  # A pretty-printed event is cut or damaged.
        yield _Event(text[at:])
    else:
        for line in _LINE_END.split(text[at:]):
            yield from _in_line(line, depth)


def _in_line(line: str, depth: int) -> Iterator[_Event]:
    if (quoted := _PYTHON_STRING.search(line)) and (inner := _python_string(line, quoted)) is not None:
        yield from _in_text(inner, depth + 1) if depth < _DEEPEST_WRAPPER else ()
        return
    start = -1
    for _ in range(_MOST_STARTS):
        if (start := line.find("{", start + 1)) < 0:
            break
        try:
            value, end = _decode(line, start)
        except (ValueError, RecursionError):
            continue
        if events := list(_in_value(value, depth)):
            yield from events
            return
        if line[:start].rstrip().endswith("data:") and not depth:
            yield _Event(line[start:end])  # It is of a kind that we do not know.
            return
        start = end - 1
    if _EVENT_START.search(line):
        yield _Event(line[line.find("{") :])
    elif line.rstrip(" \t'\"").endswith(_DONE) and (line.strip() == _DONE or "data:" in line):
        yield _Event(_DONE)


def _python_string(line: str, opening: re.Match[str]) -> str | None:
    """The text of what `repr` has written there."""
    literal = line[opening.start() : line.rfind(opening[1]) + 1]
    with (
        suppress(ValueError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        value = ast.literal_eval(literal)
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return None


def _in_value(value: Any, depth: int) -> Iterator[_Event]:
    """The value itself if it is an event, or else the events in the fields that wrap them."""
    if is_event(value):
        yield _Event(json.dumps(value, ensure_ascii=False, separators=(",", ":")), value)
    elif depth < _DEEPEST_WRAPPER and isinstance(value, str):
        yield from _in_text(value, depth + 1)
    elif depth < _DEEPEST_WRAPPER and isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _in_value(inner, depth + 1)
