"""s3://, against MinIO. What only AWS does is tried with mocked answers."""

import datetime
import gzip
import http.client
import io
import itertools
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from boto3.s3.transfer import TransferConfig

import feedkit
from feedkit.download.sources import transfer
from tests.support import csv, md5, read, stored_bytes, until
from tests.support.daemons import open_folder
from tests.support.http import OLD_DATE, status
from tests.support.minio import KEY_ID, SECRET_KEY, Minio, client

FEED, OTHER = csv(20_000), csv(20_000, "b")
KEYS = {"username": KEY_ID, "password": SECRET_KEY}
real_server = pytest.mark.services
_numbers = itertools.count()


@pytest.fixture(scope="module")
def minio():
    with open_folder() as folder, Minio(folder) as daemon:
        yield daemon


class Shelf:
    """A new bucket. Feeds reach it through a relay, which can break the next transfer or hold it up."""

    def __init__(self, minio, relay, new_manager):
        self.s3, self.name = client(minio.url), f"bucket-{next(_numbers)}"
        self.s3.create_bucket(Bucket=self.name)
        self._minio, self._new_manager, self.relay = minio, new_manager, relay
        self.transfers, self.midway = [], []
        relay.fallback = self._pass_on

    def put(self, key, body):
        self.s3.put_object(Bucket=self.name, Key=key, Body=body)

    def feed(self, path="feed.csv", **settings):
        usual = self._minio.settings | {"endpoint": self.relay.url, "cooldown": 0}
        return {"location": f"s3://{self.name}/{path}", **usual, **settings}

    def manager(self, *path, **settings):
        return self._new_manager({"acme": self.feed(*path, **settings)})

    def _pass_on(self, exchange):
        connection = http.client.HTTPConnection("127.0.0.1", self._minio.port)
        connection.request("GET", exchange.target, headers=dict(exchange.headers))
        answer = connection.getresponse()
        body = answer.read()
        connection.close()
        exchange.head(answer.status, dict(answer.headers))
        if exchange.headers["If-Match"]:
            self.transfers.append(exchange.headers["Range"])
            if self.midway:
                exchange.send(body[:100_000])
                self.midway.pop()()
                return exchange.hang_up()
        return exchange.send(body)


@pytest.fixture
def shelf(minio, server, new_manager):
    shelf = Shelf(minio, server, new_manager)
    shelf.put("feed.csv", FEED)
    return shelf


@real_server
def test_an_object_is_transferred_again_only_when_it_has_changed(shelf):
    manager = shelf.manager()
    assert (read(manager), read(manager), len(shelf.transfers)) == (FEED, FEED, 1)
    shelf.put("feed.csv", OTHER)  # of the same size, and perhaps in the same second
    assert (read(manager), len(shelf.transfers)) == (OTHER, 2)
    assert len({request.client for request in shelf.relay.requests}) == 1


@real_server
@pytest.mark.parametrize("key", ["a b/ü+€ (1).csv", "a=b&c?d#e.csv", "100%25~*'!.csv", "x[1]:@,;$.csv"])
def test_any_key_is_signed_rightly_and_found_in_a_listing(shelf, minio, key):
    shelf.put(key, OTHER)
    for path in quote(key), quote(key.removesuffix(".csv")) + "*":
        assert read(shelf.manager(path, endpoint=minio.url)) == OTHER


@real_server
def test_an_upload_in_parts_is_unpacked_and_compared_with_its_checksum(shelf):
    body = csv(600_000)
    parts = TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)
    shelf.s3.upload_fileobj(io.BytesIO(gzip.compress(body, 0)), shelf.name, "out/big.csv.gz", Config=parts)
    shelf.put("out/MD5SUMS", f"{md5(body)}  big.csv\n".encode())
    assert md5(read(shelf.manager("out/big.csv.gz", checksum_url="MD5SUMS"))) == md5(body)


