"""The public face of one client stream. `Pipeline` does the work, and is compiled where that is possible."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

from streamfsm.core.context import Context
from streamfsm.core.failure import BROKEN, Failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.notes import Note
from streamfsm.filters.custom import Filter
from streamfsm.machine.answer import Answer, Outcome, Usage
from streamfsm.machine.step import Step
from streamfsm.machine.table import State
from streamfsm.pipeline import Ended, Pipeline

__all__ = ["Ended", "Translator"]

_NO_CONTEXT = Context()


class Model(Protocol):
    """A pydantic model, such as an SDK's chunk."""

    def model_dump_json(self, *, by_alias: bool, exclude_unset: bool) -> str: ...


def _random_id() -> str:
    return os.urandom(12).hex()


class Translator:
    """Translates one answer from the upstream's dialect to the client's.

    Every method returns whole SSE frames, maybe none. Bad input never raises: it ends the stream as
    failed. Exactly one terminal event is written, and after it every method returns b"".

    With `calls="held"` nothing of a tool call leaves before its release. `filters` rewrite text and review
    calls. `truncation="failed"` reports every cut stream as failed, which Codex retries. `starts_in_think`
    is for models whose prompt opens the <think> block. `clock` and `new_id` (letters and digits, called
    once) make a replay repeatable. `trace` is called with each transition, and turns the fast path off.
    `redact` sees the upstream's bytes before an error or a note quotes them. `context` and `recover` are
    how `Exchange` and `Recovery` take part.
    """

    def __init__(
        self,
        upstream: str = "chat",
        client: str = "responses",
        *,
        limits: Limits = DEFAULT_LIMITS,
        truncation: Literal["incomplete", "failed"] = "incomplete",
        starts_in_think: bool = False,
        fast_path: bool = True,
        clock: Callable[[], float] = time.time,
        new_id: Callable[[], str] = _random_id,
        trace: Callable[[Step], object] | None = None,
        context: Context = _NO_CONTEXT,
        calls: Literal["streamed", "held"] = "streamed",
        filters: Sequence[Filter] = (),
        redact: Callable[[bytes], bytes] = bytes,
        recover: Callable[[Ended], bool] | None = None,
    ) -> None:
        if truncation not in ("incomplete", "failed"):
            raise ValueError(f"truncation must be 'incomplete' or 'failed', not {truncation!r}")
        if calls not in ("streamed", "held"):
            raise ValueError(f"calls must be 'streamed' or 'held', not {calls!r}")
        token = new_id()
        if new_id is not _random_id and not token.replace("-", "").replace("_", "").isalnum():
            raise ValueError(f"new_id must return letters and digits, not {token!r}")
        self._answer = answer = Answer(context, limits, token, clock, redact)
        self._pipeline = pipeline = Pipeline(
            answer, upstream, client, calls == "held", truncation == "failed", starts_in_think,
            fast_path, trace, filters, recover,
        )  # fmt: skip
        self._response = pipeline.response
        if type(self).feed is _FEED:  # a delta costs less than a call in Python, so spare it one
            self.feed = pipeline.feed  # type: ignore[method-assign]

    @property
    def state(self) -> State:
        return self._response.state

    @property
    def outcome(self) -> Outcome | None:
        """None until the terminal event has been written."""
        return self._response.outcome

    @property
    def notes(self) -> list[Note]:
        return list(self._answer.notes)

    @property
    def limits(self) -> Limits:
        return self._answer.limits

    @property
    def has_output(self) -> bool:
        """Whether any reasoning, text, refusal or call has begun."""
        return bool(self._answer.items) or self._answer.had_calls

    @property
    def fast_path_hits(self) -> int:
        return self._pipeline.hits()

    @property
    def usage(self) -> Usage | None:
        """So far, over all attempts."""
        return self._pipeline.usage()

    @property
    def cost(self) -> float | None:
        """What the provider says that the answer cost, if it does."""
        return self._answer.cost

    @property
    def paused(self) -> bool:
        """An attempt has ended, and `recover` has asked for another."""
        return self._pipeline.is_paused()

    def feed(self, data: bytes) -> bytes:
        """Take the upstream's next bytes, cut anywhere."""
        return self._pipeline.feed(data)

    def feed_chunk(self, chunk: Mapping[str, Any] | Model) -> bytes:
        """Take one upstream event that is already parsed."""
        return self._pipeline.feed_parsed(chunk, 200, False)

    def feed_response(self, body: bytes | Mapping[str, Any] | Model, status: int = 200) -> bytes:
        """Take a whole, non-streaming answer, or an HTTP error. The frames run to the terminal event."""
        return self._pipeline.feed_parsed(body, status, True) + self.close()

    def close(self) -> bytes:
        """The upstream's body has ended."""
        return self._pipeline.close()

    def fail(self, message: str) -> bytes:
        """The transport broke or timed out. An answer that had already finished still completes."""
        return self._pipeline.fail(self._failure(BROKEN, message, 502))

    def refuse(self, failure: Failure) -> bytes:
        """End the attempt with an error that did not come in its stream."""
        return self._pipeline.refuse(self._failure(*failure[:3]))

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        """Fail now and release nothing, whatever has been seen."""
        return self._pipeline.abort(self._failure(code, message, status))

    def keepalive(self) -> bytes:
        """A frame that resets this client's idle timer."""
        return self._pipeline.keepalive()

    def note(self, path: str, code: str, message: str) -> None:
        self._answer.note(str(path), str(code), str(message))

    def response(self) -> dict[str, Any]:
        """The ended answer as the client's non-streaming body, to be sent with `outcome.http_status`."""
        if self._response.outcome is None:
            raise RuntimeError("the stream has not ended: call close() first")
        return self._response.writer.body(self._response.outcome)

    def resume(
        self, upstream: str, context: Context, *, exact: bool = False, prefilled: bool = False
    ) -> None:
        """After a pause, take another attempt. Its repeat of the text so far is dropped.

        With `exact`, it fails unless it repeats all of that. `prefilled` says that it goes on from there.
        """
        if not self.paused:
            raise RuntimeError("no attempt is waiting to be followed")
        self._pipeline.resume(upstream, context, exact, prefilled)

    def give_up(self) -> bytes:
        """After a pause, end as the last attempt did."""
        return self._pipeline.give_up()

    def _failure(self, code: str, message: str, status: int) -> Failure:
        said = self._answer.redact(message.encode(errors="replace")).decode(errors="replace")
        return Failure(code, said or "The upstream broke.", status)


_FEED = Translator.feed
