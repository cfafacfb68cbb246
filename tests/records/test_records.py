"""`stream.records()`, on files as shops really write them, and the settings that say how to read them."""

import datetime
import json
import tracemalloc
import zipfile
from io import BytesIO

import pytest
import xlsxwriter

from feedkit import ConfigError, FeedCache, InvalidContent
from tests.support import cases, read
from tests.support.exports import excel, json_list, products, table, workbook

XML = '<?xml version="1.0"?>\n'
A, B = {"id": "1", "name": "a", "price": "2"}, {"id": "2", "name": "b", "price": "3"}


@pytest.fixture
def records_of(publish, cache):
    def read(body, **settings):
        with cache.open(publish(body, **settings)) as stream:
            return list(stream.records())

    return read


def in_groups(template):
    items = (f'<{{0}} id="{one["id"]}"><name>{one["name"]}</name></{{0}}>' for one in (A, B, A | {"id": "3"}))
    first, second, third = items
    return XML + template.format(first + second, third).replace("{0}", "prod" if "datafeed" in template else "o")


IN_GROUPS = [{"@id": "1", "name": "a"}, {"@id": "2", "name": "b"}, {"@id": "3", "name": "a"}]
AWIN = in_groups(
    '<cafProductFeed><datafeed id="7" merchantName="x">{}</datafeed><datafeed id="8">{}</datafeed></cafProductFeed>'
)
CENEO = in_groups('<offers version="1"><group name="books">{}</group><group name="other">{}</group></offers>')

WITH_IMAGES = XML + "<r>{}</r>".format('<good id="1" price="5"><img id="a" url="u"/><img id="b" url="u"/></good>' * 2)
WITH_OFFERS = [{"id": "1", "price": "5", "offers": [{"id": "7", "seller": "x"}]}] * 2
FEW_FILLED = json.dumps({"categories": [{"id": n, "products": [A, B] if n == 5 else []} for n in range(40)]})
ITEMS = "".join("<item>{}</item>".format("".join(f"<{k}>{v}</{k}>" for k, v in one.items())) for one in (A, B))
LONG = A | {"name": "x" * 300_000}

