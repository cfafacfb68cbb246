"""`alerts`: each event is told once, in few messages, whoever has run the download."""

import json
import logging
import os

import pytest

import feedkit
from feedkit import DownloadManager
from tests.support import csv, read, until
from tests.support.children import exit_code, forked
from tests.support.http import Stall, status

HELD = csv(5).replace(b"price", b"cost")


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.fixture
def sweep(server, folder, catalog):
    """Downloads the feeds with a manager that is then closed."""

    def run(*steps, ids=("acme",), alerts=None, **settings):
        url = server.script("/feed", *steps)
        defaults = {"retries": 0, "require": ["price"], **settings}
        with DownloadManager(
            folder, dict.fromkeys(ids, url), defaults=defaults, catalog=catalog, alerts=alerts
        ) as manager:
            for _ in steps:
                for future in [manager.submit(feed_id, force_download=True) for feed_id in ids]:
                    future.exception()

    return run


@pytest.fixture
def chat(other_server):
    """An address for Apprise, whose messages `chat.messages()` gives."""
    other_server.script("/hook/TOKEN", status(200))
    other_server.address = other_server.url.replace("http", "json") + "/hook/TOKEN"
    other_server.messages = lambda: [json.loads(request.body) for request in other_server.requests]
    return other_server


def events(batches):
    return [[alert["event"] for alert in batch] for batch in batches]


def test_each_event_is_told_when_it_begins(sweep):
    told = []
    for step in csv(), status(503), status(404), HELD, HELD + b"9,x,1\n", csv(6), csv(7), status(500):
        sweep(step, alerts=told.append)
    assert events(told) == [["failed"], ["held"], ["recovered"], ["failed"]]
    [alert] = told[0]
    assert (sorted(alert), alert["feed_id"], "503" in alert["message"]) == (
        ["event", "feed_id", "message"],
        "acme",
        True,
    )


def test_a_download_by_a_manager_without_alerts_is_told_too_and_so_is_what_failed_before(sweep):
    told = []
    sweep(status(404), ids=["early"])
    sweep(csv(), alerts=told.append)
    sweep(status(503), csv())
    assert events(told) == [["failed"]]
    sweep(alerts=told.append)
    assert [(alert["feed_id"], alert["event"]) for alert in told[1]] == [("acme", "failed"), ("acme", "recovered")]


def test_a_hold_after_an_accept_is_told_and_a_cancel_is_not(sweep, new_manager, server):
    told = []
    sweep(csv(), HELD, alerts=told.append)
    new_manager().accept("acme")
    sweep(HELD + b"9,x,1\n", alerts=told.append)
    with new_manager({"other": server.script("/other", stall := Stall(csv()))}, alerts=told.append) as manager:
        manager.submit("other")
        stall.wait()
        manager.cancel_download("other")
    assert events(told) == [["held"], ["held"]]


def test_a_missing_secret_is_told_and_so_is_its_repair(new_manager, server, monkeypatch):
    told, feeds = [], {"acme": {"location": server.script("/feed", csv()), "password": {"env": "SECRET"}}}
    for is_set in True, False, False, True:
        monkeypatch.setenv("SECRET", "x") if is_set else monkeypatch.delenv("SECRET", raising=False)
        with new_manager(feeds, alerts=told.append) as manager:
            manager.submit("acme").exception()
    assert events(told) == [["failed"], ["recovered"]]


def test_many_failures_on_one_host_are_one_short_message(sweep, chat):
    sweep(status(503), ids=[f"shop{number}" for number in range(120)], alerts=[chat.address])
    [message] = chat.messages()
    assert (message["title"], message["type"]) == ("feedkit: 120 feeds failed", "failure")
    heading, cause, *commands = message["message"].splitlines()
    assert (heading.startswith("120 feeds on 127.0.0.1 failed: shop"), heading.endswith(" and 115 more")) == (
        True,
        True,
    )
    assert ("answered 503" in cause, len(message["message"]) < 400) == (True, True)
    assert commands[-1].endswith("feedkit sync --failed --host 127.0.0.1 --force")


