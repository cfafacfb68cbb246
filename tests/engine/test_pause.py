"""`pause`, `resume` and `rollback`, on both catalogs."""

import queue
import re
from datetime import datetime

import pytest

import feedkit
from feedkit.cli import main
from feedkit.web import health
from tests.support import csv, md5, read
from tests.support.children import child
from tests.support.http import Stall, static, status

GOOD, BAD, FIXED = (csv(5, tag) for tag in ("good", "bad", "fixed"))


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def summary(manager):
    return manager.list_feeds("acme")[0]


def test_a_paused_feed_is_served_without_a_request_whatever_the_call(acme, server, clock):
    first = acme(GOOD, status(404), BAD, stale_after="1h", cooldown=60)
    read(first)
    assert first.submit("acme", force_download=True).exception()
    first.pause("acme")
    clock(86400)
    heard = queue.Queue()
    for manager in first, acme(headers={"X-Other": "settings"}):
        assert read(manager) == read(manager, force_download=True) == GOOD
        assert manager.submit("acme", force_download=True).result()["changed"] is False
        assert manager.start_download("acme", force_download=True, callback=heard.put)["result"] == "paused"
        assert heard.get(timeout=30)["version"] == "v1"
    assert (len(server.requests), summary(first)["paused"], summary(first)["next_check"]) == (2, True, None)
    first.resume("acme")
    assert (read(first), summary(first)["paused"]) == (BAD, False)


def test_a_paused_feed_fails_a_call_that_it_has_no_answer_for(acme, server, folder):
    manager = acme(GOOD)
    manager.pause("acme")
    assert manager.status_download("acme")["state"] == "never_fetched"
    for call in manager.get_feed, manager.start_download, lambda feed_id: manager.submit(feed_id).result():
        with pytest.raises(feedkit.FeedPaused, match="nothing is stored"):
            call("acme")
    manager.resume("acme")
    read(manager)
    manager.pause("acme")
    with pytest.raises(feedkit.FeedPaused, match="`uri`"):
        read(manager, uri=server.url + "/feed")
    (folder / "objects" / md5(GOOD)).unlink()
    with pytest.raises(feedkit.FeedPaused, match="damaged"):
        read(manager)
    assert (len(server.requests), summary(manager)["failures"]) == (1, 0)


def test_pausing_cancels_a_download_here_or_in_another_process(acme, server, folder, catalog):
    manager = acme(here := Stall(GOOD, after=5), there := Stall(GOOD, after=5))
    future = manager.submit("acme")
    here.wait()
    manager.pause("acme")
    assert isinstance(future.exception(30), feedkit.DownloadCancelled)
    manager.resume("acme")
    with child("say(manager.submit('acme').exception().code)", folder, server.url + "/feed", catalog) as process:
        there.wait()
        manager.pause("acme")
        assert process.stdout.readline() == "cancelled\n"
    assert here.dropped.wait(30)
    assert there.dropped.wait(30)


def test_an_unknown_id_cannot_be_paused_and_forget_ends_a_pause(acme, folder):
    manager = acme(GOOD)
    for call in manager.pause, manager.resume:
        with pytest.raises(feedkit.UnknownFeed):
            call("acne")
    manager.pause("acme")
    manager.forget("acme")
    assert read(manager) == GOOD


def test_a_rollback_is_a_new_version_for_all_and_the_bad_content_is_held_if_it_comes_again(server, new_manager, cache):
    heard = queue.Queue()
    location = server.script("/feed", static(GOOD, '"1"'), static(BAD, '"2"'))
    manager = new_manager({"acme": {"location": location, "cooldown": 0}}, callback=heard.put)
    assert [read(manager), read(manager)] == [GOOD, BAD]
    for update in cache.updates("db"):
        update.done()
    finished = manager.rollback("acme")
    assert (finished["version"], finished["checksum"], finished["changed"]) == ("v3", md5(GOOD), True)
    assert finished in [heard.get(timeout=30) for _ in range(3)]
    assert [update.version["version"] for update in cache.updates("db")] == ["v3"]
    assert (read(manager, force_download=True), summary(manager)["paused"], len(server.requests)) == (GOOD, True, 2)

    manager.resume("acme")
    for force in False, False, True:
        with pytest.raises(feedkit.FeedHeld, match="rolled back"):
            read(manager, force_download=force)
    assert (read(manager, history=0), read(manager, history="held")) == (GOOD, BAD)
    server.script("/feed", FIXED, BAD)
    assert read(manager) == FIXED
    with pytest.raises(feedkit.FeedHeld):
        read(manager)


