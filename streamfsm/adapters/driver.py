"""What the blocking and the async driver share, which is all but the waiting."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamfsm.adapters import sources
from streamfsm.core.failure import ApiError
from streamfsm.gateway.commands import Done, Head, Post, Release
from streamfsm.gateway.relay import Relay, Timing
from streamfsm.gateway.wrapping import wrap
from streamfsm.translator import Translator

if TYPE_CHECKING:
    from streamfsm.recovery import Recovery

# After a whole answer, the end of its body is awaited this long, so that the connection can be kept.
DRAIN_SECONDS = 0.1

Output = Head | bytes | Done


class Driver:
    """A relay, and the source that it is reading. `send` takes a `Post` and gives the next source."""

    def __init__(self, relay: Relay, send: Callable[[Post], Any] | None, source: Any = None) -> None:
        self.relay = relay
        self.error: Exception | None = None  # What kept the last `Post` from getting any response.
        self._commands = relay.commands
        self._send = send
        self._source = source
        self._chunks: Any = None

    @property
    def is_released(self) -> bool:
        """Whether the relay has given up what is being waited for, whose result must then be dropped."""
        return any(type(command) is Release for command in self._commands)

    def _report_head(self) -> None:
        if not self.is_released:
            self.relay.head(*sources.head(self._source))

    def _report_failure(self, error: Exception) -> None:
        self.error = error
        if not self.is_released:
            self.relay.end(error)

    def _report_chunk(self, chunk: bytes | Exception | None) -> bytes:
        """None is the end of the body."""
        if self._commands and self.is_released:
            return b""
        if type(chunk) is bytes:
            return self.relay.feed(chunk)
        if chunk is None or isinstance(chunk, Exception):
            self._chunks = None
            self.relay.end(chunk)
            return b""
        return self.relay.feed(sources.as_bytes(chunk))

    def _take_source(self, is_reusable: bool) -> tuple[Any, Any]:
        """The source to close, and the chunks to read first if that lets its connection be kept."""
        source, chunks = self._source, self._chunks
        self._source = self._chunks = None
        return source, chunks if is_reusable and sources.is_response(source) else None

    def _stop(self) -> tuple[Any, Any]:
        self.relay.stop()
        return self._take_source(any(type(each) is Release and each.is_reusable for each in self._commands))


def wrapped(
    origin: Any, work: "Translator | Recovery | None", timing: Timing, *, always_streams: bool = True
) -> tuple[Relay, Callable[[Post], Any] | None, Any]:
    """A driver's arguments, for a translator and its open source, or a recovery and its way to post."""
    if work is None or isinstance(work, Translator):
        return wrap(work or Translator(), timing, always_streams=True), None, sources.opened(origin)
    if not callable(origin):
        raise TypeError("with a Recovery, give a function that posts each request and returns its response")
    return wrap(work, timing, always_streams=always_streams), lambda post: origin(post.outgoing), None


def raise_if_ours(done: Done) -> None:
    """Raise a defect, or the error of a request that got no response at all."""
    error = done.error
    if isinstance(error, ApiError) and not (error.is_about_request and done.receipt.status is None):
        return
    if error is not None:
        raise error
