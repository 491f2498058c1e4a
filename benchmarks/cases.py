"""The scoreboard's Chat streams: each is cut, faulty or oddly shaped in one way that providers' are."""

from typing import NamedTuple

from benchmarks.inputs import DONE, call_fragment, call_start, chat_delta, chat_ending, chat_stream, sse

TEXT = ["The fix is", " to delete", " the cache."]
REMOVE = ['{"cmd":', '"rm -r build/', 'tmp"}']
LIST = ['{"cmd":', '"ls', ' src"}']
ERROR = sse(
    {"error": {"message": "The model server stopped", "type": "server_error", "code": "server_error"}}
)


class Case(NamedTuple):
    title: str
    events: list[bytes]
    #: The text and the calls' arguments that a client should get, or None if the answer is not whole.
    answer: tuple[str, list[str]] | None = None
    drops_connection: bool = False


def opening(deltas):
    return [chat_delta(delta) for delta in [{"role": "assistant", "content": ""}, *deltas]]


def says(texts, key="content"):
    return [{key: text} for text in texts]


def calls(index, fragments, call_id=None):
    return [
        call_start(index, call_id or f"call_{index}"),
        *(call_fragment(index, each) for each in fragments),
    ]


def edited(deltas, edit):
    return [{"tool_calls": [edit(call) for call in delta["tool_calls"]]} for delta in deltas]


def unfinished_cases():
    text, half_call = opening(says(TEXT[:2])), opening(calls(0, REMOVE[:2]))
    damaged = chat_delta({"content": " nothing but"})[:-45] + b"\n\n"
    return [
        Case("Ends before any output", opening([])),
        Case("Ends in reasoning", opening(says(TEXT[:2], "reasoning_content"))),
        Case("Ends in text", text),
        Case("Ends inside a frame", [*text, chat_delta({"content": TEXT[2]})[:-45]]),
        Case("Ends in a call", half_call),
        Case("Ends in the second call", opening(calls(0, LIST) + calls(1, REMOVE[:2]))),
        Case("Connection drops in text", text, drops_connection=True),
        Case("Connection drops in a call", half_call, drops_connection=True),
        Case("`length` in text", text + chat_ending("length")),
        Case("`length` in a call", half_call + chat_ending("length")),
        Case("`content_filter` in text", text + chat_ending("content_filter")),
        Case("Error object in text", [*text, ERROR]),
        Case("Error object in a call, then `[DONE]`", [*half_call, ERROR, DONE]),
        Case("One damaged frame, then a finish", [*text, damaged, *chat_ending("stop")]),
    ]


def whole_cases():
    plain = chat_stream(says(TEXT))
    text, remove, list_ = "".join(TEXT), "".join(REMOVE), "".join(LIST)
    first, second = calls(0, LIST), calls(1, REMOVE)

    def two_calls(title, deltas, finish="tool_calls"):
        return Case(title, chat_stream(deltas, finish), ("", [list_, remove]))

    def whole(index, arguments):
        [call] = call_start(index, f"call_{index}")["tool_calls"]
        return call | {"function": {"name": "shell", "arguments": arguments}}

    def with_identity(call):
        return whole(call["index"], call["function"]["arguments"])

    reasoned = says(TEXT, "reasoning_content") + says(TEXT) + first
    with_comments = [b": waiting\r\n\r\n" + event.replace(b"\n", b"\r\n") for event in plain]
    return [
        Case("Plain text", plain, (text, [])),
        Case("A finish with no `[DONE]`", plain[:-1], (text, [])),
        Case("`[DONE]` with no finish", [*opening(says(TEXT)), DONE], (text, [])),
        Case("Comments and CRLF", with_comments, (text, [])),
        Case("Reasoning, text, a call", chat_stream(reasoned, "tool_calls"), (text, [list_])),
        Case("Text after a call", chat_stream(first + says(TEXT), "tool_calls"), (text, [list_])),
        two_calls(
            "Two calls interleaved", [delta for pair in zip(first, second, strict=True) for delta in pair]
        ),
        two_calls("Two calls in one chunk", [{"tool_calls": [whole(0, list_), whole(1, remove)]}]),
        two_calls("Two calls, both at index 0", first + calls(0, REMOVE, "call_1")),
        two_calls(
            "Two calls with no index",
            edited(first + second, lambda call: {key: call[key] for key in call if key != "index"}),
        ),
        two_calls("Id and name on every fragment", edited(first + second, with_identity)),
        two_calls("Calls that finish with `stop`", first + second, "stop"),
    ]


CASES = unfinished_cases() + whole_cases()
