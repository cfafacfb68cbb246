"""Real PostgreSQL, Redis and worker processes."""

import base64
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import celery
import pytest
import redis as redis_client

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cluster import dispatch, migrate
from tests.support import csv, free_port, md5, read, until
from tests.support.cluster import Cluster
from tests.support.daemons import Postgres, Redis, open_folder
from tests.support.http import Stall, static, status

pytestmark = pytest.mark.services


@pytest.fixture
def redis():
    with Redis() as daemon:
        yield daemon


@pytest.fixture
def cluster(tmp_path, postgres, redis):
    with Cluster(tmp_path, postgres.new_catalog(), redis.url) as cluster:
        yield cluster


def messages(redis):
    with redis_client.Redis.from_url(redis.url) as client:
        return [(key, one) for key in client.keys("feedkit.downloads*") for one in client.lrange(key, 0, -1)]


def test_the_calls_keep_their_contract_while_a_worker_downloads(cluster, server):
    stall, heard = Stall(csv(999), after=500), queue.Queue()
    manager = cluster.configure({"acme": server.script("/feed", static(csv()), stall, status(404))})
    ack = manager.start_download("acme", callback=lambda status: heard.put((os.getpid(), status)))
    assert (manager.status_download("acme")["queued"], server.requests) == (True, [])
    with pytest.raises(feedkit.DownloadStillRunning):
        manager.start_download("acme")

    worker = cluster.worker()
    assert heard.get(timeout=30) == (os.getpid(), manager.status_download("acme"))
    assert manager.start_download("acme") == ack | {"result": "cooldown"}
    assert read(manager) == csv()

    waiting = manager.submit("acme", force_download=True)
    until(lambda: manager.status_download("acme").get("bytes") == 500)
    assert manager.cancel_download("acme")
    assert stall.dropped.wait(30)
    assert isinstance(waiting.exception(30), feedkit.DownloadCancelled)

    with pytest.raises(feedkit.FeedNotFound):
        read(manager, force_download=True)
    assert manager.start_download("acme")["result"] == "backoff"
    assert read(manager, "unlisted", uri=server.script("/SECRET", csv(2))) == csv(2)
    assert worker.stop() == 0
    assert "SECRET" not in worker.output()


def test_a_message_holds_no_secret_and_delivered_twice_publishes_once(cluster, server, redis):
    url = server.script("/SECRET", stall := Stall(csv(1)), csv(2))
    manager = cluster.configure({"acme": url}, {"password": "SECRET", "cooldown": 0})
    waiting = manager.submit("acme")
    [(key, message)] = until(lambda: messages(redis))
    body = json.loads(message)
    assert (body["content-type"], b"SECRET" in message + base64.b64decode(body["body"])) == ("application/json", False)
    with redis_client.Redis.from_url(redis.url) as client:
        client.lpush(key, message)
        cluster.worker(4)
        stall.wait()
        until(lambda: not messages(redis))
        stall.release()
        assert waiting.result(30)["version"] == "v1"
        client.lpush(key, message)
    assert read(manager, "after", uri=server.script("/after", csv())) == csv()
    assert [request.target for request in server.requests] == ["/SECRET", "/after"]


def test_a_killed_workers_running_and_prefetched_downloads_finish_elsewhere(cluster, server):
    server.fallback = Stall(csv(), after=5)
    manager = cluster.configure({str(number): f"{server.url}/{number}" for number in range(4)})
    doomed, heard = cluster.worker(1), queue.Queue()
    acks = [manager.start_download(number, callback=heard.put) for number in range(4)]
    server.fallback.wait()
    doomed.stop(signal.SIGKILL)
    server.fallback = static(csv())
    cluster.worker()
    finals = {(final := heard.get(timeout=60))["download_id"]: final["state"] for _ in acks}
    assert finals == {ack["download_id"]: "finished" for ack in acks}


def test_a_worker_that_lost_its_claim_never_publishes(cluster, server, postgres):
    manager = cluster.configure({"acme": server.script("/feed", stall := Stall(csv(1), after=5), csv(2))})
    frozen, waiting = cluster.worker(1), manager.submit("acme")
    # After this write it has no other to make, so it can't be frozen in a transaction.
    until(lambda: manager.status_download("acme").get("bytes") == 5)

    def freeze_and_disconnect(transitions):
        frozen.signal(signal.SIGSTOP)
        runner = int(transitions.catalog.feed("acme").claim.runner.partition("-")[0])
        holder = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = ?::oid AND mode = 'ExclusiveLock'"
        transitions.catalog.execute(f"SELECT pg_terminate_backend(({holder}))", [runner & 0xFFFFFFFF])

    manager.feed_cache.store.write(freeze_and_disconnect)
    stall.release()
    cluster.worker()
    assert waiting.result(60)["checksum"] == md5(csv(2))
    assert frozen.stop() == 0
    assert [entry["checksum"] for entry in manager.get_feed_history("acme")] == [md5(csv(2))]


