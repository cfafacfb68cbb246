"""What must hold before a download is published."""

import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from feedkit import DownloadManager
from tests.support import csv, md5, read
from tests.support.http import ok, static
from tests.support.packing import zipped

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
ITEMS = "<item><id>1</id><name>Käse</name></item>\n" * 3
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]

PAGES = [
    "<!DOCTYPE html><html><body>Back soon</body></html>",
    "\n\n  <!doctype HTML PUBLIC '-//W3C//DTD HTML 4.01//EN'>\n<title>Login</title>",
    "<HTML>\n<BODY>cut off",
    "<!-- generated -->\n" * 400 + "<html lang='de'>",
    DECLARATION + '<html xmlns="http://www.w3.org/1999/xhtml"></html>',
    "<head><title>Moved</title></head>",
    "<meta http-equiv='refresh' content='0; url=/login'>",
    "<script>location = '/login';</script>",
    "<h1>Service Unavailable</h1>Please try later",
    "<h1>Wartung</h1>\nWir sind bald wieder da.\n",
    "<div class='error'>\nNo export today\n</div>",
    'Sorry, we are "down"\n<!DOCTYPE html><html></html><!-- cached -->',
    "<!doctypehtml><title>a</title>",
    "<head>\t<title>Login</title>\n",
    "<p>Dear <b>customer</b>, we are down.</p>",
    "<h1>Service Unavailable</h1>The server is down.\nTry later.",
    "<main>\nBack soon\n</main>",
    "<?php\necho feed();",
    "id,name\n1,a\n<!DOCTYPE html>\n<html>500</html>\n",
    "Notice: undefined index\n<!DOCTYPE html><html></html>",
]
PHP_ERRORS = [
    "<br />\n<b>Fatal error</b>:  Allowed memory size exhausted in <b>/feed.php</b><br />\n",
    "<br />\n<b>Recoverable fatal error</b>:  No string<br />\nid,name\n1,a\n",
    "<br />\n<b>Warning</b>:  Undefined index<br />\nid,name\n1,a\n",
    "\nFatal error: Uncaught Error in /feed.php:3\nStack trace:\n#0 {main}\n  thrown in /feed.php on line 3\n",
    "id,name\n1,a\n2,<br />\n<b>Fatal error</b>:  Maximum execution time in <b>/a.php</b> on line <b>9</b><br />\n",
]
FEEDS = [
    'id,text\n1,"<html><body>A shirt</body></html>"\n',
    '"<html>A shirt</html>",1\n',
    "<b>Shirt</b>;9.99\n<b>Hat</b>;<i>new</i>\n",
    "<p>A shirt</p>\t9.99\n",
    "text\n<p>A shirt</p>\n",
    "<TICKER>,<DATE>\nA,20260131\n",
    "<ID>\t<NAME>\n1\t<b>a</b>\n",
    "id\ttext\n1\t<!DOCTYPE html><html>A shirt</html>\n",
    "<h1>Shirt</h1>;9.99\n<h1>Hat</h1>;4.99\n",
    "id,title\n1,Fatal error: a novel on line 3",
    "<urn:a> <urn:b> <http://a/d/> .\n",
    f"{DECLARATION}<items>{ITEMS}</items><!-- <items> 3 -->",
    f"<header><a>1</a></header>\n{ITEMS * 2000}",
    "<3 shop\n1\n",
    json.dumps({"text": "<html>"}),
    f"{DECLARATION}<items>{ITEMS}</items>",
    f"{DECLARATION}<body>{ITEMS}</body>",
    f"<items>\n{ITEMS}</items >\n<!-- 0.2 s --><?done?>\n\x1a",
    f"<htmlfeed>{ITEMS}</htmlfeed>",
    f"{DECLARATION}<!DOCTYPE g:räume [<!ENTITY a '<b>'>]><g:räume xmlns:g='a>b'>{ITEMS}</g:räume>",
    f"{DECLARATION}<items count='0'/>",
    f"{DECLARATION}<items>{ITEMS}</items>\nGenerated in 0.2 s",
    f"{DECLARATION}<items>{ITEMS}</items><!--{'x' * 70_000}-->",
    f"{DECLARATION}<!--{'x' * 70_000}--><items>{ITEMS}</items>",
    f"{DECLARATION}<items>{ITEMS * 2000}</items>" + " " * 70_000,
    ITEMS,
]
CUT_XML = [
    f"{DECLARATION}<items>{ITEMS}",
    f"{DECLARATION}<items>{ITEMS * 2000}<item><id>",
    f"{DECLARATION}<items>{ITEMS}</items",
    f"{DECLARATION}<items>{ITEMS}<!-- page 2 -->",
    f"{DECLARATION}<items>{ITEMS}" + "\0" * 99,
    f"{DECLARATION}<items>{ITEMS}<br />\n<b>Fatal error</b>: out of memory",
    f"{DECLARATION}<items><items>{ITEMS}</items><items><item>",
    f"{DECLARATION}<items",
    DECLARATION,
    f"<rss version='2.0'><channel>{ITEMS}</channel>",
    f"<items>\n{ITEMS}",
    f"{DECLARATION}<rss version=2.0>{ITEMS}",
]


