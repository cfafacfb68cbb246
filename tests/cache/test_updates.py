"""Importers get each version once, through `FeedCache.updates`, on both catalogs."""

import errno
import itertools
import os
import random
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import feedkit
from feedkit import FeedCache
from feedkit.cache.db import sqlite
from tests.support import csv, md5, noise, read, until, until_packed
from tests.support.catalog import run_sql
from tests.support.children import child, exit_code, forked
from tests.support.daemons import Postgres, open_folder

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.fixture
def publish(server, new_manager, monkeypatch):
    """Publishes a body, or a table of prices by id. Only the newest version stays, unless a reader needs others."""
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    defaults = {"cooldown": 0, "history": 1, "strict": False, "key": "id"}
    usual = new_manager(lambda feed_id: f"{server.url}/{feed_id}", defaults=defaults)

    def publish(body, feed_id="acme", manager=usual):
        if isinstance(body, dict):
            body = ("id,price\n" + "".join(f"{key},{price}\n" for key, price in body.items())).encode()
        server.script(f"/{feed_id}", body)
        return manager.submit(feed_id).result()

    publish.manager = usual
    return publish


def named(update):
    return update.feed_id, update.previous and update.previous["version"], update.version["version"]


def finish_all(cache, reader="db", **options):
    seen = []
    for update in cache.updates(reader, **options):
        seen.append(named(update))
        update.done()
    return seen


def stored(cache, feed_id="acme"):
    return [entry["version"] for entry in cache.get_feed_history(feed_id)]


def test_a_version_comes_until_it_is_done_and_then_never_again(publish, cache):
    publish(csv(1))
    [update] = cache.updates("db")
    assert (update.version, update.previous) == (cache.get_feed_history("acme")[0], None)
    with update.open() as stream:
        assert stream.read() == csv(1)
    assert [named(again) for again in cache.updates("db")] == [("acme", None, "v1")]
    update.done()
    update.done()
    assert finish_all(cache) == []
    assert finish_all(cache, "another reader") == [("acme", None, "v1")]


def test_the_feed_that_has_waited_longest_comes_first(publish, cache):
    publish(csv(9), "c")
    finish_all(cache)
    for rows, feed_id in enumerate("cabc", 1):
        publish(csv(rows), feed_id)
    assert finish_all(cache) == [("c", "v1", "v3"), ("a", None, "v1"), ("b", None, "v1")]


def test_one_diff_catches_up_after_any_downtime(publish, cache, folder):
    publish({"kettle": 1, "pan": 1, "pot": 1})
    finish_all(cache)
    for price in range(2, 9):
        publish({"kettle": price, "pan": 1, "lid": 1})
    assert stored(cache) == ["v8", "v1"]
    for update in cache.updates("db"):
        changes = {change["key"]: change["change"] for change in update.diff()}
        update.done()
    assert changes == {"kettle": "changed", "lid": "added", "pot": "removed"}
    assert (stored(cache), len(os.listdir(folder / "objects"))) == (["v8"], 1)


def test_a_version_stays_while_it_is_imported_and_a_newer_one_follows_in_the_same_call(publish, cache):
    publish(csv(1))
    seen = []
    for update in cache.updates("db"):
        if not seen:
            publish(csv(2))
            publish(csv(3))
        with update.open() as stream:
            seen.append((*named(update), stream.read()))
        update.done()
    assert seen == [("acme", None, "v1", csv(1)), ("acme", "v1", "v3", csv(3))]


@pytest.mark.parametrize("feed_ids", [None, ["acme", "new"]])
def test_with_every_version_none_is_pruned_unread_also_of_a_feed_that_comes_later(publish, cache, feed_ids):
    publish(csv(1))
    assert [named(update) for update in cache.updates("db", feed_ids, every_version=True)] == [("acme", None, "v1")]
    for rows, feed_id in enumerate(["new", "acme", "new", "acme"], 2):
        publish(csv(rows), feed_id)
    assert finish_all(cache, feed_ids=feed_ids, every_version=True) == [
        *(("acme", None, "v1"), ("new", None, "v1"), ("acme", "v1", "v2"), ("new", "v1", "v2"), ("acme", "v2", "v3"))
    ]
    assert (stored(cache), stored(cache, "new")) == (["v3"], ["v2"])


