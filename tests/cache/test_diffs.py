"""FeedCache.diff: the law that changes applied to the old records give the new ones, and what a record is."""

import csv
import itertools
import json
import random
import resource
import tracemalloc
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedkit import CacheError, ConfigError, FeedEmpty, InvalidContent, VersionNotFound
from feedkit.cache.versions.diffs import look_up, overview
from tests.support import cases
from tests.support.children import exit_code, forked
from tests.support.exports import catalogue, json_lines, json_list, json_object, products, rss, table

XML = '<?xml version="1.0"?>\n'


@pytest.fixture
def records_of(publish, cache):
    def read(body, key=None, **options):
        return [change["new"] for change in cache.diff(publish(body, **options), old=None, key=key)]

    return read


@pytest.fixture
def diff(publish, cache):
    def compare(old, new, key=None, **options):
        return list(cache.diff(publish(old, new, **options), "v1", key=key))

    return compare


def in_short(changes):
    return [(change["change"], change["key"]) for change in changes]


def test_changes_come_with_both_records_and_removals_first(diff):
    assert diff("sku,price\nA,1\nB,2\nC,3\n", "sku,price\nD,4\nB,2\nA,5\n", "sku") == [
        {"change": "removed", "key": "C", "old": {"sku": "C", "price": "3"}, "new": None},
        {"change": "added", "key": "D", "old": None, "new": {"sku": "D", "price": "4"}},
        {"change": "changed", "key": "A", "old": {"sku": "A", "price": "1"}, "new": {"sku": "A", "price": "5"}},
    ]


def test_the_stored_key_counts_unless_one_is_given(publish, cache):
    feed_id = publish("sku,ean\nA,1\n", "sku,ean\nA,2\n", key="sku")
    assert in_short(cache.diff(feed_id)) == [("changed", "A")]
    assert in_short(cache.diff(feed_id, key="ean")) == [("removed", "1"), ("added", "2")]


def test_bad_arguments_are_refused_at_the_call(publish, cache):
    feed_id = publish("sku,ean\nA,1\n")
    with pytest.raises(VersionNotFound):
        cache.diff(feed_id)
    with pytest.raises(ConfigError, match="name of a field"):
        cache.diff(feed_id, None, key=["sku", 7])


def test_a_hold_that_was_replaced_after_the_call_is_not_compared(acme, cache):
    manager = acme(table(products(3)), b"id,name\n", b"id,price\n")
    manager.submit("acme").result()
    assert isinstance(manager.submit("acme").exception(), FeedEmpty)
    changes = cache.diff("acme", 0, "held")
    assert isinstance(manager.submit("acme").exception(), FeedEmpty)
    with pytest.raises(VersionNotFound, match="the held download was replaced"):
        next(changes)


# The law

TEXT = st.text("ab 9.ä語,;|\t\n\"'\\<>&]#", max_size=8)
IDS = st.sampled_from(["P1", "P2", "P3", "P4", "P 5", "P,6", 'P"7', "Pä8"])
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 0.5, 2**70, 2**70 + 1]) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=3,
)


def save_table(records, pick):
    return table(
        records,
        pick.sample(["id", "name", "price"], 3) if pick.random() < 0.3 else ["id", "name", "price"],
        title=pick.choice(["", "Price list\n\n"]),
        encoding=pick.choice(["utf-8", "utf-8-sig", "utf-16"]),
        delimiter=pick.choice(",,,;\t|"),
        quoting=pick.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=pick.choice(["\n", "\r\n"]),
    )


def save_xml(records, pick):
    def offer(record):
        name = record["name"]
        name = f"<![CDATA[{name}]]>" if pick.random() < 0.3 and "]]" not in name else escape(name)
        children = pick.sample([f"<name>{name}</name>", f"<price>{escape(record['price'])}</price>"], 2)
        return f"<offer id={quoteattr(record['@id'])}>{pick.choice(['', '  ']).join(children)}</offer>\n"

    encoding = pick.choice(["utf-8", "utf-16", "gb18030"])
    categories = '<category id="1">Hats</category>' * pick.randrange(30)
    shop = f"<shop><categories>{categories}</categories><offers>{''.join(map(offer, records))}</offers></shop>"
    document = f'<yml_catalog date="{pick.random()}">{shop}</yml_catalog>'
    return f'<?xml version="1.0" encoding="{encoding}"?>{document}'.encode(encoding)


