"""Transports that translate inside an SDK's own HTTP client, with no server. Needs the `httpx` extra.

They are for httpx2, which the openai, anthropic and google-genai SDKs use. To translate a response
that you already hold, from httpx or httpx2, give it to `translate` or `atranslate`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import httpx2
from msgspec.structs import replace

from streamfsm.adapters.awaiting import AsyncDriver
from streamfsm.adapters.blocking import BlockingDriver
from streamfsm.adapters.driver import Driver, Output, raise_if_ours
from streamfsm.core.names import DialectName
from streamfsm.dialects.routes import KEY_HEADERS, find_route
from streamfsm.filters.custom import Filter
from streamfsm.gateway.commands import Done, Head, Post
from streamfsm.gateway.gateway import Gateway
from streamfsm.gateway.options import TransportOptions
from streamfsm.gateway.relay import Relay
from streamfsm.gateway.reply import RETRY_HEADERS
from streamfsm.gateway.request import ClientRequest, Grant
from streamfsm.profiles import Profile, load_profile
from streamfsm.recovery import Target

if TYPE_CHECKING:
    from streamfsm.state import Store

__all__ = ["AsyncTranslatingTransport", "TranslatingTransport"]

_BODY_HEADERS = ("content-encoding", "content-length", "content-type", "transfer-encoding")
_SDK_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)

_Filters = Callable[[], Iterable[Filter]]


class SdkGateway:
    """A gateway whose provider is wherever each SDK request was going. It does no I/O."""

    def __init__(
        self,
        upstream: DialectName | None,
        profile: str | Profile,
        model: str | None,
        fallbacks: Sequence[Target],
        **options: Any,
    ) -> None:
        if fallbacks and (options["attempts"] or (1 if options["calls"] == "streamed" else None)) == 1:
            raise ValueError("attempts must be above 1 if there are fallbacks")
        profile = load_profile(profile)
        self._gateway = Gateway(profile, upstream=upstream, **options)
        self._gateway.options.resolves_state = False
        self._target = partial(Target, model=model, dialect=upstream, profile=profile)
        self._fallbacks = fallbacks
        self._owner: str | None = None

    def storing(self, store: "Store | None", owner: str | None) -> "SdkGateway":
        """The same, but that keeps the state itself instead of leaving it to the provider."""
        other = copy(self)
        other._gateway, other._owner = copy(self._gateway), owner
        other._gateway.options = replace(self._gateway.options, store=store, resolves_state=True)
        return other

    def open(self, request: httpx2.Request, base: str) -> tuple[Relay, Callable[[Post], httpx2.Request]]:
        """The relay for a request that has been read, and what turns each of its posts into a request."""
        url, gateway = request.url, self._gateway
        asked = ClientRequest(request.method, url.path, url.query.decode(), request.headers, gateway.secrets)
        query = str(url.params.remove("key").remove("alt").remove("beta")).encode()
        own = self._target(
            str(url.copy_with(path=base or "/", query=query or None, userinfo=b"")),
            key=asked.passed_key,
            name=url.host if self._fallbacks else "",
        )
        own.keeps_state = not gateway.options.resolves_state
        asked.body, asked.given_owner = request.content, self._owner
        asked.allow(Grant("", [own, *self._fallbacks]))

        def to_request(post: Post) -> httpx2.Request:
            headers, outgoing = httpx2.Headers(), post.outgoing
            # A fallback gets none of the SDK's headers, since any of them may hold a credential.
            if outgoing is None or outgoing.target.deployment == own.deployment:
                dropped = (*KEY_HEADERS, *_BODY_HEADERS)
                headers = httpx2.Headers(
                    [h for h in request.headers.raw if h[0].decode().lower() not in dropped]
                )
            headers.update(outgoing.headers if outgoing else post.headers)
            return httpx2.Request(
                "POST", post.url, headers=headers, content=post.content, extensions=request.extensions
            )

        return gateway.relay(asked), to_request


def _base_if_answer(request: httpx2.Request) -> str | None:
    """The base of a request for an answer. Any other passes unchanged."""
    if not isinstance(request, httpx2.Request):
        raise TypeError(
            "This transport is for httpx2, which the SDKs use. Give it to an httpx2 client, or pass "
            "an httpx response to streamfsm.adapters.translate."
        )
    route = find_route(request.url.path) if request.method == "POST" else None
    return None if route is None or route.counts_tokens else route.base


def _response(driver: Driver, head: Head, **body: Any) -> httpx2.Response:
    reply = driver.relay.reply
    recovery = reply.recovery
    if driver.error and not (recovery and recovery.translator):
        raise driver.error  # The SDK has its own class for it, and its own retries.
    dropped = _BODY_HEADERS + RETRY_HEADERS if head.status >= 400 else _BODY_HEADERS
    headers = {name: value for name, value in reply.upstream_headers.items() if not name.startswith(dropped)}
    extensions = (
        {"streamfsm_notes": recovery.request_notes, "streamfsm_recovery": recovery} if recovery else {}
    )
    sent = httpx2.Headers(headers | head.headers, "utf-8")
    return httpx2.Response(head.status, headers=sent, extensions=extensions, **body)


class _Frames(httpx2.SyncByteStream):
    """A response's body, from a blocking driver."""

    def __init__(self, driver: BlockingDriver, outputs: Iterator[Output]) -> None:
        self._driver = driver
        self._outputs = outputs

    def __iter__(self) -> Iterator[bytes]:
        return self._driver.frames(self._outputs)

    def close(self) -> None:
        self._driver.close()


