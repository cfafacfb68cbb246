"""Connections to HTTP servers: addresses, TLS and proxies."""

import contextlib
import datetime
import hashlib
import json
import re
import select
import socket
import ssl

import pytest
import trustme

import feedkit
from tests.support import csv, free_port, read, stored_bytes, until
from tests.support.http import Server, Stall, chunked, ok, raw, static, status

BODY, OTHER = csv(100), csv(100, "b")


def test_a_connection_is_kept_and_one_that_the_server_dropped_costs_no_retry(acme, server):
    manager = acme(static(BODY), static(BODY), raw(b""), static(BODY), retries=0)
    for _ in range(3):
        assert read(manager) == BODY
    assert [request.client == server.requests[0].client for request in server.requests] == [True] * 3 + [False]


@pytest.mark.parametrize("headers", [{}, {"Set-Cookie": "a=b"}], ids=["plain", "cookie"])
def test_a_connection_is_kept_after_each_kind_of_answer_that_was_read_to_its_end(acme, server, headers):
    large, moved = csv(20_000), status(302, {"Location": "/feed", **headers})
    answers = chunked([OTHER], headers), ok(large, headers), moved, static(BODY, headers=headers)
    manager = acme(*answers, retries=0, strict=False)
    assert [read(manager) for _ in range(4)] == [OTHER, large, BODY, BODY]
    assert [request.client for request in server.requests] == [server.requests[0].client] * 5


def test_a_connection_whose_answer_was_not_read_serves_no_other_request(acme, server):
    manager = acme(status(404, body=BODY * 100), OTHER, retries=0)
    with pytest.raises(feedkit.FeedNotFound):
        read(manager)
    assert read(manager, force_download=True) == OTHER
    assert server.requests[0].client != server.requests[1].client


@pytest.mark.parametrize("rows", [100, 5_000, 100_000])  # the surplus is in the response's buffer, or still behind it
@pytest.mark.parametrize("which", ["server", "tls_server"])
def test_a_surplus_that_comes_with_the_body_is_seen_on_a_kept_connection(new_manager, ca, request, which, rows):
    body, server = csv(rows), request.getfixturevalue(which)

    def too_short_a_length(exchange):
        exchange.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body) - 7, body))

    url = server.script("/feed", body, too_short_a_length, body)
    manager = new_manager({"acme": url}, defaults={"verify": ca.path})
    assert read(manager) == body
    with pytest.raises(feedkit.BrokenPipe, match="more than its Content-Length"):
        read(manager, force_download=True)
    assert read(manager, force_download=True) == body
    assert server.requests[0].client == server.requests[1].client


def test_a_request_that_is_larger_than_the_sockets_buffer_arrives_whole(acme, server):
    ids = ",".join(map(str, range(1_000_000)))
    assert read(acme(BODY, post_json={"ids": ids})) == BODY
    assert json.loads(server.requests[0].body) == {"ids": ids}


def test_a_kept_connection_takes_the_timeout_of_the_feed_that_uses_it(new_manager, server):
    quick = {"location": server.script("/slow", Stall(BODY)), "timeout": 0.1, "retries": 0}
    manager = new_manager({"acme": server.script("/feed", BODY), "quick": quick})
    read(manager)
    assert isinstance(manager.submit("quick").exception(30), feedkit.SourceUnavailable)
    assert server.requests[0].client == server.requests[1].client


def test_a_cancel_wakes_a_kept_connection_too(acme):
    manager = acme(BODY, stall := Stall(BODY))
    read(manager)
    manager.start_download("acme")
    stall.wait()
    manager.cancel_download("acme")
    assert stall.dropped.wait(30)


