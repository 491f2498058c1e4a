"""The Responses WebSocket. Each request takes the HTTP path, and its answer becomes text frames."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw
from msgspec.json import decode, encode
from starlette.types import Message, Receive, Send

from streamfsm.core.failure import RATE_LIMIT
from streamfsm.core.limits import Limits
from streamfsm.exchange import RequestError
from streamfsm.server.stateful.answering import header_text
from streamfsm.state import Resolved
from streamfsm.state.errors import state_error
from streamfsm.state.frames import payloads
from streamfsm.state.local import LocalChains
from streamfsm.state.reading import TopLevel
from streamfsm.state.threads import by_size

_MOST_REQUESTS = 64  # open or waiting, on one socket
_STEER_FIELDS = {"type", "previous_response_id", "input"}


class _Creation:
    """One request on the socket, with the `receive` and the `send` of an HTTP one."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], body: bytes = b"") -> None:
        self.body = body
        self.lane: str | None = None
        self.parent: str | None = None
        self.resolved: Resolved | None = None
        self.stop = asyncio.Event()
        self.status = 0
        self._write = write
        self._headers: dict[str, str] = {}

    async def receive(self) -> Message:
        await self.stop.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self._headers = message["status"], header_text(message["headers"])
        elif self.status == 200:
            await self.send_frames(message["body"])
        else:
            await self.send_event(encode(self._error(decode(message["body"])["error"])))

    async def send_frames(self, frames: bytes) -> None:
        for payload in payloads(frames):
            await self.send_event(payload)

    async def send_event(self, payload: bytes) -> None:
        if self.lane is not None:
            payload = b'%b,"stream_id":%b}' % (payload.rstrip()[:-1], encode(self.lane))
        await self._write(payload)

    def _error(self, error: dict[str, Any]) -> dict[str, Any]:
        """Codex ignores an error with no `status`, and retries a 429 only if `headers` say when."""
        headers = {name: value for name, value in self._headers.items() if not name.startswith("content-")}
        return {"type": "error", "status": self.status, "error": error} | (
            {"headers": headers} if headers else {}
        )


class ResponsesSocket:
    def __init__(
        self,
        resolve: Callable[[bytes], Awaitable[Resolved]],
        chains: LocalChains,
        respond: Callable[[Resolved, Receive, Send], Awaitable[None]],
        refuse: Callable[[Send, RequestError], Awaitable[None]],
        limits: Limits,
        send: Send,
    ) -> None:
        self._resolve = resolve
        self._chains = chains
        self._respond = respond
        self._refuse = refuse
        self._limits = limits
        self._send = send
        self._lanes: dict[str | None, deque[_Creation]] = {}  # the first of each is being answered
        self._is_open = True

    async def run(self, receive: Receive) -> None:
        await receive()
        await self._send({"type": "websocket.accept"})
        async with asyncio.TaskGroup() as tasks:
            try:
                while (message := await receive())["type"] == "websocket.receive":
                    await self._take(message.get("bytes") or (message.get("text") or "").encode(), tasks)
            finally:
                self._is_open = False
                for creation in self._creations():
                    creation.stop.set()

    def _creations(self) -> list[_Creation]:
        return [creation for lane in self._lanes.values() for creation in lane]

    async def _write(self, payload: bytes) -> None:
        if self._is_open:
            with suppress(OSError):  # the client has left, and `run` is about to learn it
                await self._send({"type": "websocket.send", "text": payload.decode()})

    async def _take(self, text: bytes, tasks: asyncio.TaskGroup) -> None:
        creation = _Creation(self._write, text)
        try:
            event = await by_size(lambda: TopLevel(text, self._limits), len(text))
            creation.lane = event.get("stream_id", str, "a string")
            kind = event.get("type", str, "a string")
            if kind == "response.create":
                creation.parent = event.get("previous_response_id", str, "a string")
                self._queue(creation, tasks)
            elif kind == "response.interrupt":
                self._interrupt(event.get("response_id", str, "a string"))
            elif kind == "response.steer":
                await self._refuse_steering(event)
            else:
                raise state_error("type", "type: Expected 'response.create' or 'response.interrupt'.")
        except RequestError as error:
            await self._refuse(creation.send, error)

    def _queue(self, creation: _Creation, tasks: asyncio.TaskGroup) -> None:
        others = self._creations()
        size = sum(len(other.body) for other in others)
        if len(others) >= _MOST_REQUESTS or size > self._limits.max_request_bytes:
            error = state_error("", "Too many requests are waiting on this socket.", 429, RATE_LIMIT)
            error.headers["retry-after"] = "1"
            raise error
        lane = self._lanes.setdefault(creation.lane, deque())
        lane.append(creation)
        if len(lane) == 1:
            tasks.create_task(self._work(creation.lane))

    async def _work(self, name: str | None) -> None:
        lane = self._lanes[name]
        while lane and self._is_open:
            await self._create(lane[0])
            lane.popleft()
        del self._lanes[name]

    async def _create(self, creation: _Creation) -> None:
        try:
            creation.resolved = resolved = await self._resolve(creation.body)
        except RequestError as error:
            self._chains.forget(creation.parent)
            return await self._refuse(creation.send, error)

        async def send(message: Message) -> None:
            if message.get("status", 200) != 200 or resolved.status == "failed":
                self._chains.forget(creation.parent)  # as the protocol asks, and before the client hears
            await creation.send(message)

        await self._respond(resolved, creation.receive, send)
        if resolved.is_interrupted and resolved.status is None:
            await creation.send_frames(await resolved.aconclude())

    def _interrupt(self, response_id: str | None) -> None:
        """One that comes too late gets no answer: Codex would take an error for its next request's."""
        for creation, *_ in self._lanes.values():
            resolved = creation.resolved
            if response_id and resolved and resolved.response_id == response_id and resolved.interrupt():
                creation.stop.set()

    async def _refuse_steering(self, event: TopLevel) -> None:
        target = event.get("previous_response_id", str, "a string") or ""
        running = (
            each for each in self._creations() if each.resolved and each.resolved.response_id == target
        )
        creation = next(running, None)
        if event.members.keys() != _STEER_FIELDS:
            code, message = "invalid_input", "Steering takes `previous_response_id` and `input`, and no more."
        elif creation is None and self._chains.find(target) is None:
            code, message = "response_not_found", "No such response is open on this socket."
        else:
            code, message = "steering_not_supported", "Steering is not supported: send a response.create."
        refusal = {
            "type": "response.steer.failed",
            "sequence_number": 0,
            "steer": {"previous_response_id": target, "input": event.members.get("input", Raw(b"[]"))},
            "error": {"type": "invalid_request_error", "code": code, "message": message},
        }
        await (creation or _Creation(self._write)).send_event(encode(refusal))
