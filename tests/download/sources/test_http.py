"""HTTP on the wire: what real and sloppy servers do."""

import base64
import gzip
import hashlib
import itertools
import threading
import time
import zlib

import pytest
import requests.utils
import urllib3
from requests.auth import HTTPDigestAuth

import feedkit
from feedkit import policy
from feedkit.download.sources.http import headers
from tests.support import csv, read, until
from tests.support.http import OLD_DATE, Stall, chunked, ok, raw, redirect, static, status, unsized

BODY, OTHER = csv(100), csv(100, "b")
SIZE = len(BODY)
RETRY_WAIT = policy.retry_wait  # before a fixture shortens it
PASSWORD = "p#@/%ä€"


def ranges(server):
    """Where each request resumed."""
    return [request.headers["Range"] and int(request.headers["Range"][6:-1]) for request in server.requests]


def partial(body, first, last=SIZE - 1, total=SIZE, **more):
    return status(206, {"ETag": '"one"', "Content-Range": f"bytes {first}-{last}/{total}", **more}, body)


def test_the_agent_is_feedkit_unless_replaced(acme, server):
    read(acme(BODY))
    read(acme(headers={"user-agent": " Müller € "}))
    assert server.requests[0].headers["User-Agent"] == f"feedkit/{feedkit.__version__}"
    assert "user-agent: Müller €\n".encode() in server.requests[1].raw_headers
    assert len(server.requests[1].headers.get_all("User-Agent")) == 1


@pytest.mark.parametrize(("name", "value"), [("host", "shop.example"), ("accept-encoding", "identity")])
def test_a_configured_header_replaces_the_one_that_would_be_sent(acme, server, name, value):
    read(acme(BODY, headers={name: value}))
    assert server.requests[0].headers.get_all(name) == [value]


@pytest.mark.parametrize("name", ["User-Agent", "Accept-Encoding"])
def test_urllib3s_skip_value_leaves_a_header_out(acme, server, name):
    def skip(request):
        request.headers[name] = urllib3.util.SKIP_HEADER
        return request

    read(acme(BODY, headers={name: urllib3.util.SKIP_HEADER}))
    read(acme(BODY, auth=skip))
    assert [request.headers[name] for request in server.requests] == [None, None]


def test_a_header_with_a_line_break_from_an_auth_object_is_not_sent(acme, server):
    def sign(request):
        request.headers["X-Token"] = "one\r\nX-Admin: yes"
        return request

    with pytest.raises(feedkit.FeedError):
        read(acme(BODY, auth=sign))
    assert server.requests == []


# Broken transfers


def test_a_broken_transfer_resumes_with_an_overlap(acme, server):
    assert read(acme(static(BODY, cut=400), static(BODY, cut=900), static(BODY))) == BODY
    assert ranges(server) == [None, 201, 451]
    assert server.requests[1].headers["If-Range"] == '"one"'


def test_a_transfer_cut_mid_chunk_resumes(acme, server):
    cut = raw(b'HTTP/1.1 200 OK\r\nETag: "one"\r\nTransfer-Encoding: chunked\r\n\r\n400\r\n' + BODY[:100])
    assert read(acme(cut, static(BODY))) == BODY
    assert ranges(server) == [None, 51]


def test_a_stalled_transfer_resumes_after_its_timeout(acme, server):
    assert read(acme(Stall(BODY, 400, {"ETag": '"one"'}), static(BODY), timeout=2)) == BODY
    assert ranges(server) == [None, 201]


