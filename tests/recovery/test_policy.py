"""Each row of the policy's table, and what the client sees of it."""

import json
import math
import pickle
import time
from email.utils import formatdate
from functools import partial

import pytest

from streamfsm import Limits, Profile, RequestError, Usage, convert_request, parse_events
from streamfsm.core.failure import Failure
from streamfsm.core.upstream_errors import read_error
from streamfsm.recovery import Price, Recovery
from tests.recovery.drive import (
    BODIES,
    END,
    HELLO,
    NO_CONNECTION,
    PREFILLS,
    Reply,
    Series,
    play,
    refused,
    target,
)
from tests.support.streams import (
    COMPLETED,
    CUT,
    DIALECTS,
    DONE,
    Run,
    call,
    chunk,
    error,
    finish,
    frame,
    text,
    thought,
    usage,
)

POOL = [target("a", "1"), target("a", "2"), target("b")]


@pytest.fixture
def clock(monkeypatch):
    """A list of one number, the time."""
    now = [0.0]
    monkeypatch.setattr("streamfsm.recovery.attempts.monotonic", lambda: now[0])
    monkeypatch.setattr("streamfsm.recovery.schedule.monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize(
    "reply",
    [
        *map(refused, (400, 404, 413, 422)),
        refused(500, "The prompt is too long."),
        text("Hel") + finish("length"),
        thought("Hm") + finish("length"),
        finish("content_filter"),
        text("Hel") + error("Blocked.", "data_inspection_failed"),
        chunk({"refusal": "No."}) + END,
        call(0, "c", "f", "{}") + finish("novel_reason") + DONE,
        HELLO,
    ],
)
def test_what_is_not_asked_again(reply):
    series = Series(reply, targets=POOL)
    assert series.ending == Series(reply, attempts=1).ending
    assert [(tried.blame, tried.then) for tried in series.recovery.tried] == [(None, None)]


def test_an_answer_over_the_limit_is_not_asked_again():
    assert Series(text("x" * 999), limits=Limits(max_output_bytes=500)).ending[1] == "limit_exceeded"


def test_the_output_limit_spans_the_attempts():
    options = {"limits": Limits(max_output_bytes=5000), "targets": PREFILLS}
    assert Series(text("a" * 3000), text("b" * 3000) + END, **options).ending[1] == "limit_exceeded"


@pytest.mark.parametrize(
    "reply",
    [
        *map(refused, (401, 402, 403, 429)),
        refused(400, "Your credit balance is too low"),
        error("Rate limit"),
    ],
)
def test_a_keys_trouble_takes_the_next_key_then_the_next_model(reply):
    series = Series(reply, reply, HELLO, targets=POOL)
    assert (series.asked, series.delays, series.seen.text) == (["a1", "a2", "b"], [0, 0, 0], "Hello")
    assert [(t.blame, t.then) for t in series.recovery.tried] == [
        ("key", "retry"),
        ("key", "fallback"),
        (None, None),
    ]
    assert [r.headers.get("authorization") for r in series.requests] == ["Bearer 1", "Bearer 2", None]


@pytest.mark.parametrize(
    "reply",
    [
        *map(refused, (408, 500, 529, 302)),
        NO_CONNECTION,
        Reply(b"<title>Log in</title>", headers={"content-type": "text/html; charset=utf-8"}),
        b"",
        thought("Hm"),
        call(0, "c", "f", "{}"),
        Reply(chunk({"role": "assistant"}), broke="Reset."),
        error("Oops"),
    ],
)
def test_a_providers_trouble_takes_the_next_model_or_else_a_pause(reply, clock):
    series = Series(reply, HELLO, targets=POOL)
    assert (series.asked, series.delays, series.ending) == (["a1", "b"], [0, 0], COMPLETED)
    assert (series.seen.text, series.seen.calls, series.notes.count("retried")) == ("Hello", [], 1)
    alone = Series(reply, reply, HELLO)
    assert 0.25 <= alone.delays[1] <= 0.5 <= alone.delays[2] <= 1
    assert alone.bodies[0] == alone.bodies[2]


