"""Backups: taken while downloads run, brought up to date, and restored."""

import fcntl
import itertools
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.maintenance import backup as backup_module
from tests.support import csv, md5, read
from tests.support.catalog import run_sql
from tests.support.http import Stall, static, status


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)


@pytest.fixture
def copy(tmp_path):
    with FeedCache(tmp_path / "backups" / "nightly") as copy:
        yield copy


def everything(cache):
    feeds = cache.list_feeds()
    return feeds, [(cache.get_feed_history(one["feed_id"]), cache.get_attempts(one["feed_id"])) for one in feeds]


def test_a_restored_backup_has_everything_and_goes_on_with_a_304(server, new_manager, cache, copy, tmp_path):
    feeds = {
        "acme": server.script("/a", csv(1), static(csv(2))),
        "bü\0": {"location": server.script("/b", csv(90), csv(3)), "max_shrink": 0.5},
        "down": server.script("/c", status(404)),
    }
    manager = new_manager(feeds, defaults={"cooldown": 0})
    for feed_id in [*feeds] * 2:
        manager.submit(feed_id).exception(30)
    size = sum(len(csv(rows)) for rows in (1, 2, 90, 3))
    assert cache.backup(copy.path) == {"feeds": 3, "versions": 3, "copied": 4, "copied_bytes": size}
    assert (everything(copy), copy.check()) == (everything(cache), [])

    copy.close()
    with DownloadManager(
        shutil.copytree(copy.path, tmp_path / "restored"), feeds, defaults={"cooldown": 0}
    ) as restored:
        assert (read(restored), server.requests[-1].headers["If-None-Match"]) == (csv(2), '"one"')
        assert restored.accept("bü\0")["checksum"] == md5(csv(3))


def test_run_again_it_copies_what_is_new_mends_what_is_damaged_and_removes_what_was_pruned(
    server, new_manager, cache, copy
):
    feeds = {"acme": server.script("/a", csv(1), csv(2), csv(3)), "old": server.script("/b", csv(9))}
    manager = new_manager(feeds, defaults={"cooldown": 0, "history": 2})
    for feed_id in "acme", "acme", "old":
        read(manager, feed_id)
    cache.backup(copy.path)
    assert cache.backup(copy.path)["copied"] == 0
    read(manager)
    manager.forget("old")
    (damaged := copy.path / "objects" / md5(csv(2))).chmod(0o644)
    damaged.write_bytes(csv(2, "x"))
    assert cache.backup(copy.path)["copied"] == 2
    assert (everything(copy), copy.check()) == (everything(cache), [])
    assert sorted(os.listdir(copy.path / "objects")) == sorted([md5(csv(2)), md5(csv(3))])


def test_it_holds_no_claim_and_no_message(server, new_manager, cache, copy):
    feeds = {"acme": server.script("/a", csv(1), stall := Stall(csv(2)))}
    manager = new_manager(feeds, dirigent=server.script("/done", status(500)))
    read(manager)
    manager.start_download("acme", force_download=True)
    stall.wait()
    cache.backup(copy.path)
    assert copy.list_feeds()[0]["status"]["state"] == "finished"
    assert (len(run_sql(cache, "SELECT 1 FROM outbox")), run_sql(copy, "SELECT 1 FROM outbox")) == (1, [])


@pytest.mark.parametrize("history", [1, 2])
def test_a_version_that_is_pruned_in_the_middle_of_a_backup_is_no_loss(acme, cache, copy, monkeypatch, history):
    manager, real = acme(csv(1), csv(2), csv(3), history=history), backup_module._Backup._copy_files
    read(manager)
    read(manager)

    def late(*arguments):
        read(manager)
        return real(*arguments)

    monkeypatch.setattr(backup_module._Backup, "_copy_files", late)
    cache.backup(copy.path)
    assert (copy.open("acme").read(), copy.check()) == (csv(3 if history == 1 else 2), [])


def test_every_backup_is_sound_while_downloads_run(server, new_manager, cache, copy):
    numbers, done = itertools.count(), threading.Event()
    server.fallback = lambda exchange: exchange.answer(csv(200, str(next(numbers))))
    manager = new_manager(lambda feed_id: server.url, defaults={"cooldown": 0, "history": 1})

    def sweep():
        return [future.result(30) for future in [manager.submit(number) for number in range(8)]]

    def keep_sweeping():
        while not done.is_set():
            sweep()

    sweep()
    (thread := threading.Thread(target=keep_sweeping)).start()
    try:
        for _ in range(10):
            assert (cache.backup(copy.path)["versions"], copy.check()) == (8, [])
    finally:
        done.set()
        thread.join()


def test_damage_in_the_cache_is_reported_and_the_rest_is_backed_up(server, new_manager, cache, copy, folder):
    feeds = {"acme": server.script("/a", csv(1), csv(2)), "b": server.script("/b", csv(9))}
    manager = new_manager(feeds, defaults={"cooldown": 0, "history": 1})
    for feed_id in "acme", "b":
        read(manager, feed_id)
    cache.backup(copy.path)
    read(manager)
    (folder / "objects" / md5(csv(2))).unlink()
    run_sql(cache, "UPDATE feeds SET state = '' WHERE feed_id = 'b'")
    with pytest.raises(feedkit.CacheError, match=rf"damaged.*'acme', objects/{md5(csv(2))}; feed 'b'"):
        cache.backup(copy.path)
    assert (copy.open("acme").read(), copy.open("b").read(), copy.check()) == (csv(1), csv(9), [])


