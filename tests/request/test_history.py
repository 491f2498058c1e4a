"""Content and history repair, towards a strict Chat endpoint."""

import json

import pytest

from streamfsm import convert_request
from tests.request.strict_chat import check_chat_request
from tests.request.support import (
    PNG,
    PNG_URL,
    call,
    codes,
    function,
    minimal,
    noted,
    output,
    responses,
    say,
    strings,
)

USER = say("user", "hi")


def to_chat(body, client="responses"):
    exchange = convert_request(body, client)
    check_chat_request(exchange.body)
    return exchange


def outline(exchange):
    """Each message as its role, its content and its calls' ids."""
    return [
        (message["role"], message["content"], *(made["id"] for made in message.get("tool_calls", ())))
        for message in exchange.body["messages"]
    ]


def test_leading_system_messages_merge_and_later_ones_stay_in_place():
    exchange = to_chat(
        responses(say("developer", "b"), say("system", "c"), USER, say("developer", "d"), instructions="a")
    )
    assert outline(exchange) == [("system", "a\n\nb\n\nc"), ("user", "hi"), ("user", "d")]
    assert noted(exchange) == [("input[3]", "late_system")]


def test_consecutive_calls_share_a_message_and_results_follow_in_their_order():
    exchange = to_chat(
        responses(say("assistant", "so"), call("1"), call("2"), output("2", "b"), output("1", "a"))
    )
    assert (outline(exchange), exchange.notes) == (
        [("assistant", "so", "1", "2"), ("tool", "a"), ("tool", "b")],
        [],
    )


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("assistant", [("assistant", "wait", "1"), ("tool", "ok")]),
        ("user", [("assistant", None, "1"), ("tool", "ok"), ("user", "wait")]),
    ],
)
def test_a_message_between_a_call_and_its_result(role, expected):
    exchange = to_chat(responses(call("1"), say(role, "wait"), output("1")))
    assert (outline(exchange), codes(exchange)) == (expected, ["moved"])


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
def test_a_retry_that_ends_with_the_assistant_is_no_prefill(upstream):
    exchange = convert_request(
        responses(USER, say("assistant", "so"), max_output_tokens=99), upstream=upstream
    )
    last = (exchange.body.get("messages") or exchange.body["contents"])[-1]
    assert (last["role"], codes(exchange)) == ("user", ["added_turn"])


def test_an_anthropic_client_means_its_prefill():
    exchange = to_chat(minimal("anthropic", messages=[USER, say("assistant", "{")]), "anthropic")
    assert (outline(exchange)[-1], exchange.notes) == (("assistant", "{"), [])


def test_orphans():
    exchange = to_chat(responses(call("1"), output("2", "stray")))
    assert outline(exchange)[1:] == [
        ("tool", "No result was recorded for this call."),
        ("user", "Result of the tool call 2:\n\nstray"),
    ]
    assert noted(exchange) == [("input[1]", "stray_result"), ("input[0]", "missing_result")]


def test_repeated_ids_are_told_apart_and_keep_their_own_results():
    items = [
        call("1"),
        call("1"),
        output("1", "a"),
        output("1", "b"),
        call("1"),
        USER,
        call("1"),
        output("1", "c"),
    ]
    exchange = to_chat(responses(*items))
    assert [content[:2] for role, content, *_ in outline(exchange) if role == "tool"] == ["a", "b", "No", "c"]
    assert codes(exchange).count("call_id") == 3


def test_a_long_id_is_shortened_on_call_and_result():
    assert codes(to_chat(responses(call("x" * 41), output("x" * 41)))) == ["call_id"]


@pytest.mark.parametrize("text", ['{"cmd": "ec', "[1]", "null", "{}{}", '{"a":' * 5000])
def test_arguments_that_are_no_object_are_wrapped_whole(text):
    exchange = to_chat(responses(call("1", arguments=text), output("1")))
    sent = exchange.body["messages"][0]["tool_calls"][0]["function"]["arguments"]
    assert (json.loads(sent), noted(exchange)) == (
        {"__unparsed_arguments": text},
        [("input[0]", "bad_arguments")],
    )


def test_empty_turns_are_left_out():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}
    exchange = to_chat(responses(USER, say("assistant", " \n"), say("user", []), thought, USER))
    assert (outline(exchange), codes(exchange)) == ([("user", "hi")] * 2, ["empty_turn"] * 3)