REAL_FILES = cases(
    products_with_images_are_no_groups=(
        WITH_IMAGES,
        {"key": "id"},
        [{"@id": "1", "@price": "5", "img": [{"@id": "a", "@url": "u"}, {"@id": "b", "@url": "u"}]}] * 2,
    ),
    products_with_offers_are_no_groups=(json.dumps(WITH_OFFERS), {"key": "id"}, WITH_OFFERS),
    products_in_one_category_of_many=(FEW_FILLED, {}, [A, B]),
    named_products_in_one_category_of_many=(FEW_FILLED, {"records": "products"}, [A, B]),
    named_list_and_a_deleted_one=(json.dumps({"deleted": {"p": [B]}, "shop": {"p": [A]}}), {"records": "p"}, [A]),
    named_list_and_a_deeper_one=(json.dumps({"p": [A], "meta": {"p": [B]}}), {"records": "p"}, [A]),
    named_list_in_two_places=(json.dumps({"men": {"p": [A]}, "women": {"p": [B]}}), {"records": "p"}, [A, B]),
    named_with_the_root=(f"<rss><channel>{ITEMS}</channel></rss>", {"records": "rss/channel/item"}, [A, B]),
    the_root_is_named=(f"<items>{ITEMS}</items>", {"records": "items"}, [A, B]),
    named_container_with_a_count=(f"<r><items><count>2</count>{ITEMS}</items></r>", {"records": "items"}, [A, B]),
    named_list_in_json_lines=(f"{json.dumps({'p': [A]})}\n{json.dumps({'p': [B]})}\n", {"records": "p"}, [A, B]),
    long_first_json_line=(f"{json.dumps(LONG)}\n{json.dumps(B)}", {}, [LONG, B]),
    footer_as_excel_saves_it=("id,name,price\n1,a,2\nTotal: 1 products,,\n", {}, [A]),
    last_row_with_a_hash=('id,name,price\n1,a,2\n"# 2",,\n', {}, [A, {"id": "# 2", "name": "", "price": ""}]),
    notes_beside_one_row=(
        "Artikel,Preis,,,\nHut,1,,,\nSchal,2,neu,rot,lang\nHemd,3,,,\n",
        {},
        [
            {"Artikel": "Hut", "Preis": "1"},
            {"Artikel": "Schal", "Preis": "2", "#3": "neu", "#4": "rot", "#5": "lang"},
            {"Artikel": "Hemd", "Preis": "3"},
        ],
    ),
    draft_beers=(json.dumps({"bottled": [A], "draft_beers": [B]}), {}, [A, B]),
    soldes=(json.dumps({"robes": [A], "soldes": [B]}), {}, [A, B]),
    sold=(json.dumps({"robes": [A], "soldItems": [B]}), {}, [A]),
    names_with_colons=(json.dumps({"deleted:items": [A], "shop:items": [B]}), {}, [B]),
    awin=(AWIN, {}, IN_GROUPS),
    awin_by_key=(AWIN, {"key": "id"}, IN_GROUPS),
    ceneo=(CENEO, {}, IN_GROUPS),
    ceneo_by_key=(CENEO, {"key": "id"}, IN_GROUPS),
    orders_are_no_groups=(
        json.dumps([{"id": 1, "items": [A, B]}] * 2),
        {"key": "id"},
        [{"id": 1, "items": [A, B]}] * 2,
    ),
    rows_in_quotes=(
        'sku,name,price\n"1,a,2"\n"2,b,3"\n"3,c,4"\n',
        {},
        [{"sku": row, "name": "", "price": ""} for row in ("1,a,2", "2,b,3", "3,c,4")],
    ),
    title_with_a_comma=(
        "Price list, autumn\nArtikel;Preis\nHut;1,50\nKappe;2,50\nSchal;3,50\n",
        {},
        [{"Artikel": name, "Preis": f"{n},50"} for n, name in enumerate(["Hut", "Kappe", "Schal"], 1)],
    ),
    title_and_header_with_commas=(
        "Price list, autumn\nsku;Price, EUR\nA;1,50\nB;2,50\n",
        {},
        [{"sku": "A", "Price, EUR": "1,50"}, {"sku": "B", "Price, EUR": "2,50"}],
    ),
    tags=(
        "sku;tags\nA;sale,name,red\nB;new,wool,blue\n",
        {},
        [{"sku": "A", "tags": "sale,name,red"}, {"sku": "B", "tags": "new,wool,blue"}],
    ),
    space_after_a_quote=('id,name\nA,"x" \n', {}, [{"id": "A", "name": "x "}]),
    space_after_a_long_cell=('id,name,n\nA,"x\ny" ,1\n', {}, [{"id": "A", "name": "x\ny ", "n": "1"}]),
    line_break_in_a_name=('id,"net\r\nprice"\r\nA,1\r\n', {}, [{"id": "A", "net\nprice": "1"}]),
    banner=("####\n# Blocked\n#\n# id,url\n1,http://a.example\n", {}, [{"id": "1", "url": "http://a.example"}]),
    banner_by_key=("# Blocked\n#nr,host\n1,a.example\n", {"key": "nr"}, [{"nr": "1", "host": "a.example"}]),
    number_sign_in_a_name=("# of items,price\n1,2\n", {}, [{"# of items": "1", "price": "2"}]),
    fputcsv=(
        'id,text,n\nA,"<p class=""d"">12\\" shade</p>",5\nB,"a\\",b",6\nC,"12\\"",7\nD,"C:\\dir\\",8\n',
        {},
        [
            {"id": key, "text": text, "n": n}
            for key, text, n in zip(
                "ABCD", ['<p class="d">12\\" shade</p>', 'a\\",b', '12\\"', "C:\\dir\\"], "5678", strict=True
            )
        ],
    ),
    section_sign=("sep=§\nid§name\n1§Käse\n".encode("cp1252"), {"encoding": "cp1252"}, [{"id": "1", "name": "Käse"}]),
    java_emoji=(XML + "<l><item><n>&#55357;&#56832; &#xD83D;&#xDE00;&#65;</n></item></l>", {}, [{"n": "😀 😀A"}]),
    half_an_emoji=(XML + "<l><item><n>a&#55357;</n></item></l>", {}, [{"n": "a\ufffd"}]),
    atom_03=(
        XML + '<feed version="0.3" xmlns="http://purl.org/atom/ns#"><title>a</title><link href="b"/></feed>',
        {},
        [],
    ),
    raw_tab=('[{"n": "a\tb"}]', {}, [{"n": "a\tb"}]),
    repeats_and_empty_keys_stay=(
        "id,n\n1,a\n,b\n1,c\n",
        {"key": "id"},
        [{"id": i, "n": n} for i, n in zip(["1", "", "1"], "abc", strict=True)],
    ),
    separator=("a,b|c\nd,e|f\ng,h|i\n", {"separator": "|"}, [{"a,b": "d,e", "c": "f"}, {"a,b": "g,h", "c": "i"}]),
    separator_of_one_column=("name\na, b\n", {"separator": ";"}, [{"name": "a, b"}]),
    separator_leaves_json_alone=(json.dumps([A]), {"separator": ";"}, [A]),
    path=(json.dumps({"products": [A], "data": {"stores": [B]}}), {"records": "data/stores"}, [B]),
    end_of_a_path=(json.dumps({"products": [A], "data": {"Stores": [B]}}), {"records": "stores"}, [B]),
    several_paths=(json.dumps({"b": [B], "x": [B], "a": [A]}), {"records": ["a", "b"]}, [B, A]),
    path_in_groups=(json.dumps([{"a": [A]}, {"more": {"a": [B]}}]), {"records": "a"}, [A, B]),
    path_to_ids=(
        json.dumps({"x": [A], "a": {"p": A, "q": B}}),
        {"records": "a"},
        [{"@key": "p"} | A, {"@key": "q"} | B],
    ),
    path_to_an_empty_list=(json.dumps({"x": [A], "a": []}), {"records": "a"}, []),
    path_of_groups=(CENEO, {"records": "o"}, IN_GROUPS),
    path_of_a_container=(
        XML + "<l><item><a>1</a></item><s><g:r><a>2</a></g:r></s></l>",
        {"records": "s"},
        [{"a": "2"}],
    ),
    path_without_items=(XML + "<l><offers/><brands><b a='1' b='2'/><b/></brands></l>", {"records": "offer"}, []),
)