def test_it_overwrites_nothing_but_an_unused_backup_of_this_cache(acme, server, cache, folder, tmp_path):
    with pytest.raises(feedkit.CacheError, match="there is no cache"):
        cache.backup(tmp_path / "early")
    read(acme(csv()))
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "backup").write_text("")
    cache.backup(tmp_path / "used")
    for name in "other", "used":
        with DownloadManager(tmp_path / name) as manager:
            read(manager, "own", uri=server.url + "/feed")
    with FeedCache(tmp_path / "other") as other:
        other.backup(tmp_path / "backup of other")
    for name in "papers", "other", "used", "backup of other":
        with pytest.raises(feedkit.CacheError, match="holds other files"):
            cache.backup(tmp_path / name)
    for inside in folder, folder / "objects" / "copy":
        with pytest.raises(feedkit.CacheError, match="in the cache itself"):
            cache.backup(inside)
    assert (os.listdir(tmp_path / "papers"), (tmp_path / "early").exists()) == (["backup"], False)


def test_two_backups_into_one_folder_do_not_overlap_and_a_private_cache_stays_private(acme, cache, folder, copy):
    folder.mkdir(0o700)
    read(acme(csv()))
    cache.backup(copy.path)
    assert copy.path.stat().st_mode & 0o077 == 0
    with (copy.path / "feedkit-backup").open() as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        with pytest.raises(feedkit.CacheError, match="another backup"):
            cache.backup(copy.path)


@pytest.mark.parametrize("downloads_since", [0, 3], ids=["fewer versions", "other versions"])
def test_a_cache_that_has_gone_back_in_time_does_not_take_the_backup_with_it(
    acme, server, cache, copy, tmp_path, downloads_since
):
    manager = acme(*map(csv, range(1, 9)))
    read(manager)
    cache.backup(tmp_path / "monday")
    read(manager)
    cache.backup(copy.path)
    with DownloadManager(tmp_path / "monday") as restored:
        for _ in range(downloads_since):
            read(restored, uri=server.url + "/feed", force_download=True)
        with pytest.raises(feedkit.CacheError, match=r"versions of feed 'acme' that.*a new folder"):
            restored.feed_cache.backup(copy.path)
    assert everything(copy) == everything(cache)


def without_its_log(backup, path):
    return FeedCache(shutil.copytree(backup.path, path, ignore=shutil.ignore_patterns("*-wal", "*-shm")))


def test_the_catalogs_file_of_a_finished_backup_is_complete_without_its_log(acme, cache, copy, tmp_path):
    manager = acme(csv(1), csv(2))
    for run in "first", "second":
        read(manager)
        cache.backup(copy.path)
        assert {"catalog.sqlite3-wal", "catalog.sqlite3-shm"} <= set(os.listdir(copy.path))  # for a read-only user
        with without_its_log(copy, tmp_path / run) as restored:
            assert (everything(restored), restored.remove_strays()) == (everything(cache), [])


def test_a_backup_does_not_count_as_finished_while_a_reader_keeps_its_file_incomplete(
    acme, cache, copy, tmp_path, monkeypatch
):
    manager = acme(csv(1), csv(2))
    read(manager)
    cache.backup(copy.path)
    read(manager)
    monkeypatch.setattr("feedkit.cache.db.sqlite.LONGEST_LOCK_WAIT", 0.05)
    with closing(sqlite3.connect(copy.path / "catalog.sqlite3", isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM meta")
        with pytest.raises(feedkit.CacheError, match="stays locked"):
            cache.backup(copy.path)
    cache.backup(copy.path)
    with without_its_log(copy, tmp_path / "restored") as restored:
        assert everything(restored) == everything(cache)


def test_the_error_for_a_damaged_catalog_says_to_restore_the_whole_folder(copy):
    copy.path.mkdir(parents=True)
    (copy.path / "catalog.sqlite3").write_bytes(b"x" * 4096)
    with pytest.raises(feedkit.CacheError, match=r"is damaged.*a backup's whole folder"):
        copy.list_feeds()


def access(folder):
    """The modes and the group of a folder, and of what stands in it."""
    paths = {"cache": folder, "objects": folder / "objects", "catalog": folder / "catalog.sqlite3"}
    found = {name: path.stat() for name, path in (paths | {"version": folder / "objects" / md5(csv())}).items()}
    return {name: (one.st_mode & 0o7777, one.st_gid) for name, one in found.items()}


@pytest.mark.parametrize("target", ["new", "empty", "open backup"])
def test_a_backup_has_the_mode_and_group_of_its_cache(acme, cache, folder, copy, target):
    group = 61000 if os.geteuid() == 0 else os.getgroups()[-1] if os.getgroups() else os.getegid()
    folder.mkdir()
    os.chown(folder, -1, group)
    folder.chmod(0o2770)
    read(acme(csv()))
    if target == "open backup":
        cache.backup(copy.path)
        for path in copy.path.rglob("*"):
            os.chown(path, -1, os.getegid())
            path.chmod(0o755)
    if target != "new":
        copy.path.mkdir(parents=True, exist_ok=True)
        copy.path.chmod(0o755)
    cache.backup(copy.path)
    modes = {"cache": 0o2770, "objects": 0o2770, "catalog": 0o660, "version": 0o440}
    assert access(copy.path) == {name: (mode, group) for name, mode in modes.items()}
