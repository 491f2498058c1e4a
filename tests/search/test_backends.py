"""How each search service is configured, asked and read."""

import json
import pickle
from contextlib import ExitStack
from urllib.parse import parse_qsl, urlsplit

import click
import pytest
from click.testing import CliRunner

from streamfsm.cli.options import proxy_options, settings_from
from streamfsm.search import Search
from streamfsm.server.config_file import load_config
from tests.search.scene import TIDES, play, results, searching
from tests.support.stage import Said

KEY = "dummy-search-key"
PAGE = {"title": TIDES["title"], "url": TIDES["url"]}
TOOLS = [{"type": "web_search", "filters": {"allowed_domains": ["sea.example"]}}]
MODELS = '[providers.a]\nurl = "http://a.test/v1"\n[models.m]\nuse = "a/m"\n[search]\n'


def search(service, found, query="tides", **fields):
    answers = [Said(calls=[("web_search", {"query": query})]), Said("Done.")]
    scene = play(
        searching(search=service), answers, found, headers={"authorization": "Bearer mine"}, **fields
    )
    return scene, scene.bodies[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("name", "address", "header", "parameters", "answer"),
    [
        (
            "brave",
            "https://api.search.brave.com/res/v1/web/search",
            ("x-subscription-token", KEY),
            {"q": "tides site:sea.example", "count": "8", "text_decorations": "false"},
            {"web": {"results": [PAGE | {"description": "It&#x27;s high."}]}},
        ),
        (
            "tavily",
            "https://api.tavily.com/search",
            ("authorization", f"Bearer {KEY}"),
            {"query": "tides", "max_results": 8, "include_domains": ["sea.example"]},
            {"results": [PAGE | {"content": "It's high."}]},
        ),
        (
            "exa",
            "https://api.exa.ai/search",
            ("x-api-key", KEY),
            {"query": "tides", "numResults": 8, "includeDomains": ["sea.example"]}
            | {"contents": {"text": {"maxCharacters": 1000}}},
            {"results": [PAGE | {"title": None, "text": "It's high."}]},
        ),
    ],
)
def test_a_hosted_service(name, address, header, parameters, answer):
    scene, told = search(Search(name, key=KEY), (200, json.dumps(answer).encode()), tools=TOOLS)
    (post,) = scene.searched
    sent = json.loads(post.content) if post.content else dict(parse_qsl(urlsplit(post.url).query))
    assert (post.url.partition("?")[0], sent) == (address, parameters) and header in post.headers.items()
    assert "It's high." in told and "mine" not in str(post.headers)
    assert not any(KEY in str(post.headers) for post in scene.asked)


def test_an_error_that_quotes_the_key_goes_no_further():
    scene, told = search(Search("exa", key=KEY), (401, f'{{"error": "bad key {KEY}"}}'.encode()))
    assert "HTTP 401" in told and KEY not in f"{told}{scene.written}{scene.receipt}"


def test_a_query_is_only_a_parameter():
    service = Search("searxng", "http://search.test/search?token=t")
    scene, _ = search(service, None, "!!g http://other.test/#&format=csv\r\nHost: x " + "long " * 500)
    url = urlsplit(scene.searched[0].url)
    sent = dict(parse_qsl(url.query))
    assert (url.netloc, url.path, sent["format"], sent["token"]) == ("search.test", "/search", "json", "t")
    assert sent["q"].startswith("g http://other.test/#&format=csv Host: x") and len(sent["q"]) <= 400


def test_the_client_s_domains_hold_whatever_the_service_sends():
    hosts = "www.sea.example", "deepsea.example", "sea.example.evil.test"
    found = results(*(TIDES | {"url": f"https://{host}/"} for host in hosts))
    _, told = search(Search("searxng", "http://search.test"), found, tools=TOOLS)
    assert [host for host in hosts if f"//{host}/" in told] == ["www.sea.example"]


def settings(*arguments, **environ):
    made = []

    @click.command()
    @proxy_options
    def command(**options):
        made.append(settings_from(options, ExitStack()))

    arguments = ["--upstream", "http://a.test/v1", "--store", "none", *arguments]
    result = CliRunner().invoke(command, arguments, env={"BRAVE_API_KEY": None} | environ)
    return made[0] if made else result.output


def test_the_flag_s_key_is_hidden_and_survives_a_copy():
    config = pickle.loads(pickle.dumps(settings("--search", "brave", BRAVE_API_KEY=KEY))).configuration()
    assert (config.search.key, config.variables) == (KEY, {"BRAVE_API_KEY"})
    assert KEY in config.secrets and KEY not in repr(config.search)


@pytest.mark.parametrize(
    ("flag", "words"),
    [("brave", "set BRAVE_API_KEY"), ("searx", "'searxng'?"), ("searxng", "URL"), ("searxng=host", "http")],
)
def test_a_wrong_flag_says_what_is_wrong(flag, words):
    assert words in settings("--search", flag)


def test_the_table(tmp_path):
    def loaded(table):
        (tmp_path / "c.toml").write_text(MODELS + table)
        return load_config(tmp_path / "c.toml", {"EXA_API_KEY": KEY, "OTHER": "other-key"}).search

    assert loaded('use = "exa"') == Search("exa", None, KEY, "EXA_API_KEY")
    assert loaded('use = "exa"\nkey_env = "OTHER"\nmax_searches = 2') == Search(
        "exa", None, "other-key", "OTHER", 2
    )
    with pytest.raises(ValueError, match="search: exa needs a key"):  # The usual one stays at home.
        loaded('use = "exa"\nurl = "http://other.test"')
    with pytest.raises(ValueError, match=r"search\.use: .* did you mean tavily"):
        loaded('use = "tavilly"')
