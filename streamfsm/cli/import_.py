"""`streamfsm import`: another tool's capture in, recordings out."""

import re
from pathlib import Path
from typing import BinaryIO

import click

from streamfsm.cli.common import INPUT_FILE, Unreadable, reading
from streamfsm.core.text import printable
from streamfsm.testing.captures import LARGEST_CAPTURE, Imported, read_captures
from streamfsm.testing.metadata import SUFFIX, VERSION, Metadata, read_metadata
from streamfsm.testing.playback import REQUEST
from streamfsm.testing.recordings import create_private
from streamfsm.testing.scrubbing import scrubbed


@click.command("import")
@click.argument("file", type=INPUT_FILE)
@click.option(
    "--to",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder to write to. No file in it is replaced.",
)
@click.option("--scrub", is_flag=True, help="Mask all content and keep the structure, for a bug report.")
def import_(file: BinaryIO, folder: Path, scrub: bool) -> None:
    """Make a recording of each LLM answer in a capture.

    FILE is a HAR, a VCR cassette, mitmproxy's flows, the output of curl -i, -v or --raw, JSON events, a log
    or a recording, gzipped or not. Each answer becomes NAME.sse, with its request as NAME.request.json where
    FILE kept it. No key is written. Exits with 5 if FILE holds no answer.
    """
    path = Path(str(getattr(file, "name", "")))
    with reading(file, "can't be imported"):
        found = read_captures(file.read(LARGEST_CAPTURE + 1))
        recorded = read_metadata(path)
    if not (answers := [answer for answer in found if answer.body is not None]):
        raise Unreadable(printable(f"{path} has requests to a model, but did not keep readable answers."))
    if len(answers) < len(found):
        click.echo(f"{len(found) - len(answers)} left out, for which no readable answer was kept.", err=True)
    if recorded.client and path.with_suffix(REQUEST).is_file():  # Our own recording, to be scrubbed.
        answers[0] = answers[0]._replace(request=path.with_suffix(REQUEST).read_bytes())

    # With a dot in it, a name could be taken for a later attempt of another.
    stem = re.sub(r"[^\w-]", "-", Path(path.name.removesuffix(".gz")).stem) if path.is_file() else "capture"
    files: dict[Path, bytes] = {}
    for number, answer in enumerate(answers, 1):
        name = f"{stem}-{number:0{len(str(len(answers)))}}" if len(answers) > 1 else stem
        contents = _contents(scrubbed(answer) if scrub else answer, recorded)
        files |= {folder / f"{name}{suffix}": content for suffix, content in contents.items() if content}
    if taken := next(filter(Path.exists, files), None):
        raise click.UsageError(printable(f"{taken} exists already. Give another folder with --to."))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _write_all(files)
    for written in files:
        if written.suffix == ".sse":
            click.echo(printable(str(written)))


def _contents(answer: Imported, recorded: Metadata) -> dict[str, bytes | None]:
    metadata = recorded if recorded.client else Metadata(VERSION, answer.dialect, model=answer.model)
    return {".sse": answer.recording, REQUEST: answer.request, SUFFIX: metadata.encoded()}


def _write_all(files: dict[Path, bytes]) -> None:
    """All or none, since half a file would pass for the recording of a cut answer."""
    written = []
    try:
        for path, content in files.items():
            with create_private(path) as file:
                written.append(path)
                file.write(content)
    except BaseException:
        for path in written:
            path.unlink()
        raise
