"""A full catalogue whose records, keys or values have gone wrong is held, in every format and size."""

import random
import re
import time

import pytest

from feedkit import FeedEmpty, FeedHeld, FeedShrank, InvalidContent
from feedkit.records.profile import ESTIMATE_FROM
from tests.checks.test_holds import errors
from tests.support import cases, read
from tests.support.exports import catalogue, excel, json_lines, json_list, json_object, rss, table, workbook
from tests.support.http import static
from tests.support.packing import zipped


def shop(count, **changes):
    """Each change is a function from a product's number and a field's value to its new value."""
    records = [
        {"id": f"40063813{n:05}", "name": f"Größe {n}", "price": f"{n * 7 % 90 + 10},99 EUR", "time": "08:00"}
        for n in range(count)
    ]
    return [one | {name: change(n, one.get(name)) for name, change in changes.items()} for n, one in enumerate(records)]


def renamed(records, old, new):
    return [{new if name == old else name: value for name, value in record.items()} for record in records]


def always(value):
    return lambda *_: value


GOOD = shop(200)
each_format = pytest.mark.parametrize(
    "write", [table, catalogue, json_object, json_lines, excel], ids=lambda one: one.__name__
)

FAULTS = cases(
    zero=(shop(200, price=always("0,00 EUR")), "price", "`price` is 0 in 200 of 200 records, and was in none"),
    a_quarter_zero=(shop(200, price=lambda n, old: old if n < 150 else "0"), "price", "is 0 in 50 of 200"),
    cents=(shop(200, price=lambda _, old: old.replace(",", "")), "price", "the median of `price` is 100 times the"),
    a_tenth=(shop(200, price=lambda _, old: f"{old[0]}.{old[1]}"), "price", "the median of `price` is 1/10 of the"),
    emptied=(shop(200, price=always("")), "price", "`price` is empty in 200 of 200"),
    half_emptied=(shop(200, name=lambda n, old: old if n % 2 else " "), "name", "`name` is empty in 100 of 200"),
    dropped=([{"id": one["id"], "name": one["name"], "time": "08:00"} for one in GOOD], "price", "`price` is missing"),
    emptied_beside_a_new_field=(shop(200, price=always(""), stock=lambda n, _: str(n)), "price", "`price` is empty"),
    dropped_beside_a_new_field=(
        renamed(shop(200, name=lambda n, _: f"manufacturer-part-{n}"), "name", "mpn"),
        "name",
        "is missing",
    ),
    renamed_and_zero=(renamed(shop(200, price=always("0")), "price", "cost"), "price", "`price` is 0"),
    text=(shop(200, price=lambda n, _: f"Array #{n}"), "price", "`price` is text instead of a number in 200 of 200"),
    collapsed=(shop(200, name=always("undefined")), "name", "`name` has 1 different value, and had 200"),
    double_encoded=(
        shop(200, name=lambda _, old: old.encode().decode("cp1252")),
        "name",
        "double-encoded or garbled in 200",
    ),
    new_ids=(
        shop(200, id=lambda n, old: old if n < 20 else f"N{n}"),
        "id",
        "kept 10% of the last version's values of `id`",
    ),
    ids_through_excel=(shop(200, id=always("4E+12")), "id", "kept 0%"),
    few_left_with_a_new_time=(shop(20, time=always("09:00")), None, "it has 20 of the last version's 200"),
)


@each_format
@pytest.mark.parametrize(("records", "field", "words"), FAULTS)
def test_a_fault_is_held_with_its_evidence_until_it_is_mended(acme, cache, write, records, field, words):
    manager = acme(write(GOOD), write(records), write(records[::-1]), write(GOOD[1:]))
    first, error, again = errors(manager, 3)
    assert (first, isinstance(error, FeedHeld), isinstance(again, FeedHeld)) == (None, True, True)
    assert words in str(error)
    assert cache.list_feeds()[0]["hold"]["field"] == field
    assert errors(manager, 1) == [None]


