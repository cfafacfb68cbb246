"""A version by its date, and one record through all versions."""

import datetime
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from tests.support import csv, read

UTC, HOUR = datetime.timezone.utc, 3600


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def now():
    return datetime.datetime.fromtimestamp(time.time(), UTC)


def test_a_time_names_the_version_that_was_the_newest_then(acme, cache, clock):
    manager, times = acme(csv(1), csv(2), csv(3)), [now() - datetime.timedelta(seconds=5)]
    for _ in range(3):
        read(manager)
        clock(30 * HOUR)
        times.append(now())
        clock(30 * HOUR)
    for rows, moment in enumerate(times[1:], 1):
        local = moment.astimezone()
        spellings = moment, moment.isoformat(), local.replace(tzinfo=None), local.date(), str(local.date())
        assert [read(manager, history=one) for one in spellings] == [csv(rows)] * 5
    for entry in cache.get_feed_history("acme"):
        day = datetime.datetime.fromisoformat(entry["date"].replace("Z", "+00:00")).astimezone().date()
        assert [cache.open("acme", one).version for one in (entry["date"], day)] == [entry, entry]
    assert read(manager, history=datetime.date.max) == csv(3)
    assert [change["key"] for change in cache.diff("acme", times[1], times[3], "id")] == ["1", "2"]
    for moment in times[0], datetime.date.min, "2027-13-01", "9000-01-01Z", "9000-01-01+02:00", "9000-01-01-05:00":
        with pytest.raises(feedkit.VersionNotFound, match="stored: v1 to v3, since 2"):
            cache.open("acme", moment)
    assert manager.rollback("acme", times[1])["checksum"] == cache.open("acme", "v1").version["checksum"]


def test_a_pruned_version_is_never_replaced_by_its_neighbour(acme, cache, clock):
    manager, times = acme(*map(csv, range(1, 5)), history=1), []
    for number in range(4):
        read(manager)
        for update in cache.updates("db") if not number else ():
            update.done()
        clock(HOUR)
        times.append(now())
        clock(HOUR)
    assert [read(manager, history=times[index]) for index in (0, 3)] == [csv(1), csv(4)]
    for moment in times[1:3]:
        with pytest.raises(feedkit.VersionNotFound, match=r"no version as of .* 2 of v1 to v4"):
            read(manager, history=moment)


def as_table(prices):
    return "id,price,seen\n" + "".join(
        '"{}",{},"a\nb"\n'.format(key.replace('"', '""'), price) for key, price in prices
    )


def as_xml(prices):
    escaped = ((key.replace("&", "&amp;").replace("-", "&#45;"), price) for key, price in prices)
    items = (f"<item><id>{key}</id><price>{price}</price><!-- 17 --></item>" for key, price in escaped)
    return f'<?xml version="1.0"?><products>{"".join(items)}</products>'


def as_json(prices):
    return json.dumps({"products": [{"id": key, "price": price} for key, price in prices]})


KEYS = ["17", "170", "A-1", 'a"&b', "ü", "price"]
VERSIONS = st.lists(
    st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(["17", "2"])), min_size=2), min_size=1, max_size=4
)


@pytest.mark.parametrize("write", [as_table, as_xml, as_json])
@given(VERSIONS, st.sampled_from(KEYS))
def test_a_records_history_is_what_the_diffs_say_of_it(publish, cache, write, versions, key):
    feed_id = publish(*map(write, versions), key="id", max_left_out=1)
    entries, expected = cache.get_feed_history(feed_id)[::-1], []
    for old, new in zip([None, *entries], entries, strict=False):
        for change in cache.diff(feed_id, old and old["version"], new["version"]):
            if change.pop("key") == key:
                expected.append({"version": new["version"], "date": new["date"], **change})
    assert list(cache.record_history(feed_id, key)) == expected


def prices(changes):
    return [(one["version"], one["change"], one["new"] and one["new"]["price"]) for one in changes]


def test_since_ignored_fields_and_unreadable_versions(acme, cache, clock, caplog):
    rows = [b"1,5,a\n", b"1,5,b\n", b'"1,6,c\n', b"1,7,d\n", b"2,7,d\n"]
    manager = acme(*(b"id,price,seen\n0,1,x\n" + row for row in rows), key="id", ignore_fields=["seen"], strict=False)
    times = []
    for _ in rows:
        times.append(now())
        clock(HOUR)
        read(manager)
        clock(HOUR)
    manager.close()
    whole = [("v1", "added", "5"), ("v4", "changed", "7"), ("v5", "removed", None)]
    assert [prices(cache.record_history("acme", 1, since)) for since in (None, *times)] == [
        *(whole, whole),
        *[whole[1:]] * 3,
        whole[2:],
    ]
    assert "v3 is left out" in caplog.text
    assert list(cache.record_history("acme", "3")) == list(cache.record_history("other", "1")) == []


def test_a_version_without_the_keys_field_is_left_out_and_an_empty_one_is_not(publish, cache, caplog):
    bodies = "id,price\n1,5\n", "sku,price\n1,5\n", "id,price\n1,5\n2,6\n", "id,price\n"
    feed_id = publish(*bodies, key="id", strict=False, allow_empty=True)
    assert prices(cache.record_history(feed_id, 1)) == [("v1", "added", "5"), ("v4", "removed", None)]
    assert "v2 is left out" in caplog.text


def test_a_key_of_several_fields_and_one_that_is_a_number(publish, cache):
    bodies = (json.dumps({"men": [{"id": 7, "price": price}], "women": [{"id": 7, "price": 1}]}) for price in (2, 3))
    feed_id = publish(*bodies, key=["@list", "id"], records=["men", "women"])
    assert prices(cache.record_history(feed_id, ("men", 7))) == [("v1", "added", 2), ("v2", "changed", 3)]
    assert prices(cache.record_history(feed_id, ["women", "7"])) == [("v1", "added", 1)]
    with pytest.raises(feedkit.ConfigError, match="its key has the fields '@list', 'id'"):
        cache.record_history(feed_id, 7)


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ('[{"id": "\\u0041x"}, {"id": "b"}]', "Ax"),
        ('[{"id": 1e3}, {"id": 2}]', 1000),
        ('[{"id": 3.0}, {"id": 2}]', "3.0"),
        ('<?xml version="1.0"?><r><item><id>A<![CDATA[1]]></id></item><item><id>2</id></item></r>', "A1"),
    ],
)
def test_a_key_that_is_written_with_escapes(publish, cache, body, key):
    feed_id = publish(body, body + " ", key="id")
    assert [(one["version"], one["change"]) for one in cache.record_history(feed_id, key)] == [("v1", "added")]


def test_it_needs_a_key(publish, cache):
    with pytest.raises(feedkit.ConfigError, match="set `key`"):
        cache.record_history(publish(csv(3)), "1")
