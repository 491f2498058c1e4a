"""Named users: their tokens, what they own, and what is told of them."""

import logging

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from streamfsm.gateway.config import hash_token
from streamfsm.server.config_file import load_config
from tests.support.rig import WHOLE_ASK, error_of, eventually

SHARED = "the-shared-token"


def user(name, token=None, more=""):
    return f'[users.{name}]\ntoken_sha256 = "{hash_token(token or name)}"\n{more}\n'


class Team:
    def __init__(self, path, upstream, proxy):
        self.path, self._upstream, self._proxy = path, upstream, proxy

    def write(self, *users):
        provider = f'[providers.p]\nurl = "{self._upstream.url}"\nkey_env = "P_KEY"\n'
        self.path.write_text(
            provider + '[models.m]\nuse = "p/x"\nprice = {input=1, output=1}\n' + "".join(users)
        )
        return self

    def start(self, **settings):
        self.client = self._proxy(config=str(self.path), **settings)

    def send(self, token, method="POST", path="/v1/responses", body=None):
        return self.client.request(method, path, json=body, headers={"authorization": f"Bearer {token}"})

    def ask(self, token, **fields):
        return self.send(token, body=WHOLE_ASK | {"store": True} | fields)

    def sees(self, token, path):
        return self.send(token, "GET", path).status_code


@pytest.fixture
def team(tmp_path, upstream, proxy, monkeypatch):
    monkeypatch.setenv("P_KEY", "the-providers-key")
    monkeypatch.setenv("OLD", SHARED)
    return Team(tmp_path / "streamfsm.toml", upstream, proxy)


def test_the_name_owns_what_is_stored_and_a_reload_changes_who_may_call(team):
    team.write(user("ann"), user("bob")).start()
    path = f"/v1/responses/{team.ask('ann').json()['id']}"
    assert [team.sees(token, path) for token in ("ann", "bob", "cy", hash_token("ann"))] == [
        200,
        404,
        401,
        401,
    ]
    team.write(user("ann", "anew"), user("cy"))
    assert [team.sees(token, path) for token in ("anew", "ann", "bob", "cy")] == [200, 401, 401, 404]
    team.write()
    assert [team.sees("anew", path), team.client.get(path).status_code] == [401, 401]


def test_the_name_is_in_the_receipt_the_log_and_the_metrics_and_the_token_nowhere(
    team, upstream, receipts, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "streamfsm.server")
    monkeypatch.setenv("ANN", "anns-own-token")
    team.write('[users.ann]\ntoken_env = "ANN"\n', user("scraper", more="metrics = true")).start(token=SHARED)
    team.ask("anns-own-token")
    assert eventually(lambda: receipts)[0].tenant == "ann" and "tenant=ann" in caplog.text
    assert "anns-own-token" not in caplog.text + str(upstream.seen[0].headers)
    assert [team.sees(token, "/metrics") for token in ("anns-own-token", "scraper", SHARED)] == [
        403,
        200,
        200,
    ]
    metrics = team.send("scraper", "GET", "/metrics").text
    assert 'streamfsm_user_tokens_total{kind="input",model="x",user="ann"} 7.0' in metrics


def test_what_a_shared_token_stored_stays_readable_and_can_be_handed_to_a_name(team, upstream, place):
    team.write().start(token=SHARED, store=place)
    first = team.ask(SHARED, input="One").json()["id"]
    second = team.ask(SHARED, input="Two", previous_response_id=first).json()["id"]
    items = [{"role": "user", "content": words} for words in ("A", "B")]
    talk = team.send(SHARED, path="/v1/conversations", body={"items": items}).json()["id"]
    team.write(user("ann"), user("bob"))
    assert [team.sees(token, f"/v1/responses/{second}") for token in (SHARED, "ann")] == [200, 404]

    team.write(user("ann", more='inherits_env = "OLD"'), user("bob"))
    third = team.ask("ann", input="Three", previous_response_id=second).json()["id"]
    for name in first, second:
        assert team.send("ann", "DELETE", f"/v1/responses/{name}").status_code == 200
        assert [team.sees(token, f"/v1/responses/{name}") for token in (SHARED, "ann")] == [404, 404]
    team.ask("ann", input="Four", previous_response_id=third)
    assert [m["content"] for m in upstream.seen[-1].body["messages"][::2]] == ["One", "Two", "Three", "Four"]
    team.ask("ann", input="C", conversation=talk)
    assert len(team.send("ann", "GET", f"/v1/conversations/{talk}/items").json()["data"]) == 4
    assert [team.sees(token, f"/v1/responses/{third}") for token in (SHARED, "bob")] == [404, 404]


