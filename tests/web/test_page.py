"""The status page's HTML: the list, a feed's page, causes in plain words, and the evidence for a decision."""

import contextlib
import csv as csv_module
import io
import json
import re
import zipfile
from unittest.mock import Mock

import pytest
from werkzeug.exceptions import abort

import feedkit
from feedkit.cache.db.base import CatalogBusy
from feedkit.config.listing import FeedListing
from feedkit.errors import BY_CODE
from feedkit.web.causes import OWN_FAULTS, SUPPLIER_FAULTS, explain
from feedkit.web.list_page import MANY_FEEDS
from tests.support import csv, free_port, md5, read, until
from tests.support.any_site import new_site
from tests.support.http import Stall, status
from tests.support.web import listed, texts, visitor

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def refreshed(ask, response):
    [address] = texts(response, "//main/@data-refresh")
    return ask(address)


def compared(ask, address="/?feed=acme"):
    """The page, once its comparison has ended."""

    def finished():
        response = ask(address)
        return None if 'class="working"' in response.text else response

    return until(finished)


def figures(response):
    return texts(response, "//dl[@class='figures']//dd")


@pytest.fixture
def held(acme):
    """A manager whose feed has `old` as its version, and holds `new`."""

    def make(old, new, **settings):
        read(manager := acme(old, new, **{"max_shrink": 0.01, **settings}))
        manager.submit("acme").exception()
        assert manager.list_feeds("acme")[0]["held"]
        return manager

    return make


# The list


def test_the_list_puts_failing_feeds_first_and_searches_ids_and_errors(new_manager, server):
    steps = {"a-fine": [csv()], "b-new": [csv()], "c-busy": [busy := Stall(csv(), after=5)], "e-gone": [status(404)]}
    steps["d-retried"] = [status(403), retry := Stall(csv())]
    manager = new_manager({name: server.script(f"/{name}", *steps[name]) for name in steps})
    for name in "a-fine", "d-retried", "e-gone":
        manager.submit(name).exception()
    for name, stall in ("c-busy", busy), ("d-retried", retry):
        manager.start_download(name, force_download=True)
        stall.wait()
    ask = visitor(manager)
    assert listed(ask("/")) == ["e-gone", "d-retried", "c-busy", "b-new", "a-fine"]
    assert listed(ask("/?q=+A-FINE")) == ["a-fine"]
    assert listed(ask("/?q=answered+not+found")) == listed(ask("/?q=feed_not_found")) == ["e-gone"]
    assert listed(ask("/?state=running")) == ["d-retried", "c-busy"]
    until(lambda: f'value="5" max="{len(csv())}">' in ask("/").text)


def test_a_long_list_is_paged_and_read_once_for_many_requests_but_its_rows_are_live(new_manager, server):
    feeds = dict.fromkeys((f"shop-{number:04}" for number in range(1050)), server.url)
    ask = visitor(manager := new_manager(feeds), reuse_listing=1e6)
    ask_afresh = visitor(manager, reuse_listing=0)
    assert listed(ask_afresh("/"))[0] == "shop-0000"
    assert listed(ask("/")) == listed(ask("/?page=-1")) == list(feeds)[:100]
    assert listed(ask("/?page=11")) == listed(ask("/?page=99")) == list(feeds)[1000:]
    manager.submit("shop-0007").exception()
    assert listed(ask("/"))[0] == "shop-0000"
    assert "answered 404" in ask("/").text
    assert listed(ask_afresh("/"))[0] == "shop-0007"


def test_a_request_reuses_a_long_list_that_another_is_reading_again(new_manager, monkeypatch):
    manager = new_manager({f"shop-{number:04}": {} for number in range(MANY_FEEDS)})
    ask, overview, full_reads = visitor(manager, reuse_listing=0), FeedListing.overview, []
    ask("/")

    def overview_during_another_request(listing):
        full_reads.append(listing)
        assert len(full_reads) == 1
        assert listed(ask("/"))[0] == "shop-0000"
        return overview(listing)

    monkeypatch.setattr(FeedListing, "overview", overview_during_another_request)
    ask("/")
    assert len(full_reads) == 1