def test_a_hold_names_each_field_that_has_gone_wrong(acme):
    further = {name: always("x") for name in "abcd"}
    bad = shop(100, price=always("0"), **dict.fromkeys(further, always("")))
    error = errors(acme(table(shop(200, **further)), table(bad)), 2)[1]
    assert type(error) is FeedShrank
    assert error.finding == "it has 100 of the last version's 200 rows; also wrong: `a`, `b`, `c`, `d`, `price`"


@pytest.mark.parametrize(
    ("write", "fault"),
    [(table, b'"x'), (table, b"\xe9"), (catalogue, b"a < b"), (json_list, b"\\q"), (json_lines, b"\\q")],
    ids=range(5),
)
def test_a_hold_gives_the_line_that_cannot_be_read(acme, write, fault):
    good = write(shop(200, time=lambda n, _: "HERE" if n == 150 else "08:00"))
    line = good[: good.index(b"HERE")].count(b"\n") + 1
    assert f" line {line};" in str(errors(acme(good, good.replace(b"HERE", fault)), 2)[1])


HONEST = cases(
    a_sale=(shop(200, price=lambda _, old: f"{int(old[:2]) // 3},99 EUR"),),
    another_notation=(shop(200, price=lambda _, old: f"€{old[:2]}.99"),),
    a_few_zeros=(shop(200, price=lambda n, old: old if n < 151 else "0"),),
    renamed_field=(renamed(GOOD, "price", "cost"),),
    renamed_with_other_values=(renamed(shop(200, name=lambda n, _: f"Weite {n}"), "name", "title"),),
    renamed_id=(renamed(GOOD, "id", "ean"),),
    moved_to_a_new_field=(shop(200, title=lambda n, _: f"Größe {n}", name=always("")),),
    many_new_ids=(shop(200, id=lambda n, old: old if n < 21 else f"N{n}"),),
    twice_as_many=(shop(400),),
)


@each_format
@pytest.mark.parametrize(("records",), HONEST)  # noqa: PT006
def test_an_honest_change_of_values_is_published(acme, write, records):
    assert errors(acme(write(GOOD), write(records)), 2) == [None, None]


@pytest.mark.parametrize(("records", "field", "words"), FAULTS[:2] + FAULTS[4:7] + FAULTS[10:])
def test_a_poor_first_version_does_not_lock_out_a_better_one(acme, records, field, words):
    is_another_catalogue = "kept 10%" in words
    assert bool(errors(acme(table(records), table(GOOD)), 2)[1]) == is_another_catalogue


@pytest.mark.parametrize("settings", [{"ignore_fields": ["PRICE"]}, {"delta": True}, {"strict": False}], ids=str)
def test_settings_exempt_values(acme, settings):
    assert errors(acme(table(GOOD), table(shop(200, price=always("0"))), **settings), 2) == [None, None]


def test_the_rules_on_values_begin_at_20_records(acme):
    versions = [
        table(shop(count, price=price))
        for count, price in ((19, always("5")), (19, always("0")), (20, always("5")), (20, always("0")))
    ]
    assert [type(error) for error in errors(acme(*versions), 4)] == [type(None)] * 3 + [FeedHeld]


def test_a_nested_field_is_watched_and_an_ids_median_is_not(acme):
    def export(amount, category):
        return json_list(
            [{"sku": n, "categoryId": category + n, "variants": [{"price": {"amount": amount + n}}]} for n in range(50)]
        )

    _, other_category, in_cents = errors(acme(export(100, 1), export(100, 9000), export(10_000, 9000)), 3)
    assert other_category is None
    assert "the median of `variants.price.amount`" in str(in_cents)


TABLE = table(GOOD)
PLACES = b"id,lat,lng\n" + b"".join(b"A%d,50,8\n" % n for n in range(30))
JAPANESE = table([{"品番": f"A{n}", "名前": "ソファー, 表示", "価格": "100"} for n in range(50)], encoding="shift_jis")
GTFS = {"stops.txt": TABLE, "stop_times.txt": TABLE * 2, "shapes.txt": b"", "trips_20260101.txt": TABLE}
SEVEN_ZIP = b"7z\xbc\xaf\x27\x1c" + random.Random(0).randbytes(30_000)


