"""The machine's items as Chat Completions chunks.

Chat has no event that releases a call: clients run whatever fragments they have gathered, often without
looking at the finish reason. So calls are held, and leave whole after a clean finish.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.json import encode

from streamfsm.core.context import Context
from streamfsm.core.jsontext import merged
from streamfsm.core.provider_state import encode_blob
from streamfsm.dialects.openai_api import error_body
from streamfsm.machine.custom_input import unwrap
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.output import FILTERED, LENGTH, Item
from streamfsm.machine.writer import DeltaFrame, Writer, failure_of

_FIELDS = {"text": b"content", "refusal": b"refusal", "reasoning": b"reasoning_content"}
_FINISH_REASONS = {LENGTH: "length", FILTERED: "content_filter"}
_LONGEST_REPEATED = 256  # of a provider's own field that stands in every chunk


class ChatWriter(Writer):
    """Writes one choice of a Chat stream."""

    holds_calls = True
    choices_key = "choices"
    _head = b""  # of every chunk, up to its choices
    _message_fields: Mapping[str, Any] = {}  # The unknown fields of its deltas so far.

    def start(self) -> None:
        self.renamed()
        self._emit({"role": "assistant"}, None, self._unrepeated())

    def renamed(self) -> None:
        identity = self._identity("chat.completion.chunk")
        for key, value in self.output.envelope.items():
            if _is_repeated(value):
                identity[key] = value
        self._head = b"data: " + encode(identity)[:-1] + b',"choices":['

    def event(self, event: dict[str, Any]) -> None:
        self._message_fields = {**self._message_fields, **event["delta"]}
        choice = encode({"index": self.output.context.choice, **event, "finish_reason": None})
        self.out.append(b"%b%b]}\n\n" % (self._head, choice))

    def keepalive(self) -> None:
        self._emit({})

    def open(self, item: Item) -> None:
        self.note_losses(item, refusals=True)
        if item.kind == "passthrough":
            self._emit(msgspec.json.decode(item.content))

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        if item.kind == "reasoning" and (own := self._reasoning_field()):
            self._emit({"reasoning_content": text, own: text})
        elif item.kind != "call":
            extra = b',"logprobs":{"content":[%b]}' % logprobs if logprobs else b""
            frame = b'%b{"index":%d,"delta":{"%b":%b}%b,"finish_reason":null}]}\n\n'
            self.out.append(
                frame % (self._head, self.output.context.choice, _FIELDS[item.kind], encode(text), extra)
            )

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        if item.kind == "reasoning" and self._reasoning_field():
            return None
        middle = b'{"index":%d,"delta":{"%b":"' % (self.output.context.choice, _FIELDS[item.kind])
        return DeltaFrame(self._head, middle, b'"},"finish_reason":null}]}\n\n')

    def end(self, outcome: Outcome) -> None:
        if failure := failure_of(outcome):
            self.out.append(b"data: %b\n\n" % encode(error_body(failure)))
            return
        if extras := self._extras():
            self._emit(extras)
        calls = self._calls(outcome)
        if calls and self._legacy():
            self._emit(self._legacy_call(calls))
        else:
            for index, call in enumerate(calls):
                self._emit({"tool_calls": [{"index": index, **call}]})
        if not self.is_last_choice:
            return self._emit({}, self._finish_reason(outcome))
        usage = b',"usage":' + encode(self._usage(self.output.usage)) if self.output.usage else b""
        # A chunk without choices breaks clients that did not ask for one.
        apart = bool(usage and self.output.context.echo.get("include_usage"))
        self._emit({}, self._finish_reason(outcome), self._unrepeated() + (b"" if apart else usage))
        if apart:
            self.out.append(b"%b]%b}\n\n" % (self._head, usage))
        self.out.append(b"data: [DONE]\n\n")

    def body(self, outcome: Outcome) -> dict[str, Any]:
        if failure := failure_of(outcome):
            return error_body(failure)
        output = self.output
        message: dict[str, Any] = {
            "role": "assistant",
            "content": output.text_of("text") or None,
            **self._extras(),
            **self._message_fields,
        }
        message["refusal"] = output.text_of("refusal") or None
        if reasoning := output.text_of("reasoning"):
            message |= dict.fromkeys(filter(None, ("reasoning_content", self._reasoning_field())), reasoning)
        for item in output.items:
            for key, values in (
                msgspec.json.decode(item.content).items() if item.kind == "passthrough" else ()
            ):
                message[key] = _joined(message.get(key), values)
        if calls := self._calls(outcome):
            message |= self._legacy_call(calls) if self._legacy() else {"tool_calls": calls}
        entries = b",".join(item.logprobs for item in output.items if item.logprobs)
        logprobs = {"content": msgspec.json.decode(b"[%b]" % entries), "refusal": None} if entries else None
        choice = {
            "index": output.context.choice,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": self._finish_reason(outcome),
            **output.details,
        }
        usage = output.usage and self._usage(output.usage)
        return self._identity("chat.completion") | output.envelope | {"choices": [choice], "usage": usage}

    def _identity(self, kind: str) -> dict[str, Any]:
        output = self.output
        return {
            "id": f"chatcmpl-{output.token}",
            "object": kind,
            "created": output.created,
            "model": output.model_name(),
        }

    def _emit(self, delta: dict[str, Any], finish_reason: str | None = None, extra: bytes = b"") -> None:
        choice = {"index": self.output.context.choice, "delta": delta, "finish_reason": finish_reason}
        if finish_reason or "role" in delta:  # The openai SDK keeps only those of a choice's first chunk.
            choice |= self.output.details
        self.out.append(b"%b%b]%b}\n\n" % (self._head, encode(choice), extra))

    def _unrepeated(self) -> bytes:
        """The provider's own top-level fields that are too large for every chunk."""
        fields = {key: value for key, value in self.output.envelope.items() if not _is_repeated(value)}
        fields.pop("id", None)
        fields.pop("created", None)
        return b"," + encode(fields)[1:-1] if fields else b""

    def _reasoning_field(self) -> str:
        """A Chat upstream's own spelling, which its clients look for, if that is not the usual one."""
        return "" if self.output.extras is None else str(self.output.extras.reasoning_field)

    def _usage(self, usage: Usage) -> dict[str, Any]:
        return self.output.with_own_usage(_usage(usage), ("completion_tokens", "total_tokens"))

    def _finish_reason(self, outcome: Outcome) -> str:
        called = "function_call" if self._legacy() else "tool_calls"
        return _FINISH_REASONS.get(outcome.reason or "") or (called if self.output.calls else "stop")

    def _legacy(self) -> bool:
        """Whether the client declared `functions`, and so expects one `function_call`."""
        return bool(self.output.context.echo.get("legacy_functions"))

    def _legacy_call(self, calls: list[dict[str, Any]]) -> dict[str, Any]:
        if len(calls) > 1:
            self.output.dropped("function_call", "Calls after the first")
        return {"function_call": calls[0].get("function")}

    def _extras(self) -> dict[str, Any]:
        """The citations and opaque state. They leave together: the openai SDK cannot join such lists."""
        extras: dict[str, Any] = {}
        details, foreign = [], []
        for state in self.output.opaque_states():
            if not state.passes_bare("chat"):
                foreign.append(state)
            elif "call" not in state.data:
                details += state.data.get("reasoning_details", ())
                extras |= {key: value for key, value in state.data.items() if key == "extra_content"}
        if foreign:
            details.append(
                {"type": "reasoning.encrypted", "data": encode_blob(foreign), "format": "streamfsm"}
            )
        annotations = [{"type": "url_citation", "url_citation": c.fields()} for c in self.output.citations()]
        return extras | {
            key: value
            for key, value in (("reasoning_details", details), ("annotations", annotations))
            if value
        }

    def _calls(self, outcome: Outcome) -> list[dict[str, Any]]:
        if outcome.status != "completed":
            return []
        calls = [merged(item.extra, _call(item, self.output.context)) for item in self.output.calls.values()]
        for state in self.output.opaque_states():
            if state.passes_bare("chat") and "call" in state.data:
                calls[state.data["call"]]["extra_content"] = state.data["extra_content"]
        return calls


