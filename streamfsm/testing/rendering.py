"""A scripted answer as each dialect's own provider writes it.

It shares no code with streamfsm's writers, and does what they never would, such as closing half a call.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"
FINISHES = ("stop", "length", "filter")
_INPUT_TOKENS = 10
_CREATED = 1_700_000_000
_SIGNATURE = "ZmFrZS1zaWduYXR1cmU="


class Utterance(NamedTuple):
    """What the model says, in deltas."""

    serial: str  # makes the ids of one answer differ from another's
    model: str
    reasoning: list[str]
    text: list[str]
    calls: list[tuple[str, list[str]]]
    finish: str

    @property
    def tokens(self) -> int:
        return len(self.reasoning) + len(self.text) + sum(len(deltas) for _, deltas in self.calls)

    def reason(self, stop: str, calls: str, length: str, filter: str) -> str:
        return {"stop": calls if self.calls else stop, "length": length, "filter": filter}[self.finish]


def deltas(text: str | Sequence[str]) -> list[str]:
    """A string word by word, and in two at least, so that a stream can break inside it."""
    if not isinstance(text, str):
        return list(text)
    words = re.findall(r"\s*\S+|\s+", text)
    half = len(text) // 2
    return [text[:half], text[half:]] if len(words) == 1 and half else words


def sse(payload: Json, name: str | None = None) -> bytes:
    data = json.dumps(payload, separators=(",", ":"), ensure_ascii=False)
    event = f"event: {name}\ndata: {data}\n\n" if name else f"data: {data}\n\n"
    return event.encode(errors="backslashreplace")  # half a surrogate pair becomes its JSON escape


def _object(fragments: list[str]) -> Json | None:
    try:
        value = json.loads("".join(fragments) or "{}")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def chat_chunk(delta: Json | None, finish: str | None = None, **fields: Any) -> bytes:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": _CREATED, "model": "fake"}
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return sse(head | {"choices": choices} | fields)


def chat_usage(tokens: int) -> Json:
    counts = {"prompt_tokens": _INPUT_TOKENS, "completion_tokens": tokens}
    return counts | {"total_tokens": _INPUT_TOKENS + tokens}


def chat_call(index: int, call_id: str, name: str, fragments: Sequence[str]) -> list[Json]:
    """One call's deltas."""
    start = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
    parts: list[Json] = [start, *({"function": {"arguments": each}} for each in fragments)]
    return [{"tool_calls": [{"index": index, **part}]} for part in parts]


def _chat(said: Utterance) -> tuple[list[bytes], Json]:
    head: Json = {"id": f"chatcmpl-{said.serial}", "model": said.model}
    steps: list[Json] = [{"role": "assistant", "content": ""}]
    steps += [{"reasoning_content": each} for each in said.reasoning]
    steps += [{"content": each} for each in said.text]
    message: Json = {"role": "assistant", "content": "".join(said.text) or None}
    if said.reasoning:
        message["reasoning_content"] = "".join(said.reasoning)
    for index, (name, fragments) in enumerate(said.calls):
        call_id, function = f"call_{said.serial}_{index}", {"name": name, "arguments": "".join(fragments)}
        steps += chat_call(index, call_id, name, fragments)
        message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
    finish, usage = said.reason("stop", "tool_calls", "length", "content_filter"), chat_usage(said.tokens)
    events = [chat_chunk(step, **head) for step in steps]
    events += chat_chunk({}, finish, **head), chat_chunk(None, usage=usage, **head), DONE
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return events, head | {
        "object": "chat.completion",
        "created": _CREATED,
        "choices": choices,
        "usage": usage,
    }


def _anthropic(said: Utterance) -> tuple[list[bytes], Json]:
    blocks: list[tuple[Json, list[Json], Json]] = []  # its start, its deltas, and what they add up to
    if said.reasoning:
        steps = [{"type": "thinking_delta", "thinking": each} for each in said.reasoning]
        steps.append({"type": "signature_delta", "signature": _SIGNATURE})
        whole = {"thinking": "".join(said.reasoning), "signature": _SIGNATURE}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, steps, whole))
    if said.text:
        steps = [{"type": "text_delta", "text": each} for each in said.text]
        blocks.append(({"type": "text", "text": ""}, steps, {"text": "".join(said.text)}))
    for index, (name, fragments) in enumerate(said.calls):
        start: Json = {"type": "tool_use", "id": f"toolu_{said.serial}_{index}", "name": name, "input": {}}
        steps = [{"type": "input_json_delta", "partial_json": each} for each in fragments]
        blocks.append((start, steps, {"input": _object(fragments) or {}}))

    message: Json = {"id": f"msg_{said.serial}", "type": "message", "role": "assistant", "model": said.model}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    message["usage"] = {"input_tokens": _INPUT_TOKENS, "output_tokens": 0}
    events: list[Json] = [{"type": "message_start", "message": message}]
    for index, (start, steps, _) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += ({"type": "content_block_delta", "index": index, "delta": step} for step in steps)
        events.append({"type": "content_block_stop", "index": index})
    stop = {
        "stop_reason": said.reason("end_turn", "tool_use", "max_tokens", "refusal"),
        "stop_sequence": None,
    }
    usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": said.tokens}
    events += {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}
    ending = stop | {"content": [start | added for start, _, added in blocks], "usage": usage}
    return [sse(event, event["type"]) for event in events], message | ending


