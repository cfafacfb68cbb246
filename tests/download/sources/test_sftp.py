"""Logging in over SSH, and the quirks of SFTP servers."""

import io
import itertools
import logging
import os
import struct
import subprocess
import sys
import threading

import paramiko
import pytest
from paramiko import sftp as codes

from feedkit import ConfigError, FeedNotFound, LoginFailed, PermissionDenied, SourceUnavailable, UntrustedSource
from feedkit.download.sources.sftp import connect
from tests.support import ROOT, csv, read, until
from tests.support.any_site import fetcher, new_site
from tests.support.children import child
from tests.support.sites import BLOCK, PASSWORD, cut
from tests.support.ssh import SftpSession, key, status, string

FEED = csv(8000)


@pytest.fixture
def site(request, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(connect, "FILES", connect.FILES[:1])
    (tmp_path / ".ssh").mkdir()
    before = set(threading.enumerate())
    with new_site(request, "sftp") as site:
        site.put("feed.csv", FEED)
        yield site
    until(lambda: not any(isinstance(one, paramiko.Transport) for one in set(threading.enumerate()) - before))
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING] == []


@pytest.fixture
def acme(site, new_manager):
    return fetcher(site, new_manager)


@pytest.fixture
def key_file(tmp_path):
    def write(name="client", passphrase=None, path=tmp_path / "key"):
        key(name).write_private_key_file(str(path), passphrase)
        return str(path)

    return write


@pytest.mark.parametrize("passphrase", [None, "open sesame"])
def test_a_key_file_logs_in(site, acme, key_file, passphrase):
    assert read(acme(private_key=key_file(passphrase=passphrase), password=passphrase)) == FEED
    assert site.logins == ["publickey"]


def test_a_server_can_ask_for_both_key_and_password(site, acme, key_file):
    site.needs_both = True
    assert (read(acme(private_key=key_file())), site.logins) == (FEED, ["publickey", "password"])
    with pytest.raises(LoginFailed):
        read(acme(private_key=key_file(), password=None))


def test_the_password_answers_a_keyboard_prompt(site, acme):
    site.methods = "keyboard-interactive"
    assert read(acme()) == FEED


def test_only_the_configured_credential_is_tried(site, acme, key_file, tmp_path):
    key_file(path=tmp_path / ".ssh/id_ecdsa")
    with pytest.raises(LoginFailed, match="`private_key`"):
        read(acme(private_key=key_file("stranger"), password=PASSWORD))
    with pytest.raises(LoginFailed, match="`password`"):
        read(acme(password="wrong"))
    with pytest.raises(LoginFailed, match="needs a login"):
        read(acme(password=None))
    assert site.logins == ["publickey", "password"]


def test_hanging_up_on_a_login_is_a_failed_login(site, acme):
    site.before["login"] = cut
    with pytest.raises(LoginFailed):
        read(acme())
    assert site.connections == 1


def test_an_unusable_key_file_is_a_config_error(site, acme, key_file, tmp_path):
    with pytest.raises(ConfigError, match="passphrase"):
        read(acme(private_key=key_file(passphrase="other")))
    with pytest.raises(ConfigError, match="No such file"):
        read(acme(private_key=str(tmp_path / "none")))
    assert site.connections == 0


@pytest.mark.parametrize("pinned", [False, True])
def test_a_strange_host_key_is_shown_and_gets_no_login(site, acme, pinned):
    with pytest.raises(UntrustedSource) as caught:
        read(acme(host_key=key("stranger").fingerprint if pinned else None))
    assert f'host_key = "{key("host").fingerprint}"' in str(caught.value)
    assert (site.logins, site.connections) == ([], 1 + pinned)


