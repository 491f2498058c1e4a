"""`serve` and `replay` as real processes, and the fake provider's behaviour."""

import json
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from itertools import takewhile

import click
import httpx
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from streamfsm import parse_events
from streamfsm.cli import main
from streamfsm.cli.options import settings_from
from streamfsm.cli.serve import serve
from streamfsm.server import create_app
from streamfsm.testing import replay
from tests.support.rig import ASK, CALLING, DONE, HEL, HELLO, LO, STOP, command, ending, eventually, text_of
from tests.support.stage import staged

UPSTREAM = ["--upstream", "http://127.0.0.1:9/v1"]  # never connected to


@pytest.fixture
def hello(tmp_path):
    (tmp_path / "hello.sse").write_bytes(HELLO)
    return tmp_path / "hello.sse"


def test_serve_prints_a_codex_config_and_records_what_translate_reads(hello, tmp_path):
    with command("serve", "--replay", hello, "--model", 'a"b', "--record", tmp_path / "out") as (
        process,
        client,
    ):
        assert text_of(client.post("/v1/responses", json=ASK).content) == "Hello"
        assert "outcome=completed" in process.stderr.readline()
        process.stdout.readline()
        config = tomllib.loads("".join(takewhile(str.strip, process.stdout)))
    assert config["model"] == 'a"b'
    assert config["model_providers"][config["model_provider"]]["base_url"] == str(client.base_url.join("/v1"))
    [recording] = (tmp_path / "out").glob("*.sse")
    result = CliRunner().invoke(main, ["translate", str(recording)])
    assert (result.exit_code, text_of(result.stdout_bytes)) == (0, "Hello")


def test_serve_prints_the_only_model_of_a_local_server():
    with (
        staged(models=[{"id": "smol.gguf"}]) as local,
        command("serve", "--upstream", local.url) as (process, _),
    ):
        process.stdout.readline()
        assert tomllib.loads("".join(takewhile(str.strip, process.stdout)))["model"] == "smol.gguf"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_ends_open_streams_with_a_terminal_event(upstream, workers):
    upstream.stalls_after(HEL)
    options = ["--upstream", upstream.url, "--model", "m", "--shutdown-grace", 0, "--workers", workers]
    with command("serve", *options) as (process, client):
        with client.stream("POST", "/v1/responses", json=ASK) as answer:
            process.terminate()
            assert ending(answer.read()) == ("response.failed", "The proxy is shutting down.")
        assert "Traceback" not in process.communicate(timeout=30)[1]


def test_a_signal_lets_an_answer_finish_within_the_grace(upstream):
    def script(handler):
        handler.begin()
        handler.write(HEL)
        eventually(not_listening)
        handler.write(LO + STOP + DONE)

    def not_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

    upstream.script = script
    with (
        command("serve", "--upstream", upstream.url, "--model", "m", "--shutdown-grace", 60) as (
            process,
            client,
        ),
        client.stream("POST", "/v1/responses", json=ASK) as answer,
    ):
        process.terminate()
        assert ending(answer.read()) == ("response.completed", None)


def test_a_signal_answers_a_request_that_is_still_waiting(upstream):
    upstream.script = lambda handler: (process.terminate(), handler.stall())
    options = ["--upstream", upstream.url, "--model", "m", "--shutdown-grace", 0]
    with command("serve", *options) as (process, client):
        answer = client.post("/v1/responses", json=ASK | {"stream": False})
        assert (answer.status_code, answer.json()["error"]["message"]) == (503, "The proxy is shutting down.")
        assert "Traceback" not in process.communicate(timeout=30)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --upstream URL or --replay"),
        (["--upstream", "localhost:9/v1"], "http or https URL"),
        (["--upstream", "http://me:secret@127.0.0.1:9/v1"], "no credentials"),
        ([*UPSTREAM, "--key-env", "secret"], "environment variable that is set"),
        ([*UPSTREAM, "--key-env", "KEY", "--host", "0.0.0.0"], "--token-env"),
        ([*UPSTREAM, "--header", "a: secret\nb: c"], "HTTP does not allow"),
        ([*UPSTREAM, "--body-field", "a=b"], "must be JSON"),
        ([*UPSTREAM, "--body-field", "a=NaN"], "must be JSON"),
        ([*UPSTREAM, "--limit", "max_nothing=1"], "max_request_bytes"),
        ([*UPSTREAM, "--profile", "nobody"], "nobody"),
        ([*UPSTREAM, "--config", "routes.toml"], "Leave out --upstream"),
        ([*UPSTREAM, "--calls", "auto"], "--calls"),
        ([*UPSTREAM, "--workers", "2", "--store", "memory"], "cannot share"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--profile", "azure"], "give --upstream"),
    ],
)
def test_bad_options_are_explained(options, message):
    result = CliRunner().invoke(main, ["serve", *options], env={"KEY": "secret"})
    assert result.exit_code == 2 and message in result.stderr and "secret" not in result.output


