import contextlib

import attrs
import pytest

from feedkit.web.access import Access
from feedkit.web.app import WebApp
from feedkit.web.page import Timings
from tests.support.browser import PREFIX, Site, Tab, chromium, fetch
from tests.support.web import TOKEN
from tests.support.wsgi import serving

# Refreshes are quick, and nothing times out unless a test asks for it.
TIMINGS = Timings(
    shortest_pause=0.05, longest_pause=0.1, typing_pause=0.02, warn_after=99, refresh_timeout=99, show_message=99
)


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture
def visit(driver):
    """Opens the page of a manager. With `authorize`, the browser has no token. `proxy` gets the site's address."""
    with contextlib.ExitStack() as stack:

        def visit(manager, query="", width=1200, authorize=None, proxy=None, **timings):
            site = Site(WebApp(manager, Access(TOKEN, authorize), attrs.evolve(TIMINGS, **timings)))
            url = stack.enter_context(serving(site))
            tab = Tab(driver, site, (stack.enter_context(proxy(url)) if proxy else url) + PREFIX + "/")
            stack.callback(driver.get, "about:blank")
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            driver.get_log("browser")
            driver.get((tab.root if authorize else tab.root.replace("://", f"://staff:{TOKEN}@")) + query)
            return tab

        yield visit


@pytest.fixture
def fleet(new_manager, server):
    """A manager whose feeds follow these steps, by id. Each has been fetched `fetches` times."""

    def make(steps, fetches=1, **settings):
        feeds = {name: server.script(f"/{number}", *steps[name]) for number, name in enumerate(steps)}
        manager = new_manager(feeds, defaults={"cooldown": "1h", **settings})
        for _ in range(fetches):
            fetch(manager, *steps)
        return manager

    return make
