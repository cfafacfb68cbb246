"""The status page in headless Chromium, mounted under a prefix and behind a Basic login."""

import io
import threading
import zipfile
from urllib.parse import urljoin

import pytest
import requests
from selenium.webdriver import Keys
from werkzeug.utils import redirect
from werkzeug.wrappers import Response

from feedkit.cache.versions import diffs
from feedkit.web import make_app
from tests.support import csv, md5, until
from tests.support.browser import ACCEPT, CANCEL, FETCH, PHONE, PREFIX, STATE, behind_nginx, fetch
from tests.support.http import Stall, ok, status
from tests.support.web import BEARER

pytestmark = pytest.mark.services


def checksums(manager, feed_id="acme"):
    return [version["checksum"] for version in manager.get_feed_history(feed_id)]


# Nothing is published by mistake


def test_a_double_click_on_accept_publishes_one_feed(visit, fleet):
    manager = fleet({"acme": [csv(100), csv(5)], "beta": [csv(100), csv(5)]}, fetches=2)
    tab = visit(manager)
    assert tab.texts("main button") == ["Fetch now", "Fetch now"]
    tab.click(".id")
    tab.says(".figures", "Removed")
    [place] = tab.boxes(ACCEPT)
    tab.click_at(place)
    tab.shows(".version", "v2", "v1")
    tab.click_at(place, count=2)
    tab.site.wait_for_refresh()
    assert tab.site.actions == [("accept", 200)]
    assert [feed["held"] for feed in manager.list_feeds()] == [False, True]


def test_accept_is_refused_if_the_held_download_has_just_been_replaced(visit, fleet):
    manager = fleet({"acme": [csv(100), csv(5), csv(4)]}, fetches=2)
    tab = visit(manager, "?feed=acme")
    with tab.site.refreshes_delayed():
        fetch(manager)
        tab.click(ACCEPT)
        tab.says("#message", "Nothing was published")
    assert tab.site.actions == [("accept", 409)]
    assert checksums(manager) == [md5(csv(100))]


def test_a_replaced_hold_is_announced_even_while_text_is_selected(visit, fleet):
    manager = fleet({"acme": [csv(100), csv(5), csv(4)]}, fetches=2)
    tab = visit(manager, "?feed=acme")
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('#version-v1 code'))")
    fetch(manager)
    tab.says("#hold", "Another download has replaced")
    tab.site.wait_for_refresh()
    assert tab.texts(ACCEPT) == []
    assert tab.evaluate("getSelection().toString()") == md5(csv(100))
    tab.click("#replaced a")
    tab.says(".figures", "Records after 4")
    tab.click(ACCEPT)
    tab.says("#message", "is published")
    assert checksums(manager)[0] == md5(csv(4))


def test_rollback_asks_first_and_never_replaces_a_version_that_came_meanwhile(visit, fleet):
    manager = fleet({"acme": [csv(1), csv(2), csv(3)]}, fetches=2)
    tab = visit(manager, "?feed=acme")
    tab.click("#rollback-v1")
    assert "back to v1" in tab.driver.switch_to.alert.text
    tab.driver.switch_to.alert.dismiss()
    tab.site.wait_for_refresh()
    assert tab.site.actions == []
    tab.click("#rollback-v1")
    fetch(manager)  # this may be the fix
    tab.driver.switch_to.alert.accept()
    tab.says("#message", "Nothing was published")
    assert checksums(manager)[0] == md5(csv(3))
    until(lambda: tab.boxes("#rollback-v2"))
    tab.click("#rollback-v1")
    tab.driver.switch_to.alert.accept()
    tab.shows(STATE, "paused")
    assert checksums(manager)[:2] == [md5(csv(1)), md5(csv(3))]


def test_pause_and_resume_take_one_double_click_each(visit, fleet):
    tab = visit(manager := fleet({"acme": [csv()]}), "?feed=acme")
    tab.says("#next-check", " in ")
    [place] = tab.boxes("#pause-or-resume")
    for state, paused in ("paused", True), ("finished", False):
        tab.click_at(place)
        tab.shows(STATE, state)
        tab.site.wait_for_refresh()
        tab.click_at(place, count=2)
        tab.site.wait_for_refresh()
        assert manager.list_feeds()[0]["paused"] == paused
        assert len(tab.texts("#fetch[aria-disabled]")) == paused
    assert tab.site.actions == [("pause", 200), ("resume", 200)]


