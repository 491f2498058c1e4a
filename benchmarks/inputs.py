"""Seeded synthetic traffic, in the shapes that real providers and Codex send."""

import itertools
import json
import random
import string

WORDS = (  # noqa: SIM905
    "the a of to and in is that for it with as on be this function returns value stream file test error "
    "should when each request parser buffer config index module because before after however"
).split()
# One token in ten needs an escape or more than one byte, as in an answer that holds code.
ODD_TOKENS = [".\n\n", "\n", ' "', '")', "\\n", "\t", " café", " →", "数据", " 🙂"]
ARGUMENT_KEY = "cmd"
DONE = b"data: [DONE]\n\n"


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def tokens(count, seed):
    rng = random.Random(seed)
    body = [
        rng.choice(ODD_TOKENS) if rng.random() < 0.1 else " " + rng.choice(WORDS) for _ in range(count - 2)
    ]
    return ["The", *body, "."]


def argument_fragments(count, seed):
    """Pieces that join into one JSON object."""
    escaped = [compact(token)[1:-1] for token in tokens(count - 2, seed)]
    return [f'{{"{ARGUMENT_KEY}":"', *escaped, '"}']


def sse(payload):
    return f"data: {compact(payload)}\n\n".encode()


def chat_frame(choices, **extra):
    return sse(
        {
            "id": "chatcmpl-B7xQk2mVw9ZrT4nLp0aYc8dE",
            "object": "chat.completion.chunk",
            "created": 1790000000,
            "model": "deepseek-chat",
            "system_fingerprint": "fp_3a5770e1b4",
            "choices": choices,
            **extra,
        }
    )


def chat_delta(delta, finish=None, **extra):
    return chat_frame([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}], **extra)


def call_start(index, call_id, name="shell"):
    function = {"name": name, "arguments": ""}
    return {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}


def call_fragment(index, text):
    return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def chat_ending(finish):
    usage = {"prompt_tokens": 120, "completion_tokens": 80, "total_tokens": 200}
    return [chat_delta({}, finish), chat_frame([], usage=usage), DONE]


def chat_stream(deltas, finish="stop", *, obfuscation=False):
    """A whole Chat stream, one event an element: the role, the deltas, the finish, usage and [DONE]."""
    rng = random.Random(0)

    def padding():
        if not obfuscation:
            return {}
        return {
            "obfuscation": "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randrange(16)))
        }

    deltas = [{"role": "assistant", "content": ""}, *deltas]
    return [chat_delta(delta, **padding()) for delta in deltas] + chat_ending(finish)


def chinese_tokens(count, seed):
    rng = random.Random(seed)
    return [
        "".join(chr(rng.randrange(0x4E00, 0x9FA6)) for _ in range(rng.randint(1, 3))) for _ in range(count)
    ]


def ascii_only(events):
    """Chat events as a server writes them that escapes everything outside ASCII."""
    respell = lambda event: json.dumps(json.loads(event[6:]), separators=(",", ":")).encode()  # noqa: E731
    return [event if event == DONE else b"data: %b\n\n" % respell(event) for event in events]


def responses_stream(texts):
    rng, numbers = random.Random(0), itertools.count()

    def frame(kind, **fields):
        data = compact({"type": f"response.{kind}", "sequence_number": next(numbers), **fields})
        return f"event: response.{kind}\ndata: {data}\n\n".encode()

    item = {
        "id": "msg_68af4030592c81938ec0a5fbab4a3e9f05438e46b5f69a3b",
        "type": "message",
        "role": "assistant",
    }
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    whole = item | {"status": "completed", "content": [{"type": "output_text", "text": "".join(texts)}]}
    response = {"id": "resp_68af4030592c81938ec0a5fbab4a3e9f", "object": "response", "model": "gpt-5.5"}
    usage = {"input_tokens": 120, "output_tokens": len(texts), "total_tokens": 120 + len(texts)}
    return [
        frame("created", response=response | {"status": "in_progress", "output": []}),
        frame("output_item.added", output_index=0, item=item | {"status": "in_progress", "content": []}),
        *(
            frame("output_text.delta", **place, delta=text, logprobs=[], obfuscation="x" * rng.randrange(16))
            for text in texts
        ),
        frame("output_item.done", output_index=0, item=whole),
        frame("completed", response=response | {"status": "completed", "output": [whole], "usage": usage}),
    ]


