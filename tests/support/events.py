"""Frames of the dialects other than Chat."""

from tests.support.streams import DONE, Run, frame


def event(kind, **fields):
    return frame({"type": kind, **fields}, kind)


def block(index, start, *deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
        event("content_block_stop", index=index),
    ]


def anthropic(*blocks, stop="end_turn", details=None, **options):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 2}
    start = event("message_start", message={"model": "m", "usage": usage})
    end = [
        event("message_delta", delta={"stop_reason": stop, **(details or {})}, usage={"output_tokens": 5}),
        event("message_stop"),
    ]
    return Run(start, *blocks, *(end if stop else [DONE]), upstream="anthropic", **options)


def parts(*parts, **candidate):
    return frame({"candidates": [{"content": {"parts": parts}, **candidate}], "modelVersion": "m"})


def added(item, **place):
    return event("response.output_item.added", item=item, **place)


def done(item, **place):
    return event("response.output_item.done", item=item, **place)


def completed(*output, **fields):
    return event("response.completed", response={"status": "completed", "output": output, **fields})