def _responses(said: Utterance) -> tuple[list[bytes], Json]:
    response: Json = {"id": f"resp_{said.serial}", "object": "response", "created_at": _CREATED}
    response |= {"model": said.model, "status": "in_progress", "output": [], "usage": None, "error": None}
    response |= {"incomplete_details": None, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    events: list[tuple[str, Json]] = [(step, {"response": response}) for step in ("created", "in_progress")]
    output: list[Json] = []
    status = "completed" if said.finish == "stop" else "incomplete"
    count = bool(said.reasoning) + bool(said.text) + len(said.calls)

    def add(prefix: str, item: Json, steps: list[tuple[str, Json]], whole: Json) -> None:
        at = {"output_index": len(output)}
        item = {"id": f"{prefix}_{said.serial}_{len(output)}", "status": "in_progress"} | item
        output.append(item | whole | {"status": status if len(output) + 1 == count else "completed"})
        events.append(("output_item.added", at | {"item": item}))
        events.extend((step, at | {"item_id": item["id"]} | fields) for step, fields in steps)
        events.append(("output_item.done", at | {"item": output[-1]}))

    def add_text(
        prefix: str, item: Json, key: str, part: Json, names: tuple[str, str], texts: list[str]
    ) -> None:
        at: Json = {f"{key}_index": 0}
        logprobs: Json = {"logprobs": []} if key == "content" else {}
        whole = part | {"text": "".join(texts)}
        steps = [(f"{names[0]}.added", at | {"part": part | {"text": ""}})]
        steps += ((f"{names[1]}.delta", at | {"delta": each} | logprobs) for each in texts)
        steps.append((f"{names[1]}.done", at | {"text": whole["text"]} | logprobs))
        steps.append((f"{names[0]}.done", at | {"part": whole}))
        add(prefix, item | {key: []}, steps, {key: [whole]})

    if said.reasoning:
        names = "reasoning_summary_part", "reasoning_summary_text"
        add_text("rs", {"type": "reasoning"}, "summary", {"type": "summary_text"}, names, said.reasoning)
    if said.text:
        message, part = {"type": "message", "role": "assistant"}, {"type": "output_text", "annotations": []}
        add_text("msg", message, "content", part, ("content_part", "output_text"), said.text)
    for index, (name, fragments) in enumerate(said.calls):
        call = {"type": "function_call", "call_id": f"call_{said.serial}_{index}", "name": name}
        arguments = {"arguments": "".join(fragments)}
        steps = [("function_call_arguments.delta", {"delta": each}) for each in fragments]
        steps.append(("function_call_arguments.done", arguments | {"name": name}))
        add("fc", call | {"arguments": ""}, steps, arguments)

    usage: Json = {"input_tokens": _INPUT_TOKENS, "output_tokens": said.tokens}
    usage["total_tokens"] = _INPUT_TOKENS + said.tokens
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": len(said.reasoning)}
    final = response | {"status": status, "output": output, "usage": usage}
    if reason := said.reason("", "", "max_output_tokens", "content_filter"):
        final["incomplete_details"] = {"reason": reason}
    events.append((status, {"response": final}))
    return [
        sse({"type": f"response.{step}", "sequence_number": number} | fields, f"response.{step}")
        for number, (step, fields) in enumerate(events)
    ], final


def _gemini(said: Utterance) -> tuple[list[bytes], Json]:
    def chunk(parts: list[Json], **candidate: Any) -> Json:
        candidates = [{"content": {"role": "model", "parts": parts}, "index": 0, **candidate}]
        return {"candidates": candidates, "modelVersion": said.model, "responseId": f"fake-{said.serial}"}

    # Gemini sends a call whole or not at all, and signs the first.
    arguments = [(name, _object(fragments)) for name, fragments in said.calls]
    calls: list[Json] = [
        {"functionCall": {"name": name, "args": args}} for name, args in arguments if args is not None
    ]
    if calls:
        calls[0]["thoughtSignature"] = _SIGNATURE
    finish = said.reason("STOP", "STOP", "MAX_TOKENS", "SAFETY")
    if finish == "STOP" and len(calls) < len(said.calls):
        finish = "MALFORMED_FUNCTION_CALL"
    counts = {"promptTokenCount": _INPUT_TOKENS, "candidatesTokenCount": said.tokens}
    usage = {"usageMetadata": counts | {"totalTokenCount": _INPUT_TOKENS + said.tokens}}

    def parts(thoughts: list[str], texts: list[str]) -> list[Json]:
        found: list[Json] = [{"text": each, "thought": True} for each in thoughts if each]
        return found + [{"text": each} for each in texts if each] + calls

    events = [chunk([part]) for part in parts(said.reasoning, said.text)]
    events.append(chunk([{"text": ""}], finishReason=finish) | usage)
    whole = parts(["".join(said.reasoning)], ["".join(said.text)])
    return [sse(event) for event in events], chunk(whole, finishReason=finish) | usage


# Each gives the answer's events, and its body for a request that does not stream.
RENDERERS: dict[str, Callable[[Utterance], tuple[list[bytes], Json]]] = {
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
