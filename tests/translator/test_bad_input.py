"""Bad input never raises and never passes as success."""

import gc
import tracemalloc

import pytest

from streamfsm import Limits, Translator
from streamfsm.core.upstream_errors import read_error
from tests.support.streams import (
    DIALECTS,
    DONE,
    MODES,
    Run,
    bytewise,
    call,
    chunk,
    finish,
    frame,
    text,
    translator,
)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"data: {not json}\n\n", "cannot be read"),
        (b'data: {"choices":[{"delta":{"content":"cut\n\n', "cannot be read"),
        (b"data: [1]\n\n", "Expected `object`"),
        (b'data: {"choices":[{"delta":{"content":5}}]}\n\n', "delta.content"),
        (text("@").replace(b"@", b"\xff"), "cannot be read"),
        (b"<html><body>Bad gateway</body></html>\n\n", "HTML"),
        (b'{"choices":[{"message":{"content":"hi"}}]}\n\n', "JSON where an event stream"),
        (b"upstream request timeout\n\n", "upstream request timeout"),
    ],
)
def test_an_unreadable_frame_fails_with_the_cause_and_the_output_so_far(bad, cause):
    run = Run(text("so "), text("far"), bad, finish(), DONE)
    assert run.ending == ("failed", "invalid_upstream_stream")
    assert cause in run.final["error"]["message"]
    assert run.final["output"][0]["content"][0]["text"] == "so far"


def test_a_whole_last_frame_that_cannot_be_read_is_not_taken_for_a_cut():
    assert Run(text("a"), finish(), b"data: {not json}").ending == ("failed", "invalid_upstream_stream")


@pytest.mark.parametrize("upstream", DIALECTS)
@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{}", b"null", b"<html>", b'{"hello":1}', b"\xff", {"a": object()}]
)
def test_a_whole_body_that_is_no_answer_fails(upstream, body):
    t = translator(upstream)
    t.feed_response(body)
    assert t.outcome.status == "failed"


@pytest.mark.parametrize(
    "spell",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n\n", b"\n\n\n"),
        lambda data: data.replace(b"data: ", b"data:"),
        lambda data: data.replace(
            b"data: ", b": hi\n\nevent: ping\ndata: 1\n\ndata:\n\nid: 1\nretry: 5\ndata: "
        ),
        lambda data: data.replace(b',"choices"', b',\ndata: "choices"'),
        lambda data: data.rstrip(),
    ],
)
def test_every_legal_framing_reads_the_same(spell):
    clean = text("a") + text("b") + text("c") + DONE
    assert Run(spell(clean)).output == Run(*bytewise(spell(clean))).output == Run(clean).output


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("limit", "fits", "over"),
    [
        ({"max_event_bytes": len(text("ab"))}, [text("a"), text("ab")], [text("abc")]),
        ({"max_output_bytes": 300}, [text("abcd")] * 11, [text("a")]),
        ({"max_calls": 2}, [call(0, "a", "f"), call(1, "b", "f")], [call(2, "c", "f")]),
        ({"max_calls": 2}, [call(0, "a", "f"), call(1, "b")], [call(2, "c")]),
        ({"max_depth": 6}, [text("[" * 9, x=[[[[[1]]]]])], [text("a", x=[[[[[[1]]]]]])]),
    ],
)
def test_a_limit_is_exact_and_named(limit, fits, over, mode):
    options = {"limits": Limits(**limit), "mode": mode}
    assert Run(*fits, frame({"choices": [{"finish_reason": "stop"}]}), **options).ending == (
        "completed",
        None,
    )
    run = Run(*fits, *over, finish(), DONE, **options)
    assert run.ending == ("failed", "limit_exceeded")
    assert next(iter(limit)) in run.outcome.message


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_other_buffers_read_like_bytes(kind, mode):
    pieces = [text("a"), text("b"), text("c"), DONE[:3], DONE[3:]]
    assert Run(*map(kind, pieces), mode=mode).output == Run(*pieces).output


def test_a_line_that_never_ends_is_refused_at_the_limit():
    t = translator(limits=Limits(max_event_bytes=1000))
    fed = [t.feed(b"x" * 100) for _ in range(11)]
    assert (any(fed[:10]), t.outcome.reason) == (False, "limit_exceeded")


@pytest.mark.parametrize("upstream", DIALECTS)
@pytest.mark.parametrize("depth", [200, 10_000_000])
def test_deep_nesting_fails_whatever_the_limit(upstream, depth):
    deep = b'data: {"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n\n"
    assert Run(deep, DONE, upstream=upstream, limits=Limits(max_depth=depth)).outcome.status == "failed"


def test_a_flood_of_tiny_items_reaches_the_output_limit():
    run = Run(*[text("a"), chunk({"refusal": "b"})] * 50, DONE, limits=Limits(max_output_bytes=10_000))
    assert run.ending == ("failed", "limit_exceeded")


def test_text_from_outside_cannot_forge_an_event():
    forged = '"}\n\nevent: response.completed\ndata: {"%d %b @'
    pieces = chunk({"content": forged}, model=forged), call(0, forged, forged, forged)
    run = Run(*pieces, broke=forged + "\ud800", calls="streamed")
    assert run.names.count("completed") == 0
    assert (run.text, run.final["model"], run.final["output"][1]["name"]) == (forged,) * 3


@pytest.mark.parametrize(
    "options", [{"upstream": "gpt"}, {"client": "gpt"}, {"truncation": "no"}, {"new_id": lambda: '"'}]
)
def test_a_callers_mistake_raises(options):
    with pytest.raises(ValueError, match=r"gpt|no|new_id"):
        Translator(**options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("count", [10, 3_000, 30_000])
@pytest.mark.parametrize("field", ["content", "details"])
def test_an_open_translator_holds_16_kib_and_twice_its_text(mode, count, field):
    details = {"reasoning": "word", "reasoning_details": [{"type": "reasoning.text", "text": "word"}]}
    piece = text("word") if field == "content" else chunk(details)
    Run(piece, piece, piece, mode=mode)
    tracemalloc.start()
    t = translator(mode=mode)
    for _ in range(count if mode != "off" else count // 10):
        t.feed(piece)
    gc.collect(0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 16 * 1024 + 2 * len("word") * (count if mode != "off" else count // 10)


@pytest.mark.parametrize(
    ("status", "body", "code", "told"),
    [
        (
            400,
            {"error": {"message": "This model's maximum context length is 8 tokens."}},
            "context_length_exceeded",
            400,
        ),
        (
            400,
            {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}},
            "context_length_exceeded",
            400,
        ),
        (500, {"error": {"message": "Context size has been exceeded."}}, "context_length_exceeded", 400),
        (
            400,
            [{"error": {"message": "The input token count (9) exceeds the maximum"}}],
            "context_length_exceeded",
            400,
        ),
        (
            413,
            {"error": {"message": "Too large on tokens per minute", "code": "rate_limit_exceeded"}},
            "rate_limit_exceeded",
            413,
        ),
        (504, {"error": "context deadline exceeded"}, "server_error", 504),
        (402, {"error": "Pay up."}, "insufficient_quota", 402),
        (429, {"error": {"code": "insufficient_quota"}}, "insufficient_quota", 429),
        (401, b"<html>No</html>", "invalid_api_key", 401),
    ],
)
def test_an_error_gets_the_code_that_clients_act_on(status, body, code, told):
    failure = read_error(body, status)
    assert (failure.code, failure.status) == (code, told)
