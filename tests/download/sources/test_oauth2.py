"""OAuth2 client credentials."""

import base64
import json
import logging
import threading
from urllib.parse import parse_qs, unquote_plus

import pytest

import feedkit
from tests.support import csv, free_port, read, stored_bytes
from tests.support.http import Stall, ok, redirect, static, status

BODY = csv(100)
CLIENT = {"client_id": "shop:1", "client_secret": "SECRET +/€"}


class Supplier:
    """A token endpoint on one server, and a feed that wants its newest token on another."""

    def __init__(self, server, token_server):
        self.issued, self.valid, self.answer, self.takes_basic = 0, None, {"expires_in": 3600}, True
        self.oauth2 = {"token_url": token_server.script("/token", self.issue), **CLIENT}
        self.location = server.script("/feed", self.serve)

    def issue(self, exchange):
        form = parse_qs(exchange.body.decode())
        login = form.get("client_id", []) + form.get("client_secret", [])
        if self.takes_basic:
            basic = base64.b64decode(exchange.headers["Authorization"].removeprefix("Basic ")) if not login else b""
            login = [unquote_plus(part) for part in basic.decode().split(":")]
        if (exchange.method, form["grant_type"], login) != ("POST", ["client_credentials"], [*CLIENT.values()]):
            return exchange.answer(b'{"error": "invalid_client", "error_description": "SECRET"}', 400)
        self.issued += 1
        self.valid = f"SECRET-token-{self.issued}"
        return exchange.answer(json.dumps({"access_token": self.valid, "token_type": "bearer", **self.answer}).encode())

    def serve(self, exchange):
        (static(BODY) if exchange.headers["Authorization"] == f"Bearer {self.valid}" else status(401))(exchange)


@pytest.fixture
def supplier(server, other_server):
    return Supplier(server, other_server)


def test_the_token_is_kept_until_it_expires_and_a_new_one_keeps_cooldown_and_validators(
    acme, supplier, server, other_server, clock
):
    manager = acme(oauth2=supplier.oauth2 | {"scope": ["read", "feeds"]}, cooldown=1000)
    for seconds, tokens, requests in (0, 1, 1), (3000, 1, 2), (900, 1, 2), (200, 2, 3):
        clock(seconds)
        assert (read(manager), supplier.issued, len(server.requests)) == (BODY, tokens, requests)
    assert server.requests[2].headers["If-None-Match"] == '"one"'
    assert parse_qs(other_server.requests[0].body.decode())["scope"] == ["read feeds"]


@pytest.mark.parametrize(("answer", "tokens"), [({}, 1), ({"expires_in": "60"}, 2), ({"expires_in": None}, 1)])
def test_a_lifetime_may_be_text_or_missing(acme, supplier, clock, answer, tokens):
    supplier.answer, manager = answer, acme(oauth2=supplier.oauth2)
    read(manager)
    clock(100)
    assert (read(manager), supplier.issued) == (BODY, tokens)


def test_a_401_renews_the_token_once(acme, supplier, server):
    manager = acme(oauth2=supplier.oauth2)
    read(manager)
    supplier.valid = "revoked"
    assert (read(manager), supplier.issued) == (BODY, 2)
    server.script("/feed", status(401))
    with pytest.raises(feedkit.LoginFailed, match=r"even to a new OAuth2 token.*`scope`"):
        read(manager)
    assert (supplier.issued, len(server.requests)) == (3, 5)


def test_feeds_of_one_client_share_one_token(new_manager, supplier, other_server):
    release = threading.Event()
    other_server.script("/token", lambda exchange: release.wait(30) and supplier.issue(exchange))
    manager = new_manager(lambda _: {"location": supplier.location, "oauth2": supplier.oauth2})
    futures = [manager.submit(number) for number in range(8)]
    release.set()
    assert ([future.exception(30) for future in futures], supplier.issued) == ([None] * 8, 1)


def test_a_server_that_wants_the_secret_in_the_body_gets_it_there_from_then_on(acme, supplier, other_server, clock):
    supplier.takes_basic, manager = False, acme(oauth2=supplier.oauth2)
    read(manager)
    clock(4000)
    assert read(manager) == BODY
    assert [bool(request.headers["Authorization"]) for request in other_server.requests] == [True, False, False]


