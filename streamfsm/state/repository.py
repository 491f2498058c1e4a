"""Stored responses. Each keeps only what it added to the history, so a chain's storage is linear.

response:ID    the response as its client got it; without it, the response cannot be found
increment:ID   its input and output, which outlive it for as long as a later response needs them
children:ID    how many responses continue it
item:ID        one item of an output, for `item_reference`
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from streamfsm.core.jsontext import Json
from streamfsm.exchange import RequestError
from streamfsm.state.conversations import ConversationMark, Conversations, name_of
from streamfsm.state.copying import GAP, around
from streamfsm.state.errors import not_found, parent_not_found, state_error
from streamfsm.state.items import heads_of, id_prefix, listed, listing, page, split
from streamfsm.state.owner_store import OwnerStore, cas_attempts, packed, unpack

# Every 8th increment names its last 8 ancestors, and so on. A walk then takes a few reads, not one
# for each turn, at the cost of four ids a turn.
_STRIDES = (512, 64, 8, 1)
_INPUT_ID = re.compile(r"[a-z]+_in(\d{1,9})_(.+)")  # of an input item that came without one
_LOST = "A part of its history has expired or was deleted."


class Increment(Struct, omit_defaults=True, gc=False):
    """What one stored response adds to its chain."""

    input: Raw
    output: Raw
    ancestors: list[str] = []  # the nearest first
    conversation: ConversationMark | None = None  # what precedes an increment with no ancestors
    is_warm_up: bool = False


class History(Struct):
    """All that precedes a request's own input."""

    arrays: list[Raw] = field(default_factory=list)  # of items, the oldest first
    response_ids: list[str] = field(default_factory=list)  # stored ones, the nearest first
    names: list[str] = field(default_factory=list)  # of the entries that it was read from
    conversation: ConversationMark | None = None
    conversation_ids: list[str] = field(default_factory=list)  # of the items of the first array
    is_warm_up: bool = False


