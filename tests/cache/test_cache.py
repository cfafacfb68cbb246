"""Versions, deduplication, pruning, damage and the format version. All of it runs on both catalogs."""

import os
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.versions import serving
from tests.support import csv, md5, read, until
from tests.support.catalog import run_sql, write_lock
from tests.support.http import Stall, chunked, static

# Two texts with one MD5, found by Marc Stevens.
TWIN = b"TEXTCOLLBYfGiJUETHQ4hAcKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
OTHER_TWIN = TWIN.replace(b"4hAc", b"4hEc")


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.fixture
def objects(folder, cache, clock):
    """The stored files' names, once pruned ones have had their grace period."""

    def names():
        if grace := cache.store.database.grace:
            clock(grace + 1)
            cache.store.clean_up([])
        return sorted(os.listdir(folder / "objects"))

    return names


def versions(manager, feed_id="acme"):
    return [entry["version"] for entry in manager.get_feed_history(feed_id)]


def test_a_b_a_is_three_versions_and_two_read_only_files_named_by_md5(acme, objects, folder):
    manager = acme(csv(1), csv(1), csv(2), csv(1))
    assert [manager.submit("acme").result()["changed"] for _ in range(4)] == [True, False, True, True]
    assert versions(manager) == ["v3", "v2", "v1"]
    assert objects() == sorted([md5(csv(1)), md5(csv(2))])
    assert not (folder / "objects" / md5(csv(1))).stat().st_mode & 0o222


def test_equal_content_is_stored_once_across_feeds_and_outlives_one_of_them(server, new_manager, objects):
    url = server.script("/feed", csv(1))
    manager = new_manager(lambda feed_id: url, defaults={"history": 1, "cooldown": 0}, per_host=20)
    assert all(future.result() for future in [manager.submit(number) for number in range(20)])
    assert objects() == [md5(csv(1))]
    server.script("/feed", csv(2))
    read(manager, 0)
    assert objects() == sorted([md5(csv(1)), md5(csv(2))])
    assert read(manager, 1, history=0) == csv(1)


@pytest.mark.parametrize("at_once", [False, True])
def test_an_equal_md5_never_counts_as_equal_content(server, new_manager, cache, at_once):
    assert md5(TWIN) == md5(OTHER_TWIN)
    both = threading.Barrier(2 if at_once else 1)
    feeds = {"a": server.script("/a", TWIN), "b": server.script("/b", OTHER_TWIN)}
    manager = new_manager(feeds, defaults={"validate": lambda _: both.wait(30)}, workers=both.parties)
    assert all(future.result() for future in [manager.submit("a"), manager.submit("b")])
    assert (read(manager, "a"), read(manager, "b")) == (TWIN, OTHER_TWIN)
    assert read(new_manager(), "a", uri=feeds["b"]) == OTHER_TWIN
    assert versions(manager, "a") == ["v2", "v1"]
    assert cache.check() == []


def test_pruning_frees_the_disk_but_not_an_open_stream(acme, objects):
    manager = acme(*map(csv, range(1, 5)), history=2)
    with manager.get_feed("acme") as first:
        for _ in range(3):
            read(manager)
        assert versions(manager) == ["v4", "v3"]
        assert objects() == sorted([md5(csv(3)), md5(csv(4))])
        assert first.read() == csv(1)


def test_a_caller_without_config_keeps_the_stored_limit(acme, server, new_manager):
    manager = acme(*map(csv, range(1, 8)), history=8)
    for _ in range(7):
        read(manager)
    assert read(new_manager(defaults={"history": 1}), uri=server.script("/other", csv(9))) == csv(9)
    assert len(versions(manager)) == 8
    read(acme(csv(9), history=2))
    assert versions(manager) == ["v8", "v7"]
    read(acme(csv(10), history=2))
    assert versions(manager) == ["v9", "v8"]


def test_forget_frees_the_disk_and_version_ids_are_still_not_reused(acme, new_manager, objects):
    manager = acme(csv(1), csv(2))
    read(manager)
    manager.forget("acme")
    assert objects() == versions(manager) == manager.get_attempts("acme") == new_manager().list_feeds() == []
    assert manager.status_download("acme")["state"] == "never_fetched"
    assert manager.submit("acme").result()["version"] == "v2"


@pytest.mark.parametrize("same_settings", [True, False])
def test_a_waiter_whose_version_is_already_pruned_gets_bytes_from_its_own_source(
    acme, server, monkeypatch, same_settings
):
    manager, rival = acme(csv(1), csv(2), history=1), acme(history=1)
    real, other = serving.open_version, None if same_settings else server.script("/other", csv(9))

    def late_open(*arguments):
        monkeypatch.undo()
        read(rival, uri=other)
        return real(*arguments)

    monkeypatch.setattr(serving, "open_version", late_open)
    assert read(manager) == csv(2)


def flip(path):
    before = path.stat()
    path.chmod(0o644)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    path.chmod(0o644)
    os.truncate(path, 20)