def test_leaving_every_version_frees_the_unread_ones_only_when_the_newest_is_done(publish, cache):
    finish_all(cache, every_version=True)
    for rows in 1, 2, 3:
        publish(csv(rows))
    [update] = cache.updates("db")
    assert (named(update), stored(cache)) == (("acme", None, "v3"), ["v3", "v2", "v1"])
    update.done()
    for rows in 4, 5:
        publish(csv(rows))
    assert stored(cache) == ["v5", "v3"]


def test_a_reader_of_some_feeds_is_behind_in_those_only(publish, cache):
    publish(csv(1), "a")
    assert finish_all(cache, feed_ids="a") == [("a", None, "v1")]
    publish(csv(2), "b")
    assert cache.list_readers() == [{"reader": "db", "behind": 0, "since": None}]
    first = publish(csv(2), "a")
    publish(csv(3), "a")
    assert cache.list_readers() == [{"reader": "db", "behind": 1, "since": first["date"]}]
    assert finish_all(cache, feed_ids=["b"]) == [("b", None, "v1")]
    assert finish_all(cache) == [("a", "v1", "v3")]


def test_forgetting_a_reader_frees_what_it_kept(publish, cache, folder):
    finish_all(cache, every_version=True)
    for rows in 1, 2, 3:
        publish(csv(rows))
    [update] = cache.updates("db", every_version=True)
    cache.forget_reader("db")
    with pytest.raises(feedkit.VersionNotFound, match="taken over"):
        update.done()
    assert (cache.list_readers(), stored(cache), os.listdir(folder / "objects")) == ([], ["v3"], [md5(csv(3))])
    with pytest.raises(feedkit.ConfigError, match="no reader 'db'"):
        cache.forget_reader("db")
    assert finish_all(cache) == [("acme", None, "v3")]


def test_a_forgotten_feed_starts_afresh(publish, cache):
    publish(csv(1))
    finish_all(cache)
    publish(csv(2))
    publish.manager.forget("acme")
    assert (finish_all(cache), cache.list_readers()[0]["behind"]) == ([], 0)
    publish(csv(3))
    assert finish_all(cache) == [("acme", None, "v3")]


def test_the_budget_never_takes_what_a_reader_needs(publish, cache, new_manager, server):
    one, two, three = (noise(5000, tag) for tag in "abc")
    feeds = {"acme": {"location": server.url + "/acme", "cooldown": 0, "history": 9}}
    manager = new_manager(feeds, max_cache_size=2 * len(one) + 500)
    publish(one, manager=manager)
    finish_all(cache)
    publish(two, manager=manager)
    publish(three, manager=manager)
    until_packed(cache)
    assert stored(cache) == ["v3", "v1"]
    list(cache.updates("archive", every_version=True))
    with pytest.raises(feedkit.CacheError, match=r"readers need.*max_cache_size.*'archive', 'db' catch up"):
        publish(two, manager=manager)
    finish_all(cache)
    cache.forget_reader("archive")
    assert publish(two, manager=manager)["version"] == "v4"
    manager.close()
    assert stored(cache) == ["v4", "v3"]


def test_a_backup_has_no_readers(publish, cache, tmp_path):
    publish(csv(1))
    finish_all(cache)
    cache.backup(tmp_path / "copy")
    with FeedCache(tmp_path / "copy") as copy:
        assert (copy.list_readers(), stored(copy)) == ([], ["v1"])


def apply(update, table, **options):
    """As the manual says, but without `done`."""
    if update.previous is None:
        table.clear()
    for change in update.diff(**options):
        table.pop(change["key"], None)
        table |= {change["key"]: change["new"]["price"]} if change["new"] else {}


def import_into(table, cache, **options):
    seen = []
    for update in cache.updates("db"):
        apply(update, table, **options)
        seen.append(named(update)[1:])
        update.done()
    return seen


def test_an_unfinished_diff_comes_again_and_starts_afresh_only_if_the_feed_has_moved_on(publish, cache):
    publish({"kettle": 1, "pan": 1})
    import_into(table := {}, cache)
    publish({"kettle": 2, "lid": 1})
    for _ in range(2):
        [update] = cache.updates("db")
        apply(update, table)
        assert named(update) == ("acme", "v1", "v2")
    for price in 3, 4:
        publish({"kettle": 1, "pan": price})
        [update] = cache.updates("db")
        assert (update.previous, stored(cache)) == (None, [update.version["version"]])
    assert (import_into(table, cache), table) == ([(None, "v4")], {"kettle": "1", "pan": "4"})


