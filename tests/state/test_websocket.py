import json
import threading
from socket import create_connection

import pytest
from msgspec import Raw
from websockets.exceptions import InvalidStatus

from streamfsm import Limits
from streamfsm.state.gathering import Gatherer
from streamfsm.state.local import LocalChains
from tests.state.model import OVERFLOW, SUMMARY, TOOL, calls, says, spoken
from tests.state.proxy import served
from tests.state.support import RESULT, user, wait_until
from tests.state.validity import check_stream
from tests.support.streams import frame, text, thought

RULES = {"type": "message", "role": "developer", "content": "Be polite."}
TRIGGER = {"type": "compaction_trigger"}


@pytest.fixture
def gate():
    """Holds a model's answer up."""
    yield (gate := threading.Event())
    gate.set()


def test_a_warm_up_asks_no_model_and_its_input_begins_the_chain(proxy):
    tools = {"type": "additional_tools", "role": "developer", "tools": [TOOL]}
    with proxy.socket() as line:
        warm = line.ask([tools, RULES], generate=False, stream=True)
        assert (warm["status"], warm["output"], proxy.model.requests) == ("completed", [], [])
        proxy.model.will(calls())
        called = line.ask("Look.", warm)
        line.ask([RESULT], called)
        assert [role for role, _ in spoken(proxy.model.last)] == ["system", "user", "assistant", "tool"]
        assert proxy.model.last["tools"][0]["function"]["name"] == "look"
        # What follows a warm-up is a resent history.
        assert line.ask([user("Look."), RESULT], line.ask([], generate=False))["status"] == "completed"


def test_stored_and_unstored_responses_continue_each_other(proxy):
    over_http = proxy.post(input="One.").json()
    with proxy.socket() as line:
        unstored = line.ask("Two.", over_http)
        stored = line.ask("Four.", line.ask("Three.", unstored), store=True)
    assert proxy.request("GET", f"/responses/{unstored['id']}").status_code == 404
    assert proxy.post(input="Five.", previous_response_id=stored["id"]).status_code == 200
    assert [words for _, words in spoken(proxy.model.last)][::2] == [
        "One.",
        "Two.",
        "Three.",
        "Four.",
        "Five.",
    ]


def test_a_trigger_alone_compacts_the_chain(proxy):
    with proxy.socket() as line:
        (item,) = line.ask([TRIGGER], line.ask([RULES, user("One.")]))["output"]
        assert "Answer 1." in json.dumps(proxy.model.last)
        line.ask([RULES, user("One."), item])
    assert SUMMARY in json.dumps(proxy.model.last)


def test_lanes_run_side_by_side_and_each_in_order(proxy, gate):
    proxy.model.will([text("Slow"), gate, *says(".")])
    with proxy.socket() as line:
        line.send(input="First.", stream_id="slow")
        slow = line.until("response.output_text.delta")
        line.send(input="Second.", stream_id="slow")
        line.send(input="Other.", stream_id="quick")
        quick = line.until()
        assert {event["stream_id"] for event in quick} == {"quick"}
        assert len(proxy.model.requests) == 2
        gate.set()
        assert check_stream(slow + line.until())["output"][0]["content"][0]["text"] == "Slow."
        assert {event["stream_id"] for event in line.until()} == {"slow"}
        assert line.ask("Fork.", check_stream(quick), stream_id="third")["status"] == "completed"
        assert line.ask("Fork.", {"id": "resp_missing"}, stream_id="third")["stream_id"] == "third"


