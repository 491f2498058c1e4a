"""The machine's items as Anthropic's Messages events.

Claude Code runs a `tool_use` block as soon as it is stopped, whatever follows. So those blocks stay open,
overlapping later ones, until a clean finish, if they are streamed at all.

While a call is held, Claude Code needs more than pings: it shows the wait as a hang after about twelve
seconds, and gives up after about twelve minutes.
"""

import re
from typing import Any

from msgspec.json import decode, encode

from streamfsm.core.jsontext import arguments_object
from streamfsm.core.provider_state import encode_blob
from streamfsm.dialects.anthropic.api import error_body
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.output import FILTERED, LENGTH, PAUSED, Citation, Item, Output
from streamfsm.machine.reasons import meaning_of
from streamfsm.machine.writer import DeltaFrame, Writer, failure_of
from streamfsm.wire.fastpath import Template

_DELTA_HEAD = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:'
)
_BLOCK_START = Template(
    b'event: content_block_start\ndata: {"type":"content_block_start","index":%d,"content_block":%b}\n\n'
)
_BLOCK_STOP = Template(b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n')
_EMPTY_BLOCKS = {
    "text": b'{"type":"text","text":""}',
    "reasoning": b'{"type":"thinking","thinking":"","signature":""}',
}
_DELTA_FIELDS = {
    "text": b'"text_delta","text"',
    "refusal": b'"text_delta","text"',
    "reasoning": b'"thinking_delta","thinking"',
    "call": b'"input_json_delta","partial_json"',
}
_STOP_REASONS = {LENGTH: "max_tokens", FILTERED: "refusal"}
_LOOKS_RANDOM = re.compile(r"(?=[A-Za-z]{0,7}[0-9])[A-Za-z0-9]{8}|[A-Za-z0-9]{20}")


class AnthropicWriter(Writer):
    """Writes a Messages stream."""

    progress_seconds = 4.0

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._owes_start = False
        self._indexes: list[int] = []  # Each item's block. Blocks that only show progress lie between them.
        self._blocks = 0
        self._open_blocks = 0
        self._progress_index: int | None = None

    def keeps_call_id(self, call_id: str) -> bool:
        # Claude Code mangles its history if an id returns in a later turn, as "call_0" will. With the
        # request at hand the machine sees to that; without it, only an id that looks random is safe.
        return bool(
            call_id if self.output.context.used_call_ids is not None else _LOOKS_RANDOM.search(call_id)
        )

    def start(self) -> None:
        """Only `message_start` names the model, so it waits for a name, or for more than a ping."""
        self._owes_start = True
        if self.output.model_name():
            self.renamed()

    def renamed(self) -> None:
        if not self._owes_start:
            return
        self._owes_start = False
        # Claude Code shows the prompt's size while an agent runs, and most upstreams count it last.
        usage = self.output.usage or Usage(self.output.context.prompt_tokens)
        self._emit("message_start", message=self._message([], usage))

    def event(self, event: dict[str, Any]) -> None:
        self._emit(event["type"], **event)

    def keepalive(self) -> None:
        self._emit("ping")

    def progress(self, held_bytes: int) -> None:
        """An empty thinking block moves Claude Code's token counter. The request's reader removes it again.

        A client that did not ask for thinking gets an empty `message_delta`, which keeps it waiting too.
        """
        if self._open_blocks or not self.output.context.echo.get("thinking"):
            delta = {"stop_reason": None, "stop_sequence": None}
            return self._emit("message_delta", delta=delta, usage={"output_tokens": 0})
        if self._progress_index is None:
            self._progress_index, self._blocks = self._blocks, self._blocks + 1
            block = {"type": "thinking", "thinking": "", "signature": ""}
            self._emit("content_block_start", index=self._progress_index, content_block=block)
        thought = {"type": "thinking_delta", "thinking": "", "estimated_tokens": -(-held_bytes // 4)}
        self._emit("content_block_delta", index=self._progress_index, delta=thought)

    def open(self, item: Item) -> None:
        self.note_losses(item)
        self._end_progress()
        index = self._blocks
        self._indexes.append(index)
        self._blocks, self._open_blocks = index + 1, self._open_blocks + 1
        if not (item.extra or item.opaque or item.content or item.citations) and item.kind in _EMPTY_BLOCKS:
            self.renamed()
            return self.out.append(_BLOCK_START % (index, _EMPTY_BLOCKS[item.kind]))
        block = _block(item)
        arguments = block.get("input")
        if "input" in block and item.kind in ("call", "passthrough"):
            block["input"] = {}
        elif item.kind == "reasoning" and not _redacted(item):
            block["signature"] = ""
        self._emit("content_block_start", index=index, content_block=block)
        if arguments and item.kind == "passthrough":  # SDKs build it from deltas alone
            delta = {"type": "input_json_delta", "partial_json": encode(arguments).decode()}
            self._emit("content_block_delta", index=index, delta=delta)

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        if logprobs:
            self.output.dropped("logprobs", "Logprobs")
        if text:
            self.out.append(self._delta_head(item) + encode(text) + b"}}\n\n")

    def delta_frame(self, item: Item) -> DeltaFrame:
        return DeltaFrame(self._delta_head(item), b'"', b'"}}\n\n')

    def cite(self, item: Item, citation: Citation) -> None:
        if citation.raw_json:
            delta = {"type": "citations_delta", "citation": decode(citation.raw_json)}
            self._emit("content_block_delta", index=self._indexes[item.index], delta=delta)
        else:  # Anthropic's own are signed, and it refuses a history that holds one that is not
            self.output.dropped("citations", "Citations")

    def has_stop_reason(self, reason: str | None) -> bool:
        """Only an upstream of this dialect can take a paused turn back."""
        return super().has_stop_reason(reason) or (reason == PAUSED and "stop_reason" in self.output.details)

    def close(self, item: Item) -> None:
        if item.opaque and not _redacted(item):
            delta = {"type": "signature_delta", "signature": _signature(item)}
            self._emit("content_block_delta", index=self._indexes[item.index], delta=delta)
        self.out.append(_BLOCK_STOP % (self._indexes[item.index],))
        self._open_blocks -= 1

    def end(self, outcome: Outcome) -> None:
        if failure := failure_of(outcome):
            self._emit("error", error=error_body(failure)["error"])
            return
        self._end_progress()
        self._emit("message_delta", delta=self._stop(outcome), usage=self._usage(self.output.usage))
        self._emit("message_stop")

    def body(self, outcome: Outcome) -> dict[str, Any]:
        if failure := failure_of(outcome):
            return error_body(failure)
        items = [item for item in self.output.items if item.kind != "call" or item.status == "completed"]
        return self._message([_block(item) for item in items], self.output.usage) | self._stop(outcome)

    def _delta_head(self, item: Item) -> bytes:
        return _DELTA_HEAD % (self._indexes[item.index], _DELTA_FIELDS[item.kind])

    def _end_progress(self) -> None:
        if self._progress_index is not None:
            self._emit("content_block_stop", index=self._progress_index)
            self._progress_index = None

    def _emit(self, kind: str, /, **fields: Any) -> None:
        if kind != "ping":
            self.renamed()
        self.out.append(b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields})))

    def _stop(self, outcome: Outcome) -> dict[str, Any]:
        output = self.output
        stop = output.details
        if outcome.status != "completed":
            reason = _STOP_REASONS.get(outcome.reason or "", "pause_turn")
            is_own = stop.get("stop_reason") in (
                "compaction",
                "model_context_window_exceeded",
                "server_timeout",
            )
            return stop | {"stop_reason": stop["stop_reason"] if is_own else reason, "stop_sequence": None}
        matched = None if output.calls else output.stop_sequence
        reason = "tool_use" if output.calls else "stop_sequence" if matched else "end_turn"
        if isinstance(own := stop.get("stop_reason"), str) and meaning_of(own) is None and not output.calls:
            reason = own
        return stop | {"stop_reason": reason, "stop_sequence": matched}

    def _usage(self, usage: Usage | None) -> dict[str, Any]:
        usage = usage or Usage()
        counts = {
            "input_tokens": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
        }
        return self.output.with_own_usage(counts)

    def _message(self, content: list[dict[str, Any]], usage: Usage | None) -> dict[str, Any]:
        return {
            "id": f"msg_{self.output.token}",
            "type": "message",
            "role": "assistant",
            "model": self.output.model_name(),
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(usage),
        } | self.output.envelope


