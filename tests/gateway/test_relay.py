"""A relay's commands, with no I/O."""

import json

from streamfsm import Gateway
from streamfsm.core.failure import SHUTTING_DOWN
from streamfsm.gateway import Done, Head, Post, Release, Run
from streamfsm.store import open_store
from tests.support.rig import ASK, HEL, HELLO, ending


def opened(gateway, **fields):
    relay = gateway.open("POST", "/v1/responses", {}, json.dumps(ASK | fields).encode())
    assert kinds(relay) == [Post]
    relay.commands.clear()
    return relay


def kinds(relay):
    return list(map(type, relay.commands))


def frames(relay):
    return b"".join(command for command in relay.commands if isinstance(command, bytes))


def test_done_comes_once_and_later_events_are_ignored():
    relay = opened(Gateway())
    relay.head(200, {})
    relay.feed(HELLO)
    for event in (
        relay.end,
        relay.stop,
        lambda: relay.tick(1e9),
        lambda: relay.feed(HEL),
        lambda: relay.done(1),
    ):
        event()
    assert [kind for kind in kinds(relay) if kind is not bytes] == [Head, Release, Done]


def test_a_slow_client_is_not_the_upstreams_silence():
    relay = opened(Gateway(idle_timeout=10))
    relay.head(200, {})
    for now in range(0, 100, 5):
        relay.tick(now, client_blocked=True)
    assert kinds(relay) == [Head]
    relay.tick(106)
    assert ending(frames(relay)) == ("response.failed", "The upstream sent nothing for 10 seconds.")


def test_a_shutdown_waits_for_a_save_so_that_the_client_and_the_store_agree(tmp_path):
    store = open_store(str(tmp_path / "store.db"))
    relay = opened(Gateway(store=store), store=True)
    relay.head(200, {})
    relay.feed(HELLO)
    save = relay.commands.pop()
    assert isinstance(save, Run) and b"response.completed" not in frames(relay)
    relay.stop(SHUTTING_DOWN)
    relay.done(save.job())
    assert ending(frames(relay)) == ("response.completed", None)
    store.close()
