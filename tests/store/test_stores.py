"""One suite for every store, and then what is special to each."""

import os
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from textwrap import dedent

import pytest
import valkey

from streamfsm.store import StoreError, choose, open_store
from streamfsm.store.sqlite import SQLiteStore
from streamfsm.store.valkey import ValkeyStore
from tests.state.support import wait_until
from tests.support.valkey_process import ValkeyProcess

KILOBYTE = bytes(range(256)) * 4


def test_reads_what_was_written_replaced_and_deleted(each_store):
    assert each_store.read([]) == []
    assert each_store.write({"a": KILOBYTE, "é\0 '": b"2", "c": b"3", "empty": b""})
    assert each_store.write({"a": b"1", "c": None, "never": None})
    keys = ["c", "a", "é\0 '", "a", "é", "empty"]
    assert each_store.read(keys) == [None, b"1", b"2", b"1", None, b""]


def test_a_value_of_megabytes_is_kept_whole_and_replaced(each_store):
    for value in KILOBYTE * 3000, KILOBYTE[::-1] * 2000:
        each_store.write({"large": value, "small": b"1"})
        assert each_store.read(["large", "small"]) == [value, b"1"]


def test_takes_thousands_of_keys_at_once(each_store):
    entries = {f"k{n}": b"%d" % n for n in range(9000)}
    each_store.write(entries)
    each_store.write({}, renew=list(entries))
    assert each_store.read(list(entries)) == list(entries.values())


def test_a_write_whose_expectation_fails_changes_nothing(each_store):
    each_store.write({"a": b"1"})
    for expect in {"a": b"0"}, {"a": None}, {"b": b""}, {"a": b"1", "b": b"1"}:
        assert not each_store.write({"a": b"2", "b": b"2"}, expect=expect)
    assert each_store.read(["a", "b"]) == [b"1", None]
    assert each_store.write({"a": b"2"}, expect={"a": b"1", "b": None})
    assert each_store.read(["a"]) == [b"2"]


def test_racing_writers_lose_no_update(place):
    stores = [open_store(place)] * 4 if place == "memory" else [open_store(place) for _ in range(4)]

    def count(store):
        for _ in range(15):
            while not store.write(
                {"n": (seen := store.read(["n"])[0] or b"") + b"."}, expect={"n": seen or None}
            ):
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, stores))
    assert stores[0].read(["n"]) == [b"." * 60]
    for store in stores:
        store.close()


def test_entries_expire_and_renewing_does_not_revive_them(place):
    with open_store(place, days=0.05 / 86400) as store:
        store.write({"a": b"1"})
        wait_until(lambda: store.read(["a"]) == [None])
        store.write({"b": b"2"}, renew=["a"])
        assert store.read(["a"]) == [None]


def test_renewing_gives_a_new_lifetime(each_store):
    each_store.write({"a": b"1"})
    each_store.lifetime = 0.05  # a shorter one, so that the test races no clock
    each_store.write({}, renew=["a"])
    assert wait_until(lambda: each_store.read(["a"]) == [None])


def test_the_cap_evicts_what_was_used_longest_ago(place):
    with open_store(place, max_bytes=5000) as store:
        store.write({"root": KILOBYTE})
        for n in range(20):
            store.write({f"k{n}": KILOBYTE}, renew=["root"])
            store.write({f"k{n}": KILOBYTE})  # a replaced value counts once
        keys = ["root", *(f"k{n}" for n in range(20))]
        assert [key for key, value in zip(keys, store.read(keys), strict=True) if value] == [
            *("root", "k17", "k18", "k19")
        ]
        with pytest.raises(StoreError, match="larger than its cap"):
            store.write({"huge": KILOBYTE * 5})
        assert store.read(["root"]) == [KILOBYTE]


def test_can_be_used_after_closing(each_store):
    each_store.write({"a": b"1"})
    each_store.close()
    each_store.close()
    assert each_store.read(["a"]) == [b"1"]


@pytest.mark.parametrize("bounds", [{"days": 0}, {"days": float("nan")}, {"max_bytes": 0}])
def test_refuses_bounds_that_hold_nothing(place, bounds):
    with pytest.raises(ValueError, match="must be positive"):
        open_store(place, **bounds)


