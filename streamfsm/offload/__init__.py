"""The one way off the event loop, on asyncio or trio.

A thread is enough until one call into msgspec, which holds the GIL throughout, takes tens of
milliseconds. Past that size the work may go to a process of its own, whose memory also leaves with it.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

from streamfsm.core.jobs import Run

THREAD_BYTES = 4 << 20

_CHILD = os.path.join(os.path.dirname(__file__), "child.py")


class _Limiters(NamedTuple):
    """How many jobs of each kind may run at once, for one event loop."""

    waiting: CapacityLimiter  # These threads are our own, so that a slow store holds up none of the host's.
    computing: CapacityLimiter  # One at a time, since they share the GIL with the loop.
    processes: CapacityLimiter


_limiters: RunVar[_Limiters] = RunVar("streamfsm_limiters")


async def offload(run: Run, *, may_spawn: bool = False) -> Any:
    """Run a job where it holds up nobody. Only a program that owns its interpreter `may_spawn` another."""
    if run.is_quick:
        return run.job()
    if (limiters := _limiters.get(None)) is None:
        spare_cores = max(1, (os.cpu_count() or 1) - 1)
        _limiters.set(limiters := _Limiters(*map(CapacityLimiter, (16, 1, spare_cores))))
    if not (may_spawn and run.is_picklable and run.size > THREAD_BYTES):
        limiter = limiters.waiting if run.waits else limiters.computing
        return await to_thread.run_sync(run.job, limiter=limiter, abandon_on_cancel=True)
    async with limiters.processes:
        # In a session of its own, so that Ctrl-C leaves it the grace that its request has.
        child = Popen([sys.executable, "-P", _CHILD], stdin=PIPE, stdout=PIPE, start_new_session=True)
        try:
            return await to_thread.run_sync(_converse, child, run.job, abandon_on_cancel=True)
        finally:
            child.kill()


def _converse(child: Popen[bytes], job: Callable[[], Any]) -> Any:
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError), child:
        pickle.dump(sys.path, child.stdin)
        pickle.dump(job, child.stdin, pickle.HIGHEST_PROTOCOL)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
        if error is not None:
            raise error
        return result
    raise ChildProcessError("the process that converts a large request ended early")
