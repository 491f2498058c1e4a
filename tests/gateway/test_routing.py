"""The order of targets, rests, and where a conversation stays."""

import json
from collections import Counter

import pytest

from streamfsm import Outcome
from streamfsm.core.failure import ApiError
from streamfsm.gateway.config import Config, one_provider
from streamfsm.gateway.peek import peek
from streamfsm.gateway.routing import CONVERSATION_SECONDS, MEMORY_BYTES, Router
from streamfsm.recovery import Tried
from tests.recovery.drive import URL, target

SERVED, FAILED = Outcome("completed"), Outcome("failed")


def refusal(status, message):
    return Outcome("failed", "refused", None, message, status)


def config(*names):
    return Config(models={"m": tuple(target(name[0], name[1:] or None) for name in names)})


def ask(words):
    return json.dumps({"model": "m", "input": words}).encode()


class Rig:
    def __init__(self, *names, memory=None):
        self.now = 1000.0
        self.router = Router(config(*names), memory, clock=lambda: self.now)

    def order(self, words="Hi"):
        body = ask(words) if isinstance(words, str) else words
        return [target.name + (target.key or "") for target in self.router.route(peek(body)).targets]

    def tell(self, name, blame=None, retry_after=None, words="Hi", seconds=0):
        outcome = FAILED if blame else SERVED
        tried = Tried(1, target(name[0], name[1:] or None), None, outcome, seconds, blame, retry_after)
        self.router.route(peek(ask(words))).learn(tried)

    def rest_of(self, name):
        began = self.now
        while self.order("A new one")[0] != name:
            self.now += 1
        return self.now - began


def test_conversations_spread_over_keys_and_a_resting_key_moves_only_its_own():
    rig = Rig("a1", "a2", "a3", "b")
    before = [rig.order(f"Task {number}") for number in range(300)]
    assert {order[-1] for order in before} == {"b"}
    assert min(Counter(order[0] for order in before).values()) > 70
    rig.tell("a2", "key")
    after = [rig.order(f"Task {number}") for number in range(300)]
    assert after == [[name for name in order if name != "a2"] for order in before]


def turns(words):
    """The first and a later request of one conversation, in each dialect."""
    user, system = {"role": "user", "content": words}, {"role": "system", "content": "Be brief."}
    marked = {"role": "user", "content": [{"type": "text", "text": words, "cache_control": {}}]}
    more = [{"role": "assistant", "content": "So?"}, {"role": "user", "content": "Go on."}]
    spoken = {"parts": [{"text": words}]}
    return [
        ({"messages": [system, user]}, {"messages": [system, user, *more]}),
        ({"messages": [marked]}, {"messages": [user, *more]}),
        ({"input": words}, {"input": [{"type": "item_reference"}, user, *more]}),
        ({"contents": [spoken]}, {"contents": [spoken, {"role": "model", "parts": [{"text": "So?"}]}]}),
        ({"prompt_cache_key": words, "input": "Hi"}, {"prompt_cache_key": words, "input": "Hi", "top_p": 1}),
        ({"metadata": {"user_id": words}, "messages": []}, {"metadata": {"user_id": words}}),
    ]


@pytest.mark.parametrize("form", range(len(turns(""))))
def test_every_turn_of_a_conversation_gets_the_same_key_from_any_router(form):
    one, other, keys = Rig("a1", "a2", "a3"), Rig("a1", "a2", "a3"), set()
    for number in range(20):
        first, later = ({"model": "m"} | body for body in turns(f"Task {number}")[form])
        assert one.order(json.dumps(first).encode()) == other.order(json.dumps(later).encode())
        keys.add(one.order(json.dumps(first).encode())[0])
    assert len(keys) == 3


def test_a_rest_grows_until_a_success_and_has_a_ceiling():
    rig, rests = Rig("a", "b"), []
    for _ in range(8):
        rig.tell("a", "provider")
        rests.append(rig.rest_of("a"))
    rig.tell("a")
    rig.tell("a", "provider")
    assert [*rests, rig.rest_of("a")] == [5, 10, 20, 40, 80, 160, 300, 300, 5]


@pytest.mark.parametrize(("asked", "rest"), [(0, 0), (42, 42), (1e9, 3600)])
def test_retry_after_sets_the_rest(asked, rest):
    rig = Rig("a", "b")
    rig.tell("a", "key", asked)
    assert rig.rest_of("a") == rest


def test_requests_that_were_under_way_together_are_one_failure_and_no_proof_of_health():
    rig = Rig("a", "b")
    for _ in range(50):
        rig.tell("a", "provider", seconds=1)
    rig.tell("a", seconds=30)
    assert rig.rest_of("a") == 5