@pytest.mark.parametrize(("body", "settings", "expected"), REAL_FILES)
def test_a_file_gives_its_records(records_of, body, settings, expected):
    assert records_of(body, **settings) == expected


def test_nan_is_a_number_and_no_change(publish, cache):
    feed_id = publish('[{"id": 1, "n": NaN}]', '[{"n": NaN, "id": 1}, {"id": 2, "n": -Infinity}]')
    assert [change["new"] for change in cache.diff(feed_id, key="id")] == [{"id": 2, "n": float("-inf")}]


def test_a_path_that_leads_nowhere_names_the_lists(records_of):
    with pytest.raises(InvalidContent, match="no list 'prodcts'; its lists are 'data/products'"):
        records_of(json.dumps({"data": {"products": [A]}}), records="prodcts")


def test_the_records_before_a_fault_come_first_and_the_error_has_its_line(publish, cache):
    with cache.open(publish(XML + "<l>\n<item><n>1</n></item>\n<item>\n<n>2<br></n></item></l>")) as stream:
        records = stream.records()
        assert next(records) == {"n": "1"}
        with pytest.raises(InvalidContent, match="v1 can't be read as records: line 5: the XML is not") as caught:
            next(records)
    assert caught.value.feed_id == stream.feed_id


def test_a_fault_before_the_list_is_not_taken_for_an_empty_export(records_of):
    with pytest.raises(InvalidContent, match="line 2: the XML is not well-formed"):
        records_of(XML + "<rss><channel><title>a<br></title><item><n>1</n></item></channel></rss>")


