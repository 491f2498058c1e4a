import json
import re
import socket
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from streamfsm import Profile, Translator, load_profile
from streamfsm.cli import main
from streamfsm.doctor.writing import profile_text
from streamfsm.server import Settings, create_app
from tests.doctor.quirks import QUIRKS, calls_as_text, has_image, model, refusing
from tests.support.stage import Refuse, Said, staged

KEY = "dummy-provider-key"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEY", KEY)


def doctor(*arguments):
    return CliRunner().invoke(main, ["doctor", *arguments], catch_exceptions=False)


def examine(answer, *arguments, models=None):
    with staged(answer, models) as provider:
        result = doctor("--upstream", provider.url, "--model", "m", *arguments)
    return result, provider


def row(result, title):
    return re.search(rf"^  {re.escape(title)}  +(.*)$", result.output, re.MULTILINE)[1]


def through_proxy(url, profile, request):
    """The whole answer that a streaming Anthropic client gets, as compact JSON."""
    settings = Settings(upstream=url, profile=profile, attempts=2 if "story" in json.dumps(request) else 1)
    with TestClient(create_app(settings), base_url="http://127.0.0.1") as client:
        answer = client.post("/v1/messages", json={"model": "m", "max_tokens": 99, "stream": True, **request})
    if answer.status_code != 200:
        return ""
    reader = Translator(upstream="anthropic", client="anthropic")
    reader.feed(answer.content)
    reader.close()
    return (
        json.dumps(reader.response(), separators=(",", ":")) if reader.outcome.status == "completed" else ""
    )


@pytest.mark.parametrize("name", QUIRKS)
def test_its_profile_mends_a_request_that_failed(name):
    quirk = QUIRKS[name]
    base = quirk.base or 'extends = "default"'
    Path("base.toml").write_text(base)
    with staged(quirk.answer) as provider:
        result = doctor("--upstream", provider.url, "--model", "m", "--profile", "base.toml")
        sent = len(provider.bodies)
        assert result.exit_code == 0
        written = Path("base-doctor.toml").read_text()
        assert written in result.output
        found = {"url": provider.url, "models": {"m": quirk.found}}
        assert tomllib.loads(written) == tomllib.loads(base) | found, result.output
        assert quirk.shows not in through_proxy(provider.url, "base.toml", quirk.request)
        assert quirk.shows in through_proxy(provider.url, "base-doctor.toml", quirk.request)
    assert sent <= int(re.match(r"Sending about \d+ tiny requests, and at most (\d+)", result.output)[1])


def test_a_provider_that_matches_its_profile_gets_no_file():
    result, provider = examine(model)
    assert result.exit_code == 0 and not [*Path().iterdir()]
    assert row(result, "calls") == "yes"
    assert row(result, "tool_choice") == "yes: none, required, named, serial; refused: subset"
    assert row(result, "prefill") == "no: it starts afresh"
    assert len({json.dumps(body) for body in provider.bodies}) == len(provider.bodies)


def test_two_quirks_in_one_answer():
    result, _ = examine(lambda body: replace(calls_as_text(body), finish="turn_over"), "--output", "p.toml")
    assert row(result, "calls") == "yes: as text, with a finish reason of its own"
    assert load_profile("p.toml").for_model("m").clean_finishes == ("turn_over",)


def is_plain(body):
    return "numbers" in json.dumps(body)


@pytest.mark.parametrize(
    ("answer", "title", "shown"),
    [
        (
            refusing(lambda body: not is_plain(body), "Slow down.", 429),
            "images",
            "unsure: HTTP 429: Slow down.",
        ),
        (refusing(lambda body: not is_plain(body), "Oops.", 500), "calls", "unsure: HTTP 500: Oops."),
        (
            lambda body: Said(reasoning="Hm.", finish="length"),
            "calls",
            "unsure: the answer reached the token cap",
        ),
        (
            lambda body: replace(model(body), cut=True),
            "stream ends properly",
            "no: The upstream's stream ended",
        ),
        (lambda body: replace(model(body), usage=None), "stream carries usage", "no: "),
        (lambda body: Said("Red.") if has_image(body) else model(body), "images", "unsure: taken, but"),
        (
            refusing(lambda body: "tools" in body or "functions" in body, "No tools."),
            "calls",
            "refused: HTTP 400",
        ),
        (
            lambda body: (
                Said("get_weather -> Oslo") if "Use your" in str(body) and len(body) < 7 else model(body)
            ),
            "calls",
            "no: written as text, in no markup that is known",
        ),
    ],
)
def test_what_it_cannot_mend_or_prove_changes_nothing(answer, title, shown):
    result, _ = examine(answer)
    assert row(result, title).startswith(shown)
    assert "needs no change" in result.output


def test_a_wrong_key_ends_it_and_is_not_shown():
    with staged(model, key="another") as provider:
        result = doctor("--upstream", provider.url, "--model", "m", "--key-env", "KEY")
    assert result.exit_code == 1 and len(provider.bodies) == 1
    assert "HTTP 401" in row(result, "answers") and KEY not in result.output


def test_a_providers_words_stay_text():
    def answer(body):
        raise Refuse("bad\x1b[2J\nmodel", 404)

    result, _ = examine(answer)
    assert result.exit_code == 1 and row(result, "answers") == "unsure: HTTP 404: bad\\x1b[2J model"


