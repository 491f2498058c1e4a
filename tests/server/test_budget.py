"""Bodies that are kept for a retry share the body budget."""

from streamfsm import Limits
from streamfsm.gateway.budget import BodyBudget
from tests.support.rig import ASK, HEL, HELLO, ending


def test_kept_bodies_take_half_and_give_way_to_a_request_that_is_being_read():
    budget, dropped = BodyBudget(100), []
    kept = [budget.keep(owner, 20, lambda owner=owner: dropped.append(owner)) for owner in "abc"]
    assert (kept, budget.reserve("new", 0, 60), dropped) == ([True, True, False], True, [])
    assert (budget.reserve("new", 0, 70), dropped) == (True, ["a"])
    assert (budget.reserve("new", 0, 101), budget.free_bytes) == (False, 80)


def test_a_body_that_cannot_be_kept_gets_one_attempt(upstream, proxy):
    client = proxy(body_budget=4000, limits=Limits(max_request_bytes=4000))
    for size, last in (1000, "completed"), (3000, "incomplete"), (1000, "completed"), (1000, "completed"):
        upstream.seen.clear()
        upstream.in_turn([HEL], [HELLO])
        assert ending(client.post("/v1/responses", json=ASK | {"input": "x" * size}).content)[0].endswith(
            last
        )
