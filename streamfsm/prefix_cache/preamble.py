"""A request's preamble: its tools, its options, and the messages before the model's first reply."""

from copy import deepcopy
from functools import cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamfsm.core.limits import Limits
from streamfsm.core.names import DialectName
from streamfsm.dialects import find_dialect
from streamfsm.dialects.reading import begin_request, open_body, upstream_for
from streamfsm.prefix_cache.memory import size_of
from streamfsm.profiles import Profile
from streamfsm.request.decoding import STAND_IN
from streamfsm.request.fields import ReadContext
from streamfsm.request.model import Message, NeedsWholeHistory, OwnSearch, Request, Setting
from streamfsm.request.notes import Notes


class Key(NamedTuple):
    """Who asks, and the options that the conversion of a preamble or a turn depends on."""

    owner: int  # A hash, since an owner is often a key. A collision would only share the gain.
    client: DialectName
    upstream: DialectName | None
    profile: Profile
    model: str | None
    stream: bool | None
    issuer: str
    may_search: bool
    limits: Limits

    def is_same(self, other: "Key") -> bool:
        """Profiles that are equal may yet be written differently, as `1` and `true` are."""
        return self == other and (self.profile is other.profile or repr(self.profile) == repr(other.profile))


class Preamble(Struct, frozen=True):
    """A request that has been read, but for its turns from the model's first reply on."""

    request: Request
    reading: ReadContext
    upstream: DialectName
    option_notes: Notes  # These follow the turns' notes, and the reading's own come before.
    is_plain_json: bool  # The dialect's own decoding did not take it.
    size: int  # About how much memory it holds.

    def copies(self, own_search: OwnSearch | None) -> tuple[Request, ReadContext]:
        """For one conversion to change. No step changes a text or a schema in place, so those are shared."""
        request, reading = replace(self.request), replace(self.reading)
        request.history = [replace(each, parts=[*each.parts]) for each in request.history]  # type: ignore[union-attr]
        request.tools, request.tools_at = [*map(replace, request.tools)], [*request.tools_at]
        request.settings = {name: Setting(each.value, each.path) for name, each in request.settings.items()}
        request.echo, request.withdrawn = {**request.echo}, {*request.withdrawn}
        request.output = request.output and replace(request.output)
        request.search = request.search and replace(request.search)
        request.updates = request.updates and deepcopy(request.updates)
        reading.notes, reading.own_search, reading.lost_tools = Notes(), own_search, [*reading.lost_tools]
        reading.notes.repeat(self.reading.notes)
        reading.search = reading.search and replace(reading.search)
        return request, reading


def read_preamble(text: bytes, key: Key, first: int, tries_own_decoding: bool) -> Preamble:
    """Unless the stand-in is the history's last item and at `first`, the body was cut in a wrong place."""
    upstream = key.upstream or upstream_for(text, key.client, key.profile, key.model, key.limits)
    if not has_steps(key.client, upstream):
        raise NeedsWholeHistory
    reader, notes, option_notes = find_dialect(key.client).request_reader(), Notes(), Notes()
    reading = ReadContext(key.client, False, notes, key.limits, key.profile, key.issuer)
    reading.own_search = OwnSearch() if key.may_search else None
    fields = open_body(text, reading, True, tries_own_decoding)
    request, items = begin_request(fields, upstream, key.model, key.stream), fields.data.get(reader.history)
    if type(items) is not list or items[first:] != [STAND_IN]:
        raise NeedsWholeHistory
    fields.data[reader.history], reading.history_goes_on = items[:first], True
    reader.read_conversation(fields, request)
    if any(type(item) is not Message or item.role == "assistant" for item in request.history):
        raise NeedsWholeHistory
    reading.history_goes_on, reading.notes = False, option_notes
    reader.read_options(fields, request)
    reading.notes, request.memo = notes, {}
    # Later its texts keep their UTF-8 as well, and its tools and messages are kept encoded.
    size = size_of((request, notes, option_notes, reading.lost_tools, reading.passed)) + 2 * len(text)
    return Preamble(request, reading, upstream, option_notes, type(items[0]) is dict, size)


@cache
def has_steps(client: DialectName, upstream: DialectName) -> bool:
    """Whether these dialects can read and write some turns apart from the rest."""
    reader, writer = find_dialect(client).request_reader(), find_dialect(upstream).request_writer()
    return client != upstream and reader.read_history is not None and writer.write_turns is not None
