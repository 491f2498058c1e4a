"""Rules that `python -m fuzz.mutate` could once break without any test noticing."""

import pytest

from streamfsm import Translator


@pytest.mark.parametrize("field", ["content", "reasoning_content", "refusal"])
def test_a_finish_does_not_vouch_for_arguments_that_follow_other_output(field):
    def fragment(**function):
        return {"delta": {"tool_calls": [{"index": 0, "function": function}]}}

    translator = Translator()
    choices = [
        fragment(name="sh"),
        {"delta": {field: "Now"}, "finish_reason": "tool_calls"},
        fragment(arguments='{"command":"rm -r /'),
    ]
    frames = b"".join(translator.feed_chunk({"choices": [choice]}) for choice in choices) + translator.close()
    assert (translator.outcome.status, translator.outcome.reason) == ("incomplete", "stream_truncated")
    assert b"function_call_arguments.done" not in frames
