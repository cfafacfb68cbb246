"""Feeds that come in pages."""

import gzip
import io
import json
import tracemalloc

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from feedkit.download.job import Job
from feedkit.download.sources import network
from tests.support import cases, csv, md5, read, stored_bytes, until
from tests.support.any_site import new_site
from tests.support.http import Server, Stall, ok, raw, static, status, unsized
from tests.support.shops import Shop, products

LINKED = ["woocommerce", "shopify", "django", "odata", "odata_2", "bigcommerce", "hal"]
ITEMS = products(501)


def records(manager):
    with manager.get_feed("acme") as stream:
        return list(stream.records())


def failure(manager):
    """The error of a download that must leave nothing behind."""
    error = manager.submit("acme").exception(30)
    assert (manager.get_feed_history("acme"), manager.list_feeds()[0]["held"]) == ([], False)
    return error


def as_json(value, headers=None):
    return ok(json.dumps(value).encode(), headers)


def link_to(address):
    return {"Link": f'<{address}>; rel="next"'}


@pytest.fixture
def numbered(server, new_manager):
    """A manager for a feed at /part-{page}, of which these are the pages."""

    def make(*pages, **settings):
        for number, page in enumerate(pages, 1):
            server.script(f"/part-{number}", page)
        return new_manager({"acme": {"location": server.url + "/part-{page}", "cooldown": 0, **settings}})

    return make


# Following the pages


@pytest.mark.parametrize("style", LINKED)
def test_all_pages_become_one_version_of_json_lines(acme, server, style):
    shop, manager = Shop(server, style, ITEMS), acme(pages=True, key="id")
    assert records(manager) == ITEMS
    assert [json.loads(line) for line in read(manager).splitlines()] == ITEMS
    assert (shop.asked, len(manager.get_feed_history("acme"))) == ([1, 2, 3, 4, 5, 6] * 2, 1)
    assert len({request.client for request in server.requests}) == 1


@pytest.mark.parametrize("count", [1, 100, 200, 201])
@pytest.mark.parametrize("style", [*LINKED, "magento"])
def test_page_in_the_address_counts_up_to_the_end(new_manager, server, style, count):
    shop = Shop(server, style, ITEMS[:count])
    assert records(new_manager({"acme": shop.url + "?page={page}"})) == ITEMS[:count]


@pytest.mark.parametrize("style", LINKED)
def test_a_shop_without_products_is_an_empty_feed(acme, server, style):
    Shop(server, style, [])
    assert isinstance(failure(acme(pages=True)), feedkit.FeedEmpty)
    assert read(acme(pages=True, allow_empty=True)) == b""


def test_a_change_on_a_late_page_is_a_change_in_the_diff(acme, server):
    shop, manager = Shop(server, "woocommerce", list(ITEMS)), acme(pages=True, key="id")
    read(manager)
    shop.items[450] = shop.items[450] | {"price": "9.90"}
    del shop.items[3]
    read(manager)
    assert {(one["change"], one["key"]) for one in manager.feed_cache.diff("acme")} == {
        ("removed", 3),
        ("changed", 450),
    }


def test_no_page_is_asked_conditionally(numbered, server):
    manager = numbered(static(csv(2)), static(b"id,name,price\n7,b,1\n"))
    assert read(manager) == read(manager)
    assert [request.headers["If-None-Match"] for request in server.requests] == [None] * 6


def test_the_next_address_is_sent_as_it_was_given(acme, server):
    Shop(server, "shopify", ITEMS[:101])
    read(acme(pages=True))
    assert server.requests[1].target == "/feed?page_info=2;x%2f&fields=id,name"


@pytest.mark.parametrize(
    "header",
    [
        '</two>; title="a=b, <c>; rel=last"; rel="next"',
        "</two>;REL=Next",
        '</no>; rel="prev",</two>; rel="last next"',
        '</no>; rel="next"; anchor="/other", </two>; rel=next',
        '</no>; title="rel=next"\r\nLink: </two>; rel="next"',
    ],
)
def test_a_link_header_is_read_as_rfc_8288_says(acme, server, header):
    server.script("/two", as_json(ITEMS[2:4]))
    assert records(acme(as_json(ITEMS[:2], {"Link": header}), pages=True)) == ITEMS[:4]


def test_a_link_header_full_of_open_quotes_names_no_page(acme):
    assert read(acme(ok(csv(), {"Link": '<a>;b=\\"' * 30_000}))) == csv()