def with_nan(body):
    return body.replace(b'"08:00"', b"NaN", 1)


def with_tab(body):
    return body.replace(b"08:00", b"08\t00", 1)


def with_bad_byte(body):
    return body.replace(b"08:00", b"08\xe9", 1)


def with_open_tag(body):
    return body.replace(b"08:00", b"<br>").replace(b"Shop", b"<br>")


def goods(count):
    return json_list(
        {"categories": [{"id": n, "name": "Hats", "parent": 1} for n in range(400)], "goods": GOOD[:count]}
    )


SPOILED = cases(
    shifted_cells=(PLACES, PLACES.replace(b",50", b",yes,50"), {}, FeedHeld, "differs from the header's in 100%"),
    one_bad_byte=(TABLE, TABLE + b"1,Caf\xe9,2,3\n", {}, FeedHeld, "no longer decodes"),
    one_bad_byte_and_an_encoding=(
        TABLE,
        TABLE + b"1,Caf\xe9,2,3\n",
        {"encoding": "cp1252"},
        FeedHeld,
        "double-encoded",
    ),
    stray_quote=(
        TABLE,
        TABLE.replace(b"08:00\n4006381300150,", b'"08:00\n4006381300150,'),
        {},
        FeedHeld,
        "stray quote",
    ),
    stray_quote_among_few_quoted_cells=(
        body := table(shop(200, price=lambda n, old: old if n % 50 == 40 else old.replace(",", "."))),
        body.replace(b"Gr", b'"Gr', 1),
        {},
        FeedHeld,
        "stray quote",
    ),
    renamed_key=(TABLE, table(renamed(GOOD, "id", "ean")), {"key": "id"}, FeedHeld, "`id`"),
    required_and_empty=(b"id,price\n1,2\n", b"id,price\n1,\n2, \n", {"require": ["Price"]}, FeedHeld, "`require`"),
    offers_after_categories=(catalogue(GOOD, 9000), catalogue(GOOD[:80], 9000), {}, FeedShrank, "80 of the last"),
    no_goods=(goods(100), goods(0), {}, FeedEmpty, "no records"),
    only_a_header=(excel(GOOD), workbook({"Prices": [list(GOOD[0])]}), {}, FeedEmpty, "no records"),
    emptied_file=(
        zipped(GTFS),
        zipped(GTFS | {"stop_times.txt": b""}),
        {"unpack": False},
        FeedHeld,
        "'stop_times.txt' is",
    ),
    lost_file=(
        zipped(GTFS),
        zipped({"stop_times.txt": TABLE * 3, "trips_20260102.txt": TABLE}),
        {"unpack": False},
        FeedHeld,
        "'stops.txt' is empty or gone;",
    ),
    cut_binary=(SEVEN_ZIP, SEVEN_ZIP[:9000], {"unpack": False}, FeedShrank, "9,000 of the last version's 30,006 bytes"),
    cut_shift_jis=(JAPANESE, JAPANESE[:-9], {}, FeedHeld, "last row"),
    cut_inside_a_character=(JAPANESE, JAPANESE[:-7], {"encoding": "shift_jis"}, FeedHeld, "decodes"),
    cut_xml_with_a_bad_byte=(
        body := with_bad_byte(rss(GOOD)),
        body[: body.rindex(b"<item>")],
        {},
        InvalidContent,
        "cut off",
    ),
    cut_json_with_a_nan=(
        body := with_nan(json_list(GOOD)),
        body[: body.rindex(b"},") + 1],
        {},
        InvalidContent,
        "cut off",
    ),
    a_new_nan=(json_list(GOOD), with_nan(json_list(GOOD)), {}, FeedHeld, "syntax error"),
)


@pytest.mark.parametrize(("good", "spoiled", "settings", "kind", "words"), SPOILED)
def test_a_spoiled_export_is_stopped(acme, good, spoiled, settings, kind, words):
    first, error = errors(acme(good, spoiled, **settings), 2)
    assert (first, type(error)) == (None, kind)
    assert words in str(error)


