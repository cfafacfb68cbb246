"""Finds the link of a web page that the setting `link` picks. Runs on a worker thread."""

from __future__ import annotations

import datetime
import fnmatch
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from feedkit.download.sources.http import login
from feedkit.errors import FeedNotFound, InvalidContent, SourceUnavailable
from feedkit.records.formats import xml_parser
from feedkit.records.text import start_as_text
from feedkit.settings.location import LONGEST_ADDRESS, Location

LONGEST_PAGE = 8 << 20
MOST_LINKS = 100_000

_DAY = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})([-_./]?)([0-9]{2})\2([0-9]{2})")


class Link(NamedTuple):
    address: str  # whole, and spelled as in a header
    path: str  # this and the query are without their escapes
    query: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def date(self) -> float | None:
        """The year, month and day in the file's name; or else in the query, as after download.php, or in a folder."""
        for text in self.name, self.query, self.path:
            for year, _, month, day in reversed(_DAY.findall(text)):
                with suppress(ValueError):
                    return datetime.datetime(int(year), int(month), int(day), tzinfo=datetime.timezone.utc).timestamp()
        return None

    def matches(self, glob: str) -> bool:
        """The glob stands for the end of the address, from a slash on. It may leave the query out."""
        texts = [self.path, f"{self.path}?{self.query}"] if self.query else [self.path]
        if "/" not in glob:  # a folder's name must not count as the start of the file's
            texts = [text.removeprefix(self.path.removesuffix(self.name)) for text in texts]
            return any(fnmatch.fnmatchcase(text.lower(), glob.lower()) for text in texts)
        return any(fnmatch.fnmatchcase(text.lower(), f"*/{glob.lower().lstrip('/')}") for text in texts)


class _Hrefs:
    """A target for lxml's parser, which then builds no tree."""

    def __init__(self) -> None:
        self.base: str | None = None
        self.found: dict[str, None] = {}

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        href = re.sub(r"[\t\r\n]", "", attributes.get("href", "")).strip().partition("#")[0]
        if tag == "base" and self.base is None:
            self.base = href
        elif tag == "a" and 0 < len(href) <= LONGEST_ADDRESS and len(self.found) <= MOST_LINKS:
            self.found[href] = None

    def close(self) -> None:
        pass


def links_in(html: bytes, at: Location, charset: str | None) -> list[Link]:
    """Those of its <a> elements, each once."""
    etree, hrefs = xml_parser.etree(), _Hrefs()
    try:
        text = start_as_text(html, charset)[0]
    except (LookupError, UnicodeError):  # the server names no real encoding
        text = start_as_text(html, None)[0]
    with suppress(etree.XMLSyntaxError):  # it is empty
        etree.fromstring(
            text.encode(errors="replace"), etree.HTMLParser(target=hrefs, encoding="utf-8", no_network=True)
        )
    added_bytes = len(hrefs.found) * (len(at.path) + len(hrefs.base or ""))  # once each is a whole address
    if len(hrefs.found) > MOST_LINKS or added_bytes > LONGEST_PAGE:
        raise page_too_large(at)
    links = {}
    for href in hrefs.found:
        with suppress(ValueError):
            parts = urlsplit(address := urljoin(urljoin(at.url, hrefs.base or ""), href))
            links[unquote(address)] = Link(login.as_utf_8(address), unquote(parts.path), unquote(parts.query))
    return list(links.values())


def pick(links: Iterable[Link], glob: str, page: Location) -> Link:
    """The only link that matches, or the one with the latest date. An error quotes none, as a link may hold a key."""
    matches = [link for link in links if link.matches(glob)]
    if not matches:
        advice = "check `link` and the login; a link that a script adds to the page can't be found"
        raise FeedNotFound(f"no link on the page at {page} matches the pattern", advice=advice, setting="link")
    latest = max(link.date or 0 for link in matches)
    best = [link for link in matches if (link.date or 0) == latest]
    if best[1:]:
        why = "have the same latest date" if latest else "have no year, month and day in their names"
        finding = f"{len(best)} links on the page at {page} match the pattern, and {why}"
        raise SourceUnavailable(finding, advice="make `link` more exact", setting="link")
    return best[0]


def page_too_large(page: Location) -> InvalidContent:
    finding = f"the page at {page} has over {LONGEST_PAGE >> 20} MiB or {MOST_LINKS:,} links"
    return InvalidContent(finding, advice="remove `link` if `location` is the feed itself", setting="link")
