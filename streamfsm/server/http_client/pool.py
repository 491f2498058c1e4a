"""The way to the upstreams: addresses, TLS, the proxy variables, and connections kept for reuse."""

import asyncio
import os
import socket
import ssl
import sys
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from aiohappyeyeballs import start_connection
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from streamfsm.core.failure import BROKEN, ApiError, Failure
from streamfsm.core.urls import is_loopback, split_url
from streamfsm.server.http_client.connection import Connection
from streamfsm.server.http_client.tls import TlsLayer
from streamfsm.server.timers import Alarm
from streamfsm.version import __version__

# A router may forget an idle connection and tell nobody. This is how long it takes to find that out.
ACKNOWLEDGEMENT_SECONDS = 3

_IDLE_SECONDS = 50  # It spans a person's pause, and ends before the 60 of most load balancers.
_BRIEF_IDLE_SECONDS = 4  # For what a crowd leaves behind, and where a dead connection could not be found.
_DRAIN_SECONDS = 2
_MOST_KEPT_LONG = 32  # For each upstream.
_ADDRESS_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305's wait before another address is tried as well
_KNOWN_URLS = 1024
_URL_CHARACTERS = "%/:@!$&'()*+,;=?"
_DEFAULT_HEADERS = {"user-agent": f"streamfsm/{__version__}", "accept": "*/*", "accept-encoding": "identity"}
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


class Peer(NamedTuple):
    """The other end of a connection."""

    host: str
    port: int
    is_secure: bool

    @classmethod
    def of(cls, url: SplitResult) -> "Peer":
        is_secure = url.scheme == "https"
        host = (url.hostname or "").encode("idna").decode()
        return cls(host, url.port or (443 if is_secure else 80), is_secure)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Endpoint:
    """A URL, and how it is reached."""

    def __init__(self, address: str, proxies: Mapping[str, str]) -> None:
        url = urlsplit(address)
        self.peer = peer = Peer.of(url)
        self.name = peer.authority.removesuffix(":443" if peer.is_secure else ":80")
        self._target = quote(f"{url.path}?{url.query}" if url.query else url.path, _URL_CHARACTERS)
        self._headers = {"host": self.name, **_DEFAULT_HEADERS}
        self.proxy: Peer | None = None
        self.proxy_headers: dict[str, str] = {}
        if proxy := _proxy_for(url.scheme, peer, proxies):
            self.proxy = Peer.of(proxy)
            if proxy.username is not None:
                login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
                self.proxy_headers["proxy-authorization"] = f"Basic {b64encode(login.encode()).decode()}"
            if not peer.is_secure:  # no tunnel: the proxy is asked for the whole URL
                self._target = f"http://{self.name}{self._target}"
                self._headers |= self.proxy_headers

    def head(self, headers: Mapping[str, str], body: bytes | None) -> bytes:
        """A POST of `body`, or a GET without one. The `headers` have been checked."""
        sent = {**self._headers, **headers}
        for name in _FRAMING_HEADERS:
            sent.pop(name, None)
        if body is not None:
            sent["content-length"] = str(len(body))
        return _head("GET" if body is None else "POST", self._target, sent)


def _head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = "\r\n".join(map(": ".join, headers.items()))
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode()