@pytest.mark.parametrize("cooldown", [0, "1h"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [({"key": "ean"}, {"4": "Ã¤"}), ({"encoding": "cp1251"}, {"1": "Г¤"}), ({"key": False}, {None: "Ã¤"})],
    ids=str,
)
def test_other_settings_bring_the_feed_afresh_also_without_a_new_version(acme, cache, change, expected, cooldown):
    settings = {"key": "id", "encoding": "cp1252"}
    read(acme(b"id,ean,price,name\n1,4,\xc3\xa4,\xe9\n", **settings))
    import_into(table := {}, cache)
    read(acme(**settings | change, cooldown=cooldown))
    assert (import_into(table, cache), table, import_into(table, cache)) == ([(None, "v1")], expected, [])


def test_an_update_keeps_its_settings_and_a_change_meanwhile_brings_it_again(acme, cache):
    read(acme(b"id,ean,price\n1,4,5\n", key="id"))
    [update] = cache.updates("db")
    read(acme(key="ean"))
    apply(update, table := {})
    assert table == {"1": "5"}
    update.done()
    assert (import_into(table, cache), table) == ([(None, "v1")], {"4": "5"})


@pytest.mark.parametrize("first", [b"id,ean,price\n1,4,5\n", b"id,price\n1,5\n"], ids=["has it", "lacks it"])
def test_another_key_in_the_importer_fails_once_and_then_starts_afresh(acme, cache, first):
    manager = acme(first, b"id,ean,price\n1,4,6\n")
    read(manager)
    import_into(table := {}, cache, key="id" if b"ean" in first else None)
    read(manager)
    with pytest.raises(feedkit.FeedError, match="the next call of `updates` starts this feed afresh"):
        import_into(table, cache, key="ean")
    assert (import_into(table, cache, key="ean"), table) == ([(None, "v2")], {"4": "6"})


def test_a_sound_version_is_not_skipped_because_the_key_was_new(acme, cache):
    manager = acme(b"id,ean,price\n1,4,5\n", b"id,ean,price\n1,4,6\n")
    read(manager)
    import_into(table := {}, cache, key="id")
    read(manager)
    for update in cache.updates("db"):
        with suppress(feedkit.FeedError):
            apply(update, table, key="ean")
        update.done()
    assert table == {"4": "6"}


def test_a_second_look_does_not_hide_a_change_of_settings(acme, cache):
    read(acme(b"id,ean,price\n1,4,5\n", key="id"))
    [update] = cache.updates("db")
    read(acme(key="ean"))
    assert len(list(cache.updates("db"))) == 1
    with pytest.raises(feedkit.VersionNotFound):
        update.done()


@pytest.mark.parametrize("every_version", [False, True])
def test_after_a_skipped_version_the_next_one_is_imported_whole(publish, cache, every_version):
    publish({"kettle": 1, "pan": 1})
    import_into(table := {}, cache)
    publish(b"sku,price\nx,1\n")
    [update] = cache.updates("db", every_version=every_version)
    with pytest.raises(feedkit.InvalidContent, match="v2 can't be read") as failure:
        apply(update, table)
    assert "afresh" not in str(failure.value)
    update.done()
    assert (import_into(table, cache), len(table)) == ([], 2)
    publish({"kettle": 2})
    assert (import_into(table, cache), table) == ([(None, "v3")], {"kettle": "2"})


def test_a_previous_version_that_cannot_be_read_is_none_unless_the_feed_has_no_records(publish, cache):
    for feed_id, bodies in {"a": (b"sku,price\n1,2\n", {1: 3}), "b": (b"\x89PNG\0\1", b"\x89PNG\0\2")}.items():
        publish(bodies[0], feed_id)
        finish_all(cache, feed_ids=feed_id)
        publish(bodies[1], feed_id)
    assert finish_all(cache) == [("a", None, "v2"), ("b", "v1", "v2")]


def test_a_previous_version_that_is_damaged_on_disk_is_none(publish, cache, folder):
    checksum = publish({"kettle": 1})["checksum"]
    import_into(table := {}, cache)
    publish({"pan": 1})
    (folder / "objects" / checksum).unlink()
    assert (import_into(table, cache), table) == ([(None, "v2")], {"pan": "1"})


@pytest.mark.parametrize("calls_done", [True, False], ids=["it ends", "it dies"])
def test_what_an_importer_writes_after_a_takeover_is_repaired(publish, cache, calls_done):
    publish({"kettle": 1, "pan": 1})
    [update], table = cache.updates("db"), {}
    changes = update.diff()
    next(changes)
    cache.forget_reader("db")
    publish({"kettle": 2})
    assert import_into(table, cache) == [(None, "v2")]
    table |= {change["key"]: "1" for change in changes}
    if calls_done:
        with pytest.raises(feedkit.VersionNotFound, match="taken over"):
            update.done()
    assert (import_into(table, cache), table) == ([(None, "v2")], {"kettle": "2"})


def test_a_long_diff_notes_a_takeover_before_its_end(publish, cache, monkeypatch):
    monkeypatch.setattr("feedkit.cache.importers.updates.LOOK_FOR_TAKEOVER", -1)
    publish({"kettle": 1, "pan": 1, "pot": 1})
    [update] = cache.updates("db")
    next(changes := update.diff())
    cache.forget_reader("db")
    finish_all(cache)
    next(changes)
    assert finish_all(cache) == [("acme", None, "v1")]


@pytest.mark.services
def test_a_takeover_after_a_restart_of_postgresql_is_repaired(server, tmp_path, monkeypatch):
    monkeypatch.setattr("feedkit.cache.db.postgres.RECONNECT_SECONDS", 0)
    feeds = {"acme": {"location": server.script("/feed", csv(3), csv(1)), "key": "id", "cooldown": 0}}
    with (
        open_folder() as data,
        Postgres(data) as daemon,
        ThreadPoolExecutor(1) as other,
        feedkit.DownloadManager(tmp_path / "c", feeds, catalog=daemon.new_catalog()) as manager,
    ):
        cache, table = manager.feed_cache, {}
        read(manager)
        [update] = cache.updates("db")
        changes = list(update.diff())
        daemon.stop(signal.SIGQUIT)
        daemon.start()
        read(manager)
        assert other.submit(import_into, table, cache).result() == [(None, "v2")]
        table |= {change["key"]: "old" for change in changes}
        with pytest.raises(feedkit.VersionNotFound, match="taken over"):
            update.done()
        assert (import_into(table, cache), table) == ([(None, "v2")], {"0": "9.99"})


def test_on_a_full_disk_the_error_names_the_reader_and_the_reader_can_free_the_space(tmp_path, server, monkeypatch):
    folder, begin = tmp_path / "full", sqlite._begin

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def begin_unless_full(connection, write, *arguments):
        if write and (folder / "reserve").exists():
            raise sqlite3.OperationalError("database or disk is full")
        return begin(connection, write, *arguments)

    feeds = {"acme": {"location": server.script("/feed", *map(csv, range(1, 5))), "cooldown": 0, "history": 1}}
    with feedkit.DownloadManager(folder, feeds) as manager, FeedCache(folder) as cache:
        for reader in "db", "old":
            finish_all(cache, reader, every_version=True)
        assert len({read(manager) for _ in range(3)}) == 3
        monkeypatch.setattr("feedkit.download.attempt.stage", no_room)
        with pytest.raises(feedkit.CacheError, match="let 'db', 'old' catch up"):
            read(manager)
        monkeypatch.setattr(sqlite, "_begin", begin_unless_full)
        with pytest.raises(feedkit.CacheError, match="let 'db', 'old' catch up"):
            manager.pause("acme")
        assert len(finish_all(cache, every_version=True)) == 3
        cache.forget_reader("old")
        assert (os.listdir(folder / "objects"), (folder / "reserve").exists()) == ([md5(csv(3))], True)


def test_a_feed_that_is_passed_over_keeps_no_more_than_three_versions(publish, cache):
    publish(csv(1))
    finish_all(cache)
    for rows in range(2, 8):
        publish(csv(rows))
        assert len(stored(cache)) <= 3
        assert len(list(cache.updates("db"))) == 1


def test_two_loops_never_have_one_feed_at_once(publish, cache, folder, catalog):
    for feed_id in "abc":
        publish(csv(1), feed_id)
    with FeedCache(folder, catalog) as other:
        first, second = cache.updates("db"), other.updates("db")
        update = next(first)
        publish(csv(2), "a")
        assert [named(one) for one in second] == [("b", None, "v1"), ("c", None, "v1")]
    update.done()
    assert [named(one) for one in first] == [("b", None, "v1"), ("c", None, "v1"), ("a", "v1", "v2")]


def test_an_update_in_a_thread_pool_keeps_its_feed_or_else_refuses_to_be_used(publish, cache):
    publish(csv(1))
    with ThreadPoolExecutor(1) as pool:
        [not_begun] = cache.updates("db")
        [begun] = cache.updates("db")
        for method in not_begun.open, not_begun.done, lambda: list(not_begun.diff()):
            assert "taken over" in str(pool.submit(method).exception())
        pool.submit(begun.open).result().close()
        publish(csv(2))
        assert finish_all(cache) == []
        pool.submit(begun.done).result()
    assert finish_all(cache) == [("acme", "v1", "v2")]


def test_an_update_that_the_reader_has_got_past_gives_no_changes(publish, cache):
    publish(csv(1))
    [old] = cache.updates("db")
    publish(csv(2))
    finish_all(cache)
    for method in old.done, lambda: next(old.diff()):
        with pytest.raises(feedkit.VersionNotFound, match="taken over"):
            method()
    assert finish_all(cache) == []


def test_a_mistyped_folder_gets_a_warning_and_no_cache(tmp_path, caplog):
    with FeedCache(tmp_path / "cahce") as cache:
        assert finish_all(cache) == []
    assert ("there is no cache" in caplog.text, os.listdir(tmp_path)) == (True, [])


TAKE_ALL = """
kept = list(manager.feed_cache.updates("db", ["a"]))
say(len(kept))
if not os.fork():
    sys.exit()
os.wait()
say("forked")
input()
"""


def test_another_process_keeps_its_feeds_also_while_frozen_until_it_dies(publish, cache, folder, catalog, monkeypatch):
    for feed_id in "ab":
        publish(csv(1), feed_id)
    with child(TAKE_ALL, folder, "", catalog) as process:
        assert [process.stdout.readline(), process.stdout.readline()] == ["1\n", "forked\n"]
        process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr("feedkit.cache.db.base.LONGEST_SILENCE", 0)
        assert finish_all(cache) == [("b", None, "v1")]
    assert until(lambda: finish_all(cache)) == [("a", None, "v1")]


def test_threads_that_share_a_name_import_each_version_once(publish, cache):
    finish_all(cache, every_version=True)
    for rows, feed_id in itertools.product((1, 2, 3), "abcd"):
        publish(csv(rows), feed_id)
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: finish_all(cache, every_version=True), range(4)))
    steps = [(None, "v1"), ("v1", "v2"), ("v2", "v3")]
    assert sorted(itertools.chain(*shares), key=str) == sorted(
        ((id, *step) for id in "abcd" for step in steps), key=str
    )