def test_a_long_list_is_read_again_after_a_read_has_failed(new_manager, monkeypatch):
    manager = new_manager({f"shop-{number:04}": {} for number in range(MANY_FEEDS)})
    ask = visitor(manager, reuse_listing=0)
    ask("/")
    with monkeypatch.context() as patches:
        patches.setattr(FeedListing, "overview", Mock(side_effect=CatalogBusy()))
        assert ask("/").status_code == 503
    manager.pause("shop-0007")
    assert listed(ask("/?state=paused")) == ["shop-0007"]


def test_a_refresh_keeps_the_rows_on_screen_and_adds_new_ones_at_the_end(new_manager, server):
    ask = visitor(manager := new_manager(lambda feed_id: server.url))
    for feed_id in "b", "c":
        manager.submit(feed_id).exception()
    first = ask("/")
    assert texts(first, "//a[@id='sort-again']") == []
    manager.submit("a").exception()
    manager.forget("b")
    second = refreshed(ask, first)
    assert texts(second, "//tbody/tr/td[@colspan] | //a[@class='id']") == ["This feed has been removed.", "c", "a"]
    [address] = texts(second, "//a[@id='sort-again']/@href")
    assert listed(ask(address)) == ["a", "c"]


def test_a_refresh_address_stays_short_whatever_the_ids(new_manager):
    ask = visitor(new_manager({f"{number:03}" + "€" * 250: {} for number in range(120)}))
    [address] = texts(ask("/"), "//main/@data-refresh")
    assert len(address) < 2000
    assert listed(ask(address)) == listed(ask("/"))


def test_a_cancelled_download_is_no_failure(acme):
    (manager := acme(stall := Stall(csv()))).start_download("acme")
    stall.wait()
    manager.cancel_download("acme")
    assert listed(visitor(manager)("/?state=never+fetched")) == ["acme"]
    assert texts(visitor(manager)("/?feed=acme"), "//*[@id='failures']//tbody/tr") == ["None."]


def for_all(ask, query, action):
    [address] = texts(ask(f"/?{query}"), f"//*[@id='all-{action}']/@data-action")
    return lambda: ask(address, "POST")


def test_an_action_for_all_takes_only_the_feeds_that_were_asked_about_and_are_allowed(new_manager, server):
    feeds = dict.fromkeys(["a-1", "a-2", "b"], server.url)
    ask = visitor(manager := new_manager(feeds), lambda request: request.args.get("id") != "a-2")
    pause = for_all(ask, "q=a-", "pause")
    feeds["a-3"] = server.url
    ask("/")
    assert pause().status_code == 409
    assert (
        for_all(ask, "q=a-", "pause")().json["message"] == "Paused 2 feeds. Left alone: 1 not allowed with your login."
    )
    assert [feed["feed_id"] for feed in manager.list_feeds() if feed["paused"]] == ["a-1", "a-3"]
    assert texts(ask("/"), "//*[@id='for-all']") == []


def test_the_list_and_the_metrics_agree_with_the_summaries_in_every_state(new_manager, server, tmp_path):
    steps = {
        "well": [csv()],
        "failed": [csv(), status(404)],
        "held": [csv(50), csv(2)],
        "paused": [csv()],
        "bad": [csv()],
    }
    steps |= {"retired": [csv()], "forgotten": [csv()], "running": [csv(), csv(), Stall(csv())]}
    feeds = {name: server.script(f"/{name}", *steps[name]) for name in steps}
    with new_manager(feeds) as first:
        for name in [*steps] * 2:
            first.submit(name, force_download=True).exception()
        first.pause("paused")
        first.forget("forgotten")
    del feeds["retired"], feeds["forgotten"]
    manager = new_manager(feeds | {"bad": {"retries": "x"}, "new": "https://bücher.example/"}, tolerate_bad_feeds=True)
    manager.start_download("running", force_download=True)
    until(manager.list_running)
    ask = visitor(manager)
    expected = {
        "finished": ["well"],
        "failed": ["bad", "failed"],
        "not configured": ["retired"],
        "never fetched": ["new"],
    }
    expected |= {name: [name] for name in ("held", "paused", "running")}
    assert {state: listed(ask(f"/?state={state}")) for state in expected} == expected
    assert listed(ask("/?q=Bücher.example")) == listed(ask("/?q=https://bücher.example:8443/a")) == ["new"]
    streaks = dict(re.findall(r'streak\{feed_id="(.*)"\} (\d+)', ask("/metrics").text))
    assert streaks == {feed["feed_id"]: str(feed["failures"]) for feed in manager.list_feeds()}