def test_when_all_rest_the_first_to_wake_is_asked_alone():
    rig = Rig("a1", "a2")
    rig.tell("a1", "key", 60)
    rig.tell("a2", "key", 30)
    assert rig.order() == ["a2"]


@pytest.mark.parametrize("outcome", [refusal(403, "Forbidden"), refusal(429, "Request too large for m")])
def test_a_refusal_that_one_prompt_may_have_caused_cools_a_key_down_only_if_others_get_it_too(outcome):
    def refuse(words):
        rig.router.route(peek(ask(words))).learn(Tried(1, target("a"), 403, outcome, 0, "key"))
        return rig.order("A new one")

    rig = Rig("a", "b")
    assert [refuse("One") for _ in range(5)] == [["a", "b"]] * 5
    rig.tell("a")
    assert (refuse("Two"), refuse("Three")) == (["a", "b"], ["b"])


def test_a_conversation_that_moved_stays_until_it_falls_silent_and_workers_agree():
    memory = bytearray(MEMORY_BYTES)
    rig, worker = Rig("a", "b", memory=memory), Rig("a", "b", memory=memory)
    rig.tell("a", "provider")
    rig.tell("b")
    assert worker.order("Another") == ["b", "a"]
    worker.now += 60
    assert (worker.order(), worker.order("Another")) == (["b", "a"], ["a", "b"])
    worker.now += CONVERSATION_SECONDS
    assert worker.order() == ["a", "b"]


def test_a_conversation_leaves_on_its_own_failure_or_on_two_of_others():
    rig = Rig("a", "b")
    rig.tell("a", words="Mine")
    rig.tell("a")
    rig.tell("a", "provider")
    assert (rig.order(), rig.order("Mine")) == (["b", "a"], ["a", "b"])
    rig.tell("a", "provider")
    assert rig.order("Mine") == ["b", "a"]


def test_a_refused_request_teaches_nothing():
    rig = Rig("a", "b")
    rig.router.route(peek(ask("Hi"))).learn(Tried(1, target("b"), 400, FAILED, 0))
    assert rig.order() == ["a", "b"]


def test_rests_and_conversations_survive_a_reload():
    rig = Rig("a1", "b")
    rig.tell("a1", "key", 60)
    rig.tell("b")
    rig.router.config = config("c", "a1", "a2", "b")
    assert (rig.order(), rig.order("Another")) == (["b", "c", "a2"], ["c", "a2", "b"])


def test_a_flood_of_conversations_evicts_the_oldest_and_no_rest(monkeypatch):
    monkeypatch.setattr("streamfsm.gateway.routing.MEMORY_BYTES", 4096 * 32 + 16 * 32)
    rig = Rig("a", "b", "c")
    rig.tell("a", "key", 3000)
    for number in range(200):
        rig.now += 1
        rig.tell("c", words=f"Task {number}")
    assert (rig.order("Task 0"), rig.order("Task 199")) == (["b", "c"], ["c", "b"])


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b'{"model": "x\\n"}', 404, r"There is no model 'x\n'. The models are m."),
        (b'{"model": 3}', 404, "There is no model ''"),
        (b'{"model": "m"', 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b'{"metadata":' + b"[" * 100_000, 400, "nests"),
    ],
    ids=range(5),
)
def test_a_request_that_cannot_be_routed(body, status, said):
    with pytest.raises(ApiError) as caught:
        Rig("a", "b").order(body)
    assert (caught.value.status, said in caught.value.message) == (status, True)


@pytest.mark.parametrize(
    "body",
    [
        b'\xef\xbb\xbf{"model": "m"}',
        b'{"model": "m", "input": "\\ud83d"}',
        b'{"model": "m", "input": [{"content": "\\ud83d"}, 3, {"content": [null]}]}',
        b'{"model": "m", "messages": 3}',
    ],
)
def test_what_conversion_will_mend_or_explain_is_routed(body):
    assert Rig("a", "b").order(body) == ["a", "b"]


def test_a_model_named_in_the_url_wins():
    assert len(Rig("a", "b").router.route(peek(b'{"model": "other"}'), "m").targets) == 2


def test_one_provider_reads_no_body_and_only_it_gets_the_clients_key():
    router = Router(one_provider(URL, passes_key=True))
    assert not router.needs_peek
    assert [router.route(None, client_key=key).targets[0].key for key in ("k", None)] == ["k", None]
    assert [target.key for target in Rig("a").router.route(peek(ask("Hi")), client_key="k").targets] == [None]
