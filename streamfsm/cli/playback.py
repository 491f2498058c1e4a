"""A recording run through a translator: the options and the report of `translate` and `trace`."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, cast

import click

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
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.exchange import RequestError, convert_request
from streamfsm.filters.joining import Method
from streamfsm.recovery.policy import FailureKind, trouble_of_answer
from streamfsm.recovery.resumption import Resumption
from streamfsm.testing.recordings import Recording, series
from streamfsm.translator import Translator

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


class Playback:
    """FILE, and after it the recordings of any further attempts at the same request."""

    def __init__(
        self, file: BinaryIO, upstream: str, client: str, request: BinaryIO | None, **options: Any
    ) -> None:
        self._limits = limits = Limits(**{name: options.pop(name) for name in _LIMITS})
        self._client, self._request = client, request.read() if request else None
        path = Path(str(getattr(file, "name", "")))
        self._paths = series(path) if path.is_file() else [path]
        self._first = first = self._open(file)
        self._upstream = first.dialect or upstream
        if len(self._paths) > 1:  # its attempts may have gone to providers of any dialect
            options["calls"] = "held"
        elif self._upstream != upstream:
            raise Unreadable(f"This is a recording of {first.dialect}: pass --upstream {first.dialect}.")
        self._translator = Translator(
            self._upstream, client, limits=limits, context=self._context(self._upstream), **options
        )

    def frames(self, announce: Callable[[str], object] = str) -> Iterator[bytes]:
        """In a series, `announce` is told of each attempt before its frames."""
        pipeline, resumption = self._translator.pipeline, Resumption()
        pipeline.pauses = len(self._paths) > 1
        for number, (path, recording) in enumerate(zip(self._paths, self._recordings(), strict=True), 1):
            if len(self._paths) > 1:
                last = pipeline.decision
                after = f", after {last.outcome.reason or 'an empty answer'}" if last else ""
                announce(printable(f"attempt {number}: {path.name}{after}"))
            if number > 1:
                dialect = recording.dialect or self._upstream
                prefill = Method.PREFILL if self._had_prefill(path, resumption.text) else None
                resumption.resume(pipeline, dialect, self._context(dialect), prefill)
            yield from self._play(recording)
            if self._translator.outcome or trouble_of_answer(pipeline) is FailureKind.NONE:
                break
            resumption.note_break(pipeline, was_sent=True)
        yield pipeline.commit()

    def _had_prefill(self, path: Path, text: str) -> bool:
        """Whether the request that was saved beside this attempt holds the text once more than the first."""
        first, later = (each.with_suffix(".upstream.json") for each in (self._paths[0], path))
        if not (text.strip() and first.is_file() and later.is_file()):
            return False
        quoted = json.dumps(text.strip(), ensure_ascii=False)[1:-1].encode()
        return later.read_bytes().count(quoted) > first.read_bytes().count(quoted)

    def _recordings(self) -> Iterator[Recording]:
        yield self._first
        for path in self._paths[1:]:
            with INPUT_FILE.convert(path, None, None) as file:
                yield self._open(cast(BinaryIO, file))

    def _open(self, file: BinaryIO) -> Recording:
        return open_recording(file, self._limits.max_event_bytes, in_series=len(self._paths) > 1)

    def _play(self, recording: Recording) -> Iterator[bytes]:
        translator = self._translator
        if recording.whole:
            yield translator.feed_response(b"".join(recording.body), status=recording.status)
            return
        for data in recording.body:
            yield translator.feed(data)
            if not translator.stream.is_reading():
                return
        yield translator.close()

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
        outcome = self._translator.outcome
        assert outcome is not None, "the frames have run to the end"
        line: str = outcome.status
        if outcome.reason:
            line += f" ({outcome.reason}): {outcome.message}"
        if usage := outcome.usage:
            line += f" [{usage.input_tokens} tokens in, {usage.output_tokens} out]"
        report_notes(self._translator.notes)
        click.echo(printable(line), err=True)
        sys.exit(EXIT_CODES[outcome.status])
