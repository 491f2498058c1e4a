"""The proxy's one connection pool, to its one upstream."""

import os
import ssl
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from streamfsm import __version__
from streamfsm.adapters.intake import Refused, describe
from streamfsm.core.failure import BROKEN, Failure
from streamfsm.server.guard import is_loopback
from streamfsm.server.settings import Settings, fits_header

_KEPT_HEADERS = (
    "retry-after",
    "request-id",
    "x-request-id",
    "x-should-retry",
    "x-ratelimit-",
    "anthropic-ratelimit-",
)
_IDLE_CONNECTION_SECONDS = 4  # many servers drop one at 5, and a POST that meets the drop cannot be retried
_READ_BUFFER_BYTES = 1 << 16


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base = URL(settings.upstream)
        self._proxy = _proxy_for(self._base)
        self._tls = _tls_context()
        self._headers = {name.lower(): value for name, value in settings.headers.items()}
        self._session: aiohttp.ClientSession | None = None

    async def send(self, path: str, headers: dict[str, str], body: bytes | None) -> aiohttp.ClientResponse:
        """POST `body`, or GET without one, and wait for the answer's headers."""
        path, _, query = path.partition("?")
        url = self._base.with_path(self._base.raw_path.rstrip("/") + path, encoded=True)
        try:
            return await self._pool().request(
                "GET" if body is None else "POST",
                url.with_query(self._base.query).update_query(query),
                data=body,
                headers=headers | self._headers,
                allow_redirects=False,
                proxy=self._proxy,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise Refused(self._explain(error)) from error

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _pool(self) -> aiohttp.ClientSession:
        # Made on first use, since a mounted app is told of no start-up.
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, ssl=self._tls, keepalive_timeout=_IDLE_CONNECTION_SECONDS
                ),
                timeout=aiohttp.ClientTimeout(connect=self._settings.connect_timeout),
                cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies must not reach another's request
                headers={"user-agent": f"streamfsm/{__version__}", "accept-encoding": "identity"},
                read_bufsize=_READ_BUFFER_BYTES,
            )
        return self._session

    def _explain(self, error: Exception) -> Failure:
        where = self._base.host_port_subcomponent
        if isinstance(error, TimeoutError):
            seconds = self._settings.connect_timeout
            return Failure(BROKEN, f"No connection to the upstream at {where} in {seconds:g} seconds.", 504)
        if isinstance(error, aiohttp.ClientSSLError):
            return Failure(BROKEN, f"TLS with the upstream at {where} failed: {error.__cause__ or error}")
        if isinstance(error, aiohttp.ClientConnectorError):
            via = " through the proxy" if self._proxy else ""
            cause = os.strerror(error.errno) if (error.errno or 0) > 0 else error.strerror  # type: ignore[arg-type]
            return Failure(BROKEN, f"Cannot connect to the upstream at {where}{via}: {cause}")
        # The text of a ClientResponseError quotes the URL, which for a proxy may hold a password.
        cause = error.message if isinstance(error, aiohttp.ClientResponseError) else describe(error)
        return Failure(BROKEN, f"The upstream at {where} gave no HTTP answer: {cause}")


def kept_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    """The upstream's headers that a client has a use for."""
    return {
        name.lower(): value
        for name, value in response.headers.items()
        if name.lower().startswith(_KEPT_HEADERS) and fits_header(value)
    }


def _proxy_for(url: URL) -> str | None:
    # Looked up once. aiohttp's trust_env would do so in a thread for every request, and read .netrc too.
    if is_loopback(url.host or "") or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    if proxy and not proxy.startswith(("http://", "https://")):
        raise ValueError("the proxy variables name a proxy that is neither http nor https")
    return proxy


def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()  # which reads SSL_CERT_FILE and SSL_CERT_DIR
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
            except OSError as error:
                raise ValueError(f"{name} names no readable certificates: {error}") from None
    return context
