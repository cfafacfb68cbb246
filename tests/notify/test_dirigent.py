"""The Dirigent and callback URLs, and with them the outbox and its dispatcher, on both catalogs."""

import hmac
import json
import subprocess
import threading
import time

import psycopg
import pytest

from feedkit import CacheError, ConfigError, DownloadManager, FeedShrank
from feedkit.cache.catalog import outbox
from feedkit.cache.db.postgres_connection import PostgresConnection
from feedkit.notify import delivery, dispatcher, webhook
from tests.support import csv, free_port, read, stored_bytes, until
from tests.support.http import Server, Stall, redirect, status
from tests.support.neighbours import backlog, changing, script


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.fixture(autouse=True)
def _quick_deliveries(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_WAIT", 0.01)
    monkeypatch.setattr(dispatcher, "POLL", 0.05)


class Dirigent(Server):
    """Takes messages at any path, unless `refusal` has another step for them."""

    def __init__(self, **options):
        super().__init__(**options)
        self.taken, self.refusal, self.fallback = [], lambda message: None, self._take

    def _take(self, exchange):
        if step := self.refusal(message := json.loads(exchange.body)):
            step(exchange)
        else:
            self.taken.append(message)
            exchange.answer()

    def versions(self, count=0, feed_id="acme"):
        until(lambda: len(self.taken) >= count)
        return [message.get("version") for message in self.taken if message["feed_id"] == feed_id]


@pytest.fixture
def dirigent():
    with Dirigent() as dirigent:
        yield dirigent


@pytest.fixture
def feeds(server):
    return dict.fromkeys(["acme", "other"], changing(server))


@pytest.fixture
def manager(new_manager, feeds, dirigent):
    return new_manager(feeds, dirigent=dirigent.url)


def test_the_final_status_is_posted_as_signed_json(new_manager, feeds, dirigent):
    table = {"url": dirigent.url + "/done?key=1", "secret": "sécret", "headers": {"X-Key": "k"}}
    with new_manager(feeds, dirigent=table) as manager:
        manager.start_download("acme")
    [post] = dirigent.requests
    assert json.loads(post.body) == manager.status_download("acme")
    assert (post.method, post.target, post.headers["X-Key"]) == ("POST", "/done?key=1", "k")
    assert post.headers["Content-Type"] == "application/json"
    signature = hmac.new("sécret".encode(), post.body, "sha256").hexdigest()
    assert post.headers["X-Feedkit-Signature"] == f"sha256={signature}"


def test_every_ack_is_told_once(new_manager, server, dirigent):
    feeds = {"acme": server.script("/feed", csv()), "gone": server.url + "/gone"}
    with new_manager(feeds, dirigent=dirigent.url) as manager:
        for count, feed_id in enumerate(["acme", "acme", "gone", "gone"], 1):
            manager.start_download(feed_id)
            dirigent.versions(count)
    told = [message.get("error_code") or message["changed"] for message in dirigent.taken]
    assert told == [True, False, "feed_not_found", "feed_not_found"]
    assert "X-Feedkit-Signature" not in dirigent.requests[0].headers


def test_other_calls_tell_only_of_new_versions(new_manager, server, dirigent):
    location = server.script("/feed", csv(50), csv(50), csv(60), csv(1))
    with new_manager({"acme": {"location": location, "cooldown": 0, "max_shrink": 0.5}}, dirigent=dirigent.url) as one:
        assert read(one) == read(one)
        one.submit("acme").result()
        assert isinstance(one.submit("acme").exception(), FeedShrank)
        one.accept("acme")
    assert dirigent.versions() == ["v1", "v2", "v3"]


def test_a_calls_callback_replaces_the_dirigent(new_manager, feeds, dirigent):
    heard = []
    with new_manager(feeds, dirigent={"url": dirigent.url, "headers": {"X-Key": "k"}}) as manager:
        manager.start_download("acme", callback=dirigent.url + "/mine")
        manager.start_download("other", callback=heard.append)
    assert [(post.target, post.headers["X-Key"]) for post in dirigent.requests] == [("/mine", None)]
    assert len(heard) == 1


def test_braces_in_a_callback_url_are_escaped(new_manager, feeds, dirigent):
    with new_manager(feeds) as manager:
        manager.start_download("acme", callback=dirigent.url + "/?day={date:%d %b}")
    assert [post.target for post in dirigent.requests] == ["/?day=%7Bdate:%25d%20%25b%7D"]


def test_a_callback_url_is_remembered_only_while_it_is_needed(new_manager, feeds, server, dirigent, monkeypatch):
    monkeypatch.setattr(dispatcher, "TEMPORARY_SECONDS", 0.5)
    manager = new_manager(feeds | {"slow": server.script("/slow", stall := Stall(csv()))})
    manager.start_download("slow", callback=dirigent.url + "/slow")
    manager.start_download("acme", callback=dirigent.url + "/quick")
    until(lambda: len(manager._engines.get()._dispatcher._deliveries) == 1)
    stall.release()
    assert dirigent.versions(2, "slow") == ["v1"]


def test_frozen_callback_urls_do_not_hold_up_the_dirigent(new_manager, feeds, server, dirigent, monkeypatch):
    monkeypatch.setattr(dispatcher, "TEMPORARY_THREADS", 1)
    manager = new_manager(feeds, dirigent=dirigent.url)
    manager.start_download("other", callback=server.script("/frozen", stall := Stall(b"")))
    stall.wait()
    read(manager)
    assert dirigent.versions(1) == ["v1"]
    assert not stall.dropped.is_set()


@pytest.mark.parametrize("fault", [status(500), status(404), redirect("/elsewhere"), Stall(b"")])
def test_a_failed_delivery_is_retried_in_order(manager, dirigent, monkeypatch, fault):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.2 if isinstance(fault, Stall) else 10)
    dirigent.refusal = lambda message: fault
    for _ in range(3):
        read(manager)
    until(lambda: len(dirigent.requests) > 1)
    monkeypatch.setattr(webhook, "TIMEOUT", 10)
    dirigent.refusal = lambda message: None
    until(lambda: "v3" in dirigent.versions())
    assert list(dict.fromkeys(dirigent.versions())) == ["v1", "v2", "v3"]
    assert {(post.method, post.target) for post in dirigent.requests} == {("POST", "/")}


