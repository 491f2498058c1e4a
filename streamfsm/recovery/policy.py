"""What follows an attempt that went wrong. docs/recovery.md shows the same table."""

import math
import random
import re
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from streamfsm.core.failure import CONTEXT_OVERFLOW, FILTER_FAILED, GATEWAY_TIMEOUT, OVER_LIMIT, QUOTA
from streamfsm.machine.endings import Ending
from streamfsm.machine.outcome import Outcome
from streamfsm.machine.output import FILTERED
from streamfsm.machine.phases import Cause
from streamfsm.recovery.resumption import is_capped_call
from streamfsm.recovery.target import Target
from streamfsm.translator.pipeline import Pipeline

Blame = Literal["key", "provider"]
NextStep = Literal["retry", "fallback", "continue", "cure"]

_FIRST_PAUSE = 0.5  # seconds; it doubles with each failure of the same target
_LONGEST_PAUSE = 8.0


class Tried(Struct, frozen=True):
    """The record of one attempt."""

    number: int
    target: Target
    status: int | None  # None without an HTTP answer
    outcome: Outcome  # as it would be if this attempt were the last
    seconds: float
    blame: Blame | None = None
    retry_after: float | None = None
    then: NextStep | None = None  # None after the last


class FailureKind(StrEnum):
    """What was wrong with an attempt."""

    NONE = "finished, or stopped by a filter or by the token cap in its text"
    EMPTY = "finished with nothing, or with reasoning alone"
    REFUSED = "refused for good"
    CURABLE = "refused for a cause whose cure is certain"
    NO_PREFILL = "refused, or not joined, when it had a prefill"
    BAD_KEY = "401, 403 or a spent quota"
    THROTTLED = "429"
    DOWN = "5xx, no connection, a timeout, or a stream in another dialect"
    BROKEN = "accepted, and then cut, reset or failed before any new text"
    CUT = "cut, reset or failed after new text"
    CAPPED_CALL = "stopped by the token cap in a call"
    MISMATCH = "did not go on from what the client has"


class RetryRule(NamedTuple):
    """What follows one kind of failure."""

    blame: Blame | None = None  # a key is left for the next key, a provider for the next model
    times: float = math.inf  # how often it is applied for one request
    comes_back: bool = True  # without a Retry-After, what was blamed may be asked again after a pause
    clients_retry: bool = False  # Clients ask again after this themselves, so we need not.


RETRY_RULES = {
    FailureKind.NONE: RetryRule(times=0),
    FailureKind.REFUSED: RetryRule(times=0),
    FailureKind.MISMATCH: RetryRule(times=0),
    FailureKind.EMPTY: RetryRule(times=1, clients_retry=True),
    FailureKind.CURABLE: RetryRule(times=1),
    FailureKind.CAPPED_CALL: RetryRule(times=1),
    FailureKind.NO_PREFILL: RetryRule(),
    FailureKind.CUT: RetryRule(),
    FailureKind.BROKEN: RetryRule("provider"),
    FailureKind.BAD_KEY: RetryRule("key", comes_back=False, clients_retry=True),
    FailureKind.THROTTLED: RetryRule("key", clients_retry=True),
    FailureKind.DOWN: RetryRule("provider", clients_retry=True),
}

# A failure is looked up by its code, then by its status. Any other 4xx is a refusal for good.
_BY_CODE = {
    QUOTA: FailureKind.BAD_KEY,
    "authentication_error": FailureKind.BAD_KEY,
    CONTEXT_OVERFLOW: FailureKind.REFUSED,
    FILTER_FAILED: FailureKind.REFUSED,
    OVER_LIMIT: FailureKind.REFUSED,
    FILTERED: FailureKind.REFUSED,
    "content_policy_violation": FailureKind.REFUSED,
    "data_inspection_failed": FailureKind.REFUSED,
    "invalid_prompt": FailureKind.REFUSED,
}
_BY_STATUS = {
    401: FailureKind.BAD_KEY,
    402: FailureKind.BAD_KEY,
    403: FailureKind.BAD_KEY,
    408: FailureKind.DOWN,
    409: FailureKind.DOWN,
    429: FailureKind.THROTTLED,
    498: FailureKind.DOWN,  # Groq, out of capacity
    499: FailureKind.DOWN,
}
_BY_ENDING = {
    Ending.SHORT: FailureKind.NONE,
    Ending.UNKNOWN_FINISH: FailureKind.NONE,
    Ending.CUT: FailureKind.BROKEN,  # `Recovery` makes it CUT if the attempt brought new text.
    Ending.CUT_EMPTY: FailureKind.BROKEN,
    Ending.BAD_CALL: FailureKind.BROKEN,
    Ending.AS_BEFORE: FailureKind.MISMATCH,
    Ending.WRONG_DIALECT: FailureKind.DOWN,
}


