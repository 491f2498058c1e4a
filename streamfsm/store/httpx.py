"""Transports that give an SDK the stateful Responses API, with no server. Needs the `httpx` extra.

Each wraps a transport that answers plain Responses requests, such as `TranslatingTransport`.
"""

from collections.abc import AsyncIterator, Iterator

import httpx2

from streamfsm.dialects.routes import client_keys
from streamfsm.exchange import RequestError
from streamfsm.state import Resolved, Resolver, Store
from streamfsm.state.frames import Reframer
from streamfsm.state.routes import Purpose, base_of, purpose_of

__all__ = ["AsyncStoringTransport", "StoringTransport"]

_BODY_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def _resolver(store: Store | None, owner: str | None, request: httpx2.Request) -> Resolver:
    keys = client_keys("responses", request.headers, request.url.params)
    return Resolver(store, next(iter(keys), "") if owner is None else owner)


def _purpose(request: httpx2.Request) -> Purpose | None:
    return purpose_of(request.url.path) if request.method == "POST" else None


def _headers(message: httpx2.Request | httpx2.Response) -> list[tuple[bytes, bytes]]:
    return [
        (name, value) for name, value in message.headers.raw if name.decode().lower() not in _BODY_HEADERS
    ]


def _plain(request: httpx2.Request, body: bytes) -> httpx2.Request:
    url = request.url.copy_with(path=request.url.path.removesuffix("/compact"))
    return httpx2.Request("POST", url, headers=_headers(request), content=body, extensions=request.extensions)


def _own(resolved: Resolved, content: bytes) -> httpx2.Response:
    kind = "text/event-stream" if resolved.stream else "application/json"
    return httpx2.Response(200, headers={"content-type": kind}, content=content)


def _refusal(error: RequestError) -> httpx2.Response:
    return httpx2.Response(error.status, headers=getattr(error, "headers", None), json=error.body())


def _whole(answer: httpx2.Response, content: bytes) -> httpx2.Response:
    return httpx2.Response(200, headers=_headers(answer), content=content, extensions=answer.extensions)


class _SavedFrames(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, answer: httpx2.Response, resolved: Resolved) -> None:
        self._answer = answer
        self._resolved = resolved
        self._reframer = Reframer()  # an upstream that speaks Responses is passed through, untranslated

    def response(self) -> httpx2.Response:
        answer = self._answer
        return httpx2.Response(200, headers=_headers(answer), stream=self, extensions=answer.extensions)

    def __iter__(self) -> Iterator[bytes]:
        for data in self._answer.iter_bytes():
            yield self._resolved.feed(self._reframer.feed(data))
        yield self._resolved.feed(self._reframer.close())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._answer.aiter_bytes():
            yield await self._resolved.afeed(self._reframer.feed(data))
        yield await self._resolved.afeed(self._reframer.close())

    def close(self) -> None:
        self._answer.close()

    async def aclose(self) -> None:
        await self._answer.aclose()


class StoringTransport(httpx2.BaseTransport):
    """Entries belong to the request's API key, or to `owner` if it is given. The store is left open."""

    def __init__(
        self, transport: httpx2.BaseTransport, store: Store | None, owner: str | None = None
    ) -> None:
        self._transport = transport
        self._store = store
        self._owner = owner

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if base_of(request.url.path) is None:
            return self._transport.handle_request(request)
        resolver, body = _resolver(self._store, self._owner, request), request.read()
        try:
            if purpose := _purpose(request):
                return self._answer(request, resolver.resolve(body, purpose), purpose)
            found = resolver.serve(request.method, request.url.path, request.url.params, body)
            return httpx2.Response(200, json=found)
        except RequestError as error:
            return _refusal(error)

    def _answer(self, request: httpx2.Request, resolved: Resolved, purpose: Purpose) -> httpx2.Response:
        while asked := resolved.summary_request():
            answer = self._transport.handle_request(_plain(request, asked))
            resolved.take_summary(answer.status_code, answer.read(), answer.headers)
        if not resolved.asks_model:
            return _own(resolved, resolved.conclude())
        answer = self._transport.handle_request(_plain(request, resolved.body))
        if purpose != "create" or not answer.is_success:
            return answer
        if resolved.stream:
            return _SavedFrames(answer, resolved).response()
        return _whole(answer, resolved.finish(answer.read()))

    def close(self) -> None:
        self._transport.close()


class AsyncStoringTransport(httpx2.AsyncBaseTransport):
    """`StoringTransport` for an async client."""

    def __init__(
        self, transport: httpx2.AsyncBaseTransport, store: Store | None, owner: str | None = None
    ) -> None:
        self._transport = transport
        self._store = store
        self._owner = owner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if base_of(request.url.path) is None:
            return await self._transport.handle_async_request(request)
        resolver, body = _resolver(self._store, self._owner, request), await request.aread()
        try:
            if purpose := _purpose(request):
                return await self._answer(request, await resolver.aresolve(body, purpose), purpose)
            found = await resolver.aserve(request.method, request.url.path, request.url.params, body)
            return httpx2.Response(200, json=found)
        except RequestError as error:
            return _refusal(error)

    async def _answer(self, request: httpx2.Request, resolved: Resolved, purpose: Purpose) -> httpx2.Response:
        while asked := resolved.summary_request():
            answer = await self._transport.handle_async_request(_plain(request, asked))
            resolved.take_summary(answer.status_code, await answer.aread(), answer.headers)
        if not resolved.asks_model:
            return _own(resolved, await resolved.aconclude())
        answer = await self._transport.handle_async_request(_plain(request, resolved.body))
        if purpose != "create" or not answer.is_success:
            return answer
        if resolved.stream:
            return _SavedFrames(answer, resolved).response()
        return _whole(answer, await resolved.afinish(await answer.aread()))

    async def aclose(self) -> None:
        await self._transport.aclose()
