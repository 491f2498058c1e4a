"""A fake provider that answers with recordings, as slowly and as badly as it is asked to."""

import asyncio
import re
import socket
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import cycle
from os import PathLike
from typing import Literal, NamedTuple

import msgspec
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from streamfsm import Translator
from streamfsm.adapters.intake import whole_answer
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import DEFAULT_LIMITS
from streamfsm.dialects.routes import WIRES, find_route
from streamfsm.server.catalog import model_list
from streamfsm.server.settings import fits_header
from streamfsm.testing.recordings import Recording, read_recording

_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_TRANSPORT_HEADERS = {"connection", "content-encoding", "content-length", "content-type", "transfer-encoding"}
_RESET_DELAY_SECONDS = 0.05  # a reset discards whatever the peer has not read yet


class Fault(NamedTuple):
    kind: Literal["cut", "reset", "stall"]
    byte: int

    @classmethod
    def one_of(cls, cut: int | None, reset: int | None, stall: int | None) -> "Fault | None":
        faults = [cls("cut", cut)] if cut is not None else []
        faults += [cls("reset", reset)] if reset is not None else []
        faults += [cls("stall", stall)] if stall is not None else []
        if len(faults) > 1 or any(fault.byte < 0 for fault in faults):
            raise ValueError("give at most one of cut, reset and stall, as a count of bytes")
        return faults[0] if faults else None


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    whole: bool
    dialect: str
    body: bytes

    @classmethod
    def of(cls, recording: Recording, dialect: str | None = None) -> "Answer":
        dialect = dialect or recording.dialect or "chat"
        headers = {
            n: v for n, v in recording.headers.items() if n not in _TRANSPORT_HEADERS and fits_header(v)
        }
        whole = recording.whole or recording.status != 200
        kind = recording.headers.get("content-type", "application/json") if whole else "text/event-stream"
        return cls(
            recording.status, headers | {"content-type": kind}, whole, dialect, b"".join(recording.body)
        )

    def rendered(self, dialect: str, whole: bool) -> "Answer":
        """The same answer as a provider of `dialect` would give it, streamed or whole."""
        if self.status != 200:
            return self
        translator = Translator(upstream=self.dialect, client=dialect)
        frames = translator.feed_response(self.body) if self.whole else translator.feed(self.body)
        frames += translator.close()
        if not whole:
            return Answer(200, self.headers | {"content-type": "text/event-stream"}, False, dialect, frames)
        status, body = whole_answer(translator)
        headers = self.headers | {"content-type": "application/json"}
        return Answer(status, headers, True, dialect, msgspec.json.encode(body))


class Provider:
    """Gives each POST the next answer, and starts again after the last."""

    def __init__(self, answers: Sequence[Answer], pace: float = 0, fault: Fault | None = None) -> None:
        if not answers:
            raise ValueError("there is no recording to replay")
        self.dialect = answers[0].dialect
        self._answers = cycle(answers)
        self._pace = pace
        self._fault = fault

    @contextmanager
    def running(self, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
        """Serve from a thread of its own, and give the base URL."""
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(self._listen(host, port)) as port,
        ):
            yield http_url(host, port) + WIRES[self.dialect].base

    @asynccontextmanager
    async def _listen(self, host: str, port: int) -> AsyncIterator[int]:
        app = web.Application(client_max_size=DEFAULT_LIMITS.max_request_bytes)
        app.add_routes([web.post("/{path:.*}", self._answer), web.get("/{path:.*}", self._list_models)])
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, backlog=socket.SOMAXCONN).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _list_models(self, request: web.Request) -> web.Response:
        return web.json_response(model_list(["replay"], self.dialect))

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        streams = _asks_for_stream(request.path, await request.read())
        answer = next(self._answers)
        if not (streams or answer.whole):
            answer = answer.rendered(answer.dialect, whole=True)
        body = answer.body[: self._fault.byte] if self._fault else answer.body
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            for event in filter(None, _AFTER_EVENT.split(body)) if self._pace else [body]:
                await asyncio.sleep(self._pace)
                await response.write(event)
            if self._fault and self._fault.kind == "stall":
                await asyncio.Event().wait()
            if self._fault and self._fault.kind == "reset":
                await _reset(request)
        return response


async def _reset(request: web.Request) -> None:
    await asyncio.sleep(_RESET_DELAY_SECONDS)
    while request.transport and request.transport.get_write_buffer_size():
        await asyncio.sleep(_RESET_DELAY_SECONDS)
    if request.transport:
        linger = struct.pack("ii", 1, 0)  # closing then sends RST in place of FIN
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        request.transport.abort()


class _Asked(msgspec.Struct):
    stream: bool | None = None


def _asks_for_stream(path: str, body: bytes) -> bool:
    if (route := find_route(path)) and route.stream is not None:
        return route.stream
    try:
        return bool(msgspec.json.decode(body, type=_Asked).stream)
    except JSON_ERRORS:
        return True  # no API client, so give it the recording as it is


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def replay(
    *files: str | PathLike[str],
    pace: float = 0,
    cut: int | None = None,
    reset: int | None = None,
    stall: int | None = None,
) -> Iterator[str]:
    """Serve recordings on a free loopback port, one a request in turn, and give the base URL.

    `pace` is the seconds before each event. After that many bytes, `cut` ends the body cleanly,
    `reset` resets the connection, and `stall` goes silent.
    """
    answers = []
    for path in files:
        with open(path, "rb") as file:
            answers.append(Answer.of(read_recording(file)))
    with Provider(answers, pace, Fault.one_of(cut, reset, stall)).running() as url:
        yield url
