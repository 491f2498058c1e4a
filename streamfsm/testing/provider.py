"""A fake provider that answers as slowly and as badly as it is asked to."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from streamfsm.core.failure import INVALID_REQUEST, SERVER_ERROR, Failure
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import WIRES, find_route
from streamfsm.testing.answers import JSON, Playable, Replay, Script, Served, error_response, replays
from streamfsm.testing.listener import Pace, listening
from streamfsm.testing.metadata import read_metadata
from streamfsm.testing.recordings import read_recording, series
from streamfsm.testing.strict import Rejected, check_request

_BYTES_PER_TOKEN = 4
_MODEL = {"id": "replay", "object": "model", "created": 0, "owned_by": "upstream"}
_MODEL |= {"type": "model", "display_name": "replay", "created_at": "1970-01-01T00:00:00Z"}
# One list that the clients of every dialect can read.
_MODELS = {
    "object": "list",
    "data": [_MODEL],
    "has_more": False,
    "models": [{"name": "models/replay", "supportedGenerationMethods": ["generateContent", "countTokens"]}],
}


class Received(NamedTuple):
    """A request for an answer."""

    path: str  # with its query
    headers: dict[str, str]  # by their names in lower case
    content: bytes
    body: Any  # the content as JSON, or None if it is none
    dialect: str
    stream: bool
    model: str
    refusal: str | None = None  # why a strict provider answered 400


Answerer = Playable | Callable[[Received], Playable]


class FakeProvider:
    """Gives each POST the next answer, and starts again after the last. It serves inside a `with` block.

    An answer is a Script, a Replay, or a function from the request to either. With `strict`, a request that
    breaks `check_request` gets a 400 and uses up no answer. `pace` is the seconds before each event,
    or "recorded".
    """

    def __init__(
        self,
        *answers: Answerer,
        dialect: str | None = None,
        strict: bool = False,
        allow: Collection[str] = (),
        pace: Pace = 0,
        host: str = "127.0.0.1",
        port: int = 0,
        keeps_requests: bool = True,
    ) -> None:
        self.answer_with(*answers or [Script("Hello from the fake provider.")])
        first = getattr(answers[0], "dialect", None) if answers else None
        self.dialect = find_dialect(dialect or first or "chat").name  # also of a path that names none
        self.strict, self.allow = strict, allow
        self.host, self.port = host, port
        self.requests: list[Received] = []
        self._pace, self._keeps_requests = pace, keeps_requests
        self._numbers = count(1)
        self._mistake: Exception | None = None
        self._running = ExitStack()

    def answer_with(self, *answers: Answerer) -> None:
        """Use these from the next request on."""
        if not answers or not all(isinstance(each, Playable) or callable(each) for each in answers):
            raise TypeError("give one or more answers: a Script, a Replay, or a function that returns either")
        self._answers = cycle(answers)

    @property
    def url(self) -> str:
        """The base URL, with the dialect's version."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}{WIRES[self.dialect].base}"

    def __enter__(self) -> Self:
        self.port = self._running.enter_context(listening(self._respond, self.host, self.port, self._pace))
        return self

    def __exit__(self, *_: object) -> None:
        """Raises what an answer raised, since its HTTP 500 could pass for the failure under test."""
        self._running.close()
        mistake, self._mistake = self._mistake, None
        if mistake:
            raise mistake

    async def _respond(self, method: str, target: str, headers: dict[str, str], content: bytes) -> Served:
        route = find_route(unquote(target.partition("?")[0]))
        dialect = route.dialect if route else self.dialect
        if method != "POST" or (route and route.counts_tokens):
            tokens = len(content) // _BYTES_PER_TOKEN
            told = {"input_tokens": tokens, "totalTokens": tokens} if method == "POST" else _MODELS
            return Served(200, {"content-type": JSON}, json.dumps(told).encode(), dialect)
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        asked = body if isinstance(body, dict) else {"stream": True}  # no API client: give it the events
        stream = route.stream if route and route.stream is not None else bool(asked.get("stream"))
        model = str((route and route.model) or asked.get("model") or "fake")
        request = Received(
            target, headers, content, body, dialect, stream, model, self._refusal(body, dialect)
        )
        if self._keeps_requests:
            self.requests.append(request)
        if request.refusal:
            return error_response(dialect, Failure(INVALID_REQUEST, request.refusal, 400))
        answer, number = next(self._answers), next(self._numbers)
        try:
            if not isinstance(answer, Playable):
                answer = await asyncio.to_thread(answer, request)
            return answer.serve(dialect, stream, model, number)
        except Exception as mistake:
            self._mistake = self._mistake or mistake
            return error_response(dialect, Failure(SERVER_ERROR, f"The fake provider failed: {mistake}", 500))

    def _refusal(self, body: Any, dialect: str) -> str | None:
        try:
            if self.strict:
                check_request(body, dialect, allow=self.allow)
        except Rejected as rejected:
            return str(rejected)
        return None


@contextmanager
def replay(
    *files: str | PathLike[str],
    pace: Pace = 0,
    cut: int | None = None,
    reset: int | None = None,
    stall: int | None = None,
) -> Iterator[str]:
    """Serve recordings on a free loopback port, one a request in turn, and give the base URL.

    A folder, given alone, answers each request with its own recording, and an unknown one with a 400.
    `pace` is the seconds before each event, or "recorded". After that many bytes, `cut` ends the body
    cleanly, `reset` resets the connection, and `stall` goes silent.
    """

    def broken(answer: Replay) -> Replay:
        for method, size in ((Replay.cut, cut), (Replay.reset, reset), (Replay.stall, stall)):
            answer = answer if size is None else method(answer, bytes=size)
        return answer

    if not files:
        raise ValueError("there is no recording to replay")
    answers: list[Answerer]
    if len(files) == 1 and Path(files[0]).is_dir():
        from streamfsm.testing.folder import RecordedAnswers

        answers = [RecordedAnswers(files[0], broken)]
    else:
        attempts = [series(file, unless=files) for file in files]
        paths = [(path, len(each) > 1) for each in attempts for path in each]
        read = replays([read_recording([path.read_bytes()], in_series=is_one) for path, is_one in paths])
        answers = [
            broken(a.timed(read_metadata(path).times)) for a, (path, _) in zip(read, paths, strict=True)
        ]
    with FakeProvider(*answers, pace=pace, keeps_requests=False) as provider:
        yield provider.url