def test_a_key_that_is_held_down_or_pressed_twice_acts_once(visit, fleet):
    tab = visit(fleet({"acme": [csv()]}), "?feed=acme")
    tab.focus("#pause-or-resume")
    with tab.site.refreshes_delayed():
        tab.press(Keys.ENTER, Keys.ENTER)
    tab.shows(STATE, "paused")
    tab.site.wait_for_refresh()
    repeated_enter = {"type": "keyDown", "key": "Enter", "text": "\r", "autoRepeat": True}
    tab.driver.execute_cdp_cmd("Input.dispatchKeyEvent", repeated_enter)
    tab.site.wait_for_refresh()
    assert tab.site.actions == [("pause", 200)]


# Enough to decide


def test_a_held_feed_shows_its_evidence_also_after_a_later_failure(visit, fleet):
    smaller = csv(5).replace(b"a-2,9.99", b"a-2,1.00") + b"777,new,5\n"
    manager = fleet({"acme": [csv(90), csv(100), smaller, status(404)]}, fetches=4, key="id", max_shrink=0.5)
    tab = visit(manager, "?state=held")
    tab.says(".detail", "answered 404")
    tab.click(".id")
    tab.shows(".figures dd", "100", "6", "95", "1", "1")
    tab.says("#hold .cause", "it shrank from")
    tab.says("#failure", "answered 404")
    assert tab.texts("#removed tbody tr")[0] == "5 a-5 9.99"
    assert tab.texts("#added tbody tr") == ["777 new 5"]
    assert tab.texts("#changed tbody tr") == ["2 price 9.99 1.00"]
    tab.says("pre", "id,name,price 0,a-0,9.99")
    download = urljoin(tab.root, tab.find("#download-held").get_dom_attribute("href"))
    assert requests.get(download, headers=BEARER).content == smaller
    *versions, held = tab.boxes("circle")
    assert [held] == tab.boxes("circle.held")
    assert [held["y"] > version["y"] for version in versions] == [True, True]
    tab.click("#changes-v2")
    tab.shows(".figures dd", "90", "100", "0", "10", "0")
    assert tab.driver.get_log("browser") == []  # such as a file that is missing, or that the policy blocks


def test_the_page_works_during_a_long_comparison_which_runs_once(visit, fleet, monkeypatch):
    real, calls, released = diffs.overview, [], threading.Event()

    def slow_overview(*arguments, **options):
        calls.append(arguments)
        released.wait(60)
        return real(*arguments, **options)

    monkeypatch.setattr(diffs, "overview", slow_overview)
    tab = visit(fleet({"acme": [csv(100), csv(5)]}, fetches=2), "?feed=acme")
    tab.says("#hold", "Comparing the records")
    tab.says("pre", "id,name,price")
    tab.click("#pause-or-resume")
    tab.shows(STATE, "paused")
    released.set()
    tab.says(".figures", "Removed 95")
    tab.site.wait_for_refresh()
    assert "Removed 95" in tab.texts(".figures")[0]
    tab.driver.refresh()
    tab.says(".figures", "Removed 95")
    assert len(calls) == 1


@pytest.mark.parametrize("width", [1200, PHONE])
def test_a_repaired_feed_turns_green_and_no_button_moves(visit, fleet, width):
    stall = Stall(b"x" * 5000, after=2000)
    tab = visit(fleet({"a": [status(404), stall], "b": [status(404)]}), "?state=failed", width)
    places = tab.boxes(FETCH)
    tab.click(FETCH)
    tab.says(".detail", "2.0 kB of 5.0 kB")
    assert (tab.texts(".badge"), tab.boxes(FETCH)) == (["running", "failed"], places)
    stall.release()
    tab.shows(".badge", "finished", "failed")
    assert (tab.texts(".id"), tab.boxes(FETCH)) == (["a", "b"], places)
    tab.click("#sort-again")
    tab.shows(".id", "b")