def test_a_user_who_is_given_the_shared_token_sees_what_it_stored(team):
    team.write().start(token=SHARED)
    path = f"/v1/responses/{team.ask(SHARED).json()['id']}"
    assert team.write(user("ann", SHARED)).sees(SHARED, path) == 200


@pytest.mark.parametrize(
    ("users", "said"),
    [
        ("[users.ann]\n", "users.ann: give either token_env or token_sha256"),
        ('[users.ann]\ntoken = "PRIVATE"', "name a variable in token_env"),
        ('[users.ann]\ntoken_sha256 = "PRIVATE"', "64 hexadecimal digits"),
        (f'[users.ann]\ntoken_sha256 = "{hash_token("")}"', "an empty token"),
        ('[users.ann]\ntoken_env = "NOT_SET"', "users.ann.token_env: the environment variable NOT_SET"),
        (user("ann", "one") + user("bob", "one"), "users.bob: it names the same token as users.ann"),
        (user("ann", SHARED) + user("bob", more='inherits_env = "OLD"'), "the same token as users.ann"),
        (user('"a b"'), "a user's name may have"),
    ],
    ids=range(8),
)
def test_a_bad_user_is_named(team, users, said):
    with pytest.raises(ValueError) as caught:
        load_config(team.write(users).path)
    assert said in str(caught.value) and "PRIVATE" not in str(caught.value)


def test_a_refused_reload_shows_in_the_metrics_and_in_a_check(team):
    def state():
        metrics = team.send(SHARED, "GET", "/metrics").text
        arguments = ["serve", "--check", "--config", str(team.path), "--host", "0.0.0.0", "--store", "none"]
        return "config_last_reload_successful 1.0" in metrics, CliRunner().invoke(main, arguments).exit_code

    team.write(user("ann")).start(token=SHARED)
    assert state() == (True, 0)
    team.write("[users.ann]")
    assert (state(), team.ask("ann").status_code) == ((False, 2), 200)
    team.write()  # The file is right, but with no token nobody could be kept out.
    assert state() == (True, 2)


def test_a_revoked_key_is_said_to_be_the_proxys_only_if_it_is(team, upstream, proxy):
    upstream.answers({"error": {"message": "Your api key is invalid"}}, 401)
    team.write(user("ann")).start()
    assert error_of(team.ask("ann")) == (401, "The proxy's key for p/x was refused: Your api key is invalid")
    own = proxy().post("/v1/responses", json=WHOLE_ASK, headers={"authorization": "Bearer my-own"})
    assert error_of(own) == (401, "Your api key is invalid")


@pytest.mark.parametrize("message", ["Your input was flagged by moderation.", "Request blocked."])
def test_one_users_refused_prompt_moves_nobody_else(team, upstream, message):
    answer = upstream.script

    def script(handler):
        is_refused = handler.body["model"] == "x" and "BAD" in str(handler.body)
        handler.reply({"error": {"message": message}}, 403) if is_refused else answer(handler)

    upstream.script = script
    team.write(user("ann"))
    team.path.write_text(team.path.read_text().replace('"p/x"', '["p/x", "p/spare"]'))
    team.start()
    for words in "BAD", "BAD", "good":
        team.ask("ann", input=words)
    assert upstream.seen[-1].body["model"] == "x"
