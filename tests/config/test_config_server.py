import base64
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedkit import ConfigError, DownloadManager, SourceUnavailable, UnknownFeed, UntrustedSource, UriMissing
from feedkit.config import server as config_server
from tests.support import csv, free_port, read, until
from tests.support.http import Stall, ok, raw, redirect, status


def answer(value):
    return json.dumps(value).encode()


@pytest.fixture
def config(other_server):
    return other_server


@pytest.fixture
def settings(server):
    return {"location": server.script("/feed", csv()), "cooldown": 0}


@pytest.fixture
def served(config, new_manager):
    """A manager whose config server follows these steps for "acme"."""

    def make(*steps, feeds=None, defaults=None, **table):
        config.script("/feeds/acme", *steps or [status(404)])
        table = {"url": config.url + "/feeds/{feed_id}", **table}
        return new_manager(feeds, config_server=table, defaults={"allow_private": True, **(defaults or {})})

    return make


def drip(exchange):
    exchange.head(200, {"Content-Length": 60_000})
    while not threading.Event().wait(0.01):
        exchange.send(b" ")


def test_an_answer_is_kept_for_its_ttl(served, settings, config):
    manager = served(answer(settings), headers={"X-Key": "k"})
    assert read(manager) == read(manager) == csv()
    assert [request.headers["X-Key"] for request in config.requests] == ["k"]


def test_a_change_takes_effect_after_the_ttl(served, settings, server):
    manager = served(answer(settings), answer({"location": server.script("/new", csv(tag="b"))}), ttl="50ms")
    assert read(manager) == csv()
    until(lambda: read(manager) == csv(tag="b"))


def test_local_feeds_win(served, settings, server, config):
    assert read(served(answer(settings), feeds={"acme": server.script("/own", csv(5))})) == csv(5)
    assert not config.requests


def test_unknown_keys_blanks_and_gzip_do_no_harm(served, settings):
    body = answer(settings | {"billing": {"plan": 3}, "password": "", "history": None, "validate": "os.system"})
    assert read(served(ok(gzip.compress(body), {"Content-Encoding": "gzip"}))) == csv()


def test_an_answer_cannot_fill_the_disk_with_keep_for(served, settings, server):
    server.script("/feed", csv(3), csv(4))
    manager = served(answer(settings | {"history": 1, "keep_for": "30d"}))
    assert [read(manager), read(manager)] == [csv(3), csv(4)]
    assert [entry["version"] for entry in manager.get_feed_history("acme")] == ["v2"]


@pytest.mark.parametrize("works", [True, False])
def test_many_threads_cause_one_look_up(served, settings, config, monkeypatch, works):
    waiting = []

    class Counted(config_server.InterruptSafeFuture):
        def result(self):
            waiting.append(1)
            return super().result()

    monkeypatch.setattr(config_server, "InterruptSafeFuture", Counted)
    manager = served(stall := Stall(answer(settings) if works else b"oops"))
    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(read, manager) for _ in range(16)]
        until(lambda: len(waiting) == 15)
        stall.release()
    assert {type(call.exception() or call.result()) for call in calls} == {bytes if works else SourceUnavailable}
    assert len(config.requests) == 1


@pytest.mark.parametrize(
    ("feed_id", "quoted"),
    [("../a b?c#d", "..%2Fa%20b%3Fc%23d"), ("%2e{0}", "%252e%7B0%7D"), ("é\r\n", "%C3%A9%0D%0A"), (7, "7")],
)
def test_the_id_is_quoted_into_the_url(served, settings, config, feed_id, quoted):
    config.fallback = ok(answer(settings))
    assert read(served(), feed_id) == csv()
    assert config.requests[0].target == "/feeds/" + quoted


def test_dots_never_lead_to_another_path(served, config):
    with pytest.raises(UnknownFeed):
        read(served(), "..")
    assert not config.requests


def test_404_is_an_unknown_feed_and_drops_the_old_answer(served, settings):
    manager = served(answer(settings), status(404), status(503), ttl=0)
    read(manager)
    with pytest.raises(UnknownFeed):
        read(manager)
    with pytest.raises(SourceUnavailable):
        read(manager)


def test_uri_serves_a_feed_that_is_unknown_or_has_no_location(served, settings):
    manager = served(b"{}")
    with pytest.raises(UriMissing):
        read(manager)
    assert read(manager, uri=settings["location"]) == read(manager, "other", uri=settings["location"]) == csv()


