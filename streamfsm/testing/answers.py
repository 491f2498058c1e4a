"""What the fake provider can answer with, and how an answer can break."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from streamfsm.core.failure import SERVER_ERROR, Failure
from streamfsm.core.upstream_errors import read_error
from streamfsm.dialects import DIALECTS, find_dialect
from streamfsm.testing.metadata import read_metadata
from streamfsm.testing.points import POINTS, after_events, named_point
from streamfsm.testing.recordings import Recording, read_recording
from streamfsm.testing.rendering import FINISHES, RENDERERS, Utterance, deltas, sse
from streamfsm.translator import Translator

BreakKind = Literal["cut", "drop", "reset", "stall", "fail"]

SSE, JSON = "text/event-stream", "application/json"
_TRANSPORT_HEADERS = {"connection", "content-encoding", "content-length", "content-type", "transfer-encoding"}
_MID_STREAM = Failure(SERVER_ERROR, "The model server stopped.", 500)


class Served(NamedTuple):
    """One HTTP response."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    dialect: str
    then: BreakKind | None = None
    times: Sequence[float] = ()  # The seconds from the request to each event, if they were recorded.

    @property
    def is_stream(self) -> bool:
        return self.status == 200 and self.headers["content-type"] == SSE


class Breakage(NamedTuple):
    """How and where the fake provider breaks an answer."""

    kind: BreakKind
    point: str | None
    events: int | None
    size: int | None

    def applied(self, served: Served) -> Served:
        body = served.body
        if self.size is not None:
            if (offset := self.size) > len(body):
                raise ValueError(f"cannot break after {offset} bytes: the answer has only {len(body)}")
        elif not served.is_stream:
            offset = len(body) // 2
        elif self.events is not None:
            offset = after_events(body, self.events)
        else:
            offset = named_point(body, served.dialect, str(self.point))
        if self.kind != "fail":
            return served._replace(body=body[:offset], then=self.kind)
        if not served.is_stream:
            return error_response(served.dialect, _MID_STREAM)
        whole_events, gap, _ = body[:offset].rpartition(b"\n\n")
        return served._replace(body=whole_events + gap + _error_event(served.dialect, whole_events + gap))


def error_response(dialect: str, failure: Failure, headers: Mapping[str, str] | None = None) -> Served:
    body = json.dumps(DIALECTS[dialect].error_body(failure)).encode()
    return Served(failure.status, {**(headers or {}), "content-type": JSON}, body, dialect)


def _error_event(dialect: str, before: bytes) -> bytes:
    payload = DIALECTS[dialect].error_body(_MID_STREAM)
    if dialect == "responses":  # the one dialect whose error event is not its error body
        payload = payload["error"] | {"type": "error", "sequence_number": before.count(b"\n\n")}
    return sse(payload, payload.get("type"))


class Playable(ABC):
    """An answer. Each way to break it takes a named point, `events=N` or `bytes=N`, and returns a copy."""

    dialect: str | None = None  # None if it takes that of each request
    _breakage: Breakage | None = None

    def cut(self, at: str | None = None, *, events: int | None = None, bytes: int | None = None) -> Self:
        """End the HTTP body cleanly there."""
        return self._broken(Breakage("cut", at, events, bytes))

    def drop(self, at: str | None = None, *, events: int | None = None, bytes: int | None = None) -> Self:
        """Close the connection there, with the HTTP body unfinished."""
        return self._broken(Breakage("drop", at, events, bytes))

    def reset(self, at: str | None = None, *, events: int | None = None, bytes: int | None = None) -> Self:
        """Reset the TCP connection there."""
        return self._broken(Breakage("reset", at, events, bytes))

    def stall(self, at: str | None = None, *, events: int | None = None, bytes: int | None = None) -> Self:
        """Go silent there, until the client leaves."""
        return self._broken(Breakage("stall", at, events, bytes))

    def fail(self, at: str | None = None, *, events: int | None = None, bytes: int | None = None) -> Self:
        """Send the dialect's error event there, and end."""
        return self._broken(Breakage("fail", at, events, bytes))

    def serve(self, dialect: str, stream: bool = True, model: str = "fake", number: int = 1) -> Served:
        """The response to the `number`th request. Raises ValueError if it lacks the place to break at."""
        served = self._whole(self.dialect or dialect, stream, model, number)
        return self._breakage.applied(served) if self._breakage else served

    @abstractmethod
    def _whole(self, dialect: str, stream: bool, model: str, number: int) -> Served: ...

    def _broken(self, breakage: Breakage) -> Self:
        given = [place for place in breakage[1:] if place is not None]
        if len(given) != 1 or self._breakage:
            raise ValueError("an answer breaks at one place: a named point, `events=N` or `bytes=N`")
        if breakage.point not in (None, *POINTS):
            raise ValueError(f"unknown point {breakage.point!r}: choose from {', '.join(POINTS)}")
        if isinstance(given[0], int) and given[0] < 0:
            raise ValueError("a count of events or bytes cannot be negative")
        broken = copy.copy(self)
        broken._breakage = breakage
        if self.dialect or breakage.point:  # otherwise the count depends on the request
            broken.serve("chat")
        return broken


