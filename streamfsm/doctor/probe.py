"""The terms in which probes are written."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

from streamfsm.core.jsontext import Json
from streamfsm.core.notes import Note
from streamfsm.machine.outcome import Outcome
from streamfsm.profiles import Profile


class ProbeResponse(NamedTuple):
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
    """How a model did on a probe."""

    YES = "yes"
    WRONG = "no"  # it was taken, and the answer was not as asked
    REFUSED = "refused"
    UNSURE = "unsure"  # the answer proves nothing, so nothing is changed


class ProbeResult(NamedTuple):
    """A grade, with any words for the user."""

    grade: Grade
    remark: str = ""


# Profile fields, or a function that works them out.
Change = Json | Callable[[Profile, ProbeResponse], Json]


class Workaround(NamedTuple):
    """Fields to try after a probe got that grade. They are kept if it then passes."""

    after: tuple[Grade, ...]
    remark: str
    change: Change
    only_chat: bool = True
    resends: bool = True  # false where only the reading of the same answer differs


class Probe(NamedTuple):
    """One small request, and how its answer is judged."""

    label: str
    request: (
        Json | Callable[[Mapping[str, ProbeResponse]], Json]
    )  # a function is given earlier answers, by label
    judge: Callable[[ProbeResponse], ProbeResult] | None
    topic_words: str = ""  # a pattern; a status that says little is a refusal if its message has a match
    assume: Json | Callable[[Profile], Json] = {}  # noqa: RUF012 (never changed)
    workarounds: tuple[Workaround, ...] = ()
    continuing: str = ""
    dialects: tuple[str, ...] = ("chat", "responses", "anthropic", "gemini")
    resends: bool = True  # false where an earlier probe's answer is judged again


class ProbeGroup(NamedTuple):
    """One row of the table. `profile_fields` gives the fields that the marks call for, beyond any mend's."""

    title: str
    probes: tuple[Probe, ...]
    profile_fields: Callable[[Profile, Mapping[str, ProbeResult]], Json] | None = None
    needs: Callable[[Profile, Mapping[str, ProbeResult]], bool] | None = None