def with_trailing_comma(body):
    return body.replace(b"}\n]", b"},\n]")


QUIRKS = [(json_list, with_nan), (json_list, with_tab), (json_list, with_trailing_comma), (rss, with_open_tag)]


@pytest.mark.parametrize(("write", "quirk"), [*QUIRKS, *((write, with_bad_byte) for write in (table, rss, json_list))])
def test_a_quirk_that_lasts_switches_no_rule_off(acme, write, quirk):
    versions = GOOD, GOOD[:10], GOOD[:150], shop(200, price=always("0")), GOOD[:199]
    found = errors(acme(*(quirk(write(records)) for records in versions)), 5)
    assert [type(error) for error in found] == [type(None), FeedShrank, FeedShrank, FeedHeld, type(None)]


def test_a_required_name_is_read_in_the_feeds_encoding(acme):
    versions = [f"id;Größe\n1;{size}\n".encode("cp1252") for size in "SL"]
    assert errors(acme(*versions, require=["Größe"], encoding="cp1252"), 2) == [None, None]


def test_a_key_in_a_files_name_is_not_repeated(new_manager, server):
    archives = (zipped({"a.csv": TABLE, "Zq8hT2mK9xW4_b.csv": body}) for body in (TABLE, b""))
    manager = new_manager(
        {"acme": {"location": server.script("/Zq8hT2mK9xW4.zip", *archives), "unpack": False, "cooldown": 0}}
    )
    assert "'***_b.csv' is empty" in str(errors(manager, 2)[1])


@pytest.mark.parametrize("body", [b"sku,n\n1,2\n", b"id,n\n1,K\xe4se\n", b'[{"id": [1]}]', b"%PDF-1.7\n"], ids=range(4))
def test_with_a_key_what_cannot_be_imported_is_held_also_at_first(acme, body):
    with pytest.raises(FeedHeld, match="a diff could not read it"):
        read(acme(body, key="id"))


def test_a_corrected_key_lifts_a_hold_although_the_server_has_nothing_new(acme, clock):
    assert type(errors(acme(static(TABLE), key="sku"), 1)[0]) is FeedHeld
    clock(3600)
    assert read(acme(key="id")) == TABLE


def test_validate_may_hold_a_download_and_does_not_hold_it_again_once_accepted(acme):
    def validate(stream):
        if any(record["name"] == "Test" for record in stream.records()):
            raise FeedHeld(f"{stream.feed_id} has a test product")

    manager = acme(body := b"id,name\n1,Test\n", validate=validate)
    with pytest.raises(FeedHeld, match="acme has a test product"):
        read(manager)
    manager.accept("acme")
    assert read(manager, force_download=True) == body


def test_what_was_rolled_back_is_held_whatever_stands_around_its_records(acme):
    bad = shop(200, time=always("09:00"))
    manager = acme(catalogue(GOOD), catalogue(bad), catalogue(bad[::-1], categories=7), catalogue(bad[1:]))
    assert errors(manager, 2) == [None, None]
    manager.rollback("acme")
    manager.resume("acme")
    repeated, other = errors(manager, 2)
    assert ("rolled back" in str(repeated), other) == (True, None)


