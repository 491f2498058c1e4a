"""What an answer means, whatever its dialect, its ids and the places where it was split into events."""

import json
from os.path import commonprefix
from typing import NamedTuple

from streamfsm.core.text import quoted
from streamfsm.machine.output import FILTERED, LENGTH
from streamfsm.recovery import Recovery

_SHOWN_BEFORE = 20


class Meaning(NamedTuple):
    """An answer as a client takes it."""

    ending: str
    text: str
    reasoning: str
    calls: list[tuple[str, str]]  # Only those that may run, each with its name and its arguments.
    usage: tuple[int, int] | None
    cause: str | None  # Of an unfinished answer.
    dialect: str


def meaning_of(recovery: Recovery) -> Meaning:
    """Of a recovery that is over."""
    outcome, exchange = recovery.outcome, recovery.exchange
    assert outcome is not None and exchange is not None
    items = recovery.translator.pipeline.output.items if recovery.translator else []
    is_whole, usage = outcome.status == "completed", outcome.usage
    return Meaning(
        "completed" if is_whole else "unfinished",
        # Some dialects have no refusals, and give them as text.
        "".join(item.text for item in items if item.kind in ("text", "refusal")).strip(),
        "".join(item.text for item in items if item.kind == "reasoning").strip(),
        [(item.tool.name, _canonical(item.text)) for item in items if item.kind == "call" and is_whole],
        (usage.input_tokens, usage.output_tokens) if is_whole and usage and usage.total_tokens else None,
        outcome.reason,
        exchange.upstream,
    )


def differences(first: Meaning, second: Meaning) -> list[str]:
    """A line for each part that differs. What only one of the two can say is no difference."""
    found = []
    # Each dialect has words of its own for a break, but all can tell a token cap from a filter.
    causes = {first.cause, second.cause}
    if first.ending != second.ending or (
        len(causes) > 1 and (first.dialect == second.dialect or causes == {LENGTH, FILTERED})
    ):
        found.append(f"ending: {first.cause or first.ending} against {second.cause or second.ending}")
    for part in "text", "reasoning":
        if (one := getattr(first, part)) != (other := getattr(second, part)):
            found.append("{}: {} against {}".format(part, *difference(one, other)))
    for number in range(max(len(first.calls), len(second.calls))):
        one, other = ("{}({})".format(*m.calls[number]) if m.calls[number:] else "" for m in (first, second))
        if one != other:
            shown = (text if text != "''" else "none" for text in difference(one, other))
            found.append("call {}: {} against {}".format(number + 1, *shown))
    if first.usage and second.usage and first.usage != second.usage:
        found.append("usage: {} tokens in and {} out against {} and {}".format(*first.usage, *second.usage))
    return found


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments


def difference(one: str, other: str) -> tuple[str, str]:
    """Two texts, quoted and short. Long ones are shown from just before the place where they part."""
    start = len(commonprefix([one, other])) - _SHOWN_BEFORE  # noqa: RUF071 (these are no paths)
    if start > _SHOWN_BEFORE:
        one, other = f"...{one[start:]}", f"...{other[start:]}"
    return quoted(one), quoted(other)
