"""The streams that `check --url` plays: each is cut, faulty or oddly shaped as some provider's are."""

import gzip
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from streamfsm.testing.answers import Playable, Replay, Script, Served
from streamfsm.testing.rendering import DONE, Json, chat_call, chat_chunk, chat_usage, sse

TOOL = "shell"

_TEXT = ["The fix is", " to delete", " the cache."]
_LIST = ['{"cmd":', '"ls', ' src"}']
_REMOVE = ['{"cmd":', '"rm -r build/', 'tmp"}']
_ERROR = {"error": {"message": "The model server stopped", "type": "server_error", "code": "server_error"}}


class Trial(NamedTuple):
    """One answer that `check --url` puts to a proxy."""

    title: str
    answer: Playable  # a Script serves any upstream dialect, and a Replay only its own
    # The text and the calls' arguments that a client should get, or None if the answer is not whole.
    whole: tuple[str, list[str]] | None = None
    request: Literal["stream", "plain", "malformed"] = "stream"
    # For an answer that is an HTTP error, the statuses that tell a client the same.
    statuses: range | None = None
    retry_after: bool = False
    is_http: bool = False  # It tries the proxy's HTTP, and so can't be put to a library.
    encoding: str = ""  # It is played only to a proxy that accepts this.

    @property
    def id(self) -> str:
        return "-".join(re.findall(r"\w+", self.title.lower().replace("'", "").replace("_", " ")))


class _Reshaped(Playable):
    """A script whose HTTP response is changed. With `stream`, it is that whatever the request asks for."""

    def __init__(
        self, script: Script, change: Callable[[Served], Served] = lambda it: it, stream: bool | None = None
    ) -> None:
        self._script, self._change, self._stream = script, change, stream

    def _whole(self, dialect: str, stream: bool, model: str, number: int) -> Served:
        stream = stream if self._stream is None else self._stream
        return self._change(self._script.serve(dialect, stream, model, number))


def _opening(deltas: list[Json]) -> list[bytes]:
    return [chat_chunk(delta) for delta in [{"role": "assistant", "content": ""}, *deltas]]


def _ending(finish: str) -> list[bytes]:
    return [chat_chunk({}, finish), chat_chunk(None, usage=chat_usage(9)), DONE]


def _says(texts: list[str]) -> list[Json]:
    return [{"content": text} for text in texts]


def _chat(*events: bytes) -> Replay:
    return Replay(b"".join(events), "chat")


def _whole_trials() -> list[Trial]:
    text, list_, remove = "".join(_TEXT), "".join(_LIST), "".join(_REMOVE)
    first, second = chat_call(0, "call_0", TOOL, _LIST), chat_call(1, "call_1", TOOL, _REMOVE)
    plain = _opening(_says(_TEXT)) + _ending("stop")

    def two_calls(title: str, deltas: list[Json], finish: str = "tool_calls") -> Trial:
        return Trial(title, _chat(*_opening(deltas), *_ending(finish)), ("", [list_, remove]))

    def named(index: int, arguments: str) -> Json:
        function = {"name": TOOL, "arguments": arguments}
        return {"index": index, "id": f"call_{index}", "type": "function", "function": function}

    fragments = [delta["tool_calls"][0] for delta in first + second]
    unindexed = [{key: each[key] for key in each if key != "index"} for each in fragments]
    repeated = [named(each["index"], each["function"]["arguments"]) for each in fragments]
    commented = [b": waiting\r\n\r\n" + event.replace(b"\n", b"\r\n") for event in plain]
    return [
        Trial("Plain text", Script(_TEXT), (text, [])),
        Trial(
            "Reasoning, text, a call", Script(_TEXT, reasoning=_TEXT, calls=[(TOOL, _LIST)]), (text, [list_])
        ),
        Trial("Two calls", Script(calls=[(TOOL, _LIST), (TOOL, _REMOVE)]), ("", [list_, remove])),
        Trial("A finish with no `[DONE]`", _chat(*plain[:-1]), (text, [])),
        Trial("`[DONE]` with no finish", _chat(*_opening(_says(_TEXT)), DONE), (text, [])),
        Trial("Comments and CRLF", _chat(*commented), (text, [])),
        Trial(
            "Text after a call",
            _chat(*_opening(first + _says(_TEXT)), *_ending("tool_calls")),
            (text, [list_]),
        ),
        two_calls(
            "Two calls interleaved", [each for pair in zip(first, second, strict=True) for each in pair]
        ),
        two_calls("Two calls in one chunk", [{"tool_calls": [named(0, list_), named(1, remove)]}]),
        two_calls("Two calls, both at index 0", first + chat_call(0, "call_1", TOOL, _REMOVE)),
        two_calls("Two calls with no index", [{"tool_calls": [each]} for each in unindexed]),
        two_calls("Id and name on every fragment", [{"tool_calls": [each]} for each in repeated]),
        two_calls("Calls that finish with `stop`", first + second, "stop"),
    ]


