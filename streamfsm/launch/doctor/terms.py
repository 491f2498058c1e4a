"""The terms in which probes are written."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from streamfsm.core.notes import Note
from streamfsm.machine.answer import Outcome
from streamfsm.request.profile import Profile

Json = dict[str, Any]


class Heard(NamedTuple):
    """One probe's answer, as a Responses client would have it."""

    outcome: Outcome
    output: tuple[Json, ...] = ()
    deltas: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def text(self) -> str:
        return "".join(self.deltas)

    @property
    def calls(self) -> list[Json]:
        return [item for item in self.output if item["type"] == "function_call"]

    @property
    def thinks(self) -> bool:
        usage = self.outcome.usage
        return bool(usage and usage.reasoning_tokens) or any(i["type"] == "reasoning" for i in self.output)

    @property
    def is_capped(self) -> bool:
        return self.outcome.reason == "max_output_tokens"


class Grade(StrEnum):
    YES = "yes"
    WRONG = "no"  # it was taken, and the answer was not as asked
    REFUSED = "refused"
    UNSURE = "unsure"  # the answer proves nothing, so nothing is changed


class Mark(NamedTuple):
    grade: Grade
    remark: str = ""


# Profile fields, or a function that works them out.
Change = Json | Callable[[Profile, Heard], Json]


class Mend(NamedTuple):
    """Fields to try after a probe got that grade. They are kept if it then passes."""

    after: tuple[Grade, ...]
    remark: str
    change: Change
    only_chat: bool = True
    resends: bool = True  # false where only the reading of the same answer differs


class Probe(NamedTuple):
    label: str
    request: Json | Callable[[Mapping[str, Heard]], Json]  # a function is given earlier answers, by label
    judge: Callable[[Heard], Mark] | None
    topic_words: str = ""  # a pattern; a status that says little is a refusal if its message has a match
    assume: Json | Callable[[Profile], Json] = {}  # noqa: RUF012 (never changed)
    mends: tuple[Mend, ...] = ()
    continuing: str = ""
    dialects: tuple[str, ...] = ("chat", "responses", "anthropic", "gemini")
    resends: bool = True  # false where an earlier probe's answer is judged again


class Topic(NamedTuple):
    """One row of the table. `settle` gives the fields that the marks call for, beyond any mend's."""

    title: str
    probes: tuple[Probe, ...]
    settle: Callable[[Profile, Mapping[str, Mark]], Json] | None = None
    needs: Callable[[Profile, Mapping[str, Mark]], bool] | None = None
