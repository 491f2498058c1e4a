"""The driver for blocking code."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from threading import RLock, Thread
from typing import TYPE_CHECKING, Any

from streamfsm.adapters import sources
from streamfsm.adapters.driver import DRAIN_SECONDS, Driver, Output, raise_if_ours, wrapped
from streamfsm.gateway.commands import Done, Post, Release, Run
from streamfsm.gateway.relay import Relay, Timing
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Outgoing, Recovery


class BlockingDriver(Driver):
    """The driver for blocking code.

    It carries out a relay's commands in the thread that iterates it. Any thread may `close` it.

    It has no clock, so there are no keep-alives, and a stall ends at the HTTP client's own timeout.
    """

    def __init__(self, relay: Relay, send: Callable[[Post], Any] | None, source: Any = None) -> None:
        super().__init__(relay, send, source)
        self._lock = RLock()  # It is held for each call into the relay, and never while waiting.

    def __iter__(self) -> Iterator[Output]:
        """The head, the frames or the body, and last `Done`."""
        commands = self._commands
        while True:
            while not commands:
                if frames := self._read():
                    yield frames
            with self._lock:
                command = commands.popleft()
            if isinstance(command, Post):
                self._post(command)
            elif isinstance(command, Run):
                self._run(command)
            elif isinstance(command, Release):
                _close(*self._take_source(command.is_reusable))
            else:
                yield command
                if isinstance(command, Done):
                    return

    def frames(self, outputs: Iterator[Output]) -> Generator[bytes, None, None]:
        """The bytes in the rest of an iteration. However that ends, the source is closed."""
        try:
            for output in outputs:
                if isinstance(output, bytes):
                    yield output
                elif isinstance(output, Done):
                    raise_if_ours(output)
        finally:
            self.close()

    def close(self) -> None:
        with self._lock:
            source, chunks = self._stop()
        _close(source, chunks)

    def _read(self) -> bytes:
        try:
            chunk = next(self._chunks, None)
        except Exception as error:
            chunk = error
        with self._lock:
            return self._report_chunk(chunk)

    def _post(self, post: Post) -> None:
        self.error = None
        try:
            if post.delay:
                time.sleep(post.delay)
            if self._send and not self.is_released:
                self._source = sources.opened(self._send(post))
            with self._lock:
                self._chunks = sources.chunks(self._source)
                self._report_head()
        except Exception as error:
            with self._lock:
                self._report_failure(error)

    def _run(self, run: Run) -> None:
        try:
            result, error = run.job(), None
        except Exception as raised:
            result, error = None, raised
        with self._lock:
            if not self.is_released:
                self.relay.done(result, error)


def _close(source: Any, chunks: Iterator[bytes] | None) -> None:
    def drain() -> None:
        with suppress(Exception):
            deque(chunks or (), maxlen=0)

    if chunks is not None:  # A read cannot be given a time limit, so another thread makes it.
        (thread := Thread(target=drain, daemon=True)).start()
        thread.join(DRAIN_SECONDS)
    sources.close(source)


def translate(
    source: "sources.Source | Callable[[Outgoing], sources.Source]",
    translator: "Translator | Recovery | None" = None,
) -> Generator[bytes, None, None]:
    """Yield whole frames, through the terminal event, and close the source.

    `source` is bytes, a `Path`, an iterable of bytes, text or parsed chunks, an httpx or httpx2 response,
    or an `EventSource`. An exception from it, or an HTTP error status, becomes the terminal event. With a
    `Recovery` for `translator`, `source` is a function that posts each attempt's request and returns one.
    """
    driver = BlockingDriver(*wrapped(source, translator, Timing()))
    frames = driver.frames(_after_nothing(driver))
    next(frames)  # Closing a generator that has not started would run none of it, and leave the source open.
    return frames


def _after_nothing(driver: BlockingDriver) -> Iterator[Output]:
    yield b""
    yield from driver