class ResponseRepository:
    """One owner's stored responses, and the histories that they form."""

    def __init__(self, store: OwnerStore) -> None:
        self._store = store
        self.conversations = Conversations(store)

    def response(self, response_id: str) -> Json:
        response = self._store.get(f"response:{response_id}", Json)
        if response is None:
            raise not_found("Response", response_id)
        return response

    def chain(self, response_id: str) -> History:
        """The history through a response's output: whole, or an error."""
        if self._store.read([f"response:{response_id}"]) == [None]:
            raise parent_not_found(response_id)
        increments: dict[str, Increment] = {}
        wanted = [response_id]
        while wanted:
            values = self._store.read([f"increment:{each}" for each in wanted])
            for each, value in zip(wanted, values, strict=True):
                if value is None or each in increments:  # a loop, if an upstream's ids repeat
                    raise parent_not_found(response_id, _LOST)
                increments[each] = oldest = unpack(value, Increment)
            wanted = oldest.ancestors
        history = self._marked(oldest.conversation, response_id) if oldest.conversation else History()
        for increment in reversed(increments.values()):
            history.arrays += increment.input, increment.output
        history.response_ids = list(increments)
        history.names += [f"increment:{each}" for each in increments]
        history.is_warm_up = increments[response_id].is_warm_up
        return history

    def conversation(self, conversation_id: str) -> History:
        conversation, _ = self.conversations.open(conversation_id, "conversation")
        ids = conversation.ids()
        array = Raw(msgspec.json.encode(self.conversations.read(conversation, ids)))
        return History([array], conversation=conversation.mark(), conversation_ids=ids)

    def _marked(self, mark: ConversationMark, response_id: str) -> History:
        try:
            conversation, _ = self.conversations.open(mark.id)
            ids = conversation.ids(mark.length)
            array = Raw(msgspec.json.encode(self.conversations.read(conversation, ids)))
        except RequestError as error:
            raise parent_not_found(response_id, _LOST) if error.status == 404 else error from None
        if len(ids) != mark.length - mark.deleted:
            raise parent_not_found(response_id, _LOST)
        names = [name_of(mark.id), *conversation.names(conversation.ids())]
        return History([array], names=names, conversation_ids=ids)

    def referenced(self, item_ids: Sequence[str]) -> list[Raw]:
        values = self._store.read([f"item:{item_id}" for item_id in item_ids])
        inputs: dict[str, list[Raw]] = {}
        return [
            self._input_item(item_id, inputs) if value is None else unpack(value, Raw)
            for item_id, value in zip(item_ids, values, strict=True)
        ]

    def _input_item(self, item_id: str, inputs: dict[str, list[Raw]]) -> Raw:
        if match := _INPUT_ID.fullmatch(item_id):
            index, response_id = int(match[1]), match[2]
            if response_id not in inputs:
                shown, value = self._store.read([f"response:{response_id}", f"increment:{response_id}"])
                inputs[response_id] = split(unpack(value, Increment).input) if shown and value else []
            if index < len(inputs[response_id]):
                return inputs[response_id][index]
        raise not_found("Item", item_id, "input")

    def input_items(self, response_id: str, query: Mapping[str, str]) -> Json:
        """All that the model was given, inherited items too."""
        try:
            history = self.chain(response_id)
        except RequestError as error:
            if error.status != 400:
                raise
            self.response(response_id)
            raise state_error("", f"The input cannot be listed. {_LOST}", 404, "not_found") from None
        own = history.arrays[-2 * len(history.response_ids) : -1]
        items = dict(zip(history.conversation_ids, split(history.arrays[0]), strict=False))
        for position, array in enumerate(own):
            source = history.response_ids[-1 - position // 2]
            side = "out" if position % 2 else "in"
            for index, (item, head) in enumerate(zip(split(array), heads_of(array), strict=True)):
                usable = isinstance(head.id, str) and head.id and head.id not in items
                items[head.id if usable else f"{id_prefix(head.type)}_{side}{index}_{source}"] = item
        ids, has_more = page(list(items), query)
        return listing([listed(items[item_id], item_id) for item_id in ids], has_more)

    def save(
        self, response_id: str, response: Raw | None, increment: Increment, history: History, appends: bool
    ) -> None:
        """Store a `response`, if any, and append to the conversation if told to, in one write."""
        for _ in cas_attempts():
            entries: dict[str, Any] = {}
            expect: dict[str, bytes | None] = {}
            renew = history.names
            if response is not None:
                entries[f"response:{response_id}"] = response
                self._add_increment(response_id, increment, history, entries, expect)
            if appends and history.conversation:
                conversation, unchanged = self.conversations.open(history.conversation.id, "conversation")
                renew = renew + conversation.names(conversation.ids())
                for array in increment.input, increment.output:
                    entries |= conversation.extend(split(array), heads_of(array))
                expect |= unchanged
            if self._store.write(entries, renew, expect):
                break

    def _add_increment(
        self,
        response_id: str,
        increment: Increment,
        history: History,
        entries: dict[str, Any],
        expect: dict[str, bytes | None],
    ) -> None:
        depth = len(history.response_ids)
        increment.ancestors = history.response_ids[: next(each for each in _STRIDES if depth % each == 0)]
        increment.conversation = history.conversation
        entries[f"increment:{response_id}"] = packed(around(replace(increment, input=GAP), increment.input))
        for item, head in zip(split(increment.output), heads_of(increment.output), strict=True):
            entries[f"item:{head.id}"] = item
        if depth:
            (count,) = self._store.read([name := f"children:{history.response_ids[0]}"])
            entries[name], expect[name] = (unpack(count, int) if count else 0) + 1, count

    def delete(self, response_id: str) -> Json:
        """The response is gone at once. Its increment goes when no other response needs it."""
        heads = heads_of(msgspec.json.encode(self.response(response_id).get("output")))
        self._store.write(dict.fromkeys([f"response:{response_id}", *(f"item:{head.id}" for head in heads)]))
        unneeded: str | None = response_id
        while unneeded:
            unneeded = self._erase(unneeded, is_parent=unneeded != response_id)
        return {"id": response_id, "object": "response.deleted", "deleted": True}

    def _erase(self, response_id: str, is_parent: bool) -> str | None:
        """Erase the increment of a response that is gone and has no children, and give its parent."""
        names = [f"{kind}:{response_id}" for kind in ("response", "increment", "children")]
        for _ in cas_attempts():
            shown, value, children = seen = self._store.read(names)
            # A parent whose count has expired may have other children, so it is left to expire too.
            if shown or value is None or (unpack(children, int) if children else is_parent):
                return None
            entries: dict[str, Any] = dict.fromkeys(names)
            expect = dict(zip(names, seen, strict=True))
            parent = next(iter(unpack(value, Increment).ancestors), None)
            if parent:
                (count,) = self._store.read([name := f"children:{parent}"])
                entries[name], expect[name] = unpack(count, int) - 1 if count else None, count
            if self._store.write(entries, expect=expect):
                break
        return parent
