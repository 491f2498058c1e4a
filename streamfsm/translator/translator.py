"""The public face of one client stream. `Pipeline` does the work, and is compiled where that is possible."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from msgspec.structs import replace

from streamfsm.core.context import Context
from streamfsm.core.failure import BROKEN, Failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.names import DialectName
from streamfsm.core.notes import Note
from streamfsm.core.text import suggestion
from streamfsm.filters.custom import Filter
from streamfsm.machine.outcome import Outcome, Usage
from streamfsm.machine.output import Output
from streamfsm.machine.step import Step
from streamfsm.machine.table import State
from streamfsm.machine.writer import failure_of
from streamfsm.translator.pipeline import Pipeline

if TYPE_CHECKING:
    from streamfsm.translator.choices import Choices

_NO_CONTEXT = Context()


class Model(Protocol):
    """A pydantic model, such as an SDK's chunk."""

    def model_dump_json(self, *, by_alias: bool, exclude_unset: bool) -> str: ...


class StreamOptions(TypedDict, total=False):
    """The options of `Translator` that hold for any number of answers."""

    truncation: Literal["incomplete", "failed"]
    starts_in_think: bool
    fast_path: bool
    clock: Callable[[], float]
    new_id: Callable[[], str]
    trace: Callable[[Step], object] | None
    redact: Callable[[bytes], bytes]


class TranslatorOptions(StreamOptions, total=False):
    """The options of `Translator`, for whatever makes one from a request."""

    limits: Limits
    calls: Literal["streamed", "held"]
    filters: Sequence[Filter]


_OPTION_NAMES = TranslatorOptions.__optional_keys__


def check_options(options: Mapping[str, Any]) -> None:
    """Raise now for a wrong option of a `Translator` that will be made after a provider has been asked."""
    for name in options:
        if name not in _OPTION_NAMES:
            raise TypeError(f"unknown option {name!r}.{suggestion(name, _OPTION_NAMES)}")
    _check_modes(options.get("truncation", "incomplete"), options.get("calls", "held"))


def _check_modes(truncation: str, calls: str) -> None:
    if truncation not in ("incomplete", "failed"):
        raise ValueError(f"truncation must be 'incomplete' or 'failed', not {truncation!r}")
    if calls not in ("streamed", "held"):
        raise ValueError(f"calls must be 'streamed' or 'held', not {calls!r}")


def _random_id() -> str:
    return os.urandom(12).hex()


