"""Conversations: a list of item ids, and each item under a name of its own."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode

from streamfsm.core.jsontext import Json
from streamfsm.core.limits import Limits
from streamfsm.state.errors import not_found, state_error
from streamfsm.state.gathering import Gatherer
from streamfsm.state.items import ItemHead, id_prefix, join, listed, listing, new_id, page
from streamfsm.state.owner_store import OwnerStore, cas_attempts, unpack


class ConversationMark(Struct, array_like=True):
    """A conversation as it was at some time. It tells if an item has been deleted since."""

    id: str
    length: int
    deleted: int


class Conversation(Struct):
    """A stored conversation."""

    id: str
    created_at: int
    metadata: dict[str, str]
    items: list[str | None]  # a deleted item leaves None, so that a mark's length keeps its meaning

    def shown(self) -> Json:
        return {"id": self.id, "object": "conversation", "created_at": self.created_at} | {
            "metadata": self.metadata
        }

    def ids(self, length: int | None = None) -> list[str]:
        return [item_id for item_id in self.items[:length] if item_id is not None]

    def names(self, ids: Sequence[str]) -> list[str]:
        return [f"entry:{self.id}:{item_id}" for item_id in ids]

    def mark(self) -> ConversationMark:
        return ConversationMark(self.id, len(self.items), self.items.count(None))

    def extend(self, items: Sequence[Raw], heads: Sequence[ItemHead]) -> dict[str, Any]:
        """Append the items, each under an id that is unique here, and give the entries to write."""
        taken, ids = set(self.items), []
        for head in heads:
            usable = isinstance(head.id, str) and head.id and head.id not in taken
            ids.append(head.id if usable else new_id(id_prefix(head.type)))
            taken.add(ids[-1])
        self.items += ids
        return dict(zip(self.names(ids), items, strict=True)) | {name_of(self.id): self}


def name_of(conversation_id: str) -> str:
    return f"conversation:{conversation_id}"


class Conversations:
    """One owner's conversations, and what the API can do with them."""

    def __init__(self, store: OwnerStore, limits: Limits) -> None:
        self._store = store
        self._limits = limits

    def check_length(self, length: int) -> None:
        """Each turn renews all of a conversation's items, and other answers wait for that write."""
        if length > (most := self._limits.max_conversation_items):
            raise state_error("", f"A conversation holds at most {most} items.", 413, "request_too_large")

    def open(self, conversation_id: str, param: str = "") -> tuple[Conversation, dict[str, bytes | None]]:
        """The conversation, and what a write must expect if it is to replace just this."""
        (value,) = self._store.read([name := name_of(conversation_id)])
        if value is None:
            raise not_found("Conversation", conversation_id, param)
        return unpack(value, Conversation), {name: value}

    def read(self, conversation: Conversation, ids: Sequence[str]) -> list[Raw]:
        gatherer, items = Gatherer(self._limits.max_request_bytes), []
        for batch in self._batches(conversation, ids):
            gatherer.count(sum(map(len, batch)))
            items += batch
        return items

    def gather(self, conversation: Conversation, ids: Sequence[str], gatherer: Gatherer) -> Raw:
        """The items as one array, for a history."""
        arrays = [gatherer.add(Raw(encode(batch[::-1]))) for batch in self._batches(conversation, ids[::-1])]
        return Raw(join(reversed(arrays)))

    def _batches(self, conversation: Conversation, ids: Sequence[str]) -> Iterator[list[Raw]]:
        for values in self._store.read_in_batches(conversation.names(ids)):
            if None in values:  # deleted meanwhile, or evicted
                raise not_found("A part of the conversation", conversation.id, "conversation")
            yield [unpack(value, Raw) for value in values if value is not None]

    def create(self, metadata: dict[str, str], items: Sequence[Raw], heads: Sequence[ItemHead]) -> Json:
        conversation = Conversation(new_id("conv"), int(time.time()), metadata, [])
        self._store.write(conversation.extend(items, heads))
        return conversation.shown()

    def update(self, conversation_id: str, metadata: dict[str, str]) -> Json:
        for _ in cas_attempts():
            conversation, unchanged = self.open(conversation_id)
            conversation.metadata = metadata
            if self._rewrite(conversation, {}, unchanged):
                break
        return conversation.shown()

    def delete(self, conversation_id: str) -> Json:
        for _ in cas_attempts():
            conversation, unchanged = self.open(conversation_id)
            names = [*unchanged, *conversation.names(conversation.ids())]
            if self._store.write(dict.fromkeys(names), expect=unchanged):
                break
        return {"id": conversation_id, "object": "conversation.deleted", "deleted": True}

    def add_items(self, conversation_id: str, items: Sequence[Raw], heads: Sequence[ItemHead]) -> Json:
        for _ in cas_attempts():
            conversation, unchanged = self.open(conversation_id)
            self.check_length((known := len(conversation.ids())) + len(items))
            if self._rewrite(conversation, conversation.extend(items, heads), unchanged):
                break
        return listing(_listed(items, conversation.ids()[known:]))

    def list_items(self, conversation_id: str, query: Mapping[str, str]) -> Json:
        conversation, _ = self.open(conversation_id)
        ids, has_more = page(conversation.ids(), query)
        return listing(_listed(self.read(conversation, ids), ids), has_more)

    def get_item(self, conversation_id: str, item_id: str) -> Json:
        conversation, _ = self.open(conversation_id)
        if item_id not in conversation.items:
            raise not_found("Item", item_id)
        return _listed(self.read(conversation, [item_id]), [item_id])[0]

    def delete_item(self, conversation_id: str, item_id: str) -> Json:
        for _ in cas_attempts():
            conversation, unchanged = self.open(conversation_id)
            if item_id not in conversation.items:
                raise not_found("Item", item_id)
            conversation.items[conversation.items.index(item_id)] = None
            if self._rewrite(conversation, dict.fromkeys(conversation.names([item_id])), unchanged):
                break
        return conversation.shown()

    def _rewrite(
        self, conversation: Conversation, entries: dict[str, Any], unchanged: dict[str, bytes | None]
    ) -> bool:
        entries[name_of(conversation.id)] = conversation
        return self._store.write(entries, conversation.names(conversation.ids()), unchanged)


def _listed(items: Sequence[Raw], ids: Sequence[str]) -> list[Json]:
    return [listed(item, item_id) for item, item_id in zip(items, ids, strict=True)]