def short(text):
    return ascii(text[:30] + text[-20:])


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_a_web_page_is_not_the_feed_unless_allowed(acme, page):
    for encoding in ENCODINGS:
        with pytest.raises(feedkit.InvalidContent, match=r"web page.*`allow_html`"):
            read(acme(ok(page.encode(encoding), {"Content-Type": "text/csv"})))
    with pytest.raises(feedkit.InvalidContent):
        read(acme(zipped({"a.csv": page.encode()})))
    assert read(acme(page.encode(), allow_html=True)) == page.encode()


@pytest.mark.parametrize("output", PHP_ERRORS, ids=short)
def test_a_php_error_is_refused_and_not_called_a_page(acme, output):
    for encoding in ENCODINGS:
        with pytest.raises(feedkit.InvalidContent, match="PHP error message; ask the supplier"):
            read(acme(output.encode(encoding)))


@pytest.mark.parametrize("feed", FEEDS, ids=short)
def test_no_ordinary_feed_is_refused(acme, server, feed):
    manager = acme()
    for encoding in ENCODINGS:
        server.script("/feed", ok(feed.encode(encoding), {"Content-Type": "text/html"}))
        assert read(manager) == feed.encode(encoding)


@pytest.mark.parametrize("feed", CUT_XML, ids=short)
def test_xml_that_stops_before_its_root_closes_is_refused(acme, feed):
    for encoding in ENCODINGS:
        with pytest.raises(feedkit.InvalidContent, match="XML is cut off"):
            read(acme(feed.encode(encoding)))


@pytest.mark.parametrize(
    "body", [b"", b" \r\n\t", b"\xef\xbb\xbf\n" * 2, "\r\n".encode("utf-16"), b" " * 200_000], ids=len
)
def test_white_space_is_empty_unless_allowed(acme, body):
    with pytest.raises(feedkit.FeedEmpty, match="`allow_empty`"):
        read(acme(body))
    assert read(acme(allow_empty=True)) == body
    assert read(acme(body + b"12")) == body + b"12"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_only_the_header_of_the_version_before_is_empty(acme, encoding, ending):
    read(acme(f"id,name{ending}1,a{ending}".encode(encoding)))
    for header in "id,name", "sep=,\nid,name\n,\n", f"id,name{ending}{ending}":
        with pytest.raises(feedkit.FeedEmpty, match="header line"):
            read(acme(header.encode(encoding)))
    assert read(acme(allow_empty=True)) == header.encode(encoding)


def test_a_feed_of_one_line_is_no_header(acme):
    manager = acme(b"[1, 2]", b"[1, 2]\n", b"[3]")
    assert [read(manager) for _ in range(3)] == [b"[1, 2]", b"[1, 2]\n", b"[3]"]


def test_a_shrunken_feed_is_held_until_accepted(acme, server, new_manager, folder, cache):
    heard = []
    settings = {"location": server.script("/feed", csv(585), csv(141)), "max_shrink": 0.5}
    manager = new_manager({"acme": settings}, callback=heard.append)
    read(manager)
    with pytest.raises(feedkit.FeedShrank, match="`accept`") as caught:
        read(manager, force_download=True)
    assert caught.value.code == "feed_shrank"
    manager.close()
    assert (cache.open("acme").read(), cache.list_feeds()[0]["held"], cache.check()) == (csv(585), True, [])

    with new_manager({"acme": settings}, callback=heard.append) as later:
        accepted = later.accept("acme")
        assert accepted == later.status_download("acme")
        assert (read(later), len(server.requests)) == (csv(141), 2)
        with pytest.raises(feedkit.VersionNotFound, match="nothing to accept"):
            later.accept("acme")
    assert [status["version"] for status in heard] == ["v1", "v2"]


@pytest.mark.parametrize("recovered", [csv(585), csv(586)], ids=["unchanged", "new"])
def test_a_recovered_feed_discards_what_is_held(acme, folder, recovered):
    manager = acme(csv(585), csv(141), csv(140), recovered, max_shrink=0.5, history=1)
    assert [bool(manager.submit("acme").exception()) for _ in range(4)] == [False, True, True, False]
    assert os.listdir(folder / "objects") == [md5(recovered)]
    with pytest.raises(feedkit.VersionNotFound):
        manager.accept("acme")


def test_exactly_the_allowed_shrinkage_passes(acme):
    manager = acme(b"a" * 100, b"b" * 50, b"c" * 24, max_shrink=0.5)
    assert [bool(manager.submit("acme").exception()) for _ in range(3)] == [False, False, True]


def test_validate_sees_the_unpacked_bytes_read_only_and_may_reject_them(acme):
    def validate(stream):
        assert not stream.writable()
        with stream:
            if stream.read() != csv():
                raise ValueError("wrong\x1b columns")

    manager = acme(zipped({"a.csv": csv()}), csv(9), validate=validate)
    assert read(manager) == csv()
    with pytest.raises(feedkit.InvalidContent, match=re.escape(r"ValueError: 'wrong\x1b columns'")):
        read(manager, force_download=True)


