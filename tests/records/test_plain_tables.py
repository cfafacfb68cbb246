"""The short cut for plain tables must find what parsing them finds."""

from unittest import mock

import pytest
from feedkit.records.scan import scan
from feedkit.records.survey import survey
from hypothesis import given, settings
from hypothesis import strategies as st

from feedkit.records import plain_tables
from feedkit.records.text import FeedText
from tests.support.exports import products, table

COUNT = 120
SAVED_AS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([0, 1]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
    }
)
PIECES = ["", '"', '""', ",", ";", "\t", "\n", "\r", " ", "\0", "\x1a", "#", "\\", "'", "x", "Total", "TRAILER", "ä"]
# Near the start, near the end, or anywhere.
PLACES = st.integers(0, 80) | st.integers(-80, -1) | st.integers(0, 4000)
EDITS = st.lists(st.tuples(PLACES, st.integers(0, 30), st.lists(st.sampled_from(PIECES), max_size=4)), max_size=2)


def surveyed(body, last=None):
    text = FeedText(body)
    return survey(text, scan(text.raw_chunks()), last)


def parsed(body, last=None):
    with mock.patch.object(plain_tables, "read", return_value=None):
        return surveyed(body, last)


@given(SAVED_AS, st.integers(0, 40))
def test_a_table_as_programs_write_it_is_plain_wherever_it_ends(saved_as, missing):
    body = table(products(COUNT), **saved_as)
    body = body[: len(body) - missing].rstrip(b'\r"') if missing else body
    assert plain_tables.read(FeedText(body)).header == ["id", "name", "price"]
    assert surveyed(body) == parsed(body)


@settings(max_examples=10 * settings().max_examples)
@given(SAVED_AS, EDITS, st.integers(0, 40), st.booleans())
def test_any_damage_is_found_alike(saved_as, edits, missing, has_last_version):
    body = table(products(COUNT), **saved_as)
    last = parsed(body).shape if has_last_version else None
    for place, length, pieces in edits:
        body = body[:place] + "".join(pieces).encode() + body[place:][length:]
    body = body[: len(body) - missing]
    assert surveyed(body, last) == parsed(body, last)


@pytest.mark.parametrize(
    "row", [b",,\n", b'"","",""\n', b"\n", b"# a, b, c\n", b"1,2\n", b"1,2,3,4\n", b'1,"a\nb",3\n', b'1,5" x,6",3\n']
)
def test_one_odd_row_makes_a_table_not_plain(row):
    rows = table(products(COUNT)).splitlines(keepends=True)
    assert plain_tables.read(FeedText(b"".join([*rows[:50], row, *rows[50:]]))) is None


HEADER, ROWS = table(products(COUNT)).split(b"\n", 1)
NEARLY_PLAIN = {
    "a short last row": HEADER + b"\n" + ROWS + b"P9,Hat\n",
    "a footer": HEADER + b"\n" + ROWS + b"Total: 120 rows\n",
    "a NUL in a name": b"id,na\0me,price\n" + ROWS,
    "a PHP warning in a cell": HEADER + b"\n" + ROWS + b"P9,<b>Warning</b>: x in /a.php on line 3<br />,1\n",
    "only totals": HEADER + b"\n" + b"Total,0,0\n" * 300,
    "a title": b"Status,,\n" + HEADER + b"\n" + ROWS,
    "an unnamed last column": b"id,name,\n" + ROWS + b"P9,Hat",
    "no header": ROWS,
    "no header, but a usual word": b"17,name,9.99\n" + ROWS,
    "two separators": b"id,size;depth;weight\n" + b"1,5;2;3\n" * 300,
    "tags in a cell": b"sku;tags\nA0;sale,name,cotton,red\n" + b"A1;sale,new,wool,blue\n" * 300,
    "a notice": b"status, message\nTry again, please\nThank you, goodbye\n",
    "a large table": table(products(20_000)),
}


@pytest.mark.parametrize("body", NEARLY_PLAIN.values(), ids=NEARLY_PLAIN)
@pytest.mark.parametrize("has_last_version", [False, True])
def test_a_table_that_is_nearly_plain_is_found_alike(body, has_last_version):
    last = parsed(table(products(COUNT))).shape if has_last_version else None
    assert surveyed(body, last) == parsed(body, last)
