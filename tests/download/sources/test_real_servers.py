"""FTP and SFTP against servers that others wrote: pyftpdlib, and in `services` vsftpd, Pure-FTPd and OpenSSH."""

import contextlib
import datetime
import os
import time

import pytest

import feedkit
from feedkit.download.sources import pickup
from tests.support import csv, md5, read
from tests.support.daemons import open_folder
from tests.support.ftp import Pyftpdlib
from tests.support.openssh import RECENT_SSHD, OpenSsh, new_key
from tests.support.pure_ftpd import PureFtpd
from tests.support.sites import put
from tests.support.vsftpd import Vsftpd

FEED = csv(100_000)
DAY = 86400
services = pytest.mark.services
SERVERS = [
    *("pyftpdlib ftp", "pyftpdlib ftpes"),
    *(pytest.param(name, marks=services) for name in ("vsftpd ftp", "vsftpd ftpes", "vsftpd ftps", "openssh sftp")),
]


@pytest.fixture
def root():
    umask = os.umask(0o022)  # vsftpd reads as another user
    with open_folder() as folder:
        put(folder / "files/out/prices-10.csv", FEED, age=3 * DAY)
        yield folder / "files"
    os.umask(umask)


@pytest.fixture
def start(root, ca):
    with contextlib.ExitStack() as stack:

        def start(name, **options):
            program, scheme = name.split()
            if program == "openssh":
                return stack.enter_context(OpenSsh(root.parent, root, **options))
            kind = Vsftpd if program == "vsftpd" else Pyftpdlib
            return stack.enter_context(kind(root.parent, root, scheme, ca, **options))

        yield start


@pytest.fixture
def acme(new_manager):
    def make(server, path="out/prices-*.csv", **settings):
        location = f"{server.url}/{'~/' * server.url.startswith('sftp')}{path}"
        return new_manager({"acme": {"location": location, "cooldown": 0, "retries": 0, **server.settings, **settings}})

    return make


@pytest.mark.parametrize("name", SERVERS)
def test_the_newest_match_is_fetched_and_skipped_while_size_and_date_stay(start, acme, root, name):
    put(root / "out/prices-9.csv", csv(), age=4 * DAY)
    put(root / "out/prices-11.csv.part", csv())
    put(root / "out/prices-12.csv/inner", csv())
    manager, path = acme(start(name), delta=True), root / "out/prices-10.csv"
    assert manager.submit("acme").result(60)["checksum"] == md5(FEED)
    date = path.stat().st_mtime
    os.utime(put(path, FEED.upper()), (date, date))
    assert read(manager) == FEED
    put(root / "out/prices-ä b.csv", csv(tag="new"))
    assert read(manager) == csv(tag="new")


@pytest.mark.parametrize("name", SERVERS)
def test_what_is_missing_is_not_found(start, acme, name):
    server = start(name)
    for path in "out/none.csv", "none/none.csv", "out/none-*.csv", "none/*.csv", "out":
        with pytest.raises(feedkit.FeedNotFound):
            read(acme(server, path))


@pytest.mark.parametrize("name", SERVERS)
def test_the_day_before_serves_with_its_own_checksum_until_todays_file_exists(start, acme, root, clock, name):
    manager = acme(start(name), "{date:%m}/{date:%d}.csv", checksum_url="{date:%d}.md5")
    put(root / "02/28.csv", csv())
    put(root / "02/28.md5", md5(csv()).encode())
    clock(datetime.datetime(2089, 3, 1, 12, tzinfo=datetime.timezone.utc).timestamp() - time.time())
    assert read(manager) == csv()
    put(root / "03/01.csv", csv(4))
    put(root / "03/01.md5", md5(csv()).encode())
    with pytest.raises(feedkit.InvalidContent, match="does not match the checksum"):
        read(manager)


@pytest.mark.parametrize("name", SERVERS)
def test_a_wrong_login_fails(start, acme, name):
    with pytest.raises(feedkit.LoginFailed):
        read(acme(start(name), username="no-such-merchant"))


@pytest.mark.parametrize("name", SERVERS)
def test_a_transfer_resumes_after_a_break(start, acme, monkeypatch, name):
    offsets, checked = [], pickup._checked_for_changes

    def cut_once(files, request, path, stat, chunks, offset):
        offsets.append(offset)
        for chunk in checked(files, request, path, stat, chunks, offset):
            yield chunk
            if not offset:
                raise feedkit.BrokenPipe("cut", transient=True)

    monkeypatch.setattr(pickup, "_checked_for_changes", cut_once)
    assert read(acme(start(name), retries=1)) == FEED
    assert [bool(offset) for offset in offsets] == [False, True]


