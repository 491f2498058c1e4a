"""Images, results, cache marks and formats, from every client."""

import base64
import json

import pytest

from streamfsm import Profile, convert_request
from tests.request.support import (
    DIALECTS,
    SCHEMA,
    call,
    codes,
    minimal,
    nodes,
    output,
    responses,
    say,
    strings,
)

MARK = {"type": "ephemeral", "ttl": "1h"}
IMAGES = {
    "image/jpeg": b"\xff\xd8\xff\xe1 a photo",
    "image/png": b"\x89PNG\r\n\x1a\n\0\0",
    "image/gif": b"GIF87a a cat",
    "image/webp": b"RIFF\x9a\x01\0\0WEBPVP8L",
}


def showing(client, mime, data):
    url = f"data:{mime};base64,{data}"
    if client == "gemini":
        return minimal(client, contents=[{"parts": [{"inline_data": {"mime_type": mime, "data": data}}]}])
    part = {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": mime, "data": data}},
    }[client]
    return minimal(client, **{"input" if client == "responses" else "messages": [say("user", [part])]})


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize("upstream", DIALECTS)
class TestEveryPair:
    def test_an_image_is_labelled_by_its_bytes(self, client, upstream):
        for mime, content in IMAGES.items():
            data = base64.b64encode(content).decode()
            wrong, right = (
                convert_request(showing(client, each, data), client, upstream) for each in ("image/bmp", mime)
            )
            assert wrong.body == right.body and mime in strings(wrong.body) and data in strings(wrong.body)
            assert codes(wrong) == ["image_type", *codes(right)]

    def test_a_text_only_model_gets_words_for_an_image(self, client, upstream):
        exchange = convert_request(
            showing(client, "image/png", "QUJD"), client, upstream, Profile(images=False)
        )
        assert "QUJD" not in strings(exchange.body) and "[image omitted]" in strings(exchange.body)
        assert codes(exchange).count("image_dropped") == 1