def save_json(records, pick):
    records = [dict(pick.sample(list(record.items()), 3)) for record in records]
    return pick.choice([json_list, json_object])(records, pick.choice(["utf-8", "utf-16"]), pick.choice([None, 1]))


def save_json_lines(records, pick):
    return json_lines([dict(pick.sample(list(record.items()), 3)) for record in records])


def save_list(records, pick):
    return "".join(record["line"] + pick.choice(["\n", "\r\n", "\n\n"]) for record in records).encode()


def product(key, values):
    return st.fixed_dictionaries({key: IDS, "name": values, "price": st.sampled_from(["1", "2"])})


# For each format: how it is saved, its key, its records, and how few of them a file can have.
FORMATS = cases(
    table=(save_table, "id", product("id", TEXT), 0),
    xml=(save_xml, "@id", product("@id", TEXT.map(str.strip)), 0),
    json=(save_json, "id", product("id", JSON_VALUES), 0),
    json_lines=(save_json_lines, "id", product("id", JSON_VALUES), 2),
    plain_list=(
        save_list,
        "line",
        st.fixed_dictionaries({"line": st.sampled_from(["a.org", "ä.org", " b", "# c"])}),
        1,
    ),
)


def exactly(record):
    return json.dumps(record, sort_keys=True)


@pytest.mark.parametrize(("save", "key", "record", "fewest"), FORMATS)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), seed=st.integers(0, 999))
def test_the_changes_turn_the_old_records_into_the_new(publish, cache, save, key, record, fewest, data, seed):
    pick = random.Random(seed)
    old = data.draw(st.lists(record, min_size=fewest, max_size=8))
    new = pick.sample(old, pick.randint(fewest, len(old))) + data.draw(st.lists(record, max_size=3))
    feed_id = publish(save(old, pick), save(new, pick), max_left_out=1)
    by_key, without_key = list(cache.diff(feed_id, "v1", key=key)), list(cache.diff(feed_id, "v1"))

    held = {record[key]: exactly(record) for record in old}
    for change in by_key:
        assert held.pop(change["key"], "null") == exactly(change["old"]) != exactly(change["new"])
        if change["change"] != "removed":
            held[change["key"]] = exactly(change["new"])
    assert held == {record[key]: exactly(record) for record in new}

    added, removed = ([exactly(one[side]) for one in without_key if one[side]] for side in ("new", "old"))
    assert sorted(added) == sorted({*map(exactly, new)} - {*map(exactly, old)})
    assert sorted(removed) == sorted({*map(exactly, old)} - {*map(exactly, new)})


@pytest.mark.parametrize("write", [table, rss, json_object, json_lines])
def test_a_large_feed_is_compared_to_its_end(diff, write):
    old = [{**record, "name": "a,\n" * 100} for record in products(2500)]
    new = [*old[1:-1], {**old[-1], "price": "1"}]
    assert in_short(diff(write(old), write(new), "id")) == [("removed", "P0"), ("changed", "P2499")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    cases(
        repeats_swapped=("A,1 A,2", "A,2 A,1", [("changed", "A")]),
        a_later_repeat_added=("A,1 B,1", "A,1 B,1 A,2", [("changed", "A")]),
        a_later_repeat_removed=("A,1 B,1 A,2", "A,1 B,1", [("changed", "A")]),
        an_equal_repeat_removed=("A,1 B,1 A,1", "A,1 B,1", []),
        an_earlier_repeat_changed=("A,1 A,3", "A,2 A,3", []),
    ),
)
def test_of_records_with_one_key_the_last_counts(diff, old, new, expected):
    tables = (f"id,price {rows} ".replace(" ", "\n") for rows in (old, new))
    assert in_short(diff(*tables, "id", max_left_out=0.5)) == expected


def test_large_records_are_not_in_memory_together(publish, cache):
    feed_id = publish("".join(f"{n:02}{'x' * 150_000}\n" for n in range(60)))
    tracemalloc.start()
    try:
        starts = [change["key"][:2] for change in cache.diff(feed_id, None, key="line")]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert starts == [f"{n:02}" for n in range(60)]
    assert peak < 8_000_000


