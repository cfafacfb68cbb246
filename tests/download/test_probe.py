"""`DownloadManager.probe`."""

import base64
import gzip
import html
import json
import os
import tempfile
import threading
from urllib.parse import quote, quote_plus

import pytest

from feedkit import ConfigError, UnknownFeed, UriMissing
from tests.support import csv, md5, read
from tests.support.ftp import FtpSite
from tests.support.http import Stall, ok, raw, redirect, static, status
from tests.support.packing import tarred, zipped
from tests.support.sites import PASSWORD

NOTICE = "your address is not on our list"
PAGE = f"<html><body>{NOTICE}</body></html>".encode()
TWO_FILES = {"a.csv": csv(), "docs/b.txt": b"hello", "__MACOSX/._a.csv": b"junk"}
SECRET = 'Zq7 p&ss/"w\xf6rd"<+%41>\U0001f511Xy9'


def test_a_probe_describes_the_feed_and_leaves_no_trace(server, new_manager, folder, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    heard, threads = [], set(threading.enumerate())
    url = server.script("/feed", zipped({"a.csv": csv(500)}))
    assert new_manager(callback=heard.append).probe("new", location=url) == {
        "ok": True,
        "error_code": None,
        "error_message": None,
        "error": None,
        "size": len(csv(500)),
        "checksum": md5(csv(500)),
        "members": ["a.csv"],
        "format": "table",
        "records": 500,
        "fields": ["id", "name", "price"],
        "key": "id",
        "left_out": 0,
        "left_out_line": None,
        "unread_lists": [],
        "encoding": "utf-8",
        "head": csv(500)[:2048].decode(),
        "moved": False,
        "moved_to": None,
    }
    assert (heard, folder.exists(), os.listdir(scratch)) == ([], False, [])
    assert [one.name for one in set(threading.enumerate()) - threads if "feedkit" in one.name] == []


CUT_GZIP = gzip.compress(csv(2000))[:-100]
RUSSIAN = "id;name\n" + "".join(f"{n};Красный чайник для дома\n" for n in range(20))


@pytest.mark.parametrize(
    ("steps", "settings", "expected"),
    [
        ([status(403, body=NOTICE.encode())], {}, {"error_code": "permission_denied", "head": NOTICE, "size": None}),
        ([status(401, body=NOTICE.encode())], {"username": "me"}, {"error_code": "login_failed", "head": NOTICE}),
        ([status(403, {"Content-Encoding": "gzip"}, gzip.compress(NOTICE.encode()))], {}, {"head": NOTICE}),
        ([status(403, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 9_000_000))], {}, {"head": "a" * 2048}),
        ([status(403, {"Content-Type": "text/html; charset=koi8-r"}, "Нет".encode("koi8-r"))], {}, {"head": "Нет"}),
        ([status(403, {"Content-Type": "text/html; charset=zip"}, b"\xe4 b")], {}, {"head": "\xe4 b"}),
        ([raw(b"HTTP/1.1 403 No\r\nContent-Length: 99\r\n\r\nbroken")], {}, {"head": "broken"}),
        ([status(503, body=b"first"), status(404)], {}, {"error_code": "feed_not_found", "head": ""}),
        ([status(503, body=b"first"), csv()], {}, {"ok": True, "head": csv().decode()}),
        ([static(csv(2000), cut=9000), static(csv(2000))], {}, {"ok": True, "records": 2000}),
        ([static(csv(), cut=9)], {"retries": 0}, {"error_code": "broken_pipe", "head": "id,name,p", "size": None}),
        ([ok(CUT_GZIP, {"Content-Encoding": "gzip"})], {}, {"ok": False, "head": csv(2000)[:2048].decode()}),
        ([PAGE], {}, {"error_code": "invalid_content", "head": PAGE.decode()}),
        ([PAGE], {"allow_html": True}, {"ok": True, "records": None}),
        ([zipped(TWO_FILES)], {}, {"error_code": "multiple_files_in_zip", "members": ["a.csv", "docs/b.txt"]}),
        ([zipped({"in.tar": tarred(TWO_FILES)})], {"member": "*.csv"}, {"members": ["a.csv", "docs/b.txt"]}),
        ([zipped(TWO_FILES)], {"unpack": False}, {"members": ["a.csv", "docs/b.txt"], "format": "opaque"}),
        ([zipped(dict.fromkeys(map(str, range(1100)), b""))], {}, {"members": list(map(str, range(1000)))}),
        ([RUSSIAN.encode("cp1251")], {}, {"ok": True, "encoding": "cp1251", "head": RUSSIAN}),
        ([RUSSIAN.encode("utf-16")], {"key": ["id", "name"]}, {"key": ["id", "name"], "head": RUSSIAN}),
        ([csv()], {"require": ["sku"]}, {"error_code": "feed_held", "records": 3}),
        ([csv()], {"validate": lambda stream: False}, {"error_code": "invalid_content"}),
        ([csv()], {"checksum_url": "gone"}, {"error_code": "source_unavailable", "head": csv().decode()}),
        ([csv()], {"max_size": 5}, {"error_code": "feed_too_large"}),
        ([Stall(csv(), after=5)], {"deadline": 0.2}, {"error_code": "source_unavailable"}),
    ],
)
def test_what_came_goes_into_the_result(acme, steps, settings, expected):
    result = acme(*steps).probe("acme", **settings)
    assert {key: result[key] for key in expected} == expected
    assert json.loads(json.dumps(result)) == result