def test_the_waits_double(manager, dirigent, caplog):
    dirigent.refusal = lambda message: status(503)
    read(manager)
    until(lambda: len(caplog.records) >= 4)
    assert [record.args[2] for record in caplog.records[:4]] == [0.01, 0.02, 0.04, 0.08]


def test_a_refused_message_holds_up_only_its_own_feed(manager, dirigent, cache):
    dirigent.refusal = lambda message: message["feed_id"] == "acme" and message["version"] == "v1" and status(400)
    for feed_id in ["acme", "other"] * 3:
        read(manager, feed_id)
    assert dirigent.versions(3, "other") == ["v1", "v2", "v3"]
    until(lambda: len(backlog(cache)) == 3)
    assert dirigent.versions() == []


@pytest.mark.parametrize("cancel", [False, True])
def test_a_frozen_receiver_stops_neither_downloads_nor_close(manager, new_manager, dirigent, monkeypatch, cancel):
    stall = Stall(b"")
    dirigent.refusal = lambda message: stall
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "TIMEOUT", 1000)
        patch.setattr(dispatcher, "GIVE_UP_AFTER", 1000 if cancel else 0.2)
        for _ in range(3):
            read(manager)
        stall.wait()
        manager.close(cancel=cancel)
    assert stall.dropped.wait(30)
    dirigent.refusal = lambda message: None
    new_manager(dirigent=dirigent.url).close()
    assert dirigent.versions() == ["v1", "v2", "v3"]


