"""Messaging against real brokers. The tests that need none come first."""

import signal
import socket
import ssl
import subprocess
import sys
import uuid

import kombu
import pytest

from feedkit import ConfigError, DownloadManager
from feedkit.notify import bus, delivery, dispatcher
from tests.support import ROOT, csv, free_port, read, stored_bytes, until
from tests.support.daemons import Daemon, Redis, program
from tests.support.neighbours import backlog, changing, script
from tests.support.rabbitmq import rabbitmq

services = pytest.mark.services


@pytest.fixture(autouse=True)
def _quick_courier(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_WAIT", 0.05)
    monkeypatch.setattr(delivery, "LONGEST_WAIT", 0.2)


@pytest.fixture
def feeds(server):
    return {"acme": changing(server)}


@pytest.mark.parametrize(
    "value",
    [
        "http://127.0.0.1/s3cret",
        "REDIS://127.0.0.1/s3cret",
        "amqp://me:s3cret/x@127.0.0.1",
        "amqp://me:s3cret;x@127.0.0.1",
        "redis://127.0.0.1:s3cret",
        "redis://127.0.0.1?s3cret=1",
        {"url": "redis://127.0.0.1", "queue": ""},
        {"url": "amqp://127.0.0.1", "queue": "q" * 256},
    ],
)
def test_bad_settings_are_refused_at_once(folder, value):
    with pytest.raises(ConfigError, match="messaging") as caught:
        DownloadManager(folder, messaging=value)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("module", ["kombu", "redis"])
def test_a_missing_extra_is_named(folder, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=r"\.\[messaging\]"):
        DownloadManager(folder, messaging="redis://127.0.0.1")


@pytest.mark.parametrize("scheme", bus.SCHEMES)
def test_a_dead_broker_leaves_a_backlog_without_secrets(new_manager, feeds, folder, caplog, monkeypatch, scheme):
    monkeypatch.setattr(dispatcher, "GIVE_UP_AFTER", 0.1)
    with new_manager(feeds, messaging=f"{scheme}://me:s3cret@127.0.0.1:{free_port()}/0") as manager:
        final = manager.submit("acme").result()
        until(lambda: "did not take a message" in caplog.text)
    assert b"s3cret" not in caplog.text.encode() + stored_bytes(folder)
    assert backlog(manager.feed_cache) == [final]


def test_the_end_of_every_download_is_posted_but_no_cooldown(new_manager, server, cache):
    feeds = {"acme": server.script("/feed", csv()), "gone": server.url + "/gone"}
    manager = new_manager(feeds, messaging=f"redis://127.0.0.1:{free_port()}")
    read(manager)
    assert manager.start_download("acme")["result"] == "cooldown"
    manager.start_download("acme", force_download=True, callback=repr)
    read(manager)
    manager.submit("gone").exception()
    assert [one.get("error_code") or one["changed"] for one in backlog(cache)] == [True, False, "feed_not_found"]


@pytest.fixture(scope="module")
def rabbit(ca):
    with rabbitmq(ca.issue_cert("127.0.0.1")) as broker:
        yield broker


@pytest.fixture
def redis():
    with Redis() as broker:
        yield broker


@pytest.fixture(params=["redis", "rabbit"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def messaging(broker):
    return {"url": broker.url, "queue": uuid.uuid4().hex}


def consume(url, queue="feedkit", **options):
    """All that is on the queue, as a consumer that starts only now finds it."""
    with kombu.Connection(url) as connection, connection.SimpleQueue(queue, no_ack=True, **options) as messages:
        return [messages.get_nowait().payload for _ in range(messages.qsize())]


def versions(messaging):
    return [message["version"] for message in consume(**messaging)]


@services
def test_a_later_consumer_gets_each_status_once(new_manager, feeds, broker):
    with new_manager(feeds, messaging=broker.url) as manager:
        finals = [manager.submit("acme").result() for _ in range(5)]
    assert consume(broker.url) == finals
    assert socket.getdefaulttimeout() is None


@services
def test_messages_outlast_a_restart_of_the_broker(new_manager, feeds, broker, messaging, cache, caplog):
    with new_manager(feeds, messaging=messaging) as manager:
        read(manager)
        until(lambda: not backlog(cache))
        broker.stop()
        try:
            assert read(manager) != read(manager)
            until(lambda: "did not take a message" in caplog.text)
        finally:
            broker.start()
        until(lambda: not backlog(cache))
    assert versions(messaging) == ["v1"] * (not isinstance(broker, Redis)) + ["v2", "v3"]


@services
@pytest.mark.parametrize("closes", [False, True])
def test_a_frozen_broker_stops_neither_downloads_nor_close(
    new_manager, feeds, broker, messaging, cache, caplog, monkeypatch, closes
):
    monkeypatch.setattr(bus, "TIMEOUT", 60 if closes else 0.5)
    monkeypatch.setattr(dispatcher, "GIVE_UP_AFTER", 0.2)
    manager = new_manager(feeds, messaging=messaging)
    read(manager)
    until(lambda: not backlog(cache))
    caplog.clear()
    broker.signal(signal.SIGSTOP)
    try:
        assert read(manager) != read(manager)
        if closes:
            manager.close()
            assert not caplog.records  # it did not sit out the time-out
            new_manager(feeds, messaging=messaging).cancel_download("acme")
        else:
            until(lambda: len(caplog.records) > 1)  # the kept connection, and a new one
        assert len(backlog(cache)) == 2
    finally:
        broker.signal(signal.SIGCONT)
    until(lambda: not backlog(cache))
    assert list(dict.fromkeys(versions(messaging))) == ["v1", "v2", "v3"]


@services
def test_a_script_that_just_ends_publishes_first(folder, feeds, messaging):
    done = subprocess.run(
        script("manager.submit('acme')", folder, feeds=feeds, messaging=messaging), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert versions(messaging) == ["v1"]


@services
def test_a_deleted_queue_is_declared_again(new_manager, feeds, rabbit, cache):
    messaging = {"url": rabbit.url, "queue": "deleted"}
    with new_manager(feeds, messaging=messaging) as manager:
        read(manager)
        until(lambda: not backlog(cache))
        with kombu.Connection(messaging["url"]) as connection:
            connection.default_channel.queue_delete(messaging["queue"])
        read(manager)
    assert versions(messaging) == ["v2"]


@services
def test_a_queue_that_the_consumer_set_up_is_used_as_it_is(new_manager, feeds, rabbit):
    messaging, own = {"url": rabbit.url, "queue": "own"}, {"queue_args": {"x-message-ttl": 600_000}}
    consume(**messaging, **own)
    with new_manager(feeds, messaging=messaging) as manager:
        final = manager.submit("acme").result()
    assert consume(**messaging, **own) == [final]


@pytest.fixture(params=["rediss", "amqps"])
def tls_url(request, ca, tmp_path):
    if request.param == "amqps":
        yield request.getfixturevalue("rabbit").tls_url
        return
    port, pem = free_port(), tmp_path / "server.pem"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    options = ["--port", 0, "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem]
    with Daemon(
        [program("redis-server"), "--bind", "127.0.0.1", "--save", "", *options, "--tls-auth-clients", "no"], port
    ):
        yield f"rediss://127.0.0.1:{port}/0"


@services
def test_tls_needs_a_trusted_certificate_for_that_host(new_manager, feeds, tls_url, ca, cache, caplog, monkeypatch):
    def refused(url):
        manager = new_manager(feeds, messaging={"url": url, "queue": "tls"})
        caplog.clear()
        read(manager)
        until(lambda: "did not take a message" in caplog.text)
        manager.close(cancel=True)

    refused(tls_url)
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, ca.path)
    refused(tls_url.replace("127.0.0.1", "localhost"))
    new_manager(messaging={"url": tls_url, "queue": "tls"}).close()
    assert [message["version"] for message in backlog(cache)] == ["v2"]


@services
def test_the_example_imports_what_the_broker_announces(broker):
    output = subprocess.check_output([sys.executable, ROOT / "docs/examples/neighbours.py", broker.url], text=True)
    assert "the broker announced acme v1: b'sku,price\\nlamp,19.90" in output
    assert "the broker announced acme v2: b'sku,price\\nlamp,17.50" in output
