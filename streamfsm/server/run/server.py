"""One process's uvicorn server, and its signals."""

import asyncio
import ctypes
import gc
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import cast

import uvicorn

from streamfsm.server.app import ProxyApp
from streamfsm.server.driver import LAST_EVENT_SECONDS
from streamfsm.server.proxy import Proxy
from streamfsm.server.run.http_protocol import HttpProtocol
from streamfsm.server.run.logs import write_line

SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]

_POLL_SECONDS = 0.02
_TIDY_SECONDS = 10
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Without them, each request's memory is paged in anew.
_HEAP_OPTIONS = {-1: 16 << 20, -3: 4 << 20}
_YOUNG_OBJECTS = 10_000  # at the default of 700, the collector walks each request while it is still open
_SWITCH_SECONDS = 0.0005  # each callback waits this long for a thread that converts a request


@contextmanager
def taking_signals(on_signal: Callable[[int], object]) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        on_signal(number)

    before = {}
    for number in SIGNALS if threading.current_thread() is threading.main_thread() else ():
        if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            before[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class ProxyServer(uvicorn.Server):
    """uvicorn with our own shutdown.

    It would cut streams at a second Ctrl-C, and sockets at the first. Here each gets its ending.
    """

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._grace = proxy.settings.shutdown_grace
        self._must_reload = False
        self._wake: Callable[[], object] = bool
        self._trim: Callable[[int], object] | None = None
        config = uvicorn.Config(
            ProxyApp(proxy),
            interface="asgi3",
            http=cast(type[HttpProtocol], partial(HttpProtocol, proxy)),
            ws="websockets-sansio",
            ws_max_size=proxy.settings.limits.max_request_bytes,
            ws_per_message_deflate=False,
            lifespan="off",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=socket.SOMAXCONN,
            timeout_graceful_shutdown=LAST_EVENT_SECONDS,
            log_config=None,
        )
        super().__init__(config)

    @property
    def should_exit(self) -> bool:
        return self._should_exit

    @should_exit.setter
    def should_exit(self, should_exit: bool) -> None:
        self._should_exit = should_exit
        self._wake()

    def run_alone(self, listener: socket.socket) -> None:
        """Serve in a process that does nothing else."""
        self._proxy.write_line = write_line
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # what is loaded by now need never be walked again
        gc.set_threshold(_YOUNG_OBJECTS, 1, 1)  # or what long streams leave would pile up for minutes
        if sys.platform == "linux":  # glibc keeps the pages that closed TLS connections leave in its heap
            libc = ctypes.CDLL(None)
            self._trim = getattr(libc, "malloc_trim", None)
            for option in _HEAP_OPTIONS.items() if self._trim else ():
                libc.mallopt(*option)
        self.run([listener])

    def on_signal(self, number: int) -> None:
        """Take a signal. It sets flags and wakes the loop, so it is safe in a handler or another thread."""
        if number == getattr(signal, "SIGHUP", None) and isinstance(self._proxy.settings.config, str):
            self._must_reload = True
            self._wake()
            return
        if self.should_exit and number == signal.SIGINT:
            self._grace = 0
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        """uvicorn's wakes ten times a second, and each time costs as much as several chunks.

        This one only tidies up now and then, or looks each second at a configuration's file.
        """
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(woken.set)

        self._wake, self._proxy.loop_state().is_told_to_close = wake, True
        pause = 1 if isinstance(self._proxy.settings.config, str) else _TIDY_SECONDS
        tidy_at = 0.0
        while not self.should_exit:
            must_reload, self._must_reload = self._must_reload, False
            self._proxy.reload(if_changed=not must_reload)
            if loop.time() >= tidy_at:
                tidy_at = loop.time() + _TIDY_SECONDS - _POLL_SECONDS  # A timer may be a little early.
                if self._trim:
                    self._trim(0)
            timer = loop.call_later(pause, woken.set)
            await woken.wait()
            timer.cancel()
            woken.clear()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in tuple(self.server_state.connections):
            if isinstance(connection, HttpProtocol):
                connection.shutdown()  # closes it now if it is idle, and else after its response
        while self._proxy.metrics.open_requests:
            self._proxy.loop_state().close_in(self._grace)
            await asyncio.sleep(_POLL_SECONDS)
        self._proxy.loop_state().close_in(0)
        await super().shutdown(sockets)
        await self._proxy.aclose()
