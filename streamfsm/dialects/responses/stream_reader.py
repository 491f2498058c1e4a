"""Responses events, reported to an attempt."""

from typing import Any

import msgspec

from streamfsm.core.context import ToolKind, ToolRef
from streamfsm.core.failure import TRUNCATED
from streamfsm.dialects.responses.events import (
    OutputItem,
    ResponseBody,
    ResponsesEvent,
    decode_event,
    decode_response,
    in_container,
    read_item,
)
from streamfsm.dialects.responses.seen_items import Seen, SeenItems, arguments_of
from streamfsm.dialects.responses.unknown_fields import KNOWN_EVENTS, UnknownFields
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.logprobs import encode_logprobs
from streamfsm.machine.outcome import Usage
from streamfsm.machine.output import ItemKind
from streamfsm.machine.reader import Reader, count
from streamfsm.wire.fastpath import Shape

SHAPE = Shape(deltas=("delta",), padding=("obfuscation", "sequence_number"), leading=True)

# What a delta event adds to, and the type of its item.
_DELTAS: dict[str, tuple[ItemKind, str]] = {
    "response.output_text.delta": ("text", "message"),
    "response.refusal.delta": ("refusal", "message"),
    "response.reasoning_summary_text.delta": ("reasoning", "reasoning"),
    "response.reasoning_text.delta": ("reasoning", "reasoning"),
    "response.reasoning.delta": ("reasoning", "reasoning"),
    "response.function_call_arguments.delta": ("call", "function_call"),
    "response.custom_tool_call_input.delta": ("call", "custom_tool_call"),
}
_ARGUMENTS_DONE = {
    "response.function_call_arguments.done": "function_call",
    "response.custom_tool_call_input.done": "custom_tool_call",
}
_CALLS: dict[str, ToolKind] = {
    "function_call": "function",
    "custom_tool_call": "custom",
    "tool_search_call": "search",
    "apply_patch_call": "builtin",
    "shell_call": "builtin",
    "local_shell_call": "builtin",
    "computer_call": "builtin",
    "mcp_approval_request": "builtin",
}
_CLIENT_TOOLS = ("function", "custom", "namespace", "tool_search")
_TERMINALS = ("response.completed", "response.incomplete", "response.failed")
_UNDER_WAY = ("queued", "in_progress")


