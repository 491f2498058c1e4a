"""Fields, items and events that we do not know, planted everywhere in requests and streams."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfsm import Filter, Gateway, convert_request
from streamfsm.dialects.routes import why_no_route
from tests.request.support import DIALECTS, PNG, PNG_URL, SCHEMA
from tests.support.streams import DONE, MODES, Run, frame

ARGUMENTS = {"x": "SECRET"}
JSON = json.dumps(ARGUMENTS)
FREE = (
    "parameters",
    "input_schema",
    "parametersJsonSchema",
    "input",
    "args",
    "response",
)  # The user's own JSON.
VALUES = st.recursive(
    st.integers(1, 9) | st.text('aé"\\\n', min_size=1, max_size=4) | st.just(True),
    lambda inner: st.lists(inner, min_size=1, max_size=2) | st.fixed_dictionaries({"k": inner}),
    max_leaves=3,
)


def typed(kind, **fields):
    return {"type": kind, **fields}


REQUESTS = {
    "chat": {
        "messages": [
            {"role": "system", "content": [typed("text", text="Be brief.")]},
            {
                "role": "user",
                "content": [typed("text", text="a"), typed("image_url", image_url={"url": PNG_URL})],
            },
            {
                "role": "assistant",
                "content": [typed("text", text="b")],
                "tool_calls": [typed("function", id="c", function={"name": "f", "arguments": "{}"})],
            },
            {"role": "tool", "tool_call_id": "c", "content": [typed("text", text="ok")]},
        ],
        "tools": [typed("function", function={"name": "f", "parameters": SCHEMA})],
        "tool_choice": typed("function", function={"name": "f"}),
        "response_format": typed("json_schema", json_schema={"name": "n", "schema": {}}),
        "stream_options": {"include_usage": True},
    },
    "responses": {
        "input": [
            typed(
                "message",
                role="user",
                content=[typed("input_text", text="a"), typed("input_image", image_url=PNG_URL)],
            ),
            typed("reasoning", summary=[typed("summary_text", text="t")], encrypted_content="E"),
            typed("message", role="assistant", content=[typed("output_text", text="b")]),
            typed("function_call", call_id="c", name="f", arguments="{}"),
            typed("function_call_output", call_id="c", output=[typed("input_text", text="ok")]),
        ],
        "tools": [typed("function", name="f", parameters=SCHEMA)],
        "tool_choice": typed("function", name="f"),
        "reasoning": {"effort": "low"},
        "text": {"format": typed("text")},
    },
    "anthropic": {
        "max_tokens": 4096,
        "system": [typed("text", text="Be brief.")],
        "messages": [
            {
                "role": "user",
                "content": [
                    typed("text", text="a"),
                    typed("image", source=typed("base64", media_type="image/png", data=PNG)),
                ],
            },
            {
                "role": "assistant",
                "content": [
                    typed("thinking", thinking="t", signature="S"),
                    typed("text", text="b"),
                    typed("tool_use", id="c", name="f", input={}),
                ],
            },
            {
                "role": "user",
                "content": [typed("tool_result", tool_use_id="c", content=[typed("text", text="ok")])],
            },
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": typed("tool", name="f"),
        "thinking": typed("adaptive"),
        "output_config": {"effort": "low"},
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {
                "role": "user",
                "parts": [{"text": "a"}, {"inlineData": {"mimeType": "image/png", "data": PNG}}],
            },
            {
                "role": "model",
                "parts": [
                    {"text": "b"},
                    {"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "U0lH"},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": "ok"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
        "generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}},
    },
}
# Where a request may have an item of an unknown type.
LISTS = {
    "chat": [("messages", 1, "content"), ("messages", 2, "content"), ("messages", 3, "content"), ("tools",)],
    "responses": [("input",), ("input", 0, "content"), ("input", 4, "output"), ("tools",)],
    "anthropic": [
        ("messages", 0, "content"),
        ("messages", 1, "content"),
        ("messages", 2, "content", 0, "content"),
        ("tools",),
    ],
    "gemini": [("contents", 0, "parts"), ("contents", 1, "parts"), ("tools",)],
}


def objects(value, path=()):
    """The path of each object that the dialect defines."""
    if isinstance(value, dict):
        yield path
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        is_free = isinstance(inner, dict) and (key == "schema" or (key in FREE and "status" not in inner))
        if isinstance(inner, dict | list) and not is_free:
            yield from objects(inner, (*path, key))


def at(value, path):
    for key in path:
        value = value[key]
    return value


def planted(whole, path, value):
    whole = deepcopy(whole)
    at(whole, path)["novel"] = value
    return whole


def convert(body, client, upstream):
    return convert_request(body, client, upstream, model="m", stream=True)


@pytest.mark.parametrize(
    ("dialect", "path"), [(d, path) for d in DIALECTS for path in objects(REQUESTS[d])], ids=str
)
@settings(max_examples=3)
@given(value=VALUES)
def test_a_requests_unknown_field_arrives_in_place_or_leaves_a_note(dialect, path, value):
    body = planted(REQUESTS[dialect], path, value)
    assert at(convert(body, dialect, dialect).body, path)["novel"] == value
    for other in set(DIALECTS) - {dialect}:
        assert any(note.path.endswith("novel") for note in convert(body, dialect, other).notes)


@pytest.mark.parametrize(("dialect", "path"), [(d, path) for d in DIALECTS for path in LISTS[d]], ids=str)
def test_a_requests_unknown_item_arrives_in_place_or_leaves_a_note(dialect, path):
    body, item = (
        deepcopy(REQUESTS[dialect]),
        {"novel": {"a": 1}} | ({} if dialect == "gemini" else typed("novel")),
    )
    at(body, path).insert(1, item)
    assert at(convert(body, dialect, dialect).body, path)[1] == item
    for other in set(DIALECTS) - {dialect}:
        assert any("novel" in note.path + note.message for note in convert(body, dialect, other).notes)


def chunk(delta, reason=None, **top):
    return {
        "id": "c",
        "model": "m",
        "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
        **top,
    }


def candidate(part, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, **fields}], "modelVersion": "m"}


def responses_stream():
    part, place = typed("output_text", text="ab"), {"item_id": "m", "output_index": 0}
    message = typed("message", id="m", role="assistant", content=[part])
    call = typed("function_call", id="f", call_id="c", name="f", arguments=JSON)
    usage = {"input_tokens": 1, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 1}}
    events = [
        typed("response.created", response={"id": "r", "model": "m", "status": "in_progress"}),
        typed("response.output_item.added", output_index=0, item=message | {"content": []}),
        typed("response.content_part.added", **place, part=part | {"text": ""}),
        *(typed("response.output_text.delta", **place, delta=text) for text in "ab"),
        typed("response.output_text.done", **place, text="ab"),
        typed("response.content_part.done", **place, part=part),
        typed("response.output_item.done", output_index=0, item=message),
        typed("response.output_item.added", output_index=1, item=call | {"arguments": ""}),
        typed("response.function_call_arguments.delta", item_id="f", output_index=1, delta=JSON),
        typed("response.output_item.done", output_index=1, item=call),
        typed("response.completed", response={"id": "r", "status": "completed", "usage": usage}),
    ]
    return json.loads(json.dumps(events))


# The last event of each is the one that finishes the answer.
STREAMS = {
    "chat": [
        *(chunk({"content": text}) for text in "abc"),
        chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": JSON}}]}),
        chunk(
            {}, "tool_calls", usage={"prompt_tokens": 1, "completion_tokens": 2, "prompt_tokens_details": {}}
        ),
    ],
    "responses": responses_stream(),
    "anthropic": [
        typed(
            "message_start", message={"id": "i", "model": "m", "content": [], "usage": {"input_tokens": 1}}
        ),
        typed("content_block_start", index=0, content_block=typed("text", text="")),
        *(typed("content_block_delta", index=0, delta=typed("text_delta", text=text)) for text in "abc"),
        typed("content_block_stop", index=0),
        typed(
            "content_block_start",
            index=1,
            content_block=typed("tool_use", id="toolu_a1b2c3d4", name="f", input={}),
        ),
        typed("content_block_delta", index=1, delta=typed("input_json_delta", partial_json=JSON)),
        typed("content_block_stop", index=1),
        typed("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 2}),
    ],
    "gemini": [
        *(candidate({"text": text}) for text in "abc"),
        candidate({"functionCall": {"name": "f", "args": ARGUMENTS}}),
        candidate({"text": "d"}, finishReason="STOP") | {"usageMetadata": {"promptTokenCount": 1}},
    ],
}
PLACES = [(dialect, path) for dialect in DIALECTS for path in objects(STREAMS[dialect])]


def run(events, dialect, **options):
    return Run(
        *(frame(event, event.get("type")) for event in events), upstream=dialect, client=dialect, **options
    )


def keys(path):
    return [key for key in path if isinstance(key, str)]


@pytest.mark.parametrize(("dialect", "path"), PLACES, ids=str)
@settings(max_examples=4)
@given(value=VALUES, mode=st.sampled_from(MODES))
def test_a_streams_unknown_field_arrives_in_place(dialect, path, value, mode):
    events = planted(STREAMS[dialect], path, value)
    result = run(events, dialect, mode=mode)
    alike = [
        e.data
        for e in result.events
        if isinstance(e.data, dict) and e.data.get("type") == events[path[0]].get("type")
    ]
    found = [keys(place) for place in objects(alike) if at(alike, place).get("novel") == value]
    assert keys(path) in found
    assert result.ending == ("completed", None) and result.output.count(b"SECRET") == run(
        STREAMS[dialect], dialect
    ).output.count(b"SECRET")


CALLS = [
    {"tool_calls": [{"function": {"name": "f", "arguments": JSON}}]},
    typed("function_call", call_id="c", name="f", arguments=JSON),
    typed("tool_use", id="c", name="f", input=ARGUMENTS),
    {"function_call": {"name": "f", "args": ARGUMENTS}},
]


@pytest.mark.parametrize(("dialect", "path"), PLACES, ids=str)
def test_no_unknown_field_carries_a_call_past_the_gate(dialect, path):
    for call in CALLS:
        result = run(planted(STREAMS[dialect], path, call)[:-1], dialect)
        assert result.outcome.status != "completed" and b"SECRET" not in result.output


def with_item(dialect, item):
    """The stream with an item of an unknown type after its text."""
    events = {
        "chat": [chunk({"novel": item})],
        "gemini": [candidate({"novel": item})],
        "anthropic": [
            typed("content_block_start", index=7, content_block=item),
            typed("content_block_stop", index=7),
        ],
        "responses": [
            typed(f"response.output_item.{step}", output_index=7, item=item) for step in ("added", "done")
        ],
    }[dialect]
    place = {"responses": 8, "anthropic": 6}.get(dialect, 3)
    return [*STREAMS[dialect][:place], *events, *STREAMS[dialect][place:]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_unknown_item_passes_and_waits_for_the_gate_if_it_has_a_call_id(dialect):
    plain, runnable = (
        with_item(dialect, typed("novel", mark="MARK", **more)) for more in ({}, {"call_id": "n"})
    )
    assert b"MARK" in run(plain[:-1], dialect).output and b"MARK" in run(runnable, dialect).output
    assert b"MARK" not in run(runnable[:-1], dialect).output


@pytest.mark.parametrize("dialect", ["responses", "anthropic"])
def test_an_unknown_event_passes_or_leaves_a_note(dialect):
    event, stream = typed("response.novel", mark="MARK"), STREAMS[dialect]
    early, late = [stream[0], event, *stream[1:]], [*stream[:-1], event, stream[-1]]
    assert b"MARK" in run(early[:-1], dialect).output and b"MARK" in run(late, dialect).output
    assert b"MARK" not in run(late[:-1], dialect).output  # It came after a call had begun.
    assert Run(*map(frame, early), upstream=dialect, client="chat").notes


def test_a_hosted_tools_progress_lies_between_its_items_events():
    search = typed("web_search_call", id="w", status="completed")
    events = with_item("responses", search)
    events.insert(9, typed("response.web_search_call.searching", item_id="w", output_index=7))
    result = run(events, "responses")
    before, progress, after = result.events[
        (place := result.names.index("web_search_call.searching")) - 1 : place + 2
    ]
    assert (before.data["item"]["id"], progress.data["output_index"], after.data["item"]) == ("w", 1, search)
    assert [event.data["sequence_number"] for event in result.events] == list(range(len(result.events)))


class Shouting(Filter):
    def rewrite(self, text, kind):
        return text.upper()


@pytest.mark.parametrize(
    ("dialect", "path"), [(d, p) for d, p in PLACES if "usage" not in str(p).lower()], ids=str
)
def test_no_unknown_field_gives_filtered_text_away(dialect, path):
    result = run(planted(STREAMS[dialect], path, "MIRROR"), dialect, filters=[Shouting()])
    assert b"MIRROR" not in result.output and "output_dropped" in result.notes


def test_a_chat_client_gets_reasoning_in_its_providers_spelling_too():
    result = Run(
        frame(chunk({"reasoning": "Hm."})), frame(chunk({"content": "a"}, "stop")), DONE, client="chat"
    )
    message = result.translator.response()["choices"][0]["message"]
    assert (
        message["reasoning"] == message["reasoning_content"] == "Hm."
        and b'"reasoning":"Hm."' in result.output
    )


def test_a_gateways_one_provider_keeps_its_ids_for_an_answer_that_is_not_stored():
    body = json.dumps({"model": "m", "input": "a", "store": False, "stream": True}).encode()
    relay = Gateway(url="http://upstream.invalid/v1", upstream="responses").open(
        "POST", "/v1/responses", {}, body
    )
    relay.head(200, {"content-type": "text/event-stream"})
    sent = b"".join(relay.feed(frame(event)) for event in STREAMS["responses"])
    sent += b"".join(command for command in relay.commands if isinstance(command, bytes))
    assert b'"response":{"id":"r",' in sent and b'"item_id":"m"' in sent


def test_a_route_that_is_not_served_does_not_blame_the_base_url():
    assert "does not serve" in why_no_route("/v1/embeddings")
    assert all("base URL" in why_no_route(path) for path in ("/embeddings", "/v1/v1/embeddings"))