def test_a_damaged_position_costs_only_its_feed_a_full_import(publish, cache):
    for feed_id in "ab":
        publish(csv(1), feed_id)
    finish_all(cache)
    run_sql(cache, "UPDATE positions SET diffed_by = 'x' WHERE feed_id = 'a'")
    for feed_id in "ab":
        publish(csv(2), feed_id)
    assert finish_all(cache) == [("a", None, "v2"), ("b", "v1", "v2")]


def test_a_cooldown_hit_stores_a_key_for_readers_and_only_false_takes_it_away(acme, cache):
    for body in b"id,price\n1,2\n", b"id,price\n1,3\n":
        read(acme(body))
    assert sorted(change["change"] for change in cache.diff("acme")) == ["added", "removed"]
    read(acme(cooldown="1h", key="id"))
    assert [(change["change"], change["key"]) for change in cache.diff("acme")] == [("changed", "1")]
    read(acme())
    assert [change["key"] for change in cache.diff("acme")] == ["1"]
    read(acme(cooldown="1h", key=False))
    assert [change["key"] for change in cache.diff("acme")] == [None, None]


def test_compare_content_takes_another_order_for_no_version_and_a_diff_has_only_the_changed_record(acme, cache):
    bodies = b"id,price\n1,2\n2,2\n", b"id,price\n2,2\n1,2\n", b"id,price\n2,3\n1,2\n"
    manager = acme(*bodies, compare="content", key="id")
    assert [manager.submit("acme").result()["version"] for _ in bodies] == ["v1", "v1", "v2"]
    assert list(cache.diff("acme")) == [
        {"change": "changed", "key": "2", "old": {"id": "2", "price": "2"}, "new": {"id": "2", "price": "3"}}
    ]