def test_require_is_tried_also_on_content_that_is_stored_already(acme):
    read(manager := acme(csv()))
    assert [manager.probe("acme", require=[name])["error_code"] for name in ("id", "ean")] == [None, "feed_held"]


def refusal_without_end(piece):
    def step(exchange):
        exchange.head(403, {"Connection": "close"})
        exchange.send(b"no")
        while piece:
            exchange.send(piece)
        exchange.socket.recv(1)

    return step


@pytest.mark.parametrize("piece", [b"", b"o" * 50_000], ids=["silent", "endless"])
def test_a_refusals_body_is_read_within_bounds(acme, piece):
    result = acme(refusal_without_end(piece), timeout="1h").probe("acme")
    assert (result["error_code"], result["head"]) == ("permission_denied", ("no" + piece.decode())[:2048])


def test_an_ftp_refusal_is_shown(new_manager, tmp_path):
    with FtpSite(tmp_path) as site:
        site.quirks["PASS"] = f"530-{NOTICE}\r\n530 {PASSWORD} is wrong".encode().decode("latin-1")
        result = new_manager().probe("new", location=site.url("a.csv"), **site.settings)
    assert (result["error_code"], result["head"]) == ("login_failed", f"530-{NOTICE}\n530 *** is wrong")


def test_a_probe_compares_with_the_stored_version_of_a_paused_feed_and_changes_nothing(acme, server, cache):
    def stored():
        return cache.list_feeds(), cache.get_attempts("acme"), sorted(cache.path.glob("*/*"))

    with acme(static(csv(100)), static(csv(100)), csv(10)) as manager:
        read(manager)
        manager.pause("acme")
    before = stored()
    with acme() as manager:
        same, cut = manager.probe("acme"), manager.probe("acme")
        assert manager.probe("acme", location=server.script("/other", csv(10)))["error_code"] == "feed_shrank"
        assert manager.probe("acme", strict=False, max_shrink=0.5)["error_code"] == "feed_shrank"
    assert (same["ok"], same["records"], same["checksum"]) == (True, 100, md5(csv(100)))
    assert (cut["error_code"], cut["records"], "would be held" in cut["error_message"]) == ("feed_shrank", 10, True)
    assert [request for request in server.requests if "If-None-Match" in request.headers] == []
    assert stored() == before


