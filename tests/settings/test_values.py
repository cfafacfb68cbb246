"""Durations, sizes and addresses, in the ways that people write them."""

from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedkit import ConfigError
from feedkit.settings import values
from feedkit.settings.feed import KEYS, parse
from feedkit.settings.location import parse_location, pasted_location

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["env", "file", "A"]), inner),
    max_leaves=4,
)
CASES = st.sampled_from([str.lower, str.upper, str.title])


@given(st.integers(0, 30_000), st.sampled_from([("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]), CASES, st.booleans())
def test_a_duration_is_the_same_in_every_spelling(count, unit, case, space):
    seconds = count * unit[1]
    spellings = case(f"{count}{' ' * space}{unit[0]}"), seconds, str(seconds), timedelta(seconds=seconds)
    assert {values.duration(spelling) for spelling in spellings} == {seconds}


@given(st.integers(1, 10**5), st.sampled_from([("B", 1), ("kB", 1000), ("MB", 10**6), ("GiB", 2**30)]), CASES)
def test_a_size_is_the_same_in_every_spelling(count, unit, case):
    assert values.size(case(f" {count} {unit[0]}")) == values.size(count * unit[1]) == count * unit[1]
    assert values.size(f"{count}.5kB") == count * 1000 + 500


@given(st.sampled_from(sorted(KEYS)), JSON)
def test_any_value_is_taken_or_refused_by_name(key, value):
    try:
        parsed = parse({key: value}, "acme", Path())
    except ConfigError as error:
        parsed, message = None, str(error)
    assert parsed.keys() <= {key} if parsed is not None else message.startswith(f"feed 'acme': {key} ")


@given(st.sampled_from(["http://", "ftp://u:p@", "sftp://h/", "file:", ""]), st.text("a1:/@%#?[]. ä\n\\*", max_size=12))
def test_any_address_parses_to_a_fixed_point_or_raises_value_error(prefix, rest):
    try:
        location = pasted_location(prefix + rest, Path("/base"))
    except ValueError:
        return
    assert pasted_location(location.url, Path("/other")).url == location.url


@pytest.mark.parametrize(
    ("pasted", "url"),
    [
        (" https://shop.example/a.csv\r\n", "https://shop.example/a.csv"),
        ("\ufeff\u200b<https://shop.example/a.csv>\xa0", "https://shop.example/a.csv"),
        ("“https://shop.example/a.csv”", "https://shop.example/a.csv"),
        ("HTTPS://Shop.Example:443/A.csv#top", "https://shop.example/A.csv"),
        ("http://shop.example?a=1&amp;b=2", "http://shop.example/?a=1&b=2"),
        ("http://shop.example/my feed 100%.csv?q=ä b", "http://shop.example/my%20feed%20100%25.csv?q=%C3%A4%20b"),
        ("http://shop.example/a%2Fb?sig=x%3D+y", "http://shop.example/a%2Fb?sig=x%3D+y"),
        ("\u2066http://shop.example/?a=1&#038;b=2&amp;amp;c\xad\u202f", "http://shop.example/?a=1&b=2&c"),
        ("http://u:p@shop.example:81/?mail=a@b.example", "http://shop.example:81/?mail=a@b.example"),
        ("sftp://u@shop.example:2222/a@b.example/f", "sftp://shop.example:2222/a@b.example/f"),
        ("http://bücher.example/", "http://xn--bcher-kva.example/"),
        ("http://[::1]:8080/a", "http://[::1]:8080/a"),
        ("ftp://me@shop.example:pw@ftp.example/a#1?.csv;type=i", "ftp://ftp.example/a%231?.csv"),
        ("file://localhost/data/a b.csv", "file:///data/a%20b.csv"),
        ("file:a.csv", "file:///base/a.csv"),
    ],
)
def test_what_pasting_does_to_an_address_is_undone(pasted, url):
    assert pasted_location(pasted, Path("/base")).url == url


@pytest.mark.parametrize(
    ("other", "shared"),
    [("http://a/x", True), ("https://a", True), ("http://a:81", False), ("https://a:8443", False), ("http://b", False)],
)
def test_a_login_is_for_one_origin_and_its_https(other, shared):
    assert parse_location("http://a").shares_login_with(parse_location(other)) is shared
    assert not parse_location("https://a").shares_login_with(parse_location("http://a"))
