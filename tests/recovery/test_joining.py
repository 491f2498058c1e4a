"""What a further attempt is asked for, and when its answer is joined to what the client has."""

import pytest

from streamfsm import Filter, Usage, check_stream
from tests.recovery.drive import END, HELLO, PREFILLS, Reply, Series, target
from tests.support.events import added, done
from tests.support.streams import (
    CAPPED,
    COMPLETED,
    CUT,
    DIALECTS,
    DONE,
    Run,
    call,
    chunk,
    error,
    finish,
    text,
    thought,
    usage,
)

LONG = "The invoice was paid on Monday, and the rest is due"
CALLS = call(0, "b", "pay", '{"sum":90}') + finish("tool_calls") + DONE
HALF_CALL = call(0, "a", "pay", '{"sum":9')
PAID = [("pay", '{"sum":90}')]
JSON_WANTED = {"text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}}}


def letters(words):
    return b"".join(map(text, words))


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "cut", [text("One, two,"), Reply(text("One, two,"), broke="Reset."), text("One, two,") + error("Oops")]
)
def test_text_goes_on_by_prefill_or_else_by_the_same_request(client, cut):
    prefilled = Series(cut, text(" three.") + END, targets=PREFILLS, client=client)
    assert prefilled.bodies[1]["messages"][-1] == {"role": "assistant", "content": "One, two,"}
    repeated = Series(cut, text("One, two, three.") + END, client=client)
    assert repeated.bodies[0] == repeated.bodies[1]
    for series in prefilled, repeated:
        assert (series.seen.text, series.seen.ending) == ("One, two, three.", COMPLETED)
        assert "continued" in series.notes and series.delays == [0, 0]


@pytest.mark.parametrize("split", [text, letters])
@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("Take 2", "Take 25 mg.", "Take 25 mg."),
        ("Take 25 mg.", "Take 25 mg.", "Take 25 mg."),
        ("Take 25 mg.\n", "Take 25 mg.", "Take 25 mg.\n"),
        ("Take 2", "5 mg.", None),
        ("Take 2", "Take 50 mg.", None),
        ("Take 25", "Take 2", None),
        ("Take 2", " Take 25 mg.", None),
        ("Take 2", "Sorry about that. Take 25 mg.", None),
        ("Take 2", "", None),
    ],
)
def test_the_same_request_is_joined_only_if_it_repeats_all_of_the_text(first, second, joined, split):
    series = Series(text(first), split(second) + END, attempts=9)
    assert (series.seen.text, series.ending) == (joined or first, COMPLETED if joined else CUT)


@pytest.mark.parametrize("differing", [text("Take 3"), text("Take") + HALF_CALL])
def test_reading_stops_at_the_first_difference(differing):
    def pieces():
        yield differing
        pytest.fail("The rest was read, and so paid for.")

    assert Series(text("Take 2"), Reply(pieces())).ending == CUT


@pytest.mark.parametrize("split", [text, letters])
@pytest.mark.parametrize(
    ("profile", "first", "second", "joined"),
    [
        ("vllm", "Take 2", "5 mg.", "Take 25 mg."),
        ("vllm", "Take ", " 25 mg.", "Take 25 mg."),
        ("vllm", "Take ", "n", None),  # The client has a space that this answer does not.
        ("vllm", "ab ab a", "b ab", "ab ab ab ab"),
        ("vllm", "12", "1250", None),  # It may be an echo, or not.
        ("vllm", "12", "13", "1213"),
        ("vllm", LONG, LONG + " today.", LONG + " today."),
        ("vllm", LONG, LONG[:40] + " never.", None),
        ("vllm", "-" * 40, "-" * 50, None),
        ("vllm", "Take 2", "", None),
        ("vllm", "Take 2", "\n", None),
        ("mistral", "12", "1250", "1250"),
        ("mistral", "12", "50", None),
        ("mistral", "12", "12", None),
    ],
)
def test_a_prefill_is_joined_if_it_adds_something_and_has_one_reading(profile, first, second, joined, split):
    series = Series(text(first), split(second) + END, targets=[target(profile=profile)], attempts=2)
    assert (series.seen.text, series.ending) == (joined or first, COMPLETED if joined else CUT)


def test_after_a_prefill_that_cannot_be_joined_the_same_request_is_tried():
    series = Series(text("12"), text("1250") + END, text("1250") + END, targets=PREFILLS)
    assert (series.seen.text, series.ending, series.bodies[2]) == ("1250", COMPLETED, series.bodies[0])


def test_a_cut_inside_the_repeat_adds_nothing():
    series = Series(text("one, two"), text("one,"), text("one, t"))
    assert (series.seen.text, series.ending) == ("one, two", CUT)


