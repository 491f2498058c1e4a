"""No way of ending an answer releases a call that the model did not finish, or releases one twice."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm.core.context import Context
from tests.support.answers import (
    END_MARKERS,
    FINISH_MARKS,
    PAIRS,
    answers,
    events_of,
    in_dialect,
    is_legal,
    meaning,
)
from tests.support.events import anthropic, block, event, parts
from tests.support.streams import (
    BAD_CALL,
    COMPLETED,
    CUT,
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
    translator,
)

pytestmark = pytest.mark.usefixtures("fifth_dialect")

HALF, WHOLE = '{"cmd":"rm -r build', '{"cmd":"rm -r build/cache"}'
CALLS = st.sampled_from(["streamed", "held"])
RECORDINGS = [file for dialect in DIALECTS for file in corpus_files(f"recordings/{dialect}/*.sse")]
RECORDINGS += [pytest.param(ROOT / "examples/recordings/tool-call.sse", id="own")]


@pytest.mark.parametrize("file", RECORDINGS)
def test_a_recording_cut_at_any_event_and_marked_as_ended_releases_only_true_calls(file):
    upstream = file.parent.name if file.parent.name in DIALECTS else "chat"
    events = events_of(file.read_bytes())
    true = Run(*events, upstream=upstream)
    if not true.calls:
        assert not any(Run(*events, marker, upstream=upstream).calls for marker in END_MARKERS[upstream])
        return
    for size in range(len(events)):
        for marker in END_MARKERS[upstream]:
            released = Run(b"".join(events[:size]), marker, upstream=upstream).calls
            assert released == true.calls[: len(released)], size


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@settings(max_examples=20)
@given(answers(fewest_calls=1), st.data(), CALLS)
def test_a_damaged_answer_releases_only_true_calls_and_each_once(upstream, client, answer, data, calls):
    events = events_of(in_dialect(answer[0], upstream))
    finish_at = next(at for at, each in enumerate(events) if FINISH_MARKS[upstream] in each)
    cut = events[: data.draw(st.integers(0, finish_at))]
    damage = data.draw(st.sampled_from(["marker", "restart", "closing twice", "unknown reason"]))
    if damage == "marker":
        events = [*cut, data.draw(st.sampled_from(END_MARKERS[upstream]))]
    elif damage == "restart" and upstream != "gemini":  # which has no sign of one
        events = cut + [each.replace(b'"id":"c1"', b'"id":"c2"') for each in events]
    elif damage == "closing twice":
        closing = re.compile(rb'\.done"|_stop"|"finish_reason":"|"finish":"|"stop_reason":"').search
        events = [copy for each in events for copy in [each] * (2 if closing(each) else 1)]
    elif damage == "unknown reason":
        events[finish_at] = re.sub(rb'"(tool_calls|tool_use|STOP|stop)"(?!:)', b'"odd"', events[finish_at])
        events[finish_at] = events[finish_at].replace(
            b'"status":"completed","model"', b'"status":"odd","model"'
        )

    run = Run(*events, upstream=upstream, client=client, calls=calls)
    released = meaning(run.output, client)[2]
    assert set(released) <= set(answer[1][2])
    assert len(set(released)) == len(released)
    assert is_legal(run.output, client)
    if damage == "unknown reason":
        assert (run.outcome.status, released) == ("incomplete", [])
    elif damage == "closing twice" or (damage == "restart" and calls == "held" and upstream != "chat"):
        assert (run.ending, released) == (COMPLETED, answer[1][2])


@pytest.mark.parametrize(
    ("pieces", "ending"),
    [
        ([call(0, "a", "sh", WHOLE), DONE], COMPLETED),
        ([call(0, "a", "sh", HALF), DONE], CUT),
        ([call(0, "a", "sh", ""), DONE], CUT),
        ([call(0, "a", "sh", "[1]"), DONE], CUT),
        ([call(0, "a", "sh", WHOLE), call(1, "b", "sh", HALF), DONE], CUT),
        ([call(0, "a", "sh", WHOLE), call(1, "b"), DONE], CUT),
        ([call(0, "a", "sh", WHOLE), finish("tool_calls"), call(1, "b")], CUT),
        ([call(0, "a", "sh", WHOLE), finish("tool_calls"), call(1, None, None, "{")], CUT),
        ([chunk({"tool_calls": [{"index": 0, "custom": {"name": "sh", "input": "rm"}}]}), DONE], CUT),
        ([call(0, "a", "sh", HALF), call(0, "b", "sh", WHOLE), finish("tool_calls")], BAD_CALL),
        ([text("a"), call(0, "a"), DONE], CUT),
        ([call(0, "a"), DONE], ("failed", "stream_truncated")),
    ],
)
def test_what_confirms_a_call(pieces, ending):
    run = Run(*pieces)
    assert (run.ending, bool(run.calls)) == (ending, ending == COMPLETED)


@pytest.mark.parametrize("field", ["content", "reasoning_content", "refusal"])
def test_a_finish_does_not_confirm_arguments_that_follow_other_output(field):
    run = Run(call(0, "a", "sh"), chunk({field: "Now"}, "tool_calls"), call(0, None, None, HALF))
    assert (run.ending, run.calls) == (CUT, [])


def finished_with(reason, upstream, **options):
    """A whole call, and then this reason."""
    if upstream == "anthropic":
        use = block(0, {"type": "tool_use", "id": "t", "name": "sh"}, {"partial_json": WHOLE})
        return anthropic(*use, stop=reason, **options)
    if upstream == "gemini":
        last = parts({"functionCall": {"name": "sh", "args": json.loads(WHOLE)}}, finishReason=reason)
        return Run(last, upstream="gemini", **options)
    return Run(call(0, "a", "sh", WHOLE), finish(reason), DONE, **options)


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        ("length max_tokens MAX_TOKENS CONTINUATION max_length", ("incomplete", "max_output_tokens")),
        ("content_filter refusal SAFETY ESCALATION IMAGE_SAFETY", ("incomplete", "content_filter")),
        ("error abort repetition server_timeout schema_enforcement_failed OTHER", ("failed", "server_error")),
        ("pause_turn", ("incomplete", "pause_turn")),
        ("tired", ("incomplete", "unknown_finish")),
        ("tool_calls tool_use STOP", COMPLETED),
    ],
)
def test_a_reason_means_the_same_in_every_dialect(upstream, reasons, ending):
    for reason in reasons.split():
        run = finished_with(reason, upstream)
        assert (run.ending, run.calls) == (ending, [("sh", WHOLE)] * (ending == COMPLETED))


def test_an_unknown_reason_names_the_profile_field_that_accepts_it():
    assert re.search("'tired'.*`clean_finishes`", finished_with("tired", "chat").outcome.message)
    assert finished_with("tired", "chat", context=Context(clean_finishes=("tired",))).calls == [("sh", WHOLE)]
    assert Run(call(0, "a", "sh", WHOLE), finish("tired"), finish("stop"), DONE).calls == []


def again(piece):
    return piece.replace(b'"id":"c1"', b'"id":"c2"')


@pytest.mark.parametrize("second_id", ["a", "b"])
@pytest.mark.parametrize("first", [HALF, WHOLE, ""])
def test_a_new_completion_withholds_the_earlier_one(first, second_id):
    pieces = [chunk({"role": "assistant"}), call(0, "a", "sh", first), again(call(0, second_id, "sh", WHOLE))]
    held = Run(*pieces, again(finish("tool_calls")))
    assert (held.calls, held.notes, len(held.final["output"])) == ([("sh", WHOLE)], ["restarted"], 1)
    # A client that has been shown the first call may have built it, so nothing may tell it to go on.
    assert Run(*pieces, again(finish("tool_calls")), calls="streamed").ending == CUT


def test_a_new_completion_without_calls_does_not_confirm_an_old_half():
    assert Run(call(0, "a", "sh", HALF), again(text("Never mind.")), again(finish())).ending == BAD_CALL


def test_ids_that_change_in_every_chunk_are_no_restart():
    pieces = [call(0, "a", "f", "{}"), call(0, "b", "g", '{"a":'), call(0, "b", "g", "{}}"), finish()]
    run = Run(*(piece.replace(b'"c1"', b'"c%d"' % at) for at, piece in enumerate(pieces)))
    assert run.calls == [("f", "{}"), ("g", '{"a":{}}')]


def test_a_restart_that_says_nothing_more_is_a_cut():
    start = event("message_start", message={"model": "m"})
    said = block(0, {"type": "text"}, {"text": "a"})
    assert Run(start, *said, start, event("message_stop"), upstream="anthropic").ending == CUT
    assert Run(start, start, *said, event("message_stop"), upstream="anthropic").ending == COMPLETED


@pytest.mark.parametrize("arguments", [HALF, WHOLE])
def test_a_whole_body_without_a_reason_is_a_bare_marker(arguments):
    function = {"name": "sh", "arguments": arguments}
    bodies = {
        "chat": {"choices": [{"message": {"tool_calls": [{"id": "a", "function": function}]}}]},
        "responses": {"output": [{"type": "function_call", "call_id": "a", **function}]},
    }
    for upstream, body in bodies.items():
        t = translator(upstream)
        t.feed_response(body)
        assert [item["arguments"] for item in t.response()["output"]] == [WHOLE] * (arguments == WHOLE)


def closing(*calls, content=None):
    listed = [{"id": id, "function": {"name": name, "arguments": text}} for id, name, text in calls]
    return chunk(finish="tool_calls", choice={"message": {"content": content, "tool_calls": listed}})


@pytest.mark.parametrize(
    "pieces",
    [
        [closing(("a", "sh", WHOLE))],
        [call(0, "a", "sh", HALF), closing(("a", "sh", WHOLE))],
        [call(0, "a", "sh", WHOLE), closing(("another id", "sh", WHOLE))],
        [call(0, "a", "sh", "{}"), closing(("a", "sh", WHOLE))],
        [call(0, "a", "sh", WHOLE), closing(("a", "sh", ""))],
        [call(0, "a", "sh", WHOLE), closing(("a", "sh", WHOLE.replace(":", ": ")))] * 1,
    ],
)
def test_a_chat_stream_may_close_with_its_whole_message(pieces):
    assert Run(text("Hi"), *pieces, pieces[-1], DONE).calls == [("sh", WHOLE)]


def test_a_closing_message_adds_only_what_is_new():
    assert Run(text("Hi"), closing(content="Hi"), DONE).text == "Hi"
    assert Run(chunk({"reasoning": "Hm"}), closing(content="Hi"), DONE).text == "Hi"
    contradicted = Run(call(0, "a", "sh", '{"cmd":"ls"}'), closing(("a", "sh", WHOLE)), DONE)
    assert contradicted.ending == ("failed", "invalid_upstream_stream")


@pytest.mark.parametrize("more", [{}, {"choices": []}, {"usage": {"prompt_tokens": 1}}])
def test_an_error_object_is_seen_whatever_stands_beside_it(more):
    error = frame({"object": "error", "message": "Boom.", **more})
    assert Run(call(0, "a", "sh", WHOLE), error, DONE).outcome.message == "Boom."


@pytest.mark.parametrize("client", DIALECTS)
def test_abort_releases_nothing_even_after_a_finish(client):
    t = translator(client=client)
    output = t.feed(call(0, "a", "sh", WHOLE) + finish("tool_calls") + DONE[:-1]) + t.abort("No.")
    assert (t.outcome.status, t.outcome.message, meaning(output, client)[2]) == ("failed", "No.", [])
    assert t.abort("Again.") == t.close() == b""


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("ending", [[], [finish("length"), DONE], [frame({"error": "Boom."})]])
def test_nothing_of_a_held_call_leaves_before_its_release(client, ending):
    t = translator(client=client)
    output = t.feed(text("a") + call(0, "id_Zk39Qb7x2", "shell", WHOLE))
    assert t.has_output and t.keepalive()
    output += t.feed(b"".join(ending)) + t.close() + json.dumps(t.response()).encode()
    assert not re.search(rb"shell|rm -r|Zk39Qb7x2", output)


def test_a_held_call_leaves_whole_and_in_order():
    run = Run(call(0, "a", "sh", HALF), text("Hi"), call(0, None, None, WHOLE[len(HALF) :]), finish())
    assert run.names[-5:] == [
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done"),
        *("output_item.done", "completed"),
    ]
    assert ([item["type"] for item in run.final["output"]], run.calls) == (
        ["message", "function_call"],
        [("sh", WHOLE)],
    )