def test_gemini_results_pair_by_name_when_they_have_no_id():
    calls = [{"functionCall": {"id": str(n), "name": name}} for n, name in enumerate("aba")]
    results = [
        {"functionResponse": {"name": name, "response": {"output": name + str(n)}}}
        for n, name in enumerate("baa")
    ]
    exchange = to_chat(
        minimal("gemini", contents=[{"role": "model", "parts": calls}, {"parts": results}]), "gemini"
    )
    assert (outline(exchange)[1:], exchange.notes) == ([("tool", "a1"), ("tool", "b0"), ("tool", "a2")], [])


def test_legacy_functions_are_read_and_written():
    asked = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}}
    body = minimal(
        "legacy", ["f"], messages=[USER, asked, {"role": "function", "name": "f", "content": "ok"}]
    )
    modern = to_chat(body, "chat")
    assert outline(modern)[2] == ("tool", "ok")
    assert convert_request(modern.body, "chat", "chat", "legacy-functions").body == body


def test_an_image_in_a_result_follows_all_the_results():
    image = {"type": "input_image", "image_url": PNG_URL, "detail": "original"}
    messages = to_chat(responses(call("1"), call("2"), output("1", [image]), output("2"))).body["messages"]
    assert [message["role"] for message in messages] == ["assistant", "tool", "tool", "user"]
    assert messages[3]["content"][1] == {"type": "image_url", "image_url": {"url": PNG_URL, "detail": "high"}}


def test_files():
    parts = [
        {"type": "input_file", "filename": "a.pdf", "file_data": "JVBE"},
        {"type": "input_file", "file_data": "data:text/plain;base64,aGVsbG8="},
        {"type": "input_file", "file_id": "file-1"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]
    exchange = to_chat(responses(say("user", parts)))
    assert exchange.body["messages"][0]["content"] == [
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBE"}},
        {"type": "text", "text": "hello"},
        *[{"type": "text", "text": "[file omitted]"}] * 2,
    ]
    assert noted(exchange) == [("input[0].content[2]", "dropped"), ("input[0].content[3]", "dropped")]


def test_cache_control_goes_except_where_it_is_the_users_data():
    cached = {"cache_control": {"type": "ephemeral"}}
    schema = {"type": "object", "properties": {"cache_control": {"type": "string"}}}
    text = {"type": "text", "text": "t", **cached}
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {"cache_control": "mine"}, **cached}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text], "is_error": True, **cached}
    messages = [say("user", [text]), say("assistant", [use]), say("user", [result])]
    tools = [{"name": "f", "input_schema": schema, **cached}]
    exchange = to_chat(
        minimal("anthropic", system=[text], messages=messages, **cached) | {"tools": tools}, "anthropic"
    )
    assert outline(exchange) == [
        ("system", "t"),
        ("user", "t"),
        ("assistant", None, "1"),
        ("tool", "Error: t"),
    ]
    assert exchange.body["tools"][0]["function"]["parameters"] == schema
    assert (
        exchange.body["messages"][2]["tool_calls"][0]["function"]["arguments"] == '{"cache_control":"mine"}'
    )
    assert exchange.notes == []
    assert outline(to_chat(minimal("chat", messages=[say("user", [text])], **cached), "chat")) == [
        ("user", "t")
    ]


def test_the_billing_line_does_not_spoil_the_prefix():
    bodies = [minimal("anthropic", system=f"x-anthropic-billing-header: {n}\nBe brief.") for n in (1, 2)]
    assert [outline(to_chat(body, "anthropic"))[0] for body in bodies] == [("system", "Be brief.")] * 2


def test_google_s_base64_alphabet_becomes_the_usual_one():
    part = {"inline_data": {"mime_type": "image/png", "data": PNG.replace("+", "-").replace("/", "_")}}
    assert PNG_URL in strings(to_chat(minimal("gemini", contents=[{"parts": [part]}]), "gemini").body)


def test_a_search_result_names_tools_as_the_upstream_knows_them():
    search = {"type": "tool_search_call", "call_id": "1", "execution": "client", "arguments": {"query": "q"}}
    found = {"type": "tool_search_output", "call_id": "1", "tools": [function("x" * 70)]}
    body = to_chat(responses(search, found, search, found)).body
    (tool,) = body["tools"]
    assert body["messages"][1]["content"].endswith(": " + tool["function"]["name"])


def test_half_a_surrogate_pair_does_not_block_the_conversation():
    body = responses(say("user", "\U0001f600 \\ud83d cut \ud83d"))
    for form in (body, json.dumps(body).encode()):
        exchange = to_chat(form)
        assert (outline(exchange), codes(exchange)) == (
            [("user", "\U0001f600 \\ud83d cut \ufffd")],
            ["bad_unicode"],
        )
