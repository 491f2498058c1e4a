"""The fields and events of a Responses stream that the reader does not know, for a Responses client."""

from typing import TYPE_CHECKING, Any

import msgspec

from streamfsm.core.jsontext import Json
from streamfsm.dialects.responses.events import OutputItem, OutputPart, ResponsesEvent
from streamfsm.dialects.responses.names import PART, PROGRESS, SETTINGS
from streamfsm.dialects.responses.seen_items import Seen, SeenItems
from streamfsm.machine.attempt import Attempt

if TYPE_CHECKING:
    from streamfsm.machine.extras import Extras

_TEXTS = ("output_text", "refusal", "reasoning_summary_text", "reasoning_text", "reasoning")
_ARGUMENTS = ("function_call_arguments", "custom_tool_call_input")
_WHOLES = ("output_item", "content_part", "reasoning_summary_part", "reasoning_part")
KNOWN_EVENTS = frozenset(
    (
        *(f"response.{name}.{step}" for name in (*_TEXTS, *_ARGUMENTS) for step in ("delta", "done")),
        *(f"response.{name}.{step}" for name in _WHOLES for step in ("added", "done")),
        *(
            f"response.{name}"
            for name in ("created", "queued", "in_progress", "completed", "incomplete", "failed")
        ),
        *("response.output_text.annotation.added", "keepalive", "ping"),
    )
)
_EVENT = frozenset(
    (
        *ResponsesEvent.__struct_fields__,
        *(
            "sequence_number",
            "content_index",
            "annotation_index",
            "text",
            "refusal",
            "name",
            "part",
            "obfuscation",
        ),
    )
)
_ITEM = frozenset(("role", *OutputItem.__struct_fields__))
_PART = ("type", *OutputPart.__struct_fields__)
_RESPONSE = ("object", "status", "model", "error", "incomplete_details", "output", "usage")
_STATE = ("id", "store", "background", "previous_response_id", "conversation")
_READ_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_TOOLS = ("tools", "tool_choice")


class UnknownFields:
    """Hands what a Responses stream has beyond the reader's fields to the attempt's `Extras`."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._extras: Extras = attempt.output.extras
        self._extras.harmless |= {*SETTINGS, "completed_at"}
        # The upstream's echo of the tools is wrong for the client where they were renamed.
        self._ours = (
            _RESPONSE + (() if attempt.passes_ids else _STATE) + (_TOOLS if attempt.context.tools else ())
        )

    def read_event(self, event: ResponsesEvent, payload: bytes, items: SeenItems) -> bool:
        """Returns whether an event of a known type has unknown fields."""
        if event.type not in KNOWN_EVENTS or not event.type.startswith("response."):
            return False
        extras, fields = self._extras, msgspec.json.decode(payload)
        self.read_response(fields.get("response"))
        is_of_call = not event.response and bool(self._attempt.calls or "call_id" in (event.item or ()))
        name = event.type.replace(".reasoning_text.", ".reasoning_summary_text.")
        in_part = extras.unknown(fields.get("part"), _PART) if name.endswith("part.added") else {}
        extras.for_event(name, in_part, is_of_call, 2)
        if name.endswith("part.done") and (seen := items.for_event(event, "message")):
            self._keep_parts(seen, [fields.get("part")])
        return extras.for_event(name, extras.unknown(fields, _EVENT), is_of_call)

    def read_response(self, response: Any) -> None:
        if self._extras.keep(self._attempt.output.envelope, response, self._ours):
            self._attempt.renamed()

    def pass_event(self, payload: bytes, seen: Seen | None) -> None:
        event, extras = msgspec.json.decode(payload), self._extras
        if seen and not seen.done and (seen.hosted or seen.call) and seen.type not in _READ_CALLS:
            if not extras.is_rewritten:
                self._attempt.count_bytes(len(payload))
                seen.events = seen.events or []
                seen.events.append(event)
        else:
            extras.event({"type": ""} | event, bool(self._attempt.calls))

    def open_item(self, seen: Seen, fields: Json) -> None:
        if not (seen.hosted or seen.call):
            seen.extra = self._extras.next_item()
        self.read_item(seen, fields)

    def read_item(self, seen: Seen, fields: Json) -> Json:
        """Returns the fields, for an item that is sent whole, with the events that were about it."""
        if seen.call and seen.type in _READ_CALLS:
            self._extras.keep_for_call(seen.call.item, fields, _ITEM)
        elif seen.extra is not None:
            self._extras.keep(seen.extra, fields, _ITEM)
            if seen.type == "reasoning" and fields.get("content"):  # We write its text as a summary.
                self._extras.keep(seen.extra, {"content": fields["content"]})
            self._keep_parts(seen, fields.get("summary") or fields.get("content"))
        return fields | {PROGRESS: seen.events} if seen.events else fields

    def _keep_parts(self, seen: Seen, parts: Any) -> None:
        for part in parts or ():
            if seen.extra is not None and self._extras.unknown(part, _PART):
                self._extras.keep(seen.extra.setdefault(PART, {}), part, _PART)
