"""Several processes on one port. Each takes the parent's signals through a pipe, and stops if it closes."""

import multiprocessing
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from mmap import mmap
from multiprocessing.connection import Connection as Pipe
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from prometheus_client.multiprocess import mark_process_dead

from streamfsm.gateway.routing import MEMORY_BYTES
from streamfsm.server.access_log import log
from streamfsm.server.metrics import SHARED_DIRECTORY
from streamfsm.server.proxy import OnEnd, Proxy
from streamfsm.server.run.logs import log_to_stderr
from streamfsm.server.run.server import SIGNALS, ProxyServer, taking_signals
from streamfsm.server.settings import Settings

_POLL_SECONDS = 0.1
_RESTART_SECONDS = 1
_ROUTER_FILE = "router"


class _Worker(NamedTuple):
    """A worker's process, and the pipe that passes signals on to it."""

    process: BaseProcess
    orders: Pipe


def supervise(
    settings: Settings,
    listener: socket.socket,
    count: int,
    level: str,
    on_end: OnEnd | None,
    announce: Callable[[], None],
) -> None:
    context = multiprocessing.get_context("spawn")
    signals: list[int] = []
    reloads_on = getattr(signal, "SIGHUP", None) if isinstance(settings.config, str) else None

    def start() -> _Worker:
        theirs, ours = context.Pipe(duplex=False)
        with theirs:
            process = context.Process(target=_work, args=(settings, listener, level, on_end, theirs))
            process.start()
        return _Worker(process, ours)

    with TemporaryDirectory(prefix="streamfsm-") as directory, taking_signals(signals.append):
        os.environ[SHARED_DIRECTORY] = directory
        Path(directory, _ROUTER_FILE).write_bytes(bytes(MEMORY_BYTES))
        workers, is_stopping = [start() for _ in range(count)], False
        announce()
        while workers:
            wait([worker.process.sentinel for worker in workers], _POLL_SECONDS)
            while signals:
                if (number := signals.pop(0)) != reloads_on:
                    is_stopping = True
                    listener.close()
                for worker in workers:
                    with suppress(OSError):
                        worker.orders.send(number)
            for worker in [worker for worker in workers if not worker.process.is_alive()]:
                workers.remove(worker)
                worker.orders.close()
                mark_process_dead(worker.process.pid, directory)  # type: ignore[no-untyped-call]
                if not is_stopping:
                    log.warning("A worker ended with status %s; starting another.", worker.process.exitcode)
                    time.sleep(_RESTART_SECONDS)
                    workers.append(start())


def _work(
    settings: Settings, listener: socket.socket, level: str, on_end: OnEnd | None, orders: Pipe
) -> None:
    for number in SIGNALS:  # a terminal signals the whole group, and the parent passes that on
        signal.signal(number, signal.SIG_IGN)
    log_to_stderr(level)
    directory = os.environ[SHARED_DIRECTORY]
    with open(Path(directory, _ROUTER_FILE), "r+b") as file:
        server = ProxyServer(Proxy(settings, on_end=on_end, memory=mmap(file.fileno(), 0)))
    signal.signal(signal.SIGTERM, lambda number, frame: server.on_signal(number))
    orphaned = threading.Event()

    def take_orders() -> None:
        with suppress(EOFError, OSError):
            while True:
                server.on_signal(orders.recv())
        orphaned.set()
        server.on_signal(signal.SIGTERM)

    threading.Thread(target=take_orders, daemon=True).start()
    server.run_alone(listener)
    if orphaned.is_set():
        shutil.rmtree(directory, ignore_errors=True)