def test_a_running_feed_stays_on_its_page_of_the_list(visit, fleet):
    manager = fleet({f"shop-{number:03}": [Stall(csv())] for number in range(102)}, fetches=0)
    tab = visit(manager, "?page=2")
    tab.click(FETCH)
    tab.shows(".badge", "running", "never fetched")
    assert tab.texts(".id") == ["shop-100", "shop-101"]


def test_a_phone_tells_the_first_failure_from_the_last_success(visit, fleet, clock):
    clock(-5.5 * 3600)
    manager = fleet({"acme": [csv(), status(404)]})
    clock(2 * 3600)
    fetch(manager)
    first_failure = manager.status_download("acme")["date"][:16].replace("T", " ")
    clock(3.5 * 3600)
    fetch(manager)
    tab = visit(manager, width=PHONE)
    tab.says(".note", f"Failing since {first_failure} UTC")
    tab.shows("td.checked", "Last success 5 h ago")
    tab.click(".id")
    tab.says("#failing-since", f"{first_failure} UTC 3 h ago, 2 times in a row")
    tab.says("#failures", f"2 times since {first_failure} UTC The feed's file was not found")


@pytest.mark.parametrize(("first", "state"), [(csv(), "finished"), (status(403), "failed")], ids=["healthy", "broken"])
def test_fetch_survives_a_second_click_and_a_cancel_changes_no_state(visit, fleet, first, state):
    tab = visit(fleet({"acme": [first, stall := Stall(csv())]}))
    causes, [place] = tab.texts(".cause"), tab.boxes(FETCH)
    tab.click_at(place)
    stall.wait()
    tab.shows(".badge", "running")
    tab.click_at(place, count=2)
    tab.click_at(place)  # too slow to count as a double-click
    tab.site.wait_for_refresh()
    assert tab.site.actions == [("download", 202)]
    tab.click(CANCEL)
    assert stall.dropped.wait(30)
    tab.says(".note", "The last download was cancelled")
    assert (tab.texts(".badge"), tab.texts(".cause")) == ([state], causes)


def test_a_version_is_saved_under_the_feeds_name(visit, fleet, tmp_path):
    tab = visit(fleet({"Müller & Söhne": [csv()]}))
    tab.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    tab.click(".id")
    tab.shows("#download-v1", "Download")
    tab.click("#download-v1")
    saved = tmp_path / "Müller & Söhne-v1.csv"
    until(lambda: saved.exists() and saved.read_bytes() == csv())


def test_a_cause_can_be_passed_on_and_its_advice_stands_apart(visit, fleet, server):
    tab = visit(fleet({"acme": [status(404)]}), "?feed=acme")
    tab.shows("#failure .cause", f"The feed's file was not found: {server.url} answered 404 Not Found.")
    tab.shows("#failure .advice", "For the operator: check location")
    assert "`" not in tab.texts("main")[0]


def test_a_read_only_user_gets_no_buttons(visit, fleet):
    manager = fleet({"acme": [csv(90), csv(100), csv(5), Stall(csv())]}, fetches=3)
    manager.start_download("acme", force_download=True)
    tab = visit(manager, authorize=lambda request: request.method == "GET")
    assert (tab.texts(".id"), tab.texts("button")) == (["acme"], [])
    tab.click(".id")
    tab.says(".figures", "Removed 95")
    assert tab.texts("[data-action]") == []


def test_a_pruned_version_is_explained_in_words(visit, fleet):
    manager = fleet({"acme": [csv(1), csv(2), csv(3)]}, history=1)
    tab = visit(manager, "?feed=acme&changes=v1")
    fetch(manager), fetch(manager)
    tab.shows("#out-of-date", "This page is out of date. That file is no longer stored.")
    tab.click("#download-v1")
    tab.shows("h1", "That file is no longer stored.")
    tab.click("main a")
    tab.shows("h1", "acme")


# Keeping one's place


