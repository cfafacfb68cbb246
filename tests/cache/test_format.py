"""A cache of each released format opens, whole, and its migration is safe. The samples in formats/ never change."""

import itertools
import multiprocessing
import os
import re
import signal
import sqlite3
import time
from contextlib import closing

import psycopg
import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.db import migrations
from tests.support import ROOT, csv, md5, read, until
from tests.support.catalog import run_sql
from tests.support.children import exit_code, forked
from tests.support.http import Stall

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
SHOP = "https://shop.example/"
WRITTEN_AT = 1.7e9


def write_sample(number, folder, catalog=None):
    (folder / "objects").mkdir(parents=True)
    text = (ROOT / f"tests/formats/{number}.sql").read_text()
    for rows in (1, 2, 9) if number < 3 else (1, 3, 33, 60):
        (folder / "objects" / md5(csv(rows))).write_bytes(csv(rows))
    for name, digits in re.findall(r"^-- (objects/\S+) (\w+)$", text, re.M):
        (folder / name).write_bytes(bytes.fromhex(digits))
    with closing(sqlite3.connect(":memory:" if catalog else folder / "catalog.sqlite3")) as sample:
        sample.executescript(text + "PRAGMA journal_mode = wal;")
        if catalog:
            copy_to_postgres(sample, catalog)
            (folder / "catalog.postgresql").write_text(sample.execute("SELECT salt FROM meta").fetchone()[0])


def copy_to_postgres(sample, catalog):
    with psycopg.connect(catalog) as database:
        for kind, name, sql in sample.execute("SELECT type, name, sql FROM sqlite_master ORDER BY type DESC"):
            if not name.startswith("sqlite_"):
                database.execute(sql.replace("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGSERIAL PRIMARY KEY"))
                for row in sample.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                    database.execute(f"INSERT INTO {name} VALUES ({','.join(['%s'] * len(row))})", row)
        for table in "attempts", "outbox":
            database.execute(f"SELECT setval('{table}_seq_seq', 1000)")


def stored_format(cache):
    return cache.store.read(lambda catalog: catalog.execute("SELECT format FROM meta"))[0][0]


def require_whole(cache):
    assert cache.check() == []
    wanted = [("acme", 0), ("acme", "v1"), ("bücher", 0), ("bücher", "held")]
    assert [cache.open(*one).read() for one in wanted] == [csv(2), csv(1), csv(9), csv(1)]
    assert [one["status"].get("error_code") for one in cache.get_attempts("bücher")] == ["feed_shrank", None]
    [summary] = cache.list_feeds("bücher")
    assert (summary["hold"]["checksum"], summary["last_failure"]["error_code"]) == (md5(csv(1)), "feed_shrank")
    assert (summary["failing_since"], cache.list_readers()) == (summary["last_failure"]["date"], [])


def test_format_1(folder, new_manager, cache, requests_mock, monkeypatch):
    write_sample(1, folder)
    monkeypatch.setattr(time, "time", lambda: WRITTEN_AT + 10)
    dirigent = requests_mock.post(SHOP + "done")
    feeds = {"acme": SHOP + "a", "bücher": {"location": SHOP + "b", "max_shrink": 0.5}, "busy": SHOP + "c"}
    manager = new_manager(feeds, dirigent=SHOP + "done")

    assert cache.check() == []
    assert [read(manager), read(manager, history="v1"), read(manager, "bücher", history=0)] == [csv(2), csv(1), csv(9)]
    assert isinstance(manager.submit("busy").exception(), feedkit.SourceUnavailable)
    assert [one["status"].get("error_code") for one in manager.get_attempts("bücher")] == ["feed_shrank", None]
    until(lambda: dirigent.call_count == 3)
    assert manager.accept("bücher")["version"] == "v2"

    monkeypatch.setattr(time, "time", lambda: WRITTEN_AT + 1000)
    requests_mock.get(SHOP + "a", request_headers={"If-None-Match": '"2"'}, status_code=304)
    assert manager.submit("acme").result()["version"] == "v2"
    assert stored_format(cache) == migrations.FORMAT


