"""`streamfsm replay`: serve recordings as a fake provider."""

import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from streamfsm.adapters.descriptors import allow_many_connections
from streamfsm.cli.common import INPUT_FILE, PORT, Unreadable, reading, serving
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS, find_dialect
from streamfsm.testing.metadata import read_metadata
from streamfsm.testing.recordings import Recording, RecordingError, read_file, series

if TYPE_CHECKING:
    from streamfsm.testing.answers import Replay
    from streamfsm.testing.provider import FakeProvider


def read_answers(files: Sequence[BinaryIO], dialect: str | None) -> list["Replay"]:
    """An answer for each file, and for each later attempt that was recorded beside it."""
    from streamfsm.testing.answers import replays

    recordings: list[Recording] = []
    times: list[list[float]] = []
    names = [str(getattr(file, "name", "-")) for file in files]
    with ExitStack() as stack:
        for file, name in zip(files, names, strict=True):
            paths = series(name, unless=names)
            later = [stack.enter_context(path.open("rb")) for path in paths[1:]]
            read = []
            for each, path in zip((file, *later), paths, strict=True):
                with reading(each):
                    read.append(read_file(each, in_series=bool(later)))
                    times.append(read_metadata(path).times)
            first, *rest = read
            if dialect and first.dialect not in (None, dialect):
                click.echo(f"{printable(name)} looks like {first.dialect}, not {dialect}.", err=True)
            recordings += (
                first._replace(dialect=find_dialect(dialect).name if dialect else first.dialect),
                *rest,
            )
        return [answer.timed(each) for answer, each in zip(replays(recordings, dialect), times, strict=True)]


def _pace(ctx: click.Context, param: click.Parameter, text: Any) -> Any:
    return text if text == "recorded" else click.FloatRange(0, 3600).convert(text, param, ctx)


def _place(text: str) -> dict[str, Any]:
    if counted := re.fullmatch(r"([0-9]{1,18})(-events?)?", text):
        return {"events" if counted[2] else "bytes": int(counted[1])}
    return {"at": text}


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True))
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8788, show_default=True, help="0 takes a free port.")
@click.option("--upstream", type=click.Choice(DIALECTS), help="The files' dialect.  [default: guessed]")
@click.option("--client", type=click.Choice(DIALECTS), help="Serve them translated into this dialect.")
@click.option(
    "--pace", default="0", callback=_pace, metavar="SECONDS|recorded", help="Wait before each event."
)
@click.option("--cut", metavar="PLACE", help="End the body cleanly there.")
@click.option("--reset", metavar="PLACE", help="Reset the connection there.")
@click.option("--stall", metavar="PLACE", help="Go silent there.")
@click.option("--fail", metavar="PLACE", help="Send an error event there.")
@click.option("--strict", is_flag=True, help="Answer 400 to a request that a strict endpoint would refuse.")
def replay(
    files: tuple[str, ...],
    host: str,
    port: int,
    upstream: str | None,
    client: str | None,
    pace: Any,
    strict: bool,
    **breaks: str | None,
) -> None:
    """Serve recordings as a fake provider, one a request, in turn.

    A folder that `serve --record` or `import` has filled answers each request with its own recording, and an
    unknown one with a 400 that says what differs.

    A PLACE is a count of bytes, a count of events as in 3-events, or one of before-output, in-reasoning,
    in-text, in-call, in-frame, before-finish and before-end.
    """
    from streamfsm.testing.folder import RecordedAnswers
    from streamfsm.testing.provider import FakeProvider

    def changed(answer: "Replay") -> "Replay":
        answer = answer.translated(client) if client else answer
        for kind, place in breaks.items():
            answer = answer if place is None else getattr(answer, kind)(**_place(place))
        return answer

    with serving():
        answers: list[Any]
        if any(Path(name).is_dir() for name in files):
            if len(files) > 1 or upstream or client:
                raise click.UsageError("Give a folder alone, with no other file, --upstream or --client.")
            try:
                answers = [RecordedAnswers(files[0], changed)]
            except RecordingError as error:
                raise Unreadable(printable(str(error))) from None
        else:
            opened: list[Any] = [
                INPUT_FILE.convert(name, None, click.get_current_context()) for name in files
            ]
            answers = list(map(changed, read_answers(opened, upstream)))
        if pace == "recorded" and not any(map(_has_times, files)):
            raise click.UsageError("These recordings have no times. Only `serve --record` keeps them.")
        allow_many_connections()
        provider = FakeProvider(
            *answers, strict=strict, pace=pace, host=host, port=port, keeps_requests=False
        )
        with provider:
            _serve_until_interrupted(provider)


def _has_times(name: str) -> bool:
    path = Path(name)
    return any(read_metadata(each).times for each in (path.glob("*.sse") if path.is_dir() else [path]))


def _serve_until_interrupted(provider: "FakeProvider") -> None:
    with suppress(KeyboardInterrupt):
        click.echo(f"Replaying as a {provider.dialect} provider at {provider.url}")
        threading.Event().wait()
