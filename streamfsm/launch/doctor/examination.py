"""Put the probes to one model, carrying what each teaches into the next."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from streamfsm.adapters.replies import Refused
from streamfsm.core.failure import UNUSABLE_CALL
from streamfsm.exchange import RequestError, convert_request
from streamfsm.launch.doctor.probes import ANSWER, TOPICS
from streamfsm.launch.doctor.terms import Grade, Heard, Json, Mark, Mend, Probe, Topic
from streamfsm.machine.answer import Outcome
from streamfsm.recovery import Outgoing, Recovery, Target
from streamfsm.request.profile import Profile
from streamfsm.server.queries import Fetched

Send = Callable[[Outgoing], Awaitable[Fetched]]

_SHORT_CAP = 128  # for a model that does not think first, and may ramble
_LEAST_CAP = 16  # OpenAI refuses less
_REFUSALS = (400, 422)
_VAGUE_STATUSES = (404, 500, 501)  # some servers refuse with these, and all fail with them


def request_counts(dialect: str) -> tuple[int, int]:
    """For one model: if every probe passes at once, and if every mend has to be tried."""
    probes = [probe for topic in TOPICS for probe in _probes(topic, dialect)]
    usual = sum(probe.resends for probe in probes)
    return usual, usual + sum(mend.resends for probe in probes for mend in _mends(probe, dialect))


class Examination:
    def __init__(self, target: Target, send: Send, **options: Any) -> None:
        """The options are the translator's."""
        self.profile = target.profile
        self._target = target
        self._send = send
        self._options: Json = options
        self._marks: dict[str, Mark] = {}
        self._heard: dict[str, Heard] = {}
        self._answers: dict[tuple[str, bytes], Fetched | Refused] = {}

    @property
    def answers(self) -> bool:
        return self._marks[ANSWER].grade is Grade.YES

    def topics(self) -> Iterator[Topic]:
        """Those that still make sense after the ones before, which the caller has by then `examined`."""
        for topic in TOPICS:
            if topic.needs is None or topic.needs(self.profile, self._marks):
                yield topic
            if not self.answers:
                return

    async def examined(self, topic: Topic) -> dict[str, Mark]:
        marks = {probe.label: await self._probe(probe) for probe in _probes(topic, self._target.dialect)}
        self._marks |= marks
        if topic.settle:
            self.profile = self._with(topic.settle(self.profile, marks))
        return marks

    async def try_key(self, key: str | None) -> Mark:
        other = Examination(self._target.using(key, self.profile), self._send, **self._options)
        return await other._probe(TOPICS[0].probes[0]._replace(mends=()))

    async def _probe(self, probe: Probe) -> Mark:
        request = probe.request(self._heard) if callable(probe.request) else probe.request
        if probe.resends and probe.label != ANSWER and not self._heard[ANSWER].thinks:
            request = request | {"max_output_tokens": _SHORT_CAP if probe.judge else _LEAST_CAP}
        assumed = probe.assume(self.profile) if callable(probe.assume) else probe.assume
        heard = self._heard[probe.label] = await self._hear(request, assumed, probe.continuing)
        mark = _graded(probe, heard)
        for mend in _mends(probe, self._target.dialect):
            if mark.grade in mend.after:
                change = mend.change(self.profile, heard) if callable(mend.change) else mend.change
                again = await self._hear(request, assumed | change, probe.continuing)
                if (mended := _graded(probe, again)).grade is Grade.YES:
                    self.profile, self._heard[probe.label] = self._with(change), again
                    return Mark(Grade.YES, "; ".join(filter(None, (mend.remark, mended.remark))))
        return mark

    async def _hear(self, request: Json, fields: Json, continuing: str) -> Heard:
        target = self._target.using(self._target.key, self._with(fields))
        convert = partial(convert_request, continuing=continuing)
        attempt = Recovery(request, [target], attempts=1, convert=convert, **self._options)
        try:
            outgoing = attempt.next_request()
        except RequestError as error:
            return Heard(Outcome("failed", None, None, f"It can't be asked: {error}", 0))
        assert outgoing
        answer = await self._answer(outgoing)
        if isinstance(answer, Refused):
            frames = attempt.close(answer.failure)
        else:
            attempt.begin(answer.status, answer.headers)
            # By the line, since deltas that arrive together may be joined.
            frames = b"".join(map(attempt.feed, answer.body.splitlines(keepends=True))) + attempt.close()
        assert attempt.outcome
        output = attempt.translator.response().get("output") if attempt.translator else None
        return Heard(attempt.outcome, tuple(output or ()), tuple(_deltas(frames)), tuple(attempt.notes))

    async def _answer(self, outgoing: Outgoing) -> Fetched | Refused:
        """The same request is never sent twice."""
        asked = outgoing.url, outgoing.content
        if asked not in self._answers:
            try:
                self._answers[asked] = await self._send(outgoing)
            except Refused as error:
                self._answers[asked] = error
        return self._answers[asked]

    def _with(self, fields: Json) -> Profile:
        return self.profile.updated(fields).for_model(self._target.model or "")


def _probes(topic: Topic, dialect: str) -> list[Probe]:
    return [probe for probe in topic.probes if dialect in probe.dialects]


def _mends(probe: Probe, dialect: str) -> list[Mend]:
    return [mend for mend in probe.mends if dialect == "chat" or not mend.only_chat]


def _graded(probe: Probe, heard: Heard) -> Mark:
    outcome = heard.outcome
    if outcome.status != "failed":
        return probe.judge(heard) if probe.judge else Mark(Grade.YES)
    if outcome.reason == UNUSABLE_CALL:  # The request was taken, and the gate found its calls wrong.
        return Mark(Grade.WRONG, outcome.message) if probe.judge else Mark(Grade.YES)
    is_on_topic = probe.topic_words and re.search(probe.topic_words, outcome.message, re.IGNORECASE)
    refused = outcome.http_status in _REFUSALS or (outcome.http_status in _VAGUE_STATUSES and is_on_topic)
    status = f"HTTP {outcome.http_status}: " if outcome.http_status else ""
    return Mark(Grade.REFUSED if refused else Grade.UNSURE, status + outcome.message)


def _deltas(frames: bytes) -> Iterable[str]:
    events = (msgspec.json.decode(line[5:]) for line in frames.splitlines() if line.startswith(b"data: {"))
    return (event["delta"] for event in events if event["type"] == "response.output_text.delta")