class ResponsesReader(Reader):
    """Reads a Responses stream, or a whole response."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._items = SeenItems(attempt)
        self._unknown = UnknownFields(attempt) if attempt.same_dialect else None
        self._had_model = False
        self._has_begun = False
        self._in_reasoning = False
        self._message: Seen | None = None  # the last
        self._declared: set[str] | None = None  # the client's tools, if the upstream has hosted ones too

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":  # optional, and no substitute for a terminal event
            return None
        attempt, event = self.attempt, decode_event(payload)
        kind, index = event.type, event.output_index
        has_extras = self._unknown is not None and self._unknown.read_event(event, payload, self._items)
        if (adds := _DELTAS.get(kind)) and isinstance(event.delta, str):
            delta = self._delta(event, *adds)
            return None if has_extras else delta
        if kind == "response.output_item.added" and event.item:
            item = read_item(event.item)
            if not self._items.is_announced(index, item):
                self._add(index, item, event.item)
        elif kind == "response.output_item.done" and event.item:
            item = read_item(event.item)
            seen = self._items.for_item(index, item)
            self._finish_item(seen or self._add(index, item, event.item), item, event.item)
        elif kind in _ARGUMENTS_DONE:
            seen = self._items.for_event(event, _ARGUMENTS_DONE[kind])
            if seen and seen.call and seen.is_named:
                attempt.restate(seen.call, arguments_of(event))
        elif kind == "response.output_text.annotation.added":
            self._seen(event, "message").citations += 1
            self._cite(event.annotation)
        elif kind in _TERMINALS:
            self._end(event.response or ResponseBody(), kind.removeprefix("response."))
        elif kind == "error" or event.error:
            attempt.error(payload)
        elif event.response:
            if kind == "response.created":
                self._items = SeenItems(attempt)
                attempt.announce()
            self._start(event.response)
        elif kind not in KNOWN_EVENTS:
            self._read_stranger(event, payload)
        return None

    def read_whole(self, body: bytes) -> None:
        response = decode_response(body)
        if response.output is None and not response.error:
            self.attempt.unknown(body)
            return
        is_accepted = response.status in _UNDER_WAY and not response.output
        if is_accepted and self.attempt.passes_ids and self.attempt.context.echo.get("background"):
            # The provider has only taken the request. Its body passes as it is, since it holds no output.
            self.attempt.output.envelope = msgspec.json.decode(body)
            self.attempt.begin(response.model)
            self.attempt.end_marker()
        else:
            if self._unknown:
                self._unknown.read_response(msgspec.json.decode(body))
            self._end(response, "completed")

    def _read_stranger(self, event: ResponsesEvent, payload: bytes) -> None:
        """An event of a type that we do not know. Most tell how far a hosted tool has come."""
        seen = self._items.for_event(event, "")
        if self._unknown and self._has_begun:
            self._unknown.pass_event(payload, seen)
        elif not event.type.startswith("response."):
            self.attempt.unknown(payload)
        elif seen is None or not (seen.hosted or seen.call):  # Such an item has its own note.
            self.attempt.dropped("$", f"An event of type {event.type[:60]!r}")

    def _start(self, response: ResponseBody) -> None:
        if self._declared is None:
            tools = msgspec.json.decode(response.tools)
            tools = [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
            if any(tool.get("type") not in _CLIENT_TOOLS for tool in tools):
                self._declared = {str(tool.get("name")) for tool in tools}
        self.attempt.begin(None if self._had_model else response.model)
        self._had_model |= bool(response.model)
        self._has_begun = True

    def _seen(self, event: ResponsesEvent, kind: str) -> Seen:
        seen = self._items.for_event(event, kind)
        return seen or self._items.add(Seen(kind, event.output_index, event.item_id, announced=False))

    def _add(self, index: int | None, item: OutputItem, fields: dict[str, Any]) -> Seen:
        attempt = self.attempt
        seen = self._items.add(Seen(item.type, index, item.id, item.call_id))
        if item.type == "message":
            attempt.boundary(item.phase if item.phase in ("commentary", "final_answer") else None)
            attempt.item_id(item.id)
            self._message = seen
        elif item.type == "reasoning":
            if self._message.done if self._message else self._in_reasoning:  # An open message goes on.
                attempt.boundary()
            attempt.item_id(item.id)
        elif self._is_run_by_the_client(item, fields):
            seen.call = attempt.call()
        else:
            seen.hosted = True
            if item.type in _CALLS or not (item.type and attempt.same_dialect):
                self._drop(seen)
        if self._unknown:
            self._unknown.open_item(seen, fields)
        if seen.call:
            self._name(seen, item)
        self._in_reasoning = item.type == "reasoning"
        return seen

    def _name(self, seen: Seen, item: OutputItem) -> None:
        kind = _CALLS.get(seen.type, "builtin")
        name = {"search": "tool_search", "builtin": seen.type}.get(kind, item.name)
        if kind == "builtin" and not self.attempt.same_dialect:
            self._drop(seen)  # and a call without a name cannot pass for an answer
        elif name and seen.call:
            seen.name = item.name
            seen.is_named = True
            if item.id and self.attempt.passes_ids:
                seen.call.item.id = item.id
            self.attempt.name(seen.call, ToolRef(name, item.namespace, kind), item.call_id or "", True)

    def _drop(self, seen: Seen) -> None:
        if not (self.attempt.same_dialect and seen.type in ("shell_call", "tool_search_call")):
            seen.done = True
            self.attempt.dropped("output", f"An item of type {seen.type[:40]!r}")

    def _is_run_by_the_client(self, item: OutputItem, fields: dict[str, Any]) -> bool:
        if item.type not in _CALLS:  # a type that is new to us may still say who runs it
            runner = fields.get("execution")
            may_be_run = self.attempt.same_dialect and item.call_id and not item.type.endswith("_output")
            return bool(item.type) and (runner == "client" or bool(may_be_run and runner != "server"))
        if item.execution == "server" or in_container(fields):
            return False
        if _CALLS[item.type] != "custom" or self._declared is None:
            return True
        # xAI reports its own searches as calls of custom tools that the client never declared.
        names = [tool.name for tool in self.attempt.context.tools.values()]
        return (item.namespace or item.name) in self._declared or item.name in names

    def _delta(self, event: ResponsesEvent, kind: ItemKind, item_type: str) -> str | None:
        attempt, text, seen = self.attempt, event.delta, self._seen(event, item_type)
        if seen.hosted or not text:
            return None
        if kind == "call":
            if seen.call is None:
                attempt.out_of_order("arguments for a call that is not open")
            attempt.arguments(seen.call, text)
            return str(text)
        if kind == "reasoning":
            if seen.streamed not in ("", event.type):
                attempt.dropped("output", "A second form of the same reasoning")
                return None
            if event.summary_index != seen.summary_index and seen.streamed:
                attempt.append_text(kind, "\n\n")
            seen.summary_index = event.summary_index
        seen.streamed = event.type
        attempt.append_text(
            kind, text, encode_logprobs(event.logprobs) if event.logprobs and kind == "text" else b""
        )
        return None if event.logprobs else text

    def _finish_item(self, seen: Seen, item: OutputItem, fields: dict[str, Any]) -> None:
        """Report whatever of the item did not come as deltas."""
        attempt = self.attempt
        if seen.hosted and not seen.done and self._is_run_by_the_client(item, fields):  # said only now
            seen.hosted, seen.call = False, attempt.call()
        if self._unknown:
            fields = self._unknown.read_item(seen, fields)
        if seen.call:
            self._finish_call(seen, item, fields)
        if seen.done or seen.call:
            return
        seen.done = True
        parts = item.content or []
        if seen.hosted:
            attempt.hosted(fields, "output", f"An item of type {item.type[:40]!r}")
        elif item.type == "reasoning":
            text = "\n\n".join(part.text for part in item.summary or parts if part.text)
            if text and not seen.streamed:
                attempt.append_text("reasoning", text)
            if item.encrypted_content:
                attempt.opaque("responses", {"id": item.id, "encrypted_content": item.encrypted_content})
            elif attempt.passes_ids and not (text or seen.streamed):  # The provider looks it up by its id.
                attempt.item_id(None)
                attempt.hosted(fields, "output", "Reasoning")
        else:
            for part in () if seen.streamed else parts:
                if part.text:
                    attempt.append_text("text", part.text, encode_logprobs(part.logprobs))
                if part.refusal:
                    attempt.append_text("refusal", part.refusal)
            for annotation in [a for part in parts for a in part.annotations or ()][seen.citations :]:
                self._cite(annotation)

    def _finish_call(self, seen: Seen, item: OutputItem, fields: dict[str, Any]) -> None:
        attempt, call = self.attempt, seen.call
        assert call is not None
        if not seen.is_named:
            self._name(seen, item)
        if seen.is_named and _CALLS.get(seen.type, "builtin") != "builtin":
            attempt.restate(call, arguments_of(item))
        elif seen.is_named and not seen.done:
            call.item.call_id = item.call_id or ""  # the client sees this item, not the announced one
            attempt.arguments(call, msgspec.json.encode(fields).decode())
        seen.done = True
        if item.status in (None, "completed"):
            attempt.close(call)
        else:
            attempt.break_off(call)

    def _cite(self, annotation: Any) -> None:
        is_plain = isinstance(annotation, dict) and isinstance(annotation.get("url"), str)
        self.cite(annotation, None if is_plain or not isinstance(annotation, dict) else annotation)

    def _end(self, response: ResponseBody, event: str) -> None:
        attempt = self.attempt
        self._start(response)
        if usage := response.usage:
            self._usage(usage)
        if response.error or "failed" in (event, response.status):
            attempt.error({"error": response.error})
        output = response.output or []
        items = [read_item(fields) for fields in output]
        for seen, item, fields in zip(self._items.for_output(items), items, output, strict=True):
            self._finish_item(seen or self._add(None, item, fields), item, fields)
        if "incomplete" in (event, response.status):
            attempt.stop_short(str((response.incomplete_details or {}).get("reason") or "unknown"))
        elif response.status in ("completed", None) and self._items.has_open_text():
            attempt.left_open()
        elif response.status == "completed":
            attempt.finish_unexplained()
        elif response.status is not None:  # whatever the event is called, this answer is not whole
            attempt.stop_short(TRUNCATED)
        attempt.end_marker()

    def _usage(self, usage: dict[str, Any]) -> None:
        def detail(group: str, key: str) -> int:
            details = usage.get(group)
            return count(details.get(key)) if isinstance(details, dict) else 0

        total = Usage(
            count(usage.get("input_tokens")),
            count(usage.get("output_tokens")),
            detail("input_tokens_details", "cached_tokens"),
            detail("input_tokens_details", "cache_write_tokens"),
            detail("output_tokens_details", "reasoning_tokens"),
        )
        if total.total_tokens:
            self.attempt.usage(total)
            if self._unknown:
                self.attempt.output.extras.keep_usage(usage)
        if type(usage.get("cost")) in (int, float):
            self.attempt.cost(usage["cost"])
