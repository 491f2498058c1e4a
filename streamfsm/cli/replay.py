"""`streamfsm replay`: serve recordings as a fake provider."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

import click

from streamfsm.cli.common import INPUT_FILE, Unreadable, open_recording, printable
from streamfsm.dialects import DIALECTS
from streamfsm.testing.recordings import RecordingError

if TYPE_CHECKING:
    from streamfsm.server.provider import Answer

PORT = click.IntRange(0, 65535)
_BYTE = click.IntRange(min=0)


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


def read_answers(files: Sequence[BinaryIO], dialect: str | None) -> list["Answer"]:
    from streamfsm.server.provider import Answer

    answers = []
    for file in files:
        recording, name = open_recording(file), printable(str(file.name))
        if dialect and recording.dialect not in (None, dialect):
            click.echo(f"{name} looks like {recording.dialect}, not {dialect}.", err=True)
        try:
            answers.append(Answer.of(recording, dialect))
        except RecordingError as error:
            raise Unreadable(f"{name}: {printable(str(error))}") from None
    return answers


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_FILE)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8788, show_default=True, help="0 takes a free port.")
@click.option("--upstream", type=click.Choice(DIALECTS), help="The files' dialect.  [default: guessed]")
@click.option("--client", type=click.Choice(DIALECTS), help="Serve them translated into this dialect.")
@click.option(
    "--pace", type=click.FloatRange(0, 3600), default=0, metavar="SECONDS", help="Wait before each event."
)
@click.option("--cut", type=_BYTE, metavar="BYTES", help="End the body cleanly after this many bytes.")
@click.option("--reset", type=_BYTE, metavar="BYTES", help="Reset the connection after this many bytes.")
@click.option("--stall", type=_BYTE, metavar="BYTES", help="Go silent after this many bytes.")
def replay(
    files: tuple[BinaryIO, ...],
    host: str,
    port: int,
    upstream: str | None,
    client: str | None,
    pace: float,
    cut: int | None,
    reset: int | None,
    stall: int | None,
) -> None:
    """Serve recordings as a fake provider, one a request, in turn."""
    with serving():
        from streamfsm.server.provider import Fault, Provider
        from streamfsm.server.run import allow_many_connections

        answers = read_answers(files, upstream)
        if client:
            answers = [a if a.dialect == client else a.rendered(client, a.whole) for a in answers]
        allow_many_connections()
        provider = Provider(answers, pace, Fault.one_of(cut, reset, stall))
        with provider.running(host, port) as url, suppress(KeyboardInterrupt):
            click.echo(f"Replaying as a {provider.dialect} provider at {url}")
            threading.Event().wait()