def _proxy_for(scheme: str, peer: Peer, proxies: Mapping[str, str]) -> SplitResult | None:
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or is_loopback(peer.host) or proxy_bypass(f"{peer.host}:{peer.port}"):
        return None
    try:
        url = split_url(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError as error:
        raise ValueError(f"the proxy variables name a proxy that cannot be used: {error}") from None
    if url.scheme not in ("http", "https"):
        raise ValueError("the proxy variables name a proxy that is neither http nor https")
    return url


class Network:
    """What the environment says, read once: the proxies, and the certificates to trust."""

    def __init__(self) -> None:
        self._proxies = getproxies()
        self.tls: ssl.SSLContext | None = None
        self.endpoint = lru_cache(_KNOWN_URLS)(self._endpoint)

    def _endpoint(self, address: str) -> Endpoint:
        endpoint = Endpoint(address, self._proxies)
        if self.tls is None and (endpoint.peer.is_secure or (endpoint.proxy and endpoint.proxy.is_secure)):
            self.tls = _tls_context()
        return endpoint


def _tls_context() -> ssl.SSLContext:
    if sys.platform in ("darwin", "win32"):
        import truststore

        context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
    else:  # Here the platform's store is OpenSSL's, and truststore would parse it anew for each connection.
        context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
            except OSError as error:
                raise ValueError(f"{name} names no readable certificates: {error}") from None
    return context


class Pool:
    """The connections of one event loop that no request is using."""

    def __init__(self, network: Network, connect_timeout: float) -> None:
        self.network = network
        self.loop = asyncio.get_running_loop()
        self._alarm = Alarm(self.loop, self.close_expired)
        self._connect_timeout = connect_timeout
        # Each connection has the time when it is closed.
        self._idle: dict[Peer, dict[Connection, float]] = {}
        self._draining: dict[Connection, float] = {}
        self._addresses: dict[Peer, tuple[float, asyncio.Future[Any]]] = {}

    def take(self, endpoint: Endpoint) -> Connection | None:
        idle = self._idle.get(endpoint.peer)
        while idle:
            connection, until = idle.popitem()
            if connection.is_open and self.loop.time() < until:
                return connection
            connection.close()
        return None

    def forget(self, endpoint: Endpoint) -> None:
        """One connection has died, so those that took the same way are not to be trusted."""
        for connection in self._idle.pop(endpoint.peer, ()):
            connection.close()

    def release(self, connection: Connection) -> None:
        """Keep a connection whose answer is whole, if the end of its body follows soon."""
        self._draining[connection] = until = self.loop.time() + _DRAIN_SECONDS
        connection.release()
        if connection in self._draining:
            self._look_by(until)

    async def connect(self, endpoint: Endpoint) -> Connection:
        def keep(connection: Connection) -> None:
            self._draining.pop(connection, None)
            idle = self._idle.setdefault(endpoint.peer, {})
            may_stay = (
                connection.die_if_unacknowledged(ACKNOWLEDGEMENT_SECONDS) and len(idle) < _MOST_KEPT_LONG
            )
            seconds = min(_IDLE_SECONDS if may_stay else _BRIEF_IDLE_SECONDS, connection.stated_timeout - 1)
            idle[connection] = until = self.loop.time() + seconds
            self._look_by(until)

        connection = Connection(keep)
        try:
            async with asyncio.timeout(self._connect_timeout):
                await self._establish(endpoint, connection)
        except OSError as error:
            raise ApiError.of(self._explain(endpoint, error)) from error
        return connection

    def close_expired(self, now: float | None = None) -> None:
        now = self.loop.time() if now is None else now
        for kept in (self._draining, *self._idle.values()):
            for connection in [c for c, until in kept.items() if now >= until or not c.is_open]:
                del kept[connection]
                connection.close()
            self._look_by(min(kept.values(), default=inf))
        self._idle = {peer: idle for peer, idle in self._idle.items() if idle}

    def close(self) -> None:
        self.close_expired(inf)
        self._alarm.cancel()

    def _look_by(self, time: float) -> None:
        self._alarm.set(min(time, self._alarm.due))

    async def _establish(self, endpoint: Endpoint, connection: Connection) -> None:
        first = endpoint.proxy or endpoint.peer
        tunnel = _Tunnel(self.loop.create_future()) if endpoint.proxy and endpoint.peer.is_secure else None
        tcp = await self._open(first, tunnel or connection)
        transport: asyncio.Transport | TlsLayer = tcp
        try:
            if first.is_secure:
                transport = await self._start_tls(transport, first, tunnel or connection)
            if tunnel:
                await tunnel.open(transport, endpoint)
                connection.connection_made(tcp)
                transport = await self._start_tls(transport, endpoint.peer, connection)
        except BaseException:
            tcp.abort()
            raise
        if isinstance(transport, TlsLayer):
            connection.secure(transport)

    async def _open(self, peer: Peer, protocol: Any) -> asyncio.Transport:
        addresses = await self._look_up(peer)
        delay = _NEXT_ADDRESS_SECONDS if len(addresses) > 1 else None
        opened = await start_connection(addresses, happy_eyeballs_delay=delay)
        try:
            transport, _ = await self.loop.create_connection(lambda: protocol, sock=opened)
        except BaseException:
            opened.close()
            raise
        return transport

    async def _start_tls(self, below: asyncio.Transport | TlsLayer, peer: Peer, above: object) -> TlsLayer:
        assert self.network.tls is not None
        if below.is_closing():
            raise OSError("it closed the connection")
        layer = TlsLayer(below, above, self.network.tls, peer.host)
        await layer.handshake
        return layer

    async def _look_up(self, peer: Peer) -> Any:
        """Requests that start together share one look-up."""
        loop = self.loop
        until, found = self._addresses.get(peer, (0, None))
        if found is None or loop.time() > until or (found.done() and found.exception()):
            if len(self._addresses) > _KNOWN_URLS:
                self._addresses.clear()
            found = asyncio.ensure_future(loop.getaddrinfo(peer.host, peer.port, type=socket.SOCK_STREAM))
            self._addresses[peer] = loop.time() + _ADDRESS_SECONDS, found
        return await asyncio.shield(found)

    def _explain(self, endpoint: Endpoint, error: OSError) -> Failure:
        where = f"the upstream at {endpoint.name}"
        if isinstance(error, TimeoutError):
            return Failure(BROKEN, f"No connection to {where} in {self._connect_timeout:g} seconds.", 504)
        if isinstance(error, ssl.SSLError):
            return Failure(BROKEN, f"TLS with {where} failed: {error}")
        via = " through the proxy" if endpoint.proxy else ""
        if error.errno and not isinstance(error, socket.gaierror):
            cause = os.strerror(error.errno)
        else:
            cause = error.strerror or str(error) or type(error).__name__
        return Failure(BROKEN, f"Cannot connect to {where}{via}: {cause}")


class _Tunnel(asyncio.Protocol):
    """Reads a proxy's answer to CONNECT. `status` is 0 if there is none."""

    def __init__(self, status: asyncio.Future[int]) -> None:
        self.status = status
        self._parser = HttpResponseParser(self)

    async def open(self, transport: asyncio.Transport | TlsLayer, endpoint: Endpoint) -> None:
        target = endpoint.peer.authority
        if not transport.is_closing():
            transport.write(_head("CONNECT", target, {"host": target, **endpoint.proxy_headers}))
        if not 200 <= (status := await self.status) < 300:
            raise OSError(f"the proxy answered HTTP {status}" if status else "the proxy gave no answer")

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._set_status(0)

    def on_headers_complete(self) -> None:
        self._set_status(self._parser.get_status_code())

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_status(0)

    def _set_status(self, status: int) -> None:
        if not self.status.done():
            self.status.set_result(status)
