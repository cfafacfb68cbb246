"""What is particular to the embedded catalog."""

import fcntl
import shutil
import sqlite3
from contextlib import closing

import pytest

import feedkit
from feedkit import DownloadManager
from tests.support import csv, read
from tests.support.http import Stall


def test_a_reader_of_a_missing_cache_finds_nothing_and_creates_nothing(cache, folder):
    assert cache.get_feed_history("acme") == cache.list_feeds() == cache.check() == []
    with pytest.raises(feedkit.VersionNotFound, match="none yet"):
        cache.open("acme")
    assert not folder.exists()


@pytest.mark.parametrize("victim", ["", "catalog.sqlite3", "objects", "work"])
def test_a_cache_deleted_under_a_running_app_is_made_anew(acme, folder, cache, victim):
    manager = acme(csv(1), csv(2))
    read(manager)
    (shutil.rmtree if (folder / victim).is_dir() else type(folder).unlink)(folder / victim)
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
