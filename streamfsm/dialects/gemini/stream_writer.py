"""The machine's items as Gemini's `streamGenerateContent` chunks.

Gemini CLI runs a `functionCall` as soon as it sees one, so calls leave only in the chunk that finishes.
"""

from typing import Any

from msgspec.json import decode, encode

from streamfsm.core.jsontext import arguments_object, merged
from streamfsm.core.provider_state import ProviderState, encode_blob
from streamfsm.dialects.gemini.api import error_body
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.output import FILTERED, LENGTH, Item
from streamfsm.machine.reasons import meaning_of
from streamfsm.machine.writer import NO_FRAME, DeltaFrame, Writer, failure_of

_PARTS = b'data: {"candidates":[{"content":{"role":"model","parts":['
_HEAD = _PARTS + b'{"text":'
_FINISH_REASONS = {LENGTH: "MAX_TOKENS", FILTERED: "SAFETY"}
_LONGEST_REPEATED = 256  # of a provider's own field that stands in every chunk


class GeminiWriter(Writer):
    """Writes one candidate of a Gemini stream."""

    holds_calls = True
    choices_key = "candidates"
    _tail = b""  # of every delta's chunk, from the end of its part

    def start(self) -> None:
        self.renamed()

    def renamed(self) -> None:
        self._tail = (
            b'}]},"index":%d}],' % self.output.context.choice + encode(self._identity())[1:] + b"\n\n"
        )

    def keepalive(self) -> None:
        self.out.append(b"data: {}\n\n")  # a comment breaks Gemini CLI's parser

    def open(self, item: Item) -> None:
        self.note_losses(item)
        if item.kind == "passthrough":
            self.out.append(_PARTS + item.content[:-1] + self._tail)

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        if logprobs:
            self.output.dropped("logprobs", "Logprobs")
        if text and self._shows(item):
            self.out.append(_HEAD + encode(text) + self._after_text(item))

    def delta_frame(self, item: Item) -> DeltaFrame:
        return DeltaFrame(_HEAD, b'"', b'"' + self._after_text(item)) if self._shows(item) else NO_FRAME

    def end(self, outcome: Outcome) -> None:
        failure = failure_of(outcome)
        if failure is None:
            last = self._last(outcome, [])
        else:
            # Google's JavaScript SDK ignores an error in a stream, and after a tool's result Gemini CLI takes
            # a stream that just stops for a finished turn. This is the one finish reason that it retries.
            stopped = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": failure.message}
            last = error_body(failure) | {"candidates": [stopped]}
        self.out.append(b"data: %b\n\n" % encode(last))

    def body(self, outcome: Outcome) -> dict[str, Any]:
        if failure := failure_of(outcome):
            return error_body(failure)
        parts: list[dict[str, Any]] = [
            _part(item) for item in self.output.items if self._shows(item) and item.content
        ]
        return self._last(outcome, parts)

    def _shows(self, item: Item) -> bool:
        """Thoughts go only to a client that asked for them: others would print them as the answer."""
        if item.kind == "reasoning" and not self.output.context.echo.get("include_thoughts", True):
            self.output.note(
                "thought", "thoughts_withheld", "Reasoning was left out: includeThoughts is not set."
            )
            return False
        return item.kind != "call"

    def _identity(self) -> dict[str, Any]:
        output = self.output
        own = {k: v for k, v in output.envelope.items() if type(v) is str and len(v) <= _LONGEST_REPEATED}
        return {"modelVersion": output.model_name(), "responseId": output.token} | own

    def _after_text(self, item: Item) -> bytes:
        tail = b"," + encode(item.extra)[1:-1] + self._tail if item.extra else self._tail
        return b',"thought":true' + tail if item.kind == "reasoning" else tail

    def _last(self, outcome: Outcome, parts: list[dict[str, Any]]) -> dict[str, Any]:
        output = self.output
        released = output.calls.values() if outcome.status == "completed" else ()
        calls: list[dict[str, Any]] = [
            merged(
                call.extra,
                {
                    "functionCall": {
                        "id": call.call_id,
                        "name": call.tool.name,
                        "args": arguments_object(call.text),
                    }
                },
            )
            for call in released
        ]
        if not calls and not (parts and parts[-1].keys() == {"text"}):
            parts.append({"text": ""})
        self._sign(calls, calls[0] if calls else parts[-1])
        candidate = {
            "content": {"role": "model", "parts": parts + calls},
            "finishReason": _FINISH_REASONS.get(outcome.reason or "", "STOP"),
            "index": output.context.choice,
        }
        if sources := dict.fromkeys((cited.url, cited.title) for cited in output.citations()):
            chunks = [{"web": {"uri": url, "title": title}} for url, title in sources]
            candidate["groundingMetadata"] = {"groundingChunks": chunks}
        # The upstream's own reason says more, as CONTINUATION does, but only if it means the same.
        if (own := output.details.get("finishReason")) and meaning_of(own) == outcome.reason:
            candidate["finishReason"] = own
        usage = (
            {
                "usageMetadata": output.with_own_usage(
                    _usage(output.usage), ("promptTokenCount", "totalTokenCount")
                )
            }
            if output.usage
            else {}
        )
        return {
            "candidates": [merged(output.details, candidate)],
            **usage,
            **self._identity(),
            **output.envelope,
        }

    def _sign(self, calls: list[dict[str, Any]], carrier: dict[str, Any]) -> None:
        """Clients drop thought parts from their history, so all state rides on a call or on the text."""
        states = self.output.opaque_states()
        foreign = [state for state in states if not state.passes_bare("gemini")]
        lacks_reasoning = not any(state.text for state in foreign) and bool(foreign or not states)
        if lacks_reasoning and calls and (reasoning := self.output.text_of("reasoning")):
            foreign.append(
                ProviderState(text=reasoning)
            )  # some providers demand the reasoning that led to a call
        if foreign:
            carrier["thoughtSignature"] = encode_blob(foreign)
            return
        for state in states:
            ordinal = state.data.get("call")
            if ordinal is None:
                carrier.setdefault("thoughtSignature", state.data["signature"])
            elif ordinal < len(calls):
                calls[ordinal]["thoughtSignature"] = state.data["signature"]


def _part(item: Item) -> dict[str, Any]:
    if item.kind == "passthrough":
        return decode(item.content, type=dict[str, Any])
    return {"text": item.text} | ({"thought": True} if item.kind == "reasoning" else {}) | (item.extra or {})


def _usage(usage: Usage) -> dict[str, int]:
    reasoning = min(usage.reasoning_tokens, usage.output_tokens)
    return {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "candidatesTokenCount": usage.output_tokens - reasoning,
        "thoughtsTokenCount": reasoning,
        "totalTokenCount": usage.total_tokens,
    }
