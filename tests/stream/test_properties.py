"""Generated answers, in every pair of dialects, cut and split anywhere."""

import json
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import check_stream
from tests.support import DIALECTS, DONE, MODES, Run, call, chunk, finish, text, thought, translator

PAIRS = list(product(DIALECTS, DIALECTS))
WORDS = st.text('ab \n"\\/>é\u2028\U0001f389', min_size=1, max_size=6)
RUNS = st.lists(WORDS, min_size=1, max_size=5)


@st.composite
def answers(draw):
    """A finished Chat stream whose text, reasoning and calls interleave, and what it means."""
    said, reasoning = draw(RUNS | st.just([])), draw(RUNS | st.just([]))
    lanes = [[text(word) for word in said], [thought(word) for word in reasoning]]
    calls = []
    for index in range(draw(st.integers(0, 3))):
        arguments = json.dumps({"v": draw(WORDS)}, separators=(",", ":"), ensure_ascii=False)
        fragments = [call(index, None, None, piece) for piece in split(arguments, draw(CUTS))]
        lanes.append([call(index, f"id{index}", f"f{index}", ""), *fragments])
        calls.append((f"f{index}", arguments))
    frames = [chunk({"role": "assistant"})]
    while lanes := [lane for lane in lanes if lane]:
        lane = draw(st.sampled_from(lanes))
        frames += [lane.pop(0) for _ in range(draw(st.integers(1, len(lane))))]
    return b"".join([*frames, finish("tool_calls" if calls else "stop"), DONE]), (
        "".join(said),
        "".join(reasoning),
        calls,
    )


CUTS = st.lists(st.floats(0, 1), max_size=8)


def split(data, cuts):
    return [data[a:b] for a, b in pairwise([0, *sorted(int(cut * len(data)) for cut in cuts), len(data)])]


def meaning(stream, dialect):
    run = Run(stream, upstream=dialect)
    return run.text, run.reasoning, sorted(run.calls)


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@settings(max_examples=25)
@given(answers(), CUTS)
def test_nothing_is_lost_however_the_bytes_are_split(upstream, client, answer, cuts):
    stream = Run(answer[0], client=upstream).output
    runs = [Run(*split(stream, cuts), upstream=upstream, client=client, mode=mode) for mode in MODES]
    assert {run.output for run in runs} == {Run(stream, upstream=upstream, client=client).output}
    assert runs[0].ending == ("completed", None)
    assert meaning(runs[0].output, client) == answer[1]
    assert check_stream(runs[0].output, client) == []


# What has to have arrived, to the end of its frame, for an answer to be finished.
FINISH_MARKS = {
    "chat": b'"finish_reason":"',
    "responses": b'"type":"response.completed"',
    "anthropic": b'"stop_reason":"',
    "gemini": b"finishReason",
}


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@settings(max_examples=25)
@given(answers(), st.floats(0, 1), CUTS, st.sampled_from([None, "Reset."]))
def test_a_cut_stream_never_looks_finished(upstream, client, answer, where, cuts, broke):
    stream = Run(answer[0], client=upstream).output
    finished_at = stream.index(b"\n\n", stream.index(FINISH_MARKS[upstream]))
    cut = stream[: int(where * (finished_at - 1))]
    runs = [
        Run(*split(cut, cuts), upstream=upstream, client=client, mode=mode, broke=broke) for mode in MODES
    ]
    assert len({run.output for run in runs}) == 1
    assert runs[0].outcome.reason == ("upstream_error" if broke else "stream_truncated")
    assert check_stream(runs[0].output, client) == []
    said, reasoning, calls = meaning(runs[0].output, client)
    assert (answer[1][0].startswith(said), answer[1][1].startswith(reasoning), calls) == (True, True, [])
    assert Run(runs[0].output, upstream=client).outcome.status != "completed"


@settings(max_examples=3)
@given(answers())
def test_a_chat_stream_cut_at_every_byte(answer):
    stream = answer[0]
    finished_at = stream.index(b"\n\n", stream.index(FINISH_MARKS["chat"]))
    for size in range(len(stream) + 1):
        run = Run(stream[:size])
        assert [name for name in run.names if name in ("completed", "incomplete", "failed")] == run.names[-1:]
        assert (run.names[-1] == "completed") == (size >= finished_at)
        assert sorted(run.calls) == (answer[1][2] if size >= finished_at else [])


@settings(max_examples=30)
@given(st.lists(st.tuples(answers(), CUTS), min_size=2, max_size=5), st.randoms(use_true_random=False))
def test_translators_share_nothing(streams, random):
    lanes = [(translator(), split(answer[0], cuts), []) for answer, cuts in streams]
    while waiting := [lane for lane in lanes if lane[1]]:
        t, pieces, output = random.choice(waiting)
        output.append(t.feed(pieces.pop(0)))
    assert [b"".join(output) for _, _, output in lanes] == [Run(answer[0]).output for answer, _ in streams]


@pytest.mark.parametrize("upstream", DIALECTS)
@given(
    st.lists(
        st.binary(max_size=20)
        | st.sampled_from([b"data: ", b"\n\n", b"{", b"}", b'"choices":', b"event: error\n"])
    )
)
def test_any_bytes_end_in_one_legal_terminal_event(upstream, pieces):
    run = Run(*pieces, upstream=upstream)
    assert run.output == Run(b"".join(pieces), upstream=upstream).output
    assert check_stream(run.output) == []
