"""A legal stream in each dialect, which no writer has a hand in, and ways to spoil one."""

import json

DONE = "[DONE]"
MISSING = object()
ARGUMENTS = '{"cmd":"ls"}'


def responses():
    """1 created, 2-7 a message, 8-11 a call, 12 completed."""
    part = {"type": "output_text", "text": "Hi", "annotations": []}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    call = {"id": "fc_1", "type": "function_call", "call_id": "c1", "name": "shell", "arguments": ARGUMENTS}
    in_part = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    in_call = {"item_id": "fc_1", "output_index": 1}
    usage = {"input_tokens": 2, "output_tokens": 3, "total_tokens": 5}
    final = {"id": "resp_1", "status": "completed", "output": [message, call], "usage": usage}
    events = [
        ("created", {"response": {"id": "resp_1", "status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": message | {"content": []}}),
        ("content_part.added", in_part | {"part": part | {"text": ""}}),
        ("output_text.delta", in_part | {"delta": "Hi"}),
        ("output_text.done", in_part | {"text": "Hi"}),
        ("content_part.done", in_part | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": message}),
        ("output_item.added", {"output_index": 1, "item": call | {"arguments": ""}}),
        ("function_call_arguments.delta", in_call | {"delta": ARGUMENTS}),
        ("function_call_arguments.done", in_call | {"arguments": ARGUMENTS}),
        ("output_item.done", {"output_index": 1, "item": call}),
        ("completed", {"response": final}),
    ]
    return [{"type": f"response.{kind}", **fields} for kind, fields in events]


def anthropic():
    """1 start, 2-4 text, 5-7 a call, 8 the stop reason, 9 stop."""
    message = {"id": "msg_1", "content": [], "usage": {"input_tokens": 2, "output_tokens": 0}}
    call = {"type": "tool_use", "id": "c1", "name": "shell", "input": {}}
    events = [
        ("message_start", {"message": message}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
        ("content_block_delta", {"index": 0, "delta": {"type": "text_delta", "text": "Hi"}}),
        ("content_block_stop", {"index": 0}),
        ("content_block_start", {"index": 1, "content_block": call}),
        (
            "content_block_delta",
            {"index": 1, "delta": {"type": "input_json_delta", "partial_json": ARGUMENTS}},
        ),
        ("content_block_stop", {"index": 1}),
        ("message_delta", {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}}),
        ("message_stop", {}),
    ]
    return [{"type": kind, **fields} for kind, fields in events]


def chat():
    """1 text, 2 a call, 3 the finish, 4 usage, 5 [DONE]."""

    def chunk(delta, finish=None):
        return {"id": "chatcmpl-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "shell", "arguments": ARGUMENTS}}
    usage = {"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5}
    return [
        chunk({"role": "assistant", "content": "Hi"}),
        chunk({"tool_calls": [call]}),
        chunk({}, "tool_calls"),
        {"id": "chatcmpl-1", "choices": [], "usage": usage},
        DONE,
    ]


def gemini():
    """1 text, 2 a call, 3 the finish."""
    call = {"id": "c1", "name": "shell", "args": {"cmd": "ls"}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"functionCall": call}]}}]},
        {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 5}},
    ]


LEGAL = {"responses": responses, "anthropic": anthropic, "chat": chat, "gemini": gemini}


def build(dialect, *edits):
    """The legal stream as bytes, after `edits`. Sequence numbers and `event:` lines are added last."""
    events = json.loads(json.dumps(LEGAL[dialect]()))
    for edit in edits:
        edit(events)
    frames = []
    for position, event in enumerate(events):
        if isinstance(event, bytes):
            frames.append(event)
        elif isinstance(event, str):
            frames.append(f"data: {event}\n\n".encode())
        else:
            fields = {"sequence_number": position} | event if dialect == "responses" else dict(event)
            name = fields.pop("event:", fields.get("type"))
            data = json.dumps({key: value for key, value in fields.items() if value is not MISSING})
            frames.append((f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode())
    return b"".join(frames)


def put(number, path, value):
    """Set the field at a dotted path in the event with this number."""

    def edit(events):
        *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
        owner = events[number - 1]
        for key in parents:
            owner = owner[key]
        if value is MISSING and parents:
            del owner[last]
        else:
            owner[last] = value

    return edit


def drop(*numbers):
    def edit(events):
        events[:] = [event for number, event in enumerate(events, 1) if number not in numbers]

    return edit


def keep(count, *ending):
    """Cut the stream after `count` events, and end it with these."""

    def edit(events):
        events[count:] = ending

    return edit


def insert(number, event):
    return lambda events: events.insert(number - 1, event)


def repeat(original, number):
    return lambda events: events.insert(number - 1, json.loads(json.dumps(events[original - 1])))
