"""The quirks of FTP servers."""

import calendar
import os
import socket
import ssl
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedkit
from feedkit import BrokenPipe, FeedNotFound, LoginFailed, PermissionDenied, SourceUnavailable, UntrustedSource
from feedkit.download.job import Job
from feedkit.download.sources import network
from feedkit.download.sources.ftp import listing, session, source
from feedkit.download.sources.pickup import Stat
from tests.support import csv, free_port, read, until
from tests.support.any_site import fetcher, new_site
from tests.support.ftp import FtpSession, FtpSite
from tests.support.sites import BLOCK, cut

FEED, OTHER = csv(8000), csv(8000, "b")
DAY = 86400
with_tls = pytest.mark.parametrize("site", ["ftpes", "ftps"], indirect=True)
explicit_tls = pytest.mark.parametrize("site", ["ftpes"], indirect=True)


@pytest.fixture
def site(request, monkeypatch):
    for module in session, source:
        monkeypatch.setattr(module, "END_WAIT_SECONDS", 0.2)
    with new_site(request, getattr(request, "param", "ftp")) as site:
        site.put("feed.csv", FEED)
        yield site


@pytest.fixture
def acme(site, new_manager):
    return fetcher(site, new_manager)


def sends(data, then="226 Done."):
    def retr(ftp, _):
        with ftp.data() as connection:
            connection.sendall(data)
        return then(ftp.socket) if callable(then) else then

    return retr


def lists(*lines):
    return lambda ftp, _: ftp.send_lines(lines)


def test_without_a_login_we_are_anonymous_and_say_goodbye(site, acme):
    assert read(acme(username=None, password=None)) == FEED
    assert site.commands[0] == "USER anonymous"
    until(lambda: site.commands[-1] == "QUIT")


@pytest.mark.parametrize(
    "quirks",
    [
        {"greeting": "220-Grüß Gott\r\n  schön, dass Sie da sind\r\n220 \xff"},
        {"greeting": "120 In a moment.\r\n220 Ready."},
        {"USER": "230 No password needed.", "PASS": "503 Bad sequence."},
        {"OPTS": "501 No."},
        {"PASV": "502 No."},
        {"EPSV": "502 No."},
        {"PASV": lambda *_: "227 (127,0,0,1,{},{})".format(*divmod(free_port(), 256))},
        {"PASV": "227 (127,0,0,1,999,999)"},
        {"PASV": lambda ftp, _: "227 =127,0,0,1,{},{}".format(*divmod(ftp.passive_port(), 256))},
        {"SIZE": "213 -1794967296"},
        {"MDTM": "213 191000412160923"},
        {"MDTM": "213 00000000000000"},
        {"RETR": lambda ftp, name: ftp.say("200 PORT command successful.") or ftp.retr(name)},
        {"RETR": sends(FEED, "250 Fine.")},
        {"RETR": ["425 Can't open data connection."]},
        {"RETR": ["550 The process cannot access the file because it is being used by another process."]},
        {"greeting": ["421 Too many users."]},
        {"PASV": ["425 No free port."], "EPSV": "500 No."},
    ],
    ids=lambda quirks: "+".join(quirks),
)
def test_a_quirk_does_not_stop_the_download(site, acme, quirks):
    site.quirks = quirks
    assert read(acme(retries=1)) == FEED


def test_the_address_in_pasv_is_ignored(site, acme, monkeypatch):
    hosts, connect = set(), network.connect
    monkeypatch.setattr(network, "connect", lambda host, *rest: hosts.add(host) or connect("127.0.0.1", *rest))
    site.quirks["PASV"] = lambda ftp, _: ftp.pasv("").replace("127,0,0,1", "127,0,0,2")
    site.lacks("EPSV")
    assert (read(acme()), hosts) == (FEED, {"127.0.0.1"})