def test_another_format_is_no_change(publish, cache):
    feed_id = publish(*(write(products(3)) for write in (table, rss, json_lines, catalogue, json_object)))
    for key in "id", None:
        assert [list(cache.diff(feed_id, old, old - 1, key)) for old in range(1, 5)] == [[]] * 4


def test_json_values_are_compared_as_json(diff):
    old = '[{"id": 1, "n": 1}, {"id": 2, "n": 1}, {"id": 3, "n": 9007199254740992}, {"id": 4, "n": 0}]'
    new = '[{"id": 1, "n": true}, {"id": 2.0, "n": 1.0}, {"id": 3, "n": 9007199254740993}, {"id": "4", "n": 0}]'
    assert in_short(diff(old, new, "id")) == [("removed", 4), ("changed", 1), ("changed", 3), ("added", "4")]


def test_a_full_temporary_folder_is_a_cache_error(publish, cache):
    feed_id = publish(*(table([one | {"name": name * 500} for one in products(9000)]) for name in "ab"))

    def compare():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(CacheError, match="TMPDIR"):
            next(cache.diff(feed_id, key="id"))

    assert exit_code(forked(compare)) == 0


# What a record is

A_HAT = {"id": "1", "name": "Hat"}


@pytest.mark.parametrize(
    ("body", "key", "expected"),
    cases(
        title_and_footer=("Prices\n\nid;name\n1;Hat\nTotal: 1 product\n\n", None, [A_HAT]),
        excel=('sep=;\r\n"id";"name";\r\n"1";"Hat";\r\n;;\r\n\x1a', "id", [A_HAT]),
        padded=('id, name\n1, "Hat"\n', "id", [A_HAT]),
        spaces_are_text=("id,name\n1, Hat \n", "id", [{"id": "1", "name": " Hat "}]),
        ragged=(
            "id,name\n1,Hat\n2\n3,a,b\n",
            "id",
            [A_HAT, {"id": "2", "name": ""}, {"id": "3", "name": "a", "#3": "b"}],
        ),
        odd_column_names=("id,,n,n\n1,a,b,c\n", "id", [{"id": "1", "#2": "a", "n": "b", "n#4": "c"}]),
        no_header=("1,Hat\n2,Cap\n", "#1", [{"#1": "1", "#2": "Hat"}, {"#1": "2", "#2": "Cap"}]),
        no_header_and_only_words=("a,b\nc,d\n", "#1", [{"#1": "a", "#2": "b"}, {"#1": "c", "#2": "d"}]),
        years_as_names=("land,2025\nPeru,5\n", "land", [{"land": "Peru", "2025": "5"}]),
        one_column=('sku\nA\n"B,1"\n', "sku", [{"sku": "A"}, {"sku": "B,1"}]),
        inches=('id,name\n1,5" nail\n', "id", [{"id": "1", "name": '5" nail'}]),
        text_after_a_quote=('id,name\n"1","Big" hat\n', "id", [{"id": "1", "name": "Big hat"}]),
        line_end_in_a_cell=('id,name\r\n1,"a\r\nb"\r\n', "id", [{"id": "1", "name": "a\nb"}]),
        lines_of_a_cell_that_look_like_rows=(
            'id,name\n1,"Hat\nS,M\nred,blue\nwool,fur\nnew"\n',
            "id",
            [{"id": "1", "name": "Hat\nS,M\nred,blue\nwool,fur\nnew"}],
        ),
        a_separator_in_each_line_of_a_cell=(
            'id,name\n1,"a,b\nc,d\ne,f\ng,h\ni,j"\n',
            "id",
            [{"id": "1", "name": "a,b\nc,d\ne,f\ng,h\ni,j"}],
        ),
        backslashes=(
            'id,name\n1,"a\\",b"\n2,"a\\",b"\n3,"C:\\new\\\\"\n',
            "id",
            [{"id": "1", "name": 'a",b'}, {"id": "2", "name": 'a",b'}, {"id": "3", "name": "C:\\new\\"}],
        ),
        trailer=("id,name\n1,Hat\nTRAILER,1\n", "id", [A_HAT]),
        categories_with_the_key=(
            '{"categories": [{"slug": "a", "products": [{"id": 1}]}]}',
            "slug",
            [{"slug": "a", "products": [{"id": 1}]}],
        ),
        list_with_commas=("a,1\r\n\r\nb,2", "line", [{"line": "a,1"}, {"line": "b,2"}]),
        xml_forms=(
            XML + '<rss xmlns:g="urn:g"><channel><item g:n="1" xml:lang="de"><g:id>A</g:id><pic>x</pic><pic/>'
            '<size unit="cm">5</size><p>a <b>big</b> hat</p></item></channel></rss>',
            "g:id",
            [
                {"@g:n": "1", "@xml:lang": "de", "g:id": "A", "pic": ["x", ""]}
                | {"size": {"@unit": "cm", "#text": "5"}, "p": {"b": "big", "#text": "a big hat"}}
            ],
        ),
        undeclared_prefix=(XML + "<g:l><item><g:id>A</g:id></item></g:l>", "g:id", [{"g:id": "A"}]),
        stray_ampersands=(
            XML + '<l><!-- <![CDATA[ --><item u="?a&b=1"><n>R&D &amp; &nbsp;&#65; & <![CDATA[&amp;&]]></n></item></l>',
            None,
            [{"@u": "?a&b=1", "n": "R&D & &nbsp;A & &amp;&"}],
        ),
        declared_entity=(XML + '<!DOCTYPE l [<!ENTITY e "Hat">]><l><item><n>&e;</n></item></l>', None, [{"n": "Hat"}]),
        one_item=(XML + "<rows><row><id>1</id><name>Hat</name></row></rows>", None, [A_HAT]),
        one_item_with_a_list=(
            XML + "<e><date>1</date><r><id>1</id><p>a</p><p>b</p><p>c</p></r></e>",
            "id",
            [{"id": "1", "p": ["a", "b", "c"]}],
        ),
        products_inside_categories=(
            XML + "<e><category><p><id>1</id></p></category><category><p><id>2</id></p></category></e>",
            "id",
            [{"id": "1"}, {"id": "2"}],
        ),
        bmecat=(
            XML
            + "<BMECAT><T_NEW_CATALOG><CATALOG_GROUP_SYSTEM>"
            + "<CATALOG_STRUCTURE><GROUP_ID>1</GROUP_ID></CATALOG_STRUCTURE>" * 200
            + "</CATALOG_GROUP_SYSTEM><ARTICLE><SUPPLIER_AID>A</SUPPLIER_AID></ARTICLE></T_NEW_CATALOG></BMECAT>",
            None,
            [{"SUPPLIER_AID": "A"}],
        ),
        json_numbers=(
            '[{"a": 1.10, "b": 1e2, "c": 12345678901234567890123}]',
            None,
            [{"a": 1.1, "b": 100.0, "c": 12345678901234567890123}],
        ),
        json_by_id=('{"a": {"n": 1}, "b": {"n": 2}}', "@key", [{"@key": "a", "n": 1}, {"@key": "b", "n": 2}]),
        blank_records=('{"date": "today", "items": [{"n": null}]}', None, [{"n": None}]),
        json_values=('["a", "b"]', "value", [{"value": "a"}, {"value": "b"}]),
        one_json_line=('{"id": 1, "items": [{"n": 2}]}\n', "id", [{"id": 1, "items": [{"n": 2}]}]),
        one_json_line_with_an_empty_list=('{"id": 1, "items": []}\n', "id", [{"id": 1, "items": []}]),
        one_json_line_with_the_key_twice=(
            '{"id": 1, "v": [{"id": 2, "n": 3}]}\n',
            "id",
            [{"id": 1, "v": [{"id": 2, "n": 3}]}],
        ),
        products_on_one_line=('{"id": "export", "products": [{"id": 1}]}\n', "id", [{"id": 1}]),
        rdf_that_is_not_rss=(XML + "<RDF><Description><id>1</id></Description></RDF>", "id", [{"id": "1"}]),
        the_list_with_the_key=('{"a": [{"n": 1}, {"n": 2}], "b": [{"id": 1}]}', "id", [{"id": 1}]),
    ),
)
def test_a_record_is_read_whole(records_of, body, key, expected):
    assert list(map(exactly, records_of(body, key))) == list(map(exactly, expected))


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize(
    "body",
    [
        "id,name\n",
        "[]",
        json_object([]),
        '{"date": "today", "results": []}',
        rss([]),
        catalogue([]),
        XML + '<yml_catalog><shop><categories><category id="1"/><category id="2"/></categories></shop></yml_catalog>',
        XML + '<feed xmlns="http://www.w3.org/2005/Atom"><id>1</id><link href="a"/><link href="b"/></feed>',
        XML + "<rows/>",
    ],
    ids=range(9),
)
def test_an_empty_export_has_no_records(records_of, body, key):
    assert records_of(body, key) == []


