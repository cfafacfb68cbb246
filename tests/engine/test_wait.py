"""`wait` and `stale_ok`, for a web view that must answer."""

import json

import pytest

import feedkit
from tests.support import csv, read
from tests.support.http import Stall, status


def test_wait_bounds_the_call_and_the_download_goes_on(acme, server):
    manager = acme(stall := Stall(csv(1)), cooldown=60)
    for wait in 0, 0.01, "10ms":
        with pytest.raises(feedkit.DownloadStillRunning, match="did not end within `wait`"):
            manager.get_feed("acme", wait=wait, stale_ok=True)
    stall.wait()
    stall.release()
    with manager.get_feed("acme", wait=30) as stream:
        assert (stream.read(), stream.error, len(server.requests)) == (csv(1), None, 1)
    assert read(manager, wait=0) == csv(1)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (status(503), feedkit.SourceUnavailable),
        (b"id,cost\n1,2\n", feedkit.FeedHeld),
        (None, feedkit.DownloadStillRunning),
    ],
)
def test_stale_ok_gives_the_newest_version_with_the_error(acme, step, kind):
    manager = acme(csv(1), step or Stall(csv(2)), retries=0, require=["price"])
    read(manager)
    for _ in range(2):
        with manager.get_feed("acme", wait=30 if step else 0.01, stale_ok=True) as stream:
            assert (stream.read(), stream.version["version"], type(stream.error)) == (csv(1), "v1", kind)
    with pytest.raises(kind):
        manager.get_feed("acme", wait=30 if step else 0)


def test_stale_ok_hides_neither_an_unknown_id_nor_a_bad_argument(acme, new_manager):
    read(manager := acme(csv()))
    with pytest.raises(feedkit.UnknownFeed):
        new_manager().get_feed("acme", stale_ok=True)
    with pytest.raises(feedkit.ConfigError, match="wait"):
        manager.get_feed("acme", wait=-1, stale_ok=True)


def test_wait_also_bounds_a_silent_config_server(acme, new_manager, other_server):
    read(acme(csv()))
    other_server.script("/feeds/acme", stall := Stall(json.dumps({}).encode()))
    manager = new_manager(config_server=other_server.url + "/feeds/{feed_id}")
    with manager.get_feed("acme", wait=0.01, stale_ok=True) as stream:
        assert (stream.read(), type(stream.error)) == (csv(), feedkit.DownloadStillRunning)
    stall.wait()
    stall.release()