class Translator:
    """Translates one answer from the upstream's dialect to the client's.

    Every method returns whole SSE frames, maybe none. Bad input never raises: it ends the stream as
    failed. Exactly one terminal event is written, and after it every method returns b"".

    Nothing of a tool call leaves before its release, unless `calls` is "streamed". `filters` rewrite text
    and review calls. `truncation="failed"` reports every cut stream as failed, which Codex retries.
    `starts_in_think` is for models whose prompt opens the <think> block. `clock` and `new_id` (letters and
    digits, called once) make a replay repeatable. `trace` is called with each transition, and turns the
    fast path off. `redact` sees the upstream's bytes before an error or a note quotes them. `context` is
    what an `Exchange` knows of the request.

    It is for one thread at a time. If a second thread sends keep-alives, hold one lock over each call and
    the sending of its frames.
    """

    def __init__(
        self,
        upstream: DialectName = "chat",
        client: DialectName = "responses",
        *,
        limits: Limits = DEFAULT_LIMITS,
        truncation: Literal["incomplete", "failed"] = "incomplete",
        starts_in_think: bool = False,
        fast_path: bool = True,
        clock: Callable[[], float] = time.time,
        new_id: Callable[[], str] = _random_id,
        trace: Callable[[Step], object] | None = None,
        context: Context = _NO_CONTEXT,
        calls: Literal["streamed", "held"] = "held",
        filters: Sequence[Filter] = (),
        redact: Callable[[bytes], bytes] = bytes,
    ) -> None:
        if truncation != "incomplete" or calls != "held":
            _check_modes(truncation, calls)
        token = str(new_id())
        if new_id is not _random_id and not token.replace("-", "").replace("_", "").isalnum():
            raise ValueError(f"new_id must return letters and digits, not {token!r}")
        self._output = output = Output(context, limits, token, clock, redact, trace)
        holds, fails = calls == "held", truncation == "failed"
        # These two are for the package's own drivers. `stream` takes the input, and `pipeline` can pause.
        self.pipeline = first = Pipeline(
            output, upstream, client, holds, fails, starts_in_think, fast_path, filters
        )
        self.stream: Pipeline | Choices = first
        if context.choices > 1:
            from streamfsm.translator import choices

            pipelines, options = [first], (holds, fails, starts_in_think, fast_path, filters)
            for number in range(1, context.choices):
                other = Output(replace(context, choice=number), limits, token, clock, redact, trace)
                other.notes, other.created = output.notes, output.created
                pipelines.append(Pipeline(other, upstream, client, *options))
            self.stream = choices.Choices(pipelines, in_turn=first.sink is not first.response)
        if type(self).feed is _FEED:  # a delta costs less than a call in Python, so spare it one
            self.feed = self.stream.feed  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"<Translator to {self.pipeline.client}, {self.state}>"

    @property
    def state(self) -> State:
        outcome = self.outcome
        return self.pipeline.response.state if outcome is None else State(outcome.status)

    @property
    def outcome(self) -> Outcome | None:
        """None until the terminal event has been written."""
        return self.stream.outcome()

    @property
    def failure(self) -> Failure | None:
        """The error that a client which does not stream is told, if the ending is one."""
        outcome, reported = self.outcome, self.pipeline.attempt.failure
        failure = failure_of(outcome) if outcome else None
        return reported if failure and reported and reported.code == failure.code else failure

    @property
    def notes(self) -> list[Note]:
        return list(self._output.notes)

    @property
    def limits(self) -> Limits:
        return self._output.limits

    @property
    def has_output(self) -> bool:
        """Whether any reasoning, text, refusal or call has begun."""
        return bool(self._output.model_items()) or self._output.had_calls

    @property
    def fast_path_hits(self) -> int:
        return self.pipeline.hits()

    @property
    def usage(self) -> Usage | None:
        """So far, over all attempts."""
        return self.pipeline.usage()

    @property
    def cost(self) -> float | None:
        """What the provider says that the answer cost, if it does."""
        return self.pipeline.cost()

    def feed(self, data: bytes) -> bytes:
        """Take the upstream's next bytes, cut anywhere."""
        return self.stream.feed(data)

    def feed_chunk(self, chunk: Mapping[str, Any] | Model) -> bytes:
        """Take one upstream event that is already parsed."""
        return self.stream.feed_parsed(chunk, 200, False)

    def feed_response(self, body: bytes | Mapping[str, Any] | Model, status: int = 200) -> bytes:
        """Take a whole, non-streaming answer, or an HTTP error. The frames run to the terminal event."""
        return self.stream.feed_parsed(body, status, True) + self.close()

    def close(self) -> bytes:
        """The upstream's body has ended."""
        return self.stream.close()

    def fail(self, message: str) -> bytes:
        """The transport broke or timed out. An answer that had already finished still completes."""
        return self.stream.fail(self._failure(BROKEN, message, 502))

    def abort(self, message: str, code: str = BROKEN, status: int = 502) -> bytes:
        """Fail now and release nothing, whatever has been seen."""
        return self.stream.abort(self._failure(code, message, status))

    def keepalive(self) -> bytes:
        """A frame that resets this client's idle timer."""
        return self.stream.keepalive()

    def is_keepalive_due(self, silence: float, interval: float) -> bool:
        """Whether to send one after `silence` seconds without a frame, if the usual wait is `interval`.

        It is due sooner while output is held back from a client that shows its user the model's progress.
        """
        return self.pipeline.is_keepalive_due(silence, interval)

    def note(self, path: str, code: str, message: str) -> None:
        own_code: Any = str(code)  # A caller's code need not be one of ours.
        self._output.note(str(path), own_code, str(message))

    def response(self) -> dict[str, Any]:
        """The ended answer as the client's non-streaming body, to be sent with `outcome.http_status`."""
        if (outcome := self.outcome) is None:
            raise RuntimeError("the stream has not ended: call close() first")
        return self.stream.body(outcome)

    def _failure(self, code: str, message: str, status: int) -> Failure:
        said = self._output.redact(message.encode(errors="replace")).decode(errors="replace")
        return Failure(code, said or "The upstream broke.", status)


_FEED = Translator.feed
