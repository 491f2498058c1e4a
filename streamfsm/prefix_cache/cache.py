"""The table of how recent requests began."""

from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from threading import Lock, Timer
from time import monotonic
from typing import Any
from weakref import ref

from msgspec import Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.limits import DEFAULT_LIMITS, MIB
from streamfsm.core.names import DialectName
from streamfsm.dialects.reading import Body
from streamfsm.exchange import Exchange, convert_request
from streamfsm.prefix_cache.preamble import Key, has_steps
from streamfsm.prefix_cache.reuse import CachedBody, convert_rest, first_body, next_body
from streamfsm.profiles import Profile, load_profile
from streamfsm.request.model import NeedsWholeHistory

PREFIX_CACHE_BYTES = 64 * MIB

_SMALLEST_BODY = 8 << 10
_LARGEST_SHARE = 4  # An entry may have at most this part of the room, so that it cannot push out all others.
_COPIES = 2  # An entry is at least this many times as large as its body.
_MOST_PREFIXES = 256  # A lookup goes through them all.
_IDLE_SECONDS = 600
_MOST_OPENINGS = 4096
_FIRST_TRIES = (2, 4, 8)  # These are counts of misses.
_LATER_TRIES = 15  # It is odd, so that each of two clients that alternate gets its try.
_READING_OPTIONS = frozenset(("stream", "issuer", "stateful_upstream", "raw_results", "own_search", "limits"))


class _Prefix(Struct, eq=False):
    """One conversation's entry."""

    key: Key
    cached: CachedBody
    opening: int | None  # The hash under which its misses are counted, until its first hit.
    size: int
    used_at: float


class PrefixCache:
    """Converts requests, and remembers the turns that the next request of each conversation will repeat.

    It holds about `max_bytes` at most, and may serve many threads. A conversation is forgotten after ten idle
    minutes, for which a thread sleeps while any is held.
    """

    def __init__(self, max_bytes: int = PREFIX_CACHE_BYTES) -> None:
        if not max_bytes >= 0:
            raise ValueError("the prefix cache's size must not be negative")
        self._max_bytes = max_bytes
        self._prefixes: tuple[_Prefix, ...] = ()  # It is replaced whole, so readers need no lock.
        self._misses: dict[int, int] = {}  # By a hash of the owner and the body's first bytes.
        self._lock = Lock()
        self._timer: Timer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PrefixCache, (0,)  # Another process converts the whole request.

    def convert(
        self,
        body: Body,
        client: DialectName = "responses",
        upstream: DialectName | None = None,
        profile: str | PathLike[str] | Profile = "default",
        model: str | None = None,
        *,
        owner: str = "",
        **options: Any,
    ) -> Exchange:
        """`convert_request` with `raw_results`. Its body is for msgspec to encode, to the same bytes.

        Nothing within the exchange may be changed, since later ones share it.
        A request is helped only by those of the same `owner`, so its speed tells nothing of anyone else's.
        """
        profile, limits = load_profile(profile), options.get("limits", DEFAULT_LIMITS)
        options["raw_results"] = True
        largest = min(self._max_bytes // _LARGEST_SHARE // _COPIES, limits.max_request_bytes)
        if type(body) is bytes and _SMALLEST_BODY <= len(body) <= largest:
            option = options.get
            further = option("stream"), option("issuer", ""), option("own_search") is not None, limits
            key = Key(hash(owner), client, upstream, profile, model, *further)
            if has_steps(client, upstream or profile.dialect) and (made := self._reuse(body, key, options)):
                return made
        return convert_request(body, client, upstream, profile, model, **options)

    def without_cached_turns(
        self, body: bytes, client: DialectName, owner: str, stand_in: bytes = b""
    ) -> bytes:
        """For a look at the rest of a body. Those turns have been converted, so they refer to no state."""
        owners_hash = hash(owner)
        prefix = self._find(body, lambda key: key.owner == owners_hash and key.client == client)
        return prefix.cached.layout.without_cached(body, stand_in) if prefix else body

    def _reuse(self, body: bytes, key: Key, options: dict[str, Any]) -> Exchange | None:
        """None if the body has to be converted whole."""
        old = self._find(body, key.is_same)
        opening = None if old else hash((key.owner, body[:_SMALLEST_BODY]))
        if opening is not None and not self._is_worth_trying(opening):
            return None
        others = {name: value for name, value in options.items() if name not in _READING_OPTIONS}
        try:
            cached = next_body(body, key, old.cached) if old else first_body(body, key)
            made, cached = convert_rest(cached, options.get("own_search"), others)
        except (ApiError, RecursionError):  # It is to be told in terms of the whole body.
            return None
        except NeedsWholeHistory:
            if old is not None:
                self._replace(old, None)
            return None
        if old is not None and old.opening is not None:
            self._misses.pop(old.opening, None)
            old.opening = None
        if old is None or cached.turns is not old.cached.turns or cached.preamble is not old.cached.preamble:
            new = _Prefix(key, cached, opening, cached.size(), monotonic())
            self._replace(old, new if new.size <= self._max_bytes // _LARGEST_SHARE else None)
        return made

    def _is_worth_trying(self, opening: int) -> bool:
        """Caching a body costs more than converting it, so the tries thin out while no request gains."""
        if len(self._misses) >= _MOST_OPENINGS:
            self._misses.clear()
        count = self._misses[opening] = self._misses.get(opening, 0) + 1
        return count in _FIRST_TRIES or count % _LATER_TRIES == 0

    def _find(self, body: bytes, suits: Callable[[Key], bool]) -> _Prefix | None:
        for prefix in self._prefixes if len(body) >= _SMALLEST_BODY else ():
            if suits(prefix.key) and prefix.cached.begins(body):
                prefix.used_at = monotonic()
                return prefix
        return None

    def _replace(self, old: _Prefix | None, new: _Prefix | None) -> None:
        """Those that were used least recently make room."""
        with self._lock:
            others = [prefix for prefix in self._prefixes if prefix is not old]
            others.sort(key=lambda prefix: -prefix.used_at)
            kept, room, earliest = [], self._max_bytes, monotonic() - _IDLE_SECONDS
            for prefix in ([new, *others] if new else others)[:_MOST_PREFIXES]:
                if prefix.used_at >= earliest and prefix.size <= room:
                    kept.append(prefix)
                    room -= prefix.size
            self._prefixes = tuple(kept)
            if kept and not (self._timer and self._timer.is_alive()):  # No thread survives a fork.
                self._forget_idle_in(min(prefix.used_at for prefix in kept) - earliest)

    def _forget_idle_in(self, seconds: float) -> None:
        """Most hosts have no clock to lend, and an idle one would keep its users' prompts for ever."""

        def forget_idle() -> None:
            if (cache := if_alive()) is not None:
                cache._timer = None
                cache._replace(None, None)

        self._timer = timer = Timer(seconds, forget_idle)
        if_alive = ref(self, lambda _: timer.cancel())
        timer.daemon = True
        with suppress(RuntimeError):  # No thread can be had. The next request that is cached tries again.
            timer.start()
