"""What a session used, for the line that `run` prints at its end."""

from msgspec import Struct

from streamfsm.server import Receipt
from streamfsm.server.log_reader import NOTABLE, RETRY_NOTES

_LONGEST_FAILURE = 160


class UsageSummary(Struct):
    """The totals of one run's receipts."""

    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced: int = 0  # answers that used tokens at no known cost
    recoveries: int = 0
    last_failure: str = ""
    events: dict[str, int] = {}  # For each loss or fallback, the number of requests that had it.

    def add(self, receipt: Receipt) -> None:
        if not receipt.is_answer:
            return
        self.requests += 1
        if usage := receipt.usage:
            self.input_tokens += usage.input_tokens
            self.cached_tokens += usage.cached_tokens
            self.output_tokens += usage.output_tokens
        if receipt.cost is not None:
            self.cost = (self.cost or 0) + receipt.cost
        elif usage:
            self.unpriced += 1
        events = [NOTABLE[note.code] for note in receipt.notes if note.code in NOTABLE]
        if receipt.fallback_from and receipt.outcome == "completed":
            events.append(f"fell back to {receipt.provider}/{receipt.model}")
        if receipt.outcome != "completed" and receipt.withheld_calls:
            events.append("call withheld")
        for event in dict.fromkeys(events):
            self.events[event] = self.events.get(event, 0) + 1
        if receipt.outcome == "completed":
            self.recoveries += receipt.attempts > 1 and any(RETRY_NOTES.match(n.code) for n in receipt.notes)
        elif receipt.outcome != "disconnected":  # that is the user pressing Escape
            self.last_failure = " ".join((receipt.message or receipt.reason or receipt.outcome).split())

    def line(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        parts = [
            _requests(self.requests),
            f"{self.input_tokens:,} tokens in{cached} and {self.output_tokens:,} out",
        ]
        if self.cost is not None:
            parts.append(f"cost {'at least ' if self.unpriced else ''}{self.cost:.4f}")
        parts.append(f"{self.recoveries:,} recovered")
        parts += [f"{event} in {_requests(count)}" for event, count in self.events.items()]
        if failure := self.last_failure:
            short = failure if len(failure) <= _LONGEST_FAILURE else failure[:_LONGEST_FAILURE] + "..."
            parts.append(f'last failure "{short}"')
        return ", ".join(parts)


def _requests(count: int) -> str:
    return f"{count:,} request{'' if count == 1 else 's'}"
