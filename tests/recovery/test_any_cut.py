"""However an answer is cut and wherever it goes on, the client gets its text and each call exactly once."""

import json
from functools import lru_cache, partial
from itertools import accumulate, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import Translator, check_stream
from streamfsm.recovery import Recovery
from tests.recovery.drive import BODIES, NO_CONNECTION, Reply, play, refused, target
from tests.support.streams import (
    DIALECTS,
    DONE,
    ROOT,
    Run,
    call,
    chunk,
    corpus_files,
    finish,
    frame,
    text,
    thought,
)

OWN = [pytest.param(file, id=file.name) for file in sorted((ROOT / "examples/recordings").glob("*.sse"))]
LONGEST_QUICK = 40  # events; `python -m tests.recovery.every_cut` has no such limit


def meaning(run):
    return run.text, run.said("refusal"), [(name, parsed(arguments)) for name, arguments in run.calls]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def recover(answer, targets, client, attempts):
    """`answer` gives the reply to a request. Returns the recovery and the client's stream."""
    recovery = Recovery(BODIES[client] | {"stream": True}, targets, client, attempts=attempts)
    output = b""
    while request := recovery.next_request():
        output += play(recovery, request, partial(answer, sent=output))
        output += recovery.keepalive()
    return recovery, output + recovery.finish()


def cuts_of(stream):
    return [0, *accumulate(len(event) + 2 for event in stream.split(b"\n\n")[:-1])]


@lru_cache(4)
def judged(client, *streams):
    """What a client makes of these attempts, and the rules that its stream breaks."""
    _, output = recover(lambda request, sent: streams[request.number - 1], [target()], client, len(streams))
    seen = Run(output, upstream=client)
    return seen.ending, meaning(seen), [fault.rule for fault in check_stream(output, client)]


def check_cut(stream, cut, client):
    """Returns whether the client got all of the uncut answer."""
    # A cut that comes after the finish reason can't be told from the end, so nothing is asked again.
    alone = Run(stream[:cut])
    is_finished = alone.ending[0] == "completed" and (alone.calls or alone.text.strip())
    expected = judged(client, stream[:cut] if is_finished else stream)
    assert judged(client, stream[:cut], stream) == expected, f"cut at byte {cut}"
    assert set(expected[2]) <= {"half-call"}  # arguments that the model itself got wrong pass as they are
    return expected == judged(client, stream)


def completes(param):
    """Audio that has been sent cannot be compared with a repeat, so it is never asked for again."""
    [file] = param.values
    if file is None:  # The corpus is absent.
        return True
    return Run(file.read_bytes()).outcome.status == "completed" and b'"audio":{' not in file.read_bytes()


@pytest.mark.parametrize("file", list(filter(completes, OWN + corpus_files("recordings/chat/*.sse"))))
def test_a_recording_cut_at_an_event_and_then_answered_whole(file):
    stream = file.read_bytes()
    cuts = cuts_of(stream)
    for number, cut in enumerate(cuts[:: 1 + len(cuts) // LONGEST_QUICK * 8]):
        check_cut(stream, cut, DIALECTS[number % 4])


SPACES = st.sampled_from(["", " ", "\n\n", "  "])
LETTERS = st.text('ab"\\é\U0001f389', max_size=3)
WORDS = st.lists(st.tuples(LETTERS, SPACES), max_size=6).map(
    lambda words: [f"{chr(0x41 + number)}{letters}{space}" for number, (letters, space) in enumerate(words)]
)
CALLS = st.lists(LETTERS, max_size=2).map(lambda values: [(f"f{n}", {"v": v}) for n, v in enumerate(values)])
FAULTS = st.lists(
    st.tuples(st.sampled_from(["cut", "reset", "stall", "error", 429, 503, "down"]), st.floats(0, 1)),
    max_size=3,
)
ERRORS = {
    "chat": frame({"error": {"message": "Oops"}}),
    "responses": frame({"type": "error", "code": "server_error", "message": "Oops"}, "error"),
    "anthropic": frame({"type": "error", "error": {"type": "overloaded_error", "message": "Oops"}}, "error"),
    "gemini": frame({"error": {"code": 500, "message": "Oops", "status": "INTERNAL"}}),
}
FINISH_MARKS = (b'"finish_reason":"', b'"type":"response.completed"', b'"stop_reason":"', b"finishReason")


def spoken(dialect, words, calls, thinks):
    frames = [chunk({"role": "assistant"}), *map(thought, ["Let me ", "think."] * thinks), *map(text, words)]
    for index, (name, arguments) in enumerate(calls):
        written = json.dumps(arguments)
        frames += [call(index, f"id{index}", name, written[:4]), call(index, None, None, written[4:])]
    return Run(*frames, finish("tool_calls" if calls else "stop"), DONE, client=dialect).output


def spoiled(stream, dialect, fault, where):
    if fault in (429, 503, "down"):
        return NO_CONNECTION if fault == "down" else refused(fault)
    finish_at = cuts_of(stream[: max(map(stream.find, FINISH_MARKS))])[-1]
    cut = stream[: int(where * finish_at)]
    if fault == "error":
        return cut[: cuts_of(cut)[-1]] + ERRORS[dialect]
    return Reply([cut[:7], cut[7:]], broke={"cut": None, "reset": "Reset.", "stall": "Silent."}[fault])


@pytest.mark.parametrize(("upstream", "client"), list(product(DIALECTS, DIALECTS)))
@settings(max_examples=20)
@given(WORDS, CALLS, FAULTS, st.sampled_from(DIALECTS), st.booleans())
def test_up_to_three_faults_with_fallback_across_dialects(
    upstream, client, words, calls, faults, other, thinks
):
    words = words or ([] if calls else ["Done."])

    def answer(request, sent):
        dialect = request.target.dialect
        stream = spoken(dialect, words, calls, thinks)
        if request.number > len(faults):
            return stream
        return spoiled(stream, dialect, *faults[request.number - 1])

    targets = [target("a", dialect=upstream), target("b", dialect=other)]
    recovery, output = recover(answer, targets, client, attempts=4)
    seen = Run(output, upstream=client)
    assert check_stream(output, client) == []
    assert (seen.ending, len(recovery.tried)) == (("completed", None), len(faults) + 1)
    assert meaning(seen) == ("".join(words), "", calls)
    body = Translator(client)
    frames = body.feed_response(recovery.translator.response())
    assert meaning(Run(frames, upstream="responses")) == meaning(seen)
