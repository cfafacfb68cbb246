"""Private addresses. Only the pure function sees foreign ones; every connection goes to a loopback server."""

import json
import socket

import pytest

from feedkit import ConfigError, UntrustedSource
from feedkit.download.sources import network
from tests.support import csv, md5, read
from tests.support.http import redirect

PRIVATE = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.0.9 169.254.1.1 172.16.0.1 172.31.255.255
    192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%lo fc00::1 fd12::1 fec0::1 ff02::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1"""
PUBLIC = "11.0.0.1 172.15.255.255 172.32.0.1 100.128.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::"


@pytest.mark.parametrize("address", PRIVATE.split() + PUBLIC.split())
def test_only_addresses_on_the_internet_are_public(address):
    assert network.is_public(address) == (address in PUBLIC.split())


@pytest.fixture
def merchant(other_server, new_manager):
    """A manager whose config server gives these settings for "acme"."""

    def make(location, defaults=None, **settings):
        other_server.script("/acme", json.dumps({"location": location, "retries": 0, **settings}).encode())
        return new_manager(config_server=other_server.url + "/{feed_id}", defaults=defaults)

    return make


@pytest.fixture
def public(monkeypatch):
    """`public(True)`: loopback counts as public until `public(False)`."""
    verdict = [False]
    monkeypatch.setattr(network, "is_public", lambda address: verdict[0])
    return lambda value: verdict.__setitem__(0, value)


@pytest.fixture
def leaving(monkeypatch, server):
    """The URL of a host that counts as public, and redirects to /feed, which counts as private."""
    verdicts = [True]
    monkeypatch.setattr(network, "is_public", lambda address: verdicts.pop() if verdicts else False)

    def step(exchange):
        verdicts[:] = [True]  # for judging who answered
        redirect(f"http://localhost:{server.port}/feed")(exchange)

    def make(judged_first):
        verdicts[:] = [True] * judged_first
        server.script("/feed", csv())
        return server.script("/out", step)

    return make


@pytest.mark.parametrize("scheme", ["http", "https", "ftp", "ftps", "ftpes", "sftp"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_merchants_private_location_gets_no_connection(merchant, scheme, host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        manager = merchant(f"{scheme}://me:pw@{host}:{listener.getsockname()[1]}/feed", timeout=2)
        with pytest.raises(UntrustedSource, match="allow_private"):
            read(manager)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("host", ["2130706433", "0x7f000001", "127.1", "[::ffff:127.0.0.1]"])
def test_other_spellings_of_loopback_are_refused(merchant, server, host):
    with pytest.raises(UntrustedSource):
        read(merchant(f"http://{host}:{server.port}/feed"))
    assert not server.requests


def test_only_local_config_can_allow_private(merchant, server):
    location = server.script("/feed", csv())
    with pytest.raises(UntrustedSource):
        read(merchant(location, allow_private=True, trusted=True))
    assert read(merchant(location, {"allow_private": True})) == csv()


def test_a_merchants_public_location_is_fetched(merchant, server, public):
    public(True)
    assert read(merchant(server.script("/feed", csv()))) == csv()


def test_a_trusted_feeds_connection_and_cooldown_do_not_serve_a_merchant(merchant, server):
    manager = merchant(location := server.script("/feed", csv()))
    assert read(manager, uri=location) == csv()
    with pytest.raises(UntrustedSource):
        read(manager)
    assert len(server.requests) == 1


def test_a_proxy_is_not_asked_for_a_private_location(merchant, server, other_server, monkeypatch):
    manager = merchant(f"http://localhost:{other_server.port}/feed")
    manager.status_download("acme")  # the look-up, before the proxy is set
    monkeypatch.setenv("http_proxy", server.url)
    with pytest.raises(UntrustedSource):
        read(manager)
    assert not server.requests


@pytest.mark.parametrize("local", [True, False])
def test_a_public_host_may_not_redirect_to_a_private_one(merchant, new_manager, server, leaving, local):
    location = leaving(judged_first=not local)
    with pytest.raises(UntrustedSource, match="localhost is a private"):
        read(new_manager({"acme": location}) if local else merchant(location))
    assert [request.target for request in server.requests] == ["/out"]


def test_allow_private_lets_that_redirect_through(new_manager, leaving):
    assert read(new_manager({"acme": {"location": leaving(judged_first=False), "allow_private": True}})) == csv()


def test_a_private_host_may_redirect_to_a_private_one(acme, other_server):
    assert read(acme(redirect(other_server.script("/feed", csv())))) == csv()


def client(token_url):
    return {"token_url": token_url, "client_id": "id", "client_secret": "secret"}


@pytest.mark.parametrize("by_uri", [False, True])
@pytest.mark.parametrize("step", ["token", "checksum"])
def test_a_merchants_token_url_and_checksum_url_are_guarded(merchant, server, monkeypatch, step, by_uri):
    location, private = server.script("/feed", csv()), f"http://localhost:{server.port}/private"
    resolve = network.resolve
    monkeypatch.setattr(
        network, "resolve", lambda host, port, guard: resolve(host, port, guard and host == "localhost")
    )
    manager = merchant(location, **({"oauth2": client(private)} if step == "token" else {"checksum_url": private}))
    with pytest.raises(UntrustedSource, match=f"{step} failed: localhost is a private"):
        read(manager, uri=location if by_uri else None)
    assert "/private" not in [request.target for request in server.requests]


@pytest.mark.parametrize(
    "settings",
    [
        {"post_form": {"a": ["b", {"env": "HOME"}]}},
        {"post_json": {"a": [{"b": {"file": "key"}}]}},
        {"oauth2": client({"env": "HOME"})},
        {"oauth2": client("https://shop.example/") | {"client_secret": {"file": "key"}}},
        {"checksum_url": {"env": "HOME"}},
        {"checksum_url": "file:///feed.md5"},
    ],
    ids=str,
)
def test_a_merchant_names_no_file_or_variable_in_a_suppliers_settings(merchant, server, settings):
    with pytest.raises((ConfigError, UntrustedSource), match="the config server may not name"):
        read(merchant(server.script("/feed", csv()), {"allow_private": True}, **settings))
    assert not server.requests


def test_a_merchant_may_use_a_suppliers_settings_but_gets_none_of_our_defaults(merchant, server):
    location = server.url + "/feed?year={date:%Y}"
    server.script("/feed", csv())
    server.script("/sum", md5(csv()).encode())
    token_url = server.script("/token", b'{"access_token": "t"}')
    defaults = {"allow_private": True, "post_json": {"key": "ours"}, "oauth2": client(token_url + "?ours")}
    defaults["checksum_url"] = "sum?key=ours"
    assert read(merchant(location, defaults)) == csv()
    own = {"post_form": {"a": "b"}, "oauth2": client(token_url), "checksum_url": "sum"}
    assert read(merchant(location, defaults, timezone="Asia/Tokyo", legacy_tls=True, **own)) == csv()
    sent = [(one.target[:10], one.body) for one in server.requests]
    grant = b"grant_type=client_credentials"
    assert sent == [("/feed?year", b""), ("/token", grant), ("/feed?year", b"a=b"), ("/sum", b"")]