def test_resuming_uses_up_the_retries(acme, server):
    with pytest.raises(feedkit.BrokenPipe):
        read(acme(*(static(BODY, cut=cut) for cut in (100, 200, 300, 400)), retries=2))
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("validator", "resumes"),
    [
        ("", False),
        ('ETag: W/"weak"\r\n', False),
        ('ETag: "one"\r\nAccept-Ranges: none\r\n', False),
        (f"Last-Modified: {OLD_DATE}\r\nDate: {OLD_DATE}\r\n", False),
        (f"Last-Modified: {OLD_DATE}\r\n", True),
    ],
)
def test_only_a_strong_validator_allows_resuming(acme, server, validator, resumes):
    cut = raw(f"HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n{validator}\r\n".encode() + BODY[:400])
    assert read(acme(cut, OTHER)) == OTHER
    assert ranges(server) == [None, 201 if resumes else None]


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(ok(OTHER), id="ignores Range"),
        pytest.param(static(OTHER), id="has new content under the old ETag"),
        pytest.param(partial(BODY[: SIZE - 201], 201), id="says the rest but sends the start"),
        pytest.param(partial(BODY[201:], 201, ETag='"two"'), id="ignores If-Range"),
        pytest.param(status(206, {"Content-Range": f"bytes 201-{SIZE - 1}/{SIZE}"}, BODY[201:]), id="drops the ETag"),
        pytest.param(partial(BODY[201:] + b"x", 201, SIZE, SIZE + 1), id="has another size"),
        pytest.param(partial(OTHER[300:], 300), id="starts elsewhere"),
        pytest.param(partial(OTHER, 0), id="sends all as 206"),
        pytest.param(partial(OTHER, 201), id="sends all but says the rest"),
        pytest.param(partial(BODY[201:], 201, total="*"), id="knows no size"),
        pytest.param(partial(BODY[201:], 201, **{"Content-Encoding": "gzip"}), id="changes the coding"),
        pytest.param(status(206, {"ETag": '"one"'}, OTHER[400:]), id="gives no Content-Range"),
        pytest.param(ok(OTHER[400:], {"ETag": '"one"'}), id="sends the rest as 200"),
        pytest.param(chunked([OTHER[400:]], {"ETag": '"one"'}), id="sends the rest as a chunked 200"),
        *[pytest.param(status(code), id=f"says {code}") for code in (304, 400, 403, 412, 416, 501)],
    ],
)
def test_never_a_splice_whatever_the_server_makes_of_range(acme, answer):
    assert read(acme(static(BODY, cut=400), answer, OTHER, retries=1)) == OTHER


@pytest.mark.parametrize("etag", [{}, {"ETag": '"one"'}], ids=["date", "date and ETag"])
def test_a_206_need_not_repeat_the_date_or_the_coding(acme, server, etag):
    packed = gzip.compress(BODY)
    size, first = len(packed), {"Last-Modified": OLD_DATE, "Content-Encoding": "gzip", **etag}
    cut = unsized(packed[:200], {"Content-Length": size, **first})
    rest = status(206, {"Content-Range": f"bytes 101-{size - 1}/{size}", **etag}, packed[101:])
    manager = acme(cut, rest, status(304))
    assert read(manager) == read(manager) == BODY
    assert ranges(server) == [None, 101, None]
    assert server.requests[2].headers["If-Modified-Since"] == OLD_DATE


def test_a_partial_answer_that_nobody_asked_for_is_not_the_feed(acme):
    assert read(acme(partial(BODY, 0))) == BODY
    for step in partial(BODY[400:], 400), partial(BODY[:400], 0, 399):
        with pytest.raises((feedkit.SourceUnavailable, feedkit.BrokenPipe)):
            read(acme(step, retries=0))


@pytest.mark.parametrize(
    ("fetches", "expected"),
    [
        pytest.param([OTHER[:400], OTHER], OTHER, id="cut once"),
        pytest.param([b"", OTHER], OTHER, id="cut before the first byte"),
        pytest.param([BODY[:400], BODY], BODY, id="cut once and unchanged"),
        pytest.param([csv(50), csv(50)], csv(50), id="really shorter"),
        pytest.param([csv(50)[:99], csv(50), csv(50)], csv(50), id="shorter and cut once"),
        pytest.param([csv(50), csv(50)[:99], csv(50)], csv(50), id="the confirmation is cut"),
        pytest.param([b"9:59\n" + csv(50), b"10:00\n" + csv(50)], b"10:00\n" + csv(50), id="with an export time"),
        pytest.param([csv(200)], csv(200), id="longer"),
        pytest.param([gzip.compress(csv(50))], csv(50), id="proven by gzip"),
    ],
)
def test_a_shorter_feed_without_proof_of_its_end_is_confirmed(acme, server, fetches, expected):
    manager = acme(BODY, *map(unsized, fetches), retries=0, strict=False)
    read(manager)
    assert read(manager) == expected
    assert len(server.requests) == 1 + len(fetches)


