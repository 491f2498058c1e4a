"""Reasoning, opaque state and a dialect's own items, on their way back upstream."""

import json

import pytest

from streamfsm import convert_request
from streamfsm.core.provider_state import ProviderState, encode_blob
from tests.request.support import DIALECTS, call, codes, function, minimal, output, responses, say, strings

SECRET = "c2VjcmV0"
STATES = {
    "chat": {"reasoning_details": [{"type": "reasoning.encrypted", "data": SECRET}]},
    "responses": {"id": "rs_1", "encrypted_content": SECRET},
    "anthropic": {"signature": SECRET},
    "gemini": {"signature": SECRET},
}


def reasoning(text, blob=None):
    return {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": text}],
        "encrypted_content": blob,
    }


def signed(text, dialect="anthropic"):
    return reasoning(text, encode_blob([ProviderState(dialect, STATES[dialect])]))


def returning(client, blob):
    """A history whose assistant turn has the blob where this client keeps it."""
    detail = {"type": "reasoning.encrypted", "format": "streamfsm", "data": blob}
    thinking = {"type": "thinking", "thinking": "t", "signature": blob, "more": "m" * 500}
    if client == "gemini":
        turns = [
            ("user", {"text": "a"}),
            ("model", {"text": "b", "thoughtSignature": blob}),
            ("user", {"text": "c"}),
        ]
        return minimal(client, contents=[{"role": role, "parts": [part]} for role, part in turns])
    if client == "responses":
        return responses(
            say("user", "a"), reasoning("t" * 500, blob), say("assistant", "b"), say("user", "c")
        )
    turn = say("assistant", [thinking, {"type": "text", "text": "b"}])
    if client == "chat":
        turn = say("assistant", "b") | {"reasoning_details": [detail]}
    return minimal(client, messages=[say("user", "a"), turn, say("user", "c")])


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("upstream", DIALECTS)
def test_state_goes_only_to_its_issuer(client, upstream):
    for issuer, asked, is_sent in (("a", "a", True), ("", "b", True), ("a", "b", False), ("a", "", False)):
        blob = encode_blob([ProviderState(upstream, STATES[upstream], issuer=issuer)])
        exchange = convert_request(returning(client, blob), client, upstream, "openrouter", issuer=asked)
        sent = strings(exchange.body)
        assert (SECRET in sent) == is_sent != ("foreign_state" in codes(exchange)) and blob not in sent


@pytest.mark.parametrize("dialect", DIALECTS)
def test_many_states_do_not_multiply_a_request(dialect):
    body = returning(dialect, encode_blob([ProviderState(dialect, STATES[dialect])] * 300))
    assert len(json.dumps(convert_request(body, dialect, dialect).body)) < 2 * len(json.dumps(body))


@pytest.mark.parametrize("upstream", ["anthropic", "responses"])
def test_a_signed_turn_keeps_its_order(upstream):
    turn = [
        say("assistant", "<1>"),
        signed("<2>", upstream),
        call("3", "three"),
        signed("<4>", upstream),
        call("5", "five"),
    ]
    sent = strings(
        convert_request(responses(say("user", "a"), *turn, output("3"), output("5")), upstream=upstream).body
    )
    places = [sent.index(word) for word in ("<1>", "<2>", "three", "<4>", "five")]
    assert places == sorted(places)


def thinking_sent(*items, model="claude-sonnet-5-5"):
    body = responses(say("user", "a"), *items, model=model, tools=[function("f")])
    messages = convert_request(body, upstream="anthropic").body["messages"]
    return [
        block["thinking"] for turn in messages for block in turn["content"] if block["type"] == "thinking"
    ]


def test_thinking_signed_before_the_tools_grew_is_left_out():
    def history(name):
        more = {"type": "additional_tools", "tools": [function(name)]}
        return signed("old"), call("1"), output("1"), more, signed("new"), call("2"), output("2")

    assert thinking_sent(*history("g")) == ["new"]
    assert (
        thinking_sent(*history("f"))
        == thinking_sent(*history("g"), model="claude-sonnet-4-5")
        == ["old", "new"]
    )


def test_the_same_when_claude_code_loads_a_tool():
    blob = encode_blob([ProviderState("chat", STATES["chat"])])
    use = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
    found = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "tool_reference", "tool_name": "g"}],
    }
    turns = [
        say("user", "a"),
        say("assistant", [{"type": "thinking", "signature": blob}, use]),
        say("user", [found]),
    ]
    body = minimal("anthropic", ["find", "g"], messages=turns)
    for model, is_sent in (("anthropic/claude-opus-5.5", False), ("m", True)):
        assert (
            SECRET in strings(convert_request(body, "anthropic", "chat", "openrouter", model).body)
        ) == is_sent


