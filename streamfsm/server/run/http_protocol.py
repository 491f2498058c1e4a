"""uvicorn's HTTP protocol, which also tells a request what its socket does."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamfsm.server.response_sender import SOCKET, Shortcut


class ClientSocket(HttpToolsProtocol):
    """Adds only to the methods of `asyncio.Protocol`. Heads, ends and all parsing stay uvicorn's."""

    def __init__(self, patience: float, *, app_state: dict[str, Any], **others: Any) -> None:
        self._patience = patience
        self._shortcut = Shortcut()
        self._giving_up: asyncio.TimerHandle | None = None
        super().__init__(app_state={**app_state, SOCKET: self._shortcut}, **others)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._shortcut.attach(transport)
        super().connection_made(cast(asyncio.Transport, self._shortcut))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._giving_up:
            self._giving_up.cancel()
        if self._shortcut.outlet:
            self._shortcut.outlet.leave()

    def pause_writing(self) -> None:
        super().pause_writing()
        # Closing would wait for ever on a client that never reads the end of its response.
        abort = self._shortcut.transport.abort
        self._giving_up = asyncio.get_running_loop().call_later(self._patience, abort)
        self._shortcut.set_full(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._giving_up:
            self._giving_up.cancel()
        self._shortcut.set_full(False)
