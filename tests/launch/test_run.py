"""`streamfsm run` as a process, with a fake client."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from tests.support.stage import Refuse, Said, staged

KEY = "dummy-provider-key"
MODELS = [{"id": "big", "context_length": 64_000}, {"id": "small", "context_length": 16_000}]
CATALOG = "json.load(open(re.search(r'catalog_json=\"(.*?)\"', ' '.join(sys.argv))[1]))['models']"
RECORDING = str(Path(__file__).parents[2] / "examples/recordings/tool-call.sse")


@pytest.fixture
def variables(tmp_path):
    """With a PATH that holds only the fake client."""
    program = tmp_path / "bin/codex"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable} -S\n{Path(__file__).with_name('fake_client.py').read_text()}")
    program.chmod(0o755)
    measuring = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
    return {
        "PATH": str(program.parent),
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "KEY": KEY,
        **measuring,
    }


@contextmanager
def launched(variables, acts, *arguments):
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "streamfsm", "run", "codex", *arguments],
        env=variables | {"ACTS": acts},
        cwd=variables["TMPDIR"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run(variables, acts, *arguments):
    with launched(variables, acts, *arguments) as process:
        out, err = process.communicate(timeout=120)
    print(err)
    return process.returncode, [*map(json.loads, out.splitlines())], err


def children(pid):
    stats = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats[int(stat.parent.name)] = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
    return [child for child, fields in stats.items() if fields[1] == str(pid)]


def wait_until_gone(pid):
    deadline = time.monotonic() + 60
    while True:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return
        except OSError:
            return
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_session_on_one_provider(variables, tmp_path):
    cuts = iter([True])

    def answer(body):
        if body["model"] == "small":
            raise Refuse(f"No\x1b[2J\nroom for {KEY}.")
        return Said("", [], "Hm.", cut=True) if next(cuts, False) else Said("Hello.")

    acts = f"""