def heureka(prices):
    """Each item has more PARAM elements than the shop has items."""
    params = "".join(f"<PARAM><PARAM_NAME>Rozměr {n}</PARAM_NAME><VAL>{n} cm</VAL></PARAM>" for n in range(4))
    name = "<PRODUCTNAME><![CDATA[Čajník & víko]]></PRODUCTNAME>"
    items = "".join(
        f"<SHOPITEM><ITEM_ID>{id}</ITEM_ID>{name}<PRICE_VAT>{price}</PRICE_VAT>{params}</SHOPITEM>\n"
        for id, price in prices.items()
    )
    return f'<?xml version="1.0" encoding="windows-1250"?>\n<SHOP>\n{items}</SHOP>\n'.encode("cp1250")


def test_the_records_of_a_heureka_feed_are_its_shop_items(acme, cache):
    manager = acme(heureka({"A1": "99", "B2": "99", "C3": "99"}), heureka({"B2": "89,90", "A1": "99", "D4": "5"}))
    assert read(manager) != read(manager)
    changes = {change["key"]: change for change in cache.diff("acme", key="ITEM_ID")}
    assert {key: one["change"] for key, one in changes.items()} == {"B2": "changed", "C3": "removed", "D4": "added"}
    old, new = changes["B2"]["old"], changes["B2"]["new"]
    assert (new, new["PRODUCTNAME"], len(new["PARAM"])) == (old | {"PRICE_VAT": "89,90"}, "Čajník & víko", 4)