def test_an_export_that_leaves_its_list_out_has_no_records(diff):
    rows = "<row><id>1</id></row><row><id>2</id></row>"
    old, new = (f"{XML}<export><date>today</date>{body}</export>" for body in (rows, ""))
    assert in_short(diff(old, new, "id", strict=True)) == [("removed", "1"), ("removed", "2")]


def test_records_are_found_after_a_long_list_of_something_else(records_of):
    groups = '<group n="1">Some group</group>' * 9000
    rows = f"<row><id>1</id><name>{'Hat' * 999}</name></row>" * 200
    assert len(records_of(f"{XML}<export>{groups}{rows}</export>", "id")) == 1


@pytest.mark.parametrize("count", [1, 2])
def test_a_selection_with_more_details_is_not_taken_for_the_records(records_of, count):
    fires = [dict.fromkeys("abcde", n) for n in range(count)]
    assert records_of(json_list({"active": [dict.fromkeys("abcdefghijklm", 0)], "all": fires})) == fires


def as_xml_list(name, records):
    return "".join(f"<{name}><id>{record['id']}</id><n>{record['n']}</n></{name}>" for record in records)


DIVIDED = {
    "json": lambda men, women: json.dumps({"date": "today", "men": men, "women": women}),
    "json with usual names": lambda men, women: json.dumps({"men": {"items": men}, "women": {"items": women}}),
    "xml with usual names": lambda men, women: (
        f"{XML}<l><men>{as_xml_list('product', men)}</men><women>{as_xml_list('product', women)}</women></l>"
    ),
    "json with a name that has `allow` in it": lambda men, women: json.dumps({"easter": men, "halloween": women}),
    "json at two depths": lambda men, women: json.dumps({"men": men, "women": {"shoes": women}}),
    "json in categories": lambda men, women: json.dumps(
        {"categories": [{"id": "c", "products": men, "children": [{"id": "d", "products": women}]}]}
    ),
    "xml in categories": lambda men, women: (
        f'{XML}<l><category id="c">{as_xml_list("product", men)}'
        f'<category id="d">{as_xml_list("product", women)}</category></category><category id="e"/></l>'
    ),
    "xml with two names": lambda men, women: f"{XML}<l>{as_xml_list('book', men)}{as_xml_list('cd', women)}</l>",
    "two rss channels": lambda men, women: (
        f"{XML}<rss><channel>{as_xml_list('item', men)}</channel><channel>{as_xml_list('item', women)}</channel></rss>"
    ),
    "xml with other names": lambda men, women: (
        f"{XML}<l><men>{as_xml_list('shoe', men)}</men><women>{as_xml_list('shoe', women)}</women></l>"
    ),
}