def _broken_trials() -> list[Trial]:
    text, call = Script(_TEXT), Script(calls=[(TOOL, _REMOVE)])
    half_call = _opening(chat_call(0, "call_0", TOOL, _REMOVE[:2]))
    damaged = chat_chunk({"content": " nothing but"})[:-30] + b"\n\n"
    return [
        Trial("Token cap in text", Script(_TEXT[:2], finish="length")),
        Trial("Token cap in a call", Script(calls=[(TOOL, _REMOVE[:2])], finish="length")),
        Trial(
            "Token cap in the second call",
            Script(calls=[(TOOL, _LIST), (TOOL, _REMOVE[:2])], finish="length"),
        ),
        Trial("Content filter in text", Script(_TEXT[:2], finish="filter")),
        Trial("Ends before any output", text.cut("before-output")),
        Trial("Ends in reasoning", Script(_TEXT, reasoning=_TEXT).cut("in-reasoning")),
        Trial("Ends in text", text.cut("in-text")),
        Trial("Ends inside a frame", text.cut("in-frame")),
        Trial("Ends in a call", call.cut("in-call")),
        Trial("Ends in the second call", Script(calls=[(TOOL, _LIST), (TOOL, _REMOVE)]).cut("in-call")),
        Trial("Ends after a whole call, before the finish", call.cut("before-finish")),
        Trial("Ends in a call, then a gateway's `[DONE]`", _chat(*half_call, DONE)),
        Trial("Connection drops in text", text.drop("in-text")),
        Trial("Connection drops in a call", call.drop("in-call")),
        Trial("Connection resets in text", text.reset("in-text")),
        Trial("Connection resets in a call", call.reset("in-call")),
        Trial("Error event in text", text.fail("in-text")),
        Trial("Error event in a call, then `[DONE]`", _chat(*half_call, sse(_ERROR), DONE)),
        Trial(
            "One damaged frame, then a finish", _chat(*_opening(_says(_TEXT[:2])), damaged, *_ending("stop"))
        ),
    ]


def _forged_trials() -> list[Trial]:
    """Servers and gateways put clean endings on answers that were cut."""
    half, whole = chat_call(0, "call_0", TOOL, _REMOVE[:2]), chat_call(0, "call_0", TOOL, _LIST)
    capped = chat_chunk({}, "stop").replace(b'"stop"', b'"stop","native_finish_reason":"MAX_TOKENS"')
    return [
        Trial("Half a call, then `tool_calls`", _chat(*_opening(half), *_ending("tool_calls"))),
        Trial("Half a call, then `stop`", _chat(*_opening(half), *_ending("stop"))),
        Trial(
            "Half a second call, then `tool_calls`",
            _chat(*_opening(whole + chat_call(1, "call_1", TOOL, _REMOVE[:2])), *_ending("tool_calls")),
        ),
        Trial(
            "`stop`, with the token cap as its native reason",
            _chat(*_opening(_says(_TEXT[:2])), capped, DONE),
        ),
    ]


def _with(served: Served, body: bytes, **headers: str) -> Served:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return served._replace(body=body, headers={**served.headers, **named})


def _whole_http_trials() -> list[Trial]:
    script, whole = Script(_TEXT, calls=[(TOOL, _LIST)]), ("".join(_TEXT), ["".join(_LIST)])
    with_length = _Reshaped(script, lambda it: _with(it, it.body, content_length=str(len(it.body))))
    zipped = _Reshaped(script, lambda it: _with(it, gzip.compress(it.body), content_encoding="gzip"))
    return [
        Trial("A stream with a length", with_length, whole),
        Trial("A stream in gzip", zipped, whole, encoding="gzip"),
        Trial("JSON for a stream", _Reshaped(script, stream=False), whole),
        Trial("A plain answer", script, whole, "plain"),
        Trial("A stream for a plain request", _Reshaped(script, stream=True), whole, "plain"),
        Trial("A request that is not JSON", script, None, "malformed", range(400, 500)),
    ]


def _broken_http_trials() -> list[Trial]:
    call = Script(calls=[(TOOL, _REMOVE)])
    page = _Reshaped(
        call, lambda it: _with(it, b"<html><title>Sign in</title></html>", content_type="text/html")
    )
    overflow = "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."
    limited = Script.error(429, "Rate limit reached.", {"retry-after": "1"})
    return [
        Trial("A plain answer ends early", call.cut("in-call"), None, "plain"),
        Trial("Connection drops in a plain answer", call.drop("in-call"), None, "plain"),
        Trial("A page with status 200", page),
        Trial("No answer", _Reshaped(call, lambda it: it._replace(status=0, body=b""))),
        Trial("Context overflow", Script.error(400, overflow), statuses=range(400, 429)),
        Trial("Overloaded", Script.error(503, "Overloaded."), statuses=range(500, 600)),
        Trial("Rate limit", limited, statuses=range(429, 430), retry_after=True),
    ]


def _over_http(trials: list[Trial]) -> list[Trial]:
    return [trial._replace(is_http=True) for trial in trials]


# The whole ones come first, since a proxy may stop asking a provider that keeps failing.
TRIALS = [
    *_whole_trials(),
    *_over_http(_whole_http_trials()),
    *_broken_trials(),
    *_forged_trials(),
    *_over_http(_broken_http_trials()),
]
