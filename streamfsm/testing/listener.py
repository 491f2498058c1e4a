"""Just enough of an HTTP/1.1 server to misbehave on purpose, on the standard library alone."""

import asyncio
import io
import socket
import struct
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, parse_headers, responses
from time import monotonic
from typing import Literal

from streamfsm.core.limits import DEFAULT_LIMITS
from streamfsm.testing.answers import Served
from streamfsm.testing.points import split_events

# Takes the method, the target, the headers and the body.
Responder = Callable[[str, str, dict[str, str], bytes], Awaitable[Served]]
Pace = float | Literal["recorded"]  # The seconds before each event.

_RESET_DELAY_SECONDS = 0.05  # a reset discards whatever the peer has not read yet
_BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


@contextmanager
def listening(respond: Responder, host: str, port: int, pace: Pace) -> Iterator[int]:
    """Serve from a thread of its own, and give the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN) as listener:
        bound: int = listener.getsockname()[1]
        loop, stop = asyncio.new_event_loop(), asyncio.Event()

        def run() -> None:
            # On leaving, the runner cancels each connection.
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_accept(listener, respond, pace, stop))

        thread = threading.Thread(target=run, name="fake provider", daemon=True)
        thread.start()
        try:
            yield bound
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


async def _accept(listener: socket.socket, respond: Responder, pace: Pace, stop: asyncio.Event) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while await _exchange(reader, writer, respond, pace):
                pass
        except (ValueError, HTTPException, asyncio.LimitOverrunError):
            writer.write(_BAD_REQUEST)
        except (OSError, EOFError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            writer.close()

    server = await asyncio.start_server(converse, sock=listener, backlog=socket.SOMAXCONN)
    await stop.wait()
    server.close()


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, respond: Responder, pace: Pace
) -> bool:
    """Answers one request, and returns whether another may follow."""
    line, _, fields = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    method, target, version = line.decode("latin-1").split()
    headers = {name.lower(): value for name, value in parse_headers(io.BytesIO(fields)).items()}
    if headers.get("expect", "").lower() == "100-continue":
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    served = await respond(method, target, headers, await _read_body(reader, headers))

    if not served.status:  # The connection is to close with no answer at all.
        return False
    is_chunked = version != "HTTP/1.0" and "content-length" not in served.headers
    stays = version != "HTTP/1.0" and headers.get("connection", "").lower() != "close"
    sent = {**served.headers, "connection": "keep-alive" if stays else "close"}
    if is_chunked:
        sent["transfer-encoding"] = "chunked"
    head = [f"HTTP/1.1 {served.status} {responses.get(served.status, '')}", *map(": ".join, sent.items())]
    writer.write("\r\n".join([*head, "", ""]).encode("latin-1"))
    if method == "HEAD":
        return stays
    started, times = monotonic(), iter(served.times)
    for event in split_events(served.body) if pace else filter(None, [served.body]):
        if pace != "recorded":
            await asyncio.sleep(pace)
        elif not event.startswith(b":"):
            due = next(times, 0) if served.is_stream else max(times, default=0)
            await asyncio.sleep(started + due - monotonic())
        writer.write(b"%x\r\n%b\r\n" % (len(event), event) if is_chunked else event)
        await writer.drain()
    if served.then == "stall":
        while await reader.read(1 << 16):
            pass
        return False
    if served.then == "reset":
        await _reset(writer)
    if served.then in ("drop", "reset"):
        return False
    if is_chunked:
        writer.write(b"0\r\n\r\n")
    return stays


async def _read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    body = bytearray()
    is_chunked = "chunked" in headers.get("transfer-encoding", "").lower()
    while True:
        if is_chunked:
            size = int((await reader.readline()).partition(b";")[0], 16)
        else:
            size = int(headers.get("content-length", 0))
        if len(body) + size > DEFAULT_LIMITS.max_request_bytes:
            raise ValueError("the request is too large")
        body += await reader.readexactly(size)
        while is_chunked and (await reader.readline()).strip():  # the chunk's line end, or trailers
            pass
        if not (is_chunked and size):
            return bytes(body)


async def _reset(writer: asyncio.StreamWriter) -> None:
    await asyncio.sleep(_RESET_DELAY_SECONDS)
    while writer.transport.get_write_buffer_size():
        await asyncio.sleep(_RESET_DELAY_SECONDS)
    with suppress(OSError):  # the peer has left already
        linger = struct.pack("ii", 1, 0)  # closing then sends RST in place of FIN
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()
