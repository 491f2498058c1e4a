"""Transports that translate inside an SDK's own HTTP client, with no server. Needs the `httpx` extra.

They are for httpx2, which the openai, anthropic and google-genai SDKs use. To translate a response
that you already hold, from httpx or httpx2, give it to `translate` or `atranslate`.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import httpx2
import msgspec

from streamfsm.adapters.loop import BlockingInlet, Inlet, at_once, blocking, read_loop
from streamfsm.adapters.replies import opens_stream, plain_reply
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import KEY_HEADERS, Route, client_keys, find_route
from streamfsm.exchange import Body, Exchange, RequestError, convert_request
from streamfsm.filters.custom import Filter
from streamfsm.profiles import Profile, load_profile
from streamfsm.recovery import Outgoing, Recovery, Target
from streamfsm.recovery.attempts import DEFAULT_ATTEMPTS
from streamfsm.translator import Translator

__all__ = ["AsyncTranslatingTransport", "TranslatingTransport"]

_BODY_HEADERS = ("content-encoding", "content-length", "content-type", "transfer-encoding")
_SDK_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_CONVERSION_OPTIONS = ("strict", "reset_tool_choice", "cache_prompt")

_Filters = Callable[[], Iterable[Filter]]


class _Translating:
    """All that the two transports share, which is all but the I/O."""

    def __init__(
        self,
        upstream: str | None,
        profile: str | Profile,
        model: str | None,
        attempts: int | None,
        fallbacks: Sequence[Target],
        filters: _Filters | None,
        options: dict[str, Any],
    ) -> None:
        self._profile = load_profile(profile) if isinstance(profile, str) else profile
        self._upstream = find_dialect(upstream or self._profile.dialect).name
        self._model = model
        self._retry_refusals = attempts is not None
        if attempts is None:
            attempts = 1 if options["calls"] == "streamed" else DEFAULT_ATTEMPTS
        self._attempts = attempts
        self._fallbacks = fallbacks
        self._filters = filters
        self._conversion = {name: options.pop(name) for name in _CONVERSION_OPTIONS if name in options}
        if "limits" in options:
            self._conversion["limits"] = options["limits"]
        self._options = options
        # So that a mistake shows here, and not inside an SDK that takes it for a connection error.
        Translator(**options)
        if attempts < 1 or (fallbacks and attempts == 1):
            raise ValueError("attempts must be at least 1, and above 1 if there are fallbacks")
        if filters is not None and not callable(filters):
            raise TypeError("a Filter serves one answer, so give a function that makes the list")

    def route(self, request: httpx2.Request) -> Route | None:
        """None for a request that passes unchanged."""
        if not isinstance(request, httpx2.Request):
            raise TypeError(
                "This transport is for httpx2, which the SDKs use. Give it to an httpx2 client, or pass "
                "an httpx response to streamfsm.adapters.translate."
            )
        route = find_route(request.url.path) if request.method == "POST" else None
        return None if route is None or route.counts_tokens else route

    async def answer(
        self,
        request: httpx2.Request,
        route: Route,
        inlet_type: type[Inlet],
        send: Callable[[httpx2.Request], Any],
    ) -> httpx2.Response:
        own = self._own_target(request, route)

        def convert(body: Body, issuer: str = "", **options: Any) -> Exchange:
            """The SDK's own provider keeps its state, of which a fallback knows nothing."""
            options = {"model": route.model, "stream": route.stream} | self._conversion | options
            return convert_request(body, issuer=issuer, stateful_upstream=issuer == own.name, **options)

        recovery = Recovery(
            request.content,
            [own, *self._fallbacks],
            route.dialect,
            attempts=self._attempts,
            headers=request.headers,
            retry_refusals=self._retry_refusals,
            convert=convert,
            filters=list(self._filters()) if self._filters else (),
            **self._options,
        )

        def post(outgoing: Outgoing) -> Any:
            headers = httpx2.Headers()
            if (
                outgoing.target.deployment == own.deployment
            ):  # the SDK's other headers may hold credentials too
                headers = _without(request.headers, *KEY_HEADERS, *_BODY_HEADERS)
            headers.update(outgoing.headers)
            sent = {"headers": headers, "content": outgoing.content, "extensions": request.extensions}
            return send(httpx2.Request("POST", outgoing.url, **sent))  # type: ignore[arg-type]

        inlet = inlet_type(post, recovery)
        frames = read_loop(recovery, inlet)
        try:
            async for first in frames:
                if opens_stream(recovery):
                    headers = _answered(recovery) | {"content-type": "text/event-stream"}
                    return _response(recovery, 200, headers, stream=_Frames(first, frames))
        except RequestError as error:
            return httpx2.Response(error.status, json=error.body(route.dialect))
        if inlet.error and not recovery.translator:
            raise inlet.error  # the SDK has its own class for it, and its own retries
        status, body, headers = plain_reply(recovery, route.dialect, _answered(recovery))
        headers["content-type"] = "application/json"
        return _response(recovery, status, headers, content=msgspec.json.encode(body))

    def _own_target(self, request: httpx2.Request, route: Route) -> Target:
        url = request.url
        keys = client_keys(route.dialect, request.headers, url.params)
        query = str(url.params.remove("key").remove("alt").remove("beta")).encode()
        return Target(
            str(url.copy_with(path=route.base or "/", query=query or None, userinfo=b"")),
            self._model,
            keys[0] if keys else None,
            dialect=self._upstream,
            profile=self._profile,
            name=url.host if self._fallbacks else "",
        )