class _AsyncFrames(httpx2.AsyncByteStream):
    """A response's body, from an async driver."""

    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while not isinstance(output := await self._driver.step(), Done):
                if output and isinstance(output, bytes):
                    yield output
            raise_if_ours(output)
        finally:
            await self._driver.aclose()

    async def aclose(self) -> None:
        await self._driver.aclose()


class TranslatingTransport(httpx2.BaseTransport):
    """Lets an SDK of any dialect call a provider of the `upstream` dialect.

    Every request for an answer is translated and gated, also in the upstream's own dialect. All others
    pass unchanged to `transport`. A broken answer is asked for again, also from the `fallbacks`; if
    `attempts` is given, so is a refused one. `filters` makes each answer's filters. Further options are
    those of `Translator`, and `strict`, `reset_tool_choice` and `cache_prompt`.
    """

    def __init__(
        self,
        upstream: DialectName | None = None,
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.BaseTransport | None = None,
        calls: Literal["held", "streamed"] = "held",
        attempts: int | None = None,
        fallbacks: Sequence[Target] = (),
        filters: _Filters | None = None,
        **options: Unpack[TransportOptions],
    ) -> None:
        self.gateway = SdkGateway(
            upstream, profile, model, fallbacks, calls=calls, attempts=attempts, filters=filters, **options
        )
        self._send: Callable[[httpx2.Request], httpx2.Response]
        if transport is None:  # only a client reads the proxy variables
            client = httpx2.Client(limits=_SDK_LIMITS)
            self._send, self._close = partial(client.send, stream=True), client.close
        else:
            self._send, self._close = transport.handle_request, transport.close

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        base = _base_if_answer(request)
        return self._send(request) if base is None else self.answer(request, base, self.gateway)

    def answer(self, request: httpx2.Request, base: str, gateway: SdkGateway) -> httpx2.Response:
        """Drive one of that gateway's relays as far as its head. The SDK's reading drives the rest."""
        request.read()
        relay, to_request = gateway.open(request, base)
        driver = BlockingDriver(relay, lambda post: self._send(to_request(post)))
        outputs = iter(driver)
        try:
            head = next(outputs)
            assert isinstance(head, Head), "a gateway answers every request"
            if head.is_stream:
                return _response(driver, head, stream=_Frames(driver, outputs))
            return _response(driver, head, content=b"".join(driver.frames(outputs)))
        except BaseException:
            driver.close()
            raise

    def close(self) -> None:
        self._close()


class AsyncTranslatingTransport(httpx2.AsyncBaseTransport):
    """`TranslatingTransport` for an async client."""

    def __init__(
        self,
        upstream: DialectName | None = None,
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.AsyncBaseTransport | None = None,
        calls: Literal["held", "streamed"] = "held",
        attempts: int | None = None,
        fallbacks: Sequence[Target] = (),
        filters: _Filters | None = None,
        **options: Unpack[TransportOptions],
    ) -> None:
        self.gateway = SdkGateway(
            upstream, profile, model, fallbacks, calls=calls, attempts=attempts, filters=filters, **options
        )
        self._send: Callable[[httpx2.Request], Awaitable[httpx2.Response]]
        if transport is None:
            client = httpx2.AsyncClient(limits=_SDK_LIMITS)
            self._send, self._close = partial(client.send, stream=True), client.aclose
        else:
            self._send, self._close = transport.handle_async_request, transport.aclose

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        base = _base_if_answer(request)
        return await (self._send(request) if base is None else self.answer(request, base, self.gateway))

    async def answer(self, request: httpx2.Request, base: str, gateway: SdkGateway) -> httpx2.Response:
        """Drive one of that gateway's relays as far as its head. The SDK's reading drives the rest."""
        await request.aread()
        relay, to_request = gateway.open(request, base)
        driver = AsyncDriver(relay, lambda post: self._send(to_request(post)))
        try:
            while not isinstance(head := await driver.step(), Head):
                pass
            if head.is_stream:
                return _response(driver, head, stream=_AsyncFrames(driver))
            return _response(driver, head, content=b"".join([data async for data in _AsyncFrames(driver)]))
        except BaseException:
            await driver.aclose()
            raise

    async def aclose(self) -> None:
        await self._close()
