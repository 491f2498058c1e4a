"""`streamfsm import`, with and without `--scrub`, and `streamfsm diff`, which judges it."""

import gzip
import json
import re

import httpx2
import openai
import pytest
import vcr
from click.testing import CliRunner

from fuzz.capture_shapes import KEY, REQUEST, cassette, har, with_requests, without_requests
from streamfsm.cli import main
from streamfsm.testing import FakeProvider, RecordingError, Replay, Script
from streamfsm.testing.captures import Imported, read_captures
from streamfsm.testing.meaning import meaning_of
from streamfsm.testing.playback import Playback
from streamfsm.testing.recordings import read_recording
from streamfsm.testing.scrubbing import scrubbed
from tests.support.streams import CORPUS, DIALECTS, ROOT

RECORDINGS = ROOT / "examples/recordings"
STREAM = (RECORDINGS / "tool-call.sse").read_bytes()
CUT = (RECORDINGS / "cut.sse").read_bytes()
SHAPES = [*with_requests(STREAM), *without_requests(STREAM)]
ALIASES = b"".join(b"- &a%d [*a%d, *a%d]\n" % (n + 1, n, n) for n in range(40))
SAYS = Script(
    "Hello Zoë.", reasoning="Ponder wisely.", calls=[("shell", {"cmd": 'grep "quay"', "pin": 97531})]
)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def imported(tmp_path):
    def imported(data, *flags):
        (tmp_path / "capture.x").write_bytes(data)
        return run("import", tmp_path / "capture.x", "--to", tmp_path / "out", *flags)

    return imported


def meaning(path):
    with open(path, "rb") as file:
        playback = Playback(file)
        list(playback.frames())
    return meaning_of(playback.recovery), playback.recovery.outcome