def test_format_2(folder, any_catalog, requests_mock, monkeypatch):
    write_sample(2, folder, any_catalog)
    monkeypatch.setattr(time, "time", lambda: WRITTEN_AT + 10)
    monkeypatch.setattr("feedkit.cache.db.postgres._META", f"SELECT format, salt, {time.time()}::float8 FROM meta")
    feeds = {"acme": {"location": SHOP + "a", "schedule": "@daily"}, "paused": SHOP + "p"}
    with DownloadManager(folder, feeds, catalog=any_catalog) as manager:
        cache = manager.feed_cache
        assert cache.check() == []
        assert [read(manager), read(manager, history="v1"), read(manager, "bücher", history="held")] == [
            *(csv(2), csv(1), csv(1))
        ]
        assert [one["count"] for one in cache.get_attempts("acme", "2023-01-01")] == [1, 2, 1]
        assert (cache.list_readers()[0]["behind"], cache.get_feed_history("acme")[0]["origin"]) == (3, "download")
        assert cache.list_feeds("acme")[0]["checked"] == cache.get_feed_history("acme")[0]["date"]
        updates = [(one.previous, [change["key"] for change in one.diff()]) for one in cache.updates("db", "acme")]
        assert (updates, cache.check()) == ([(None, ["0", "1"])], [])
        assert (cache.list_readers()[0]["behind"], read(manager, "paused", force_download=True)) == (3, csv(1))
        manager.resume("paused")
        requests_mock.get(SHOP + "p", content=csv(2))
        assert "rolled back" in str(manager.submit("paused").exception())


def test_format_3(folder, any_catalog, requests_mock, monkeypatch):
    write_sample(3, folder, any_catalog)
    monkeypatch.setattr(time, "time", lambda: WRITTEN_AT + 10)
    monkeypatch.setattr("feedkit.cache.db.postgres._META", f"SELECT format, salt, {time.time()}::float8 FROM meta")
    feeds, told = {"acme": {"location": SHOP + "a", "key": ["id", "name"], "ignore_fields": ["time"]}}, []
    with DownloadManager(folder, feeds, catalog=any_catalog, alerts=told.extend) as manager:
        cache = manager.feed_cache
        assert (cache.check(), read(manager), requests_mock.called) == ([], csv(33), False)
        assert [read(manager, history=f"v{number}") for number in (1, 2, 3)] == [csv(30), csv(31), csv(32)]
        assert [[change["key"] for change in one.diff()] for one in cache.updates("db", "acme")] == [
            [("31", "a-31"), ("32", "a-32")]
        ]
        assert [one["origin"] for one in cache.get_feed_history("paused")] == ["rollback", "download", "download"]
        assert [(one["host"], one["paused"], one["held"]) for one in cache.list_feeds(["bücher", "paused"])] == [
            ("shop.example", False, True),
            ("shop.example", True, False),
        ]
        assert (manager.accept("bücher")["checksum"], cache.check()) == (md5(csv(1)), [])
    assert [(alert["feed_id"], alert["event"]) for alert in told] == [("bücher", "held")]


def test_a_backup_of_format_2_opens_and_is_brought_up_to_date(folder, cache, tmp_path, requests_mock):
    for one in folder, tmp_path / "backup":
        write_sample(2, one)
    (tmp_path / "backup" / "feedkit-backup").write_text(cache.store.read(lambda catalog: catalog.salt))
    requests_mock.get(SHOP + "a", content=csv(3))
    with DownloadManager(folder, {"acme": SHOP + "a"}) as manager, FeedCache(tmp_path / "backup") as backup:
        assert (backup.open("acme").read(), stored_format(backup)) == (csv(2), 2)
        read(manager, force_download=True)
        assert cache.backup(backup.path)["copied"] == 1
        assert ([backup.open("acme", one).read() for one in range(3)], backup.check()) == ([csv(3), csv(2), csv(1)], [])


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("at_once", [False, True])
def test_an_older_cache_is_packed_as_its_feeds_change_or_at_once(folder, cache, requests_mock, number, at_once):
    write_sample(number, folder)
    assert (cache.disk_usage("acme"), cache.open("acme", "2030-01-01").read()) == ({"v2": 36, "v1": 25}, csv(2))
    if at_once:
        cache.pack()
    else:
        requests_mock.get(SHOP + "a", content=csv(3))
        with DownloadManager(folder, {"acme": SHOP + "a"}) as manager:
            assert read(manager, force_download=True) == csv(3)
    assert (folder / "objects" / f"{md5(csv(1))}.zst").exists()
    assert ([cache.open("acme", one).read() for one in ("v1", "v2")], cache.check()) == ([csv(1), csv(2)], [])


