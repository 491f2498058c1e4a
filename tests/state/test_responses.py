"""Stored responses, as the openai SDK meets them through the transports."""

import json

import openai
import pytest

from streamfsm import RequestError, Translator, convert_request, parse_events
from streamfsm.gateway.peek import peek
from streamfsm.state import Resolver
from streamfsm.store import open_store
from tests.state.model import TOOL, calls, cut_in_a_call, says, spoken
from tests.state.support import RESULT, Watched, chain, contents, lose, say, user
from tests.state.validity import check_stream
from tests.support.streams import DONE, chunk, finish, frame, text

MISSHAPEN = b'1:{"input":["x"],"output":["x"]}'


def test_a_chain_asks_the_upstream_just_what_a_resent_history_would(connect, each_store, model):
    sdk = connect(each_store, profile="openrouter")
    details = [{"type": "reasoning.encrypted", "data": "SEALED"}]
    model.will([chunk({"reasoning_details": details}), *calls()])
    first = say(sdk, "What is there?", tools=[TOOL], instructions="Old rules.")
    second = say(sdk, [RESULT], first, tools=[TOOL], instructions="New rules.")
    chained = model.last
    history = [{"role": "user", "content": "What is there?"}, *first.to_dict()["output"], RESULT]
    say(sdk, history, tools=[TOOL], instructions="New rules.", store=False)
    assert json.dumps(chained) == json.dumps(model.last)
    assert "SEALED" in json.dumps(chained) and "Old rules" not in json.dumps(chained)
    assert (second.previous_response_id, second.store) == (first.id, True)
    assert sdk.responses.retrieve(second.id) == second


