"""The manager's calls, states and callbacks."""

import concurrent.futures
import inspect
import json
import queue
import re
import threading

import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from tests.support import csv, md5, read, until
from tests.support.http import Stall, status
from tests.support.packing import zipped

DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def test_a_zipped_csv_comes_back_unpacked_with_its_version(acme):
    manager = acme(zipped({"products.csv": csv()}))
    with manager.get_feed("acme") as stream:
        assert stream.read() == csv()
        stream.seek(3)
        assert stream.read(4) == b"name"
    assert manager.get_feed_history("acme") == [stream.version]
    assert DATE.fullmatch(stream.version.pop("date"))
    assert stream.version == {
        "feed_id": "acme",
        "version": "v1",
        "checksum": md5(csv()),
        "size": len(csv()),
        "origin": "download",
    }


@pytest.mark.parametrize(
    ("call", "parameters"),
    [
        ("start_download", "feed_id force_download=False uri=None callback=None"),
        ("status_download", "feed_id"),
        ("cancel_download", "feed_id"),
        ("get_feed", "feed_id force_download=False uri=None history=None wait=None stale_ok=False"),
        ("get_feed_history", "feed_id"),
        ("submit", "feed_id force_download=False uri=None"),
    ],
)
def test_signatures(call, parameters):
    found = list(inspect.signature(getattr(DownloadManager, call)).parameters.values())[1:]
    assert " ".join(str(one.replace(annotation=one.empty)) for one in found) == parameters


def test_the_status_goes_from_never_fetched_through_live_progress_to_finished(acme):
    body, heard = csv(1000), queue.Queue()
    manager = acme(stall := Stall(body, after=500))
    assert manager.status_download("acme") == {"state": "never_fetched", "feed_id": "acme"}

    ack = manager.start_download("acme", callback=heard.put)
    assert ack == {"feed_id": "acme", "download_id": ack["download_id"], "result": "started"}
    assert manager.status_download("acme")["download_id"] == ack["download_id"]
    running = until(lambda: (now := manager.status_download("acme"))["bytes"] == 500 and now)
    assert running.keys() == {"state", "feed_id", "download_id", "start_date", "duration", "bytes", "size", "queued"}
    assert (running["state"], running["size"], running["queued"]) == ("in_progress", len(body), False)
    assert until(lambda: manager.status_download("acme")["duration"] > running["duration"])
    assert [one["feed_id"] for one in until(manager.list_running)] == ["acme"]

    stall.release()
    final = heard.get(timeout=30)
    assert final == manager.status_download("acme") == json.loads(json.dumps(final))
    assert DATE.fullmatch(final.pop("date"))
    ack.pop("result")
    assert final == {**ack, "state": "finished", "checksum": md5(body), "version": "v1", "changed": True}
    assert manager.list_running() == []


def test_each_ack_gets_one_callback_whatever_its_result(acme):
    heard = queue.Queue()
    manager = acme(csv(), status(404), cooldown="5m")

    def start(**options):
        return manager.start_download("acme", callback=heard.put, **options), heard.get(timeout=30)

    started, finished = start()
    assert start() == (started | {"result": "cooldown"}, finished | {"changed": False})
    forced, failed = start(force_download=True)
    assert failed.keys() == finished.keys() - {"checksum", "version", "changed"} | {
        "error_message",
        "error_code",
        "error",
        "retry_at",
    }
    assert start() == (forced | {"result": "backoff"}, failed)
    manager.close()
    assert heard.empty()


def test_the_managers_callback_hears_acks_and_new_versions_unless_replaced(server, new_manager):
    heard, own = [], queue.Queue()
    url = server.script("/feed", csv(1), csv(1), csv(2), csv(3), csv(3))
    manager = new_manager({"acme": url}, defaults={"cooldown": 0}, callback=heard.append)
    read(manager)
    read(manager)
    manager.submit("acme").result()
    manager.start_download("acme", callback=own.put)
    assert own.get(timeout=30)["version"] == "v3"
    manager.start_download("acme")
    manager.close()
    assert sorted((one["version"], one["changed"]) for one in heard) == [("v1", True), ("v2", True), ("v3", False)]


