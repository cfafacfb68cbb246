"""A cache of each released format opens, whole. The samples in formats/ are never made anew."""

import sqlite3
import time
from contextlib import closing

import feedkit
from tests.support import ROOT, csv, md5, read, until

SHOP = "https://shop.example/"


def test_format_1(folder, new_manager, cache, requests_mock, monkeypatch):
    (folder / "objects").mkdir(parents=True)
    for rows in 1, 2, 9:
        (folder / "objects" / md5(csv(rows))).write_bytes(csv(rows))
    with closing(sqlite3.connect(folder / "catalog.sqlite3")) as database:
        database.executescript((ROOT / "tests/formats/1.sql").read_text() + "PRAGMA journal_mode = wal;")
    written_at = 1.7e9
    monkeypatch.setattr(time, "time", lambda: written_at + 10)
    dirigent = requests_mock.post(SHOP + "done")
    feeds = {"acme": SHOP + "a", "bücher": {"location": SHOP + "b", "max_shrink": 0.5}, "busy": SHOP + "c"}
    manager = new_manager(feeds, dirigent=SHOP + "done")

    assert cache.check() == []
    assert [read(manager), read(manager, history="v1"), read(manager, "bücher", history=0)] == [csv(2), csv(1), csv(9)]
    assert isinstance(manager.submit("busy").exception(), feedkit.SourceUnavailable)
    assert [one["status"].get("error_code") for one in manager.get_attempts("bücher")] == ["feed_shrank", None]
    until(lambda: dirigent.call_count == 3)
    assert manager.accept("bücher")["version"] == "v2"

    monkeypatch.setattr(time, "time", lambda: written_at + 1000)
    requests_mock.get(SHOP + "a", request_headers={"If-None-Match": '"2"'}, status_code=304)
    assert manager.submit("acme").result()["version"] == "v2"