def test_another_location_gets_none_of_the_login(server, other_server, new_manager):
    url = server.script("/feed", csv())
    feed = {"location": url, "password": "pw", "headers": {"X-Key": "k", "Accept": "a"}, "post_form": {"a": "b"}}
    manager = new_manager({"acme": feed}, defaults={"username": "all", "headers": {"X-All": "k"}})
    for feed_id, location, has_login in [
        ("acme", url, True),
        ("acme", server.script("/other", csv()), False),
        ("acme", other_server.script("/feed", csv()), False),
        ("new", url, False),
    ]:
        assert manager.probe(feed_id, location=location, headers={"X-Given": "1"})["ok"]
        request = (server if location.startswith(server.url) else other_server).requests[-1]
        sent = [name in request.headers for name in ("Authorization", "X-Key", "X-All")] + [request.method == "POST"]
        assert (sent, request.headers["X-Given"]) == ([has_login] * 4, "1")


def test_a_bad_config_raises_unless_the_probe_corrects_it(server, new_manager):
    feeds = {"bad": {"location": "shop.example", "password": {"env": "NOT_SET"}}, "nowhere": {}, "odd": 7}
    manager = new_manager(feeds, tolerate_bad_feeds=True)
    assert manager.probe("bad", location=server.script("/feed", csv()))["ok"]
    for feed_id, kind in {"bad": ConfigError, "odd": ConfigError, "nowhere": UriMissing, "new": UnknownFeed}.items():
        with pytest.raises(kind):
            manager.probe(feed_id)
    with pytest.raises(ConfigError, match="did you mean 'member'"):
        manager.probe("new", location=server.url, membr="a")


def test_a_config_servers_feed_stays_under_its_limits(server, other_server, new_manager):
    url = other_server.script("/feed", csv())
    server.script("/acme", json.dumps({"location": url}).encode())
    server.script("/down", status(500))
    manager = new_manager(config_server=server.url + "/{feed_id}")
    for settings in {}, {"location": url + "?other"}, {"location": "file:a.csv"}:
        assert manager.probe("acme", **settings)["error_code"] == "untrusted_source"
    with pytest.raises(ConfigError, match="may not name files or environment"):
        manager.probe("acme", password={"env": "HOME"})
    assert other_server.requests == []
    assert manager.probe("acme", allow_private=True)["ok"]
    assert manager.probe("down")["error_code"] == "source_unavailable"


def head_for(new_manager, server, body, path="/feed", **settings):
    server.fallback = status(403, body=body if isinstance(body, bytes) else body.encode())
    return new_manager().probe("new", location=server.url + path, **settings)["head"]


SPELLINGS = [
    str,
    str.upper,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe="")).lower(),
    html.escape,
    lambda text: "".join(f"&#{ord(char)};" for char in text),
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(html.escape(text))[1:-1].replace("&", "\\u0026"),
    lambda text: text.encode().decode("latin-1"),
]


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("/feed", {"password": SECRET}),
        ("/feed", {"username": SECRET}),
        ("/feed", {"auth": ("me", SECRET)}),
        ("/feed", {"headers": {"X-Shop": SECRET}}),
        ("/feed", {"post_form": {"a": [1, SECRET]}}),
        ("/feed", {"post_json": {"a": {"b": [SECRET]}}}),
        ("/feed", {"oauth2": {"client_id": "me", "client_secret": SECRET}}),
        (f"/feed?a=1&b={quote(SECRET, safe='')}", {}),
        (f"/feeds/{quote(SECRET, safe='')}/a.csv", {}),
        (f"/{quote(SECRET, safe='')}.csv.gz", {}),
    ],
)
def test_a_secret_is_masked_in_every_spelling(new_manager, server, path, settings):
    if "oauth2" in settings:
        settings = {"oauth2": {**settings["oauth2"], "token_url": server.url + "/token"}}
    body = " | ".join(spell(SECRET) for spell in SPELLINGS)
    assert head_for(new_manager, server, body, path, **settings) == " | ".join(["***"] * len(SPELLINGS))


@pytest.mark.parametrize("inside", [1, 4, 20])
def test_a_secret_that_the_cut_falls_into_is_masked(new_manager, server, inside):
    padding = "." * (2048 - inside)
    assert head_for(new_manager, server, padding + quote(SECRET), password=SECRET) == (padding + "***")[:2048]