def test_empty_lists_with_their_totals_are_no_record(records_of):
    assert records_of(json.dumps({"Incidents": [], "AllAcres": 0, "AllYearIncidents": []}, indent=1)) == []
    assert records_of(json.dumps({"tags": [], "stock": 0, "name": "a"}, indent=1)) == [
        {"tags": [], "stock": 0, "name": "a"}
    ]


@pytest.mark.parametrize("end", ["</rows>", ""])
def test_records_between_other_elements_come_up_to_the_first_fault(publish, cache, end):
    rows = [f"<row><id>{number}</id><name>a</name></row><gap/>\n" for number in range(3000)]
    if end:
        rows[2500] = "<row><id>2500<br></id></row>\n"
    body = XML + "<rows>\n" + "".join(rows[: 3000 if end else 2500]) + (end or "<row><id>2500</id></rows>")
    seen = []
    with cache.open(publish(body, strict=False)) as stream, pytest.raises(InvalidContent, match="line 2503"):
        seen.extend(record["id"] for record in stream.records())
    assert seen == list(map(str, range(2500)))


def test_every_stream_has_records_by_the_stored_settings_and_keeps_its_position(acme, folder):
    body, seen = "a|b,c\n1|2,Käse\n".encode("cp1252"), []
    read(acme(body, separator="|", encoding="cp1252", validate=lambda one: seen.append((one.feed_id, *one.records()))))
    expected = {"a": "1", "b,c": "2,Käse"}
    with acme(body).get_feed("acme") as stream, FeedCache(folder) as cache:  # this manager leaves the settings out
        assert (stream.read(2), list(stream.records()), stream.read()) == (body[:2], [expected], body[2:])
        for update in cache.updates("db"):
            with update.open() as other:
                seen.append((other.feed_id, *other.records()))
    assert seen == [("acme", expected)] * 2


def test_false_removes_a_stored_setting(acme, cache):
    read(acme(b"id,b|c\n1,2|3\n", separator="|"))
    with acme(separator=False).get_feed("acme") as stream:
        assert list(stream.records()) == [{"id": "1", "b|c": "2|3"}]


@pytest.mark.parametrize(
    "settings",
    [{"key": []}, {"key": ["a", ""]}, {"records": 7}, {"separator": ";;"}, {"separator": '"'}, {"max_left_out": 2}],
    ids=str,
)
def test_a_bad_setting_is_refused(acme, settings):
    with pytest.raises(ConfigError, match=f"{next(iter(settings))} .*must be"):
        acme(**settings)


# Workbooks


@pytest.mark.parametrize("options", [{}, {"constant_memory": True}, {"date_1904": True}], ids=str)
def test_a_workbook_is_a_table_of_texts(acme, options):
    cells = {
        "ean": (4006381333931, "4006381333931"),
        "zip": ((123, "00000"), "00123"),
        "price": ((0.1 + 0.2, '0.00 "dm"'), "0.3"),
        "day": ((datetime.date(2026, 1, 31), "dd.mm.yyyy"), "2026-01-31"),
        "moment": ((datetime.datetime(2026, 1, 31, 9, 30), 22), "2026-01-31T09:30:00"),
        "time": ((datetime.time(9, 30), "hh:mm"), "09:30:00"),
        "text": ('Käse, "alt"\r\n_x000D_', 'Käse, "alt"\n_x000D_'),
        "empty": (None, ""),
        "flag": (True, "TRUE"),
    }
    rows = [["Price list"], [], [None, *cells], [None, *(written for written, _ in cells.values())]]
    body = workbook({"Cover": [], "Prices": rows}, **options)
    with acme(body).get_feed("acme") as stream:
        assert (stream.read(), list(stream.records())) == (body, [{name: text for name, (_, text) in cells.items()}])


def test_a_workbook_is_compared_with_its_csv_and_another_sheet_can_be_chosen(publish, cache, records_of, acme):
    assert list(cache.diff(publish(table(products(30)), excel(products(30))), key="id")) == []
    body = workbook({"Read me": [["id", "note"], [1, "a"]], "Prices": [list(A), list(A.values())]})
    assert records_of(body, records="prices") == [A]
    probed = acme(body).probe("acme")
    assert (probed["format"], probed["records"], probed["unread_lists"]) == ("table", 1, ["Prices"])
    with pytest.raises(InvalidContent, match="sheets, which are 'Read me', 'Prices'"):
        records_of(body, records="Stock")


