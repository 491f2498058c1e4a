"""Generated answers, and how each dialect's stream ends."""

import json
import re
from itertools import pairwise, product

from hypothesis import strategies as st

from streamfsm import check_stream
from tests.support.streams import DIALECTS, DONE, Run, call, chunk, finish, frame, text, thought

WITH_FIFTH = [*DIALECTS, "fifth"]
PAIRS = list(product(WITH_FIFTH, WITH_FIFTH))
WORDS = st.text('ab \n"\\/>{}é\u2028\U0001f389', min_size=1, max_size=6)
RUNS = st.lists(WORDS, min_size=1, max_size=5)
CUTS = st.lists(st.floats(0, 1), max_size=8)

# What has to have arrived, to the end of its frame, for an answer to be finished.
FINISH_MARKS = {
    "chat": b'"finish_reason":"',
    "responses": b'"type":"response.completed"',
    "anthropic": b'"stop_reason":"',
    "gemini": b'finishReason":"',
    "fifth": b'"finish":"',
}
# What a gateway may add to a stream that was cut.
END_MARKERS = {
    "chat": [DONE],
    "responses": [
        DONE,
        frame({"type": "response.completed", "response": {}}),
        frame({"type": "response.completed", "response": {"status": "completed", "output": []}}),
    ],
    "anthropic": [DONE, frame({"type": "message_stop"})],
    "gemini": [DONE],
    "fifth": [frame({"end": True})],
}


@st.composite
def answers(draw, fewest_calls=0):
    """A finished Chat stream whose text, reasoning and calls interleave, and what it means."""
    said, reasoning = draw(RUNS | st.just([])), draw(RUNS | st.just([]))
    lanes = [[text(word) for word in said], [thought(word) for word in reasoning]]
    calls = []
    for index in range(draw(st.integers(fewest_calls, 3))):
        arguments = json.dumps({"v": draw(WORDS)}, separators=(",", ":"), ensure_ascii=False)
        fragments = [call(index, None, None, piece) for piece in split(arguments, draw(CUTS))]
        lanes.append([call(index, f"id{index}", f"f{index}", ""), *fragments])
        calls.append((f"f{index}", arguments))
    frames = [chunk({"role": "assistant"})]
    while lanes := [fast_path_target for fast_path_target in lanes if fast_path_target]:
        fast_path_target = draw(st.sampled_from(lanes))
        frames += [fast_path_target.pop(0) for _ in range(draw(st.integers(1, len(fast_path_target))))]
    stream = b"".join([*frames, finish("tool_calls" if calls else "stop"), DONE])
    return stream, ("".join(said), "".join(reasoning), calls)


def split(data, cuts):
    return [data[a:b] for a, b in pairwise([0, *sorted(int(cut * len(data)) for cut in cuts), len(data)])]


def events_of(stream):
    return [event + b"\n\n" for event in re.split(rb"\r?\n\r?\n", stream) if event.strip()]


def in_dialect(stream, dialect):
    """A Chat stream stays as it is, since our own Chat output has its calls whole."""
    return stream if dialect == "chat" else Run(stream, client=dialect).output


def meaning(stream, dialect):
    run = Run(stream, upstream=dialect)
    return run.text, run.reasoning, sorted(run.calls)


def is_legal(stream, dialect):
    return dialect == "fifth" or check_stream(stream, dialect) == []
