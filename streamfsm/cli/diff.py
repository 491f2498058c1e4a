"""`streamfsm diff`: do two recordings mean the same?"""

from collections import deque
from typing import BinaryIO

import click

from streamfsm.cli.common import INPUT_FILE, reading
from streamfsm.core.text import printable
from streamfsm.testing.meaning import Meaning, differences, meaning_of
from streamfsm.testing.playback import Playback


@click.command()
@click.argument("first", metavar="A", type=INPUT_FILE)
@click.argument("second", metavar="B", type=INPUT_FILE)
def diff(first: BinaryIO, second: BinaryIO) -> None:
    """Compare two answers by meaning, in any dialects.

    It compares the ending, the text, the reasoning, the calls and the usage, and ignores ids, times and the
    split into events. Exit codes: 0 the same, 1 different, 5 unreadable.
    """
    found = differences(_meaning(first), _meaning(second))
    for line in found:
        click.echo(printable(line))
    if found:
        raise SystemExit(1)


def _meaning(file: BinaryIO) -> Meaning:
    with reading(file):
        playback = Playback(file)
        deque(playback.frames(), maxlen=0)
    return meaning_of(playback.recovery)