def test_an_interrupt_keeps_what_was_closed_and_no_more(proxy, gate):
    proxy.model.will([thought("A whole thought."), text("Half a sen"), gate, *calls()])
    with proxy.socket() as line:
        line.send(input="One.", tools=[TOOL])
        events = line.until("response.output_text.delta")
        line.send("response.interrupt", response_id="resp_other")
        line.send("response.interrupt", response_id=events[0]["response"]["id"], mode="discard_partial_items")
        events += line.until()
        ended = events[-1]["response"]
        assert (ended["status"], ended["incomplete_details"]) == ("incomplete", {"reason": "interrupted"})
        assert [item["type"] for item in ended["output"]] == ["reasoning"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        line.send("response.interrupt", response_id=ended["id"])  # too late, so it gets no answer
        assert line.ask("Two.", ended)["status"] == "completed"
    assert "One." in json.dumps(proxy.model.last) and "Half" not in json.dumps(proxy.model.last)


def test_a_summary_is_kept_alive_and_can_be_interrupted(gate):
    with served(keepalive=0.02) as proxy, proxy.socket() as line:
        proxy.model.will([text("Half"), gate])
        line.send(input=[user("One."), TRIGGER])
        events = line.until("response.in_progress") + line.until("response.in_progress")
        line.send("response.interrupt", response_id=events[0]["response"]["id"])
        ended = check_stream(events + line.until())
        assert (ended["status"], ended["output"]) == ("incomplete", [])


def test_a_client_that_leaves_ends_its_requests(proxy, gate):
    proxy.model.will([text("Half"), gate])
    proxy.receipts.clear()
    with proxy.socket() as line:
        line.send(input="One.")
        line.send(input="Never asked.")
        line.until("response.output_text.delta")
    wait_until(lambda: "disconnected" in [receipt.outcome for receipt in proxy.receipts])
    assert len(proxy.model.requests) == 1


def test_errors_have_a_status_and_leave_the_socket_usable(proxy):
    with proxy.socket() as line:
        for message in "{", "[]", b"\xff", "{}", '{"type":"response.cancel"}', '{"type":"response.create"}':
            line.connection.send(message)
            assert line.next()["status"] == 400
        assert line.ask("One.", background=True)["error"]["param"] == "background"
        assert line.ask([{"id": "msg_missing"}])["status"] == 404
        proxy.model.will(OVERFLOW, (429, {"error": "Slow down."}, {"retry-after": "7"}))
        assert line.ask("One.")["error"]["code"] == "context_length_exceeded"
        limited = line.ask("One.")
        assert (limited["status"], limited["headers"]["retry-after"]) == (429, "7")
        first = line.ask("One.")
        proxy.model.will([text("Half"), frame({"error": {"message": "It broke."}})])
        failed = line.ask("Two.", first)
        assert failed["status"] == "failed"
        for parent in first, failed:
            assert line.ask("Two.", parent)["error"]["code"] == "previous_response_not_found"


def test_steering_is_refused_with_its_input_and_the_response_goes_on(proxy, gate):
    proxy.model.will([text("Slow"), gate, *says(".")])
    with proxy.socket() as line:
        line.send(input="One.")
        target = line.until("response.output_text.delta")[0]["response"]["id"]
        for fields, code in (
            ({"previous_response_id": target}, "steering_not_supported"),
            ({"previous_response_id": target, "model": "m"}, "invalid_input"),
            ({"previous_response_id": "resp_missing"}, "response_not_found"),
        ):
            line.send("response.steer", input="Left!", **fields)
            refusal = line.until("response.steer.failed")[-1]
            assert (refusal["error"]["code"], refusal["steer"]["input"]) == (code, "Left!")
        gate.set()
        assert line.until()[-1]["type"] == "response.completed"


def test_a_cut_answer_is_healed_on_the_socket_too():
    with served() as proxy, proxy.socket() as line:
        proxy.model.will([text("The first half")], says("The first half and the second."))
        healed = line.ask("One.")
        line.ask("Two.", healed)
        assert spoken(proxy.model.last)[1] == ("assistant", "The first half and the second.")


def test_the_guards_and_limits_apply(gate):
    settings = {"token": "the-token", "limits": Limits(max_request_bytes=1000), "store": "none"}
    with served(**settings) as proxy:
        for options, status in ({}, 401), ({"key": "the-token", "origin": "http://page.test"}, 403):
            with pytest.raises(InvalidStatus) as raised, proxy.socket(**options):
                pass
            assert raised.value.response.status_code == status
        with proxy.socket("the-token") as line:
            assert line.ask("x" * 600, line.ask("x" * 600))["status"] == 413
            proxy.model.will([text("Slow"), gate])
            for _ in range(3):
                line.send(input="x" * 600)
            assert line.until()[-1]["status"] == 429
            line.send(input="x" * 1001)
            assert line.until()[-1]["status"] == 413


def test_a_proxy_that_holds_a_key_checks_the_socket_s_host():
    with served(key="provider-key") as proxy:
        address = ("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        proxy.url = "http://page.test"
        with pytest.raises(InvalidStatus, match="403"), proxy.socket(sock=create_connection(address)):
            pass


def test_a_socket_remembers_a_bounded_number_of_responses_and_bytes():
    chains = LocalChains(max_bytes=1000)
    for n in range(300):
        chains.keep(f"r{n}", chains.find(f"r{n - 1}"), [Raw(b"[1]")], False)
    assert (chains.find("r43"), len(chains.find("r44").history(Gatherer(1 << 20)).arrays)) == (None, 45)
    chains.keep("new", None, [Raw(b"[%b]" % (b"1" * 200))], False)
    assert chains.find("r299") is None and chains.find("new")