def test_a_feed_that_is_cut_elsewhere_each_time_is_never_published(acme):
    manager = acme(BODY, *(unsized(OTHER[:cut]) for cut in (900, 300, 300, 600)))
    read(manager)
    with pytest.raises(feedkit.BrokenPipe, match="ends elsewhere each time"):
        read(manager)


@pytest.mark.parametrize(
    "whole", [gzip.compress(BODY), b"<?xml version='1.0'?><a>" + BODY + b"</a>"], ids=["gz", "xml"]
)
def test_content_that_shows_its_cut_is_fetched_again_only_if_the_transfer_may_be_to_blame(acme, server, whole):
    assert BODY in read(acme(unsized(whole[:-9]), unsized(whole)))
    with pytest.raises(feedkit.InvalidContent, match="cut off"):
        read(acme(whole[:-9], whole))
    assert len(server.requests) == 3


def test_a_first_fetch_that_may_be_cut_leaves_no_validators(acme, server):
    tag = {"ETag": '"one"'}
    manager = acme(unsized(BODY[:400], tag), unsized(BODY, tag), unsized(BODY, tag), static(BODY))
    assert [read(manager) for _ in range(4)] == [BODY[:400], BODY, BODY, BODY]
    assert [request.headers["If-None-Match"] for request in server.requests] == [None, None, None, '"one"']


# Sloppy framing


@pytest.mark.parametrize(
    "head",
    [
        "\r\nHTTP/1.0 200\nContent-Length: {size}\n\n",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n",
        "HTTP/1.1 200 OK\r\nPHP Notice oops\r\nContent-Length : {size}\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX-Long: a\r\n b\r\nContent-Length: {size}\r\nContent-Length: {size}, {size}\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Type: multipart/mixed\r\nContent-Length: {size}\r\n\r\n",
        "HTTP/1.1 200 OK\r\n" + "Set-Cookie: a=b\r\n" * 200 + "Content-Length: {size}\r\n\r\n",
        "HTTP/1.1 200 OK\r\nETag: \x01\r\nLast-Modified: yesterday\r\nContent-Length: {size}\r\n\r\n",
    ],
    ids=["bare LF", "early hints", "malformed", "folded and repeated", "multipart", "many", "bad validators"],
)
def test_sloppy_headers_hide_neither_the_feed_nor_its_cut(acme, caplog, head):
    response = head.format(size=SIZE).encode() + BODY
    with pytest.raises(feedkit.BrokenPipe):
        read(acme(raw(response[:-1]), retries=0))
    manager = acme(raw(response))
    assert read(manager) == read(manager) == BODY
    assert caplog.text == ""


@pytest.mark.parametrize("length", ["", "-1", "1.5 KB", "9" * 30])
def test_a_senseless_length_counts_as_none(acme, length):
    assert read(acme(unsized(BODY, {"Content-Length": length}))) == BODY


@pytest.mark.parametrize("value", ["0-99/*", "items 0-99/100", f"bytes 0-{SIZE}/{SIZE}"])
def test_a_senseless_content_range_on_a_200_is_ignored(acme, value):
    assert read(acme(ok(BODY, {"Content-Range": value}))) == BODY


def test_chunk_sizes_never_end_up_in_the_feed(acme):
    framed = b"%x\r\n%b\r\n0\r\n\r\n" % (SIZE, BODY)
    assert read(acme(unsized(framed, {"Transfer-Encoding": "Chunked, identity"}))) == BODY
    with pytest.raises(feedkit.InvalidContent, match="chunks"):
        read(acme(chunked([framed])))


