"""Importers get each version once, through `FeedCache.updates`, on both catalogs."""

import itertools
import os
import random
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import feedkit
from feedkit import FeedCache
from tests.support import csv, md5, read, until
from tests.support.catalog import run_sql
from tests.support.children import child, exit_code, forked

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
    one, two, three = (csv(50, tag) for tag in "abc")
    feeds = {"acme": {"location": server.url + "/acme", "cooldown": 0, "history": 9}}
    manager = new_manager(feeds, max_cache_size=2 * len(one))
    publish(one, manager=manager)
    finish_all(cache)
    publish(two, manager=manager)
    publish(three, manager=manager)
    assert stored(cache) == ["v3", "v1"]
    list(cache.updates("archive", every_version=True))
    with pytest.raises(feedkit.CacheError, match=r"readers need.*max_cache_size.*'archive', 'db' catch up"):
        publish(two, manager=manager)
    finish_all(cache)
    cache.forget_reader("archive")
    assert (publish(two, manager=manager)["version"], stored(cache)) == ("v4", ["v4", "v3"])


def test_a_backup_has_no_readers(publish, cache, tmp_path):
    publish(csv(1))
    finish_all(cache)
    cache.backup(tmp_path / "copy")
    with FeedCache(tmp_path / "copy") as copy:
        assert (copy.list_readers(), stored(copy)) == ([], ["v1"])


def test_changes_that_were_given_and_not_finished_are_undone_if_they_no_longer_hold(publish, cache):
    before = {"kettle": "1", "pan": "1", "pot": "1"}
    publish(before)
    finish_all(cache)
    table = dict(before)
    for prices in {"kettle": "2", "pan": "2", "lid": "1"}, {**before, "pot": "3", "pan": "2"}, {**before, "pan": "4"}:
        publish(prices)
        [update] = cache.updates("db")
        changes = list(update.diff())
        assert len({change["key"] for change in changes}) == len(changes)
        for change in changes:
            table.pop(change["key"], None)
            table |= {change["key"]: change["new"]["price"]} if change["new"] else {}
        assert (named(update)[1], table) == ("v1", prices)
    update.done()
    assert stored(cache) == ["v4"]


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
    with pytest.raises(feedkit.VersionNotFound, match="taken over"):
        next(old.diff())
    old.done()
    assert finish_all(cache) == []


def test_the_advice_for_a_previous_version_that_cannot_be_read_works(publish, cache):
    publish(b"sku,price\n1,2\n")
    finish_all(cache)
    publish(b"id,price\n1,3\n")
    [update] = cache.updates("db")
    with pytest.raises(feedkit.InvalidContent, match="To get past v1, import all of v2"):
        next(update.diff())
    assert [change["key"] for change in cache.diff("acme", old=None, new="v2")] == ["1"]
    update.done()
    publish(b"sku,price\n1,4\n")
    [update] = cache.updates("db")
    with pytest.raises(feedkit.InvalidContent) as failure:
        next(update.diff())
    assert "To get past" not in str(failure.value)


def test_a_field_that_is_named_like_the_previous_version_brings_no_such_advice(publish, cache):
    publish(b"id,price\n1,2\n")
    finish_all(cache)
    publish(b"sku,v1\n1,3\n")
    [update] = cache.updates("db")
    with pytest.raises(feedkit.InvalidContent, match="'v1'") as failure:
        next(update.diff())
    assert "To get past" not in str(failure.value)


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
    run_sql(cache, "UPDATE positions SET begun = 'x' WHERE feed_id = 'a'")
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
    for keeps_publishing, fatal_step in itertools.product((False, True), range(16)):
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
    assert (codes[False, 0], codes[False, 15], set(codes.values())) == (-signal.SIGKILL, 0, {-signal.SIGKILL, 0})