# Some providers refuse a prompt with the status that otherwise speaks of the key.
_CONTENT_WORDS = (
    r"moderat|flagged|guardrail|safety|prompt injection|inappropriate"
    r"|content.{0,20}(polic|filter|violat|block)|usage guidelines"
)


def may_be_about_request(outcome: Outcome) -> bool:
    """Whether a refusal that blames the key may have been caused by this one request, as a firewall's is."""
    if outcome.http_status == 429:
        return "request too large" in outcome.message.lower()
    return outcome.http_status == 403 and outcome.reason != QUOTA


def kind_of_failure(outcome: Outcome) -> FailureKind:
    if outcome.http_status == 403 and re.search(_CONTENT_WORDS, f"{outcome.reason} {outcome.message}", re.I):
        return FailureKind.REFUSED
    by_class = FailureKind.DOWN if outcome.http_status >= 500 else FailureKind.REFUSED
    return _BY_CODE.get(outcome.reason or "") or _BY_STATUS.get(outcome.http_status, by_class)


def kind_of_answer(pipeline: Pipeline) -> FailureKind:
    """What was wrong with an attempt that its upstream accepted, as the gate has decided."""
    decision, attempt = pipeline.decision, pipeline.attempt
    assert decision is not None, "the attempt has stopped"
    if decision.ending is Ending.COMPLETED:
        has_output = attempt.calls or any(
            item.kind != "reasoning" and item.has_words() for item in pipeline.output.model_items()
        )
        return FailureKind.NONE if has_output or pipeline.sink.text_so_far().strip() else FailureKind.EMPTY
    if decision.ending is Ending.FAILED:
        kind = kind_of_failure(decision.outcome)
        is_timeout = attempt.cause is Cause.BREAK and decision.outcome.http_status == GATEWAY_TIMEOUT
        return FailureKind.BROKEN if kind is FailureKind.DOWN and not is_timeout else kind
    if decision.ending is Ending.SHORT and is_capped_call(pipeline):
        return FailureKind.CAPPED_CALL
    return _BY_ENDING[decision.ending]


class Backoff:
    """Backoff state for one request: when each target may be retried. It is made on the first failure.

    Without `retry_refusals`, a failure that clients retry themselves leads only to another target.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        deadline: float,
        clock: Callable[[], float],
        retry_refusals: bool = True,
    ) -> None:
        self._retry_refusals = retry_refusals
        self._targets = targets
        self._allowance = min(deadline, sys.float_info.max)  # or it would reach a target that is never ready
        self._clock = clock
        self._deadline = clock() + self._allowance
        self._ready = [-math.inf] * len(targets)
        self._failures = [0] * len(targets)
        self._applied: list[FailureKind] = []

    def made_progress(self) -> None:
        self._deadline = self._clock() + self._allowance

    def after(self, index: int, kind: FailureKind, asked_pause: float | None) -> list[tuple[int, float]]:
        """The targets to try after that one's failure, best first, each with the time it is ready."""
        rule = RETRY_RULES[kind]
        if self._applied.count(kind) >= rule.times:
            return []
        self._applied.append(kind)
        now = self._clock()
        if rule.clients_retry and not self._retry_refusals:
            if not rule.blame:
                return []
            rule, asked_pause = rule._replace(comes_back=False), None
        if rule.blame:
            self._back_off(index, rule, now, asked_pause)
        count = len(self._targets)
        from_here = [
            (other % count, max(now, self._ready[other % count])) for other in range(index, index + count)
        ]
        return sorted((turn for turn in from_here if turn[1] <= self._deadline), key=lambda turn: turn[1])

    def with_larger_window(self, window: int, refuser: Target) -> list[tuple[int, float]]:
        """As `after`, for a prompt that was too long. Only a window that is known can be relied on."""
        now = self._clock()
        for index, target in enumerate(self._targets):
            if target.deployment == refuser.deployment or (target.profile.context_window or 0) <= window:
                self._ready[index] = math.inf
        return [
            (index, max(now, ready)) for index, ready in enumerate(self._ready) if ready <= self._deadline
        ]

    def _back_off(self, index: int, rule: RetryRule, now: float, asked_pause: float | None) -> None:
        self._failures[index] += 1
        if asked_pause is not None:  # the jitter keeps a crowd from coming back at once
            pause = asked_pause + random.uniform(0.001, min(1, 0.01 + asked_pause / 10))
        elif rule.comes_back:
            doublings = min(self._failures[index] - 1, 16)
            pause = min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE) * random.uniform(0.5, 1)
        else:
            pause = math.inf
        place = self._targets[index].deployment
        for other, target in enumerate(self._targets):
            if other == index or (rule.blame == "provider" and target.deployment == place):
                self._ready[other] = max(self._ready[other], now + pause)