def test_a_late_surplus_is_seen_if_the_server_has_announced_a_close(acme, monkeypatch):
    monkeypatch.setattr("feedkit.download.sources.http.wire.CLOSING_SECONDS", 30)
    manager = acme(stall := Stall(BODY, 400, {"Content-Length": 400, "Connection": "close"}))
    waiting = manager.submit("acme")
    stall.wait()
    threading.Timer(0.05, stall.release).start()
    assert "more than its Content-Length" in str(waiting.exception(30))


def test_a_date_is_not_sent_to_a_redirect_target_with_another_query(acme, server):
    target = server.script("/file", ok(BODY, {"Last-Modified": OLD_DATE}))
    manager = acme(redirect(target + "?name=a"), redirect(target + "?name=a"), redirect(target + "?name=b"))
    for _ in range(3):
        read(manager)
    assert [request.headers["If-Modified-Since"] for request in server.requests[1::2]] == [None, OLD_DATE, None]


def test_chunks_beat_a_length(acme):
    assert read(acme(chunked([BODY], {"Content-Length": 5}))) == BODY


def test_a_length_that_is_too_short_does_not_cut_the_feed(acme):
    with pytest.raises(feedkit.BrokenPipe, match="more than its Content-Length"):
        read(acme(unsized(BODY, {"Content-Length": SIZE - 7})))
    assert read(acme(unsized(BODY + b"\r\n", {"Content-Length": SIZE}))) == BODY
    packed = gzip.compress(OTHER)
    assert read(acme(unsized(packed + b"<html>", {"Content-Length": len(packed)}))) == OTHER


def test_a_cut_among_the_headers_is_not_an_empty_feed(acme):
    with pytest.raises(feedkit.BrokenPipe):
        read(acme(raw(b"HTTP/1.1 200 OK\r\nServer: a\r\n"), allow_empty=True))


@pytest.mark.parametrize(
    ("head", "filler", "error"),
    [
        (b"HTTP/1.1 200 OK\r\n", b"A: b\r\n", feedkit.SourceUnavailable),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n", feedkit.SourceUnavailable),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"1,a\n", feedkit.FeedTooLarge),
        (b"HTTP/1.1 200 OK\r\n\r\nPK\3\4", b"1,a\n", feedkit.FeedTooLarge),
        (b"HTTP/1.1 302 Found\r\nLocation: /missing\r\n\r\n", b"x", feedkit.FeedNotFound),
        (b'HTTP/1.1 401 No\r\nWWW-Authenticate: Digest realm="r", nonce="n"\r\n\r\n', b"x", feedkit.LoginFailed),
    ],
    ids=["headers", "interim responses", "body", "zip", "redirect", "challenge"],
)
def test_an_endless_answer_is_refused(acme, head, filler, error):
    def endless(exchange):
        exchange.send(head)
        while True:
            exchange.send(filler * 4096)

    with pytest.raises(error):
        read(acme(endless, max_size="3MB", username="me", retries=0))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_a_drip_moves_the_progress_and_ends_at_the_deadline(acme, start):
    def drip(exchange):
        exchange.send(start)
        while True:
            exchange.send(b"x")
            time.sleep(0.01)

    has_body = start.endswith(b"\n")
    manager = acme(drip, deadline=2 if has_body else 0.5)  # its first byte must come in time, also on a busy machine
    with pytest.raises(feedkit.SourceUnavailable, match="deadline"):
        read(manager)
    assert bool(manager.get_attempts("acme")[0]["bytes"]) == has_body


def test_a_slow_export_is_waited_for_once(acme, server):
    manager = acme(stall := Stall(BODY))
    waiting = manager.submit("acme")
    until(lambda: manager.status_download("acme").get("duration", 0) > 0.5)
    stall.release()
    assert waiting.result(30)["changed"]
    assert len(server.requests) == 1


RAW_DEFLATE = zlib.compress(BODY)[2:-4]


