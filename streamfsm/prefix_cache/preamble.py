"""A request's preamble: its tools, its instructions and the messages before the model's first reply."""

from copy import deepcopy
from typing import Any

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from streamfsm.dialects.dialect import RequestReader
from streamfsm.prefix_cache.memory import size_of
from streamfsm.request.decoding import STAND_IN
from streamfsm.request.fields import Fields, ReadContext
from streamfsm.request.model import Message, NeedsWholeHistory, Request
from streamfsm.request.notes import Notes


class Preamble(Struct, frozen=True):
    """The state of a conversion that has read as far as the model's first reply."""

    request: Request
    reading: ReadContext
    options: bytes  # A body of the fields that are still to be read.
    is_plain_json: bool  # The dialect's own decoding did not take it.
    size: int  # About how much memory it holds.
    tool_results: dict[str, Any] = {}  # For `Request.from_tools`.

    def restore(self, request: Request, reading: ReadContext) -> None:
        _copy(self.request, self.reading, request, reading)


def read_preamble(
    fields: Fields, reader: RequestReader, request: Request, first: int, text_size: int
) -> Preamble:
    """Unless the stand-in is at `first`, the body was cut in a wrong place."""
    items, reading = fields.data.get(reader.history), fields.context
    if type(items) is not list or items[first:] != [STAND_IN]:
        raise NeedsWholeHistory
    is_plain = type(items[0]) is dict
    fields.data[reader.history], reading.history_goes_on = items[:first], True
    reader.read_conversation(fields, request)
    reading.history_goes_on = False
    options = {**fields.data, reader.history: [], "model": request.asked_model, "stream": request.stream}
    unread = Request(
        same_dialect=False,
        model=request.model,
        asked_model=request.asked_model,
        stream=request.stream,
        cache_prompt=request.cache_prompt,
    )
    # Later its texts keep their UTF-8 as well, and its tools are kept encoded.
    size = size_of((request, reading.notes, reading.lost_tools)) + 2 * text_size
    preamble = Preamble(
        unread, replace(reading, notes=Notes(), own_search=None), encode(options), is_plain, size
    )
    _copy(request, reading, preamble.request, preamble.reading)
    if preamble.request != request:  # A reader has filled in a field that is not copied.
        raise NeedsWholeHistory
    return preamble


def _copy(request: Request, reading: ReadContext, to_request: Request, to_reading: ReadContext) -> None:
    """All that reading fills in. Later steps change no text and no schema in place, so those are shared."""
    to_request.history = []
    for message in request.history:
        if type(message) is not Message or message.role == "assistant":
            raise NeedsWholeHistory
        to_request.history.append(Message(message.role, [*message.parts], message.path, message.extra))
    to_request.tools = [*map(replace, request.tools)]
    to_request.choice = request.choice
    to_request.echo, to_request.cache = {**request.echo}, request.cache
    to_request.hosted_tools, to_request.tools_at = request.hosted_tools, [*request.tools_at]
    to_request.search = request.search and replace(request.search)
    to_request.withdrawn = {*request.withdrawn}
    to_request.updates = request.updates and deepcopy(request.updates)
    to_reading.notes.extend(reading.notes)
    to_reading.search = reading.search and replace(reading.search)
    to_reading.lost_tools = [*reading.lost_tools]
    to_reading.add_found(reading)