def test_a_connection_that_breaks_is_no_finding():
    def answer(body):
        if has_image(body):
            raise ConnectionAbortedError
        return model(body)

    result, _ = examine(answer)
    assert row(result, "images").startswith("unsure: ") and "needs no change" in result.output


def test_the_only_model_and_its_window_are_taken_from_the_list():
    with staged(model, [{"id": 'a "b" [c]*|é', "meta": {"n_ctx": 4096}}]) as provider:
        results = [doctor("--upstream", provider.url) for _ in range(2)]
    assert (
        row(results[0], "context window") == "4,096"
        and "--profile default-doctor-2.toml" in results[1].output
    )
    profile = load_profile("default-doctor.toml")
    assert profile.for_model('a "b" [c]*|é').context_window == 4096
    assert profile.for_model('a "b" cd').context_window is None


def test_a_refused_first_key_leaves_the_examination_to_the_second(monkeypatch):
    monkeypatch.setenv("SPENT", "dummy-spent-key")
    with staged(model, key=KEY) as provider:
        Path("config.toml").write_text(
            f'[providers.p]\nurl = "{provider.url}"\nkey_env = ["SPENT", "KEY"]\n[models.m]\nuse = "p/m"\n'
        )
        result = doctor("--config", "config.toml")
    first, second = result.output.split(", key 2)")
    assert "refused: HTTP 401" in first and "context window" in second and result.exit_code == 1


def test_every_model_and_key_of_a_configuration(monkeypatch):
    monkeypatch.setenv("SPENT", "dummy-spent-key")
    with staged(QUIRKS["no images"].answer, key=KEY) as first, staged(model) as second:
        Path("own.toml").write_text(f'url = "{first.url}"\nmax_output_tokens = 2000')
        config = (
            '[providers.first]\nprofile = "own.toml"\nkey_env = ["KEY", "SPENT"]\n'
            f'[providers.second]\nurl = "{second.url}"\n'
            '[models.strong]\nuse = ["first/big", "second/other"]\n[models.same]\nuse = "first/big"\n'
        )
        Path("config.toml").write_text(config)
        refused = doctor("--config", "config.toml", "--output", "one.toml")
        assert refused.exit_code == 2 and "a folder" in refused.output and not first.heads
        result = doctor("--config", "config.toml")
        assert "to 2 models" in result.output and "HTTP 401" in row(result, "key 2 answers")
        assert result.exit_code == 1 and "[providers.first]" in result.output
        Path("config.toml").write_text(config.replace("own.toml", "first-doctor.toml"))
        again = doctor("--config", "config.toml", "--model", "same")
    assert "to 1 model." in again.output and "needs no change" in again.output
    assert load_profile("first-doctor.toml").for_model("big").max_output_tokens == 2000


def test_a_model_that_is_not_examined_keeps_its_profile():
    with staged(QUIRKS["no images"].answer) as provider:
        Path("own.toml").write_text(f'url = "{provider.url}"\nmax_output_tokens = 2000')
        Path("config.toml").write_text(
            '[providers.p]\nprofile = "own.toml"\n[models.a]\nuse = "p/big"\n[models.b]\nuse = "p/small"\n'
        )
        doctor("--config", "config.toml", "--model", "a")
    big, small = map(load_profile("p-doctor.toml").for_model, ["big", "small"])
    assert (big.images, small.images, small.max_output_tokens) == (False, True, 2000)


def test_the_options_of_serve_are_taken_but_only_those_that_matter_are_shown():
    shown = doctor("--help").output
    assert "--key-env" in shown and "--store" not in shown
    assert examine(model, "--store", "none")[0].exit_code == 0


@pytest.mark.parametrize("dialect", ["responses", "anthropic", "gemini"])
def test_a_provider_of_another_dialect(dialect):
    """Our own proxy plays one, in front of a model that takes no image."""
    from tests.support.processes import serve

    with staged(QUIRKS["no images"].answer) as provider, serve(provider.url) as proxy:
        url = proxy.url + ("/v1beta" if dialect == "gemini" else "/v1")
        result = doctor("--upstream", url, "--upstream-dialect", dialect, "--model", "m")
    assert result.exit_code == 0 and row(result, "calls") == "yes"
    assert row(result, "takes a result") == "yes"
    assert load_profile("default-doctor.toml").for_model("m").images is False


def test_says_what_to_do_before_sending_anything():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = doctor("--upstream", f"http://127.0.0.1:{unused.getsockname()[1]}/v1", "--model", "m")
    nowhere, provider = examine(model, "--output", "no/such.toml")
    assert down.exit_code == 2 and "Start it" in down.output and down.output.count("\n") == 1
    assert nowhere.exit_code == 2 and not provider.heads
    assert "--nonsense" in doctor("--nonsense").output


def test_a_file_that_it_carries_over_keeps_its_meaning():
    Path("mine.toml").write_bytes(
        '\ufeffextends = "vllm"\r\nbody = { "a.b" = [1.5, "\\u001b"], c = {} }\r\n'
        '[models.m]\r\nfiles = true\r\n[models."*"]\r\nimages = true'.encode()
    )
    before = load_profile("mine.toml").for_model("m")
    after = before.updated({"images": False}).for_model("m")
    text = profile_text("mine.toml", {"m": after})
    Path("mine.toml").write_text(text)
    assert load_profile("mine.toml").for_model("m") == after and "\x1b" not in text
    assert profile_text("default", {"m": Profile().for_model("m")}).endswith('extends = "default"\n')
