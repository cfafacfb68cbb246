"""Sends requests to the web app without a server, and reads its pages."""

import lxml.html
from werkzeug.test import Client

from feedkit.web.access import Access
from feedkit.web.app import WebApp
from feedkit.web.page import Timings

TOKEN = "s3cret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def visitor(manager, authorize=None, **timings):
    """Sends a request, and reads and closes the response. It sends the token, unless `authorize` is to decide."""
    client = Client(WebApp(manager, Access(TOKEN, authorize), Timings(**timings)))
    login = {} if authorize else BEARER

    def ask(path, method="GET", headers=(), **options):
        return client.open(path, method=method, headers=login | dict(headers), buffered=True, **options)

    return ask


def texts(response, xpath):
    """The text of each element or attribute that matches, with its white space collapsed."""
    found = lxml.html.fromstring(response.text).xpath(xpath)
    return [" ".join((one if isinstance(one, str) else one.text_content()).split()) for one in found]


def listed(response):
    return texts(response, "//a[@class='id']")
