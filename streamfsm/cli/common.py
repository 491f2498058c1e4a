"""What the commands share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NoReturn

import click

from streamfsm.core.notes import Note
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.profiles import Profile, load_profile
from streamfsm.testing.recordings import RecordingError

EXIT_CODES = {"completed": 0, "incomplete": 3, "failed": 4}


class Unreadable(click.ClickException):
    """An input that a command cannot read."""

    exit_code = 5


class _File(click.File):
    """A file argument whose errors are `Unreadable`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if value == "-" and sys.stdin is None:
            self.fail("Standard input is closed. Name a file.")
        return super().convert(value, param, ctx)

    def fail(
        self, message: str, param: click.Parameter | None = None, ctx: click.Context | None = None
    ) -> NoReturn:
        raise Unreadable(printable(message))


def _profile(name: str | Profile) -> Profile:
    try:
        return load_profile(name)
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


PROFILE = click.types.FuncParamType(_profile)
INPUT_FILE = _File("rb")
PORT = click.IntRange(0, 65535)

client_option = click.option(
    "--client",
    type=click.Choice(DIALECTS),
    default="responses",
    show_default=True,
    help="The client's dialect.",
)
file_argument = click.argument("file", type=INPUT_FILE, default="-")


def report_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        click.echo(printable(f"note: {note.path}: {note.message} [{note.code}]"), err=True)


@contextmanager
def reading(file: object, verdict: str = "is not a recording") -> Iterator[None]:
    """Name the file in a `RecordingError`."""
    try:
        yield
    except RecordingError as error:
        raise Unreadable(printable(f"{getattr(file, 'name', 'The input')} {verdict}: {error}")) from None


@contextmanager
def serving() -> Iterator[None]:
    """Turn what can go wrong in starting a server into a plain message."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = (
            f"This command needs streamfsm[server], for {error.name}. In a clone: pip install '.[server]'"
        )
        raise click.ClickException(message) from None
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    except OSError as error:
        raise click.ClickException(printable(str(error))) from None