@real_server
def test_a_pattern_picks_the_newest_also_beyond_the_first_page_of_the_listing(shelf):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: shelf.put(f"out/p-{number:04}.csv", b"old"), range(1001)))
    for key, body in ("out/p-9.csv", OTHER), ("out/p-99.csv.part", b"x"), ("out/p-sub/p-1.csv", b"x"):
        shelf.put(key, body)
    assert read(shelf.manager("out/p-*.csv")) == OTHER
    assert sum("continuation-token" in request.target for request in shelf.relay.requests) == 1


@real_server
def test_a_broken_transfer_resumes(shelf):
    shelf.midway.append(lambda: None)
    assert (read(shelf.manager()), shelf.transfers) == (FEED, [None, "bytes=100000-"])


@real_server
def test_two_objects_are_never_joined(shelf):
    shelf.midway.append(lambda: shelf.put("feed.csv", OTHER))
    assert (read(shelf.manager()), shelf.transfers) == (OTHER, [None, None])


@real_server
def test_progress_and_cancel(shelf):
    shelf.midway.append((released := threading.Event()).wait)
    future = (manager := shelf.manager()).submit("acme")
    until(lambda: manager.status_download("acme").get("bytes") == 100_000)
    assert manager.status_download("acme")["size"] == len(FEED)
    assert manager.cancel_download("acme")
    assert isinstance(future.exception(30), feedkit.DownloadCancelled)
    assert read(manager) == FEED
    released.set()


@real_server
@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"password": "SECRET-wrong"}, feedkit.LoginFailed, "SignatureDoesNotMatch"),
        ({"username": "KEYID-wrong"}, feedkit.LoginFailed, "InvalidAccessKeyId"),
        ({"password": None}, feedkit.LoginFailed, "both parts of a key"),
        ({"username": None, "password": None}, feedkit.PermissionDenied, "without keys"),
        ({"path": "SECRET-folder/missing.csv"}, feedkit.FeedNotFound, "NoSuchKey"),
        ({"path": "SECRET-*.csv"}, feedkit.FeedNotFound, "matches the pattern"),
        ({"location": "s3://no-such-bucket/a.csv"}, feedkit.FeedNotFound, "NoSuchBucket"),
        ({"path": "empty.csv", "retries": 0}, feedkit.FeedEmpty, "it is empty"),
        ({"max_size": 1000}, feedkit.FeedTooLarge, "max_size"),
    ],
)
def test_a_failure_is_explained_and_shows_no_key(shelf, new_manager, folder, caplog, settings, kind, words):
    caplog.set_level(logging.INFO, "feedkit")
    shelf.put("empty.csv", b"")
    manager = new_manager({"acme": shelf.feed(**settings)})
    with pytest.raises(kind, match=words) as caught:
        read(manager)
    shown = f"{caught.value} {manager.probe('acme')} {caplog.text}"
    manager.close()
    assert [word for word in ("SECRET", "KEYID") if word in shown or word.encode() in stored_bytes(folder)] == []


@real_server
def test_the_region_is_learnt_once(shelf):
    manager = shelf.manager(region=None)
    assert read(manager) == read(manager) == FEED
    assert sum("us-east-1" in request.headers["Authorization"] for request in shelf.relay.requests) == 1


@real_server
@pytest.mark.parametrize("where", ["environment", "file"])
def test_local_config_may_use_the_usual_credentials(shelf, monkeypatch, tmp_path, where):
    if where == "file":
        (tmp_path / "keys").write_text(f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET_KEY}")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    else:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    assert read(shelf.manager(username=None, password=None)) == FEED


