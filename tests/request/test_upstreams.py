"""Settings and the rules of each upstream."""

import pytest

from streamfsm import Profile, RequestError, convert_request
from tests.request.strict_others import CHECKS
from tests.request.support import (
    DIALECTS,
    PNG,
    SCHEMA,
    call,
    codes,
    function,
    minimal,
    nodes,
    noted,
    output,
    responses,
    say,
)

CACHED = {"type": "ephemeral"}
SETTINGS = {
    "chat": {
        "max_tokens": 4096,
        "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": SCHEMA}},
    },
    "responses": {
        "max_output_tokens": 4096,
        "text": {"format": {"type": "json_schema", "name": "output", "schema": SCHEMA, "strict": False}},
    },
    "anthropic": {
        "max_tokens": 4096,
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "gemini": {
        "generationConfig": {
            "maxOutputTokens": 4096,
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        }
    },
}
EFFORT = {
    "chat": {"reasoning_effort": "low"},
    "responses": {"reasoning": {"effort": "low", "summary": "auto"}},
    "anthropic": {
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "low"},
    },
    "gemini": {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"}}},
}


@pytest.mark.parametrize("table", [SETTINGS, EFFORT], ids=["settings", "effort"])
@pytest.mark.parametrize("upstream", DIALECTS)
@pytest.mark.parametrize("client", DIALECTS)
def test_settings_for_every_pair(client, upstream, table):
    body = convert_request(minimal(client, ["f"], **table[client]), client, upstream, strict=True).body
    CHECKS[upstream](body)
    if upstream == "chat" and "response_format" in body:
        assert not body["response_format"]["json_schema"].pop("strict", False)
    wanted = {path: node for path, node in nodes(table[upstream]) if not isinstance(node, dict)}
    assert dict(nodes(body)).items() >= wanted.items()


@pytest.mark.parametrize(
    ("upstream", "path", "fields"),
    [
        (
            "chat",
            "/chat/completions",
            {"stream": True, "stream_options": {"include_usage": True}, "model": "a/b?c"},
        ),
        (
            "responses",
            "/responses",
            {"stream": True, "store": False, "include": ["reasoning.encrypted_content"]},
        ),
        ("anthropic", "/messages", {"stream": True, "max_tokens": 4096}),
        ("gemini", "/models/a%2Fb%3Fc:streamGenerateContent?alt=sse", {}),
    ],
)
def test_the_path_and_streaming(upstream, path, fields):
    exchange = convert_request(minimal("anthropic"), "anthropic", upstream, model="a/b?c", stream=True)
    assert (exchange.path, exchange.model, exchange.stream) == (path, "a/b?c", True)
    assert exchange.body.items() >= fields.items()
    whole = convert_request(minimal("chat", **fields), "chat", upstream, stream=False)
    assert not whole.body.keys() & {"stream", "stream_options"} and "stream" not in whole.path