def shoes(prefix, count):
    return [{"id": f"{prefix}{number}", "n": "x" * 500} for number in range(count)]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize(("men", "women"), [(3, 2), (2, 3), (2, 1), (2, 0), (1500, 2)])
@pytest.mark.parametrize("write", DIVIDED.values(), ids=DIVIDED)
def test_records_that_are_divided_among_lists_are_all_read(records_of, write, men, women, key):
    men, women = shoes("m", men), shoes("w", women)
    assert sorted(map(exactly, records_of(write(men, women), key))) == sorted(map(exactly, men + women))


@pytest.mark.parametrize("write", DIVIDED.values(), ids=DIVIDED)
def test_a_record_that_moves_to_another_list_is_no_change(diff, write):
    records = shoes("s", 7)
    changed = [*records[:6], records[6] | {"n": "y"}]
    assert in_short(diff(write(records[:5], records[5:]), write(changed[:2], changed[2:]), "id")) == [("changed", "s6")]


@pytest.mark.parametrize("gaining", [1, 9])
def test_records_that_gain_fields_do_not_hide_another_list(diff, gaining):
    men, women = ([record | {"price": 1} for record in shoes(prefix, 9)] for prefix in "mw")
    on_sale = [record | dict.fromkeys("abcd", 1) for record in men[:gaining]] + men[gaining:]
    changes = diff(DIVIDED["json"](men, women), DIVIDED["json"](on_sale, women), "id")
    assert in_short(changes) == [("changed", record["id"]) for record in men[:gaining]]


