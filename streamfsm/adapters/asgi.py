"""Middleware that gives an ASGI app of one dialect the routes of the others. It needs no extra."""

import zlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from enum import Enum
from inspect import isawaitable
from os import PathLike
from typing import Unpack
from urllib.parse import quote

import anyio
from anyio.lowlevel import checkpoint

from streamfsm.adapters.app_gateway import (
    AppGateway,
    Headers,
    account,
    app_failure,
    client_headers,
    decompressor,
    log,
)
from streamfsm.adapters.asgi_response import (
    Message,
    Receive,
    Send,
    body_message,
    until_disconnect,
)
from streamfsm.adapters.pump import background_tasks
from streamfsm.core.failure import BROKEN, Failure
from streamfsm.core.names import DialectName
from streamfsm.gateway.commands import Done, Head, Post, Release, Run
from streamfsm.gateway.options import MiddlewareOptions
from streamfsm.gateway.receipt import Receipt
from streamfsm.gateway.relay import Relay
from streamfsm.offload import offload
from streamfsm.profiles import Profile

__all__ = ["TranslatingMiddleware"]

App = Callable[[Message, Receive, Send], Awaitable[None]]

_LINGER_SECONDS = 5  # After a whole answer, the app has this long to end its body before it is told to stop.
_RETURNED = Failure(BROKEN, "The app returned before the end of its response.")
_BODY = "http.response.body"


class TranslatingMiddleware:
    """Makes an app that serves Chat Completions under `base` speak Responses, Anthropic and Gemini too.

    Each of their requests becomes a request to the app, with the client's own headers. All other routes are
    left alone, and so is Chat unless `clients` names it. `upstream` is the app's dialect, if it is not the
    profile's. `on_end`, which may be async, gets each such request's `Receipt` exactly once. Further
    options are those of `Gateway`.
    """

    def __init__(
        self,
        app: App,
        profile: str | PathLike[str] | Profile = "default",
        *,
        base: str = "/v1",
        upstream: DialectName | None = None,
        clients: Iterable[DialectName] | None = None,
        on_end: Callable[[Receipt], object] | None = None,
        **options: Unpack[MiddlewareOptions],
    ) -> None:
        self.app = app
        self.on_end = on_end
        self.gateway = AppGateway(profile, base, upstream, clients, **options)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        gateway = self.gateway
        if scope["type"] == "http" and gateway.may_take(scope["method"], path := _split_path(scope)[1]):
            query, headers = scope["query_string"].decode("latin-1"), _decoded(scope["headers"])
            if request := gateway.request(scope["method"], path, query, headers):
                relay = gateway.open(request, await _read_body(receive, gateway.longest_body))
                return await _AppDriver(self, relay, scope, query, headers, send).run(receive)
        await self.app(scope, receive, send)


class _AppState(Enum):
    """What becomes of the messages that the app sends in one call."""

    READ = "they are reported to the relay"
    LINGERING = "they are dropped, but the answer was whole, so the app may come to its own end"
    DISCONNECTED = "they are dropped, and the app is told that its client has left"


_READ = _AppState.READ  # Looking a member up on its enum costs as much as translating a chunk.


