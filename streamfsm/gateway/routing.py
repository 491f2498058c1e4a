"""Put a model's targets in order for one request, and learn from how its attempts went."""

import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from mmap import mmap
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import quoted
from streamfsm.exchange import Body, RequestError
from streamfsm.gateway.config import Config
from streamfsm.recovery import Target, Tried
from streamfsm.request.decoding import decode_body
from streamfsm.request.notes import Notes

FIRST_REST = 5.0  # seconds; it doubles while the failures go on
LONGEST_REST = 300.0
LONGEST_RETRY_AFTER = 3600.0
CONVERSATION_SECONDS = 3600.0  # of silence, after which no provider still has its cache

_FIELDS = 4  # of a slot: a tag and an entry
_SLOT = struct.Struct("=QQdd")
_SET = struct.Struct("=" + "QQdd" * 4)  # the slots that one tag may take
_REST_BYTES = 4096 * _SLOT.size
MEMORY_BYTES = _REST_BYTES + 65536 * _SLOT.size

_OPENING_TURNS = 8  # searched for the first user message
_LONGEST_TEXT = 1 << 16


class _Entry(NamedTuple):
    value: int = 0  # of a rest, the failures in a row; of a conversation, its target's tag
    since: float = 0.0
    until: float = 0.0


_NOTHING = _Entry()


class _Table:
    """A fixed-size cache in a buffer that workers may share. Its entries are hints, so it needs no lock."""

    def __init__(self, buffer: bytearray | mmap, start: int, end: int) -> None:
        self._buffer, self._start = buffer, start
        self._sets = (end - start) // _SET.size

    def get(self, tag: int) -> _Entry:
        fields = _SET.unpack_from(self._buffer, self._offset(tag))
        tags = fields[::_FIELDS]
        if tag not in tags:
            return _NOTHING
        at = tags.index(tag) * _FIELDS
        return _Entry(*fields[at + 1 : at + _FIELDS])

    def put(self, tag: int, entry: _Entry) -> None:
        """In its own slot, or else in the one that expires first."""
        offset = self._offset(tag)
        fields = _SET.unpack_from(self._buffer, offset)
        tags, expiries = fields[::_FIELDS], fields[_FIELDS - 1 :: _FIELDS]
        way = tags.index(tag) if tag in tags else expiries.index(min(expiries))
        _SLOT.pack_into(self._buffer, offset + way * _SLOT.size, tag, *entry)

    def _offset(self, tag: int) -> int:
        return self._start + tag % self._sets * _SET.size


class RouteDecision(NamedTuple):
    targets: Sequence[Target]
    learn: Callable[[Tried], None]  # to be told of each attempt