def test_the_key_decides_between_groups_and_the_lists_inside_them(records_of):
    groups = [{"page": 1, "items": shoes("a", 2)}, {"page": 2, "items": shoes("b", 1)}]
    assert records_of(json.dumps(groups), "page") == groups
    assert records_of(json.dumps(groups), "id") == shoes("a", 2) + shoes("b", 1)


def test_lists_under_their_ids_are_all_read(records_of):
    assert records_of(json.dumps({"101": shoes("a", 2), "102": shoes("b", 1)}), "id") == shoes("a", 2) + shoes("b", 1)


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"products": shoes("a", 2), "discontinued": shoes("b", 2)}),
        json.dumps({"new_shoes": shoes("a", 2), "deleted_shoes": shoes("b", 1)}),
        json.dumps({"sold": shoes("b", 3), "listings": shoes("a", 2)}),
        json.dumps({"shoes": shoes("a", 2), "featured": shoes("b", 1)}),
        json.dumps({"shoes": shoes("a", 2), "users": [dict.fromkeys(["id", "n", "email", "city"], "b")]}),
        json.dumps({"shoes": shoes("a", 2), "categories": shoes("b", 1)}),
        json.dumps({"shoes": shoes("a", 2), "stores": [{"id": "b", "city": "Ulm"}]}),
        f"{XML}<l><products>{as_xml_list('product', shoes('a', 2))}</products>"
        f"<related>{as_xml_list('product', shoes('b', 1))}</related></l>",
    ],
    ids=range(8),
)
def test_a_list_of_something_else_has_no_records(records_of, body):
    assert records_of(body, "id") == shoes("a", 2)


def test_sharing_an_id_and_a_name_does_not_make_two_lists_one(records_of):
    books = [{"id": number, "name": "Emma", "price": 5} for number in range(3)]
    assert records_of(json.dumps({"books": books, "publishers": [{"id": 7, "name": "Pan"}]}), "id") == books


def test_an_xml_key_may_be_an_attribute_or_have_some(diff):
    old, new = (f'{XML}<l><item id="7"><guid link="no">A</guid><n>{n}</n></item></l>' for n in (1, 2))
    assert [diff(old, new, key)[0]["key"] for key in ("@id", "id", "guid")] == ["7", "7", "A"]


@pytest.mark.parametrize(
    ("body", "encoding"),
    cases(
        setting=("id,name\n1,Käse\n".encode("cp1252"), "cp1252"),
        utf8_before_setting=("id,name\n1,Käse\n".encode(), "cp1251"),
        bom_before_setting=("id,name\n1,Käse\n".encode("utf-32"), "cp1251"),
        declaration_before_setting=(rss([{"name": "Käse"}], "iso-8859-1"), "cp1251"),
        bom_before_declaration=(rss([{"name": "Käse"}], "iso-8859-1").decode("latin-1").encode("utf-8-sig"), None),
        wrong_declaration=(rss([{"name": "Käse"}]).decode().encode("cp1252"), "cp1252"),
    ),
)
def test_text_is_decoded(records_of, body, encoding):
    assert [record["name"] for record in records_of(body, encoding=encoding)] == ["Käse"]


