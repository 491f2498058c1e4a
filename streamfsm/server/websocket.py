"""The Responses WebSocket. Each request gets a relay, as over HTTP, and its frames become text messages."""

import asyncio
import re
from collections import deque
from contextlib import suppress
from typing import Any

from msgspec import Raw
from msgspec.json import decode, encode
from starlette.types import Receive, Scope, Send

from streamfsm.core.failure import RATE_LIMIT, ApiError
from streamfsm.core.jobs import Run
from streamfsm.gateway.budget import overloaded
from streamfsm.gateway.commands import Head
from streamfsm.gateway.reply import INTERRUPT
from streamfsm.offload import offload
from streamfsm.server.asgi_sender import AsgiSender
from streamfsm.server.driver import CallbackDriver
from streamfsm.server.proxy import Proxy
from streamfsm.state.errors import state_error
from streamfsm.state.local import LocalChains
from streamfsm.state.reading import TopLevel

_MOST_REQUESTS = 64  # So many may be open or waiting on one socket.
_STEER_FIELDS = {"type", "previous_response_id", "input"}
_payloads = re.compile(rb"\ndata: (.*)\n\n").findall


class _Turn(AsgiSender):
    """One request on the socket, and the sender of its events."""

    def __init__(self, send: Send, body: bytes = b"") -> None:
        super().__init__(asyncio.Future, send)
        self.body, self.size = body, len(body)
        self.lane: str | None = None  # The `stream_id`. A lane answers its requests one at a time.
        self.parent: str | None = None
        self.driver: CallbackDriver | None = None
        self._error: Head | None = None

    @property
    def response_id(self) -> str | None:
        """The id of its response, while that is being written."""
        stream = self.driver.relay.reply.stream if self.driver else None
        return stream.pipeline.response.writer.response_id() if stream and not stream.outcome else None

    async def send_event(self, payload: bytes) -> None:
        if self.lane is not None:
            payload = b'%b,"stream_id":%b}' % (payload.rstrip()[:-1], encode(self.lane))
        if not self.has_left:
            await self._send({"type": "websocket.send", "text": payload.decode()})

    async def _send_head(self, head: Head) -> None:
        self._error = None if head.is_stream else head

    async def _send_body(self, body: bytes, more: bool) -> None:
        if self._error is None:
            for payload in _payloads(body):
                await self.send_event(payload)
        elif body:  # Codex ignores an error with no `status`, and retries a 429 only if `headers` say when.
            event: dict[str, Any] = {
                "type": "error",
                "status": self._error.status,
                "error": decode(body)["error"],
            }
            event["headers"] = {n: v for n, v in self._error.headers.items() if not n.startswith("content-")}
            await self.send_event(encode(event))


class ResponsesSocket:
    """One client's socket, from its acceptance until it closes."""

    def __init__(self, proxy: Proxy, scope: Scope, path: str, send: Send) -> None:
        self._proxy = proxy
        self._scope = scope
        self._path = path
        self._send = send
        self._limits = proxy.settings.limits
        self._budget = proxy.gateway.options.budget
        self._chains = LocalChains(self._limits.max_request_bytes)
        self._lanes: dict[str | None, deque[_Turn]] = {}  # The first turn of each is being answered.

    async def run(self, receive: Receive) -> None:
        await receive()
        await self._send({"type": "websocket.accept"})
        async with asyncio.TaskGroup() as tasks:
            try:
                while (message := await receive())["type"] == "websocket.receive":
                    await self._take(
                        message.pop("bytes", None) or (message.pop("text", None) or "").encode(), tasks
                    )
            finally:
                for turn in self._turns():
                    turn.leave()
                    self._budget.release(turn)
                self._budget.release(self)

    def _turns(self) -> list[_Turn]:
        return [turn for lane in self._lanes.values() for turn in lane]

    async def _take(self, text: bytes, tasks: asyncio.TaskGroup) -> None:
        turn = _Turn(self._send, text)
        try:
            event = await offload(Run(lambda: TopLevel(text, self._limits), len(text)))
            turn.lane = event.get("stream_id", str, "a string")
            kind = event.get("type", str, "a string")
            if kind == "response.create":
                turn.parent = event.get("previous_response_id", str, "a string")
                self._queue(turn, tasks)
            elif kind == "response.interrupt":
                # One that comes too late gets no answer: Codex would take an error for its next request's.
                if (running := self._running(event.get("response_id", str, "a string"))) and running.driver:
                    running.driver.stop(INTERRUPT)
            elif kind == "response.steer":
                await self._refuse_steering(event)
            else:
                raise state_error("type", "type: Expected 'response.create' or 'response.interrupt'.")
        except ApiError as error:
            await self._answer(turn, error)

    def _queue(self, turn: _Turn, tasks: asyncio.TaskGroup) -> None:
        others = self._turns()
        if (
            len(others) >= _MOST_REQUESTS
            or sum(other.size for other in others) > self._limits.max_request_bytes
        ):
            error = state_error("", "Too many requests are waiting on this socket.", 429, RATE_LIMIT)
            error.headers["retry-after"] = "1"
            raise error
        if not self._budget.reserve(turn, turn.size):
            raise overloaded()
        lane = self._lanes.setdefault(turn.lane, deque())
        lane.append(turn)
        if len(lane) == 1:
            tasks.create_task(self._work(turn.lane))

    async def _work(self, name: str | None) -> None:
        lane = self._lanes[name]
        while lane and not lane[0].has_left:
            if await self._answer(lane[0]) in ("failed", "rejected"):
                self._chains.forget(lane[0].parent)  # The protocol asks for this.
            if not lane.popleft().has_left:
                self._budget.remember(self, self._chains.size, self._chains.clear)
        del self._lanes[name]

    async def _answer(self, turn: _Turn, refusal: Exception | None = None) -> str:
        """Gives the request's outcome."""
        proxy = self._proxy
        request = proxy.request_of(self._scope, self._path)
        request.body, turn.body, request.chains = turn.body, b"", self._chains
        try:
            proxy.authenticate(request, self._scope.get("server"))
            await proxy.authorize(request, self._scope)  # A socket may outlive its tenant's credit.
        except Exception as error:
            refusal = error
        if not turn.has_left:
            self._budget.move(turn, request)
            self._budget.release(turn)
            turn.driver = CallbackDriver(
                proxy, proxy.loop_state(), proxy.gateway.relay(request, refusal), turn
            )
            await turn.run(turn.driver)
            turn.driver = None
        return request.reply.receipt.outcome

    def _running(self, response_id: str | None) -> _Turn | None:
        return next((turn for turn in self._turns() if response_id and turn.response_id == response_id), None)

    async def _refuse_steering(self, event: TopLevel) -> None:
        target = event.get("previous_response_id", str, "a string") or ""
        turn = self._running(target)
        if event.members.keys() != _STEER_FIELDS:
            code, message = "invalid_input", "Steering takes `previous_response_id` and `input`, and no more."
        elif turn is None and self._chains.find(target) is None:
            code, message = "response_not_found", "No such response is open on this socket."
        else:
            code, message = "steering_not_supported", "Steering is not supported: send a response.create."
        refusal = {
            "type": "response.steer.failed",
            "sequence_number": 0,
            "steer": {"previous_response_id": target, "input": event.members.get("input", Raw(b"[]"))},
            "error": {"type": "invalid_request_error", "code": code, "message": message},
        }
        with suppress(OSError):  # The client has left, and `run` is about to learn it.
            await (turn or _Turn(self._send)).send_event(encode(refusal))
