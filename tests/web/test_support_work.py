"""What support staff do on the page, in Chromium: follow a product, deal with a supplier, and not be misled."""

import csv as csv_module
import io
import json
import re
import sys
import unicodedata
from urllib.parse import urljoin

import pytest
import requests
from selenium.webdriver import Keys

from tests.support import csv, free_port, until
from tests.support.browser import FETCH, PHONE, PREFIX, STATE, Tab, behind_nginx, fetch
from tests.support.daemons import Daemon
from tests.support.http import Stall, ok, status
from tests.support.web import BEARER, TOKEN

pytestmark = pytest.mark.services

MAINTENANCE = ok(b"<html><title>Back soon</title>Maintenance</html>", {"Content-Type": "text/html"})


def table(prices, extra_fields=0):
    """Product n has the n-th price, in each of its fields."""
    header = ",".join(["sku", "price", *(f"price{number}" for number in range(extra_fields))])
    rows = [",".join([f"P{number}", *[str(price)] * (extra_fields + 1)]) for number, price in enumerate(prices)]
    return "\n".join([header, *rows, ""]).encode()


def link(tab, selector):
    return urljoin(tab.root, tab.find(selector).get_dom_attribute("href"))


def confirm(tab, selector):
    """Returns the question."""
    tab.click(selector)
    question = tab.driver.switch_to.alert.text
    tab.driver.switch_to.alert.accept()
    return question


# Changes and records


def test_all_changes_come_in_pages_with_all_their_fields_and_can_be_searched_and_saved(visit, fleet):
    manager = fleet({"acme": [table([10] * 300, 14), table([11] * 120 + [10] * 180, 14)]}, fetches=2)
    tab, seen = visit(manager, "?feed=acme&changes=v2"), []
    for shown in "1 to 50", "51 to 100", "101 to 120":
        tab.says("#top-pager", shown)
        seen += tab.texts("#changes .key")
        assert len(tab.texts("#changes tbody tr:first-child li")) == 15
        tab.click("#bottom-pager-next")
    assert seen == [f"P{number}" for number in range(120)]
    assert len(requests.get(link(tab, "#download-csv"), headers=BEARER).text.splitlines()) == 1 + 120 * 15
    tab.find("#key").send_keys("p11")
    tab.site.wait_for_refresh()  # what is typed outlasts it
    tab.press("9", Keys.ENTER)
    tab.shows("#changes .key", "P119")
    saved = requests.get(link(tab, "#download-csv"), headers=BEARER).content.decode("utf-8-sig")
    assert list(csv_module.reader(io.StringIO(saved)))[1] == ["changed", "P119", "price", "10", "11"]


def test_white_space_shows_where_only_that_differs(visit, fleet):
    old = b'id,name\n1,red hat\n2,blue hat\n3,a b\n4,"x\ny"\n'
    new = 'id,name\n1,red hat \n2,blue\xa0hat\n3,a c\n4,"x y"\n'.encode()
    tab = visit(fleet({"acme": [old, new]}, fetches=2, key="id"), "?feed=acme&changes=v2")
    tab.shows("#changes ins", "red␣hat␣", r"blue\xa0hat", "a c", "x␣y")
    tab.shows("#changes del", "red␣hat", "blue␣hat", "a b", r"x\ny")


@pytest.mark.parametrize("settings", [{"key": "id"}, {}], ids=["key", "guess"])
def test_a_record_has_a_page_with_a_plot_of_a_chosen_number(visit, fleet, settings):
    def export(price, stock):
        others = [{"id": f"P{number}", "offer": {"stock": 1, "price": "5,00 EUR"}} for number in range(30)]
        return json.dumps(
            [*others, {"id": "a/b&c", "offer": {"stock": stock, "price": price}}][: None if price else -1]
        )

    steps = [export(*one).encode() for one in [("20,00 EUR", 1), ("10,00 EUR", 2), ("", 0), ("15,00 EUR", 3)]]
    tab = visit(fleet({"acme": steps}, fetches=4, **settings), "?feed=acme&changes=v2")
    tab.click("#changes .key a")
    tab.shows("#record-changes td:nth-child(3)", "added", "removed", "changed", "first seen")
    tab.says("#record-changes", "offer.price 20,00 EUR → 10,00 EUR")
    tab.shows("#plotted [aria-current=true]", "offer.price")
    first, second, last = (box["y"] for box in tab.boxes("circle"))
    assert (first < last < second, tab.evaluate("plot.querySelector('circle').textContent")) == (True, "v1: 20")
    tab.click("#plot-2")
    tab.shows("#plotted [aria-current=true]", "offer.stock")
    assert [box["y"] for box in tab.boxes("circle")] == [second, last, first]
    for key, selector, text in ("P7", "#record-state", "5,00 EUR"), ("nosuch", "#no-record", "No stored version"):
        tab.click("h1 a")
        tab.find("[name=record]").send_keys(key, Keys.ENTER)
        tab.says(selector, text)


