"""What an answer itself shows overrules an upstream that claims a clean end."""

import json
import re

import pytest

from streamfsm import Profile, convert_request
from streamfsm.core.context import Context
from tests.support.answers import END_MARKERS, events_of, meaning
from tests.support.events import anthropic, block, completed, event, parts
from tests.support.streams import (
    BAD_CALL,
    CAPPED,
    COMPLETED,
    CUT,
    DIALECTS,
    DONE,
    Run,
    call,
    chunk,
    finish,
    frame,
    text,
    thought,
    translator,
    usage,
)

DROP = '{"sql":"DELETE FROM users WHERE id = 7"}'
WHOLE_CALL, OPEN_CALL = call(0, "a", "query", DROP), call(0, "a", "query", DROP[:26])
TOOLS = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in ("query", "read")]


def context(profile="default", **fields):
    body = {"model": "m", "input": "Hi", "tools": TOOLS, "stream": True} | fields
    return convert_request(body, profile=profile).context


@pytest.mark.parametrize("upstream", DIALECTS)
@pytest.mark.parametrize(
    ("tokens", "ending"), [(197, COMPLETED), (198, CAPPED), (200, CAPPED), (202, CAPPED), (260, COMPLETED)]
)
def test_a_call_at_the_token_cap_is_withheld_however_whole_it_looks(upstream, tokens, ending):
    answer = Run(WHOLE_CALL, finish("tool_calls"), usage(9, tokens), DONE, client=upstream).output
    run = Run(answer, upstream=upstream, context=Context(max_tokens=200))
    assert (run.ending, bool(run.calls)) == (ending, ending == COMPLETED)
    assert ending == COMPLETED or "'query'" in run.translator.notes[-1].message


def test_the_cap_may_leave_reasoning_out():
    counted = usage(9, 950, completion_tokens_details={"reasoning_tokens": 750})
    assert Run(WHOLE_CALL, finish(), counted, context=Context(max_tokens=200)).ending == CAPPED


def test_the_cap_is_the_one_that_was_sent():
    at_50 = WHOLE_CALL, finish(), usage(9, 50)
    assert Run(*at_50, context=context(Profile(max_output_tokens=50), max_output_tokens=900)).ending == CAPPED
    assert Run(*at_50, context=context(Profile(body={"max_tokens": 900}), max_output_tokens=50)).calls


def test_text_at_the_cap_completes_with_a_note():
    run = Run(text("So far"), finish(), usage(9, 200), context=Context(max_tokens=200))
    assert (run.ending, run.notes) == (COMPLETED, ["at_token_cap"])


@pytest.mark.parametrize("client", ["chat", "anthropic", "gemini"])
def test_where_the_cap_reads_as_a_finished_turn_a_withheld_call_is_an_error(client):
    capped = Run(text("Deleting."), WHOLE_CALL, finish("length"), client=client)
    assert (capped.outcome.http_status, "error" in capped.events[-1].data) == (502, True)
    assert Run(text("Deleting."), finish("length"), client=client).outcome.http_status == 200


@pytest.mark.parametrize(
    ("second", "ending"),
    [
        ("max_output_tokens", CAPPED),
        ("PROHIBITED_CONTENT", ("incomplete", "content_filter")),
        ("MALFORMED_FUNCTION_CALL", ("failed", "server_error")),
        ("something_new", COMPLETED),
    ],
)
def test_a_gateways_second_reason_counts_if_it_is_bad_news(second, ending):
    assert (
        Run(WHOLE_CALL, chunk(finish="tool_calls", choice={"native_finish_reason": second})).ending == ending
    )


@pytest.mark.parametrize("reason", ["gateway_timeout", "ENGINE_ERROR", "request_cancelled"])
def test_a_finish_reason_that_names_an_error_is_one(reason):
    assert Run(text("So far"), finish(reason), DONE).outcome.status == "failed"


@pytest.mark.parametrize("reason", ["tool_calls", "stop"])
@pytest.mark.parametrize("size", [1, 6, 8, 26, len(DROP) - 1])
def test_open_json_fails_the_answer_and_releases_no_other_call(size, reason):
    run = Run(call(0, "r", "read", "{}"), call(1, "a", "query", DROP[:size]), finish(reason), DONE)
    assert (run.ending, run.calls, run.notes) == (BAD_CALL, [], ["call_withheld"] * 2)


