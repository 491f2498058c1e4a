"""Put a model's targets in order for one request, and learn from how its attempts went."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from mmap import mmap
from typing import NamedTuple

from streamfsm.core.failure import ApiError
from streamfsm.core.text import quoted
from streamfsm.gateway.config import Config
from streamfsm.gateway.peek import Peek
from streamfsm.gateway.shared_table import NOTHING, SLOT_BYTES, Entry, SharedTable
from streamfsm.recovery import Target, Tried
from streamfsm.recovery.policy import may_be_about_request

FIRST_COOLDOWN = 5.0  # seconds; it doubles while the failures go on
LONGEST_COOLDOWN = 300.0
LONGEST_RETRY_AFTER = 3600.0
CONVERSATION_SECONDS = 3600.0  # of silence, after which no provider still has its cache

_DOUBTED = 1  # Beside a key's own tag, this one holds the conversation that the key last refused.
_COOLDOWN_BYTES = 4096 * SLOT_BYTES
MEMORY_BYTES = _COOLDOWN_BYTES + 65536 * SLOT_BYTES


class RouteDecision(NamedTuple):
    """The targets for one request, in order of use."""

    targets: Sequence[Target]
    learn: Callable[[Tried], None] | None = None  # It is to be told of each attempt.


class Router:
    """Orders targets by their cooldowns, and keeps a conversation with the key that has its cache.

    Assign to `config` to reload. Cooldowns and conversations are kept by what they name, so they survive.
    """

    def __init__(
        self,
        config: Config,
        memory: bytearray | mmap | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config = config
        self._clock = clock
        memory = mmap(-1, MEMORY_BYTES) if memory is None else memory  # untouched pages cost nothing
        # An entry holds the number of failures in a row.
        self._cooldowns = SharedTable(memory, 0, _COOLDOWN_BYTES)
        # An entry holds the tag of the conversation's key.
        self._conversations = SharedTable(memory, _COOLDOWN_BYTES, MEMORY_BYTES)

    @property
    def needs_peek(self) -> bool:
        """Whether the choice depends on a request's body."""
        return len(self.config.for_any_name) != 1

    def route(
        self, seen: Peek | None, model: str | None = None, client_key: str | None = None
    ) -> RouteDecision:
        """`model` is for a dialect that names it in the URL."""
        config, model = self.config, model or (seen.model if seen else "")
        if not (targets := config.find(model)):
            raise ApiError("model", _no_such_model(model, config), 404)
        if client_key and config.passes_key:
            targets = tuple([target.using(client_key) for target in targets])
        if len(targets) == 1 or seen is None:
            return RouteDecision(targets)
        conversation = _tag(model, seen.conversation_name, seen.first_words)
        return RouteDecision(self._order(targets, conversation), partial(self._learn, conversation))

    def _order(self, targets: Sequence[Target], conversation: int) -> list[Target]:
        now, affinity = self._clock(), self._conversations.get(conversation)
        usual_key = affinity.value if affinity.until > now else None
        tags = [_tags(target.deployment, target.key) for target in targets]
        providers = [provider for provider, _ in tags]
        usual_provider = next((provider for provider, key in tags if key == usual_key), None)
        ranked = []
        for target, (provider, key) in zip(targets, tags, strict=True):
            is_usual, cooldown = provider == usual_provider, self._cooldowns.get(provider)
            # One failure, of someone else's request, is too little to cost a conversation its cache.
            stays = is_usual and cooldown.value < 2
            rank = (
                max(now, self._cooldowns.get(key).until),
                max(now, 0 if stays else cooldown.until),
                -1 if is_usual else providers.index(provider),
                key != usual_key,
                _tag(conversation, key),  # rendezvous hashing: a key's absence moves only its own share
            )
            ranked.append((rank, target))
        ranked.sort(key=lambda pair: pair[0])
        # If every key is in cooldown, only the first to leave it is asked.
        return [target for rank, target in ranked if rank[0] == now] or [ranked[0][1]]

    def _learn(self, conversation: int, tried: Tried) -> None:
        now = self._clock()
        provider, key = _tags(tried.target.deployment, tried.target.key)
        if tried.blame:
            if tried.blame == "provider":
                self._cool_down(provider, tried, now)
            elif not may_be_about_request(tried.outcome) or self._refuses_others(key, conversation, now):
                self._cool_down(key, tried, now)
            if self._conversations.get(conversation).value == key:
                self._conversations.put(conversation, NOTHING)
        elif tried.outcome.status != "failed":
            self._conversations.put(conversation, Entry(key, now, now + CONVERSATION_SECONDS))
            for tag in (key, provider, key ^ _DOUBTED):
                cooldown = self._cooldowns.get(tag)
                # A success that began before the cooldown did is ignored.
                if cooldown.value and cooldown.since <= now - tried.seconds:
                    self._cooldowns.put(tag, NOTHING)

    def _refuses_others(self, key: int, conversation: int, now: float) -> bool:
        """Whether this key's last answer was also a refusal, to another conversation."""
        last = self._cooldowns.get(key ^ _DOUBTED)
        if last.until <= now or last.value == conversation:
            self._cooldowns.put(key ^ _DOUBTED, Entry(conversation, now, now + LONGEST_RETRY_AFTER))
            return False
        return True

    def _cool_down(self, tag: int, tried: Tried, now: float) -> None:
        failures, since, until = self._cooldowns.get(tag)
        if now > until + LONGEST_COOLDOWN:
            failures = 0
        if not failures or since <= now - tried.seconds:  # requests that were under way together count once
            failures, since = failures + 1, now
        if tried.retry_after is None:
            pause = min(FIRST_COOLDOWN * 2 ** min(failures - 1, 16), LONGEST_COOLDOWN)
        else:
            pause = min(tried.retry_after, LONGEST_RETRY_AFTER)
        self._cooldowns.put(tag, Entry(failures, since, max(until, now + pause)))


def _no_such_model(model: str, config: Config) -> str:
    return f"There is no model {quoted(model)}. The models are {', '.join(config.models)}."


def _tag(*parts: object) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest())


@lru_cache(4096)
def _tags(place: object, key: str | None) -> tuple[int, int]:
    """Of a provider's model, and of one key for it."""
    return _tag(place), _tag(place, key)
