"""One response over several attempts: the join of their text, and what each leaves behind."""

import pytest

from streamfsm import Usage, check_stream
from streamfsm.core.context import Context
from streamfsm.core.failure import Failure
from tests.stream.events import completed
from tests.support import DONE, Run, call, chunk, finish, frame, text, thought, translator

LONG = "The first sentence is long enough to tell. Then"


class Series(Run):
    def __init__(self, *attempts, upstream="chat", **joining):
        self.ended = []
        self.translator = t = translator(recover=lambda ended: self.ended.append(ended) or True)
        self.output = b"".join(map(t.feed, attempts[0])) + t.close()
        for pieces in attempts[1:]:
            assert t.paused and t.outcome is None and t.feed(text("ignored")) == b""
            t.resume(upstream, Context(), **joining)
            self.output += b"".join(map(t.feed, pieces)) + t.close()
        self.output += t.give_up()
        self.outcome = t.outcome


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("one, two", [", three"], "one, two, three"),
        ("one, two", ["one", ", tw", "o, three"], "one, two, three"),
        ("\none, ", ["one", ", two"], "\none, two"),
        ("one, ", [" ", "two"], "one, two"),
        ("one, ", ["two"], "one, two"),
        ("one.\n", ["\n\ntwo"], "one.\n\ntwo"),
        ("one, two,", [" o", "ver"], "one, two, over"),
        ("one, two,", [" on"], "one, two, on"),
        (LONG, [LONG[:-3], "here is more."], LONG + " There is more."),
    ],
)
def test_the_join(first, second, joined):
    series = Series([text(first)], [*map(text, second), finish()])
    assert (series.text, series.outcome.status, len(series.final["output"])) == (joined, "completed", 1)


def test_a_prefilled_answer_that_only_begins_alike_is_no_repeat():
    assert (
        Series([text(LONG)], [text(LONG[:-3] + "!"), finish()], prefilled=True).text == LONG + LONG[:-3] + "!"
    )


@pytest.mark.parametrize(
    ("second", "ending"),
    [('{"a":1}', None), ('{"b":1}', "continuation_failed"), ('{"', "continuation_failed")],
)
def test_an_exact_join_takes_only_a_whole_repeat(second, ending):
    series = Series([text('{"a"')], [text(second), finish()], exact=True)
    assert (series.outcome.reason, series.text) == (ending, '{"a"' if ending else second)


def test_a_cut_inside_the_repeat_adds_nothing():
    series = Series([text("one, two")], [text("one,")], [text("one, t")])
    assert (series.text, series.outcome.reason) == ("one, two", "stream_truncated")
    assert [(ended.said, ended.had_output) for ended in series.ended] == [
        ("one, two", n == 0) for n in range(3)
    ]


def test_only_the_last_attempts_calls_and_signatures_leave_and_usage_adds_up():
    counted = chunk(usage={"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.25})
    first = [thought("Hm"), call(0, "a", "old", "{}", extra_content={"s": 1}), counted]
    series = Series(first, [thought("So"), call(0, "a", "new", "{}"), counted, finish()])
    assert [item["type"] for item in series.final["output"]] == ["reasoning", "reasoning", "function_call"]
    assert (series.calls, series.outcome.usage, series.translator.cost) == (
        [("new", "{}")],
        Usage(10, 4),
        0.5,
    )


def test_another_dialect_goes_on_with_the_open_message():
    message = {"type": "message", "content": [{"type": "output_text", "text": " two"}]}
    series = Series([text("one")], [completed(message)], upstream="responses")
    assert [item["content"][0]["text"] for item in series.final["output"]] == ["one two"]


def test_whoever_decides_is_told_how_it_ended():
    assert [ended.is_empty for ended in Series([thought("Hm"), DONE], [text("a"), DONE]).ended] == [
        True,
        False,
    ]
    t = translator(recover=lambda ended: ended.failure.status == 429)
    assert t.refuse(Failure("rate_limit_exceeded", "Slow.", 429)) == b"" and t.keepalive()
    assert t.abort("Gone.") and (t.outcome.message, t.paused, t.give_up()) == ("Gone.", False, b"")
    with pytest.raises(RuntimeError):
        t.resume("chat", Context())


@pytest.mark.parametrize("repeats", [1, 2])
def test_hosted_items_that_share_an_id_are_told_apart(repeats):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    events = [
        frame({"type": f"response.output_item.{step}", "output_index": index, "item": search})
        for index in range(repeats)
        for step in ("added", "done")
    ]
    t = translator("responses", recover=lambda ended: True)
    output = b"".join(map(t.feed, events)) + t.close()
    t.resume("responses", Context())
    output += b"".join(map(t.feed, events)) + t.close() + t.give_up()
    ids = [item["id"] for item in t.response()["output"]]
    assert ids[0] == "ws_1" and len(set(ids)) == 2 * repeats
    assert not check_stream(output)