@pytest.mark.parametrize("name", ["tool-call.sse", "cut.sse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_capture_means_what_its_stream_did(imported, tmp_path, shape, name):
    stream = (RECORDINGS / name).read_bytes()
    (written,) = imported((with_requests(stream) | without_requests(stream))[shape]).stdout.split()
    assert run("diff", written, RECORDINGS / name).output == ""
    request = tmp_path / "out/capture.request.json"
    assert request.read_text() == REQUEST if shape in with_requests(stream) else not request.exists()


@pytest.mark.parametrize(
    "shape", [*with_requests(STREAM), "gzip", "curl -v", "curl --raw", "pretty", "JSON log"]
)
def test_a_capture_is_never_blamed_on_a_proxy_or_served(tmp_path, shape):
    (path := tmp_path / "capture").write_bytes((with_requests(STREAM) | without_requests(STREAM))[shape])
    good = RECORDINGS / "llama-responses-call.sse"
    for arguments in ["translate"], ["check"], ["check", good, "--source"], ["diff", good], ["bench"]:
        result = run(*arguments, path)
        assert (result.exit_code, "streamfsm import" in result.stderr) == (5, True), arguments
    with pytest.raises(RecordingError):
        Replay.read(path)


def test_a_cassette_that_vcrpy_has_made_of_the_openai_sdk(tmp_path):
    with FakeProvider(SAYS) as provider, vcr.use_cassette(str(tmp_path / "sdk.yaml")):
        client = openai.OpenAI(base_url=provider.url, api_key=KEY, http_client=httpx2.Client(trust_env=False))
        list(client.chat.completions.create(**json.loads(REQUEST)))
        client.models.list()
        client.responses.create(model="m", input="Hi")
    first, second = run("import", tmp_path / "sdk.yaml", "--to", tmp_path / "out").stdout.split()
    assert meaning(first)[0].text == "Hello Zoë." and run("diff", first, second).output == ""


def test_no_key_is_written_and_no_file_is_replaced(imported, tmp_path):
    secrets = [KEY, "the-cookie", "key-in-the-url", "sk-" + "a1" * 12]
    error = json.dumps({"error": {"message": f"Bad keys for api.example.com: {' '.join(secrets)}"}})
    data = har({"text": error}, {}, url="https://h/v1/chat/completions?key=key-in-the-url", status=401)
    result = imported(data)
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert [
        secret for secret in secrets if secret.encode() in written
    ] == [] and "1 left out" in result.stderr
    assert b"HTTP/1.1 401" in written and b"api.example.com" in written
    assert imported(data).exit_code == 2


def test_a_log_keeps_answers_apart_and_a_damaged_event_in():
    def lines(name):
        return [b"INFO " + line for line in re.sub(rb'"id":"chatcmpl[^"]*', name, STREAM).split(b"\n\n")[:-2]]

    first, second = lines(b'"id":"a'), lines(b'"id":"b')
    mixed = [line for pair in zip(first[:-3], second, strict=False) for line in pair] + second[
        len(first) - 3 :
    ]
    cut, whole = read_captures(b"\n".join(mixed))
    assert (cut.body.count(b"data:"), whole.body.count(b"data:")) == (len(first) - 3, len(second))
    (damaged,) = read_captures(b"\n".join([*first[:2], first[2][:-9], *first[3:]]))
    assert CliRunner().invoke(main, ["translate"], input=damaged.recording).exit_code == 4


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "it is empty"),
        (har(), "no LLM answer"),
        (har({}), "did not keep"),
        (har({"text": "x"})[:-9], "cut or damaged"),
        (cassette({"body": "x"}), "lacks 'status'"),
        (b"interactions:\n- a: [b", "not valid YAML"),
        (b"interactions: " + b"[" * 300 + b"]" * 300, "nests too deep"),
        (b"interactions:\n- &a0 x\n" + ALIASES, "expands"),
        (b"90:4:type;4:http;", "cut or damaged"),
        (gzip.compress(b" " * 2**21), "more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_what_cannot_be_imported_is_named(imported, monkeypatch, tmp_path, data, said):
    monkeypatch.setattr("streamfsm.testing.captures.capture.LARGEST_CAPTURE", 2**20)
    result = imported(data)
    assert (result.exit_code, said in result.stderr, (tmp_path / "out").exists()) == (5, True, False)


def assert_scrubbed(original, folder):
    written = run("import", original, "--to", folder, "--scrub").stdout.split()[0]
    (before, ended), (after, ends) = meaning(original), meaning(written)
    assert (ends.status, ends.reason, ends.usage) == (ended.status, ended.reason, ended.usage)
    assert [name for name, _ in after.calls] == [name for name, _ in before.calls]
    said = after.text + after.reasoning + "".join(arguments for _, arguments in after.calls)
    assert set(re.sub(r'true|false|null|x\d+|</?(think|reasoning)>|"input"|\\n', "", said)) <= set(
        'x01 \n\t\r\xa0\u202f"{}[],:.-'
    ), said
    return open(written).read()


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("script", [SAYS, SAYS.cut("before-finish"), Script("<think>Ponder</think>Hello")])
def test_scrubbed_it_keeps_its_ending_and_none_of_its_words(tmp_path, dialect, stream, script):
    body = (script if stream else SAYS).serve(dialect, stream).body
    (tmp_path / "a.sse").write_bytes(body)
    assert not re.search(
        "Hello|Zo|Ponder|wise|grep|quay|pin\\b|97531", assert_scrubbed(tmp_path / "a.sse", tmp_path / "o")
    )


def test_scrubbing_reaches_requests_logprobs_comments_and_unknown_fields(imported, tmp_path):
    logprobs = {"content": [{"token": "Quay", "bytes": [81, 117], "top_logprobs": [{"Quay": -0.7531}]}]}
    delta = {"content": "Quay", "annotations": [{"url": "https://quay", "name": "Quay"}], "novel": ["Quay"]}
    chunk = {"choices": [{"index": 0, "delta": delta, "logprobs": logprobs, "token_ids": [7531]}]}
    imported(har({"text": f': Quay\n\ndata: {json.dumps(chunk)}\n\ndata: {{"a":"Quay'}), "--scrub")
    written = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert not re.search("uay|81|117|7531|Tidy", written) and '"role":"user"' in written


@pytest.mark.corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("recordings/*/*.sse")), ids=lambda path: path.name)
def test_real_recordings_scrubbed_imported_and_compared(path, tmp_path):
    assert_scrubbed(path, tmp_path / "scrubbed")
    log = b"".join(b"12:00 DEBUG %b\n" % line for line in path.read_bytes().splitlines())
    (tmp_path / "log").write_bytes(log)
    (written,) = run("import", tmp_path / "log", "--to", tmp_path / "out").stdout.split()
    assert run("diff", path, written).output == ""


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("name", ["tool-call.sse", "cut.sse", "llama-length.sse", "llama-call-length.sse"])
def test_a_translation_means_what_its_source_does(tmp_path, name, client):
    (tmp_path / "b").write_bytes(run("translate", RECORDINGS / name, "--client", client).stdout_bytes)
    result = run("diff", RECORDINGS / name, tmp_path / "b")
    assert (result.exit_code, result.output) == (0, "")


@pytest.mark.parametrize(
    ("other", "line"),
    [
        (STREAM.replace(b"shell", b"bash"), "call 1: "),
        (STREAM.replace(b'"completion_tokens":24', b'"completion_tokens":25'), "usage: "),
        (CUT, "ending: completed against stream_truncated"),
        (SAYS.serve("gemini").body, "text: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_difference_is_named(tmp_path, other, line):
    (tmp_path / "b").write_bytes(other)
    result = run("diff", RECORDINGS / "tool-call.sse", tmp_path / "b")
    assert (result.exit_code, result.output.startswith(line)) == (1, True), result.output


def test_a_scrubbed_page_is_still_a_recording_of_a_page():
    page = Imported(b"<html>Quay</html>", 200, {"content-type": "text/html"}, False, None, "", None)
    recording = read_recording([scrubbed(page).recording])
    assert recording.whole and b"Quay" not in b"".join(recording.body)
