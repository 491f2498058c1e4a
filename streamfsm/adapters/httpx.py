"""Transports that translate inside an SDK's own HTTP client, with no server. Needs the `httpx` extra.

They are for httpx2, which the openai, anthropic and google-genai SDKs use. To translate a response
that you already hold, from httpx or httpx2, give it to `translate` or `atranslate`.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2
import msgspec

from streamfsm import Exchange, Profile, RequestError, Translator, convert_request, load_profile
from streamfsm.adapters import sources
from streamfsm.adapters.intake import Intake, http_failure, whole_answer
from streamfsm.adapters.iterators import translate
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import KEY_HEADERS, Route, client_keys, find_route, upstream_headers

__all__ = ["AsyncTranslatingTransport", "TranslatingTransport"]

_BODY_HEADERS = ("content-encoding", "content-length", "content-type", "transfer-encoding")


class _Conversion:
    """All that the two transports share, which is all but the I/O."""

    def __init__(self, upstream: str, profile: str | Profile, model: str | None) -> None:
        find_dialect(upstream)  # a misspelt dialect fails here, not at the first request
        self._upstream = upstream
        self._profile = load_profile(profile) if isinstance(profile, str) else profile
        self._model = model

    def route(self, request: httpx2.Request) -> Route | None:
        route = find_route(request.url.path) if request.method == "POST" else None
        return route if route and not route.counts_tokens and route.dialect != self._upstream else None

    def convert(self, request: httpx2.Request, route: Route) -> tuple[Exchange, httpx2.Request]:
        model = self._model or route.model
        exchange = convert_request(
            request.content, route.dialect, self._upstream, self._profile, model, stream=route.stream
        )
        keys = client_keys(route.dialect, request.headers, request.url.params)
        headers = _without(request.headers, *KEY_HEADERS, *_BODY_HEADERS)
        headers.update(upstream_headers(self._upstream, route.dialect, keys[0] if keys else None, {}))
        path, _, query = exchange.path.partition("?")
        params = request.url.params.remove("key").remove("alt").remove("beta").merge(query)
        url = request.url.copy_with(path=route.base + path, query=str(params).encode() or None)
        content = msgspec.json.encode(exchange.body)
        return exchange, httpx2.Request(
            "POST", url, headers=headers, content=content, extensions=request.extensions
        )


def _without(headers: httpx2.Headers, *names: str) -> httpx2.Headers:
    return httpx2.Headers(
        [(name, value) for name, value in headers.raw if name.decode().lower() not in names]
    )


def _reply(answer: httpx2.Response, exchange: Exchange, status: int, **body: Any) -> httpx2.Response:
    headers = _without(answer.headers, *_BODY_HEADERS)
    headers["content-type"] = "text/event-stream" if "stream" in body else "application/json"
    return httpx2.Response(status, headers=headers, extensions={"streamfsm_notes": exchange.notes}, **body)


def _error(answer: httpx2.Response, exchange: Exchange, route: Route, page: bytes) -> httpx2.Response:
    failure = http_failure(answer.status_code, page)
    return _reply(answer, exchange, failure.status, json=find_dialect(route.dialect).error_body(failure))


def _whole(answer: httpx2.Response, exchange: Exchange, translator: Translator) -> httpx2.Response:
    status, body = whole_answer(translator)
    return _reply(answer, exchange, status, content=msgspec.json.encode(body))


class _Frames(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """No keep-alives: the reader is in this process, and its own read timeout watches the upstream."""

    def __init__(self, answer: httpx2.Response, translator: Translator) -> None:
        self._answer = answer
        self._translator = translator

    def __iter__(self) -> Iterator[bytes]:
        return translate(self._answer, self._translator)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        intake, error = Intake(self._translator), None
        try:
            async for chunk in self._answer.aiter_bytes():
                if frames := intake.feed(chunk):
                    yield frames
                if self._translator.outcome is not None:
                    break
        except Exception as raised:
            error = raised
        if last := intake.close(error):
            yield last

    def close(self) -> None:
        self._answer.close()

    async def aclose(self) -> None:
        await sources.aclose(self._answer)


class TranslatingTransport(httpx2.BaseTransport):
    """Lets an SDK of any dialect call a provider of the `upstream` dialect.

    Requests for an answer in another dialect are translated; all others pass unchanged to `transport`.
    """

    def __init__(
        self,
        upstream: str = "chat",
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        self._conversion = _Conversion(upstream, profile, model)
        self._transport = transport or httpx2.HTTPTransport()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if (route := self._conversion.route(request)) is None:
            return self._transport.handle_request(request)
        request.read()
        try:
            exchange, converted = self._conversion.convert(request, route)
        except RequestError as error:
            return httpx2.Response(error.status, json=error.body(route.dialect))
        answer = self._transport.handle_request(converted)
        frames = _Frames(answer, translator := exchange.translator())
        if answer.is_success and exchange.stream:
            return _reply(answer, exchange, 200, stream=frames)
        try:
            if not answer.is_success:
                return _error(answer, exchange, route, sources.read_start(answer.iter_bytes()))
            for _ in frames:
                pass
            return _whole(answer, exchange, translator)
        finally:
            frames.close()

    def close(self) -> None:
        self._transport.close()


class AsyncTranslatingTransport(httpx2.AsyncBaseTransport):
    """`TranslatingTransport` for an async client."""

    def __init__(
        self,
        upstream: str = "chat",
        profile: str | Profile = "default",
        model: str | None = None,
        *,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._conversion = _Conversion(upstream, profile, model)
        self._transport = transport or httpx2.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (route := self._conversion.route(request)) is None:
            return await self._transport.handle_async_request(request)
        await request.aread()
        try:
            exchange, converted = self._conversion.convert(request, route)
        except RequestError as error:
            return httpx2.Response(error.status, json=error.body(route.dialect))
        answer = await self._transport.handle_async_request(converted)
        frames = _Frames(answer, translator := exchange.translator())
        if answer.is_success and exchange.stream:
            return _reply(answer, exchange, 200, stream=frames)
        try:
            if not answer.is_success:
                return _error(answer, exchange, route, await sources.aread_start(answer.aiter_bytes()))
            async for _ in frames:
                pass
            return _whole(answer, exchange, translator)
        finally:
            await frames.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()
