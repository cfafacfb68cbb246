"""What is particular to the embedded catalog."""

import fcntl
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import feedkit
from feedkit import DownloadManager
from feedkit.cache.db import sqlite
from tests.support import csv, md5, read
from tests.support.catalog import run_sql
from tests.support.children import child
from tests.support.http import Stall


def test_a_reader_of_a_missing_cache_finds_nothing_and_creates_nothing(cache, folder):
    assert cache.get_feed_history("acme") == cache.list_feeds() == []
    assert "there is no cache at" in cache.check()[0]
    with pytest.raises(feedkit.VersionNotFound, match="none yet"):
        cache.open("acme")
    assert not folder.exists()


@pytest.mark.parametrize("victim", ["", "objects", "work"])
def test_a_cache_deleted_under_a_running_app_is_made_anew(acme, folder, cache, victim):
    manager = acme(csv(1), csv(2))
    read(manager)
    shutil.rmtree(folder / victim)
    assert read(manager) == csv(2)
    manager.close()
    assert cache.open("acme").read() == csv(2)


def test_a_download_whose_cache_is_deleted_fails_clearly(acme, folder):
    manager = acme(stall := Stall(csv()), csv())
    waiting = manager.submit("acme")
    stall.wait()
    folder.rename(folder.with_name("gone"))
    with pytest.raises(feedkit.CacheError, match="deleted"):
        waiting.result(30)
    assert read(manager) == csv()


def test_a_download_that_was_reported_as_failed_does_not_publish(acme, folder, monkeypatch):
    # With no poll in between, the worker's report comes first.
    monkeypatch.setattr("feedkit.engine.executor.LocalExecutor.poll_interval", 60)

    def lose_the_marker(stream):
        next(folder.glob("work/*.owner")).unlink()

    manager = acme(csv(), validate=lose_the_marker)
    assert isinstance(manager.submit("acme").exception(30), feedkit.CacheError)
    manager.close()
    assert manager.get_feed_history("acme") == []


@pytest.mark.parametrize("content", [b"", b"not a database" * 500])
def test_a_damaged_catalog_is_reported_and_not_replaced(acme, folder, content):
    folder.mkdir()
    (folder / "catalog.sqlite3").write_bytes(content)
    with pytest.raises(feedkit.CacheError, match=r"is damaged.*backup"):
        read(acme(csv()))
    assert (folder / "catalog.sqlite3").read_bytes() == content


def test_check_reads_the_catalog_too(acme, folder, cache):
    with acme(csv()) as manager:
        read(manager)
    with closing(sqlite3.connect(folder / "catalog.sqlite3")) as database:
        database.executescript(
            "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = "
            "'CREATE INDEX versions_object ON versions (size)' WHERE name = 'versions_object'"
        )
    assert "versions_object" in cache.check()[0]


def test_a_second_machine_is_refused_until_the_first_has_left(acme, folder, monkeypatch):
    first = acme(csv())
    read(first)
    monkeypatch.setattr("feedkit.cache.db.locks._this_machine", lambda: "another")
    second = acme()
    for call in second.get_feed, second.status_download, second.start_download:
        with pytest.raises(feedkit.CacheError, match=r"another machine.*`catalog`"):
            call("acme")
    first.close()
    assert read(second) == csv()
    [mark] = folder.glob("machine-*")
    with mark.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_fingerprint_is_salted(server, tmp_path):
    prints = set()
    for name in "ab":
        with DownloadManager(tmp_path / name) as manager:
            read(manager, uri=server.script("/feed", csv()))
            prints.add(manager.feed_cache.store.read(lambda catalog: catalog.feed("acme").check.fingerprint))
    assert len(prints) == 2


def store_versions(acme, count):
    with acme(*(csv(rows) for rows in range(1, count + 1)), history=100) as manager:
        for _ in range(count):
            read(manager)


def test_a_folder_whose_catalog_is_gone_is_refused_with_the_way_out(acme, folder, cache):
    store_versions(acme, 3)
    for path in folder.glob("catalog.sqlite3*"):
        path.unlink()
    manager = acme(csv())
    for call in manager.get_feed, manager.start_download, manager.status_download, cache.open, lambda _: cache.check():
        with pytest.raises(feedkit.CacheError, match=r"catalog.sqlite3 is gone.*restore a backup.*`objects`"):
            call("acme")
    assert (len(os.listdir(folder / "objects")), list(folder.glob("catalog*"))) == (3, [])
    (folder / "objects").rename(folder.with_name("saved"))
    assert read(manager) == csv()


