"""The smallest events of each dialect, for tests that spell out a stream."""

import json

from streamfsm import Translator


def sse(*events):
    texts = (e if isinstance(e, str) else json.dumps(e, separators=(",", ":")) for e in events)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def translate(upstream, stream, client="responses", **options):
    translator = Translator(upstream, client, clock=lambda: 7, new_id=lambda: "T", **options)
    return translator, translator.feed(stream) + translator.close()


def chat(**delta):
    return {"choices": [{"delta": delta}]}


def gemini(finish=None, **call):
    return {"candidates": [{"content": {"parts": [{"functionCall": call}]}, "finishReason": finish}]}


def item(stage, index=0, **fields):
    call = {"type": "function_call", "name": "sh"}
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": call | fields}


def arguments(text):
    return {"type": "response.function_call_arguments.delta", "delta": text}


def completed(*output):
    return {"type": "response.completed", "response": {"output": output}}


def tool_use(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": {"type": "tool_use"} | fields}