def test_the_keyboard_focus_survives_buttons_searches_and_new_counts(visit, fleet):
    manager = fleet({"a": [status(404), stall := Stall(csv())], "b": [status(404), csv()]})
    tab = visit(manager)
    tab.focus("#filter-failed")
    fetch(manager, "b")
    tab.shows("#filter-failed", "1 failed")
    assert tab.has_focus("#filter-failed")
    tab.focus(FETCH)
    tab.press(Keys.ENTER)
    tab.shows(".badge", "running", "finished")
    assert tab.has_focus(f"tr:first-child {FETCH}")
    stall.wait()
    tab.focus(CANCEL)
    tab.press(Keys.ENTER)
    tab.shows(".badge", "failed", "finished")
    tab.site.wait_for_refresh()
    assert tab.has_focus("tr:first-child .actions")  # Cancel has gone
    tab.press(Keys.TAB)
    assert tab.has_focus(f"tr:first-child {FETCH}")
    tab.find("[name=q]").send_keys("finished", Keys.ENTER)
    tab.shows(".id", "b")
    assert tab.has_focus("[name=q]")


def test_the_pager_comes_before_the_rows(visit, new_manager):
    tab = visit(new_manager({f"shop-{number:03}": {} for number in range(101)}))
    tab.focus("[name=q]")
    for key in *[Keys.TAB] * 11, Keys.ENTER:  # past the filters and Previous
        tab.press(key)
    tab.shows(".id", "shop-100")


def test_a_search_keeps_the_filter_and_finds_states(visit, fleet):
    tab = visit(fleet({"alpha": [status(404)], "beta": [csv()], "betamax": [status(403)]}), "?state=failed")
    tab.find("[name=q]").send_keys("bet")
    tab.shows(".id", "betamax")
    tab.click("#filter-all")
    tab.shows(".id", "betamax", "beta")
    tab.find("[name=q]").send_keys(Keys.END, Keys.BACKSPACE * 3, "failed")
    tab.says("h1", "“failed”")
    assert tab.texts(".id") == ["alpha", "betamax"]


def test_back_returns_from_a_search_to_the_feeds_page(visit, fleet):
    tab = visit(fleet({"acme": [csv()], "beta": [csv()]}), "?feed=acme")
    tab.find("[name=q]").send_keys("bet")
    tab.shows(".id", "beta")
    assert tab.driver.title == "Feeds · feedkit"
    tab.driver.back()
    tab.shows("h1", "acme")
    assert (tab.driver.title, tab.find("[name=q]").get_property("value")) == ("acme · feedkit", "")


def test_a_hanging_server_is_noticed_before_the_request_times_out(visit, fleet):
    tab = visit(fleet({"acme": [csv()]}), warn_after=0.2)
    with tab.site.refreshes_delayed():
        tab.says("#out-of-date", "The server does not answer")
    tab.shows("#out-of-date")


def test_the_page_recovers_though_a_request_is_never_answered(visit, fleet):
    manager, test_ended = fleet({"acme": [csv()]}), threading.Event()
    tab = visit(manager, refresh_timeout=1, longest_pause=99)

    def hang_once(environ, start_response):
        tab.site.fault = None
        manager.pause("acme")
        test_ended.wait(60)
        return Response()(environ, start_response)

    tab.site.fault = hang_once
    tab.shows(".badge", "paused")
    test_ended.set()
    tab.shows("#out-of-date")


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        (Response("<main>Bad gateway</main>", 502, mimetype="text/html"), "The server does not answer."),
        (Response("<main>Back soon</main>", 200, mimetype="text/html"), "The server does not answer."),
        (redirect("/login"), "Your login has ended. Log in again"),
    ],
    ids=["502", "200", "redirect"],
)
def test_a_proxys_page_never_replaces_the_list(visit, fleet, fault, notice):
    tab = visit(fleet({"acme": [csv()]}))
    tab.site.fault = fault
    tab.shows("#out-of-date", f"This page is out of date. {notice}")
    assert tab.texts(".id") == ["acme"]
    tab.site.fault = None
    tab.shows("#out-of-date")


