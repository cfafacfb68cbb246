"""Compares a download with the checksum that its supplier publishes at `checksum_url`. Runs on a worker thread.

The checksum is fetched after the feed, so an unchanged feed costs no request for it, and a server never sees two
connections at once. Its algorithm is not known until then, so the bytes are hashed with each one as they pass.
"""

from __future__ import annotations

import hashlib
import re
from typing import Any
from urllib.parse import unquote

from feedkit.download.job import Job
from feedkit.download.sources import failures
from feedkit.download.sources.http.client import Connections
from feedkit.download.sources.transfer import Transfer, read_small
from feedkit.errors import FeedError, FeedTooLarge, InvalidContent, LoginFailed
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location
from feedkit.unpack.streams import Chunks

MOST_BYTES = 1 << 20
ALGORITHMS = "md5", "sha1", "sha256", "sha384", "sha512"
_CHECKSUM = re.compile(r"\b(?:[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{96}|[0-9a-f]{128})\b")


class LayerHashes:
    """The hashes of one transfer: of the bytes as they came, and after each step of unpacking."""

    def __init__(self) -> None:
        self._hashes: list[Any] = []

    def watch(self, layer: Chunks) -> Chunks:
        hashes = [hashlib.new(name, usedforsecurity=False) for name in ALGORITHMS]
        for chunk in layer:
            for one in hashes:
                one.update(chunk)
            yield chunk
        self._hashes += hashes

    def checksums(self) -> set[str]:
        return {one.hexdigest() for one in self._hashes}


def verify(hashes: LayerHashes, connections: Connections, feed: Transfer, job: Job) -> None:
    """Raise a transient InvalidContent on a mismatch, as the supplier may be replacing the two files just now."""
    settings = feed.page_settings
    at = _address(settings)
    has_feeds_login = settings.location.shares_login_with(at)
    cookies = feed.reply.web.cookies if has_feeds_login and feed.reply.web else None
    try:
        published = _checksums_in(_fetch(connections, settings.for_request_to(at), job, cookies), feed.asked.location)
        if not published:
            raise InvalidContent(
                f"the file at {at} holds no MD5, SHA-1, SHA-256, SHA-384 or SHA-512",
                advice="check `location`",
                setting="location",
                transient=True,
            )
    except FeedError as error:
        if isinstance(error, LoginFailed) and not has_feeds_login:
            error = LoginFailed(
                f"{at} wants a login, and the feed's goes only to its own origin",
                advice="put one in `checksum_url`",
                setting="checksum_url",
            )
        raise failures.in_step(error, "fetching the checksum", "checksum_url") from None
    if not published & hashes.checksums():
        advice = "try later, or ask the supplier whether `checksum_url` belongs to this file"
        raise InvalidContent(f"the download does not match the checksum at {at}", advice=advice, transient=True)


def _address(settings: Settings) -> Location:
    assert settings.checksum_url
    if isinstance(settings.checksum_url, Location):
        return settings.checksum_url
    return settings.location.joined(settings.checksum_url)


def _fetch(connections: Connections, settings: Settings, job: Job, cookies: object) -> str:
    try:
        data, _ = read_small(connections, settings, job, cookies, MOST_BYTES)
    except FeedTooLarge:
        finding = f"the file at {settings.location} is over {MOST_BYTES >> 20} MiB"
        raise InvalidContent(finding, advice="check `location`", setting="location") from None
    is_utf_16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes it
    return data.decode("utf-16" if is_utf_16 else "utf-8", errors="replace")


def _checksums_in(text: str, feed: Location) -> set[str]:
    """Return the checksums on the lines that name the feed's file. If there are none, return all."""
    name = unquote(feed.path.partition("?")[0].rpartition("/")[2]).lower()
    unpacked_name = re.sub(r"\.(gz|bz2|xz|zip|zst)$", "", name)
    # The name may stand after a folder of any system, in quotes or beside a separator, but not inside a longer name.
    names_the_file = re.compile(rf"(?<![\w.~+-])({re.escape(name)}|{re.escape(unpacked_name)})(?![\w.~+-])")
    lines = text.lower().splitlines()
    own_lines = [line for line in lines if name and names_the_file.search(line)]
    return set(_CHECKSUM.findall("\n".join(own_lines)) or _CHECKSUM.findall("\n".join(lines)))