@pytest.mark.parametrize(
    ("quirks", "kind", "words"),
    [
        ({"greeting": "421 Too many connections."}, SourceUnavailable, "421"),
        ({"greeting": "550 No connections allowed from your IP."}, SourceUnavailable, "550"),
        ({"greeting": lambda *_: cut()}, SourceUnavailable, "turned the connection away"),
        ({"greeting": "SSH-2.0-OpenSSH_9.2"}, SourceUnavailable, "use sftp://"),
        ({"greeting": "220-more\r\n" * 1001}, SourceUnavailable, "no usable answer"),
        ({"USER": "530 This server is anonymous only."}, LoginFailed, "`username`"),
        ({"USER": "550 SSL/TLS required on the control channel."}, LoginFailed, "ftpes://"),
        ({"PASS": "430 Invalid username or password."}, LoginFailed, "430"),
        ({"PASS": "530 Maximum login attempts exceeded."}, LoginFailed, "530"),
        ({"PASS": "530 Sorry, the maximum number of clients (5) are connected."}, SourceUnavailable, "busy"),
        ({"PASS": "421 Closing."}, SourceUnavailable, "busy"),
        ({"PASS": "500 OOPS: cannot change directory"}, SourceUnavailable, "set up wrongly"),
        ({"TYPE": "550 No."}, SourceUnavailable, "binary"),
        ({"SIZE": "421 Closing."}, SourceUnavailable, "421"),
        ({"PASV": "550 Permission denied.", "EPSV": "500 No."}, SourceUnavailable, "passive mode"),
        ({"PASV": "500 No.", "EPSV": lambda *_: f"229 (|||{free_port()}|)"}, SourceUnavailable, "passive ports"),
        ({"RETR": "530 Please log in."}, LoginFailed, "530"),
        ({"RETR": "550 No such file."}, PermissionDenied, "access"),
        ({"RETR": "450 Permission denied."}, PermissionDenied, "access"),
        ({"RETR": "451 Local error."}, SourceUnavailable, "451"),
        ({"RETR": "522 Data connections must be encrypted."}, SourceUnavailable, "522"),
        ({"RETR": sends(FEED[:99])}, BrokenPipe, "broke off"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_refusal_becomes_the_right_error(site, acme, quirks, kind, words):
    site.quirks = quirks
    with pytest.raises(kind, match=words):
        read(acme(retries=0))


@pytest.mark.parametrize(
    ("name", "reply", "kind"),
    [
        ("a.csv", "450 No such file or directory.", FeedNotFound),
        ("a.csv", "550 No such file, or permission denied.", FeedNotFound),
        ("a.csv", "550 Access is denied.", PermissionDenied),
        ("a.csv", "550 a.csv: Operation not permitted", PermissionDenied),
        ("permissions.csv", "550 Failed to open permissions.csv.", FeedNotFound),
        ("busy/a.csv", "550 busy/a.csv: No such file.", FeedNotFound),
    ],
)
def test_without_a_size_the_words_tell_missing_from_denied(site, acme, name, reply, kind):
    site.quirks["RETR"] = reply
    with pytest.raises(kind):
        read(acme(name))


@explicit_tls
@pytest.mark.parametrize("stage", ["greeting", "AUTH", "PASS", "SIZE", "PASV", "MLSD", "RETR", "handshake"])
@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_stall_at_any_stage_ends_and_the_session_is_closed(site, acme, stage, ending):
    stall = site.stall()
    site.quirks[stage] = lambda ftp, _: stall(ftp.socket)
    if stage == "handshake":
        site.quirks["RETR"] = lambda ftp, _: ftp.say("150 Soon.") or stall(ftp.socket)
    manager = acme("*.csv", retries=0, timeout=0.2 if ending == "timeout" else 100)
    future = manager.submit("acme")
    if ending == "cancel":
        stall.wait()
        assert manager.cancel_download("acme")
        assert stall.dropped.wait(30)
    assert ("`timeout`" if ending == "timeout" else "cancel") in str(future.exception(30))


LACKS = ["SIZE", "MDTM", "MLSD", "CWD", "SIZE MDTM", "MLSD SIZE", "MLSD MDTM", "MLSD SIZE MDTM", "MLSD LIST"]


@pytest.mark.parametrize("lacks", LACKS)
@pytest.mark.parametrize("reply", ["502 Not implemented.", "550 Permission denied."])
def test_other_commands_stand_in_for_missing_ones(site, acme, lacks, reply):
    site.lacks(*lacks.split(), reply=reply)
    site.put("out/prices-9.csv", csv(), age=5 * DAY)
    site.put("out/prices-10.csv", FEED, age=4 * DAY)
    site.put("out/prices-99.csv", csv(), age=6 * DAY)
    site.put("out/prices-11.csv/inner", csv())
    for count, name in enumerate(["out/prices-*.csv", "out/prices-10.csv"], 1):
        assert (read(manager := acme(name)), read(manager), len(site.transfers)) == (FEED, FEED, count)


@pytest.mark.parametrize("lacks", ["SIZE MDTM", "MLSD SIZE MDTM", "MLSD"])
def test_a_listing_shows_a_file_that_moved_and_forgives_one_that_vanished(site, acme, lacks):
    site.lacks(*lacks.split())
    path = site.root / "feed.csv"
    site.at(BLOCK, lambda _: path.write_bytes(OTHER))
    site.at(BLOCK, lambda _: path.unlink())
    assert read(acme("*.csv", retries=1)) == OTHER


def test_a_recent_date_from_list_is_too_vague_to_skip_a_transfer(site, acme):
    site.lacks("MLSD", "MDTM")
    assert (read(manager := acme()), read(manager), site.transfers) == (FEED, FEED, [0, 0])


def test_a_server_that_can_only_send_files_works_within_limits(site, acme):
    site.lacks("SIZE", "MDTM", "MLSD", "LIST", "NLST", "REST")
    site.at(BLOCK, cut)
    assert read(acme()) == FEED
    with pytest.raises(feedkit.FeedTooLarge):
        read(acme(max_size=BLOCK))
    with pytest.raises(SourceUnavailable, match="no listing"):
        read(acme("*.csv"))
    with pytest.raises(SourceUnavailable, match="`settle` cannot work"):
        read(acme(settle=1))


def test_without_dates_a_pattern_must_have_a_single_match(site, acme):
    site.lacks("MDTM", "MLSD", "LIST")
    assert read(acme("*.csv")) == FEED
    site.put("other.csv", OTHER)
    with pytest.raises(SourceUnavailable, match="no dates"):
        read(acme("*.csv"))


@pytest.mark.parametrize("command", ["MLSD", "LIST"])
def test_a_listing_with_a_line_that_we_cannot_read_is_not_used(site, acme, command):
    site.put("new.csv", OTHER, age=10)
    site.lacks("MLSD")
    site.quirks[command] = lists("-rw-r--r-- 1 a a 9 Jan 3 2020 feed.csv", "-rw-r--r-- 1 a a 9 Okt 3 2020 new.csv")
    assert read(acme("*.csv")) == OTHER


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("450 No files found, no such thing.", FeedNotFound),
        ("550 No files found.", FeedNotFound),
        ("550 Permission denied.", PermissionDenied),
        ("425 No data connection.", SourceUnavailable),
        (lambda ftp, _: ftp.listener.accept()[0].close() or "226 Nothing to list.", FeedNotFound),
    ],
)
def test_a_listing_that_never_starts_becomes_the_right_error(site, acme, reply, kind):
    site.lacks("MLSD", "LIST", "NLST", reply=reply)
    with pytest.raises(kind):
        read(acme("*.csv", retries=0))


def test_a_listed_name_with_a_line_break_or_a_slash_is_never_sent_back(site, acme):
    facts = "type=file;size=1;modify=20990101000000;"
    site.quirks["MLSD"] = lists(f"{facts} a\rDELE b.csv", f"{facts} ../c.csv", "type=file; feed.csv")
    assert read(acme("*.csv")) == FEED
    assert {command.split()[1] for command in site.commands if ".csv" in command} == {"feed.csv"}


def test_many_listings_hold_no_descriptors(site, acme, monkeypatch):
    site.lacks("MDTM")
    counts = []

    def pause(job, _seconds):
        counts.append(len(job._sockets))
        if len(counts) < 5:
            site.put("feed.csv", FEED, age=100 * len(counts))

    monkeypatch.setattr(Job, "sleep", pause)
    assert read(acme(settle=0.05)) == FEED
    assert len(set(counts)) == 1


@pytest.mark.parametrize(
    "quirks",
    [{"REST": "502 No."}, {"REST": "350 Fine, but ignored."}, {"RETR": [None, "554 Restart not permitted."]}],
    ids=["refused", "ignored", "refused late"],
)
def test_a_server_that_cannot_resume_sends_all_again(site, acme, quirks):
    site.quirks = quirks
    site.at(BLOCK, cut)
    assert (read(acme()), set(site.transfers)) == (FEED, {0})


@pytest.mark.parametrize("site", ["ftp", "ftpes"], indirect=True)
@pytest.mark.parametrize("then", [cut, "", "421 Idle for too long.", "426 No TLS shutdown.", "226 Done.\r\n421 Idle."])
def test_without_a_proper_closing_reply_only_the_size_counts(site, acme, then):
    site.quirks["RETR"] = sends(FEED, then)
    assert read(acme(retries=0)) == FEED
    assert site.verbs().count("MDTM") == 2
    site.quirks["RETR"] = sends(OTHER[:-1], then)
    with pytest.raises(BrokenPipe):
        read(acme(retries=0), force_download=True)


def test_without_a_size_only_the_closing_reply_counts(site, acme):
    site.lacks("SIZE", "MLSD", "LIST")
    site.quirks["RETR"] = sends(FEED, cut)
    with pytest.raises(BrokenPipe):
        read(acme(retries=0))


def test_a_change_is_seen_even_if_the_session_was_dropped(site, acme):
    site.quirks["RETR"] = [sends(FEED, lambda _: cut(site.put("feed.csv", OTHER, age=10)))]
    assert read(acme()) == OTHER


def test_a_whole_file_is_accepted_if_the_server_then_turns_us_away(site, acme):
    site.quirks = {"RETR": sends(FEED, cut), "greeting": [None, "421 One session an hour."]}
    assert read(acme(retries=0)) == FEED


@pytest.mark.parametrize("site", ["ftp", "ftpes"], indirect=True)
@pytest.mark.parametrize("ending", ["stays open", "garbage"])
def test_a_data_connection_that_ends_badly_after_the_last_byte_is_fine(site, acme, ending):
    def end(connection):
        if ending == "stays open":
            site.stall()(connection)
        elif site.scheme == "ftpes":
            os.write(connection.fileno(), b"no TLS record")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "garbage", 0))

    site.put("feed.csv", csv())
    site.at(len(csv()), end)
    assert read(acme(retries=0, timeout=600)) == csv()


