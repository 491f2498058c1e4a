"""One HTTP call as a state machine: a driver's events in, commands out.

What a call does, in order, is a plain generator of steps. It yields a `Fetch` to ask an upstream or a `Run`
for a blocking job, and is resumed when that is over. The relay stands between it and the driver. It passes
each chunk on without waking the generator, and keeps the time.
"""

import re
from collections.abc import Callable, Generator, Mapping
from enum import Enum, IntEnum
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Protocol

from streamfsm.core.failure import BAD_GATEWAY, BROKEN, CLIENT_LEFT, GATEWAY_TIMEOUT, ApiError, Failure
from streamfsm.gateway.commands import Post, Release, Run
from streamfsm.gateway.reply import Reply
from streamfsm.translator import Translator
from streamfsm.translator.pipeline import Buffer, Pipeline
from streamfsm.translator.upstream_response import ignore

KEEPALIVE = 15.0
IDLE_TIMEOUT = 300.0
ANSWER_TIMEOUT = 600.0

_LONGEST_TICK = 1.0
_TICKS = 4  # The shortest period has this many, so that nothing is more than half of it late.
# What an upstream sends only to keep its connection open.
_is_filler = re.compile(
    rb'(?:\s+|:[^\n]*|event: ?(?:ping|keepalive)|data: ?\{(?:\}|"type": ?"(?:ping|keepalive)"[^\n]*))*+'
).fullmatch


class Timing(NamedTuple):
    """A call's periods, in seconds."""

    keepalive: float = KEEPALIVE
    idle_timeout: float = IDLE_TIMEOUT
    # For an answer that is not streamed. With None, the idle timeout applies to that too.
    answer_timeout: float | None = ANSWER_TIMEOUT

    def checked(self) -> "Timing":
        if not all(period is None or period > 0 for period in self):
            raise ValueError("keepalive and the timeouts must be positive")
        return self

    @property
    def tick_period(self) -> float:
        return min(min(period or inf for period in self) / _TICKS, _LONGEST_TICK)


class Receiver(Protocol):
    """What reads an upstream's response. `Recovery` is one, and describes the methods."""

    @property
    def translator(self) -> Translator | None: ...
    @property
    def wants_more(self) -> bool: ...
    @property
    def was_read_whole(self) -> bool: ...
    @property
    def feed(self) -> Callable[[bytes], bytes]: ...
    def begin(self, status: int, headers: Mapping[str, str]) -> None: ...
    def close(self, error: Failure | None) -> bytes: ...


class Fetch(NamedTuple):
    """A step that asks an upstream, and has `receiver` read the response."""

    post: Post
    receiver: Receiver
    is_streamed: bool = True  # If not, a silence is normal and only the whole answer has a time limit.
    is_for_client: bool = False  # The receiver's frames are the client's stream.
    time_limit: float | None = None  # For the whole response, if that is to be shorter than usual.


Steps = Generator[Fetch | Run, Any, None]


class RelayState(Enum):
    """What a relay is waiting for."""

    AWAITING_HEAD = "the status and headers of the response to a Post"
    READING = "the body of that response"
    AWAITING_JOB = "the result of a Run"
    DONE = "nothing"


class _Activity(IntEnum):
    """The most that the upstream has done since the last tick. A chunk sets this, and reads no clock."""

    NONE = 0
    FILLER = 1
    NEWS = 2
    FRAMES = 3


# Looking a member up on its enum costs as much as translating a chunk.
_NEWS, _FRAMES = _Activity.NEWS, _Activity.FRAMES


def status_of(error: Exception) -> int:
    """Each HTTP library has its own class for a timeout, and they share only that word."""
    return GATEWAY_TIMEOUT if "Timeout" in type(error).__name__ else BAD_GATEWAY