def test_a_table_in_windows_1252_is_compared_in_the_suggested_encoding(visit, fleet):
    old, new = (
        csv(40).replace(b"a-", "Größe für Männer ".encode("cp1252")).replace(b" 7,9.99", end)
        for end in (b" 7,9.99", b" 7,8.99")
    )
    tab = visit(fleet({"acme": [old, new, old[:200].rpartition(b"\n")[0]]}, fetches=3), "?feed=acme")
    tab.says("pre", "Größe für Männer")
    tab.says("#guessed-encoding", "read as cp1252, which is a guess")
    tab.click("#changes-v2")
    tab.click("#changes .key a")
    tab.says("#record-state", "Größe für Männer 7")


# A whole supplier


@pytest.fixture
def suppliers(new_manager, server):
    """105 feeds on `localhost` get a maintenance page once, and two others work."""
    feeds = {
        f"shop-{n}": server.script(f"/{n}", MAINTENANCE, csv()).replace("127.0.0.1", "localhost") for n in range(105)
    }
    manager = new_manager(
        feeds | dict.fromkeys(["Müller Möbel", "Müller Garten"], server.script("/fine", csv())), defaults={"retries": 0}
    )
    fetch(manager, *manager.feed_ids())
    return manager


def test_a_search_finds_hosts_several_words_and_decomposed_letters(visit, suppliers):
    tab = visit(suppliers)
    assert set(tab.texts(".host")) == {"localhost"}
    for words, found in (
        ("LocalHost", 105),
        ("web page localhost", 105),
        (unicodedata.normalize("NFD", "möbel müller"), 1),
        ("muller", 2),
    ):
        tab.find("[name=q]").clear()
        tab.find("[name=q]").send_keys(words)
        tab.shows("h1", f"{found} feed{'s' * (found > 1)} with “{words}”")


def test_all_that_were_found_are_paused_resumed_and_fetched_after_a_question(visit, suppliers):
    tab = visit(suppliers, "?q=localhost")
    assert [text for text in tab.texts("main button") if text != "Fetch now"] == [
        "Fetch all",
        "Pause all",
        "Resume all",
    ]
    tab.click("#all-pause")
    tab.driver.switch_to.alert.dismiss()
    tab.site.wait_for_refresh()
    assert tab.site.actions == []
    assert confirm(tab, "#all-pause").startswith("Pause the 105 feeds that were found?")
    tab.shows("#message span", "Paused 105 feeds.")
    suppliers.resume("shop-0")
    confirm(tab, "#all-resume")
    tab.shows("#message span", "Resumed 104 feeds. Left alone: 1 not paused.")
    confirm(tab, "#all-download")
    tab.shows("#filter-finished", "105 finished")
    assert [len(suppliers.get_attempts(feed_id)) for feed_id in ("shop-104", "Müller Möbel")] == [2, 1]


def test_a_paused_feed_can_be_tried_before_it_is_resumed(visit, fleet):
    manager = fleet({"acme": [csv(40), csv(39), csv(39), csv(2), csv(41)]}, fetches=2)
    manager.rollback("acme")
    tab = visit(manager, "?feed=acme")
    for verdict in (
        "still bad. The new file looks wrong: it is the content that was rolled",
        "it has 2 of",
        "41 records",
    ):
        tab.click("#probe")
        tab.says("#message", verdict)
        tab.site.wait_for_refresh()
    assert (tab.texts(STATE), len(manager.get_feed_history("acme"))) == (["paused"], 3)