def gemini_stream(texts):
    """Each chunk has the running usage, and ends in CRLF as Google's do."""

    def frame(number, text, **candidate):
        usage = {"promptTokenCount": 120, "candidatesTokenCount": number, "totalTokenCount": 120 + number}
        content = {"parts": [{"text": text}], "role": "model"}
        chunk = {"candidates": [{"content": content, **candidate, "index": 0}], "usageMetadata": usage}
        chunk |= {"modelVersion": "gemini-3.5-flash", "responseId": "B7xQk2mVw9ZrT4nLp0aYc8d"}
        return f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()

    return [*map(frame, itertools.count(1), texts), frame(len(texts), "", finishReason="STOP")]


def anthropic_stream(texts):
    rng = random.Random(0)

    def frame(kind, **fields):
        # Anthropic pads each frame with a varying run of spaces before its last brace.
        data = compact({"type": kind, **fields})[:-1] + " " * rng.randrange(16) + "}"
        return f"event: {kind}\ndata: {data}\n\n".encode()

    message = {
        "model": "claude-sonnet-4-5",
        "id": "msg_01B7xQk2mVw9ZrT4nLp0aYc8",
        "type": "message",
        "role": "assistant",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 120, "output_tokens": 1},
    }
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    return [
        frame("message_start", message=message),
        frame("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(frame("content_block_delta", index=0, delta={"type": "text_delta", "text": t}) for t in texts),
        frame("content_block_stop", index=0),
        frame("message_delta", delta=stop, usage={"output_tokens": len(texts)}),
        frame("message_stop"),
    ]


SCHEMA = {"type": "object", "properties": {ARGUMENT_KEY: {"type": "string"}}, "required": [ARGUMENT_KEY]}
#: The small request that each measured stream answers, by client dialect.
REQUESTS = {
    "responses": {
        "model": "deepseek-chat",
        "input": [{"role": "user", "content": "hi"}],
        "tools": [
            {"type": "function", "name": "shell", "description": "Run a command", "parameters": SCHEMA}
        ],
        "stream": True,
    },
    "anthropic": {
        "model": "deepseek-chat",
        "max_tokens": 4096,
        "messages": [{"role": "user", "content": "hi"}],
        "tools": [{"name": "shell", "description": "Run a command", "input_schema": SCHEMA}],
        "stream": True,
    },
}


def codex_request(size):
    """A Codex history of about `size` bytes, and the tool outputs in it."""

    def prose(count, seed):
        return "".join(tokens(count, seed))

    def message(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    items = [message("developer", "input_text", prose(4000, 0))]
    outputs = []
    written = len(compact(items).encode())
    while written < size:
        turn = len(outputs)
        outputs.append(prose(100 + turn * 97 % 600, turn))
        call = {"call_id": f"call_{turn:08}", "id": f"fc_{turn}", "status": "completed"}
        summary = [{"type": "summary_text", "text": prose(60, turn)}]
        step = [
            {"type": "reasoning", "id": f"rs_{turn}", "summary": summary, "encrypted_content": None},
            message("assistant", "output_text", prose(20, turn)),
            {"type": "function_call", "name": "shell", "arguments": "".join(argument_fragments(20, turn))}
            | call,
            {"type": "function_call_output", "call_id": call["call_id"], "output": outputs[-1]},
        ]
        if turn % 20 == 0:
            step.insert(0, message("user", "input_text", prose(40, turn)))
        items += step
        written += len(compact(step).encode())
    shell = REQUESTS["responses"]["tools"][0]
    others = [shell | {"name": f"tool_{n}", "description": prose(100, n)} for n in range(11)]
    body = {
        "model": "deepseek-chat",
        "stream": True,
        "input": items,
        "tools": [shell, *others],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    return compact(body).encode(), outputs
