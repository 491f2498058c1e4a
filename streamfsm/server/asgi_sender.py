"""Sending a response on any ASGI server.

Frames come from callbacks, which cannot await. They wait here until the request's task sends them.
"""

import asyncio

from streamfsm.adapters.asgi_response import Receive, Send, body_message, start_message, until_disconnect
from streamfsm.gateway.commands import Head
from streamfsm.server.driver import CallbackDriver
from streamfsm.server.sender import Sender

_MOST_WAITING_BYTES = 1 << 16
_SLICE_BYTES = 1 << 18


class AsgiSender(Sender):
    """A sender that queues frames. It cannot drop a client, since the host would then end cleanly."""

    def __init__(self, receive: Receive, send: Send) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._receive = receive
        self._send = send
        self._head: Head | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._waker: asyncio.Future[None] | None = None
        self._is_sending = self._has_ended = False

    async def run(self, driver: CallbackDriver) -> None:
        """Send all that the driver writes."""
        listener = None
        try:
            driver.start()
            if not self._has_ended:
                listener = self._loop.create_task(self._await_disconnect())
            while not self._has_ended:
                await self._turn()
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                await self._flush(True)  # The next send then waits for the client, where a tick can see it.
            await self._flush(False)
        finally:
            if listener:
                listener.cancel()
            driver.close()

    def begin(self, head: Head) -> None:
        self._head = head
        self._wake()

    def write(self, frames: bytes) -> None:
        self._waiting.append(frames)
        self._waiting_bytes += len(frames)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.set_full(True)
        self._wake()

    hold = write

    def end(self) -> None:
        self._has_ended = True
        self._wake()

    def is_blocked(self) -> bool:
        return self._is_sending or self._is_full

    def _wake(self) -> None:
        if self._waker is not None and not self._waker.done():
            self._waker.set_result(None)

    async def _turn(self) -> None:
        """Send what waits, or else sleep until woken."""
        if self._head or self._waiting:
            await self._flush(True)
            if not self._waiting:
                self.set_full(False)
        else:
            self._waker = self._loop.create_future()
            await self._waker

    async def _flush(self, more: bool) -> None:
        self._is_sending = True
        try:
            if head := self._head:
                self._head = None
                await self._send_head(head)
            if self._waiting or not more:
                body, self._waiting_bytes = b"".join(self._waiting), 0
                self._waiting.clear()
                await self._send_body(body, more)
        except OSError:  # This is how ASGI 2.4 says that the client has left.
            self.leave()
        finally:
            self._is_sending, self._blocked_since = False, None

    async def _send_head(self, head: Head) -> None:
        await self._send(start_message(head))

    async def _send_body(self, body: bytes, more: bool) -> None:
        """A large body goes in slices, since only a send that returns shows that the client is reading."""
        last = max(len(body) - 1, 0) // _SLICE_BYTES * _SLICE_BYTES
        for start in range(0, last, _SLICE_BYTES):
            await self._send(body_message(body[start : start + _SLICE_BYTES]))
            self._blocked_since = None
        await self._send(body_message(body[last:], more))

    async def _await_disconnect(self) -> None:
        await until_disconnect(self._receive)
        if not self._has_ended:  # ASGI also says "disconnect" when a response is complete.
            self.leave()