def test_the_token_and_the_feeds_login_go_only_to_the_feeds_origin(acme, supplier, server, other_server):
    elsewhere = other_server.script("/file", BODY, BODY, status(401))
    manager = acme(redirect(elsewhere), oauth2=supplier.oauth2, headers={"X-Key": "k"}, username="me")
    assert read(manager) == read(manager, uri=elsewhere) == BODY
    with pytest.raises(feedkit.LoginFailed):
        read(manager)
    assert (supplier.issued, server.requests[0].headers["Authorization"]) == (1, "Bearer SECRET-token-1")
    assert [request.headers["Authorization"] for request in other_server.requests[1:]] == [None] * 3
    assert not any(request.headers["X-Key"] for request in other_server.requests)


def test_a_post_carries_the_token_too(acme, supplier, server):
    assert read(acme(oauth2=supplier.oauth2, post_json={"a": 1})) == BODY
    assert server.requests[0].body == b'{"a": 1}'


FAILURES = {
    "503": (status(503), feedkit.SourceUnavailable, "503 Service Unavailable; try later", 4),
    "404": (status(404), feedkit.SourceUnavailable, "404 .*`token_url`", 1),
    "401": (status(401), feedkit.LoginFailed, "401 .*`client_secret`", 2),
    "scope": (status(400, body=b'{"error": "invalid_scope"}'), feedkit.LoginFailed, "invalid_scope.*`scope`", 1),
    "own error code": (status(400, body=b'{"error": "SECRET"}'), feedkit.LoginFailed, "400 .*`client_id`", 2),
    "redirect": (redirect("/elsewhere", 307), feedkit.SourceUnavailable, "307 .*`token_url`", 1),
    "page": (ok(b"<html>SECRET"), feedkit.SourceUnavailable, "without a usable access token", 1),
    "line break": (ok(b'{"access_token": "SECRET\\r\\nA: b"}'), feedkit.SourceUnavailable, "without a usable", 1),
}


@pytest.mark.parametrize(("step", "kind", "words", "requests"), FAILURES.values(), ids=FAILURES)
def test_a_failure_names_the_token_step(acme, supplier, server, other_server, step, kind, words, requests):
    other_server.script("/token", step)
    with pytest.raises(kind, match=f"getting the OAuth2 token failed: {other_server.url} .*{words}") as caught:
        read(acme(oauth2=supplier.oauth2))
    assert (len(other_server.requests), server.requests, "SECRET" in str(caught.value)) == (requests, [], False)


def test_a_token_endpoint_that_is_down_or_a_wrong_secret_is_named(acme, supplier):
    with pytest.raises(feedkit.SourceUnavailable, match=r"OAuth2 token failed: .* cannot be reached .*`token_url`"):
        read(acme(oauth2=supplier.oauth2 | {"token_url": f"http://127.0.0.1:{free_port()}/token"}))
    with pytest.raises(feedkit.LoginFailed, match=r"invalid_client.*`client_secret`"):
        read(acme(oauth2=supplier.oauth2 | {"client_secret": "wrong"}))


def test_a_cancel_ends_the_request_for_a_token(acme, supplier, other_server):
    other_server.script("/token", stall := Stall(b"{}"))
    (manager := acme(oauth2=supplier.oauth2)).start_download("acme")
    stall.wait()
    assert manager.cancel_download("acme")
    assert stall.dropped.wait(30)


