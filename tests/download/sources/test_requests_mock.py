"""Users test their own code with requests-mock, so plain HTTP logic must work under it."""

import pytest
import requests

import feedkit
from tests.support import csv, read
from tests.support.packing import zipped

URL = "https://shop.example/feed.zip"


@pytest.fixture
def manager(new_manager):
    return new_manager({"acme": {"location": URL, "cooldown": 0, "username": "me", "password": "pw"}})


def test_each_check_is_one_request_also_for_a_shorter_feed(requests_mock, manager):
    requests_mock.get(URL, [{"content": zipped({"a.csv": csv(9)})}, {"content": csv(2)}, {"text": "id,name\n1,b"}])
    assert [read(manager) for _ in range(3)] == [csv(9), csv(2), b"id,name\n1,b"]
    assert requests_mock.call_count == 3


def test_conditional_requests(requests_mock, manager):
    requests_mock.get(URL, content=csv(), headers={"ETag": '"1"'})
    requests_mock.get(URL, status_code=304, request_headers={"If-None-Match": '"1"'})
    assert [manager.submit("acme").result()["changed"] for _ in range(2)] == [True, False]
    assert requests_mock.last_request.headers["If-None-Match"] == '"1"'


@pytest.mark.parametrize("fault", [requests.ConnectionError, requests.ConnectTimeout, requests.ReadTimeout])
def test_an_exception_is_retried_and_not_quoted(requests_mock, manager, fault):
    requests_mock.get(URL, exc=fault(URL))
    with pytest.raises(feedkit.SourceUnavailable) as caught:
        read(manager)
    assert requests_mock.call_count == 4
    assert "feed.zip" not in str(caught.value)


def test_a_mocked_certificate_error_is_an_untrusted_source(requests_mock, manager):
    requests_mock.get(URL, exc=requests.exceptions.SSLError("certificate verify failed"))
    with pytest.raises(feedkit.UntrustedSource):
        read(manager)


@pytest.mark.parametrize(
    ("start", "target", "logs_in"),
    [
        ("http://shop.example/", "https://shop.example/b", True),
        ("https://shop.example/", "http://shop.example/b", False),
        ("https://shop.example/", "https://cdn.shop.example/b", False),
    ],
)
def test_the_login_follows_only_an_upgrade_to_https(requests_mock, new_manager, start, target, logs_in):
    requests_mock.get(start, status_code=301, headers={"Location": target})
    requests_mock.get(target, content=csv())
    assert read(new_manager({"acme": {"location": start, "username": "me"}})) == csv()
    assert ("Authorization" in requests_mock.last_request.headers) is logs_in