@pytest.mark.parametrize(
    ("body", "words"),
    cases(
        not_utf8=("id,name\n1,a\n2,Käse\n".encode("cp1252"), "line 3: it is not valid UTF-8; set `encoding`"),
        key_in_two_cases=("ID,Id,name\n1,2,a\n", "the table lacks the key 'id'; its fields are 'ID', 'Id', 'name'"),
        key_as_a_value=("name,code,n\nGerman,de,1\nIndonesian,id,2\nThai,th,3\n", "the table lacks the key"),
        comment_above_json=('// today\n[{"id": 1, "n": 2},\n{"id": 2, "n": 3}]', "line 1: a comment stands above"),
        long_comment_above_json=('/* a\nb */ {"id": 1}', "line 1: a comment stands above"),
        no_header=("1,a\n2,b\n", "the records lack the key 'id'; its fields are '#1', '#2'"),
        empty_key=('id,name\n1,"a\nb"\n,c\n', "line 4: the key 'id' would leave out 1 of 2 records, as it is empty"),
        open_quote=('"id",name\n1,a\n2,"b\n3,c\n', "line 3: a quote opens a cell"),
        quote_that_swallows_rows=('"id",name\n1,"a\n2,b\n3,"c"\n', "line 2: a quote opens a cell"),
        open_quote_after_inches=('"id",a,b\n1,a,b\n2,5","b\n', "line 3: a quote opens a cell"),
        xml_without_the_key=(
            XML + "<l>\n<item><id>1</id></item>\n<item><n>2</n></item></l>",
            "line 4: the key 'id' would leave out 1 of 2",
        ),
        xml_with_two_keys=(XML + "<l><item><id>1</id><id>2</id></item></l>", "line 2: the key 'id' is not a single"),
        broken_xml=(
            "\n" + XML + "<l><item><id>1</id></item>\n<item><id>2<br></id></item></l>",
            "line 4: the XML is not",
        ),
        json_without_the_key=('[{"no": 1}]', "the records lack the key 'id'; its fields are 'no'"),
        null_key=('{"id": 1}\n{"id": null}\n', "line 2: the key 'id' would leave out 1 of 2"),
        true_as_key=('[{"id": true}]', "line 1: the key 'id' is not a single"),
        broken_json=('[{"id": 1},\n{"id": 2,\nx}]', "line 3: the JSON has a syntax error"),
        missing_comma=('[{"id": 1}\n{"id": 2}]', "line 2: the JSON has a syntax error"),
        cut_json=('[{"id": 1},\n{"id": 2}', "line 2: the JSON is cut off"),
        deep_json=("[" * 300 + "1" + "]" * 300, "the JSON is nested more than 256 levels deep$"),
        binary=(b"%PDF-1.7\n", "it is a binary file"),
    ),
)
def test_what_cannot_be_read_is_refused_before_any_change(publish, cache, body, words):
    changes = cache.diff(publish("id,name\n0,z\n", body), key="id")
    with pytest.raises(InvalidContent, match=f"v2 can't be read as records: {words}") as caught:
        next(changes)
    assert caught.value.feed_id


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    cases(
        line=("a\n", "x", "\n"),
        row=('"id",text\n1,"', "x" * 99_999 + "\n", '"\n'),
        json=('[{"id": 1, "n": [', f'"{"x" * 9997}",', "1]}]"),
        xml=(XML + "<l><item>", f"<n>{'x' * 9993}</n>", "</item></l>"),
    ),
)
def test_a_record_may_have_10_mb(records_of, start, unit, end):
    assert len(str(records_of(start + unit * (2_500_000 // len(unit)) + end))) > 2_400_000
    with pytest.raises(InvalidContent, match=r"line \d: a record is longer than 10 MB"):
        records_of(start + unit * (10_600_000 // len(unit)) + end)


# For people


def test_an_overview_counts_changes_and_guesses_the_key(publish, cache):
    new = [*products(4, start=1), *products(5, start=5, price="1"), *products(2, start=10)]
    found = overview(
        cache.store,
        look_up(cache.store, publish(table(products(10), ["name", "id", "price"]), table(new)), 1, 0, None),
        samples=1,
    )
    assert (found.old["version"], found.new["version"], found.key, found.key_is_guessed) == ("v1", "v2", "id", True)
    assert (found.records_before, found.records_after, found.added, found.changed, found.removed) == (10, 11, 2, 5, 1)
    assert found.fields == {"price": 5}
    assert in_short(itertools.chain(*found.samples.values())) == [
        ("added", "P10"),
        ("changed", "P5"),
        ("removed", "P0"),
    ]


def test_an_overview_guesses_no_key_that_is_set_or_tells_too_few_apart(publish, cache):
    keyed = overview(cache.store, look_up(cache.store, publish(table(products(2)), key="name"), None, 0, None))
    assert (keyed.old, keyed.key, keyed.key_is_guessed, keyed.added) == (None, "name", False, 2)
    repeated = overview(
        cache.store, look_up(cache.store, publish('[{"id": 1, "n": [1]}, {"id": 1, "n": [2]}]'), None, 0, None)
    )
    assert (repeated.key, repeated.key_is_guessed, repeated.added) == (None, False, 2)