@real_server
def test_a_public_object_needs_no_keys(shelf):
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{shelf.name}/*"}
    shelf.s3.put_bucket_policy(Bucket=shelf.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    assert read(shelf.manager(username=None, password=None)) == FEED
    with pytest.raises(feedkit.PermissionDenied):
        read(shelf.manager("*.csv", username=None, password=None))


@pytest.mark.parametrize("uri", [None, "s3://bucket/other.csv"])
def test_a_config_servers_feed_never_gets_this_machines_keys(server, other_server, new_manager, monkeypatch, uri):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    server.fallback = status(403)
    other_server.script("/acme", json.dumps({"location": "s3://bucket/a.csv", "endpoint": server.url}).encode())
    manager = new_manager(config_server=other_server.url + "/{feed_id}", defaults={"allow_private": True, **KEYS})
    with pytest.raises(feedkit.PermissionDenied):
        read(manager, uri=uri)
    assert [request.headers["Authorization"] for request in server.requests] == [None]


def test_a_config_servers_endpoint_passes_the_address_guard(server, other_server, new_manager):
    other_server.script("/acme", json.dumps({"location": "s3://bucket/a", "endpoint": server.url, **KEYS}).encode())
    with pytest.raises(feedkit.UntrustedSource):
        read(new_manager(config_server=other_server.url + "/{feed_id}"))
    assert server.requests == []


def serve(requests_mock, url, body=FEED):
    requests_mock.get(url, content=body, headers={"Content-Length": str(len(body)), "Last-Modified": OLD_DATE})


@pytest.mark.parametrize(
    ("bucket", "address"), [("shop", "shop.s3.{}.amazonaws.com"), ("shop.example", "s3.{}.amazonaws.com/shop.example")]
)
def test_aws_is_asked_in_the_region_that_it_names(new_manager, requests_mock, bucket, address):
    moved = {"x-amz-bucket-region": "eu-west-1"}
    requests_mock.get(f"https://{address.format('us-east-1')}/a.csv", status_code=301, headers=moved)
    serve(requests_mock, f"https://{address.format('eu-west-1')}/a.csv")
    assert read(new_manager({"acme": {"location": f"s3://{bucket}/a.csv", **KEYS}})) == FEED
    assert "/eu-west-1/s3/aws4_request" in requests_mock.last_request.headers["Authorization"]


def test_a_region_that_would_change_the_host_is_ignored(new_manager, requests_mock):
    moved = {"x-amz-bucket-region": "shop.example/"}
    requests_mock.get("https://shop.s3.us-east-1.amazonaws.com/a.csv", status_code=301, headers=moved)
    with pytest.raises(feedkit.SourceUnavailable, match="`region`"):
        read(new_manager({"acme": {"location": "s3://shop/a.csv", **KEYS}}))
    assert requests_mock.call_count == 1


def test_without_the_right_to_list_a_403_leads_to_the_day_before(new_manager, requests_mock):
    today = datetime.datetime.now(datetime.timezone.utc).date()
    address = "https://shop.s3.us-east-1.amazonaws.com/{}.csv".format
    for days in -1, 0, 1:
        requests_mock.get(address(today + datetime.timedelta(days)), status_code=403, text="<Code>AccessDenied</Code>")
    manager = new_manager({"acme": {"location": "s3://shop/{date:%F}.csv", "cooldown": 0, **KEYS}})
    with pytest.raises(feedkit.PermissionDenied, match="check that the file exists"):
        read(manager)
    serve(requests_mock, address(today - datetime.timedelta(1)))
    assert read(manager) == FEED


@pytest.mark.parametrize(
    "body",
    [
        b"<html/>",
        b"<ListBucketResult><Contents>",
        b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    ],
)
def test_a_listing_that_is_not_whole_picks_nothing(server, new_manager, body):
    server.script("/shop/", body)
    with pytest.raises(feedkit.SourceUnavailable, match="no whole listing"):
        read(new_manager({"acme": {"location": "s3://shop/*.csv", "endpoint": server.url, **KEYS}}))


def test_a_profile_that_does_not_exist_is_a_fault_on_our_side(server, new_manager, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    error = new_manager({"acme": {"location": "s3://shop/a.csv", "endpoint": server.url}}).submit("acme").exception(30)
    assert (type(error), error.own_fault, server.requests) == (feedkit.LoginFailed, True, [])


def test_without_the_extra_the_error_names_it(server, new_manager, monkeypatch):
    monkeypatch.setitem(sys.modules, "feedkit.download.sources.s3.source", None)
    transfer.source_for.cache_clear()
    with pytest.raises(feedkit.ConfigError, match=r"pip install '\.\[s3\]'"):
        read(new_manager({"acme": {"location": "s3://shop/a.csv", "endpoint": server.url, **KEYS}}))