@pytest.mark.parametrize("write", [table, catalogue, json_object], ids=lambda one: one.__name__)
def test_a_fault_in_the_last_third_of_a_large_feed_counts(acme, write):
    count = ESTIMATE_FROM // 750

    def large(**changes):
        return shop(count, text=always('<p class="a">\n' + "word " * 150), **changes)

    good, moved = large(), large(time=always("09:00"))
    zeros = large(price=lambda n, old: old if n < count * 2 // 3 else "0")
    new_ids = large(id=lambda n, old: old if n < count // 20 else f"N{n}")
    versions = good, zeros, new_ids, good[: count * 3 // 4], good * 2, good[9:], moved[::-1]
    found = errors(acme(*map(write, versions)), len(versions))
    assert (found[0], *found[-2:]) == (None, None, None)
    evidence = "`price` is 0 in about", "kept", f"{count * 3 // 4:,} of the last version's {count:,}", "second copy"
    assert [words in str(error) for words, error in zip(evidence, found[1:], strict=False)] == [True] * 4


def test_a_large_table_is_held_for_a_second_header_or_some_stray_quotes(acme):
    good = table(shop(ESTIMATE_FROM // 750, text=always("word " * 150)), encoding="utf-8-sig")
    header, middle = good[3 : good.index(b"\n") + 1], good.index(b"\n", len(good) // 2) + 1
    two_parts, with_quotes = good[:middle] + header + good[middle:], re.sub(rb"(00,Gr.*08:00,)", rb'\1"', good)
    _, second_header, stray_quotes = errors(acme(good, two_parts, with_quotes), 3)
    assert "its header comes again" in str(second_header)
    assert "stray quote" in str(stray_quotes)


def with_variant_rows(variants):
    """A further variant's row has a fifth of the values that its product's row has."""
    rows = []
    for one in shop(100):
        rows.append(one | {"size": "0"} | {f"detail {n}": "x" for n in range(20)})
        rows += [dict.fromkeys(rows[0], "") | one | {"size": str(n)} for n in range(1, variants)]
    return table(rows)


def shopify(count, images=2, **changes):
    """Each product has a row with all its values, and further rows with only an image."""
    rows = []
    for one in shop(count, **changes):
        handle = {"Handle": f"h-{one['id']}", "Image": f"{one['id']}.jpg"}
        rows.append(handle | one | dict.fromkeys(["Vendor", "Type", "Tags", "Status"], "x"))
        rows += [dict.fromkeys(rows[0], "") | handle | {"Image": f"{one['id']}-{n}.jpg"} for n in range(images)]
    return table(rows)


def priced(template, factor=1, field="price"):
    return table(shop(200, **{field: lambda n, _: template.format((n % 90 + 10.99) * factor)}))


def with_variants(*factors):
    variants = [[{"price": (n + 1) * factor} for factor in factors] for n in range(200)]
    return json_list([{"id": n, "variants": some} for n, some in enumerate(variants)])


def with_text(text):
    return table(shop(200, name=lambda n, _: f"{text} {n}"))


def sold_out(count):
    return table(shop(200, availability=lambda n, _: "out of stock" if n < count else "in stock"))


def in_parts(**rows):
    return zipped({f"{name}.csv": table(shop(count)) if count else b"" for name, count in rows.items()})


def two_kinds(cheap):
    return table(shop(200, price=lambda n, _: str(10 + n % 3 if n < cheap else 600 + n)))


BAD_BYTE = b"1,caf\xe9,1,08:00\n"
EANS = shop(200, ean=lambda n, _: str(4006381333931 + n * 10**8))


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    cases(
        shopify_without_prices=(shopify(200), shopify(200, price=always("")), "`price` is empty"),
        shopify_zero=(shopify(200), shopify(200, price=lambda n, old: old if n % 3 else "0"), "`price` is 0"),
        shopify_new_ids=(shopify(200), shopify(200, id=lambda n, _: f"N{n}"), "kept 0%"),
        variant_rows_gone=(with_variant_rows(3), with_variant_rows(1), "100 of the last version's 300"),
        all_sold_out=(sold_out(30), sold_out(200), "`availability` has no product in stock"),
        reais=(priced("R$ {:.2f}"), priced("R$ {:.2f}", 100), "100 times"),
        crowns=(priced("kr {:.0f},-"), priced("kr {:.0f},-", 100), "100 times"),
        rupiah=(priced("Rp{:.0f}"), priced("Rp{:.0f}", 100), "100 times"),
        a_stock_for_the_price=(priced("{:.2f}"), priced("{:.0f}").replace(b"price", b"qty"), "`price` is missing"),
        prices_in_another_column=(
            table(shop(200, sale=always(""))),
            table([one | {"price": "", "sale": one["price"]} for one in GOOD]),
            "`price` is empty",
        ),
        shop_eans_collapse=(
            table(shop(200, ean=lambda n, _: str(2000000000015 + n * 10))),
            table(shop(200, ean=always("2000000000015"))),
            "`ean` has 1 different value",
        ),
        with_words=(priced("ab {:.2f} € inkl. MwSt."), priced("ab {:.2f} € inkl. MwSt.", 100), "100 times"),
        ends_in_id=(priced("{:.2f}", 1, "paid"), priced("{:.2f}", 100, "paid"), "`paid` is 100 times"),
        a_weight_for_the_price=(
            priced("{:.2f}"),
            priced("{:.2f}", 0.01).replace(b"price", b"kg"),
            "`price` is missing",
        ),
        later_variants=(with_variants(1, 1, 1), with_variants(1, 0, 0), "`variants.price` is 0"),
        czech=(with_text("Tričko černé"), with_text("Tričko černé".encode().decode("cp1250")), "double-encoded"),
        beside_a_bad_byte=(with_text("Größe") + BAD_BYTE, with_text("GrÃ¶ÃŸe") + BAD_BYTE, "double-encoded"),
        eans_through_excel=(
            table(EANS),
            table([one | {"ean": f"{int(one['ean']):.5E}"} for one in EANS]),
            "`ean` is rounded",
        ),
        empty_items=(json_list(GOOD), json_list(GOOD[:120] + [{}] * 80), "120 of the last version's 200"),
        repeated_rows=(table(GOOD), table(GOOD[:120] + GOOD[:80]), "120 of the last version's 200"),
        key_column_gone=(table(GOOD), table([dict(list(one.items())[1:]) for one in GOOD]), "`id`, which identified"),
        one_of_numbered_files=(in_parts(p1=30, p2=30, p3=30), in_parts(p1=30, p3=30), "'p2.csv' is empty or gone"),
        a_note_for_a_file=(in_parts(p1=30, p2=30), in_parts(p1=30, p2=0, error=1), "'p2.csv' is empty or gone"),
    ),
)
def test_a_fault_is_held_however_the_shop_writes_its_values(acme, good, bad, words):
    first, second = errors(acme(good, bad, unpack=False), 2)
    assert (first, isinstance(second, FeedHeld)) == (None, True)
    assert words in str(second)


@pytest.mark.parametrize(
    ("before", "after"),
    cases(
        most_sell_out=(sold_out(30), sold_out(190)),
        all_are_restocked=(sold_out(190), sold_out(0)),
        delivery_times=tuple(table(shop(200, time=always(text))) for text in ("in 2 days", "tomorrow")),
        image_rows_come=(shopify(200, images=0), shopify(200)),
        image_rows_go=(shopify(200), shopify(200, images=0)),
        the_month_turns=tuple(table(shop(200, time=always(day))) for day in ("31.01.2027", "01.02.2027")),
        two_products_change_their_price_class=(two_kinds(101), two_kinds(99)),
        params_swap_places=tuple(
            json_list([{"id": n, "param": [n + 1, "red"][::step]} for n in range(200)]) for step in (1, -1)
        ),
        a_file_named_by_the_month=(in_parts(Jan=30), in_parts(Feb=31)),
        shifted_cells_are_mended=(table(GOOD).replace(b"\n4", b"\nx,4"), table(GOOD)),
    ),
)
def test_a_change_that_only_looks_like_a_fault_is_published(acme, before, after):
    assert errors(acme(before, after, unpack=False), 2) == [None, None]


@pytest.mark.parametrize(
    "notation",
    ["%Y-%m-%dT%H:%M", "%Y/%m/%d", "%Y%m%d%H%M%S", "%d-%m-%Y", "%d.%m.%y", "%a, %d %b %Y", "%B %d, %Y", "%s", "%s000"],
)
def test_all_dates_may_be_updated_at_once(acme, notation):
    def dated(day):
        return table(shop(200, time=lambda n, _: time.strftime(notation, time.localtime(1.79e9 + day(n) * 86400))))

    assert errors(acme(dated(lambda n: n), dated(lambda _: 200)), 2) == [None, None]
