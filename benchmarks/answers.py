"""Read back what a translator wrote, so that only right answers are timed."""

import json
import re
from collections import defaultdict
from typing import NamedTuple

COMPLETED = {"response.completed", "message_stop"}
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
    ended: bool = True  # As a success.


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
        ended |= event.get("type") in COMPLETED
    return Answer(**{kind: "".join(texts) for kind, texts in pieces.items()}, ended=ended)


def carries_recording(recording, stream):
    """Whether a Responses stream has the recording's text and ending, and if that is a success, its calls.

    Text in think tags may have become reasoning.
    """

    def bare(text):
        return re.sub(r"</?think>|\s", "", text)

    choices = [each for chunk in payloads(recording) for each in chunk.get("choices") or []]
    choices = [choice for choice in choices if not choice.get("index")]
    deltas = [choice.get("delta") or {} for choice in choices]
    contents = [delta.get("content") for delta in deltas]
    sent = bare("".join(content for content in contents if isinstance(content, str)))
    answer = read_answer(stream)
    if sent not in (bare(answer.text), bare(answer.reasoning + answer.text)):
        return False
    last = payloads(stream)[-1]
    if not any(choice.get("finish_reason") in ("stop", "tool_calls") for choice in choices):
        return last["type"] in ("response.completed", "response.incomplete", "response.failed")
    functions = [
        call.get("function") or {} for each in deltas + choices for call in each.get("tool_calls") or []
    ]
    if len({function["name"] for function in functions if function.get("name")}) == 1:
        arguments = "".join(function.get("arguments") or "" for function in functions).strip()
        if arguments and not arguments.endswith("}"):
            return not answer.ended  # Half a call is no success.
    calls = [item for item in last.get("response", {}).get("output", ()) if item["type"] == "function_call"]

    def letters(holders):
        """Calls may interleave, and one with no arguments may be given braces."""
        return sorted(re.sub(r"[\s{}]", "", "".join(each.get("arguments") or "" for each in holders)))

    names = {function["name"] for function in functions if function.get("name")}
    return answer.ended and {call["name"] for call in calls} == names and letters(calls) == letters(functions)
