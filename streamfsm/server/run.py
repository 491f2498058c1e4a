"""Run the proxy on uvicorn, in this process or in several."""

import logging
import math
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from streamfsm.server.app import create_app
from streamfsm.server.guard import is_loopback
from streamfsm.server.settings import Settings

_SETTINGS_VARIABLE = "STREAMFSM_WORKER_SETTINGS"
_KEEP_ALIVE_SECONDS = (
    75  # longer than nginx keeps an idle connection, so it is never the proxy that drops one
)
_LAST_EVENT_SECONDS = 3


def run(
    settings: Settings, host: str, port: int, workers: int, level: str, announce: Callable[[str], None]
) -> None:
    """Serve until a signal. Bad settings raise ValueError, and a port that cannot be had OSError."""
    if settings.holds_key and settings.token is None and not is_loopback(host):
        raise ValueError(
            f"anyone who reaches {host} could spend the key: set a client token with --token-env"
        )
    app = create_app(settings)  # also with workers, so that a fault in the settings is reported once
    config = uvicorn.Config(
        app if workers == 1 else f"{__name__}:worker_app",
        factory=workers > 1,
        workers=workers,
        ws="none",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=socket.SOMAXCONN,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.shutdown_grace) + _LAST_EVENT_SECONDS,
        log_config=_log_config(level),
    )
    allow_many_connections()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = f"[{host}]" if ":" in host else host
        announce(f"http://{name}:{listener.getsockname()[1]}")
        with suppress(KeyboardInterrupt):
            if workers == 1:
                uvicorn.Server(config).run([listener])
            else:
                os.environ[_SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
                Multiprocess(config, sockets=[listener]).run()


def worker_app() -> Starlette:
    return create_app(msgspec.json.decode(os.environ[_SETTINGS_VARIABLE], type=Settings))


def allow_many_connections() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10240, hard), hard))


def _is_news(record: logging.LogRecord) -> bool:
    """uvicorn answers every WebSocket attempt with advice to install a library, which would not help."""
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket library"))


def _log_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%dT%H:%M:%S%z"}},
        "handlers": {
            "stderr": {"class": "logging.StreamHandler", "formatter": "plain", "filters": [_is_news]}
        },
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"streamfsm": {"level": level.upper()}},
    }