def test_records_names_the_list_in_each_page_and_readers_need_no_config(numbered, cache):
    pages = ({"products": products(3, 90), "data": {"offers": part}} for part in (ITEMS[:2], ITEMS[2:3], []))
    read(numbered(*map(as_json, pages), records="data/offers", key="id"))
    with cache.open("acme") as stream:
        assert list(stream.records()) == ITEMS[:3]


def test_an_empty_page_at_the_start_or_in_the_middle_is_passed(acme, server):
    server.script("/one", as_json({"value": ITEMS[:2], "@odata.nextLink": "two"}))
    server.script("/two", as_json({"value": [], "@odata.nextLink": "three"}))
    server.script("/three", as_json({"value": ITEMS[2:3]}))
    assert records(acme(as_json({"value": [], "@odata.nextLink": "one"}), pages=True)) == ITEMS[:3]


@pytest.mark.parametrize("end", [status(404), status(204), b"", b"[]", b"{}", b'{"total": 3}', status(400)])
def test_how_servers_say_that_there_is_no_such_page(numbered, end):
    pages = (as_json({"total": 3, "products": part}) for part in (ITEMS[:2], ITEMS[2:3]))
    assert records(numbered(*pages, end)) == ITEMS[:3]


@pytest.mark.parametrize("scheme", ["file", "ftp", "sftp", "http"])
def test_packed_parts_of_one_day_with_their_checksums(request, new_manager, scheme):
    header, *rows = csv(30).splitlines(keepends=True)
    with new_site(request, scheme) as site:
        for number in 1, 2, 3:
            part = header + b"".join(rows[number * 10 - 10 : number * 10])
            site.put(f"20/part-{number}.csv.gz", gzip.compress(part))
            site.put(f"20/part-{number}.md5", md5(part).encode())
        location = site.url("") + "{date:%C}/part-{page}.csv.gz"
        manager = new_manager({"acme": site.feed(location=location, checksum_url="part-{page}.md5")})
        assert read(manager) == csv(30)
        site.put("20/part-2.md5", md5(b"other").encode())
        with pytest.raises(feedkit.InvalidContent, match=r"page 2 failed: .* does not match the checksum"):
            read(manager)


def test_pages_false_takes_the_first_page_as_it_is(acme, numbered, server):
    Shop(server, "django", ITEMS)
    assert json.loads(read(acme(pages=False)))["results"] == ITEMS[:100]
    assert read(numbered(b'{"a": [1]}', b'{"a": [2]}', pages=False, strict=False)) == b'{"a": [1]}'


# Joining


def workbook(*rows):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return file.getvalue()


JOINED = cases(
    tables=([b"id,name\r\n1,a\r\n", b'id,name\r\n2,"b\r\nc"', b"id,name"], {}, b'id,name\n1,a\n2,"b\nc"\n'),
    no_later_headers=([b"id;name\n1;a\n", b"2;b\n3;c\n"], {}, b"id;name\n1;a\n2;b\n3;c\n"),
    no_headers_at_all=([b"1,a\n2,b\n", b"3,c\n"], {}, b"1,a\n2,b\n3,c\n"),
    titles_and_footers=(
        [b"\xef\xbb\xbfPart 1\nid,name\n1,a\nTotal: 1 rows\n", b"\xef\xbb\xbfPart 2\nid,name\n2,b\n3,c\n"],
        {},
        b"Part 1\nid,name\n1,a\n2,b\n3,c\n",
    ),
    an_unknown_encoding=([b"id,name\n1,a\n", b"id,name\n2,\xe4\n"], {}, b"id,name\n1,a\n2,\xe4\n"),
    a_known_encoding=([b"id,name\n1,\xe4\n"], {"encoding": "latin-1"}, "id,name\n1,ä\n".encode()),
    utf_16=(["id,name\n1,ä\n".encode("utf-16"), "id,name\n2,b\n".encode("utf-16")], {}, "id,name\n1,ä\n2,b\n".encode()),
    only_a_header=([b"id,name\n"], {"allow_empty": True}, b"id,name\n"),
    workbooks=(
        [workbook(["id", "name"], [1, "a"]), workbook(["id", "name"], [2, "b"])],
        {},
        b'"id","name"\n"1","a"\n"2","b"\n',
    ),
    xml=(
        [b"<r><o><id>1</id></o><o><id>2</id></o></r>", b"<r><o><id>3</id><p>a</p><p>b</p></o></r>", b"<r/>"],
        {},
        b'{"id":"1"}\n{"id":"2"}\n{"id":"3","p":["a","b"]}\n',
    ),
    json_keeps_its_numbers=([b'[\n {"id": 1,\n  "p": 19.90}]', b'[{"id":2}]'], {}, b'{"id":1,"p":19.90}\n{"id":2}\n'),
    json_with_a_raw_line_break=([b'[{"id": 1, "a": "b\nc"}]'], {}, b'{"id":1,"a":"b\\nc"}\n'),
    json_lines=(
        [b'{"n":1}\n{"n":2}\n', b'{"n":3,"items":[{"n":4}]}'],
        {},
        b'{"n":1}\n{"n":2}\n{"n":3,"items":[{"n":4}]}\n',
    ),
    an_array_that_php_made_an_object=(
        [b'{"products":[{"n":1},{"n":2}]}', b'{"products":{"4":{"n":3}}}'],
        {},
        b'{"n":1}\n{"n":2}\n{"@key":"4","n":3}\n',
    ),
    plain_lines=([b"A1\nA2\n", b"A3,x\nA4,y"], {}, b'{"line":"A1"}\n{"line":"A2"}\n{"line":"A3,x"}\n{"line":"A4,y"}\n'),
)


