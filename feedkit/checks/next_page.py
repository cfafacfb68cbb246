"""Holds a download that is only the first of several pages. Runs on a worker thread."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import NamedTuple

from feedkit.errors import FeedHeld
from feedkit.records.limits import UnreadableRecords
from feedkit.records.paging import LARGEST_PAGE, quick_paging_of
from feedkit.records.reading import resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.shape import Shape
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings

USE_PAGE_NUMBERS = "put `{page}` into `location` if the server takes a page's number"


class NextPage(NamedTuple):
    has_address: bool  # otherwise there is only a number, a cursor, a flag or a total


def next_page_of(
    file: FeedFile, settings: RecordSettings, has_link_header: bool = False, total_in_header: int | None = None
) -> NextPage | None:
    if has_link_header:
        return NextPage(has_address=True)
    if (paging := quick_paging_of(file)).has_more:
        return NextPage(paging.next_address is not None)
    total = paging.total if total_in_header is None else total_in_header
    return NextPage(has_address=False) if total and _has_fewer_records(file, settings, total) else None


def _has_fewer_records(file: FeedFile, settings: RecordSettings, total: int) -> bool:
    """By a tenth, as a whole export may miss a few of its total, such as products that were hidden meanwhile."""
    if file.size <= LARGEST_PAGE:
        with suppress(UnreadableRecords), closing(resolve(file, settings)) as reading:
            return 0 < sum(len(batch.raws) for batch in reading.batches()) < 0.9 * total
    return False


def would_hold(
    settings: Settings, record_settings: RecordSettings, last_shape: Shape | None, last_file: FeedFile | None
) -> bool:
    """Whether a next page is a reason to hold. A shape from before 0.3.0 does not tell of one, but its file may."""
    if not settings.strict or settings.pages is False or settings.joins_pages:
        return False
    return not ((last_shape and last_shape.has_next_page) or (last_file and next_page_of(last_file, record_settings)))


def reason_to_hold(next_page: NextPage, settings: Settings) -> FeedHeld:
    finding, if_all = "it is only the first of several pages", "`pages = false` if the first is all that you want"
    if next_page.has_address and settings.location.is_http:
        advice = f"set `pages = true` to fetch them all, or {if_all}"
        return FeedHeld(finding, advice=advice, setting="pages", value="true", held=True)
    return FeedHeld(finding, advice=f"{USE_PAGE_NUMBERS}, or set {if_all}", setting="pages", held=True)
