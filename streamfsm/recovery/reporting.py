"""What is told of an attempt afterwards: why another followed it, and what it cost."""

from streamfsm.core.notes import Note, NoteCode
from streamfsm.exchange import Exchange
from streamfsm.machine.attempt import Attempt
from streamfsm.profiles import Profile
from streamfsm.recovery.policy import FailureKind, Tried
from streamfsm.recovery.target import Price, Target

_LONGEST_QUOTE = 200
_NOTE_CODES: dict[str, NoteCode] = {
    "retry": "retried",
    "fallback": "retried",
    "continue": "continued",
    "cure": "cured",
}


def next_step_note(last: Tried, kind: FailureKind | None, target: Target, exchange: Exchange) -> Note:
    assert last.then is not None
    outcome = last.outcome
    why = f"{outcome.reason}: {outcome.message[:_LONGEST_QUOTE]}" if outcome.reason else "empty"
    how = "again"
    if last.then == "cure":
        how = "with a cure"
    elif exchange.continuation == "prefill":
        how = "to go on from a prefill"
    elif kind is FailureKind.CAPPED_CALL:
        how = "for a shorter call"
    before, now = last.target.with_key_name(), target.with_key_name()
    message = f"Attempt {last.number}, at {before}, fell short ({why}), so {now} was asked {how}."
    return Note("$", _NOTE_CODES[last.then], message)


def cost_of(attempt: Attempt, target: Target, profile: Profile) -> float | None:
    """The provider's own figure, or else the target's price, or else the model's list price."""
    if attempt.own_cost is not None:
        return attempt.own_cost
    price = target.price
    if price is None and (listed := profile.list_price):
        price = Price(
            listed.get("input", 0), listed.get("output", 0), listed.get("cached"), listed.get("cache_write")
        )
    return price.of(usage) if price and (usage := attempt.billed_usage()) else None
