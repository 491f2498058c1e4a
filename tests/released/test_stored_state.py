"""What version 0.2.0 stored still opens whole. Its stores are kept as dumps, and never regenerated."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import valkey

from streamfsm import RequestError, convert_request
from streamfsm.server.config_file import load_config
from streamfsm.state import Resolver
from streamfsm.store import open_store

RELEASED = Path(__file__).parent
MADE = json.loads((RELEASED / "store-1.json").read_text())


@pytest.fixture(params=["sqlite", "valkey"])
def released(request, tmp_path):
    """A store, and the ids of what is in it."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(where := str(tmp_path / "store.db"))) as database:
            database.executescript((RELEASED / "store-1.sql").read_text())
        made = MADE
    else:
        made = json.loads((RELEASED / "store-1.valkey.json").read_text())
        with valkey.from_url(where := request.getfixturevalue("valkey_url")) as client:
            for command in made["commands"]:
                client.execute_command(*command)
    with closing(open_store(where)) as store:
        yield store, made


@pytest.fixture(params=[("released-key", None), ("a name", "released-key")], ids=["its key", "an heir"])
def resolver(released, request):
    return Resolver(released[0], request.param[0], inherits=request.param[1])


@pytest.fixture
def made(released):
    return released[1]


def said(resolver, **fields):
    body = resolver.resolve({"model": "m", "input": "Next."} | fields).body
    return [message["content"] for message in convert_request(body).body["messages"]]


def test_a_chain_goes_on(resolver, made):
    history = ["My colour is teal.", "Noted: teal.", "Which colour?", "It is teal.", "Next."]
    assert said(resolver, previous_response_id=made["response"]) == history
    assert resolver.serve("GET", f"/v1/responses/{made['response']}")["status"] == "completed"


def test_a_conversation_goes_on(resolver, made):
    history = "".join(said(resolver, conversation=made["conversation"]))
    assert history.replace("\n", "") == "I am Ada.Greet me.Hello, Ada.Next."
    assert resolver.serve("GET", f"/v1/conversations/{made['conversation']}")["metadata"] == {
        "topic": "names"
    }


def test_what_was_stored_can_be_deleted(resolver, made):
    for path in f"/v1/responses/{made['response']}", f"/v1/conversations/{made['conversation']}":
        assert resolver.serve("DELETE", path)["deleted"]
        with pytest.raises(RequestError, match="not found"):
            resolver.serve("GET", path)


def test_a_compaction_item_gives_its_summary():
    assert "The user likes teal." in "".join(said(Resolver(None), input=MADE["compacted"]))


def test_a_configuration_keeps_its_meaning():
    config = load_config(str(RELEASED / "config-1.toml"), {"DEEPSEEK_KEY": "one", "DEEPSEEK_KEY_2": "two"})
    assert [(target.name, target.key) for target in config.find("any")] == [
        ("deepseek", "one"),
        ("deepseek", "two"),
        ("local", None),
    ]
    assert (config.attempts, config.window("a-haiku"), config.find("strong")[0].price.output) == (
        3,
        32768,
        0.9,
    )
