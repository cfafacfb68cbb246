"""A download is judged by the feed's last good version."""

import csv
import gzip
import json
import os
import random

import pytest

import feedkit
from feedkit import FeedEmpty, FeedHeld, FeedShrank, InvalidContent
from tests.support import cases, md5, read
from tests.support.exports import (
    WRITERS,
    catalogue,
    hosts,
    json_by_id,
    json_lines,
    json_list,
    json_object,
    products,
    rss,
    table,
)
from tests.support.http import static, status
from tests.support.packing import zipped

GOOD = products(100)
TABLE, RSS, JSON, LINES, HOSTS = (write(GOOD) for write in (table, rss, json_list, json_lines, hosts))
WARNING = b'\nWarning: Undefined array key "price" in /var/www/export.php on line 12\n'
HTML_WARNING = b"<br />\n<b>Notice</b>:  Undefined index in <b>/var/www/export.php</b> on line <b>7</b><br />\n"
BINARY = random.Random(0).randbytes(3000)
each_format = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


def errors(manager, count):
    return [manager.submit("acme").exception() for _ in range(count)]


def in_the_middle(body, text):
    at = body.index(b"\n", len(body) // 2) + 1
    return body[:at] + text + body[at:]


def with_hole(body, size=100):
    return body[: len(body) // 2] + bytes(size) + body[len(body) // 2 + size :]


def in_lists(*parts):
    return json_list(dict(zip(("men", "women", "kids"), parts, strict=False)))


def in_groups(*groups):
    return json_list([{"group": number, "items": records} for number, records in enumerate(groups)])


def in_categories(*groups):
    items = ("".join(f"<product><id>{one['id']}</id><n>{one['name']}</n></product>" for one in some) for some in groups)
    return "<shop>{}</shop>".format("".join(f'<category id="c">{some}</category>' for some in items)).encode()


HALVES = GOOD[:50], GOOD[50:]
DROP_LIST = b"; Blocked\n; Updated today\n" + b"".join(b"10.0.%d.0/24 ; SBL%d\n" % (n, n) for n in range(50))
FOOTERS = b"Total: 0 products", b"# end of file", b"No data available,,", b"TRAILER,0", b"(0 rows)", b"End of report"

SPOILED = cases(
    cut_json=(JSON, JSON[:3000], InvalidContent, "JSON is cut off"),
    cut_json_lines=(LINES, LINES[:-9], InvalidContent, "JSON is cut off"),
    json_that_dies=(JSON, JSON[:3000] + b"\nOut of memory", InvalidContent, "JSON is cut off"),
    warning_in_html=(TABLE, HTML_WARNING + TABLE, InvalidContent, "PHP error"),
    no_items=(RSS, rss([]), FeedEmpty, "no records"),
    no_offers=(catalogue(GOOD[:3], 200), catalogue([], 200), FeedEmpty, "no records"),
    empty_list=(JSON, b"[]", FeedEmpty, "no records"),
    no_products=(json_object(GOOD), json_object([]), FeedEmpty, "no records"),
    null_products=(json_object(GOOD), json_object(None), FeedEmpty, "no records"),
    no_ids=(json_by_id(GOOD), b"{}", FeedEmpty, "no records"),
    blank_values=(JSON, json_list([{"id": None, "name": " "}] * 100), FeedEmpty, "no records"),
    blank_rows=(TABLE, b"Prices\n\nid;name;price\n;;\n;;\n", FeedEmpty, "no records"),
    header_only=(TABLE, b"id,name,price\n", FeedEmpty, "header line"),
    comments_only=(b"# Hosts\n" + HOSTS, b"# Hosts\n# none\n", FeedEmpty, "no records"),
    comments_with_separators_only=(DROP_LIST, b"; Blocked\n; Updated later\n", FeedEmpty, "no records"),
    **{
        f"footer_only_{n}": (TABLE, b"id,name,price\n%b\n" % line, FeedEmpty, "no rec")
        for n, line in enumerate(FOOTERS)
    },
    second_list_emptied=(in_lists(*HALVES), in_lists(GOOD[:50], []), FeedShrank, "50 of the last version's 100"),
    second_list_cut=(in_lists(*HALVES), in_lists(GOOD[:50], GOOD[50:60]), FeedShrank, "60 of the last version's 100"),
    groups_emptied=(in_groups(*HALVES), in_groups([], []), FeedEmpty, "no records"),
    groups_thinned=(
        in_groups(*HALVES),
        in_groups(GOOD[:50:3], GOOD[51::3]),
        FeedShrank,
        "34 of the last version's 100",
    ),
    category_lost=(in_categories(*HALVES, []), in_categories(GOOD[:50], []), FeedShrank, "50 of the last version's"),
    warning_before_xml=(RSS, WARNING + RSS, FeedHeld, "PHP warning"),
    warning_before_the_root=(RSS, RSS.replace(b"\n", WARNING, 1), FeedHeld, "PHP warning"),
    warning_in_xml=(RSS, in_the_middle(RSS, HTML_WARNING), FeedHeld, "PHP warning"),
    warning_before_a_table=(TABLE, WARNING + TABLE, FeedHeld, "PHP warning"),
    warning_after_each_row=(TABLE, TABLE.replace(b"9\n", b"9\n" + WARNING), FeedHeld, "PHP warning"),
    warning_in_json=(JSON, in_the_middle(JSON, WARNING), FeedHeld, "PHP warning"),
    warning_in_a_list=(HOSTS, HOSTS + WARNING, FeedHeld, "PHP warning"),
    warning_alone=(HOSTS, WARNING, FeedHeld, "PHP warning"),
    warning_in_utf_16=(TABLE, (TABLE + WARNING).decode().encode("utf-16"), FeedHeld, "PHP warning"),
    text_for_a_table=(TABLE, b"Invalid key s3cret", FeedHeld, "plain text, and the last version was a table"),
    json_for_xml=(RSS, JSON, FeedHeld, "JSON, and the last version was XML"),
    binary_for_a_table=(TABLE, BINARY, FeedHeld, "binary"),
    notice_for_binary=(BINARY, b"Come back tomorrow", FeedHeld, "notice"),
    notice_for_a_list=(HOSTS, b"Slow down, one fetch per half hour.", FeedHeld, "notice"),
    word_for_a_list=(HOSTS, "Запрещено".encode(), FeedHeld, "notice"),
    notice_for_names=(b"Red shirt\nBlue hat\n" * 9, b"Your key has expired", FeedHeld, "notice"),
    message_for_rates=(
        json.dumps(dict.fromkeys(range(60), 1)).encode(),
        b'{"message": "Hm"}',
        FeedHeld,
        "no records where",
    ),
    another_root=(RSS, catalogue(GOOD), FeedHeld, "another root"),
    renamed_list=(json_object(GOOD), json_list({"s3cret": GOOD}), FeedHeld, "no records where"),
    lost_columns=(TABLE, table([{"id": n, "s3cret": 1} for n in range(100)]), FeedHeld, "2 of the last version's 3"),
    lost_header=(TABLE, TABLE.partition(b"\n")[2], FeedHeld, "3 of the last version's 3"),
    lost_elements=(RSS, rss([{"id": one["id"]} for one in GOOD]), FeedHeld, "2 of the last version's 3"),
    written_over=(RSS, (short := rss(GOOD[:95])) + RSS[len(short) :], FeedHeld, "data after its end"),
    stray_ampersand=(RSS, RSS.replace(b"no. 7<", b"a & b<"), FeedHeld, "syntax error"),
    text_after_json=(JSON, JSON + b"\n0.25\n", FeedHeld, "data after its end"),
    broken_json_line=(LINES, in_the_middle(LINES, b'{"id": }\n'), FeedHeld, "syntax error"),
    cut_in_a_row=(TABLE, TABLE[: TABLE.index(b"P98") + 3], FeedHeld, "last row"),
    cut_in_a_quoted_cell=(TABLE, TABLE[:-10], FeedHeld, "last row"),
    cut_in_the_last_cell=(TABLE, TABLE[:-3], FeedHeld, "middle of a line"),
    cut_in_a_line=(HOSTS, HOSTS[:-30], FeedHeld, "middle of a line"),
    hole_in_xml=(RSS, with_hole(RSS), FeedHeld, "NUL"),
    hole_in_a_table=(TABLE, with_hole(TABLE), FeedHeld, "NUL"),
    table_twice=(TABLE, TABLE + table(products(100, price="1.00")), FeedHeld, "second copy"),
    list_twice=(HOSTS, HOSTS * 2, FeedHeld, "second copy"),
    json_twice=(JSON, JSON * 2, FeedHeld, "JSON Lines, and the last version was JSON"),
    cut_with_new_prices=(TABLE, table(products(80, price="1.00")), FeedShrank, "80 of the last version's 100 rows"),
    one_item_repeated=(RSS, rss(GOOD[:1] * 100), FeedHeld, "of which only 1 differ"),
)


@pytest.mark.parametrize(("good", "spoiled", "kind", "words"), SPOILED)
def test_a_spoiled_export_is_stopped_and_the_next_good_one_taken(acme, cache, good, spoiled, kind, words):
    manager = acme(good, spoiled, good + b"\n")
    first, error = errors(manager, 2)
    assert (first, type(error)) == (None, kind)
    assert words in str(error)
    assert "s3cret" not in str(error)
    assert "allow_html" not in str(error)
    assert read(manager, history=0) == good
    hold = cache.list_feeds()[0]["hold"]
    assert (hold and hold["checksum"]) == (None if kind is InvalidContent else md5(spoiled))
    assert read(manager) == good + b"\n"


ERROR_REPORTS = [
    '{"error":{"code":499,"message":"Token required"}}',
    '{"success":false,"data":[]}',
    '{"errors":[{"message":"Bad query"}],"data":null}',
    '{"statusCode":429,"message":"Wait"}',
    '{"response":{"status":"FAILED"}}',
    '[{"errorCode":"INVALID_SESSION_ID","message":"Expired"}]',
    '<ows:ExceptionReport xmlns:ows="urn:ows"><ows:Exception exceptionCode="X"/></ows:ExceptionReport>',
    '<s:Envelope xmlns:s="urn:s"><s:Body><s:Fault><faultstring>Bad</faultstring></s:Fault></s:Body></s:Envelope>',
    '<rsp stat="fail"><err code="100" msg="Invalid key"/></rsp>',
    "<error>No</error>",
    "ERROR: no such export\n",
    "503 Service Unavailable",
]
NO_ERROR_REPORTS = [
    '{"error": null, "items": [{"id": 1}]}',
    '{"error": false, "errors": [], "success": true}',
    '{"error": {"code": 0, "message": "Done"}}',
    '{"errors": 3, "requests": 100}',
    '{"error": "one shop is late", "products": [{"id": 1}]}',
    '[{"id": 1, "status": "failed"}]',
    '{"status": "failed"}\n{"status": "failed"}\n',
    "<shop><error/><item><id>1</id></item></shop>",
    "<errors/>",
    "error,count\ntimeout,3\n",
    "error.example\n",
    "[Adblock Plus]\n||ads.example^\n",
    "[1] Introduction\n[2",
    "[0, 1) small\n",
]


def test_a_document_that_calls_itself_an_error_is_refused_also_at_first(acme):
    manager = acme(*(text.encode() for text in ERROR_REPORTS))
    for text in ERROR_REPORTS:
        assert "error message from the supplier" in str(manager.submit("acme").exception()), text


def test_a_feed_may_mention_errors(new_manager, server):
    manager = new_manager()
    for number, text in enumerate(NO_ERROR_REPORTS):
        assert read(manager, number, uri=server.script("/feed", text.encode())) == text.encode()


def test_a_run_of_errors_never_prunes_the_good_version(acme):
    bad = [b'{"error": "request %d"}' % n for n in range(3)] + [b"Busy, request %d" % n for n in range(3)]
    manager = acme(TABLE, *bad, history=1)
    assert [bool(error) for error in errors(manager, 7)] == [False] + [True] * 6
    assert (read(manager, history=0), read(manager, history="held")) == (TABLE, bad[-1])


@each_format
def test_a_fifth_of_the_records_may_not_go_wherever_they_stood(acme, write):
    thinned = [one for number, one in enumerate(GOOD) if number % 5]
    manager = acme(write(GOOD), write(GOOD[:80]), write(GOOD[20:]), write(thinned), write(GOOD[:81]))
    assert [type(error) for error in errors(manager, 5)] == [type(None), *[FeedShrank] * 3, type(None)]


@each_format
def test_a_small_feed_may_lose_up_to_19_records(acme, write):
    found = errors(acme(*(write(GOOD[:count]) for count in (39, 19, 20, 2))), 4)
    assert [type(error) for error in found] == [type(None), FeedShrank, type(None), type(None)]


@each_format
def test_a_delta_feed_may_swing(acme, write):
    changed = products(100, price="1.00")[5::9]
    versions = [GOOD, changed, products(300, 100), products(1, 400), products(19), products(2)]
    assert errors(acme(*map(write, versions), delta=True), 6) == [None] * 6


RUSSIAN = [{"код": str(n), "цена": "1", "имя": "Сыр"} for n in range(30)]
RAGGED = b"id,name,price\n" + b"".join(b"%d,a\n%d,b,1\n" % (n, n + 100) for n in range(30))
QUOTED_WARNING = [*GOOD, {"id": "B1", "name": WARNING.decode(), "price": "1"}]
LOG = b"".join(b"[31-Jan-2026 10:00:%02d UTC] PHP Warning:  Oh in /a.php on line 3\n" % n for n in range(9))
HONEST = {
    "separators": [table(GOOD, delimiter=separator) for separator in ",;\t|: ,"],
    "quoting": [TABLE, table(GOOD, quoting=csv.QUOTE_ALL), table(GOOD, quotechar="'", quoting=csv.QUOTE_ALL), TABLE],
    "line ends": [TABLE, table(GOOD, lineterminator="\r"), table(GOOD, lineterminator="\r\n"), TABLE.rstrip()],
    "a page break at the end": [TABLE, TABLE + b"\f", TABLE + b"\v\n"],
    "encodings": [table(RUSSIAN, encoding=name) for name in ("cp1251", "utf-8", "utf-16", "utf-8-sig")],
    "titles": [table(GOOD, title=title) for title in ("Prices\n\n", "", "sep=,\n", "Date,2026-01-31\nBy,Ann\n", "")],
    "footers": [version for line in FOOTERS for version in (TABLE, TABLE + line + b"\n")],
    "an empty second column": [b"A1;5\nA2;\n", b"A1;\nA2;\n"],
    "products with lists": [
        json_object([one | {"items": GOOD[:4]} for one in some]) for some in (GOOD, products(99, 9))
    ],
    "a list of what is sold": [json_list({"listings": GOOD[:60], "sold": sold}) for sold in (GOOD[60:], [])],
    "fewer orders of one thing": [in_groups(*[GOOD[:1]] * count).replace(b"group", b"order") for count in (19, 9)],
    "a list with separators": [
        b"[Adblock Plus]\n" + b"||ads7.example^\n" * 50 + end for end in (b"", b"a.example##b\n")
    ],
    "records that change lists": [in_lists(*HALVES), in_lists(GOOD[:50], GOOD[50:60], GOOD[60:97]), in_lists(*HALVES)],
    "fewer repetitions": [rss(GOOD[:1] * 50), rss(GOOD[:1] * 30)],
    "column order and case": [TABLE, table(GOOD, ["price", "name", "id"]), b"ID ,Name,PRICE" + TABLE[13:]],
    "a few fields": [
        TABLE,
        table([{"id": one["id"], "title": one["name"], "price": "9", "stock": "2"} for one in GOOD]),
    ],
    "no header": [TABLE.partition(b"\n")[2], table(GOOD[::-1]).partition(b"\n")[2]],
    "one column becomes two": [b"sku\n" + HOSTS, b"sku,price\n" + HOSTS.replace(b"\n", b",1\n")],
    "lines that begin alike": [HOSTS[:50], b"https://shop.example/products/1\nhttps://shop.example/products/2\n"],
    "json lines that begin alike": [json_lines([{"text": "a" * 2000, "id": n} for n in ids]) for ids in ("1", "23")],
    "ragged rows": [RAGGED, RAGGED + b"7,short\n"],
    "stray quotes": [b'id,size\n1,"\n2,a\n3,b\n4,c\n5,d\n', b'id,size\n1,"\n2,a\n3,b\n4,c\n5,d\n6,5"\n'],
    "xml encodings": [rss(GOOD, encoding) for encoding in ("utf-8", "utf-16", "iso-8859-1")],
    "xml prefixes": [rss(GOOD).replace(b"id>", b"%b:id>" % prefix) for prefix in (b"g", b"ns0")],
    "xml that never parses": [rss(products(count)).replace(b"no.", b"& ;") for count in (50, 51)],
    "offers come later": [catalogue([]), catalogue(GOOD[:1]), catalogue(GOOD, categories=0)],
    "json saved otherwise": [json_list(GOOD, "cp1252", None), JSON, json_list(GOOD, "utf-16")],
    "json that never parses": [JSON.replace(b'"9.99"', b"NaN"), JSON.replace(b'"9.99"', b"NaN") + b"\n"],
    "one json line": [json_lines(GOOD[:1]), json_lines(GOOD[:5]), json_lines(GOOD[5:6]), LINES],
    "warning in a cell": [TABLE, table(QUOTED_WARNING)],
    "warning in a string": [JSON, json_list(QUOTED_WARNING)],
    "warning in cdata": [RSS, RSS.replace(b"no. 7<", b"<![CDATA[%b]]><" % (WARNING + HTML_WARNING))],
    "log": [LOG, LOG + WARNING.lstrip()],
    "binary": [BINARY, BINARY[:1999], TABLE],
}


@pytest.mark.parametrize("versions", HONEST.values(), ids=HONEST)
def test_an_honest_change_is_published(acme, versions):
    assert errors(acme(*versions), len(versions)) == [None] * len(versions)


POOR = cases(
    notice=(b"Slow down, one fetch per half hour.", TABLE),
    notice_before_another_encoding=(b"Export is being generated", b"id;name\n1;K\xe4se\n2;Brot\n"),
    code=(b"E-4711", RSS),
    message=(b'{"message": "Not yet"}', json_object(GOOD[:1])),
    unusual_message=(b'{"hinweis": "Bald"}', TABLE),
    message_as_a_table=(b"status,message\nwait,Not yet\n", JSON),
    doubled_table=(TABLE * 2, TABLE),
    doubled_list=(HOSTS * 2, HOSTS),
    doubled_json=(JSON * 2, JSON),
    warnings=(HOSTS.replace(b"\n", b"\n" + WARNING), HOSTS),
    hole=(with_hole(catalogue(GOOD), 900), catalogue(GOOD)),
    text_after_json=(b"[1, 2]\nDone\n", b"[1, 2]"),
)


@pytest.mark.parametrize(("poor", "better"), POOR)
def test_a_poor_version_does_not_lock_out_a_better_one(acme, poor, better):
    read(acme(poor, strict=False))
    assert read(acme(better)) == better


def test_allow_empty_covers_groups_without_records(acme):
    assert errors(acme(in_groups(*HALVES), in_groups([], []), allow_empty=True), 2) == [None, None]


def test_a_warning_is_held_at_first_and_is_a_quirk_once_accepted(acme):
    manager = acme(WARNING + RSS, WARNING + rss(products(101)), WARNING + rss([]))
    assert type(manager.submit("acme").exception()) is FeedHeld
    manager.accept("acme")
    assert [type(error) for error in errors(manager, 2)] == [type(None), FeedEmpty]


def test_the_last_version_with_records_counts_even_when_it_is_pruned(acme):
    manager = acme(RSS, rss([]), b"", b"No access", rss(GOOD[:50]), rss(GOOD[10:]), allow_empty=True, history=1)
    assert [type(error) for error in errors(manager, 6)] == [type(None)] * 3 + [FeedHeld, FeedShrank, type(None)]


def test_without_strict_only_the_other_checks_remain(acme):
    bodies = [TABLE, JSON[:99], b'{"error": 1}', WARNING, b"[]", TABLE, b"id,name,price", b"<html>", RSS[:-9]]
    found = [type(error) for error in errors(acme(*bodies, strict=False), len(bodies))]
    assert found == [type(None)] * 6 + [FeedEmpty, InvalidContent, InvalidContent]


def test_max_shrink_replaces_the_rule_on_lost_records(acme):
    manager = acme(TABLE, table(GOOD[:60]), table(products(9, 500)), max_shrink=0.5)
    assert [type(error) for error in errors(manager, 3)] == [type(None), type(None), FeedShrank]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("write", [table, rss, json_object, json_lines])
def test_a_download_that_lacks_a_required_field_is_held_also_at_first(acme, write, strict):
    manager = acme(write([{"id": "1", "name": "a"}]), write(GOOD), require=["id", "price"], strict=strict)
    with pytest.raises(FeedHeld, match="lack 'price'; see `require`"):
        read(manager)
    assert read(manager) == write(GOOD)


def test_a_held_download_is_read_and_accepted_by_its_checksum(acme, server, cache):
    cut = table(GOOD[:30])
    manager = acme(TABLE, static(cut), static(cut), status(404), static(cut))
    assert [type(error) for error in errors(manager, 4)] == [type(None), FeedShrank, FeedShrank, feedkit.FeedNotFound]
    assert server.requests[2].headers["If-None-Match"] == '"one"'
    hold = cache.list_feeds()[0]["hold"]
    assert (hold["checksum"], hold["size"], read(manager, history="held")) == (md5(cut), len(cut), cut)
    assert "30 of the last version's 100 rows" in hold["reason"]
    with pytest.raises(feedkit.VersionNotFound):
        manager.accept("acme", md5(TABLE))
    assert manager.accept("acme", md5(cut))["version"] == "v2"
    assert (read(manager), cache.list_feeds()[0]["hold"]) == (cut, None)


@pytest.mark.parametrize("answer", [b"id,name,price\n", b"Invalid API key", static(RSS)], ids=range(3))
def test_a_download_from_another_location_is_compared_too(acme, server, new_manager, answer):
    read(acme(TABLE))
    manager = new_manager({"acme": server.script("/other", answer)})
    assert isinstance(manager.submit("acme").exception(), FeedHeld | FeedEmpty)
    assert read(manager, history=0) == TABLE


def test_another_records_setting_starts_afresh(acme):
    first, second = (json_list({"products": GOOD, "stores": [{"city": "Ulm", "open": n}] * 2}) for n in (8, 9))
    read(acme(first))
    assert read(acme(second, records="stores")) == second


@pytest.mark.parametrize("change", [{"member": "b.xml"}, {"unpack": False}])
def test_another_member_or_unpack_starts_afresh(acme, change):
    archive = zipped({"a.csv": TABLE, "b.xml": RSS})
    read(acme(archive, member="a.csv"))
    assert read(acme(archive, **change)) == (RSS if "member" in change else archive)


def test_an_older_file_that_matches_the_pattern_is_held(new_manager, tmp_path):
    def export(day):
        (path := tmp_path / f"prices-{day}.csv").write_bytes(body := table(products(30, price=str(day))))
        os.utime(path, (1e9 + day * 86400,) * 2)
        return body

    manager = new_manager({"acme": {"location": f"file://{tmp_path}/prices-*.csv", "cooldown": 0}})
    export(1)
    assert export(2) == read(manager)
    (tmp_path / "prices-2.csv").unlink()
    with pytest.raises(FeedHeld, match="older"):
        read(manager)
    assert export(3) == read(manager)


# These pass the size from which a feed is scanned while it arrives, and only its ends are read closely.
MANY = [{**one, "name": one["name"] + ' with a "long",\ntext' * 20} for one in products(3000)]


@pytest.mark.parametrize("write", [table, catalogue, json_object, json_lines], ids=lambda write: write.__name__)
def test_a_large_feed_is_judged_alike(acme, write):
    good = write(MANY)
    record_start = good.rindex(b"\n", 0, good.index(b"P2500")) + 1
    spoils = [with_hole(good), good[:record_start] + WARNING + good[record_start:], good[:-200], write(MANY[:2000])]
    manager = acme(gzip.compress(good, 1), *spoils, write([]) if write is not table else b"id,name,price", good + b"\n")
    found = errors(manager, 7)
    assert (found[0], found[-1]) == (None, None)
    for error, words in zip(
        found[1:-1], ["NUL", "PHP", "cut off", "2,000 of the last version's 3,000", ""], strict=True
    ):
        assert words in str(error)
    assert type(found[-2]) is FeedEmpty


def test_records_behind_a_long_list_of_categories_are_found(acme):
    manager = acme(catalogue(MANY[:1000], 9000), catalogue([], 9000), catalogue(MANY[:1000], 10), require=["price"])
    assert [type(error) for error in errors(manager, 3)] == [type(None), FeedEmpty, type(None)]


def test_a_required_field_may_first_come_late(acme):
    body = json_lines([*MANY[:1000], {"id": "X", "stock": 1}])
    assert read(acme(body, require=["stock"])) == body


def test_a_feed_with_more_records_than_are_remembered_is_sampled(acme):
    lines = [b"10.%d\n" % n for n in range(60_000)]
    manager = acme(b"".join(lines), b"".join(lines[1::3]))
    assert "20,000 of the last version's 60,000 lines" in str(errors(manager, 2)[1])
