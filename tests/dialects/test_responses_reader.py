"""A Responses upstream's calls come out once, whichever events carry them and however those are addressed."""

import pytest

from streamfsm.core.context import Context
from tests.support.events import added, completed, done, event
from tests.support.streams import Run

ONE, TWO = '{"n":1}', '{"n":2}'


def item(number, arguments="", **fields):
    return {
        "type": "function_call",
        "id": f"fc{number}",
        "call_id": f"c{number}",
        "name": "f",
        "arguments": arguments,
    } | fields


def delta(text, **place):
    return event("response.function_call_arguments.delta", delta=text, **place)


def message(said, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": said}], **fields}


STREAMS = {
    "no indexes, closed last": [
        added(item(1)),
        added(item(2)),
        delta(ONE, item_id="fc1"),
        delta(TWO, item_id="fc2"),
        done(item(1, ONE)),
        done(item(2, TWO)),
        completed(item(1, ONE), item(2, TWO)),
    ],
    "no indexes and no item ids": [
        added(item(1)),
        delta(ONE),
        done(item(1, ONE)),
        added(item(2)),
        delta(TWO),
        done(item(2, TWO)),
        completed(),
    ],
    "one index for all": [
        added(item(1), output_index=0),
        added(item(2), output_index=0),
        delta(ONE, item_id="fc1", output_index=0),
        delta(TWO, item_id="fc2", output_index=0),
        completed(item(1, ONE), item(2, TWO)),
    ],
    "one item id for all": [
        added(item(1, id="x"), output_index=0),
        added(item(2, id="x"), output_index=1),
        delta(ONE, item_id="x", output_index=0),
        delta(TWO, item_id="x", output_index=1),
        done(item(1, ONE, id="x"), output_index=0),
        completed(item(1, ONE, id="x"), item(2, TWO, id="x")),
    ],
    "one call id for all": [completed(item(1, ONE, call_id="c"), item(2, TWO, call_id="c"))],
    "ids that change": [
        added(item(1), output_index=0),
        delta(ONE, item_id="other", output_index=0),
        done(item(3, ONE), output_index=0),
        done(item(2, TWO), output_index=1),
        completed(item(5, ONE), item(6, TWO)),
    ],
    "only in the arguments' closing event": [
        added(item(1)),
        event("response.function_call_arguments.done", item_id="fc1", arguments=ONE),
        done(item(1)),
        done(item(2, TWO)),
        completed(item(1), item(2, TWO)),
    ],
    "only in the final output": [added(message(""), output_index=0), completed(item(1, ONE), item(2, TWO))],
    "arguments only in the final output": [
        done(item(1)),
        done(item(2)),
        completed(item(1, ONE), item(2, TWO)),
    ],
    "events that repeat": [
        added(item(1), output_index=0),
        added(item(1), output_index=0),
        done(item(1, ONE), output_index=0),
        done(item(1, ONE), output_index=1),
        done(item(2, TWO), output_index=2),
        completed(item(2, TWO), item(2, TWO)),
    ],
    "a late name": [added(item(1, name=None)), delta(ONE), done(item(1, ONE)), completed(item(2, TWO))],
}


@pytest.mark.parametrize("calls", ["streamed", "held"])
@pytest.mark.parametrize("name", STREAMS)
def test_each_call_is_released_once(name, calls):
    assert Run(*STREAMS[name], upstream="responses", calls=calls).calls == [("f", ONE), ("f", TWO)]


def test_two_calls_that_are_alike_stay_two():
    pieces = done(item(1, ONE)), done(item(2, ONE)), completed(item(3, ONE), item(4, ONE))
    assert Run(*pieces, upstream="responses").calls == [("f", ONE)] * 2


@pytest.mark.parametrize("status", ["failed", "in_progress", "incomplete"])
def test_a_call_that_closes_unfinished_is_withheld(status):
    run = Run(done(item(1, ONE, status=status)), completed(item(1, ONE)), upstream="responses")
    assert (run.ending, run.calls) == (("incomplete", "stream_truncated"), [])


@pytest.mark.parametrize(
    "pieces",
    [[done(item(1, ONE)), delta("x")], [delta("x")], [added(item(1)), delta(ONE), done(item(1, TWO))]],
)
def test_arguments_that_fit_no_open_call_fail_the_answer(pieces):
    assert Run(*pieces, completed(), upstream="responses").ending == ("failed", "invalid_upstream_stream")


def test_a_completed_response_does_not_confirm_what_the_token_cap_cut():
    assert Run(completed(item(1, '{"n":')), upstream="responses").ending == ("failed", "invalid_tool_call")
    for used, ending in ((13, ("completed", None)), (16, ("incomplete", "max_output_tokens"))):
        last = completed(message("a"), item(1, ONE), usage={"output_tokens": used})
        assert Run(last, upstream="responses", context=Context(max_tokens=16)).ending == ending


def test_text_is_not_repeated_from_the_final_output():
    said = event("response.output_text.delta", delta="ab")
    assert Run(said, completed(message("a"), message("b")), upstream="responses").text == "ab"
    assert (
        Run(
            added(message("", id="1")),
            said,
            completed(message("ab", id="2"), message("c")),
            upstream="responses",
        ).text
        == "abc"
    )


@pytest.mark.parametrize("client", ["chat", "anthropic", "gemini"])
def test_a_phase_that_cannot_be_carried_leaves_a_note(client):
    run = Run(completed(message("a", phase="commentary")), upstream="responses", client=client)
    assert [note.path for note in run.translator.notes] == ["phase"]