def test_any_of_a_servers_keys_can_be_pinned(site, acme):
    site.host_keys.append(key("rsa"))
    assert read(acme(host_key=key("rsa").fingerprint)) == FEED


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{host} {key} a comment", None),
        ("# café\n\nbroken\n|1|x x x\n@cert-authority * {other}\nother,{host} {key}", None),
        ("{hashed} {key}", None),
        ("[127.0.0.*]:* {key}", None),
        ("{host} {other}", "has changed"),
        ("127.0.0.1 {key}", "not in known_hosts"),
        ("#,{host} {key}", "not in known_hosts"),
        ("*,!{host} {key}", "not in known_hosts"),
        ("{host} {key}\n@revoked * {key}", "not in known_hosts"),
    ],
)
def test_known_hosts_decides_when_no_key_is_pinned(site, acme, tmp_path, text, problem):
    host = f"[127.0.0.1]:{site.port}"
    ours, other = (f"{one.get_name()} {one.get_base64()}" for one in (key("host"), key("stranger")))
    text = text.format(host=host, hashed=paramiko.HostKeys.hash_host(host), key=ours, other=other)
    (tmp_path / ".ssh/known_hosts").write_text(text, "latin-1")
    if problem:
        with pytest.raises(UntrustedSource, match=problem):
            read(acme(host_key=None))
    else:
        assert read(acme(host_key=None)) == FEED


@pytest.mark.parametrize("kind", ["kex", "ciphers"])
def test_a_server_with_only_old_algorithms_is_named_as_such(site, acme, kind):
    offer = {"kex": b"curve25519-sha256@libssh.org", "keys": b"ssh-ed25519", "ciphers": b"aes128-ctr"}
    offer[kind] = {"kex": b"diffie-hellman-group1-sha0", "ciphers": b"arcfour"}[kind]
    lists = [offer["kex"], offer["keys"], *[offer["ciphers"]] * 2, *[b"hmac-sha1"] * 2, b"none", b"none", b"", b""]
    payload = b"\x14" + bytes(16) + b"".join(map(string, lists)) + bytes(5)
    padding = 4 + -(len(payload) + 9) % 8

    def handshake(connection):
        connection.sendall(string(bytes([padding]) + payload + bytes(padding)))
        site.stall()(connection)

    site.before["handshake"] = handshake
    with pytest.raises(SourceUnavailable, match="old SSH algorithms"):
        read(acme())
    assert site.connections == 1


def test_a_greeting_in_latin_1_is_skipped(site, acme):
    site.before["greeting"] = lambda connection: connection.sendall("Grüß Gott\r\n".encode("latin-1"))
    assert read(acme()) == FEED


@pytest.mark.parametrize("stage", ["greeting", "handshake", "channel", "init"])
def test_a_server_that_hangs_up_early_is_unavailable_and_retried(site, acme, stage):
    site.before[stage] = cut
    with pytest.raises(SourceUnavailable):
        read(acme(retries=1))
    assert site.connections == 2


@pytest.mark.parametrize("noisy", [False, True], ids=["no subsystem", "a shell that prints"])
def test_a_login_without_sftp_is_named_as_such(site, acme, noisy):
    site.subsystem = noisy and site.subsystem
    site.quirks["init"] = lambda sftp, _: sftp.channel.sendall(b"This account is not available.\n")
    with pytest.raises(SourceUnavailable, match="does not start SFTP"):
        read(acme(retries=0))


@pytest.mark.parametrize(
    "stage", ["greeting", "handshake", "login", "channel", "subsystem", "init", "readdir", "stat", "open", "close"]
)
@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_stall_at_any_stage_ends_and_the_session_is_closed(site, acme, stage, ending):
    site.before[stage] = stall = site.stall()
    manager = acme("*.csv", retries=0, timeout=0.25 if ending == "timeout" else 100)
    future = manager.submit("acme")
    if ending == "cancel":
        stall.wait()
        assert manager.cancel_download("acme")
        assert stall.dropped.wait(30)
    assert ("`timeout`" if ending == "timeout" else "cancel") in str(future.exception(30))


