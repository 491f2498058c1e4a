"""A store in one SQLite file, which several processes may share."""

import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

from streamfsm.core.limits import MIB
from streamfsm.state import StoreError
from streamfsm.store.bounds import DAYS, MAX_BYTES, TIMEOUT, BoundedStore

_APPLICATION = int.from_bytes(b"sfsm")
_VERSION = 1
_BATCH = 500  # keys in one statement
_EXPIRED_PER_WRITE = 1000
_LONGEST_BOUND = 1 << 20  # bytes of a value; binding one to a statement copies it under the GIL
_SPARE_BYTES = 64 * MIB  # of the disk stay free, since deleting needs room in the journal
_ERASE_MILLISECONDS = 200  # to wait for other processes, before the journal is left to the next write
# Values stand apart, so that renewing an entry does not write its value again.
_SCHEMA = (
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, size INTEGER, expires REAL)",
    "CREATE INDEX by_expiry ON entries (expires)",
    "CREATE TABLE contents (id INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE total (size INTEGER NOT NULL)",
    "INSERT INTO total VALUES (0)",
    "CREATE TRIGGER added AFTER INSERT ON entries BEGIN UPDATE total SET size = size + new.size; END",
    "CREATE TRIGGER removed AFTER DELETE ON entries BEGIN"
    " UPDATE total SET size = size - old.size; DELETE FROM contents WHERE id = old.id; END",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
)


class SQLiteStore(BoundedStore):
    """The file and its folder are made at first use, for their owner alone."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        days: float = DAYS,
        max_bytes: int = MAX_BYTES,
        timeout: float = TIMEOUT,
    ) -> None:
        super().__init__(days, max_bytes)
        self.path = Path(path).expanduser().absolute()
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._journal_has_deleted = False
        self._lock = threading.Lock()
        _stores.add(self)

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._open() as database:
            return _read(database, keys)

    def sizes(self, keys: Sequence[str]) -> list[int]:
        found: dict[str, int] = {}
        with self._open() as database:
            for marks, batch in _batches(keys):
                found.update(database.execute(f"SELECT key, size FROM entries WHERE key IN ({marks})", batch))
        return [found.get(key, 0) for key in keys]

    def write(
        self,
        entries: Mapping[str, bytes | None],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        sizes = self._sizes(entries)
        deletes = len(sizes) < len(entries)
        with self._open() as database:
            self._limit_growth(database, deletes)
            try:
                is_written = self._write(database, entries, sizes, renew, expect)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                    raise
                self._empty_journal(database, _ERASE_MILLISECONDS)  # It may be what has no more room.
                self._write(database, {}, {}, (), None)  # This takes out what has expired.
                is_written = self._write(database, entries, sizes, renew, expect)
            if deletes or self._journal_has_deleted:
                self._journal_has_deleted = not self._empty_journal(database, deletes * _ERASE_MILLISECONDS)
        return is_written

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _write(
        self,
        database: sqlite3.Connection,
        entries: Mapping[str, bytes | None],
        sizes: Mapping[str, int],
        renew: Sequence[str],
        expect: Mapping[str, bytes | None] | None,
    ) -> bool:
        with database:
            database.execute("BEGIN IMMEDIATE")
            if expect and _read(database, list(expect)) != list(expect.values()):
                return False
            now = time.time()
            expires = now + self.lifetime
            for marks, batch in _batches(renew):
                statement = f"UPDATE entries SET expires = ? WHERE +expires > ? AND key IN ({marks})"
                database.execute(statement, (expires, now, *batch))
            for key, value in entries.items():
                database.execute("DELETE FROM entries WHERE key = ?", (key,))
                if value is not None:
                    row = (key, sizes[key], expires)
                    added = database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?)", row)
                    _put_value(database, added.lastrowid or 0, value)
            self._trim(database, now)
        return True

    def _limit_growth(self, database: sqlite3.Connection, deletes: bool) -> None:
        """A file that outgrew its room could never take in its journal again, and so could not be emptied."""
        disk = shutil.disk_usage(self.path)
        spare = 0 if deletes else min(_SPARE_BYTES, disk.total // 4)
        room = self.path.stat().st_size + disk.free - spare if disk.total else sys.maxsize
        (page,) = database.execute("PRAGMA page_size").fetchone()
        pages = min(room, _largest_file()) // page
        database.execute(f"PRAGMA max_page_count = {min(max(pages, 1), 1 << 30)}")

    def _empty_journal(self, database: sqlite3.Connection, milliseconds: int) -> bool:
        """Whether it could be done. Until then, the journal still has the text of what was deleted."""
        database.execute(f"PRAGMA busy_timeout = {milliseconds}")
        try:
            return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.OperationalError:
            return False
        finally:
            database.execute(f"PRAGMA busy_timeout = {round(self._timeout * 1000)}")

    def _trim(self, database: sqlite3.Connection, now: float) -> None:
        (excess,) = database.execute("SELECT size - ? FROM total", (self.max_bytes,)).fetchone()
        doomed: list[tuple[int]] = []
        oldest = database.execute("SELECT id, size, expires FROM entries ORDER BY expires, id")
        for row, size, expires in oldest:
            if excess <= 0 and (expires > now or len(doomed) >= _EXPIRED_PER_WRITE):
                break
            doomed.append((row,))
            excess -= size
        oldest.close()
        database.executemany("DELETE FROM entries WHERE id = ?", doomed)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=self._timeout):
            raise StoreError("it does not answer in time")
        try:
            self._check_rest()
            if self._connection and not (self.path.exists() and self.path.stat().st_ino == self._inode):
                self._disconnect()  # The file was removed, and what went into it now would be lost.
            self._connection = self._connection or self._connect()
            yield self._connection
        except OSError as error:
            raise StoreError(f"its file cannot be opened ({error.strerror})") from error
        except sqlite3.Error as error:
            raise self._timed_out(self._timeout) if _is_busy(error) else StoreError(error) from error
        finally:
            self._lock.release()

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # closing a file that is in use would release this process's locks
            self.path.touch(0o600)  # SQLite gives the journal the same mode
        self._inode = self.path.stat().st_ino
        database = sqlite3.connect(
            self.path, timeout=self._timeout, isolation_level=None, check_same_thread=False
        )
        try:
            _prepare(database)
            self._use_wal(database)
            database.execute("PRAGMA synchronous = NORMAL")  # a commit then outlives the process
            database.execute("PRAGMA secure_delete = ON")
        except BaseException:
            database.close()
            raise
        return database

    def _use_wal(self, database: sqlite3.Connection) -> None:
        """SQLite does not wait for the lock that this needs, and workers may all begin at once."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                database.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