# A feed's page


@pytest.mark.parametrize(("gaps", "middle"), [((10_000, 30_000), 230), ((0, 0), 360)])
@pytest.mark.parametrize("catalog", [None])  # PostgreSQL has its own clock
def test_a_feeds_page_has_versions_a_plot_and_attempts(acme, monkeypatch, gaps, middle):
    manager, now = acme(b"a" * 100, b"b" * 50, b"c" * 200, status(404)), 1.7e9
    monkeypatch.setattr("time.time", lambda: now)
    for gap in *gaps, 0, 0:
        manager.submit("acme").exception()
        now += gap
    text = visitor(manager)("/?feed=acme").text
    assert re.findall(r"changes=(v\d)", text) == ["v3", "v2", "v1"]
    points = [(float(x), float(y)) for x, y in re.findall(r'<circle cx="(.*?)" cy="(.*?)"', text)]
    assert points == [(100, 67.5), (middle, 93.8), (620, 15)]
    assert re.search(r"30 days.*feed_not_found.*Recent attempts.*answered 404.*New version v3", text, re.S)


def test_a_feeds_page_lists_a_hundred_failures_and_counts_the_rest(acme):
    manager = acme(*[status(403), status(404)] * 52)
    for _ in range(103):
        manager.submit("acme", force_download=True).exception()
    rows = texts(visitor(manager)("/?feed=acme"), "//*[@id='failures']//tbody/tr")
    assert (len(rows), rows[-1]) == (101, "And 3 before these.")


def test_only_the_buttons_that_authorize_admits_are_offered(held):
    def authorize(request):
        if request.path.endswith("/accept"):
            abort(403)
        return request.method == "GET" or (request.method, request.path) == ("POST", "/feeds/-/download")

    ask = visitor(held(csv(100), csv(5)), authorize)
    assert texts(ask("/?feed=acme"), "//button[@data-action]") == texts(ask("/"), "//main//button") == ["Fetch now"]


def test_a_browser_gets_errors_as_a_page(acme):
    response = visitor(acme())("/?feed=acme&changes=<b>", headers=BROWSER)
    assert (response.status_code, texts(response, "//h1")) == (404, ["That file is no longer stored."])
    assert "<b>" not in response.text
    response = visitor(acme(), lambda request: False)("/", headers=BROWSER)
    assert (response.status_code, "WWW-Authenticate" in response.headers) == (401, True)
    assert "Reload this page to log in." in response.text


def test_the_pages_script_gets_errors_in_plain_words_and_no_login_box(new_manager):
    manager, script = new_manager({"acme": {}}), {"X-Requested-With": "feedkit-page"}
    response = visitor(manager)("/feeds/acme/download", "POST", script)
    assert response.json["error_message"] == "No address has been set up for this feed."
    response = visitor(manager, lambda request: False)("/", headers=script)
    assert (response.status_code, "WWW-Authenticate" in response.headers) == (401, False)


def test_a_button_that_the_storage_refuses_gives_the_reason(acme, folder):
    ask = visitor(manager := acme(csv(1), csv(2)))
    read(manager), read(manager)
    next(folder.rglob(md5(csv(1)))).unlink()
    message = ask("/feeds/acme/rollback", "POST", {"X-Requested-With": "feedkit-page"}).json["error_message"]
    assert message.startswith("Our own storage has a fault. For the operator: v1 is damaged or missing")


# Causes


