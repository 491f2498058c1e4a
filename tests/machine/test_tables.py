"""Every (state, input) pair of the response, and what no row of any table may do."""

from itertools import product

import pytest

from streamfsm import Limits, Outcome, State, check_stream, parse_events
from streamfsm.core.context import Context, ToolRef
from streamfsm.core.provider_state import ProviderState
from streamfsm.dialects import find_dialect
from streamfsm.machine.call import CALL_TRANSITIONS, CallState
from streamfsm.machine.endings import GATE, Content, Ending
from streamfsm.machine.output import Citation, Item, Output
from streamfsm.machine.phases import PHASE_TRANSITIONS, VERDICTS, Cause, Phase, Verdict
from streamfsm.machine.response import Response
from streamfsm.machine.table import TRANSITIONS, Input
from tests.support.streams import DIALECTS

ENDED = {"complete": "completed", "stop_short": "incomplete", "fail": "failed"}
SAID = {"thought": ("reasoning", "t"), "text": ("text", "x"), "refusal": ("refusal", "r")}
PASSTHROUGH = {
    "responses": b'{"type":"web_search_call","id":"w@"}',
    "anthropic": b'{"type":"container_upload"}',
}


class Driver:
    def __init__(self, client="responses", held=False, keeps_places=False):
        answer = Output(Context(), Limits(), "T", lambda: 7, bytes)
        self.response = Response(answer, find_dialect(client).streams().writer(answer), held)
        self.passthrough = PASSTHROUGH.get(client, b'{"images":[]}')
        self.calls = []
        self.keeps_places = keeps_places

    def send(self, name):
        """Returns the frames written."""
        r = self.response
        written = len(r.writer.out)
        if name == "call":
            self.calls.append(Item("call"))
            self.calls[-1].tool = ToolRef("f")
        if name == "complete":
            for call in self.calls:
                r.complete_arguments(call, call.text or "{}")
        {
            **dict.fromkeys(SAID, lambda: r.append_text(*SAID[name], b"")),
            "start": lambda: r.begin(None),
            "logprobs": lambda: r.logprobs(b'{"token":"x","logprob":0,"bytes":[120],"top_logprobs":[]}'),
            "citation": lambda: r.cite(Citation("https://example.com")),
            "opaque": lambda: r.opaque(ProviderState("anthropic", {"signature": "s"}), None),
            "passthrough": lambda: r.passthrough(self.passthrough.replace(b"@", b"%d" % written)),
            "boundary": lambda: r.boundary(None),
            "discard": r.discard,
            "call": lambda: r.call(self.calls[-1], False, self.keeps_places),
            "arguments": lambda: r.arguments(" " if self.calls[-1].content else '{"a":1}', self.calls[-1]),
            "late_thought": lambda: r._step(Input.LATE_THOUGHT, None),
            "keepalive": lambda: r.keepalive(0),
            "complete": lambda: r.end(Outcome("completed"), self.calls),
            "stop_short": lambda: r.end(Outcome("incomplete", "max_output_tokens"), []),
            "fail": lambda: r.end(Outcome("failed", "server_error", None, "No.", 502), []),
        }[name]()
        return b"".join(r.writer.out[written:])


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
    start = "created in_progress" if state == "idle" else ""
    close = CLOSING.get(state, "")
    stay = "waiting" if state == "idle" else state
    if name == "thought" and state in ("speaking", "refusing"):  # It waits for the message to close.
        return state, []
    if name in OPENING:
        target, opening, delta = OPENING[name]
        return target, [delta] if state == target else [start, close, opening, delta]
    release = "" if state == "idle" else "function_call_arguments.done output_item.done"
    return {
        "call": ("calling", [start, close, "output_item.added"]),
        "boundary": ("waiting", [start, close]),
        "discard": ("waiting", [start]),
        "passthrough": ("waiting", [start, close, "output_item.added output_item.done"]),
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
PAIRS = [pair for pair in product(PATHS, Input) if pair != (State.IDLE, Input.ARGUMENTS)]


@pytest.mark.parametrize(
    ("table", "rows", "columns"),
    [
        (TRANSITIONS, State, Input),
        (VERDICTS, Phase, Cause),
        (GATE, Verdict, Content),
    ],
)
def test_a_table_has_every_pair(table, rows, columns):
    assert {(row, column) for row in table for column in table[row]} == set(product(rows, columns))


def test_every_phase_and_call_state_can_be_reached():
    """These two tables have every pair by construction, so what can be wrong with them is a dead row."""
    for table, states in (PHASE_TRANSITIONS, Phase), (CALL_TRANSITIONS, CallState):
        reached = {next(iter(states))}
        for _ in states:
            reached |= {after for state in reached for after in table[state].values() if after}
        assert reached == set(states)


def test_a_call_is_released_only_once_and_only_by_way_of_the_gate():
    def ways_into(target):
        return {
            (state, input)
            for state, row in CALL_TRANSITIONS.items()
            for input, after in row.items()
            if after == target
        }

    assert ways_into("released") == {("confirmed", "release")}
    assert ways_into("confirmed") == {(state, "confirm") for state in ("writing", "closed", "displaced")}
    assert set(CALL_TRANSITIONS["released"].values()) == {None}
    assert set(CALL_TRANSITIONS["withheld"].values()) == {"withheld", None}


def test_what_completes_with_calls():
    completing = {(v, c) for v, row in GATE.items() for c, end in row.items() if end is Ending.COMPLETED}
    with_calls = {pair for pair in completing if pair[1] not in ("nothing", "text")}
    assert with_calls == {
        *product(("clean", "calls_due"), ("valid_arguments", "invalid_arguments")),
        ("bare_marker", "valid_arguments"),
    }
    clean = {phase for phase, row in VERDICTS.items() if "clean" in row.values()}
    assert clean == {"finished", "finished_again", "stop_matched"}


@pytest.mark.parametrize(("state", "name"), PAIRS)
def test_pair(state, name):
    driver = Driver()
    for step in PATHS[state]:
        driver.send(step)
    assert driver.response.state == state
    written = names(driver.send(name))
    after, events = specified(state, name)
    assert (driver.response.state, written) == (after, " ".join(filter(None, events)))


@pytest.mark.parametrize(("ending", "name"), list(product(ENDED, Input)))
def test_an_ended_response_takes_nothing(ending, name):
    driver = Driver()
    for step in ("call", ending):
        driver.send(step)
    with pytest.raises(RuntimeError):
        driver.send(name)


@pytest.mark.parametrize(
    ("client", "held", "keeps_places"),
    [*product(DIALECTS, [False], [False]), *product(["responses", "anthropic"], [True], [False, True])],
)
def test_every_sequence_keeps_the_invariants(client, held, keeps_places):
    moving = [name for name in Input if name not in (*ENDED, "late_thought", "start", "keepalive", "discard")]
    for path, ending in product(
        [path for depth in range(4) for path in product(moving, repeat=depth)], ENDED
    ):
        if "arguments" in path and "call" not in path[: path.index("arguments")]:
            continue
        driver = Driver(client, held, keeps_places)
        stream = b"".join(map(driver.send, [*path, ending]))
        answer = driver.response.output
        assert driver.response.state == ENDED[ending]
        assert all((call.status == "completed") == (ending == "complete") for call in driver.calls)
        for name, (kind, said) in SAID.items():
            # A failure closes no item, so it does not send those that were waiting.
            may_wait = ending == "fail" and (name == "thought" or keeps_places)
            assert may_wait or answer.text_of(kind) == said * path.count(name)
        assert check_stream(stream, client) == [], (path, ending)