@pytest.mark.parametrize(
    ("body", "label"),
    [
        (gzip.compress(BODY), "gzip"),
        (gzip.compress(gzip.compress(BODY)), "x-gzip"),
        (gzip.compress(BODY), "identity"),
        (gzip.compress(BODY), "deflate"),
        (zlib.compress(BODY), "deflate"),
        (RAW_DEFLATE, "Deflate"),
        (zlib.compress(BODY), "gzip"),
        (zlib.compress(BODY), "deflate, deflate"),
        *[(BODY, label) for label in ("gzip", "deflate", "br", "UTF-8")],
    ],
    ids=itertools.count(),
)
def test_bytes_decide_and_not_the_content_encoding(acme, body, label):
    assert read(acme(ok(body, {"Content-Encoding": label, "Content-Type": "text/html"}))) == BODY


ZSTD = b"\x28\xb5\x2f\xfd\x20\x04\x21\0\0a,b\n"


@pytest.mark.parametrize("unpack", [True, False])
@pytest.mark.parametrize(
    ("body", "label", "name"),
    [
        (bytes(range(256)), "br", "Brotli"),
        (b"\x1b\x63\xf8\x25\xc2\xb1\x40\x20", "br", "Brotli"),
        (gzip.compress(bytes(range(256))), "br, gzip", "Brotli"),
        (b"\x1f\x9d\x90a", "x-compress", "compress"),
    ],
    ids=itertools.count(),
)
def test_an_encoding_that_we_cannot_read_is_never_published(acme, body, label, name, unpack):
    with pytest.raises(feedkit.InvalidContent, match=f"with {name},.*Accept-Encoding") as caught:
        read(acme(ok(body, {"Content-Encoding": label}), unpack=unpack))
    assert "unpack" not in str(caught.value)


@pytest.mark.parametrize("unpack", [True, False])
def test_zstd_as_an_encoding_is_undone(acme, unpack):
    assert read(acme(ok(ZSTD, {"Content-Encoding": "zstd"}), unpack=unpack)) == b"a,b\n"


def test_a_zst_file_that_is_labelled_as_encoded_can_be_stored_whole(acme, server):
    url = server.script("/feed.csv.zst", ok(ZSTD, {"Content-Encoding": "zstd"}))
    assert read(acme(unpack=False), uri=url) == ZSTD


def test_each_of_several_encodings_is_undone(acme):
    assert read(acme(ok(gzip.compress(RAW_DEFLATE), {"Content-Encoding": "deflate, gzip"}), unpack=False)) == BODY


def test_a_short_body_is_decoded_although_it_may_look_like_text(acme):
    bodies = [b"id,n\n%d,x\n" % number for number in range(12)]
    manager = acme(*(ok(zlib.compress(body)[2:-4], {"Content-Encoding": "deflate"}) for body in bodies))
    assert [read(manager) for _ in bodies] == bodies


def test_without_unpacking_only_the_transports_gzip_is_undone(acme, server):
    packed = ok(gzip.compress(BODY, mtime=0), {"Content-Encoding": "gzip"})
    manager = acme(packed, unpack=False, strict=False)
    assert read(manager) == BODY
    assert read(manager, uri=server.script("/feed.csv.gz", packed)) == gzip.compress(BODY, mtime=0)
    assert server.requests[0].headers["Accept-Encoding"] == "identity"


# Validators


@pytest.mark.parametrize(
    ("first", "in_304", "believed"),
    [
        ({"ETag": 'W/"one-gzip"'}, {"ETag": '"one"'}, True),
        ({"ETag": '"one"'}, {"ETag": '"two"'}, False),
        ({"ETag": '"one"', "Last-Modified": OLD_DATE}, {"ETag": '"one"', "Last-Modified": "1 May 2020 0:00"}, False),
        ({"Last-Modified": OLD_DATE}, {}, True),
        ({"Last-Modified": OLD_DATE}, {"Last-Modified": "Mon, 11 Apr 2016 00:00:00 GMT"}, False),
    ],
)
def test_a_304_about_another_file_is_not_believed(acme, first, in_304, believed):
    manager = acme(ok(BODY, first), status(304, in_304), OTHER)
    read(manager)
    assert read(manager) == (BODY if believed else OTHER)


