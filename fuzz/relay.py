"""What must hold for any events that a driver reports to a `Relay`, in any order."""

import json
from contextlib import suppress
from random import Random
from zlib import crc32

from fuzz.options import Options
from streamfsm import Gateway, RequestError, parse_events
from streamfsm.check import check_stream
from streamfsm.core.failure import SHUTTING_DOWN, ApiError
from streamfsm.gateway import Done, Head, Post, Release, Run
from streamfsm.gateway.reply import INTERRUPT
from streamfsm.state import Resolver, StoreError
from streamfsm.store.memory import MemoryStore

_BUDGET = 1 << 26
_USER = {"role": "user", "content": "Hi"}
_TOOLS = [{"type": "function", "name": "f", "parameters": {"type": "object"}}]
_RESPONSES = {"input": "Hi", "tools": _TOOLS}
_EAGER = [{"type": "compaction", "compact_threshold": 1}]
_HISTORY = [_USER, {"role": "assistant", "content": "So?"}, _USER]
_REQUESTS = [
    ("/v1/responses", _RESPONSES),
    ("/v1/responses", _RESPONSES | {"store": False}),
    ("/v1/responses", _RESPONSES | {"store": True}),
    ("/v1/responses", _RESPONSES | {"previous_response_id": "resp_none"}),
    ("/v1/responses", {"input": _HISTORY, "context_management": _EAGER}),
    ("/v1/responses", {"input": [_USER, {"type": "compaction_trigger"}]}),
    ("/v1/responses/compact", {"input": _HISTORY, "stream": False}),
    ("/v1/chat/completions", {"messages": [_USER]}),
    ("/v1/messages", {"messages": [_USER], "max_tokens": 99}),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", {"contents": [{"parts": [{"text": "Hi"}]}]}),
]


class _Store(MemoryStore):
    """A store whose jobs go to the driver, and which can be taken down."""

    blocks = True
    is_down = False

    def write(self, *arguments):
        if self.is_down:
            raise StoreError("it is down")
        return super().write(*arguments)


class _Driver:
    """A driver that reports what it is told to, whether or not the relay awaits it."""

    def __init__(self, relay, store) -> None:
        self.relay, self.store = relay, store
        self.takes_interrupts = relay.reply.receipt.client == "responses"  # Only that API has them.
        self.outstanding = self.head = self.done = None
        self.sent, self.fed, self.posts, self.now = b"", b"", 0, 0.0
        self.drain()

    def drain(self, frames: bytes = b"") -> None:
        commands = [*filter(None, [frames]), *self.relay.commands]
        self.relay.commands.clear()
        for command in commands:
            assert self.done is None, "a command after Done"
            if isinstance(command, Post | Run):
                assert self.outstanding is None, "two things are outstanding"
                self.outstanding = command
                self.posts += isinstance(command, Post)
            elif isinstance(command, Release):
                self.outstanding = None
            elif isinstance(command, Head):
                assert self.head is None, "a second head"
                self.head = command
            elif isinstance(command, Done):
                assert self.outstanding is None, "an upstream or a job was never let go"
                self.done = command
            else:
                assert self.head is not None, "bytes before the head"
                self.sent += command

    def feed(self, data: bytes) -> None:
        self.fed += data
        self.drain(self.relay.feed(data))

    def tick(self, seconds: float, is_blocked: bool = False) -> None:
        self.now += seconds
        self.relay.tick(self.now, is_blocked)

    def finish_job(self, error: Exception | None = None) -> None:
        result = None
        if isinstance(run := self.outstanding, Run):
            self.outstanding = None
            try:
                result = None if error else run.job()
            except ApiError as raised:
                error = raised
        self.relay.done(result, error)


