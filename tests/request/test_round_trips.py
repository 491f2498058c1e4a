"""Two turns: a request, its answer, the client's echo of that, and the second request."""

import json

import jsonschema
import pytest
from openai.types.responses import Response

from streamfsm import Profile, convert_request, parse_events
from streamfsm.core.provider_state import ProviderState, encode_blob
from tests.request.choice_table import MODES, TOOLS
from tests.request.strict_chat import check_chat_request
from tests.request.support import (
    CORPUS,
    DIALECTS,
    call,
    captured,
    codes,
    function,
    minimal,
    needs_corpus,
    nodes,
    output,
    responses,
    say,
)
from tests.support.streams import chunk

PATCH = '*** Begin Patch\n+print("é")\n*** End Patch'


TOOL_FORMS = [
    function("run"),
    {"type": "custom", "name": "patch"},
    {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
    {"type": "namespace", "name": "mcp__db", "description": "A database.", "tools": [function("x" * 70)]},
    {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "eval"}]},
]


def streamed_call(name, arguments):
    """Reasoning, text and one call, always with the same id."""
    yield chunk({"reasoning_content": "Hm."}) + chunk({"content": "Calling."})
    yield chunk({"tool_calls": [{"index": 0, "id": "call_0", "function": {"name": name}}]})
    for start in range(0, len(arguments), 3):
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": arguments[start : start + 3]}}]})
    yield chunk({}, "tool_calls")


def take_turn(body, suffix, arguments):
    """Codex's side of a turn in which the model calls the tool whose upstream name has `suffix`."""
    exchange = convert_request(body)
    check_chat_request(exchange.body)
    (name,) = [
        tool["function"]["name"] for tool in exchange.body["tools"] if suffix(tool["function"]["name"])
    ]
    translator = exchange.translator()
    events = parse_events(
        b"".join([*map(translator.feed, streamed_call(name, json.dumps(arguments))), translator.close()])
    )
    assert events[-1].type == "response.completed"
    body["input"] += [event.data["item"] for event in events if event.type == "response.output_item.done"]
    return name, events, body["input"][-1]


@pytest.mark.parametrize(
    ("start", "arguments", "expected"),
    [
        ("run", {"x": "ls"}, {"type": "function_call", "name": "run"}),
        ("mcp__db__x", {}, {"type": "function_call", "name": "x" * 70, "namespace": "mcp__db"}),
        ("patch", {"input": PATCH}, {"type": "custom_tool_call", "input": PATCH}),
        ("eval", {"input": "f(1)"}, {"type": "custom_tool_call", "name": "eval", "input": "f(1)"}),
    ],
)
def test_each_tool_form_there_and_back(start, arguments, expected):
    body = responses(tools=TOOL_FORMS)
    first = convert_request(body).body["messages"]
    name, events, made = take_turn(body, lambda name: name.startswith(start), arguments)
    assert made.items() >= expected.items()
    assert any(node == made["name"] for _, node in nodes(body.get("tools") or body["input"][0]))
    if "input" in expected:
        deltas = [
            event.data["delta"] for event in events if event.type == "response.custom_tool_call_input.delta"
        ]
        assert "".join(deltas) == expected["input"]

    body["input"].append({"type": made["type"] + "_output", "call_id": made["call_id"], "output": "done"})
    second = convert_request(body).body
    check_chat_request(second)
    *before, asked, answered = second["messages"]
    function = asked["tool_calls"][0]["function"]
    assert (before, function["name"], json.loads(function["arguments"])) == (first, name, arguments)
    assert answered == {"role": "tool", "tool_call_id": made["call_id"], "content": "done"}


def test_tool_search_loads_tools_that_can_then_be_called():
    body = responses(tools=TOOL_FORMS)
    group = {"type": "namespace", "name": "mcp__tiny", "tools": [function("echo", defer_loading=True)]}
    found = {"type": "tool_search_output", "execution": "client", "tools": [group]}
    _, _, search = take_turn(body, "tool_search".__eq__, {"query": "echo"})
    assert (
        search.items()
        >= {"type": "tool_search_call", "execution": "client", "arguments": {"query": "echo"}}.items()
    )
    body["input"].append(found | {"call_id": search["call_id"]})
    _, _, made = take_turn(body, "mcp__tiny__echo".__eq__, {"text": "x"})
    assert (made["namespace"], made["name"]) == ("mcp__tiny", "echo")
    assert made["call_id"] != search["call_id"]  # though the upstream gives the same id both times


