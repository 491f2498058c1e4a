"""uvicorn's HTTP protocol, which also tells a request what its socket does."""

from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamfsm.server.outlet import SOCKET, Outlet


class ClientSocket(HttpToolsProtocol):
    """Adds only to the methods of `asyncio.Protocol`. Heads, ends and all parsing stay uvicorn's."""

    outlet: Outlet | None = None
    is_full = False

    def __init__(self, *, app_state: dict[str, Any], **others: Any) -> None:
        self._scope_state = {**app_state, SOCKET: self}
        super().__init__(app_state=self._scope_state, **others)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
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
        if self.outlet:
            self.outlet.set_full(is_full)
