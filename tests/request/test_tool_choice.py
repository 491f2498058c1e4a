from pathlib import Path

import pytest

from streamfsm import Profile, RequestError, convert_request, convert_tool_choice
from tests.request.choice_table import (
    MODES,
    SPELLINGS,
    TOOLS,
    convert,
    dialect,
    flat,
    gemini,
    markdown,
    nested,
    profile,
)
from tests.request.support import DIALECTS, call, codes, function, minimal, noted, output, responses, say

# What each mode becomes where it has no form: the nearest mode, and the note.
FALLBACKS = {
    "required": ("auto", "force_relaxed"),
    "auto, subset": ("auto", "narrowed_tools"),
    "required, subset": ("required", "narrowed_tools"),
    **{f"{mode}, serial": (mode, "dropped") for mode in ("auto", "required", "one tool")},
}
CHOICE_KEYS = {"tool_choice", "parallel_tool_calls", "function_call", "toolConfig"}


@pytest.mark.parametrize("target", SPELLINGS)
@pytest.mark.parametrize(("mode", "source"), [(mode, source) for mode in MODES for source in MODES[mode]])
def test_every_mode_from_every_spelling_to_every_other(mode, source, target):
    nearest, notes = mode, []
    while target not in MODES[nearest]:
        nearest, code = FALLBACKS[nearest]
        notes.append(code)
    choice = convert(MODES[mode][source], source, target)
    assert (choice.fields, codes(choice)) == (MODES[nearest][target], notes)
    assert choice.tools == (["a", "b"] if "narrowed_tools" in notes else None)

    body = minimal(source, TOOLS, **MODES[mode][source])
    whole = convert_request(body, dialect(source), dialect(target), profile(target)).body
    assert {key: whole[key] for key in whole.keys() & CHOICE_KEYS} == choice.fields
    assert target == "gemini" or len(whole.get("tools") or whole["functions"]) == len(choice.tools or TOOLS)


def test_the_table_in_the_docs_is_the_one_the_code_gives():
    assert markdown() in (Path(__file__).parents[2] / "docs" / "requests.md").read_text()


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("chat", {"tool_choice": "auto", "parallel_tool_calls": True}),
        ("legacy", {"function_call": "auto"}),
        ("responses", {"tool_choice": "auto", "parallel_tool_calls": None}),
        ("anthropic", {"tool_choice": {"type": "auto", "disable_parallel_tool_use": False}}),
        ("gemini", gemini("MODE_UNSPECIFIED")),
    ],
)
def test_a_stated_default_is_not_written(source, fields):
    assert convert(fields, source, "chat") == ({}, None, [])


def test_gemini_is_read_in_either_case():
    fields = {"tool_config": {"function_calling_config": {"mode": "any", "allowed_function_names": ["b"]}}}
    assert convert(fields, "gemini", "chat").fields == {"tool_choice": nested("b")}


def test_validated_without_names_is_kept_only_for_gemini():
    body = minimal("gemini", TOOLS, **gemini("VALIDATED"))
    assert convert_request(body, "gemini", "gemini").body["toolConfig"] == body["toolConfig"]
    assert codes(convert_tool_choice(body, "gemini")) == ["changed"]


def test_none_carries_no_parallel_flag():
    fields = {"tool_choice": "none", "parallel_tool_calls": False}
    assert convert(fields, "chat", "anthropic").fields == {"tool_choice": {"type": "none"}}


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
@pytest.mark.parametrize("tools", [[], [{"type": "file_search"}]])
@pytest.mark.parametrize("mode", ["auto", "none", "required"])
def test_no_choice_is_written_when_no_tool_is_left(upstream, tools, mode):
    exchange = convert_request(
        responses(tools=tools, tool_choice=mode, parallel_tool_calls=False), upstream=upstream
    )
    assert not exchange.body.keys() & {*CHOICE_KEYS, "tools"}
    assert ("force_relaxed" in codes(exchange)) == (mode == "required")


@pytest.mark.parametrize(
    ("forms", "mode", "fields", "tools", "notes"),
    [
        ((), "none", {}, [], ["narrowed_tools"]),
        ((), "one tool", {}, ["a"], ["narrowed_tools", "force_relaxed"]),
        (("required",), "one tool", {"tool_choice": "required"}, ["a"], ["narrowed_tools"]),
    ],
)
def test_a_provider_with_fewer_forms(forms, mode, fields, tools, notes):
    body = minimal("responses", TOOLS, **MODES[mode]["responses"])
    choice = convert_tool_choice(body, "responses", "chat", Profile(tool_choice=forms))
    assert (choice.fields, choice.tools, codes(choice)) == (fields, tools, notes)
    with pytest.raises(RequestError, match="tool_choice"):
        convert_tool_choice(body, "responses", "chat", Profile(tool_choice=forms), strict=True)


