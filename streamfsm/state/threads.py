"""Keeping a store's waits, and work on large requests, off the event loop."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

T = TypeVar("T")

_INLINE_BYTES = 256 << 10
_THREADS = 16
# Threads of its own, so that a slow store holds up nobody else's.
_limiter: RunVar[CapacityLimiter] = RunVar("streamfsm_store_threads")


async def in_thread(work: Callable[[], T]) -> T:
    if (limiter := _limiter.get(None)) is None:
        _limiter.set(limiter := CapacityLimiter(_THREADS))
    return await to_thread.run_sync(work, limiter=limiter)


async def by_size(work: Callable[[], T], size: int) -> T:
    """For work that waits for nothing, but takes time in proportion to `size` bytes."""
    return work() if size <= _INLINE_BYTES else await to_thread.run_sync(work)