def test_per_host_holds_across_all_workers_and_callers(cluster, server):
    lock, now, most = threading.Lock(), [0], [0]

    def counted(exchange):
        with lock:
            now[0] += 1
            most[0] = max(most[0], now[0])
        until(lambda: most[0] >= 2)
        time.sleep(0.1)  # a chance for a third request
        with lock:
            now[0] -= 1
        exchange.answer(csv())

    server.fallback = counted
    feeds = {str(number): f"{server.url}/{number}" for number in range(12)}
    managers = [cluster.configure(feeds, per_host=2) for _ in range(3)]
    for _ in range(2):
        cluster.worker(4)
    assert all(future.result(60) for future in [managers[number % 3].submit(number) for number in range(12)])
    assert most == [2]


def test_a_download_whose_caller_died_before_any_worker_took_it_is_ended(cluster, server, monkeypatch):
    monkeypatch.setattr("feedkit.cache.store.ADOPTION_SECONDS", 0)
    manager = cluster.configure({"acme": server.url})
    code = "import feedkit, os; feedkit.DownloadManager.from_config().start_download('acme'); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], cwd=cluster.folder, check=True)
    until(lambda: manager.status_download("acme")["state"] == "failed")
    manager.cancel_download("another")
    assert [one["status"]["error_code"] for one in manager.get_attempts("acme")] == ["interrupted"]


@pytest.mark.parametrize("per_host", [4, 20], ids=["not sent yet", "sent"])
def test_get_feed_overtakes_what_waits_in_the_broker(cluster, server, redis, per_host):
    server.fallback = static(csv())
    manager = cluster.configure({str(number): f"{server.url}/{number}" for number in range(20)}, per_host=per_host)
    futures = [manager.submit(number) for number in range(20)]
    until(lambda: len(messages(redis)) == per_host)
    waiter = threading.Thread(target=read, args=(manager, 19))
    waiter.start()
    until(lambda: len(messages(redis)) == per_host + 1)
    cluster.worker(1)
    waiter.join()
    assert all(future.result(60) for future in futures)
    assert (server.requests[0].target, len(server.requests)) == ("/19", 20)


def test_a_worker_with_other_config_says_so(cluster, server):
    cluster.configure({"acme": server.script("/old", csv())})
    cluster.worker()
    manager = cluster.configure({"acme": server.url + "/new", "added": server.url + "/new"})
    with pytest.raises(feedkit.ConfigError, match="the worker has other settings"):
        read(manager)
    with pytest.raises(feedkit.FeedNotFound, match="on the worker, nobody configured"):
        read(manager, "added")
    assert server.requests == []


def test_a_feed_that_keeps_killing_its_worker_fails_in_the_end(cluster, server, monkeypatch):
    monkeypatch.setattr("feedkit.cluster.dispatch.MOST_DEATHS", 1)
    manager = cluster.configure({"acme": server.script("/feed", stall := Stall(csv()))})
    worker, waiting = cluster.worker(), manager.submit("acme")
    stall.wait()
    worker.stop(signal.SIGKILL)
    assert "workers died" in str(waiting.exception(30))


def test_a_restart_of_redis_gives_clear_errors_and_loses_nothing(cluster, server, redis):
    manager = cluster.configure({"a": server.script("/feed", csv()), "b": server.url + "/feed"})
    lost = manager.submit("a")
    until(lambda: messages(redis))
    redis.stop(signal.SIGKILL)
    with pytest.raises(feedkit.SourceUnavailable, match="the broker redis://"):
        read(manager, "b")
    redis.start()
    cluster.worker()
    assert lost.result(60)["changed"]
    redis.stop(signal.SIGKILL)
    redis.start()
    assert read(manager, "b") == csv()