@pytest.mark.parametrize("name", ["pyftpdlib ftpes", pytest.param("vsftpd ftpes", marks=services)])
def test_a_server_that_wants_tls_says_so_and_is_verified(start, acme, name):
    server = start(name)
    with pytest.raises(feedkit.UntrustedSource, match="`verify`"):
        read(acme(server, verify=True))
    server.url = server.url.replace("ftpes", "ftp")
    with pytest.raises(feedkit.LoginFailed, match="ftpes://"):
        read(acme(server))


@services
def test_vsftpd_unreadable_is_told_from_missing(start, acme, root):
    (root / "out/prices-10.csv").chmod(0)
    with pytest.raises(feedkit.PermissionDenied):
        read(acme(start("vsftpd ftp"), "out/prices-10.csv"))


@services
@pytest.mark.parametrize(
    "options",
    [
        {"cmds_denied": "SIZE,MDTM"},
        {"cmds_denied": "PASV,CWD"},
        {"cmds_denied": "EPSV,LIST"},
        {"strict_ssl_write_shutdown": "YES"},
        {"ftpd_banner": "Grüß Gott"},
    ],
    ids=str,
)
def test_vsftpd_with_a_restrictive_config(start, acme, options):
    assert read(acme(start("vsftpd ftpes", **options))) == FEED


@services
@pytest.mark.parametrize(
    ("kind", "passphrase"),
    [("ed25519", "open sesame"), ("ecdsa -m PKCS8", ""), ("rsa -b 2048", ""), ("rsa -b 2048 -m PEM", "sesame")],
)
def test_openssh_takes_each_kind_of_key_at_the_first_attempt(start, acme, kind, passphrase):
    server = start("openssh sftp", MaxAuthTries=1)
    new_key(path := server.folder / "other", *kind.split(), "-N", passphrase)
    (server.folder / "authorized").write_bytes(path.with_suffix(".pub").read_bytes())
    assert read(acme(server, private_key=str(path), password=passphrase or None)) == FEED
    with pytest.raises(feedkit.LoginFailed):
        read(acme(server))


@services
def test_openssh_can_be_pinned_by_any_of_its_keys_and_by_no_other(start, acme):
    server = start("openssh sftp", host_keys=("ed25519", "ecdsa", "rsa"))
    for fingerprint in server.fingerprints.values():
        assert read(acme(server, host_key=fingerprint)) == FEED
    with pytest.raises(feedkit.UntrustedSource) as caught:
        read(acme(server, host_key="SHA256:" + "A" * 43))
    assert server.fingerprints["rsa"] in str(caught.value), "it shows the type of key that was pinned last"


@services
@pytest.mark.parametrize("options", [{"RekeyLimit": "256K"}, {"Ciphers": "aes256-ctr"}], ids=str)
def test_openssh_with_another_config(start, acme, options):
    assert read(acme(start("openssh sftp", **options))) == FEED


@services
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"KexAlgorithms": "diffie-hellman-group1-sha1"}, "old SSH algorithms"),
        ({"HostKeyAlgorithms": "ssh-rsa", "host_keys": ("rsa",)}, "old SSH algorithms"),
        ({"Subsystem": None}, "does not start SFTP"),
    ],
    ids=str,
)
def test_openssh_that_cannot_serve_us_is_explained(start, acme, options, words):
    with pytest.raises(feedkit.SourceUnavailable, match=words):
        read(acme(start("openssh sftp", **options)))


@services
def test_a_recent_openssh_does_not_penalise_a_fleet_that_pins_its_rsa_key(start, new_manager):
    server = start("openssh sftp", host_keys=("rsa", "ecdsa", "ed25519"), sshd=RECENT_SSHD, PerSourcePenalties="yes")
    put(server.root / "small.csv", csv())
    manager = new_manager(lambda _: {"location": f"{server.url}/~/small.csv", "retries": 0, **server.settings})
    assert [future.exception(100) for future in [manager.submit(number) for number in range(40)]] == [None] * 40


@services
def test_pure_ftpd_gives_the_newest_match_or_says_that_its_listing_is_cut(acme, root):
    with PureFtpd(root.parent, root, most_listed=10) as server:
        assert read(acme(server)) == FEED
        for number in range(10):
            put(root / f"out/prices-{number}.csv", csv(), age=4 * DAY)
        with pytest.raises(feedkit.SourceUnavailable, match=r"lists only 10 .*name one file"):
            read(acme(server))
        assert read(acme(server, "out/prices-10.csv"), force_download=True) == FEED