OUTAGES = {
    "500": status(500),
    "401": status(401),
    "cut": raw(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"a"'),
    "page": b"<html>maintenance</html>",
    "empty": b"",
    "list": b"[]",
    "deep": b"[" * 60_000,
    "huge": answer({"note": "x" * 70_000}),
    "loop": redirect("/feeds/acme"),
    "drip": drip,
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_in_an_outage_the_last_good_answer_serves(served, settings, monkeypatch, caplog, outage):
    manager = served(answer(settings), OUTAGES[outage], ttl=0, headers={"X-Key": "s3cret"})
    read(manager)
    monkeypatch.setattr(config_server, "TIMEOUT", 0.15 if outage == "drip" else 10)
    assert read(manager) == read(manager) == csv()
    assert caplog.text.count("last good answers serve") == 1
    with pytest.raises(SourceUnavailable, match="config server") as caught:
        read(served(OUTAGES[outage]))
    assert caught.value.feed_id == "acme"
    assert not any(word in caplog.text + str(caught.value) for word in ("s3cret", "/feeds"))


def test_the_first_answer_after_an_outage_counts_at_once(served, settings):
    manager = served(status(503), answer(settings))
    assert isinstance(manager.submit("acme").exception(), SourceUnavailable)
    assert read(manager) == csv()


@pytest.fixture
def expire():
    return lambda manager: manager._server._memory.get().fresh.clear()


def test_one_broken_feed_does_not_stop_the_look_ups_of_others(served, settings, server, config, expire):
    manager = served(answer(settings), answer({"location": server.script("/new", csv(5))}))
    config.fallback = status(500)
    read(manager)
    expire(manager)
    assert all(isinstance(manager.submit("broken").exception(), SourceUnavailable) for _ in range(3))
    assert read(manager) == csv(5)


def test_a_sweep_does_not_wait_for_a_silent_server_once_per_feed(served, settings, config, monkeypatch, expire):
    manager = served(answer(settings), drip)
    read(manager)
    expire(manager)
    monkeypatch.setattr(config_server, "TIMEOUT", 0.2)
    config.fallback = drip
    assert all("no answer within" in str(manager.submit(n).exception()) for n in range(20))
    assert read(manager) == csv()
    assert len(config.requests) <= 3


def test_what_is_stored_needs_no_server(served, settings, new_manager):
    read(served(answer(settings)))
    manager = new_manager(config_server=f"http://127.0.0.1:{free_port()}/{{feed_id}}")
    assert read(manager, history=0) == csv()
    assert manager.status_download("acme")["version"] == manager.get_feed_history("acme")[0]["version"] == "v1"
    with pytest.raises(SourceUnavailable):
        manager.status_download("other")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("location", {"env": "FEED_SECRET"}),
        ("password", {"env": "FEED_SECRET"}),
        ("password", {"file": "secret.txt"}),
        ("headers", {"X-Key": {"env": "FEED_SECRET"}}),
        ("headers", {"X-Key": "a\r\nX-More: b"}),
        ("private_key", "id_ed25519"),
        ("verify", "ca.pem"),
        ("history", "many"),
    ],
)
def test_an_answer_cannot_reach_files_or_the_environment(served, settings, server, monkeypatch, key, value):
    monkeypatch.setenv("FEED_SECRET", settings["location"])
    with pytest.raises(ConfigError, match=f"may not name|{key}"):
        read(served(answer(settings | {key: value})))
    assert not server.requests


@pytest.mark.parametrize("form", ["file://{}", " <FILE:{}> ", "file://localhost{}"])
def test_an_answer_cannot_name_a_local_file(served, tmp_path, form):
    (path := tmp_path / "feed.csv").write_bytes(csv())
    with pytest.raises(UntrustedSource):
        read(served(answer({"location": form.format(path)})))


def test_a_merchant_gets_its_own_login_and_none_of_ours(served, settings, server):
    defaults = {"username": "us", "password": "ours", "headers": {"X-Ours": "1", "User-Agent": "shop"}}
    steps = answer(settings), answer(settings | {"username": "me", "password": "pw"})
    manager = served(*steps, defaults=defaults, headers={"X-Ours": "2"}, ttl=0)
    assert read(manager) == read(manager)
    seen = [
        [request.headers[name] for name in ("Authorization", "X-Ours", "User-Agent")] for request in server.requests
    ]
    assert seen == [[None, None, "shop"], ["Basic " + base64.b64encode(b"me:pw").decode(), None, "shop"]]


def test_the_index_adds_to_the_local_ids(served, config, settings):
    index = config.script("/ids", answer(["acme", 7, "own"]))
    url = config.url.replace("//", "//me:pw@") + "/feeds/{feed_id}"
    assert served(feeds={"own": settings}, url=url, index=index).feed_ids() == ["own", "acme", "7"]
    assert config.requests[0].headers["Authorization"]
    assert served().feed_ids() == []


def test_an_index_elsewhere_gets_no_headers(served, server):
    assert served(index=server.script("/ids", b"[1]"), headers={"X-Key": "k"}).feed_ids() == ["1"]
    assert "X-Key" not in server.requests[0].headers


@pytest.mark.parametrize("step", [status(404), status(500), b"{}", b"[null]"])
def test_a_bad_index_is_an_outage_and_not_an_empty_list(served, config, step):
    manager = served(index=config.script("/ids", step))
    with pytest.raises(SourceUnavailable):
        manager.feed_ids()
    assert manager.list_feeds() == []


@pytest.mark.parametrize(
    "value",
    [
        "http://127.0.0.1/s3cret",
        "http://{feed_id}.localhost/{feed_id}",
        "http://127.0.0.1/s3cret#{feed_id}",
        "ftp://127.0.0.1/s3cret/{feed_id}",
        {"ttl": 5},
        {"url": "http://127.0.0.1/{feed_id}", "ttl": "soon"},
        {"url": "http://127.0.0.1/{feed_id}", "secret": "s3cret"},
        {"url": "http://127.0.0.1/{feed_id}", "index": "s3cret"},
        5,
    ],
)
def test_bad_settings_are_refused_at_once(folder, value):
    with pytest.raises(ConfigError, match="config_server") as caught:
        DownloadManager(folder, config_server=value)
    assert "s3cret" not in str(caught.value)


def test_toml_takes_the_address_and_headers_from_secrets(tmp_path, config, monkeypatch):
    monkeypatch.setenv("CONFIG_URL", config.url + "/?id={feed_id}")
    config.script("/", b"{}")
    (tmp_path / "token").write_text("k\n")
    table = '[config_server]\nurl = {env = "CONFIG_URL"}\nheaders = {X-Key = {file = "token"}}'
    (tmp_path / "feedkit.toml").write_text(f'feed_cache = "cache"\n{table}')
    with DownloadManager.from_config(tmp_path / "feedkit.toml") as manager:
        assert manager.status_download("a&b")["state"] == "never_fetched"
    assert (config.requests[0].target, config.requests[0].headers["X-Key"]) == ("/?id=a%26b", "k")
