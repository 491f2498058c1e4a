"""From the value of `--store` to a store."""

import errno
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from streamfsm.state import Store
from streamfsm.store.bounds import DAYS
from streamfsm.store.memory import MemoryStore

_SCHEMES = ("valkey", "valkeys", "redis", "rediss")


def open_store(
    where: str | os.PathLike[str] | Store, *, days: float = DAYS, max_bytes: int | None = None
) -> Store | None:
    """The store for a path, a Valkey or Redis URL, "memory" or "none". Nothing is opened until it is used."""
    if isinstance(where, Store):
        return where
    bounds: dict[str, Any] = {"days": days} | ({} if max_bytes is None else {"max_bytes": max_bytes})
    if where == "none":
        return None
    if where == "memory":
        return MemoryStore(**bounds)
    if isinstance(where, str) and "://" in where:
        if where.partition("://")[0] not in _SCHEMES:
            raise ValueError("the store must be a path, a valkey:// or redis:// URL, memory or none")
        try:
            from streamfsm.store.valkey import ValkeyStore
        except ModuleNotFoundError:
            raise ValueError("this store needs an extra: in a clone, pip install '.[valkey]'") from None
        return ValkeyStore(where, **bounds)
    from streamfsm.store.sqlite import SQLiteStore

    return SQLiteStore(where, **bounds)


def choose(flag: str | None, workers: int = 1) -> tuple[str, str]:
    """What `serve` stores in, and a line that tells the user. It creates nothing."""
    if flag == "none":
        return flag, "Responses are not stored."
    if flag == "memory":
        if workers > 1:
            raise ValueError("workers cannot share --store memory: give a path or a valkey:// URL")
        return flag, "Responses are stored in memory."
    if flag and "://" in flag:
        open_store(flag)
        url = urlsplit(flag)
        return flag, f"Responses are stored at {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}."
    try:
        path = Path(flag or state_folder() / "responses.sqlite3").expanduser().absolute()
    except (OSError, RuntimeError):
        return "none", "Responses are not stored, as there is no home folder. Choose a place with --store."
    if not _is_writable(path):
        return "none", f"Responses are not stored, as {path} cannot be written. Choose a place with --store."
    return str(path), f"Responses are stored in {path}."


def state_folder() -> Path:
    """Where the commands keep what outlives them. It raises OSError for a user who has no home."""
    import platformdirs  # It is in the `server` extra, and a store with a path of its own does not need it.

    try:
        return platformdirs.user_state_path("streamfsm", appauthor=False).expanduser()
    except RuntimeError:
        raise FileNotFoundError(errno.ENOENT, "there is no home folder") from None


def _is_writable(path: Path) -> bool:
    folder = next(parent for parent in (*path.parents, path) if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):  # the journal goes beside the file
        return False
    return not os.path.exists(path) or (path.is_file() and os.access(path, os.R_OK | os.W_OK))
