"""One feed's trouble, or one fault in the actor, harms nothing else."""

import json
import pickle
import time

import pytest

import feedkit
from feedkit.engine import futures
from feedkit.engine.executor import LocalExecutor
from tests.support import csv, md5, read, until
from tests.support.catalog import run_sql, write_lock
from tests.support.http import Stall, static, status


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


class Delayed(Stall):
    """Gives any answer, once it is released."""

    def __call__(self, exchange):
        self.reached.set()
        self.released.wait(30)
        self.body(exchange)


@pytest.fixture
def two_feeds(server, new_manager):
    """A manager that has stored "bad" and is in the middle of downloading "good"; and a way to let that finish."""
    stall = Stall(csv(2))
    feeds = {"bad": server.script("/bad", static(csv(1))), "good": server.script("/good", stall)}
    manager = new_manager(feeds, defaults={"retries": 0})
    read(manager, "bad")
    good = manager.submit("good")
    stall.wait()
    return manager, lambda: stall.release() or good.result(30)["checksum"]


def test_a_stored_file_that_is_a_symlink_loop_fails_its_feed_alone(two_feeds, folder):
    manager, finish_good = two_feeds
    stored = folder / "objects" / md5(csv(1))
    stored.unlink()
    stored.symlink_to(stored.name)
    error = manager.submit("bad").exception(30)
    assert (type(error), error.feed_id) == (feedkit.CacheError, "bad")
    assert finish_good() == md5(csv(2))
    assert [one["status"]["state"] for one in manager.list_feeds()] == ["failed", "finished"]


def changed(**fields):
    return lambda state: json.dumps(json.loads(state) | fields)


def changed_check(**fields):
    return lambda state: changed(check=json.loads(state)["check"] | fields)(state)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state[:40],
        lambda state: "[]",
        lambda state: "[" * 100_000,
        changed(check=None),
        changed(last={"state": "finished"}),
        changed(versions="many"),
        changed(claim={"owner": 1}),
        changed_check(checked_at="yesterday"),
        changed_check(checked_at=1e300),
        changed_check(validators={"etag": 5}),
    ],
)
def test_a_damaged_row_fails_its_feed_alone_until_it_is_forgotten(two_feeds, cache, damage):
    manager, finish_good = two_feeds
    [(state,)] = run_sql(cache, "SELECT state FROM feeds WHERE feed_id = 'bad'")
    run_sql(cache, "UPDATE feeds SET state = ? WHERE feed_id = 'bad'", damage(state))
    assert "is damaged" in str(manager.submit("bad").exception(30))
    for call in manager.get_feed, manager.start_download, manager.cancel_download, manager.accept:
        with pytest.raises(feedkit.CacheError, match=r"'bad'.*damaged.*`forget`"):
            call("bad")
    assert finish_good() == md5(csv(2))
    assert [one["status"].get("error_code") for one in manager.list_feeds()] == ["cache_error", None]
    assert ["'bad'" in problem for problem in cache.check()] == [True]
    assert read(manager, "bad", history=0) == csv(1)
    manager.forget("bad")
    assert (manager.submit("bad").result(30)["version"], cache.check()) == ("v2", [])


def test_a_row_that_is_damaged_during_its_download_fails_the_waiters_of_every_manager(acme, cache):
    manager, other = acme(stall := Stall(csv())), acme()
    waiting = [manager.submit("acme")]
    stall.wait()
    waiting.append(other.submit("acme"))
    until(lambda: other._engines.get()._actor._downloads)
    run_sql(cache, "UPDATE feeds SET state = '' WHERE feed_id = 'acme'")
    stall.release()
    assert ["is damaged" in str(future.exception(30)) for future in waiting] == [True, True]


@pytest.mark.parametrize("busy_catalog", [False, True])
def test_after_a_long_retry_after_no_second_request_goes_out(server, new_manager, cache, busy_catalog):
    server.fallback = stall = Delayed(status(429, {"Retry-After": "3600"}))
    manager = new_manager(lambda feed_id: f"{server.url}/{feed_id}", per_host=1)
    waiting = [manager.submit(number) for number in range(300)]
    stall.wait()
    if busy_catalog:  # the actor then polls the catalog before it can store the pause there
        until(lambda: len(manager.list_feeds()) == 300)
        with write_lock(cache):
            stall.release()
            until(lambda: len(manager._engines.get()._actor._attempts._scheduler._waiting) == 0)
    stall.release()
    assert {type(future.exception(30)) for future in waiting} == {feedkit.SourceUnavailable}
    assert len(server.requests) == 1


