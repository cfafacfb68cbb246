"""A location with the day in it."""

import datetime
import os
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from feedkit.settings.location import formatted_day
from tests.support import csv, read
from tests.support.any_site import new_site
from tests.support.daemons import program
from tests.support.http import static, status

DAY = 86400
MONDAY, TUESDAY = csv(tag="monday"), csv(tag="tuesday")


@pytest.fixture(autouse=True)
def _tuesday_evening(clock):
    """It is Tuesday, 1 March 2089, at 20:00 UTC."""
    clock(datetime.datetime(2089, 3, 1, 20, tzinfo=datetime.timezone.utc).timestamp() - time.time())


@pytest.fixture
def dated(server, new_manager):
    def make(path="/{date:%Y-%m-%d}.csv", **settings):
        return new_manager({"acme": {"location": server.url + path, "cooldown": 0, **settings}})

    return make


def targets(server):
    return [request.target for request in server.requests]


@pytest.mark.parametrize("scheme", ["file", "ftp", "sftp", "http"])
def test_the_day_before_serves_until_todays_file_exists(request, new_manager, scheme):
    with new_site(request, scheme) as site:
        manager = new_manager({"acme": site.feed(location=site.base + "/{date:%Y/%m}/prices-{date:%d}.csv")})
        with pytest.raises(feedkit.FeedNotFound, match=r"no file for 2089-03-01 or 2089-02-28; .*`timezone`"):
            read(manager)
        site.put("2089/02/prices-28.csv", MONDAY)
        assert read(manager) == MONDAY
        site.put("2089/03/prices-01.csv", TUESDAY)
        assert read(manager) == TUESDAY


@pytest.mark.parametrize(
    ("path", "timezone", "target"),
    [
        ("/{date:%Y%m%d}", "UTC", "/20890301"),
        ("/{date:%Y%m%d}", "Asia/Tokyo", "/20890302"),
        ("/f?day={date:%d %b %y}&z={date:%z}", "Europe/Berlin", "/f?day=01%20Mar%2089&z=%2B0100"),
        ("/f?since={date:%s}&{date:%%s}", "Asia/Tokyo", "/f?since=3760527600&%25s"),
        ("/f?q={date:7}&r=%7Bdate:%25d%7D", "UTC", "/f?q=%7Bdate:7%7D&r=%7Bdate:%25d%7D"),
    ],
)
def test_the_day_is_that_of_the_timezone_in_any_format(dated, server, path, timezone, target):
    server.fallback = static(TUESDAY)
    assert read(dated(path, timezone=timezone)) == TUESDAY
    assert targets(server) == [target]


def test_an_earlier_day_than_the_stored_one_is_never_taken(dated, server, clock):
    server.script("/2089-02-28.csv", MONDAY)
    server.script("/2089-03-01.csv", TUESDAY, status(404))
    assert read(dated()) == TUESDAY
    for settings, force in ({}, False), ({}, True), ({"password": "new"}, False), ({"revalidate_after": 0}, False):
        with pytest.raises(feedkit.FeedNotFound, match="no file for 2089-03-01;"):
            read(dated(**settings), force_download=force)
    read(dated(), uri=server.script("/by-hand.csv", TUESDAY))
    clock(-DAY)
    with pytest.raises(feedkit.FeedNotFound):
        read(dated())
    assert "/2089-02-28.csv" not in targets(server)


def test_another_location_starts_afresh(dated, server):
    server.script("/2089-03-01.csv", TUESDAY)
    server.script("/other-28.csv", MONDAY)
    assert [read(dated()), read(dated("/other-{date:%d}.csv"))] == [TUESDAY, MONDAY]


def test_validators_and_cooldown_last_over_midnight_but_belong_to_one_day(dated, server, clock):
    server.script("/2089-03-01.csv", static(MONDAY))
    manager = dated(cooldown="5h")
    read(manager)
    clock(4.5 * 3600)
    assert (read(manager), len(server.requests)) == (MONDAY, 1)
    clock(3600)
    assert (read(manager), server.requests[-1].headers["If-None-Match"]) == (MONDAY, '"one"')
    server.script("/2089-03-02.csv", static(TUESDAY))
    clock(6 * 3600)
    assert read(manager) == TUESDAY


def test_only_a_missing_file_leads_to_the_day_before(dated, server):
    server.script("/2089-02-28.csv", MONDAY)
    server.script("/2089-03-01.csv", status(503))
    with pytest.raises(feedkit.SourceUnavailable):
        read(dated())


def test_a_resume_stays_with_its_day(dated, server):
    body = csv(100)
    server.script("/2089-02-28.csv", static(body, cut=400), static(body))
    server.script("/2089-03-01.csv", status(404), TUESDAY)
    assert read(dated()) == body


def test_a_name_that_both_days_share_is_asked_for_once(dated, server):
    with pytest.raises(feedkit.FeedNotFound):
        read(dated("/{date:%Y}.csv"))
    assert targets(server) == ["/2089.csv"]


def test_a_dated_uri_does_not_erase_the_feeds_day(dated, server):
    server.script("/2089-03-01.csv", TUESDAY, status(404))
    server.script("/2089-02-28.csv", MONDAY)
    manager = dated()
    read(manager)
    read(manager, uri=server.script("/other", csv()) + "?{date:%d}")
    with pytest.raises(feedkit.FeedNotFound):
        read(manager)


def test_a_file_for_a_whole_month_keeps_its_validators(dated, server, clock):
    server.script("/2089-03.csv", static(TUESDAY))
    manager = dated("/{date:%Y-%m}.csv")
    read(manager)
    clock(DAY / 2)
    assert (read(manager), server.requests[-1].headers["If-None-Match"]) == (TUESDAY, '"one"')


def test_a_zone_with_hundreds_of_parts_is_a_config_error(dated):
    with pytest.raises(feedkit.ConfigError, match="timezone"):
        dated(timezone="a/" * 500 + "b")


FETCH_IN_GERMAN = """
import locale, sys, time, feedkit
locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
assert time.strftime("%A", (2026, 3, 3, 0, 0, 0, 1, 62, 0)) == "Dienstag"
time.time = lambda: 1772539200  # noon on that day
with feedkit.DownloadManager(sys.argv[1], {"acme": sys.argv[2]}) as manager:
    manager.get_feed("acme").close()
"""


@pytest.mark.services
def test_names_of_months_and_days_are_english_in_any_locale(server, folder, tmp_path):
    subprocess.run([program("localedef"), "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"], check=True)
    server.script("/March-Mar-MAR-Tuesday-Tue-AM-03/03/26-3", csv())
    location = server.url + "/{date:%B-%b-%^h-%A-%a-%p-%x-%-Od}"
    environment = os.environ | {"LOCPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FETCH_IN_GERMAN, folder, location], env=environment, check=True)
    assert len(server.requests) == 1


@given(st.dates(datetime.date(1971, 1, 1)), st.lists(st.sampled_from("aAbBcdeFGhHjmprsTuUVxXyY%"), min_size=1))
def test_a_day_is_written_as_the_c_locale_writes_it(day, letters):
    midnight = datetime.datetime.combine(day, datetime.time()).astimezone()
    format = "-".join(f"%{letter}" for letter in letters)
    assert formatted_day(format, midnight) == midnight.strftime(format)


def test_a_time_zone_is_known_on_a_machine_without_any(folder):
    code = "import sys, feedkit; feedkit.DownloadManager(sys.argv[1], defaults={'timezone': 'Europe/Berlin'})"
    assert subprocess.call([sys.executable, "-c", code, folder], env=os.environ | {"PYTHONTZPATH": ""}) == 0
