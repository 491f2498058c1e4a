"""A recording run through a translator: the options and the report of `translate` and `trace`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from math import inf
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, cast

import click

from streamfsm.adapters import translate
from streamfsm.cli.common import (
    EXIT_CODES,
    INPUT_FILE,
    Unreadable,
    client_option,
    file_argument,
    open_recording,
    report_notes,
)
from streamfsm.core.context import Context
from streamfsm.core.failure import Failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.exchange import Exchange, RequestError, convert_request
from streamfsm.profiles import Profile
from streamfsm.recovery import Outgoing, Recovery, Target
from streamfsm.testing.recordings import Recording, series

_LIMITS = ("max_event_bytes", "max_output_bytes", "max_calls", "max_depth")
_OPTIONS = [
    file_argument,
    click.option(
        "--upstream",
        type=click.Choice(DIALECTS),
        default="chat",
        show_default=True,
        help="The upstream's dialect.",
    ),
    client_option,
    click.option(
        "--request", type=INPUT_FILE, help="The client's request, so that calls get its tools' names."
    ),
    click.option(
        "--truncation",
        type=click.Choice(["incomplete", "failed"]),
        default="incomplete",
        show_default=True,
        help="How a cut stream that has output ends.",
    ),
    click.option(
        "--calls",
        type=click.Choice(["held", "streamed"]),
        default="held",
        show_default=True,
        help="Whether a call leaves only when its answer completes, or as it is written. A series holds.",
    ),
    click.option("--starts-in-think", is_flag=True, help="The prompt opened a <think> block."),
    *(
        click.option(
            "--" + name.replace("_", "-"),
            type=click.IntRange(min=1),
            default=getattr(DEFAULT_LIMITS, name),
            show_default=True,
            metavar="N",
        )
        for name in _LIMITS
    ),
]


def playback_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class _RecordedExchange(Exchange):
    """A request whose answer has been recorded, and so needs no body."""

    def cure(self, failure: Failure) -> Profile | None:
        """If a recording follows a refusal, the request was mended, or else sent without its prefill."""
        return None if self.continuation == "prefill" else self.profile


class Playback:
    """FILE, and after it the recordings of any further attempts, played through a `Recovery`."""

    def __init__(
        self, file: BinaryIO, upstream: str, client: str, request: BinaryIO | None, **options: Any
    ) -> None:
        self._limits = Limits(**{name: options.pop(name) for name in _LIMITS})
        self._client, self._request = client, request.read() if request else None
        path = Path(str(getattr(file, "name", "")))
        self._paths = series(path) if path.is_file() else [path]
        self._files = ExitStack()
        self._recording = first = self._open(file)
        self._upstream = first.dialect or upstream
        if len(self._paths) == 1 and self._upstream != upstream:  # A series may have gone to any providers.
            raise Unreadable(f"This is a recording of {first.dialect}: pass --upstream {first.dialect}.")
        # Each attempt has a target of its own, so that none waits for a backoff.
        targets = [Target(f"http://attempt-{number}") for number in range(len(self._paths))]
        self._recovery = Recovery(
            b"", targets, client, attempts=len(targets), deadline=inf, convert=self._exchange, **options
        )

    def frames(self, announce: Callable[[str], object] = str) -> Iterator[bytes]:
        """In a series, `announce` is told of each attempt before its frames."""

        def post(outgoing: Outgoing) -> Recording:
            if len(self._paths) > 1:
                tried = self._recovery.tried
                after = f", after {tried[-1].outcome.reason or 'an empty answer'}" if tried else ""
                announce(printable(f"attempt {outgoing.number}: {self._paths[len(tried)].name}{after}"))
            return self._recording

        with self._files:
            yield from translate(post, self._recovery)
        yield b""  # A trace may have steps left to show.

    def _exchange(self, body: bytes, continuing: str = "", **_: Any) -> Exchange:
        """This stands in for `convert_request`, and opens the recording of the next attempt."""
        path = self._paths[number := len(self._recovery.tried)]
        if number:
            self._recording = self._open(
                cast(BinaryIO, self._files.enter_context(INPUT_FILE.convert(path, None, None)))
            )
        dialect = self._recording.dialect or self._upstream
        return _RecordedExchange(
            client=self._client,
            upstream=dialect,
            body={},
            path="",
            model="",
            stream=True,
            notes=[],
            context=self._context(dialect),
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
        first, later = (each.with_suffix(".upstream.json") for each in (self._paths[0], path))
        if not (first.is_file() and later.is_file()):
            return False
        quoted = json.dumps(text.strip(), ensure_ascii=False)[1:-1].encode()
        return later.read_bytes().count(quoted) > first.read_bytes().count(quoted)

    def _open(self, file: BinaryIO) -> Recording:
        return open_recording(file, self._limits.max_event_bytes, in_series=len(self._paths) > 1)

    def _context(self, upstream: str) -> Context:
        if self._request is None:
            return Context()
        # A Gemini request names its model only in the URL, which a saved body does not have.
        model = "unknown" if self._client == "gemini" else None
        try:
            return convert_request(self._request, self._client, upstream, model=model).context
        except RequestError as error:
            raise Unreadable(printable(f"--request: {error}")) from None

    def report(self) -> NoReturn:
        outcome, translator = self._recovery.outcome, self._recovery.translator
        assert outcome is not None, "the frames have run to the end"
        line: str = outcome.status
        if outcome.reason:
            line += f" ({outcome.reason}): {outcome.message}"
        if usage := outcome.usage:
            line += f" [{usage.input_tokens} tokens in, {usage.output_tokens} out]"
        report_notes(translator.notes if translator else ())
        click.echo(printable(line), err=True)
        sys.exit(EXIT_CODES[outcome.status])