def test_a_401_during_a_refresh_asks_for_a_new_login(visit, fleet):
    tab = visit(manager := fleet({"acme": [csv()]}))
    old_app, tab.site.app = tab.site.app, make_app(manager, token="after a restart")
    tab.says("#out-of-date", "Your login has ended")
    assert tab.texts(".id") == ["acme"]
    tab.click(FETCH)
    tab.says("#message", "Nothing was done: your login has ended")
    with tab.site.refreshes_delayed():
        tab.site.app = old_app  # in place of typing the new token, which a headless browser can't
        manager.pause("acme")
        tab.click("#out-of-date button")
        tab.shows(".badge", "paused")
    assert tab.texts(".notices p") == []


def test_notices_move_nothing_and_an_error_can_be_closed(visit, new_manager):
    tab = visit(new_manager({"acme": {}}))
    places = tab.boxes(FETCH)
    tab.click(FETCH)
    tab.shows("#message span", "No address has been set up for this feed.")
    tab.site.fault = Response("down", 502)
    tab.says("#out-of-date", "out of date")
    assert tab.boxes(FETCH) == places
    tab.click("#message button")
    tab.shows("#message")


def test_an_actions_error_leaves_by_itself(visit, new_manager):
    tab = visit(new_manager({"acme": {}}), show_message=0.1)
    # The message may be too brief for the test to look at it in time, so the page notes when it goes.
    record = "changes => window.messageLeft ||= changes.some(change => change.oldValue === null)"
    options = "{attributeFilter: ['hidden'], attributeOldValue: true}"
    tab.evaluate(f"new MutationObserver({record}).observe(arguments[0], {options})", tab.find("#message"))
    tab.click(FETCH)
    until(lambda: tab.evaluate("window.messageLeft"))
    assert tab.texts("#message") == []


def test_on_a_phone_buttons_fit_a_finger_and_markup_stays_text(visit, fleet):
    markup = "../<img src=x onerror=alert(1)>\"'&id=b#" + "w" * 150
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a.csv", csv())
        files.writestr("<img src=y>", csv())
    wide = "<img src=z>" + "w" * 200
    tab = visit(fleet({markup: [csv(90), csv(100), csv(5, wide), archive.getvalue()]}, 3, max_shrink=0.1), width=PHONE)

    def check_layout():
        assert min(box["height"] for box in tab.boxes("main button")) >= 44
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE
        assert tab.boxes("img") == []

    tab.click(FETCH)
    tab.says(".detail", "<img src=y>")
    check_layout()
    tab.click(".id")
    tab.shows("h1", markup)
    tab.says("#findings", "<img src=z>")
    check_layout()


# Other sites and proxies


def test_another_sites_form_cannot_use_the_remembered_login(visit, acme, other_server):
    tab = visit(manager := acme(status(404)))
    form = f'<form method="post" action="{tab.root}feeds/acme/download"><button>Win</button></form>'
    tab.driver.get(other_server.script("/", ok(form.encode(), {"Content-Type": "text/html"})))
    tab.click("button")
    assert until(lambda: tab.site.actions) == [("download", 403)]
    assert manager.status_download("acme")["state"] == "never_fetched"


def test_it_works_behind_nginx(visit, fleet):
    feed_id = "a/../Müller & Söhne"
    manager = fleet({feed_id: [csv(100), csv(5)]} | {f"shop-{number}": [csv()] for number in range(110)}, fetches=0)
    tab = visit(manager, proxy=behind_nginx)
    for state in "finished", "held":  # each refresh names a hundred rows
        tab.click(FETCH)
        tab.shows("tr:first-child .badge", state)
        tab.site.wait_for_refresh()
    tab.click(".id")
    tab.says(".figures", "Removed 95")
    tab.click(ACCEPT)
    tab.shows(".version", "v2", "v1")
    assert tab.driver.get_log("browser") == []
    content, origin = tab.root + "feeds/-/content", tab.root.removesuffix(PREFIX + "/")
    part = requests.get(content, {"id": feed_id}, headers=BEARER | {"Range": "bytes=3-6"})
    assert (part.status_code, part.content) == (206, b"name")
    assert requests.get(content).status_code == 401
    # On plain HTTP, a browser names only the origin.
    for source, code in (origin, 200), ("http://other.example", 403):
        assert requests.post(tab.root + "feeds/shop-1/pause", headers=BEARER | {"Origin": source}).status_code == code
