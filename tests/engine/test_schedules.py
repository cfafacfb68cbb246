"""When a feed with a `schedule` is due."""

import time

import pytest

import feedkit
from feedkit._util.display import timestamp
from tests.support import csv, read
from tests.support.http import Stall, status


@pytest.fixture
def set_time(monkeypatch):
    return lambda date: monkeypatch.setattr(time, "time", lambda: timestamp(date + "Z"))


def next_check(manager):
    return manager.feed_cache.list_feeds("acme")[0]["next_check"]


BERLIN = {"timezone": "Europe/Berlin"}


@pytest.mark.parametrize(
    ("settings", "checked", "due"),
    [
        ({"schedule": "10 3 * * *"}, "2026-01-05T12:00:00", "2026-01-06T03:10:00"),
        ({"schedule": "10 3 * * *"}, "2026-01-05T03:10:00", "2026-01-06T03:10:00"),
        ({"schedule": "10 3 * * *"}, "2026-01-05T03:09:58", "2026-01-05T03:10:00"),  # no default cooldown
        ({"schedule": "10 3 * * *", "cooldown": "1h"}, "2026-01-05T03:00:00", "2026-01-05T04:00:00"),
        ({"schedule": " 0\u00a06  * * mon-fri "}, "2026-01-09T07:00:00", "2026-01-12T06:00:00"),
        ({"schedule": "@Hourly"}, "2026-01-05T03:00:07", "2026-01-05T04:00:00"),
        ({"schedule": "10 3 * * *", **BERLIN}, "2026-01-05T12:00:00", "2026-01-06T02:10:00"),
        ({"schedule": "10 3 * * *", **BERLIN}, "2026-03-28T12:00:00", "2026-03-29T01:10:00"),
        ({"schedule": "30 2 * * *", **BERLIN}, "2026-03-28T12:00:00", "2026-03-29T01:00:00"),  # 02:30 is skipped
        ({"schedule": "30 2 * * *", **BERLIN}, "2026-10-25T00:30:05", "2026-10-26T01:30:00"),  # 02:30 comes twice
        ({"schedule": "30 2 * * *", **BERLIN}, "2026-10-25T01:20:00", "2026-10-26T01:30:00"),
        ({"schedule": "30 * * * *", **BERLIN}, "2026-10-25T00:30:05", "2026-10-25T01:30:00"),
        ({"schedule": False}, "2026-01-05T12:00:00", "2026-01-05T12:05:00"),
    ],
)
def test_a_feed_is_due_at_its_next_time_and_not_before(server, new_manager, monkeypatch, settings, checked, due):
    manager = new_manager({"acme": {"location": server.script("/feed", csv()), **settings}})
    checked_at, due_at, requests = timestamp(checked + "Z"), timestamp(due + "Z"), []
    for now in checked_at, due_at - 0.5, due_at, due_at + 0.5:
        monkeypatch.setattr(time, "time", lambda now=now: now)
        read(manager)
        requests.append(len(server.requests))
        if now < due_at:
            assert next_check(manager) == due + "Z"
    assert requests == [1, 1, 2, 2]


def test_a_time_that_passes_during_a_check_makes_the_feed_due_again(acme, set_time):
    manager = acme(stall := Stall(csv(1)), csv(2), schedule="10 3 * * *")
    set_time("2026-01-05T03:09:00")
    future = manager.submit("acme")
    stall.wait()
    set_time("2026-01-05T03:11:00")
    stall.release()
    future.result(30)
    assert read(manager) == csv(2)


def test_a_failed_check_is_tried_again_after_its_back_off(server, new_manager, set_time):
    manager = new_manager(
        {"acme": {"location": server.script("/feed", csv(1), status(404), csv(2)), "schedule": "@daily"}}
    )
    set_time("2026-01-04T12:00:00")
    read(manager)
    set_time("2026-01-05T00:00:00")
    assert manager.submit("acme").exception()
    assert (manager.start_download("acme")["result"], next_check(manager)) == ("backoff", "2026-01-05T00:01:00Z")
    set_time("2026-01-05T00:01:00")
    assert (read(manager), next_check(manager)) == (csv(2), "2026-01-06T00:00:00Z")


def test_a_new_schedule_keeps_the_last_check_and_shows_at_once(acme, server, set_time):
    set_time("2026-01-05T12:00:00")
    read(acme(csv()))
    read(manager := acme(schedule="@daily", key="id", encoding="latin-1"))
    assert (len(server.requests), next_check(manager)) == (1, "2026-01-06T00:00:00Z")


@pytest.mark.parametrize(
    "schedule", ["", "daily", "03:10", 310, "61 3 * * *", "* * * * * *", "0 0 30 2 *", "0 0 */31 2 MON#5", "1," * 999]
)
def test_a_bad_schedule_is_refused_with_an_example(acme, schedule):
    with pytest.raises(feedkit.ConfigError, match=r'schedule.*such as "10 3 \* \* \*"'):
        acme(schedule=schedule)


def test_a_schedule_whose_times_the_clock_always_skips_fails_only_its_feed(server, new_manager):
    feeds = {"never": {"schedule": "* 2 * 3 0L", **BERLIN}, "acme": {}}
    manager = new_manager(feeds, defaults={"location": server.script("/feed", csv())})
    assert "the clock skips" in str(manager.submit("never").exception())
    assert read(manager) == csv()