def test_an_image_inside_a_gemini_result_is_omitted_too():
    result = {
        "name": "f",
        "response": {},
        "parts": [{"inlineData": {"mimeType": "image/png", "data": "QUJD"}}],
    }
    turns = [
        {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
        {"parts": [{"functionResponse": result}]},
    ]
    body = convert_request(minimal("gemini", contents=turns), "gemini", "gemini", Profile(images=False)).body
    assert "QUJD" not in strings(body) and "[image omitted]" in strings(body)


@pytest.mark.parametrize("client", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("upstream", DIALECTS)
def test_a_result_that_is_bare_json_is_sent_as_text(client, upstream):
    plain = responses(say("user", "a"), call("1"), output("1", "RESULT"))
    body = json.dumps(plain if client == "responses" else convert_request(plain, upstream=client).body)
    for value in ('{"$ref":"#/a"}', "[1,2]", '[{"row":1}]', "0", "false"):
        exchange = convert_request(body.replace('"RESULT"', value).encode(), client, upstream)
        assert value in strings(exchange.body).split("\n") and "bad_result" in codes(exchange)


@pytest.mark.parametrize("client", DIALECTS)
def test_nothing_follows_a_result_in_its_gemini_turn(client):
    plain = responses(say("user", "a"), call("1"), output("1"), say("user", "b"))
    body = plain if client == "responses" else convert_request(plain, upstream=client).body
    *_, results, words = convert_request(body, client, "gemini", model="m").body["contents"]
    assert [list(part) for part in results["parts"]] == [["functionResponse"]]
    assert words == {"role": "user", "parts": [{"text": "b"}]}


@pytest.mark.parametrize("upstream", DIALECTS)
def test_the_chunks_of_a_streamed_gemini_answer_are_one_text(upstream):
    chunks = [
        {"text": "Hm", "thought": True},
        {"text": "It r"},
        {"text": "ains."},
        {"text": "\n\n"},
        {"text": "Go."},
    ]
    turns = [{"role": "model", "parts": [chunk]} for chunk in chunks] + [{"role": "model"}]
    asked = {"role": "user", "parts": [{"text": "?"}]}
    body = convert_request(minimal("gemini", contents=[asked, *turns, asked]), "gemini", upstream).body
    if upstream == "gemini":
        assert body["contents"][1]["parts"] == chunks
    else:
        assert "It rains.\n\nGo." in [node for _, node in nodes(body)]


def marked(client, count=1):
    text = {"type": "input_text" if client == "responses" else "text", "text": "t", "cache_control": MARK}
    turns = [say("system", [text]), say("user", [text] * count)]
    return minimal(client, **{"input" if client == "responses" else "messages": turns})


def marks(exchange):
    return [path for path, node in nodes(exchange.body) if path.endswith("cache_control") and node == MARK]


@pytest.mark.parametrize("client", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(
    ("upstream", "profile", "count"),
    [
        ("chat", "openrouter", 2),
        ("anthropic", "default", 2),
        ("chat", "default", 0),
        ("gemini", "default", 0),
    ],
)
def test_cache_marks_reach_only_the_upstreams_that_take_them(client, upstream, profile, count):
    exchange = convert_request(marked(client), client, upstream, profile, cache_prompt=True)
    assert len(marks(exchange)) == json.dumps(exchange.body).count("cache_control") == count


def test_marks_on_tools_calls_and_results_go_there_and_back():
    mark = {"cache_control": MARK}
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}} | mark
    result = {"type": "tool_result", "tool_use_id": "1", "content": "ok"} | mark
    turns = [say("user", "a"), say("assistant", [use]), say("user", [result])]
    body = minimal("anthropic", messages=turns, **mark) | {
        "tools": [{"name": "f", "input_schema": SCHEMA} | mark]
    }
    there = convert_request(body, "anthropic", profile="openrouter")
    assert marks(there) == [
        "messages[1].tool_calls[0].cache_control",
        "messages[2].content[0].cache_control",
        "tools[0].cache_control",
        "cache_control",
    ]
    assert len(marks(convert_request(there.body, "chat", "anthropic"))) == 4


def test_anthropic_gets_at_most_four_marks():
    exchange = convert_request(marked("chat", 5), "chat", "anthropic")
    assert marks(exchange) == [f"messages[0].content[{n}].cache_control" for n in (1, 2, 3, 4)]
    assert "dropped" in codes(exchange)


def test_a_mark_on_a_whole_chat_message():
    body = minimal("chat", messages=[say("system", "s") | {"cache_control": MARK}, say("user", "a")])
    exchange = convert_request(
        body | {"response_format": {"type": "json_object"}}, "chat", profile="openrouter"
    )
    assert marks(exchange) == ["messages[0].content[0].cache_control"] and "JSON" in strings(exchange.body)


@pytest.mark.parametrize(("upstream", "profile"), [("responses", "default"), ("chat", "openai")])
def test_claude_code_s_session_becomes_the_cache_key(upstream, profile):
    def key(user):
        body = minimal("anthropic", metadata={"user_id": user})
        return convert_request(body, "anthropic", upstream, profile, strict=True).body.get("prompt_cache_key")

    assert (
        key('{"device_id":"a","session_id":"s-1"}')
        == key("user_b_account__session_s-1")
        != key("u_session_2")
    )
    assert key("someone") is None


@pytest.mark.parametrize("client", ["chat", "responses", "gemini"])
@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_json_mode_gets_the_word_that_it_needs(client, upstream):
    form = {
        "chat": {"response_format": {"type": "json_object"}},
        "responses": {"text": {"format": {"type": "json_object"}}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    }[client]
    body = json.dumps(minimal(client, **form))
    for said, notes in (("hi", ["json_asked"]), ("in Json", [])):
        exchange = convert_request(body.replace('"hi"', f'"{said}"').encode(), client, upstream)
        history = exchange.body.get("messages") or exchange.body["input"]
        assert (strings(history).lower().count("json"), codes(exchange)) == (1, notes)


def test_formats_that_a_provider_lacks():
    body = minimal("responses", ["f"], text={"format": {"type": "json_object"}})
    form = convert_request(body, profile="lm-studio").body["response_format"]
    assert form["json_schema"]["schema"] == {"type": "object"}
    beside_tools = convert_request(body, profile="fireworks")
    assert "response_format" not in beside_tools.body and codes(beside_tools) == ["changed"]


def test_a_schema_is_echoed_as_it_was_asked_for():
    form = {"type": "json_schema", "name": "n", "description": "d", "schema": SCHEMA, "strict": True}
    answer = {"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}]}
    assert convert_request(responses(text={"format": form})).convert_answer(answer).body["text"] == {
        "format": form
    }


@pytest.mark.parametrize("upstream", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(("profile", "model"), [("kimi", "m"), ("together", "moonshotai/Kimi-K3")])
def test_kimi_gets_its_own_ids_back(upstream, profile, model):
    own = f"functions.{'long_' * 14}:12"
    body = responses(say("user", "a"), call(own), output(own), model=model)
    assert strings(convert_request(body, upstream=upstream, profile=profile).body).count(own) == 2


def test_no_top_logprobs_is_no_logprobs():
    assert convert_request(responses(top_logprobs=0)).body == convert_request(responses()).body
    assert (
        convert_request(responses(top_logprobs=2)).body.items()
        >= {"logprobs": True, "top_logprobs": 2}.items()
    )
    included = responses(top_logprobs=0, include=["message.output_text.logprobs"])
    assert convert_request(included).body["logprobs"]


SOUND = {"type": "input_audio", "input_audio": {"data": "UklG", "format": "wav"}}
NOTE = {"type": "document", "title": "T", "source": {"type": "text", "data": "d"}}
PDF_URL, WEB_PDF = "data:application/pdf;base64,JVBE", "https://a.example/r.pdf"


@pytest.mark.parametrize(
    ("client", "part", "upstream", "expected"),
    [
        ("anthropic", {"type": "document", "source": {"type": "url", "url": WEB_PDF}}, "responses", WEB_PDF),
        ("anthropic", {"type": "document", "source": {"type": "url", "url": WEB_PDF}}, "gemini", WEB_PDF),
        ("anthropic", NOTE, "chat", "T\n\nd"),
        ("anthropic", {"type": "document", "source": {"type": "file", "file_id": "f"}}, "chat", None),
        ("chat", {"type": "file", "file": {"file_data": PDF_URL}}, "responses", PDF_URL),
        ("chat", {"type": "file", "file": {"file_id": "f1"}}, "responses", None),
        ("chat", {"type": "file", "file": {"file_id": "f1"}}, "chat", "f1"),
        ("chat", SOUND, "gemini", "audio/wav"),
        ("chat", SOUND, "responses", None),
        ("responses", {"type": "input_file", "file_url": WEB_PDF}, "anthropic", WEB_PDF),
        ("gemini", {"fileData": {"fileUri": WEB_PDF, "mimeType": "application/pdf"}}, "anthropic", WEB_PDF),
        ("gemini", {"fileData": {"fileUri": "gs://b/r.pdf"}}, "chat", None),
        ("gemini", {"inlineData": {"mimeType": "video/mp4", "data": "AAAA"}}, "chat", None),
        ("gemini", {"inlineData": {"mimeType": "text/plain", "data": "/w=="}}, "anthropic", None),
    ],
)  # fmt: skip
def test_a_file_arrives_or_leaves_a_note(client, part, upstream, expected):
    history = [{"parts": [{"text": "a"}]}, {"parts": [part]}]
    if client != "gemini":
        history = [say("user", "a"), say("user", [part])]
    key = {"responses": "input", "gemini": "contents"}.get(client, "messages")
    exchange = convert_request(minimal(client, **{key: history}), client, upstream)
    assert ("dropped" in codes(exchange)) == (expected is None)
    assert expected is None or expected in strings(exchange.body)


def test_a_chat_client_s_custom_tool_and_refusal():
    made = {"id": "1", "type": "custom", "custom": {"name": "c", "input": "ls"}}
    turn = {"role": "assistant", "refusal": "No.", "tool_calls": [made]}
    body = minimal("chat", messages=[say("user", "a"), turn]) | {
        "tools": [{"type": "custom", "custom": {"name": "c"}}]
    }
    sent = convert_request(body, "chat", "anthropic").body
    said, use = sent["messages"][1]["content"]
    assert (said["text"], use["input"], sent["tools"][0]["name"]) == ("No.", {"input": "ls"}, "c")
