"""The two promises of recovery, against providers that cut, forge finishes and answer differently each time.

The oracle knows what each attempt's model meant to say, and whether it got to the end.
"""

import json
from dataclasses import dataclass, field
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import check_stream
from streamfsm.recovery import Recovery
from tests.recovery.drive import BODIES, Reply, play, target
from tests.support.answers import END_MARKERS, FINISH_MARKS, events_of
from tests.support.events import completed, event, parts
from tests.support.streams import (
    COMPLETED,
    DIALECTS,
    DONE,
    Run,
    call,
    chunk,
    finish,
    frame,
    text,
    thought,
    usage,
)

CAP = 500
CAP_FIELDS = {
    "chat": {"max_tokens": CAP},
    "responses": {"max_output_tokens": CAP},
    "anthropic": {"max_tokens": CAP},
    "gemini": {"generationConfig": {"maxOutputTokens": CAP}},
}
PREFILLING = {
    "chat": {"profile": "vllm"},
    "anthropic": {"model": "claude-sonnet-4-5"},
    "gemini": {"profile": "google", "model": "gemini-2.5-flash"},
}
# Few letters, so that texts often overlap by chance.
WORDS = st.lists(st.text("12 \n", min_size=1, max_size=3), max_size=4)


def forged_finish(dialect, tokens):
    if dialect == "responses":
        return completed(usage={"input_tokens": 1, "output_tokens": tokens})
    if dialect == "anthropic":
        stop = event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": tokens})
        return stop + event("message_stop")
    if dialect == "gemini":
        return frame({"usageMetadata": {"candidatesTokenCount": tokens}}) + parts(finishReason="STOP")
    return finish("tool_calls") + usage(1, tokens) + DONE


def written(dialect, words, calls, thinks):
    frames = [chunk({"role": "assistant"}), *[thought("Hm")] * thinks, *map(text, words)]
    for index, (name, arguments) in enumerate(calls):
        frames += [call(index, f"id{index}", name, arguments[:9]), call(index, None, None, arguments[9:])]
    frames += [finish("tool_calls" if calls else "stop"), DONE]
    return frames if dialect == "chat" else events_of(Run(*frames, client=dialect, calls="streamed").output)


@dataclass
class Provider:
    """Draws each answer and its damage, and remembers what a client may rightly be given."""

    draw: object
    first_words: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    last_calls: list | None = None  # None unless the last attempt was finished

    def answer(self, request, sent):
        draw, dialect = self.draw, request.target.dialect
        prefill = sent.rstrip() if request.exchange.continuation == "prefill" else ""
        words = self.words(request.number, prefill)
        count = draw(st.integers(0, 2))
        calls = [("sh", f'{{"cmd":"rm {request.number}/{place}"}}') for place in range(count)]
        events = written(dialect, words, calls, draw(st.booleans()))
        meant = prefill + "".join(words)
        if draw(st.integers(0, 3)) < request.number - 1:
            self.texts, self.last_calls = [*self.texts, meant], calls
            return b"".join(events)
        self.last_calls = None
        finish_at = next(at for at, each in enumerate(events) if FINISH_MARKS[dialect] in each)
        size = finish_at - draw(st.integers(0, finish_at))
        cut = b"".join(events[:size])
        begun = self.begun_calls(cut, dialect)
        if begun or (calls and b'"sh"' in cut):  # Its text was finished, and stands.
            self.texts.append(meant)
        endings = [b"", events[size][: draw(st.integers(0, len(events[size]) - 4))]]
        if begun:
            endings += [forged_finish(dialect, CAP - draw(st.integers(0, 1)))] * 2
        if begun and not begun[-1].endswith("}") and begun[-1]:
            endings += [forged_finish(dialect, 9), *END_MARKERS[dialect]]
        return Reply(cut + draw(st.sampled_from(endings)), broke=draw(st.sampled_from([None, "Reset."])))

    def words(self, number, prefill):
        if number == 1:
            self.first_words = self.draw(WORDS)
            return self.first_words
        kind = self.draw(st.sampled_from(["repeats", "repeats", "differs", "apologises", "empty"]))
        if kind == "repeats":
            whole = "".join(self.first_words)
            return [whole.removeprefix(prefill)] if prefill else self.first_words
        return {"differs": self.draw(WORDS), "apologises": ["Sorry. ", *self.first_words], "empty": []}[kind]

    @staticmethod
    def begun_calls(cut, dialect):
        output = Run(cut, upstream=dialect, calls="streamed").final["output"]
        return [item["arguments"] for item in output if item["type"] == "function_call"]


@pytest.mark.parametrize(("upstream", "client"), list(product(DIALECTS, DIALECTS)))
@settings(max_examples=60)
@given(st.data(), st.booleans(), st.booleans())
def test_what_completes_is_what_a_model_finished(upstream, client, data, prefills, streams):
    provider = Provider(data.draw)
    targets = [target(dialect=upstream, **(PREFILLING.get(upstream, {}) if prefills else {}))]
    body = BODIES[client] | CAP_FIELDS[client] | {"stream": streams}
    recovery, output = Recovery(json.dumps(body).encode(), targets, client, attempts=4), b""
    while request := recovery.next_request():
        output += play(recovery, request, provider.answer(request, Run(output, upstream=client).text))
    output += recovery.finish()

    seen = Run(output, upstream=client)
    assert check_stream(output, client) == []
    assert (seen.ending == COMPLETED) == (recovery.outcome.status == "completed")
    if seen.ending == COMPLETED:
        assert seen.calls == provider.last_calls
        assert seen.text.strip() in [each.strip() for each in provider.texts]
    else:
        assert seen.calls == []
