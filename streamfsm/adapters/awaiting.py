"""The driver for asyncio and trio."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio

from streamfsm.adapters import sources
from streamfsm.adapters.driver import DRAIN_SECONDS, Driver, Output
from streamfsm.gateway.commands import Post, Release, Run
from streamfsm.offload import offload

_CLOSE_SECONDS = 5


class AsyncDriver(Driver):
    """The driver for async code.

    It carries out a relay's commands in the task that calls `step`. Any task may `aclose` it.

    It has no clock of its own; `Pump` adds one.
    """

    async def step(self) -> Output:
        """Read one chunk, or carry out one command. It gives b"" if that had nothing for the client."""
        if not self._commands:
            try:
                chunk = await anext(self._chunks, None)
            except (Exception, asyncio.CancelledError) as error:
                chunk = _as_failure(error)
            return self._report_chunk(chunk)
        command = self._commands.popleft()
        if isinstance(command, Post):
            await self._post(command)
        elif isinstance(command, Run):
            await self._run(command)
        elif isinstance(command, Release):
            await _close(*self._take_source(command.is_reusable))
        else:
            return command
        return b""

    async def aclose(self) -> None:
        await _close(*self._stop())

    async def _post(self, post: Post) -> None:
        self.error = None
        try:
            if post.delay:
                await anyio.sleep(post.delay)
            if self._send and not self.is_released:
                self._source = sources.opened(await self._send(post))
            self._chunks = sources.achunks(self._source)
            self._report_head()
        except (Exception, asyncio.CancelledError) as error:
            self._report_failure(_as_failure(error))

    async def _run(self, run: Run) -> None:
        try:
            result, error = await offload(run), None
        except Exception as raised:
            result, error = None, raised
        if not self.is_released:
            self.relay.done(result, error)


def _as_failure(error: BaseException) -> Exception:
    """A source that awaited a cancelled task raises `CancelledError`, though nobody cancelled this one."""
    if isinstance(error, Exception):
        return error
    if (task := asyncio.current_task()) and task.cancelling():
        raise error
    return ConnectionAbortedError("its source was cancelled")


async def _close(source: Any, chunks: AsyncIterator[bytes] | None) -> None:
    """This works even in a task that has been cancelled."""
    if source is None:
        return
    if chunks is not None:
        with anyio.move_on_after(DRAIN_SECONDS, shield=True), suppress(Exception):
            async for _ in chunks:
                pass
    with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
        await sources.aclose(source)
