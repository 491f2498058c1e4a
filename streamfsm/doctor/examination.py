"""Put the probes to one model, carrying what each teaches into the next."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from streamfsm.core.failure import UNUSABLE_CALL, ApiError
from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Grade, Probe, ProbeGroup, ProbeResponse, ProbeResult, Workaround
from streamfsm.doctor.probes import ANSWER, GROUPS
from streamfsm.exchange import RequestError, convert_request
from streamfsm.machine.outcome import Outcome
from streamfsm.profiles import Profile
from streamfsm.recovery import Outgoing, Recovery, Target
from streamfsm.server.http_client.request import Response
from streamfsm.wire.events import parse_events

Send = Callable[[Outgoing], Awaitable[Response]]

_SHORT_CAP = 128  # for a model that does not think first, and may ramble
_LEAST_CAP = 16  # OpenAI refuses less
_REFUSALS = (400, 422)
_VAGUE_STATUSES = (404, 500, 501)  # some servers refuse with these, and all fail with them


def request_counts(dialect: str) -> tuple[int, int]:
    """For one model: if every probe passes at once, and if every mend has to be tried."""
    probes = [probe for group in GROUPS for probe in _probes(group, dialect)]
    usual = sum(probe.resends for probe in probes)
    return usual, usual + sum(workaround.resends for probe in probes for workaround in _mends(probe, dialect))


class Examination:
    """The probing of one model, and the profile that it has led to so far."""

    def __init__(self, target: Target, send: Send, **options: Any) -> None:
        """The options are the translator's."""
        self.profile = target.profile
        self._target = target
        self._send = send
        self._options: Json = options
        self._marks: dict[str, ProbeResult] = {}
        self._heard: dict[str, ProbeResponse] = {}
        self._answers: dict[tuple[str, bytes], Response | ApiError] = {}

    @property
    def answers(self) -> bool:
        return self._marks[ANSWER].grade is Grade.YES

    @property
    def refuses_key(self) -> bool:
        return self._heard[ANSWER].outcome.http_status in (401, 402, 403)

    def groups(self) -> Iterator[ProbeGroup]:
        """Those that still make sense after the ones before, which the caller has by then `examined`."""
        for group in GROUPS:
            if group.needs is None or group.needs(self.profile, self._marks):
                yield group
            if not self.answers:
                return

    async def examined(self, group: ProbeGroup) -> dict[str, ProbeResult]:
        results = {probe.label: await self._probe(probe) for probe in _probes(group, self._target.dialect)}
        self._marks |= results
        if group.profile_fields:
            self.profile = self._with(group.profile_fields(self.profile, results))
        return results

    async def try_key(self, key: str | None) -> ProbeResult:
        other = Examination(self._target.using(key, self.profile), self._send, **self._options)
        return await other._probe(GROUPS[0].probes[0]._replace(workarounds=()))

    async def _probe(self, probe: Probe) -> ProbeResult:
        request = probe.request(self._heard) if callable(probe.request) else probe.request
        if probe.resends and probe.label != ANSWER and not self._heard[ANSWER].thinks:
            request = request | {"max_output_tokens": _SHORT_CAP if probe.judge else _LEAST_CAP}
        assumed = probe.assume(self.profile) if callable(probe.assume) else probe.assume
        response = self._heard[probe.label] = await self._hear(request, assumed, probe.continuing)
        result = _graded(probe, response)
        if probe.label == ANSWER and self.refuses_key:  # No workaround helps that.
            return ProbeResult(Grade.REFUSED, result.remark)
        for workaround in _mends(probe, self._target.dialect):
            if result.grade in workaround.after:
                change = (
                    workaround.change(self.profile, response)
                    if callable(workaround.change)
                    else workaround.change
                )
                again = await self._hear(request, assumed | change, probe.continuing)
                if (mended := _graded(probe, again)).grade is Grade.YES:
                    self.profile, self._heard[probe.label] = self._with(change), again
                    return ProbeResult(Grade.YES, "; ".join(filter(None, (workaround.remark, mended.remark))))
        return result

    async def _hear(self, request: Json, fields: Json, continuing: str) -> ProbeResponse:
        target = self._target.using(self._target.key, self._with(fields))
        convert = partial(convert_request, continuing=continuing)
        attempt = Recovery(request, [target], attempts=1, convert=convert, **self._options)
        try:
            outgoing = attempt.next_request()
        except RequestError as error:
            return ProbeResponse(Outcome("failed", None, None, f"It can't be asked: {error}", 0))
        assert outgoing
        answer = await self._answer(outgoing)
        if isinstance(answer, ApiError):
            frames = attempt.close(answer.failure)
        else:
            attempt.begin(answer.status, answer.headers)
            # By the line, since deltas that arrive together may be joined.
            frames = b"".join(map(attempt.feed, answer.body.splitlines(keepends=True))) + attempt.close()
        assert attempt.outcome
        output = attempt.translator.response().get("output") if attempt.translator else None
        return ProbeResponse(
            attempt.outcome, tuple(output or ()), tuple(_deltas(frames)), tuple(attempt.notes)
        )

    async def _answer(self, outgoing: Outgoing) -> Response | ApiError:
        """The same request is never sent twice."""
        asked = outgoing.url, outgoing.content
        if asked not in self._answers:
            try:
                self._answers[asked] = await self._send(outgoing)
            except ApiError as error:
                self._answers[asked] = error
        return self._answers[asked]

    def _with(self, fields: Json) -> Profile:
        return self.profile.updated(fields).for_model(self._target.model or "")


def _probes(group: ProbeGroup, dialect: str) -> list[Probe]:
    return [probe for probe in group.probes if dialect in probe.dialects]


def _mends(probe: Probe, dialect: str) -> list[Workaround]:
    return [workaround for workaround in probe.workarounds if dialect == "chat" or not workaround.only_chat]


def _graded(probe: Probe, response: ProbeResponse) -> ProbeResult:
    outcome = response.outcome
    if outcome.status != "failed":
        return probe.judge(response) if probe.judge else ProbeResult(Grade.YES)
    if outcome.reason == UNUSABLE_CALL:  # The request was taken, and the gate found its calls wrong.
        return ProbeResult(Grade.WRONG, outcome.message) if probe.judge else ProbeResult(Grade.YES)
    is_on_topic = probe.topic_words and re.search(probe.topic_words, outcome.message, re.IGNORECASE)
    refused = outcome.http_status in _REFUSALS or (outcome.http_status in _VAGUE_STATUSES and is_on_topic)
    status = f"HTTP {outcome.http_status}: " if outcome.http_status else ""
    return ProbeResult(Grade.REFUSED if refused else Grade.UNSURE, status + outcome.message)


def _deltas(frames: bytes) -> Iterable[str]:
    return (data["delta"] for kind, data in parse_events(frames) if kind == "response.output_text.delta")
