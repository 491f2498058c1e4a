"""Keep the work on a large request off the event loop.

A thread is enough until one call into msgspec, which holds the GIL throughout, takes tens of
milliseconds. Past that size the work goes to a process of its own, whose memory also leaves with it.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import TypeVar

T = TypeVar("T")

INLINE_BYTES = 1 << 18
THREAD_BYTES = 4 << 20

_CHILD = os.path.join(os.path.dirname(__file__), "offload_child.py")


class Offloader:
    """One thread at a time, since they share the GIL with the loop, and a process for each spare core."""

    def __init__(self) -> None:
        self._threads = asyncio.Semaphore(1)
        self._processes = asyncio.Semaphore(max(1, (os.cpu_count() or 1) - 1))

    async def run(self, job: Callable[[], T], size: int) -> T:
        """`job` and its result must be picklable."""
        if size <= INLINE_BYTES:
            return job()
        if size <= THREAD_BYTES:
            async with self._threads:
                return await asyncio.to_thread(job)
        async with self._processes:
            # In a session of its own, so that Ctrl-C leaves it the grace that its request has.
            command = [sys.executable, "-P", _CHILD]
            child = Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
            try:
                return await asyncio.to_thread(_converse, child, job)
            finally:
                child.kill()


def _converse(child: Popen[bytes], job: Callable[[], T]) -> T:
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError), child:
        pickle.dump(sys.path, child.stdin)
        pickle.dump(job, child.stdin, pickle.HIGHEST_PROTOCOL)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]
    raise ChildProcessError("the process that converts a large request ended early")
