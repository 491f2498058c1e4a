"""Each rule is broken in turn, and must be the only one reported."""

from pathlib import Path

import pytest

from streamfsm.check import _CHECKERS, check_stream
from tests.check.streams import DONE, LEGAL, MISSING, build, drop, insert, keep, put, repeat

HALF = '{"cmd":"rm -r /ho'
ERROR = {"error": {"type": "api_error", "code": "server_error", "message": "It broke"}}
ANTHROPIC_ERROR = {"type": "error", **ERROR}
CALL_PATH = "choices.0.delta.tool_calls.0"
PART_PATH = "candidates.0.content.parts.0"


def failed(**changes):
    return {"type": "response.failed", "response": {"id": "resp_1", "status": "failed", **ERROR, **changes}}


def incomplete(**changes):
    response = {"id": "resp_1", "status": "incomplete", "incomplete_details": {"reason": "cut"}, "output": []}
    return {"type": "response.incomplete", "response": response | changes}


def in_call(key, value):
    """Change the Responses call wherever it stands whole."""
    return [put(11, f"item.{key}", value), put(12, f"response.output.1.{key}", value)]


def second_responses_call(events):
    added, done = (
        {**event, "output_index": 2, "item": event["item"] | {"id": "fc_2"}} for event in events[7:11:3]
    )
    events[11]["response"]["output"].append(done["item"])
    events[11:11] = added, done


# For each dialect and rule: (the event that is blamed, the edits).
BREAKS = {
    "responses": {
        "json": [
            (1, insert(1, '{"type":')),
            (1, insert(1, "[]")),
            (1, insert(1, '{"a":NaN}')),
            (1, insert(1, DONE)),
        ],
        "event-name": [(4, put(4, "event:", "message"))],
        "field": [
            (2, put(2, "item.content", MISSING)),
            (8, put(8, "item.call_id", MISSING)),
            (8, put(8, "item.arguments", {})),
            (4, put(4, "item_id", MISSING)),
            (12, put(12, "response.status", MISSING)),
            (4, put(4, "content_index", False)),
        ],
        "start": [(1, drop(1)), (2, repeat(1, 2)), (12, put(12, "response.id", "resp_2"))],
        "sequence": [
            (12, put(12, "sequence_number", 10)),
            (12, put(12, "sequence_number", 12)),
            (4, put(4, "sequence_number", MISSING)),
        ],
        "order": [
            (2, repeat(4, 2)),
            (3, drop(3, 5, 6)),
            (8, repeat(4, 8)),
            (8, repeat(7, 8)),
            (7, repeat(6, 7)),
            (6, repeat(5, 6)),
            (4, put(4, "item_id", "msg_2")),
            (4, put(4, "type", "response.reasoning_text.delta")),
            (7, put(7, "item.id", "msg_2")),
            (8, *(put(number, "output_index", 2) for number in range(8, 12))),
        ],
        "deltas": [
            (5, put(4, "delta", "Ho")),
            (10, put(9, "delta", HALF)),
            (5, put(4, "delta", "Ho"), drop(5)),
            (11, *in_call("arguments", "{}")),
        ],
        "unclosed": [(11, drop(11)), (6, drop(6))],
        "output": [
            (12, put(12, "response.output", [])),
            (12, put(12, "response.output.0.content.0.text", "Ho")),
            (12, put(12, "response.output.1.call_id", "c2")),
            (8, keep(7, incomplete())),
        ],
        "no-ending": [(4, keep(4)), (0, keep(0)), (5, keep(4, {"type": "error", "message": "It broke"}))],
        "masked-ending": [
            (12, put(12, "response.status", "incomplete")),
            (12, put(12, "response.incomplete_details", {"reason": "max_output_tokens"})),
            (12, put(12, "response.error", ERROR["error"])),
            (12, put(7, "item.status", "incomplete")),
            (13, insert(5, {"type": "error", "message": "It broke"})),
        ],
        "ending": [
            (5, keep(4, failed(error={"code": 500, "message": "It broke"}))),
            (5, keep(4, failed(error=None))),
            (5, keep(4, failed(status="completed"))),
            (5, keep(4, incomplete(incomplete_details={}))),
        ],
        "after-ending": [(13, repeat(12, 13))],
        "half-call": [
            (11, put(9, "delta", HALF), put(10, "arguments", HALF), *in_call("arguments", HALF)),
            (11, put(11, "item.status", "incomplete"), keep(11, failed())),
        ],
        "early-call": [(11, keep(11, failed()))],
        "call-id": [(13, second_responses_call)],
        "usage": [
            (12, put(12, "response.usage.total_tokens", MISSING)),
            (12, put(12, "response.usage.input_tokens", -1)),
            (12, put(12, "response.usage.input_tokens_details", {})),
            (12, put(12, "response.usage.output_tokens_details", {"reasoning_tokens": None})),
        ],
    },
    "anthropic": {
        "json": [(3, insert(3, "{"))],
        "event-name": [(3, put(3, "event:", None))],
        "field": [(5, put(5, "content_block.name", MISSING)), (3, put(3, "delta.text", None))],
        "start": [(1, drop(1)), (2, repeat(1, 2))],
        "order": [
            (2, repeat(3, 2)),
            (5, repeat(4, 5)),
            (3, put(3, "delta", {"type": "thinking_delta", "thinking": "Hm"})),
            (2, drop(2, 3, 4)),
            (8, repeat(7, 9), drop(7)),
        ],
        "unclosed": [(8, drop(7)), (7, put(8, "delta.stop_reason", "max_tokens"), drop(4, 7))],
        "no-ending": [(3, keep(3)), (8, keep(8))],
        "masked-ending": [(9, put(8, "delta.stop_reason", None)), (8, drop(8))],
        "ending": [(4, keep(3, {"type": "error", "error": {"type": "api_error"}}))],
        "after-ending": [(5, keep(3, ANTHROPIC_ERROR, {"type": "message_stop"}))],
        "half-call": [(7, put(6, "delta.partial_json", HALF))],
        "early-call": [(7, keep(7, ANTHROPIC_ERROR)), (7, put(8, "delta.stop_reason", "max_tokens"))],
        "call-id": [(8, repeat(5, 8), repeat(7, 9), put(8, "index", 2), put(9, "index", 2))],
        "usage": [(8, put(8, "usage", {})), (1, put(1, "message.usage.input_tokens", None))],
    },
    "chat": {
        "json": [(2, insert(2, "{"))],
        "field": [(2, put(2, f"{CALL_PATH}.index", MISSING)), (1, put(1, "choices.0.delta.content", ["Hi"]))],
        "order": [(4, repeat(1, 4)), (2, put(2, f"{CALL_PATH}.index", 1))],
        "no-ending": [(1, keep(1)), (4, keep(4))],
        "masked-ending": [(2, keep(1, DONE)), (3, keep(1, ERROR, DONE))],
        "ending": [(2, keep(1, {"error": {"code": 500}}))],
        "after-ending": [(6, repeat(1, 6)), (6, repeat(5, 6))],
        "half-call": [(5, put(2, f"{CALL_PATH}.function.arguments", HALF))],
        "early-call": [(3, keep(2, ERROR)), (5, put(3, "choices.0.finish_reason", "length"))],
        "call-id": [(3, repeat(2, 3), put(3, f"{CALL_PATH}.index", 1))],
        "usage": [(4, put(4, "usage.total_tokens", None))],
    },
    "gemini": {
        "json": [(4, insert(4, DONE))],
        "comment": [(1, insert(2, b": ping\n\n"))],
        "field": [(2, put(2, f"{PART_PATH}.functionCall.args", HALF))],
        "no-ending": [(1, keep(1))],
        "masked-ending": [(3, drop(2), insert(2, ERROR)), (3, drop(2), insert(3, ERROR))],
        "ending": [(2, keep(1, {"error": {}}))],
        "after-ending": [(4, repeat(1, 4))],
        "half-call": [(3, put(2, f"{PART_PATH}.functionCall.willContinue", True))],
        "early-call": [(2, keep(2, ERROR)), (2, put(3, "candidates.0.finishReason", "MAX_TOKENS"))],
        "call-id": [(3, repeat(2, 3))],
        "usage": [(3, put(3, "usageMetadata", {}))],
    },
}

