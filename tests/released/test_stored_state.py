"""What version 0.2.0 stored still opens whole. Its store is kept as a dump, and is never regenerated."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from streamfsm import convert_request
from streamfsm.server.config_file import load_config
from streamfsm.state import Resolver
from streamfsm.store import open_store

RELEASED = Path(__file__).parent
MADE = json.loads((RELEASED / "store-1.json").read_text())


@pytest.fixture
def resolver(tmp_path):
    with closing(sqlite3.connect(path := str(tmp_path / "store.db"))) as database:
        database.executescript((RELEASED / "store-1.sql").read_text())
    with closing(open_store(path)) as store:
        yield Resolver(store, "released-key")


def said(resolver, **fields):
    body = resolver.resolve({"model": "m", "input": "Next."} | fields).body
    return [message["content"] for message in convert_request(body).body["messages"]]


def test_a_chain_goes_on(resolver):
    history = ["My colour is teal.", "Noted: teal.", "Which colour?", "It is teal.", "Next."]
    assert said(resolver, previous_response_id=MADE["response"]) == history
    assert resolver.serve("GET", f"/v1/responses/{MADE['response']}")["status"] == "completed"


def test_a_conversation_goes_on(resolver):
    history = "".join(said(resolver, conversation=MADE["conversation"]))
    assert history.replace("\n", "") == "I am Ada.Greet me.Hello, Ada.Next."
    assert resolver.serve("GET", f"/v1/conversations/{MADE['conversation']}")["metadata"] == {
        "topic": "names"
    }


def test_a_compaction_item_gives_its_summary(resolver):
    assert "The user likes teal." in "".join(said(resolver, input=MADE["compacted"]))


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
