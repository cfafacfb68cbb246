"""With `compare = "content"`, a download that has the same records or files is no new version."""

import gzip
import io
import tarfile
import threading
import zipfile

import pytest

import feedkit
from feedkit.records.reading import Reading
from tests.support import read
from tests.support.exports import WRITERS, catalogue, json_list, products, rss, table

RECORDS = products(30)
CSV = table(RECORDS)


def zipped(files, year=2020, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)), data, method)
    return buffer.getvalue()


def tar_gz(files, mtime=0):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), mtime
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def encrypted(archive):
    flags = archive.index(b"PK\1\2") + 8
    return archive[:flags] + b"\1" + archive[flags + 1 :]


@pytest.fixture
def is_new_version(acme):
    def download(first, second, **settings):
        manager = acme(first, second, **{"compare": "content", "strict": False, **settings})
        read(manager)
        changed = manager.submit("acme").result()["changed"]
        assert read(manager, history=0) == (second if changed else first)
        return changed

    return download


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_another_order_is_no_version_but_another_value_is(acme, write):
    changed = [*RECORDS[:-1], {**RECORDS[-1], "price": "1"}]
    manager = acme(write(RECORDS), write(RECORDS[::-1]), write(changed), compare="content")
    assert [manager.submit("acme").result()["version"] for _ in range(3)] == ["v1", "v1", "v2"]


def two(template):
    """Two documents that differ in one number."""
    return template % 1, template % 2


ATOM = b'<feed xmlns="http://www.w3.org/2005/Atom"><id>a</id><updated>%d</updated><entry><id>b</id></entry></feed>'
SAME = {
    "Atom": (*two(ATOM), {"key": "id"}),
    "an unusual list": (*two(b'{"head": {"time": %d}, "hats": [{"id": 1, "n": 1}, {"id": 2}]}'), {"key": "id"}),
    "RSS without items": (*two(b"<rss><channel><pubDate>%d</pubDate></channel></rss>"), {}),
    "a table without rows": (*two(b"Export no. %d\nid,name\n"), {"key": "id"}),
    "title and separator": (CSV, table(RECORDS, title="Exported at 9:30\n", delimiter=";"), {}),
    "a record twice": (CSV, table([*RECORDS, RECORDS[0]]), {"key": "id"}),
    "an ignored field": (*two(b"id,time,n\n1,%d,1\n2,3,1\n"), {"ignore_fields": ["time"]}),
    "categories": (catalogue(RECORDS, 3), catalogue(RECORDS, 4), {"key": "id"}),
    "encoding": (CSV, table(RECORDS, encoding="cp1252"), {"encoding": "cp1252"}),
    "zip": (zipped({"a": b"1", "b": b"2"}), zipped({"b": b"2", "a": b"1"}, 2021, 8), {"unpack": False}),
    "tar": (tar_gz({"a": b"1", "b": b"2"}), tar_gz({"b": b"2", "a": b"1"}, 5), {"unpack": False}),
    "gzip": (gzip.compress(CSV, mtime=1), gzip.compress(CSV, mtime=2), {"unpack": False}),
}
DIFFERENT = {
    "by default": (CSV, table(RECORDS[::-1]), {"compare": "bytes"}),
    "a record without a key": (CSV + b",a,1\n", CSV + b",a,2\n", {"key": "id"}),
    "a field that is not ignored": (*two(b"id,time,n\n1,1,%d\n"), {"ignore_fields": ["time"]}),
    "another record counts": (b"id,n\n1,a\n1,b\n", b"id,n\n1,b\n1,a\n", {"key": "id"}),
    "another list": (json_list({"added": RECORDS}), json_list({"deleted": RECORDS}), {}),
    "deletions beside the records": (*(json_list({"products": RECORDS, "deleted": [n]}) for n in (1, 2)), {}),
    "a second list": (*two(b'{"men": [{"a": 1}, {"a": 2}], "women": [{"b": %d}]}'), {}),
    "a second list of products": (
        *two(b"<l><a><item><n>%d</n></item></a><b><item><n>7</n></item><item><n>8</n></item></b></l>"),
        {},
    ),
    "a product in a subcategory": (
        *two(
            b"<l><category><item><a>1</a></item><item><a>2</a></item><category><item><a>3</a><b>%d</b></item>"
            b"</category></category><category/></l>"
        ),
        {"key": "a"},
    ),
    "one record beside the list": (*two(b"<l><item><a>1</a><b>1</b></item><cd><a>%d</a></cd></l>"), {"key": "a"}),
    "one record around the list": (*two(b'{"id": 1, "price": %d, "items": [{"id": 2, "n": 1}]}'), {"key": "id"}),
    "other columns without rows": (*two(b"id,name%d\n"), {"key": "id"}),
    "no records": (b'{"items": [], "rate": 1}', b'{"items": [], "rate": 2}', {}),
    "after a stray ampersand": (*(rss(RECORDS).replace(b"no. 7", b"R&D " + n) for n in (b"1", b"2")), {}),
    "undecodable": (table(RECORDS, encoding="cp1252"), table(RECORDS[::-1], encoding="cp1252"), {}),
    "binary": (b"%PDF-1.7\na\nb\n", b"%PDF-1.7\nb\na\n", {}),
    "a file's content": (tar_gz({"a": b"1"}), tar_gz({"a": b"2"}), {"unpack": False}),
    "a file's name": (zipped({"a": b"1"}), zipped({"b": b"1"}), {"unpack": False}),
    "gzip": (gzip.compress(CSV), gzip.compress(CSV + b"x"), {"unpack": False}),
    "encrypted": (encrypted(zipped({"a": b"1"})), encrypted(zipped({"a": b"2"})), {"unpack": False}),
}


@pytest.mark.parametrize(("first", "second", "settings"), SAME.values(), ids=SAME)
def test_the_same_content_is_no_new_version(is_new_version, first, second, settings):
    assert not is_new_version(first, second, **settings)


@pytest.mark.parametrize(("first", "second", "settings"), DIFFERENT.values(), ids=DIFFERENT)
def test_what_differs_or_may_differ_is_a_new_version(is_new_version, first, second, settings):
    assert is_new_version(first, second, **settings)


def test_a_cancel_ends_the_comparison(acme, monkeypatch):
    manager = acme(CSV, table(RECORDS[::-1]), compare="content")
    read(manager)
    real_batches, batches_read, ended = Reading.batches, [], threading.Event()

    def batches(reading):
        manager.cancel_download("acme")
        try:
            batches_read.extend(real_batches(reading))
        finally:
            ended.set()
        return iter(batches_read)

    monkeypatch.setattr(Reading, "batches", batches)
    assert type(manager.submit("acme").exception()) is feedkit.DownloadCancelled
    assert ended.wait(30)
    assert batches_read == []
