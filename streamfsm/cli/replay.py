"""`streamfsm replay`: serve recordings as a fake provider."""

import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from streamfsm.adapters.descriptors import allow_many_connections
from streamfsm.cli.common import INPUT_FILE, PORT, open_recording, serving
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.testing.recordings import Recording, series

if TYPE_CHECKING:
    from streamfsm.testing.answers import Replay
    from streamfsm.testing.provider import FakeProvider


def read_answers(files: Sequence[BinaryIO], dialect: str | None) -> list["Replay"]:
    """An answer for each file, and for each later attempt that was recorded beside it."""
    from streamfsm.testing.answers import replays

    recordings: list[Recording] = []
    names = [str(getattr(file, "name", "-")) for file in files]
    with ExitStack() as stack:
        for file, name in zip(files, names, strict=True):
            later = [stack.enter_context(path.open("rb")) for path in series(name, unless=names)[1:]]
            first, *rest = (open_recording(each, in_series=bool(later)) for each in (file, *later))
            if dialect and first.dialect not in (None, dialect):
                click.echo(f"{printable(name)} looks like {first.dialect}, not {dialect}.", err=True)
            recordings += first._replace(dialect=dialect or first.dialect), *rest
        return replays(recordings, dialect)


def _place(text: str) -> dict[str, Any]:
    if counted := re.fullmatch(r"([0-9]{1,18})(-events?)?", text):
        return {"events" if counted[2] else "bytes": int(counted[1])}
    return {"at": text}


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_FILE)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8788, show_default=True, help="0 takes a free port.")
@click.option("--upstream", type=click.Choice(DIALECTS), help="The files' dialect.  [default: guessed]")
@click.option("--client", type=click.Choice(DIALECTS), help="Serve them translated into this dialect.")
@click.option(
    "--pace", type=click.FloatRange(0, 3600), default=0, metavar="SECONDS", help="Wait before each event."
)
@click.option("--cut", metavar="PLACE", help="End the body cleanly there.")
@click.option("--reset", metavar="PLACE", help="Reset the connection there.")
@click.option("--stall", metavar="PLACE", help="Go silent there.")
@click.option("--fail", metavar="PLACE", help="Send an error event there.")
@click.option("--strict", is_flag=True, help="Answer 400 to a request that a strict endpoint would refuse.")
def replay(
    files: tuple[BinaryIO, ...],
    host: str,
    port: int,
    upstream: str | None,
    client: str | None,
    pace: float,
    strict: bool,
    **breaks: str | None,
) -> None:
    """Serve recordings as a fake provider, one a request, in turn.

    A PLACE is a count of bytes, a count of events as in 3-events, or one of before-output, in-reasoning,
    in-text, in-call, in-frame, before-finish and before-end.
    """
    from streamfsm.testing.provider import FakeProvider

    with serving():
        answers = read_answers(files, upstream)
        if client:
            answers = [answer.translated(client) for answer in answers]
        for kind, place in breaks.items():
            if place is not None:
                answers = [getattr(answer, kind)(**_place(place)) for answer in answers]
        allow_many_connections()
        provider = FakeProvider(
            *answers, strict=strict, pace=pace, host=host, port=port, keeps_requests=False
        )
        with provider:
            _serve_until_interrupted(provider)


def _serve_until_interrupted(provider: "FakeProvider") -> None:
    with suppress(KeyboardInterrupt):
        click.echo(f"Replaying as a {provider.dialect} provider at {provider.url}")
        threading.Event().wait()