def test_a_restart_of_postgresql_gives_clear_errors_and_loses_nothing(tmp_path, server, redis):
    with open_folder() as folder, Postgres(folder) as own, Cluster(tmp_path, own.new_catalog(), redis.url) as cluster:
        url = server.script("/feed", csv(1), stall := Stall(csv(2)), csv(3))
        manager = cluster.configure({"acme": url}, {"cooldown": 0})
        cluster.worker()
        read(manager)
        waiting = manager.submit("acme")
        stall.wait()
        own.stop(signal.SIGQUIT)
        for call in manager.get_feed, manager.status_download, manager.start_download:
            with pytest.raises(feedkit.CacheError, match="the catalog postgresql://"):
                call("acme")
        stall.release()
        own.start()
        assert waiting.result(30)["checksum"] == md5(csv(2))
        assert (read(manager, history=1), manager.feed_cache.check()) == (csv(1), [])


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_the_task_runs_on_a_users_own_celery_app(cluster, server, pool):
    """The app is docs/examples/celery_app.py."""
    manager = cluster.configure({"acme": server.script("/feed", csv())})
    worker = cluster.own_worker("-c", 2, "-P", pool)
    assert read(manager) == csv()
    assert "another address" not in worker.output()


PREFIX = {"global_keyprefix": "shop:"}
STEPS = {"priority_steps": list(range(10)), "sep": ":", "queue_order_strategy": "priority"}


def app_with(options):
    """Its transport options are set after `register`, and it has a task of its own."""
    return f"""
app.conf.update(broker_transport_options={options!r}, worker_prefetch_multiplier=1)
@app.task(name="own")
def own(): open("own task ran", "w").close()
"""


@pytest.mark.parametrize(("options", "pool"), [(PREFIX, "solo"), (STEPS, "threads"), (PREFIX | STEPS, "gevent")])
def test_an_app_with_its_own_redis_keys_runs_earlier_calls_by_priority(cluster, server, redis, options, pool):
    server.fallback = static(csv())
    manager = cluster.configure({str(number): f"{server.url}/{number}" for number in range(4)})
    futures = [manager.submit(number) for number in range(4)]
    until(lambda: len(messages(redis)) == 4)
    with ThreadPoolExecutor() as threads:
        threads.submit(read, manager, 3)
        until(lambda: len(messages(redis)) >= 5)
        try:
            cluster.own_worker("-c", 1, "-P", pool, code=app_with(options))
            assert all(future.result(30) for future in futures)
        finally:
            manager.close(cancel=True)
    assert server.requests[0].target == "/3"


def test_an_app_with_its_own_redis_keys_retries_for_a_full_host_and_keeps_its_own_tasks(
    cluster, server, redis, monkeypatch
):
    monkeypatch.setattr("feedkit.cluster.dispatch.OVERDUE", 3600)  # only the worker's retry brings a message back
    feeds = {"first": server.script("/first", stall := Stall(csv())), "second": server.script("/second", csv())}
    one, another = (cluster.configure(feeds, per_host=1) for _ in range(2))
    worker = cluster.own_worker("-c", 2, code=app_with(PREFIX | STEPS))
    first = one.submit("first")
    stall.wait()
    second = another.submit("second")
    until(lambda: "Retry in" in worker.output())
    stall.release()
    assert [first.exception(30), second.exception(30)] == [None, None]

    with celery.Celery(broker=redis.url, broker_transport_options=PREFIX | STEPS, set_as_current=False) as app:
        app.send_task("own", priority=5)
    until((cluster.folder / "own task ran").exists)


def test_an_app_with_another_broker_says_so(cluster, redis):
    cluster.configure({})
    worker = cluster.own_worker("-P", "solo", code=f"app.conf.broker_url = '{redis.url.removesuffix('0')}1'")
    assert "another address than feedkit's `broker`" in worker.output()


def test_workers_can_also_share_one_machines_sqlite_catalog(cluster, server):
    manager = cluster.configure({"acme": server.script("/feed", csv())}, catalog=None)
    cluster.worker()
    assert read(manager) == csv()


