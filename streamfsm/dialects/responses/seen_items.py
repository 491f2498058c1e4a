"""Which output item an event is about. Servers leave out indexes, repeat ids, and change them as they go."""

from collections import deque

from msgspec import Struct

from streamfsm.core.jsontext import Json, arguments_text
from streamfsm.dialects.responses.events import OutputItem, ResponsesEvent
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call


class Seen(Struct, eq=False):
    """An upstream's output item, as far as its stream has shown it."""

    type: str
    index: int | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    call: Call | None = None
    is_named: bool = False
    hosted: bool = False
    announced: bool = True
    streamed: str = ""  # the type of its delta events
    summary_index: int = 0
    citations: int = 0
    done: bool = False
    # For a Responses client.
    extra: Json | None = None  # The unknown fields of a message or of reasoning.
    events: list[Json] | None = None  # Those about an item that is sent whole, when it is done.


class SeenItems:
    """The items of one stream. It finds the one that an event means, by whichever id the event has."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._all: list[Seen] = []
        self._by_index: dict[int | None, Seen] = {}
        self._by_id: dict[str | None, Seen] = {}
        self._by_call_id: dict[str | None, Seen] = {}
        self._last: dict[str, Seen] = {}  # by type

    def add(self, seen: Seen) -> Seen:
        self._attempt.count_bytes()
        self._attempt.count_bytes(len(seen.id or "") + len(seen.call_id or "") + len(seen.type))
        self._all.append(seen)
        self._last[seen.type] = seen
        if seen.index is not None:
            self._by_index[seen.index] = seen
        if seen.id:
            self._by_id[seen.id] = seen
        if seen.call_id:
            self._by_call_id[seen.call_id] = seen
        return seen

    def has_open_text(self) -> bool:
        """Whether a message or reasoning was announced and has had deltas, but was never done."""
        return any(seen.announced and seen.streamed and not seen.done for seen in self._all)

    def for_event(self, event: ResponsesEvent, kind: str) -> Seen | None:
        """For an event inside an item of this type."""
        placed = self._by_index.get(event.output_index)
        named = self._by_id.get(event.item_id) or self._by_call_id.get(event.call_id or event.item_id)
        if placed and (named is None or placed.id == event.item_id):
            return placed
        return named or (self._last.get(kind) if event.output_index is None else None)

    def is_announced(self, index: int | None, item: OutputItem) -> bool:
        """Whether an `added` event only repeats one."""
        seen = self._by_call_id.get(item.call_id) if item.call_id else self._by_id.get(item.id)
        if (
            seen is None
            or not seen.announced
            or (seen.type, seen.id, seen.name) != (item.type, item.id, item.name)
        ):
            return False
        return seen.index == index and (index is not None or bool(item.id and item.call_id))

    def for_item(self, index: int | None, item: OutputItem) -> Seen | None:
        """For a `done` event, which may be a repeat, under another index."""
        placed = self._by_index.get(index)
        if placed and placed.type == item.type and (placed.call_id == item.call_id or not item.call_id):
            return placed
        if named := self._named(item):
            return named
        guess = placed or (self._last.get(item.type) if index is None else None)
        if guess is None or guess.type != item.type or (guess.done and (item.id or item.call_id)):
            return None
        return guess if self._can_be(guess, item) else None

    def for_output(self, items: list[OutputItem]) -> list[Seen | None]:
        """For the final list, which may leave items out and give others new ids."""
        found: list[Seen | None] = []
        claimed: set[Seen | None] = set()
        for item in items:
            seen = self._named(item)
            if seen in claimed and not (seen and seen.call and item.id and seen.id == item.id):
                seen = None
            found.append(seen)
            claimed.add(seen)
        rest: dict[str, deque[Seen]] = {}
        for seen in self._all:
            if seen not in claimed:
                rest.setdefault(seen.type, deque()).append(seen)
        for position, item in enumerate(items):
            if found[position] is None:
                found[position] = self._next_like(item, rest.get(item.type) or deque())
        return found

    def _named(self, item: OutputItem) -> Seen | None:
        """An id that is used twice names the same call only if the rest agrees."""
        for seen in (self._by_call_id.get(item.call_id), self._by_id.get(item.id)):
            if seen and seen.type == item.type:
                is_open = not seen.done and seen.call_id in (None, item.call_id)
                if is_open or (seen.call_id == item.call_id and self._can_be(seen, item)):
                    return seen
        return None

    def _next_like(self, item: OutputItem, unclaimed: deque[Seen]) -> Seen | None:
        for seen in unclaimed:
            if self._can_be(seen, item):
                unclaimed.remove(seen)
                return seen
        last = self._last.get(item.type)
        return last if last and not last.announced else None  # its deltas may have been several items'

    def _can_be(self, seen: Seen, item: OutputItem) -> bool:
        if seen.call is None:
            return True
        return seen.name in (None, item.name) and self._attempt.agrees(seen.call, arguments_of(item))


def arguments_of(item: OutputItem | ResponsesEvent) -> str:
    whole = item.arguments if item.input is None else item.input
    return whole if isinstance(whole, str) else "" if whole is None else arguments_text(whole)