@pytest.mark.parametrize(("rest", "ending"), [("1}", COMPLETED), ("1", CUT)])
def test_json_that_was_prefilled_must_be_closed(rest, ending):
    assert (
        Series(text('{"a":'), text(rest) + END, ask=JSON_WANTED, targets=PREFILLS, attempts=2).ending
        == ending
    )


@pytest.mark.parametrize("targets", [PREFILLS, None])
@pytest.mark.parametrize(
    ("second", "said", "is_noted"),
    [("I will pay.", "I will pay.", False), ("Paying now.", "I will pay.", True), ("", "I will pay.", False),
     ("I will pay. Here:", "I will pay. Here:", False)],
)  # fmt: skip
def test_after_a_cut_in_a_call_the_old_text_stands(second, said, is_noted, targets):
    series = Series(text("I will pay.") + HALF_CALL, text(second) + CALLS, targets=targets)
    assert (series.seen.text, series.seen.calls, series.ending) == (said, PAID, COMPLETED)
    assert ("text_differed" in series.notes, series.bodies[0]) == (is_noted, series.bodies[1])


@pytest.mark.parametrize("second", ["I will pay.", "I will pay. It is paid.", "Sorry.", ""])
def test_after_a_cut_in_a_call_an_answer_without_calls_does_not_complete(second):
    series = Series(text("I will pay.") + HALF_CALL, text(second) + END)
    assert (series.seen.text, series.ending) == ("I will pay.", CUT)


def test_calls_are_held_whenever_a_retry_may_follow():
    assert b':9"' not in Series(HALF_CALL, CALLS, calls="streamed").output


def test_a_call_does_not_follow_half_a_sentence():
    series = Series(text("I will not"), text("I will") + CALLS)
    assert (series.seen.calls, series.ending) == ([], CUT)


def test_before_any_text_any_answer_will_do_but_an_empty_one():
    assert Series(HALF_CALL, text("It is paid already.") + END).ending == COMPLETED
    assert Series(HALF_CALL, END).ending == CUT


@pytest.mark.parametrize("client", DIALECTS)
def test_a_client_that_does_not_stream_gets_the_second_answer_alone(client):
    series = Series(
        thought("Hm") + text("Take 2"),
        text("Take 50 mg.") + END,
        stream=False,
        client=client,
        targets=PREFILLS,
    )
    assert series.bodies[0] == series.bodies[1]
    whole = str(series.recovery.translator.response())
    assert (series.ending, "Take 50 mg." in whole, "Take 2" in whole, "Hm" in whole) == (
        COMPLETED,
        True,
        False,
        False,
    )


@pytest.mark.parametrize("capped", [finish("length"), finish("tool_calls") + usage(5, 99)])
def test_a_capped_call_is_asked_for_once_more_and_shorter(capped):
    first, ask = text("I will pay.") + HALF_CALL + capped + DONE, {"max_output_tokens": 99}
    series = Series(first, CALLS, ask=ask)
    assert (series.seen.calls, "shorter" in series.bodies[1]["messages"][-1]["content"]) == (PAID, True)
    assert series.bodies[1]["max_tokens"] == 99
    assert Series(first, first, ask=ask, attempts=9).ending == CAPPED
    assert Series(first, text("Done.") + END, ask=ask, attempts=9).ending == CAPPED


@pytest.mark.parametrize("upstream", DIALECTS)
@pytest.mark.parametrize("calls", [[], [call(0, "c", "f", "{}")]])
def test_the_text_stays_one_message_though_the_model_thinks_again(upstream, calls):
    def spoken(*frames, until=None):
        stream = Run(*frames, END, client=upstream).output
        return stream[: stream.index(b"\n\n", stream.index(until)) + 2] if until else stream

    series = Series(
        spoken(thought("First"), text("Hel"), text("lo"), until=b'"Hel"'),
        spoken(thought("Second"), text("Hello"), until=b"Second"),
        spoken(thought("Third"), text("Hello"), *calls),
        targets=[target(dialect=upstream)],
    )
    kinds = [item["type"] for item in series.seen.final["output"]]
    assert (kinds.count("message"), kinds[-1]) == (1, "function_call" if calls else "message")
    assert (series.seen.text, series.seen.reasoning) == ("Hello", "FirstThird" if calls else "First")
    assert ("output_dropped" in series.notes) == (not calls)


def test_only_the_last_attempts_calls_and_signatures_leave():
    first = thought("Hm") + call(0, "a", "old", "{}", extra_content={"s": 1})
    seen = Series(first, thought("So") + call(0, "a", "new", "{}") + END).seen
    assert [item["type"] for item in seen.final["output"]] == ["reasoning", "reasoning", "function_call"]
    assert seen.calls == [("new", "{}")]


