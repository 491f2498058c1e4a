"""Anthropic's Messages events reported to an attempt."""

from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import Json, arguments_object, arguments_text, is_object
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call
from streamfsm.machine.outcome import Usage
from streamfsm.machine.output import ITEM_COST, PAUSED
from streamfsm.machine.reader import Reader, count
from streamfsm.wire.fastpath import Shape

if TYPE_CHECKING:
    from streamfsm.machine.extras import Extras

SHAPE = Shape(deltas=("text", "thinking", "partial_json"), spaced=True)

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MESSAGE_FIELDS = ("type", "role", "model", "content", "usage", "stop_sequence", "error")
_STOP_FIELDS = ("stop_reason", "stop_details")
_EVENT_FIELDS = ("type", "index", "message", "content_block", "delta", "usage")
_DELTA_FIELDS = ("type", "text", "thinking", "partial_json", "signature", "citation")
_CALL_FIELDS = ("type", "id", "name", "input")
_BLOCK_FIELDS = ("type", "text", "thinking", "signature", "data", "citations")
_EVENTS = (
    *("message_start", "message_delta", "message_stop"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
)
_DELTAS = ("", "text_delta", "thinking_delta", "input_json_delta", "signature_delta", "citations_delta")


class _Block(Struct):
    """A content block of any type."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    citations: list[Json] | None = None


class _BlockDelta(_Block):
    """The delta of a content block."""

    partial_json: str | None = None
    citation: Json | None = None


class _AnthropicMessage(Struct):
    """A message, whole or as `message_start` opens it."""

    type: str = ""
    model: str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_sequence: Any = None
    stop_details: Any = None
    usage: Json | None = None
    error: Any = None


class _AnthropicEvent(Struct):
    """A stream event of any type."""

    type: str = ""
    index: int = 0
    delta: _BlockDelta | None = None
    content_block: Json | None = None
    message: _AnthropicMessage | str | None = None
    error: Any = None


class _Closing(Struct):
    """A `message_delta` event."""

    delta: _AnthropicMessage | None = None
    usage: Json | None = None


class _Open(Struct):
    """A block between its start and its stop."""

    call: Call | None = None
    arguments: str = ""  # that its start held, in case none are streamed
    signature: bytearray = bytearray()
    citations: list[Json] = []
    first_character: int = 0
    follows_text: bool = False  # It is thinking, which has not ended the text before it.
    is_redacted: bool = False
    hosted: Json | None = None  # a block that no other dialect has
    pieces: dict[str, list[str]] = {}  # of its streamed fields


_decode_event = msgspec.json.Decoder(_AnthropicEvent).decode
_decode_message = msgspec.json.Decoder(_AnthropicMessage).decode
_decode_closing = msgspec.json.Decoder(_Closing).decode


class AnthropicReader(Reader):
    """Reads a Messages stream, or a whole message."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._extras: Extras | None = attempt.output.extras
        self._blocks: dict[int, _Open] = {}
        self._counts: dict[str, int] = {}
        self._has_begun = False
        self._last = ""  # the kind of the last delta, or of the last call
        self._characters = 0  # in the open message, which adjacent text blocks share
        self._unanswered: set[str] = set()  # The ids of hosted tools' calls whose results have not come.

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":  # some gateways add it, cut or not
            return None
        attempt, event = self.attempt, _decode_event(payload)
        kind = event.type
        has_extras = self._extras is not None and self._read_extras(self._extras, event, payload)
        if kind == "content_block_delta" and event.delta:
            delta = self._delta(event.index, event.delta, payload)
            return None if has_extras else delta
        if kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._stop(event.index)
        elif kind == "message_start" and isinstance(event.message, _AnthropicMessage):
            self._blocks.clear()
            attempt.announce()
            self._message(event.message)
        elif kind == "message_delta":
            closing = _decode_closing(payload)
            message = closing.delta or _AnthropicMessage()
            if usage := self._usage(closing.usage):
                attempt.usage(usage)
            self._finish(message)
        elif kind == "message_stop":
            if self._blocks:
                attempt.left_open()
            self._stop_all(is_finished=False)
            attempt.end_marker()
        elif kind == "error" or event.error:
            attempt.error(payload)
        elif kind == "ping":
            return ""
        elif self._extras and self._has_begun and kind not in _EVENTS:
            self._extras.event({"type": kind} | msgspec.json.decode(payload), bool(attempt.calls))
        else:
            attempt.unknown(payload)
        return None

    def absorb(self, text: str) -> None:
        if self._last == "text":
            self._characters += len(text)
        self.attempt.absorb(text)

    def read_whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error or message.type == "error":
            self.attempt.error(body)
        if message.content is None:
            self.attempt.unknown(body)
        else:
            if self._extras:
                self._keep_message(self._extras, msgspec.json.decode(body))
            self._message(message)
            self.attempt.end_marker()

    def flush(self) -> None:
        """Anthropic refuses a history in which a hosted tool's call has no result, so none may complete."""
        self.attempt.can_be_followed = not self._unanswered

    def _read_extras(self, extras: "Extras", event: _AnthropicEvent, payload: bytes) -> bool:
        """Returns whether a delta has unknown fields."""
        if event.type not in _EVENTS:
            return False
        fields, name, opened = msgspec.json.decode(payload), event.type, self._blocks.get(event.index)
        is_in_block = name.startswith("content_block")
        is_of_call = is_in_block and bool(
            self.attempt.calls or (event.content_block or {}).get("type") == "tool_use"
        )
        has_extras = extras.for_event(name, extras.unknown(fields, _EVENT_FIELDS), is_of_call)
        if name == "message_start":
            self._keep_message(extras, fields.get("message"))
        elif name == "message_delta":
            extras.keep(self.attempt.output.details, fields.get("delta"), _MESSAGE_FIELDS)
            extras.keep(self.attempt.output.envelope, fields, _EVENT_FIELDS)
        elif event.delta and event.delta.type in _DELTAS and not (opened and opened.hosted):
            has_extras |= extras.for_event(
                name, extras.unknown(fields["delta"], _DELTA_FIELDS), is_of_call, 2
            )
        return has_extras

    def _keep_message(self, extras: "Extras", message: Any) -> None:
        if isinstance(message, dict):
            output = self.attempt.output
            extras.keep(output.envelope, message, (*_MESSAGE_FIELDS, *_STOP_FIELDS))
            extras.keep(output.details, {key: message.get(key) for key in _STOP_FIELDS})

    def _message(self, message: _AnthropicMessage) -> None:
        self._has_begun = True
        self.attempt.begin(message.model, self._usage(message.usage))
        for index, block in enumerate(message.content or ()):
            opened = self._start(index, block)
            opened.arguments = opened.arguments or "{}"
            self._stop(index)
        self._finish(message)

    def _start(self, index: int, fields: Json) -> _Open:
        attempt = self.attempt
        if displaced := self._blocks.get(index):
            if displaced.call:
                attempt.displace(displaced.call)
                displaced.call = None
            self._stop(index)
        opened = self._blocks[index] = _Open()
        attempt.count_bytes(ITEM_COST + len(msgspec.json.encode(fields)) - len(str(fields.get("text") or "")))
        kind = fields.get("type", "")
        if kind not in ("text", "thinking", "redacted_thinking", "tool_use"):
            opened.hosted = fields
            return opened
        block = msgspec.convert(fields, _Block)
        opened.signature += (block.signature or "").encode()
        if self._extras and kind != "tool_use":
            self._extras.keep(self._extras.next_item(), fields, _BLOCK_FIELDS)
        if kind == "text":
            if attempt.same_dialect and self._last == "text":  # signatures cover the blocks as they were
                attempt.boundary()
            opened.first_character = self._characters if self._last == "text" else 0
            opened.citations += block.citations or ()
            self._text(block.text)
        elif kind == "tool_use":
            opened.call, self._last = attempt.call(), "call"
            opened.arguments = arguments_text(block.input) if block.input else ""
            if self._extras:
                self._extras.keep_for_call(opened.call.item, fields, _CALL_FIELDS)
            if block.name:
                attempt.name(opened.call, ToolRef(block.name), block.id or "")
        else:
            if self._last == "reasoning" or (attempt.same_dialect and self._last):
                attempt.boundary()  # each block has a signature of its own
            else:
                opened.follows_text, opened.is_redacted = self._last == "text", bool(block.data)
            self._thought(block.thinking)
            if block.data:
                attempt.opaque("anthropic", {"redacted": str(block.data)})
        return opened

    def _delta(self, index: int, delta: _BlockDelta, payload: bytes) -> str | None:
        attempt, opened = self.attempt, self._blocks.get(index)
        if opened is None:
            if delta.partial_json:
                attempt.out_of_order("arguments for a block that is not open")
            opened = self._blocks[index] = _Open()
            attempt.count_bytes()
        if opened.hosted is not None:
            self._add_to_hosted(opened, opened.hosted, payload)
        elif delta.text:
            return self._text(delta.text)
        elif delta.thinking:
            return self._thought(delta.thinking)
        elif delta.partial_json and opened.call:
            opened.arguments, self._last = "", "call"
            attempt.arguments(opened.call, delta.partial_json)
            return delta.partial_json
        elif delta.signature:
            attempt.count_bytes(len(delta.signature))
            opened.signature += delta.signature.encode()
        elif delta.citation:
            attempt.count_bytes(len(msgspec.json.encode(delta.citation)))
            opened.citations.append(delta.citation)
        elif delta.type not in _DELTAS:
            attempt.dropped("content", f"A delta of type {delta.type[:40]!r}")
        return None

    def _add_to_hosted(self, opened: _Open, block: Json, payload: bytes) -> None:
        if not self.attempt.same_dialect:
            return
        for key, value in msgspec.json.decode(payload)["delta"].items():
            self.attempt.count_bytes(len(key) + len(msgspec.json.encode(value)) + 64)
            if isinstance(value, str) and key != "type":
                opened.pieces.setdefault(key, []).append(value)
            elif key != "type":
                block[key] = value

    def _text(self, text: str | None) -> str | None:
        if text:
            self._characters = len(text) + (self._characters if self._last == "text" else 0)
            self._last = "text"
            self.attempt.append_text("text", text)
        return text

    def _thought(self, text: str | None) -> str | None:
        if text:
            self._last = "reasoning"
            self.attempt.append_text("reasoning", text)
        return text

    def _stop(self, index: int) -> None:
        opened = self._blocks.pop(index, None)
        if opened is None:
            return
        attempt = self.attempt
        if (block := opened.hosted) is not None:
            block |= {key: "".join(pieces) for key, pieces in opened.pieces.items()}
            what = f"A block of type {str(block.get('type'))[:40]!r}"
            if arguments := str(block.pop("partial_json", None) or ""):
                block["input"] = arguments_object(arguments)
            if arguments and not is_object(arguments):
                attempt.dropped("content", f"{what}, cut short,")
            elif not block.get("type"):
                attempt.dropped("content", "A block without a type")
            else:
                send = partial(attempt.hosted, block, "content", what)
                if self._extras and "call_id" in block:  # A client may run it.
                    self._extras.send(send, block, is_of_call=True)
                else:
                    send()
                if attempt.same_dialect and str(block["type"]).endswith("tool_use"):
                    self._unanswered.add(str(block.get("id")))
                self._unanswered.discard(str(block.get("tool_use_id", "")))
        if opened.signature:
            attempt.opaque("anthropic", {"signature": opened.signature.decode()})
        if opened.follows_text and (opened.signature or opened.is_redacted):
            attempt.boundary()  # A signed block must keep its place, so the text before it is over.
            self._last = "reasoning"
        if opened.call and opened.arguments:
            attempt.arguments(opened.call, opened.arguments)
        for cited in opened.citations:
            self.cite(cited | {"start_index": opened.first_character, "end_index": self._characters}, cited)

    def _stop_all(self, is_finished: bool) -> None:
        """Without a finish reason, a hosted tool's block that was never stopped may be half of one."""
        for index, opened in list(self._blocks.items()):
            if is_finished or opened.hosted is None:
                self._stop(index)

    def _finish(self, message: _AnthropicMessage) -> None:
        attempt = self.attempt
        if isinstance(message.stop_sequence, str):
            attempt.stop_sequence(message.stop_sequence)
        if message.stop_reason:
            self._stop_all(is_finished=True)
            details = message.stop_details
            can_resume = attempt.same_dialect and isinstance(details, dict) and details.get("resumption")
            attempt.finish(
                PAUSED if can_resume and message.stop_reason == "server_timeout" else message.stop_reason
            )

    def _count_compactions(self, passes: list[Any]) -> None:
        """Their tokens are billed, and are not in the totals."""
        passes = [each for each in passes if isinstance(each, dict) and each.get("type") != "message"]
        compactions = [each for each in passes if each.get("type") == "compaction"]
        fresh, output, read, written = (sum(count(each.get(key)) for each in compactions) for key in _COUNTS)
        if compactions:
            self.attempt.side_usage = Usage(fresh + read + written, output, read, written)
        if passes and not self.attempt.same_dialect:
            self.attempt.dropped("usage.iterations", "The usage of a compaction or of another model")

    def _usage(self, usage: Json | None) -> Usage | None:
        if not usage:
            return None
        counts = self._counts
        new = {key: count(usage.get(key)) for key in _COUNTS}
        # A zero stands for "as before". But input that is first counted whole, and then as none beside
        # cached input, has moved there.
        cached = sum(new[key] - counts.get(key, 0) for key in _COUNTS[2:] if new[key])
        if usage.get("input_tokens") == 0 and cached > 0:
            counts["input_tokens"] = max(counts.get("input_tokens", 0) - cached, 0)
        for key, value in new.items():
            counts[key] = value or counts.get(key, 0)
        read, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        details = usage.get("output_tokens_details")
        thinking = count(details.get("thinking_tokens")) if isinstance(details, dict) else 0
        if self._extras:
            self._extras.keep_usage(usage)
        if isinstance(passes := usage.get("iterations"), list):
            self._count_compactions(passes)
        prompt = counts["input_tokens"] + read + written  # Anthropic counts cached tokens apart
        return (
            Usage(prompt, counts["output_tokens"], read, written, thinking) if any(counts.values()) else None
        )