@with_tls
def test_login_and_data_are_encrypted_and_the_data_connection_reuses_the_session(site, acme):
    assert (read(acme("*.csv")), site.protected) == (FEED, [True, True])
    assert site.verbs().index("USER") == (site.scheme == "ftpes")


@with_tls
def test_a_certificate_is_verified_before_the_login_unless_that_is_off(site, acme):
    with pytest.raises(UntrustedSource, match="`verify`"):
        read(acme(verify=None))
    assert "USER" not in site.verbs()
    assert read(acme(verify=False)) == FEED


def test_a_certificate_for_another_host_is_refused(tmp_path, ca, new_manager):
    with FtpSite(tmp_path / "site", "ftpes", ca, "other.example") as site, pytest.raises(UntrustedSource):
        read(new_manager({"acme": site.feed()}))


@explicit_tls
@pytest.mark.parametrize(("refused", "never"), [("AUTH", "USER"), ("PROT", "RETR")])
def test_there_is_no_falling_back_to_clear_text(site, acme, refused, never):
    site.lacks(refused)
    with pytest.raises(UntrustedSource, match=refused):
        read(acme())
    assert never not in site.verbs()


@explicit_tls
def test_replies_that_came_before_the_handshake_are_dropped(site, acme):
    def auth(ftp, _):
        ftp.say("234 Go on.\r\n530 Not from the server.")
        FtpSession.listen_to(ftp, secure=True)

    site.quirks["AUTH"] = auth
    assert read(acme()) == FEED


