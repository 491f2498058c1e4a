"""`streamfsm replay`, and the function of that name."""

from unittest import mock

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from streamfsm.testing import FakeProvider, Script, replay

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
HELLO = Script("Hello there")


@pytest.fixture
def attempts(tmp_path):
    (tmp_path / "a.sse").write_bytes(b"HTTP/1.1 503\r\n\r\n{}")
    (tmp_path / "a.2.sse").write_bytes(HELLO.serve("anthropic").body)
    return tmp_path / "a.sse", tmp_path / "a.2.sse"


@pytest.mark.parametrize("named", [1, 2])
def test_replay_takes_a_series_once(http, attempts, named):
    with replay(*attempts[:named]) as url:
        assert [http.post(url, json=ASK).status_code for _ in range(3)] == [503, 200, 503]


def test_a_series_may_hold_an_attempt_that_was_cut_before_its_first_byte(monkeypatch, http, attempts):
    def ask(url):
        assert [bool(http.post(url, json=ASK).content) for _ in range(2)] == [False, True]

    attempts[0].write_bytes(b"")
    with replay(attempts[0]) as url:
        ask(url)
    assert run_replay(monkeypatch, ask, attempts[0]).exit_code == 0
    attempts[1].unlink()
    assert "it is empty" in run_replay(monkeypatch, pytest.fail, attempts[0]).stderr


def test_a_series_that_begins_with_an_error_has_its_answers_dialect(monkeypatch, attempts):
    attempts[1].write_bytes(HELLO.serve("gemini").body)
    with replay(attempts[0]) as url:
        urls = [url]
    run_replay(monkeypatch, urls.append, attempts[0])
    assert [url.rpartition("/")[2] for url in urls] == ["v1beta", "v1beta"]


def run_replay(monkeypatch, while_serving, *arguments):
    def interrupt(provider):
        while_serving(provider.url)

    monkeypatch.setattr("streamfsm.cli.replay._serve_until_interrupted", interrupt)
    return CliRunner().invoke(main, ["replay", *map(str, arguments), "--port", "0"], catch_exceptions=False)


def test_the_command_takes_a_series(monkeypatch, http, attempts):
    def ask(url):
        url += "/chat/completions"
        assert [http.post(url, json=ASK).status_code for _ in range(2)] == [503, 200]
        assert http.post(url, json={}).status_code == 400

    assert run_replay(monkeypatch, ask, attempts[0], "--strict").exit_code == 0


@pytest.mark.parametrize(("place", "events"), [("in-text", 2), ("1-event", 1), ("7", 0)])
def test_the_command_breaks_at_a_place(monkeypatch, http, attempts, place, events):
    def ask(url):
        assert http.post(url, json=ASK).content.count(b"\n\n") == events

    assert run_replay(monkeypatch, ask, attempts[1], "--client", "chat", "--cut", place).exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cut", "99999"], "has only"),
        (["--cut", "1", "--stall", "1"], "one place"),
        (["--upstream", "gemini", "--fail", "nowhere"], "looks like anthropic, not gemini"),
    ],
)
def test_the_command_explains_a_mistake(monkeypatch, attempts, options, message):
    result = run_replay(monkeypatch, pytest.fail, attempts[1], *options)
    assert result.exit_code == 2 and message in result.stderr


def test_the_command_says_where_it_serves_until_interrupted(monkeypatch, attempts):
    event = mock.Mock(**{"Event.return_value.wait.side_effect": KeyboardInterrupt})
    monkeypatch.setattr("streamfsm.cli.replay.threading", event)
    result = CliRunner().invoke(main, ["replay", str(attempts[1]), "--port", "0"])
    assert result.exit_code == 0 and "anthropic provider at http://127.0.0.1:" in result.output


def test_the_command_explains_a_taken_port_and_a_wrong_file(attempts):
    with FakeProvider() as other:
        result = CliRunner().invoke(main, ["replay", str(attempts[0]), "--port", str(other.port)])
    assert result.exit_code == 1 and "in use" in result.stderr
    attempts[1].write_text("<html>")
    result = CliRunner().invoke(main, ["replay", str(attempts[0])])
    assert result.exit_code == 5 and "a.2.sse is not a recording" in result.stderr