def test_a_message_has_no_secret_and_no_markup(sweep, chat, caplog):
    caplog.set_level(logging.DEBUG)
    field = "<!channel> *[a](https://evil.example)* @all"
    before, after = (
        f"id,{field}\n".encode() + b"".join(b"%d,%d\n" % (n, n * k + k) for n in range(30)) for k in (1, 0)
    )
    sweep(before, after, ids=["<b>_x_</b>"], alerts=chat.address, require=[], password="hunter2", username="me")
    [message] = chat.messages()
    assert "is 0 in 30 of 30" in message["message"]
    assert not [text for text in (*"<>*[]@`", "://", " _", "hunter2") if text in message["message"]]
    assert "TOKEN" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_an_alert_survives_a_crash_and_a_dead_chat_server(sweep, chat, server, caplog, folder, catalog):
    def crash():
        manager = DownloadManager(folder, {"acme": server.url + "/gone"}, catalog=catalog, alerts=chat.address)
        assert manager.submit("acme").exception()
        os._exit(9)

    server.script("/gone", status(404))
    assert (exit_code(forked(crash)), chat.requests) == (9, [])
    chat.script("/hook/TOKEN", status(500), status(200))
    sweep(alerts=chat.address)
    assert "address 1 of `alerts` (json://) did not take an alert" in caplog.text
    for _ in range(2):
        sweep(alerts=chat.address)
    assert [message["title"] for message in chat.messages()] == ["feedkit: 1 feed failed"] * 2


def test_a_running_manager_sends_after_gathering_and_no_download_waits_for_it(new_manager, server, chat, monkeypatch):
    monkeypatch.setattr("feedkit.cache.catalog.alerts.GATHER_SECONDS", 0.01)
    chat.script("/hook/TOKEN", stall := Stall(b"ok"))
    manager = new_manager(
        {"gone": server.script("/gone", status(404)), "acme": server.script("/a", csv())}, alerts=chat.address
    )
    assert manager.submit("gone").exception()
    stall.wait()
    assert read(manager) == csv()
    stall.release()


def test_a_callable_that_raises_gets_the_alerts_again(new_manager, server, monkeypatch):
    monkeypatch.setattr("feedkit.cache.catalog.alerts.GATHER_SECONDS", 0.01)
    monkeypatch.setattr("feedkit.notify.delivery.LONGEST_WAIT", 0.01)
    calls = []

    def fails_once(alerts):
        calls.append(alerts)
        if len(calls) == 1:
            raise OSError

    manager = new_manager({"gone": server.script("/gone", status(404))}, alerts=fails_once)
    manager.submit("gone").exception()
    until(lambda: len(calls) == 2)
    manager.close()
    assert events(calls) == [["failed"]] * 2


def test_addresses_are_checked_and_tested_without_being_shown(new_manager, chat, monkeypatch):
    monkeypatch.setenv("CHAT", chat.address)
    manager = new_manager(alerts=[{"env": "CHAT"}, "nosuch://TOKEN"])
    [problem] = manager.check_config()
    [refusal] = manager.send_test_alert()
    for text in problem["message"], refusal:
        assert (text.startswith("address 2 of `alerts` (nosuch://): "), "TOKEN" in text) == (True, False)
    assert [message["title"] for message in chat.messages()] == ["feedkit: a test"]
    for bad in "", 7, [len, print], {"env": "UNSET"}:
        with pytest.raises(feedkit.ConfigError, match="alerts"):
            new_manager(alerts=bad)


def test_a_message_never_ends_on_a_recovery_that_is_over(sweep, chat):
    sweep(status(404), csv(), status(404), alerts=chat.address)
    [message] = chat.messages()
    assert (message["title"], "recovered" in message["message"]) == ("feedkit: 1 feed failed", False)


def test_a_message_keeps_the_names_of_schemes(new_manager, chat):
    with new_manager({"acme": "htp:/x"}, tolerate_bad_feeds=True, alerts=chat.address) as manager:
        manager.submit("acme").exception()
    assert "one of http, https, ftp" in chat.messages()[0]["message"]
