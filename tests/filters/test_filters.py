"""An embedder's filters, and the built-in ones that a profile turns on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfsm import Filter, ToolCall
from streamfsm.core.context import Context, ToolRef
from tests.support.answers import CUTS, is_legal, meaning, split
from tests.support.events import anthropic, block, parts
from tests.support.streams import DIALECTS, DONE, MODES, Run, call, chunk, finish, text, thought

SECRET = "hunter2"
SCHEMAS = {"sh": {"type": "object", "properties": {"cmd": {"type": "string"}, "wait": {"type": "integer"}}}}
MARKUP = '<tool_call>\n{"name":"sh","arguments":{"cmd":"ls"}}\n</tool_call>'


class Hide(Filter):
    held = ""

    def rewrite(self, text, kind):
        text = (self.held + text).replace(SECRET, "***")
        text, self.held = text[: -len(SECRET)], text[-len(SECRET) :]
        return text

    def flush(self, kind):
        held, self.held = self.held, ""
        return held


class Review(Filter):
    def __init__(self, decide):
        self.decide = decide

    def review(self, call):
        return self.decide(call)


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("ending", [[finish(), DONE], []], ids=["whole", "cut"])
def test_a_secret_that_spans_deltas_is_gone_from_everything(client, ending):
    logprobs = {"logprobs": {"content": [{"token": "hunt", "logprob": 0}]}}
    details = {"reasoning_details": [{"type": "reasoning.text", "text": "ter2?"}]}
    pieces = (
        thought("Is it hun"),
        chunk(details),
        text("It is "),
        text("hunt", choice=logprobs),
        text("er2, yes"),
    )
    run = Run(*pieces, *ending, client=client, filters=[Hide()])
    assert meaning(run.output, client)[:2] == ("It is ***, yes", "Is it ***?")
    everything = run.output.decode() + json.dumps(run.translator.response())
    assert not [trace for trace in (" hun", '"hun', "er2", "c2ZzbTE6") if trace in everything]
    assert is_legal(run.output, client)


def test_reasoning_that_a_filter_leaves_alone_keeps_its_signature():
    signed = block(0, {"type": "thinking"}, {"thinking": "Hm."}, {"signature": "S"})
    run = anthropic(*signed, client="anthropic", filters=[Hide()])
    assert run.translator.response()["content"] == [{"type": "thinking", "thinking": "Hm.", "signature": "S"}]


def test_filters_run_in_the_order_given_and_after_think_tags():
    class Tag(Filter):
        def __init__(self, mark):
            self.mark = mark

        def rewrite(self, text, kind):
            return f"{text}{self.mark}{kind[0]}"

    run = Run(text("<think>a</think>b"), DONE, filters=[Tag(1), Tag(2)])
    assert (run.reasoning, run.text) == ("a1r2r", "b1t2t")


@pytest.mark.parametrize("client", DIALECTS)
def test_a_call_is_allowed_changed_or_vetoed_before_any_of_it_leaves(client):
    verdicts = {"keep": lambda c: c, "drop": lambda c: None, "edit": lambda c: ToolCall("safe", '{"n":2}')}
    pieces = [call(at, f"c{at}", name, '{"n":1}') for at, name in enumerate(verdicts)]
    run = Run(*pieces, finish(), client=client, filters=[Review(lambda c: verdicts[c.name](c))])
    assert meaning(run.output, client)[2] == [("keep", '{"n":1}'), ("safe", '{"n":2}')]
    assert (run.notes, b"drop" in run.output, b"edit" in run.output) == (
        ["call_vetoed", "call_changed"],
        False,
        False,
    )
    assert is_legal(run.output, client)


def test_a_custom_tool_is_reviewed_as_its_free_text():
    context = Context(tools={"patch": ToolRef("patch", None, "custom")})
    shout = Review(lambda c: ToolCall(c.name, c.arguments.upper()))
    run = Run(call(0, "a", "patch", '{"input":"a\\nb"}'), finish(), context=context, filters=[shout])
    assert run.calls == [("patch", "A\nB")]


def test_an_unfinished_call_is_never_reviewed():
    seen = []
    Run(call(0, "a", "sh", "{}"), filters=[Review(seen.append)])
    assert seen == []


class Breaks(Filter):
    def __init__(self, method, result=None):
        def broken(*arguments):
            if result is None:
                raise KeyError(SECRET)
            return result

        self.rewrite = lambda text, kind: text
        setattr(self, method, broken)


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "broken",
    [
        ("rewrite",),
        ("flush",),
        ("review",),
        ("rewrite", 5),
        ("flush", "\ud800"),
        ("review", ToolCall("f", "{")),
    ],
)
def test_a_filter_that_raises_fails_the_stream_and_releases_nothing(client, broken):
    pieces = text("a"), call(0, "a", "f", "{}"), finish(), DONE
    run = Run(*pieces, client=client, filters=[Breaks(*broken)])
    assert (run.ending, meaning(run.output, client)[2]) == (("failed", "filter_failed"), [])
    assert SECRET.encode() not in run.output and is_legal(run.output, client)


def test_only_a_filter_that_rewrites_turns_the_fast_path_off():
    hits = [Run(*[text("a")] * 9, filters=[each]).translator.fast_path_hits for each in (Review(id), Hide())]
    assert hits == [8, 0]


def test_starts_in_think_holds_for_every_upstream():
    said = block(0, {"type": "text"}, {"text": "a</th"}, {"text": "ink>b"})
    gemini = Run(parts({"text": "a</think>b"}, finishReason="STOP"), upstream="gemini", starts_in_think=True)
    for run in (anthropic(*said, starts_in_think=True), gemini):
        assert (run.reasoning, run.text) == ("a", "b")


def test_cumulative_text_is_sent_once_and_never_guessed():
    pieces = thought("Hm"), thought("Hm, yes"), text("ab"), text("ab"), text("abab"), text("new"), DONE
    run = Run(*pieces, context=Context(cumulative_text=True))
    assert (run.reasoning, run.text, Run(*pieces).text) == ("Hm, yes", "ababnew", "ababababnew")


@given(CUTS, st.sampled_from(MODES), st.sampled_from(DIALECTS))
def test_markup_becomes_a_call_however_it_is_split(cuts, mode, client):
    pieces = map(text, filter(None, split("One, two, a < b, three.\n" + MARKUP, cuts)))
    run = Run(*pieces, finish(), client=client, mode=mode, context=Context(schemas=SCHEMAS, text_calls=True))
    said, _, calls = meaning(run.output, client)
    assert (said.strip(), calls) == ("One, two, a < b, three.", [("sh", '{"cmd":"ls"}')])


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ([], "incomplete"),
        ([finish("length")], "incomplete"),
        ([finish("odd")], "completed"),
        ([thought("Or not."), finish()], "completed"),
        ([call(0, "a", "sh", "{"), DONE], "incomplete"),
    ],
)
def test_markup_that_the_gate_does_not_vouch_for_stays_text(ending, status):
    run = Run(text(MARKUP), *ending, context=Context(schemas=SCHEMAS, text_calls=True))
    assert (run.outcome.status, run.text, run.calls) == (status, MARKUP, [])


@pytest.mark.parametrize("mode", MODES)
def test_a_fence_that_opens_on_the_fast_path_still_counts(mode):
    pieces = map(text, ["a", "b", "c\n", "``", "`\n", "d\n", MARKUP])
    assert Run(*pieces, finish(), mode=mode, context=Context(schemas=SCHEMAS, text_calls=True)).calls == []


def test_where_the_switch_is_off_a_note_names_it():
    run = Run(text(MARKUP), finish(), context=Context(schemas=SCHEMAS))
    assert (run.text, "text_calls" in run.translator.notes[0].message) == (MARKUP, True)


@pytest.mark.parametrize("calls", ["streamed", "held"])
@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "fragments",
    [
        ['"{\\"wait', '\\":5}"'],
        ["{}", '{"wait"', ":5}"],
        ['{"wait"', ":", "5", "}", '{"wait"', ":5}"],
        ['{"wait"', ":", "5", '}{"wait"', ":5}"],
        ['{"wait":"5"}'],
        ['{"wait":5.0}'],
    ],
)
def test_arguments_with_one_reading_are_mended_without_taking_a_delta_back(fragments, client, calls):
    pieces = [call(0, "a", "sh"), *(call(0, None, None, each) for each in fragments), finish()]
    runs = [
        Run(*pieces, client=client, calls=calls, mode=mode, context=Context(schemas=SCHEMAS))
        for mode in MODES
    ]
    assert len({run.output for run in runs}) == 1
    assert (meaning(runs[0].output, client)[2], runs[0].notes) == (
        [("sh", '{"wait":5}')],
        ["arguments_normalised"],
    )


def test_a_client_that_builds_its_call_from_deltas_keeps_what_it_was_sent():
    pieces = call(0, "a", "sh", '{"wait":'), call(0, None, None, "5.0}"), finish()
    options = {"context": Context(schemas=SCHEMAS), "calls": "streamed"}
    assert meaning(Run(*pieces, client="anthropic", **options).output, "anthropic")[2] == [
        ("sh", '{"wait":5.0}')
    ]
    assert Run(*pieces, **options).calls == [("sh", '{"wait":5}')]  # Codex goes by the closing item


def test_a_filter_that_reviews_calls_has_them_held():
    class Veto(Filter):
        def review(self, call):
            return None

    assert (
        b"secret"
        not in Run(call(0, "a", "secret", "{}"), finish(), filters=[Veto()], calls="streamed").output
    )