@pytest.mark.parametrize(
    ("error", "sentence", "advice"),
    [
        (
            feedkit.FeedNotFound("x answered 404", "acme", advice="check `location`"),
            "The feed's file was not found: x answered 404.",
            "check `location`",
        ),
        (
            feedkit.FeedHeld(r"""`price` and the fields 'a; b', "c'`d" and 'e\'"; f' are gone""", held=True),
            r"""The new file looks wrong: "price" and the fields 'a; b', "c'`d" and 'e\'"; f' are gone.""",
            "it is held, and `accept` publishes it",
        ),
        (feedkit.SourceUnavailable("it is down", advice="wait", own_fault=True), "There is a fault on our side.", None),
        (feedkit.CacheError("/srv/cache is full", advice="free some space"), "Our own storage has a fault.", None),
        (feedkit.FeedError("it broke"), "Something went wrong.", None),
    ],
)
def test_a_cause_names_no_setting_and_the_advice_loses_nothing(error, sentence, advice):
    cause = explain(error.code, error.fields())
    assert (cause.sentence, cause.advice) == (sentence, advice or str(error))


def test_a_backtick_in_a_suppliers_name_is_not_taken_for_a_setting(acme):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a`b.csv", csv())
    (manager := acme(archive.getvalue(), member="feed.csv")).submit("acme").exception()
    response = visitor(manager)("/?feed=acme")
    assert texts(response, "//*[@class='advice']/code") == ["member"]
    assert "'a`b.csv'" in texts(response, "//*[@class='advice']")[0]


def test_a_config_server_that_is_down_is_a_fault_on_our_side(new_manager):
    manager = new_manager(config_server=f"http://127.0.0.1:{free_port()}/{{feed_id}}")
    error = manager.submit("acme").exception(30)
    assert explain(error.code, error.fields()).sentence == "There is a fault on our side."


def test_every_error_code_has_a_sentence():
    assert BY_CODE.keys() - SUPPLIER_FAULTS.keys() - OWN_FAULTS.keys() == set()


@pytest.mark.parametrize(
    ("scheme", "settings", "sentence"),
    [
        ("ftp", {"password": "WRONG"}, "The login was not accepted"),
        ("ftp", {"name": "KEY.csv"}, "The feed's file was not found"),
        ("ftpes", {"verify": True}, "The connection is not safe"),
        ("sftp", {"password": "WRONG"}, "The login was not accepted"),
        ("sftp", {"host_key": "SHA256:" + "A" * 43}, "The connection is not safe"),
        ("https", {}, "The connection is not safe"),
    ],
)
def test_failures_of_ftp_sftp_and_tls_are_put_in_words_without_secrets(
    request, new_manager, scheme, settings, sentence
):
    with contextlib.ExitStack() as stack:
        if scheme == "https":
            feed = {"location": request.getfixturevalue("tls_server").script("/KEY", csv())}
        else:
            feed = stack.enter_context(new_site(request, scheme)).feed(**settings)
        (manager := new_manager({"acme": feed})).submit("acme").exception()
    ask = visitor(manager)
    for page in ask("/?q=127.0.0.1"), ask("/?feed=acme"):
        [cause] = texts(page, "//*[@class='cause']")
        assert (cause.startswith(f"{sentence}: "), f"{scheme}://127.0.0.1" in cause, "`" in cause) == (
            True,
            True,
            False,
        )
        assert not re.search("WRONG|KEY", page.text)


# Evidence


def as_xml(count):
    items = "".join(f'<item id="{n}"><name>n{n}</name><tag>a</tag><tag>b</tag></item>' for n in range(count))
    return f"<shop>{items}</shop>".encode()


def as_json(count):
    return json.dumps([{"id": n, "sizes": [1, 2]} for n in range(count)]).encode()


