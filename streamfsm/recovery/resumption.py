"""Where an answer broke, and so what the next attempt is asked for and how it is joined."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from streamfsm.core.context import Context
from streamfsm.core.tokens import estimate_text
from streamfsm.filters.joining import Joiner, Method, Need
from streamfsm.machine.outcome import Usage
from streamfsm.machine.output import LENGTH
from streamfsm.machine.phases import Verdict
from streamfsm.translator.pipeline import Pipeline


class Resumption:
    """The point that one client's answer has reached, over all of its attempts."""

    def __init__(self) -> None:
        self.text = ""  # What the client has been sent, as the model wrote it.
        self.call_was_too_long = False
        self._method = Method.RESTART  # for a provider that is given no prefill
        self._need = Need.NOTHING
        self._can_prefill = False
        self._spent_tokens = 0
        self._joiner: Joiner | None = None

    def note_break(self, pipeline: Pipeline, was_sent: bool) -> None:
        """Take in a paused attempt. `was_sent` says whether its output has gone to the client."""
        attempt, sink = pipeline.attempt, pipeline.attempt.sink
        if is_capped_call(pipeline):
            self.call_was_too_long, self._need = True, Need.CALLS
        if self._joiner is not None and not self._joiner.has_gone_on:
            return
        self.text = pipeline.sink.text_so_far() if was_sent else ""
        has_words = bool(self.text.strip())
        is_in_call = (
            attempt.last_visible == "call" or sink.holds_markup() or attempt.verdict() is Verdict.CALLS_DUE
        )
        if (is_in_call or attempt.calls) and self._need is not Need.CALLS:
            self._need = Need.CALLS if has_words else Need.OUTPUT
        self._method = Method.RESTART if not has_words else Method.NEW_CALLS if is_in_call else Method.REPEAT
        is_refusal = any(item.kind == "refusal" for item in pipeline.output.items)
        self._can_prefill = has_words and self._need is not Need.CALLS and not is_refusal
        reported = pipeline.output.usage if attempt.own_usage else None
        self._spent_tokens = max(reported.output_tokens if reported else 0, estimate_text(self.text))

    def request_options(self) -> dict[str, Any]:
        """For `convert_request`."""
        options: dict[str, Any] = {"call_was_too_long": True} if self.call_was_too_long else {}
        if self._can_prefill:
            options |= {"continuing": self.text, "spent_tokens": self._spent_tokens}
        return options

    def resume(self, pipeline: Pipeline, upstream: str, context: Context, prefill: Method | None) -> None:
        """Have the paused pipeline read the next attempt. `prefill` is how, if that was given one."""
        method, before = prefill or self._method, pipeline.output.usage or Usage()
        join = partial(Joiner, pipeline.sink, pipeline.output, method, self._need)
        self._joiner = pipeline.retry(upstream, context, join, self.text if prefill else "")
        if prefill:
            pipeline.attempt.carried = replace(before, output_tokens=self._spent_tokens)

    def start_over(self, paused: Pipeline, fresh: Pipeline) -> None:
        """Have a new pipeline take the place of one whose output was never sent."""
        self._joiner = Joiner(fresh.sink, fresh.output, Method.RESTART, self._need)
        fresh.take_over(paused, self._joiner)


def is_capped_call(pipeline: Pipeline) -> bool:
    """Whether the paused attempt met the token cap after it had begun a call."""
    attempt = pipeline.attempt
    is_capped = attempt.verdict() is Verdict.SHORT and attempt.reason == LENGTH
    return is_capped and bool(attempt.calls or attempt.sink.holds_markup())
