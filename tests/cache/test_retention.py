"""Which versions stay: `history`, `keep_for` and `max_cache_size`."""

import pytest

import feedkit
from tests.support import csv, md5, noise, read, until_packed
from tests.support.http import static, status

ROW = 1000
SIZE = 50 * ROW
SLACK = 900  # for what packing adds to files that it can't shrink


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def numbers(manager, feed_id="acme"):
    return [int(entry["version"][1:]) for entry in manager.get_feed_history(feed_id)]


def publish(manager, server, feed_id, tag, rows=50):
    """Bodies with as many rows have the same size."""
    server.script(f"/{feed_id}", noise(rows * ROW, tag))
    finished = manager.submit(feed_id, force_download=True).result(30)
    until_packed(manager.feed_cache)
    return finished


@pytest.fixture
def fleet(server, new_manager, monkeypatch):
    monkeypatch.setattr("feedkit.engine.packer.GATHER_SECONDS", 0)
    return lambda **options: new_manager(lambda feed_id: f"{server.url}/{feed_id}", **options)


def test_a_caller_that_gave_no_history_never_lowers_the_limit(fleet, server):
    for tag in "abcdefgh":
        publish(fleet(defaults={"history": 8}), server, "acme", tag)
    publish(default := fleet(), server, "acme", "i")
    assert numbers(default) == [9, 8, 7, 6, 5, 4, 3, 2]


def test_without_a_history_five_versions_stay_also_after_a_lower_one_was_removed(fleet, server):
    publish(fleet(defaults={"history": 1}), server, "acme", "z")
    default = fleet()
    for tag in "abcdefg":
        publish(default, server, "acme", tag)
    assert numbers(default) == [8, 7, 6, 5, 4]


def test_a_lower_history_frees_the_space_at_the_next_successful_check_even_a_304(acme, server):
    manager = acme(csv(1), csv(2), static(csv(3)), status(404), static(csv(3)))
    for _ in range(3):
        read(manager)
    lower = acme(history=1)
    assert lower.submit("acme").exception(30)
    assert numbers(lower) == [3, 2, 1]
    assert read(lower) == csv(3)
    assert (server.requests[-1].headers["If-None-Match"], numbers(lower)) == ('"one"', [3])


def test_keep_for_keeps_young_versions_beyond_history_whoever_calls(fleet, server, clock):
    careful, other = fleet(defaults={"history": 1, "keep_for": "1h"}), fleet(defaults={"history": 1})
    for manager, tag in (careful, "a"), (careful, "b"), (other, "c"):
        publish(manager, server, "acme", tag)
        clock(1000)
    assert numbers(other) == [3, 2, 1]
    clock(700)
    publish(other, server, "acme", "c")
    assert numbers(other) == [3, 2]
    publish(fleet(defaults={"history": 1, "keep_for": 0}), server, "acme", "c")
    assert numbers(other) == [3]


def test_the_budget_takes_the_oldest_versions_of_all_feeds_but_no_newest(fleet, server, clock):
    manager = fleet(max_cache_size=5 * SIZE + SLACK, defaults={"history": 9, "keep_for": "1d"})
    for feed_id, tag in zip("xyzyzzz", "abcdefg", strict=True):
        publish(manager, server, feed_id, tag)
        clock(1)
    assert [numbers(manager, feed_id) for feed_id in "xyz"] == [[1], [2], [4, 3, 2]]
    assert manager.feed_cache.check() == []


def test_a_file_that_versions_share_counts_once(fleet, server):
    manager = fleet(max_cache_size=4 * SIZE + SLACK)  # each may be both plain and packed
    for tag in "abab":
        for feed_id in "xyz":
            publish(manager, server, feed_id, tag)
    assert [numbers(manager, feed_id) for feed_id in "xyz"] == [[4, 3, 2, 1]] * 3


def test_a_publish_that_could_never_fit_fails_and_costs_no_version(fleet, server, folder):
    manager = fleet(max_cache_size=3 * SIZE + SLACK)
    for feed_id, tag in zip("xxy", "abc", strict=True):
        publish(manager, server, feed_id, tag)
    with pytest.raises(feedkit.CacheError, match="`max_cache_size`"):
        publish(manager, server, "y", "d", rows=110)
    assert (numbers(manager, "x"), numbers(manager, "y"), manager.feed_cache.check()) == ([2, 1], [1], [])
    assert not (folder / "objects" / md5(noise(110 * ROW, "d"))).exists()
    assert publish(manager, server, "y", "d", rows=90)["version"] == "v2"  # it fits once its own v1 is gone
    assert (numbers(manager, "x"), numbers(manager, "y")) == ([2], [2])


def test_a_hold_deletes_nothing_and_is_never_deleted_but_counts(fleet, server):
    manager = fleet(max_cache_size=3 * SIZE + SLACK, defaults={"max_shrink": 0.2})
    for feed_id, tag in zip("xxy", "abc", strict=True):
        publish(manager, server, feed_id, tag)
    with pytest.raises(feedkit.FeedShrank):
        publish(manager, server, "y", "d", rows=20)
    assert numbers(manager, "x") == [2, 1]
    publish(manager, server, "x", "e")
    assert (numbers(manager, "x"), read(manager, "y", history="held")) == ([3], noise(20 * ROW, "d"))
    with pytest.raises(feedkit.CacheError, match="`max_cache_size`"):
        publish(manager, server, "z", "f")
    assert manager.accept("y")["version"] == "v2"
    publish(manager, server, "z", "f")
    assert [numbers(manager, feed_id) for feed_id in "xyz"] == [[3], [2], [1]]


def test_a_lowered_budget_leaves_unchanged_feeds_alone(fleet, server):
    for tag in "ab":
        publish(fleet(), server, "x", tag)
    tight = fleet(max_cache_size="1B")
    assert (publish(tight, server, "x", "b")["changed"], numbers(tight, "x")) == (False, [2, 1])


@pytest.mark.parametrize("value", ["lots", -1, True])
def test_a_bad_budget_is_refused(fleet, value):
    with pytest.raises(feedkit.ConfigError, match="max_cache_size"):
        fleet(max_cache_size=value)


def test_a_held_file_that_is_also_a_versions_counts_once(fleet, server):
    manager = fleet(max_cache_size=3 * SIZE + 2 * 20 * ROW + SLACK, defaults={"max_shrink": 0.2})
    publish(manager, server, "x", "a", rows=20)
    publish(manager, server, "x", "b")
    with pytest.raises(feedkit.FeedShrank):
        publish(manager, server, "x", "a", rows=20)
    for feed_id, tag in "yc", "zd":
        publish(manager, server, feed_id, tag)
    assert numbers(manager, "x") == [2, 1]
    with pytest.raises(feedkit.CacheError, match="`max_cache_size`"):
        fleet(max_cache_size=2 * SIZE).accept("x")