def test_requiring_the_only_tool_is_naming_it():
    choice = convert_tool_choice(
        minimal("chat", ["a"], tool_choice="required"), "chat", "chat", "legacy-functions"
    )
    assert choice == ({"function_call": {"name": "a"}}, None, [])


@pytest.mark.parametrize("source", SPELLINGS)
def test_forcing_an_absent_tool_is_refused(source):
    with pytest.raises(RequestError, match="'a' is not among the tools") as caught:
        convert_request(minimal(source, ["b"], **MODES["one tool"][source]), dialect(source))
    assert caught.value.path in MODES["one tool"][source]


def test_a_hosted_tool_can_be_forced_only_in_its_own_dialect():
    body = responses(tools=[{"type": "web_search_preview"}], tool_choice={"type": "web_search_preview"})
    assert convert_request(body, upstream="responses").body["tool_choice"] == body["tool_choice"]
    with pytest.raises(RequestError, match="web_search_preview"):
        convert_request(body)


def test_a_forced_tool_goes_by_its_upstream_name():
    tools = [
        {"type": "namespace", "name": "mcp", "tools": [function("echo")]},
        {"type": "custom", "name": "a.b"},
    ]
    assert convert_request(responses(tools=tools, tool_choice=flat("echo"))).body["tool_choice"] == nested(
        "mcp__echo"
    )
    body = convert_request(responses(tools=tools, tool_choice={"type": "custom", "name": "a.b"})).body
    assert body["tool_choice"] == nested(body["tools"][1]["function"]["name"]) != nested("a.b")


def run_agent(body, client, **options):
    """An agent that reuses its body, on a model that calls a tool when it must. Counts requests, up to 5."""
    for turn in range(1, 6):
        exchange = convert_request(body, client, **options)
        assert ("repeated_force" in codes(exchange)) == (turn > 1)
        if "tool_choice" not in exchange.body:
            break
        asked = {"id": f"c{turn}", "type": "function", "function": {"name": "a", "arguments": "{}"}}
        choice = {
            "index": 0,
            "message": {"role": "assistant", "tool_calls": [asked]},
            "finish_reason": "tool_calls",
        }
        answer = exchange.convert_answer({"choices": [choice]}).body
        if client == "responses":
            body["input"] += [*answer["output"], output(f"c{turn}")]
        elif client == "chat":
            body["messages"] += [
                answer["choices"][0]["message"],
                say("tool", "ok") | {"tool_call_id": f"c{turn}"},
            ]
        elif client == "anthropic":
            result = {"type": "tool_result", "tool_use_id": f"c{turn}", "content": "ok"}
            body["messages"] += [say("assistant", answer["content"]), say("user", [result])]
        else:
            result = {"functionResponse": {"name": "a", "response": {"output": "ok"}}}
            body["contents"] += [answer["candidates"][0]["content"], {"role": "user", "parts": [result]}]
    return turn


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("mode", ["required", "one tool"])
def test_an_agent_that_reuses_a_force_loops_until_it_is_reset(client, mode):
    assert run_agent(minimal(client, TOOLS, **MODES[mode][client]), client) == 5
    assert run_agent(minimal(client, TOOLS, **MODES[mode][client]), client, reset_tool_choice=True) == 2


@pytest.mark.parametrize(
    "items",
    [
        [call("1", "b"), output("1")],
        [call("1", "a"), output("1"), say("user", "again")],
        [call("1", "a"), output("1"), call("2", "b"), output("2")],
    ],
)
def test_a_new_force_is_not_reset(items):
    body = minimal("responses", TOOLS, input=[say("user", "hi"), *items], tool_choice=flat("a"))
    exchange = convert_request(body, reset_tool_choice=True)
    assert (exchange.body["tool_choice"], noted(exchange)) == (nested("a"), [])


def test_the_choice_alone_is_guarded_too():
    body = minimal("responses", TOOLS, input=[call("1", "a"), output("1")], tool_choice=flat("a"))
    choice = convert_tool_choice(body, "responses", reset_tool_choice=True)
    assert (choice.fields, noted(choice)) == ({}, [("tool_choice", "repeated_force")])
