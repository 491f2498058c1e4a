"""A Responses stream on its way to the client: its response objects amended, its last event held back."""

import re
import time
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.json import decode, encode

from streamfsm.core.failure import Failure
from streamfsm.core.jsontext import JSON_ERRORS, Json
from streamfsm.state.items import heads_of, join, new_id, split
from streamfsm.state.reading import top_level
from streamfsm.translator import Translator
from streamfsm.wire.sse import Framer, NotAFrame, parse_frame

_ENDINGS = (b"completed", b"incomplete", b"failed")
# JSON holds no raw line break, so these match nothing inside an event's data.
_WATCHED = re.compile(
    rb"event: response\.(created|in_progress|output_item\.done|completed|incomplete|failed)\ndata: (.*)\n\n"
)
_DATA = re.compile(rb"\ndata: (.*)\n\n")


class _EventName(Struct):
    type: Annotated[str, Meta(pattern=r"\A[\w.]+\Z")]


class Reframer:
    """Another server's Responses stream, cut anywhere, as whole frames spelled as our writer's."""

    def __init__(self) -> None:
        self._framer = Framer()

    def feed(self, data: bytes) -> bytes:
        return b"".join(map(_respelled, self._framer.feed(data)))

    def close(self) -> bytes:
        return _respelled(self._framer.close())


def _respelled(frame: bytes) -> bytes:
    try:
        _, payload = parse_frame(frame)
        name = decode(payload, type=_EventName).type
    except (NotAFrame, *JSON_ERRORS):  # a comment, or what the client must judge
        return frame
    return b"event: %b\ndata: %b\n\n" % (name.encode(), payload.replace(b"\n", b" "))


def payloads(frames: bytes) -> list[bytes]:
    """The JSON of each event."""
    return _DATA.findall(frames)


def final_response(frames: bytes) -> Json | None:
    reframer = Reframer()
    for match in _WATCHED.finditer(reframer.feed(frames) + reframer.close()):
        if match[1] in _ENDINGS:
            response: Json = decode(match[2])["response"]
            return response
    return None


def sum_usage(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: sum_usage(first.get(key), second.get(key)) for key in first | second}
    return first + second if type(first) is type(second) is int else first or second


@cache
def _blank() -> Json:
    """A response with every field that the writer gives one."""
    translator = Translator()
    translator.close()
    return translator.response() | {"status": "in_progress", "error": None, "output": [], "usage": None}


def _no_usage() -> Json:
    return dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0) | {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }


class Amender:
    """Mostly it passes the model's frames on. Once it has opened the response itself, it renumbers them.

    A response is a dict whose `id` and `status` are decoded, and whose other values may be JSON text.
    """

    def __init__(self, echo: Json) -> None:
        self.echo = echo
        self.response: Json | None = None  # as last sent
        self.is_own = False
        self._lead: list[Json] = []  # our items, which come before the model's
        self._usage: Json | None = None  # what they cost
        self._done: list[Raw] = []
        self._sequence = 0
        self._latest = b""  # the frames last passed on as they were, which tell the sequence number

    def open(self, settings: Json) -> bytes:
        """Begin a response of our own, or show that it is still alive."""
        opening = b""
        if self.response is None:
            self.is_own = True
            self.echo |= {"id": new_id("resp"), "created_at": int(time.time())}
            self.response = _blank() | settings | self.echo
            opening = self._frame({"type": "response.created", "response": self.response})
        return opening + self._frame({"type": "response.in_progress", "response": self.response})

    def lead_with(self, item: Json, usage: Json | None) -> bytes:
        self._lead, self._usage = [item], usage
        return b"".join(
            self._frame({"type": f"response.output_item.{step}", "output_index": 0, "item": item})
            for step in ("added", "done")
        )

    def take(self, frames: bytes) -> tuple[bytes, Json | None]:
        """The frames up to the terminal event, and its response if it is among them."""
        if self.is_own:
            return self._renumber(frames)
        pieces, start, final = [], 0, None
        for match in _WATCHED.finditer(frames):
            event: Json = top_level(match[2])
            if match[1] == b"output_item.done":
                self._done.append(event["item"].copy())
                continue
            pieces.append(frames[start : match.start()])
            start = match.end()
            if match[1] in _ENDINGS:
                self._sequence = decode(event.get("sequence_number", b"0"))
                final = self.amend(event["response"])
                break
            self.response = event["response"] = self.amend(event["response"])
            pieces.append(b"event: response.%b\ndata: %b\n\n" % (match[1], encode(event)))
        if final is not None:
            self._latest = b""
            return b"".join(pieces), final
        if b"\ndata: " in frames:
            self._latest = frames
        return b"".join([*pieces, frames[start:]]) if pieces else frames, None

    def amend(self, text: bytes | Raw) -> Json:
        """The model's response, as this request's."""
        response: Json = top_level(text)
        response |= {name: decode(response[name]) for name in ("id", "status")} | self.echo
        if self._lead and response["status"] != "in_progress":
            response["output"] = Raw(join([encode(self._lead), encode(split(response["output"]))]))
            response["usage"] = sum_usage(self._usage, decode(response["usage"]))
        return response

    def ending(self, status: str, **fields: Any) -> Json:
        """The response as far as it has come, with only the items that were closed."""
        if status == "completed":
            fields |= {"completed_at": int(time.time()), "usage": self._usage or _no_usage()}
        output = Raw(encode([*self._lead, *self._done]))
        return (self.response or {}) | {"status": status, "output": output, "usage": self._usage} | fields

    def end(self, response: Json) -> bytes:
        if self._latest:
            self._sequence = decode(payloads(self._latest)[-1]).get("sequence_number", 0) + 1
        return self._frame({"type": f"response.{response['status']}", "response": response})

    def fail(self, held: bytes, response: Json, failure: Failure) -> bytes:
        """End as failed after all. Calls are released with the terminal event, so `held` has theirs."""
        output = response["output"]
        calls = {index for index, head in enumerate(heads_of(output)) if head.is_call}
        frames = []
        if events := list(map(decode, payloads(held))):
            self._sequence = events[0].get("sequence_number", 0)
            frames = [self._frame(event) for event in events if event.get("output_index") not in calls]
        changes = {
            "status": "failed",
            "error": {"code": failure.code, "message": failure.message},
            "output": [item for index, item in enumerate(split(output)) if index not in calls],
            "store": False,
        }
        nothing = dict.fromkeys(("completed_at", "incomplete_details"))
        return b"".join(frames) + self.end(response | changes | nothing)

    def _renumber(self, frames: bytes) -> tuple[bytes, Json | None]:
        out: list[bytes] = []
        for kind, event in _events(frames):
            if "response" in event:
                response = event["response"] = self.amend(event["response"])
                if response["status"] != "in_progress":
                    return b"".join(out), response
            if "output_index" in event:
                event["output_index"] = decode(event["output_index"]) + len(self._lead)
            if kind == "response.output_item.done":
                self._done.append(event["item"])
            if kind != "response.created":
                out.append(self._frame(event | {"type": kind}))
        return b"".join(out), None

    def _frame(self, event: Json) -> bytes:
        numbered = {"type": event["type"], "sequence_number": 0} | event | {"sequence_number": self._sequence}
        self._sequence += 1
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(numbered))


def _events(frames: bytes) -> Iterator[tuple[str, Json]]:
    for payload in payloads(frames):
        event = top_level(payload)
        yield decode(event["type"]), event
