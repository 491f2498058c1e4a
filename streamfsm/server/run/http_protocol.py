"""uvicorn's HTTP protocol, which also tells a request what its socket does."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamfsm.server.response_sender import TRANSPORT, DirectTransport


class HttpProtocol(HttpToolsProtocol):
    """One client's connection. Heads, ends and all parsing stay uvicorn's."""

    def __init__(self, write_timeout: float, *, app_state: dict[str, Any], **others: Any) -> None:
        self._write_timeout = write_timeout
        self._direct = DirectTransport()
        self._giving_up: asyncio.TimerHandle | None = None
        super().__init__(app_state={**app_state, TRANSPORT: self._direct}, **others)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._direct.attach(transport)
        super().connection_made(cast(asyncio.Transport, self._direct))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._giving_up:
            self._giving_up.cancel()
        if self._direct.sender:
            self._direct.sender.leave()

    def pause_writing(self) -> None:
        super().pause_writing()
        # Closing would wait for ever on a client that never reads the end of its response.
        abort = self._direct.transport.abort
        self._giving_up = asyncio.get_running_loop().call_later(self._write_timeout, abort)
        self._direct.set_full(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._giving_up:
            self._giving_up.cancel()
        self._direct.set_full(False)
