"""What an upstream says that no reader knows, on its way to a client of the same dialect.

None of it may take a call past the gate. So whatever looks like a call, or is sent about one, waits until the
answer has completed, and is dropped if it does not.
"""

import re
from collections.abc import Callable, Container, Set
from functools import partial
from typing import Any

from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.machine.output import Item
from streamfsm.machine.response import Response

_CALL_LIKE = re.compile(rb'"(?:call_id|tool_calls?|function_?[cC]all|arguments|partial_json)":|"tool_use"')
_EVENT_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
# These never mirror the answer, so they pass even where its text is rewritten.
_HARMLESS = frozenset(
    (
        *("id", "created", "created_at", "responseId", "createTime", "service_tier", "system_fingerprint"),
        *("store", "background", "previous_response_id", "conversation", "container", "context_management"),
        *(
            "stop_reason",
            "stop_details",
            "finishReason",
            "finishMessage",
            "continuationToken",
            "safetyRatings",
        ),
        *("groundingMetadata", "citationMetadata", "urlContextMetadata", "caller", "async"),
    )
)
_NOTHING: tuple[Any, ...] = (None, "", [], {})


class Extras:
    """One attempt's unknown fields and events.

    Where filters or a join change the answer, what may mirror the original is dropped.
    """

    def __init__(self, response: Response, is_filtered: bool, is_joined: bool) -> None:
        self._response = response
        self._output = response.output
        self.is_joined = is_joined
        self.is_rewritten = is_filtered or is_joined
        self.harmless: Set[str] = _HARMLESS  # A reader adds its dialect's echo of the request.
        self.usage: Json = {}  # As the upstream wrote it.
        self.reasoning_field = ""  # The upstream's spelling, in a dialect that has several.
        self._held: list[Callable[[], object]] = []
        # Fields for the next event of a name: at its top level (1), or in the object that it ends with (2).
        self._for_events: dict[tuple[str, int], Json] = {}

    def unknown(self, source: Any, known: Container[str]) -> Json:
        """The fields of an object that are to pass."""
        if type(source) is not dict:
            return {}
        fields = {key: value for key, value in source.items() if key not in known and value is not None}
        if not self.is_rewritten:
            return fields
        if any(key not in self.harmless and value not in _NOTHING for key, value in fields.items()):
            self._output.dropped("$", "Unknown fields of an answer that is rewritten")
        return {key: value for key, value in fields.items() if key in self.harmless}

    def keep(self, target: Json, source: Any, known: Container[str] = ()) -> bool:
        """Add an object's unknown fields to those that a writer will use. Returns whether any was new."""
        news = [{key: new} for key, new in self.unknown(source, known).items() if target.get(key) != new]
        for field in news:
            self.send(partial(target.update, field), field)
        return bool(news)

    def keep_for_call(self, call: Item, source: Any, known: Container[str], under: str = "") -> bool:
        """A call's own fields leave only with it. `under` is the key of the inner object that had them."""
        if fields := self.unknown(source, known):
            self._output.count_bytes(len(encode(fields)))
            call.extra = call.extra or {}
            (call.extra.setdefault(under, {}) if under else call.extra).update(fields)
        return bool(fields)

    def next_item(self) -> Json:
        """The fields, still to be filled, of the message or the reasoning that begins now."""
        fields: Json = {}
        self._response.next_extra = fields
        return fields

    def keep_usage(self, usage: Any) -> None:
        """A zero stands for "as before"."""
        for key, value in usage.items() if type(usage) is dict else ():
            if key not in self.usage or (value and value != self.usage[key]):
                self.send(partial(self.usage.update, {key: value}), {key: value})

    def for_event(self, name: str, fields: Json, is_of_call: bool, depth: int = 1) -> bool:
        """Give fields to the next event of this name that is written. Returns whether there are any."""
        if fields:
            self.send(partial(self._add_for_event, name, depth, fields), fields, is_of_call)
        return bool(fields)

    def event(self, event: Json, is_of_call: bool) -> None:
        """Write a whole event. It has a `type` only in a dialect that names its events."""
        if self.is_rewritten or not _EVENT_NAME.fullmatch(str(event.get("type", "chunk"))):
            self._output.dropped("$", "An unknown event")
        else:
            self.send(partial(self._write, event), event, is_of_call)

    def send(self, action: Callable[[], object], value: Any, is_of_call: bool = False) -> None:
        """Do what gives the client this value: now, or once the answer has completed."""
        text = encode(value)
        self._output.count_bytes(len(text))
        if is_of_call or _CALL_LIKE.search(text):
            self._held.append(action)
        else:
            action()

    def release(self) -> None:
        """The gate has let the answer complete."""
        held, self._held = self._held, []
        for action in held:
            action()

    def splice(self, start: int) -> None:
        """Put waiting fields into the events that have been written since the writer had `start` pieces."""
        out = self._response.writer.out
        # An inner object is its event's last only until the event's own fields are put after it.
        for name, depth in sorted(self._for_events, reverse=True):
            head, is_inside = f"event: {name}\n".encode(), False
            for number in range(start, len(out)):
                piece = out[number]
                begin = 0 if is_inside else piece.find(head)
                is_inside = begin >= 0
                if is_inside and (end := piece.find(b"\n\n", begin)) >= 0:
                    if not piece.endswith(b"}" * depth, 0, end):  # Our event has no such inner object.
                        break
                    fields = encode(self._for_events.pop((name, depth)))[1:-1]
                    out[number] = b"%b,%b%b" % (piece[: end - depth], fields, piece[end - depth :])
                    break

    def close(self, start: int) -> None:
        self.splice(start)
        if self._held or self._for_events:
            self._output.dropped("$", "Unknown fields or events that had no place, or may hold a call,")

    def _add_for_event(self, name: str, depth: int, fields: Json) -> None:
        self._for_events.setdefault((name, depth), {}).update(fields)

    def _write(self, event: Json) -> None:
        self._response.begin(None)
        self._response.writer.event(event)
