"""Anthropic's Messages events into the machine's inputs."""

from typing import Any

import msgspec
from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import arguments_text
from streamfsm.core.opaque import Opaque
from streamfsm.fastpath import Shape
from streamfsm.machine.answer import CLEAN, FILTERED, ITEM_COST, LENGTH, Item, Usage
from streamfsm.machine.reader import Reader, count
from streamfsm.machine.table import (
    ARGUMENTS,
    BOUNDARY,
    CALL,
    FINISH,
    OPAQUE,
    REASONING,
    SPEAKING,
    START,
    TEXT,
    THOUGHT,
    USAGE,
    Machine,
)

SHAPE = Shape(deltas=("text", "thinking", "partial_json"), spaced=True)

_STOPS = {
    "end_turn": CLEAN,
    "stop_sequence": CLEAN,
    "tool_use": CLEAN,
    "max_tokens": LENGTH,
    "model_context_window_exceeded": LENGTH,
    "refusal": FILTERED,
    "pause_turn": "pause_turn",  # a hosted tool's loop was suspended, and the answer with it
    "compaction": "pause_turn",
}


class _Block(Struct):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    citations: list[dict[str, Any]] | None = None


class _Delta(_Block):
    partial_json: str | None = None
    citation: dict[str, Any] | None = None
    stop_reason: str | None = None


class _Message(Struct):
    type: str = ""
    model: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Open(Struct):
    """A block between its start and its stop."""

    call: Item | None = None
    arguments: str = ""  # that its start held, in case none are streamed
    signature: bytearray = bytearray()
    citations: list[dict[str, Any]] = []
    first_character: int = 0


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_message = msgspec.json.Decoder(_Message).decode


class AnthropicReader(Reader):
    def __init__(self, machine: Machine, starts_in_think: bool) -> None:
        super().__init__(machine, starts_in_think)
        self._blocks: dict[int, _Open] = {}
        self._counts: dict[str, int] = {}
        self._characters = 0  # in the open message, which adjacent text blocks share

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":  # some gateways add it, cut or not
            return None
        event = _decode_event(payload)
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            return self._delta(event.index, event.delta)
        if kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._stop(event.index)
        elif kind == "message_start" and isinstance(event.message, _Message):
            self._message(event.message)
        elif kind == "message_delta":
            self._usage(event.usage)
            self._finish(event.delta.stop_reason if event.delta else None)
        elif kind == "message_stop":
            self._stop_all()
            self.done = True
        elif kind == "error" or event.error:
            raise self.upstream_error(payload)
        elif kind != "ping":
            self.unknown(payload)
        return None

    def absorb(self, text: str) -> bool:
        if self.machine.state is SPEAKING:
            self._characters += len(text)
        return super().absorb(text)

    def read_whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error or message.type == "error":
            raise self.upstream_error(body)
        if message.content is None:
            self.unknown(body)
        else:
            self._message(message)
            self.done = True

    def _message(self, message: _Message) -> None:
        self.answer.model = self.answer.model or message.model or ""
        self._usage(message.usage)
        self.machine.send(START)
        for index, block in enumerate(message.content or ()):
            self._start(index, block)
            self._stop(index)
        self._finish(message.stop_reason)

    def _start(self, index: int, block: _Block) -> None:
        machine = self.machine
        self._stop(index)
        opened = self._blocks[index] = _Open(signature=bytearray((block.signature or "").encode()))
        if block.input and block.type == "tool_use":
            opened.arguments = arguments_text(block.input)
        cited = msgspec.json.encode(block.citations) if block.citations else b""
        self.answer.charge(ITEM_COST + len(opened.signature) + len(opened.arguments) + len(cited))
        if block.type == "text":
            opened.first_character = self._characters if machine.state is SPEAKING else 0
            opened.citations += block.citations or ()
            self._text(block.text)
        elif block.type in ("thinking", "redacted_thinking"):
            if machine.state is REASONING:  # each block has a signature of its own
                machine.send(BOUNDARY)
            if block.thinking:
                machine.send(THOUGHT, block.thinking)
            if block.data:
                machine.send(OPAQUE, Opaque("anthropic", {"redacted": str(block.data)}))
        elif block.type != "tool_use":
            self.answer.dropped("content", f"A block of type {block.type[:40]!r}")
        elif block.name:
            opened.call = Item("call", tool=ToolRef(block.name), call_id=block.id or "")
            machine.send(CALL, opened.call)
        else:
            self.answer.nameless_calls += 1

    def _delta(self, index: int, delta: _Delta) -> str | None:
        opened = self._blocks.get(index)
        if opened is None:
            if delta.partial_json:
                raise self.out_of_order("arguments for a block that is not open")
            opened = self._blocks[index] = _Open()
            self.answer.charge(ITEM_COST)
        if delta.text:
            return self._text(delta.text)
        if delta.thinking:
            self.machine.send(THOUGHT, delta.thinking)
            return delta.thinking
        if delta.partial_json and opened.call:
            self.machine.send(ARGUMENTS, delta.partial_json, opened.call)
            return delta.partial_json if self.machine.current is opened.call else None
        if delta.signature:
            self.answer.charge(len(delta.signature))
            opened.signature += delta.signature.encode()
        elif delta.citation:
            self.answer.charge(len(msgspec.json.encode(delta.citation)))
            opened.citations.append(delta.citation)
        return None

    def _text(self, text: str | None) -> str | None:
        if text:
            self._characters = len(text) + (self._characters if self.machine.state is SPEAKING else 0)
            self.machine.send(TEXT, text)
        return text

    def _stop(self, index: int) -> None:
        opened = self._blocks.pop(index, None)
        if opened is None:
            return
        machine = self.machine
        if opened.signature:
            machine.send(OPAQUE, Opaque("anthropic", {"signature": opened.signature.decode()}))
        if opened.call and opened.arguments and not opened.call.content:
            machine.send(ARGUMENTS, opened.arguments, opened.call)
        for cited in opened.citations:
            self.cite(cited | {"start_index": opened.first_character, "end_index": self._characters})

    def _stop_all(self) -> None:
        for index in list(self._blocks):
            self._stop(index)

    def _finish(self, reason: str | None) -> None:
        if reason:
            self._stop_all()
            self.machine.send(FINISH, _STOPS.get(reason) or self.unknown_finish(reason))

    def _usage(self, usage: dict[str, Any] | None) -> None:
        if not usage:
            return
        details = usage.get("output_tokens_details")
        counts = self._counts
        for key in (
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
        ):
            counts[key] = count(usage.get(key)) or counts.get(key, 0)
        read, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        thinking = count(details.get("thinking_tokens")) if isinstance(details, dict) else 0
        if any(counts.values()):
            # Anthropic counts cached tokens outside input_tokens.
            total = Usage(
                counts["input_tokens"] + read + written, counts["output_tokens"], read, written, thinking
            )
            self.machine.send(USAGE, total)