class _AppDriver:
    """The driver for an app that pushes its response.

    The app runs in the request's own task, and its `send` feeds the relay and writes to the client, so a
    chunk switches no task. As under any server, the app is told of a disconnect and is never cancelled.
    """

    def __init__(
        self,
        middleware: TranslatingMiddleware,
        relay: Relay,
        scope: Message,
        query: str,
        headers: Headers,
        send: Send,
    ) -> None:
        self._middleware = middleware
        self._relay = relay
        self._commands = relay.commands
        self._scope, self._query, self._headers = scope, query, headers
        self._send = send
        self._done: Done | None = None
        self._is_accounted = False
        # One task at a time writes to the client, and it carries out every command before it lets go.
        self._is_writing = False
        self._written: anyio.Event | None = None  # It exists while another task waits for that one.

        # Of the latest call of the app.
        self._state = _AppState.DISCONNECTED
        self._feed = relay.feed
        self._body: bytes | None = None
        self._app_headers: Headers = []
        self._disconnected = anyio.Event()

    async def run(self, receive: Receive) -> None:
        try:
            async with background_tasks() as group:
                group.start_soon(self._watch_client, receive)
                group.start_soon(self._keep_time)
                await self._drain()
                while self._done is None:
                    await self._post()
                    await self._drain()
        finally:
            self._relay.stop()
            self._done = self._done or next((c for c in self._commands if isinstance(c, Done)), None)
            await self._account()

    async def _post(self) -> None:
        """Call the app for the `Post` at which draining has stopped."""
        post = self._commands.popleft()
        assert isinstance(post, Post)
        self._state, self._feed, self._disconnected = _READ, self._relay.feed, anyio.Event()
        if post.delay:
            with anyio.move_on_after(post.delay):
                return await self._disconnected.wait()
        request = self._middleware.gateway.app_request(post, self._query, self._headers)
        path = _split_path(self._scope)[0] + request.path
        scope = {
            **self._scope,
            # Since 2.4, Starlette no longer listens for a disconnect, and would not stop during a stall.
            "asgi": {**self._scope.get("asgi", {}), "spec_version": "2.3"},
            "extensions": {k: v for k, v in (self._scope.get("extensions") or {}).items() if k == "tls"},
            "method": request.method,
            "path": path,
            "raw_path": quote(path, "/:").encode(),
            "query_string": request.query.encode("latin-1"),
            "headers": _encoded(request.headers),
        }
        self._body, cause = request.body, _RETURNED
        del post, request
        try:
            await self._middleware.app(scope, self._app_receives, self._app_sends)
        except Exception as error:
            cause = app_failure(error)
        if self._is_read():
            self._relay.end(cause)

    async def _app_receives(self) -> Message:
        body, self._body = self._body, None
        if body is not None:
            return {"type": "http.request", "body": body, "more_body": False}
        await self._disconnected.wait()
        return {"type": "http.disconnect"}

    async def _app_sends(self, message: Message) -> None:
        if self._state is not _READ or self._is_writing or self._commands or not message.get("more_body"):
            return await self._report(message)
        if frames := self._feed(message.get("body", b"")):
            self._is_writing = True
            try:
                await self._send({"type": _BODY, "body": frames, "more_body": True})
            except OSError:  # This is how ASGI 2.4 says that the client has left.
                self._relay.stop()
            finally:
                self._is_writing = False
                if self._written is not None:
                    self._wake_writers()
        if self._commands:
            await self._drain()

    async def _report(self, message: Message) -> None:
        """Any message but a chunk in mid-stream."""
        await self._drain()
        is_last = message["type"] == _BODY and not message.get("more_body")
        if self._state is not _READ:
            if is_last:
                self._disconnected.set()
            return await checkpoint()  # An app that does nothing but send must still be cancellable.
        if message["type"] == "http.response.start":
            self._begin(message["status"], _decoded(message.get("headers", ())))
        elif message["type"] == _BODY:
            if (body := message.get("body")) and (frames := self._feed(body)):
                self._commands.append(frames)
            if is_last and self._is_read():
                self._relay.end()
        await self._drain()
        if is_last:
            self._disconnected.set()

    def _begin(self, status: int, headers: Headers) -> None:
        relay, self._app_headers = self._relay, headers
        relay.head(status, by_name := dict(headers))
        if decompress := decompressor(by_name):

            def feed(data: bytes) -> bytes:
                try:
                    return relay.feed(decompress(data))
                except zlib.error as error:
                    relay.end(error)
                    return b""

            self._feed = feed

    def _is_read(self) -> bool:
        return self._state is _READ and not any(type(each) is Release for each in self._commands)

    async def _drain(self) -> None:
        """Carry out the commands as far as a `Post`, which has to wait until the app has returned."""
        while self._is_writing:
            self._written = self._written or anyio.Event()
            await self._written.wait()
        self._is_writing, commands = True, self._commands
        try:
            while commands and not isinstance(command := commands[0], Post):
                commands.popleft()
                try:
                    await self._carry_out(command)
                except OSError:
                    self._relay.stop()
        finally:
            self._is_writing = False
            self._wake_writers()
            if self._state is _AppState.DISCONNECTED:  # Told earlier, the app might cancel our last frames.
                self._disconnected.set()
        await self._account()

    def _wake_writers(self) -> None:
        if (written := self._written) is not None:
            self._written = None
            written.set()

    async def _carry_out(self, command: Head | bytes | Run | Release | Done) -> None:
        if isinstance(command, bytes):
            await self._send(body_message(command))
        elif isinstance(command, Head):
            headers = _encoded(client_headers(command, self._app_headers))
            await self._send({"type": "http.response.start", "status": command.status, "headers": headers})
        elif isinstance(command, Release):
            self._state = _AppState.LINGERING if command.is_reusable else _AppState.DISCONNECTED
        elif isinstance(command, Run):
            with anyio.CancelScope(shield=True):  # The app may cancel the task that this runs in.
                try:
                    result, error = await offload(command), None
                except Exception as raised:
                    result, error = None, raised
            if not any(type(each) is Release for each in self._commands):
                self._relay.done(result, error)
        else:
            self._done = command
            await self._send(body_message(b"", False))

    async def _account(self) -> None:
        if self._done is None or self._is_accounted:
            return
        self._is_accounted = True
        if isawaitable(pending := account(self._done, self._middleware.on_end)):
            with anyio.CancelScope(shield=True):
                try:
                    await pending
                except Exception:
                    log.exception("The on_end hook failed.")

    async def _watch_client(self, receive: Receive) -> None:
        with suppress(OSError):
            await until_disconnect(receive)
        self._relay.stop()
        await self._drain()

    async def _keep_time(self) -> None:
        relay = self._relay
        while self._done is None:
            await anyio.sleep(relay.tick_period)
            relay.tick(anyio.current_time(), self._is_writing)
            if not self._is_writing:
                await self._drain()
        await anyio.sleep(_LINGER_SECONDS)
        self._disconnected.set()


async def _read_body(receive: Receive, longest: int) -> bytes | None:
    """None if the client left. Reading stops once the body is too long."""
    pieces, size, more = [], 0, True
    while more and size <= longest:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        pieces.append(piece := message.get("body", b""))
        size, more = size + len(piece), message.get("more_body", False)
    return b"".join(pieces)


def _split_path(scope: Message) -> tuple[str, str]:
    """The app's root, if the server has put it in the path, and the rest."""
    root, path = scope.get("root_path", ""), scope["path"]
    return (root, path[len(root) :]) if root and path.startswith(f"{root}/") else ("", path)


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
