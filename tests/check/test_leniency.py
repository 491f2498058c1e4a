"""What a careful proxy may write, and what counts as a finished source."""

import json

import pytest

from streamfsm.check import check_stream, read_stream
from streamfsm.testing import Script
from streamfsm.testing.rendering import DONE, sse
from tests.check.streams import build, put

DIALECTS = ["chat", "responses", "anthropic", "gemini"]


def rules(*arguments, **options):
    return [fault.rule for fault in check_stream(*arguments, **options)]


@pytest.mark.parametrize(
    ("streamed", "closing", "is_fault"),
    [
        ('{"n": 2.0, "a": [1]}', '{"a":[1],"n":2}', False),
        ('{"n": "2", "b": "True"}', '{"n": 2, "b": true}', False),
        ('{} {"n": 2}{"n": 2}', '{"n": 2}', False),
        (json.dumps('{"n": 2}'), '{"n": 2}', False),
        ("", "{}", False),
        ('{"n": 2}', '{"n": 3}', True),
        ('{"n": 1}', '{"n": true}', True),
        ('{"n": 2', '{"n": 2}', True),
        ('{"n": 1}{"n": 2}', '{"n": 2}', True),
        ("{}", '{"n": 2}', True),
    ],
)
def test_closing_arguments_may_be_normalised_but_not_changed(streamed, closing, is_fault):
    edits = [put(9, "delta", streamed), put(10, "arguments", closing), put(11, "item.arguments", closing)]
    data = build("responses", *edits, put(12, "response.output.1.arguments", closing))
    assert rules(data) == ["deltas"] * is_fault


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"type": "web_search_call", "status": "completed"}, []),
        ({"type": "shell_call", "call_id": "a", "environment": {"type": "container_reference"}}, []),
        ({"type": "apply_patch_call", "call_id": "a", "status": "completed"}, ["early-call"]),
    ],
)
def test_only_a_call_that_the_client_runs_is_released(item, expected):
    def stream(item, status, **fields):
        item = item | {"id": "x"}
        events = [
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": f"response.{item['type']}.in_progress", "output_index": 0},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {
                "type": f"response.{status}",
                "response": {"id": "r", "status": status, "output": [item], **fields},
            },
        ]
        return b"".join(sse(event | {"sequence_number": n}) for n, event in enumerate(events))

    assert rules(stream(item, "completed")) == []
    assert rules(stream(item, "incomplete", incomplete_details={"reason": "cut"})) == expected
    assert bool(rules(stream(item | {"status": "incomplete"}, "completed"))) == bool(expected)


def test_a_paused_turn_with_a_hosted_tool_is_legal_but_unfinished():
    script = Script("Searching", calls=[("web_search", {"query": "a"})]).serve("anthropic").body
    paused = script.replace(b'"type":"tool_use"', b'"type":"server_tool_use"').replace(
        b'"tool_use"', b'"pause_turn"'
    )
    assert rules(paused, "anthropic", source=paused) == []
    assert rules(build("anthropic"), "anthropic", source=paused) == ["masked-ending"]


def test_text_may_come_in_a_blocks_start():
    seen = read_stream(build("anthropic", put(2, "content_block.text", "Oh. ")), "anthropic")
    assert (seen.faults, "".join(seen.said)) == ([], "Oh. Hi")


def test_a_stop_sequence_is_named():
    stopped = Script("So").serve("anthropic").body.replace(b'"end_turn"', b'"stop_sequence"')
    assert rules(stopped, "anthropic") == ["field"]
    assert rules(stopped.replace(b'e","stop_sequence":null', b'e","stop_sequence":"END"'), "anthropic") == []


@pytest.mark.parametrize(
    ("dialect", "marker"), [("chat", DONE), ("anthropic", sse({"type": "message_stop"}, "message_stop"))]
)
@pytest.mark.parametrize(("point", "expected"), [("in-call", ["masked-ending"]), ("before-finish", [])])
def test_a_bare_end_marker_vouches_only_for_whole_arguments(dialect, marker, point, expected):
    source = Script(calls=[("rm", {"dir": "a"})]).cut(point).serve(dialect).body + marker
    assert rules(build("responses"), source=source) == expected


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("finish", "expected"), [("stop", []), ("length", ["masked-ending"])])
def test_a_source_may_be_a_body_or_lines_of_json(dialect, finish, expected):
    script = Script("So", finish=finish)
    lines = [line[6:] for line in script.serve(dialect).body.splitlines() if line.startswith(b"data: {")]
    for source in (script.serve(dialect, stream=False).body, b"\n".join(lines), b"[%b]" % b",".join(lines)):
        assert rules(build("responses"), source=source) == expected


def test_a_source_that_is_no_answer_is_named_as_such():
    [fault] = check_stream(build("responses"), source=b"<html>")
    assert "no event that can be read" in fault.message


def test_a_source_whose_native_reason_is_the_cap_did_not_finish():
    choice = b'{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop","native_finish_reason":"%b"}'
    whole, capped = (
        b'data: {"id":"1","choices":[%b]}\n\ndata: [DONE]\n\n' % (choice % why)
        for why in (b"STOP", b"MAX_TOKENS")
    )
    assert check_stream(whole, "chat", source=whole) == []
    assert [fault.rule for fault in check_stream(whole, "chat", source=capped)] == ["masked-ending"]