HONEST = [
    ("responses", keep(9, failed()), drop(7)),
    ("responses", keep(4, incomplete())),
    ("responses", put(12, "response.usage", None), insert(13, DONE)),
    ("responses", insert(5, {"type": "keepalive"}), insert(6, {"type": "vendor:note"})),
    ("responses", drop(4, 9)),
    ("responses", put(4, "event:", None)),
    ("anthropic", keep(6, ANTHROPIC_ERROR)),
    ("anthropic", keep(0, ANTHROPIC_ERROR)),
    ("anthropic", put(8, "delta.stop_reason", "max_tokens"), drop(7)),
    ("anthropic", insert(1, {"type": "ping"}), insert(3, b": comment\n\n")),
    ("anthropic", repeat(4, 7), drop(4, 6)),
    ("chat", keep(1, ERROR)),
    ("chat", put(3, "choices.0.finish_reason", "length"), drop(2)),
    ("gemini", keep(1, ERROR)),
    ("gemini", insert(2, {})),
    ("gemini", keep(0, {"promptFeedback": {"blockReason": "SAFETY"}})),
]


def found(data, dialect="responses", **options):
    return [(fault.event, fault.rule) for fault in check_stream(data, dialect, **options)]


@pytest.mark.parametrize("case", [*((dialect,) for dialect in LEGAL), *HONEST])
def test_legal_streams_pass(case):
    assert found(build(*case), case[0]) == []


@pytest.mark.parametrize(
    ("dialect", "rule", "event", "edits"),
    [
        pytest.param(dialect, rule, event, edits, id=f"{dialect}-{rule}-{number}")
        for dialect, rules in BREAKS.items()
        for rule, cases in rules.items()
        for number, (event, *edits) in enumerate(cases)
    ],
)
def test_a_broken_rule_is_named_with_its_event(dialect, rule, event, edits):
    assert found(build(dialect, *edits), dialect) == [(event, rule)]


