"""What only one dialect can say reaches a client of that dialect, in place, and still ends by the gate."""

import pytest

from streamfsm import Translator, Usage, check_stream
from streamfsm.core.context import Context
from streamfsm.core.provider_state import decode_blob
from tests.support.events import added, anthropic, block, completed, done, event, parts
from tests.support.sdks import anthropic_message
from tests.support.streams import DONE, Run, call, chunk, finish, frame, text, thought, translator

CITED = {
    "type": "web_search_result_location",
    "url": "https://example.com",
    "encrypted_index": "E",
    "cited_text": "x",
    "title": "T",
}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "moon"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
USE = {
    "type": "tool_use",
    "id": "toolu_Zk39Qb7x2",
    "name": "f",
    "input": {"a": 1},
    "caller": {"type": "direct"},
}
CONTENT = [
    {"type": "thinking", "thinking": "Hm.", "signature": "S"},
    SEARCH,
    FOUND,
    {"type": "text", "text": "It is "},
    {"type": "text", "text": "full.", "citations": [CITED]},
    USE,
]
BLOCKS = [
    *block(0, {"type": "thinking"}, {"thinking": "Hm."}, {"signature": "S"}),
    *block(1, SEARCH | {"input": {}}, {"partial_json": '{"query":'}, {"partial_json": '"moon"}'}),
    *block(2, FOUND),
    *block(3, {"type": "text"}, {"text": "It is "}),
    *block(4, {"type": "text"}, {"citation": CITED}, {"text": "full."}),
    *block(5, USE | {"input": {}}, {"partial_json": '{"a":1}'}),
]


@pytest.mark.parametrize("calls", ["streamed", "held"])
def test_anthropics_blocks_come_back_as_they_were(calls):
    container = {"container": {"id": "k", "expires_at": "2030-01-01T00:00:00Z"}}
    run = anthropic(*BLOCKS, stop="tool_use", details=container, client="anthropic", calls=calls)
    assert anthropic_message(run.output).to_dict(exclude_none=True)["content"] == CONTENT
    assert (run.translator.response()["content"], run.notes) == (CONTENT, [])
    assert run.translator.response()["container"] == container["container"]

    whole = translator("anthropic", "anthropic")
    whole.feed_response(run.translator.response())
    assert whole.response() == run.translator.response()


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
def test_a_paused_turn_is_an_error_only_to_other_dialects(reason):
    summary = block(
        0, {"type": "compaction", "content": None}, {"type": "compaction_delta", "content": "So far"}
    )
    own, other = (anthropic(*summary, stop=reason, client=client) for client in ("anthropic", "chat"))
    body = own.translator.response()
    assert (body["stop_reason"], body["content"]) == (reason, [{"type": "compaction", "content": "So far"}])
    assert (own.outcome.status, own.events[-1].type, other.outcome.http_status) == (
        "incomplete",
        "message_stop",
        502,
    )
    assert Run(text("a"), finish(reason), client="anthropic").events[-1].type == "error"


def test_half_a_hosted_block_is_not_passed_on():
    pieces = block(0, SEARCH | {"input": {}}, {"partial_json": '{"que'})[:-1]
    assert (
        b"server_tool_use"
        not in Run(*pieces, event("message_stop"), upstream="anthropic", client="anthropic").output
    )


@pytest.mark.parametrize("field", ["stop_reason", "matched_stop"])
def test_the_stop_sequence_that_matched_is_named(field):
    def stop(run):
        return [run.translator.response()[key] for key in ("stop_reason", "stop_sequence")]

    assert stop(Run(text("a"), chunk(finish="stop", choice={field: "END"}), client="anthropic")) == [
        "stop_sequence",
        "END",
    ]
    assert stop(Run(text("a"), chunk(finish="stop", choice={field: 128009}), client="anthropic")) == [
        "end_turn",
        None,
    ]
    own = anthropic(stop="stop_sequence", details={"stop_sequence": "END"}, client="anthropic")
    assert stop(own) == ["stop_sequence", "END"]


def test_an_anthropic_client_starts_with_an_estimate_and_ends_with_the_count():
    counted = chunk(finish="stop", usage={"prompt_tokens": 31, "completion_tokens": 2})
    run = Run(text("a"), counted, client="anthropic", context=Context(prompt_tokens=25))
    assert (run.events[0].data["message"]["usage"]["input_tokens"], run.outcome.usage) == (25, Usage(31, 2))
    assert anthropic(client="anthropic").events[0].data["message"]["usage"]["input_tokens"] == 3