def _block(item: Item) -> dict[str, Any]:
    block = _known_fields(item)
    return block | item.extra if item.extra and item.kind != "passthrough" else block


def _known_fields(item: Item) -> dict[str, Any]:
    if item.kind == "call":
        arguments = arguments_object(item.text)
        return {"type": "tool_use", "id": item.call_id, "name": item.tool.name, "input": arguments}
    if item.kind == "passthrough":
        return decode(item.content, type=dict[str, Any])
    if item.kind != "reasoning":
        cited = [decode(citation.raw_json) for citation in item.citations if citation.raw_json]
        return {"type": "text", "text": item.text} | ({"citations": cited} if cited else {})
    if data := _redacted(item):
        return {"type": "redacted_thinking", "data": data}
    return {"type": "thinking", "thinking": item.text, "signature": _signature(item)}


def _redacted(item: Item) -> Any:
    data = item.opaque[0].data.get("redacted") if item.opaque and not item.content else None
    return data and (data if item.opaque[0].passes_bare("anthropic") else encode_blob(item.opaque))


def _signature(item: Item) -> str:
    if not item.opaque:
        return ""
    first = item.opaque[0]
    if first.passes_bare("anthropic") and "signature" in first.data:
        return str(first.data["signature"])
    return encode_blob(item.opaque)