@pytest.mark.parametrize("reply", [refused(429), refused(503), NO_CONNECTION, END])
def test_without_retry_refusals_what_clients_retry_is_left_to_them(reply):
    assert Series(reply, retry_refusals=False).ending == Series(reply, attempts=1).ending


def test_without_retry_refusals_another_target_and_a_broken_answer_are_still_tried():
    assert Series(refused(503), HELLO, targets=POOL, retry_refusals=False).asked == ["a1", "b"]
    assert Series(thought("Hm"), HELLO, retry_refusals=False).ending == COMPLETED


def test_pauses_are_jittered(clock):
    assert len({Series(refused(500), HELLO).delays[1] for _ in range(5)}) == 5


def test_a_bad_key_is_not_tried_twice():
    assert Series(refused(401)).recovery.failure.status == 401
    assert Series(refused(401), deadline=math.inf).delays == [0]
    assert Series(refused(401), refused(500), HELLO, targets=POOL[1:]).asked == ["a2", "b", "b"]


def test_a_short_retry_after_is_waited_for_and_a_long_one_is_passed_on(clock):
    series = Series(refused(429, retry_after="20"), refused(429, retry_after="3"), HELLO, targets=POOL[:2])
    assert series.asked == ["a1", "a2", "a2"] and 3 < series.delays[2] < 4
    recovery = Series(refused(429, retry_after="61")).recovery
    assert (recovery.failure.status, recovery.upstream_headers["retry-after"]) == (429, "61")
    assert recovery.tried[0].retry_after == 61


@pytest.mark.parametrize(
    ("headers", "page", "seconds"),
    [
        ({"Retry-After": " 1.5"}, b"", 1.5),
        ({"retry-after": "1", "retry-after-ms": "250"}, b"", 0.25),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, b"", 0),
        ({}, b'{"details": [{"retryDelay": "12s"}]}', 12),
        *(({"retry-after": bad}, b"", None) for bad in ("", "-1", "nan", "1e9", "9" * 5000, "soon")),
    ],
)
def test_reading_retry_after(headers, page, seconds):
    assert read_error(page, 429, headers).retry_after == seconds


def test_retry_after_as_a_date():
    assert (
        3000
        < read_error(b"", 429, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}).retry_after
        <= 3600
    )


def test_the_deadline_runs_from_the_first_trouble_and_restarts_on_progress(clock):
    def slow(reply):
        return lambda request: clock.__setitem__(0, clock[0] + 40) or reply

    assert Series(*[slow(refused(500))] * 3, attempts=9).ending[0] == "failed"
    assert Series(*[slow(Reply(broke="Stalled."))] * 3, attempts=9).ending[0] == "failed"
    assert (
        Series(*(slow(text("Hello"[:size])) for size in range(1, 5)), HELLO, attempts=9).ending == COMPLETED
    )


def test_when_all_fail_the_last_status_is_kept_and_nothing_was_sent():
    series = Series(refused(500), NO_CONNECTION, refused(529, "Busy."), targets=POOL)
    assert (series.output, series.recovery.translator, series.recovery.keepalive()) == (b"", None, b"")
    assert series.recovery.failure[1:3] == ("Busy.", 529)
    assert [tried.status for tried in series.recovery.tried] == [500, None, 529]
    late = Reply(status=None, broke=Failure("upstream_error", "Too slow.", 504))
    assert Series(late, attempts=1).recovery.outcome.http_status == 504


@pytest.mark.parametrize("empty", [END, thought("Hm") + END, text("\n\n") + END])
def test_an_empty_answer_is_asked_again_once(empty):
    series = Series(empty, HELLO, targets=POOL)
    assert (series.asked, series.seen.text.strip()) == (["a1", "a1"], "Hello")
    assert series.bodies[0] == series.bodies[1]
    assert Series(empty, empty, attempts=9).ending == COMPLETED


