"""Spoiled exports that look honest, and honest feeds that look spoiled."""

import json

import pytest

from feedkit import FeedEmpty, FeedHeld, FeedShrank, InvalidContent
from tests.checks.test_holds import GOOD, HOSTS, JSON, LINES, RSS, TABLE, errors, in_the_middle
from tests.support import cases
from tests.support.exports import json_lines, json_list, products, rss, table

URLS = b"".join(b"https://shop.example/p/%d\n" % n for n in range(50))
IDS = b"".join(b"%d\n" % n for n in range(5000, 5050))
TRACEBACK = b'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    x()\nKeyError: 1\n'
STACK_TRACE = b"System.Data.SqlException: Deadlock.\n" + b"   at System.Data.Sql.OnError(SqlException inner)\n" * 150
LETTER = b"Guten Tag,\n\nder Export fehlt heute.\nBitte warten Sie.\nVielen Dank.\nBis bald\nIhr Team\nAcme GmbH\n"
FRAMES = b"#1 /var/www/vendor/framework/Interception/Interceptor.php(138): Export->run()\n" * 40
FATAL = b"\nFatal error: Uncaught Gone in /a.php:3\nStack trace:\n%b  thrown in /a.php on line 3\n" % FRAMES
CODEIGNITER = b"<div>\n<h4>A PHP Error was encountered</h4>\n<p>Severity: Notice</p>\n</div>\n"
CAKEPHP = b"<pre><b>Notice</b> (8): Undefined index [<b>APP/a.php</b>, line <b>4</b>]</pre>\n"
EVENTS = json_lines([{"time": n, "type": "info", "message": "up"} for n in range(2)])
ROWS = b"".join(b"K%d,Cap,%d.5\n" % (n, n) for n in range(50))
UPDATES = json.dumps({"updated": GOOD, "deleted": ["A1"]}).encode()
XML_UPDATES = b"<delta>%b</delta>" % b"".join(b"<update><id>%d</id><a>1</a><b>2</b></update>" % n for n in range(30))
PUTS = json_lines([{"op": "put", "stock": 1, **one} for one in GOOD])


def document(**members):
    return json.dumps(members).encode()


def numbered(records):
    return table([{"no": number, **record} for number, record in enumerate(records, 1)], ["no", "price", "name", "id"])


SPOILED = cases(
    rows_twice=(TABLE, table(GOOD * 2), FeedHeld, "200 records, of which only 100 differ"),
    each_row_twice=(TABLE, table(sorted(GOOD * 2, key=str)), FeedHeld, "second copy"),
    xml_items_twice=(RSS, rss(GOOD * 2), FeedHeld, "second copy"),
    json_items_twice=(JSON, json_list(GOOD * 2), FeedHeld, "second copy"),
    numbered_and_cut=(numbered(GOOD), numbered(products(40, price="1.00")), FeedShrank, "40 of the last version's"),
    traceback=(URLS, TRACEBACK, FeedHeld, "notice"),
    stack_trace=(URLS, STACK_TRACE, FeedHeld, "notice"),
    error_with_details=(URLS, b"Too Many Requests\nID: 8f3a\nRay: 1\nIP: 1.2.3.4\nAt: 12:00\n", FeedHeld, "notice"),
    stack_trace_for_two_addresses=(b"https://a.example\nhttps://b.example\n", STACK_TRACE, FeedHeld, "notice"),
    letter_for_two_addresses=(b"https://a.example\nhttps://b.example\n", LETTER, FeedHeld, "notice"),
    stack_trace_for_two_names=(b"Nike\nPuma\n", STACK_TRACE, FeedHeld, "notice"),
    letter=(URLS, LETTER, FeedHeld, "notice"),
    quoted_error=(URLS, b'"Invalid token"', FeedHeld, "notice"),
    error_as_a_query=(URLS, b"status=error&code=401", FeedHeld, "notice"),
    status_for_ids=(IDS, b"404", FeedHeld, "notice"),
    json_for_a_list=(URLS, JSON, FeedHeld, "JSON, and the last version was plain text"),
    long_php_trace=(TABLE, in_the_middle(TABLE, FATAL), FeedHeld, "PHP warning"),
    long_php_trace_before_a_list=(HOSTS, FATAL + HOSTS, FeedHeld, "PHP warning"),
    codeigniter=(TABLE, in_the_middle(TABLE, CODEIGNITER), FeedHeld, "PHP warning"),
    cakephp=(RSS, in_the_middle(RSS, CAKEPHP), FeedHeld, "PHP warning"),
    error_for_events=(EVENTS, document(type="error", message="Bad key"), InvalidContent, "error message"),
    lost_german_header=(b"Artikel,Bezeichnung,Preis\n" + ROWS, ROWS, FeedHeld, "3 of the last version's 3"),
    only_categories=(document(tags=["a"], offers=GOOD), document(tags=["a"], offers=[]), FeedEmpty, "no records"),
    only_a_date=(document(changes=GOOD, updated="May"), document(changes=[], updated="June"), FeedEmpty, "no records"),
    cut_to_one_object=(document(item=GOOD), document(item=GOOD[0]), FeedShrank, "1 of the last version's 100"),
    cut_under_a_new_date=(document(a=1, d20260101=GOOD), document(a=1, d20260102=GOOD[:50]), FeedShrank, "50 of"),
    puts_without_fields=(
        PUTS,
        json_lines([{"op": "put", "id": n} for n in "AB"]),
        FeedHeld,
        "3 of the last version's 5",
    ),
    cut_above_a_footer=(TABLE, TABLE + b"P100\nTotal: 101 products\n", FeedHeld, "last row"),
    comment_above_json=(JSON, b"// made today\n" + JSON, FeedHeld, "a comment stands above"),
    header_only=(TABLE, b"id,name,price\n", FeedEmpty, "it is held"),
)


