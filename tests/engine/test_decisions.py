"""When a call leads to a request: cooldown, validators, force, `uri`, retries, back-off and joining."""

import functools
import time

import pytest
from requests.auth import HTTPBasicAuth

import feedkit
from feedkit.status import date
from tests.support import csv, read, until
from tests.support.http import OLD_DATE, Stall, ok, static, status


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def conditions(server):
    return [request.headers["If-None-Match"] for request in server.requests]


def test_inside_the_cooldown_there_is_no_request_even_from_a_new_manager(acme, server, clock):
    assert read(acme(csv(1), csv(2), cooldown="5m")) == csv(1)
    manager = acme(cooldown="5m")
    clock(290)
    assert read(manager) == csv(1)
    assert manager.submit("acme").result()["changed"] is False
    assert len(server.requests) == 1
    clock(11)
    assert read(manager) == csv(2)


def test_a_clock_set_back_does_not_stretch_the_cooldown(acme, clock):
    manager = acme(csv(1), csv(2), cooldown="5m")
    read(manager)
    clock(-3600)
    assert read(manager) == csv(2)


def test_a_server_that_says_304_for_ever_is_found_out(acme, server, clock):
    manager = acme(static(csv(1)), static(csv(2)), static(csv(2)), static(csv(2)), static(csv(3)))
    read(manager)
    clock(86000)
    assert read(manager) == read(manager) == csv(1)
    clock(500)
    assert read(manager) == csv(2)
    assert read(manager, force_download=True) == csv(3)
    assert conditions(server) == [None, '"one"', '"one"', None, None]


def test_new_content_under_the_old_etag_is_a_new_version(acme):
    manager = acme(ok(csv(1), {"ETag": '"same"'}), ok(csv(2), {"ETag": '"same"'}))
    assert [read(manager), read(manager)] == [csv(1), csv(2)]


@pytest.mark.parametrize(("sent", "trusted"), [("16:09:24", False), ("16:09:26", True), ("15:00:00", False)])
def test_a_file_fetched_just_after_it_was_written_gives_no_validators(acme, server, sent, trusted):
    manager = acme(static(csv(), headers={"Last-Modified": OLD_DATE, "Date": f"Tue, 12 Apr 2016 {sent} GMT"}))
    read(manager)
    read(manager)
    asked = server.requests[1].headers
    assert (asked["If-None-Match"], asked["If-Modified-Since"]) == (('"one"', OLD_DATE) if trusted else (None, None))


def test_a_rejected_bodys_validators_are_never_stored(acme, server):
    manager = acme(static(csv(1)), static(b"<html>Closed</html>", '"page"'), static(csv(2), '"page"'))
    read(manager)
    with pytest.raises(feedkit.InvalidContent):
        read(manager)
    assert read(manager) == csv(2)
    assert conditions(server) == [None, '"one"', '"one"']


def test_a_plain_call_after_a_uri_never_returns_the_other_bytes(acme, server):
    manager, other = acme(static(csv(1)), cooldown="1h"), server.script("/other", static(csv(2)))
    assert [read(manager), read(manager, uri=other), read(manager)] == [csv(1), csv(2), csv(1)]
    assert conditions(server) == [None] * 3


def check_a(stream):
    pass


def check_b(stream):
    pass


@pytest.mark.parametrize(
    ("before", "after", "again"),
    [
        ({"password": "wrong"}, {"password": "right"}, True),
        ({"auth": HTTPBasicAuth("u", "wrong")}, {"auth": HTTPBasicAuth("u", "right")}, True),
        ({"auth": HTTPBasicAuth("u", "same")}, {"auth": HTTPBasicAuth("u", "same")}, False),
        ({"auth": ("u", "wrong")}, {"auth": ("u", "right")}, True),
        ({"headers": {"A": "1"}}, {"headers": {"A": "2"}}, True),
        ({}, {"max_size": "20GB"}, True),
        ({}, {"verify": False}, True),
        ({}, {"unpack": False}, True),
        ({}, {"allow_html": True}, True),
        ({"ignore": "a"}, {"ignore": "b"}, True),
        ({"validate": check_a}, {"validate": check_b}, True),
        ({"validate": functools.partial(check_a)}, {"validate": functools.partial(check_a)}, False),
        ({}, {"history": 9, "timeout": 5}, False),
    ],
)
def test_changed_settings_take_effect_at_once(acme, server, before, after, again):
    assert acme(status(404), cooldown="1h", **before).submit("acme").exception()
    assert acme(cooldown="1h", **after).submit("acme").exception()
    assert len(server.requests) == 1 + again


