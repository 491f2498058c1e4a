"""`streamfsm translate`."""

import sys
from typing import Any

import click

from streamfsm.cli.playback import Playback, playback_options


@click.command()
@playback_options
def translate(**options: Any) -> None:
    """Translate a recorded stream to stdout.

    FILE, or stdin, is SSE, the output of `curl -i`, one JSON chunk a line, or a whole JSON answer. The
    outcome and notes go to stderr. Exit codes: 0 completed, 3 incomplete, 4 failed, 5 unreadable.
    """
    playback = Playback(**options)
    for frames in filter(None, playback.frames()):
        sys.stdout.buffer.write(frames)
        sys.stdout.buffer.flush()
    playback.report()