@pytest.mark.parametrize("name", ["", None, 7, "x" * 101])
def test_a_bad_name_is_refused(cache, name):
    with pytest.raises(feedkit.ConfigError, match="reader's name"):
        cache.updates(name)


def import_all(folder, catalog, path, fatal_step, overtaken=False):
    """Commits each change by itself. It dies at that step: a change, or just before or after a commit of the cache.

    If `overtaken`, it begins each import only once a newer version has been published.
    """
    steps = itertools.count()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    with FeedCache(folder, catalog) as cache, closing(sqlite3.connect(path, isolation_level=None)) as database:
        write = cache.store.write

        def write_with_steps(work, **options):
            result = write(lambda transitions: (work(transitions), step())[0], **options)
            step()
            return result

        cache.store.write = write_with_steps
        database.executescript("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS prices (id PRIMARY KEY, price)")
        for update in cache.updates("db"):
            until(lambda update=update: not overtaken or stored(cache)[0] != update.version["version"])
            if update.previous is None:
                database.execute("DELETE FROM prices")
                step()
            for change in update.diff():
                database.execute("DELETE FROM prices WHERE id = ?", [change["key"]])
                if change["new"]:
                    database.execute("INSERT INTO prices VALUES (:id, :price)", change["new"])
                step()
            update.done()


def test_an_importer_that_is_killed_at_any_step_ends_equal_to_the_newest_version(publish, cache, folder, catalog):
    """Prices go back and forth, so a change that was applied before a kill is often missing from the next diff."""
    dice, path = random.Random(1), folder.with_name("shop.db")

    def publish_some():
        for _ in range(dice.randint(1, 2)):
            publish(prices := {"kettle": "1"} | {id: dice.choice("12") for id in "abcde" if dice.random() < 0.7})
        return prices

    codes = {}
    for keeps_publishing, fatal_step in itertools.product((False, True), range(18)):
        publish_some()
        importer = forked(import_all, folder, catalog, path, fatal_step, keeps_publishing)
        while keeps_publishing and importer.is_alive():
            publish_some()
        codes[keeps_publishing, fatal_step] = exit_code(importer)
        prices = publish_some()
        until(lambda: import_all(folder, catalog, path, None) or not cache.list_readers()[0]["behind"])
        with closing(sqlite3.connect(path)) as database:
            assert dict(database.execute("SELECT * FROM prices")) == prices
        assert (len(stored(cache)), cache.check()) == (1, [])
    assert (codes[False, 0], codes[False, 17], set(codes.values())) == (-signal.SIGKILL, 0, {-signal.SIGKILL, 0})
