"""Where `serve` writes its log."""

import logging
import sys
import time
from functools import lru_cache

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def log_to_stderr(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt=_TIME_FORMAT, force=True)
    logging.getLogger("streamfsm").setLevel(level.upper())


def write_line(line: str) -> None:
    """The same line as the logger would write, without the cost of a record. Every request has one."""
    try:  # noqa: SIM105
        sys.stderr.write(f"{_stamp(int(time.time()))} {line}\n")
    except OSError:  # a full disk or a closed terminal is no reason to stop serving
        pass


@lru_cache(1)
def _stamp(second: int) -> str:
    return time.strftime(_TIME_FORMAT, time.localtime(second))
