"""Examine every model of a configuration, and say what is found as it comes."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple

from streamfsm.core.redaction import Redactor
from streamfsm.doctor.examination import Examination, request_counts
from streamfsm.doctor.probe import Grade, ProbeResult
from streamfsm.doctor.probes import GROUPS, TOKEN_CAP
from streamfsm.doctor.writing import differences
from streamfsm.gateway.config import Config
from streamfsm.launch.models import first_model, opened_pool, survey, with_command_key, with_context_window
from streamfsm.profiles import Profile
from streamfsm.recovery import Outgoing, Target
from streamfsm.server import Settings
from streamfsm.server.http_client.request import Response, fetch

Write = Callable[[str, bool], None]  # some text, and whether the line ends

_TITLE_WIDTH = max(len(group.title) for group in GROUPS) + 2
_LONGEST_REMARK = 200


class Diagnosis(NamedTuple):
    """What was found of one model."""

    target: Target  # as it was configured
    profile: Profile | None  # None if it gave no answer
    keys_work: bool = True

    @property
    def differs(self) -> bool:
        return self.profile is not None and bool(differences(self.target.profile, self.profile))


async def diagnose_all(
    config: Config, settings: Settings, model: str | None, write: Write
) -> list[Diagnosis]:
    async with opened_pool(settings.connect_timeout) as pool:
        surveys = await survey(pool, config.targets)
    places: dict[object, dict[str | None, Target]] = {}  # each model's targets, by key
    for target in first_model(config, surveys, model) if model or not config.models else config.targets:
        places.setdefault(target.deployment, {})[target.key] = target
    write(_announcement([[*keys.values()] for keys in places.values()]), True)
    found = []
    for keys in places.values():
        target, *others = keys.values()
        for number in count(1):
            examination = Examination(
                with_context_window(await with_command_key(target), surveys),
                partial(_send, settings),
                redact=Redactor([*config.secrets]),
                starts_in_think=settings.starts_in_think,
                limits=settings.limits,
            )
            diagnosis = await _diagnose(examination, target, number, others, write)
            if not (others and examination.refuses_key):
                break
            target, *others = others
        found.append(diagnosis)
    return found


def _announcement(models: list[list[Target]]) -> str:
    counts = [[each + len(keys) - 1 for each in request_counts(keys[0].dialect)] for keys in models]
    usual, most = map(sum, zip(*counts, strict=True))
    return (
        f"Sending about {usual} tiny requests, and at most {most}, to {len(models)} "
        f"model{'' if len(models) == 1 else 's'}. No answer passes {TOKEN_CAP:,} tokens."
    )


async def _send(settings: Settings, outgoing: Outgoing) -> Response:
    async with opened_pool(settings.connect_timeout) as pool:
        return await fetch(pool, outgoing.url, outgoing.headers, outgoing.content, settings.answer_timeout)


async def _diagnose(
    examination: Examination, target: Target, key_number: int, others: list[Target], write: Write
) -> Diagnosis:
    def begin(title: str) -> None:
        write(f"  {title:{_TITLE_WIDTH}}", False)

    key = f", key {key_number}" if key_number > 1 else ""
    write("", True)
    write(f"{target} (profile {target.profile.name}, {target.dialect}{key})", True)
    for group in examination.groups():
        begin(group.title)
        write(_row(await examination.examined(group)), True)
    if examination.refuses_key:  # The next key is examined in full.
        return Diagnosis(target, None)
    keys_work = key_number == 1
    for number, other in enumerate(others, key_number + 1):
        begin(f"key {number} answers")
        result = await examination.try_key(other.key)
        keys_work &= result.grade is Grade.YES
        write(_cell(result), True)
    if not examination.answers:
        return Diagnosis(target, None)
    window = examination.profile.context_window
    begin("context window")
    write(f"{window:,}" if window else "unsure: neither the profile nor the provider's list gives it", True)
    return Diagnosis(target, examination.profile, keys_work)


def _row(results: Mapping[str, ProbeResult]) -> str:
    if len(results) == 1:
        return _cell(*results.values())
    groups: dict[str, list[str]] = {}
    for label, result in results.items():
        heading = "ignored" if result.grade is Grade.WRONG else result.grade.value
        remark = f" ({result.remark})" if result.grade is Grade.YES and result.remark else ""
        groups.setdefault(heading, []).append(label + remark)
    return "; ".join(f"{heading}: {', '.join(labels)}" for heading, labels in groups.items())


def _cell(result: ProbeResult) -> str:
    remark = " ".join(result.remark.split())[:_LONGEST_REMARK]
    return f"{result.grade}: {remark}" if remark else result.grade.value
