"""Reads the objects of an S3 bucket as the files of a folder. Runs on a worker thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

import requests

from feedkit._util.display import timestamp
from feedkit.download.sources import pickup
from feedkit.download.sources.base import CHUNK, SourceReply, SourceRequest
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.client import release
from feedkit.download.sources.http.source import as_feed_errors
from feedkit.download.sources.pickup import Stat
from feedkit.download.sources.s3.bucket import Bucket
from feedkit.errors import SourceUnavailable
from feedkit.records.formats import xml_parser

MOST_LISTING_BYTES = 8 << 20  # of one page, which has up to 1,000 keys of up to 1,024 bytes, each perhaps escaped


@contextmanager
def fetch(request: SourceRequest) -> Iterator[SourceReply | None]:
    with ExitStack() as stack:
        yield pickup.pick_up(_BucketFiles(request, stack), request)


class _BucketFiles:
    """Implements `pickup.FileAccess`. A path is a key with a slash before it."""

    def __init__(self, request: SourceRequest, stack: ExitStack) -> None:
        self._bucket, self._settings, self._stack = Bucket(request), request.settings, stack
        self._latest = Stat()
        self._is_reading = False

    def listing(self, folder: str) -> Iterator[tuple[str, Stat | None]]:
        """Only the names that begin as the pattern does, since a bucket may have millions."""
        folder, pattern = folder.removeprefix("/"), self._settings.location.path.rpartition("/")[2]
        prefix = folder + unquote(pattern.partition("*")[0], errors="surrogateescape")
        query = {"list-type": "2", "prefix": prefix, "delimiter": "/", "encoding-type": "url"}
        for _ in pickup.limit_entries(itertools.count(), self._settings.location):  # a page may be empty
            page = self._listing_page(query)
            for entry in page.iterfind("{*}Contents"):
                key = entry.findtext("{*}Key", "")
                if page.findtext("{*}EncodingType") == "url":
                    key = unquote_plus(key, errors="surrogateescape")
                yield key.removeprefix(folder), _listed_stat(entry)
            if page.findtext("{*}IsTruncated") != "true":
                return
            token = page.findtext("{*}NextContinuationToken")
            if not token or token == query.get("continuation-token"):  # the newest file may be left out
                raise self._no_listing()
            query["continuation-token"] = token

    def _listing_page(self, query: dict[str, str]) -> Any:
        response, etree = self._bucket.get("", query=query), xml_parser.etree()
        try:
            with as_feed_errors(self._settings.location, self._settings):
                body = response.raw.read(MOST_LISTING_BYTES, decode_content=False)
        finally:
            release(response)
        with suppress(etree.XMLSyntaxError):
            page = etree.fromstring(body, etree.XMLParser(**xml_parser.ONLY_ELEMENTS))
            if page.tag.endswith("ListBucketResult"):
                return page
        raise self._no_listing()

    def _no_listing(self) -> SourceUnavailable:
        finding = f"{self._settings.location} gives no whole listing"
        return SourceUnavailable(finding, advice="check `endpoint`, or name one file", transient=True)

    def stat(self, path: str) -> Stat | None:
        """It asks for one byte, since the answer to a HEAD would not say why it is a refusal.

        Once a read has begun, it describes the object that is being read, which a new upload does not change.
        """
        if not self._is_reading:
            response = self._bucket.get(path.removeprefix("/"), {"Range": "bytes=0-0"})
            if response.raw.length_remaining == 1:  # so that the connection serves again
                list(self._chunks(response))
            release(response)
            self._latest = _stat_of(response)
        return self._latest

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        """S3 has no If-Range. With If-Match, it refuses to send any other object than the one that `stat` saw."""
        sent = {"If-Match": self._latest.tag} if self._latest.tag else {}
        response = self._bucket.get(path.removeprefix("/"), sent | ({"Range": f"bytes={offset}-"} if offset else {}))
        self._stack.callback(release, response)
        start = (headers.content_range(response.headers) or (0, 0))[0]
        is_expected_part = response.status_code == 200 or (offset and start == offset)
        if not is_expected_part or self._latest.tag not in ("", _stat_of(response).tag):
            raise pickup.changed_while_read(self._settings.location)
        self._is_reading = True
        return start, self._chunks(response)

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        with as_feed_errors(self._settings.location, self._settings):
            while chunk := response.raw.read1(CHUNK, decode_content=False):
                yield chunk


def _stat_of(response: requests.Response) -> Stat:
    if response.status_code == 416:  # it has not even one byte
        return Stat(0)
    head = response.headers
    span = headers.content_range(head)
    size = span[1] if span else headers.length(head) if response.status_code == 200 else None
    return Stat(size, headers.date(head, "Last-Modified"), tag=headers.strong_etag(head) or "")


def _listed_stat(entry: Any) -> Stat | None:
    with suppress(ValueError):
        return Stat(int(entry.findtext("{*}Size", "")), timestamp(entry.findtext("{*}LastModified", "")))
    return None