def test_one_command_moves_a_catalog_with_all_its_history(cluster, server):
    feeds = {"acme": server.script("/feed", csv(100), csv(101), csv(2))}
    old = cluster.configure(feeds, {"max_shrink": 0.5}, catalog=None, broker=None)
    for _ in range(3):
        old.submit("acme", force_download=True).exception()
    before = old.list_feeds(), old.get_feed_history("acme"), old.get_attempts("acme")

    new = cluster.configure(feeds, {"max_shrink": 0.5}, broker=None)
    with pytest.raises(feedkit.CacheError, match="feedkit migrate"):
        read(new)
    command = [sys.executable, "-m", "feedkit", "-c", cluster.config, "migrate"]
    assert "moved" in subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert (new.list_feeds(), new.get_feed_history("acme"), new.get_attempts("acme")) == before
    assert new.start_download("acme")["result"] == "backoff"
    assert (new.accept("acme")["version"], read(new, history="v1"), new.feed_cache.check()) == ("v3", csv(100), [])
    for call in old.get_feed, old.start_download:
        with pytest.raises(feedkit.CacheError, match="set `catalog`"):
            call("acme")
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_a_move_is_refused_when_it_could_lose_something_and_can_be_repeated(
    acme, folder, postgres, tmp_path, monkeypatch
):
    monkeypatch.setattr("feedkit.engine.lifecycle.ABORT_SECONDS", 30)  # `close` returns only once the claim has ended
    target, taken = postgres.new_catalog(), postgres.new_catalog()
    with pytest.raises(feedkit.CacheError, match="no SQLite catalog"):
        migrate(folder, target)
    manager = acme(csv(), Stall(csv()))
    read(manager)
    manager.start_download("acme")
    with pytest.raises(feedkit.CacheError, match="downloads are running"):
        migrate(folder, target)
    manager.close(cancel=True)
    with FeedCache(tmp_path / "other", taken) as other:
        other.list_feeds()
    with pytest.raises(feedkit.CacheError, match="already holds a catalog"):
        migrate(folder, taken)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *_: os.stat("/no/such/file"))
        with pytest.raises(feedkit.CacheError):
            migrate(folder, target)
    assert read(manager, history=0) == csv()
    copy = shutil.copytree(folder, tmp_path / "copy")
    migrate(folder, target)
    with pytest.raises(feedkit.CacheError, match="already holds a catalog"):
        migrate(copy, target)
    with FeedCache(folder, target) as moved:
        assert moved.open("acme").read() == csv()


def test_a_folder_and_a_database_that_do_not_belong_together_are_refused(server, folder, tmp_path, postgres):
    catalog, url = postgres.new_catalog(), server.script("/feed", csv())
    with DownloadManager(folder, catalog=catalog) as manager:
        read(manager, uri=url)
    for path, address in (tmp_path / "not mounted", catalog), (folder, postgres.new_catalog()):
        with (
            DownloadManager(path, catalog=address) as wrong,
            pytest.raises(feedkit.CacheError, match="belong together"),
        ):
            wrong.start_download("acme", uri=url)
    assert os.listdir(folder / "objects") == [md5(csv())]


def test_a_pruned_object_gets_a_grace_period(server, folder, postgres):
    feeds = {"acme": {"location": server.script("/feed", csv(1), csv(2)), "history": 1, "cooldown": 0}}
    with DownloadManager(folder, feeds, catalog=postgres.new_catalog()) as manager:
        assert [read(manager), read(manager)] == [csv(1), csv(2)]
    assert (len(os.listdir(folder / "objects")), manager.feed_cache.check()) == (2, [])


def test_an_unreachable_database_is_named_without_its_password(folder):
    with pytest.raises(feedkit.CacheError, match=r"postgresql://127\.0\.0\.1") as caught:
        FeedCache(folder, f"postgresql://me:SECRET@127.0.0.1:{free_port()}/feeds").list_feeds()
    assert "SECRET" not in str(caught.value)


def test_queued_downloads_wait_out_a_restart_of_redis(cluster, server, redis):
    server.fallback = stall = Stall(csv())
    manager = cluster.configure({str(number): f"{server.url}/{number}" for number in range(30)}, per_host=2)
    cluster.worker()
    futures = [manager.submit(number) for number in range(30)]
    until(lambda: len(server.requests) == 2)
    # A new call fails at once while the broker is down, so even the last one must be older than that.
    until(lambda: manager.status_download(29)["state"] == "in_progress")
    manager.cancel_download("another")  # it is answered only after the manager has taken note of that claim
    accepted = manager.status_download(29)["duration"]
    until(lambda: manager.status_download(29)["duration"] > accepted + dispatch.NEW_CALL_SECONDS)
    redis.stop(signal.SIGKILL)
    stall.release()
    assert futures[1].result(30)
    time.sleep(0.5)  # the length of the fault
    redis.start()
    assert {future.exception(60) for future in futures} == {None}


def test_sent_downloads_fail_in_the_end_if_the_broker_stays_down(cluster, server, redis, monkeypatch):
    monkeypatch.setattr("feedkit.cluster.dispatch.OVERDUE", 0.2)
    monkeypatch.setattr("feedkit.policy.LONGEST_FAULT", 1)
    manager = cluster.configure({str(number): f"{server.url}/{number}" for number in range(9)})
    futures = [manager.submit(number) for number in range(9)]
    until(lambda: len(messages(redis)) >= 4)
    redis.stop(signal.SIGKILL)
    assert all("the broker redis://" in str(future.exception(30)) for future in futures)
    redis.start()
