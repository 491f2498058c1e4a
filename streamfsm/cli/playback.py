"""A recording run through a translator: the options and the report of `translate` and `trace`."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NoReturn

import click

from streamfsm import Limits, RequestError, Translator, convert_request
from streamfsm.cli.common import (
    EXIT_CODES,
    INPUT_FILE,
    Unreadable,
    client_option,
    file_argument,
    open_recording,
    printable,
    report_notes,
    upstream_option,
)
from streamfsm.core.limits import DEFAULT_LIMITS

_LIMITS = ("max_event_bytes", "max_output_bytes", "max_calls", "max_depth")
_OPTIONS = [
    file_argument,
    upstream_option,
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
    def __init__(
        self, file: BinaryIO, upstream: str, client: str, request: BinaryIO | None, **options: Any
    ) -> None:
        limits = Limits(**{name: options.pop(name) for name in _LIMITS})
        self._recording = recording = open_recording(file, limits.max_event_bytes)
        if recording.dialect not in (None, upstream):
            raise Unreadable(
                f"This is a recording of {recording.dialect}: pass --upstream {recording.dialect}."
            )
        if request is None:
            self._translator = Translator(upstream, client, limits=limits, **options)
            return
        try:
            # A Gemini request names its model only in the URL, which a saved body does not have.
            exchange = convert_request(
                request.read(), client, upstream, model="unknown" if client == "gemini" else None
            )
        except RequestError as error:
            raise Unreadable(printable(f"--request: {error}")) from None
        self._translator = exchange.translator(limits=limits, **options)

    def frames(self) -> Iterator[bytes]:
        recording, translator = self._recording, self._translator
        if recording.whole:
            yield translator.feed_response(b"".join(recording.body), status=recording.status)
            return
        for data in recording.body:
            yield translator.feed(data)
            if translator.outcome:
                return
        yield translator.close()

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