def test_caches_on_the_way_are_told_to_ask_the_server(acme, server):
    manager = acme(static(BODY))
    for force in False, False, True:
        read(manager, force_download=force)
    read(acme(headers={"cache-control": "max-age=60"}))
    sent = [request.headers.get_all("Cache-Control") for request in server.requests]
    assert sent == [["no-cache"], ["max-age=0"], ["no-cache"], ["max-age=60"]]


@pytest.mark.parametrize(("etag", "plain"), [('"a-gzip"', '"a"'), ('W/"a--gzip"', 'W/"a"'), ('"a;gzip"', '"a"')])
def test_an_etag_is_sent_with_and_without_the_suffix_of_its_coding(acme, server, etag, plain):
    manager = acme(ok(BODY, {"ETag": etag}), status(304, {"ETag": plain}))
    assert read(manager) == read(manager) == BODY
    assert [request.headers["If-None-Match"] for request in server.requests] == [None, f"{etag}, {plain}"]


def test_an_export_that_is_being_built_is_waited_for_about_a_minute(acme, server, monkeypatch):
    waits = []
    monkeypatch.setattr(policy, "retry_wait", lambda *args: waits.append(RETRY_WAIT(*args)) or 0)
    assert read(acme(status(202), status(202), status(202), BODY)) == BODY
    assert 60 <= sum(waits) <= 63
    with pytest.raises(feedkit.SourceUnavailable, match=r"not ready yet.*`retries`") as caught:
        read(acme(status(202)))
    assert (type(caught.value), caught.value.retry_after) == (feedkit.SourceUnavailable, 0)


@pytest.mark.parametrize("before", [[], [static(BODY, cut=400)]], ids=["at once", "on a resume"])
def test_a_server_that_is_over_its_quota_is_not_asked_again(acme, server, before):
    with pytest.raises(feedkit.SourceUnavailable, match=r"509.*quota"):
        read(acme(*before, status(509)))
    assert len(server.requests) == len(before) + 1


def test_validators_stay_with_the_file_that_a_redirect_led_to(acme, server):
    monday, tuesday = server.script("/monday", static(BODY)), server.script("/tuesday", static(OTHER))
    manager = acme(redirect(monday + "?sig=1"), redirect(monday + "?sig=2"), redirect(tuesday))
    assert [read(manager) for _ in range(3)] == [BODY, BODY, OTHER]
    assert [request.target for request in server.requests if request.headers["If-None-Match"]] == ["/monday?sig=2"]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("60, 60", 60),
        ("60 seconds", 60),
        ("1700000005", 5),
        ("1000000000", 10**9),
        ("Tue, 12 Apr 2016 16:11:23 GMT", 120),
        ("Tue Apr 12 16:11:23 2016", 120),
    ]
    + [(value, 0) for value in ("-5", "soon", "", "nan", "Mon, 11 Apr 2016 00:00:00 GMT", "1 Jan 99999999999 0:0")],
)
def test_retry_after_is_read_by_the_servers_own_clock(value, seconds):
    assert headers.retry_after({"Retry-After": value, "Date": OLD_DATE}, 1.7e9) == seconds


# Redirects and logins


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
def test_credentials_go_only_to_the_feeds_own_origin(acme, server, other_server, code):
    server.script("/next", redirect(other_server.script("/signed", BODY) + "?sig=a%2Bb", code))
    sent = {"X-Key": "k", "Cookie": "c=1", "User-Agent": "mine", "Accept": "text/csv"}
    manager = acme(redirect("next", code), username="me", password="pw", headers=sent)
    assert read(manager) == read(manager, uri=other_server.url + "/signed") == BODY
    assert all(one.headers["Authorization"] and one.headers["X-Key"] for one in server.requests)
    assert [one.target for one in other_server.requests] == ["/signed?sig=a%2Bb", "/signed"]
    for request in other_server.requests:
        assert [request.headers[name] for name in ("Authorization", *sent)] == [None, None, None, "mine", "text/csv"]


