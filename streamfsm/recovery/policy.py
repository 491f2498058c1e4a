"""What follows an attempt that went wrong. docs/recovery.md shows the same table."""

import math
import random
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from streamfsm.core.failure import CONTEXT_OVERFLOW, FILTER_FAILED, OVER_LIMIT, QUOTA, TRUNCATED
from streamfsm.filters.repeats import DIVERGED
from streamfsm.machine.answer import FILTERED, Outcome
from streamfsm.recovery.target import Target

Blame = Literal["key", "provider"]
Sequel = Literal["retry", "fallback", "continue", "cure"]

_FIRST_PAUSE = 0.5  # seconds; it doubles with each failure of the same target
_LONGEST_PAUSE = 8.0
_SECONDS = re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII)
_RETRY_DELAY = re.compile(rb'"retryDelay"\s*:\s*"([\d.]+)s"')  # Gemini says it in the body


class Tried(Struct, frozen=True):
    """The record of one attempt."""

    number: int
    target: Target
    status: int | None  # None without an HTTP answer
    outcome: Outcome  # as it would be if this attempt were the last
    seconds: float
    blame: Blame | None = None
    retry_after: float | None = None
    then: Sequel | None = None  # None after the last


class Trouble(StrEnum):
    NONE = "finished, or stopped by the token cap or a filter"
    EMPTY = "finished with nothing, or with reasoning alone"
    REFUSED = "refused for good"
    CURABLE = "refused for a cause whose cure is certain"
    NO_PREFILL = "refused when it had a prefill"
    BAD_KEY = "401, 403 or a spent quota"
    THROTTLED = "429"
    DOWN = "5xx, no connection, or cut before any text"
    STRAYED = "not the exact repeat that structured output needs"
    CUT = "cut, reset, stalled or failed after text"


class Remedy(NamedTuple):
    blame: Blame | None = None  # a key is left for the next key, a provider for the next model
    times: float = math.inf  # how often it is applied for one request
    comes_back: bool = True  # without a Retry-After, what was blamed may be asked again after a pause


REMEDIES = {
    Trouble.NONE: Remedy(times=0),
    Trouble.REFUSED: Remedy(times=0),
    Trouble.EMPTY: Remedy(times=1),
    Trouble.CURABLE: Remedy(times=1),
    Trouble.NO_PREFILL: Remedy(),
    Trouble.STRAYED: Remedy(),
    Trouble.CUT: Remedy(),
    Trouble.BAD_KEY: Remedy("key", comes_back=False),
    Trouble.THROTTLED: Remedy("key"),
    Trouble.DOWN: Remedy("provider"),
}

# A failure is looked up by its code, then by its status. Any other 4xx is a refusal for good.
_BY_CODE = {
    QUOTA: Trouble.BAD_KEY,
    "authentication_error": Trouble.BAD_KEY,
    CONTEXT_OVERFLOW: Trouble.REFUSED,
    DIVERGED: Trouble.STRAYED,
    FILTER_FAILED: Trouble.REFUSED,
    OVER_LIMIT: Trouble.REFUSED,
    FILTERED: Trouble.REFUSED,
    "content_policy_violation": Trouble.REFUSED,
    "data_inspection_failed": Trouble.REFUSED,
    "invalid_prompt": Trouble.REFUSED,
}
_BY_STATUS = {
    401: Trouble.BAD_KEY,
    402: Trouble.BAD_KEY,
    403: Trouble.BAD_KEY,
    408: Trouble.DOWN,
    409: Trouble.DOWN,
    429: Trouble.THROTTLED,
    498: Trouble.DOWN,  # Groq, out of capacity
    499: Trouble.DOWN,
}


def diagnose(outcome: Outcome, *, added_text: bool = False, is_empty: bool = False) -> Trouble:
    if outcome.status == "completed":
        return Trouble.EMPTY if is_empty else Trouble.NONE
    if outcome.reason == TRUNCATED:
        trouble = Trouble.DOWN
    elif outcome.status == "incomplete":
        return Trouble.NONE
    else:
        by_class = Trouble.DOWN if outcome.http_status >= 500 else Trouble.REFUSED
        trouble = _BY_CODE.get(outcome.reason or "") or _BY_STATUS.get(outcome.http_status, by_class)
    return Trouble.CUT if trouble is Trouble.DOWN and added_text else trouble


def retry_after(headers: Mapping[str, str], page: bytes = b"") -> float | None:
    """How many seconds the upstream asked to be left alone."""
    stated = {name.lower(): value.strip() for name, value in headers.items()}
    in_body = _RETRY_DELAY.search(page)
    for text, unit in (
        (stated.get("retry-after-ms", ""), 0.001),
        (stated.get("retry-after", ""), 1),
        (in_body[1].decode() if in_body else "", 1),
    ):
        if _SECONDS.fullmatch(text):
            return float(text) * unit
    try:
        date = parsedate_to_datetime(stated.get("retry-after", ""))
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


class Rota:
    """Which of one request's targets may be asked, and when. It is made at the first trouble."""

    def __init__(self, targets: Sequence[Target], deadline: float, clock: Callable[[], float]) -> None:
        self._targets = targets
        self._allowance = min(deadline, sys.float_info.max)  # or it would reach a target that is never ready
        self._clock = clock
        self._deadline = clock() + self._allowance
        self._ready = [-math.inf] * len(targets)
        self._failures = [0] * len(targets)
        self._applied: list[Trouble] = []

    def made_progress(self) -> None:
        self._deadline = self._clock() + self._allowance

    def after(self, index: int, trouble: Trouble, asked_pause: float | None) -> list[tuple[int, float]]:
        """The targets to try after that one's trouble, best first, each with the time it is ready."""
        remedy = REMEDIES[trouble]
        if self._applied.count(trouble) >= remedy.times:
            return []
        self._applied.append(trouble)
        now = self._clock()
        if remedy.blame:
            self._rest(index, remedy, now, asked_pause)
        count = len(self._targets)
        from_here = [
            (other % count, max(now, self._ready[other % count])) for other in range(index, index + count)
        ]
        return sorted((turn for turn in from_here if turn[1] <= self._deadline), key=lambda turn: turn[1])

    def _rest(self, index: int, remedy: Remedy, now: float, asked_pause: float | None) -> None:
        self._failures[index] += 1
        if asked_pause is not None:  # the jitter keeps a crowd from coming back at once
            pause = asked_pause + random.uniform(0.001, min(1, 0.01 + asked_pause / 10))
        elif remedy.comes_back:
            doublings = min(self._failures[index] - 1, 16)
            pause = min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE) * random.uniform(0.5, 1)
        else:
            pause = math.inf
        place = self._targets[index].place
        for other, target in enumerate(self._targets):
            if other == index or (remedy.blame == "provider" and target.place == place):
                self._ready[other] = max(self._ready[other], now + pause)