@pytest.mark.parametrize(
    ("profile", "texts"), [("deepseek-anthropic", ["why", ""]), ("kimi", ["why"]), ("default", [])]
)
def test_unsigned_thinking_goes_to_those_who_need_it(profile, texts):
    body = responses(say("user", "a"), reasoning("why"), call("1"), output("1"), call("2"), output("2"))
    messages = convert_request(body, upstream="anthropic", profile=profile).body["messages"]
    assert [
        block["thinking"] for turn in messages for block in turn["content"] if "thinking" in block
    ] == texts


@pytest.mark.parametrize("blob", [None, "gAAAA", encode_blob([ProviderState()])])
def test_openai_gets_no_other_provider_s_reasoning_text(blob):
    item = reasoning("s", blob) | {"content": [{"type": "reasoning_text", "text": "raw"}]}
    body = responses(say("user", "a"), item, say("assistant", "b"), say("user", "c"))
    strict, other = (
        convert_request(body, upstream="responses", profile=name) for name in ("azure", "default")
    )
    assert "raw" not in strings(strict.body) and codes(strict) == ["reasoning_dropped"]
    assert ("gAAAA" in strings(strict.body)) == (blob == "gAAAA")
    assert other.body["input"][1] == item | {"encrypted_content": blob if blob == "gAAAA" else None}


def test_an_open_model_s_responses_route_gets_reasoning_as_text():
    turn = say("assistant", "b") | {"reasoning_content": "why"}
    body = minimal("chat", messages=[say("user", "a"), turn, say("user", "c")])
    item = convert_request(body, "chat", "responses", "llama-cpp").body["input"][1]
    assert item["content"] == [{"type": "reasoning_text", "text": "why"}]


@pytest.mark.parametrize("wrap", [str, lambda text: [{"type": "output_text", "text": text}]])
def test_reasoning_that_pydantic_ai_returns_in_tags(wrap):
    def turn(text):
        body = responses(
            say("user", "a"), say("assistant", wrap(text)) | {"type": "message"}, call("1"), output("1")
        )
        message = convert_request(body, profile="deepseek").body["messages"][1]
        return message["reasoning_content"], message["content"]

    assert turn("<think>\n\nwhy\n</think>") == ("\nwhy", None)
    assert turn(mixed := "<think>\na\n</think> and <think>\nb\n</think>") == ("", mixed)


def test_the_same_from_its_anthropic_model():
    blocks = [{"type": "text", "text": text} for text in ("<thinking>\nwhy\n</thinking>", "b")]
    body = minimal("anthropic", messages=[say("user", "a"), say("assistant", blocks), say("user", "c")])
    message = convert_request(body, "anthropic", profile="deepseek").body["messages"][1]
    assert (message["reasoning_content"], message["content"]) == ("why", "b")


def test_a_client_that_returns_only_encrypted_reasoning_is_given_some():
    exchange = convert_request(responses(store=False), profile="deepseek")
    answer = {"choices": [{"message": {"reasoning_content": "why", "content": "b"}, "finish_reason": "stop"}]}
    items = exchange.convert_answer(answer).body["output"]
    assert items[0]["encrypted_content"]
    again = convert_request(responses(say("user", "a"), *items, say("user", "c")), profile="deepseek")
    assert (again.body["messages"][1]["reasoning_content"], again.notes) == ("why", [])
    assert not convert_request(responses(store=False)).context.wants_reasoning


@pytest.mark.parametrize(
    ("made", "answer"),
    [
        ({"type": "apply_patch_call", "call_id": "c", "operation": {"type": "delete_file", "path": "a"}},
         {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"}),
        ({"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
         {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a"}]}),
        ({"type": "mcp_approval_request", "id": "m", "name": "f"},
         {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True}),
    ],
)  # fmt: skip
def test_responses_own_items_go_back_whole_and_in_place(made, answer):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    items = [reasoning("r", "gAAAA1"), search, reasoning("s", "gAAAA2"), made, answer]
    for history in (items, items[2:]):
        exchange = convert_request(responses(say("user", "a"), *history), upstream="responses")
        assert (exchange.body["input"][1:], exchange.notes) == (history, [])


def test_anthropic_s_own_blocks_go_back_whole_and_in_place():
    blocks = [
        {"type": "thinking", "thinking": "t", "signature": "s"},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_fetch", "input": {"url": "u"}},
        {
            "type": "web_fetch_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": {"type": "web_fetch_result"},
        },
        {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "b", "citations": [{"type": "char_location"}]},
        {"type": "server_tool_use", "id": "srvtoolu_2", "name": "web_fetch", "input": {}},
    ]
    paused = [say("user", [{"type": "text", "text": "a"}]), say("assistant", blocks)]
    body = minimal("anthropic", messages=paused, container="c1")
    exchange = convert_request(body, "anthropic", "anthropic")
    assert (exchange.body, exchange.notes) == (body, [])
