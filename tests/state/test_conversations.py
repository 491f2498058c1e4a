import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from streamfsm import RequestError, Translator
from streamfsm.state import Resolver
from tests.state.model import TOOL, calls, says, spoken
from tests.state.support import RESULT, Watched, contents, lose, say, user


def texts(sdk, conversation):
    return [
        item.content[0].text for item in sdk.conversations.items.list(conversation.id, order="asc", limit=2)
    ]


def test_a_conversation_gathers_each_turn_and_gives_it_to_the_next(connect, each_store, model):
    sdk = connect(each_store)
    conversation = sdk.conversations.create(items=[user("Zero.")], metadata={"topic": "a"})
    model.will(says("Uno."), says("Dos."))
    first = say(sdk, "One.", conversation=conversation.id)
    list(say(sdk, "Two.", conversation={"id": conversation.id}, stream=True, store=False))
    assert first.conversation.id == conversation.id
    assert [role for role, _ in spoken(model.last)][-2:] == ["assistant", "user"]
    assert texts(sdk, conversation) == ["Zero.", "One.", "Uno.", "Two.", "Dos."]
    assert sdk.conversations.update(conversation.id, metadata={"topic": "b"}).metadata == {"topic": "b"}
    assert sdk.conversations.retrieve(conversation.id).metadata == {"topic": "b"}


def test_items_are_added_read_and_deleted(sdk, store):
    conversation = sdk.conversations.create()
    items, of = sdk.conversations.items, {"conversation_id": conversation.id}
    assert texts(sdk, conversation) == []
    answered = say(sdk, "Elsewhere.")
    twice = user("One.") | {"id": "msg_mine"}
    added = items.create(conversation.id, items=[twice, twice, {"id": answered.output[0].id}]).data
    assert len({item.id for item in added}) == 3
    assert items.retrieve("msg_mine", **of) == added[0]
    assert items.delete("msg_mine", **of).id == conversation.id
    assert texts(sdk, conversation) == ["One.", "Answer 1."]
    for ask in items.retrieve, items.delete:
        with pytest.raises(openai.NotFoundError):
            ask("msg_mine", **of)
    with pytest.raises(openai.BadRequestError, match="a type or a role"):
        items.create(conversation.id, items=[{}])
    assert sdk.conversations.delete(conversation.id).deleted
    sdk.responses.delete(answered.id)
    assert contents(store) == {}
    with pytest.raises(openai.NotFoundError):
        say(sdk, "Two.", conversation=conversation.id)


@pytest.mark.parametrize("value", [b"1e999", b"[" * 300 + b"]" * 300], ids=["huge", "deep"])
def test_an_item_that_could_not_be_read_back_is_refused(store, value):
    with pytest.raises(RequestError) as raised:
        Resolver(store).serve("POST", "/v1/conversations", body=b'{"items":[{"role":"user","x":%b}]}' % value)
    assert (raised.value.status, raised.value.path, contents(store)) == (400, "items", {})


def test_a_tool_step_may_send_again_what_the_conversation_holds(sdk, model):
    conversation = sdk.conversations.create()
    model.will(calls())
    first = say(sdk, "Look.", conversation=conversation.id, tools=[TOOL])
    again = [{"type": "item_reference", "id": item.id} for item in first.output]
    say(sdk, [*again, RESULT], conversation=conversation.id, tools=[TOOL])
    assert [role for role, _ in spoken(model.last)] == ["user", "assistant", "tool"]
    assert len(model.last["messages"][1]["tool_calls"]) == 1


def test_a_failed_response_adds_nothing(sdk, model):
    conversation = sdk.conversations.create()
    model.will([], [], [])
    assert list(say(sdk, "One.", conversation=conversation.id, stream=True))[-1].type == "response.failed"
    assert texts(sdk, conversation) == []


def test_a_response_made_in_a_conversation_continues_from_how_it_was_then_or_not_at_all(sdk, model):
    conversation = sdk.conversations.create(items=[user("Zero.") | {"id": "msg_0"}])
    first = say(sdk, "One.", conversation=conversation.id)
    later = say(sdk, "Later.", conversation=conversation.id)
    sdk.conversations.items.delete(later.output[0].id, conversation_id=conversation.id)
    fork = say(sdk, "Fork.", first)
    assert "Zero." in json.dumps(model.last) and "Later." not in json.dumps(model.last)
    listed = sdk.responses.input_items.list(fork.id, order="asc")
    assert [item.content[0].text for item in listed] == ["Zero.", "One.", "Answer 1.", "Fork."]
    assert texts(sdk, conversation) == ["Zero.", "One.", "Answer 1.", "Later."]
    for remove in (
        lambda: sdk.conversations.items.delete("msg_0", conversation_id=conversation.id),
        lambda: sdk.conversations.delete(conversation.id),
    ):
        remove()
        with pytest.raises(openai.BadRequestError, match="was deleted"):
            say(sdk, "More.", fork)


def test_a_lost_item_is_an_error_until_it_is_deleted(sdk, store):
    conversation = sdk.conversations.create(items=[user("Zero.") | {"id": "msg_0"}])
    lose(store, "entry", f"{conversation.id}:msg_0")
    with pytest.raises(openai.NotFoundError, match="A part of the conversation"):
        say(sdk, "One.", conversation=conversation.id)
    sdk.conversations.items.delete("msg_0", conversation_id=conversation.id)
    assert say(sdk, "One.", conversation=conversation.id).status == "completed"


def test_turns_at_the_same_time_all_land_each_in_one_piece(each_store):
    resolver = Resolver(each_store)
    path = "/v1/conversations/" + resolver.serve("POST", "/v1/conversations")["id"]

    def turn(number):
        resolved = resolver.resolve({"input": str(number), "conversation": path.rpartition("/")[2]})
        translator = Translator()
        translator.feed(b"".join(says(str(number))))
        resolved.finish(translator.response())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(turn, range(24)))
    said = [
        int(item["content"][0]["text"])
        for item in resolver.serve("GET", f"{path}/items", {"limit": "100"})["data"]
    ]
    assert said[::2] == said[1::2] and sorted(said[::2]) == list(range(24))


class Contended(Watched):
    """Its conditional writes lose `losses` races before each that wins."""

    losses = lost = 0

    def write(self, entries, renew, expect):
        self.lost = (self.lost + 1) % (self.losses + 1) if expect else 0
        return not self.lost and super().write(entries, renew, expect)


def test_a_write_that_loses_a_race_is_made_again_but_not_for_ever(connect):
    sdk = connect(store := Contended())
    store.losses = 1
    conversation = sdk.conversations.create()
    (item,) = sdk.conversations.items.create(conversation.id, items=[user("Zero.")]).data
    first = say(sdk, "One.", conversation=conversation.id)
    sdk.conversations.update(conversation.id, metadata={})
    sdk.conversations.items.delete(item.id, conversation_id=conversation.id)
    assert texts(sdk, conversation) == ["One.", "Answer 1."]
    store.losses = 10**6
    with pytest.raises(RequestError, match="too many requests"):
        Resolver(store, "key-one").serve("DELETE", f"/conversations/{conversation.id}")
    store.losses = 1
    sdk.responses.delete(first.id)
    sdk.conversations.delete(conversation.id)
    assert contents(store.inner) == {}
