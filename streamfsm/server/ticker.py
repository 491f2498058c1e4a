"""One timer for all requests. A chunk sets a flag, and the next tick turns flags into times."""

import asyncio
from typing import Protocol


class Timed(Protocol):
    """What a ticker calls."""

    def tick(self, now: float) -> None: ...


class Ticker:
    """A periodic timer. It runs only while something is timed, so an idle proxy is never woken."""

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
