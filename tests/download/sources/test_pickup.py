"""Taking a file from a folder: the newest match, at rest, and whole."""

import os
import time

import pytest

import feedkit
from feedkit.download.job import Job
from feedkit.download.sources import pickup
from tests.support import csv, read
from tests.support.any_site import fetcher, new_site
from tests.support.sites import BLOCK, cut

FEED, OTHER = csv(8000), csv(8000, "b")
local = pytest.mark.parametrize("site", ["file"], indirect=True)


@pytest.fixture(params=["file", "ftp", "sftp"])
def site(request):
    with new_site(request, request.param) as site:
        yield site


@pytest.fixture
def acme(site, new_manager):
    return fetcher(site, new_manager)


@pytest.fixture
def pauses(monkeypatch):
    """Makes `settle` wait no time. Each pause is noted, and calls the next of `pauses.actions`."""

    class Pauses(list):
        actions, time = (), staticmethod(time.time)

        def monotonic(self):
            return sum(self)

        def pause(self, seconds):
            self.append(seconds)
            if len(self) <= len(self.actions):
                self.actions[len(self) - 1]()

    monkeypatch.setattr(pickup, "time", pauses := Pauses())
    monkeypatch.setattr(Job, "sleep", pauses.pause)
    return pauses


def append(path, data=b"9,more,1.00\n"):
    date = path.stat().st_mtime
    with path.open("ab") as file:
        file.write(data)
    os.utime(path, (date, date))


def test_a_pattern_picks_the_newest_finished_file(site, acme):
    for name, age in {"prices-9.csv": 900, "prices-10.csv": 800, "prices-99.csv": 1000, "stock.csv": 10}.items():
        site.put(f"out/{name}", csv(tag=name), age)
    site.put("out/prices-11.csv.part", csv(), 10)
    site.put("out/.prices-12.csv", csv(), 10)
    site.put("out/prices-13.csv/inner", csv())
    (site.root / "out/prices-14.csv").symlink_to("nowhere")
    for pattern in "out/prices-*.csv", "out/*prices*":
        assert read(acme(pattern)) == csv(tag="prices-10.csv")


def test_a_pattern_moves_on_to_a_new_file_of_the_same_size_and_date(site, acme):
    first = site.put("prices-9.csv", FEED)
    assert (read(manager := acme("prices-*.csv")), read(manager), site.transfers) == (FEED, FEED, [0])
    os.utime(site.put("prices-10.csv", OTHER), (first.stat().st_mtime,) * 2)
    assert read(manager) == OTHER


def test_a_link_counts_with_the_date_of_its_target(site, acme):
    site.put("a.csv", FEED, age=500)
    (site.root / "b.csv").symlink_to(site.put("old/b", csv(), age=900))
    assert read(acme("*.csv")) == FEED
    (site.root / "c.csv").symlink_to(site.put("new/c", OTHER, age=100))
    assert read(acme("*.csv")) == OTHER


@pytest.mark.parametrize("name", ["a [1]?.csv", "100% #1; x.csv", "preise-ä€.csv", "-l.csv"])
def test_only_the_star_is_special_in_a_name(site, acme, name):
    site.put(f"my ü/{name}", FEED)
    site.put("my ü/a 1x.csv", OTHER, age=10)
    assert read(acme(f"my ü/{name}")) == read(acme(f"my ü/{name[:-3]}*")) == FEED


@pytest.mark.parametrize("name", ["none-*.csv", "none/*.csv", "folder", "folder/", "fold*"])
def test_a_folder_or_a_pattern_without_a_match_is_not_found(site, acme, name):
    site.put("folder/feed.csv", FEED)
    with pytest.raises(feedkit.FeedNotFound):
        read(acme(name))


def test_a_huge_folder_is_refused(site, acme, monkeypatch):
    monkeypatch.setattr(pickup, "MOST_ENTRIES", 2)
    for name in "abc":
        site.put(name, FEED)
    with pytest.raises(feedkit.SourceUnavailable, match="over 2 entries"):
        read(acme("*"))
    with pytest.raises(feedkit.FeedNotFound):
        read(acme("d"))


def test_a_file_that_grew_while_it_was_read_is_fetched_again(site, acme):
    path = site.put("feed.csv", FEED)
    site.at(BLOCK, lambda _: append(path))
    assert read(manager := acme()) == path.read_bytes() != FEED
    assert len(manager.get_feed_history("acme")) == 1


@pytest.mark.parametrize("after", [OTHER, OTHER[: 3 * BLOCK]], ids=["same size", "shorter"])
def test_a_file_that_was_overwritten_while_it_was_read_is_fetched_again(site, acme, after):
    path = site.put("feed.csv", FEED)
    site.at(BLOCK, lambda _: path.write_bytes(after))
    assert read(acme()) == after


def test_a_file_that_never_rests_is_never_published(site, acme):
    path = site.put("feed.csv", FEED)
    site.at(BLOCK, lambda _: append(path), times=9)
    with pytest.raises(feedkit.BrokenPipe, match="`settle`"):
        read(manager := acme(retries=1))
    assert manager.get_feed_history("acme") == []


