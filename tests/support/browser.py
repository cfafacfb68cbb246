"""Headless Chromium, and a site for it to visit that serves the status page and can be made to fail."""

import contextlib
import os
import re
import threading

from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.wrappers import Request, Response

from tests.support import ROOT, until
from tests.support.daemons import open_folder, program
from tests.support.nginx import Nginx

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
PREFIX = "/ops/feeds"
PHONE = 380
FETCH, CANCEL, ACCEPT = "[id^=fetch]", "[id^=cancel]", "[id^=accept]"
STATE = "#state .badge"


def fetch(manager, *feed_ids):
    for future in [manager.submit(feed_id, force_download=True) for feed_id in feed_ids or ["acme"]]:
        future.exception()


@contextlib.contextmanager
def behind_nginx(url):
    """With the manual's config."""
    [locations] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/web.md").read_text(), re.S)
    with open_folder() as folder, Nginx(folder, locations.replace("http://127.0.0.1:8000", url)) as nginx:
        yield nginx.url


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS.split(), "disable-sync", "no-proxy-server", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


class Site:
    """A WSGI app that mounts `app` under PREFIX. A `fault` is a WSGI app that answers in its place."""

    def __init__(self, app):
        self.app, self.fault = app, None
        self.actions = []  # the last part of each one's path, and its answer's status
        self.refreshes = 0
        self._refreshes_may_pass, self._refresh_waits = threading.Event(), threading.Event()
        self._refreshes_may_pass.set()

    def __call__(self, environ, start_response):
        request = Request(environ)
        is_refresh = request.method == "GET" and "X-Requested-With" in request.headers
        if is_refresh and not self._refreshes_may_pass.is_set():
            self._refresh_waits.set()
            self._refreshes_may_pass.wait(60)
        self.refreshes += is_refresh
        app = self.fault or DispatcherMiddleware(NotFound(), {PREFIX: self.app})
        response = Response.from_app(app, environ, buffered=True)
        if request.method != "GET":
            self.actions.append((request.path.rpartition("/")[2], response.status_code))
        return response(environ, start_response)

    @contextlib.contextmanager
    def refreshes_delayed(self):
        """Meanwhile the page stays as it is."""
        self._refresh_waits.clear()
        self._refreshes_may_pass.clear()
        try:
            assert self._refresh_waits.wait(30)
            yield
        finally:
            self._refreshes_may_pass.set()

    def wait_for_refresh(self):
        """Return once the page has shown a refresh that began after this call."""
        count = self.refreshes
        until(lambda: self.refreshes >= count + 2)


class Tab:
    """What a person sees and does. All selectors are CSS."""

    def __init__(self, driver, site, root):
        self.driver, self.site, self.root = driver, site, root

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def texts(self, selector):
        """Of the visible elements."""
        visible = "[...document.querySelectorAll(arguments[0])].filter(one => one.checkVisibility())"
        return [" ".join(text.split()) for text in self.evaluate(f"{visible}.map(one => one.innerText)", selector)]

    def shows(self, selector, *texts):
        self._wait_for(selector, lambda found: found == list(texts))

    def says(self, selector, part):
        self._wait_for(selector, lambda found: part in " ".join(found))

    def _wait_for(self, selector, condition):
        try:
            until(lambda: condition(self.texts(selector)))
        except AssertionError:
            raise AssertionError(f"{selector} has {self.texts(selector)}") from None

    def boxes(self, selector):
        """Where the elements are in the window."""
        elements = "[...document.querySelectorAll(arguments[0])]"
        return self.evaluate(f"{elements}.map(one => one.getBoundingClientRect().toJSON())", selector)

    def find(self, selector):
        def attempt():
            with contextlib.suppress(NoSuchElementException):
                return self.driver.find_element("css selector", selector)

        return until(attempt)

    def click(self, selector):
        def attempt():  # a link may just be replacing the page
            with contextlib.suppress(StaleElementReferenceException):
                self.find(selector).click()
                return True

        until(attempt)

    def click_at(self, box, count=1):
        """Click on whatever is at that place by now. The second click of a double-click has the `count` 2."""
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            event = {"type": kind, "button": "left", "clickCount": count, **place}
            self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def focus(self, selector):
        self.evaluate("arguments[0].focus()", self.find(selector))

    def has_focus(self, selector):
        return self.evaluate("document.activeElement.matches(arguments[0])", selector)