class Relay:
    """One HTTP call, for a driver. After each event that it reports, the driver drains `commands`.

    At most one `Post` or `Run` is outstanding. A driver with a clock calls `tick` every `tick_period`
    seconds. No method raises, an event that is not awaited is ignored, and `Done` comes exactly once.
    A relay is for one thread at a time.
    """

    def __init__(self, steps: Steps, reply: Reply, timing: Timing) -> None:
        self.commands = reply.commands
        self.reply = reply
        self.state = RelayState.AWAITING_JOB
        self._steps = steps
        self._timing = timing

        # Of the upstream's response. In mid-stream, chunks go straight to the pipeline.
        self._feed: Callable[[bytes], bytes] = ignore
        self._pipeline: Pipeline | None = None
        self._receiver: Receiver | None = None
        self._is_for_client = False
        self._time_limit: float | None = None
        self._must_finish = False  # Of the job that is outstanding.

        # The times of the ticks that last saw each thing. None stands for the next tick's.
        self._activity = _Activity.NONE
        self._delay = 0.0
        self._asked_at: float | None = None
        self._sent_at: float | None = None
        self._heard_at = self._news_at = 0.0
        self._resume()

    @property
    def tick_period(self) -> float:
        return self._timing.tick_period

    def head(self, status: int, headers: Mapping[str, str]) -> None:
        """The upstream's status and headers have come. Their names are in lower case."""
        if self.state is not RelayState.AWAITING_HEAD or self._receiver is None:
            return
        self.state, self._feed, self._activity = RelayState.READING, self._feed_first, _Activity.NEWS
        self.reply.upstream_headers = headers
        try:
            self._receiver.begin(status, headers)
            self._forward(self._receiver, b"")
        except Exception as error:
            self._throw(error)

    def feed(self, data: Buffer) -> bytes:
        """The next bytes of the upstream's body. Write what this returns, and then drain the commands."""
        try:
            pipeline: Pipeline | None = self._pipeline
            frames: bytes = self._feed(data) if pipeline is None else pipeline.feed(data)
            if pipeline is not None and pipeline.is_reading() and not self.commands:
                if frames:
                    self._activity = _FRAMES
                    return frames
                if self._activity >= _NEWS:  # A held call's fragments come this way.
                    return frames
            self._after_feed(data, frames)
        except Exception as error:
            self._throw(error)
        return b""

    def end(self, error: Exception | Failure | str | None = None) -> None:
        """The upstream's body has ended, or its transport has failed for that cause."""
        if (receiver := self._receiver) is None:
            return
        failure = error if error is None or isinstance(error, Failure) else self._transport_failure(error)
        try:
            self._forward(receiver, receiver.close(failure))
        except Exception as defect:
            return self._throw(defect)
        # After a cut the rest of the answer may still come, and after a refusal our body may be unread.
        self._release(Release(failure is None and receiver.was_read_whole, failure))
        self._resume()

    def done(self, result: Any, error: Exception | None = None) -> None:
        """The job of a `Run` has returned, or raised."""
        if self.state is RelayState.AWAITING_JOB:
            self._resume(result, error)

    def tick(self, now: float, client_blocked: bool = False) -> None:
        """Time has passed, on any monotonic clock. Waiting for a slow client is nobody's silence."""
        if self.state is RelayState.DONE:
            return
        activity, self._activity = _FRAMES if client_blocked else self._activity, _Activity.NONE
        if self._asked_at is None:
            self._asked_at = self._heard_at = self._news_at = now + self._delay
        if activity >= _Activity.FILLER:
            self._heard_at = max(now, self._heard_at)
        if activity >= _Activity.NEWS:
            self._news_at = max(now, self._news_at)
        if activity is _FRAMES or self._sent_at is None:
            self._sent_at = now
        if self._receiver is not None and (problem := self._overdue(now, self._asked_at)):
            self.end(Failure(BROKEN, problem, GATEWAY_TIMEOUT))
        elif self._timing.keepalive < inf and self.reply.write_keepalive(
            now - self._sent_at, self._timing.keepalive
        ):
            self._sent_at = now

    def stop(self, why: Failure = CLIENT_LEFT) -> None:
        """End now, because the client has left or interrupted, or the host is shutting down.

        For a client that is still there, a save that has begun is waited for. The ending follows it.
        """
        if self.state is not RelayState.DONE and (why is CLIENT_LEFT or not self._must_finish):
            self._throw(ApiError.of(why))

    def _feed_first(self, data: Buffer) -> bytes:
        """Until output flows to the client, each chunk may change where the next one goes."""
        receiver, reply = self._receiver, self.reply
        assert receiver is not None
        frames = receiver.feed(data)
        if (stream := reply.stream) and self._is_for_client and stream.has_output and frames:
            if reply.receipt.first_token is None:
                reply.receipt.first_token = monotonic() - reply.started
            self._feed = receiver.feed
            if self._feed == stream.pipeline.feed:  # It is not, for several choices or a body of JSON lines.
                self._pipeline = stream.pipeline
        return frames

    def _after_feed(self, data: Buffer, frames: bytes) -> None:
        receiver = self._receiver
        if self.state is not RelayState.READING or receiver is None:
            return
        if self._activity < _Activity.NEWS:
            self._activity = _Activity.FILLER if not frames and _is_filler(data) else _Activity.NEWS
        self._forward(receiver, frames)
        if not receiver.wants_more:
            self.end()

    def _forward(self, receiver: Receiver, frames: bytes) -> None:
        if self._is_for_client and receiver.translator is not None:
            self.reply.open_stream(receiver.translator)
            if frames:
                self._activity = _FRAMES
                self.reply.write(frames)

    def _overdue(self, now: float, asked_at: float) -> str | None:
        _, idle, whole = self._timing
        if (limit := self._time_limit) is not None:
            return f"The upstream did not answer in {limit:g} seconds." if now - asked_at >= limit else None
        if now - self._heard_at >= idle:
            silence = "sent nothing for" if self.state is RelayState.READING else "did not answer in"
            return f"The upstream {silence} {idle:g} seconds."
        if now - self._news_at >= (seconds := max(idle, whole or ANSWER_TIMEOUT)):
            return f"The upstream sent only keep-alives for {seconds:g} seconds."
        return None

    def _transport_failure(self, cause: Exception | str) -> Failure:
        status = BAD_GATEWAY
        if isinstance(cause, Exception):
            status, kind = status_of(cause), type(cause).__name__
            # aiohttp appends its parser's error, with a misleading 400.
            cause = f"{kind}: {str(cause).partition(': <')[0]}".removesuffix(": ")
        what = "connection broke" if self.state is RelayState.READING else "gave no HTTP answer"
        return Failure(BROKEN, f"The upstream {what}: {cause}", status)

    def _release(self, release: Release) -> None:
        self._receiver, self._feed, self._pipeline = None, ignore, None
        if self.commands and isinstance(self.commands[-1], Post | Run):  # The driver has not begun it.
            self.commands.pop()
        else:
            self.commands.append(release)

    def _throw(self, error: Exception) -> None:
        """Give up what is outstanding, and raise the error in the steps."""
        if self.state is not RelayState.DONE:
            self._release(Release())
            self._resume(None, error)

    def _resume(self, value: Any = None, error: Exception | None = None) -> None:
        """Take the steps as far as the next thing to wait for."""
        while True:
            try:
                step = self._steps.send(value) if error is None else self._steps.throw(error)
            except StopIteration:
                break
            except Exception as raised:
                self.reply.send_error(raised)
                break
            self._must_finish = isinstance(step, Run) and step.must_finish
            if isinstance(step, Fetch):
                return self._begin(step)
            if not step.is_quick:
                self.state = RelayState.AWAITING_JOB
                return self.commands.append(step)
            try:
                value, error = step.job(), None
            except Exception as raised:
                value, error = None, raised
        self.state = RelayState.DONE
        self.reply.close()

    def _begin(self, fetch: Fetch) -> None:
        post, self._receiver, is_streamed, self._is_for_client, time_limit = fetch
        self._time_limit = time_limit or (None if is_streamed else self._timing.answer_timeout)
        self.state, self._asked_at, self._delay = RelayState.AWAITING_HEAD, None, post.delay
        self.reply.upstream_headers = {}
        self.commands.append(post)
