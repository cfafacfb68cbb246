"""The status page in headless Chromium, mounted under a prefix and behind a Basic login."""

import contextlib
import io
import os
import zipfile

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.wrappers import Response

from feedkit.web import make_app
from tests.support import csv, read, until
from tests.support.daemons import program
from tests.support.http import Stall, ok, status
from tests.support.wsgi import serving

pytestmark = pytest.mark.services
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS.split(), "disable-sync", "no-proxy-server", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


class Tab:
    def __init__(self, driver):
        self.driver, self.down, self.posts = driver, False, []

    def host(self, manager):
        mounted = DispatcherMiddleware(NotFound(), {"/ops/feeds": make_app(manager, token="s3cret")})

        def app(environ, start_response):
            response = Response("down", 502) if self.down else Response.from_app(mounted, environ, buffered=True)
            if environ["REQUEST_METHOD"] == "POST":
                self.posts.append(response.status_code)
            return response(environ, start_response)

        return app

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText)"
        return self.driver.execute_script(script, selector)

    def shows(self, selector, *texts):
        until(lambda: self.texts(selector) == list(texts))

    def click(self, xpath):
        def attempt():  # the page may replace the element at any moment
            with contextlib.suppress(NoSuchElementException, StaleElementReferenceException):
                self.driver.find_element("xpath", xpath).click()
                return True

        until(attempt)


@pytest.fixture
def visit(chromium):
    with contextlib.ExitStack() as stack:

        def visit(manager, query="", width=1200):
            tab = Tab(chromium)
            tab.root = stack.enter_context(serving(tab.host(manager))) + "/ops/feeds/"
            stack.callback(chromium.get, "about:blank")
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            chromium.get_log("browser")
            chromium.get(tab.root.replace("://", "://staff:s3cret@") + query)
            return tab

        yield visit


def test_fetch_shows_live_progress_and_cancel_ends_it(visit, acme):
    tab = visit(acme(stall := Stall(b"x" * 5000, after=2000), csv()))
    tab.click("//button[.='Fetch now']")
    until(lambda: "2.0 kB of 5.0 kB" in tab.texts(".detail")[0])
    tab.click("//button[.='Cancel']")
    assert stall.dropped.wait(30)
    tab.shows(".badge", "failed")
    tab.click("//button[.='Fetch now']")
    tab.shows(".badge", "finished")
    assert tab.driver.get_log("browser") == []  # such as a file that is missing, or that the policy blocks


def test_accept_adds_a_version_to_the_table_and_the_plot(visit, acme):
    manager = acme(csv(100), csv(5), max_shrink=0.5)
    read(manager)
    manager.submit("acme").exception()
    tab = visit(manager)
    tab.click("//a[.='acme']")
    tab.shows("h1 .badge", "held")
    tab.driver.execute_script("getSelection().selectAllChildren(document.querySelector('h1'))")
    tab.click("//button[.='Accept']")
    tab.shows("#versions a", "v2", "v1")
    assert len(tab.texts("svg circle")) == 2


def test_search_as_you_type_and_filter_by_state(visit, new_manager, server):
    manager = new_manager(dict.fromkeys(["alpha", "beta", "betamax"], server.url))
    manager.submit("betamax").exception()
    tab = visit(manager)
    tab.shows(".id", "betamax", "alpha", "beta")
    tab.driver.find_element("name", "q").send_keys("bet")
    tab.shows(".id", "betamax", "beta")
    tab.click("//a[.='1 never fetched']")
    tab.shows(".id", "beta")


def test_markup_stays_text_and_its_buttons_work_in_a_narrow_window(visit, new_manager, server):
    markup = "../<img src=x onerror=alert(1)>\"'&id=b#" + "w" * 150
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a.csv", csv())
        files.writestr("<img src=y>", csv())
    tab = visit(new_manager({markup: server.script("/zip", archive.getvalue())}), width=380)
    tab.shows(".id", markup)
    tab.click("//button[.='Fetch now']")
    until(lambda: "<img src=y>" in tab.texts(".detail")[0])
    assert tab.driver.execute_script("const m = document.querySelector('main'); return m.scrollWidth <= m.clientWidth")
    tab.click("//td[@class='id']/a")
    tab.shows("h1", f"{markup} failed")
    assert tab.texts("img") == []


def test_the_page_says_when_it_is_out_of_date_and_why_an_action_failed(visit, new_manager):
    tab = visit(new_manager({"acme": {}}))
    tab.down = True
    until(lambda: "out of date" in tab.texts("#notice")[0])
    tab.down = False
    tab.shows("#notice", "")
    tab.click("//button[.='Fetch now']")
    until(lambda: "no `location`" in tab.texts("#notice")[0])


def test_another_sites_form_cannot_use_the_remembered_login(visit, acme, other_server):
    tab = visit(manager := acme(status(404)))
    form = f'<form method="post" action="{tab.root}feeds/acme/download"><button>Win</button></form>'
    tab.driver.get(other_server.script("/", ok(form.encode(), {"Content-Type": "text/html"})))
    tab.click("//button")
    assert until(lambda: tab.posts) == [403]
    assert manager.status_download("acme")["state"] == "never_fetched"