class Router:
    """Assign to `config` to reload. Rests and conversations are kept by what they name, so they survive."""

    def __init__(
        self,
        config: Config,
        memory: bytearray | mmap | None = None,
        limits: Limits = DEFAULT_LIMITS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config = config
        self._limits = limits
        self._clock = clock
        memory = mmap(-1, MEMORY_BYTES) if memory is None else memory  # untouched pages cost nothing
        self._rests = _Table(memory, 0, _REST_BYTES)
        self._conversations = _Table(memory, _REST_BYTES, MEMORY_BYTES)

    def route(self, body: Body, model: str | None = None, client_key: str | None = None) -> RouteDecision:
        """`model` is for a dialect that names it in the URL."""
        config, head = self.config, None
        targets = config.for_any_name
        if not targets:
            if model is None:
                head = _read_head(body, self._limits)
                model = _text(head.model)
            if not (targets := config.find(model)):
                raise RequestError("model", _no_such_model(model, config), 404)
        if client_key and config.passes_key:
            targets = tuple([target.using(client_key) for target in targets])
        if len(targets) == 1:
            return RouteDecision(targets, _forget)
        head = head or _read_head(body, self._limits)
        conversation = _tag(model or _text(head.model), _name(head), _first_words(head))
        return RouteDecision(
            self._order(targets, conversation), lambda tried: self._learn(conversation, tried)
        )

    def _order(self, targets: Sequence[Target], conversation: int) -> list[Target]:
        now, pin = self._clock(), self._conversations.get(conversation)
        home = pin.value if pin.until > now else None
        tags = [_tags(target.deployment, target.key) for target in targets]
        providers = [provider for provider, _ in tags]
        home_provider = next((provider for provider, key in tags if key == home), None)
        ranked = []
        for target, (provider, key) in zip(targets, tags, strict=True):
            is_home, rest = provider == home_provider, self._rests.get(provider)
            # One failure, of someone else's request, is too little to cost a conversation its cache.
            stays = is_home and rest.value < 2
            rank = (
                max(now, self._rests.get(key).until),
                max(now, 0 if stays else rest.until),
                -1 if is_home else providers.index(provider),
                key != home,
                _tag(conversation, key),  # rendezvous hashing: a key's absence moves only its own share
            )
            ranked.append((rank, target))
        ranked.sort(key=lambda pair: pair[0])
        return [target for rank, target in ranked if rank[0] == now] or [target for _, target in ranked]

    def _learn(self, conversation: int, tried: Tried) -> None:
        now = self._clock()
        provider, key = _tags(tried.target.deployment, tried.target.key)
        if tried.blame:
            self._rest(key if tried.blame == "key" else provider, tried, now)
            if self._conversations.get(conversation).value == key:
                self._conversations.put(conversation, _NOTHING)
        elif tried.outcome.status != "failed":
            self._conversations.put(conversation, _Entry(key, now, now + CONVERSATION_SECONDS))
            for tag in (key, provider):
                rest = self._rests.get(tag)
                if rest.value and rest.since <= now - tried.seconds:  # else the success is older news
                    self._rests.put(tag, _NOTHING)

    def _rest(self, tag: int, tried: Tried, now: float) -> None:
        failures, since, until = self._rests.get(tag)
        if now > until + LONGEST_REST:
            failures = 0
        if not failures or since <= now - tried.seconds:  # requests that were under way together count once
            failures, since = failures + 1, now
        if tried.retry_after is None:
            pause = min(FIRST_REST * 2 ** min(failures - 1, 16), LONGEST_REST)
        else:
            pause = min(tried.retry_after, LONGEST_RETRY_AFTER)
        self._rests.put(tag, _Entry(failures, since, max(until, now + pause)))


def _forget(tried: Tried) -> None:
    """With one target there is nothing to choose."""


def _no_such_model(model: str, config: Config) -> str:
    return f"There is no model {quoted(model)}. The models are {', '.join(config.models)}."


def _tag(*parts: object) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest())


@lru_cache(4096)
def _tags(place: object, key: str | None) -> tuple[int, int]:
    """Of a provider's model, and of one key for it."""
    return _tag(place), _tag(place, key)


class _Head(Struct):
    """What routing reads of a request in any dialect. The turns are skipped, and not decoded."""

    model: Any = None
    prompt_cache_key: Any = None
    metadata: Any = None
    messages: list[Raw] | None = None
    input: list[Raw] | str | None = None
    contents: list[Raw] | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


def skim(body: Body, limits: Limits = DEFAULT_LIMITS) -> dict[str, Any]:
    """A small body that is routed like this one, so that a huge one can be read in another process."""
    head = _read_head(body, limits)
    return {"model": _text(head.model), "prompt_cache_key": _name(head), "input": _first_words(head)}


def _read_head(body: Body, limits: Limits) -> _Head:
    if not isinstance(body, Mapping):
        with suppress(*JSON_ERRORS):
            return _decode_head(body)
        try:  # it may be mended, as by a conversion, which also has the best words for it if not
            body = decode_body(body, limits, Notes())
        except ApiError as refusal:
            raise RequestError(*refusal.args) from None
        if not isinstance(body, dict):
            raise RequestError("", "The request must be a JSON object.")
    return _Head(**{name: body[name] for name in _Head.__struct_fields__ if name in body})


def _text(value: object) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""


def _name(head: _Head) -> str:
    """The client's own name for the conversation. Some give all of theirs the same, so it is not enough."""
    user = head.metadata.get("user_id") if isinstance(head.metadata, dict) else None
    return _text(head.prompt_cache_key or user)


def _first_words(head: _Head) -> str:
    return _text(_opening(head.messages or head.input or head.contents))


def _opening(turns: object) -> str:
    """Only the text counts, since clients move cache marks from turn to turn."""
    if not isinstance(turns, list):
        return turns if isinstance(turns, str) else ""
    for turn in turns[:_OPENING_TURNS]:
        try:
            turn = msgspec.json.decode(turn) if isinstance(turn, Raw) else turn
        except JSON_ERRORS:
            continue
        if isinstance(turn, dict) and turn.get("role", "user") == "user":
            content = turn.get("content") or turn.get("parts")
            parts = content if isinstance(content, list) else [content]
            texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
            if opening := "".join(text for text in texts if isinstance(text, str)):
                return opening
    return ""