def test_after_an_older_catalog_is_restored_a_crash_costs_no_file(acme, folder, cache, server, tmp_path):
    store_versions(acme, 2)
    old = {path: path.read_bytes() for path in folder.glob("catalog.sqlite3*")}
    store_versions(acme, 6)
    for path, content in old.items():
        path.write_bytes(content)
    die_before_the_commit = "feedkit.cache.files.folder.sync_path = lambda _: os._exit(9); manager.get_feed('other')"
    with child(die_before_the_commit, folder, server.script("/other", csv(50))) as process:
        assert process.wait() == 9
    assert (folder / "objects" / md5(csv(50))).exists()

    with acme() as manager:
        manager.cancel_download("acme")  # its first commit sweeps up
    names = [f"{md5(csv(rows))}.zst" for rows in range(1, 6)] + [md5(csv(6))]
    assert sorted(os.listdir(folder / "objects")) == sorted(names)
    lost_plain = f"feed 'acme' v2: objects/{md5(csv(2))} is missing"
    assert cache.check() == [lost_plain, f"objects/{names[-1]!r} belongs to no version"]
    assert cache.remove_strays() == names[-1:]  # the others are bases, which this catalog does not know
    assert [cache.open("acme", number).read() for number in (0, 1)] == [csv(2), csv(1)]


def test_no_file_is_removed_while_the_catalog_is_damaged(acme, folder, cache):
    store_versions(acme, 2)
    with closing(sqlite3.connect(folder / "catalog.sqlite3", isolation_level=None)) as connection:
        connection.executescript(
            """PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = replace(sql, 'IS NOT NULL', 'IS NULL') WHERE name = 'feeds_held';
            DELETE FROM versions WHERE number = 1"""
        )
    with pytest.raises(feedkit.CacheError, match="no file was removed"):
        cache.remove_strays()
    assert len(os.listdir(folder / "objects")) == 2


def test_the_log_stays_short_and_is_checkpointed_only_under_the_write_lock(server, new_manager, folder, monkeypatch):
    """Before SQLite 3.51.3, a checkpoint that overlaps a commit can lose it."""
    monkeypatch.setattr(sqlite, "LONGEST_WAL", 200_000)
    real, could_write = sqlite.Connection.rows, []

    def rows(connection, sql, *values):
        if "wal_checkpoint" in sql:
            with closing(sqlite3.connect(folder / "catalog.sqlite3", timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)
        return real(connection, sql, *values)

    monkeypatch.setattr(sqlite.Connection, "rows", rows)
    manager = new_manager(lambda feed_id: server.script("/feed", csv()))
    for number in range(60):
        read(manager, number)
    assert len(could_write) > 3
    assert not any(could_write)
    assert (folder / "catalog.sqlite3-wal").stat().st_size < 400_000
    assert run_sql(manager.feed_cache, "PRAGMA wal_autocheckpoint") == [(0,)]


def test_forget_works_on_a_disk_with_no_room_for_its_commit(acme, folder, monkeypatch):
    manager, real = acme(csv()), sqlite.Connection.commit
    read(manager)
    taken = (folder / "reserve").stat().st_blocks * 512

    def commit(connection):
        if (folder / "reserve").exists():
            raise sqlite3.OperationalError("database or disk is full")
        real(connection)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite.Connection, "commit", commit)
        manager.forget("acme")
    assert (os.listdir(folder / "objects"), (folder / "reserve").stat().st_size) == ([], 1 << 20)
    assert taken >= 1 << 20


def test_an_old_sqlite_is_refused_with_the_oldest_version_that_works(acme, cache, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.23.1")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    for call in cache.list_feeds, lambda: read(acme(csv())):
        with pytest.raises(feedkit.CacheError, match=r"SQLite 3\.23\.1, and feedkit needs 3\.24 or later"):
            call()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 24, 0))
    assert read(acme(csv())) == csv()
