"""`streamfsm translate` and `streamfsm trace`."""

import json
import re

import pytest
from click.testing import CliRunner

from streamfsm import parse_events
from streamfsm.cli import main
from tests.support.streams import DIALECTS, DONE, ROOT, Run, call, chunk, finish, frame, text

FINISHED = (ROOT / "examples/recordings/tool-call.sse").read_bytes()
CUT = (ROOT / "examples/recordings/cut.sse").read_bytes()
CURL_HEAD = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n"


def run(data, *arguments, **options):
    return CliRunner().invoke(main, arguments or ["translate"], input=data, catch_exceptions=False, **options)


def without_ids(result):
    return re.sub(r"[0-9a-f]{24}|(?<=_at\":)\d+", "", result.stdout)


def json_lines(data):
    return data.replace(b"data: ", b"").replace(b"\n\n", b"\n")


@pytest.mark.parametrize(
    ("data", "code", "said"),
    [
        (FINISHED, 0, "completed [112 tokens in, 24 out]"),
        (CUT, 3, "incomplete (stream_truncated)"),
        (frame({"error": "No\x1b[2J\nway"}), 4, r"failed (server_error): No\x1b[2J\nway"),
        (b'HTTP/1.1 429 Too Many\r\n\r\n{"error":"Slow."}', 4, "failed (rate_limit_exceeded): Slow."),
        (b"Dear diary", 5, "neither SSE nor JSON"),
        (b"\n", 5, "it is empty"),
        (FINISHED.decode().encode("utf-16"), 5, "UTF-16"),
    ],
)
def test_exit_codes_and_the_report(data, code, said):
    result = run(data)
    *notes, last = result.stderr.splitlines()
    assert (result.exit_code, said in last, len(notes)) == (code, True, data is CUT)


def test_a_missing_file_is_unreadable():
    assert run(b"", "translate", "no-such-file").exit_code == 5


