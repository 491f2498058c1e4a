"""Timing the translation of a recording against a plain JSON pass, which cancels the machine's speed out."""

import json
from collections.abc import Sequence
from hashlib import sha256
from statistics import median

from msgspec import Struct

from streamfsm.core.jsontext import is_json
from streamfsm.core.names import DialectName
from streamfsm.testing.points import split_events
from streamfsm.testing.recordings import Recording, RecordingError
from streamfsm.testing.timing import least_time, usual_ratio
from streamfsm.translator import Translator

TOLERANCE = 0.25
_ROUNDS = 9
_SAMPLE_SECONDS = 0.002
_SAMPLES = 3
_RETRIALS = 3


class Figure(Struct):
    """What was measured of one recording."""

    ratio: float  # The translation's CPU time, over that of the JSON pass.
    microseconds: float  # For one translation, on this machine.
    events: int
    digest: str  # Of the recording, so that a figure is never compared with another stream's.


class Work:
    """One recording, to be translated event by event as a proxy does."""

    def __init__(self, recording: Recording, upstream: DialectName, client: DialectName) -> None:
        body = b"".join(recording.body)
        self._upstream: DialectName = recording.dialect or upstream
        self._client, self._is_whole = client, recording.whole
        self._events = [body] if recording.whole else split_events(body)
        payloads = self._events if recording.whole else (e.partition(b"data:")[2] for e in self._events)
        self._payloads = list(filter(is_json, payloads))
        if recording.status != 200 or not self._payloads:
            raise RecordingError("it holds no answer to time")
        self.digest = sha256(body).hexdigest()[:16]

    def translate(self) -> None:
        translator = Translator(self._upstream, self._client)
        feed = translator.feed_response if self._is_whole else translator.feed
        for event in self._events:
            feed(event)
        translator.close()

    def pass_json(self) -> None:
        """The least that a proxy does which looks at each event."""
        for payload in self._payloads:
            json.dumps(json.loads(payload)).encode()

    def time_once(self) -> tuple[float, float]:
        ours, plain = (
            least_time(work, _SAMPLE_SECONDS, _SAMPLES) for work in (self.translate, self.pass_json)
        )
        return ours, plain

    def figure(self, pairs: Sequence[tuple[float, float]]) -> Figure:
        microseconds = median(seconds for seconds, _ in pairs) * 1e6
        return Figure(round(usual_ratio(pairs), 4), round(microseconds, 1), len(self._events), self.digest)


def measure(works: dict[str, Work], rounds: int = _ROUNDS) -> dict[str, Figure]:
    """Each round visits every work, so that a busy moment spoils only one round of each."""
    taken = [{name: work.time_once() for name, work in works.items()} for _ in range(rounds)]
    return {name: work.figure([each[name] for each in taken]) for name, work in works.items()}


def measure_baseline(works: dict[str, Work]) -> dict[str, Figure]:
    """With more rounds, since every later run is judged by it."""
    return measure(works, _ROUNDS * _RETRIALS)


def slower(
    works: dict[str, Work], figures: dict[str, Figure], baseline: dict[str, Figure], tolerance: float
) -> list[str]:
    """The works that are too slow each time that they are measured again. `figures` gets their best."""
    suspects = list(figures)
    for retrials_left in range(_RETRIALS, -1, -1):
        suspects = [name for name in suspects if figures[name].ratio > baseline[name].ratio * (1 + tolerance)]
        if retrials_left:
            for name, figure in measure({name: works[name] for name in suspects}).items():
                figures[name] = min(figure, figures[name], key=lambda each: each.ratio)
    return suspects
