"""Keys of several fields and nested ones, records that are left out, ignored fields, and suggested keys."""

import json

import pytest

from feedkit import FeedHeld, InvalidContent
from tests.support import cases, read
from tests.support.exports import json_list, products, rss, table


def shopify(price):
    """A product's first row has its title. Those for its variants and pictures repeat only its handle."""
    rows = ["Handle,Title,Option1 Value,Variant Price,Image Src,Image Position"]
    for n in range(10):
        rows += [
            f"hat-{n},Hat {n},S,{price},https://a.example/{n}a.jpg,1",
            f"hat-{n},,L,12,https://a.example/{n}b.jpg,2",
        ]
        rows += [f"hat-{n},,,,https://a.example/{n}{letter}.jpg,{position}" for letter, position in ("c3", "d4")]
    return "\n".join(rows).encode() + b"\n"


def fuel(diesel):
    lists = {
        name: [{"city": city, "price": price + n} for n, city in enumerate(["Pune", "Agra"])]
        for name, price in (("petrol", 9), ("diesel", diesel))
    }
    return json.dumps({"updated": "today", **lists}).encode()


def keys_of(changes):
    return [(change["change"], change["key"]) for change in changes]


@pytest.mark.parametrize(
    ("old", "new", "wrong", "right", "first"),
    cases(
        shopify=(shopify(10), shopify(11), "Handle", ["Handle", "Image Position"], ("hat-0", "1")),
        two_lists=(fuel(5), fuel(6), "city", ["@list", "city"], ("diesel", "Pune")),
    ),
)
def test_a_key_that_hides_records_is_refused_and_a_better_one_named(
    publish, cache, acme, old, new, wrong, right, first
):
    feed_id = publish(old, new)
    with pytest.raises(InvalidContent, match="comes again with other values") as caught:
        next(cache.diff(feed_id, key=wrong))
    assert f"`key = {json.dumps(right)}` would do" in str(caught.value)
    assert keys_of(cache.diff(feed_id, key=right))[0] == ("changed", first)
    without_key, with_wrong = acme(new).probe("acme"), acme(new, key=wrong).probe("acme")
    assert (without_key["ok"], without_key["key"], without_key["left_out"]) == (True, right, 0)
    assert (with_wrong["error_code"], with_wrong["key"]) == ("feed_held", right)


@pytest.mark.parametrize(
    ("old", "key", "expected"),
    cases(
        another_case=("SKU ,n\nA,1\n", "sku", "A"),
        the_exact_name_first=("SKU,sku,n\nA,B,1\n", "sku", "B"),
        a_list_of_one=("sku,n\nA,1\n", ["sku"], ("A",)),
        an_empty_part=("sku,size,n\nA,,1\n", ("sku", "size"), ("A", "")),
        a_missing_part=('[{"sku": 7, "n": 1}]', ["sku", "size"], (7, None)),
        nested=('{"features": [{"properties": {"ID": 7}, "n": 1}]}', "properties.id", 7),
        a_name_with_a_dot=('[{"a.b": "x", "a": {"b": "y"}, "n": 1}]', "a.b", "x"),
        nested_xml=('<l><item><a id="x"><b>y</b></a><n>1</n></item></l>', ["a.id", "a.b"], ("x", "y")),
    ),
)
def test_a_key_is_found(publish, cache, old, key, expected):
    feed_id = publish(old, old.replace("1", "2"), key=key)
    assert keys_of(cache.diff(feed_id)) == keys_of(cache.diff(feed_id, key=key)) == [("changed", expected)]


@pytest.mark.parametrize("write", [table, rss, json_list])
def test_a_few_records_are_left_out_and_reported(acme, cache, caplog, write):
    notes, repeat = {"id": " ", "name": "All prices in EUR", "price": ""}, products(1, 50, price="1")
    old, new = ([*products(600), *repeat, notes] for _ in "ab")
    new[7] = new[7] | {"price": "8"}
    manager = acme(write(old), write(new), key="id")
    read(manager)
    line = read(manager).partition(b"P50")[0].count(b"\n") + (write is not json_list)
    assert keys_of(cache.diff("acme")) == [("changed", "P7")]
    assert f"feed 'acme': in v2, 2 records are left out. The first is on line {line}:" in caplog.text
    assert len(list(cache.diff("acme", None))) == 600
    probed = manager.probe("acme", key=False)
    assert (probed["key"], probed["left_out"], probed["left_out_line"]) == ("id", 2, line)


def test_max_left_out_says_how_many_are_too_many(acme, cache):
    two_of_ten = table(products(8)) + b",a,1\n,b,1\n"
    with pytest.raises(FeedHeld, match="line 10: the key 'id' would leave out 2 of 10 records, as it is empty"):
        read(acme(two_of_ten, key="id"))
    read(acme(two_of_ten, key="id", max_left_out=0.2), force_download=True)
    assert len(list(cache.diff("acme", None))) == 8


def test_equal_records_are_not_left_out_and_without_a_key_are_one(publish, cache, caplog):
    feed_id = publish('id,n\n1,a\n1,a\n"1",a\n2,b\n', "id,n\n2,b\n1,a\n", max_left_out=0)
    assert [list(cache.diff(feed_id, key=key)) for key in ("id", None)] == [[], []]
    assert [len(list(cache.diff(feed_id, None, 1, key))) for key in ("id", None)] == [2, 2]
    assert caplog.text == ""


@pytest.mark.parametrize("key", ["id", None])
def test_a_change_in_an_ignored_field_is_no_change_and_stays_in_the_record(publish, cache, key):
    def export(time, price):
        return json_list(
            [{"id": n, "Time": time, "sizes": [{"seen": time}], "price": price if n else 1} for n in (0, 1)]
        )

    changes = list(cache.diff(publish(export(8, 1), export(9, 2), ignore_fields=["time", "sizes.seen"]), key=key))
    assert changes[-1]["new"] == {"id": 1, "Time": 9, "sizes": [{"seen": 9}], "price": 2}
    assert len(changes) == (1 if key else 2)


def test_many_repeats_among_many_keys_are_all_found(publish, cache, caplog):
    rows = [f"{n},a\n" for n in range(120_000)]
    feed_id = publish("id,n\n" + "".join(rows), "id,n\n" + "".join(rows) + "5,b\n119999,b\n")
    assert keys_of(cache.diff(feed_id, key="id")) == [("changed", "5"), ("changed", "119999")]
    assert "2 records are left out. The first is on line 7" in caplog.text
