"""Which target a recovery asks next, and from when."""

from collections.abc import Sequence
from time import monotonic

from streamfsm.core.failure import CONTEXT_OVERFLOW, FILTER_FAILED, OVER_LIMIT, Failure
from streamfsm.exchange import Exchange
from streamfsm.machine.outcome import Outcome
from streamfsm.profiles import Profile
from streamfsm.recovery.policy import Backoff, FailureKind
from streamfsm.recovery.target import Target

_FINAL_CODES = (CONTEXT_OVERFLOW, FILTER_FAILED, OVER_LIMIT)  # Leaving the prefill out would not help these.


class Schedule:
    """The order of one request's targets. A failure changes it, and may change a target's profile."""

    __slots__ = ("_backoff", "_deadline", "_index", "_queue", "_targets", "retries_refusals")

    def __init__(self, targets: Sequence[Target], deadline: float, retries_refusals: bool) -> None:
        self.retries_refusals = retries_refusals
        self._targets = targets
        self._deadline = deadline
        self._index = 0
        self._backoff: Backoff | None = None
        self._queue: list[tuple[int, float]] = []  # Who may be next, and from when. At first, all may.

    @property
    def current(self) -> Target:
        return self._targets[self._index]

    def candidates(self) -> Sequence[Target]:
        """For the next attempt, the best first."""
        return [self._targets[index] for index, _ in self._queue] if self._queue else self._targets

    def choose(self, candidate: int) -> float:
        """Make that one the current target, and give the time from which it may be asked."""
        self._index, ready = self._queue[candidate] if self._queue else (candidate, 0.0)
        return ready

    def start_over(self) -> None:
        """Forget the failures, and go on from the current target."""
        count = len(self._targets)
        self._queue, self._backoff = [((self._index + step) % count, 0.0) for step in range(count)], None

    def made_progress(self) -> None:
        if self._backoff:
            self._backoff.made_progress()

    def try_to_cure(self, exchange: Exchange, outcome: Outcome, kind: FailureKind) -> FailureKind:
        """A cure is another profile, for this provider's model and this request alone."""
        cured: Profile | None = None
        if kind is FailureKind.REFUSED:
            cured = exchange.cure(Failure(outcome.reason or "", outcome.message, outcome.http_status))
        if cured is not None:
            kind = FailureKind.CURABLE
        elif exchange.continuation == "prefill" and outcome.reason not in _FINAL_CODES:
            cured, kind = exchange.profile.updated({"prefill": None}), FailureKind.NO_PREFILL
        else:
            return kind
        place = self.current.deployment
        self._targets = [t.using(t.key, cured) if t.deployment == place else t for t in self._targets]
        return kind

    def after_failure(
        self, exchange: Exchange, outcome: Outcome, kind: FailureKind, pause: float | None
    ) -> Target | None:
        """The best target for a further attempt, if there is any."""
        if self._backoff is None:
            self._backoff = Backoff(self._targets, self._deadline, monotonic, self.retries_refusals)
        self._queue = self._backoff.after(self._index, kind, pause)
        if outcome.reason == CONTEXT_OVERFLOW and not self._queue:
            too_small = exchange.profile.context_window or exchange.context.prompt_tokens
            self._queue = self._backoff.with_larger_window(too_small, self.current)
        return self._targets[self._queue[0][0]] if self._queue else None
