"""Holds a download that is only the first of several pages. Runs on a worker thread."""

from __future__ import annotations

from typing import NamedTuple

from feedkit.errors import FeedHeld
from feedkit.records.paging import names_a_next_page, paging_of
from feedkit.records.shape import Shape
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings

USE_PAGE_NUMBERS = "put `{page}` into `location` if the server takes a page's number"


class NextPage(NamedTuple):
    has_address: bool  # otherwise there is only a number, a cursor or a flag


def next_page_of(file: FeedFile, has_link_header: bool) -> NextPage | None:
    if has_link_header:
        return NextPage(has_address=True)
    return NextPage(paging_of(file).next_address is not None) if names_a_next_page(file) else None


def would_hold(settings: Settings, last_shape: Shape | None, last_file: FeedFile | None) -> bool:
    """Whether a next page is a reason to hold. A shape from before 0.3.0 does not tell of one, but its file may."""
    if not settings.strict or settings.pages is False or settings.joins_pages:
        return False
    return not ((last_shape and last_shape.has_next_page) or (last_file and names_a_next_page(last_file)))


def reason_to_hold(next_page: NextPage, settings: Settings) -> FeedHeld:
    finding, if_all = "it is only the first of several pages", "`pages = false` if the first is all that you want"
    if next_page.has_address and settings.location.is_http:
        advice = f"set `pages = true` to fetch them all, or {if_all}"
        return FeedHeld(finding, advice=advice, setting="pages", value="true", held=True)
    return FeedHeld(finding, advice=f"{USE_PAGE_NUMBERS}, or set {if_all}", setting="pages", held=True)