@pytest.mark.parametrize("clean", [FINISHED, CUT, CUT[:-40]], ids=["finished", "cut", "cut in a frame"])
@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\n\n" + data.rstrip(),
        lambda data: data.replace(b"\n\n", b"\n"),
        lambda data: data.replace(b"\n", b" \n\n"),
        lambda data: data.replace(b',"choices"', b',\ndata: "choices"'),
        lambda data: CURL_HEAD + data,
        json_lines,
        lambda data: CURL_HEAD + json_lines(data).replace(b"\n", b"\r\n\r\n"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(clean, save):
    assert without_ids(run(save(clean))) == without_ids(run(clean))


def test_a_whole_answer():
    body = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    final = parse_events(run(json.dumps(body, indent=2)).stdout_bytes)[-1]
    assert (final.type, final.data["response"]["output"][0]["content"][0]["text"]) == (
        "response.completed",
        "Hi",
    )


@pytest.mark.parametrize("dialect", DIALECTS[1:])
def test_another_dialect_is_named(dialect):
    stream = Run(FINISHED, client=dialect).output
    assert (run(stream).exit_code, f"--upstream {dialect}" in run(stream).stderr) == (5, True)
    result = run(stream, "translate", "--upstream", dialect, "--client", "chat")
    assert (result.exit_code, result.stdout.endswith("data: [DONE]\n\n")) == (0, True)


def test_a_request_gives_calls_their_tools(tmp_path):
    request = tmp_path / "request.json"
    request.write_text(
        json.dumps({"model": "m", "input": "hi", "tools": [{"type": "custom", "name": "patch"}]})
    )
    result = run(call(0, "a", "patch", '{"input":"p"}') + DONE, "translate", "--request", str(request))
    [item] = parse_events(result.stdout_bytes)[-1].data["response"]["output"]
    assert (item["type"], item["input"]) == ("custom_tool_call", "p")


def test_a_limit_can_be_set():
    assert "max_event_bytes (50)" in run(FINISHED, "translate", "--max-event-bytes", "50").stderr


def test_trace_folds_runs_of_deltas():
    usage = {"prompt_tokens": 1, "completion_tokens": 2}
    result = run(b"".join(text(word, usage=usage) for word in ("a", "b", "\x1b", "d")), "trace")
    closing = "output_text.done, content_part.done, output_item.done, incomplete"
    assert [re.split(r"\s\s+", line.strip()) for line in result.stdout.splitlines()] == [
        ["attempt", "BEGIN", "new -> opened"],
        ["response", "START", "idle -> waiting", "created, in_progress"],
        ["attempt", "DELTA", "opened -> running"],
        [
            "response",
            "TEXT",
            "'a'",
            "waiting -> speaking",
            "output_item.added, content_part.added, output_text.delta",
        ],
        ["response", "TEXT x3", r"'b\x1bd'", "speaking", "output_text.delta x3"],
        ["attempt", "EOF", "running"],
        ["gate", "TEXT", "stream_truncated", "cut -> cut"],
        ["response", "STOP_SHORT", "stream_truncated", "speaking -> incomplete", closing],
    ]
    assert result.exit_code == 3
    assert "\x1b[36m" in run(CUT, "trace", color=True).stdout


def test_held_calls_leave_nothing_of_a_cut_call():
    cut = text("Hi") + call(0, "a", "remove", "{}")
    shown = ["remove" in run(cut, "translate", "--calls", calls).stdout for calls in ("streamed", "held")]
    assert shown == [True, False]


def save_series(folder, *attempts):
    for number, data in enumerate(attempts, 1):
        (folder / ("one.sse" if number == 1 else f"one.{number}.sse")).write_bytes(data)
    return str(folder / "one.sse")


def test_a_series_is_one_stream(tmp_path):
    counted = text("Hel", usage={"prompt_tokens": 1, "completion_tokens": 2})
    rest = Run(text("Hello") + call(0, "b", "f", "{}") + finish(), client="anthropic").output
    first = save_series(tmp_path, b"HTTP/1.1 503\r\n\r\n{}", counted + call(0, "a", "f", "{"), b"", rest)
    seen = Run(run(b"", "translate", first).stdout_bytes, upstream="responses")
    assert (seen.ending, seen.text, seen.calls) == (("completed", None), "Hello", [("f", "{}")])
    lines = run(b"", "trace", first).stdout.splitlines()
    assert [line for line in lines if re.match(r"attempt \d", line)] == [
        "attempt 1: one.sse",
        "attempt 2: one.2.sse, after server_error",
        "attempt 3: one.3.sse, after stream_truncated",
        "attempt 4: one.4.sse, after stream_truncated",
    ]
    assert "EOF" in lines[lines.index("attempt 3: one.3.sse, after stream_truncated") - 1]


@pytest.mark.parametrize(
    ("attempts", "code"), [((CUT, CUT), 3), ((FINISHED, CUT), 0), ((CUT, b"Dear diary"), 5)], ids=range(3)
)
def test_a_series_ends_as_its_last_attempt_or_its_first_answer(tmp_path, attempts, code):
    assert run(b"", "translate", save_series(tmp_path, *attempts)).exit_code == code


@pytest.mark.parametrize(("on_terminal", "shown"), [(True, r"é\u009b2J\u007f\u202e"), (False, "é\x9b2J")])
def test_only_a_terminal_gets_control_characters_escaped(tmp_path, capsys, monkeypatch, on_terminal, shown):
    monkeypatch.setattr("sys.stdout.isatty", lambda: on_terminal)
    with pytest.raises(SystemExit):
        main(["translate", save_series(tmp_path, text("é\x9b2J\x7f\u202e") + DONE)])
    assert shown in capsys.readouterr().out


def test_trace_names_citations_and_state():
    cited = {"type": "url_citation", "url_citation": {"url": "https://example.org/"}}
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    stream = chunk({"reasoning_details": details}) + text("Hi") + chunk({"annotations": [cited]}) + DONE
    shown = run(stream, "trace").stdout
    assert re.search("CITATION +https://example.org/", shown) and re.search(
        "OPAQUE +reasoning_details", shown
    )


def test_a_bad_request_file_is_unreadable(tmp_path):
    result = run(FINISHED, "translate", "--request", save_series(tmp_path, b"{"))
    assert (result.exit_code, "--request: The request is not valid JSON" in result.stderr) == (5, True)
