"""A request goes to the first of its model's targets that can take it."""

import json

import pytest

from streamfsm import Gateway
from streamfsm.server.config_file import load_config
from tests.search.scene import play
from tests.support.stage import Said

CONFIG = """
[providers.text]
url = "http://text.test/v1"
images = false
context_window = 2000

[providers.eyes]
url = "http://eyes.test/v1"
context_window = 1500

[providers.big]
url = "http://big.test/v1"
profile = "openrouter"
key_env = []
images = false
context_window = 100000

[providers.unused]
url = "http://unused.test/v1"

[models.m]
use = ["text/a", "eyes/org/b", "big/c"]
price = { input = 10000, output = 0 }
prices = { "big/c" = { input = 20000, output = 0 } }

[routes]
"big/old-*" = "m"
"*" = "m"
"""
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}
SHELL = {"type": "function", "name": "shell"}
SIDE = [{"role": "user", "content": "Perform a web search for the query: tides"}]
TOO_LONG = 400, json.dumps({"error": {"code": "context_length_exceeded", "message": "Too long."}}).encode()


@pytest.fixture
def ask(tmp_path):
    def ask(*answers, config=CONFIG, tools=(), **fields):
        (tmp_path / "c.toml").write_text(config)
        gateway = Gateway(config=load_config(tmp_path / "c.toml", {}))
        scene = play(
            gateway, answers or [Said("Yes.")], **({} if tools is None else {"tools": tools}), **fields
        )
        return [str(post.outgoing.target) for post in scene.asked], scene

    return ask


def saying(*parts):
    content = [{"type": "input_text", "text": part} if isinstance(part, str) else part for part in parts]
    return [{"role": "user", "content": content}]


def test_an_image_goes_where_it_is_seen(ask):
    targets, scene = ask(config=CONFIG.replace("1500", "3000"), input=saying("See", IMAGE))
    assert (targets, scene.codes) == (["eyes/org/b"], ["rerouted"]) and b"iVBOR" in scene.asked[0].content


def test_a_large_prompt_goes_where_it_fits_though_its_image_is_lost(ask):
    targets, scene = ask(input=saying("word " * 5000, IMAGE))
    assert (targets, scene.codes) == (["big/c"], ["image_dropped", "rerouted"])


def test_what_nobody_can_take_goes_to_the_first(ask):
    assert ask(input="word " * 200_000)[0] == ["text/a"]


def test_a_prompt_that_is_refused_for_its_size_goes_to_a_larger_window(ask):
    assert ask(TOO_LONG, Said("Yes."))[0] == ["text/a", "big/c"]
    targets, scene = ask(TOO_LONG, TOO_LONG)
    assert (targets, scene.receipt.reason) == (["text/a", "big/c"], "context_length_exceeded")


@pytest.mark.parametrize("search", ["", '[search]\nuse = "searxng"\nurl = "http://search.test"'])
def test_a_search_goes_to_a_provider_that_has_one(ask, search):
    targets, scene = ask(config=CONFIG + search, client="anthropic", messages=SIDE, tools=None)
    assert (targets, scene.searched) == (["big/c"], [])


def test_an_agent_that_merely_offers_search_stays(ask):
    assert ask(tools=[{"type": "web_search"}, SHELL])[0] == ["text/a"]


@pytest.mark.parametrize(
    ("model", "targets", "status"),
    [
        ("eyes/org/b", ["eyes/org/b"], 503),
        ("big/old-1", ["big/c"], 503),
        ("eyes/other", [], 404),
        ("unused/a", [], 404),
        ("vendor/a", ["text/a", "eyes/org/b", "big/c"], 503),
    ],
)
def test_a_provider_that_is_named_answers_or_nobody_does(ask, model, targets, status):
    asked, scene = ask(*[(503, b"{}")] * 3, model=model)
    assert (asked, scene.head.status, scene.receipt.asked_model) == (targets, status, model)


@pytest.mark.parametrize(("failures", "cost"), [(0, 1), (1, None), (2, 2)])
def test_the_price_is_that_of_the_target_that_answered(ask, failures, cost):
    assert ask(*[(503, b"{}")] * failures, Said("Yes."))[1].receipt.cost == cost