def test_certificates_are_verified(new_manager, tls_server, ca, monkeypatch):
    url = tls_server.script("/feed", BODY)

    def fetch(url=url, **settings):
        return read(new_manager(defaults=settings), uri=url, force_download=True)

    with pytest.raises(feedkit.UntrustedSource, match="`verify`"):
        fetch()
    with pytest.raises(feedkit.UntrustedSource, match="use a host name that the certificate has"):
        fetch(url.replace("127.0.0.1", "localhost"), verify=ca.path)
    with pytest.raises(feedkit.ConfigError, match="CA file"):
        fetch(verify="/no/such/file")
    assert tls_server.requests == []
    with pytest.warns(match="Unverified HTTPS"):
        assert fetch(verify=False) == BODY
    assert fetch(verify=ca.path) == BODY
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", ca.path)
    assert fetch() == BODY


def test_a_running_manager_notices_that_its_ca_file_was_replaced(new_manager, tls_server, ca, tmp_path):
    ca.cert_pem.write_to_path(file := tmp_path / "ca.pem")
    manager = new_manager({"acme": tls_server.script("/feed", BODY)}, defaults={"verify": str(file)})
    assert read(manager) == BODY
    trustme.CA().cert_pem.write_to_path(file)
    error = until(lambda: manager.submit("acme", force_download=True).exception(30))
    assert isinstance(error, feedkit.UntrustedSource)


def test_tls_carries_a_large_feed_shows_progress_and_resumes(new_manager, tls_server, ca):
    body = csv(200_000)
    stall = Stall(body, 100_003)
    url = tls_server.script("/feed", stall, static(body + b"\n", cut=2_000_000), static(body + b"\n"))
    manager = new_manager({"acme": url}, defaults={"verify": ca.path, "cooldown": 0})
    waiting = manager.submit("acme")
    until(lambda: manager.status_download("acme").get("bytes") == 100_003)
    stall.release()
    assert waiting.result(30)["checksum"] == hashlib.md5(body).hexdigest()
    assert read(manager) == body + b"\n"


def test_https_to_a_plain_port_says_so(new_manager):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        waiting = new_manager(defaults={"retries": 0}).submit("acme", uri=url)
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "check scheme and port" in str(waiting.exception(30))


def test_a_cancel_ends_a_stalled_handshake(new_manager):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        manager = new_manager()
        manager.start_download("acme", uri=f"https://127.0.0.1:{listener.getsockname()[1]}/")
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            assert connection.recv(65536)
            assert manager.cancel_download("acme")
            while connection.recv(65536):
                pass


def test_a_proxy_from_the_environment_is_used_unless_excepted(acme, server, other_server, monkeypatch):
    other_server.script(server.url + "/feed", OTHER)
    monkeypatch.setenv("http_proxy", other_server.url.replace("//", "//a:b@"))
    assert read(acme(BODY)) == OTHER
    assert other_server.requests[0].headers["Proxy-Authorization"] == "Basic YTpi"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert read(acme(BODY)) == BODY


def test_https_goes_through_a_proxys_tunnel(new_manager, server, tls_server, ca, monkeypatch):
    def tunnel(exchange):
        with socket.create_connection(("127.0.0.1", tls_server.port)) as far:
            exchange.head()
            ends = {exchange.socket: far, far: exchange.socket}
            while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)
        exchange.hang_up()

    server.fallback = tunnel
    monkeypatch.setenv("https_proxy", re.sub("http://", "a:b@", server.url))
    assert read(new_manager(defaults={"verify": ca.path}), uri=tls_server.script("/feed", BODY)) == BODY
    assert [(one.method, one.headers["Proxy-Authorization"]) for one in server.requests] == [("CONNECT", "Basic YTpi")]
    assert tls_server.requests[0].headers["Proxy-Authorization"] is None


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_is_down_is_named_without_its_login(new_manager, server, monkeypatch, scheme):
    proxy = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:SECRET@{proxy}")
    with pytest.raises(
        feedkit.SourceUnavailable, match=f"the proxy http://{proxy} cannot be .*{scheme}_proxy"
    ) as caught:
        read(new_manager(), uri=f"{scheme}://127.0.0.1:{server.port}/feed")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "code", "advice", "requests"),
    [
        ("http", 407, "check the login in http_proxy", 1),
        ("https", 407, "check the login in https_proxy", 1),
        ("https", 403, "no_proxy", 1),
        ("https", 503, "try later", 4),
        ("http", 503, "try later", 4),
    ],
)
def test_a_proxys_refusal_names_the_proxy(
    new_manager, server, other_server, monkeypatch, scheme, code, advice, requests
):
    server.fallback = status(code)
    monkeypatch.setenv(f"{scheme}_proxy", server.url)
    with pytest.raises(feedkit.SourceUnavailable, match=f"the proxy {server.url}.* answered {code} .*{advice}"):
        read(new_manager(), uri=f"{scheme}://127.0.0.1:{other_server.port}/feed")
    assert len(server.requests) == requests