def utc(*fields):
    return calendar.timegm((*fields, 0, 0, 0)[:6])


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("-rw-r--r--  1 ftp ftp  12 Apr 12  2016 a b.csv", ("a b.csv", Stat(12, utc(2016, 4, 12), False))),
        ("-rw-r--r--+ 1 ftp  12 Jan  3 16:09 a", ("a", Stat(12, utc(2021, 1, 3, 16, 9), False))),
        ("-rw-r--r-- 1 0 Domain Users 12 Dec 30 16:09 a", ("a", Stat(12, utc(2020, 12, 30, 16, 9), False))),
        ("-rw-r--r-- 1 a a 12 JAN 11 01:00  a", ("a", Stat(12, utc(2021, 1, 11, 1), False))),
        ("-rw-r--r-- 1 a a 12 Apr 1 2016 5 May 6 2017 a", ("5 May 6 2017 a", Stat(12, utc(2016, 4, 1), False))),
        ("lrwxrwxrwx 1 a a 12 Apr 12 2016 a -> b", ("a", Stat())),
        ("drwxr-xr-x 2 a a 4096 Apr 12 2016 a", ("a", None)),
        ("04-12-16  12:09AM     12 a b.csv", ("a b.csv", Stat(12, utc(2016, 4, 12, 0, 9), False))),
        ("04-12-99  04:09PM     12 a", ("a", Stat(12, utc(1999, 4, 12, 16, 9), False))),
        ("04/12/2016  16:09     12 a", ("a", Stat(12, utc(2016, 4, 12, 16, 9), False))),
        ("04-12-16  04:09PM  <DIR>  a", ("a", None)),
        ("A.CSV;1  2/3  12-APR-2016 16:09 [A] (RWED,RWED,,)", None),
    ],
)
def test_list_formats(line, entry):
    assert listing.list_entry(line, utc(2021, 1, 10, 20)) == entry


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("Modify=20160412160923.5;Size=12;Type=File; A; b", ("A; b", Stat(12, utc(2016, 4, 12, 16, 9, 23) + 0.5))),
        ("type=cdir; .", (".", None)),
        ("type=OS.unix=slink:/dir;size=4; a", ("a", Stat())),
    ],
)
def test_mlsd_formats(line, entry):
    assert listing.mlsd_entry(line, 0) == entry


