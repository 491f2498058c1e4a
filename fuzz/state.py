"""What must hold for any frames on the socket, and for any contents of a store."""

import asyncio
import json
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from fuzz.options import Options
from streamfsm import RequestError, convert_request
from streamfsm.server import Settings, driver
from streamfsm.server.proxy import Proxy
from streamfsm.server.websocket import ResponsesSocket
from streamfsm.state import Resolver, Store

_CALL = {"index": 0, "id": "call_1", "function": {"name": "f", "arguments": "{}"}}
_ANSWER = [
    b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()
    for choice in (
        {"delta": {"content": "Hi"}},
        {"delta": {"tool_calls": [_CALL]}},
        {"finish_reason": "stop"},
    )
]
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ENTRY = re.compile(rb'^data: \["([ -~]*?)",(.*)\]$', re.MULTILINE)


class _Entries(Store):
    """One owner's, by their names."""

    blocks = False

    def __init__(self, entries: dict[str, bytes]) -> None:
        self.entries = entries

    def read(self, keys):
        return [self.entries.get(key.partition(":")[2]) for key in keys]

    def write(self, entries, renew=(), expect=None):
        if self.read(expect or {}) != list((expect or {}).values()):
            return False
        self.entries |= {key.partition(":")[2]: value for key, value in entries.items()}
        return True


def socket(data: bytes) -> None:
    """Every frame but an interrupt gets one answer, and every response that opens ends once."""
    options = Options(data)
    frames = [frame.removeprefix(b"data: ") for frame in options.body.split(b"\n\n") if frame]
    events = asyncio.run(_talk(frames, options))
    opened = Counter(event["response"]["id"] for event in events if event["type"] == "response.created")
    ended = Counter(event["response"]["id"] for event in events if event["type"] in _ENDINGS)
    assert opened == ended and set(ended.values()) <= {1}, "a response did not end once"
    answers = len(ended) + sum(event["type"] in ("error", "response.steer.failed") for event in events)
    assert sum(not re.search(rb"interrupt|\\u", frame) for frame in frames) <= answers <= len(frames)


async def _talk(frames: list[bytes], options: Options) -> list[dict]:
    events, last_id = [], b"none"
    patience, is_whole = options.pick(1000, 0, 1, 2, 3), options.pick(True, True, False)
    waiting = iter([{"type": "websocket.connect"}, *frames])

    class Request:
        """Stands in for the HTTP client, and answers a chunk in each turn of the loop."""

        def __init__(self, pool, url, headers, content, receiver, is_repeatable):
            self.task = asyncio.create_task(self.answer(receiver))
            self.pause = self.resume = self.tick = lambda *_: None

        async def answer(self, receiver):
            receiver.head_received(200, {})
            for chunk in _ANSWER if is_whole else _ANSWER[:2]:
                receiver.body_received(chunk)
                await asyncio.sleep(0)
            receiver.body_ended(None)

        def close(self, is_reusable):
            self.task.cancel()

    async def receive():
        frame = next(waiting, None)
        for _ in range(patience if frame else 100_000):
            if len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0)
            else:
                break
        if isinstance(frame, bytes):
            return {"type": "websocket.receive", "bytes": frame.replace(b"LAST", last_id)}
        return frame or {"type": "websocket.disconnect"}

    async def send(message):
        nonlocal last_id
        if message["type"] == "websocket.send":
            events.append(event := json.loads(message["text"].encode(), parse_int=str))
            last_id = event["response"]["id"].encode() if "response" in event else last_id

    store = options.pick(_Entries({}), "none")
    proxy = Proxy(Settings(upstream="http://upstream", store=store, limits=options.limits(), attempts=1))
    with patch.object(driver, "Request", Request):
        await ResponsesSocket(proxy, {"headers": []}, "/v1/responses", send).run(receive)
    return events


def stored(data: bytes) -> None:
    """A damaged store gives a `RequestError`, or else JSON."""
    entries = {name.decode(): b"1:" + value for name, value in _ENTRY.findall(Options(data).body)}
    resolver = Resolver(_Entries(entries))
    steps = [
        partial(_respond, resolver, "9", previous_response_id="resp_2"),
        partial(_respond, resolver, "8", conversation="conv_1"),
        partial(_respond, resolver, "7", input=[{"type": "item_reference", "id": "msg_1_0"}]),
        partial(resolver.serve, "POST", "/v1/conversations/conv_1/items", body=b'{"items":"Hi"}'),
    ]
    response, conversation = "/v1/responses/resp_2", "/v1/conversations/conv_1"
    paths = [f"{conversation}/items/msg_1_0", response, "/v1/responses/resp_1", conversation]
    listings = [f"{response}/input_items", f"{conversation}/items"]
    steps += [partial(resolver.serve, "GET", path) for path in listings + paths]
    steps += [partial(resolver.serve, "DELETE", path) for path in paths]
    for step in steps:
        with suppress(RequestError):
            json.dumps(step(), ensure_ascii=False).encode()


def _respond(resolver: Resolver, serial: str, **fields: object) -> object:
    resolved = resolver.resolve({"model": "m", "input": "Hi", **fields})
    translator = convert_request(resolved.body).translator(new_id=lambda: serial, clock=lambda: 1)
    translator.feed(b"".join(_ANSWER))
    translator.close()
    return json.loads(resolved.finish(translator.response()))


def store_contents() -> list[bytes]:
    """A conversation, a response in it, and one that continues that."""
    resolver = Resolver(store := _Entries({}))
    made = resolver.serve("POST", "/v1/conversations", body=b'{"items":"Hi","metadata":{"a":"b"}}')["id"]
    _respond(resolver, "1", conversation=made)
    _respond(resolver, "2", previous_response_id="resp_1")
    entries = (b'data: ["%b",%b]\n\n' % (name.encode(), value[2:]) for name, value in store.entries.items())
    return [b"".join(entries).replace(made.encode(), b"conv_1")]
