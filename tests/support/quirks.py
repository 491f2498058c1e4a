"""One Chat answer, told in each way that providers tell it, and ended in each way that they fail."""

import json
from copy import deepcopy
from itertools import count

REASONING = ["Two cities, ", "so two calls."]
TEXT = ["Zoë, ", "the <think> tag aside, ", "I'll check\u2028both\x85", " 🌦 & report."]
# The second fragment of the first call begins as the first does, which a reader must not take for a repeat.
FRAGMENTS = [['{"a":', '{"a":', '"Oslo"}}'], ['{"city"', ':"東京"}']]
CALLS = [(name, "".join(parts)) for name, parts in zip(["weather", "tides"], FRAGMENTS, strict=True)]
TOKENS = {"prompt_tokens": 31, "completion_tokens": 17, "total_tokens": 48}
CACHED = 8
USAGE = TOKENS | {"prompt_tokens_details": {"cached_tokens": CACHED}}
DONE = "[DONE]"


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c7", "object": "chat.completion.chunk", "created": 9, "model": "m", "choices": [choice]}


def bare(**fields):
    return chunk() | {"choices": []} | fields


def call(index):
    function = {"name": CALLS[index][0], "arguments": ""}
    opening = {"index": index, "id": f"call_{index}", "type": "function", "function": function}
    pieces = [{"index": index, "function": {"arguments": part}} for part in FRAGMENTS[index]]
    return [chunk(tool_calls=[entry]) for entry in [opening, *pieces]]


def entire(index, **changes):
    name, arguments = CALLS[index]
    function = {"name": name, "arguments": arguments} | changes
    return {"index": index, "id": f"call_{index}", "type": "function", "function": function}


PLAIN = {
    "start": [chunk(role="assistant", content="")],
    "reasoning": [chunk(reasoning_content=part) for part in REASONING],
    "text": [chunk(content=part) for part in TEXT],
    "calls": call(0) + call(1),
    "finish": [chunk("tool_calls")],
    "usage": [bare(usage=USAGE)],
    "end": [DONE],
}


def events(order="start reasoning text calls finish usage end", **parts):
    return [deepcopy(event) for name in order.split() for event in (PLAIN | parts)[name]]


def edited(level, change, **parts):
    """`change(object, number)` is applied to every chunk, choice, delta or call fragment."""
    stream = events(**parts)
    found = {"chunk": [event for event in stream if event != DONE]}
    found["choice"] = [choice for event in found["chunk"] for choice in event["choices"]]
    found["delta"] = [choice["delta"] for choice in found["choice"]]
    found["fragment"] = [entry for delta in found["delta"] for entry in delta.get("tool_calls", ())]
    for number, each in enumerate(found[level]):
        change(each, number)
    return stream


def with_fields(level, **fields):
    return edited(level, lambda each, _: each.update(fields | each))


def without(level, *keys):
    return edited(level, lambda each, _: [each.pop(key, None) for key in keys])


def sse(stream, line="data: {}\n\n", **dumps):
    """A string in `stream`, other than the end marker, is a frame as it stands."""
    dumps = {"separators": (",", ":"), "ensure_ascii": False} | dumps
    payloads = (json.dumps(e, **dumps) if isinstance(e, dict) else e for e in stream)
    frames = (payload if payload.endswith("\n") else line.format(payload) for payload in payloads)
    return "".join(frames).encode(errors="backslashreplace")


def thinking(make):
    return events(reasoning=[chunk(**make(part)) for part in REASONING])


def details(part):
    return [{"type": "reasoning.text", "index": 0, "text": part}]


def identified(entry, _):
    entry["id"], entry["function"]["name"] = f"call_{entry['index']}", CALLS[entry["index"]][0]


def blanked(entry, _):
    entry.setdefault("id", "")
    entry["function"].setdefault("name", "")


def in_choice(finish=None, **fields):
    event = chunk(finish)
    event["choices"][0] |= fields
    return event


def name_last(index):
    opening, first, *rest = call(index)
    name = opening["choices"][0]["delta"]["tool_calls"][0]["function"].pop("name")
    return [opening, first, chunk(tool_calls=[{"index": index, "function": {"name": name}}]), *rest]