@pytest.mark.parametrize(("code", "tries"), [(500, 3), (503, 3), (429, 3), (408, 3), (404, 1), (401, 1), (400, 1)])
def test_only_transient_faults_are_retried(acme, server, code, tries):
    assert acme(status(code), retries=2).submit("acme").exception()
    assert len(server.requests) == tries


def test_a_retry_can_succeed(acme):
    assert read(acme(status(500), status(502), csv())) == csv()


def test_the_back_off_doubles_and_a_success_resets_it(acme, server, clock):
    manager = acme(*[status(404)] * 3, csv(), status(404), cooldown="5m")

    def fails_then_waits(seconds, **options):
        asked, before = len(server.requests), time.time()
        for choice in options, {}:
            with pytest.raises(feedkit.FeedNotFound):
                read(manager, **choice)
        assert len(server.requests) == asked + 1
        assert date(before + seconds) <= manager.status_download("acme")["retry_at"] <= date(time.time() + seconds)
        clock(seconds)
        assert "retry_at" not in manager.status_download("acme")

    for seconds in 60, 120, 240:
        fails_then_waits(seconds)
    assert read(manager) == csv()
    fails_then_waits(60, force_download=True)
    assert read(manager) == csv(), "the cooldown of the last success still runs"


def test_a_long_retry_after_pauses_the_whole_host_in_every_manager(acme, server, new_manager, clock):
    manager = acme(status(429, {"Retry-After": "3600"}), csv())
    for _ in range(2):
        with pytest.raises(feedkit.SourceUnavailable, match="429"):
            read(manager)
    other = new_manager({"other": server.script("/other", csv())})
    with pytest.raises(feedkit.SourceUnavailable, match="asked for a pause"):
        read(other, "other")
    assert other.status_download("other")["retry_at"] > date(time.time() + 3500)
    assert len(server.requests) == 1
    clock(3601)
    assert read(other, "other") == read(manager) == csv()


def test_force_skips_a_hosts_pause_and_its_success_lifts_it(acme, server):
    manager = acme(status(503, {"Retry-After": "3600"}), csv())
    assert manager.submit("acme").exception()
    assert read(manager, force_download=True) == read(manager, "other", uri=server.url + "/feed") == csv()


def test_calls_with_the_same_settings_join_one_download(acme, server):
    manager, other = acme(stall := Stall(csv())), acme()
    futures = [manager.submit("acme", force_download=True)]
    stall.wait()
    futures += [manager.submit("acme"), manager.submit("acme", force_download=True), other.submit("acme")]
    for one in manager, other:
        settled(one)
    stall.release()
    assert len({future.result(30)["download_id"] for future in futures}) == len(server.requests) == 1


def settled(manager):
    """Submits are decided in order, so after this one, all before it are."""
    assert manager.submit("barrier", uri="file:///no/such/file").exception(30)


@pytest.mark.parametrize("same_manager", [True, False])
@pytest.mark.parametrize("difference", ["force", "uri"])
def test_a_call_that_cannot_join_waits_and_decides_again(acme, server, same_manager, difference):
    first = acme(stall := Stall(csv(1)), csv(2))
    second = first if same_manager else acme()
    running = first.submit("acme")
    stall.wait()
    waiting = second.submit("acme", difference == "force", server.url + "/feed?other" if difference == "uri" else None)
    settled(second)
    assert len(server.requests) == 1
    stall.release()
    assert (running.result(30)["version"], waiting.result(30)["version"]) == ("v1", "v2")


def test_the_deadline_ends_a_stalled_download_but_not_a_queued_one(server, new_manager):
    slow = {"location": server.script("/slow", stall := Stall(csv(), after=3)), "deadline": 3}
    quick = {"location": server.script("/quick", csv()), "deadline": 2.7}
    manager = new_manager({"slow": slow, "quick": quick}, workers=1)
    futures = [manager.submit("slow"), manager.submit("quick")]
    with pytest.raises(feedkit.SourceUnavailable, match="`deadline`"):
        futures[0].result(30)
    until(stall.dropped.is_set)
    assert futures[1].result(30)["changed"]


@pytest.mark.parametrize("after", [None, 3], ids=["headers", "body"])
def test_silence_times_out(acme, after):
    with pytest.raises(feedkit.SourceUnavailable, match="`timeout`"):
        read(acme(Stall(csv(), after), timeout=0.05, retries=0))
