"""Open the port, and serve on it in this process or in several."""

import socket
from collections.abc import Callable

from streamfsm.adapters.descriptors import allow_many_connections
from streamfsm.core.urls import is_loopback
from streamfsm.server.proxy import OnEnd, Proxy
from streamfsm.server.run.logs import log_to_stderr
from streamfsm.server.run.server import ProxyServer, taking_signals
from streamfsm.server.settings import Settings


def prepare(settings: Settings, host: str, on_end: OnEnd | None = None) -> Proxy:
    """All that comes before listening. Bad settings raise ValueError."""
    if settings.token is None and not is_loopback(host):
        config = settings.configuration()
        if config.holds_key and config.users is None:
            raise ValueError(
                f"anyone who reaches {host} could spend the key: set a client token with --token-env"
            )
    return Proxy(settings, on_end=on_end)


def run(
    settings: Settings,
    host: str,
    port: int,
    workers: int,
    level: str,
    announce: Callable[[str], None],
    on_end: OnEnd | None = None,
) -> None:
    """Serve until a signal. Bad settings raise ValueError, and a port that cannot be had OSError."""
    proxy = prepare(settings, host, on_end)  # also with workers, so that a fault is reported once
    log_to_stderr(level)
    allow_many_connections()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        if workers > 1:
            from streamfsm.server.run.workers import supervise

            return supervise(settings, listener, workers, level, on_end, lambda: announce(url))
        server = ProxyServer(proxy)
        with taking_signals(server.on_signal):
            announce(url)
            server.run_alone(listener)
