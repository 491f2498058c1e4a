"""Every (state, input) pair, and every sequence of inputs to a depth that reaches all of them."""

from itertools import product

import pytest

from streamfsm import Limits, Outcome, State, Usage, check_stream, parse_events
from streamfsm.core.context import Context, ToolRef
from streamfsm.core.opaque import Opaque
from streamfsm.dialects import find_dialect
from streamfsm.machine.answer import Answer, Citation, Item
from streamfsm.machine.table import TRANSITIONS, Input, Machine
from tests.support import DIALECTS

ENDED = {"complete": "completed", "stop_short": "incomplete", "fail": "failed"}
VALUES = {
    "thought": "t",
    "text": "x",
    "refusal": "r",
    "logprobs": b'{"token":"x","logprob":0,"bytes":[120],"top_logprobs":[]}',
    "citation": Citation("https://example.com"),
    "opaque": Opaque("anthropic", {"signature": "s"}),
    "finish": "stop",
    "usage": Usage(1, 1),
    "complete": Outcome("completed"),
    "stop_short": Outcome("incomplete", "max_output_tokens"),
    "fail": Outcome("failed", "server_error", None, "No.", 502),
}


class Driver:
    def __init__(self, client="responses"):
        answer = Answer(Context(), Limits(), "T", lambda: 7, 7, 1 << 20)
        self.machine = Machine(answer, find_dialect(client).streams().writer(answer))
        self.call = None

    def send(self, name):
        """Returns the frames written."""
        out = self.machine.writer.out
        written = len(out)
        if name == "call":
            self.call = Item("call", tool=ToolRef("f"))
            self.machine.send(Input.CALL, self.call)
        elif name == "arguments":
            self.machine.send(Input.ARGUMENTS, " " if self.call.content else "{}", self.call)
        else:
            self.machine.send(Input(name), VALUES.get(name))
        return b"".join(out[written:])


def names(frames):
    return " ".join(event.type.removeprefix("response.") for event in parse_events(frames))


# The specification, written out apart from the table. Every state but idle is reached with one call open.
PATHS = {
    "idle": [],
    "waiting": ["call", "arguments", "boundary"],
    "reasoning": ["call", "arguments", "thought"],
    "speaking": ["call", "arguments", "text"],
    "refusing": ["call", "arguments", "refusal"],
    "calling": ["call", "arguments"],
    **{state: ["call", "arguments", name] for name, state in ENDED.items()},
}
CLOSING = {
    "reasoning": "reasoning_summary_text.done reasoning_summary_part.done output_item.done",
    "speaking": "output_text.done content_part.done output_item.done",
    "refusing": "refusal.done content_part.done output_item.done",
}
OPENING = {
    "thought": (
        "reasoning",
        "output_item.added reasoning_summary_part.added",
        "reasoning_summary_text.delta",
    ),
    "text": ("speaking", "output_item.added content_part.added", "output_text.delta"),
    "refusal": ("refusing", "output_item.added content_part.added", "refusal.delta"),
}


def specified(state, name):
    if state in ENDED.values():
        return state, []
    start = "created in_progress" if state == "idle" else ""
    close = CLOSING.get(state, "")
    stay = "waiting" if state == "idle" else state
    if name in OPENING:
        target, opening, delta = OPENING[name]
        return target, [delta] if state == target else [start, close, opening, delta]
    release = "" if state == "idle" else "function_call_arguments.done output_item.done"
    return {
        "call": ("calling", [start, close, "output_item.added"]),
        "boundary": ("waiting", [start, close]),
        "arguments": (stay, ["function_call_arguments.delta"]),
        "logprobs": (stay, [start, "output_text.delta" * (state == "speaking")]),
        "citation": (stay, [start, "output_text.annotation.added" * (state == "speaking")]),
        "opaque": (stay, [start, "output_item.added output_item.done" * (state != "reasoning")]),
        "keepalive": (stay, [start, "in_progress"]),
        "complete": ("completed", [start, close, release, "completed"]),
        "stop_short": ("incomplete", [start, close, "incomplete"]),
        "fail": ("failed", [start, "failed"]),
    }.get(name, (stay, [start]))


# Arguments name their call, so they cannot come before anything has.
PAIRS = [pair for pair in product(State, Input) if pair != (State.IDLE, Input.ARGUMENTS)]


def test_the_table_has_every_pair():
    assert {(state, name) for state, rows in TRANSITIONS.items() for name in rows} == set(
        product(State, Input)
    )


@pytest.mark.parametrize(("state", "name"), PAIRS)
def test_pair(state, name):
    driver = Driver()
    for step in PATHS[state]:
        driver.send(step)
    assert driver.machine.state is state
    written = names(driver.send(name))
    after, events = specified(state, name)
    assert (driver.machine.state, written) == (after, " ".join(filter(None, events)))


@pytest.mark.parametrize("client", DIALECTS)
def test_every_sequence_keeps_the_invariants(client):
    taken = set()
    running = [name for name in Input if name not in ENDED]
    paths = [path for depth in range(4) for path in product(running, repeat=depth)]
    for path, ending in product(paths, ENDED):
        if "arguments" in path and "call" not in path[: path.index("arguments")]:
            continue
        driver = Driver(client)
        stream = b""
        for name in [*path, ending]:
            taken.add((driver.machine.state, name))
            stream += driver.send(name)
        answer = driver.machine.answer
        assert driver.machine.state == ENDED[ending]
        assert all((call.status == "completed") == (ending == "complete") for call in answer.calls.values())
        assert [answer.said(kind) for kind in ("reasoning", "text", "refusal")] == [
            VALUES[name] * path.count(name) for name in ("thought", "text", "refusal")
        ]
        assert check_stream(stream, client) == [], (path, ending)
        for name in Input if len(path) < 2 else ():
            taken.add((driver.machine.state, name))
            assert driver.send(name) == b""
    assert taken == set(PAIRS)
