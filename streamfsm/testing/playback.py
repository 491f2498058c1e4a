"""A recording, with any further attempts, played through a `Recovery` as the proxy did live."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from math import inf
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from streamfsm.adapters import translate
from streamfsm.core.context import Context
from streamfsm.core.failure import Failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.names import DialectName
from streamfsm.exchange import Exchange, convert_request
from streamfsm.profiles import Profile
from streamfsm.recovery import Outgoing, Recovery, Target
from streamfsm.testing.metadata import Metadata, read_metadata, recorded_profile
from streamfsm.testing.recordings import Recording, read_file, series

REQUEST, UPSTREAM_REQUEST = ".request.json", ".upstream.json"

_STREAM_OPTIONS = ("truncation", "calls", "starts_in_think")
_ANY_REQUEST = {"messages": [{"role": "user", "content": "."}]}


class _RecordedExchange(Exchange):
    """A request whose answer has been recorded, and so needs no body."""

    def cure(self, failure: Failure) -> Profile | None:
        """If a recording follows a refusal, the request was mended, or else sent without its prefill."""
        return None if self.continuation == "prefill" else self.profile


class Playback:
    """One request's recorded attempts, as its client gets them. What is left as None is as it was recorded.

    `upstream` is for a file that does not show its dialect. It raises `RecordingError` for a file that can't
    be read, and `RequestError` for such a `request`. Further options are those of `Translator`.
    """

    def __init__(
        self,
        file: BinaryIO,
        upstream: DialectName | None = None,
        client: DialectName | None = None,
        request: bytes | None = None,
        profile: Profile | None = None,
        limits: Limits = DEFAULT_LIMITS,
        **options: Any,
    ) -> None:
        path = Path(str(getattr(file, "name", "")))
        self.paths = series(path) if path.is_file() else [path]
        self.metadata = metadata = read_metadata(path)
        self._client: DialectName = client or metadata.client or "responses"
        if request is None and self._client == metadata.client and path.with_suffix(REQUEST).is_file():
            request = path.with_suffix(REQUEST).read_bytes()
        self._request, self._profile, self._limits = request, profile, limits
        self._files = ExitStack()
        self._recording = first = self._read(file)
        # What the file is taken for unless it shows otherwise, and what it is read as.
        self.expected: DialectName = upstream or metadata.upstream or (profile.dialect if profile else "chat")
        self.upstream: DialectName = first.dialect or self.expected
        recorded = {name: metadata.options[name] for name in _STREAM_OPTIONS if name in metadata.options}
        options = recorded | {name: value for name, value in options.items() if value is not None}
        # Each attempt has a target of its own, so that none waits for a backoff.
        targets = [Target(f"http://attempt-{number}") for number in range(len(self.paths))]
        self.recovery = Recovery(
            b"", targets, self._client, attempts=len(targets), deadline=inf, convert=self._exchange, **options
        )

    def frames(self, announce: Callable[[str], object] = str) -> Iterator[bytes]:
        """In a series, `announce` is told of each attempt before its frames."""

        def post(outgoing: Outgoing) -> Recording:
            if len(self.paths) > 1:
                tried = self.recovery.tried
                after = f", after {tried[-1].outcome.reason or 'an empty answer'}" if tried else ""
                announce(f"attempt {outgoing.number}: {self.paths[len(tried)].name}{after}")
            return self._recording

        with self._files:
            yield from translate(post, self.recovery)

    def _exchange(self, body: bytes, continuing: str = "", **_: Any) -> Exchange:
        """This stands in for `convert_request`, and opens the recording of the next attempt."""
        path, metadata = self.paths[number := len(self.recovery.tried)], self.metadata
        if number:
            self._recording = self._read(self._files.enter_context(path.open("rb")))
            metadata = read_metadata(path)
        dialect = self._recording.dialect or metadata.upstream or self.upstream
        return _RecordedExchange(
            client=self._client,
            upstream=dialect,
            body={},
            path="",
            model="",
            stream=True,
            notes=[],
            context=self._context(dialect, metadata),
            profile=Profile().updated({"prefill": {}}),
            continuation="prefill" if self._had_prefill(path, continuing) else "",
            _limits=self._limits,
            _own_answer=None,
            _has_images=False,
            _stop_sequences=(),
        )

    def _had_prefill(self, path: Path, text: str) -> bool:
        """Whether the request that was saved beside this attempt holds the text once more than the first."""
        if not text.strip():
            return False
        first, later = (each.with_suffix(UPSTREAM_REQUEST) for each in (self.paths[0], path))
        if not (first.is_file() and later.is_file()):
            return False
        quoted = json.dumps(text.strip(), ensure_ascii=False)[1:-1].encode()
        return later.read_bytes().count(quoted) > first.read_bytes().count(quoted)

    def _read(self, file: BinaryIO) -> Recording:
        return read_file(file, self._limits.max_event_bytes, in_series=len(self.paths) > 1)

    def _context(self, upstream: DialectName, metadata: Metadata) -> Context:
        profile = self._profile or recorded_profile(metadata)
        if self._request is not None:
            context = convert_request(
                self._request,
                self._client,
                upstream,
                profile,
                # A Gemini request names its model only in the URL, which a saved body does not have.
                metadata.model or ("unknown" if self._client == "gemini" else None),
                issuer=metadata.issuer,
                reset_tool_choice=bool(metadata.options.get("reset_tool_choice")),
            ).context
            return replace(context, max_tokens=metadata.max_tokens or context.max_tokens)
        if self._profile is None and not metadata.profile:
            return Context(max_tokens=metadata.max_tokens)
        context = convert_request(
            _ANY_REQUEST, "chat", upstream, profile, metadata.model or "unknown"
        ).context
        return replace(
            context, model="", echo={}, used_call_ids=None, prompt_tokens=0, max_tokens=metadata.max_tokens
        )
