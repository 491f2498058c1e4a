"""Each ending rule, and the whole trace that a client sees."""

import pydantic
import pytest

from streamfsm import parse_events
from streamfsm.core.context import Context, ToolRef
from tests.support.streams import (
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
)

HALF_CALL = call(0, "a", "shell", '{"cmd":"rm -r build')
WHOLE_CALL = call(0, "a", "shell", '{"cmd":"ls"}')
ERROR = frame({"error": {"message": "Boom.", "code": "oops"}})
MESSAGE = ["output_item.added", "content_part.added", "output_text.delta"]
MESSAGE_DONE = ["output_text.done", "content_part.done", "output_item.done"]


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    ("pieces", "ending"),
    [
        ([text("a"), ERROR, DONE], ("failed", "oops")),
        ([text("a"), finish(), ERROR], ("failed", "oops")),
        ([text("a"), finish("length"), ERROR], ("failed", "oops")),
        ([text("a"), finish("error"), DONE], ("failed", "server_error")),
        ([text("a"), finish("network_error"), DONE], ("failed", "server_error")),
        ([text("a"), finish("insufficient_system_resource"), DONE], ("failed", "server_error")),
        ([text("a"), finish("abort"), DONE], ("failed", "server_error")),
        ([text("a"), finish("length"), DONE], ("incomplete", "max_output_tokens")),
        ([text("a"), finish("MAX_TOKENS"), DONE], ("incomplete", "max_output_tokens")),
        ([text("a"), finish("length"), finish("stop"), DONE], ("incomplete", "max_output_tokens")),
        ([text("a"), finish("stop"), finish("length"), DONE], ("incomplete", "max_output_tokens")),
        ([finish("length"), WHOLE_CALL, DONE], ("incomplete", "max_output_tokens")),
        ([text("a"), finish("sensitive"), DONE], ("incomplete", "content_filter")),
        ([call(0, "a", None, "{}"), finish("tool_calls"), DONE], ("failed", "invalid_tool_call")),
        ([WHOLE_CALL, call(1, "b", None, "{}"), finish("tool_calls")], COMPLETED),
        ([text("a"), finish()], COMPLETED),
        ([text("a"), DONE], COMPLETED),
        ([text("a"), DONE, ERROR], COMPLETED),
        ([text("a"), finish("something_new")], COMPLETED),
        ([text("a"), finish(), text("b"), DONE], COMPLETED),
        ([text("a"), finish(), text("\n")], COMPLETED),
        ([text("a"), finish(), text("b")], CUT),
        ([text("a"), finish(), text("b"), finish()], CUT),
        ([text("a"), finish(), b'data: {"choices":[],"usa'], COMPLETED),
        ([text("a"), b"data: [DONE]"], COMPLETED),
        ([text("a"), finish().rstrip()], COMPLETED),
        ([DONE], COMPLETED),
        ([WHOLE_CALL, finish("tool_calls"), call(1, "b", "shell", "")], CUT),
        ([call(0, "a", "shell", ""), finish("tool_calls"), call(0, None, None, '{"c')], CUT),
        ([text("a")], CUT),
        ([text("a"), finish("null")], CUT),
        ([text("a"), b"data: [DON"], CUT),
        ([text("a"), b"da"], CUT),
        ([thought("a")], CUT),
        ([chunk({"refusal": "No"})], CUT),
        ([WHOLE_CALL], CUT),
        ([], ("failed", "stream_truncated")),
        ([text(" \n")], ("failed", "stream_truncated")),
        ([call(0, "a", None, "{")], ("failed", "stream_truncated")),
        ([frame({"candidates": []}), DONE], ("failed", "invalid_upstream_stream")),
    ],
)
def test_ending(pieces, ending, client):
    assert Run(*pieces, client=client).ending == ending


def test_a_break_fails_unless_the_answer_had_finished():
    assert Run(text("a"), broke="Reset.").final["error"] == {"code": "upstream_error", "message": "Reset."}
    assert Run(text("a"), finish(), broke="Reset.").ending == COMPLETED
    assert Run(text("a"), finish("length"), broke="Reset.").ending == ("incomplete", "max_output_tokens")


def test_an_option_fails_every_truncation_but_not_a_token_cap():
    assert Run(text("a"), truncation="failed").ending == ("failed", "stream_truncated")
    assert Run(text("a"), finish("length"), truncation="failed").ending == ("incomplete", "max_output_tokens")


def test_odd_finishes_leave_notes():
    assert Run(text("a"), finish("something_new")).notes == ["unknown_finish"]
    assert Run(finish(), DONE).notes == ["empty_output"]
    assert Run(HALF_CALL, finish()).notes == ["call_withheld"]
    assert Run(call(0, "a", "shell", "{cmd}"), finish()).notes == ["invalid_arguments"]
    assert Run(WHOLE_CALL, call(1, "b", None, "{}"), finish()).notes == ["nameless_call"]


def test_streamed_calls_are_released_last_and_only_at_the_end():
    t = translator(calls="streamed")
    streamed = t.feed(WHOLE_CALL + text("a") + finish("tool_calls"))
    assert [event.type.removeprefix("response.") for event in parse_events(streamed)] == [
        *("created", "in_progress", "output_item.added", "function_call_arguments.delta", *MESSAGE)
    ]
    assert t.outcome is None
    assert [event.type.removeprefix("response.") for event in parse_events(t.feed(DONE))] == [
        *(*MESSAGE_DONE, "function_call_arguments.done", "output_item.done", "completed")
    ]
    assert t.feed(text("b")) == t.close() == t.fail("late") == t.keepalive() == b""


