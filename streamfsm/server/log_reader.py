"""Reads back what `access_log` wrote, a line at a time, so that a log of any size fits in memory."""

import json
import re
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from streamfsm.core.failure import TRUNCATED
from streamfsm.dialects.routes import find_route

Fields = dict[str, Any]

# The notes that change what a user gets. Agents' requests all have others, which would hide these.
NOTABLE = {
    "image_dropped": "image dropped",
    "search_unavailable": "search unavailable",
    "searched": "searched the web",
    "rerouted": "rerouted by need",
    "truncated": "history truncated",
    "output_dropped": "output dropped",
    "text_differed": "retry's text dropped",
    "call_vetoed": "call vetoed",
    "invalid_arguments": "invalid arguments",
    "at_token_cap": "text at the token cap",
}
# A further attempt that leaves none of these notes is the model's next turn, after a search.
RETRY_NOTES = re.compile("retried|continued|cured")
_AFTER_A_FAULT = ("retry", "fallback", "continue", "cure")
MOST_GROUPS = 10_000  # Clients choose models' names, so further groups are summed as one.
_MOST_UNFINISHED = 10_000  # This many requests' attempts wait for their request's own line.

_TEXT = r'(?:[^ "\r\n]++|"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-f]{4})*+")'
_PATTERNS = {str: _TEXT, int: r"[0-9]{1,20}+", float: r"-?[0-9]{1,30}+(?:\.[0-9]++)?+"}
# In the order in which they are written.
_REQUEST_FIELDS: dict[str, type] = {
    "path": str, "status": int, "outcome": str, "reason": str, "tenant": str, "provider": str, "model": str,
    "attempts": int, "input_tokens": int, "output_tokens": int, "cached_tokens": int, "reasoning_tokens": int,
    "usage": str, "cost": float, "first_token_ms": int, "total_ms": int, "id": str, "asked_model": str,
    "fallback_from": str, "released": str, "withheld": str, "notes": str, "recording": str, "message": str,
}  # fmt: skip
_ATTEMPT_FIELDS: dict[str, type] = {
    "attempt": int, "id": str, "provider": str, "model": str, "key": str, "status": int, "ended": str,
    "reason": str, "ms": int, "then": str, "message": str,
}  # fmt: skip
_REQUIRED = ("path", "outcome", "total_ms", "id", "attempt", "ended")
_TYPES = _REQUEST_FIELDS | _ATTEMPT_FIELDS


def _line_pattern(fields: dict[str, type]) -> re.Pattern[str]:
    """One expression for a whole line is several times as fast as splitting the line into fields."""
    parts = (
        f" {name}=(?P<{name}>{_PATTERNS[kind]})"
        if name in _REQUIRED
        else f"(?: {name}=(?P<{name}>{_PATTERNS[kind]})|)"
        for name, kind in fields.items()
    )
    return re.compile(r"\ufeff?(?P<time>[0-9-]{10}T[0-9:+-]{13})" + "".join(parts))


_match_request = _line_pattern(_REQUEST_FIELDS).match
_match_attempt = _line_pattern(_ATTEMPT_FIELDS).match


class Entry(NamedTuple):
    """One request for an answer: the fields of its line, and those of its attempts if it had several."""

    fields: Fields
    attempts: list[Fields]

    def counts(self, field: str) -> Counter[str]:
        """A field that is written as "read*2,bash"."""
        found = Counter[str]()
        for each in filter(None, self.fields.get(field, "").split(",")):
            repeated = re.fullmatch(r"(.*)\*([0-9]{1,9})", each)
            found[repeated[1] if repeated else each] += int(repeated[2]) if repeated else 1
        return found

    def remarks(self) -> list[str]:
        """What a user would want to know of it, in words."""
        fields, remarks = self.fields, []
        if "fallback_from" in fields:
            remarks.append(f"fell back from {fields['fallback_from']}")
        for attempt in (attempt for attempt in self.attempts if attempt.get("then") in _AFTER_A_FAULT):
            if attempt.get("reason") != TRUNCATED:
                remarks.append(f"attempt {attempt['attempt']}: {attempt.get('reason', 'empty')}")
            else:
                remarks.append("cut healed" if fields["outcome"] == "completed" else "cut")
        if "withheld" in fields:
            remarks.append(f"withheld {fields['withheld']}")
        remarks += [NOTABLE[code] for code in self.counts("notes") if code in NOTABLE]
        if why := fields.get("message") or fields.get("reason"):
            remarks.append(why)
        return list(dict.fromkeys(remarks))


class Total(Struct):
    """The sums for one model, provider, user or day."""

    requests: int = 0
    unfinished: int = 0
    retried: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced: int = 0  # Requests that used tokens at no known cost.


def read_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """Other lines, such as warnings and requests for a list of models, are passed over."""
    waiting = OrderedDict[str, list[Fields]]()
    for line in lines:
        if request := _match_request(line):
            attempts = waiting.pop(request["id"], [])
            if request["input_tokens"] or _asks_for_answer(request["path"]):
                yield Entry(_fields(request), attempts)
        elif attempt := _match_attempt(line):
            if attempt["attempt"] == "1":  # A client may use one id again.
                waiting.pop(attempt["id"], None)
            waiting.setdefault(attempt["id"], []).append(_fields(attempt))
            if len(waiting) > _MOST_UNFINISHED:
                waiting.popitem(last=False)


def read_totals(lines: Iterable[str], by: str) -> dict[str, Total]:
    """`by` is "model", "provider", "user" or "day". Requests that lack it are under an empty name."""
    group = {"user": "tenant", "day": "time"}.get(by, by)
    wanted = group, "path", "outcome", "attempts", "input_tokens", "cached_tokens", "output_tokens", "cost"
    totals: dict[str, Total] = {}
    for request in filter(None, map(_match_request, lines)):
        name, path, outcome, attempts, prompt, cached, output, cost = request.group(*wanted)
        if not (prompt or _asks_for_answer(path)):
            continue
        name = name[:10] if by == "day" else name or ""
        if (total := totals.get(name)) is None:
            total = totals.setdefault(name if len(totals) < MOST_GROUPS else "(others)", Total())
        total.requests += 1
        if outcome != "completed":
            total.unfinished += 1
        if attempts and RETRY_NOTES.search(request["notes"] or ""):
            total.retried += 1
        if prompt:
            total.input_tokens += int(prompt)
            total.cached_tokens += int(cached or 0)
            total.output_tokens += int(output or 0)
        if cost:
            total.cost += float(cost)
        elif prompt:
            total.unpriced += 1
    return {_unquoted(name): total for name, total in sorted(totals.items())}


@lru_cache(256)
def _asks_for_answer(path: str) -> bool:
    route = find_route(_unquoted(path))
    return route is not None and not route.counts_tokens


def _fields(match: re.Match[str]) -> Fields:
    found = match.groupdict().items()
    return {name: _TYPES.get(name, str)(_unquoted(value)) for name, value in found if value is not None}


def _unquoted(value: str) -> str:
    return json.loads(value) if value.startswith('"') else value
