"""Converting some turns by the usual steps, as a request of their own.

They can be cached only if that shows them to bear on nothing else.
"""

from typing import Any

from msgspec.structs import replace

from streamfsm.core.jsontext import encoded_items
from streamfsm.dialects.conversion import marked_up_texts
from streamfsm.dialects.dialect import RequestReader, RequestWriter
from streamfsm.request.content import mentions_json
from streamfsm.request.fields import ReadContext
from streamfsm.request.model import (
    CachedTurns,
    Entry,
    HistoryCall,
    Message,
    NeedsWholeHistory,
    OwnSearch,
    Reply,
    Request,
    Text,
)
from streamfsm.request.names import ToolNames
from streamfsm.request.notes import Notes
from streamfsm.request.repair import drop_stale_thinking, repair
from streamfsm.request.size import weigh

NO_TURNS = CachedTurns(notes=Notes())

_UNREAD = Request(same_dialect=False)


def read_after(
    cached: CachedTurns, items: list[Any], first: int, reader: RequestReader, reading: ReadContext
) -> list[Entry]:
    """The history from the cached turns on. The first of these items has that place in the whole."""
    assert reader.read_history
    request = Request(same_dialect=False, history=[cached], cached=cached)
    reading.notes.repeat_step(cached.notes)
    reading.add_found(cached)
    reader.read_history(items, first, reading, request)
    history, request.history, request.cached = request.history, [], None
    if request != _UNREAD:  # An item has changed more than the history.
        raise NeedsWholeHistory
    return history


def extended(
    old: CachedTurns,
    items: list[Any],
    first: int,
    reader: RequestReader,
    writer: RequestWriter,
    reading: ReadContext,
) -> CachedTurns:
    """The `old` turns and these items, the first of which has that place in the history."""
    assert writer.write_turns
    profile, notes = reading.profile, Notes()
    reading = replace(reading, notes=notes, history_goes_on=True)
    reading.has_images = reading.has_media = reading.has_marks = False
    # Two messages stand for the rest of the conversation, and are taken out again.
    before, after = Message("user", [Text(".")], ""), Message("assistant", [Text(".")], "")
    history = [before, *read_after(old, items, first, reader, reading)]
    request = Request(same_dialect=False, history=history, cached=old)
    if reading.own_search:
        from streamfsm.request.own_search import restore_searches  # Only a search pays for it.

        restore_searches(request, OwnSearch(), reading, ())
    if profile.binds_thinking:
        drop_stale_thinking(request, notes)

    naming = writer.naming(profile)
    names = ToolNames(naming.tool_name, Notes())
    request.history.append(after)
    client_ids = repair(request, names, naming.call_id, notes)
    request.history.pop()
    calls = [item for item in request.history if type(item) is HistoryCall]
    # Otherwise a later item could join their last reply, or answer one of their calls.
    if request.turns.pop() != Reply([after], []) or "missing_result" in [note.code for note in notes.items]:
        raise NeedsWholeHistory
    says_json = mentions_json(request)
    messages = writer.write_turns(request, profile, notes)[1 + len(old.messages) :]
    return CachedTurns(
        messages=(*old.messages, encoded_items(messages)),
        notes=notes,
        weight=weigh(request.history[1:]),
        client_ids=client_ids,
        upstream_ids={*old.upstream_ids, *(call.id for call in calls)},
        tools=names.refs,
        marked_up=tuple(marked_up_texts(request)) if profile.text_calls else (),
        mentions_json=says_json,
        has_images=reading.has_images,
        has_media=reading.has_media,
        has_marks=reading.has_marks,
    )