SIGNED = "/a%2fb/%7e;v=1?sig=x%2by%3D&f[a]=1&&b"


def test_an_address_is_sent_as_it_was_given(acme, server, other_server, monkeypatch):
    server.fallback = other_server.fallback = ok(BODY)
    assert read(acme(redirect(SIGNED))) == read(acme(), uri=server.url + SIGNED) == BODY
    assert [request.target for request in server.requests] == ["/feed", SIGNED, SIGNED]
    monkeypatch.setenv("http_proxy", other_server.url)
    assert read(acme(), uri=server.url + SIGNED) == BODY
    assert other_server.requests[0].target == server.url + SIGNED


def test_brackets_are_escaped_for_a_server_that_refuses_them(acme, server):
    url = server.script("/strict", lambda exchange: (status(400) if "[" in exchange.target else ok(BODY))(exchange))
    assert read(acme(), uri=url + "?f[a]=1") == BODY
    assert server.requests[-1].target == "/strict?f%5Ba%5D=1"


def test_an_at_sign_in_a_path_is_no_login(acme, server):
    for path in "/data@1.2/feed.csv", "/me@shop.example/feed.csv":
        assert read(acme(redirect(server.script(path, BODY)))) == BODY
    assert read(acme(), uri=server.url + "/data@1.2/feed.csv") == BODY


def test_a_location_header_may_hold_spaces_raw_utf_8_and_a_login(acme, server, other_server):
    other_server.script("/pr%C3%A4ise%20neu.csv", BODY)
    assert read(acme(redirect(other_server.url.replace("//", "//a:b@") + "/präise neu.csv#top"))) == BODY
    assert other_server.requests[0].headers["Authorization"] == "Basic YTpi"


def test_cookies_last_through_a_redirect_but_reach_no_other_download(acme, server):
    manager = acme(status(302, {"Location": server.script("/file", BODY), "Set-Cookie": "session=1"}))
    read(manager)
    read(manager, "other", uri=server.url + "/file")
    assert [request.headers["Cookie"] for request in server.requests] == [None, "session=1", None]


