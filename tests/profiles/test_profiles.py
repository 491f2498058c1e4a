import inspect
import re
from pathlib import Path

import pytest

from streamfsm import Profile, convert_request, load_profile
from streamfsm.profiles import FIELDS, built_in
from tests.request.support import PNG_URL, SCHEMA, call, codes, function, minimal, output, responses, say

DOCS = Path(__file__).parents[2] / "docs" / "providers.md"
LOOP = [say("user", "a"), call("call_1"), output("call_1"), say("user", "b")]


def convert(profile, *items, **fields):
    return convert_request(responses(*items, **fields), profile=profile)


def test_every_profile_and_field_is_documented_with_its_sources():
    docs = DOCS.read_text()
    for name in built_in():
        sources = load_profile(name).sources
        assert f"`{name}`" in docs and (sources or name == "default")
    source = inspect.getsource(Profile)
    assert [
        field for field in FIELDS if not re.search(rf'\n    {field}: ([^"]|"(?!""))*?\n    """\w', source)
    ] == []


def test_a_file_extends_a_built_in_profile(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'\xef\xbb\xbfextends = "deepseek"\r\nimages = true\r\n[body]\r\nextra = { on = true }')
    profile = load_profile(str(path))
    assert (profile.name, profile.images, profile.reasoning_field) == ("mine", True, "reasoning_content")
    convert(profile).body["extra"]["on"] = False
    assert convert(profile).body["extra"] == {"on": True}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("imags = true", "imags"), ('images = "no"', "images"), ("=", "line 1"), ('extends = "x"', "extends")],
)
def test_a_bad_file_is_explained(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.toml: .*{complaint}"):
        load_profile(tmp_path / "bad.toml")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"Did you mean 'deepseek'.*kimi"):
        load_profile("deepsek")


@pytest.mark.parametrize(
    ("profile", "effort", "expected"),
    [
        ("default", "xhigh", {"reasoning_effort": "high"}),
        ("default", "none", {}),
        ("openai", "none", {"reasoning_effort": "none"}),
        ("deepseek", "medium", {"reasoning_effort": "high", "thinking": {"type": "enabled"}}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("qwen", "low", {"enable_thinking": True}),
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("mistral", "low", {}),
    ],
)
def test_effort(profile, effort, expected):
    exchange = convert(profile, reasoning={"effort": effort})
    assert {key: exchange.body[key] for key in exchange.body.keys() - {"model", "messages"}} == expected
    assert expected or codes(exchange) == ["dropped"]


def test_deepseek():
    image = say("user", [{"type": "input_image", "image_url": PNG_URL}])
    form = {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}
    exchange = convert("deepseek", *LOOP, image, tools=[function("f")], tool_choice="required", text=form)
    system, _, asked, *_, shown = exchange.body["messages"]
    assert (asked["reasoning_content"], shown["content"]) == ("", "[image omitted]")
    assert exchange.body["response_format"] == {"type": "json_object"} and '"properties"' in system["content"]
    assert (exchange.body["tool_choice"], exchange.body["thinking"]) == ("required", {"type": "disabled"})
    assert codes(exchange) == ["image_dropped", "changed", "changed"]


def test_mistral():
    body = convert("mistral", *LOOP, stream=True).body
    assert [message["role"] for message in body["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert re.fullmatch(r"[A-Za-z0-9]{9}", body["messages"][2]["tool_call_id"])
    assert body["messages"][2]["tool_call_id"] == body["messages"][1]["tool_calls"][0]["id"]
    own = convert_request(
        minimal("chat", store=False, max_completion_tokens=5), "chat", profile="mistral"
    ).body
    assert "stream_options" not in body and own == minimal("chat", max_tokens=5)


def test_kimi_gets_no_type_beside_a_reference():
    schema = {
        "properties": {"a": {"$ref": "#/$defs/a", "type": "string"}, "type": {}},
        "$defs": {"a": {"type": "string"}},
    }
    sent = convert("kimi", tools=[function("f", parameters=schema)]).body["tools"][0]["function"][
        "parameters"
    ]
    assert sent == schema | {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}, "type": {}}}


def test_openai_takes_late_system_messages_and_the_newer_cap():
    body = convert("openai", say("user", "a"), say("developer", "b"), max_output_tokens=5).body
    assert (body["messages"][1], body["max_completion_tokens"]) == (say("system", "b"), 5)


def test_chat_templates_get_alternating_roles():
    (message,) = convert("llama-cpp", say("user", "a"), say("developer", "b"), say("user", "c")).body[
        "messages"
    ]
    assert [part["text"] for part in message["content"]] == ["a", "b", "c"]