def test_a_provider_that_cuts_twice_running_is_left():
    series = Series(text("a"), text("ab"), text("abc") + END, targets=POOL)
    assert (series.asked, series.seen.text) == (["a1", "a1", "b"], "abc")
    assert [tried.blame for tried in series.recovery.tried] == [None, "provider", None]


def test_a_refused_prefill_is_left_out():
    series = Series(text("Hel"), refused(400), HELLO, targets=PREFILLS)
    assert [body["messages"][-1]["role"] for body in series.bodies] == ["user", "assistant", "user"]
    assert series.seen.text == "Hello"


def test_a_continuation_refused_for_good_is_not_blamed_on_the_clients_request():
    assert Series(text("Hel"), refused(400)).ending == CUT
    assert Series(text("Hel"), refused(400, "The prompt is too long")).ending[1] == "context_length_exceeded"


@pytest.mark.parametrize("client", DIALECTS)
def test_out_of_attempts_the_last_ending_stands_and_no_call_leaves(client):
    begun = text("Hel") + call(0, "c", "f", "{}")
    for last, ending in [
        (begun, CUT),
        (refused(429), ("failed", "rate_limit_exceeded")),
        (NO_CONNECTION, ("failed", "upstream_error")),
    ]:
        series = Series(begun, last, attempts=2, client=client)
        assert (series.ending, series.seen.text, b'"f"' in series.output) == (ending, "Hel", False)


TOO_MANY = (
    "This model's maximum context length is 8192 tokens. However, you requested 9100 tokens "
    "(100 in the messages, 9000 in the completion). Please reduce the length of the messages or completion."
)


def test_a_cap_that_does_not_fit_is_cured_once():
    ask = {"max_output_tokens": 9000}
    series = Series(refused(400, TOO_MANY), refused(500), HELLO, ask=ask)
    first, second, third = (body["max_tokens"] for body in series.bodies)
    assert (first, 7000 < second <= 8092, third, "cured" in series.notes) == (9000, True, second, True)
    assert Series(*[refused(400, TOO_MANY)] * 2, ask=ask, attempts=9).recovery.failure.status == 400


def test_an_image_for_a_text_model_is_cured_for_that_provider_alone():
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    ask = {"input": [{"role": "user", "content": [{"type": "input_text", "text": "See"}, image]}]}
    blind = refused(400, "This model does not support image input.")
    alone = Series(blind, HELLO, ask=ask, targets=POOL[:1])
    assert [b"AAAA" in request.content for request in alone.requests] == [True, False]
    first, second = Series(blind, HELLO, ask=ask, targets=POOL).requests
    assert b"AAAA" in second.content and first.target.deployment != second.target.deployment


def test_usage_and_cost_are_summed_over_attempts():
    targets = [target("a", price=Price(1, 2)), target("b", price=Price(10, 20, cached=1))]
    cached = usage(200, 20, prompt_tokens_details={"cached_tokens": 100})
    recovery = Series(thought("Hm") + usage(100, 10), text("Hi") + cached + END, targets=targets).recovery
    assert recovery.outcome.usage == Usage(300, 30, 100)
    assert recovery.cost == pytest.approx((120 + 1000 + 100 + 400) / 1e6)
    stated = Series(thought("Hm") + usage(1, 1, cost=0.5), text("Hi") + usage(0, 1) + END, targets=targets)
    assert stated.recovery.cost == pytest.approx(0.5 + 20 / 1e6)
    assert Series(text("Hi") + usage(1, 1) + END).recovery.cost is None


def test_a_whole_answer_is_recovered_too():
    whole = json.dumps({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}).encode()
    series = Series(whole[:40], refused(503), whole, stream=False, client="chat")
    assert series.recovery.translator.response()["choices"][0]["message"]["content"] == "Hello"


