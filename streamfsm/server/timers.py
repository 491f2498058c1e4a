"""Timers that cost a request or a chunk next to nothing."""

import asyncio
from collections.abc import Callable
from math import inf
from typing import Protocol
from weakref import WeakMethod


class Timed(Protocol):
    """What a ticker calls."""

    def tick(self, now: float) -> None: ...


class Ticker:
    """One periodic timer for all requests. A chunk sets a flag, and the next tick turns flags into times.

    It runs only while something is timed, so an idle proxy is never woken.
    """

    def __init__(self, period: float) -> None:
        self.period = period
        self.loop = asyncio.get_running_loop()
        self._timed: set[Timed] = set()
        self._timer: asyncio.TimerHandle | None = None
        self.remove = self._timed.discard

    def add(self, timed: Timed) -> None:
        self._timed.add(timed)
        if self._timer is None:
            self._timer = self.loop.call_later(self.period, self.tick)

    def tick(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(self.period, self.tick) if self._timed else None
        now = self.loop.time()
        for timed in tuple(self._timed):
            timed.tick(now)


class Alarm:
    """A timer that is cheap to put off. It wakes at the time first set, and only then looks for a later.

    `ring` is a method, and its object is not kept alive.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, ring: Callable[[], None]) -> None:
        self.due = inf
        self._loop = loop
        self._ring = WeakMethod(ring)
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = inf

    def set_in(self, seconds: float) -> None:
        self.set(self._loop.time() + seconds)

    def set(self, due: float) -> None:
        self.due = due
        if due < self._wakes_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._wakes_at = self._loop.call_at(due, self._wake), due

    def unset(self) -> None:
        self.due = inf

    def cancel(self) -> None:
        """Unset it, and let go of the loop's timer."""
        self.due = self._wakes_at = inf
        if self._timer is not None:
            self._timer.cancel()

    def _wake(self) -> None:
        is_due, self._wakes_at = self.due <= self._wakes_at, inf
        self.set(inf if is_due else self.due)
        if is_due and (ring := self._ring()):
            ring()
