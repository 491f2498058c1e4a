"""Which requests need state, whose they are, and the HTTP routes."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from streamfsm.core.failure import Failure
from streamfsm.core.limits import Limits
from streamfsm.exchange import RequestError
from streamfsm.server.auth import TENANT
from streamfsm.server.stateful.answering import RESPONSES, Answering, AnswerPlain, send_error, send_json
from streamfsm.server.stateful.websocket import ResponsesSocket
from streamfsm.server.visit import DEFECT
from streamfsm.state import Resolved, Resolver, Store
from streamfsm.state.errors import STORE_UNAVAILABLE, state_error
from streamfsm.state.local import LocalChains
from streamfsm.state.reading import is_stateless
from streamfsm.state.routes import Purpose, base_of, purpose_of
from streamfsm.state.state_request import StateRequest
from streamfsm.state.threads import by_size, in_thread

# Of a request that asked no model, or that this layer failed: its scope, its path, and its failure if any.
Tell = Callable[[Scope, str, Failure | None], None]
# Runs a picklable job, given the bytes that it works on, wherever it holds up no other request.
Offload = Callable[[Callable[[], StateRequest], int], Awaitable[StateRequest]]

_BASE = "/v1"
_CONVERSIONS_OWN = ("", "input", "model", "stream")  # it says better what is wrong with these

_log = logging.getLogger("streamfsm")


class Stateful:
    def __init__(
        self,
        answer: AnswerPlain,
        store: Store | None,
        *,
        limits: Limits,
        keepalive: float,
        window: Callable[[str], int | None],
        tell: Tell,
        offload: Offload = by_size,
    ) -> None:
        self._answer = answer
        self._store = store
        self._limits = limits
        self._keepalive = keepalive
        self._window = window
        self._tell = tell
        self._offload = offload

    def wants(self, method: str, path: str, body: bytes) -> bool:
        if path == RESPONSES:
            return method == "POST" and not is_stateless(body, self._store is not None)
        return base_of(path) == _BASE

    async def serve(
        self, scope: Scope, path: str, body: bytes, receive: Receive, send: Send, *, keys: list[str]
    ) -> None:
        resolver = self._resolver(scope, keys)
        purpose = purpose_of(path) if scope["method"] == "POST" else None
        try:
            if purpose is None:
                query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
                await send_json(send, 200, await resolver.aserve(scope["method"], path, query, body))
                return self._tell(scope, path, None)
            resolved = await self._resolve(resolver, body, purpose)
        except RequestError as error:
            is_unread = (
                error.status in (400, 413)
                and error.code == "invalid_request_error"
                and "call_id" not in error.message
                and "history" not in error.message
                and error.path in _CONVERSIONS_OWN
            )
            if is_unread and purpose in ("create", "input_tokens"):
                return await self._answer(scope, path, body, receive, send)
            return await self._refuse(scope, path, send, error)
        if purpose == "input_tokens":
            body = await by_size(lambda: resolved.body, resolved.size)
            return await self._answer(scope, path, body, receive, send)
        await self._respond(scope, path, resolved, receive, send)

    async def socket(self, scope: Scope, receive: Receive, send: Send, *, keys: list[str]) -> None:
        chains = LocalChains(self._limits.max_request_bytes)
        respond, refuse = partial(self._respond, scope, RESPONSES), partial(self._refuse, scope, RESPONSES)
        resolve = partial(self._resolve, self._resolver(scope, keys, chains))
        await ResponsesSocket(resolve, chains, respond, refuse, self._limits, send).run(receive)

    async def aclose(self) -> None:
        if self._store is not None:
            await in_thread(self._store.close)

    def _resolver(self, scope: Scope, keys: list[str], chains: LocalChains | None = None) -> Resolver:
        tenant = scope.get(TENANT)
        # A key is printable, so no key can pass for a tenant.
        owner = f"\0{tenant}" if tenant else next(iter(keys), "")
        return Resolver(self._store, owner, limits=self._limits, window=self._window, chains=chains)

    async def _resolve(self, resolver: Resolver, body: bytes, purpose: Purpose = "create") -> Resolved:
        try:
            asking = await self._offload(partial(StateRequest, body, self._limits, purpose), len(body))
        except OSError as error:
            _log.exception("A large request could not be read.")
            raise state_error("", DEFECT.message, DEFECT.status, DEFECT.code) from error
        return await resolver.aresolve(asking)

    async def _respond(
        self, scope: Scope, path: str, resolved: Resolved, receive: Receive, send: Send
    ) -> None:
        error = await Answering(resolved, self._answer, scope, receive, send, self._keepalive).run()
        if resolved.store_error is not None:
            _log.warning("A response was not stored. %s", _explained(resolved.store_error))
        if error is not None:
            self._tell(scope, path, error.failure)

    async def _refuse(self, scope: Scope, path: str, send: Send, error: RequestError) -> None:
        if error.failure.code == STORE_UNAVAILABLE:
            _log.warning("%s", _explained(error))
        self._tell(scope, path, error.failure)
        await send_error(send, error)


def _explained(error: RequestError) -> str:
    """The operator may know the address or the path, which the client is not told."""
    cause = error.__cause__ and error.__cause__.__cause__
    return f"{error} {str(cause)!r}" if cause else str(error)