@given(st.from_regex(listing._UNIX, fullmatch=True) | st.from_regex(listing._DOS, fullmatch=True))
def test_any_line_in_a_known_format_yields_a_name(line):
    assert listing.list_entry(line, utc(2021, 1, 10))[0] in line


@pytest.mark.parametrize("form", ["(!!!{}!)", "(~~~{}~).", "|||{}|"])
def test_epsv_may_use_any_delimiter(site, acme, form):
    site.lacks("PASV")
    site.quirks["EPSV"] = lambda ftp, _: "229 Entering Extended Passive Mode " + form.format(ftp.passive_port())
    assert read(acme(retries=0)) == FEED


@pytest.mark.parametrize(
    ("count", "reply"),
    [(3, "226-Options: -a -l\r\n226 Output truncated to 3 matches"), (2000, "226 Nur 2000 Treffer gezeigt")],
)
def test_a_listing_that_the_server_cut_short_picks_no_file(site, acme, count, reply):
    lines = ["Type=file;Size=1;Modify=20200101000000; feed.csv"] * count
    site.quirks["MLSD"] = lambda ftp, _: ftp.send_lines(lines) and reply
    with pytest.raises(SourceUnavailable, match=f"lists only {count} .*name one file"):
        read(acme("*.csv"))
    assert read(acme("feed.csv")) == FEED


def test_a_file_whose_size_is_given_as_0_is_read_to_its_end(site, acme):
    site.quirks["SIZE"] = "213 0"
    assert read(acme(retries=0)) == FEED


@with_tls
@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_old_tls_needs_legacy_tls(site, acme):
    site.tls.set_ciphers("ALL:@SECLEVEL=0")
    site.tls.minimum_version = site.tls.maximum_version = ssl.TLSVersion.TLSv1
    with pytest.raises(SourceUnavailable, match="`legacy_tls = true`"):
        read(acme())
    assert read(acme(legacy_tls=True)) == FEED