def test_a_socks_proxy_is_a_config_error(acme, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{free_port()}")
    with pytest.raises(feedkit.ConfigError, match="all_proxy"):
        read(acme(BODY))


@pytest.fixture
def silent_port():
    """A port that drops each new connection's packets, as its queue is full."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        yield listener.getsockname()[1]


def resolve_to(monkeypatch, *ports):
    entries = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: entries)


def test_addresses_that_are_silent_or_closed_do_not_hold_up_the_next(acme, server, silent_port, monkeypatch):
    resolve_to(monkeypatch, silent_port, free_port(), server.port)
    assert read(acme(BODY, timeout="1h", retries=0)) == BODY


def test_a_host_whose_addresses_are_all_silent_times_out(acme, silent_port, monkeypatch):
    resolve_to(monkeypatch, silent_port)
    with pytest.raises(feedkit.SourceUnavailable, match=r"was silent for 0\.1 s"):
        read(acme(BODY, timeout=0.1, retries=0))


@contextlib.contextmanager
def serving(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    with Server(context) as server:
        server.script("/feed", BODY)
        yield server


def test_verify_may_name_the_intermediate_that_a_server_leaves_out(new_manager, ca):
    intermediate = ca.create_child_ca()
    certificate = intermediate.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem = trustme.Blob(
        certificate.private_key_pem.bytes() + certificate.cert_chain_pems[0].bytes()
    )
    with serving(certificate) as server, intermediate.cert_pem.tempfile() as path:
        with pytest.raises(feedkit.UntrustedSource, match="`verify`"):
            read(new_manager(defaults={"verify": ca.path}), uri=server.url + "/feed")
        assert read(new_manager(defaults={"verify": path}), uri=server.url + "/feed") == BODY
        with certificate.cert_chain_pems[0].tempfile() as itself:
            assert read(new_manager(defaults={"verify": itself}), uri=server.url + "/feed") == BODY


def test_an_expired_certificate_is_not_blamed_on_verify(new_manager, ca):
    expired = ca.issue_cert("127.0.0.1", not_after=datetime.datetime(2020, 1, 1))
    with serving(expired) as server, pytest.raises(feedkit.UntrustedSource, match="ask its owner to renew it"):
        read(new_manager(defaults={"verify": ca.path}), uri=server.url + "/feed")


def old_tls(context, ciphers, version):
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize(
    ("ciphers", "version"), [("AES128-GCM-SHA256", "TLSv1_2"), ("ECDHE-RSA-AES256-SHA", "TLSv1_2"), ("ALL", "TLSv1")]
)
def test_old_tls_needs_legacy_tls_and_is_still_verified(new_manager, ca, rsa_certificate, ciphers, version):
    with serving(rsa_certificate) as server:
        old_tls(server.tls, ciphers, version)

        def fetch(url=server.url + "/feed", **settings):
            return read(new_manager({"acme": {"location": url, "cooldown": 0, "verify": ca.path, **settings}}))

        assert fetch(legacy_tls=True) == BODY
        if ciphers in (one["name"] for one in ssl.create_default_context().get_ciphers()):  # as in Debian's Python
            assert fetch() == BODY
        else:
            with pytest.raises(feedkit.SourceUnavailable, match="set `legacy_tls = true`"):
                fetch()
        for untrusted in {"verify": True}, {"url": server.url.replace("127.0.0.1", "localhost")}:
            with pytest.raises(feedkit.UntrustedSource):
                fetch(legacy_tls=True, **untrusted)


@pytest.fixture(scope="module")
def rsa_certificate(ca):
    return ca.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)


def test_legacy_tls_takes_no_cipher_without_a_certificate(new_manager, ca, rsa_certificate):
    with serving(rsa_certificate) as server:
        old_tls(server.tls, "aNULL", "TLSv1_2")
        with pytest.raises(feedkit.SourceUnavailable, match="ask its owner to update it"):
            read(new_manager(defaults={"verify": ca.path, "legacy_tls": True}), uri=server.url + "/feed")


def test_a_server_that_hangs_up_on_our_hello_may_need_legacy_tls(new_manager):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        waiting = new_manager(defaults={"retries": 0}).submit(
            "a", uri=f"https://127.0.0.1:{listener.getsockname()[1]}/"
        )
        with listener.accept()[0] as connection:
            connection.recv(65536)
        assert "during the TLS handshake; try later, or set `legacy_tls = true`" in str(waiting.exception(30))


def test_a_feeds_own_proxy_beats_the_environment(acme, server, other_server, monkeypatch, folder):
    other_server.script(server.url + "/feed", OTHER)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert read(acme(BODY, proxy=False)) == BODY
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SHOP_PROXY", f"me:SECRET%40@127.0.0.1:{other_server.port}")
    assert read(acme(BODY, proxy={"env": "SHOP_PROXY"})) == OTHER
    assert other_server.requests[0].headers["Proxy-Authorization"] == "Basic bWU6U0VDUkVUQA=="


def test_feeds_of_one_host_keep_their_own_proxies(new_manager, server, other_server):
    url = server.script("/feed", BODY)
    other_server.script(url, OTHER)
    manager = new_manager({"direct": url, "indirect": {"location": url, "proxy": other_server.url}})
    assert (read(manager, "direct"), read(manager, "indirect")) == (BODY, OTHER)


def test_a_feeds_proxy_is_named_without_its_login(acme, other_server, folder):
    other_server.fallback = status(502, body=b"no SECRET-password here")
    manager = acme(proxy=other_server.url.replace("//", "//me:SECRET-password@"))
    assert manager.probe("acme")["head"] == "no *** here"
    other_server.fallback = status(407)
    with pytest.raises(feedkit.SourceUnavailable, match=f"the proxy {other_server.url} answered.*login in `proxy`"):
        read(manager)
    manager.close()
    assert b"SECRET" not in stored_bytes(folder)


@pytest.mark.parametrize("proxy", ["socks5://me:SECRET@127.0.0.1", True, "http://me:SECRET@"])
def test_a_bad_proxy_setting_is_not_quoted(acme, proxy):
    with pytest.raises(feedkit.ConfigError, match="proxy ") as caught:
        acme(proxy=proxy)
    assert "SECRET" not in str(caught.value)


def test_a_config_server_cannot_name_a_proxy(new_manager, server, other_server):
    settings = {"location": server.script("/feed", BODY), "proxy": other_server.url}
    server.script("/acme", json.dumps(settings).encode())
    assert read(new_manager(config_server=server.url + "/{feed_id}", defaults={"allow_private": True})) == BODY
    assert other_server.requests == []


@pytest.mark.filterwarnings("error")
def test_an_https_proxy_for_an_http_feed_is_checked_by_the_ca_bundle(acme, server, tls_server, ca, monkeypatch):
    tls_server.script(server.url + "/feed", OTHER)
    with pytest.raises(feedkit.UntrustedSource, match="REQUESTS_CA_BUNDLE"):
        read(acme(proxy=tls_server.url))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", ca.path)
    assert read(acme(proxy=tls_server.url)) == OTHER