@pytest.mark.parametrize(("pages", "settings", "joined"), JOINED)
def test_pages_are_joined(numbered, pages, settings, joined):
    assert read(numbered(*pages, **settings)) == joined


@given(st.lists(st.text(max_size=8), min_size=1, max_size=12), st.integers(1, 5), st.sampled_from(LINKED))
def test_the_records_are_the_same_for_any_page_size(tmp_path_factory, names, size, style):
    items = [{"id": number, "name": name, "next": "/no", "total": number} for number, name in enumerate(names)]
    with Server() as server:
        feeds = {"acme": {"location": Shop(server, style, items, size).url, "pages": True}}
        with feedkit.DownloadManager(tmp_path_factory.mktemp("cache"), feeds) as manager:
            assert records(manager) == items


def test_a_page_that_is_too_large_for_memory_is_joined_too(numbered):
    header, *rows = csv(400_000).splitlines(keepends=True)
    assert md5(read(numbered(header + b"".join(rows[:-1]), header + rows[-1]))) == md5(csv(400_000))


# All or nothing

FIRST = as_json({"products": ITEMS[:2]})
BAD_PAGES = cases(
    a_web_page=(FIRST, b"<html>Maintenance</html>", "page 2 failed: it is a web page"),
    an_error=(FIRST, as_json({"error": "quota exceeded"}), "page 2 failed: it is an error message"),
    a_message=(FIRST, as_json({"detail": "Slow down"}), "page 2"),
    a_notice=(FIRST, b"Try again later", "another format"),
    another_list=(FIRST, as_json({"orders": ITEMS[2:4]}), "no list 'products'"),
    a_bare_list=(FIRST, as_json(ITEMS[2:4]), "page 2 can't be read"),
    cut_json=(FIRST, json.dumps({"products": ITEMS[2:9]}).encode()[:-30], "cut off"),
    a_400=(FIRST, status(400), "page 2 failed: .* 400"),
    a_403=(FIRST, status(403), "page 2 failed: .* 403"),
    the_same_page=(FIRST, FIRST, "circle; check that the server takes `{page}`"),
    other_columns=(csv(), b"id,price,name\n7,1.00,x\n", "other columns"),
    only_other_names=(csv(), b"id,name,cost\n", "other columns"),
    a_notice_for_a_table=(csv(), b"Too many requests\n", "page 2"),
    a_cut_row=(csv(), b"id,name,price\n70,x,1.00\n71,y", "page 2.*last row is cut off"),
    another_root=(b"<r><o><id>1</id></o><o><id>2</id></o></r>", b"<busy/>", "another kind of document"),
    a_gap=(as_json(ITEMS[:2], {"X-Total-Count": 6}), status(404), "2 records, and the server counts 6"),
)


@pytest.mark.parametrize(("first", "second", "words"), BAD_PAGES)
def test_a_bad_page_is_not_taken_for_the_end(numbered, first, second, words):
    with pytest.raises(feedkit.FeedError, match=words):
        raise failure(numbered(first, second))


