"""The sixteen cases of the Open Responses compliance suite other than steering, on inputs of our own."""

import json

import pytest

from tests.state.model import SUMMARY, TOOL, calls, spoken
from tests.state.support import RESULT, user
from tests.state.validity import check_compacted, check_response, check_stream

PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}
ASSISTANT = {"type": "message", "role": "assistant", "content": "Earl Grey it is."}
TALK = [user("I drink Earl Grey."), ASSISTANT]


@pytest.mark.parametrize(
    ("items", "passed_on"),
    [
        pytest.param([user("Hello.")], "Hello.", id="basic"),
        pytest.param([user("Hi.") | {"role": "system"}, user("Hello.")], '"system"', id="system-prompt"),
        pytest.param([user([{"type": "input_text", "text": "See."}, PICTURE])], "iVBOR", id="image-input"),
        pytest.param([*TALK, user("What do I drink?")], "Earl Grey it is.", id="multi-turn"),
        pytest.param(
            [
                TALK[0],
                *(ASSISTANT | {"phase": phase} for phase in ("commentary", "final_answer")),
                user("So?"),
            ],
            "Earl Grey it is.",
            id="assistant-phase",
        ),
    ],
)
def test_a_whole_response(proxy, items, passed_on):
    response = check_response(proxy.post(input=items).json())
    assert (response["status"], response["output"][0]["content"][0]["text"]) == ("completed", "Answer 1.")
    assert passed_on in json.dumps(proxy.model.last)


def test_streaming(proxy):
    assert check_stream(proxy.post(input="Hello.", stream=True).content)["status"] == "completed"


def test_tool_calling(proxy):
    proxy.model.will(calls())
    assert check_response(proxy.post(input="Look.", tools=[TOOL]).json())["output"][-1]["name"] == "look"


def test_compaction(proxy):
    compacted = check_compacted(proxy.post("/responses/compact", input=TALK, prompt_cache_key="k").json())
    assert [item["type"] for item in compacted["output"]] == ["message", "compaction"]


def test_compaction_needs_a_model(proxy):
    refused = proxy.request("POST", "/responses/compact", json={"input": TALK})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "model")


def test_socket_response(proxy):
    with proxy.socket() as line:
        assert line.ask("Hello.")["status"] == "completed"


def test_socket_sequential_responses(proxy):
    with proxy.socket() as line:
        assert [line.ask(words)["status"] for words in ("One.", "Two.")] == ["completed"] * 2
    assert spoken(proxy.model.last) == [("user", "Two.")]


def test_socket_continuation(proxy):
    with proxy.socket() as line:
        first = line.ask("One.")
        assert line.ask("Two.", first)["previous_response_id"] == first["id"]
    assert spoken(proxy.model.last) == [("user", "One."), ("assistant", "Answer 1."), ("user", "Two.")]


def test_socket_reconnect_and_recover(proxy):
    with proxy.socket() as line:
        first = line.ask("One.")
    with proxy.socket() as line:
        assert line.ask("Two.", first)["error"]["code"] == "previous_response_not_found"
        assert line.ask("One. Two.")["status"] == "completed"


def test_socket_missing_previous_response(proxy):
    with proxy.socket() as line:
        refused = line.ask("Two.", {"id": "resp_missing"})
    assert (refused["status"], refused["error"]["code"]) == (400, "previous_response_not_found")


def test_socket_failed_continuation_evicts_its_parent(proxy):
    with proxy.socket() as line:
        first = line.ask("One.")
        assert "No tool call found" in line.ask([RESULT], first)["error"]["message"]
        assert line.ask("Two.", first)["error"]["code"] == "previous_response_not_found"


def test_socket_new_chain_from_a_compaction(proxy):
    compacted = check_compacted(proxy.post("/responses/compact", input=TALK).json())
    with proxy.socket() as line:
        assert line.ask([*compacted["output"], user("And now?")], tools=[])["status"] == "completed"
    assert SUMMARY in json.dumps(proxy.model.last)
