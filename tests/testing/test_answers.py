"""Scripts are held to the SDKs' types and to the checker, and break where they are told to."""

import json
from pathlib import Path

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from streamfsm import Translator, check_stream
from streamfsm.check import read_stream
from streamfsm.check.frames import read_frames
from streamfsm.testing import Replay, Script

TYPES = {
    "chat": (ChatCompletionChunk, ChatCompletion),
    "responses": (ResponseStreamEvent, Response),
    "anthropic": (RawMessageStreamEvent, Message),
    "gemini": (GenerateContentResponse, GenerateContentResponse),
}
FULL = Script("Two words", reasoning="Let me see", calls=[("ls", {"dir": "a"}), ("rm", {"dir": "b c"})])
RECORDING = Path(__file__).parents[2] / "examples" / "recordings" / "tool-call.sse"

each_dialect = pytest.mark.parametrize("dialect", TYPES)


def outcome(served):
    translator = Translator(served.dialect)
    (translator.feed if served.is_stream else translator.feed_response)(served.body)
    translator.close()
    return translator.outcome


@each_dialect
def test_a_script_is_what_the_sdks_expect(dialect):
    event_type, whole_type = map(TypeAdapter, TYPES[dialect])
    stream, whole = FULL.serve(dialect), FULL.serve(dialect, stream=False)
    for frame in read_frames(stream.body):
        if not frame.is_done:
            event_type.validate_json(frame.data)
    whole_type.validate_json(whole.body)
    seen = read_stream(stream.body, dialect)
    assert (seen.faults, "".join(seen.said)) == ([], "Two words")
    assert seen.calls == [("ls", '{"dir": "a"}'), ("rm", '{"dir": "b c"}')]
    assert outcome(stream).status == outcome(whole).status == "completed"


@each_dialect
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("finish", "reason"), [("length", "max_output_tokens"), ("filter", "content_filter")]
)
def test_a_script_can_end_short(dialect, stream, finish, reason):
    served = Script("So", calls=[("rm", '{"dir": "b')], finish=finish).serve(dialect, stream)
    assert outcome(served).reason == reason
    assert (
        check_stream(Script("So").serve("chat").body, "chat", source=served.body)[0].rule == "masked-ending"
    )


def test_gemini_cannot_send_arguments_that_are_no_object():
    assert b"MALFORMED_FUNCTION_CALL" in Script(calls=[("ls", "[]")]).serve("gemini").body


def test_each_answer_has_ids_of_its_own():
    assert b"call_7_0" in FULL.serve("chat", number=7).body


@each_dialect
@pytest.mark.parametrize(
    ("point", "has", "lacks"),
    [
        ("before-output", b"", b"Let"),
        ("in-reasoning", b"Let", b" see"),
        ("in-text", b"Two", b" words"),
        ("in-call", b'"ls"', b' c\\"'),
        ("before-finish", b'"rm"', b"DONE"),
    ],
)
def test_a_named_point_is_between_events(dialect, point, has, lacks):
    served = FULL.cut(point).serve(dialect)
    assert has in served.body and lacks not in served.body and not served.body.rpartition(b"\n\n")[2]
    assert FULL.serve(dialect).body.startswith(served.body) and outcome(served).status != "completed"


@each_dialect
def test_other_places(dialect):
    whole = FULL.serve(dialect).body
    assert FULL.cut(events=2).serve(dialect).body.count(b"\n\n") == 2
    assert FULL.cut(bytes=9).serve(dialect).body == whole[:9]
    assert FULL.cut("before-end").serve(dialect).body.count(b"\n\n") == whole.count(b"\n\n") - 1
    assert not FULL.cut("in-frame").serve(dialect).body.endswith(b"\n")
    assert not Script(["one"]).cut("in-text").serve(dialect).body.endswith(b"\n")
    with pytest.raises(json.JSONDecodeError):
        json.loads(FULL.cut("in-text").serve(dialect, stream=False).body)


@each_dialect
def test_an_error_can_come_in_the_stream(dialect):
    assert "model server stopped" in outcome(FULL.fail("in-text").serve(dialect)).message
    assert FULL.fail("in-text").serve(dialect, stream=False).status == 500


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Replay.read(RECORDING).cut(bytes=10**6), "has only"),
        (lambda: Replay.read(RECORDING).stall(events=999), "has only"),
        (lambda: Script("a").cut("in-call"), "no such place"),
        (lambda: FULL.cut("in-txet"), "choose from before-output"),
        (lambda: FULL.cut(), "one place"),
        (lambda: FULL.cut("in-text", events=1), "one place"),
        (lambda: FULL.cut("in-text").reset("in-call"), "one place"),
        (lambda: FULL.cut(bytes=-1), "negative"),
        (lambda: Script(finish="done"), "choose from stop"),
        (lambda: Script(dialect="openai"), "unknown dialect"),
        (lambda: Script.error(200), "not the status of an error"),
    ],
)
def test_a_mistake_is_an_error_at_once(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@each_dialect
@pytest.mark.parametrize("stream", [True, False])
def test_a_replay_keeps_its_bytes_and_can_be_translated(dialect, stream):
    body = FULL.serve(dialect, stream).body
    assert Replay(body).serve("chat")[2:4] == (body, dialect)
    served = Replay(body).translated("anthropic").serve("chat")
    assert (served.dialect, served.is_stream, outcome(served).status) == ("anthropic", stream, "completed")


def test_a_recorded_error_keeps_the_headers_that_can_be_sent():
    head = b"HTTP/2 429\r\nretry-after: 3\r\ncontent-length: 9\r\nx: \x1b\r\ncontent-type: text/event-stream"
    served = Replay(head + b"\r\n\r\n{}").translated("gemini").serve("chat")
    assert served[:3] == (429, {"retry-after": "3", "content-type": "application/json"}, b"{}")