def test_a_streamed_call_that_is_cut_is_only_listed():
    run = Run(HALF_CALL, calls="streamed")
    assert run.names == [
        "created",
        "in_progress",
        "output_item.added",
        "function_call_arguments.delta",
        "incomplete",
    ]
    assert run.final["output"] == [
        {
            "id": "fc_T_0",
            "type": "function_call",
            "status": "incomplete",
            "call_id": "a",
            "name": "shell",
            "arguments": '{"cmd":"rm -r build',
        }
    ]


def test_a_message_is_closed_before_incomplete_and_left_open_before_failed():
    cut, failed = Run(text("a")), Run(text("a"), ERROR)
    assert cut.names == ["created", "in_progress", *MESSAGE, *MESSAGE_DONE, "incomplete"]
    assert cut.events[-2].data["item"]["status"] == "incomplete"
    assert failed.names == ["created", "in_progress", *MESSAGE, "failed"]
    assert [(item["status"], item["content"][0]["text"]) for item in failed.final["output"]] == [
        ("incomplete", "a")
    ]


def test_an_unclosed_custom_input_fails_the_answer_and_releases_nothing():
    context = Context(tools={"patch": ToolRef("patch", None, "custom")})
    run = Run(WHOLE_CALL, call(1, "b", "patch", '{"input":"*** Begin'), finish(), DONE, context=context)
    assert (run.ending, run.released) == (("failed", "invalid_tool_call"), [])


@pytest.mark.parametrize("ending", [[], [finish("length"), DONE], [ERROR]], ids=["cut", "length", "error"])
def test_no_dialect_shows_a_runnable_call_without_a_clean_finish(ending):
    pieces = text("a"), WHOLE_CALL, *ending
    assert not any(b"shell" in Run(*pieces, client=client).output for client in DIALECTS)
    runs = {client: Run(*pieces, client=client, calls="streamed") for client in DIALECTS}
    assert runs["responses"].released == []
    assert [
        event.data["index"] for event in runs["anthropic"].events if event.type == "content_block_stop"
    ] == [0]
    for client in ("chat", "gemini"):
        assert b"shell" not in runs[client].output
    for client in ("chat", "gemini", "anthropic"):
        assert "shell" not in str(runs[client].translator.response())


def test_a_cut_stream_ends_in_each_dialects_error():
    message = "The upstream's stream ended without a finish reason (502)."
    last = {client: Run(text("a"), client=client).events[-1].data for client in DIALECTS}
    assert last["anthropic"] == {"type": "error", "error": {"type": "api_error", "message": message}}
    assert last["gemini"] == {
        "error": {"code": 502, "message": message, "status": "UNAVAILABLE"},
        "candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": message}],
    }
    assert last["chat"]["error"] == {
        "message": message,
        "type": "server_error",
        "param": None,
        "code": "stream_truncated",
    }


@pytest.mark.parametrize(
    ("client", "last"),
    [
        ("responses", lambda event: event.type == "response.in_progress"),
        ("anthropic", lambda event: event.type == "ping"),
        ("gemini", lambda event: event == ("", {})),
        ("chat", lambda event: event.data["choices"] == [{"index": 0, "delta": {}, "finish_reason": None}]),
    ],
)
def test_a_keepalive_is_an_event_that_the_client_counts(client, last):
    assert last(parse_events(translator(client=client).keepalive())[-1])


def test_a_keepalive_keeps_the_sequence_of_a_fast_run():
    t = translator()
    output = b"".join([*(t.feed(text("a")) for _ in range(5)), t.keepalive(), t.feed(text("a")), t.close()])
    numbers = [event.data["sequence_number"] for event in parse_events(output)]
    assert (numbers, t.fast_path_hits) == (list(range(len(numbers))), 4)


@pytest.mark.parametrize(
    ("client", "key"),
    [("responses", b"model"), ("chat", b"model"), ("anthropic", b"model"), ("gemini", b"modelVersion")],
)
def test_a_keepalive_before_the_first_chunk_does_not_lose_the_model(client, key):
    t = translator(client=client)
    t.keepalive()
    assert b'"%b":"m"' % key in t.feed(text("a") + DONE)


def test_a_flood_of_one_kind_of_note_leaves_room_for_others():
    run = Run(*(frame({"n": n}) for n in range(200)), HALF_CALL, finish())
    assert run.notes == ["unknown_event"] * 8 + ["call_withheld"]


def test_an_http_error_may_be_a_pydantic_model():
    class Refusal(pydantic.BaseModel):
        error: dict

    t = translator()
    t.feed_response(Refusal(error={"message": "Slow down."}), status=429)
    assert (t.outcome.reason, t.outcome.message) == ("rate_limit_exceeded", "Slow down.")


@pytest.mark.parametrize(
    "piece",
    [
        b"data: {KEY\n\n",
        b"KEY\n\n",
        b"event: error\ndata: KEY\n\n",
        frame({"error": "KEY"}),
        frame({"odd": "KEY"}),
        finish("error: KEY"),
    ],
)
def test_the_upstreams_words_are_redacted_before_they_are_shortened(piece):
    key = b"sk-" + b"7" * 5000
    run = Run(piece.replace(b"KEY", key), redact=lambda data: data.replace(key, b"[key]"))
    assert "[key]" in run.outcome.message and "777" not in str((run.output, run.translator.notes))
