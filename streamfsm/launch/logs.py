"""Where `run` keeps a log of each session, and for how long."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from streamfsm.store.choice import state_folder

LOG_DAYS = 14


def log_folder() -> Path:
    return state_folder() / "runs"


def kept_logs() -> list[Path]:
    """The oldest first, since their names begin with the time."""
    return sorted(log_folder().glob("*.log"))


def new_log(name: str) -> Path:
    try:
        log_folder().mkdir(0o700, parents=True, exist_ok=True)
        _prune()
        return _create(name, log_folder())
    except (OSError, RuntimeError):  # The home is read-only, or there is none.
        return _create(name, None)


def _create(name: str, folder: Path | None) -> Path:
    descriptor, path = tempfile.mkstemp(".log", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", folder)
    os.close(descriptor)
    return Path(path)


def _prune() -> None:
    for log in kept_logs():
        with suppress(OSError):
            if log.stat().st_mtime < time.time() - LOG_DAYS * 86400:
                log.unlink()
                for left in log.parent.glob(f"{log.stem}.*"):  # A launcher that was killed leaves its folder.
                    shutil.rmtree(left)