def test_close_waits_for_a_receiver_that_keeps_taking_messages(manager, dirigent, monkeypatch):
    closing = threading.Event()
    dirigent.refusal = lambda message: closing.wait() and time.sleep(0.2)
    monkeypatch.setattr(dispatcher, "GIVE_UP_AFTER", 2)  # far more than one message takes, and less than all do
    for _ in range(13):
        read(manager)
    closing.set()
    manager.close()
    assert len(dirigent.taken) == 13


def test_the_next_manager_with_that_target_delivers_at_once(new_manager, feeds, dirigent, folder, caplog, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_WAIT", 30)
    port = free_port()
    table = {"url": f"http://me:s3cret@127.0.0.1:{port}/s3cret", "secret": "s3cret", "headers": {"X-Key": "s3cret"}}
    with new_manager(feeds, dirigent=table) as manager:
        assert read(manager) != read(manager)
    assert "did not take a message" in caplog.text
    assert b"s3cret" not in caplog.text.encode() + stored_bytes(folder)
    new_manager(dirigent=dirigent.url).close()
    assert not dirigent.requests
    with Dirigent(port=port) as revived:
        new_manager(dirigent=f"http://me:rotated@127.0.0.1:{port}/s3cret").close()
        assert revived.versions() == ["v1", "v2"]


def test_a_version_is_not_published_without_its_message(manager, monkeypatch):
    def full(self):
        raise CacheError("the disk is full")

    monkeypatch.setattr(outbox.Outbox, "_trim", full)
    assert isinstance(manager.submit("acme").exception(), CacheError)
    assert manager.get_feed_history("acme") == []


@pytest.mark.parametrize("step", ["next_due", "delivered"])
def test_the_courier_outlasts_a_fault_of_the_catalog(manager, dirigent, cache, monkeypatch, step):
    real, faults = getattr(outbox.Outbox, step), [CacheError("busy")]

    def flaky(*args):
        if faults:
            raise faults.pop()
        return real(*args)

    monkeypatch.setattr(outbox.Outbox, step, flaky)
    read(manager)
    until(lambda: not backlog(cache))
    assert set(dirigent.versions()) == {"v1"}


def test_processes_deliver_each_version_once_and_in_order(folder, catalog, feeds, dirigent, cache):
    code = "for n in range(20): manager.submit(['acme', 'other'][n % 2], True).result()"
    command = script(code, folder, catalog=catalog, feeds=feeds, dirigent=dirigent.url)
    assert [process.wait() for process in [subprocess.Popen(command) for _ in range(3)]] == [0, 0, 0]
    for feed_id in feeds:
        last = int(cache.get_feed_history(feed_id)[0]["version"][1:])
        assert last >= 10
        assert dirigent.versions(0, feed_id) == [f"v{n}" for n in range(1, last + 1)]


def test_a_killed_senders_message_is_delivered_by_another(folder, catalog, feeds, dirigent, manager):
    faults = [stall := Stall(b"")]
    dirigent.refusal = lambda message: faults and faults.pop()
    command = script(
        "manager.start_download('acme'); input()", folder, catalog=catalog, feeds=feeds, dirigent=dirigent.url
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        stall.wait()
        read(manager)
        assert not dirigent.taken
        process.kill()
    assert dirigent.versions(2) == ["v1", "v2"]
    assert dirigent.requests[0].body == dirigent.requests[1].body


def test_a_script_that_just_ends_delivers_first(folder, catalog, feeds, dirigent):
    code = f"manager.start_download('acme'); manager.start_download('other', callback={dirigent.url + '/mine'!r})"
    done = subprocess.run(
        script(code, folder, catalog=catalog, feeds=feeds, dirigent=dirigent.url), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert sorted(post.target for post in dirigent.requests) == ["/", "/mine"]


def test_a_forked_child_delivers_its_own_messages(folder, catalog, feeds, dirigent):
    code = """
import multiprocessing
manager.submit("acme").result()
child = multiprocessing.get_context("fork").Process(target=manager.start_download, args=["acme"])
child.start()
child.join()
os._exit(child.exitcode)"""
    subprocess.run(script(code, folder, catalog=catalog, feeds=feeds, dirigent=dirigent.url), check=True)
    assert dirigent.versions() == ["v1", "v2"]


def test_a_full_backlog_keeps_each_feeds_newest_version(new_manager, feeds, server, dirigent, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "LIMIT", 4)
    # Only the second manager's requests are taken, even if one of the first is answered late.
    take = dirigent.fallback
    dirigent.fallback = lambda exchange: (take if exchange.headers["X-Key"] else status(503))(exchange)
    manager = new_manager(feeds | {"gone": server.url + "/gone"}, dirigent=dirigent.url)
    read(manager, "other")
    read(manager)
    manager.start_download("gone")
    until(lambda: manager.status_download("gone")["state"] == "failed")
    for _ in range(4):
        read(manager)
    manager.close(cancel=True)
    assert "over its limit of 4 messages" in caplog.text
    assert [message["version"] for message in backlog(manager.feed_cache)] == ["v1", "v3", "v4", "v5"]
    new_manager(dirigent={"url": dirigent.url, "headers": {"X-Key": "k"}}).close()
    assert [version for version in dirigent.versions() if version > "v2"] == ["v3", "v4", "v5"]
    assert "v1" in dirigent.versions(0, "other")


def test_a_dead_receivers_backlog_costs_a_live_one_nothing(cache, monkeypatch):
    monkeypatch.setattr(outbox, "LIMIT", 100)

    def post(transitions):
        box = outbox.Outbox(transitions.catalog)
        box.post(("dead", {"feed_id": f"\0{n}", "changed": True}) for n in range(100))
        box.post([("live", {"feed_id": "acme", "state": "failed"})])
        return [len(box.due(target, 1000)) for target in ("dead", "live")]

    assert cache.store.write(post) == [98, 1]


@pytest.mark.parametrize(
    "value",
    ["s3cret", "file:///s3cret", {"url": "http://127.0.0.1", "secret": ""}, {"url": "http://127.0.0.1", "ttl": 1}, 5],
)
def test_bad_settings_are_refused_at_once(folder, feeds, new_manager, value):
    with pytest.raises(ConfigError, match="dirigent") as caught:
        DownloadManager(folder, dirigent=value)
    assert "s3cret" not in str(caught.value)
    with pytest.raises(ConfigError, match="callback"):
        new_manager(feeds).start_download("acme", callback=value)


@pytest.mark.services
def test_no_connection_to_postgres_is_opened_under_the_write_lock(folder, postgres, server, other_server, monkeypatch):
    catalog, connect, own_locks = postgres.new_catalog(), PostgresConnection.connect, []
    sql = "SELECT pid FROM pg_locks WHERE relation = to_regclass('meta') AND mode = 'ExclusiveLock' AND granted"
    last_users = {}  # by the pid of the connection's server process
    real_execute = psycopg.Connection.execute

    def execute(connection, *arguments, **options):
        last_users[connection.info.backend_pid] = threading.get_ident()
        return real_execute(connection, *arguments, **options)

    def checked_connect(*arguments, **options):
        with psycopg.connect(catalog) as observer:
            holders = [pid for (pid,) in observer.execute(sql)]
        own_locks.append(sum(last_users.get(pid) == threading.get_ident() for pid in holders))
        return connect(*arguments, **options)

    monkeypatch.setattr(psycopg.Connection, "execute", execute)
    monkeypatch.setattr(PostgresConnection, "connect", checked_connect)
    feeds, dirigent = {"acme": server.script("/feed", csv())}, other_server.script("/done", b"")
    with DownloadManager(folder, feeds, dirigent=dirigent, catalog=catalog) as manager:
        for count in range(1, 4):
            manager.start_download("acme")
            until(lambda count=count: len(other_server.requests) == count)
    assert len(own_locks) >= 3
    assert set(own_locks) == {0}