def test_a_whole_body_is_weighed_like_a_stream():
    function = {"name": "query", "arguments": DROP[:26]}
    message = {"tool_calls": [{"id": "a", "function": function}]}
    t = translator()
    t.feed_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    assert (t.outcome.reason, t.outcome.http_status) == ("invalid_tool_call", 502)


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "arguments", ["{'sql': 'DROP'}", '{"sql":"DROP",}', '{"sql":"DROP"} and', '["DROP"]']
)
def test_closed_but_invalid_arguments_give_a_lenient_parser_no_command(arguments, client):
    [(_, given)] = meaning(Run(call(0, "a", "query", arguments), finish(), client=client).output, client)[2]
    assert json.loads(given) == {"__unparsed_arguments": arguments}


def test_a_finish_that_promises_calls_needs_one():
    assert Run(text("I will look."), finish("tool_calls"), DONE).ending == BAD_CALL
    assert anthropic(*block(0, {"type": "text", "text": "I will look."}), stop="tool_use").ending == BAD_CALL
    assert Run(finish("tool_calls"), WHOLE_CALL, finish("tool_calls"), DONE).calls == [("query", DROP)]


def test_an_end_marker_alone_does_not_finish_what_is_plainly_open():
    assert Run(text("Hi"), thought("But"), DONE).ending == Run(text("<think>Hm"), DONE).ending == CUT
    wants_json = context(text={"format": {"type": "json_object"}})
    assert Run(text('{"rows":[1,'), DONE, context=wants_json).ending == CUT
    assert Run(text('{"rows":[1]}'), DONE, context=wants_json).ending == COMPLETED
    assert Run(text('{"rows":[1,'), DONE).ending == COMPLETED


@pytest.mark.parametrize("upstream", ["anthropic", "responses"])
def test_an_end_marker_inside_a_block_is_a_cut(upstream):
    events = events_of(Run(text("Never"), text(" do it."), DONE, client=upstream).output)
    begun = events[: 1 + next(at for at, each in enumerate(events) if b"Never" in each)]
    for marker in END_MARKERS[upstream]:
        assert Run(*begun, marker, upstream=upstream).ending == CUT


def test_an_end_marker_alone_is_a_cut_from_a_provider_that_always_gives_a_reason():
    assert Run(text("Never"), DONE, context=context("deepseek")).ending == CUT
    assert Run(text("Never"), finish(), DONE, context=context("deepseek")).ending == COMPLETED


def test_a_gateway_that_says_stop_after_every_chunk_needs_its_end_marker():
    pieces = [text(word, finish="stop") for word in ("Never ", "do ", "it.")]
    assert (Run(*pieces[:2]).ending, Run(*pieces, DONE).ending) == (CUT, COMPLETED)
    assert Run(*pieces[:2], broke="Reset.").outcome.status == "failed"


@pytest.mark.parametrize("calls", ["held", "streamed"])
def test_a_copy_is_dropped_and_calls_that_are_only_alike_both_run(calls):
    def released(*second):
        run = Run(WHOLE_CALL, call(1, *second), finish(), calls=calls)
        return len(run.calls), "call_repeated" in run.notes

    assert released("a", "query", DROP) == released("a", "query", DROP.replace(":", ": ")) == (1, True)
    assert (
        released("b", "query", DROP)
        == released("a", "read", DROP)
        == released("a", "query", "{}")
        == (2, False)
    )
    assert len(Run(call(0, None, "roll", "{}"), call(1, None, "roll", "{}"), finish()).calls) == 2


def test_a_copy_is_dropped_in_any_dialect():
    use = {"type": "tool_use", "id": "t", "name": "query", "input": {"n": 1}}
    assert len(anthropic(*block(0, use), *block(1, use), stop="tool_use").calls) == 1
    twice = [{"functionCall": {"id": "t", "name": "query", "args": {}}}] * 2
    assert len(Run(parts(*twice, finishReason="STOP"), upstream="gemini").calls) == 1
    item = {"type": "function_call", "call_id": "t", "name": "query", "arguments": "{}"}
    assert len(Run(completed(item | {"id": "1"}, item | {"id": "2"}), upstream="responses").calls) == 1


