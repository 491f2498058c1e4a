"""Responses events into the machine's inputs."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.context import ToolKind, ToolRef
from streamfsm.core.failure import TRUNCATED
from streamfsm.core.jsontext import arguments_object, arguments_text
from streamfsm.core.opaque import Opaque
from streamfsm.fastpath import Shape
from streamfsm.machine.answer import CLEAN, ITEM_COST, LENGTH, Item, Usage
from streamfsm.machine.custom_input import WRAPPER_CLOSE, WRAPPER_OPEN, wrap
from streamfsm.machine.logprobs import encode_logprobs
from streamfsm.machine.reader import Reader, count
from streamfsm.machine.table import (
    ARGUMENTS,
    BOUNDARY,
    CALL,
    FINISH,
    OPAQUE,
    REASONING,
    REFUSAL,
    START,
    TEXT,
    THOUGHT,
    USAGE,
    Input,
    Machine,
)

SHAPE = Shape(deltas=("delta",), padding=("obfuscation", "sequence_number"), leading=True)

_DELTAS = {
    "response.output_text.delta": TEXT,
    "response.refusal.delta": REFUSAL,
    "response.reasoning_summary_text.delta": THOUGHT,
    "response.reasoning_text.delta": THOUGHT,
    "response.reasoning.delta": THOUGHT,
    "response.function_call_arguments.delta": ARGUMENTS,
    "response.custom_tool_call_input.delta": ARGUMENTS,
}
_CALLS: dict[str, ToolKind] = {
    "function_call": "function",
    "custom_tool_call": "custom",
    "tool_search_call": "search",
}
_CLIENT_TOOLS = ("function", "custom", "namespace", "tool_search")
_TERMINALS = ("response.completed", "response.incomplete", "response.failed")


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    logprobs: Any = None


class _Item(Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    execution: str | None = None


class _Response(Struct):
    model: str | None = None
    status: str | None = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None
    output: list[_Item] | None = None
    usage: dict[str, Any] | None = None
    tools: Raw = Raw(b"null")


class _Event(Struct):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    logprobs: Any = None
    annotation: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


class _Seen(Struct):
    """An output item of the upstream."""

    call: Item | None = None
    wrapped: bool = False  # the call's input is free text
    hosted: bool = False
    streamed: str = ""  # the type of its delta events
    summary_index: int = 0
    citations: int = 0
    done: bool = False

    @property
    def is_open_call(self) -> bool:
        return self.call is not None and not self.done


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response).decode


class ResponsesReader(Reader):
    def __init__(self, machine: Machine, starts_in_think: bool) -> None:
        super().__init__(machine, starts_in_think)
        self._items: dict[int, _Seen] = {}
        self._lost_call = False  # an unfinished call's index was given to another item
        self._declared: set[str] | None = None  # the client's tools, if the upstream has hosted ones too

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":  # optional, and no substitute for a terminal event
            return None
        event = _decode_event(payload)
        kind, index = event.type, event.output_index
        if (input := _DELTAS.get(kind)) and isinstance(event.delta, str):
            return self._delta(input, event)
        if kind == "response.output_item.added" and event.item:
            self._add(index, event.item)
        elif kind == "response.output_item.done" and event.item:
            self._finish_item(index, event.item)
        elif kind == "response.output_text.annotation.added":
            self._seen(index).citations += 1
            self.cite(event.annotation)
        elif kind in _TERMINALS:
            self._end(event.response or _Response(), kind.removeprefix("response."))
        elif kind == "error" or event.error:
            raise self.upstream_error(payload)
        elif event.response:
            self._start(event.response)
        elif not kind.startswith("response.") and kind not in ("keepalive", "ping"):
            self.unknown(payload)
        return None

    def read_whole(self, body: bytes) -> None:
        response = _decode_response(body)
        if response.output is None and not response.error:
            self.unknown(body)
        else:
            self._end(response, "completed")

    def _start(self, response: _Response) -> None:
        if not self.answer.items:
            self.answer.model = self.answer.model or response.model or ""
            tools = msgspec.json.decode(response.tools)
            tools = [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
            if any(tool.get("type") not in _CLIENT_TOOLS for tool in tools):
                self._declared = {str(tool.get("name")) for tool in tools}
        self.machine.send(START)

    def _seen(self, index: int) -> _Seen:
        if index not in self._items:
            self.answer.charge(ITEM_COST)
            self._items[index] = _Seen()
        return self._items[index]

    def _add(self, index: int, item: _Item) -> _Seen:
        machine = self.machine
        if displaced := self._items.pop(index, None):
            self._lost_call |= displaced.is_open_call
        seen = self._seen(index)
        if item.type == "message":
            machine.send(BOUNDARY, item.phase if item.phase in ("commentary", "final_answer") else None)
        elif item.type == "reasoning":
            if machine.state is REASONING:
                machine.send(BOUNDARY)
        elif (tool := self._client_tool(item)) is None:
            seen.hosted = True
            self.answer.dropped("output", f"An item of type {item.type[:40]!r}")
        elif tool.name:
            seen.call, seen.wrapped = (
                Item("call", tool=tool, call_id=item.call_id or ""),
                tool.kind == "custom",
            )
            machine.send(CALL, seen.call)
            if seen.wrapped:
                machine.send(ARGUMENTS, WRAPPER_OPEN, seen.call)
        else:
            seen.hosted = True
            self.answer.nameless_calls += 1
        return seen

    def _client_tool(self, item: _Item) -> ToolRef | None:
        kind = _CALLS.get(item.type)
        if kind is None or item.execution == "server":
            return None
        name = item.name or ("tool_search" if kind == "search" else "")
        # xAI reports its own searches as calls of custom tools that the client never declared.
        undeclared = self._declared is not None and (item.namespace or name) not in self._declared
        if (
            kind == "custom"
            and undeclared
            and all(name != t.name for t in self.answer.context.tools.values())
        ):
            return None
        return ToolRef(name, item.namespace, kind)

    def _delta(self, input: Input, event: _Event) -> str | None:
        machine, text, seen = self.machine, event.delta, self._seen(event.output_index)
        if seen.hosted or not text:
            return None
        if input is ARGUMENTS:
            if seen.call is None or seen.done:
                raise self.out_of_order("arguments for a call that is not open")
            seen.streamed = event.type
            machine.send(ARGUMENTS, wrap(text) if seen.wrapped else text, seen.call)
            return None if seen.wrapped or machine.current is not seen.call else text
        if input is THOUGHT:
            if seen.streamed not in ("", event.type):
                self.answer.dropped("output", "A second form of the same reasoning")
                return None
            if event.summary_index != seen.summary_index and seen.streamed:
                machine.send(THOUGHT, "\n\n")
            seen.summary_index = event.summary_index
        seen.streamed = event.type
        logprobs = encode_logprobs(event.logprobs) if event.logprobs and input is TEXT else None
        machine.send(input, text, logprobs)
        return None if event.logprobs else text

    def _finish_item(self, index: int, item: _Item) -> None:
        """Send whatever of the item did not come as deltas."""
        machine = self.machine
        seen = self._items.get(index) or self._add(index, item)
        if seen.done or seen.hosted:
            return
        seen.done = True
        parts = item.content or []
        if seen.call:
            self._finish_call(seen, seen.call, item)
        elif item.type == "reasoning":
            text = "\n\n".join(part.text for part in item.summary or parts if part.text)
            if text and not seen.streamed:
                machine.send(THOUGHT, text)
            if item.encrypted_content:
                machine.send(
                    OPAQUE, Opaque("responses", {"id": item.id, "encrypted_content": item.encrypted_content})
                )
        else:
            for part in () if seen.streamed else parts:
                if part.text:
                    machine.send(TEXT, part.text, encode_logprobs(part.logprobs))
                if part.refusal:
                    machine.send(REFUSAL, part.refusal)
            for annotation in [a for part in parts for a in part.annotations or ()][seen.citations :]:
                self.cite(annotation)

    def _finish_call(self, seen: _Seen, call: Item, item: _Item) -> None:
        whole = item.input if seen.wrapped else item.arguments
        text = whole if isinstance(whole, str) else "" if whole is None else arguments_text(whole)
        data = (WRAPPER_OPEN + wrap(text) if seen.wrapped else text).encode()
        follows = data.startswith(call.content)
        rest = data[len(call.content) :].decode() if follows else ""
        if item.status == "incomplete" or item.type not in _CALLS:
            seen.done = False
        elif text and not follows and (seen.wrapped or arguments_object(text) != arguments_object(call.text)):
            raise self.out_of_order("a finished call whose arguments are not those that it streamed")
        elif seen.wrapped:
            rest += WRAPPER_CLOSE
        if rest:
            self.machine.send(ARGUMENTS, rest, call)

    def _end(self, response: _Response, verdict: str) -> None:
        self._start(response)
        if usage := response.usage:
            self._usage(usage)
        if response.error or "failed" in (verdict, response.status):
            raise self.upstream_error({"error": response.error})
        output = response.output or []
        # Where the final list leaves items out, its positions no longer match the events' indexes.
        if len(output) >= len(self._items):
            for index, item in enumerate(output):
                self._finish_item(index, item)
        stop = CLEAN
        if "incomplete" in (verdict, response.status):
            reason = str((response.incomplete_details or {}).get("reason") or "unknown")[:80]
            stop = {"max_tokens": LENGTH, "length": LENGTH, CLEAN: "unknown"}.get(reason, reason)
        elif (
            response.status not in (None, "completed")
            or self._lost_call
            or any(seen.is_open_call for seen in self._items.values())
        ):
            stop = TRUNCATED  # whatever the event is called, this answer is not whole
        self.machine.send(FINISH, stop)
        self.done = True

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
            self.machine.send(USAGE, total)
