"""Answer an ASGI request from a relay, on any server and with no framework."""

import signal
import sys
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from streamfsm.adapters.awaiting import AsyncDriver
from streamfsm.adapters.pump import Pump, background_tasks
from streamfsm.core.failure import CLIENT_LEFT, SHUTTING_DOWN, Failure
from streamfsm.gateway.commands import Done, Head

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
RawHeaders = Sequence[tuple[bytes, bytes]]


def is_shutting_down() -> bool:
    """Whether the server has been told to stop. ASGI itself says so only when all requests have ended."""
    status = getattr(sys.modules.get("sse_starlette.sse"), "AppStatus", None)
    if status and (status.should_exit or not status.enable_automatic_graceful_drain):
        return bool(status.should_exit)
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)  # uvicorn's handler is a method.
    return getattr(server, "should_exit", False) is True


def start_message(head: Head, own: RawHeaders = ()) -> Message:
    """The host's `own` headers replace ours of the same name."""
    headers = [(name.encode(), value.encode()) for name, value in head.headers.items()]
    if own:
        taken = {name for name, _ in own}
        headers = [pair for pair in headers if pair[0] not in taken] + list(own)
    return {"type": "http.response.start", "status": head.status, "headers": headers}


def body_message(body: bytes, more: bool = True) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": more}


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def respond(
    driver: AsyncDriver, receive: Receive, send: Send, headers: RawHeaders = (), shutdown_grace: float = 0
) -> Done | None:
    """Send a relay's whole response. It gives None if the client left first.

    At shutdown the answer gets `shutdown_grace` seconds, and then its terminal event. A send is never
    given up: a middleware above us would then end the response cleanly, without that event.
    """
    closing_at, has_head, done = inf, False, None

    def why_stop(now: float) -> Failure | None:
        nonlocal closing_at
        if closing_at == inf and is_shutting_down():
            closing_at = now + shutdown_grace
        return SHUTTING_DOWN if now >= closing_at else None

    def write(output: Head | bytes) -> Awaitable[None]:
        nonlocal has_head
        if isinstance(output, bytes):
            return send({"type": "http.response.body", "body": output, "more_body": True})
        has_head = True
        return send(start_message(output, headers))

    async def watch_client() -> None:
        await until_disconnect(receive)
        group.cancel_scope.cancel()

    with suppress(OSError):  # This is how ASGI 2.4 says that the client has left.
        try:
            async with background_tasks() as group:
                group.start_soon(watch_client)
                done = await Pump(driver, write, why_stop).run()
        finally:
            await driver.aclose()
        if done is None and not has_head:  # Starlette's middlewares raise if an app sends no response.
            await write(Head(CLIENT_LEFT.status, {}, False))
            await send(body_message(b"", False))
        elif done is not None and has_head:
            await send(body_message(b"", False))
    return done