# Not misleading


def test_an_accept_and_a_rollback_are_named_and_the_bad_version_is_marked(visit, fleet):
    manager = fleet({"acme": [csv(100), csv(5)]}, fetches=2)
    manager.accept("acme")
    manager.rollback("acme")
    tab = visit(manager, "?feed=acme")
    tab.shows(".origin", "from a rollback", "rolled back", "")
    results = tab.texts("#attempts td.wide")
    assert results[:2] == ["Rolled back; v3 has the earlier content", "The held download was accepted as v2"]
    assert tab.texts("[id^=rollback]") == []
    tab.says("#state", "The rollback of")
    manager.resume("acme")
    fetch(manager)
    manager.pause("acme")
    tab.says("#state", "Somebody has paused it")


def test_the_link_to_the_held_file_never_gives_a_later_one(visit, fleet):
    tab = visit(manager := fleet({"acme": [csv(100), csv(5), csv(4)]}, fetches=2), "?feed=acme")
    addresses = [link(tab, selector) for selector in ("#download-held", "#changes-held")]
    assert [requests.get(address, headers=BEARER).status_code for address in addresses] == [200, 200]
    fetch(manager)
    assert [requests.get(address, headers=BEARER).status_code for address in addresses] == [404, 404]


def test_a_feed_that_is_no_longer_configured_says_so(visit, fleet, new_manager):
    fleet({"gone": [csv()]}, cooldown=0)
    tab = visit(new_manager({}))
    assert (tab.texts(".badge"), tab.texts(".note")) == (
        ["not configured"],
        ["It is not configured, so nothing fetches it."],
    )
    tab.evaluate("arguments[0].removeAttribute('aria-disabled'), arguments[0].click()", tab.find(FETCH))  # an old page
    tab.shows("#message span", "This feed is not configured on our side.")
    tab.click(".id")
    tab.says("#not-configured", "not configured on our side")
    assert tab.texts("#next-check") == []


def test_a_past_failure_in_our_settings_keeps_its_cause(visit, new_manager, server, monkeypatch):
    manager = new_manager({"acme": {"location": server.script("/feed", csv()), "password": {"env": "SHOP_KEY"}}})
    fetch(manager)
    monkeypatch.setenv("SHOP_KEY", "x")
    fetch(manager)
    visit(manager, "?feed=acme").says("#failures", "'SHOP_KEY'")


@pytest.mark.parametrize("query", ["", "?feed=acme"])
def test_fetch_now_tells_how_it_has_ended(visit, fleet, query):
    tab = visit(fleet({"acme": [status(404), status(404), csv()]}), query)
    for outcome in "“acme”: The feed's file was not found", "“acme”: new version v1.":
        tab.click(FETCH)
        tab.says("#message", outcome)
        tab.site.wait_for_refresh()


@pytest.mark.parametrize("width", [1200, PHONE])
def test_causes_and_ids_are_shown_whole_and_their_rows_keep_their_height(visit, fleet, width):
    ids = [f"{'merchant-with-a-long-name-' * 3}{end}" for end in "ab"]
    fields = [f"a_field_with_a_long_name_{number}" for number in range(8)]
    manager = fleet(
        {feed_id: [csv(), ",".join(fields).encode() + b"\n1,2,3,4,5,6,7,8\n"] for feed_id in ids}, require=fields
    )
    tab = visit(manager, width=width)
    tab.site.wait_for_refresh()
    is_cut = "one => one.scrollHeight > one.clientHeight + 1 || one.scrollWidth > one.clientWidth + 1"
    assert not tab.evaluate(f"[...document.querySelectorAll('.feed, .detail, .cause')].some({is_cut})")
    assert (tab.texts(".id"), len(tab.texts(".cause")[0]) > 150) == (ids, True)
    places = tab.boxes(FETCH)
    fetch(manager, ids[0])
    tab.shows(".badge", "finished", "held")
    assert tab.boxes(FETCH) == places


# Nothing moves


