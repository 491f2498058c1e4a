"""uvicorn's HTTP protocol, which also tells a request what its socket does."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamfsm.server.outlet import SOCKET, Outlet


class _Joining:
    """A transport that can hold one write back for the next. A write costs more than building a response."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.joins_next = False
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.joins_next:
            self.joins_next, self._held = False, data
        else:
            data, self._held = self._held + data, b""
            self._transport.write(data)


class ClientSocket(HttpToolsProtocol):
    """Adds only to the methods of `asyncio.Protocol`. Heads, ends and all parsing stay uvicorn's."""

    outlet: Outlet | None = None
    is_full = False
    _giving_up: asyncio.TimerHandle | None = None

    def __init__(self, patience: float, *, app_state: dict[str, Any], **others: Any) -> None:
        self._patience = patience
        self._scope_state = {**app_state, SOCKET: self}
        super().__init__(app_state=self._scope_state, **others)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.bare_transport, self._joining = transport, _Joining(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))

    def join_next_writes(self) -> None:
        self._joining.joins_next = True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._giving_up:
            self._giving_up.cancel()
        self._scope_state.clear()  # a cycle would keep the connection until the next collection
        if self.outlet:
            self.outlet.leave()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_full(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_full(False)

    def _set_full(self, is_full: bool) -> None:
        self.is_full = is_full
        if is_full:  # closing would wait for ever on a client that never reads the end of its response
            self._giving_up = asyncio.get_running_loop().call_later(self._patience, self.bare_transport.abort)
        elif self._giving_up:
            self._giving_up.cancel()
        if self.outlet:
            self.outlet.set_full(is_full)
