"""Each error's class and code, and that none of them leaks a secret or harms what is stored."""

import gzip
import logging
import pickle
import traceback

import pytest

import feedkit
from tests.support import csv, free_port, read, stored_bytes
from tests.support.http import Stall, ok, raw, redirect, status, unsized
from tests.support.packing import zipped

CASES = {
    "404": (status(404), "FeedNotFound", "feed_not_found"),
    "410": (status(410), "FeedNotFound", "feed_not_found"),
    "401": (status(401), "LoginFailed", "login_failed"),
    "403": (status(403), "PermissionDenied", "permission_denied"),
    "two files": (ok(zipped({"a.csv": b"1", "b.csv": b"2"})), "MultipleFilesInZip", "multiple_files_in_zip"),
    "empty": (ok(b""), "FeedEmpty", "feed_empty"),
    "announced too large": (Stall(bytes(5001), after=0), "FeedTooLarge", "feed_too_large"),
    "too large": (unsized(csv(1000)), "FeedTooLarge", "feed_too_large"),
    "unpacks too large": (ok(gzip.compress(b"a" * 5001)), "FeedTooLarge", "feed_too_large"),
    "cut": (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nid,"), "BrokenPipe", "broken_pipe"),
    "no answer": (raw(b""), "BrokenPipe", "broken_pipe"),
    "not HTTP": (raw(b"SSH-2.0 /SECRET-path\r\n"), "SourceUnavailable", "source_unavailable"),
    "500": (raw(b"HTTP/1.1 500 /SECRET-path\r\nbad header\r\n\r\n"), "SourceUnavailable", "source_unavailable"),
    "204": (status(204), "SourceUnavailable", "source_unavailable"),
    "304 unasked": (status(304), "SourceUnavailable", "source_unavailable"),
    "redirect to nowhere": (status(302), "SourceUnavailable", "source_unavailable"),
    "redirect to nonsense": (redirect("http://[SECRET/"), "SourceUnavailable", "source_unavailable"),
    "redirect loop": (redirect("/SECRET-path"), "SourceUnavailable", "source_unavailable"),
    "redirect to a file": (redirect("file:///SECRET"), "UntrustedSource", "untrusted_source"),
    "web page": (ok(b"<html>Closed</html>"), "InvalidContent", "invalid_content"),
}


@pytest.mark.parametrize(("step", "name", "code"), CASES.values(), ids=CASES)
def test_a_failure_has_its_class_leaks_nothing_and_loses_nothing(server, new_manager, folder, caplog, step, name, code):
    caplog.set_level(logging.WARNING)
    url = server.script("/SECRET-path", csv(), step).replace("//", "//user:SECRET-1@") + "?key=SECRET-2"
    settings = {"location": url, "headers": {"X-Key": "SECRET-3"}, "max_size": 5000, "cooldown": 0}
    manager = new_manager({"acme": settings})
    read(manager)
    with pytest.raises(feedkit.FeedError) as caught:
        read(manager)
    error, failed = caught.value, manager.status_download("acme")
    assert (type(error), error.code, error.feed_id) == (getattr(feedkit, name), code, "acme")
    assert (failed["error_code"], failed["error_message"]) == (code, str(error))
    assert (failed["error"], str(error)) == (error.fields(), f"feed 'acme': {error.finding}; {error.advice}")
    assert "`" not in error.finding, "it should name no setting"
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert read(manager, history=0) == csv()
    manager.close()
    assert "SECRET" not in "".join(traceback.format_exception(error)) + repr(vars(manager)) + caplog.text
    assert b"SECRET" not in stored_bytes(folder)
    assert list((folder / "work").iterdir()) == []


def test_an_unknown_id_is_a_kind_of_not_found(new_manager):
    manager = new_manager({})
    for call in manager.start_download, manager.status_download, manager.get_feed, manager.forget:
        with pytest.raises(feedkit.UnknownFeed) as caught:
            call("nobody")
        assert isinstance(caught.value, feedkit.FeedNotFound)
        assert (caught.value.code, caught.value.feed_id) == ("feed_not_found", "nobody")


def test_a_feed_without_a_location_needs_a_uri(server, new_manager):
    manager = new_manager({"acme": {}})
    with pytest.raises(feedkit.UriMissing) as caught:
        manager.start_download("acme")
    assert caught.value.code == "uri_missing"
    assert read(manager, uri=server.script("/feed", csv())) == csv()


def test_start_download_refuses_while_one_runs(acme):
    manager = acme(Stall(csv()))
    manager.start_download("acme")
    for call in manager.start_download, manager.accept, manager.forget:
        with pytest.raises(feedkit.DownloadStillRunning) as caught:
            call("acme")
        assert (caught.value.code, caught.value.feed_id) == ("download_still_running", "acme")


def test_a_feed_unchanged_for_too_long_fails_but_stays_readable(acme, server, clock):
    manager = acme(csv(), csv(), csv(5), stale_after="1d", cooldown="1h")
    read(manager)
    clock(86401)
    for _ in range(2):
        with pytest.raises(feedkit.FeedNotChanged) as caught:
            read(manager)
    assert caught.value.code == "feed_not_changed"
    assert len(server.requests) == 2
    assert "retry_at" not in manager.status_download("acme")
    assert manager.start_download("acme")["result"] == "cooldown"
    assert read(manager, history=0) == csv()
    clock(3600)
    assert read(manager) == csv(5)


def test_a_refused_connection_names_the_origin_only(new_manager):
    origin = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(feedkit.SourceUnavailable, match=f"{origin} cannot be reached .Connection refused"):
        read(new_manager(), uri=origin + "/feed")


def test_an_auth_object_that_raises_fails_only_its_download(acme):
    def broken(request):
        raise KeyError(request.url)

    with pytest.raises(feedkit.SourceUnavailable, match="KeyError") as caught:
        read(acme(csv(), auth=broken))
    assert "/feed" not in str(caught.value)


def test_a_cache_that_cannot_be_created_is_a_cache_error(acme, folder):
    folder.write_text("a file")
    manager = acme(csv())
    for call in manager.start_download, manager.get_feed, manager.status_download, manager.get_feed_history:
        with pytest.raises(feedkit.CacheError, match="check its free space and permissions"):
            call("acme")
    assert manager.submit("acme").exception(30).feed_id == "acme"
    folder.unlink()
    assert read(manager) == csv()


@pytest.mark.parametrize(
    "settings", [{}, {"member": "none.csv"}, {"unpack": False}], ids=["two files", "no match", "held"]
)
def test_a_key_in_the_name_of_an_archives_file_is_masked(server, new_manager, folder, caplog, settings):
    caplog.set_level(logging.INFO)
    files = {"k3ySECRET9_products.csv": csv(), "readme.txt": b"Hello"}
    server.script("/k3ySECRET9.zip", zipped(files), zipped(files | {"k3ySECRET9_products.csv": b""}))
    manager = new_manager(
        {"acme": {"location": server.script("/feed", redirect("/k3ySECRET9.zip")), "cooldown": 0, **settings}}
    )
    error = manager.submit("acme").exception(30) or manager.submit("acme").exception(30)
    assert "'***_products.csv'" in str(error)
    manager.close()
    assert "SECRET" not in caplog.text
    assert b"SECRET" not in b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
