"""What is remembered and logged about failures and versions, on both catalogs."""

import datetime
import logging
import time

import pytest

import feedkit
from feedkit import FeedCache
from feedkit.cache.catalog import events
from tests.support import csv, read
from tests.support.http import Stall, status

DAY = 86400
LONG_AGO = datetime.date(2000, 1, 1)


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def fetch(manager, times=1):
    for _ in range(times):
        manager.submit("acme").exception()


def remembered(cache, since=LONG_AGO):
    entries = cache.get_attempts("acme", since)
    return [(one["status"].get("error_code") or one["status"]["version"], one["count"]) for one in entries]


def rows(cache):
    return cache.store.read(lambda catalog: catalog.execute("SELECT COUNT(*) FROM events"))[0][0]


def test_failures_and_versions_outlast_unchanged_checks_and_a_run_is_one_entry(acme, clock, tmp_path):
    manager = acme(csv(1), *[status(403)] * 3, status(404), csv(1), status(404), csv(2))
    dates = []
    for _ in range(8):
        fetch(manager)
        dates.append(manager.status_download("acme")["date"])
        clock(3600)
    fetch(manager, 25)
    expected = [("v2", 1), ("feed_not_found", 1), ("feed_not_found", 1), ("permission_denied", 3), ("v1", 1)]
    assert remembered(manager) == expected
    run = manager.get_attempts("acme", LONG_AGO)[3]
    assert (run["first_date"], run["status"]["date"], rows(manager.feed_cache)) == (dates[1], dates[3], 5)
    assert remembered(manager, dates[3]) == expected[:4]
    assert remembered(manager, datetime.datetime.fromtimestamp(time.time() - 1.5 * 3600)) == expected[:1]
    assert len(manager.get_attempts("acme")) == 20

    manager.feed_cache.backup(tmp_path / "copy")
    with FeedCache(tmp_path / "copy") as copy:
        assert remembered(copy) == expected
    manager.forget("acme")
    assert (remembered(manager), rows(manager.feed_cache)) == ([], 0)


def test_entries_go_after_30_days(acme, clock):
    manager = acme(status(404), csv(1))
    fetch(manager)
    clock(29 * DAY)
    fetch(manager)
    assert remembered(manager) == [("v1", 1), ("feed_not_found", 1)]
    clock(2 * DAY)
    assert remembered(manager) == [("v1", 1)]
    fetch(manager, events.TRIM_EVERY)
    assert rows(manager.feed_cache) == 1


def test_many_versions_take_bounded_space_and_push_out_no_failure(acme, monkeypatch):
    monkeypatch.setattr(events, "MOST_OF_A_KIND", 3)
    manager = acme(status(404), *(csv(rows) for rows in range(1, 20)))
    fetch(manager, 20)
    assert remembered(manager) == [("v19", 1), ("v18", 1), ("v17", 1), ("feed_not_found", 1)]


@pytest.mark.parametrize("since", [7, "last Tuesday", datetime.timedelta(1)])
def test_since_must_be_a_date(cache, since):
    with pytest.raises(feedkit.ConfigError, match="since must be a date"):
        cache.get_attempts("acme", since)


def test_a_summary_says_since_when_and_why_a_feed_fails_also_after_a_cancel(acme, clock):
    manager = acme(status(403), status(404), stall := Stall(csv()), csv())
    fetch(manager)
    first = manager.status_download("acme")
    clock(3600)
    fetch(manager)
    second = manager.status_download("acme")
    manager.start_download("acme")
    stall.wait()
    manager.cancel_download("acme")
    [summary] = manager.list_feeds()
    assert (summary["failures"], summary["failing_since"], summary["last_failure"]) == (2, first["date"], second)
    fetch(manager)
    [summary] = manager.list_feeds()
    assert (summary["failures"], summary["failing_since"], summary["last_failure"]) == (0, None, None)


@pytest.mark.parametrize("call", ["get_feed", "start_download", "submit"])
def test_a_missing_secret_is_a_failure_until_a_call_has_it_again(acme, server, monkeypatch, call):
    manager = acme(csv(), password={"env": "ACME_KEY"}, cooldown="1h")
    monkeypatch.setenv("ACME_KEY", "secret")
    read(manager)
    monkeypatch.delenv("ACME_KEY")
    for _ in range(2):
        with pytest.raises(feedkit.ConfigError, match="ACME_KEY"):
            getattr(manager, call)("acme").result()
    [summary] = manager.list_feeds()
    assert (summary["status"]["error_code"], summary["failures"]) == ("config_error", 2)
    monkeypatch.setenv("ACME_KEY", "secret")
    read(manager)
    [summary] = manager.list_feeds()
    assert (summary["status"]["state"], summary["failures"], len(server.requests)) == ("finished", 0, 1)
    assert remembered(manager) == [("config_error", 2), ("v1", 1)]


def test_a_missing_secret_leaves_a_running_download_alone_and_a_callers_mistake_is_not_recorded(acme):
    good, bad = acme(stall := Stall(csv())), acme(password={"env": "NOT_SET"})
    future = good.submit("acme")
    stall.wait()
    assert isinstance(bad.submit("acme").exception(), feedkit.ConfigError)
    stall.release()
    future.result(30)
    assert isinstance(good.submit("acme", uri="no scheme").exception(), feedkit.ConfigError)
    assert isinstance(good.submit("acne").exception(), feedkit.UnknownFeed)
    assert [(one["feed_id"], one["status"]["state"]) for one in good.list_feeds()] == [("acme", "finished")]


def test_each_ended_download_is_logged_once_with_its_fields_and_each_retry_at_debug(acme, caplog):
    manager = acme(status(503), csv(), csv(), status(404))
    with caplog.at_level(logging.DEBUG, "feedkit"):
        fetch(manager, 3)
    retry, *ended = [record for record in caplog.records if record.name == "feedkit"]
    assert (retry.levelname, retry.feed_id, "503" in retry.getMessage()) == ("DEBUG", "acme", True)
    assert [(one.levelname, one.state, one.version, one.changed, one.error_code, one.bytes) for one in ended] == [
        ("INFO", "finished", "v1", True, None, len(csv())),
        ("INFO", "finished", "v1", False, None, len(csv())),
        ("INFO", "failed", None, None, "feed_not_found", 0),
    ]
    assert [one.download_id for one in ended] == [one["status"]["download_id"] for one in manager.get_attempts("acme")][
        ::-1
    ]
    assert "/feed" not in "".join(one.getMessage() for one in (retry, *ended))


def test_faults_of_the_applications_logging_fail_no_download(acme, caplog, monkeypatch):
    def record_with_version(*arguments):
        record = logging.LogRecord(*arguments)
        record.version = "of the application"
        return record

    def pause_on_each_record(record):
        messages.append(record.getMessage())
        manager.pause("acme")

    manager, messages = acme(csv()), []
    monkeypatch.setattr(logging, "_logRecordFactory", record_with_version)
    monkeypatch.setattr(caplog.handler, "emit", pause_on_each_record)
    with caplog.at_level(logging.INFO, "feedkit"):
        assert read(manager) == csv()
    assert ["new version v1" in message for message in messages] == [True]
