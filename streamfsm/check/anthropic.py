"""The rules of an Anthropic Messages stream."""

import json
from dataclasses import dataclass, field
from typing import ClassVar

from streamfsm.check.arguments import values
from streamfsm.check.base import Checker, show
from streamfsm.check.frames import Json

#: For each kind of delta: how its block's type ends, and the delta's string field.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
# After `pause_turn` the client has to send the turn back, so that is no finished answer either.
_CUT_SHORT = (
    "max_tokens",
    "refusal",
    "model_context_window_exceeded",
    "pause_turn",
    "compaction",
    "server_timeout",
)


@dataclass
class Block:
    """A content block, as far as the stream has shown it."""

    type: str
    name: str
    given: str | None = None  # the input in its start, which holds unless deltas follow
    arguments: list[str] = field(default_factory=list)


class AnthropicChecker(Checker):
    """The rules of a Messages stream."""

    EFFECTS: ClassVar = {
        "json": "The anthropic SDK raises on an event that it can't parse.",
        "event-name": "The anthropic SDK dispatches on `event:`, and skips an event without it.",
        "field": "The anthropic SDK raises, or builds a message with the field missing.",
        "start": "The anthropic SDK raises.",
        "order": "The anthropic SDK raises; Claude Code asks again without streaming.",
        "unclosed": "Claude Code discards a block that was never stopped.",
        "no-ending": "The anthropic SDK returns the partial message with no error; Claude Code may keep it.",
        "masked-ending": "Claude Code and the anthropic SDK take the answer for a whole one.",
        "ending": "The client has no cause to show or to act on.",
        "after-ending": "A client that reads on adds to a message that has ended.",
        "half-call": "The anthropic SDK makes a partial input of it; Claude Code keeps it in its history.",
        "early-call": "Claude Code runs a stopped `tool_use` block even if an error follows.",
        "call-id": "The client's results can't be matched to their calls.",
        "usage": "The anthropic SDK's stream helper raises.",
    }

    def __init__(self) -> None:
        super().__init__()
        self.started = False
        self.block_count = 0
        self.open: dict[int, Block] = {}
        self.stop_reason = ""

    @staticmethod
    def recognises(event: Json) -> bool:
        kind = event.get("type")
        return isinstance(kind, str) and kind.startswith(("message_", "content_block_"))

    def on_event(self, event: Json, name: str | None) -> None:
        kind = self.need(event, "type", str)
        if name != kind:
            self.fault("event-name", f"`event:` says {show(name)} and `type` says {show(kind)}")
        if kind == "ping":
            return
        if self.ended_at is not None:
            return self.fault("after-ending", f"{show(kind)} follows the ending")
        if kind != "error" and self.started == (kind == "message_start"):
            self.fault("start", "`message_start` must come first, and once")
        self.started = True
        if kind.startswith("content_block_"):
            self.on_block_event(kind, self.need(event, "index", int), event)
        elif kind == "message_start":
            message = self.need(event, "message", dict)
            self.need(message, "id", str)
            self.objects(message, "content")
            self.need_counts(self.need(message, "usage", dict, "usage"), "input_tokens", "output_tokens")
        elif kind == "message_delta":
            delta = self.need(event, "delta", dict)
            self.stop_reason = self.optional(delta, "stop_reason", str) or self.stop_reason
            if delta.get("stop_reason") == "stop_sequence":
                self.need(delta, "stop_sequence", str)
            self.need_counts(self.need(event, "usage", dict, "usage"), "output_tokens")
            self.succeeded = self.stop_reason not in ("", *_CUT_SHORT)
        elif kind == "message_stop":
            self.on_message_stop()
        elif kind == "error":
            self.end(succeeded=False)
            error = self.need(event, "error", dict, "ending")
            self.need(error, "type", str, "ending")
            self.need(error, "message", str, "ending")

    def on_block_event(self, kind: str, index: int, event: Json) -> None:
        if self.stop_reason:
            self.fault("order", f"{show(kind)} follows the stop reason")
        if kind == "content_block_start":
            self.on_block_start(index, self.need(event, "content_block", dict))
        elif index not in self.open:
            self.fault("order", f"{show(kind)} is for block {show(index)}, which is not open")
        elif kind == "content_block_delta":
            self.on_delta(self.open[index], self.need(event, "delta", dict))
        elif kind == "content_block_stop" and (block := self.open.pop(index)).type == "tool_use":
            self.release_call(block.name, "".join(block.arguments) or block.given)

    def on_block_start(self, index: int, start: Json) -> None:
        if index != self.block_count:
            self.fault("order", f"a new block has the index {show(index)}, not {self.block_count}")
        self.block_count += 1
        kind, name = self.need(start, "type", str), ""
        given = None
        if kind == "tool_use":
            name = self.need(start, "name", str)
            self.claim_call_id(self.need(start, "id", str))
            given = json.dumps(self.need(start, "input", dict))
        elif kind == "text":
            self.said.append(self.need(start, "text", str))
        elif kind == "thinking":
            self.need(start, "thinking", str)
        self.open[index] = Block(kind, name, given)

    def on_delta(self, block: Block, delta: Json) -> None:
        kind = self.need(delta, "type", str)
        if kind not in _DELTAS:
            return
        block_type, key = _DELTAS[kind]
        text = self.need(delta, key, str)
        if not block.type.endswith(block_type):
            self.fault("order", f"`{kind}` is for a block of type {show(block.type)}")
        elif block.type == "tool_use":
            block.arguments.append(text)
        elif block.type == "text":
            self.said.append(text)

    def is_confirmed(self) -> bool:
        unclosed = ["".join(block.arguments) for block in self.open.values() if block.type == "tool_use"]
        arguments = unclosed + [each for _, each in self.calls]
        return self.succeeded and (bool(self.stop_reason) or all(map(values, arguments)))

    def on_message_stop(self) -> None:
        self.end(succeeded=self.stop_reason not in _CUT_SHORT)
        if not self.stop_reason:
            self.fault("masked-ending", "`message_stop` comes with no stop reason")
        for index, block in self.open.items():
            # Leaving a cut call open is the only way to keep a client from running it.
            if self.succeeded or not block.type.endswith("tool_use"):
                self.fault("unclosed", f"block {show(index)} is still open")
