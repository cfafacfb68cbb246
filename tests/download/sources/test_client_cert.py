"""Servers that want a client certificate."""

import contextlib
import json
import select
import socket
import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import feedkit
from feedkit.download.sources.http import wire
from tests.support import csv, free_port, read, stored_bytes
from tests.support.daemons import open_folder
from tests.support.ftp import FtpSite
from tests.support.http import Server, redirect
from tests.support.nginx import Nginx

BODY = csv()


@pytest.fixture
def pem(ca, tmp_path):
    """The path of our certificate with its key. Beside it are the two apart, and the key with a password."""
    certificate = ca.issue_cert("importer.example")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(b"SECRET")
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    return tmp_path / "both.pem"


@contextlib.contextmanager
def strict_server(ca, version="TLSv1_3", mode=ssl.CERT_REQUIRED):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.configure_trust(context)
    context.verify_mode, context.maximum_version = mode, ssl.TLSVersion[version]
    with Server(context) as server:
        server.script("/feed", BODY)
        yield server


@pytest.fixture
def fetch(new_manager, ca):
    manager = new_manager(feeds := {}, defaults={"verify": ca.path, "cooldown": 0})

    def fetch(location, **settings):
        feeds["acme"] = {"location": location, **settings}
        return read(manager)

    fetch.manager = manager
    return fetch


def check_the_three_outcomes(fetch, url, pem):
    assert fetch(url, client_cert=pem) == BODY
    with pytest.raises(feedkit.SourceUnavailable, match="wants a client certificate") as caught:
        fetch(url)  # it must not get the connection that has logged in
    assert (caught.value.setting, "legacy_tls" in str(caught.value)) == ("client_cert", False)
    assert fetch.manager.probe("acme")["error"]["setting"] == "client_cert"
    trustme.CA().issue_cert("stranger.example").private_key_and_cert_chain_pem.write_to_path(other := pem.parent / "x")
    with pytest.raises(feedkit.LoginFailed, match="refused our client certificate"):
        fetch(url, client_cert=other)


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_a_certificate_is_sent_asked_for_or_refused(fetch, ca, pem, version):
    with strict_server(ca, version) as server:
        check_the_three_outcomes(fetch, server.url + "/feed", pem)


def test_the_alert_is_read_also_if_the_server_has_hung_up_before_the_request(fetch, ca, monkeypatch):
    def late_request(connection, *args, **options):
        (hang_up := select.poll()).register(connection.sock, select.POLLHUP)
        assert hang_up.poll(30_000)
        request(connection, *args, **options)

    request = wire._StoppableHttpConnection.request
    monkeypatch.setattr(wire._StoppableHttpConnection, "request", late_request)
    with strict_server(ca) as server, pytest.raises(feedkit.SourceUnavailable, match="wants a client certificate"):
        fetch(server.url + "/feed", retries=0)


@pytest.mark.services
def test_nginx_says_the_same_with_a_400(fetch, ca, pem):
    with open_folder() as folder:
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        ca.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "feed").write_bytes(BODY)
        config = f"""listen 127.0.0.1:{(port := free_port())} ssl; root {folder};
            ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
            ssl_client_certificate {folder}/ca.pem; ssl_verify_client on;"""
        with Nginx(folder, config):
            check_the_three_outcomes(fetch, f"https://127.0.0.1:{port}/feed", pem)


def test_ftp_with_tls_gets_it_too(fetch, ca, pem, tmp_path):
    with FtpSite(tmp_path / "site", "ftps", ca) as site:
        site.put("feed.csv", BODY)
        ca.configure_trust(site.tls)
        site.tls.verify_mode = ssl.CERT_REQUIRED
        assert fetch(**site.feed(client_cert=pem)) == BODY
        with pytest.raises(feedkit.SourceUnavailable, match="`client_cert`"):
            fetch(**site.feed())


def test_a_key_with_a_password_from_toml(ca, pem, tmp_path, monkeypatch):
    with strict_server(ca) as server:
        (tmp_path / "feedkit.toml").write_text(f"""feed_cache = "cache"
            [feeds.acme]
            location = "{server.url}/feed"
            verify = "{ca.path}"
            client_cert = {{ cert = "cert.pem", key = "key.pem", password = {{ env = "KEY_PASSWORD" }} }}""")
        with feedkit.DownloadManager.from_config(tmp_path / "feedkit.toml") as manager:
            monkeypatch.setenv("KEY_PASSWORD", "SECRET-wrong")
            with pytest.raises(feedkit.ConfigError, match="`password`"):
                read(manager)
            monkeypatch.setenv("KEY_PASSWORD", "SECRET")
            assert read(manager) == BODY
    assert b"SECRET" not in stored_bytes(tmp_path / "cache")


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ({"cert": "cert.pem", "key": "key.pem"}, "`password`"),
        ({"cert": "cert.pem"}, "its own key"),
        ({"cert": "gone"}, "paths"),
    ],
)
def test_a_certificate_that_cannot_be_loaded_asks_nobody_for_a_password(fetch, tls_server, pem, names, advice):
    with pytest.raises(feedkit.ConfigError, match=advice):
        fetch(tls_server.url, client_cert={key: pem.parent / name for key, name in names.items()})
    assert bool(fetch.manager.check_config()) == (advice == "paths")


def test_it_goes_only_to_the_feeds_origin_and_its_token_endpoint(fetch, ca, pem):
    seen = []

    def answer(body):
        return lambda exchange: (seen.append(bool(exchange.socket.getpeercert())), exchange.answer(body))

    with strict_server(ca) as own, strict_server(ca, mode=ssl.CERT_OPTIONAL) as other:
        url = own.script("/feed", redirect(other.script("/file", answer(BODY))))
        token_url = other.script("/token", answer(b'{"access_token": "a"}'))
        assert (
            fetch(url, client_cert=pem, oauth2={"token_url": token_url, "client_id": "a", "client_secret": "b"}) == BODY
        )
        assert read(fetch.manager, uri=other.url + "/file") == BODY
    assert seen == [True, False, False]


def test_a_config_servers_feed_can_neither_name_nor_inherit_it(new_manager, server, ca, pem):
    with strict_server(ca) as strict:
        server.script("/acme", json.dumps({"location": strict.url + "/feed", "client_cert": str(pem)}).encode())
        defaults = {"verify": ca.path, "allow_private": True, "client_cert": pem}
        with pytest.raises(feedkit.SourceUnavailable, match="wants a client certificate"):
            read(new_manager(config_server=server.url + "/{feed_id}", defaults=defaults))


def test_a_server_that_hangs_up_in_place_of_an_alert_is_not_taken_for_an_old_one(new_manager, ca):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    tls = context.wrap_bio(received := ssl.MemoryBIO(), to_send := ssl.MemoryBIO(), server_side=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        waiting = new_manager(defaults={"retries": 0, "verify": ca.path}).submit("acme", uri=url)
        with listener.accept()[0] as connection:
            while not to_send.pending:
                received.write(connection.recv(65536))
                with contextlib.suppress(ssl.SSLWantReadError):
                    tls.do_handshake()
            connection.sendall(to_send.read())
            connection.recv(65536)
        assert waiting.exception(30).setting == "client_cert"