PATCH = {
    "type": "apply_patch_call",
    "id": "p",
    "call_id": "c",
    "status": "completed",
    "operation": {"type": "delete_file", "path": "old.txt"},
}
SEARCHED = {
    "type": "web_search_call",
    "id": "w",
    "status": "completed",
    "action": {"type": "search", "query": "q"},
}


def test_responses_items_pass_in_place_and_its_builtin_calls_wait_for_the_gate():
    filed = {"type": "file_citation", "file_id": "f", "filename": "a", "index": 0}
    message = {"type": "message", "content": [{"type": "output_text", "text": "a", "annotations": [filed]}]}
    pieces = [
        added(SEARCHED),
        done(SEARCHED),
        done(message),
        added(PATCH | {"status": "in_progress"}),
        done(PATCH),
    ]
    first, second, third = Run(*pieces, completed(), upstream="responses").final["output"]
    assert (first, second["content"][0]["annotations"], third) == (SEARCHED, [filed], PATCH)
    assert b"old.txt" not in Run(*pieces, upstream="responses").output


@pytest.mark.parametrize(
    ("opened", "closed"),
    [
        ({"type": "new_call", "execution": "client"}, {}),
        ({"type": "new_call"}, {"execution": "client"}),
        ({"type": "shell_call", "environment": {"type": "container"}}, {"environment": {"type": "local"}}),
        ({"type": "tool_search_call", "execution": "server"}, {"execution": "client"}),
        ({"type": "shell_call", "environment": {}}, {}),
        ({"type": "shell_call", "environment": {"type": "elsewhere"}}, {}),
        ({"type": "shell_call", "execution": "server"}, {}),
    ],
)
def test_whatever_says_that_the_client_runs_it_waits_for_the_gate(opened, closed):
    opened = opened | {"id": "n", "call_id": "c"}
    pieces = [added(opened), done(opened | closed)]
    assert not Run(*pieces, upstream="responses").released
    (released,) = Run(*pieces, completed(), upstream="responses").released
    assert (released["type"], released["call_id"]) == (opened["type"], "c")


FUNCTION = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
NEW = {"type": "new_call", "call_id": "c", "execution": "client"}


@pytest.mark.parametrize(
    "calls",
    [(PATCH, PATCH | {"id": "q", "operation": {}}), (FUNCTION, PATCH), (PATCH, FUNCTION), (PATCH, NEW)],
)
def test_a_builtin_call_shares_its_id_with_no_other_call(calls):
    run = Run(completed(*calls), upstream="responses")
    ids = [item["call_id"] for item in run.released]
    assert len(ids) == 2 and ids.count("c") == 1
    assert {item["call_id"] for item in run.final["output"]} == set(ids)


def test_a_builtin_call_takes_no_id_from_the_history():
    (released,) = Run(completed(PATCH), upstream="responses", context=Context(used_call_ids={"c"})).released
    assert released["call_id"] != "c" and released | {"call_id": "c"} == PATCH


def test_a_builtin_call_has_the_id_that_it_closed_with_or_none():
    asks = {"type": "mcp_approval_request", "id": "m", "name": "f", "arguments": "{}"}
    pieces = added(PATCH | {"call_id": None}), done(PATCH), done(asks), completed()
    assert Run(*pieces, upstream="responses").final["output"] == [PATCH, asks]


def test_an_item_without_a_type_is_left_out():
    run = Run(done({"id": "n"}), completed(), upstream="responses")
    assert run.final["output"] == [] and "output_dropped" in run.notes
    run = anthropic(*block(0, {"id": "n"}), client="anthropic")
    assert b"content_block" not in run.output and "output_dropped" in run.notes


def test_a_builtin_call_that_the_client_cannot_take_is_no_success():
    assert Run(completed(PATCH), upstream="responses", client="chat").ending == (
        "failed",
        "invalid_tool_call",
    )


def test_a_shell_that_the_provider_runs_is_no_call():
    shell = {"type": "shell_call", "call_id": "c", "environment": {"type": "container_reference"}}
    output = [shell, {"type": "shell_call_output", "call_id": "c", "output": []}]
    assert Run(completed(*output), upstream="responses").final["output"] == output