@pytest.mark.parametrize(
    ("old", "new", "counts", "first_line"),
    [
        (as_xml(30), as_xml(2), ["30", "2", "28", "0", "0"], "<shop><item"),
        (as_json(30), as_json(2), ["30", "2", "28", "0", "0"], '[{"id": 0'),
        (csv(30), csv(0), ["30", "0", "30", "0", "0"], "id,name,price"),
        (csv(30), csv(2, "ä").decode().encode("utf-16"), ["30", "2", "28", "0", "2"], "id,name,price 0,ä-0"),
        (csv(30), b"Invalid key", ["30", "1", "30", "1", "0"], "Invalid key"),
    ],
    ids=["xml", "json", "only a header", "utf-16", "a notice"],
)
def test_a_hold_shows_its_counts_and_first_lines(held, old, new, counts, first_line):
    response = compared(visitor(held(old, new)))
    assert figures(response) == counts
    assert texts(response, "//pre")[0].startswith(first_line)


def test_records_that_cannot_be_compared_are_still_counted(held):
    response = compared(visitor(held(csv(30), b"sku,name\n1,a\n2,b\n", key="id")))
    assert figures(response) == ["30", "2"]
    assert "lacks the key 'id'" in texts(response, "//*[@class='problem']")[0]


def test_a_binary_file_shows_no_lines(held):
    response = compared(visitor(held(b"%PDF-" + b"\1\2\3" * 99, b"%PDF-\1\2\3")))
    assert (figures(response), texts(response, "//pre")) == ([], [])
    assert "can't be compared" in response.text


def test_the_feeds_encoding_is_used(held):
    response = compared(visitor(held(csv(30), "id,name,price\n0,Käse,9.99\n".encode("cp1252"), encoding="cp1252")))
    assert "Käse" in texts(response, "//pre")[0]
    assert texts(response, "//table[@id='changed']//td") == ["0", "name", "a-0", "Käse"]


def test_a_damaged_held_file_is_reported_and_the_page_still_works(held, folder):
    manager = held(csv(100), csv(5))
    [path] = folder.rglob(md5(csv(5)))
    path.unlink()
    assert "the held download is damaged or missing" in compared(visitor(manager)).text


def test_a_long_value_is_cut_around_its_change(held):
    def table(word, rows):
        return csv(rows).replace(b"a-0", b"x" * 5000 + word + b"y" * 5000)

    response = compared(visitor(held(table(b"OLD", 200), table(b"NEW", 3))))
    _, _, before, after = texts(response, "//table[@id='changed']//td")
    assert re.fullmatch("…x+OLDy+…", before)
    assert re.fullmatch("…x+NEWy+…", after)
    assert len(response.text) < 15_000


def test_contents_stay_text(held):
    header = b"id,<img src=a>\n"
    old = header + b"".join(b"<img src=%d>,<img src=b>\n" % n for n in range(30))
    response = compared(visitor(held(old, header + "<img src=0>,<img src=c>\u202e\n<img src=d>,e\n".encode())))
    assert figures(response) == ["30", "2", "29", "1", "1"]
    assert "<img" not in response.text
    assert "\u202e" not in response.text


def test_the_pages_of_changes_and_of_a_record_keep_contents_as_text(publish, new_manager):
    feed_id = publish(*(f'"<img a>","<img b>"\n"<img c>",{value}\n' for value in ("1", "2", "<img d>")), key="<img a>")
    for query in "changes=v3&key=<img", "record=<img c>&plot=<img e>", "record=<img f>":
        response = compared(visitor(new_manager()), f"/?feed={feed_id}&{query}")
        assert ("&lt;img" in response.text, "<img" in response.text) == (True, False)


def test_no_cell_of_the_changes_can_become_a_formula(publish, new_manager):
    cells = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "a;=b", 'a;"=b', "a\n=b", "\uff1da", "-5", "-1.5", "a=b"]
    feed_id = publish(json.dumps([{"id": cell, cell: cell} for cell in cells]), key="id")
    saved = visitor(new_manager())(f"/?feed={feed_id}&changes=v1&format=csv")
    assert saved.headers["Content-Disposition"] == f'attachment; filename="{feed_id}-v1-changes.csv"'
    rows = list(csv_module.reader(io.StringIO(saved.data.decode("utf-8-sig"))))[2::2]
    safe = [
        "'=1+1",
        "'+a",
        "'-a",
        "'@a",
        "' =a",
        "\t'=a",
        "a;'=b",
        "a;'\"=b",
        "a\n'=b",
        "'\uff1da",
        "-5",
        "-1.5",
        "a=b",
    ]
    assert rows == [["added", cell, cell, "", cell] for cell in safe]


