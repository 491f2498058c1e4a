"""A stream, a body and JSON lines are told apart by their bytes, however those are cut."""

import json

import pytest

from streamfsm import Limits
from streamfsm.translator.upstream_response import UpstreamResponse
from tests.support.streams import DONE, bytewise, call, finish, text, translator

BODY = {"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}]}
STREAM = text("a") + text("b") + finish()
LINES = STREAM.replace(b"data: ", b"").replace(b"\n\n", b"\n")


def taken(pieces, **options):
    t = translator(**options)
    response = UpstreamResponse(lambda: t, bytes)
    response.begin(200)
    output = b"".join(map(response.feed, pieces)) + response.close()
    return (
        t.outcome.reason,
        [p["text"] for item in t.response()["output"] for p in item.get("content", ())],
        output,
    )


@pytest.mark.parametrize(
    "data",
    [
        STREAM + DONE,
        b"\xef\xbb\xbf\r\n" + STREAM,
        json.dumps(BODY).encode(),
        b"\xef\xbb\xbf " + json.dumps(BODY, indent=1).encode() + b"\r\n",
        json.dumps(BODY).encode() + b"\n\n",
        LINES,
        LINES.rstrip(),
        LINES.replace(b"\n", b"\r\n\r\n") + b"[DONE]\n",
    ],
)
def test_every_form_gives_the_answer(data):
    assert taken([data])[:2] == (None, ["ab"])
    assert taken(bytewise(data)) == taken([data])


@pytest.mark.parametrize("data", [call(0, "a", "sh", "{}")[6:], LINES[:-30], text("a")[6:-2]])
def test_lines_that_stop_early_are_a_cut(data):
    assert taken([data])[0] == "stream_truncated"


def test_a_body_is_refused_at_the_limit():
    assert taken([b'{"a":"', b"x" * 2000], limits=Limits(max_output_bytes=1000))[0] == "limit_exceeded"
