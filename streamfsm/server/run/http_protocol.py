"""A client's HTTP/1 connection to `serve`. A request is answered from the callback that reads it.

Through ASGI, each would have a task that wakes for its head, its body and its end.
"""

import asyncio
import socket
import time
from math import inf
from typing import Any, cast

from uvicorn import Config
from uvicorn.server import ServerState

from streamfsm.core.failure import CLIENT_LEFT, ApiError
from streamfsm.gateway.commands import Head
from streamfsm.gateway.request import ClientRequest
from streamfsm.server.driver import LAST_EVENT_SECONDS, CallbackDriver
from streamfsm.server.proxy import Proxy
from streamfsm.server.routes import admit, expects_body, relay_for
from streamfsm.server.run.request_parser import Message, Reading, RequestParser
from streamfsm.server.run.socket_sender import SocketSender, encode_head, http_date, reset
from streamfsm.server.timers import Alarm
from streamfsm.server.upload import Upload

_HEAD_SECONDS = 60
_KEEP_ALIVE_SECONDS = 75  # It is longer than nginx keeps an idle connection, so we never drop one first.
_HALF_CLOSE_SECONDS = 1  # A client that only closes its sending side does so right after its request.
_FIRST_LOOK_SECONDS = 0.005


class HttpProtocol(asyncio.Protocol):
    """One client's connection. Its requests are answered in turn, and a WebSocket is handed to uvicorn."""

    def __init__(
        self, proxy: Proxy, *, config: Config, server_state: ServerState, app_state: dict[str, Any], **_: Any
    ) -> None:
        self._proxy = proxy
        self._state = proxy.loop_state()
        self._loop = self._state.ticker.loop
        self._uvicorn = config, server_state, app_state
        self._connections: set[Any] = server_state.connections
        self._parser = RequestParser()
        self._messages = self._parser.messages  # The first is the one being answered.
        self._alarm = Alarm(self._loop, self._time_out)  # A request that is being answered has the ticker.
        self._head_timeout = min(proxy.settings.idle_timeout, _HEAD_SECONDS)
        self._heard_at = -inf
        self._unsent = 0  # The bytes in the socket's buffer when it was last seen to be closing.
        self._is_idle = self._is_full = self._is_paused = False

        # Of the request that is being answered.
        self._sender: SocketSender | None = None
        self._request: ClientRequest | None = None  # This and its upload last until it has a driver.
        self._upload: Upload | None = None
        self._driver: CallbackDriver | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._address = transport.get_extra_info("sockname")[:2]
        self._connections.add(self)
        self._alarm.set_in(self._head_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unregister()
        self._stop_serving()

    def data_received(self, data: bytes) -> None:
        was_idle, self._is_idle, self._heard_at = self._is_idle, False, self._loop.time()
        try:
            websocket = self._parser.feed(data)
        except ApiError as error:
            return self._refuse(error.status, error.message)
        if websocket:
            self._hand_over(websocket)
        elif self._messages:
            self._advance()
        elif was_idle:
            self._alarm.set_in(self._head_timeout)

    def eof_received(self) -> bool:
        """A client that has left looks like one that only closed its sending side, until it is written to.

        So the first byte of the response goes early. One that has left resets.
        """
        sender, is_prompt = self._sender, self._loop.time() - self._heard_at < _HALF_CLOSE_SECONDS
        if sender is None or sender.has_begun or not is_prompt or self._parser.state is not Reading.HEAD:
            return False
        sender.keeps_alive = False
        sender.send_first_byte()
        self._look_for_reset(_FIRST_LOOK_SECONDS)
        return True

    def pause_writing(self) -> None:
        self._is_full = True
        self._tell_sender()

    def resume_writing(self) -> None:
        self._is_full = False
        # Telling the sender may close the transport, which asyncio cannot take within this callback.
        self._loop.call_soon(self._tell_sender)

    def shutdown(self) -> None:
        """Close now if no request is being answered, and else after its response."""
        if self._sender:
            self._sender.keeps_alive = False
        elif not self._transport.is_closing():
            self._close()

    def _advance(self) -> None:
        """Take the first request as far as what has come of it allows."""
        if not self._messages:
            return
        message = self._messages[0]
        if self._sender is None:
            self._begin(message)
        if request := self._request:
            try:
                is_ready = self._gather(request, message)
            except Exception as refusal:
                self._answer(refusal)
            else:
                if is_ready:
                    self._answer(None)
        # Nothing is read while a request waits for its turn, so that they cannot pile up.
        self._set_paused(len(self._messages) > (self._sender is not None))

    def _begin(self, message: Message) -> None:
        self._request = self._proxy.new_request(message.method, message.path, message.query, message.headers)
        self._proxy.metrics.count_open(1)
        self._alarm.unset()
        self._sender = SocketSender(self._transport, message, self._response_sent)
        if self._is_full:
            self._tell_sender()

    def _gather(self, request: ClientRequest, message: Message) -> bool:
        """Whether the request has all that it needs. Raises `ApiError` if it is refused."""
        if self._upload is None:
            admit(self._proxy, request, self._address)
            if not expects_body(request):
                return True
            self._upload = Upload(self._proxy, self._state, request, self._upload_overdue)
        self._upload.add(b"".join(message.pieces or ()))
        if message.is_whole:
            return True
        message.pieces = []
        self._state.ticker.add(self._upload)
        if message.awaits_continue:
            message.awaits_continue = False
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return False

    def _upload_overdue(self) -> None:
        if self._upload:
            self._answer(self._upload.overdue())

    def _answer(self, refusal: Exception | None) -> None:
        proxy, message = self._proxy, self._messages[0]
        request, upload, sender = self._request, self._upload, self._sender
        assert request and sender
        self._request = self._upload = message.pieces = None
        if upload:
            self._state.ticker.remove(upload)
            request.body_job = None if refusal else upload.joining()
        if message.awaits_continue and not message.is_whole:  # Nobody knows whether its body will follow.
            sender.keeps_alive = False
        proxy.metrics.count_open(-1)
        self._driver = CallbackDriver(proxy, self._state, relay_for(proxy, request, refusal), sender)
        self._driver.start()

    def _response_sent(self) -> None:
        """The response has gone, or its client has."""
        driver, sender, message = self._driver, self._sender, self._messages.popleft()
        assert driver and sender
        self._driver = self._sender = None
        driver.close()
        if sender.has_left:
            return
        if not sender.keeps_alive:
            return self._close() if message.is_whole else self._close_after_reading()
        if self._messages:
            self._loop.call_soon(self._advance)
        else:
            self._is_idle = message.is_whole and not self._parser.head_bytes
            self._alarm.set_in(_KEEP_ALIVE_SECONDS if self._is_idle else self._head_timeout)

    def _stop_serving(self) -> None:
        """A request that is being answered ends within this call, by way of `_response_sent`."""
        self._parser.stop()
        if self._sender:
            self._sender.leave()
        if self._request:
            self._answer(ApiError.of(CLIENT_LEFT))
        self._messages.clear()

    def _refuse(self, status: int, reason: str) -> None:
        """For bytes that make no request. They end the one before them too, which gets no second response."""
        if self._messages and not self._sender:
            self._begin(self._messages[0])  # It is owed a receipt.
        if self._sender and self._sender.has_begun:
            self._stop_serving()
            return reset(self._transport)
        is_in_refused_body = self._parser.state is Reading.BODY and not self._messages
        if not is_in_refused_body:
            head = Head(status, {"content-type": "text/plain", "content-length": str(len(reason))}, False)
            self._transport.write(encode_head(head, False) + reason.encode())
        self._close_after_reading()

    def _close_after_reading(self) -> None:
        """To close with bytes unread is to reset, and a client that still sends would miss the refusal."""
        self._stop_serving()
        if not self._transport.is_closing():
            self._transport.write_eof()
            self._set_paused(False)
            self._alarm.set_in(self._head_timeout)

    def _close(self) -> None:
        """Closing would wait for ever on a client that never reads the end of its response."""
        self._stop_serving()
        self._unsent = self._transport.get_write_buffer_size()
        self._transport.close()
        self._alarm.set_in(self._proxy.settings.idle_timeout + LAST_EVENT_SECONDS)

    def _time_out(self) -> None:
        if self._transport.is_closing():
            if self._transport.get_write_buffer_size() >= self._unsent:
                return reset(self._transport)
        elif self._parser.head_bytes and self._parser.state is not Reading.LEFTOVERS:
            self._refuse(408, f"The request's head did not arrive in {self._head_timeout:g} seconds.")
        self._close()

    def _hand_over(self, data: bytes) -> None:
        config, server_state, app_state = self._uvicorn
        self._unregister()
        self._stop_serving()
        server_state.default_headers = [(b"date", http_date(int(time.time())).encode())]
        websocket = cast(Any, config.ws_protocol_class)(config, server_state, app_state)
        websocket.connection_made(self._transport)
        self._transport.set_protocol(websocket)
        websocket.data_received(data)

    def _look_for_reset(self, pause: float) -> None:
        transport = self._transport
        if transport.is_closing():
            return
        if transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return transport.abort()
        self._loop.call_later(pause, self._look_for_reset, min(2 * pause, 1))

    def _tell_sender(self) -> None:
        if self._sender:
            self._sender.set_full(self._is_full)

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self._transport.is_closing():
            self._is_paused = is_paused
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()

    def _unregister(self) -> None:
        self._alarm.cancel()
        self._connections.discard(self)