def test_a_record_with_a_key_of_several_fields_can_be_typed_or_linked(publish, new_manager):
    feed_id = publish(*(f"shop,sku,price\n1,a,9\n2,a,{price}\n" for price in ("5", "-7")), key=["shop", "sku"])
    ask = visitor(new_manager())
    [linked] = texts(compared(ask, f"/?feed={feed_id}&changes=v2"), "//*[@class='key']/a/@href")
    for address in linked, f"/?feed={feed_id}&record=2,+a":
        assert texts(compared(ask, address), "//circle") == ["v1: 5", "v2: -7"]


@pytest.mark.parametrize("refused", ["held", "v1"])
def test_contents_are_shown_only_to_those_who_may_download_both_files(held, refused):
    ask = visitor(held(csv(100, "secret"), csv(5, "secret")), lambda request: request.args.get("history") != refused)
    response = ask("/?feed=acme")
    assert "does not allow you to see" in response.text
    assert "secret" not in response.text
    for query in "changes=v1", "changes=v1&format=csv", "record=1":
        assert ("secret" in compared(ask, f"/?feed=acme&{query}").text) == (refused == "held")
    assert ask("/?feed=acme&changes=held&format=csv").status_code == 403


def test_a_version_is_compared_with_the_one_before_if_that_is_stored(acme):
    ask = visitor(manager := acme(csv(1), csv(2), csv(4), history=2))
    read(manager), read(manager), read(manager)
    oldest = manager.get_feed_history("acme")[-1]["version"]
    assert figures(compared(ask, "/?feed=acme&changes=v3")) == ["2", "4", "0", "2", "0"]
    response = compared(ask, f"/?feed=acme&changes={oldest}")
    assert "No earlier version is stored" in response.text
    assert len(figures(response)) == 1


def test_another_process_of_the_server_does_not_compare_what_is_on_screen(held):
    manager = held(csv(100), csv(5))
    response = refreshed(visitor(manager), compared(visitor(manager)))
    assert texts(response, "//*[@data-keep]") == [""]
    assert texts(refreshed(visitor(manager), response), "//*[@data-keep]") == [""]


def test_a_hold_shows_its_field_before_and_after(held):
    page = compared(visitor(held(csv(30), csv(30).replace(b"9.99", b"0.00"))))
    assert texts(page, "//*[@id='hold-cause']") == [
        'The new file looks wrong: "price" is 0 in 30 of 30 records, and was in none.'
    ]
    rows = texts(page, "//table[@id='held-field']//*[self::th or self::td]")
    assert rows[:3] + rows[9:15] == [
        "price",
        "Before",
        "After",
        "Zero",
        "0%",
        "100%",
        "Median of the other numbers",
        "9.99",
        "",
    ]
    assert rows[-3:] == ["Most frequent", "9.99", "0.00"]


def test_the_page_tells_what_is_left_out_and_which_encoding_it_guessed(held):
    old, new = (
        csv(rows, tag="x").replace(b"x-", "Größe für Männer ".encode("cp1252")) + b",a,1\n" for rows in (90, 30)
    )
    page = compared(visitor(held(old, new)))
    assert texts(page, "//*[@id='left-out']")[0].startswith("1 record is left out, on line 32")
    assert "cp1252" in texts(page, "//*[@id='guessed-encoding']")[0]
    assert "Größe" in texts(page, "//*[@id='first-lines']")[0]


def test_an_unreadable_table_is_not_taken_for_an_empty_list_or_an_unknown_feed(new_manager, tmp_path):
    ask = visitor(new_manager(feeds_from=tmp_path / "merchants.csv"))
    assert ("merchants.csv" in texts(ask("/"), "//*[@id='incomplete']")[0], ask("/feeds/a").status_code) == (True, 422)