def test_a_profile_is_enough_but_its_key_goes_only_to_its_own_url(upstream, tmp_path, monkeypatch):
    profile = tmp_path / "mine.toml"
    profile.write_text(
        f'url = "{upstream.url}"\ndialect = "anthropic"\nkey_env = "MINE"\nkey_header = "api-key"'
    )

    def settings(*arguments):
        with serve.make_context("serve", ["--profile", str(profile), *arguments]) as context:
            options = {
                k: v for k, v in context.params.items() if k not in ("host", "port", "workers", "check")
            }
            return settings_from(options, ExitStack(), store="none")

    with pytest.raises(click.UsageError, match="Set MINE"):
        settings()
    monkeypatch.setenv("MINE", "the-key")
    assert settings(*UPSTREAM, "--store-size", "1").key is None
    with TestClient(create_app(settings()), base_url="http://127.0.0.1") as client:
        client.post("/v1/responses", json=ASK)
    assert (upstream.seen[0].path, upstream.seen[0].headers["api-key"]) == ("/v1/messages", "the-key")


def test_a_port_in_use_is_explained(hello):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args in (["serve", *UPSTREAM], ["replay", str(hello)]):
            argv = [sys.executable, "-m", "streamfsm", *args, "--port", str(taken.getsockname()[1])]
            result = subprocess.run(argv, capture_output=True, text=True, timeout=30)
            assert result.returncode == 1 and "in use" in result.stderr and "Traceback" not in result.stderr


def test_without_the_extra_the_install_command_is_named():
    program = "import sys; sys.modules['uvicorn'] = None; from streamfsm.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "serve", *UPSTREAM], capture_output=True, text=True, timeout=30
    )
    assert result.returncode == 1 and "pip install '.[server]'" in result.stderr


def test_replay_serves_a_recording_in_another_dialect(hello):
    with command("replay", hello, "--client", "responses", "--pace", 0.001) as (_, client):
        assert parse_events(client.post("/responses", json=ASK).content)[-1].type == "response.completed"


def test_replay_says_when_a_file_is_in_another_dialect(hello):
    with command("replay", hello, "--upstream", "gemini") as (process, _):
        assert "looks like chat, not gemini" in process.stderr.readline()


def test_replay_takes_its_files_in_turn(hello, tmp_path):
    (tmp_path / "call.sse").write_bytes(CALLING)
    (tmp_path / "busy.sse").write_bytes(b"HTTP/2 429\r\nretry-after: 3\r\ncontent-length: 999\r\n\r\n{}")
    with (
        replay(hello, tmp_path / "call.sse", tmp_path / "busy.sse") as url,
        httpx.Client(trust_env=False) as client,
    ):
        first, second, third = (client.post(f"{url}/chat/completions", json=ASK) for _ in range(3))
        unstreamed = client.post(f"{url}/chat/completions", json={})
    assert (first.content, second.content) == (HELLO, CALLING)
    assert (third.status_code, third.headers["retry-after"], third.json()) == (429, "3", {})
    assert json.loads(unstreamed.content)["choices"][0]["message"]["content"] == "Hello"


@pytest.mark.parametrize(
    ("fault", "error"), [("cut", None), ("reset", httpx.ReadError), ("stall", httpx.ReadTimeout)]
)
def test_replay_breaks_at_the_byte(hello, fault, error):
    received, raised, timeout = b"", None, 0.5 if fault == "stall" else 30
    with replay(hello, **{fault: 25}) as url, httpx.Client(trust_env=False, timeout=timeout) as client:
        try:
            with client.stream("POST", url, json=ASK) as answer:
                for data in answer.iter_bytes():
                    received += data
        except httpx.TransportError as caught:
            raised = type(caught)
    assert (received, raised) == (HELLO[:25], error)
