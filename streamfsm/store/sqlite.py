"""A store in one SQLite file, which several processes may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from streamfsm.state import StoreError
from streamfsm.store.bounds import DAYS, MAX_BYTES, TIMEOUT, BoundedStore

_APPLICATION = int.from_bytes(b"sfsm")
_VERSION = 1
_BATCH = 500  # keys in one statement
_EXPIRED_PER_WRITE = 1000
_LONGEST_BOUND = 1 << 20  # bytes of a value; binding one to a statement copies it under the GIL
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
        self._lock = threading.Lock()

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._open() as database:
            return _read(database, keys)

    def write(
        self,
        entries: Mapping[str, bytes | None],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        sizes = self._sizes(entries)
        with self._open() as database, database:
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

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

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
        with self._lock:
            self._check_rest()
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except OSError as error:
                raise StoreError(f"its file cannot be opened ({error.strerror})") from error
            except sqlite3.Error as error:
                raise self._timed_out(self._timeout) if _is_busy(error) else StoreError(error) from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # closing a file that is in use would release this process's locks
            self.path.touch(0o600)  # SQLite gives the journal the same mode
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
