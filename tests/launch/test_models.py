"""The models that a session offers, and its last line."""

import asyncio
import json

import pytest

from streamfsm.core.notes import Note
from streamfsm.gateway.config import one_provider
from streamfsm.launch.agent import CannotLaunch
from streamfsm.launch.models import ModelListing, opened_pool, running_window, survey, with_listed_models
from streamfsm.launch.usage_summary import UsageSummary
from streamfsm.machine.outcome import Usage
from streamfsm.recovery import Target
from streamfsm.server import Receipt
from streamfsm.server.config_file import load_config
from tests.support.stage import staged

URL, OTHER = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


def surveyed(provider, **options):
    async def ask():
        async with opened_pool(30) as pool:
            return await survey(pool, [Target(provider.url, **options)])

    return asyncio.run(ask())[provider.url]


def test_what_a_list_shows(monkeypatch):
    monkeypatch.setattr("streamfsm.launch.models._LIST_SECONDS", 60)
    with staged(models=[{"id": "a", "max_model_len": 9}, {"id": "b\x1b"}], key="right") as provider:
        assert surveyed(provider, key="right") == ModelListing({"a": 9})
        assert surveyed(provider, key="wrong") == ModelListing({}, refusal=401)
        assert "--key-env" in surveyed(provider).obstacle
        assert "[providers.p]" in surveyed(provider, name="p").obstacle
        provider.models = [{"id": "a", "created": float("nan")}]  # which makes it no JSON
        assert surveyed(provider, key="right") == ModelListing({})


def windows(config):
    return [(name, config.window(name)) for name in config.models]


def test_the_flags_offer_the_providers_list():
    found = {URL: ModelListing({"a": 9000, "b": None})}
    config = with_listed_models(one_provider(URL), found, "b", None)
    assert windows(config) == [("b", None), ("a", 9000)]
    assert [config.find(name)[0].model for name in ("a", "gemini-3-flash-preview")] == ["a", "b"]
    assert windows(with_listed_models(one_provider(URL), found, "a", 5000))[0] == ("a", 5000)
    assert windows(with_listed_models(one_provider(URL), {URL: ModelListing({})}, "unlisted", None)) == [
        ("unlisted", None)
    ]


@pytest.mark.parametrize(
    ("names", "message"), [([], r"--model\.$"), ("ab", r"lists a, b\.$"), ("abcdefghijklmn", "l and 2 more")]
)
def test_a_model_must_be_named_unless_there_is_one(names, message):
    with pytest.raises(CannotLaunch, match=message):
        with_listed_models(one_provider(URL), {URL: ModelListing(dict.fromkeys(names))}, None, None)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.toml").write_text(
        f'[providers.p]\nurl = "{URL}"\n[providers.q]\nurl = "{OTHER}"\n'
        '[models.cheap]\nuse = "p/a"\ncontext_window = 4000\n[models.strong]\nuse = ["p/b", "q/b"]\n'
        '[routes]\n"*haiku*" = "cheap"\n"*" = "strong"'
    )
    return load_config(tmp_path / "config.toml")


def test_a_configuration_keeps_its_routes_and_windows(config):
    found = {URL: ModelListing({"a": 9000, "b": 8000}), OTHER: ModelListing({"b": 7000})}
    whole = with_listed_models(config, found, None, None)
    assert windows(whole) == [("strong", 7000), ("cheap", 4000)]
    assert whole.find("claude-haiku") == whole.models["cheap"] and whole.find("x") == whole.models["strong"]


def test_one_provider_that_is_down_stops_only_a_model_with_no_other(config):
    found = {URL: ModelListing({}, "It is down.")}
    assert next(iter(with_listed_models(config, found, "strong", None).models)) == "strong"
    with pytest.raises(CannotLaunch, match="It is down"):
        with_listed_models(config, found, "cheap", None)
    with pytest.raises(CannotLaunch, match="Did you mean 'strong'"):
        with_listed_models(config, found, "strung", None)


def test_the_last_line():
    summary = UsageSummary()
    for fields in (
        {
            "outcome": "completed",
            "attempts": 3,
            "usage": Usage(12_000, 300, 1000),
            "cost": 0.25,
            "notes": [Note("$", "retried", "")],
        },
        {"outcome": "incomplete", "attempts": 3, "usage": Usage(5, 5), "message": "x\n" * 100},
        {"outcome": "disconnected", "attempts": 1},
        {"outcome": "rejected", "message": "No such route.", "is_answer": False},
    ):
        summary.add(Receipt("id", "/", "chat", **{"is_answer": True} | fields))
    assert summary.line() == (
        "3 requests, 12,005 tokens in (1,000 cached) and 305 out, cost at least 0.2500, 1 recovered, "
        f'last failure "{"x " * 80}..."'
    )


def test_ollama_is_asked_for_the_context_that_it_runs_with(monkeypatch):
    loaded = []

    async def ollama(pool, url, headers, content, seconds):
        if url.endswith(":11434/api/generate"):
            loaded.append({"name": json.loads(content)["model"] + ":latest", "context_length": 4096})
        return 200, {}, json.dumps({"models": loaded} if url.endswith(":11434/api/ps") else {}).encode()

    monkeypatch.setattr("streamfsm.launch.models.fetch", ollama)
    assert asyncio.run(running_window(None, Target(model="qwen3", profile="ollama"))) == 4096
    assert asyncio.run(running_window(None, Target(URL, "qwen3"))) is None