def _without(headers: httpx2.Headers, *names: str) -> httpx2.Headers:
    return httpx2.Headers(
        [(name, value) for name, value in headers.raw if name.decode().lower() not in names]
    )


def _answered(recovery: Recovery) -> dict[str, str]:
    return {name: value for name, value in recovery.upstream_headers.items() if name not in _BODY_HEADERS}


def _response(recovery: Recovery, status: int, headers: dict[str, str], **body: Any) -> httpx2.Response:
    extensions = {"streamfsm_notes": recovery.request_notes, "streamfsm_recovery": recovery}
    return httpx2.Response(status, headers=httpx2.Headers(headers, "utf-8"), extensions=extensions, **body)


class _Frames(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """No keep-alives: the reader is in this process, and its own read timeout watches the upstream."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        self._first = first
        self._rest = rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first
        yield from blocking(self._rest)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        async for frames in self._rest:
            yield frames

    def close(self) -> None:
        at_once(self._rest.aclose())

    async def aclose(self) -> None:
        await self._rest.aclose()


class TranslatingTransport(httpx2.BaseTransport):
    """Lets an SDK of any dialect call a provider of the `upstream` dialect.

    Every request for an answer is translated and gated, also in the upstream's own dialect. All others
    pass unchanged to `transport`. A broken answer is asked for again, also from the `fallbacks`; if
    `attempts` is given, so is a refused one. `filters` makes each answer's filters. Further options are
    those of `Translator`, and `strict`, `reset_tool_choice` and `cache_prompt`.
    """

    def __init__(
        self,
        upstream: str | None = None,
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.BaseTransport | None = None,
        calls: Literal["held", "streamed"] = "held",
        attempts: int | None = None,
        fallbacks: Sequence[Target] = (),
        filters: _Filters | None = None,
        **options: Any,
    ) -> None:
        options["calls"] = calls
        self._shared = _Translating(upstream, profile, model, attempts, fallbacks, filters, options)
        self._send: Callable[[httpx2.Request], httpx2.Response]
        if transport is None:  # only a client reads the proxy variables
            client = httpx2.Client(limits=_SDK_LIMITS)
            self._send, self._close = partial(client.send, stream=True), client.close
        else:
            self._send, self._close = transport.handle_request, transport.close

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if (route := self._shared.route(request)) is None:
            return self._send(request)
        request.read()
        return at_once(self._shared.answer(request, route, BlockingInlet, self._send))

    def close(self) -> None:
        self._close()


class AsyncTranslatingTransport(httpx2.AsyncBaseTransport):
    """`TranslatingTransport` for an async client."""

    def __init__(
        self,
        upstream: str | None = None,
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.AsyncBaseTransport | None = None,
        calls: Literal["held", "streamed"] = "held",
        attempts: int | None = None,
        fallbacks: Sequence[Target] = (),
        filters: _Filters | None = None,
        **options: Any,
    ) -> None:
        options["calls"] = calls
        self._shared = _Translating(upstream, profile, model, attempts, fallbacks, filters, options)
        self._send: Callable[[httpx2.Request], Awaitable[httpx2.Response]]
        if transport is None:
            client = httpx2.AsyncClient(limits=_SDK_LIMITS)
            self._send, self._close = partial(client.send, stream=True), client.aclose
        else:
            self._send, self._close = transport.handle_async_request, transport.aclose

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (route := self._shared.route(request)) is None:
            return await self._send(request)
        await request.aread()
        return await self._shared.answer(request, route, Inlet, self._send)

    async def aclose(self) -> None:
        await self._close()