def test_the_client_is_told_one_prompts_tokens_and_the_outcome_has_the_sum():
    repeated = Series(text("Hel") + usage(50, 1), text("Hello") + usage(50, 2) + END)
    assert (repeated.seen.outcome.usage, repeated.recovery.outcome.usage) == (Usage(50, 2), Usage(100, 3))
    prefilled = Series(text("Hel") + usage(50, 4), text("lo") + usage(54, 1) + END, targets=PREFILLS)
    assert (prefilled.seen.outcome.usage, prefilled.recovery.outcome.usage) == (Usage(50, 5), Usage(104, 5))


def test_the_outcome_says_if_an_attempts_usage_is_unknown():
    last = text("Hello") + usage(50, 2) + END
    assert Series(text("Hel"), last).recovery.outcome.usage_is_partial
    assert not Series(usage(50, 0) + END, last).recovery.outcome.usage_is_partial
    assert not Series(last).recovery.outcome.usage_is_partial


class Censor(Filter):
    """It holds text back until a word is whole."""

    held = ""

    def rewrite(self, delta, kind):
        *words, self.held = (self.held + delta).split(" ")
        return "".join(word.replace("swordfish", "***") + " " for word in words)

    def flush(self, kind):
        held, self.held = self.held, ""
        return held.replace("swordfish", "***")


@pytest.mark.parametrize(("targets", "second"), [(PREFILLS, "fish now"), (None, "Say swordfish now")])
def test_a_filter_sees_one_text_across_attempts(targets, second):
    series = Series(text("Say sword"), text(second) + END, targets=targets, filters=[Censor()])
    assert (series.seen.text, series.ending) == ("Say *** now", COMPLETED)


def test_a_refusal_is_never_prefilled():
    series = Series(chunk({"refusal": "I can"}), chunk({"refusal": "I cannot."}) + END, targets=PREFILLS)
    assert (series.seen.said("refusal"), series.bodies[0]) == ("I cannot.", series.bodies[1])


def test_another_dialect_goes_on_with_the_open_message():
    targets = [target("a"), target("b", dialect="responses")]
    series = Series(text("Hel"), text("Hel"), Run(HELLO).output, targets=targets)
    assert [item["content"][0]["text"] for item in series.seen.final["output"]] == ["Hello"]


@pytest.mark.parametrize("repeats", [1, 2])
def test_hosted_items_that_share_an_id_are_told_apart(repeats):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    cut = b"".join(step(search, output_index=index) for index in range(repeats) for step in (added, done))
    series = Series(cut, cut, targets=[target(dialect="responses")], attempts=2)
    ids = [item["id"] for item in series.recovery.translator.response()["output"]]
    assert ids[0] == "ws_1" and len(set(ids)) == 2 * repeats
    assert not check_stream(series.output)


WRITES_CALLS = {"tools": [{"type": "function", "name": "pay", "parameters": {"type": "object"}}]}
MARKUP = '<tool_call>{"name": "pay", "arguments": {"sum":90}}</tool_call>'


@pytest.mark.parametrize(
    ("first", "rest", "calls"),
    [
        ("Like so:\n~~~\n", "\n" + MARKUP, []),
        ("So:\n~~~\nx", "\n~~~\n" + MARKUP, PAID),
        ("The", " <think> tag", []),
    ],
)
def test_a_prefill_is_read_in_the_light_of_the_text_before_it(first, rest, calls):
    series = Series(text(first), text(rest) + END, targets=PREFILLS, ask=WRITES_CALLS)
    assert (series.seen.calls, series.ending, series.seen.reasoning) == (calls, COMPLETED, "")


def test_a_cut_in_markup_is_a_cut_in_a_call():
    series = Series(
        text("Paying.\n" + MARKUP[:30]), text("Here:\n" + MARKUP) + END, targets=PREFILLS, ask=WRITES_CALLS
    )
    assert (series.seen.text, series.seen.calls) == ("Paying.\n", PAID)


@pytest.mark.parametrize(
    ("answer", "calls"),
    [
        (thought("I will pay. " + MARKUP), PAID),
        (thought(MARKUP) + text("No."), []),
        (thought(MARKUP + " Or not."), []),
        (text(MARKUP) + call(0, "a", "pay", '{"sum":90}'), PAID),
        (call(0, "a", "pay", '{"sum":90}') + text(MARKUP), PAID),
    ],
)
def test_markup_in_reasoning_or_beside_its_parsed_call(answer, calls):
    assert Series(answer + END, targets=PREFILLS, ask=WRITES_CALLS, attempts=1).seen.calls == calls
