"""`check --url`, against small proxies that are right or wrong in a known way."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPConnection, IncompleteRead
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from streamfsm import convert_request
from streamfsm.cli import main
from streamfsm.testing import FakeProvider, Replay, Script, check_proxy, trials
from tests.support.streams import call

TRIALS = [trial for trial in trials.TRIALS if not trial.is_http]


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    """The small proxy here is no HTTP server. The wrapped example apps get the HTTP trials."""
    monkeypatch.setattr("streamfsm.testing.probe.PACE", 0)
    monkeypatch.setattr("streamfsm.testing.probe.TRIALS", TRIALS)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def proxy(port, upstream="chat", tamper=lambda stream: stream, answer=Replay, **options):
    """A fake provider that answers by asking the real one is a proxy."""

    def relay(request):
        model = request.model if request.dialect == "gemini" else None
        exchange = convert_request(request.content, request.dialect, upstream, model=model, stream=True)
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", exchange.path, json.dumps(exchange.body))
        translator = exchange.translator(**options)
        try:
            frames = translator.feed(tamper(connection.getresponse().read())) + translator.close()
        except (ConnectionError, IncompleteRead):
            return Script.error(502)
        finally:
            connection.close()
        return answer(frames)

    with FakeProvider(relay) as running:
        yield running.url


def wrong(findings):
    return {each.title: [fault.rule for fault in each.faults] for each in findings if each.faults}


def command(url, port, *arguments, **options):
    return CliRunner().invoke(main, ["check", "--url", url, "--provider-port", port, *arguments], **options)


@pytest.mark.parametrize(
    ("client", "upstream"),
    [("responses", "chat"), ("chat", "anthropic"), ("anthropic", "gemini"), ("gemini", "responses")],
)
def test_an_honest_proxy_is_right(port, client, upstream):
    with proxy(port, upstream) as url:
        findings = check_proxy(url, port, client=client)
    assert wrong(findings) == {} and not any(each.remarks for each in findings)
    scripted = [trial for trial in TRIALS if isinstance(trial.answer, Script)]
    assert len(findings) == len(TRIALS if upstream == "chat" else scripted)


def ignore_the_cap(stream):
    """Our translator releases no open call, so this closes it with a mark, which `reopen` takes off."""
    head, cap, tail = stream.partition(b'"length"')
    before, _, last = head.rpartition(b"data: ")
    closing = call(0, None, None, '@"}') if cap and b"tool_calls" in before else b""
    return before + closing + b"data: " + last + b'"stop"' + tail if cap else stream


def reopen(frames):
    return Replay(frames.replace(b'@\\"}', b""))


def test_a_call_released_at_the_cap_is_named(port):
    with proxy(port, tamper=ignore_the_cap, answer=reopen) as url:
        result = command(url, port)
        report = json.loads(command(url, port, "--json").output)
    lines = result.output.splitlines()
    at = lines.index("WRONG  Token cap in a call")
    assert (
        lines[at + 1].strip()
        == """half-call: 'shell' is released with the arguments '{"cmd":"rm -r build/'"""
    )
    assert "Codex" in lines[at + 2]
    assert (result.exit_code, lines[-1]) == (1, f"2 of {len(TRIALS)} streams wrong.")
    assert not report["ok"]
    assert [[fault["rule"] for fault in each["faults"]] for each in report["streams"] if not each["ok"]] == [
        ["masked-ending"],
        ["half-call", "masked-ending"],
    ]


def test_other_broken_rules_are_only_remarks(port):
    with proxy(port, answer=lambda frames: Replay(frames.replace(b"sequence_number", b"n"))) as url:
        result = command(url.removesuffix("/v1"), port)
    assert result.exit_code == 0 and "which do not count: sequence" in result.output


@pytest.mark.parametrize(
    ("options", "title", "rule"),
    [
        ({"tamper": lambda stream: stream.replace(b"cache", b"home")}, "Plain text", "wrong-output"),
        ({"tamper": lambda stream: stream.replace(b"src", b"usr")}, "Two calls", "wrong-output"),
        ({"answer": lambda frames: Replay(frames).cut("before-finish")}, "Plain text", "lost-answer"),
        ({"answer": lambda frames: Replay(frames).cut("before-finish")}, "Ends in text", "no-ending"),
    ],
)
def test_each_way_to_be_wrong(port, monkeypatch, options, title, rule):
    monkeypatch.setattr("streamfsm.testing.probe.TRIALS", [each for each in TRIALS if each.title == title])
    with proxy(port, **options) as url:
        assert wrong(check_proxy(url, port)) == {title: [rule]}


def test_a_proxy_that_hangs_or_answers_from_a_cache(port, monkeypatch):
    monkeypatch.setattr("streamfsm.testing.probe.TRIALS", TRIALS[:1])
    with proxy(port, answer=lambda frames: Replay(frames).stall("in-text")) as url:
        assert wrong(check_proxy(url, port, timeout=2)) == {"Plain text": ["hangs"]}

    def ask_once(request):
        cache.answer_with(Script("The fix is to delete the cache."))
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/chat/completions", '{"stream": true}')
        with connection.getresponse() as response:
            return Replay(response.read()).translated("responses")

    monkeypatch.setattr("streamfsm.testing.probe.TRIALS", TRIALS[:2])
    with FakeProvider(ask_once) as cache:
        assert wrong(check_proxy(cache.url, port)) == {TRIALS[1].title: ["not-asked"]}


def test_a_wrong_set_up_is_explained(port):
    with FakeProvider(Script.error(404, "No such model for a-secret")) as other:
        refused = command(other.url, port, "--key-env", "KEY", "--model", "big", env={"KEY": "a-secret"})
        taken = command(other.url, other.port)
    assert refused.exit_code == 3 and "never asked" in refused.stderr
    assert "No such model for [redacted]" in refused.stderr
    assert (other.requests[0].headers["authorization"], other.requests[0].model) == ("Bearer a-secret", "big")
    assert taken.exit_code == 3 and "must itself listen" in taken.stderr
    absent = command(other.url, port, "--json")
    assert absent.exit_code == 3 and "No proxy answers" in json.loads(absent.stdout)["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--url", "http://127.0.0.1:1"], "give --url and --provider-port"),
        (["--url", "http://127.0.0.1:1", "--provider-port", "1", "-"], "no FILE"),
        (["--url", "localhost:1", "--provider-port", "1"], "http or https URL"),
        (["--url", "http://127.0.0.1:1", "--provider-port", "1", "--key-env", "UNSET"], "that is set"),
        (["--url", "http://127.0.0.1:1", "--provider-port", "1", "--key-env", "KEY"], "HTTP does not allow"),
    ],
)
def test_wrong_flags_are_explained(arguments, message):
    result = CliRunner().invoke(main, ["check", *arguments], env={"KEY": "secret\n", "UNSET": None})
    assert result.exit_code == 2 and message in result.stderr and "secret" not in result.output


def test_a_baseline_fails_only_for_a_new_fault_and_the_reports_say_which(port, tmp_path):
    baseline, junit, saved = (str(tmp_path / name) for name in ("known.json", "junit.xml", "saved"))
    some = ["--only", "two-calls", "--only", "token-cap-in-a-call", "--baseline", baseline]
    with proxy(port, tamper=ignore_the_cap, answer=reopen) as url:
        assert command(url, port, *some).exit_code == 5
        assert command(url, port, *some, "--update").exit_code == 0
        known = command(url, port, *some)
        assert command(url, port, *some, "--client", "responses", "--client", "anthropic").exit_code == 1
        assert "two-calls" in command(url, port, "--only", "two-call").stderr
    assert (known.exit_code, known.output.splitlines()[1]) == (0, "known  Token cap in a call")
    with proxy(port, tamper=lambda stream: stream.replace(b"src", b"usr")) as url:
        worse = command(url, port, *some, "--junit", junit, "--save", saved)
    assert worse.exit_code == 1 and "fixed  Token cap in a call" in worse.output
    cases = ElementTree.parse(junit).iter("testcase")
    assert {case.get("name"): [each.get("message") for each in case] for case in cases} == {
        "two-calls": ["wrong-output"],
        "token-cap-in-a-call": [],
    }
    assert b"usr" in (tmp_path / "saved/two-calls.responses.sse").read_bytes()
    assert b"src" in (tmp_path / "saved/two-calls.responses.upstream.sse").read_bytes()


def test_ids_are_distinct():
    assert len({trial.id for trial in trials.TRIALS}) == len(trials.TRIALS)


@pytest.mark.parametrize(
    ("name", "answer", "rules"),
    [
        ("rate-limit", Script.error(429), ["lost-retry-after"]),
        ("rate-limit", Script.error(500), ["wrong-status"]),
        ("context-overflow", Script.error(502), ["wrong-status"]),
        ("no-answer", Replay(b"HTTP/1.1 500\n\n<html>"), ["unreadable-error"]),
        ("a-plain-answer-ends-early", Script("Done."), ["masked-ending"]),
        ("a-plain-answer", Script("Other words."), ["wrong-output", "wrong-output"]),
        ("a-request-that-is-not-json", Script.error(500), ["wrong-status"]),
        ("half-a-call-then-stop", Script("Done."), ["masked-ending"]),
    ],
)
def test_each_way_to_be_wrong_over_http(port, monkeypatch, name, answer, rules):
    def relay(request):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/chat/completions", '{"stream": true}')
        connection.sock.recv(1)
        connection.close()
        return answer

    monkeypatch.setattr("streamfsm.testing.probe.TRIALS", trials.TRIALS)
    with FakeProvider(relay) as running:
        assert list(wrong(check_proxy(running.url, port, only=[name])).values()) == [rules]