def test_geminis_parts_and_metadata_pass():
    code = {"executableCode": {"code": "1"}, "thoughtSignature": "U0lH"}
    grounding = {"webSearchQueries": ["q"], "groundingChunks": [{"web": {"uri": "https://example.com"}}]}
    last = parts({"text": "b"}, finishReason="STOP", groundingMetadata=grounding)
    run = Run(parts({"text": "a"}, code), last, upstream="gemini", client="gemini")
    [candidate] = run.translator.response()["candidates"]
    assert (candidate["content"]["parts"], candidate["groundingMetadata"]) == (
        [{"text": "a"}, code, {"text": "b"}],
        grounding,
    )
    assert run.events[1].data["candidates"][0]["content"]["parts"] == [code]


def test_chats_images_pass():
    images = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    run = Run(chunk({"images": images}), DONE, client="chat")
    assert run.events[1].data["choices"][0]["delta"] == {"images": images}
    assert run.translator.response()["choices"][0]["message"]["images"] == images


def test_state_is_tied_to_its_issuer_even_for_the_same_dialect():
    context = Context(issuer="east")
    blocks = [*BLOCKS[:4], *block(1, {"type": "redacted_thinking", "data": "R"})]
    thinking, redacted = anthropic(*blocks, client="anthropic", context=context).translator.response()[
        "content"
    ]
    signed = parts({"functionCall": {"name": "f"}, "thoughtSignature": "U0lH"}, finishReason="STOP")
    gemini = Run(signed, upstream="gemini", client="gemini", context=context).translator.response()
    reasoning = Run(
        completed({"type": "reasoning", "encrypted_content": "E"}), upstream="responses", context=context
    )
    chat = Run(call(0, "a", "f", "{}", extra_content={"s": 1}), DONE, client="chat", context=context)
    blobs = [
        thinking["signature"],
        redacted["data"],
        gemini["candidates"][0]["content"]["parts"][0]["thoughtSignature"],
        reasoning.final["output"][0]["encrypted_content"],
        chat.translator.response()["choices"][0]["message"]["reasoning_details"][0]["data"],
    ]
    assert [decode_blob(blob)[0].issuer for blob in blobs] == ["east"] * 5


def test_reasoning_is_signed_for_a_client_that_returns_nothing_else():
    [item] = Run(thought("Hm."), DONE, context=Context(wants_reasoning=True)).final["output"]
    assert [state.text for state in decode_blob(item["encrypted_content"])] == ["Hm."]


def test_a_signature_that_comes_before_the_name_stays_with_its_call():
    pieces = call(0, "a", "f", "{}"), call(1, "b", extra_content={"s": 1}), call(1, None, "g", "{}"), DONE
    calls = Run(*pieces, client="chat").translator.response()["choices"][0]["message"]["tool_calls"]
    assert [each.get("extra_content") for each in calls] == [None, {"s": 1}]


def test_a_hosted_item_cannot_take_an_id_that_is_minted_later():
    search = {"type": "web_search_call", "id": "msg_T_1", "status": "completed"}
    message = {"type": "message", "content": [{"type": "output_text", "text": "a"}]}
    ended = frame(
        {"type": "response.completed", "response": {"status": "completed", "output": [search, message]}}
    )
    hosted, said = Run(ended, upstream="responses").final["output"]
    assert said["id"] == "msg_T_1" != hosted["id"]


def test_fields_of_an_inner_object_that_our_event_lacks_do_not_break_its_json():
    events = [
        {"type": "message_start", "message": {"model": "m"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0, "delta": {"novel": 1}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    translator = Translator("anthropic", "anthropic")
    frames = b"".join(map(translator.feed_chunk, events)) + translator.close()
    assert check_stream(frames, "anthropic") == []
    assert [note.code for note in translator.notes] == ["output_dropped"]


def test_another_dialects_event_gives_a_chat_client_none_of_its_fields():
    translator = Translator("chat", "chat")
    frames = (
        translator.feed_chunk({"type": "message_delta", "usage": {"output_tokens": 3}}) + translator.close()
    )
    assert check_stream(frames, "chat") == []


@pytest.mark.parametrize("reason", ["pause_turn", "compaction", "server_timeout"])
def test_a_turn_that_anthropic_has_paused_passes_as_no_success(reason):
    message = {"type": "message", "content": [], "stop_reason": reason, "stop_details": {"resumption": "r"}}
    translator = Translator("anthropic", "anthropic")
    frames = translator.feed_response(message)
    assert translator.outcome.status == "incomplete" and reason.encode() in frames
    assert check_stream(frames, "anthropic", source=b"") == []