@pytest.mark.parametrize(("good", "spoiled", "kind", "words"), SPOILED)
def test_a_spoiled_export_is_stopped(acme, good, spoiled, kind, words):
    first, error = errors(acme(good, spoiled), 2)
    assert (first, type(error)) == (None, kind)
    assert words in str(error)


HONEST = {
    "twice as many records": [TABLE, table(products(200))],
    "a second day of the same keys": [TABLE, table(GOOD + products(100, price="8.99"))],
    "rows twice at first": [table(GOOD * 2), TABLE],
    "items twice at first": [rss(GOOD * 2), RSS],
    "a stack trace at first": [STACK_TRACE, JSON],
    "a letter at first": [LETTER, rss(GOOD[:3])],
    "an error row at first": [b"error;401;invalid key;x;y;z\n", JSON],
    "brands": [b"Nike\nAdidas\nPuma\nAsics\nFila\nReebok\n", b"Nike\nAdidas\nNew Balance\nPuma\nFila\n"],
    "diagnostics in a cell": [TABLE, table([*GOOD, {**GOOD[0], "name": (FATAL + CODEIGNITER + CAKEPHP).decode()}])],
    "lone surrogates": [JSON, json.dumps([{**GOOD[0], "name": "\udc00 \U0001f600 \\udc00 \udfff"}, *GOOD]).encode()],
    "an event about an error": [EVENTS, document(time=3, type="error", message="disk"), EVENTS],
    "a first row with a missing value": [b"GIFTCARD,Hat,n/a\n" + ROWS, ROWS],
    "a first row with a usual value": [b"GIFTCARD,Cap,free\n" + ROWS, ROWS],
    "a footer": [TABLE, TABLE + b"Total: 100 products\n", TABLE],
    "ctrl-z after json": [JSON, JSON + b"\x1a"],
    "ctrl-z after json lines": [LINES, LINES + b"\x1a\r\n"],
    "ctrl-z after xml": [RSS, RSS + b"\x1a"],
}


@pytest.mark.parametrize("versions", HONEST.values(), ids=HONEST)
def test_an_honest_change_is_published(acme, versions):
    assert errors(acme(*versions), len(versions)) == [None] * len(versions)


DELTAS = {
    "a delta with row numbers": [numbered(GOOD), numbered(products(40, 500))],
    "an address with an error word": [URLS, b"https://shop.example/?page=error\n"],
    "small ids": [IDS, b"17\n342\n"],
    "one small id": [IDS, b"17\n"],
    "addresses with commas": [URLS, b"".join(b"https://shop.example/p/%d,red.html\n" % n for n in range(3))],
    "only deletions": [UPDATES, document(updated=[], deleted=["A2"]), document(updated=GOOD[:3], deleted=[]), UPDATES],
    "only xml deletions": [XML_UPDATES, b"<delta><delete><id>1</id></delete></delta>", XML_UPDATES],
    "only deleting lines": [PUTS, json_lines([{"op": "delete", "id": n} for n in "AB"]), PUTS],
    "one item as an object": [document(shop={"item": items}) for items in (GOOD[:5], GOOD[9], GOOD[10], GOOD[20:23])],
    "one item with a list in it": [document(item=items) for items in (GOOD[:5], {**GOOD[9], "sizes": [1] * 9}, GOOD)],
    "a date as the key": [document(a=1, d20260101=GOOD), document(a=1, d20260102=products(30, 500))],
    "a single row": [TABLE, b"id,name,price\ntrailer,2,50\n", b"id,name,price\nTotal,Oil,5\n", b"id,name,price\n7,,\n"],
    "only changed prices": [TABLE, table(products(100, price="0")), table(products(100, 500, price="999"))],
}


@pytest.mark.parametrize("versions", DELTAS.values(), ids=DELTAS)
def test_a_delta_feed_may_send_any_records(acme, versions):
    assert errors(acme(*versions, delta=True), len(versions)) == [None] * len(versions)


STRUCTURE = cases(
    notice=(URLS, b"Come back later"),
    status=(IDS, b"404"),
    another_format=(TABLE, JSON),
    other_fields=(JSON, json_list([{"a": 1, "b": 2}])),
    lost_columns=(TABLE, b"id,x\n1,2\n"),
    cut_row=(TABLE, TABLE[:-10]),
    empty=(TABLE, b"id,name,price\n"),
)


@pytest.mark.parametrize(("good", "spoiled"), STRUCTURE)
def test_the_rules_on_structure_apply_to_a_delta_feed(acme, good, spoiled):
    first, error = errors(acme(good, spoiled, delta=True), 2)
    assert (first, isinstance(error, FeedHeld | FeedEmpty)) == (None, True)
