"""A checksum that the supplier publishes."""

import datetime
import gzip
import hashlib

import pytest

import feedkit
from tests.support import csv, md5, read
from tests.support.any_site import new_site
from tests.support.http import ok, static, status, unsized
from tests.support.packing import zipped

BODY, OTHER = csv(100), csv(100, "b")
ZIP = zipped({"a.csv": BODY})
SHA256 = hashlib.sha256(BODY).hexdigest()
FORMS = {
    "MD5 alone": md5(BODY).encode(),
    "sha1sum": f"{hashlib.sha1(BODY).hexdigest()}  a.csv\n".encode(),
    "sha256sum in binary mode": f"{SHA256} *out/feed\r\n".encode(),
    "BSD": f"SHA256 (feed) = {SHA256}\n".encode(),
    "PowerShell": f"{SHA256.upper()}\r\n".encode("utf-16"),
    "sha384sum": f"{hashlib.sha384(BODY).hexdigest()}  feed\n".encode(),
    "sha512sum": f"{hashlib.sha512(BODY).hexdigest()}  feed\n".encode(),
    "a list from Windows": f"{md5(OTHER)} *out\\other\r\n{md5(BODY)} *out\\feed\r\n".encode(),
    "a list as a table": f'"old-feed","{md5(OTHER)}"\n"feed","{md5(BODY)}"\n'.encode(),
    "a list": f"{md5(OTHER)}  feed.old\n{md5(BODY)}  feed\n".encode(),
}


@pytest.mark.parametrize("published", FORMS.values(), ids=FORMS)
def test_a_checksum_in_any_usual_form_is_compared(acme, server, published):
    server.script("/feed.sum", published)
    manager = acme(BODY, OTHER, checksum_url="feed.sum", retries=0)
    assert read(manager) == BODY
    with pytest.raises(feedkit.InvalidContent, match="does not match the checksum"):
        read(manager)


@pytest.mark.parametrize("of", [BODY, ZIP], ids=["unpacked", "received"])
@pytest.mark.parametrize("step", [ZIP, ok(gzip.compress(ZIP), {"Content-Encoding": "gzip"})], ids=["plain", "encoded"])
def test_it_may_be_that_of_the_received_or_of_the_unpacked_bytes(acme, server, step, of):
    assert read(acme(step, checksum_url=server.script("/sum", md5(of).encode()))) == BODY


def test_a_mismatch_is_retried_and_never_published(acme, server):
    server.script("/sum", md5(OTHER).encode(), md5(BODY).encode())
    manager = acme(BODY, BODY, OTHER, checksum_url="/sum", retries=2)
    assert read(manager) == BODY
    with pytest.raises(feedkit.InvalidContent, match="does not match"):
        read(manager)
    assert [request.target for request in server.requests] == ["/feed", "/sum"] * 5
    assert (read(manager, history=0), len(manager.get_feed_history("acme"))) == (BODY, 1)


def test_an_unchanged_feed_costs_no_request_for_its_checksum(acme, server):
    manager = acme(static(BODY, cut=400), static(BODY), checksum_url=server.script("/sum", md5(BODY).encode()))
    assert read(manager) == read(manager) == BODY
    assert [request.target for request in server.requests] == ["/feed", "/feed", "/sum", "/feed"]
    assert manager.get_attempts("acme")[-1]["bytes"] == len(BODY)


def test_a_checksum_proves_a_body_without_a_length_whole(acme, server):
    server.script("/sum", md5(BODY).encode())
    manager = acme(unsized(BODY[:400]), unsized(BODY, {"ETag": '"one"'}), static(BODY), checksum_url="sum")
    assert read(manager) == read(manager) == BODY
    assert server.requests[-1].headers["If-None-Match"] == '"one"'