def _is_repeated(value: Any) -> bool:
    return isinstance(value, str | int) and len(str(value)) <= _LONGEST_REPEATED


def _joined(so_far: Any, more: Any) -> Any:
    """A field that came in pieces: a list of images, or audio with its transcript and its base64 data."""
    if isinstance(so_far, list) and isinstance(more, list):
        return so_far + more
    if not (isinstance(so_far, dict) and isinstance(more, dict)):
        return more
    joined = so_far | more
    if isinstance(so_far.get("transcript"), str) and isinstance(more.get("transcript"), str):
        joined["transcript"] = so_far["transcript"] + more["transcript"]
    if "data" in so_far and "data" in more:
        with suppress(TypeError, ValueError):
            joined["data"] = b64encode(b64decode(so_far["data"]) + b64decode(more["data"])).decode()
    return joined


def _call(item: Item, context: Context) -> dict[str, Any]:
    # Few Chat clients can read a custom call, so only one that declared the tool gets one.
    if item.tool.kind == "custom" and item.tool in context.tools.values():
        return {
            "id": item.call_id,
            "type": "custom",
            "custom": {"name": item.tool.name, "input": unwrap(item.text)},
        }
    return {
        "id": item.call_id,
        "type": "function",
        "function": {"name": item.tool.name, "arguments": item.text},
    }


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
