"""One request to an upstream, on a kept connection or a new one."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from streamfsm.core.failure import BROKEN, GATEWAY_TIMEOUT, ApiError, Failure
from streamfsm.server.http_client.connection import Receiver
from streamfsm.server.http_client.pool import ACKNOWLEDGEMENT_SECONDS, Pool

# llama.cpp closes a connection after a stream without saying so. One that was reused, and closes this
# soon without a byte, never took the request, so that is sent again.
_STALE_SECONDS = 1
# So is one that the other end never acknowledged, which the system has reported by this time.
_DEAD_SECONDS = 3 * ACKNOWLEDGEMENT_SECONDS
_LONGEST_BODY = 16 << 20


class Request:
    """A POST of `content`, or a GET without it. Its response goes to `receiver`, and it ends with `close`.

    A request that `is_repeatable` may take a kept connection, since it is sent again if that was stale.
    """

    __slots__ = (
        "_connecting",
        "_connection",
        "_endpoint",
        "_is_paused",
        "_message",
        "_pool",
        "_receiver",
        "_sent_at",
    )

    def __init__(
        self,
        pool: Pool,
        url: str,
        headers: Mapping[str, str],
        content: bytes | None,
        receiver: Receiver,
        is_repeatable: bool = True,
    ) -> None:
        self._pool = pool
        self._endpoint = endpoint = pool.network.endpoint(url)
        self._receiver = receiver
        self._is_paused = False
        self._connecting: asyncio.Task[None] | None = None
        self._sent_at = pool.loop.time()
        message = endpoint.head(headers, content), content or b""
        self._connection = pool.take(endpoint) if is_repeatable else None
        self._message = message if self._connection else None  # It is kept while it may be sent again.
        if self._connection:
            self._connection.ask(*message, self)
        else:
            self._connecting = pool.loop.create_task(self._connect(*message))

    def pause(self) -> None:
        self._is_paused = True
        if self._connection:
            self._connection.pause()

    def resume(self) -> None:
        self._is_paused = False
        if self._connection:
            self._connection.resume()

    def tick(self, now: float) -> None:
        if now - self._sent_at >= _DEAD_SECONDS:
            self._message = None

    def close(self, is_reusable: bool = False) -> None:
        connection, self._connection, self._message = self._connection, None, None
        if self._connecting:
            self._connecting.cancel()
        if connection and is_reusable:
            self._pool.release(connection)
        elif connection:
            connection.close()

    # Until its head has come, a kept connection reports to this object.

    def head_received(self, status: int, headers: dict[str, str]) -> None:
        assert self._connection is not None
        self._message, self._connection.receiver = None, self._receiver
        self._receiver.head_received(status, headers)

    def body_received(self, data: bytes) -> None:
        self._receiver.body_received(data)

    def body_ended(self, problem: Failure | str | None) -> None:
        message, connection = self._message, self._connection
        if not (message and connection and connection.is_silent):
            return self._receiver.body_ended(problem)
        if connection.has_died:
            self._pool.forget(self._endpoint)
        elif self._pool.loop.time() - self._sent_at >= _STALE_SECONDS:
            return self._receiver.body_ended(problem)
        self.close()
        self._connecting = self._pool.loop.create_task(self._connect(*message))

    async def _connect(self, head: bytes, body: bytes) -> None:
        try:
            self._connection = connection = await self._pool.connect(self._endpoint)
        except ApiError as error:
            self._connecting = None
            return self._receiver.body_ended(error.failure)
        self._connecting = None
        connection.ask(head, body, self._receiver)
        if self._is_paused:
            connection.pause()


class Response(NamedTuple):
    """A whole HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes


class NoConnection(ApiError):
    """The host could not be reached at all."""


async def fetch(
    pool: Pool, url: str, headers: Mapping[str, str], content: bytes | None, timeout: float
) -> Response:
    """Make a request and read all of its response. Raises `ApiError` if there is none."""
    collector = _Collector(pool.loop.create_future())
    request = Request(pool, url, headers, content, collector, is_repeatable=False)
    try:
        async with asyncio.timeout(timeout):
            return await collector.response
    except TimeoutError:
        late = Failure(BROKEN, f"The upstream did not answer in {timeout:g} seconds.", GATEWAY_TIMEOUT)
        raise ApiError.of(late) from None
    finally:
        request.close()


class _Collector:
    """A receiver that gathers the whole response."""

    def __init__(self, response: asyncio.Future[Response]) -> None:
        self.response = response
        self._head: tuple[int, dict[str, str]] = 0, {}
        self._body = bytearray()

    def head_received(self, status: int, headers: dict[str, str]) -> None:
        self._head = status, headers

    def body_received(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > _LONGEST_BODY:
            self.body_ended(f"its answer is longer than {_LONGEST_BODY} bytes")

    def body_ended(self, problem: Failure | str | None) -> None:
        if self.response.done():
            return
        if isinstance(problem, Failure):
            self.response.set_exception(NoConnection.of(problem))
        elif problem and self._head[0] < 300:  # An error's status still says what happened.
            self.response.set_exception(
                ApiError.of(Failure(BROKEN, f"The upstream connection broke: {problem}"))
            )
        else:
            self.response.set_result(Response(*self._head, bytes(self._body)))