def test_sqlite_makes_its_files_at_first_use_for_their_owner_alone(tmp_path):
    folder = tmp_path / "state" / "streamfsm"
    with open_store(folder / "responses.db") as store:
        assert not folder.exists()
        store.write({"a": b"1"})
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}
    assert modes == dict.fromkeys(["responses.db", "responses.db-wal", "responses.db-shm"], 0o600)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_sqlite_wipes_what_was_deleted_or_expired(tmp_path):
    with open_store(path := tmp_path / "db", days=0.05 / 86400) as store:
        store.write({"expires": b"first secret", "deleted": b"second secret"})
        store.write({"deleted": None})
        wait_until(lambda: store.read(["expires"]) == [None])
        store.write({"other": b"in plain view"})
    assert b"in plain view" in path.read_bytes()
    assert b"secret" not in path.read_bytes()


def test_sqlite_leaves_alone_a_file_that_is_not_its_own(tmp_path):
    (text := tmp_path / "notes.txt").write_text("my notes, " * 100)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    with open_store(later := tmp_path / "later.db") as store:
        store.write({"a": b"1"})
    with closing(sqlite3.connect(later)) as database:
        database.execute("PRAGMA user_version = 2")
    for path, told in (text, "not a database"), (other, "another program's"), (later, "later version"):
        before = path.read_bytes()
        with pytest.raises(StoreError, match=told):
            open_store(path).write({"a": b"2"})
        assert path.read_bytes() == before
    with pytest.raises(StoreError, match="cannot be opened") as raised:
        open_store(text / "db").read(["a"])
    assert str(tmp_path) not in str(raised.value)


def test_sqlite_gives_up_on_a_lock_and_recovers(tmp_path):
    with SQLiteStore(path := tmp_path / "db", timeout=0.05) as store:
        store.write({"a": b"1"})
        with closing(sqlite3.connect(path)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            for _ in range(2):
                with pytest.raises(StoreError, match="in time"):
                    store.write({"a": b"2"})
        assert wait_until(lambda: tried(store)) == [b"1"]


def tried(store):
    try:
        return store.read(["a"])
    except StoreError:
        return None


def test_valkey_says_why_it_fails_and_recovers(needs_valkey):
    with ValkeyProcess("--requirepass", "hunter2") as server:
        with pytest.raises(StoreError, match="password"):
            open_store(server.url).read(["a"])
        url = server.url.replace("valkey://", "redis://:hunter2@")
        store, impatient = open_store(url), ValkeyStore(url, timeout=0.05)
        store.write({"a": b"1"})
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreError, match="in time"):
            impatient.read(["a"])
        server.process.send_signal(signal.SIGCONT)
        assert wait_until(lambda: tried(impatient)) == [b"1"]
        with valkey.from_url(url) as client:
            client.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="maxmemory"):
            store.write({"a": b"2"})
    with pytest.raises(StoreError, match="cannot be reached"):
        store.read(["a"])
    with server:
        assert store.write({"a": b"3"})


def test_valkey_expires_entries_with_no_proxy_running(valkey_url):
    open_store(valkey_url, days=2).write({"a": b"1"})
    with valkey.from_url(valkey_url) as client:
        assert 86400 < client.ttl("streamfsm:1:a") <= 2 * 86400