def test_rolled_back_content_is_known_after_its_file_is_pruned_until_it_is_accepted(acme):
    manager = acme(GOOD, BAD, BAD, FIXED, BAD, history=2, strict=False)
    assert [read(manager), read(manager)] == [GOOD, BAD]
    manager.rollback("acme")
    manager.resume("acme")
    with pytest.raises(feedkit.FeedHeld):
        read(manager)
    manager.accept("acme")
    assert [read(manager), read(manager)] == [FIXED, BAD]


def test_all_versions_that_a_rollback_passes_over_are_held_also_under_a_new_export_time(acme):
    def export(body, time):
        return b"# exported at %d\n" % time + body

    steps = [export(body, time) for time, body in enumerate([GOOD, BAD, FIXED, BAD, FIXED, GOOD])]
    manager = acme(*steps, ignore=r"exported at \d+")
    for _ in range(3):
        read(manager)
    assert manager.rollback("acme", "v1")["version"] == "v4"
    manager.resume("acme")
    for _ in range(2):
        with pytest.raises(feedkit.FeedHeld):
            read(manager)
    assert (read(manager), summary(manager)["hold"]) == (steps[0], None)


def test_after_a_rollback_downloads_are_compared_with_the_restored_version(acme):
    manager = acme(csv(400), b"just,two\n1,2\n3,4\n", csv(401))
    read(manager)
    assert manager.submit("acme").exception()
    manager.accept("acme")
    manager.rollback("acme")
    manager.resume("acme")
    assert read(manager) == csv(401)


def test_a_rollback_cancels_a_running_download(acme):
    manager = acme(GOOD, BAD, stall := Stall(FIXED, after=5))
    assert [read(manager), read(manager)] == [GOOD, BAD]
    future = manager.submit("acme")
    stall.wait()
    manager.rollback("acme")
    assert (type(future.exception(30)), read(manager)) == (feedkit.DownloadCancelled, GOOD)


@pytest.mark.parametrize("history", [2, "v9", "held", -1, None])
def test_a_rollback_to_no_version_changes_nothing(acme, history):
    manager = acme(GOOD, BAD)
    assert [read(manager), read(manager)] == [GOOD, BAD]
    with pytest.raises(feedkit.VersionNotFound):
        manager.rollback("acme", history)
    assert (summary(manager)["paused"], read(manager, history=0)) == (False, BAD)


def test_a_rollback_to_the_newest_version_only_pauses(acme):
    read(manager := acme(GOOD))
    assert (manager.rollback("acme", 0)["changed"], summary(manager)["paused"]) == (False, True)


def test_a_rollback_does_not_count_back_to_a_far_older_version_that_a_reader_has_kept(acme, cache):
    read(manager := acme(GOOD, FIXED, BAD, history=1))
    for update in cache.updates("db"):
        update.done()
    assert [read(manager), read(manager)] == [FIXED, BAD]
    with pytest.raises(feedkit.VersionNotFound, match=r"v2 is no longer stored.* v1"):
        manager.rollback("acme")
    assert manager.rollback("acme", "v1")["checksum"] == md5(GOOD)