def test_a_callback_that_raises_or_blocks_harms_nothing(acme, caplog):
    manager, entered, go = acme(csv()), threading.Event(), threading.Event()

    def misbehave(status):
        entered.set()
        go.wait(30)
        status.clear()
        raise SystemExit("oops")

    manager.start_download("acme", callback=misbehave)
    assert entered.wait(30)
    assert manager.submit("acme").result(30)["state"] == "finished"
    go.set()
    manager.close()
    assert "oops" in caplog.text


def test_callbacks_run_on_their_own_threads_and_may_call_the_manager(acme):
    manager, seen = acme(stall := Stall(csv())), queue.Queue()

    def use_it(_):
        seen.put((threading.current_thread().name, read(manager)))

    future = manager.submit("acme")
    future.add_done_callback(use_it)
    stall.release()
    assert seen.get(timeout=30) == ("feedkit-callback", csv())
    future.add_done_callback(use_it)
    assert seen.get(timeout=30) == ("feedkit-callback", csv())
    manager.close()
    future.add_done_callback(seen.put)
    assert seen.get_nowait() is future


def test_submit_puts_every_error_into_its_future(acme):
    manager = acme(status(403))
    futures = [manager.submit(feed_id) for feed_id in ("acme", "acme", "nobody", "")]
    errors = [future.exception(30) for future in futures]
    kinds = [feedkit.PermissionDenied, feedkit.PermissionDenied, feedkit.UnknownFeed, feedkit.ConfigError]
    assert [type(error) for error in errors] == kinds
    assert errors[0] is not errors[1]


def test_cancelling_a_future_detaches_only_that_caller(acme):
    manager = acme(stall := Stall(csv()))
    mine, theirs = manager.submit("acme"), manager.submit("acme")
    stall.wait()
    assert mine.cancel()
    assert concurrent.futures.wait([mine, theirs], 30, "FIRST_COMPLETED").done == {mine}
    stall.release()
    assert theirs.result(30)["version"] == "v1"


def test_close_does_not_wait_for_another_managers_download_once_its_futures_are_cancelled(acme, server):
    acme(Stall(csv())).start_download("acme")
    with acme() as manager:
        futures = [manager.submit("acme"), manager.submit("acme", force_download=True)]
        assert [future.cancel() for future in futures] == [True, True]
    assert manager.status_download("acme")["state"] == "in_progress"


@pytest.mark.parametrize("after", [None, 10], ids=["headers", "body"])
def test_cancel_closes_the_connection_fails_the_waiters_and_frees_the_only_worker(server, new_manager, after):
    url = server.script("/feed", stall := Stall(csv(), after), csv(5))
    manager = new_manager({"acme": url}, workers=1)
    waiter = manager.submit("acme")
    stall.wait()
    assert manager.cancel_download("acme") is True
    assert manager.cancel_download("acme") is False
    assert isinstance(waiter.exception(30), feedkit.DownloadCancelled)
    assert stall.dropped.wait(30)
    failed = manager.status_download("acme")
    assert (failed["state"], failed["error_code"], "retry_at" in failed) == ("failed", "cancelled", False)
    assert manager.get_feed_history("acme") == []
    assert read(manager) == csv(5)


def test_a_cancel_never_overtakes_its_own_feeds_submit(server, new_manager):
    server.fallback = Stall(csv())
    manager = new_manager(lambda feed_id: f"{server.url}/{feed_id}")
    futures = [manager.submit(number) for number in range(600)]
    assert manager.cancel_download(599)
    assert isinstance(futures[-1].exception(30), feedkit.DownloadCancelled)


def test_a_download_cancelled_during_its_checks_never_publishes(acme, folder):
    entered, go = threading.Event(), threading.Event()
    manager = acme(csv(), validate=lambda stream: entered.set() or go.wait(30))
    manager.start_download("acme")
    assert entered.wait(30)
    assert manager.cancel_download("acme")
    go.set()
    until(lambda: len(list((folder / "work").iterdir())) == 1)
    assert manager.get_feed_history("acme") == list((folder / "objects").iterdir()) == []