def test_the_default_is_a_file_in_the_state_folder_that_is_not_made_yet(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    path, line = choose(None, workers=2)
    assert path == str(tmp_path / "streamfsm" / "responses.sqlite3")
    assert path in line
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    assert choose(None)[0] == str(tmp_path / ".local/state/streamfsm/responses.sqlite3")
    assert not os.listdir(tmp_path)


def test_a_place_that_cannot_be_written_means_no_store_and_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in tmp_path / "file" / "db", tmp_path:
        where, line = choose(str(path))
        assert open_store(where) is None
        assert f"{path} cannot be written" in line


def test_other_choices(store, monkeypatch):
    assert open_store(store) is store
    assert [choose(word)[0] for word in ("none", "memory")] == ["none", "memory"]
    assert choose("redis://:hunter2@127.0.0.1:1/2?password=x")[1].endswith(" redis://127.0.0.1:1/2.")
    for flag, told in (
        ("memory", "workers"),
        ("postgres://x", "must be a path"),
        ("valkey://:a/b@c", "not valid"),
    ):
        with pytest.raises(ValueError, match=told):
            choose(flag, workers=2)
    monkeypatch.setitem(sys.modules, "streamfsm.store.valkey", None)
    with pytest.raises(ValueError, match=r"\.\[valkey\]"):
        choose("valkey://127.0.0.1")


def test_sizes_are_told_without_reading(each_store):
    each_store.write({"a": KILOBYTE * 100, "b": b"1"})
    large, small, absent = each_store.sizes(["a", "b", "c"])
    assert (large // 1000, 0 < small < 200, absent) == (102, True, 0)


def python(script, *arguments):
    command = [sys.executable, "-c", dedent(script), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()


def test_sqlite_erases_its_journal_too_and_later_if_a_reader_is_in_the_way(tmp_path):
    def is_on_disk():  # Another process looks, since closing the file here would release SQLite's locks.
        return not subprocess.run(["grep", "-qr", "PRIVATE", tmp_path]).returncode

    with SQLiteStore(path := tmp_path / "db") as store, closing(sqlite3.connect(path)) as reader:
        store.write({"a": b"PRIVATE"})
        assert is_on_disk() and store.write({"a": None}) and not is_on_disk()
        store.write({"a": b"PRIVATE"})
        reader.execute("BEGIN").execute("SELECT * FROM total").fetchall()
        assert store.write({"a": None}) and is_on_disk()
        reader.rollback()
        assert store.write({"b": b"1"}) and not is_on_disk()


@pytest.mark.parametrize("room", [300_000, 6_000_000])
def test_sqlite_that_has_filled_its_room_can_be_emptied(tmp_path, room):
    script = """
        import itertools, resource, sys
        from streamfsm.store import StoreError, open_store
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
        store = open_store(sys.argv[1])
        try:
            for count in itertools.count():
                store.write({str(count): bytes(50_000)})
        except StoreError:
            print(count > 2, all(store.write({str(n): None}) for n in range(count)))
        print(store.write({"a": bytes(50_000)}))
    """
    assert python(script, tmp_path / "db", room) == ["True"] * 3


def test_sqlite_leaves_some_of_its_disk_free(tmp_path, monkeypatch):
    with SQLiteStore(tmp_path / "db") as store:
        store.write({"a": KILOBYTE * 100})
        nearly_full = shutil.disk_usage(tmp_path)._replace(total=1 << 40, free=1 << 20)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
        with pytest.raises(StoreError, match="full"):
            store.write({"b": KILOBYTE * 50})
        assert store.write({"a": None}) and store.write({"b": KILOBYTE * 50})


def test_sqlite_keeps_what_a_forked_child_wrote_after_its_parent_closed(tmp_path):
    script = """
        import os, sys
        from streamfsm.store import open_store
        store, (wait, go) = open_store(sys.argv[1]), os.pipe()
        store.write({"parent": b"1"})
        if not os.fork():
            os.read(wait, 1)
            os._exit(not store.write({"child": b"2"}))
        store.close()
        os.write(go, b"x")
        print(os.wait()[1], *store.read(["parent", "child"]))
    """
    assert python(script, tmp_path / "db") == ["0", "b'1'", "b'2'"]


def test_sqlite_makes_its_file_anew_if_that_is_removed(tmp_path):
    with SQLiteStore(path := tmp_path / "db") as store:
        store.write({"a": b"1"})
        path.unlink()
        store.write({"b": b"2"})
    with SQLiteStore(path) as store:
        assert store.read(["a", "b"]) == [None, b"2"]


def test_sqlite_keeps_no_thread_waiting_for_long_behind_another(tmp_path):
    with SQLiteStore(tmp_path / "db", timeout=0.05) as store, store._open():
        assert tried(store) is None


def test_valkey_at_its_maxmemory_can_be_emptied(needs_valkey):
    with ValkeyProcess() as server, valkey.from_url(server.url) as client, open_store(server.url) as store:
        store.write({"a": b"1", "count": b"1"})
        client.config_set("maxmemory", 1)
        assert store.write({"count": b"0", "a": None}) and store.read(["a", "count"]) == [None, b"0"]


def test_valkey_follows_its_name_to_a_new_primary(needs_valkey, monkeypatch):
    with ValkeyProcess() as old, ValkeyProcess() as new, open_store(old.url) as store:
        store.write({"a": b"1"})
        with valkey.from_url(old.url) as client:
            client.replicaof("127.0.0.1", new.port)
        look_up = socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", lambda host, port, *rest: look_up(host, new.port, *rest))
        assert store.write({"b": b"2"}) and open_store(new.url).read(["b"]) == [b"2"]


@pytest.mark.parametrize("password", ["PRIVATE/word", "1234/PRIVATE", "PRIVATE#word"])
def test_a_url_that_a_password_breaks_is_refused_without_quoting_it(password):
    with pytest.raises(ValueError, match="%2F") as caught:
        choose(f"valkey://:{password}@127.0.0.1:9")
    assert "PRIVATE" not in str(caught.value)


def test_a_user_with_no_home_stores_nothing(monkeypatch):
    for name in "HOME", "XDG_STATE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for flag in None, "~/store":
        assert choose(flag)[0] == "none" and "no home" in choose(flag)[1]
