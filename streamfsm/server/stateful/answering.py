"""One resolved request: its summaries, then the model's answer, saved on its way to the client."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from msgspec.json import encode
from starlette.types import Message, Receive, Scope, Send

from streamfsm.core.upstream_errors import read_error
from streamfsm.exchange import RequestError
from streamfsm.server.response_sender import STREAM_HEADERS
from streamfsm.state import Resolved
from streamfsm.state.threads import by_size

# The proxy's own path for a POST of a plain body: scope, path, body, receive, send.
AnswerPlain = Callable[[Scope, str, bytes, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

RESPONSES = "/v1/responses"


async def send_json(send: Send, status: int, body: Any, headers: Headers = ()) -> None:
    content = body if isinstance(body, bytes) else encode(body)
    own = {b"content-type": b"application/json", b"content-length": b"%d" % len(content)}
    all_headers = [*(header for header in headers if header[0] not in own), *own.items()]
    await send({"type": "http.response.start", "status": status, "headers": all_headers})
    await send({"type": "http.response.body", "body": content})


async def send_error(send: Send, error: RequestError) -> None:
    headers: Mapping[str, str] = getattr(error, "headers", {})
    raw = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    await send_json(send, error.status, error.body(), raw)


def header_text(headers: Headers) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in headers}


class _Collected:
    """An ASGI response, kept."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: Headers = ()
        self.body = bytearray()
        self.is_whole = False  # it is not if the client has left

    def take(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self.headers = message["status"], message.get("headers", ())
        else:
            self.body += message.get("body", b"")
            self.is_whole = not message.get("more_body")


class Answering:
    def __init__(
        self,
        resolved: Resolved,
        answer: AnswerPlain,
        scope: Scope,
        receive: Receive,
        send: Send,
        keepalive: float,
    ) -> None:
        self._resolved = resolved
        self._answer = answer
        self._scope = scope
        self._receive = receive
        self._send = send
        self._keepalive = keepalive
        self._due = time.monotonic() + keepalive
        self._has_head = False
        self._inner = _Collected()

    async def run(self) -> RequestError | None:
        """Send the whole response, and give the error that it was, if that is this layer's own."""
        resolved = self._resolved
        try:
            while request := resolved.summary_request():
                if not await self._ask(request, self._on_summary) or resolved.is_interrupted:
                    return None
                inner = self._inner
                resolved.take_summary(inner.status, bytes(inner.body), header_text(inner.headers))
            if resolved.asks_model:
                await self._ask(await by_size(lambda: resolved.body, resolved.size), self._on_answer)
            elif resolved.stream:
                await self._write(await resolved.aconclude(), is_last=True)
            else:
                await send_json(self._send, 200, await resolved.aconclude())
        except RequestError as error:
            if self._has_head:
                await self._write(resolved.abort(error.failure), is_last=True)
            else:
                await send_error(self._send, error)
            return error
        return None

    async def _ask(self, body: bytes, send: Send) -> bool:
        self._inner = _Collected()
        await self._answer(self._scope, RESPONSES, body, self._receive, send)
        return self._inner.is_whole

    async def _on_summary(self, message: Message) -> None:
        """Until a keep-alive is due the client has no head, so that an error keeps its HTTP status."""
        self._inner.take(message)
        resolved = self._resolved
        if resolved.stream and not resolved.is_interrupted and time.monotonic() >= self._due:
            self._due = time.monotonic() + self._keepalive
            await self._write(resolved.keepalive())

    async def _on_answer(self, message: Message) -> None:
        inner, resolved = self._inner, self._resolved
        if inner.status == 200 and resolved.stream:
            is_last = not message.get("more_body")
            if (frames := await resolved.afeed(message.get("body", b""))) or is_last:
                await self._write(frames, is_last)
            return
        inner.take(message)
        if inner.status == 200 and resolved.stream:
            await self._begin(inner.headers)
        elif inner.is_whole:
            await self._pass_whole(inner.status, bytes(inner.body), inner.headers)

    async def _pass_whole(self, status: int, body: bytes, headers: Headers) -> None:
        if self._has_head:
            return await self._write(self._resolved.abort(read_error(body, status)), is_last=True)
        if status == 200:
            try:
                body = await self._resolved.afinish(body)
            except RequestError as error:
                return await send_error(self._send, error)
        await send_json(self._send, status, body, headers)

    async def _begin(self, headers: Headers) -> None:
        if not self._has_head:
            self._has_head = True
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def _write(self, frames: bytes, is_last: bool = False) -> None:
        await self._begin(STREAM_HEADERS)
        await self._send({"type": "http.response.body", "body": frames, "more_body": not is_last})
