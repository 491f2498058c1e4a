"""Frames that look like something they are not."""

import pytest

from tests.stream.wire import chat, sse, translate

LOOKALIKES = {
    "a counter that is part of a float": [
        f'{{"choices":[{{"delta":{{"content":"a"}}}}],"usage":{{"completion_tokens":{n}e308}}}}'
        for n in (1, 1, 9)
    ],
    "a delta that is joined from pieces": [
        chat(content=[{"type": "thinking", "thinking": [["a", "b"]], "summary": text}])
        for text in ("ab", "c", "d")
    ],
    "a copy of the delta in state that is kept": [
        chat(reasoning=text, reasoning_details=[{"type": "reasoning.text", "content": text}])
        for text in "abc"
    ],
}


@pytest.mark.parametrize("events", LOOKALIKES.values(), ids=LOOKALIKES)
def test_the_fast_path_is_not_fooled(events):
    stream = sse(*events, "[DONE]")
    assert translate("chat", stream)[1] == translate("chat", stream, fast_path=False)[1]


def test_sources_that_cannot_be_parsed_cost_only_themselves():
    translator, _ = translate("chat", sse(chat(content="a"), '{"choices":[],"citations":[1e999]}', "[DONE]"))
    assert translator.outcome.status == "completed"
    assert [note.path for note in translator.notes] == ["citations"]
