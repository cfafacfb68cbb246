"""An export or a login by POST."""

import json
from urllib.parse import parse_qs

import pytest

import feedkit
from tests.support import csv, read, stored_bytes
from tests.support.http import raw, redirect, static, status

BODY, OTHER = csv(100), csv(100, "b")
FORM = {"post_form": {"key": "SECRET"}}


def sent(server):
    return [(request.method, request.body) for request in server.requests]


def test_a_form_is_posted_with_its_secrets_read_at_each_call(acme, server, monkeypatch):
    form = {"user": "Müller & Co", "key": {"env": "KEY"}, "columns": ["id", 7], "all": True, "xml": "<a>\n</a>"}
    manager = acme(BODY, post_form=form, cooldown="1h")
    for key in "first", "first", "second":
        monkeypatch.setenv("KEY", key)
        assert read(manager) == BODY
    plain = {"user": ["Müller & Co"], "columns": ["id", "7"], "all": ["true"], "xml": ["<a>\n</a>"]}
    assert [parse_qs(one.body.decode()) for one in server.requests] == [
        plain | {"key": [k]} for k in ("first", "second")
    ]
    assert server.requests[0].headers["Content-Type"] == "application/x-www-form-urlencoded"


def test_json_is_posted_from_toml_with_secrets_at_any_depth(server, tmp_path):
    (tmp_path / "key").write_text("s3cret\n")
    (tmp_path / "feedkit.toml").write_text(f"""
        feed_cache = "cache"
        defaults.post_form = {{ replaced = "by the feed's own POST" }}
        [feeds.acme]
        location = "{server.script("/export", status(201, body=BODY))}"
        post_json = {{ login = [{{ key = {{ file = "key" }} }}], since = 2026-01-31, limit = 1.5, all = true }}
    """)
    with feedkit.DownloadManager.from_config(tmp_path / "feedkit.toml") as manager:
        assert read(manager) == BODY
    [request] = server.requests
    assert json.loads(request.body) == {"login": [{"key": "s3cret"}], "since": "2026-01-31", "limit": 1.5, "all": True}
    assert request.headers["Content-Type"] == "application/json"


def test_an_empty_table_is_a_post_and_headers_may_name_its_type(acme, server):
    read(acme(BODY, post_json={}, headers={"content-type": "application/vnd.api+json"}))
    read(acme(post_form={}))
    assert sent(server) == [("POST", b"{}"), ("POST", b"")]
    assert server.requests[0].headers.get_all("Content-Type") == ["application/vnd.api+json"]


def test_a_post_sends_no_validators_and_no_range(acme, server):
    manager = acme(static(BODY, cut=400), static(BODY), static(OTHER), **FORM)
    assert [read(manager), read(manager)] == [BODY, OTHER]
    assert [one.headers[name] for one in server.requests for name in ("Range", "If-None-Match")] == [None] * 6


@pytest.mark.parametrize("code", [301, 302, 303])
def test_a_login_by_post_leads_to_a_get_with_its_cookie_and_validators(acme, server, code):
    login = status(code, {"Location": server.script("/file", static(BODY)), "Set-Cookie": "session=1"})
    manager = acme(login, **FORM)
    assert read(manager) == read(manager) == BODY
    assert sent(server) == [("POST", b"key=SECRET"), ("GET", b"")] * 2
    assert [server.requests[3].headers[name] for name in ("Cookie", "If-None-Match")] == ["session=1", '"one"']


@pytest.mark.parametrize(("code", "path"), [(307, "/moved"), (308, "/moved"), (301, "/feed/")])
def test_a_post_is_repeated_where_it_has_moved_to(acme, server, code, path):
    assert read(acme(redirect(server.script(path, BODY), code), **FORM)) == BODY
    assert sent(server) == [("POST", b"key=SECRET")] * 2


def test_a_post_is_repeated_after_an_upgrade_to_https(requests_mock, new_manager):
    requests_mock.post(
        "http://shop.example/export", status_code=301, headers={"Location": "https://shop.example/export"}
    )
    requests_mock.post("https://shop.example/export", content=BODY)
    assert read(new_manager({"acme": {"location": "http://shop.example/export", **FORM}})) == BODY


def test_the_body_never_goes_to_another_origin(acme, other_server):
    elsewhere = other_server.script("/feed", BODY)
    with pytest.raises(feedkit.UntrustedSource, match=f"the POST sent on to {other_server.url}"):
        read(acme(redirect(elsewhere, 307), **FORM))
    manager = acme(redirect(elsewhere, 303), **FORM)
    assert read(manager) == read(manager, uri=elsewhere) == BODY
    assert sent(other_server) == [("GET", b"")] * 2


def test_a_refused_post_is_named_and_leaks_nothing(acme, folder):
    manager = acme(BODY, status(403, body=b"SECRET"), **FORM)
    read(manager)
    with pytest.raises(feedkit.PermissionDenied, match=r"the POST failed: .* 403 .*`post_form`") as caught:
        read(manager)
    manager.close()
    assert b"SECRET" not in str(caught.value).encode() + stored_bytes(folder)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_post_that_a_kept_connection_leaves_unanswered_counts_as_a_try(acme, server, retries):
    manager = acme(csv(), raw(b""), csv(), post_form={"export": "all"}, retries=retries)
    read(manager)
    error = manager.submit("acme").exception(30)
    assert server.requests[0].client == server.requests[1].client
    assert (isinstance(error, feedkit.BrokenPipe), len(server.requests)) == (not retries, 2 + retries)