@pytest.mark.parametrize("limits", [[1000], [BLOCK - 1], [BLOCK, 1, 5000, BLOCK]])
def test_short_reads_leave_no_gaps_and_cost_few_requests(site, acme, limits):
    most = itertools.cycle(limits)
    site.quirks["read"] = lambda sftp, request: sftp.read(request, next(most))
    assert read(acme(retries=0)) == FEED
    assert site.requests.count("read") < 20 + 1.2 * len(FEED) * len(limits) / sum(limits)


def test_replies_may_come_in_any_order(site, acme):
    site.put("feed.csv", FEED[: 4 * BLOCK])
    held = []

    def backwards(sftp, request):
        held.append((sftp.number, *sftp.read(request)))
        for reply in reversed(held) if len(held) == 4 else held[4:][-1:]:
            sftp.send(*reply)

    site.quirks["read"] = backwards
    assert read(acme(retries=0)) == FEED[: 4 * BLOCK]


def test_reading_ahead_is_bounded(site, acme):
    site.put("feed.csv", FEED * 60)
    site.quirks["read"] = lambda *_: None
    (manager := acme()).start_download("acme")
    until(lambda: site.requests.count("read") >= 128)
    manager.cancel_download("acme")
    until(lambda: not site.sessions)
    assert site.requests.count("read") == 128
    site.quirks.clear()
    assert read(acme()) == FEED * 60


def at_the_end(reply):
    def read_or_end(sftp, request):
        usual = SftpSession.read(sftp, request)
        return usual if usual[0] == codes.CMD_DATA else reply

    return read_or_end


def bare_names(sftp, _request):
    names, sftp.entries = [string(one.name) + string(b"") + bytes(4) for one in sftp.entries], []
    return codes.CMD_NAME, struct.pack(">I", len(names)) + b"".join(names)


@pytest.mark.parametrize(
    "quirks",
    [
        {"stat": status(codes.SFTP_OP_UNSUPPORTED)},
        {"stat": status(codes.SFTP_PERMISSION_DENIED)},
        {"stat": (codes.CMD_ATTRS, bytes(4))},
        {"read": at_the_end(status(codes.SFTP_FAILURE))},
        {"read": at_the_end((codes.CMD_DATA, string(b"")))},
        {"close": status(codes.SFTP_FAILURE)},
    ],
    ids=lambda quirks: "+".join(quirks),
)
def test_a_quirk_does_not_stop_the_download(site, acme, quirks):
    site.quirks = quirks
    assert read(acme(retries=0)) == read(acme("*.csv", retries=0)) == FEED


def test_names_that_are_listed_without_dates_are_looked_up(site, acme):
    site.put("older.csv", csv(), age=9999)
    site.quirks["readdir"] = bare_names
    assert read(acme("*.csv")) == FEED


def test_a_file_that_is_removed_when_closed_is_fine(site, acme):
    site.before["close"] = lambda _: (site.root / "feed.csv").unlink()
    assert read(acme(retries=0)) == FEED
    assert not (site.root / "feed.csv").exists()