tell([ask("gpt-5.5"), ask("small"), ask("big", "wrong")])
tell([(model["slug"], model["context_window"]) for model in {CATALOG}])
tell([dict(os.environ), sys.argv[1:]])
sys.exit(3)"""
    (tmp_path / "msgspec.py").write_text("raise SystemExit('the project was imported')")
    variables |= {"COPY": f"Bearer {KEY}", "OPENAI_API_KEY": "vendor", "EDITOR": "ed"}
    with staged(answer, MODELS, KEY) as provider:
        options = ["--upstream", provider.url, "--key-env", "KEY", "--model", "big"]
        status, (statuses, catalog, (seen, arguments)), err = run(
            variables, acts, *options, "--", "exec", "--help"
        )
    assert (status, statuses) == (3, [200, 400, 401])
    assert [body["model"] for body in provider.bodies] == ["big", "big", "small"]
    assert catalog == [["big", 64_000], ["small", 16_000]]
    assert arguments[-2:] == ["exec", "--help"] and seen["STREAMFSM_RUN_TOKEN"] not in str(arguments)
    assert seen["EDITOR"] == "ed" and not {"KEY", "COPY", "OPENAI_API_KEY"} & set(seen)
    line = re.fullmatch(
        r'streamfsm: \d requests, 100 tokens in and 20 out, 1 recovered, last failure "(.*)"; log: (.*)\n',
        err,
    )
    log = Path(line[2])
    assert "room for [redacted]" in log.read_text() and KEY not in log.read_text() + err
    assert [*log.parent.iterdir()] == [log] and log.stat().st_mode & 0o077 == 0


def test_a_session_on_a_configuration(variables, tmp_path):
    old = tmp_path / ".local/state/streamfsm/runs/old.log"
    old.with_suffix(".left").mkdir(parents=True)
    old.touch()
    os.utime(old, (0, 0))
    with staged(models=MODELS) as provider:
        (tmp_path / "config.toml").write_text(
            f'[providers.p]\nurl = "{provider.url}"\n[models.strong]\nuse = "p/big"\ncontext_window = 50000\n'
            '[models.cheap]\nuse = "p/small"\nprice = { input = 100, output = 500 }\n'
        )
        acts = f'ask("other"); tell([(model["slug"], model["context_window"]) for model in {CATALOG}])'
        status, (catalog,), err = run(variables, acts, "--config", "config.toml", "--", "-m", "cheap")
    assert status == 0 and catalog == [["cheap", 16_000], ["strong", 50_000]]
    assert err.startswith("streamfsm: 1 request, 100 tokens in and 20 out, cost 0.0200, 0 recovered; log: ")
    assert not [*old.parent.glob("old.*")]


def test_a_signal_reaches_the_client_and_the_proxy_outlives_it(variables):
    acts = "import atexit; atexit.register(lambda: tell(ask('m'))); count_signals(until=signal.SIGTERM)"
    variables["HOME"] = os.devnull  # so the log goes to the temporary folder
    with launched(variables, acts, "--replay", RECORDING) as process:
        process.stdout.readline()
        for number in (signal.SIGINT, signal.SIGHUP):
            process.send_signal(number)
            assert json.loads(process.stdout.readline()) == number.name
        process.terminate()
        out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (7, "200\n") and f"log: {variables['TMPDIR']}/" in err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("victim", ["launcher", "proxy"])
def test_nothing_outlives_a_kill(variables, victim):
    with launched(variables, "count_signals(until=signal.SIGTERM)", "--replay", RECORDING) as process:
        client = int(process.stdout.readline())
        (proxy,) = set(children(process.pid)) - {client}
        os.kill(process.pid if victim == "launcher" else proxy, signal.SIGKILL)
        wait_until_gone(proxy)
        process.terminate()
        wait_until_gone(client)
        err = process.communicate(timeout=120)[1]
    assert victim == "launcher" or (process.returncode == 7 and "the proxy stopped early" in err)


@pytest.fixture
def refusal(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_STATE_HOME", variables["HOME"])

    def refusal(*arguments):
        result = CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)
        assert result.exit_code == 2 and result.output.count("\n") == 1, result.output
        return result.output

    return refusal


def test_says_in_one_line_what_is_missing(refusal, tmp_path):
    (tmp_path / "p.toml").write_text('url = "http://127.0.0.1:1/v1"\nkey_env = "UNSET_KEY"')
    assert "npm install -g @google/gemini-cli" in refusal("gemini", "--replay", RECORDING)
    assert "codex, claude, gemini" in refusal()
    assert "Did you mean 'claude'" in refusal("claud")
    assert "--profile NAME" in refusal("codex")
    assert "Set UNSET_KEY" in refusal("codex", "--profile", str(tmp_path / "p.toml"))
    assert "variable that is set" in refusal("codex", "--key-env", "UNSET_KEY")
    assert "after `--`" in refusal("codex", "--yolo")
    assert "No such file" in refusal("codex", "--replay", "absent.sse")
    assert "not a recording" in refusal("codex", "--replay", str(tmp_path / "p.toml"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Start it" in refusal("codex", "--upstream", f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert not [*tmp_path.rglob("*.log")]


def test_stops_for_a_wrong_key_model_or_window(refusal, monkeypatch):
    def answer(body):
        raise Refuse("Model Not Exist")

    monkeypatch.setenv("WRONG", "dummy-wrong-key")
    with staged(answer, [*MODELS, {"id": "tiny", "meta": {"n_ctx": 2048}}], KEY) as provider:
        words = "codex", "--upstream", provider.url, "--key-env"
        assert "HTTP 401" in refusal(*words, "WRONG")
        said = refusal(*words, "WRONG", "--model", "big")
        assert "was refused (HTTP 401)" in said and "dummy-wrong-key" not in said
        assert "no model 'smal'. Did you mean 'small'?" in refusal(*words, "KEY", "--model", "smal")
        assert "mean 'small'" in refusal(*words, "KEY", "--model", "big", "--", "-m", "smal")
        assert "2,048 tokens" in refusal(*words, "KEY", "--model", "tiny")
    assert len(provider.bodies) == 2


def test_starts_on_a_model_that_answers_though_it_is_not_listed(variables):
    with staged(models=MODELS) as provider:
        options = "--upstream", provider.url, "--model", "alias", "--context-window", "4096"
        status, told, err = run(variables, "tell(ask('alias'))", *options)
    assert (status, told) == (0, [200]) and "less than Codex's usual prompt" in err


def test_only_the_starting_model_needs_its_key(variables, refusal, tmp_path):
    with staged() as provider:
        (path := tmp_path / "config.toml").write_text(
            f'[providers.p]\nurl = "{provider.url}"\n'
            f'[providers.q]\nurl = "{provider.url}"\nkey_env = "Q_KEY"\n'
            '[models.strong]\nuse = "q/big"\n[models.cheap]\nuse = "p/small"\n[routes]\n"*" = "strong"'
        )
        assert "Q_KEY" in refusal("codex", "--config", str(path))
        status, told, err = run(variables, "tell(ask('cheap'))", "--config", str(path), "--model", "cheap")
    assert (status, told) == (0, [200]) and "not set: Q_KEY" in err


def test_any_command_runs_on_the_configuration_in_the_usual_place(variables, tmp_path):
    script = (
        "import anthropic, openai, os\n"
        "assert os.environ['OPENAI_AGENTS_DISABLE_TRACING'] == '1'\n"
        "print(openai.OpenAI().responses.create(model=os.environ['OPENAI_MODEL'], input='Hi').output_text)\n"
        "turns = [{'role': 'user', 'content': 'Hi'}]\n"
        "answer = anthropic.Anthropic().messages.create(model='x', max_tokens=99, messages=turns)\n"
        "print(answer.content[0].text)\n"
        "print('KEY' in os.environ)"
    )
    usual = tmp_path / ("Library/Application Support" if sys.platform == "darwin" else ".config")
    (usual / "streamfsm").mkdir(parents=True)
    with staged(key=KEY) as provider:
        (usual / "streamfsm/config.toml").write_text(
            f'[providers.p]\nurl = "{provider.url}"\nkey_env = "KEY"\n[models.m]\nuse = "p/big"\n'
        )
        words = [sys.executable, "-P", "-m", "streamfsm", "run", "--", sys.executable, "-c", script]
        ran = subprocess.run(words, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.stdout.splitlines() == ["Hello there.", "Hello there.", "False"], ran.stderr


def test_says_why_the_proxy_did_not_start(refusal):
    assert "Not a directory" in refusal("codex", "--replay", RECORDING, "--record", f"{os.devnull}/x")


def test_a_client_that_cannot_be_started_is_not_taken_for_one_that_failed(variables):
    Path(variables["PATH"], "codex").write_text("#!/no/such/interpreter\n")
    status, _, err = run(variables, "", "--replay", RECORDING)
    assert (status, err.count("\n")) == (2, 1) and "codex" in err


def test_refuses_on_windows(refusal, monkeypatch):
    monkeypatch.setattr("streamfsm.cli.run.sys", type("Windows", (), {"platform": "win32"}))
    assert "WSL" in refusal("codex")
