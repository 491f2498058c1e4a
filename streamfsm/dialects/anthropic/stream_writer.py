"""The machine's items as Anthropic's Messages events.

Claude Code runs a `tool_use` block as soon as it is stopped, whatever follows. So those blocks stay open,
overlapping later ones, until a clean finish.
"""

import re
from typing import Any

from msgspec.json import encode

from streamfsm.core.jsontext import arguments_object
from streamfsm.core.opaque import encode_blob
from streamfsm.dialects.anthropic.errors import error_body
from streamfsm.machine.answer import FILTERED, LENGTH, Citation, Item, Outcome, Usage
from streamfsm.machine.writer import Writer, failure_of

_DELTA_HEAD = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:'
)
_DELTA_FIELDS = {
    "text": b'"text_delta","text"',
    "refusal": b'"text_delta","text"',
    "reasoning": b'"thinking_delta","thinking"',
    "call": b'"input_json_delta","partial_json"',
}
_STOP_REASONS = {LENGTH: "max_tokens", FILTERED: "refusal"}
_LOOKS_RANDOM = re.compile(r"(?=[A-Za-z]{0,7}[0-9])[A-Za-z0-9]{8}|[A-Za-z0-9]{20}")


class AnthropicWriter(Writer):
    def keeps_call_id(self, call_id: str) -> bool:
        # Claude Code mangles its history if an id returns in a later turn, as "call_0" will. With the
        # request at hand the machine sees to that; without it, only an id that looks random is safe.
        return bool(
            call_id if self.answer.context.used_call_ids is not None else _LOOKS_RANDOM.search(call_id)
        )

    def start(self) -> None:
        self._emit("message_start", message=self._message([], None))

    def keepalive(self) -> None:
        self._emit("ping")

    def open(self, item: Item) -> None:
        if item.kind == "refusal":
            self.answer.note("refusal", "refusal_as_text", "A refusal was sent as text.")
        block = _block(item) | ({"signature": ""} if item.kind == "reasoning" and not _redacted(item) else {})
        self._emit("content_block_start", index=item.index, content_block=block)

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        if logprobs:
            self.answer.dropped("logprobs", "Logprobs")
        if text:
            self.out.append(_DELTA_HEAD % (item.index, _DELTA_FIELDS[item.kind]) + encode(text) + b"}}\n\n")

    def delta_frame(self, item: Item) -> tuple[bytes, bytes, bytes] | None:
        return _DELTA_HEAD % (item.index, _DELTA_FIELDS[item.kind]), b'"', b'"}}\n\n'

    def cite(self, item: Item, citation: Citation) -> None:
        # Anthropic's own are signed, and it refuses a history that holds one that is not.
        self.answer.dropped("citations", "Citations")

    def close(self, item: Item) -> None:
        if item.opaque and not _redacted(item):
            delta = {"type": "signature_delta", "signature": _signature(item)}
            self._emit("content_block_delta", index=item.index, delta=delta)
        self._emit("content_block_stop", index=item.index)

    def end(self, outcome: Outcome) -> None:
        if failure := failure_of(outcome):
            self._emit("error", error=error_body(failure)["error"])
            return
        delta = {"stop_reason": self._stop_reason(outcome), "stop_sequence": None}
        self._emit("message_delta", delta=delta, usage=_usage(outcome.usage))
        self._emit("message_stop")

    def body(self, outcome: Outcome) -> dict[str, Any]:
        if failure := failure_of(outcome):
            return error_body(failure)
        items = [item for item in self.answer.items if item.kind != "call" or item.status == "completed"]
        return self._message([_block(item) for item in items], self._stop_reason(outcome))

    def _emit(self, kind: str, **fields: Any) -> None:
        self.out.append(b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields})))

    def _stop_reason(self, outcome: Outcome) -> str:
        return _STOP_REASONS.get(outcome.reason or "") or ("tool_use" if self.answer.calls else "end_turn")

    def _message(self, content: list[dict[str, Any]], stop_reason: str | None) -> dict[str, Any]:
        return {
            "id": f"msg_{self.answer.token}",
            "type": "message",
            "role": "assistant",
            "model": self.answer.model_name,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": _usage(self.answer.usage),
        }


def _block(item: Item) -> dict[str, Any]:
    if item.kind == "call":
        arguments = arguments_object(item.text)
        return {"type": "tool_use", "id": item.call_id, "name": item.tool.name, "input": arguments}
    if item.kind != "reasoning":
        return {"type": "text", "text": item.text}
    if data := _redacted(item):
        return {"type": "redacted_thinking", "data": data}
    return {"type": "thinking", "thinking": item.text, "signature": _signature(item)}


def _redacted(item: Item) -> Any:
    return item.opaque[0].data.get("redacted") if item.opaque and not item.content else None


def _signature(item: Item) -> str:
    if not item.opaque:
        return ""
    first = item.opaque[0]
    if first.dialect == "anthropic" and "signature" in first.data:
        return str(first.data["signature"])
    return encode_blob(item.opaque)


def _usage(usage: Usage | None) -> dict[str, int]:
    usage = usage or Usage()
    return {
        "input_tokens": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
    }