def test_a_rollback_needs_room_beside_the_download_that_stays_held(acme, new_manager):
    large, held = csv(9), GOOD.replace(b"price", b"cost")
    manager = acme(large, GOOD, held, require=["price"])
    assert [manager.submit("acme").exception() is None for _ in range(3)] == [True, True, False]
    manager.close()
    with pytest.raises(feedkit.CacheError, match="max_cache_size"):
        new_manager(max_cache_size=len(large + held) - 1).rollback("acme")
    assert (len(manager.get_feed_history("acme")), summary(manager)["paused"]) == (2, False)
    assert new_manager(max_cache_size=len(large + held)).rollback("acme")["checksum"] == md5(large)


def test_only_a_download_is_a_success_and_ends_a_streak(acme, clock, capsys, folder, catalog):
    manager = acme(GOOD, BAD, status(401), status(401), FIXED, cooldown=60)
    for _ in range(2):
        read(manager, force_download=True)
    succeeded = summary(manager)["checked"]
    clock(4 * 86400)
    assert all(manager.submit("acme", force_download=True).exception() for _ in range(2))
    rolled_back = manager.rollback("acme")
    manager.resume("acme")
    found = summary(manager)
    assert (found["checked"], found["failures"], found["last_failure"]["state"]) == (succeeded, 2, "failed")
    assert (found["next_check"] >= rolled_back["date"], health.state(found)) == (True, "failed")
    config = folder.with_name("feedkit.toml")
    config.write_text(f"feed_cache = '{folder}'\n" + (f"catalog = '{catalog}'" if catalog else ""))
    main(["status", "--failed", "--config", str(config)])
    assert re.search(r"acme +failed +v3 .* 4 d.*401", capsys.readouterr().out)
    read(manager)
    assert (summary(manager)["failures"], summary(manager)["checked"] >= rolled_back["date"]) == (0, True)
    assert [one["origin"] for one in manager.get_feed_history("acme")] == ["download", "rollback", *["download"] * 2]


def test_an_accept_is_no_check_but_leaves_nothing_to_attend_to(acme, clock):
    manager = acme(csv(100), csv(10), cooldown=600)
    read(manager)
    succeeded = summary(manager)["checked"]
    clock(3600)
    assert isinstance(manager.submit("acme").exception(), feedkit.FeedShrank)
    accepted = manager.accept("acme")
    found = summary(manager)
    assert (found["newest"]["origin"], found["checked"], found["failures"]) == ("accept", succeeded, 1)
    next_check, date = (
        datetime.strptime(one, "%Y-%m-%dT%H:%M:%S%z") for one in (found["next_check"], accepted["date"])
    )
    assert (600 <= (next_check - date).total_seconds() <= 601, health.state(found)) == (True, "finished")


def test_a_rollback_that_is_confirmed_late_does_not_replace_a_fix(acme):
    manager = acme(GOOD, BAD, FIXED)
    assert [read(manager) for _ in range(3)] == [GOOD, BAD, FIXED]
    with pytest.raises(feedkit.VersionNotFound, match="newest version is v3, not 'v2'"):
        manager.rollback("acme", "v1", newest="v2")
    assert (read(manager, history=0), summary(manager)["paused"]) == (FIXED, False)
    assert manager.rollback("acme", "v1", newest="v3")["version"] == "v4"


def test_a_source_of_empty_files_is_still_failing_after_a_rollback(acme):
    manager = acme(GOOD, BAD, b"")
    assert [bool(manager.submit("acme").exception()) for _ in range(3)] == [False, False, True]
    manager.rollback("acme")
    manager.resume("acme")
    assert health.state(summary(manager)) == "failed"


def test_mending_the_settings_after_an_accept_ends_no_streak(new_manager, server):
    feed = {"location": server.script("/feed", csv(100), csv(10), status(401)), "cooldown": 600}
    manager = new_manager(lambda _: dict(feed))
    assert [bool(manager.submit("acme", force_download=True).exception()) for _ in range(3)] == [False, True, True]
    manager.accept("acme")
    assert isinstance(new_manager(lambda _: feed | {"cooldown": "x"}).submit("acme").exception(), feedkit.ConfigError)
    assert (read(manager), summary(manager)["failures"]) == (csv(10), 3)
