"""`streamfsm translate`."""

import json
import sys
from typing import Any

import click

from streamfsm.cli.playback import playback_options, playing


@click.command()
@playback_options
def translate(**options: Any) -> None:
    """Translate a recorded stream to stdout.

    FILE, or stdin, is SSE, the output of `curl -i`, one JSON chunk a line, or a whole JSON answer. The
    attempts that `serve --record` saved after NAME.sse, as NAME.2.sse and so on, are joined to it, and
    the flags default to what it had. The outcome and notes go to stderr.
    Exit codes: 0 completed, 3 incomplete, 4 failed, 5 unreadable.
    """
    on_terminal = sys.stdout.isatty()
    with playing(**options) as playback:
        for frames in playback.frames():
            sys.stdout.buffer.write(_escaped(frames) if on_terminal else frames)
            sys.stdout.buffer.flush()


def _escaped(frames: bytes) -> bytes:
    """The same JSON, with nothing that a terminal would obey."""
    text = frames.decode(errors="replace")
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text).encode()