@pytest.mark.parametrize("step", [status(404), b"", as_json([], {"X-WP-Total": 501})], ids=["404", "blank", "no link"])
def test_a_next_page_that_is_named_must_be_there(acme, server, step):
    Shop(server, "woocommerce", ITEMS).faults[3] = [ok(step) if isinstance(step, bytes) else step] * 9
    assert isinstance(
        failure(acme(pages=True, allow_empty=True)),
        feedkit.SourceUnavailable | feedkit.FeedEmpty | feedkit.InvalidContent,
    )


@pytest.mark.parametrize("has_new_records", [False, True])
def test_a_circle_publishes_nothing(acme, server, has_new_records):
    def page(exchange):
        number = len(server.requests)
        items, address = (products(2, 2 * number), "/feed") if has_new_records else (ITEMS[:2], f"/feed?{number}")
        as_json(items, link_to(address))(exchange)

    assert "circle" in str(failure(acme(page, pages=True)))
    assert len(server.requests) <= 3


def test_endless_empty_pages_are_given_up(acme, server):
    manager = acme(lambda exchange: as_json([], link_to(f"?{len(server.requests)}"))(exchange), pages=True)
    assert ("20 pages in a row" in str(failure(manager)), len(server.requests)) == (True, 21)


@pytest.mark.parametrize("style", ["woocommerce", "django", "bigcommerce"])
def test_a_total_that_changes_publishes_nothing_and_is_tried_again(acme, server, style):
    shop = Shop(server, style, list(ITEMS))

    def delete_one(exchange):
        del shop.items[0]
        shop(exchange)

    shop.faults[3] = [delete_one]
    assert "changed from 501 to 500" in str(failure(acme(pages=True, retries=0)))
    shop.faults[3] = [delete_one]
    assert records(acme(pages=True)) == ITEMS[2:]


def test_a_total_that_is_only_the_pages_own_is_ignored(numbered):
    pages = (as_json({"total": len(part), "products": part}) for part in (ITEMS[:3], ITEMS[3:4]))
    assert records(numbered(*pages)) == ITEMS[:4]


def test_a_next_page_without_an_address_is_refused(acme):
    error = failure(acme(as_json({"products": ITEMS[:2], "next_cursor": "abc"}), pages=True))
    assert (error.finding, "`{page}`" in error.advice) == ("it has a next page, but gives no address for it", True)


def test_a_page_without_a_length_must_end_alike_twice(numbered, server):
    server.script("/part-2", unsized(b"3,d,1"), unsized(b"3,d,1.50\n"))
    assert read(numbered(csv(3))) == csv(3) + b"3,d,1.50\n"


# Retries, limits, progress and cancel


