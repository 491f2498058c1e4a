"""An answer with several choices, for a client of the upstream's own dialect."""

from collections.abc import Callable
from typing import Any

from streamfsm.core.failure import Failure
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.phases import Cause, Phase
from streamfsm.translator.pipeline import Pipeline, PipelineState


class Choices:
    """One pipeline for each choice, all fed the same bytes, so that each choice has a gate of its own.

    They end together: if one ends in an error, that is the stream's ending, and no choice releases a call.
    With `in_turn`, a choice is read only when the one before it has stopped, since an embedder's filter
    takes one text at a time.
    """

    def __init__(self, pipelines: list[Pipeline], in_turn: bool) -> None:
        self._pipelines = pipelines
        self._live = pipelines[:1] if in_turn else pipelines
        self._backlog: list[Callable[[Pipeline], bytes]] = []
        self._told: list[Pipeline] = []  # Those whose ending the client has been told.
        for pipeline in pipelines:
            pipeline.pauses = True

    def is_reading(self) -> bool:
        return not self._told

    def outcome(self) -> Outcome | None:
        return self._told[0].outcome() if self._told else None

    def body(self, outcome: Outcome) -> dict[str, Any]:
        first, *others = (each.body(each.outcome() or outcome) for each in self._told)
        key = self._told[0].response.writer.choices_key
        for body in others:
            first[key] += body[key]
        return first

    def feed(self, data: bytes) -> bytes:
        data = bytes(data)
        return self._each(lambda pipeline: pipeline.feed(data))

    def feed_parsed(self, value: Any, status: int, whole: bool) -> bytes:
        return self._each(lambda pipeline: pipeline.feed_parsed(value, status, whole))

    def close(self) -> bytes:
        return self._each(Pipeline.close)

    def fail(self, failure: Failure) -> bytes:
        return self._each(lambda pipeline: pipeline.fail(failure))

    def refuse(self, failure: Failure) -> bytes:
        return self._each(lambda pipeline: pipeline.refuse(failure))

    def abort(self, failure: Failure) -> bytes:
        if self._told:
            return b""
        self._told = self._pipelines[:1]
        return self._told[0].abort(failure)

    def keepalive(self) -> bytes:
        return b"" if self._told else self._pipelines[0].keepalive()

    def _each(self, act: Callable[[Pipeline], bytes]) -> bytes:
        if self._told:
            return b""
        frames = b"".join(map(act, self._live))
        waiting = self._pipelines[len(self._live) :]
        if waiting:
            self._backlog.append(act)
        if all(pipeline.state is PipelineState.READING for pipeline in self._live):
            return frames
        for before, pipeline in zip(self._pipelines, waiting, strict=False):
            before.sink.flush()
            frames += b"".join(act(pipeline) for act in self._backlog)
        return frames + self._end()

    def _end(self) -> bytes:
        """A provider may ignore the number that was asked for, so a choice that never began is left out."""
        first, *others = self._pipelines
        begun = [first, *(each for each in others if _has_begun(each))]
        if len(begun) < len(self._pipelines):
            first.output.note(
                "choices", "output_dropped", "The upstream gave fewer choices than were asked for."
            )
        broken = [each for each in begun if each.decision and each.decision.outcome.http_status != 200]
        frames = b""
        for pipeline in broken[:1] or begun:
            pipeline.response.writer.is_last_choice = bool(broken) or pipeline is begun[-1]
            frames += pipeline.close() + pipeline.commit()
            self._told.append(pipeline)
            if (outcome := pipeline.outcome()) and outcome.http_status != 200:  # A filter may fail it late.
                self._told = [pipeline]
                break
        return frames


def _has_begun(pipeline: Pipeline) -> bool:
    return pipeline.attempt.phase is not Phase.NEW or pipeline.attempt.cause in (Cause.BREAK, Cause.ERROR)
