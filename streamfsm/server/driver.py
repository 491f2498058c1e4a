"""The proxy's driver. It carries out a relay's commands from socket callbacks, so a chunk wakes no task."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from streamfsm.core.failure import CLIENT_LEFT, SHUTTING_DOWN, Failure
from streamfsm.gateway.commands import Done, Head, Post, Release, Run
from streamfsm.gateway.relay import Relay, RelayState
from streamfsm.offload import offload
from streamfsm.server.http_client.request import Request
from streamfsm.server.proxy import LoopState, Proxy
from streamfsm.server.recorder import Recorder
from streamfsm.server.sender import Sender

LAST_EVENT_SECONDS = 2  # At shutdown, a client has this long to take its terminal event.

_STALLED = "client_stalled"


class CallbackDriver:
    """The driver of one relay. Its host calls `close` when the sender has sent all, or to give up."""

    def __init__(self, proxy: Proxy, state: LoopState, relay: Relay, sender: Sender) -> None:
        self.relay = relay
        self._proxy = proxy
        self._state = state
        self._sender = sender
        self._request: Request | None = None
        self._task: asyncio.Task[None] | None = None  # It does a job, or waits before a request.
        self._recorder: Recorder | None = None
        self._done: Done | None = None
        self._was_given_up = self._is_accounted = False

    def start(self) -> None:
        self._proxy.metrics.count_open(1)
        self._state.ticker.add(self)
        self._sender.on_leaving = self.stop
        self._drain()

    def close(self) -> None:
        """Let go of the upstream, and account for the request."""
        self._state.ticker.remove(self)
        self._sender.on_leaving = None
        if self._done is None:
            self.stop()
        self._account()

    def stop(self, why: Failure = CLIENT_LEFT) -> None:
        self.relay.stop(why)
        self._drain()

    def tick(self, now: float) -> None:
        sender, closing_at = self._sender, self._state.closing_time()
        if sender.is_blocked() and not self._was_given_up:
            is_stalled = sender.stalled_for(now) >= self._proxy.settings.idle_timeout
            if is_stalled or now > closing_at + LAST_EVENT_SECONDS:
                return self._give_up_on_client()
        if self._request:
            self._request.tick(now)
        if now >= closing_at:
            self.relay.stop(SHUTTING_DOWN)
        self.relay.tick(now, sender.is_blocked())
        self._drain()

    def head_received(self, status: int, headers: dict[str, str]) -> None:
        if self._recorder:
            self._recorder.begin(status, headers)
        self.relay.head(status, headers)
        self._drain()

    def body_received(self, data: bytes) -> None:
        if self._recorder is not None:
            self._recorder.write(data)
        if frames := self.relay.feed(data):
            self._sender.write(frames)
        else:
            self._drain()

    def body_ended(self, problem: Exception | Failure | str | None) -> None:
        self.relay.end(problem)
        self._drain()

    def _drain(self) -> None:
        relay, sender = self.relay, self._sender
        while relay.commands:
            command = relay.commands.popleft()
            if isinstance(command, bytes):  # The last frames wait, to go in one write with the body's end.
                if relay.state is RelayState.DONE:
                    sender.hold(command)
                else:
                    sender.write(command)
            elif isinstance(command, Head):
                sender.begin(command)
            elif isinstance(command, Release):
                self._release(command)
            elif isinstance(command, Run):
                self._spawn(self._run(command))
            elif isinstance(command, Done):
                self._done = command
                sender.end()
            elif command.delay or (command.outgoing and self._proxy.settings.record is not None):
                self._spawn(self._post_later(command))
            else:
                self._post(command)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = self._state.ticker.loop.create_task(work)

    def _post(self, post: Post) -> None:
        try:
            self._request = Request(
                self._state.pool, post.url, post.headers, post.content, self, post.is_repeatable
            )
        except ValueError as error:  # The environment names a proxy or certificates that cannot be used.
            self.relay.end(error)
        self._sender.read_from(self._request)

    async def _post_later(self, post: Post) -> None:
        await asyncio.sleep(post.delay)
        if (outgoing := post.outgoing) and (directory := self._proxy.settings.record) is not None:
            reply = self.relay.reply
            if outgoing.number == 1 or self._recorder is None:
                self._recorder = Recorder(directory, reply.receipt.client, reply.redact)
                reply.receipt.recording = self._recorder.name
            await offload(
                self._recorder.saving_attempt(outgoing, post.converted_from, self._proxy.gateway.options)
            )
        self._task = None
        self._post(post)
        self._drain()

    async def _run(self, run: Run) -> None:
        try:
            result, error = await offload(run, may_spawn=True), None
        except Exception as raised:
            result, error = None, raised
        self._task = None
        self.relay.done(result, error)
        self._drain()

    def _release(self, release: Release) -> None:
        request, task = self._request, self._task
        self._request = self._task = None
        self._sender.read_from(None)
        if self._recorder:
            self._recorder.end(release.failure)
        if request:
            request.close(release.is_reusable)
        if task:
            task.cancel()

    def _give_up_on_client(self) -> None:
        self._was_given_up = True
        self.stop()
        self._account()
        self._sender.drop()

    def _account(self) -> None:
        if self._is_accounted or self._done is None:
            return
        self._is_accounted, receipt = True, self._done.receipt
        if self._was_given_up or self._sender.has_left:
            receipt.outcome, receipt.message = "disconnected", None
            receipt.reason = _STALLED if self._was_given_up else None
        self._proxy.metrics.count_open(-1)
        self._proxy.account(self._done, self.relay.reply.redact)
