"""What a request means reaches an upstream of another dialect, and strict schemas are kept."""

import json
import sys
from collections import ChainMap
from enum import StrEnum
from types import MappingProxyType

import pytest

from streamfsm import Gateway, convert_request
from streamfsm.core.schema_validation import Unchecked, first_breach
from streamfsm.gateway import Post, Run
from streamfsm.gateway.config import one_provider
from tests.recovery.drive import END, HELLO, URL, Series, refused, target
from tests.request.support import DIALECTS, codes, function, minimal, responses, say
from tests.support import streams
from tests.support.streams import text

NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
STRICT = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"schema": NAME, "strict": True}}},
    "responses": {"text": {"format": {"type": "json_schema", "schema": NAME, "strict": True}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": NAME}}},
    "gemini": {"generationConfig": {"responseJsonSchema": NAME}},
}
GOOD = '{"name": "a```b"}'


@pytest.mark.parametrize("client", DIALECTS)
def test_a_breach_is_asked_for_again_only_if_nothing_was_sent(client):
    wrong, right = text('{"name": 1}') + END, text(GOOD) + END
    assert Series(wrong, right, client=client, ask=STRICT[client], stream=False).seen.text == GOOD
    assert Series(wrong, client=client, ask=STRICT[client]).ending == ("failed", "invalid_output")


@pytest.mark.parametrize(
    "fenced", [GOOD, f"```json\n{GOOD}\n```", f"\n```\r\n{GOOD}\r\n```\nDone.", f"```{GOOD}```"]
)
def test_a_fence_comes_off_however_the_text_is_cut(fenced):
    for pieces in ([fenced], fenced):
        series = Series([*map(text, pieces), END], ask=STRICT["responses"])
        assert (series.seen.text, series.ending) == (GOOD, ("completed", None))


def test_a_strict_tool_gets_only_arguments_that_keep_its_schema():
    wrong, right = (streams.call(0, "c", "f", arguments) + END for arguments in ("{}", GOOD))
    series = Series(wrong, right, ask={"tools": [function("f", parameters=NAME, strict=True)]})
    assert series.seen.calls == [("f", GOOD)]


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "http://schemas.invalid/a.json"},
        {"$ref": "#"},
        {"$defs": DOUBLING, "$ref": "#/$defs/d0", "$schema": "http://json-schema.org/draft-07/schema#"},
        {"pattern": "^(a|a)+$"},
        {"minLength": "x"},
    ],
)
def test_a_hostile_schema_is_given_up(schema):
    with pytest.raises(Unchecked):
        first_breach(schema, "a" * 60 + "!", 63)


def test_builtin_tools_that_the_client_runs_make_the_round_trip():
    operation = {"type": "delete_file", "path": "a"}
    ask = {"tools": [{"type": "apply_patch"}, {"type": "shell"}]}
    (item,) = Series(streams.call(0, "c", "apply_patch", json.dumps(operation)) + END, ask=ask).seen.released
    assert (item["type"], item["operation"]) == ("apply_patch_call", operation)
    result = {
        "type": "apply_patch_call_output",
        "call_id": "c",
        "status": "failed",
        "output": "No such file.",
    }
    _, asked, answered = convert_request(responses(say("user", "a"), item, result, **ask)).body["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == operation
    assert answered["content"] == "Error: No such file."


def test_a_deferred_tool_is_called_in_a_namespace_of_its_name():
    ask = {"tools": [function("big", defer_loading=True), {"type": "tool_search"}]}
    (item,) = Series(streams.call(0, "c", "big", "{}") + END, ask=ask).seen.released
    assert (item["name"], item["namespace"]) == ("big", "big")


def test_an_anthropic_history_changes_the_tools_and_the_effort():
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "h"}}},
    ]
    body = minimal("anthropic", ["f", "g"], output_config={"effort": "low"})
    body["messages"] += [
        say("system", "Once.") | {"clear_at": "next_user_message"},
        say("system", changes),
        say("system", []) | {"output_config": {"effort": "high"}},
        say("user", "b"),
    ]
    sent = convert_request(body, "anthropic").body
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["g", "h"]
    assert sent["reasoning_effort"] == "high" and "Once." not in str(sent)
    own = convert_request(body, "anthropic", "anthropic").body["messages"]
    assert own[1]["clear_at"] and own[2:4] == body["messages"][2:4]


def test_an_overflow_is_cured_by_leaving_out_the_oldest_turns_only_if_asked():
    turns = [say("system", "Rules."), *(say(("user", "assistant")[n % 2], f"{n} " * 200) for n in range(9))]
    overflow = refused(400, "Too long.", "context_length_exceeded")
    series = Series(overflow, HELLO, ask={"input": turns, "truncation": "auto"})
    kept = series.bodies[1]["messages"]
    assert kept == [turns[0], *turns[-3:]] and "truncated" in series.notes
    assert Series(overflow, ask={"input": turns}).ending == ("failed", "context_length_exceeded")


def test_a_providers_own_fields_pass_from_any_client():
    fields = {"top_k": 3, "seed": 1, "chat_template_kwargs": {"enable_thinking": False}}
    for client in ("responses", "anthropic"):
        exchange = convert_request(minimal(client, **fields), client, profile="vllm")
        assert fields.items() <= exchange.body.items() and not exchange.notes
    assert codes(convert_request(responses(**fields))) == ["unknown_field", "dropped"]


def test_vertex():
    exchange = convert_request(responses(model="claude-opus-5@1", stream=True), profile="vertex-anthropic")
    assert exchange.path == "/models/claude-opus-5@1:streamRawPredict"
    assert "model" not in exchange.body and exchange.body["anthropic_version"] == "vertex-2023-10-16"
    for number, status in ((1, "completed"), (2, "incomplete")):
        candidate = {"content": {"parts": [{"text": "a"}]}, "finishReason": number}
        assert (
            streams.Run(streams.frame({"candidates": [candidate]}), upstream="gemini").outcome.status
            == status
        )


def test_any_mapping_of_any_strings_is_a_body():
    word = StrEnum("Word", "model m")
    body = MappingProxyType(
        {word.model: word.m, "input": [ChainMap(say("user", type("S", (str,), {})("a")))]}
    )
    assert convert_request(body).body == {"model": "m", "messages": [say("user", "a")]}


def posted(gateway, **headers):
    relay = gateway.open("POST", "/v1/responses", headers, json.dumps(responses()).encode())
    while isinstance(command := relay.commands.popleft(), Run):
        relay.done(command.job())
    assert isinstance(command, Post)
    return command.headers


def test_a_key_comes_from_its_command_once_and_only_named_headers_pass():
    command = [sys.executable, "-c", "import time; print(f'key-{time.time_ns()}')"]
    gateway = Gateway(config=one_provider(URL, key_command=command, pass_headers=["User-Agent"]))
    first, second = (posted(gateway, **{"user-agent": "agent/1", "x-other": "a"}) for _ in range(2))
    assert first["authorization"] == second["authorization"] and "Bearer key-" in first["authorization"]
    assert first["user-agent"] == "agent/1" and "x-other" not in first
    with pytest.raises(ValueError, match="cannot be passed"):
        target(pass_headers=["Authorization"])
