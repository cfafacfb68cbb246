"""A feed that is a link on a web page."""

import json

import pytest

import feedkit
from feedkit.download.sources import network
from tests.support import csv, md5, read
from tests.support.http import ok, redirect, static

BODY, OTHER = csv(100), csv(100, "b")


def page(*hrefs, head=""):
    links = "".join(f'<li><a class=x href="{href}">Download</a>' for href in hrefs)
    return f"<!DOCTYPE html><html><head>{head}</head><body><ul>{links}</ul></html>".encode()


@pytest.mark.parametrize(
    ("glob", "html", "target"),
    [
        ("*.csv", page("/about", "mailto:a@b.example", "files/p.csv", "/files/p.csv#top"), "/files/p.csv"),
        ("p-*.csv", page("p-2026-01-31.csv", "p-2026-02-01.csv", "p-2025-12-31.csv", "p-old.csv"), "/p-2026-02-01.csv"),
        ("p*.csv", page("p20260201T0300.csv", "p20260131.csv", "p20269999.csv"), "/p20260201T0300.csv"),
        ("p.csv", page("/2026/01/31/p.csv", "/2026/02/01/p.csv"), "/2026/02/01/p.csv"),
        (
            "p*.csv",
            page("/pictures/a.csv", "/old-2026-03-01/p.csv.md5", "/P.CSV?sig=a%2fb&amp;c=d"),
            "/P.CSV?sig=a%2fb&c=d",
        ),
        (
            "get.php?f=p_*",
            page("get.php?f=p_2026_01_31", "get.php?f=p_2026_01_30", "get.php?f=q"),
            "/get.php?f=p_2026_01_31",
        ),
        ("de/*.csv", page("/de/p.csv", "/code/p.csv"), "/de/p.csv"),
        ("Größe *.csv", page(" Größe\n 1.csv "), "/Gr%C3%B6%C3%9Fe%201.csv"),
        ("Größe.csv", page("Größe.csv").decode().encode("cp1252"), "/Gr%C3%B6%C3%9Fe.csv"),
        ("*.csv", page("p.csv", "http://[bad/a.csv", head='<base href="/files/">'), "/files/p.csv"),
        ("*.csv", b"<!-- <a href=a.csv> --><script>'<a href=b.csv>'</script><A HREF=c.csv>", "/c.csv"),
    ],
)
def test_the_link_that_matches_is_the_feed(acme, server, glob, html, target):
    server.fallback = ok(BODY)
    assert read(acme(html, link=glob)) == BODY
    assert [request.target for request in server.requests] == ["/feed", target]


@pytest.mark.parametrize(
    ("html", "kind", "words"),
    [
        (page("/SECRET.xml"), feedkit.FeedNotFound, "no link on the page"),
        (b"", feedkit.FeedNotFound, "no link on the page"),
        (page("SECRET.csv", "b.csv"), feedkit.SourceUnavailable, "2 links .* no year, month and day"),
        (page("SECRET-2026-01-31.csv", "b-2026-01-31.csv"), feedkit.SourceUnavailable, "the same latest date"),
        (page("file:///SECRET.csv"), feedkit.UntrustedSource, "neither HTTP nor FTP"),
        (bytes(9 << 20), feedkit.InvalidContent, "over 8 MiB"),
        (page(*range(1000), head=f'<base href="/{"a" * 9000}/">'), feedkit.InvalidContent, "8 MiB or"),
        (page(*range(100_001)), feedkit.InvalidContent, "100,000 links"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_page_without_one_clear_link_is_an_error_that_quotes_none(acme, html, kind, words):
    with pytest.raises(kind, match=words) as caught:
        read(acme(html, link="*.csv"))
    assert "SECRET" not in str(caught.value)


def test_the_file_has_its_validators_and_resumes_and_a_new_link_is_a_new_file(acme, server):
    server.script("/a.csv", static(BODY, cut=500), static(BODY))
    server.script("/b.csv", static(OTHER))  # with the same ETag
    manager = acme(page("a.csv"), page("a.csv"), page("b.csv"), link="*.csv")
    assert [read(manager) for _ in range(3)] == [BODY, BODY, OTHER]
    sent = [(one.target, "Range" in one.headers, "If-None-Match" in one.headers) for one in server.requests]
    assert [one for one in sent if one != ("/feed", False, False)] == [
        *(("/a.csv", False, False), ("/a.csv", True, False), ("/a.csv", False, True), ("/b.csv", False, False))
    ]


def test_an_older_link_than_the_last_is_held(acme, server):
    server.script("/2026-02-01.csv", BODY), server.script("/2026-01-31.csv", OTHER)
    manager = acme(page("2026-01-31.csv", "2026-02-01.csv"), page("2026-01-31.csv"), link="*.csv")
    assert read(manager) == BODY
    with pytest.raises(feedkit.FeedHeld, match="older"):
        read(manager)


def test_a_login_by_post_leads_to_the_page_and_its_cookie_to_the_file(acme, server):
    server.script("/account/", ok(page("p.csv"), {"Set-Cookie": "session=1; Path=/"}))
    server.script("/account/p.csv", BODY)
    server.script("/sums", f"{md5(OTHER)}  feed\n{md5(BODY)}  p.csv".encode())
    manager = acme(redirect("/account/", 303), link="*.csv", post_form={"user": "me"}, checksum_url="sums")
    assert read(manager) == BODY
    assert [(one.method, one.headers["Cookie"]) for one in server.requests[2:]] == [("GET", "session=1")] * 2


def test_a_link_gets_the_login_only_on_the_feeds_origin(acme, server, other_server):
    cookie = {"Set-Cookie": "session=1"}
    own, other = (ok(page(one.script("/p.csv", BODY)), cookie) for one in (server, other_server))
    manager = acme(own, other, link="*.csv", username="me", password="pw", headers={"X-Key": "k"})
    assert read(manager) == read(manager) == BODY
    for request, has_them in (server.requests[1], True), (other_server.requests[0], False):
        assert [name in request.headers for name in ("Authorization", "X-Key", "Cookie")] == [has_them] * 3


@pytest.mark.parametrize("from_untrusted_config", [False, True])
def test_a_public_page_cannot_link_to_a_private_address(
    new_manager, server, other_server, monkeypatch, from_untrusted_config
):
    verdicts = [True]  # the page's host is public, and nothing after it
    monkeypatch.setattr(network, "is_public", lambda address: bool(verdicts and verdicts.pop()))
    settings = {"location": server.script("/feed", page(other_server.script("/p.csv", BODY))), "link": "*.csv"}
    server.script("/acme", json.dumps(settings).encode())
    manager = new_manager(
        None if from_untrusted_config else {"acme": settings}, config_server=server.url + "/{feed_id}"
    )
    with pytest.raises(feedkit.UntrustedSource, match="`allow_private`"):
        read(manager)
    assert (server.requests[-1].target, other_server.requests) == ("/feed", [])


def test_a_link_from_the_defaults_does_not_apply_to_a_file(new_manager, tmp_path):
    (tmp_path / "p.csv").write_bytes(BODY)
    assert read(new_manager({"acme": (tmp_path / "p.csv").as_uri()}, defaults={"link": "*.csv"})) == BODY
