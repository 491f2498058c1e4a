"""Bodies that are kept for a retry share the body budget."""

import pytest

from streamfsm import Limits
from streamfsm.core.failure import ApiError
from streamfsm.gateway.budget import BodyBudget
from tests.support.rig import ASK, HEL, HELLO, ending


def test_kept_bodies_take_half_and_give_way_to_a_request_that_is_being_read():
    budget, dropped = BodyBudget(100), []
    kept = [budget.keep(owner, 20, lambda owner=owner: dropped.append(owner)) for owner in "abc"]
    assert (kept, budget.reserve("new", 0, 60), dropped) == ([True, True, False], True, [])
    assert (budget.reserve("new", 0, 70), dropped) == (True, ["a"])
    assert (budget.reserve("new", 0, 101), budget.free_bytes) == (False, 80)


def test_idle_sockets_chains_take_half_and_go_after_the_bodies():
    budget, dropped = BodyBudget(100), []
    for owner in "abac":
        budget.remember(owner, 20, lambda owner=owner: dropped.append(owner))
    assert budget.keep("body", 30, lambda: dropped.append("body")) and dropped == ["b"]
    assert budget.reserve("new", 70) and dropped == ["b", "body", "a"]


def test_a_job_reserves_until_it_ends():
    budget = BodyBudget(100)
    with pytest.raises(ApiError, match="too many large"), budget.for_job() as reserve:
        reserve(60)
        assert not budget.reserve("other", 50)
        reserve(60)
    assert budget.free_bytes == 100


def test_a_body_that_cannot_be_kept_gets_one_attempt(upstream, proxy):
    client = proxy(body_budget=4000, limits=Limits(max_request_bytes=4000))
    for size, last in (1000, "completed"), (3000, "incomplete"), (1000, "completed"), (1000, "completed"):
        upstream.seen.clear()
        upstream.in_turn([HEL], [HELLO])
        assert ending(client.post("/v1/responses", json=ASK | {"input": "x" * size}).content)[0].endswith(
            last
        )