@pytest.mark.parametrize("rows", [3, 9000])
@pytest.mark.parametrize("harm", [flip, truncate, os.unlink])
@pytest.mark.parametrize("cooldown", [0, "1h"])
def test_a_damaged_file_is_never_served_and_the_next_download_repairs_it(acme, cache, folder, rows, harm, cooldown):
    manager = acme(static(csv(rows)), cooldown=cooldown)
    read(manager)
    read(manager)
    harm(folder / "objects" / md5(csv(rows)))
    [problem] = cache.check()
    assert "feed 'acme' v1" in problem
    with pytest.raises(feedkit.CacheError, match="v1 is damaged or missing"):
        cache.open("acme")
    if not cooldown:
        assert manager.submit("acme").result()["changed"] is False
        assert cache.check() == []
    assert read(manager) == csv(rows)
    assert (versions(manager), cache.check()) == (["v1"], [])


def test_a_stored_file_overwritten_with_the_next_content_is_not_taken_for_unchanged(acme, folder):
    manager = acme(csv(3, "a"), csv(3, "b"))
    read(manager)
    (path := folder / "objects" / md5(csv(3, "a"))).chmod(0o644)
    path.write_bytes(csv(3, "b"))
    assert manager.submit("acme").result()["checksum"] == md5(csv(3, "b"))


def test_check_reports_a_file_that_belongs_to_nothing(acme, cache, folder):
    with acme(csv()) as manager:
        read(manager)
    (folder / "objects" / "stray").write_text("")
    assert cache.check() == ["objects/'stray' belongs to no version"]


def test_a_newer_format_is_refused_and_left_alone(acme, cache, folder):
    manager = acme(csv())
    read(manager)
    run_sql(cache, "UPDATE meta SET format = 99")
    for call in manager.get_feed, manager.start_download, cache.open, cache.get_feed_history:
        with pytest.raises(feedkit.CacheError, match=r"format 99.*upgrade feedkit"):
            call("acme")
    assert os.listdir(folder / "objects") == [md5(csv())]


def test_a_copied_cache_opens(acme, folder, catalog, tmp_path):
    with acme(csv(9000)) as manager:
        read(manager)
    with FeedCache(shutil.copytree(folder, tmp_path / "copy ?#%ä"), catalog) as copy, copy.open("acme") as stream:
        assert stream.read() == csv(9000)


def test_a_busy_catalog_delays_writers_but_not_readers(acme, cache, monkeypatch):
    manager = acme(csv(), cooldown="1h")
    read(manager)
    with write_lock(cache):
        assert read(manager) == csv()
        assert manager.status_download("acme")["state"] == "finished"
        with monkeypatch.context() as patch:
            patch.setattr("feedkit.engine.actor.LONGEST_LOCK_WAIT", 0.1)
            with pytest.raises(feedkit.CacheError, match="stays locked"):
                manager.start_download("acme", force_download=True)
        waiting = manager.submit("acme", force_download=True)
    assert waiting.result(30)["state"] == "finished"


def test_an_unchanged_feed_is_compared_as_it_arrives_and_not_written(acme, folder):
    body = csv(200_000)
    manager = acme(body, stall := Stall(body, after=len(body) - 1))
    read(manager)
    again = manager.submit("acme")
    until(lambda: manager.status_download("acme").get("bytes") == len(body) - 1)
    assert [path.suffix for path in (folder / "work").iterdir()] == [".owner"]
    stall.release()
    assert again.result(30)["changed"] is False


@pytest.fixture
def small_blocks(monkeypatch):
    """Small files then take the paths of large ones."""
    monkeypatch.setattr("feedkit.download.sources.transfer.GATHER", 1)
    monkeypatch.setattr("feedkit.cache.files.objects.BLOCK", 7)
    monkeypatch.setattr("feedkit.cache.files.staging.HASH_ON_HELPER_FROM", 20)
    monkeypatch.setattr("feedkit.cache.files.staging.SYNC_EVERY", 400)


@given(st.data())
@pytest.mark.usefixtures("small_blocks")
def test_comparing_on_arrival_is_right_wherever_the_difference_is(server, folder, catalog, data):
    old = b"x" + data.draw(st.randoms()).randbytes(data.draw(st.integers(0, 900))).hex().encode()
    at = data.draw(st.integers(1, len(old)))
    new = data.draw(st.sampled_from([old, old[:at], old + b"more", old[:at] + b"!" + old[at + 1 :]]))
    step = data.draw(st.integers(16, 700))
    url = server.script("/feed", old, chunked([new[start : start + step] for start in range(0, len(new), step)]))
    defaults = {"cooldown": 0, "history": 1, "strict": False}
    with DownloadManager(folder, {"acme": url}, defaults=defaults, catalog=catalog) as manager:
        read(manager)
        if harm := data.draw(st.sampled_from([None, None, flip, truncate, os.unlink])):
            harm(folder / "objects" / md5(old))
        result = manager.submit("acme").result()
        assert (result["checksum"], result["changed"]) == (md5(new), new != old)
        assert read(manager, history=0) == new
