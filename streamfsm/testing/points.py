"""Places in a stream of any dialect, by count or by name."""

import re
from itertools import accumulate

_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_FILLED = rb'"\s*:\s*"[^"]'  # the rest of a key, and a string that is not empty
# What marks an event of each kind. A quote inside a string is escaped, so no text can match.
_MARKS = {
    "chat": {
        "reasoning": rb'"reasoning(?:_content)?' + _FILLED,
        "text": rb'"content' + _FILLED,
        "call": rb'"arguments' + _FILLED,
        "finish": rb'"finish_reason' + _FILLED,
    },
    "responses": {
        "reasoning": rb'"response\.reasoning\w*\.delta"',
        "text": rb'"response\.output_text\.delta"',
        "call": rb'"response\.(?:function_call_arguments|custom_tool_call_input)\.delta"',
        "finish": rb'"response\.(?:completed|incomplete|failed)"',
    },
    "anthropic": {
        "reasoning": rb'"thinking' + _FILLED,
        "text": rb'"text_delta"',
        "call": rb'"partial_json' + _FILLED,
        "finish": rb'"stop_reason' + _FILLED,
    },
    "gemini": {
        "call": rb'"functionCall"',
        "reasoning": rb'"thought"\s*:\s*true',
        "text": rb'"text' + _FILLED,
        "finish": rb'"finishReason' + _FILLED,
    },
}
POINTS = ("before-output", "in-reasoning", "in-text", "in-call", "in-frame", "before-finish", "before-end")


def split_events(stream: bytes) -> list[bytes]:
    """Each with its blank line. A comment that stands alone is one too."""
    return [event for event in _AFTER_EVENT.split(stream) if event]


def after_events(stream: bytes, count: int) -> int:
    """The offset after `count` events. Comments are not counted."""
    events = split_events(stream)
    ends = zip(events, accumulate(map(len, events)), strict=True)
    offsets = [0, *(end for event, end in ends if re.search(rb"(?m)^data:", event))]
    if count >= len(offsets):
        raise ValueError(f"cannot break after {count} events: the answer has only {len(offsets) - 1}")
    return offsets[count]


def named_point(stream: bytes, dialect: str, point: str) -> int:
    """The offset of one of POINTS."""
    events, marks = split_events(stream), _MARKS[dialect]
    starts = [0, *accumulate(map(len, events))]
    kinds = [next((kind for kind in marks if re.search(marks[kind], event)), None) for event in events]
    if point == "before-end":
        found = list(range(len(events)))
    elif point == "before-finish":
        found = [number for number, event in enumerate(events) if re.search(marks["finish"], event)]
    else:
        wanted = ("reasoning", "text", "call") if point in ("before-output", "in-frame") else (point[3:],)
        found = [number for number, kind in enumerate(kinds) if kind in wanted]
    if not found:
        raise ValueError(f"cannot break at {point!r}: the answer has no such place")
    number = found[0] if point in ("before-output", "before-finish") else found[-1]
    # Before the only delta of its kind, the stream would not yet be in that kind at all.
    is_torn = point == "in-frame" or (point.startswith("in-") and len(found) == 1)
    return starts[number] + (len(events[number]) // 2 if is_torn else 0)
