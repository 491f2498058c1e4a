"""A saved answer reads the same in each form that people save it in."""

import json

import pytest

from streamfsm.check.frames import read_frames
from streamfsm.testing import Script
from streamfsm.testing.recordings import RecordingError, read_recording, series

STREAM = Script("Two words").serve("anthropic").body
LINES = b"".join(line[6:] + b"\n" for line in STREAM.splitlines() if line.startswith(b"data:"))
HEAD = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nServer: a\r\n\r\n"
FORMS = {
    "clean": STREAM,
    "a BOM and CRLF": b"\xef\xbb\xbf\r\n" + STREAM.replace(b"\n", b"\r\n"),
    "no blank lines": STREAM.replace(b"\n\n", b"\n").rstrip(),
    "more blank lines": STREAM.replace(b"\n", b"\n\n"),
    "comments": b": hello\n" + STREAM,
    "data over two lines": STREAM.replace(b',"index"', b',\ndata: "index"'),
    "curl -i": HEAD + STREAM,
    "lines of JSON": LINES,
    "lines of JSON, trimmed": HEAD + LINES.replace(b"\n", b"\n\n").strip(),
}


def values(stream):
    return [frame.value for frame in read_frames(stream) if frame.data]


@pytest.mark.parametrize("saved", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("size", [1, 1 << 20])
def test_each_form_gives_the_same_events(saved, size):
    recording = read_recording(saved[at : at + size] for at in range(0, len(saved), size))
    assert (recording.status, recording.whole, recording.dialect) == (200, False, "anthropic")
    assert values(b"".join(recording.body)) == values(STREAM)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_body_is_whole(indent):
    body = json.loads(Script("So").serve("gemini", stream=False).body)
    recording = read_recording([json.dumps(body, indent=indent).encode() + b"\n\n"])
    assert (recording.whole, recording.dialect, json.loads(b"".join(recording.body))) == (
        True,
        "gemini",
        body,
    )


def test_one_event_alone_is_a_cut_stream():
    recording = read_recording(LINES.splitlines(keepends=True)[:1])
    assert not recording.whole and values(b"".join(recording.body)) == values(STREAM)[:1]


def test_a_line_without_end_is_not_read_for_ever():
    def endless():
        yield LINES
        while True:
            yield b"x" * 300

    assert len(b"".join(read_recording(endless(), longest_line=1000).body)) < 5000


@pytest.mark.parametrize(
    ("saved", "message"), [(b" \n", "empty"), ("data: {}".encode("utf-16"), "UTF-16"), (b"<html>", "neither")]
)
def test_what_is_no_recording_is_explained(saved, message):
    with pytest.raises(RecordingError, match=message):
        read_recording([saved])


def test_an_empty_read_does_not_split_a_line_end():
    assert read_recording([b"HTTP/2 200\r", b"", b"\nServer: a\r\n\r\n"]).headers == {"server": "a"}


def test_a_series_ends_at_its_first_gap(tmp_path):
    files = [tmp_path / name for name in ("a.b.sse", "a.b.2.sse", "a.b.3.sse", "a.b.5.sse")]
    for file in files:
        file.touch()
    assert series(files[0]) == files[:3]
    assert series(files[1]) == files[1:2]
