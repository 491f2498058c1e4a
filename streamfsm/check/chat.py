"""The rules of an OpenAI Chat Completions stream."""

from dataclasses import dataclass, field
from typing import ClassVar

from streamfsm.check.arguments import values
from streamfsm.check.base import Checker, show
from streamfsm.check.frames import Json

_CUT_SHORT = ("length", "content_filter")
#: Not in the protocol, but a source stream may end with them.
_OTHER_FAILURES = (
    *("error", "network_error", "insufficient_system_resource", "abort", "repetition"),
    *("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    *("sensitive", "safety", "recitation", "refusal", "malformed_function_call"),
)


@dataclass
class SeenChoice:
    """A choice, as far as the stream has shown it."""

    finish_reason: str = ""
    native_reason: str = ""  # A gateway gives the provider's own reason beside the one that it has chosen.
    calls: dict[int, tuple[str, list[str]]] = field(default_factory=dict)  # name and argument fragments


class ChatChecker(Checker):
    """The rules of a Chat Completions stream."""

    EFFECTS: ClassVar = {
        "json": "The openai SDK raises.",
        "field": "The openai SDK's stream helper raises, or builds a message with the field missing.",
        "order": "The openai SDK's stream helper raises or merges calls; other clients have stopped reading.",
        "no-ending": "The openai SDK's iterator just stops, as after a whole answer.",
        "masked-ending": "The client takes the answer for a whole one.",
        "ending": "The client has no cause to show or to act on.",
        "after-ending": "The openai SDK has stopped reading, so the event is lost.",
        "half-call": "The agent gets arguments that it can't parse, and keeps them in its history.",
        "early-call": "An agent that does not look at the finish reason runs the call.",
        "call-id": "The client's results can't be matched to their calls.",
        "usage": "Code that adds up tokens meets a missing count.",
    }

    def __init__(self) -> None:
        super().__init__()
        self.choices: dict[int, SeenChoice] = {}

    @staticmethod
    def recognises(event: Json) -> bool:
        return "choices" in event

    def on_event(self, event: Json, name: str | None) -> None:
        if self.ended_at is not None:
            return self.fault("after-ending", "a chunk follows the ending")
        if event.get("error"):
            self.has_error = True
            self.end(succeeded=False)
            self.need(self.need(event, "error", dict, "ending"), "message", str, "ending")
            return
        self.need(event, "id", str)
        if event.get("usage") is not None:
            usage = self.need(event, "usage", dict, "usage")
            self.need_counts(usage, "prompt_tokens", "completion_tokens", "total_tokens")
        for each in self.objects(event, "choices"):
            self.on_choice(self.choices.setdefault(self.need(each, "index", int), SeenChoice()), each)

    def on_choice(self, choice: SeenChoice, chunk: Json) -> None:
        delta = self.need(chunk, "delta", dict)
        texts = [self.optional(delta, key, str) for key in ("content", "refusal")]
        if not chunk.get("index"):
            self.said.append(texts[0])
        fragments = self.objects(delta, "tool_calls", required=False)
        if choice.finish_reason and (any(texts) or fragments):
            self.fault("order", "output follows the finish reason")
        for fragment in fragments:
            self.on_fragment(choice, fragment)
        choice.finish_reason = self.optional(chunk, "finish_reason", str) or choice.finish_reason
        choice.native_reason = str(chunk.get("native_finish_reason") or choice.native_reason).lower()

    def on_fragment(self, choice: SeenChoice, fragment: Json) -> None:
        index = self.need(fragment, "index", int)
        is_custom = "custom" in fragment  # its input is free text
        function = self.optional(fragment, "custom" if is_custom else "function", dict)
        if index not in choice.calls:
            if index != len(choice.calls):
                self.fault("order", f"a new call has the index {show(index)}, not {len(choice.calls)}")
            self.claim_call_id(self.need(fragment, "id", str))
            choice.calls[index] = self.need(function, "name", str), []
        if not is_custom:
            choice.calls[index][1].append(self.optional(function, "arguments", str))

    @property
    def finished(self) -> bool:
        return bool(self.choices) and all(choice.finish_reason for choice in self.choices.values())

    @property
    def cut_short(self) -> bool:
        return self.choices.get(0, SeenChoice()).finish_reason.lower() in (*_CUT_SHORT, *_OTHER_FAILURES)

    def is_confirmed(self) -> bool:
        arguments = ("".join(each) for choice in self.choices.values() for _, each in choice.calls.values())
        if self.choices.get(0, SeenChoice()).native_reason in (*_CUT_SHORT, *_OTHER_FAILURES):
            return False
        return self.succeeded and (self.finished or all(map(values, arguments)))

    def on_done(self) -> None:
        if self.has_error:
            self.fault("masked-ending", "[DONE] follows an error")
        elif self.ended_at is not None:
            self.fault("after-ending", "[DONE] is repeated")
        else:
            self.end(succeeded=not self.cut_short)
            if not self.finished:
                self.fault("masked-ending", "[DONE] comes with no finish reason")

    def on_eof(self) -> None:
        if self.ended_at is None and self.finished:
            self.succeeded = not self.cut_short
            self.fault("no-ending", "no [DONE] follows the finish reason")
        else:
            super().on_eof()
        # The dialect has no event that closes a call: the client has whatever was streamed.
        for choice in self.choices.values():
            for name, fragments in choice.calls.values():
                self.release_call(name, "".join(fragments) if fragments else None)