@pytest.mark.parametrize(
    ("body", "head"),
    [
        (b"got " + quote(SECRET)[:11].encode(), "got ***"),
        (f"got {SECRET}!".encode("utf-16"), "got ***!"),
        (b"\xe4 " + SECRET.encode(), "\xe4 ***"),
        (b"got " + base64.b64encode(f"me:{SECRET}".encode()) + b"!", "got ***!"),
    ],
)
def test_a_password_is_masked_when_broken_off_or_encoded(new_manager, server, body, head):
    assert head_for(new_manager, server, body, username="me", password=SECRET).replace("=", "") == head


def test_tokens_cookies_and_signed_redirects_are_masked(new_manager, server):
    def echo(exchange):
        exchange.answer(f"{exchange.target} {exchange.headers['Authorization'][7:]} s3ss10n".encode(), 403)

    client = {
        "token_url": server.script("/token", b'{"access_token": "t0k3n"}'),
        "client_id": "a",
        "client_secret": "b",
    }
    server.script("/signed", echo)
    server.script("/step", redirect("/signed?sig=abc"))
    url = server.script("/feed", status(302, {"Location": "/step", "Set-Cookie": "id=s3ss10n"}))
    assert new_manager().probe("new", location=url, oauth2=client)["head"] == "*** *** ***"


def test_ordinary_text_is_left_alone(new_manager, server):
    text = "id,price\n1,9.99 true: the de products feed, as csv, is a private export of 2026 for page 1. Sabcd"
    text += " by Kowalski, with HEUREKA_CPC"
    path = "/export/products/heureka/kowalski.csv?format=csv&lang=de&page=1&fields=price&full=true&y=2026&key=abc"
    settings = {"username": "the", "password": "a", "headers": {"Accept-Language": "de", "X-Version": "1"}}
    assert head_for(new_manager, server, f"{text} {path} abc", path, **settings) == f"{text} *** ***"


def test_a_secret_that_is_read_as_a_field_is_masked(acme):
    result = acme(b"unknown key k3y-k3y,sorry\n1,2\n3,4\n", headers={"X-Key": "k3y-k3y"}).probe("acme")
    assert (result["fields"], "k3y" in str(result)) == (["unknown key ***", "sorry"], False)


def test_a_secret_in_a_file_name_is_masked(new_manager, server):
    url = server.script("/k3y-k3y.zip", zipped({"k3y-k3y.csv": csv(), "open_sesame.txt": b"a"})) + "?key=open_sesame"
    result = new_manager().probe("new", location=url)
    assert result["members"] == ["***.csv", "***.txt"]
    assert "holds '***.csv', '***.txt'; set `member`" in result["error_message"]


def test_a_message_is_masked_only_where_it_quotes(acme):
    manager = acme(b"a,b\nvalidate,1\n", password="validate", validate=lambda stream: int(stream.read()))
    message = manager.probe("acme")["error_message"]
    assert (message.count("validate"), "`validate`" in message, "***" in message) == (1, True, True)


def test_names_that_the_request_has_too_are_left_alone(new_manager, server):
    body, name = b"product_id,variants\nA,1\nB,1\n", "all/price_list-2026-01-31.csv"
    url = server.script("/price_list-2026-01-31.csv", zipped({name: body})) + "?order_by=product_id&include=variants"
    result = new_manager().probe("new", location=url)
    assert (result["members"], result["fields"], result["key"]) == ([name], ["product_id", "variants"], "product_id")
    assert result["head"] == body.decode()


def test_a_path_that_is_read_as_a_field_is_masked(new_manager, server):
    result = new_manager().probe("new", location=server.script("/open-sesame", b"/open-sesame,sorry\n1,2\n3,4\n"))
    assert (result["fields"], "sesame" in str(result)) == (["***", "sorry"], False)


def test_a_probe_knows_that_a_stored_key_was_switched_off(acme, server):
    read(acme(csv(), key="id"))
    assert acme(csv().replace(b"\n1,", b"\n0,"), key=False).probe("acme")["ok"]
