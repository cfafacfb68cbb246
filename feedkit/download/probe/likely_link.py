"""Looks for a link to a feed in a web page that a probe has got, and suggests the setting `link` for it."""

from __future__ import annotations

import glob
import json
import re
from contextlib import suppress

from feedkit.download.secrets import looks_like_a_name
from feedkit.download.sources.http import links
from feedkit.errors import FeedError
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings

MOST_TRIED = 20

_FEED_ENDING = re.compile(r"(\.(csv|tsv|xml|jsonl?|xlsx))?\.(csv|tsv|xml|jsonl?|xlsx|zip|gz|zst|xz|bz2)$", re.I)
_NO_FEED = re.compile(r"sitemap|manifest|opensearch", re.I)


def with_likely_link(refusal: FeedError, page: FeedFile, settings: Settings) -> FeedError:
    """The refusal of a web page, with other advice if a pattern picks one of its links."""
    if not settings.location.is_http:
        return refusal
    found = []
    with suppress(FeedError):
        found = links.links_in(page.read(0, links.LONGEST_PAGE), settings.location, None)
    for pattern in [*dict.fromkeys(filter(None, (_pattern_for(link.name) for link in found)))][:MOST_TRIED]:
        with suppress(FeedError):
            links.pick(found, pattern, settings.location)
            value = json.dumps(pattern)
            advice = f"if that is the feed, set `link = {value}`; otherwise {refusal.advice}"
            return refusal.replace(
                finding="it is a web page with a link to a file", advice=advice, setting="link", value=value
            )
    return refusal


def _pattern_for(name: str) -> str | None:
    """A * stands for a date, and for a whole name that may be a key."""
    if not (ending := _FEED_ENDING.search(name)) or _NO_FEED.search(name):
        return None
    stem = re.sub(r"(19|20)[0-9]{2}([-_.T]?[0-9]{2}){2,5}", "*", glob.escape(name[: ending.start()]))
    is_plain = len(stem) < 100 and looks_like_a_name(stem.replace("*", "_"))
    return (stem if is_plain else "*") + ending[0]