def test_a_basic_login_is_utf_8_and_netrc_does_not_override_it(acme, server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login other password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    manager = acme(BODY, username="me", password=PASSWORD)
    read(manager)
    read(manager, "other", uri=server.url.replace("//", "//me:p%23%40%2F%25%C3%A4€@") + "/feed")
    expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    assert [request.headers["Authorization"] for request in server.requests] == [expected] * 2


def digest_guard(challenge, algorithm, user="me"):
    def digest(*parts):
        return hashlib.new(algorithm, ":".join(parts).encode()).hexdigest()

    def step(exchange):
        got = requests.utils.parse_dict_header(str(exchange.headers.get("Authorization", "")).removeprefix("Digest "))
        nonces = "n", got.get("nc", ""), got.get("cnonce", ""), "auth"
        if got.get("response") == digest(digest(user, "r", PASSWORD), *nonces, digest("GET", exchange.target)):
            exchange.answer(BODY)
        else:
            exchange.answer(b"no", 401, {"WWW-Authenticate": challenge})

    return step


@pytest.mark.parametrize(
    ("challenge", "algorithm"),
    [
        ('Digest realm="r", nonce="n", qop="auth"', "md5"),
        ('Basic realm="x", Digest realm="r", nonce="n", qop="auth,auth-int", Bearer realm="y"', "md5"),
        ('Digest Realm="r", domain="a, b c=1", Nonce="n", qop=auth', "md5"),
        ('Digest realm="r", nonce="n", qop="auth-int, auth", Negotiate', "md5"),
        ('digest realm="r", qop="auth", algorithm=SHA-256, nonce="n", Digest realm="r", nonce="m"', "sha256"),
        ('Digest realm="r", nonce="m", qop=auth, algorithm=SHA-512-256, Digest realm="r", nonce="n", qop=auth', "md5"),
        ('NTLM, Digest realm="r", nonce="m", qop="auth-int", Digest realm="r", nonce="n", qop="auth"', "md5"),
    ],
)
def test_digest_is_answered(acme, challenge, algorithm):
    assert read(acme(digest_guard(challenge, algorithm), username="me", password=PASSWORD)) == BODY
    with pytest.raises(feedkit.LoginFailed):
        read(acme(username="me", password="wrong"))


@pytest.mark.parametrize(
    ("challenge", "advice"),
    [
        ('Digest realm="r", nonce="n", algorithm=SHA-512-256', "`auth`"),
        ("Negotiate, NTLM", "`auth`"),
        ('Bearer realm="r"', "`oauth2`"),
        ('NTLM, Basic realm="r"', "`password`"),
    ],
)
def test_the_password_is_blamed_only_if_the_server_takes_one(acme, challenge, advice):
    with pytest.raises(feedkit.LoginFailed, match=advice):
        read(acme(status(401, {"WWW-Authenticate": challenge}), username="me", password="pw"))


def test_digest_takes_any_user_name(acme, server):
    guard = digest_guard('Digest realm="r", nonce="n", qop="auth"', "md5", "Łü")
    assert read(acme(guard, username="Łü", password=PASSWORD)) == BODY
    assert 'username="Łü"'.encode() in server.requests[-1].raw_headers


def test_a_configured_cookie_is_merged_with_a_redirects(acme, server):
    login = status(302, {"Location": server.script("/file", BODY), "Set-Cookie": "session=1"})
    read(acme(login, headers={"Cookie": "lang=de"}))
    assert server.requests[1].headers["Cookie"] == "lang=de; session=1"


@pytest.mark.parametrize(
    "framing", ["Content-Length: 7\r\n\r\nexpired", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"]
)
def test_an_auth_object_may_read_a_refusal_and_ask_again(acme, server, framing):
    def ask_again(response, **options):
        assert response.content
        response.close()
        return response.connection.send(response.request.copy(), **options)

    def auth(request):
        request.register_hook("response", ask_again)
        return request

    def refusal(exchange):
        exchange.send(f"HTTP/1.1 403 Forbidden\r\n{framing}".encode())

    assert read(acme(refusal, BODY, auth=auth, retries=0)) == BODY
    assert [request.client for request in server.requests] == [server.requests[0].client] * 2


def test_any_requests_auth_works(acme):
    guard = digest_guard('Digest realm="r", nonce="n", qop="auth"', "md5")
    assert read(acme(guard, auth=HTTPDigestAuth("me", PASSWORD))) == read(acme(auth=("me", PASSWORD))) == BODY


@pytest.mark.parametrize("lengths", [f"{SIZE}\r\nContent-Length: 400", f"400, {SIZE}", f"{SIZE}, unknown"])
def test_lengths_that_differ_are_refused(acme, lengths):
    manager = acme(unsized(BODY[:400], {"Content-Length": lengths}))
    with pytest.raises(feedkit.SourceUnavailable, match="Content-Length headers that differ"):
        read(manager)
    assert manager.get_feed_history("acme") == []


def test_a_header_that_comes_twice_with_one_value_has_that_value(acme, server):
    twice = {"Last-Modified": OLD_DATE, "last-modified": OLD_DATE, "ETag": '"a"', "Etag": '"a"'}
    server.script("/file", ok(BODY, twice))
    manager = acme(status(302, {"Location": "/file", "location": "/file"}))
    assert read(manager) == read(manager) == BODY
    sent = server.requests[-1].headers
    assert (sent["If-Modified-Since"], sent["If-None-Match"]) == (OLD_DATE, '"a"')


def test_a_header_that_contradicts_itself_is_not_used(acme, server):
    manager = acme(*[ok(BODY, {"ETag": '"a"', "Etag": '"b"'})] * 2, status(302, {"Location": "/a", "location": "/b"}))
    assert read(manager) == read(manager) == BODY
    with pytest.raises(feedkit.SourceUnavailable, match="answered 302"):
        read(manager)
    assert [(one.target, one.headers["If-None-Match"]) for one in server.requests] == [("/feed", None)] * 3