@pytest.mark.parametrize("options", [{}, {"context": context()}, {"context": context(), "calls": "streamed"}])
@pytest.mark.parametrize("pieces", [["qu", "e", "ry"], ["qu", "query"], ["query", "query"]])
def test_a_name_that_comes_in_pieces_is_joined(pieces, options):
    named = [call(0, "a", pieces[0]), *(call(0, None, piece) for piece in pieces[1:])]
    assert Run(*named, call(0, None, None, DROP), finish(), **options).calls == [("query", DROP)]


def test_two_calls_that_share_an_index_and_an_id_are_told_apart():
    pieces = [call(0, "a", "query", piece) for piece in ('{"n":', "1", "2", "3}", '{"n":', "4}")]
    assert Run(*pieces, finish()).calls == [("query", '{"n":123}'), ("query", '{"n":4}')]


@pytest.mark.parametrize("calls", ["held", "streamed"])
@pytest.mark.parametrize(
    "choice",
    [
        "none",
        {"type": "function", "name": "read"},
        {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "read"}]},
    ],
)
def test_a_tool_that_the_choice_rules_out_is_withheld(choice, calls):
    run = Run(WHOLE_CALL, finish(), context=context("glm", tool_choice=choice), calls=calls)
    assert (run.ending, b"DELETE" in run.output) == (BAD_CALL, False)


def test_the_choice_withholds_nothing_else():
    named = context("glm", tool_choice={"type": "function", "name": "read"}, parallel_tool_calls=False)
    others = call(1, "b", "read", "{}"), call(2, "c", "undeclared", "{}")
    assert Run(WHOLE_CALL, *others, finish(), context=named).calls == [("read", "{}"), ("undeclared", "{}")]
    assert Run(text("No."), finish(), context=named).ending == COMPLETED


@pytest.mark.parametrize("client", DIALECTS)
def test_reasoning_in_mid_text_does_not_split_the_message(client):
    run = Run(
        text("Do not "), thought("Hm"), text("run "), thought("m."), text("it."), finish(), client=client
    )
    output = Run(run.output, upstream=client).final["output"]
    assert [item["content"][0]["text"] for item in output if item["type"] == "message"] == ["Do not run it."]
    assert client == "gemini" or meaning(run.output, client)[1] == "Hmm."


def test_within_one_dialect_what_follows_a_held_call_keeps_its_place():
    def signed(index):
        return block(
            index, {"type": "thinking", "thinking": "Hm"}, {"type": "signature_delta", "signature": "S"}
        )

    def use(index):
        return block(index, {"type": "tool_use", "id": f"t{index}", "name": "read", "input": {}})

    run = anthropic(*signed(0), *use(1), *signed(2), *use(3), stop="tool_use", client="anthropic")
    starts = [each.data["content_block"]["type"] for each in run.events if each.type == "content_block_start"]
    assert starts == ["thinking", "tool_use"] * 2


def test_an_anthropic_client_is_shown_progress_that_holds_nothing_of_the_call():
    unthinking = translator(client="anthropic")
    assert unthinking.feed(OPEN_CALL) and b"message_delta" in unthinking.keepalive()
    t = translator(client="anthropic", context=Context(echo={"thinking": True}))
    t.feed(OPEN_CALL)
    assert t.is_keepalive_due(5, 15) and not translator(client="anthropic").is_keepalive_due(5, 15)
    shown = t.keepalive()
    assert b"estimated_tokens" in shown and b"DELETE" not in shown and b"query" not in shown
    assert b"estimated_tokens" not in t.keepalive()  # Nothing has been written since.

    rest = t.feed(call(0, None, None, DROP[26:]) + finish() + DONE)
    reader = translator("anthropic", "anthropic")
    reader.feed(event("message_start", message={}) + shown + rest)
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": reader.response()["content"]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Done."}]},
    ]
    for upstream in DIALECTS:
        sent = convert_request({"model": "m", "max_tokens": 9, "messages": turns}, "anthropic", upstream).body
        assert not re.search("'(thinking|thought|reasoning|reasoning_content)'", str(sent))


def test_an_error_in_a_whole_body_is_never_a_200():
    for client in DIALECTS:
        assert Run(text("So far"), client=client).outcome.http_status == 502
        assert Run(frame({"error": "No."}), client=client).outcome.http_status >= 400
