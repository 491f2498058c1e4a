"""The client's end of one request, as a driver sees it."""

from collections.abc import Callable
from typing import Protocol

from streamfsm.gateway.commands import Head


class Pausable(Protocol):
    """A source of frames that can be held up while the client lags."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...


class Sender:
    """The base of what sends one response. No method waits: if the client lags, the source is paused."""

    def __init__(self) -> None:
        self.has_left = False
        self.on_leaving: Callable[[], None] | None = None  # The driver sets this.
        self._source: Pausable | None = None
        self._is_full = False
        self._blocked_since: float | None = None  # A tick sets this, and any progress clears it.

    def begin(self, head: Head) -> None:
        raise NotImplementedError

    def write(self, frames: bytes) -> None:
        raise NotImplementedError

    def hold(self, frames: bytes) -> None:
        """`write` for the last frames, which can go in one piece with the body's end."""
        raise NotImplementedError

    def end(self) -> None:
        raise NotImplementedError

    def drop(self) -> None:
        """Give up on the client, if the host has a way to."""

    def is_blocked(self) -> bool:
        return self._is_full

    def stalled_for(self, now: float) -> float:
        """At a tick while it is blocked: the seconds since the client last took anything."""
        if self._blocked_since is None:
            self._blocked_since = now
        return now - self._blocked_since

    def read_from(self, source: Pausable | None) -> None:
        self._source = source
        if source is not None and self._is_full:
            source.pause()

    def set_full(self, is_full: bool) -> None:
        if is_full != self._is_full:
            self._is_full, self._blocked_since = is_full, None
            if self._source is not None:
                (self._source.pause if is_full else self._source.resume)()

    def leave(self) -> None:
        """The client has left."""
        self.has_left = True
        if self.on_leaving is not None:
            self.on_leaving()
