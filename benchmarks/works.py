"""What is measured, and what a right output looks like."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product

from benchmarks import agents, inputs
from benchmarks.answers import Answer, carries_recording, read_answer, split_events
from benchmarks.workers import AGENTS, COMPILED, LITELLM, PURE, ROSETTA

OURS = (COMPILED, PURE)
WITH_ROSETTA = (*OURS, ROSETTA)
EVERYONE = (*WITH_ROSETTA, AGENTS, LITELLM)
SENT_ON = {"contenders": OURS, "timed_method": "send_on"}
UNITS = {"µs an event": 1e6, "µs a stream": 1e6, "ms": 1e3}


@dataclass
class Work:
    key: str
    title: str
    inputs: list[tuple]
    is_right: Callable[[list[bytes]], bool]
    contenders: tuple = WITH_ROSETTA
    method: str = "translate"
    #: The method to time, if the one that is checked does more than the library's own work.
    timed_method: str | None = None
    options: dict = field(default_factory=dict)
    unit: str = "µs an event"
    #: The key of the work that is a tenth of this one.
    ten_times: str | None = None
    #: The key of the work whose time this one's is shown as a multiple of.
    beside: str | None = None
    #: Whether it is timed once in a new process, rather than in a loop.
    is_first_pass: bool = False

    @property
    def base(self):
        return self.ten_times or self.beside

    @property
    def events(self):
        return sum(len(events) for (events,) in self.inputs)

    def in_unit(self, seconds):
        return seconds * UNITS[self.unit] / (self.events if self.unit == "µs an event" else 1)

    def check(self, worker):
        if not self.is_right(worker.run(self.method, self.inputs, self.options)):
            raise ValueError("its output is wrong")

    def time(self, worker):
        measure = worker.time_first_pass if self.is_first_pass else worker.time
        return measure(self.timed_method or self.method, self.inputs, self.options)


class ImportWork(Work):
    def check(self, worker):
        worker.time_import()  # raises if it fails, and leaves the bytecode cached

    def time(self, worker):
        return worker.time_import()


def stream_work(key, title, events, expected, **settings):
    return Work(key, title, [(events,)], lambda outputs: read_answer(outputs[0]) == expected, **settings)


def text_work(key, title, count, obfuscation=False, **settings):
    texts = inputs.tokens(count, seed=1)
    events = inputs.chat_stream([{"content": text} for text in texts], obfuscation=obfuscation)
    return stream_work(key, title, events, Answer("".join(texts)), **settings)


def agent_work(key, title, **settings):
    thoughts = inputs.tokens(1100, seed=2)
    deltas = [{"content": None, "reasoning_content": thought} for thought in thoughts]
    arguments = ""
    for index in range(3):
        fragments = inputs.argument_fragments(300, seed=index)
        deltas.append(inputs.call_start(index, f"call_{index}"))
        deltas += [inputs.call_fragment(index, fragment) for fragment in fragments]
        arguments += "".join(fragments)
    events = inputs.chat_stream(deltas, "tool_calls")
    return stream_work(
        key, title, events, Answer(reasoning="".join(thoughts), arguments=arguments), **settings
    )


def variant_works():
    """Long streams of every other kind, each to be set beside Chat to Responses."""
    alone = {"contenders": OURS, "beside": "text"}
    texts = inputs.tokens(2000, seed=1)
    streams = {
        "chat": inputs.chat_stream([{"content": text} for text in texts]),
        "responses": inputs.responses_stream(texts),
        "anthropic": inputs.anthropic_stream(texts),
        "gemini": inputs.gemini_stream(texts),
    }
    for upstream, client in product(streams, streams):
        if (upstream, client) != ("chat", "responses"):
            key, title = f"{upstream}-{client}", f"{upstream.title()} to {client.title()}"
            options = {"upstream": upstream, "client": client}
            yield stream_work(key, title, streams[upstream], Answer("".join(texts)), options=options, **alone)

    chinese = inputs.chinese_tokens(2000, seed=1)
    events = inputs.ascii_only(inputs.chat_stream([{"content": text} for text in chinese]))
    yield stream_work("chinese", "Chinese text, escaped as ASCII", events, Answer("".join(chinese)), **alone)
    yield agent_work(
        "streamed", "Reasoning, then three streamed calls", options={"calls": "streamed"}, **alone
    )
    fragments = ['{"input":"', *inputs.argument_fragments(2002, seed=1)[1:]]
    deltas = [inputs.call_start(0, "call_0"), *(inputs.call_fragment(0, each) for each in fragments)]
    events, expected = inputs.chat_stream(deltas, "tool_calls"), Answer(arguments="".join(texts))
    yield stream_work("custom", "A custom tool's input", events, expected, options={"custom": True}, **alone)


def cut_works(whole):
    """The same long stream as a file or a socket gives it."""
    stream = b"".join(whole.inputs[0][0])
    cuts = {
        "blocks": ("In blocks of 4 KiB", [stream[at : at + 4096] for at in range(0, len(stream), 4096)]),
        "lines": ("Line by line", stream.splitlines(keepends=True)),
    }
    for key, (title, pieces) in cuts.items():
        yield replace(whole, key=key, title=title, inputs=[(pieces,)], contenders=OURS, beside=whole.key)


def session_work(agent):
    name, client, make_request = agents.AGENTS[agent]
    steps = agents.session(50)
    body = inputs.compact(make_request(steps)).encode()
    return Work(
        agent,
        f"{name}'s request after 50 calls, {len(body) // 1000} KB",
        [(body,)],
        lambda outputs: agents.carries(outputs[0], steps),
        method="convert",
        options={"client": client, "model": agents.MODEL},
        unit="ms",
    )


def large_event_work(key, megabytes, **settings):
    text = "0123456789" * 100_000 * megabytes
    stream = b"".join(inputs.chat_stream([{"content": text}]))
    pieces = [stream[start : start + 1024] for start in range(0, len(stream), 1024)]
    title = f"One {megabytes} MB event, fed 1 KiB at a time"
    return stream_work(key, title, pieces, Answer(text), unit="ms", **SENT_ON, **settings)


def request_work(key, megabytes, title="", **settings):
    body, tool_outputs = inputs.codex_request(megabytes * 1_000_000)

    def is_right(outputs):
        messages = json.loads(outputs[0])["messages"]
        calls = sum(len(message.get("tool_calls") or []) for message in messages)
        results = [message["content"] for message in messages if message["role"] == "tool"]
        return results == tool_outputs and calls == len(results)

    title = title or f"A {megabytes} MB Codex request to Chat"
    return Work(key, title, [(body,)], is_right, method="convert", unit="ms", **settings)


def first_pass(work):
    return replace(
        work,
        key=f"first-{work.key}",
        title=f"{work.title}, in a new process",
        contenders=OURS,
        ten_times=work.ten_times and f"first-{work.ten_times}",
        is_first_pass=True,
    )


def synthetic_works():
    short = {"count": 16, "unit": "µs a stream"}
    text = text_work("text", "2,000 text deltas", 2000, contenders=EVERYONE)
    works = [
        text,
        text_work("obfuscation", "The same with `obfuscation` padding", 2000, True, contenders=EVERYONE),
        agent_work("agent", "Reasoning, then three calls", contenders=EVERYONE),
        text_work("short", "A 20-event stream, set-up included", contenders=EVERYONE, **short),
        text_work("exchange", "The same, its request converted too", options={"with_request": True}, **short),
        *cut_works(text),
        *variant_works(),
        *map(session_work, agents.AGENTS),
        request_work("request", 1),
        ImportWork("import", "Import", [], bool, contenders=EVERYONE, unit="ms"),
        text_work("sent", "2,000 text deltas, sent on", 2000, **SENT_ON),
        text_work("sent-x10", "20,000 text deltas, sent on", 20_000, ten_times="sent", **SENT_ON),
        request_work("request-x10", 10, ten_times="request"),
    ]
    small, large = (
        large_event_work("large-event", 1),
        large_event_work("large-event-x10", 10, ten_times="large-event"),
    )
    return [*works, first_pass(small), first_pass(large), small, large]


def recordings_work(directory, rosetta):
    """The Chat recordings in `directory` that llm-rosetta carries."""

    def is_readable(recording):
        try:
            return carries_recording(recording, rosetta.run("translate", [(split_events(recording),)])[0])
        except Exception:  # whatever it raises, it can't read this one
            return False

    found = [path.read_bytes() for path in sorted(directory.glob("*.sse"))]
    readable = list(filter(is_readable, found))
    if not readable:
        raise SystemExit(f"{directory} has no .sse Chat recording that llm-rosetta can read")
    return Work(
        "recordings",
        f"Real recordings ({len(readable)} of {len(found)})",
        [(split_events(recording),) for recording in readable],
        lambda outputs: all(map(carries_recording, readable, outputs)),
    )