def with_sheet(xml):
    file, source = BytesIO(), zipfile.ZipFile(BytesIO(excel(products(1))))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(name, xml if name.endswith("sheet1.xml") else source.read(name))
    return file.getvalue()


def sheet_of(rows):
    return f'<worksheet xmlns="urn:sheet"><sheetData>{rows}</sheetData></worksheet>'


@pytest.mark.parametrize(
    ("body", "words"),
    cases(
        damaged=(with_sheet("<worksheet><sheetData><row>"), "the workbook is damaged"),
        missing_text=(with_sheet(sheet_of('<row><c t="s"><v>99</v></c></row>')), "the workbook is damaged"),
        much_xml=(with_sheet(sheet_of("<row/>" * 4_000_000)), "200 times its size"),
        wide_rows=(with_sheet(sheet_of('<row><c r="XFD1"><v>1</v></c></row>' * 900)), "200 times its size"),
    ),
)
def test_a_bad_workbook_says_so(records_of, body, words):
    with pytest.raises(InvalidContent, match=words):
        records_of(body)


# Memory


@pytest.mark.parametrize(
    ("body", "words"),
    cases(
        nested_texts=(
            XML + "<l><item>" + "<n>t" * 240 + "x" * 10**6 + "</n>" * 240 + "</item></l>",
            "more than 20 elements",
        ),
        tiny_items=('[{"id": 1, "n": [' + "[]," * 300_000 + "1]}]", "more than 250,000"),
        tiny_elements=(XML + "<l><item>" + "<n/>" * 300_000 + "</item></l>", "more than 250,000"),
        tiny_cells=("id,n\n1,2\n" * 200 + "1" + "," * 9_000_000 + "\n", "more than 250,000"),
        blank_lines=("id,n\n1,a\n" + "\n" * 5_000_000 + "2,b\n", None),
        far_cell=(workbook({"a": [["id", "n"], [1, 2], *[[]] * 100_000, [*[None] * 199, 1]]}), None),
    ),
)
def test_an_odd_file_takes_memory_in_proportion_or_is_refused(publish, cache, body, words):
    feed_id, problem = publish(body), ""
    tracemalloc.start()
    try:
        assert len(list(cache.diff(feed_id, None))) == 2
    except InvalidContent as error:
        problem = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert words in problem if words else not problem
    assert peak < 100_000_000


def test_a_cell_of_40_kb_does_not_stop_a_probe(acme):
    result = acme(json_list([{"text": letter * 40_000} for letter in "ab"])).probe("acme")
    assert (result["ok"], result["records"]) == (True, 2)


@pytest.mark.parametrize("setting", ["data/prodcts", "product", "data/products/item"])
def test_a_misspelled_list_is_no_empty_export(records_of, setting):
    with pytest.raises(InvalidContent, match="its lists are 'data/products'"):
        records_of(json.dumps({"data": {"products": [A, B]}}), records=setting)


def test_the_exact_name_of_a_key_counts_in_each_record(publish, cache):
    feed_id = publish(json.dumps([{"ID": 1}, {"id": 2, "ID": 7}]), key="id")
    assert [change["key"] for change in cache.diff(feed_id, old=None)] == [1, 2]


def test_a_record_that_moves_to_another_list_is_other_content(publish, cache):
    bodies = [json.dumps({"in_stock": one, "ordered": other}) for one, other in (([A], [B]), ([B], [A]))]
    assert len(cache.get_feed_history(publish(*bodies, bodies[1] + " ", compare="content"))) == 2


@pytest.mark.parametrize(("number_format", "text"), [("#,##0.00 CHF", "12.5"), ("hh:mm:ss.000", "1900-01-11T12:00:00")])
def test_a_currency_in_a_number_format_makes_no_date(records_of, number_format, text):
    with xlsxwriter.Workbook(body := BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "price"])
        sheet.write_row(1, 0, [1, 12.5], book.add_format({"num_format": number_format}))
    assert records_of(body.getvalue())[0]["price"] == text
