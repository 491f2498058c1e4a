"""The options and the report that `translate` and `trace` share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import click

from streamfsm.cli.common import (
    EXIT_CODES,
    INPUT_FILE,
    PROFILE,
    Unreadable,
    file_argument,
    reading,
    report_notes,
)
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.exchange import RequestError
from streamfsm.testing.playback import Playback

_LIMITS = ("max_event_bytes", "max_output_bytes", "max_calls", "max_depth")
_OPTIONS = [
    file_argument,
    click.option("--upstream", type=click.Choice(DIALECTS), help="The upstream's dialect.  [default: chat]"),
    click.option("--client", type=click.Choice(DIALECTS), help="The client's dialect.  [default: responses]"),
    click.option(
        "--request", type=INPUT_FILE, help="The client's request, so that calls get its tools' names."
    ),
    click.option("--profile", type=PROFILE, metavar="NAME", help="The provider's name, or a TOML file."),
    click.option(
        "--truncation",
        type=click.Choice(["incomplete", "failed"]),
        help="How a cut stream that has output ends.  [default: incomplete]",
    ),
    click.option(
        "--calls",
        type=click.Choice(["held", "streamed"]),
        help="Whether a call leaves only when its answer completes, or as it is written. A series holds."
        "  [default: held]",
    ),
    click.option("--starts-in-think", is_flag=True, default=None, help="The prompt opened a <think> block."),
    click.option("--fixed-ids", is_flag=True, help="Give the same ids and times on every run."),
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


@contextmanager
def playing(file: BinaryIO, request: BinaryIO | None, fixed_ids: bool, **options: Any) -> Iterator[Playback]:
    """Give the playback that the flags describe, and then report its outcome and exit."""
    limits = Limits(**{name: options.pop(name) for name in _LIMITS})
    if fixed_ids:
        options |= {"new_id": lambda: "0" * 24, "clock": lambda: 0}
    with reading(file):
        try:
            playback = Playback(file, request=request.read() if request else None, limits=limits, **options)
            found = playback.upstream
            if len(playback.paths) == 1 and found != playback.expected:  # A series may have gone anywhere.
                raise Unreadable(f"This is a recording of {found}: pass --upstream {found}.")
            yield playback
        except RequestError as error:
            raise Unreadable(printable(f"--request: {error}")) from None
    outcome, translator = playback.recovery.outcome, playback.recovery.translator
    assert outcome is not None, "the frames have run to the end"
    line: str = outcome.status
    if outcome.reason:
        line += f" ({outcome.reason}): {outcome.message}"
    if usage := outcome.usage:
        line += f" [{usage.input_tokens} tokens in, {usage.output_tokens} out]"
    report_notes(translator.notes if translator else ())
    click.echo(printable(line), err=True)
    sys.exit(EXIT_CODES[outcome.status])