def test_signed_state_goes_back_only_to_its_issuer():
    signed = frame({"type": "message_start", "message": {"id": "m"}}) + b"".join(
        frame({"type": kind, "index": 0} | more)
        for kind, more in [
            ("content_block_start", {"content_block": {"type": "thinking", "thinking": "Hm"}}),
            ("content_block_delta", {"delta": {"type": "signature_delta", "signature": "SIGNED"}}),
            ("content_block_stop", {}),
        ]
    )
    hello = Run(HELLO, client="anthropic").output
    a, b = (target(name, dialect="anthropic") for name in "ab")
    output = parse_events(Series(signed, hello, targets=[a, b]).output)[-1].data["response"]["output"]
    user = {"role": "user", "content": "Hi"}
    ask = {"input": [user, *output, user], "reasoning": {"effort": "high"}}
    series = Series(refused(500), hello, targets=[b, a], ask=ask)
    assert [b"SIGNED" in request.content for request in series.requests] == [False, True]


def test_no_error_or_note_quotes_a_key():
    targets = [target("a", "sk-first-key"), target("b", "sk-second-key")]
    replies = refused(401, "Bad: sk-first-key"), error("Oops sk-second-key"), Reply(broke="sk-second-key")
    series = Series(*replies, targets=targets)
    assert "sk-" not in repr([series.recovery.notes, series.recovery.tried, series.output, series.requests])


def test_no_error_quotes_a_credential_in_a_header_or_a_key_that_comes_back_escaped():
    targets = [target(key="first/secret", headers={"x-gateway-token": "Bearer second-secret"})]
    series = Series(refused(400, "Bad: first%2Fsecret and second-secret"), targets=targets)
    assert series.recovery.failure.message == "Bad: [redacted] and [redacted]"


def test_the_first_byte_tells_a_page_from_a_stream_that_is_labelled_as_one():
    label, padding = {"content-type": "Text/HTML"}, [b"\xef", b"\xbb\xbf", b"\r\n"]
    assert Series(Reply([*padding, text("<"), HELLO], headers=label)).seen.text == "<Hello"
    page = Series(Reply([*padding, b"<title>Log", b" in</title>"], headers=label), attempts=1)
    assert (page.output, page.recovery.failure.status) == (b"", 502)
    assert page.recovery.failure.message.endswith("an HTML page: 'Log in'")
    assert Series(Reply(padding, headers=label), HELLO).seen.text == "Hello"


def test_a_target_that_cannot_take_the_request_is_passed_over():
    strict = partial(convert_request, strict=True)
    narrow = [target("n", key, profile=Profile(settings=())) for key in "12"]
    options = {"convert": strict, "ask": {"temperature": 0.5}}
    assert Series(HELLO, targets=[*narrow, target()], **options).asked == ["a"]
    assert Series(refused(401), targets=[target(), *narrow], **options).recovery.failure.status == 401
    assert (
        Series(text("Hel") + error("No.", 401), targets=[target(), *narrow], **options).ending[0] == "failed"
    )
    with pytest.raises(RequestError, match="temperature"):
        Series(targets=narrow, **options)


def test_body_fields_are_set_and_removed():
    [body] = Series(
        HELLO, targets=[target(model=None, body_fields={"user": "u", "stream_options": None})]
    ).bodies
    assert (body["model"], body["user"], "stream_options" in body) == ("m", "u", False)


def test_a_conversion_runs_elsewhere_and_changes_nothing():
    recovery = Recovery(BODIES["responses"] | {"stream": True}, POOL)
    frames = play(recovery, recovery.next_request(), text("Hel"))
    conversion = pickle.loads(pickle.dumps(recovery.conversion()))
    assert recovery.keepalive() and conversion().content == conversion().content
    request = recovery.next_request(pickle.loads(pickle.dumps(conversion())))
    frames += play(recovery, request, HELLO)
    assert (Run(frames, upstream="responses").text, recovery.conversion()) == ("Hello", None)


