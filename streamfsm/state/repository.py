"""Stored responses. Each keeps only what it added to the history, so a chain's storage is linear.

response:ID    the response as its client got it; without it, the response cannot be found
increment:ID   its input and output, which outlive it for as long as a later response needs them
children:ID    how many responses continue it
item:ID        one item of an output, for `item_reference`

This is version 1 of the format. A key is OWNER:KIND:ID, and a value is "1:" and JSON; one of a later version
gives 503 and is left as it is. `conversations.py` has two more kinds, `conversation` and `entry`.
An increment names its parent, and every 8th, 64th and 512th names that many ancestors, so a chain of 1,000
takes at most 24 reads.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from streamfsm.core.jsontext import Json
from streamfsm.core.limits import Limits
from streamfsm.exchange import RequestError
from streamfsm.state.conversations import ConversationMark, Conversations, name_of
from streamfsm.state.copying import GAP, around
from streamfsm.state.errors import not_found, parent_not_found, state_error
from streamfsm.state.gathering import Gatherer, Replaced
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
    is_compacted: bool = False  # The arrays lack what a compaction has replaced.


class ResponseRepository:
    """One owner's stored responses, and the histories that they form."""

    def __init__(self, store: OwnerStore, limits: Limits) -> None:
        self._store = store
        self.limits = limits
        self.conversations = Conversations(store, limits)

    def response(self, response_id: str) -> Json:
        response = self._store.get(f"response:{response_id}", Json)
        if response is None:
            raise not_found("Response", response_id)
        return response

    def chain(self, response_id: str, gatherer: Gatherer, *, is_listed: bool = False) -> History:
        """The history through a response's output: whole, or an error.

        It begins at the last response that compacted all before it. If it `is_listed`, that is an ancestor.
        """
        history = History()
        for each, increment in self._increments(response_id):
            if not history.response_ids:
                history.is_warm_up = increment.is_warm_up
            history.response_ids.append(each)
            was_replaced = gatherer.replaced
            history.arrays.append(gatherer.add(increment.output))
            if gatherer.replaced is Replaced.EVERYTHING is not was_replaced:
                if not (is_listed and each == response_id):
                    history.arrays.append(Raw(b"[]"))
                    break
                gatherer.replaced = Replaced.NOTHING
            history.arrays.append(gatherer.add(increment.input))
        else:
            if increment.conversation:
                self._add_marked(history, increment.conversation, gatherer)
        history.arrays.reverse()
        history.names += [f"increment:{each}" for each in history.response_ids]
        return history

    def _increments(self, response_id: str) -> Iterator[tuple[str, Increment]]:
        """A response's own, and then its ancestors'. Each read brings no more than one request once held."""
        if self._store.read([f"response:{response_id}"]) == [None]:
            raise parent_not_found(response_id)
        seen, wanted = set(), [response_id]
        while wanted:
            values = self._store.read([f"increment:{each}" for each in wanted])
            for each, value in zip(wanted, values, strict=True):
                if value is None or each in seen:  # a loop, if an upstream's ids repeat
                    raise parent_not_found(response_id, _LOST)
                seen.add(each)
                yield each, (oldest := unpack(value, Increment))
            wanted = oldest.ancestors

    def conversation(self, conversation_id: str, gatherer: Gatherer) -> History:
        conversation, _ = self.conversations.open(conversation_id, "conversation")
        ids = conversation.ids()
        array = self.conversations.gather(conversation, ids, gatherer)
        return History([array], conversation=conversation.mark(), conversation_ids=ids)

    def _add_marked(self, history: History, mark: ConversationMark, gatherer: Gatherer) -> None:
        lost = parent_not_found(history.response_ids[0], _LOST)
        try:
            conversation, _ = self.conversations.open(mark.id)
            history.conversation_ids = ids = conversation.ids(mark.length)
            history.arrays.append(self.conversations.gather(conversation, ids, gatherer))
        except RequestError as error:
            raise lost if error.status == 404 else error from None
        if len(ids) != mark.length - mark.deleted:
            raise lost
        history.names += name_of(mark.id), *conversation.names(conversation.ids())

    def referenced(self, item_ids: Sequence[str], gatherer: Gatherer) -> list[Raw]:
        """Each item is read once, and counted as often as it is named."""
        times, found = Counter(item_ids), {}
        for item_id, item in self._items(list(times)):
            gatherer.count(len(item) * times[item_id])
            found[item_id] = item
        return [found[item_id] for item_id in item_ids]

    def _items(self, item_ids: Sequence[str]) -> Iterator[tuple[str, Raw]]:
        values = chain.from_iterable(self._store.read_in_batches([f"item:{each}" for each in item_ids]))
        in_inputs = []
        for item_id, value in zip(item_ids, values, strict=True):
            if value is not None:
                yield item_id, unpack(value, Raw)
            elif match := _INPUT_ID.fullmatch(item_id):
                in_inputs.append((match[2], int(match[1]), item_id))
            else:
                raise not_found("Item", item_id, "input")
        for response_id, places in groupby(sorted(in_inputs), lambda place: place[0]):
            shown, value = self._store.read([f"response:{response_id}", f"increment:{response_id}"])
            given = split(unpack(value, Increment).input) if shown and value else []
            for _, index, item_id in places:
                if index >= len(given):
                    raise not_found("Item", item_id, "input")
                yield item_id, given[index].copy()  # A view would keep all of that input alive.

    def input_items(self, response_id: str, query: Mapping[str, str]) -> Json:
        """All that the model was given, inherited items too."""
        gatherer = Gatherer(self.limits.max_request_bytes + self.limits.max_output_bytes, trims=False)
        try:
            history = self.chain(response_id, gatherer, is_listed=True)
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
            parent = history.response_ids[0]
            count, shown = self._store.read(names := [f"children:{parent}", f"response:{parent}"])
            children = unpack(count, int) if count else 0
            entries[names[0]], expect[names[0]] = children + 1, count
            if not children:  # Then only its own entry keeps the parent's increment from being erased.
                if shown is None:
                    raise parent_not_found(parent, "It was deleted while this response was being made.")
                expect[names[1]] = shown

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
