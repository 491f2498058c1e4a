"""Generated answers, in every pair of dialects, cut and split anywhere."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import check_stream, convert_request
from tests.support.answers import CUTS, FINISH_MARKS, PAIRS, answers, in_dialect, is_legal, meaning, split
from tests.support.streams import DIALECTS, MODES, Run, translator

pytestmark = pytest.mark.usefixtures("fifth_dialect")
CALLS = st.sampled_from(["streamed", "held"])


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@settings(max_examples=15)
@given(answers(), CUTS, CALLS)
def test_nothing_is_lost_however_the_bytes_are_split(upstream, client, answer, cuts, calls):
    stream = in_dialect(answer[0], upstream)
    options = {"upstream": upstream, "client": client, "calls": calls}
    runs = [Run(*split(stream, cuts), mode=mode, **options) for mode in MODES]
    assert {run.output for run in runs} == {Run(stream, **options).output}
    assert runs[0].ending == ("completed", None)
    assert meaning(runs[0].output, client) == answer[1]
    assert is_legal(runs[0].output, client)


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@settings(max_examples=15)
@given(answers(), st.floats(0, 1), CUTS, st.sampled_from([None, "Reset."]))
def test_a_cut_stream_never_looks_finished(upstream, client, answer, where, cuts, broke):
    stream = in_dialect(answer[0], upstream)
    finished_at = stream.index(b"\n\n", stream.index(FINISH_MARKS[upstream]))
    cut = stream[: int(where * (finished_at - 1))]
    runs = [
        Run(*split(cut, cuts), upstream=upstream, client=client, mode=mode, broke=broke) for mode in MODES
    ]
    assert len({run.output for run in runs}) == 1
    assert runs[0].outcome.reason == ("upstream_error" if broke else "stream_truncated")
    assert is_legal(runs[0].output, client)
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
    while waiting := [fast_path_target for fast_path_target in lanes if fast_path_target[1]]:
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


@pytest.mark.parametrize("other", DIALECTS)
def test_a_new_dialects_requests_go_to_every_other_and_back(other):
    turns = [{"role": role, "text": role.upper()} for role in ("system", "user", "assistant", "user")]
    there = convert_request({"model": "m", "turns": turns}, "fifth", other)
    assert convert_request(there.body, other, "fifth", model="m").body == {"model": "m", "turns": turns}