@pytest.mark.parametrize("scheme", ["file", "ftp", "sftp", "http"])
def test_a_relative_address_has_the_feeds_login_and_day(request, new_manager, scheme):
    day = datetime.datetime.now(datetime.timezone.utc).date()
    with new_site(request, scheme) as site:
        site.put(f"out/{day}.csv", BODY)
        feed = site.feed(location=site.base + "/out/{date:%Y-%m-%d}.csv", checksum_url="{date:%Y-%m-%d}.md5", retries=0)
        site.put(f"out/{day - datetime.timedelta(1)}.md5", md5(BODY).encode())
        with pytest.raises(feedkit.SourceUnavailable, match=r"fetching the checksum failed: .*check `checksum_url`"):
            read(new_manager({"acme": feed}))
        site.put(f"out/{day}.md5", md5(BODY).encode())
        assert read(new_manager({"acme": feed})) == BODY


def test_another_origin_gets_neither_the_login_nor_the_post(acme, other_server):
    url = other_server.script("/sum", md5(BODY).encode())
    assert read(acme(BODY, checksum_url=url, username="me", headers={"X-Key": "k"}, post_form={"key": "k"})) == BODY
    [request] = other_server.requests
    assert (request.method, request.headers["Authorization"], request.headers["X-Key"]) == ("GET", None, None)


def test_another_uri_is_not_compared_with_the_feeds_checksum(acme, server):
    manager = acme(BODY, checksum_url=server.script("/sum", md5(OTHER).encode()), retries=0)
    assert read(manager, uri=server.script("/by-hand", BODY)) == BODY
    with pytest.raises(feedkit.InvalidContent):
        read(manager, uri=server.url + "/feed")


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        (status(503), feedkit.SourceUnavailable, "503"),
        (status(403), feedkit.PermissionDenied, "403"),
        (b"<html>SECRET</html>", feedkit.InvalidContent, "holds no MD5.*`checksum_url`"),
        (bytes(2**20 + 1), feedkit.InvalidContent, "over 1 MiB.*`checksum_url`"),
    ],
    ids=["503", "403", "page", "large"],
)
def test_a_failure_names_the_checksum_step(acme, server, step, kind, words):
    manager = acme(BODY, checksum_url=server.script("/SECRET", step))
    with pytest.raises(kind, match=f"fetching the checksum failed: .*{words}") as caught:
        read(manager)
    assert ("SECRET" in str(caught.value), manager.get_feed_history("acme")) == (False, [])


def test_the_cookie_of_a_login_by_post_serves_the_checksum_too(acme, server):
    def with_cookie(body):
        return lambda exchange: (ok(body) if exchange.headers["Cookie"] == "session=1" else status(403))(exchange)

    server.script("/export", with_cookie(BODY))
    server.script("/sum", with_cookie(md5(BODY).encode()))
    login = status(303, {"Location": "/export", "Set-Cookie": "session=1"})
    assert read(acme(login, post_form={"user": "shop"}, checksum_url="sum")) == BODY


def test_in_a_list_the_line_of_the_unpacked_file_counts(server, new_manager):
    server.script("/sums", f"{md5(BODY)}  old.csv\n{md5(OTHER)}  f.csv\n".encode())
    feed = {"location": server.script("/f.csv.gz", gzip.compress(BODY)), "checksum_url": "sums", "retries": 0}
    with pytest.raises(feedkit.InvalidContent, match="does not match"):
        read(new_manager({"acme": feed}))


@pytest.mark.parametrize("relative", ["/{date:/host%d}@127.0.0.2/x", "{date:http://other%d}/x"])
def test_a_date_cannot_turn_a_relative_address_into_another_host(new_manager, server, relative):
    server.script("/feed", BODY)
    server.fallback = ok(md5(BODY).encode())
    assert read(new_manager({"acme": {"location": server.url + "/feed?{date:%d}", "checksum_url": relative}})) == BODY
    target = server.requests[-1].target
    assert (target[0], target[1] != "/", target[-2:]) == ("/", True, "/x")
