"""A folder of recordings as a provider that answers each request with its own."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import cycle
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from streamfsm.core.text import quoted
from streamfsm.testing.answers import Playable, Replay, Script
from streamfsm.testing.meaning import difference
from streamfsm.testing.metadata import read_metadata
from streamfsm.testing.playback import REQUEST, UPSTREAM_REQUEST, Playback
from streamfsm.testing.recordings import RecordingError, recordings_in

# These say whom an answer is booked to or what comes with it, and not what is asked.
_IGNORED = ("stream_options", "user", "metadata", "prompt_cache_key", "safety_identifier")
_MOST_DIFFERENCES = 3
_STREAMS = {"stream": True}
_ABSENT = object()

Leaves = dict[str, Any]  # The scalars of a request, by their paths.


class _Recorded(NamedTuple):
    """One request, and its answers in the order in which they were recorded."""

    name: str
    leaves: Leaves
    answers: Iterator[Playable]


class RecordedAnswers:
    """The answers in a folder that `serve --record` or `import` has filled, by their requests.

    A request may be the one that the provider got, or the one that the proxy's client sent. Any other gets a
    400 that says how it differs from the nearest. `change` is applied to each answer, as to break it.
    """

    def __init__(
        self, folder: str | PathLike[str], change: Callable[[Replay], Replay] = lambda it: it
    ) -> None:
        found: dict[tuple[str, str], list[tuple[str, Leaves, Playable]]] = defaultdict(list)
        for path in recordings_in(Path(folder), with_later_attempts=True):
            try:
                for dialect, leaves, answer in _answers(path):
                    answer = change(answer) if isinstance(answer, Replay) else answer
                    found[dialect, _key(leaves)].append((path.name, leaves, answer))
            except ValueError as error:
                raise RecordingError(f"{path}: {error}") from None
        if not found:
            raise RecordingError(f"{folder} has no NAME.sse with its NAME{REQUEST} beside it")
        self._recorded = {
            key: _Recorded(*each[0][:2], cycle([answer for *_, answer in each]))
            for key, each in found.items()
        }
        self.dialect = next(iter(found))[0]

    def __call__(self, request: Any) -> Playable:
        """`request` is the fake provider's `Received`."""
        leaves = _leaves_of(request.body, request.model) | (_STREAMS if request.stream else {})
        # A recorded stream can be given as one answer, but not the reverse.
        for candidate in (
            each | more for more in ({}, _STREAMS) for each in (leaves, _without_model(leaves))
        ):
            if recorded := self._recorded.get((request.dialect, _key(candidate))):
                return next(recorded.answers)
        alike = [each for (dialect, _), each in self._recorded.items() if dialect == request.dialect]
        if not alike:
            return Script.error(400, f"No recording is of a {request.dialect} request.")
        nearest = min(alike, key=lambda each: _distance(leaves, each.leaves))
        paths = _differences(leaves, nearest.leaves)
        said = [_described(p, leaves.get(p, _ABSENT), nearest.leaves.get(p, _ABSENT)) for p in paths]
        more = len(said) - _MOST_DIFFERENCES
        differences = "; ".join(said[:_MOST_DIFFERENCES] + [f"and {more} more"] * (more > 0))
        return Script.error(
            400, f"No recording has this request. The nearest is {nearest.name}: {differences}."
        )


def _answers(path: Path) -> Iterator[tuple[str, Leaves, Playable]]:
    """The dialect and the request of each side that was saved with a recording, and what that side got."""
    metadata = read_metadata(path)
    answer = Replay.read(path, metadata.upstream, in_series=True)
    sent, asked = (
        _read_request(path.with_suffix(end), metadata.model) for end in (UPSTREAM_REQUEST, REQUEST)
    )
    # Gemini says in the URL whether to stream, which was not saved.
    streams = _STREAMS if answer.dialect == "gemini" and answer.serve("gemini").is_stream else {}
    if sent is not None:
        yield answer.dialect, sent | streams, answer
    # A recording from before there was metadata has its client's dialect in its name.
    named = (name for name in ("responses", "anthropic", "gemini", "chat") if f"-{name}-" in path.name)
    client: Any = metadata.client or (next(named, None) if sent else None) or answer.dialect
    if asked is None or (client == answer.dialect and asked == sent):
        return
    if sent is None:
        yield client, asked | streams, answer
        return
    with path.open("rb") as file:
        playback = Playback(file, metadata.upstream, client, path.with_suffix(REQUEST).read_bytes())
        frames, recovery = b"".join(playback.frames()), playback.recovery
    if client == "gemini":  # Nor was the name by which that client asked for the model.
        asked = _without_model(asked) | _STREAMS
    if recovery.translator is None and (failure := recovery.failure):
        yield client, asked, Script.error(failure.status, failure.message)
    else:
        yield client, asked, Replay(frames, client)


def _without_model(leaves: Leaves) -> Leaves:
    return {path: value for path, value in leaves.items() if path != "model"}


def _read_request(path: Path, model: str) -> Leaves | None:
    if not path.is_file():
        return None
    try:
        return _leaves_of(json.loads(path.read_bytes()), model)
    except (ValueError, RecursionError) as error:
        raise RecordingError(f"{path.name} is not JSON: {error}") from None


def _leaves_of(body: Any, model: str) -> Leaves:
    fields = body if isinstance(body, dict) else {"body": body}
    leaves: Leaves = {"model": model} if model else {}
    unseen = [(name, value) for name, value in reversed(fields.items()) if name not in _IGNORED]
    while unseen:
        path, value = unseen.pop()
        if value and isinstance(value, dict):
            unseen += [(f"{path}.{name}", inner) for name, inner in reversed(value.items())]
        elif value and isinstance(value, list):
            unseen += reversed([(f"{path}[{index}]", inner) for index, inner in enumerate(value)])
        elif value is not None and (path, value) != ("stream", False):
            leaves[path] = int(value) if isinstance(value, float) and value.is_integer() else value
    return leaves


def _key(leaves: Leaves) -> str:
    return json.dumps(leaves, sort_keys=True)


def _differences(new: Leaves, old: Leaves) -> list[str]:
    return [path for path in new | old if repr(new.get(path)) != repr(old.get(path))]


def _distance(new: Leaves, old: Leaves) -> tuple[int, int]:
    """Fewer fields that differ are nearer, and then fewer words."""
    paths = _differences(new, old)
    words = (set(str(new.get(path)).split()) ^ set(str(old.get(path)).split()) for path in paths)
    return len(paths), sum(map(len, words))


def _described(path: str, new: Any, old: Any) -> str:
    if isinstance(new, str) and isinstance(old, str):
        now, before = difference(new, old)
    else:
        now, before = ("absent" if value is _ABSENT else quoted(value) for value in (new, old))
    return f"{path[:200]} is {now}, and was {before}"
