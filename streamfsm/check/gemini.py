"""The rules of a Gemini `streamGenerateContent?alt=sse` stream."""

import json
from typing import ClassVar

from streamfsm.check.base import Checker, show
from streamfsm.check.frames import Json


class GeminiChecker(Checker):
    """The rules of a Gemini stream."""

    EFFECTS: ClassVar = {
        "json": "Gemini CLI stops with a parse error.",
        "comment": "Gemini CLI loses the rest of the stream, and asks again.",
        "field": "The google-genai SDK raises, or builds a part with the field missing.",
        "no-ending": "Gemini CLI asks again and repeats the text; after four attempts it still exits 0.",
        "masked-ending": "Gemini CLI takes the answer for a whole one.",
        "ending": "The client has no cause to show or to act on.",
        "after-ending": "The client adds to an answer that has ended.",
        "half-call": "The client has a call with some of its arguments missing.",
        "early-call": "Gemini CLI runs a call even if no finish reason follows.",
        "call-id": "The client's results can't be matched to their calls.",
        "usage": "Code that adds up tokens meets a missing count.",
    }

    def __init__(self) -> None:
        super().__init__()
        self.streaming_call: str | None = None  # the name of a call that is sent as `partialArgs`

    @staticmethod
    def recognises(event: Json) -> bool:
        return "candidates" in event or "promptFeedback" in event

    def on_comment(self) -> None:
        self.fault(
            "comment", "an SSE comment follows this event" if self.number else "an SSE comment is first"
        )

    def on_done(self) -> None:
        self.fault("json", "[DONE] is not part of this dialect")

    def on_event(self, event: Json, name: str | None) -> None:
        if "error" in event:
            if self.succeeded:
                self.fault("masked-ending", "an error follows the finish reason STOP")
            self.end(succeeded=False)
            self.need(self.need(event, "error", dict, "ending"), "message", str, "ending")
        if self.optional(event, "promptFeedback", dict).get("blockReason"):
            self.end(succeeded=False)
        for candidate in self.objects(event, "candidates", required=False):
            if not candidate.get("index"):
                self.on_candidate(candidate)
        # Before the ending, the API itself sends usage with no counts.
        if self.ended_at is not None and "usageMetadata" in event:
            self.need_counts(self.need(event, "usageMetadata", dict, "usage"), "totalTokenCount")

    def on_candidate(self, candidate: Json) -> None:
        for part in self.objects(self.optional(candidate, "content", dict), "parts", required=False):
            text = self.optional(part, "text", str)
            if not part.get("thought"):
                self.said.append(text)
            if (text or "functionCall" in part) and self.ended_at is not None:
                self.fault("after-ending", "output follows the ending")
            if "functionCall" in part:
                self.on_call(self.need(part, "functionCall", dict))
        if (reason := self.optional(candidate, "finishReason", str)) and self.ended_at is None:
            self.end(succeeded=reason == "STOP")
        elif reason == "STOP" and not self.succeeded:
            self.fault("masked-ending", "the finish reason STOP follows a failure")

    def on_call(self, call: Json) -> None:
        name = self.streaming_call
        if name is None:
            name = self.need(call, "name", str)
            self.claim_call_id(self.optional(call, "id", str))
        arguments = self.optional(call, "args", dict)
        self.streaming_call = name if call.get("willContinue") else None
        if self.streaming_call is None:
            self.release_call(name, json.dumps(arguments))

    def on_eof(self) -> None:
        super().on_eof()
        if self.streaming_call is not None:
            self.fault("half-call", f"the arguments of {show(self.streaming_call)} never end")