_LOST_JOB = ChildProcessError("the job's process ended")
_EVENTS = {
    b"ok": lambda d: d.relay.head(200, {"content-type": "text/event-stream"}),
    b"page": lambda d: d.relay.head(200, {"content-type": "text/html"}),
    b"refused": lambda d: d.relay.head(400, {}),
    b"throttled": lambda d: d.relay.head(429, {"retry-after": "1"}),
    b"busy": lambda d: d.relay.head(503, {}),
    b"end": lambda d: d.relay.end(),
    b"reset": lambda d: d.relay.end(ConnectionResetError("reset")),
    b"job": _Driver.finish_job,
    b"lost job": lambda d: d.finish_job(_LOST_JOB),
    b"store down": lambda d: setattr(d.store, "is_down", True),
    b"second": lambda d: d.tick(1),
    b"minute": lambda d: d.tick(60),
    b"hour": lambda d: d.tick(3600),
    b"blocked": lambda d: d.tick(3600, True),
    b"left": lambda d: d.relay.stop(),
    b"shutdown": lambda d: d.relay.stop(SHUTTING_DOWN),
    b"interrupt": lambda d: d.relay.stop(INTERRUPT) if d.takes_interrupts else None,
}


def events(data: bytes) -> None:
    """The commands keep their order, the client gets one legal response, and nothing stays reserved.

    A frame with `data:` is fed. Any other names an event, or stands for one.
    """
    options, store = Options(data), _Store()
    path, fields = options.pick(*_REQUESTS)
    gateway = Gateway(
        options.pick("default", "vllm"),
        upstream="chat",
        attempts=options.pick(None, 1, 3),
        store=store,
        body_budget=_BUDGET,
    )
    body = {"model": "m", "stream": options.pick(True, True, False)} | fields
    driver = _Driver(gateway.open("POST", path, {}, json.dumps(body).encode()), store)
    for frame in options.body.split(b"\n\n"):
        if b"data:" in frame:
            driver.feed(frame + b"\n\n")
        else:
            _EVENTS.get(frame, [*_EVENTS.values()][crc32(frame) % len(_EVENTS)])(driver)
            driver.drain()
    for _ in range(400):  # With nothing more from its upstreams, a call ends by its timeouts.
        if driver.done is None:
            driver.finish_job() if isinstance(driver.outstanding, Run) else driver.tick(3600)
            driver.drain()
    _judge(driver)
    assert gateway.options.budget.free_bytes == _BUDGET, "a share of the body budget was never given back"


def _judge(driver: _Driver) -> None:
    assert driver.done is not None and driver.head is not None, "the call never ended"
    receipt, error = driver.done.receipt, driver.done.error
    if not (error is None or error is _LOST_JOB or isinstance(error, ApiError)):
        raise error
    assert driver.posts <= receipt.attempts
    if receipt.outcome == "completed":
        signs = (b"finish_reason", b"[DONE]", b"\\u00")
        assert any(sign in driver.fed for sign in signs), "a cut passed as finished"
    if receipt.outcome == "disconnected":
        return
    if driver.head.is_stream:
        assert not (faults := check_stream(driver.sent, dialect=receipt.client)), faults
        response = parse_events(driver.sent)[-1].data["response"] if receipt.client == "responses" else {}
    else:
        response = json.loads(driver.sent)
        assert (driver.head.status == 200) == (not response.get("error"))
    if response.get("object") == "response":
        assert response["status"] == receipt.outcome
        stored = None
        with suppress(RequestError):
            stored = Resolver(driver.store).serve("GET", f"/v1/responses/{response['id']}")
        if response["store"] and response["status"] != "failed":
            assert stored == response, "the client and the store disagree"


def seeds() -> list[bytes]:
    def chunk(finish=None, **delta):
        return b"data: " + json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}).encode()

    call = {"index": 0, "id": "call_1", "function": {"name": "f", "arguments": "{}"}}
    begun = [b"job", b"ok", chunk(content="Hel"), b"second", chunk(content="lo")]
    whole = [*begun, chunk("stop"), b"data: [DONE]", b"end", b"job"]
    calling = [*begun, chunk(tool_calls=[call]), b"minute", b"minute", chunk("tool_calls"), b"end", b"job"]
    stories = [whole * 2, calling * 2, [*begun, b"reset", *calling], [b"busy", b"end", *whole]]
    random = Random(0)
    for _ in range(300):  # Each is one of those four, with stray events put in.
        story = random.choice(stories[:4]).copy()
        for _ in range(random.randint(1, 3)):
            story.insert(random.randrange(len(story)), random.choice([*_EVENTS]))
        stories.append(story)
    return [b"\n\n".join(story) for story in stories]