@pytest.mark.parametrize(
    ("quirks", "kind"),
    [
        ({"open": status(codes.SFTP_FAILURE, b"File not found")}, FeedNotFound),
        ({"open": status(10)}, FeedNotFound),
        ({"open": status(codes.SFTP_FAILURE, b"Access denied")}, PermissionDenied),
        ({"open": status(codes.SFTP_FAILURE, b"Failure")}, SourceUnavailable),
        ({"open": (codes.CMD_ATTRS, bytes(4))}, SourceUnavailable),
        ({"opendir": status(codes.SFTP_PERMISSION_DENIED)}, PermissionDenied),
        ({"readdir": status(codes.SFTP_FAILURE)}, SourceUnavailable),
        ({"readdir": (codes.CMD_NAME, b"\xff" * 4)}, SourceUnavailable),
        ({"readdir": (codes.CMD_NAME, b"\0\0\0\1" + string(b"a" * 9999) + bytes(8))}, SourceUnavailable),
        ({"stat": (codes.CMD_ATTRS, b"\x80\0\0\0" + b"\xff" * 4)}, SourceUnavailable),
        ({"read": status(codes.SFTP_PERMISSION_DENIED)}, PermissionDenied),
        ({"read": (codes.CMD_DATA, string(bytes(BLOCK + 1)))}, SourceUnavailable),
        ({"stat": lambda sftp, _: sftp.send(999, *status(0))}, SourceUnavailable),
        ({"init": status(codes.SFTP_FAILURE)}, SourceUnavailable),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_refusal_becomes_the_right_error(site, acme, quirks, kind):
    site.quirks = quirks
    with pytest.raises(kind, match=r"sftp://127\.0\.0\.1"):
        read(acme("*.csv", retries=0))


def test_paramikos_own_sftp_server_is_understood(site, acme):
    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            return paramiko.SFTPAttributes.from_stat(os.stat(site.root / path), os.path.basename(path))

        def list_folder(self, path):
            return [self.stat(name) for name in os.listdir(site.root / path)]

        def open(self, path, flags, attr):
            handle = paramiko.SFTPHandle(flags)
            handle.readfile = io.BytesIO((site.root / path).read_bytes())
            return handle

    site.subsystem = paramiko.SFTPServer, Files
    assert read(acme("*.csv")) == FEED


def test_without_the_extra_the_error_says_how_to_get_it(site, tmp_path):
    script = """
import sys
sys.modules["paramiko"] = None
import feedkit
with feedkit.DownloadManager(sys.argv[1], {"acme": sys.argv[2]}) as manager:
    print(repr(manager.submit("acme").exception()))
"""
    command = [sys.executable, "-c", script, tmp_path / "cache", site.url("feed.csv")]
    output = subprocess.check_output(command, text=True, cwd=ROOT)
    assert "ConfigError" in output
    assert "pip install '.[sftp]'" in output


def test_a_file_whose_size_is_given_as_0_is_read_to_its_end_at_each_check(site, acme):
    site.quirks["stat"] = codes.CMD_ATTRS, struct.pack(">IQII", 9, 0, 0, 1_600_000_000)  # a size and two dates
    manager = acme(retries=0)
    assert read(manager) == FEED
    site.put("feed.csv", csv(8000, "b"))
    assert read(manager) == csv(8000, "b")


@pytest.fixture
def second_key(site):
    """A key that the server shows only on request, and whose type this process has not learnt yet."""
    site.host_keys.append(new := paramiko.RSAKey.generate(1024))
    return new


def test_the_type_of_a_pinned_key_is_searched_for_once(site, new_manager, second_key):
    manager = new_manager(lambda _: site.feed(host_key=second_key.fingerprint))
    assert all(future.result(60)["changed"] for future in [manager.submit(number) for number in range(5)])
    assert site.connections == 5 + 1


def test_known_hosts_tells_which_key_to_ask_for(site, acme, second_key, tmp_path):
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{site.port} ssh-rsa {second_key.get_base64()}")
    assert (read(acme(host_key=None)), site.connections) == (FEED, 1)


def test_a_connection_that_is_refused_during_the_search_is_no_wrong_key(site, acme, second_key):
    site.before["greeting"] = lambda _: site.connections == 2 and cut()
    with pytest.raises(SourceUnavailable, match="turned the connection away") as caught:
        read(acme(host_key=second_key.fingerprint, retries=0))
    assert caught.value.transient


def test_another_process_knows_the_type_of_the_pinned_key_even_if_forced(site, acme, second_key, folder):
    feeds = {"acme": site.feed(host_key=second_key.fingerprint)}
    code = f"feedkit.DownloadManager(folder, {feeds}).get_feed('acme', force_download=True)"
    assert (read(acme(host_key=second_key.fingerprint)), site.connections) == (FEED, 2)
    with child(code, folder, "") as process:
        assert (process.wait(60), site.connections) == (0, 3)