def test_a_gemini_upstream_needs_a_model():
    with pytest.raises(RequestError, match="model"):
        convert_request(minimal("gemini", model=None), "gemini", "gemini")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_unknown_fields_are_kept_only_within_a_dialect(dialect):
    body = minimal(dialect, future={"a": 1})
    if dialect == "gemini":
        body["contents"][0]["parts"][0]["mood"] = 1
    else:
        body["input" if dialect == "responses" else "messages"][0]["mood"] = 1
    same = convert_request(body, dialect, dialect)
    assert same.body["future"] == {"a": 1} and any(path.endswith(".mood") for path, _ in nodes(same.body))
    assert same.notes == []
    assert (
        codes(convert_request(body, dialect, "responses" if dialect == "chat" else "chat"))
        == ["unknown_field"] * 2
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_cap_is_lowered_to_the_profile_s(dialect):
    for upstream in DIALECTS:
        exchange = convert_request(
            minimal(dialect, **SETTINGS[dialect]), dialect, upstream, Profile(max_output_tokens=99)
        )
        assert [node for _, node in nodes(exchange.body) if node in (99, 4096)] == [99]
        assert codes(exchange) == ["changed"]


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
def test_the_description_of_an_output_format_is_kept(upstream):
    form = {"type": "json_schema", "name": "n", "description": "A plan.", "schema": SCHEMA}
    body = convert_request(responses(text={"format": form}), upstream=upstream).body
    assert [path.rpartition(".")[2] for path, node in nodes(body) if node == "A plan."] == ["description"]


def test_sampling():
    chat = {"temperature": 0.5, "top_p": 0.9, "seed": 7, "stop": ["x"], "presence_penalty": 1}
    gemini = {"temperature": 0.5, "topP": 0.9, "seed": 7, "stopSequences": ["x"], "presencePenalty": 1}
    there = convert_request(minimal("chat", **chat), "chat", "gemini").body
    assert there["generationConfig"] == gemini
    assert convert_request(there, "gemini", model="m").body == minimal("chat", **chat)


def test_a_setting_with_no_counterpart_is_noted():
    assert noted(convert_request(minimal("anthropic", top_k=5), "anthropic")) == [("top_k", "dropped")]
    assert noted(convert_request(minimal("chat", stop="x"), "chat", "responses")) == [
        ("stop", "stop_applied")
    ]


class TestAnthropic:
    def convert(self, body, profile="default", **options):
        exchange = convert_request(body, upstream="anthropic", profile=profile, **options)
        CHECKS["anthropic"](exchange.body)
        return exchange

    def test_a_cap_and_a_first_user_turn_are_supplied(self):
        exchange = self.convert(responses(say("assistant", "a"), say("user", "b"), say("developer", "c")))
        assert (exchange.body["max_tokens"], len(exchange.body["messages"])) == (32000, 3)
        assert codes(exchange) == ["late_system", "added_turn", "defaulted"]

    def test_a_force_turns_thinking_off(self):
        exchange = self.convert(minimal("responses", ["f"], tool_choice="required", **EFFORT["responses"]))
        assert (exchange.body["thinking"], exchange.body["tool_choice"]) == (
            {"type": "disabled"},
            {"type": "any"},
        )
        assert ("reasoning.effort", "changed") in noted(exchange)

    def test_only_older_models_take_sampling_and_only_when_not_thinking(self):
        for profile, fields in (("default", {}), ("thinking-budgets", EFFORT["responses"])):
            exchange = self.convert(responses(temperature=0.2, **fields), profile)
            assert "temperature" not in exchange.body and ("temperature", "dropped") in noted(exchange)
        older = convert_request(
            responses(temperature=1.5, top_p=0.5), "responses", "anthropic", "thinking-budgets"
        )
        assert (older.body["temperature"], noted(older)[:2]) == (
            1,
            [("temperature", "changed"), ("top_p", "dropped")],
        )

    @pytest.mark.parametrize(("cap", "budget"), [(32000, 16384), (4000, 3000), (1100, 1024), (1024, None)])
    def test_a_budget_stays_under_the_cap(self, cap, budget):
        body = responses(reasoning={"effort": "high"}, max_output_tokens=cap)
        assert self.convert(body, "thinking-budgets").body["thinking"].get("budget_tokens") == budget

    def test_a_budget_is_off_until_an_unsigned_run_of_calls_ends(self):
        items = [say("user", "a"), call("1"), output("1")]
        for more, kind in (([], "disabled"), ([say("assistant", "b"), say("user", "c")], "enabled")):
            body = responses(*items, *more, **EFFORT["responses"])
            assert self.convert(body, "thinking-budgets").body["thinking"]["type"] == kind

    def test_breakpoints_are_placed_on_request(self):
        turns = [say(role, "x") for role in ["user", "assistant"] * 2 + ["user"]]
        body = responses(*turns, instructions="s", tools=[function("f"), function("g")])
        assert not [path for path, node in nodes(self.convert(body).body) if node == CACHED]
        assert [
            path for path, node in nodes(self.convert(body, cache_prompt=True).body) if node == CACHED
        ] == [
            f"{place}.cache_control"
            for place in ("system[0]", "messages[2].content[0]", "messages[4].content[0]", "tools[1]")
        ]

    def test_an_anthropic_client_keeps_its_own_breakpoints(self):
        text = {"type": "text", "text": "t", "cache_control": CACHED}
        body = minimal("anthropic", ["f"], system=[text], messages=[say("user", [text])])
        assert convert_request(body, "anthropic", "anthropic", cache_prompt=True).body == body


class TestGemini:
    def test_results_go_by_name_with_their_media_beside_them(self):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
        body = responses(say("user", "a"), call("1", "f", namespace="n"), output("1", [image]))
        assert [turn["parts"] for turn in convert_request(body, upstream="gemini").body["contents"][2:]] == [
            [{"functionResponse": {"id": "1", "name": "n__f", "response": {"output": ""}}}],
            [{"inlineData": {"mimeType": "image/png", "data": PNG}}],
        ]

    def test_its_schemas_become_json_schema(self):
        properties = {
            "type": {"type": "STRING", "nullable": True, "default": "STRING"},
            "max_items": {"type": "ARRAY", "max_items": "3", "items": {"any_of": [{"type": "INTEGER"}]}},
        }
        declared = {
            "name": "f",
            "parameters": {"type": "OBJECT", "properties": properties, "property_ordering": []},
        }
        body = minimal("gemini") | {"tools": [{"function_declarations": [declared]}, {"googleSearch": {}}]}
        exchange = convert_request(body, "gemini")
        assert exchange.body["tools"][0]["function"]["parameters"] == {
            "type": "object",
            "properties": {
                "type": {"type": ["string", "null"], "default": "STRING"},
                "max_items": {"type": "array", "maxItems": 3, "items": {"anyOf": [{"type": "integer"}]}},
            },
        }
        assert noted(exchange) == [("tools[1].googleSearch", "hosted_tool")]

    def test_a_budget_passes_between_those_that_take_one(self):
        body = minimal("anthropic", thinking={"type": "enabled", "budget_tokens": 3000})
        config = convert_request(body, "anthropic", "gemini", "thinking-budgets").body["generationConfig"]
        assert config["thinkingConfig"]["thinkingBudget"] == 3000