def test_a_grammar_is_shown_to_the_model():
    tool = {
        "type": "custom",
        "name": "c",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    description = convert_request(responses(tools=[tool])).body["tools"][0]["function"]["description"]
    assert description.endswith("lark grammar:\nstart: X")


def second_request(client, upstream, profile, answer):
    """The request after an answer, or a recording's, once the client has echoed it and run its calls."""
    body = minimal(client)
    translator = convert_request(body, client, upstream, profile).translator()
    if isinstance(answer, str):
        translator.feed((CORPUS / "recordings" / upstream / f"{answer}.sse").read_bytes())
    else:
        translator.feed_response(answer)
    translator.close()
    answer = translator.response()
    if client == "responses":
        body["input"] += answer["output"] + [
            output(item["call_id"]) for item in answer["output"] if "call_id" in item
        ]
    elif client == "chat":
        message = answer["choices"][0]["message"]
        body["messages"] += [message] + [
            say("tool", "ok") | {"tool_call_id": made["id"]} for made in message.get("tool_calls", ())
        ]
    elif client == "anthropic":
        results = [
            {"type": "tool_result", "tool_use_id": block["id"]}
            for block in answer["content"]
            if "id" in block
        ]
        body["messages"] += [say("assistant", answer["content"]), say("user", results or "next")]
    else:  # as Gemini CLI does, without the thoughts
        parts = [part for part in answer["candidates"][0]["content"]["parts"] if not part.get("thought")]
        results = [
            {"functionResponse": {"name": part["functionCall"]["name"]}}
            for part in parts
            if "functionCall" in part
        ]
        body["contents"] += [{"role": "model", "parts": parts}, {"parts": results or [{"text": "next"}]}]
    return convert_request(body, client, upstream, profile)


def recorded(upstream, recording):
    lines = (CORPUS / "recordings" / upstream / f"{recording}.sse").read_text().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:") and "[DONE]" not in line]


def values(tree, key):
    return [node for path, node in nodes(tree) if path.endswith(f".{key}") and isinstance(node, str) and node]


THINKING = [
    {"type": "thinking", "thinking": "Hm.", "signature": "S1"},
    {"type": "redacted_thinking", "data": "S2"},
]
USE = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
PARTS = [
    {"functionCall": {"name": "f"}, "thoughtSignature": "S1"},
    {"functionCall": {"name": "g"}, "thoughtSignature": "S2"},
]
ITEMS = [{"type": "reasoning", "summary": [], "encrypted_content": blob} for blob in ("S1", "S2")]
MESSAGE = {
    "reasoning_details": [{"type": "reasoning.encrypted", "data": "S1"}],
    "tool_calls": [{"id": "t", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"s": "S2"}}],
}
SIGNED = {
    "anthropic": {"type": "message", "content": [*THINKING, USE], "stop_reason": "tool_use"},
    "gemini": {"candidates": [{"content": {"parts": PARTS}, "finishReason": "STOP"}]},
    "responses": {"object": "response", "status": "completed", "output": [*ITEMS, call("t")]},
    "chat": {"choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}]},
}


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("upstream", DIALECTS)
def test_state_goes_back_to_its_place_through_any_client(client, upstream):
    profile = Profile(state_fields=("reasoning_details", "extra_content"))
    body = second_request(client, upstream, profile, SIGNED[upstream]).body
    assert [path for path, node in nodes(body) if node in ("S1", "S2")] == {
        "anthropic": ["messages[1].content[0].signature", "messages[1].content[1].data"],
        "gemini": ["contents[1].parts[0].thoughtSignature", "contents[1].parts[1].thoughtSignature"],
        "responses": ["input[1].encrypted_content", "input[2].encrypted_content"],
        "chat": ["messages[1].reasoning_details[0].data", "messages[1].tool_calls[0].extra_content.s"],
    }[upstream]


@needs_corpus
@pytest.mark.parametrize("client", DIALECTS)
class TestStateGoesBackThroughAnyClient:
    def test_anthropic_thinking(self, client):
        events = recorded("anthropic", "anthropic--text-thinking-tool")
        exchange = second_request(client, "anthropic", "default", "anthropic--text-thinking-tool")
        assert exchange.body["messages"][1]["content"][0] == {
            "type": "thinking",
            "thinking": "".join(values(events, "thinking")),
            "signature": "".join(values(events, "signature")),
        }

    def test_anthropic_redacted_thinking(self, client):
        events = recorded("anthropic", "anthropic--redacted-thinking-text")
        exchange = second_request(client, "anthropic", "default", "anthropic--redacted-thinking-text")
        assert values(exchange.body, "data") == values(events, "data") != []

    @pytest.mark.parametrize(
        "name",
        ["gemini--tool-parallel-signature", "gemini--tool-text-thought-signature", "gemini--text-signature"],
    )
    def test_gemini_signatures(self, client, name):
        exchange = second_request(client, "gemini", "default", name)

        def signed(tree):
            parts = [node for _, node in nodes(tree) if isinstance(node, dict) and "thoughtSignature" in node]
            return [(part["thoughtSignature"], part.get("functionCall", {}).get("name")) for part in parts]

        assert signed(exchange.body) == signed(recorded("gemini", name)) != []

    def test_encrypted_reasoning(self, client):
        events = recorded("responses", "bedrock-mantle--tool-encrypted")
        done = [event for event in events if event["type"] == "response.output_item.done"]
        exchange = second_request(client, "responses", "default", "bedrock-mantle--tool-encrypted")
        assert values(exchange.body, "encrypted_content") == values(done, "encrypted_content") != []
        assert exchange.body["input"][1]["type"] == "reasoning"

    def test_reasoning_details(self, client):
        name = "openrouter--reasoning-details-tool-long"
        details = second_request(client, "chat", "openrouter", name).body["messages"][1]["reasoning_details"]
        for key in ("text", "summary", "signature", "data"):
            assert "".join(values(details, key)) == "".join(values(recorded("chat", name), key))
        assert "reasoning_details" not in second_request(client, "chat", "groq", name).body["messages"][1]

    def test_reasoning_content(self, client):
        name = "deepseek--reasoning-text-tool-long"
        message = second_request(client, "chat", "deepseek", name).body["messages"][1]
        assert message["reasoning_content"] == "".join(values(recorded("chat", name), "reasoning_content"))
        refusing = second_request(client, "chat", "groq", name)
        check_chat_request(refusing.body)
        assert codes(refusing) == ["reasoning_dropped"]


@pytest.mark.parametrize(
    "blob", ["gAAAA-from-openai", "c2ZzbTI6W10=", encode_blob([ProviderState("gemini", {"signature": "s"})])]
)
def test_state_of_another_vendor_or_version_is_ignored_with_a_note(blob):
    thought = {"type": "reasoning", "summary": [], "encrypted_content": blob}
    exchange = convert_request(
        responses(say("user", "hi"), thought, say("assistant", "a")), upstream="anthropic"
    )
    assert exchange.body["messages"][1]["content"] == [{"type": "text", "text": "a"}]
    assert ("input[1]", "foreign_state") in [note[:2] for note in exchange.notes]


def test_gemini_s_compatible_endpoint_gets_its_signature_or_a_placeholder():
    signature = {"google": {"thought_signature": "sig"}}
    blob = encode_blob([ProviderState("chat", {"extra_content": signature, "call": 0})])
    thought = {"type": "reasoning", "summary": [], "encrypted_content": blob}
    exchange = convert_request(
        responses(thought, call("1"), output("1"), call("2"), output("2")), profile="gemini"
    )
    assert values(exchange.body, "thought_signature") == ["sig", "skip_thought_signature_validator"]


@needs_corpus
@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_the_echo_suits_the_openai_sdk_and_open_responses(upstream):
    components = json.loads((CORPUS / "spec/openresponses-2026-04-24.openapi.json").read_text())["components"]
    validator = jsonschema.Draft202012Validator(
        {"$ref": "#/components/schemas/ResponseResource", "components": components}
    )
    bodies = [captured(name)[0] for name in ("codex_gpt55_4", "codex_output_schema", "codex0144_unknown_2")]
    bodies += [minimal("responses", TOOLS, **forms["responses"]) for forms in MODES.values()]
    bodies.append(
        responses(reasoning={"effort": "minimal"}, temperature=0, metadata={"a": "b"}, max_output_tokens=20)
    )
    for body in bodies:
        translator = convert_request(body, upstream=upstream).translator()
        translator.fail("gone")
        response = translator.response() | {"error": None}
        Response.model_validate_json(json.dumps(response), strict=True)
        if "schema" in response["text"]["format"]:  # the one field on which the two disagree
            response["text"]["format"]["schema"] = None
        validator.validate(response)
    assert (response["temperature"], response["metadata"], response["max_output_tokens"]) == (
        0,
        {"a": "b"},
        20,
    )
