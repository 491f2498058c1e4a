"""Standard output that never fails silently or with a traceback, for every command."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from streamfsm.core.text import printable

UNWRITABLE = 6


class _Closed(io.RawIOBase):
    """A closed standard output. Python leaves None there, and printing to that looks like a success."""

    is_needed = True

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if data and self.is_needed:
            raise OSError(errno.EBADF, "Standard output is closed")
        return len(data)


def allow_closed_output() -> None:
    """For a server, whose output is not its result."""
    _Closed.is_needed = False


@contextmanager
def checked_output() -> Iterator[None]:
    """A system error, such as a full disk or a closed pipe, becomes one line and its own exit code."""
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Closed()), errors="backslashreplace")
    elif (own := sys.__stdout__) is not None and sys.stdout is own:
        # Under PYTHONUNBUFFERED there is no buffer, and only a buffer finishes a short write.
        sys.stdout = open(own.fileno(), "w", 1, own.encoding, "backslashreplace", closefd=False)  # noqa: SIM115
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        with suppress(OSError):
            click.echo(printable(f"Error: {error.strerror or error}{where}"), err=True)
        _discard_output()
        raise SystemExit(UNWRITABLE) from None


def _discard_output() -> None:
    """Python flushes both streams at exit, which would fail again and change the exit code."""
    allow_closed_output()
    for stream in sys.stdout, sys.stderr:
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
