"""What every source must do alike."""

import json
import logging
import traceback

import pytest

import feedkit
from tests.support import csv, free_port, read, stored_bytes, until
from tests.support.any_site import fetcher, new_site
from tests.support.sites import BLOCK, cut

REMOTE = ["http", "ftp", "ftpes", "ftps", "sftp"]
remote = pytest.mark.parametrize("site", REMOTE, indirect=True)
FEED, OTHER = csv(8000), csv(8000, "b")
MIDWAY = 2 * BLOCK


@pytest.fixture(params=["file", *REMOTE])
def site(request):
    with new_site(request, request.param) as site:
        site.put("feed.csv", FEED)
        yield site


@pytest.fixture
def acme(site, new_manager):
    return fetcher(site, new_manager)


def test_a_file_is_transferred_again_only_when_it_has_changed_or_is_forced(site, acme):
    manager = acme()
    assert (read(manager), read(manager), site.transfers) == (FEED, FEED, [0])
    site.put("feed.csv", OTHER, age=1800)
    assert (read(manager), site.transfers) == (OTHER, [0, 0])
    assert (read(manager, force_download=True), site.transfers) == (OTHER, [0, 0, 0])
    assert len(manager.get_feed_history("acme")) == 2


def test_progress_shows_the_bytes_so_far_and_the_size(site, acme):
    site.at(MIDWAY, stall := site.stall())
    future = (manager := acme()).submit("acme")
    until(lambda: manager.status_download("acme").get("bytes") == MIDWAY)
    assert manager.status_download("acme")["size"] == len(FEED)
    stall.released.set()
    assert future.result(30)["changed"]


def test_a_cancel_hangs_up_on_a_stalled_source_and_the_feed_can_start_again(site, acme):
    site.at(MIDWAY, stall := site.stall())
    future = (manager := acme()).submit("acme")
    stall.wait()
    assert manager.cancel_download("acme")
    assert isinstance(future.exception(30), feedkit.DownloadCancelled)
    assert site.base.startswith("file") or stall.dropped.wait(30)
    assert manager.get_feed_history("acme") == []
    assert read(manager) == FEED


@remote
def test_silence_ends_in_a_timeout(site, acme):
    site.at(MIDWAY, site.stall())
    with pytest.raises(feedkit.SourceUnavailable, match="`timeout`"):
        read(acme(timeout=0.3, retries=0))


def test_the_deadline_ends_a_stalled_download(site, acme):
    site.at(MIDWAY, site.stall())
    with pytest.raises(feedkit.SourceUnavailable, match="`deadline`"):
        read(acme(deadline=0.2))


def test_a_file_past_max_size_is_refused_without_waiting_for_it(site, acme):
    site.at(0, site.stall())
    with pytest.raises(feedkit.FeedTooLarge):
        read(acme(max_size=len(FEED) - 1))


def test_a_transfer_that_breaks_at_once_is_retried(site, acme):
    site.at(0, cut, times=2)
    assert (read(acme(retries=2)), site.transfers) == (FEED, [0, 0, 0])


def test_a_broken_transfer_resumes_where_it_stopped(site, acme):
    site.at(BLOCK, cut)
    site.at(MIDWAY, cut)
    assert read(acme()) == FEED
    overlaps = [broke - resumed for broke, resumed in zip([0, BLOCK, MIDWAY], site.transfers, strict=True)]
    assert all(0 <= overlap <= 4096 for overlap in overlaps)


def test_a_file_that_was_replaced_during_the_break_is_not_spliced(site, acme):
    site.at(MIDWAY, lambda _: cut(site.put("feed.csv", OTHER, age=1800)))
    assert (read(acme()), site.transfers) == (OTHER, [0, 0])


@remote
def test_a_transfer_that_keeps_breaking_leaves_the_stored_version(site, acme):
    read(manager := acme(retries=1))
    site.put("feed.csv", OTHER, age=1800)
    site.at(MIDWAY, cut, times=9)
    with pytest.raises(feedkit.BrokenPipe):
        read(manager)
    assert (read(manager, history=0), len(site.transfers)) == (FEED, 3)


@remote
def test_a_wrong_password_is_tried_once(site, acme):
    with pytest.raises(feedkit.LoginFailed, match="`password`"):
        read(acme(password="wrong"))
    assert site.connections == 1


@pytest.mark.parametrize("name", ["other.csv", "other/feed.csv", "feed.csv/feed.csv"])
def test_a_missing_file_is_not_found(acme, name):
    with pytest.raises(feedkit.FeedNotFound):
        read(acme(name))


def test_an_unreadable_file_is_denied(site, acme):
    site.forbidden.add("feed.csv")
    with pytest.raises(feedkit.PermissionDenied):
        read(acme())


def test_an_empty_file_is_an_empty_feed(site, acme):
    site.put("feed.csv", b"")
    with pytest.raises(feedkit.FeedEmpty):
        read(acme())


@pytest.mark.parametrize("scheme", REMOTE)
def test_a_closed_port_is_unavailable(new_manager, scheme):
    with pytest.raises(feedkit.SourceUnavailable, match="refused"):
        read(new_manager({"acme": {"location": f"{scheme}://u:p@127.0.0.1:{free_port()}/f", "retries": 0}}))


def test_no_output_holds_the_path_or_the_password(site, new_manager, folder, caplog):
    caplog.set_level(logging.WARNING)
    site.put("k3y/whole.csv", FEED)
    site.put("k3y/cut.csv", OTHER)
    site.put("k3y/k3y.csv", FEED)
    site.forbidden.add("k3y.csv")
    site.at(MIDWAY, cut)
    names = ["k3y/cut.csv", "k3y/whole.csv", "k3y/k3y.csv", "k3y/missing-k3y.csv", "k3y/missing-k3y-*.csv"]
    feeds = [site.feed(name) for name in names] + [site.feed("k3y/none.csv", password="s3cret")]
    with new_manager(dict(enumerate(feeds)), defaults={"retries": 0}) as manager:
        errors = [error for n in range(len(feeds)) if (error := manager.submit(n).exception(30))]
        shown = json.dumps(manager.list_feeds())
    shown += "".join(line for error in errors for line in [repr(error), *traceback.format_exception(error)])
    shown += caplog.text + stored_bytes(folder).decode("latin-1")
    assert len(errors) == 5
    assert "k3y/" not in shown
    assert "k3y." not in shown
    assert "s3cret" not in shown


@remote
def test_the_config_server_cannot_lead_to_a_private_address_without_local_leave(site, server, new_manager):
    feed = site.feed() | {"verify": False}
    server.script("/acme", json.dumps(feed).encode())
    config_server = server.url + "/{feed_id}"
    with pytest.raises(feedkit.UntrustedSource, match="allow_private"):
        read(new_manager(config_server=config_server))
    assert site.connections == 0
    assert read(new_manager(config_server=config_server, defaults={"allow_private": True})) == FEED


@pytest.mark.parametrize("site", ["ftp", "sftp"], indirect=True)
@pytest.mark.parametrize("text", ["a\r\nDELE feed.csv", "a\nb", "a\rb", "a\0b"])
@pytest.mark.parametrize("key", ["name", "username", "password"])
def test_a_line_break_in_a_path_or_login_never_reaches_the_server(site, new_manager, key, text):
    with pytest.raises(feedkit.ConfigError):
        read(new_manager({"acme": site.feed(**{key: text})}))
    assert site.connections == 0
