"""`streamfsm bench`: how fast are these recordings translated, and has that got worse?"""

import sys
from collections.abc import Iterator
from os.path import relpath
from pathlib import Path
from typing import Literal

import click
from msgspec import Struct

from streamfsm.cli.baselines import as_json, baseline_options, read_baseline, write_baseline
from streamfsm.cli.common import INPUT_FILE, Unreadable, client_option, reading
from streamfsm.core.names import DialectName
from streamfsm.core.text import printable
from streamfsm.testing.bench import TOLERANCE, Figure, Work, measure, measure_baseline, slower
from streamfsm.testing.metadata import read_metadata
from streamfsm.testing.recordings import RecordingError, read_file, recordings_in
from streamfsm.version import describe_build


class Result(Struct):
    """One run, as `--json` prints it and as a baseline keeps it."""

    version: Literal[1]
    build: str
    client: str
    recordings: dict[str, Figure]
    slower: list[str] = []


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@client_option
@baseline_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0, min_open=True),
    default=TOLERANCE,
    show_default=True,
    help="By what fraction a recording may be slower than its baseline.",
)
@click.option("--json", "in_json", is_flag=True, help="Print the result as JSON.")
def bench(
    files: tuple[Path, ...],
    client: DialectName,
    baseline: Path | None,
    update: bool,
    tolerance: float,
    in_json: bool,
) -> None:
    """Time the translation of recordings, or of folders of them.

    Each figure is a multiple of a plain JSON pass over the same events in the same run, so it carries over
    from one machine to another. Exit codes: 0 fine, 1 slower than the baseline, 5 unreadable.
    """
    before = read_baseline(baseline, update, Result)
    works = dict(_works(files, client))
    if not works:
        raise Unreadable("There is no recorded answer to time.")
    known = _comparable(before, works, client) if before else {}
    build = f"{describe_build()}, Python {sys.version_info.major}.{sys.version_info.minor}"
    result = Result(1, build, client, (measure_baseline if update else measure)(works))
    if known:
        result.slower = slower(works, result.recordings, known, tolerance)
    if baseline and update:
        write_baseline(baseline, result)
    if in_json:
        click.echo(as_json(result), nl=False)
    else:
        _print(result, known, before.build if before else build)
    if result.slower:
        raise SystemExit(1)


def _works(files: tuple[Path, ...], client: DialectName) -> Iterator[tuple[str, Work]]:
    for given in files:
        for path in recordings_in(given) if given.is_dir() else [given]:
            with INPUT_FILE.convert(path, None, None) as file, reading(file):
                recording = read_file(file)  # type: ignore[arg-type]
                upstream = read_metadata(path).upstream or "chat"
                try:
                    yield Path(relpath(path)).as_posix(), Work(recording, upstream, client)
                except RecordingError as error:  # A folder that the proxy has filled holds refusals too.
                    click.echo(printable(f"{path} is left out: {error}."), err=True)


def _comparable(before: Result, works: dict[str, Work], client: str) -> dict[str, Figure]:
    """Each work's figure in the baseline, found by the recording's bytes, so that files may be moved."""
    if before.client != client:
        raise Unreadable(printable(f"The baseline is for --client {before.client}."))
    by_digest = {figure.digest: figure for figure in before.recordings.values() if figure.ratio > 0}
    for name, work in works.items():
        if work.digest not in by_digest:
            raise Unreadable(printable(f"{name} is new or changed since the baseline. --update writes it."))
    return {name: by_digest[work.digest] for name, work in works.items()}


def _print(result: Result, known: dict[str, Figure], known_build: str) -> None:
    click.echo(f"{'x JSON':>7} {'change':>7} {'events':>7} {'us':>9}  recording")
    for name, figure in result.recordings.items():
        change = f"{figure.ratio / known[name].ratio - 1:+.0%}" if known else ""
        line = (
            f"{figure.ratio:7.2f} {change:>7} {figure.events:7} {figure.microseconds:9.1f}  {printable(name)}"
        )
        click.secho(line + "  SLOWER" * (name in result.slower), fg="red" if name in result.slower else None)
    if known_build != result.build:
        click.echo(printable(f"The baseline was made with {known_build}, and this is {result.build}."))
    if known:
        click.echo(f"{len(result.slower)} of {len(known)} slower than the baseline.")