class Script(Playable):
    """An answer in the dialect that each request is in, streamed or whole as it asks.

    `text` and `reasoning` are strings, or lists of deltas. A call is (name, arguments): a dict, or any text.
    `finish` is "stop", "length" or "filter".
    """

    def __init__(
        self,
        text: str | Sequence[str] = "",
        *,
        calls: Sequence[tuple[str, Mapping[str, Any] | str | Sequence[str]]] = (),
        reasoning: str | Sequence[str] = "",
        finish: str = "stop",
        dialect: str | None = None,
    ) -> None:
        if finish not in FINISHES:
            raise ValueError(f"unknown finish {finish!r}: choose from {', '.join(FINISHES)}")
        self.dialect = dialect and find_dialect(dialect).name
        written = [
            (name, deltas(json.dumps(arguments) if isinstance(arguments, Mapping) else arguments))
            for name, arguments in calls
        ]
        self._said = Utterance("", "", deltas(reasoning), deltas(text), written, finish)
        self._error: tuple[Failure, dict[str, str]] | None = None

    @classmethod
    def error(cls, status: int, message: str = "", headers: Mapping[str, str] | None = None) -> Self:
        """An HTTP error, with a body in the request's dialect."""
        if not 400 <= status <= 599:
            raise ValueError(f"{status} is not the status of an error")
        script = cls()
        failure = read_error({"message": message}, status)._replace(status=status)
        script._error = failure, _sendable(headers or {})
        return script

    def _whole(self, dialect: str, stream: bool, model: str, number: int) -> Served:
        if self._error:
            return error_response(dialect, *self._error)
        events, whole = RENDERERS[dialect](self._said._replace(serial=str(number), model=model))
        body = b"".join(events) if stream else json.dumps(whole).encode()
        return Served(200, {"content-type": SSE if stream else JSON}, body, dialect)


class Replay(Playable):
    """A recording, or a stream's exact bytes. A request that does not stream gets it as one JSON answer."""

    dialect: str

    def __init__(self, source: bytes | Recording, dialect: str | None = None) -> None:
        recording = source if isinstance(source, Recording) else read_recording([source])
        self.dialect = find_dialect(dialect or recording.dialect or "chat").name
        is_whole = recording.whole or recording.status != 200
        kind = recording.headers.get("content-type", JSON) if is_whole else SSE
        body = b"".join(recording.body)
        if isinstance(source, bytes) and source.startswith((b"data:", b"event:", b":")):
            body = source
        headers = _sendable(recording.headers) | {"content-type": kind if kind.isprintable() else JSON}
        if is_whole and kind == SSE:  # mislabelled
            headers["content-type"] = JSON
        self._recorded = Served(recording.status, headers, body, self.dialect)

    @classmethod
    def read(cls, path: str | PathLike[str], dialect: str | None = None, *, in_series: bool = False) -> Self:
        """It raises `RecordingError`, a `ValueError`, for a file that is no recording."""
        metadata = read_metadata(Path(path))
        with open(path, "rb") as file:
            recording = read_recording(file, in_series=in_series)
            return cls(recording, dialect or recording.dialect or metadata.upstream).timed(metadata.times)

    def timed(self, times: Sequence[float]) -> Self:
        """The same, with the seconds from the request to each event, for the pace "recorded"."""
        other = copy.copy(self)
        other._recorded = self._recorded._replace(times=times)
        return other

    def translated(self, dialect: str) -> Self:
        """The same answer as streamfsm gives it to a client of `dialect`."""
        other = copy.copy(self)
        if find_dialect(dialect).name != self.dialect:
            other.dialect, other._recorded = dialect, self._as(dialect, self._recorded.is_stream)
        return other

    def _whole(self, dialect: str, stream: bool, model: str, number: int) -> Served:
        return self._recorded if stream or not self._recorded.is_stream else self._as(dialect, stream=False)

    def _as(self, dialect: str, stream: bool) -> Served:
        recorded = self._recorded
        if recorded.status != 200:
            return recorded
        translator = Translator(upstream=find_dialect(self.dialect).name, client=find_dialect(dialect).name)
        feed = translator.feed if recorded.is_stream else translator.feed_response
        frames = feed(recorded.body) + translator.close()
        if stream:
            return recorded._replace(body=frames, dialect=dialect)
        assert translator.outcome
        headers, body = {**recorded.headers, "content-type": JSON}, json.dumps(translator.response()).encode()
        return Served(translator.outcome.http_status, headers, body, dialect)


def replays(recordings: Sequence[Recording], dialect: str | None = None) -> list[Replay]:
    """One that shows no dialect, such as an HTTP error, takes `dialect` or else the first that is shown."""
    usual = dialect or next(filter(None, (each.dialect for each in recordings)), None)
    return [Replay(each, each.dialect or usual) for each in recordings]


def _sendable(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name.lower(): value
        for name, value in headers.items()
        if name.lower() not in _TRANSPORT_HEADERS
        and name.replace("-", "_").isidentifier()
        and (line := name + value).isascii()
        and line.isprintable()
    }