@pytest.mark.parametrize(("begun", "previous"), [("[]", "v1"), ("[2]", None)])
def test_a_reader_of_every_version_keeps_its_previous_unless_it_had_begun_a_diff(folder, cache, begun, previous):
    write_sample(2, folder)
    with closing(sqlite3.connect(folder / "catalog.sqlite3")) as sample, sample:
        sample.execute("UPDATE positions SET every_version = 1, begun = ? WHERE feed_id = 'acme'", [begun])
    [update] = cache.updates("db", "acme", every_version=True)
    assert (update.previous or {}).get("version") == previous


def test_reading_does_not_migrate(folder, any_catalog):
    write_sample(1, folder, any_catalog)
    with FeedCache(folder, any_catalog) as cache:
        require_whole(cache)
        assert stored_format(cache) == 1


def test_the_log_of_format_1_is_remembered_and_its_versions_reach_a_reader(folder, any_catalog, monkeypatch, tmp_path):
    write_sample(1, folder, any_catalog)
    monkeypatch.setattr("feedkit.cache.catalog.events.KEEP_SECONDS", 10**9)

    def remembered(cache):
        return [one["status"].get("error_code", "new version") for one in cache.get_attempts("bücher", "2000-01-01")]

    with FeedCache(folder, any_catalog) as cache, FeedCache(tmp_path / "copy") as copy:
        cache.backup(copy.path)
        assert remembered(cache) == remembered(copy) == ["feed_shrank", "new version"]
        assert {(one.feed_id, one.version["version"]) for one in cache.updates("db")} == {
            ("acme", "v2"),
            ("bücher", "v1"),
        }
        assert (remembered(cache), stored_format(cache)) == (remembered(copy), migrations.FORMAT)


def fetch(folder, catalog, feed_id, url):
    with DownloadManager(folder, catalog=catalog) as manager:
        assert read(manager, feed_id, uri=url) == csv(3)


def test_eight_processes_may_migrate_at_once(folder, any_catalog, server):
    write_sample(1, folder, any_catalog)
    url, barrier = server.script("/feed", csv(3)), multiprocessing.get_context("fork").Barrier(8)

    def race(number):
        barrier.wait()
        fetch(folder, any_catalog, number, url)

    assert [exit_code(process) for process in [forked(race, number) for number in range(8)]] == [0] * 8
    with FeedCache(folder, any_catalog) as cache:
        require_whole(cache)
        assert (stored_format(cache), len(cache.list_feeds())) == (migrations.FORMAT, 11)


def test_a_migration_may_be_killed_after_any_statement(tmp_path, any_catalog, server, request):
    url, real = server.script("/feed", csv(3)), migrations.migrate

    def die_after(statements, folder, catalog):
        count = itertools.count(1)

        def migrate(execute, found):
            def counted(*arguments):
                execute(*arguments)
                if next(count) == statements:
                    os.kill(os.getpid(), signal.SIGKILL)

            real(counted, found)

        migrations.migrate = migrate
        fetch(folder, catalog, "new", url)

    for statements in itertools.count(1):
        folder, catalog = tmp_path / str(statements), any_catalog and request.getfixturevalue("postgres").new_catalog()
        write_sample(1, folder, catalog)
        if exit_code(forked(die_after, statements, folder, catalog)) == 0:
            break
        with FeedCache(folder, catalog) as cache:
            assert stored_format(cache) == 1
            require_whole(cache)
            fetch(folder, catalog, "new", url)
            require_whole(cache)
    assert statements == 1 + sum(len(steps) + 1 for steps in migrations.STEPS.values())


def test_a_download_that_a_newer_release_overtakes_with_its_migration_fails_and_publishes_nothing(
    folder, any_catalog, server
):
    feeds = {"acme": server.script("/feed", csv(1), stall := Stall(csv(2)))}
    with DownloadManager(folder, feeds, catalog=any_catalog) as manager:
        read(manager)
        waiting = manager.submit("acme", force_download=True)
        stall.wait()
        run_sql(manager.feed_cache, "UPDATE meta SET format = format + 1")
        stall.release()
        assert "upgrade feedkit" in str(waiting.exception(30))
    assert os.listdir(folder / "objects") == [md5(csv(1))]


@pytest.mark.services
def test_a_move_that_format_1_left_just_before_its_end_is_completed(folder, postgres, server):
    write_sample(1, folder, catalog := postgres.new_catalog())
    with psycopg.connect(catalog) as database:
        database.execute("UPDATE meta SET format = 0")
    with FeedCache(folder, catalog) as cache:
        require_whole(cache)
        fetch(folder, catalog, "new", server.script("/feed", csv(3)))
        assert stored_format(cache) == migrations.FORMAT