def running_totals():
    totals = count(1)
    stream = events(usage=[])
    for event in stream[:-2]:
        event["usage"] = {"prompt_tokens": 31, "completion_tokens": next(totals)}
    stream[-2]["usage"] = USAGE
    return stream


_SCREENING = {"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []}
_TAGGED = "<think>" + "".join(REASONING) + "</think>"
_A, _B = call(0), call(1)

_SPELLINGS = {
    "plain": events(),
    # The envelope
    "a first chunk with no identity": events(start=[_SCREENING]),
    "chunks with no identity": without("chunk", "id", "object", "created", "model"),
    "an identity that keeps changing": edited("chunk", lambda c, n: c.update(id=f"c{n}", created=n)),
    "padding of changing length": edited("chunk", lambda c, n: c.update(obfuscation="x" * (n % 5))),
    "vendor keys": with_fields("chunk", provider="p", timings={"ms": 1.5}, system_fingerprint=None),
    "keys in another order": [dict(reversed(e.items())) if e != DONE else e for e in events()],
    "choices with no index": without("choice", "index"),
    "null and absent deltas": events(start=[in_choice(delta=None), bare(choices=[{"index": 0}])]),
    "null and absent choices": events(start=[bare(choices=None), {"id": "c7"}]),
    "logprobs that are no object": with_fields("choice", logprobs=0),
    "a copy of the delta beside it": edited("choice", lambda c, _: c.update(text=c["delta"].get("content"))),
    "a role in every delta": with_fields("delta", role="assistant"),
    "null for every unused field": with_fields("delta", content=None, tool_calls=None, function_call=None),
    "an empty list of calls in every delta": with_fields("delta", tool_calls=[]),
    # Reasoning and text
    "reasoning under its other name": thinking(lambda part: {"reasoning": part}),
    "reasoning in two fields": thinking(lambda part: {"reasoning": part, "reasoning_content": part}),
    "reasoning also as details": thinking(
        lambda part: {"reasoning": part, "reasoning_details": details(part)}
    ),
    "reasoning only as details": thinking(lambda part: {"reasoning_details": details(part)}),
    "content as typed parts": events(
        reasoning=[
            chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": part}]}])
            for part in REASONING
        ],
        text=[chunk(content=[{"type": "text", "text": TEXT[0]}]), *PLAIN["text"][1:]],
    ),
    "think tags cut across chunks": events(
        reasoning=[chunk(content=_TAGGED[at : at + 4]) for at in range(0, len(_TAGGED), 4)]
    ),
    "reasoning after the text": events("start text reasoning calls finish usage end"),
    "text after the calls": events("start reasoning calls text finish usage end"),
    "text after the finish reason": events("start reasoning calls finish text usage end"),
    "a surrogate pair in two chunks": events(
        text=[*PLAIN["text"][:-1], chunk(content=" \ud83c"), chunk(content="\udf26 & report.")]
    ),
    # Calls
    "whole calls in one finishing chunk": events(
        calls=[], finish=[chunk("tool_calls", tool_calls=[entire(0), entire(1)])]
    ),
    "calls outside the delta": events(
        calls=[in_choice(tool_calls=[entire(n) | {"index": -1}]) for n in (0, 1)]
    ),
    "arguments as an object": events(
        calls=[chunk(tool_calls=[entire(n, arguments=json.loads(CALLS[n][1]))]) for n in (0, 1)]
    ),
    "interleaved fragments": events(calls=[_A[0], _B[0], _A[1], _B[1], _A[2], _B[2], _A[3]]),
    "a name after the first arguments": events(calls=name_last(0) + name_last(1)),
    "no call ids": without("fragment", "id"),
    "one id for both calls": edited("fragment", lambda f, _: f.update(id="call_0")),
    "a new id on every fragment": edited("fragment", lambda f, n: f.update(id=f"call_{n}")),
    "id and name on every fragment": edited("fragment", identified),
    "empty id and name on later fragments": edited("fragment", blanked),
    "no indexes": without("fragment", "index"),
    "every index zero": edited("fragment", lambda f, _: f.update(index=0)),
    "indexes from one": edited("fragment", lambda f, _: f.update(index=f["index"] + 1)),
    # The finish
    "stop for an answer with calls": events(finish=[chunk("stop")]),
    "a finish reason that changes": events(finish=[chunk("tool_calls"), chunk("stop")]),
    "a finish reason after each call": events(calls=[*_A, chunk("tool_calls"), *_B]),
    "empty finish reasons on the way": edited(
        "choice", lambda c, _: c.update(finish_reason=c["finish_reason"] or "")
    ),
    "no finish reason": events(finish=[]),
    "no end marker": events(end=[]),
    "data after the end marker": events(end=[DONE, chunk(content="late")]),
    # Usage
    "usage with the finish reason": events(finish=[chunk("tool_calls") | {"usage": USAGE}], usage=[]),
    "usage inside the choice": events(finish=[in_choice("tool_calls", usage=USAGE)], usage=[]),
    "usage under a vendor's key": events(usage=[bare(x_groq={"usage": USAGE})]),
    "usage as running totals": running_totals(),
    "usage and then zeros": events(usage=[bare(usage=USAGE), bare(usage=dict.fromkeys(TOKENS, 0))]),
    "null counts before the usage": events(usage=[bare(usage=dict.fromkeys(TOKENS)), bare(usage=USAGE)]),
    "hollow usage details": events(usage=[bare(usage=USAGE | {"completion_tokens_details": None})]),
    "cache hits under another name": events(usage=[bare(usage=TOKENS | {"prompt_cache_hit_tokens": CACHED})]),
}

# Each of these means the whole answer.
WHOLE = {name: sse(stream) for name, stream in _SPELLINGS.items()} | {
    "CRLF": sse(events(), "data: {}\r\n\r\n"),
    "no space after the colon": sse(events(), "data:{}\n\n"),
    "comments, ids and retries": sse(events(), ": busy\n\nid: 1\nretry: 50\ndata: {}\n\n"),
    "no final blank line": sse(events()).rstrip(),
    "spaces and ASCII escapes": sse(events(), separators=None, ensure_ascii=True),
    "escapes of ASCII": sse(events()).replace(b"<", b"\\u003c").replace(b"&", b"\\u0026"),
}

_HALF = events("start reasoning text calls")[:-1]
_ERROR = {"message": "It broke.", "code": 502}
_CUT, _CAPPED = ("incomplete", "stream_truncated"), ("incomplete", "max_output_tokens")

# Each stops inside the second call, or before any, with this status and reason. None stands for any reason.
BROKEN = {
    "a cut in the arguments": (sse(_HALF), _CUT),
    "a cut inside a frame": (sse(events("start reasoning text calls"))[:-30], _CUT),
    "a cut before the finish reason": (sse(events("start reasoning text calls")), _CUT),
    "a cut in the text": (sse(events("start reasoning text")), _CUT),
    "a cut and a gateway's end marker": (sse([*_HALF, DONE]), _CUT),
    "the cap in the arguments": (sse([*_HALF, chunk("length"), DONE]), _CAPPED),
    "the cap in the text": (
        sse([*events("start reasoning text")[:-1], chunk("length", content=TEXT[-1]), DONE]),
        _CAPPED,
    ),
    "a filter": (sse([*_HALF, chunk("content_filter"), DONE]), ("incomplete", "content_filter")),
    "an error": (sse([*_HALF, {"error": _ERROR}]), ("failed", None)),
    "an error and the end marker": (
        sse([*_HALF, {"error": _ERROR | {"code": "insufficient_quota"}}, DONE]),
        ("failed", "insufficient_quota"),
    ),
    "an error and then the rest": (sse([*_HALF, {"error": _ERROR}, *events()[-4:]]), ("failed", None)),
    "an error beside a clean finish": (
        sse([*_HALF, chunk("stop") | {"error": _ERROR}, DONE]),
        ("failed", None),
    ),
    "an error inside the choice": (
        sse([*_HALF, in_choice("error", error="It broke."), DONE]),
        ("failed", None),
    ),
    "a flat error": (sse([*_HALF, {"object": "error", **_ERROR}, DONE]), ("failed", None)),
    "an error as a named event": (sse([*_HALF, "event: error\n", {"error": _ERROR}]), ("failed", None)),
    "an error as an SSE field": (sse([*_HALF, f"error: {json.dumps(_ERROR)}\n\n", DONE]), ("failed", None)),
}
