"""Transports that give an SDK the stateful Responses API, with no server. Needs the `httpx` extra.

Each wraps a translating transport, or any other that answers plain Responses requests.
"""

import httpx2

from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.state import Store
from streamfsm.state.routes import base_of

__all__ = ["AsyncStoringTransport", "StoringTransport"]


class StoringTransport(httpx2.BaseTransport):
    """A transport that stores responses and conversations.

    Entries belong to the request's API key, or to `owner` if it is given. The store is left open.
    """

    def __init__(
        self, transport: httpx2.BaseTransport, store: Store | None, owner: str | None = None
    ) -> None:
        self._transport = transport
        if not isinstance(transport, TranslatingTransport):
            transport = TranslatingTransport("responses", transport=transport, attempts=1)
        self._answer, self._gateway = transport.answer, transport.gateway.storing(store, owner)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if (base := base_of(request.url.path)) is None:
            return self._transport.handle_request(request)
        return self._answer(request, base, self._gateway)

    def close(self) -> None:
        self._transport.close()


class AsyncStoringTransport(httpx2.AsyncBaseTransport):
    """`StoringTransport` for an async client."""

    def __init__(
        self, transport: httpx2.AsyncBaseTransport, store: Store | None, owner: str | None = None
    ) -> None:
        self._transport = transport
        if not isinstance(transport, AsyncTranslatingTransport):
            transport = AsyncTranslatingTransport("responses", transport=transport, attempts=1)
        self._answer, self._gateway = transport.answer, transport.gateway.storing(store, owner)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (base := base_of(request.url.path)) is None:
            return await self._transport.handle_async_request(request)
        return await self._answer(request, base, self._gateway)

    async def aclose(self) -> None:
        await self._transport.aclose()