def sealed_answer(dialect):
    """Reasoning with opaque state, and then a call."""
    if dialect == "gemini":
        part = {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "SEAL"}
        return frame({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})
    if dialect == "anthropic":
        blocks = [
            {"type": "redacted_thinking", "data": "SEAL"},
            {"type": "tool_use", "id": "call_1", "name": "look", "input": {}},
        ]
        events = [{"type": "message_start", "message": {"id": "msg_1", "content": []}}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        events += {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}
    else:
        output = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEAL"},
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look", "arguments": "{}"},
        ]
        events = [{"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}}]
        for index, item in enumerate(output):
            for step in "added", "done":
                events.append({"type": f"response.output_item.{step}", "output_index": index, "item": item})
        whole = {"id": "resp_1", "status": "completed", "output": output}
        events.append({"type": "response.completed", "response": whole})
    return b"".join(frame(event, event["type"], separators=None) for event in events).replace(b"\n", b"\r\n")


@pytest.mark.parametrize("upstream", ["anthropic", "gemini", "responses"])
def test_every_dialect_gets_its_opaque_state_back_from_a_chain(store, upstream):
    resolver, fields = Resolver(store), {"model": "m", "tools": [TOOL], "reasoning": {"effort": "low"}}
    resolved = resolver.resolve(fields | {"input": "Look.", "stream": True})
    translator = convert_request(resolved.body, upstream=upstream).translator()
    first = check_stream(resolved.feed(translator.feed(sealed_answer(upstream)) + translator.close()))
    result = RESULT | {"call_id": first["output"][-1]["call_id"]}
    chained = resolver.resolve(fields | {"input": [result], "previous_response_id": first["id"]}).body
    resent = fields | {"input": [user("Look."), *first["output"], result], "store": False}
    asked, again = (convert_request(body, upstream=upstream).body for body in (chained, resent))
    assert asked == again and "SEAL" in json.dumps(asked)


def test_a_stream_is_saved_before_its_terminal_event_and_echoes_its_state(sdk):
    first = say(sdk, "One.")
    for event in say(sdk, "Two.", first, stream=True):
        if event.type == "response.completed":
            assert sdk.responses.retrieve(event.response.id).to_dict() == event.response.to_dict()
        if hasattr(event, "response"):
            assert (event.response.previous_response_id, event.response.store) == (first.id, True)
    assert event.type == "response.completed"


@pytest.mark.parametrize("held", ["held", "streamed"])
def test_a_withheld_call_never_comes_back(store, held):
    resolver = Resolver(store)
    resolved = resolver.resolve({"model": "m", "input": "Look.", "tools": [TOOL], "stream": True})
    translator = convert_request(resolved.body).translator(calls=held)
    frames = resolved.feed(translator.feed(b"".join(cut_in_a_call()))) + resolved.feed(translator.close())
    cut = check_stream(frames)
    assert cut["status"] == "incomplete"
    going_on = {"model": "m", "previous_response_id": cut["id"]}
    history = json.loads(resolver.resolve(going_on).body)["input"]
    assert [item["type"] for item in history] == ["message", "message"]
    with pytest.raises(RequestError, match="No tool call found"):
        resolver.resolve(going_on | {"input": [RESULT | {"call_id": "call_cut"}]})
    with pytest.raises(RequestError, match="not found"):
        resolver.resolve({"input": [{"id": cut["id"].replace("resp", "fc") + "_1"}]})


def test_a_stray_result_fails_a_continuation_and_is_repaired_in_a_resent_history(sdk, model):
    first = say(sdk, "One.")
    with pytest.raises(openai.BadRequestError, match=r"No tool call found .* 'call_1'"):
        say(sdk, [RESULT], first)
    own_call = {"type": "function_call", "call_id": "call_1", "name": "look", "arguments": "{}"}
    assert say(sdk, [own_call, RESULT], first).status == "completed"
    say(sdk, [{"role": "user", "content": "One."}, RESULT])
    assert "a cat" in json.dumps(model.last)


def test_references_stand_for_output_items_and_listed_input_items(sdk, model):
    model.will(says("Blue."))
    first = say(sdk, "Pick a colour.")
    (asked,) = sdk.responses.input_items.list(first.id)
    again = [{"id": asked.id}, {"type": "item_reference", "id": first.output[0].id}]
    say(sdk, [*again, {"role": "user", "content": "Why?"}], store=False)
    assert spoken(model.last) == [("user", "Pick a colour."), ("assistant", "Blue."), ("user", "Why?")]
    with pytest.raises(openai.NotFoundError):
        say(sdk, [{"id": asked.id}, {"id": asked.id.replace("in0", "in1")}])
    sdk.responses.delete(first.id)
    for reference in again:
        with pytest.raises(openai.NotFoundError) as raised:
            say(sdk, [reference])
        assert raised.value.param == "input"


def test_input_items_page_through_the_whole_history_under_stable_unique_ids(sdk):
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    twice = {"id": "msg_mine", "role": "user", "content": [picture]}
    first = say(sdk, [{"role": "assistant", "content": "Hello."}, twice])
    last = say(sdk, [twice], say(sdk, "Two.", first))
    items = list(sdk.responses.input_items.list(last.id, limit=2, order="asc"))
    assert [item.role for item in items] == ["assistant", "user"] * 3
    assert len({item.id for item in items}) == 6
    assert (items[1].id, items[2].id) == ("msg_mine", first.output[0].id)
    assert (items[0].content[0].type, items[1].content[0].detail) == ("output_text", "auto")
    assert list(sdk.responses.input_items.list(last.id)) == items[::-1]
    for query in {"limit": 0}, {"limit": 101}, {"limit": "x"}, {"order": "up"}:
        with pytest.raises(openai.BadRequestError, match=next(iter(query))):
            sdk.responses.input_items.list(last.id, **query)
    with pytest.raises(openai.NotFoundError):
        sdk.responses.input_items.list(last.id, after="msg_other")


def test_nothing_is_written_for_store_false(sdk, store):
    first = say(sdk, "One.")
    before = contents(store)
    for stream in False, True:
        answer = say(sdk, "Two.", first, store=False, stream=stream)
        response = list(answer)[-1].response if stream else answer
        assert (response.store, response.previous_response_id) == (False, first.id)
    assert contents(store) == before


def grow(resolver, parent, turns):
    for _ in range(turns):
        resolved = resolver.resolve({"model": "m", "input": "Go on.", "previous_response_id": parent})
        translator = Translator()
        translator.feed(b"".join(says("Yes.")))
        parent = json.loads(resolved.finish(translator.response()))["id"]
    return parent


def test_a_chain_takes_linear_room_and_few_reads():
    resolver = Resolver(store := Watched())
    sizes, last = [], None
    for _ in range(2):
        last = grow(resolver, last, 100)
        sizes.append(sum(map(len, contents(store.inner).values())))
    assert sizes[1] < 2.05 * sizes[0]
    store.reads = 0
    assert len(json.loads(resolver.resolve({"previous_response_id": last}).body)["input"]) == 400
    assert store.reads < 16


def test_children_outlive_a_deleted_parent_and_the_last_one_takes_it_along(sdk, store, model):
    root, middle, leaf = chain(sdk, 3)
    fork = say(sdk, "Fork.", middle)
    for gone in root, middle, leaf:
        sdk.responses.delete(gone.id)
        for ask in sdk.responses.retrieve, sdk.responses.delete, sdk.responses.input_items.list:
            with pytest.raises(openai.NotFoundError):
                ask(gone.id)
        with pytest.raises(openai.BadRequestError) as raised:
            say(sdk, "More.", gone)
        assert (raised.value.code, raised.value.param) == (
            "previous_response_not_found",
            "previous_response_id",
        )
    say(sdk, "More.", fork, store=False)
    assert len(spoken(model.last)) == 7
    sdk.responses.delete(fork.id)
    assert contents(store) == {}


def test_deleting_a_child_never_erases_a_parent_that_others_may_need(sdk, store, model):
    root, child = chain(sdk, 2)
    sibling = say(sdk, "Other.", root)
    lose(store, "response", root.id)
    lose(store, "children", root.id)
    sdk.responses.delete(child.id)
    say(sdk, "More.", sibling)
    assert len(spoken(model.last)) == 5


def test_a_lost_ancestor_is_an_error_and_never_a_shorter_history(sdk, store):
    responses = chain(sdk, 12)
    lose(store, "increment", responses[3].id)
    with pytest.raises(openai.BadRequestError, match="has expired") as raised:
        say(sdk, "More.", responses[-1])
    assert raised.value.code == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError, match="has expired"):
        sdk.responses.input_items.list(responses[-1].id)


def test_a_chain_in_use_outlives_newer_responses_under_the_cap(connect, place, model):
    with open_store(place, max_bytes=16_000) as store:
        sdk, last = connect(store), None
        others = []
        for _ in range(8):
            others += [say(sdk, "Other.") for _ in range(2)]
            last = say(sdk, "Mine.", last)
        assert len(spoken(model.last)) == 15
        with pytest.raises(openai.NotFoundError):
            sdk.responses.retrieve(others[2].id)


def test_the_key_is_not_stored(sdk, store):
    say(sdk, "One.")
    assert contents(store) and "key-one" not in repr(contents(store))


def test_a_store_that_is_down_fails_only_the_requests_that_need_it(connect, model):
    sdk = connect(store := Watched())
    first = say(sdk, "One.")
    store.is_down = True
    for ask in (
        lambda: say(sdk, "Two.", first),
        lambda: say(sdk, "Two.", store=True),
        lambda: sdk.responses.retrieve(first.id),
        lambda: sdk.responses.input_items.list(first.id),
        lambda: sdk.conversations.create(),
    ):
        with pytest.raises(openai.InternalServerError, match="store is unavailable: it is down") as raised:
            ask()
        assert (raised.value.status_code, raised.value.code) == (503, "store_unavailable")
    assert say(sdk, "Two.", store=False).status == "completed"
    unasked = say(sdk, "Two.")
    assert (unasked.status, unasked.store) == ("completed", False)


@pytest.mark.parametrize("at_once", [True, False])
def test_a_stream_that_cannot_be_saved_fails_and_releases_no_call(at_once):
    (store := Watched()).is_down = True
    resolved = Resolver(store).resolve({"model": "m", "input": "Look.", "tools": [TOOL], "store": True})
    translator = convert_request(resolved.body).translator(calls="held")
    chunks = [b"".join(calls())] if at_once else calls()
    frames = b"".join(resolved.feed(translator.feed(each)) for each in chunks)
    response = check_stream(frames)
    assert (response["status"], response["error"]["code"]) == ("failed", "store_unavailable")
    assert b"function_call" not in frames and b"I should look." in frames


@pytest.mark.parametrize(
    ("value", "told"), [(b"2:{}", "later version"), (b"1:{", "damaged"), (MISSHAPEN, "damaged")]
)
def test_an_entry_that_cannot_be_read_is_an_error(sdk, store, value, told):
    first = say(sdk, "One.")
    store.write(dict.fromkeys(contents(store), value))
    with pytest.raises(openai.InternalServerError, match=told):
        say(sdk, [RESULT], first)


def test_background_and_what_needs_it_are_refused(sdk):
    first = say(sdk, "One.")
    for ask in (
        lambda: say(sdk, "One.", background=True),
        lambda: sdk.responses.cancel(first.id),
        lambda: sdk.responses.retrieve(first.id, stream=True),
    ):
        with pytest.raises(openai.BadRequestError, match="ackground"):
            ask()


def test_with_no_store_nothing_can_be_referred_to(connect):
    sdk = connect(None)
    first = say(sdk, "One.")
    assert first.store is False
    for fields in {"parent": first}, {"conversation": "conv_1"}:
        with pytest.raises(openai.BadRequestError, match="stored here"):
            say(sdk, "Two.", **fields)
    with pytest.raises(openai.NotFoundError, match="stored here"):
        sdk.responses.retrieve(first.id)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (b"{", ""),
        (b"[]", ""),
        (b'{"input":"\xff"}', ""),
        (b'{"input":"x","user":"\0"}', ""),
        (b'{"input":' + b"[" * 100_000, ""),
        ({"input": 3}, "input"),
        ({"input": ["text"]}, "input"),
        ({"input": [{"type": "item_reference", "id": 3}]}, "input"),
        ({"store": "yes"}, "store"),
        ({"previous_response_id": 3}, "previous_response_id"),
        ({"conversation": {"name": "x"}}, "conversation"),
        ({"conversation": "c", "previous_response_id": "r"}, "conversation"),
        ({"context_management": [{"type": "other"}]}, "context_management"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_names_its_field(store, body, param):
    with pytest.raises(RequestError) as raised:
        Resolver(store).resolve(body)
    assert (raised.value.status, raised.value.path) == (400, param)


def test_bodies_as_clients_really_send_them_are_stored_clean(store):
    resolver = Resolver(store)
    spaced = json.dumps({"model": "m", "input": [{"role": "user", "content": "half \ud83d"}]}, indent=2)
    for body in b"\xef\xbb\xbf" + spaced.encode(), spaced.replace("\\ud83d", "\ufffd").encode():
        translator = Translator()
        translator.feed(text("Yes.") + finish() + DONE)
        first = json.loads(resolver.resolve(body).finish(translator.response()))
        after = resolver.resolve(b'{"input": [ ], "previous_response_id": "%b"}' % first["id"].encode())
        assert json.loads(after.body)["input"][0]["content"] == "half \ufffd"


def test_an_upstream_that_repeats_its_ids_cannot_make_a_chain_endless(store):
    resolver, parent = Resolver(store), None
    for _ in range(2):
        resolved = resolver.resolve({"input": "One.", "previous_response_id": parent})
        parent = json.loads(resolved.finish({"id": "resp_1", "status": "completed", "output": []}))["id"]
    with pytest.raises(RequestError, match="not found"):
        resolver.resolve({"previous_response_id": parent})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        (
            {"input": [{"role": "user", "content": '"store":true "previous_response_id" item_reference'}]},
            True,
        ),
        ({"input": [{"type": "compaction", "id": "cmp_1"}], "previous_response_id": None}, True),
        ({"store": None}, False),
        ({"previous_response_id": "r"}, False),
        ({"conversation": {"id": "c"}}, False),
        ({"context_management": [{}]}, False),
        ({"input": [{"id": "msg_1"}]}, False),
        ({"input": [{"type": "compaction_trigger"}]}, False),
    ],
)
def test_a_peek_tells_which_requests_need_no_state(fields, expected):
    seen = peek(json.dumps({"input": "Hi.", "store": False} | fields).encode())
    assert (seen.uses_store or seen.needs_resolving) is not expected


def test_frames_after_the_end_are_ignored(store):
    resolved = Resolver(store).resolve({"model": "m", "input": "One."})
    frames = Translator().feed(b"".join(says("Yes.")))
    assert parse_events(resolved.feed(frames))[-1].type == "response.completed"
    assert resolved.feed(frames) == b""