@pytest.mark.parametrize("name", ["feed.csv", "*.csv"])
def test_a_file_that_vanishes_once_read_is_fine(site, acme, name):
    path = site.put("feed.csv", FEED)
    site.at(BLOCK, lambda _: path.unlink())
    assert read(acme(name, retries=0)) == FEED


@pytest.mark.parametrize("age", [1.9, -3600])
def test_size_and_date_of_a_fresh_file_neither_skip_nor_resume_a_transfer(site, acme, pauses, age):
    date = site.put("feed.csv", FEED).stat().st_mtime
    pauses.time = lambda: date + age
    site.at(BLOCK, cut)
    assert (read(manager := acme()), site.transfers) == (FEED, [0, 0])
    os.utime(site.put("feed.csv", OTHER), (date, date))
    assert read(manager) == OTHER


def test_settle_waits_until_an_upload_has_ended(site, acme, pauses):
    path = site.put("feed.csv", FEED, age=-60)
    pauses.actions = [lambda: append(path)] * 3
    assert read(acme(settle=5, retries=0)) == path.read_bytes()
    assert (sum(pauses), site.transfers) == (3 + 5, [0])


def test_settle_counts_the_time_since_the_date_of_the_file(site, acme, pauses):
    site.put("feed.csv", FEED, age=500)
    assert read(acme(settle=600)) == FEED
    assert 60 < sum(pauses) <= 101


def test_settle_takes_only_a_glance_at_an_old_file(site, acme, pauses):
    site.put("feed.csv", FEED)
    assert (read(acme(settle=600)), pauses) == (FEED, [1])


def test_settle_notices_an_upload_under_an_old_date(site, acme, pauses):
    path = site.put("feed.csv", FEED)
    pauses.actions = [lambda: append(path)] * 2
    assert read(acme(settle=5, retries=0)) == path.read_bytes()
    assert sum(pauses) == 2 + 5


def test_settle_follows_a_file_that_is_renamed_meanwhile(site, acme, pauses):
    path = site.put("a.csv", FEED)
    pauses.actions = [lambda: path.rename(path.with_name("b.csv"))]
    assert read(acme("*.csv", settle=5)) == FEED


def test_settle_does_not_wait_for_a_missing_file(acme, pauses):
    with pytest.raises(feedkit.FeedNotFound):
        read(acme(settle=600))
    assert pauses == []


def test_a_cancel_ends_the_wait_of_settle(site, acme, monkeypatch):
    site.put("feed.csv", FEED, age=0)
    waiting, pause = site.stall(), Job.sleep

    def noted_pause(*args):
        waiting.reached.set()
        try:
            pause(*args)
        finally:
            waiting.dropped.set()

    monkeypatch.setattr(Job, "sleep", noted_pause)
    (manager := acme(settle="1h")).start_download("acme")
    waiting.wait()
    assert manager.cancel_download("acme")
    assert waiting.dropped.wait(20)


@local
def test_settle_takes_real_time(site, acme):
    site.put("feed.csv", FEED)
    start = time.monotonic()
    assert read(acme(settle=0.1)) == FEED
    assert time.monotonic() - start >= 0.1


@local
def test_a_local_file_that_is_replaced_by_a_rename_is_read_to_its_end(site, acme):
    site.put("feed.csv", FEED)
    site.at(BLOCK, lambda _: site.put("feed.csv", OTHER, age=10))
    assert (read(manager := acme(retries=0)), read(manager)) == (FEED, OTHER)


@local
def test_pipes_and_looping_links_are_no_files(site, acme):
    site.put("a.csv", FEED)
    os.mkfifo(site.root / "pipe.csv")
    (site.root / "loop.csv").symlink_to("loop.csv")
    assert read(acme("*.csv")) == FEED
    with pytest.raises(feedkit.FeedNotFound):
        read(acme("pipe.csv"))


@local
def test_a_pattern_can_ask_for_hidden_and_unfinished_names(site, acme):
    site.put(".a.tmp", FEED)
    assert read(acme(".*.tmp")) == FEED


@pytest.mark.parametrize("site", ["ftp", "sftp"], indirect=True)
@pytest.mark.parametrize("name", ["bücher/käse.csv", "bücher/kä*.csv", "bücher/*.csv"])
def test_names_in_latin_1_work(site, acme, name):
    site.put(os.fsdecode("bücher/käse.csv".encode("latin-1")), FEED)
    assert read(acme(name)) == read(acme(location=site.base + "/b%FCcher/k%E4se.csv")) == FEED


@pytest.mark.parametrize("site", ["ftp", "sftp"], indirect=True)
def test_paths_are_relative_or_absolute_as_with_curl(site, acme, tmp_path):
    site.put("feed.csv", FEED)
    (tmp_path / "outside.csv").write_bytes(OTHER)
    home, top = ("/", "//") if site.base.startswith("ftp") else ("/~/", "/")
    origin, outside = site.base.removesuffix("/~"), str(tmp_path)[1:]
    assert read(acme(location=f"{origin}{home}feed.csv")) == FEED
    for name in "outside.csv", "out*.csv":
        assert read(acme(location=f"{origin}{top}{outside}/{name}")) == OTHER