@pytest.mark.parametrize("width", [1200, PHONE])
def test_no_filter_and_no_row_moves_when_states_change_and_a_page_goes(visit, fleet, width):
    manager = fleet({f"shop-{n:03}": [status(404), stall := Stall(csv())] for n in range(101)})
    manager.pause("shop-050")
    manager.resume("shop-050")
    tab = visit(manager, "?state=failed", width)
    tab.site.wait_for_refresh()
    places = tab.boxes(f"#filters a, .pager a, {FETCH}")
    manager.start_download("shop-100", force_download=True)
    stall.wait()
    tab.shows("#filter-running", "1 running")
    assert (tab.texts("#top-pager-next[href]"), tab.boxes(f"#filters a, .pager a, {FETCH}")) == ([], places)


def test_next_skips_no_feed_after_others_were_repaired_and_keeps_the_focus(visit, fleet):
    ids = [f"shop-{number:03}" for number in range(210)]
    tab = visit(manager := fleet({feed_id: [status(404), csv()] for feed_id in ids}), "?state=failed")
    fetch(manager, *ids[:15], *ids[85:100])
    tab.shows("#filter-failed", "180 failed")
    tab.focus("#top-pager-next")
    for page in ids[100:200], ids[200:]:
        tab.press(Keys.ENTER)
        tab.shows(".id", *page)
        until(lambda: tab.has_focus("#top-pager-next"))
    tab.click("#top-pager-previous")
    tab.shows(".id", *ids[100:200])


def test_a_selected_date_stays_selected_while_the_next_check_ticks(visit, fleet, clock):
    tab = visit(fleet({"acme": [status(404)]}))
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('[id^=since]'))")
    selected = tab.evaluate("getSelection().toString()")
    clock(3600)
    tab.says(".note", "Next check due now")
    assert (selected[:13], tab.evaluate("getSelection().toString()")) == ("Failing since", selected)


def test_a_quick_click_on_another_rows_button_counts(visit, fleet):
    tab = visit(fleet({"a": [csv()], "b": [csv()]}))
    for count, place in enumerate(tab.boxes(FETCH), 1):
        tab.click_at(place, count)
    until(lambda: tab.site.actions == [("download", 202)] * 2)


# As it is deployed

APP = """
import json, os, feedkit, feedkit.web
from werkzeug.middleware.dispatcher import DispatcherMiddleware
arguments = json.loads(os.environ["ARGUMENTS"])
app = DispatcherMiddleware(None, {%r: feedkit.web.make_app(feedkit.DownloadManager(**arguments), token=%r)})
"""


def test_it_works_behind_nginx_with_several_workers(driver, server, tmp_path, any_catalog, monkeypatch):
    feeds = {f"shop-{n}": server.script(f"/{n}", table([10] * 60), table([11] * 60)) for n in range(3)}
    monkeypatch.setenv(
        "ARGUMENTS", json.dumps({"feed_cache": str(tmp_path / "cache"), "feeds": feeds, "catalog": any_catalog})
    )
    (tmp_path / "page_app.py").write_text(APP % (PREFIX, TOKEN))
    port = free_port()
    # Each worker takes few requests, so those of one page go to many processes.
    command = [sys.executable, "-m", "gunicorn", "--preload", "-w3", "--max-requests=3", f"-b127.0.0.1:{port}"]
    with Daemon([*command, "--chdir", tmp_path, "page_app:app"], port), behind_nginx(f"http://127.0.0.1:{port}") as url:
        tab = Tab(driver, None, f"{url}{PREFIX}/")
        driver.get(tab.root.replace("://", f"://staff:{TOKEN}@") + "?q=shop")
        confirm(tab, "#all-download")
        tab.shows(".badge", *["finished"] * 3)
        tab.click(FETCH)
        tab.says("#message", "new version v2")
        tab.click(".id")
        tab.click("#changes-v2")
        tab.says("#top-pager", "1 to 50")
        tab.click("#top-pager-next")
        tab.says("#top-pager", "51 to 60")
        assert len(requests.get(link(tab, "#download-csv"), headers=BEARER).text.splitlines()) == 61
        tab.click("#changes .key a")
        tab.says("#record-changes", "price 10 → 11")
        assert re.search(r'age_seconds\{feed_id="shop-2"\} \d', requests.get(tab.root + "metrics", headers=BEARER).text)
        driver.get("about:blank")