@pytest.mark.parametrize("busy_catalog", [False, True])
def test_after_a_long_retry_after_a_manager_that_waited_for_the_host_sends_no_request(
    server, new_manager, cache, folder, monkeypatch, busy_catalog
):
    monkeypatch.setattr(LocalExecutor, "poll_interval", 3600)  # so that no poll tells the other manager in time
    server.fallback = stall = Delayed(status(429, {"Retry-After": "3600"}))
    first, other = (new_manager(lambda feed_id: f"{server.url}/{feed_id}", per_host=1) for _ in range(2))
    waiting = [first.submit("first")]
    stall.wait()
    waiting.append(other.submit("other"))
    until(lambda: list(folder.glob("hosts/*.ticket.*")))
    if busy_catalog:  # the pause can't be stored yet
        with write_lock(cache):
            stall.release()
            time.sleep(0.5)  # time for a request that must not come
    stall.release()
    assert [future.exception(30).retry_after > 3500 for future in waiting] == [True, True]
    assert len(server.requests) == 1
    server.fallback = static(csv())
    assert read(other, "other", force_download=True) == read(other, "third") == csv()


@pytest.mark.parametrize("step", ["acknowledge", "settle"])
def test_an_exception_after_a_commit_strands_no_caller(acme, server, monkeypatch, step):
    manager, heard, real = acme(stall := Stall(csv()), csv()), [], getattr(futures.Replies, step)

    def fail_once(*_):
        monkeypatch.setattr(futures.Replies, step, real)
        raise MemoryError

    manager.start_download("acme", callback=heard.append)
    waiting = [manager.submit("acme") for _ in range(3)]
    stall.wait()
    monkeypatch.setattr(futures.Replies, step, fail_once)
    if step == "acknowledge":
        with pytest.raises(feedkit.CacheError, match="MemoryError"):
            manager.start_download("other", uri=server.url + "/feed")
    stall.release()
    assert all(future.exception(30) is None or "MemoryError" in str(future.exception()) for future in waiting)
    assert read(manager) == csv()
    manager.close()
    assert [final["error_code"] for final in heard] == ["cache_error"]


@pytest.mark.parametrize(
    ("answer", "transient", "retry_after"),
    [(status(404), False, 0), (status(503), True, 0), (status(429, {"Retry-After": "600"}), True, 600)],
)
def test_every_caller_learns_whether_and_when_to_try_again(acme, clock, answer, transient, retry_after):
    manager, other = acme(stall := Delayed(answer), retries=0, cooldown="1h"), acme(retries=0, cooldown="1h")
    waiting = [manager.submit("acme")]
    stall.wait()
    waiting.append(other.submit("acme"))
    until(lambda: other._engines.get()._actor._downloads)
    stall.release()
    errors = [future.exception(30) for future in waiting]
    errors.append(pickle.loads(pickle.dumps(errors[0])))
    assert [(error.transient, error.retry_after) for error in errors] == [(transient, retry_after)] * 3

    clock(30)
    with pytest.raises(feedkit.FeedError) as in_back_off:
        other.get_feed("acme")
    assert in_back_off.value.transient is transient
    assert retry_after - 60 <= in_back_off.value.retry_after <= max(0, retry_after - 30)


def test_an_interrupted_download_is_transient_and_a_cancelled_one_is_not(server, new_manager):
    server.fallback = Stall(csv())
    manager = new_manager(lambda feed_id: server.url)
    cancelled, interrupted = manager.submit("a"), manager.submit("b")
    assert manager.cancel_download("a")
    manager.close(cancel=True)
    assert (cancelled.exception(30).transient, interrupted.exception(30).transient) == (False, True)


def test_a_damaged_row_of_an_old_version_costs_only_that_version(acme, cache):
    manager = acme(csv(1), csv(2), csv(3))
    for _ in range(3):
        read(manager)
    run_sql(cache, "UPDATE versions SET size = -1 WHERE number = 2")
    assert [read(manager), read(manager, history="v1")] == [csv(3), csv(1)]
    with pytest.raises(feedkit.VersionNotFound):
        read(manager, history=1)
    assert ["a version's row" in problem for problem in cache.check()] == [True]


def test_a_download_whose_claim_vanishes_strands_nobody(acme, cache, monkeypatch):
    monkeypatch.setattr("feedkit.engine.actor.VERIFY_EVERY", 0.1)
    manager, other = acme(stall := Stall(csv(1)), csv(2)), acme()
    waiting = [manager.submit("acme")]
    stall.wait()
    waiting.append(other.submit("acme"))
    until(lambda: other._engines.get()._actor._downloads)
    run_sql(cache, "DELETE FROM feeds")  # as if an older catalog had been put back
    assert [future.result(30)["checksum"] for future in waiting] == [md5(csv(2))] * 2