@pytest.mark.parametrize("steps", range(7))
def test_a_client_that_leaves_stops_the_attempts_at_any_step(steps):
    records = []
    recovery = Recovery(BODIES["responses"], POOL, on_attempt=records.append)
    begun = text("Hel") + call(0, "c", "f", "{}")
    attempt = [recovery.next_request, lambda: recovery.begin(200) or recovery.feed(begun), recovery.close]
    output = b"".join(result for step in (attempt * 2)[:steps] if isinstance(result := step(), bytes))
    output += recovery.abort("Gone.", "client_left", 499)
    recovery.begin(200)
    assert recovery.feed(HELLO) + recovery.close() + recovery.abort("Again.") + recovery.finish() == b""
    assert (recovery.next_request(), recovery.wants_more, recovery.outcome.reason) == (
        None,
        False,
        "client_left",
    )
    assert len(records) == (steps + 2) // 3 and b'"f"' not in output
    assert steps % 3 == 0 or records[-1].blame is None
    assert steps < 2 or parse_events(output)[-1].type == "response.failed"


def test_the_signed_reasoning_of_a_continuation_comes_whole_before_its_call():
    def block(index, start, *deltas):
        events = [
            ("start", {"content_block": start}),
            *(("delta", {"delta": d}) for d in deltas),
            ("stop", {}),
        ]
        return b"".join(frame({"type": f"content_block_{kind}", "index": index} | e) for kind, e in events)

    rest = [
        frame({"type": "message_start", "message": {"id": "m"}}),
        block(0, {"type": "thinking", "thinking": "So"}, {"type": "signature_delta", "signature": "SIGNED"}),
        block(1, {"type": "text", "text": "Hello"}),
        block(2, {"type": "tool_use", "id": "c", "name": "f", "input": {}}),
        block(3, {"type": "redacted_thinking", "data": "LATE"}),
        frame({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
    ]
    targets = [target("a"), target("b", dialect="anthropic")]
    output = Series(text("Hel"), refused(500), b"".join(rest), targets=targets).seen.final["output"]
    assert [item["type"] for item in output][:2] == ["message", "reasoning"]
    assert (output[0]["content"][0]["text"], output[1]["summary"][0]["text"]) == ("Hello", "So")
    assert output[1]["encrypted_content"] and output[-1]["type"] == "function_call"


def test_a_request_that_needs_no_upstream_is_answered_by_finish():
    ask = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    series = Series(client="anthropic", ask=ask)
    assert (series.requests, series.ending, bool(series.seen.text)) == ([], COMPLETED, True)


def test_redaction_can_be_the_callers():
    series = Series(refused(400, "My secret"), redact=lambda data: data.replace(b"secret", b"..."))
    assert series.recovery.failure.message == "My ..."


def test_an_endless_error_page_is_left():
    recovery = Recovery(BODIES["responses"], POOL)
    recovery.next_request()
    recovery.begin(500)
    assert recovery.wants_more
    recovery.feed(b"x" * 100_000)
    assert not recovery.wants_more


def test_misuse_is_named():
    with pytest.raises(ValueError, match="needs a target"):
        Recovery(b"{}", [])
    recovery = Recovery(BODIES["responses"], POOL)
    recovery.next_request()
    with pytest.raises(RuntimeError, match="close"):
        recovery.next_request()


def test_a_request_that_may_have_had_an_effect_is_sent_again_only_if_it_was_turned_away():
    options = {
        "targets": [target(dialect="responses")],
        "ask": {"tools": [{"type": "mcp", "server_label": "x"}]},
    }
    assert Series(b"", **options).ending[0] == Series(refused(502), **options).ending[0] == "failed"
    assert Series(refused(429), Run(HELLO).output, **options).ending == COMPLETED