_stores: WeakSet[SQLiteStore] = WeakSet()
_forking = threading.Lock()
_held_for_fork: list[SQLiteStore] = []


def _before_fork() -> None:
    """A child must inherit no connection: SQLite would believe that it has the parent's locks on the file."""
    _forking.acquire()
    for store in list(_stores):
        store._lock.acquire()
        _held_for_fork.append(store)
        store._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _forking.release()


if sys.platform != "win32":
    import resource

    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _largest_file() -> int:
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0] if sys.platform != "win32" else -1
    return sys.maxsize if limit < 0 else limit


def _prepare(database: sqlite3.Connection) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        (application,) = database.execute("PRAGMA application_id").fetchone()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA:
                database.execute(statement)
        elif application != _APPLICATION:
            raise StoreError("its file is another program's database")
        elif version != _VERSION:
            raise StoreError("its file was written by a later version of streamfsm")


def _put_value(database: sqlite3.Connection, row: int, value: bytes) -> None:
    if len(value) <= _LONGEST_BOUND:
        database.execute("INSERT INTO contents VALUES (?, ?)", (row, value))
        return
    database.execute("INSERT INTO contents VALUES (?, zeroblob(?))", (row, len(value)))
    with database.blobopen("contents", "value", row) as blob:
        blob.write(value)


def _read(database: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    found: dict[str, bytes] = {}
    for marks, batch in _batches(keys):
        statement = f"SELECT key, value FROM entries JOIN contents USING (id) WHERE key IN ({marks})"
        found.update(database.execute(f"{statement} AND +expires > ?", (*batch, time.time())))
    return [found.get(key) for key in keys]


def _batches(keys: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    for start in range(0, len(keys), _BATCH):
        batch = keys[start : start + _BATCH]
        yield ",".join("?" * len(batch)), batch


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