def test_each_page_has_its_own_retries_and_none_starts_again(acme, server):
    shop = Shop(server, "shopify", ITEMS)
    cut = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{")
    shop.faults = {
        2: [status(500), cut, status(503)],
        4: [status(502), status(429), status(429, {"Retry-After": "0.1"})],
    }
    assert records(acme(pages=True)) == ITEMS
    assert shop.asked == [1, 2, 2, 2, 2, 3, 4, 4, 4, 4, 5, 6]


def test_a_page_that_keeps_failing_ends_the_download(acme, server):
    shop = Shop(server, "shopify", ITEMS)
    shop.faults[2] = [status(503)] * 9
    error = failure(acme(pages=True, retries=2))
    assert (shop.asked, error.transient, error.finding[:14]) == ([1, 2, 2, 2], True, "page 2 failed:")


@pytest.mark.parametrize(("seconds", "is_waited_out"), [(2, True), (120, True), (3600, False)])
def test_a_429_is_waited_out_for_up_to_five_minutes(acme, server, monkeypatch, seconds, is_waited_out):
    shop, waits = Shop(server, "django", ITEMS), []
    monkeypatch.setattr(Job, "sleep", lambda job, seconds: waits.append(seconds))
    shop.faults[3] = [status(429, {"Retry-After": seconds})]
    error = acme(pages=True).submit("acme").exception(30)
    if is_waited_out:
        assert (error, waits, shop.asked) == (None, [seconds], [1, 2, 3, 3, 4, 5, 6])
    else:
        assert (error.retry_after, waits, shop.asked) == (seconds, [], [1, 2, 3])


def test_a_broken_page_resumes(numbered, server):
    header, *rows = csv(200).splitlines(keepends=True)
    second = header + b"".join(rows[100:])
    server.script("/part-2", static(second, cut=700), static(second))
    assert read(numbered(csv(100))) == csv(200)
    assert server.requests[2].headers["Range"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_max_size_counts_all_pages(numbered, pack):
    pages = [pack(csv(200, tag)) for tag in "abc"]
    assert isinstance(failure(numbered(*pages, max_size=len(csv(200)) * 2)), feedkit.FeedTooLarge)


def test_max_size_counts_what_is_not_a_record_too(numbered):
    pages = [as_json({"notes": "x" * 1000, "products": [item]}) for item in ITEMS[:5]]
    assert isinstance(failure(numbered(*pages, max_size=3000)), feedkit.FeedTooLarge)


def test_the_deadline_counts_all_pages(acme, server):
    Shop(server, "django", ITEMS).faults[2] = [status(429, {"Retry-After": 200})]
    assert failure(acme(pages=True, deadline=0.3)).setting == "deadline"


@pytest.mark.parametrize("is_waiting", [False, True], ids=["in a page", "between pages"])
def test_progress_counts_all_pages_and_a_cancel_ends_it(numbered, server, folder, is_waiting):
    third = status(429, {"Retry-After": 200}) if is_waiting else Stall(csv(50, "c"), 10)
    future = (manager := numbered(csv(50), csv(50, "b"), third)).submit("acme")
    until(lambda: manager.status_download("acme").get("bytes") == 2 * len(csv(50)) + 10 * (not is_waiting))
    assert "size" not in manager.status_download("acme")
    assert manager.cancel_download("acme")
    assert isinstance(future.exception(30), feedkit.DownloadCancelled)
    assert manager.get_feed_history("acme") == []
    manager.close()
    assert list((folder / "work").iterdir()) == []


def test_memory_does_not_grow_with_the_pages(new_manager, server):
    def peak(count):
        def page(exchange):
            server.requests.clear()
            number = int(exchange.target.partition("?")[2])
            as_json([{"id": number, "text": "x" * 200_000}] if number <= count else [])(exchange)

        manager = new_manager({count: {"location": server.script("/feed", page) + "?{page}", "strict": False}})
        tracemalloc.start()
        try:
            manager.submit(count).result(60)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) < peak(100) + 20_000_000  # the pages have 100 MB more


# Where requests and logins go


def test_a_login_goes_only_to_the_feeds_origin(acme, server, other_server, folder):
    server.script("/two", as_json(ITEMS[1:2], link_to(other_server.url + "/three?key=SECRET")))
    other_server.script("/three", as_json(ITEMS[2:3], link_to(server.url + "/four")))
    server.script("/four", as_json(ITEMS[3:4]))
    first = as_json(ITEMS[:1], link_to("/two") | {"Set-Cookie": "session=SECRET"})
    manager = acme(first, pages=True, username="me", password="SECRET", headers={"X-Key": "SECRET"})
    assert records(manager) == ITEMS[:4]
    sent = [
        {name in request.headers for name in ("Authorization", "X-Key", "Cookie")}
        for request in (*server.requests[1:], *other_server.requests)
    ]
    assert sent == [{True}, {True}, {False}]
    manager.close()
    assert b"SECRET" not in stored_bytes(folder)


def test_a_token_serves_all_pages(acme, server, other_server):
    Shop(server, "django", ITEMS)
    oauth2 = {"token_url": other_server.script("/t", b'{"access_token": "a"}'), "client_id": "a", "client_secret": "b"}
    read(acme(pages=True, oauth2=oauth2))
    assert ({one.headers["Authorization"] for one in server.requests}, len(other_server.requests)) == ({"Bearer a"}, 1)


def test_a_next_page_on_plain_http_is_asked_over_the_feeds_tls(new_manager, requests_mock):
    requests_mock.get("https://shop.example/one", json={"next": "http://shop.example/two", "results": ITEMS[:2]})
    requests_mock.get("https://shop.example/two", json={"next": None, "results": ITEMS[2:3]})
    feeds = {"acme": {"location": "https://me:pw@shop.example/one", "pages": True}}
    assert records(new_manager(feeds)) == ITEMS[:3]
    assert "Authorization" in requests_mock.last_request.headers


@pytest.mark.parametrize("allow_private", [False, True])
def test_a_public_page_cannot_lead_to_a_private_address(acme, other_server, monkeypatch, allow_private):
    verdicts = [True]
    monkeypatch.setattr(network, "is_public", lambda address: bool(verdicts and verdicts.pop()))
    first = as_json(ITEMS[:2], link_to(other_server.script("/two", as_json(ITEMS[2:3]))))
    error = acme(first, pages=True, allow_private=allow_private).submit("acme").exception(30)
    assert (isinstance(error, feedkit.UntrustedSource), len(other_server.requests)) == (
        not allow_private,
        allow_private,
    )


@pytest.mark.parametrize(
    "address", ["file:///SECRET", "ftp://127.0.0.1/SECRET", "s3://bucket/SECRET", "http://[SECRET"]
)
def test_a_next_page_must_be_on_http(acme, address):
    error = failure(acme(as_json({"nextLink": address, "value": ITEMS[:2]}), pages=True))
    assert ("points to" in str(error), "SECRET" in str(error)) == (True, False)


def test_a_config_server_may_ask_for_pages(new_manager, server, other_server):
    other_server.script("/acme", as_json({"location": Shop(server, "odata", ITEMS).url, "pages": True}))
    manager = new_manager(config_server=other_server.url + "/{feed_id}", defaults={"allow_private": True})
    assert records(manager) == ITEMS


# The hold for a next page


@pytest.mark.parametrize("style", LINKED)
def test_a_first_page_is_held_and_pages_mends_it(acme, server, style):
    Shop(server, style, ITEMS)
    error = acme().submit("acme").exception(30)
    assert (type(error), error.setting, error.value) == (feedkit.FeedHeld, "pages", "true")
    assert records(acme(pages=True)) == ITEMS


@pytest.mark.parametrize("compare", ["bytes", "content"])
@pytest.mark.parametrize("style", LINKED)
def test_a_shop_that_outgrows_its_first_page_is_held_until_that_is_accepted(acme, server, style, compare):
    shop, manager = Shop(server, style, ITEMS[:100]), acme(compare=compare)
    read(manager)
    shop.items = ITEMS[:130]
    for _ in range(2):
        with pytest.raises(feedkit.FeedHeld, match="first of several pages"):
            read(manager)
    manager.accept("acme")
    assert records(manager) == ITEMS[:100]
    shop.items = ITEMS[1:130]
    assert records(manager) == ITEMS[1:101]
    assert records(acme(pages=True)) == ITEMS[1:130]
    assert manager.feed_cache.check() == []


def test_a_304_does_not_hide_a_new_next_page(acme, server):
    manager = acme(static(csv()), static(csv(), headers=link_to("/two")))
    read(manager)
    for _ in range(2):
        with pytest.raises(feedkit.FeedHeld):
            read(manager)
    assert len(server.requests) == 4


@pytest.mark.parametrize("padding", [1, 2000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("beside", "is_held"),
    [
        ({"links": [{"rel": "self", "href": "/a"}, {"rel": "next", "href": "/b"}]}, True),
        ({"next_page_url": "https://shop.example/?page=2"}, True),
        ({"meta": {"next_page": 2}}, True),
        ({"nextPageToken": "CgA"}, True),
        ({"has_more": True}, True),
        ({"has-more": True}, True),
        ({"total": 5000, "skip": 0}, True),
        ({"totalElements": 5000}, True),
        ({"page": 1, "total_pages": 3}, True),
        ({"meta": {"current_page": 1, "last_page": 2}}, True),
        ({"hydra:view": {"hydra:next": "/b"}}, True),
        ({"page": 0, "total_pages": 1}, False),
        ({"total": 1}, False),
        ({"next-page": "/b"}, True),
        ({"has_more": False, "next": "/b"}, False),
        ({"next": None, "next_page": 0, "next_cursor": ""}, False),
        ({"next": "2026-01-31T03:00:00Z"}, False),
        ({"next_update": "/b", "shop": {"next": "/b"}}, False),
    ],
)
def test_what_counts_as_a_next_page(acme, beside, is_held, padding):
    manager = acme(as_json({"products": [item | {"next": "/p"} for item in products(padding)], **beside}))
    assert isinstance(manager.submit("acme").exception(30), feedkit.FeedHeld) == is_held


def test_a_record_of_json_lines_names_no_next_page(acme):
    assert read(acme(body := b'{"id": 1, "next": "/2"}\n{"id": 2, "next": "/3"}\n')) == body


def test_strict_false_switches_the_hold_off(acme, server):
    Shop(server, "woocommerce", ITEMS)
    assert records(acme(strict=False)) == ITEMS[:100]


@pytest.mark.parametrize(("total", "is_held"), [("25", True), ("11", False)])
def test_far_fewer_records_than_a_header_counts_are_a_first_page(acme, total, is_held):
    error = acme(static(csv(10), headers={"X-Total-Count": total})).submit("acme").exception(30)
    assert ("`{page}`" in str(error), error is None) == (is_held, not is_held)