def test_history_picks_a_stored_version_without_the_network(acme, server, cache):
    manager = acme(csv(1), csv(2), csv(3))
    for _ in range(3):
        read(manager)
    for choice, rows in {0: 3, 2: 1, "v2": 2, md5(csv(1)): 1, md5(csv(2)).upper(): 2}.items():
        assert read(manager, history=choice) == csv(rows)
        with cache.open("acme", choice) as stream:
            assert stream.read() == csv(rows)
    for choice in 3, -1, "v4", "1", True, 1.0:
        with pytest.raises(feedkit.VersionNotFound, match="v1 to v3"):
            manager.get_feed("acme", history=choice)
    for option in {"force_download": True}, {"uri": server.url}:
        with pytest.raises(ValueError, match="history"):
            manager.get_feed("acme", history=0, **option)
    assert len(server.requests) == 3


@pytest.mark.parametrize("feed_id", ["../../x", "a\0b", "\ud800", "\\u0041", "ä'\"%s?", "😀" * 255, " "], ids=ascii)
def test_a_feed_id_is_data(server, new_manager, feed_id):
    manager = new_manager({feed_id: server.script("/feed", csv())})
    assert read(manager, feed_id) == csv()
    assert [one["feed_id"] for one in manager.list_feeds()] == [feed_id]


def test_an_int_id_means_its_digits(server, new_manager):
    manager = new_manager({7: server.script("/feed", csv()), "8": server.url + "/feed"})
    assert read(manager, "7") == read(manager, 8) == csv()
    assert manager.status_download(7)["feed_id"] == "7"
    assert manager.feed_ids() == ["7", "8"]
    with pytest.raises(feedkit.UnknownFeed):
        manager.status_download("07")


@pytest.mark.parametrize("feed_id", ["", "x" * 256, None, True, b"acme"])
def test_what_is_no_id_is_refused(new_manager, feed_id):
    with pytest.raises(feedkit.ConfigError, match="feed id"):
        new_manager().get_feed(feed_id)


def test_a_callable_gives_settings_on_the_callers_thread(server, new_manager):
    threads, url = set(), server.script("/feed", csv())

    def look_up(feed_id):
        threads.add(threading.current_thread())
        return {"location": url} if feed_id == "acme" else None

    manager = new_manager(look_up)
    assert manager.submit("acme").result()["changed"]
    with pytest.raises(feedkit.UnknownFeed):
        manager.start_download("other")
    assert threads == {threading.current_thread()}


def test_a_manager_takes_a_feed_cache(server, folder, catalog):
    with FeedCache(folder, catalog) as cache, DownloadManager(cache) as manager:
        assert read(manager, uri=server.script("/feed", csv())) == csv()
        assert cache.get_feed_history("acme") == manager.get_feed_history("acme") != []
        assert repr(cache) == f"FeedCache({str(folder)!r})"
        with pytest.raises(feedkit.ConfigError, match="catalog"):
            DownloadManager(cache, catalog="postgresql://localhost/other")


def test_summaries_and_attempts_tell_how_feeds_are_doing(server, new_manager):
    url = server.script("/feed", csv(), status(404))
    manager = new_manager({"acme": url, "idle": url}, defaults={"cooldown": 0})
    for _ in range(3):
        manager.submit("acme").exception()
    failing, idle = manager.list_feeds()
    assert (failing["failures"], failing["newest"]["version"], failing["held"]) == (2, "v1", False)
    assert (idle["status"]["state"], idle["newest"], idle["checked"]) == ("never_fetched", None, None)
    attempts = manager.get_attempts("acme")
    assert [(one["status"]["state"], one["bytes"]) for one in attempts] == [("failed", 0)] * 2 + [
        ("finished", len(csv()))
    ]
    for _ in range(20):
        manager.submit("acme").exception()
    assert len(manager.get_attempts("acme")) == 20


@pytest.mark.parametrize("feed_id", ["acme", 17])
def test_list_feeds_takes_one_id_as_one_feed(new_manager, cache, feed_id):
    for lister in new_manager(), cache:
        assert [one["feed_id"] for one in lister.list_feeds(feed_id)] == [str(feed_id)]
