"""Read back what a translator wrote, so that only right answers are timed."""

import json
import re
from collections import defaultdict
from typing import NamedTuple

TERMINAL = {"response.completed", "response.incomplete", "response.failed", "message_stop"}
RESPONSES_DELTAS = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "arguments",
}
ANTHROPIC_DELTAS = {"text": "text", "thinking": "reasoning", "partial_json": "arguments"}


class Answer(NamedTuple):
    """A stream's deltas, joined by kind."""

    text: str = ""
    reasoning: str = ""
    arguments: str = ""
    ended: bool = True


def split_events(stream):
    """One SSE event an element, each with its blank line."""
    return [event + b"\n\n" for event in re.split(rb"\r?\n\r?\n", stream) if event.strip()]


def payloads(stream):
    return [json.loads(data) for data in re.findall(rb"(?m)^data: ?(\{.*)$", stream)]


def read_answer(stream):
    """The Answer in a stream. Of Chat and Gemini only the text is read."""
    pieces = defaultdict(list)
    events = payloads(stream)
    ended = stream.endswith(b"[DONE]\n\n")
    for event in events:
        if kind := RESPONSES_DELTAS.get(event.get("type")):
            pieces[kind].append(event["delta"])
        elif event.get("type") == "content_block_delta":
            for field, kind in ANTHROPIC_DELTAS.items():
                pieces[kind].append(event["delta"].get(field, ""))
        pieces["text"] += [choice["delta"].get("content", "") for choice in event.get("choices", ())]
        for candidate in event.get("candidates", ()):
            pieces["text"] += [part["text"] for part in candidate["content"]["parts"]]
            ended |= "finishReason" in candidate
        ended |= event.get("type") in TERMINAL
    return Answer(**{kind: "".join(texts) for kind, texts in pieces.items()}, ended=ended)


def carries_recorded_text(recording, stream):
    """Whether `stream` holds the recording's `content`, as text or, from think tags, as reasoning."""

    def bare(text):
        return re.sub(r"</?think>|\s", "", text)

    choices = [choice for chunk in payloads(recording) for choice in chunk.get("choices") or []]
    contents = [(choice.get("delta") or {}).get("content") for choice in choices if not choice.get("index")]
    sent = bare("".join(content for content in contents if isinstance(content, str)))
    answer = read_answer(stream)
    return sent in (bare(answer.text), bare(answer.reasoning + answer.text))
