"""No body and no `ignore` pattern can freeze the process, fill its memory, or make it read other files."""

import threading

import pytest

import feedkit
from feedkit.checks import scan
from feedkit.records.formats.table import Table
from tests.support import csv, read, until
from tests.support.exports import products, rss
from tests.support.http import Stall, ok

XML = b'<?xml version="1.0"?>'
HUGE = b"x" * 10_600_000


def nested_json(depth):
    return b"[" * depth + b'"]]]"' + b"]" * depth


def nested_xml(depth):
    return XML + b"<n>" * depth + b"1" + b"</n>" * depth


@pytest.mark.parametrize("nested", [nested_json, nested_xml])
def test_nesting_past_the_limit_is_refused(acme, nested):
    manager = acme(nested(256), nested(258), nested(400_000))
    assert read(manager) == nested(256)
    for _ in range(2):
        with pytest.raises(feedkit.InvalidContent, match="nested more than 256 levels"):
            read(manager)
    assert read(acme(strict=False)) == nested(400_000)
    assert read(acme(csv())) == csv()  # a version that can't be read is no measure for the next


@pytest.mark.parametrize(
    ("start", "middle", "end", "words"),
    [
        (b'["', HUGE, b'"]', "single value"),
        (XML + b'<r><n/><n a="', HUGE, b'"/></r>', "single value"),
        (XML + b"<r><![CDATA[", HUGE, b"]]></r>", "single value"),
        (XML + b"<r>", b"".join(b"<n%d/>" % n for n in range(150_000)), b"</r>", "different names"),
        (XML + b"<!DOCTYPE r [", b'<!ENTITY e "x">' * 20_000, b"]><r></r>", "no root element in its first"),
    ],
    ids=["string", "attribute", "cdata", "names", "dtd"],
)
def test_what_a_parser_would_keep_in_memory_is_limited(acme, start, middle, end, words):
    with pytest.raises(feedkit.InvalidContent, match=words):
        read(acme(start + middle + end))


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [
        (b"", b"x", b""),
        (b'id,text\n1,"', b"x\n", b'"\n'),
        (b"<!DOCTYPE", b" ", b""),
        (b"", b" \n", b"x"),
        (b"id,text\n1,", b" on line 1", b"\n"),
        (XML + b"<r><n>1</n><n>", b"x", b"</n></r>"),
        (b"[", b"1" * 5000 + b",", b"1]"),
        (b'[{"id": [', b'"' + b"x" * 999 + b'",', b"1]}]"),
    ],
    ids=["line", "cell", "doctype", "blank lines", "almost warnings", "text", "integers", "record"],
)
def test_an_odd_body_within_the_limits_is_published(acme, start, unit, end):
    larger, smaller = (start + unit * (size // len(unit)) + end for size in (3_000_000, 2_500_000))
    manager = acme(larger, smaller)
    assert [read(manager), read(manager)] == [larger, smaller]


def test_xml_loads_nothing_from_outside(acme, other_server):
    url = other_server.script("/outside", b"<price>1</price>").encode()
    doctype = b'<!DOCTYPE r SYSTEM "%b" [<!ENTITY e SYSTEM "%b"><!ENTITY %% p SYSTEM "%b">%%p;]>' % (url, url, url)
    body = XML + doctype + b"<r><item><id>1</id>&e;</item></r>"
    assert read(acme(body)) == body
    assert other_server.requests == []


def test_an_entity_does_not_read_a_local_file(acme, tmp_path):
    (tmp_path / "outside").write_text("<price>1</price>")
    doctype = b'<!DOCTYPE r [<!ENTITY e SYSTEM "file://%b/outside">]>' % bytes(tmp_path)
    with pytest.raises(feedkit.FeedHeld, match="lack 'price'"):
        read(acme(XML + doctype + b"<r><item><id>1</id>&e;</item></r>", require=["price"]))


def scan_threads():
    return {thread for thread in threading.enumerate() if thread.name == "feedkit-scan" and thread.is_alive()}


def test_a_cancel_ends_the_scan_of_an_arriving_feed(acme):
    stall = Stall(rss(products(40_000)), 2_000_000)
    manager, of_earlier_tests = acme(stall), scan_threads()
    waiting = manager.submit("acme")
    [thread] = until(lambda: scan_threads() - of_earlier_tests)
    assert manager.cancel_download("acme")
    thread.join(30)
    assert (type(waiting.exception()), thread.is_alive()) == (feedkit.DownloadCancelled, False)


def test_a_cancel_is_noticed_while_records_are_counted(acme, monkeypatch):
    manager = acme(csv(150_000), csv(100_000))
    read(manager)
    real_split, read_after_cancel, ended = Table.split, [], threading.Event()

    def split(table):
        try:
            for batch in real_split(table):
                manager.cancel_download("acme")
                read_after_cancel.extend(batch.raws)
                yield batch
        finally:
            ended.set()

    monkeypatch.setattr(Table, "split", split)
    assert type(manager.submit("acme").exception()) is feedkit.DownloadCancelled
    assert ended.wait(30)
    manager.close()
    assert len(read_after_cancel) < 100_000


def test_an_unchanged_feed_is_not_scanned(acme, monkeypatch):
    manager = acme(ok(csv(100_000)))
    read(manager)
    monkeypatch.delattr(scan, "_Search")
    assert manager.submit("acme").result()["changed"] is False


def test_a_slow_ignore_pattern_is_given_up(acme, caplog):
    bodies = [b"id\n" + b"a" * 60 + b"!%d\n" % n for n in range(2)]
    manager = acme(*bodies, ignore="(a|a)+$")
    assert [read(manager), read(manager)] == bodies
    assert "`ignore` pattern took over" in caplog.text


@pytest.mark.parametrize("pattern", ["(?:a{1000}){1000}", "(?:" * 20 + "a" + ")+" * 20, "a" * 3000], ids=len)
def test_an_ignore_pattern_that_would_fill_memory_is_refused(acme, pattern):
    with pytest.raises(feedkit.ConfigError, match="at most"):
        acme(ignore=pattern)


def test_braces_in_an_ignore_pattern_are_plain_as_in_re(acme):
    manager = acme(b"{e} 1\n" + csv(), b"{e} 2\n" + csv(), ignore=r"^{e} \d{1,2}")
    assert read(manager) == read(manager)