def test_validate_rejects_by_returning_false_and_before_anything_is_held(acme, cache):
    manager = acme(csv(100), csv(5), validate=lambda stream: None if len(stream.read()) > 500 else False)
    read(manager)
    with pytest.raises(feedkit.InvalidContent, match="returned False"):
        read(manager)
    assert cache.list_feeds()[0]["hold"] is None


@pytest.mark.parametrize(
    "settings",
    [{"validate": "json.loads"}, {"validate": "json:nothing"}, {"validate": "json:__name__"}, {"require": "id"}],
    ids=str,
)
def test_a_bad_check_is_a_config_error(acme, settings):
    with pytest.raises(feedkit.ConfigError, match=next(iter(settings))):
        acme(**settings)


def test_strict_and_require_restart_the_cooldown_only_when_they_are_set(acme, server):
    for settings in {}, {"strict": True, "require": []}, {"require": False}:
        read(acme(csv(), cooldown=60, **settings))
    assert len(server.requests) == 1
    for settings in {"strict": False}, {"require": ["id"]}:
        read(acme(cooldown=60, **settings))
    assert len(server.requests) == 3


def test_a_new_check_also_judges_unchanged_content(acme):
    read(acme(static(b"<html></html>"), allow_html=True))
    with pytest.raises(feedkit.InvalidContent):
        read(acme())


def test_an_export_time_is_no_change_and_stale_after_still_fires(acme, clock):
    bodies = [b"# exported %b\n" % time + csv(1000) for time in (b"9:59", b"10:00", b"10:01")]
    manager = acme(*bodies, ignore=r"^# exported .*$", stale_after="1h")
    assert read(manager) == read(manager) == bodies[0]
    clock(3601)
    with pytest.raises(feedkit.FeedNotChanged):
        read(manager)


@pytest.mark.parametrize("noise", [r"^# \d+$", r"# \d+\r\n", r"# [^\n]*\n"])
def test_ignore_works_on_a_file_from_windows(acme, noise):
    manager = acme(*(f"# {time}\r\nid\r\n1\r\n".encode("utf-8-sig") for time in (9, 10)), ignore=noise)
    assert read(manager) == read(manager)


def test_a_damaged_version_is_not_kept_for_differing_only_in_noise(acme, folder):
    manager = acme(b"at 1\n" + csv(), b"at 2\n" + csv(), ignore=r"at \d")
    (path := folder / "objects" / md5(read(manager))).chmod(0o644)
    path.write_bytes(b"at 7\n" + csv())
    assert read(manager) == b"at 2\n" + csv()


STAMPS = st.tuples(*[st.integers(0, 10**9)] * 2)


@given(STAMPS, STAMPS, st.sampled_from([0, 10, 300, 1000]), st.data())
def test_noise_hides_no_real_change(server, folder, old, new, rows, data):
    def export(stamps, middle):
        return b"time=%d\n%btime=%d" % (stamps[0], middle, stamps[1])

    middle = csv(rows)
    at = data.draw(st.integers(0, len(middle) - 1))
    changes = [middle, middle[:at] + b"!" + middle[at + 1 :], middle + b"!\n", middle[:-2] + b"\n"]
    changed = data.draw(st.sampled_from(changes + [middle[:8000] + b"time=1" + middle[8000:]] * (rows == 1000)))
    url = server.script("/feed", export(old, middle), export(new, changed))
    defaults = {"ignore": re.compile(r"time=\d+"), "cooldown": 0, "strict": False}
    with DownloadManager(folder, {"acme": url}, defaults=defaults) as manager:
        read(manager)
        assert manager.submit("acme").result()["changed"] is (changed != middle)


@pytest.mark.parametrize("strict", [True, False])
def test_a_git_lfs_pointer_is_refused(acme, strict):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 12345\n" % (b"4d" * 32)
    with pytest.raises(feedkit.InvalidContent, match="Git LFS pointer"):
        read(acme(pointer, strict=strict))


@pytest.mark.parametrize(
    ("address", "form"),
    [
        ("www.dropbox.com/scl/fi/SECRET/p.csv?rlkey=SECRET&dl=0", "dl=1"),
        ("docs.google.com/spreadsheets/d/SECRET/edit?usp=sharing", "/export?format=csv&gid=N"),
        ("docs.google.com/spreadsheets/d/e/SECRET/pubhtml", "/pub?output=csv"),
        ("github.com/SECRET/feeds/blob/main/p.csv", "/raw/"),
        ("docs.google.com/spreadsheets/d/SECRET/export?format=csv", "the login"),
        ("www.dropbox.com/scl/fi/SECRET/p.csv?dl=1", "the login"),
        ("github.com.example/SECRET/feeds/blob/main/p.csv", "the login"),
    ],
)
def test_the_page_of_a_shared_file_is_told_the_form_that_downloads_it(new_manager, requests_mock, address, form):
    requests_mock.get(f"https://{address}", text="<!DOCTYPE html><html></html>")
    error = new_manager({"acme": f"https://{address}"}).submit("acme").exception(30)
    assert (form in error.advice, "SECRET" in str(error)) == (True, False)