@pytest.mark.parametrize("dialect", LEGAL)
def test_every_rule_is_tested_and_documented(dialect):
    rules = _CHECKERS[dialect].EFFECTS
    assert set(BREAKS[dialect]) == set(rules)
    manual = (Path(__file__).parents[2] / "docs" / "checking.md").read_text(encoding="utf-8")
    assert [rule for rule in rules if f"| `{rule}` |" not in manual] == []


@pytest.mark.parametrize("dialect", LEGAL)
def test_no_cut_passes(dialect):
    whole = build(dialect).rstrip()
    assert [end for end in range(len(whole)) if not found(whole[:end], dialect)] == []


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data.split(b"\n", 1)[1],
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n\n", b"\n\n\n\n"),
        lambda data: data.replace(b"data: ", b"data:").rstrip(),
        lambda data: data.replace(b', "type"', b',\ndata: "type"'),
        lambda data: data.replace(b"Hi", "H\u2028\x85i".encode()),
        lambda data: b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + data,
    ],
)
def test_saved_forms_read_alike(save):
    assert found(save(build("responses"))) == []
    assert found(save(build("responses", put(4, "delta", "Ho")))) == [(5, "deltas")]


@pytest.mark.parametrize(
    "data", [b'{"a":"\xff"}', b'{"a":' + b"[" * 1_000_000, b'{"a":' + b"9" * 9000 + b"}"]
)
def test_unreadable_json_is_a_fault(data):
    assert found(b"data: " + data + b"\n\n" + build("responses")) == [(1, "json")]


@pytest.mark.parametrize("actual", LEGAL)
@pytest.mark.parametrize("asked", LEGAL)
def test_another_dialect_is_one_fault(actual, asked):
    assert found(build(actual), asked) == ([] if actual == asked else [(1, "dialect")])


def test_an_unknown_dialect_is_refused():
    with pytest.raises(ValueError, match="unknown dialect 'cohere'"):
        check_stream(b"", "cohere")


@pytest.mark.parametrize("upstream", LEGAL)
@pytest.mark.parametrize("client", LEGAL)
def test_the_source_shows_a_cut_that_the_stream_hides(upstream, client):
    data = build(client)
    assert found(data, client, source=build(upstream)) == []
    assert [rule for _, rule in found(data, client, source=build(upstream, keep(1)))] == ["masked-ending"]


@pytest.mark.parametrize(
    ("edits", "masked"),
    [
        ([drop(5)], False),
        ([drop(3)], False),
        ([put(3, "choices.0.finish_reason", "length")], True),
        ([keep(2, ERROR, DONE)], True),
        ([keep(0)], True),
        ([insert(2, '{"choices":[{"delta":{"content":"not')], True),
        ([insert(2, '{"choices":[],"logprob":-Infinity}'), insert(2, "ping")], False),
        ([keep(3, '{"usage":{"prompt_')], False),
    ],
)
def test_which_chat_sources_finished(edits, masked):
    source = build("chat", *edits)
    assert found(build("responses"), source=source) == ([(12, "masked-ending")] if masked else [])
    assert found(build("responses", keep(4, failed())), source=source) == []


def one_item(added, done, listed):
    opening, closing = (
        {"type": f"response.output_item.{step}", "output_index": 0, "item": item}
        for step, item in (("added", added), ("done", done))
    )
    ending = LEGAL["responses"]()[-1]
    ending["response"]["output"] = [listed]
    return build("responses", keep(1, opening, closing, ending))


@pytest.mark.parametrize("junk", [None, 7, ["a"]])
@pytest.mark.parametrize("key", ["id", "type"])
def test_an_item_that_keeps_its_bad_label_has_only_that_fault(key, junk):
    item = {"id": "x_1", "type": "hosted", key: junk}
    assert found(one_item(item, item, item)) == [(2, "field")]


def test_an_empty_id_may_not_turn_into_a_bad_one():
    empty, bad = ({"id": name, "type": "hosted"} for name in ("", 7))
    assert found(one_item(empty, bad, empty)) == [(3, "order")]
    assert found(one_item(empty, empty, bad)) == [(4, "output")]


def paths(value, prefix=""):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield f"{prefix}{key}"
        yield from paths(child, f"{prefix}{key}.")


@pytest.mark.parametrize("dialect", LEGAL)
@pytest.mark.parametrize(
    "junk",
    [MISSING, None, True, -1, 10**400, 0.5, "", "\x1b[2J\n" * 500, [], [[]], {}, {"a": {}}],
    ids=lambda junk: type(junk).__name__,
)
def test_any_value_anywhere_gives_short_printable_faults(dialect, junk):
    places = [(number, path) for number, event in enumerate(LEGAL[dialect](), 1) for path in paths(event)]
    faults = [fault for place in places for fault in check_stream(build(dialect, put(*place, junk)), dialect)]
    assert faults
    assert [fault for fault in faults if not fault.message.isprintable() or len(fault.message) > 300] == []