def test_neither_secret_nor_token_is_stored_or_logged(acme, supplier, folder, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("CLIENT_SECRET", CLIENT["client_secret"])
    secrets = {"client_secret": {"env": "CLIENT_SECRET"}, "token_url": supplier.oauth2["token_url"] + "?key=SECRET"}
    manager = acme(oauth2=supplier.oauth2 | secrets)
    assert read(manager) == BODY
    manager.close()
    assert b"SECRET" not in stored_bytes(folder) + caplog.text.encode()


def test_a_sweep_tries_a_wrong_secret_once(new_manager, supplier, other_server):
    manager = new_manager(
        lambda _: supplier.location, defaults={"oauth2": supplier.oauth2 | {"client_secret": "wrong"}}
    )
    errors = [future.exception(30) for future in [manager.submit(number) for number in range(20)]]
    assert ({type(error) for error in errors}, len(other_server.requests)) == ({feedkit.LoginFailed}, 2)


def test_a_feed_with_its_own_login_gets_no_token_of_the_defaults(new_manager, supplier, server):
    feed = {"location": server.script("/own", BODY), "username": "me", "password": "secret"}
    read(new_manager({"acme": feed}, defaults={"oauth2": supplier.oauth2}))
    assert (server.requests[0].headers["Authorization"].split()[0], supplier.issued) == ("Basic", 0)


def test_it_is_refused_for_a_location_that_is_not_http(new_manager, supplier):
    with pytest.raises(feedkit.ConfigError, match="oauth2 works only with an http"):
        read(new_manager({"acme": {"location": "file:feed.csv", "oauth2": supplier.oauth2}}))


@pytest.mark.parametrize(("answer", "tokens"), [({}, 2), ({"expires_in": 3600}, 1)])
def test_a_403_renews_a_token_without_a_lifetime_once(acme, supplier, server, answer, tokens):
    supplier.answer = answer
    manager = acme(BODY, status(403), oauth2=supplier.oauth2)
    read(manager)
    with pytest.raises(feedkit.PermissionDenied):
        read(manager)
    sent = [request.headers["Authorization"] for request in server.requests[1:]]
    assert (supplier.issued, sent) == (tokens, [f"Bearer SECRET-token-{number + 1}" for number in range(tokens)])


def test_a_403_for_a_new_token_renews_nothing(acme, supplier):
    supplier.answer = {}
    with pytest.raises(feedkit.PermissionDenied):
        read(acme(status(403), oauth2=supplier.oauth2))
    assert supplier.issued == 1


@pytest.mark.parametrize("second", ["unauthorized_client", "invalid_client"])
def test_the_code_in_a_401_is_named(acme, supplier, other_server, second):
    bodies = (json.dumps({"error": code}).encode() for code in ("unauthorized_client", second))
    other_server.script("/token", *(status(401, body=body) for body in bodies))
    with pytest.raises(feedkit.LoginFailed, match=r"401 Unauthorized \(unauthorized_client\); ask the supplier"):
        read(acme(oauth2=supplier.oauth2))


def test_params_add_to_the_form_and_are_part_of_the_login(acme, supplier, other_server):
    for audience in "feeds", "prices":
        params = {"audience": audience, "resource": ["a", "b"]}
        assert read(acme(oauth2=supplier.oauth2 | {"params": params}, cooldown="1h")) == BODY
        form = parse_qs(other_server.requests[-1].body.decode())
        assert form == {"grant_type": ["client_credentials"], "audience": [audience], "resource": ["a", "b"]}


def test_a_refresh_token_is_used_replaced_and_never_shown(acme, other_server, monkeypatch, clock, folder):
    def issue(exchange):
        form, number = parse_qs(exchange.body.decode()), len(other_server.requests)
        if number > 2 or (form["grant_type"], form["refresh_token"]) != (["refresh_token"], [f"SECRET-{number}"]):
            return exchange.answer(json.dumps({"error": "invalid_grant", "got": form["refresh_token"]}).encode(), 400)
        answer = {"access_token": "token", "expires_in": 60, "refresh_token": f"SECRET-{number + 1}"}
        return exchange.answer(json.dumps(answer).encode())

    monkeypatch.setenv("REFRESH", "SECRET-1")
    params = {"grant_type": "refresh_token", "refresh_token": {"env": "REFRESH"}}
    manager = acme(BODY, oauth2={"token_url": other_server.script("/token", issue), **CLIENT, "params": params})
    for _ in range(2):
        assert read(manager) == BODY
        clock(100)
    with pytest.raises(feedkit.LoginFailed, match=r"invalid_grant.*`params`"):
        read(manager)
    result = manager.probe("acme")
    assert ("invalid_grant" in result["head"], "SECRET" in str(result)) == (True, False)
    manager.close()
    assert b"SECRET" not in stored_bytes(folder)
