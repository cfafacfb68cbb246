"""What holds for any generated feed."""

import csv
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedkit import DownloadManager
from tests.support import read
from tests.support.exports import catalogue, json_by_id, json_lines, json_list, json_object, rss, table

VALUES = st.text("ab Z09.ä語,;|\t\n\"'\\<>&[]{}:#", max_size=20)
FIELDS = st.lists(st.sampled_from(["name", "price", "status", "Größe", "zz"]), min_size=1, max_size=4, unique=True)
ENCODINGS = st.sampled_from(["utf-8", "utf-16"])
TABLES = st.fixed_dictionaries(
    {
        "title": st.sampled_from(["", "Price list\n\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
    }
)
JSON_STYLES = st.fixed_dictionaries({"encoding": ENCODINGS, "indent": st.sampled_from([None, 2])})
STYLES = {
    table: TABLES,
    rss: st.fixed_dictionaries({"encoding": ENCODINGS}),
    catalogue: st.fixed_dictionaries({"categories": st.integers(0, 40)}),
    json_list: JSON_STYLES,
    json_object: JSON_STYLES,
    json_by_id: st.just({}),
    json_lines: st.fixed_dictionaries({"encoding": ENCODINGS}),
}
_numbers = itertools.count()


@pytest.fixture
def manager(folder):
    with DownloadManager(folder, defaults={"cooldown": 0, "retries": 0}) as manager:
        yield manager


@pytest.fixture
def delta_manager(new_manager):
    return new_manager(defaults={"cooldown": 0, "retries": 0, "delta": True})


def new_records(data, fields, first_id):
    rows = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(fields, VALUES)), min_size=1, max_size=4))
    rows *= data.draw(st.sampled_from([1, 10]))
    return [{"id": f"P{first_id + n}", **row} for n, row in enumerate(rows)]


@given(st.sampled_from([rss, catalogue, json_list, json_object, json_by_id]), FIELDS, st.data())
def test_any_cut_of_json_or_xml_is_stopped(manager, server, write, fields, data):
    feed_id, whole = next(_numbers), write(new_records(data, fields, 0))
    cuts = data.draw(st.lists(st.integers(0, len(whole.rstrip()) - 1), min_size=3, max_size=3))
    url = server.script("/feed", whole, *(whole[:cut] for cut in cuts))
    stopped = [bool(manager.submit(feed_id, uri=url).exception()) for _ in range(4)]
    assert (stopped, read(manager, feed_id, history=0)) == ([False, True, True, True], whole)


@given(st.sampled_from(list(STYLES)), FIELDS, st.data())
def test_any_sound_sequence_of_a_delta_feed_is_published(delta_manager, server, write, fields, data):
    """Each version adds records, drops a few, reorders them or has only new ones, and is saved in its own way."""
    feed_id, records = next(_numbers), []
    for version in range(4):
        kept = data.draw(st.sampled_from([records, records[::-1], records[: len(records) - len(records) // 11], []]))
        records = kept + new_records(data, fields, 100 * version)
        body = write(records, **data.draw(STYLES[write]))
        assert read(delta_manager, feed_id, uri=server.script("/feed", body)) == body
