"""Fetches a feed's pages one after another, and makes sure that none is missing. Runs on a worker thread.

Either each page names the next one, or `location` has `{page}`, which counts up until a page is missing or has no
records. Any doubt ends the whole download with an error: a part of a catalogue must never pass for all of it.

A page's records are read while the server works on the next page. There is never more than one request at a time.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Generic, TypeVar

import attrs

from feedkit import policy
from feedkit.checks import notices, refusals
from feedkit.checks.next_page import USE_PAGE_NUMBERS
from feedkit.download.job import Job
from feedkit.download.pages.join import Joiner
from feedkit.download.receiver import FileReceiver
from feedkit.download.sources import failures
from feedkit.download.sources.base import DeniedOrMissing
from feedkit.download.sources.http import headers, login
from feedkit.errors import (
    BrokenPipe,
    FeedError,
    FeedNotFound,
    InvalidContent,
    NothingToSend,
    NotReadyYet,
    RateLimited,
    SourceUnavailable,
    too_large,
)
from feedkit.records.limits import UnreadableRecords
from feedkit.records.paging import Paging, paging_of
from feedkit.records.reading import resolve
from feedkit.records.settings import NONE_SET, RecordSettings
from feedkit.records.text import BLOCK, FeedFile
from feedkit.unpack.streams import Chunks, peek

T = TypeVar("T")

MOST_PAGES = 100_000
MOST_EMPTY_PAGES = 20  # in a row, that each name a next one. OData may send a few.
LONGEST_PAUSE = 300  # seconds of a Retry-After that are waited out between two pages
LARGEST_IN_MEMORY = 1 << 20  # bytes of a page; a larger one goes into a temporary file


class _Once(Generic[T]):
    """Work that may be done early. Its error is kept until the result is needed."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._outcome: list[T | Exception] = []

    def run(self) -> None:
        if not self._outcome:
            try:
                self._outcome.append(self._work())
            except Exception as error:
                self._outcome.append(error)

    def result(self) -> T:
        self.run()
        if isinstance(outcome := self._outcome[0], Exception):
            raise outcome
        return outcome


class _PageRequest:
    def __init__(self, send: Callable[[], object]) -> None:
        self.send, self.first_try = send, _Once(send)


class PageWalk:
    """The receiver's transfer has the first page open."""

    def __init__(self, receiver: FileReceiver, job: Job, record_settings: RecordSettings) -> None:
        self._receiver, self._transfer, self._job = receiver, receiver.transfer, job
        self._settings = settings = receiver.transfer.settings
        self._counts_up = settings.location.counts_pages
        # A blank page ends a count, but a page that was named must have something.
        self._settings_to_inspect = attrs.evolve(settings, allow_empty=self._counts_up)
        self._joiner = Joiner(attrs.evolve(record_settings, records=settings.page_records))
        self._seen: set[int] = set()  # the hashes of the next addresses, and of how each page's records begin
        self._total: int | None = None  # that the server has stated for all pages
        self._has_reached_total = False
        self._empty_pages = 0  # in a row
        self._last_size = 0

    def chunks(self) -> Generator[bytes, None, None]:
        """The joined feed."""
        size = 0
        with closing(self._all_pages()) as chunks:
            for chunk in chunks:
                if (size := size + len(chunk)) > self._settings.max_size:
                    raise too_large(self._settings.max_size)
                yield chunk
        if self._joiner.header and not self._joiner.count and self._settings.allow_empty:
            yield self._joiner.header
        if self._settings.strict and self._joiner.count < (self._total or 0):
            finding = f"its pages have {self._joiner.count:,} records, and the server counts {self._total:,}"
            advice = "ask the supplier, or set `strict = false` if it counts more than it sends"
            raise InvalidContent(finding, advice=advice, setting="strict", value="false")

    def _all_pages(self) -> Generator[bytes, None, None]:
        request: _PageRequest | None = None  # the first page is open already
        for number in range(1, MOST_PAGES + 1):
            with ExitStack() as files:
                try:
                    page = self._later_page(request, files) if request else self._receive(files)
                    request = (yield from self._take(page, number)) if page else None
                except UnreadableRecords as error:
                    finding = f"page {number} can't be read as records: {error.finding}"
                    raise InvalidContent(finding, advice=error.advice or "ask the supplier") from None
                except FeedError as error:
                    raise (failures.in_step(error, f"page {number}", "location") if number > 1 else error) from None
            if not request:
                return
        raise InvalidContent(f"it has over {MOST_PAGES:,} pages", advice="ask for larger pages in `location`")

    # Fetching a page

    def _later_page(self, request: _PageRequest, files: ExitStack) -> FeedFile | None:
        """None if the last page has been passed. Each page has all of the feed's `retries`."""
        retries_used = 0
        while True:
            try:
                open_page = request.send if retries_used else request.first_try.result
                return self._receive(files) if self._opens(open_page) else None
            except FeedError as error:
                self._transfer.close()
                self._job.raise_if_stopped()
                wait = _retry_wait(error, retries_used)
                if wait is None or retries_used == self._settings.retries:
                    self._job.use_up_retries()  # starting again would only add to the server's load
                    raise
            self._job.sleep(wait)
            retries_used += 1

    def _opens(self, open_page: Callable[[], object]) -> bool:
        try:
            open_page()
        except (FeedNotFound, DeniedOrMissing, SourceUnavailable) as error:
            is_missing = isinstance(error, FeedNotFound | DeniedOrMissing | NothingToSend)
            # WordPress answers 400 after its last page.
            if self._counts_up and (is_missing or (self._has_reached_total and not error.transient)):
                return False
            raise
        return True

    def _receive(self, files: ExitStack) -> FeedFile:
        receiver, keep = self._receiver, partial(self._as_file, files)
        page = receiver.receive(keep)
        if not receiver.is_proven_whole():  # a cut would go unnoticed in the middle of the joined file
            self._transfer.open_again()
            if receiver.receive(keep).size != page.size:
                finding = f"{self._transfer.asked.location} sends no length, and a page that ends elsewhere each time"
                raise BrokenPipe(finding, advice="tell the supplier", transient=True)
        receiver.verify_checksum()
        if page.size or self._transfer.bytes_of_earlier_pages:  # a blank first page is an empty feed
            refusals.inspect(page, self._settings_to_inspect)
        if page.size <= notices.LONGEST and self._settings.strict:
            with suppress(UnreadableRecords), closing(resolve(page, NONE_SET)) as reading:
                if notices.calls_itself_an_error(reading.format, ()):
                    raise refusals.error_message()
        return page

    def _as_file(self, files: ExitStack, chunks: Chunks) -> FeedFile:
        start, chunks = peek(chunks, LARGEST_IN_MEMORY)
        if len(start) < LARGEST_IN_MEMORY:
            return FeedFile(start, self._job.raise_if_stopped)
        file = files.enter_context(self._receiver.temporary_file())
        file.writelines(chunks)
        file.flush()
        return FeedFile(file, self._job.raise_if_stopped)

    # Going on from a page

    def _take(self, page: FeedFile, number: int) -> Generator[bytes, None, _PageRequest | None]:
        """Yield the page's records. Return the request for the next page, or None after the last one."""
        joiner, count_before, paging = self._joiner, self._joiner.count, self._paging(page)
        request = self._request_after(number, paging)
        with closing(joiner.lines_of(page)) as all_lines:
            reading = _Once(lambda: peek(all_lines, BLOCK))
            # With `{page}`, a page that is far smaller than the last may be empty, and then nothing follows it.
            is_surely_needed = not self._counts_up or page.size * 2 > self._last_size > 0
            # A server would not wait for long with its answer unread, and a probe shows the latest answer.
            if request and is_surely_needed and page.size < LARGEST_IN_MEMORY and not self._job.transcript:
                with self._job.doing_while_waiting(reading.run):
                    request.first_try.run()
            start, lines = reading.result()
            if start and self._is_repeated(start):
                if self._counts_up and self._has_reached_total:  # Magento sends its last page for any later number
                    return None
                raise self._circle()
            if start and not count_before:
                yield joiner.header + next(lines)
            yield from lines
        self._note_total(paging.total, joiner.count - count_before)
        self._last_size, self._empty_pages = page.size, 0 if start else self._empty_pages + 1
        return None if self._counts_up and not start else request

    def _paging(self, page: FeedFile) -> Paging:
        """The headers count before the body."""
        web, in_body = self._transfer.reply.web, paging_of(page)
        if not web:
            return in_body
        address = headers.next_page(web.headers) or login.as_utf_8(in_body.next_address or "")
        total = headers.total(web.headers)
        return Paging(address or None, in_body.has_more, in_body.total if total is None else total)

    def _is_repeated(self, part: bytes | str) -> bool:
        is_repeated = hash(part) in self._seen
        self._seen.add(hash(part))
        return is_repeated

    def _note_total(self, total: int | None, on_page: int) -> None:
        """Records move between pages while a catalogue is edited, so some would be missing or be there twice."""
        self._has_reached_total = total == self._joiner.count
        if total is None or total == on_page:  # some servers count only the page
            return
        if self._total not in (None, total):
            finding = f"the number of records changed from {self._total:,} to {total:,} during the download"
            raise BrokenPipe(finding, advice="try when the catalogue is not being edited", transient=True)
        self._total = total

    def _request_after(self, number: int, paging: Paging) -> _PageRequest | None:
        transfer, web = self._transfer, self._transfer.reply.web
        transfer.bytes_of_earlier_pages = self._job.bytes
        if self._counts_up:
            return _PageRequest(partial(transfer.open_page, number + 1))
        if not (web and paging.next_address):
            if paging.has_more and number == 1:
                raise InvalidContent("it has a next page, but gives no address for it", advice=USE_PAGE_NUMBERS)
            return None
        if self._is_repeated(paging.next_address):
            raise self._circle()
        if self._empty_pages == MOST_EMPTY_PAGES:
            finding = f"{MOST_EMPTY_PAGES} pages in a row have no records, and each names a next one"
            raise InvalidContent(finding, advice=USE_PAGE_NUMBERS)
        return _PageRequest(partial(transfer.open_address, web, paging.next_address))

    def _circle(self) -> InvalidContent:
        advice = "check that the server takes `{page}` where it stands" if self._counts_up else "tell the supplier"
        return InvalidContent("the pages go round in a circle", advice=advice)


def _retry_wait(error: FeedError, retries_used: int) -> float | None:
    """The pages so far would be lost, so it waits longer than a download does before its first byte."""
    if error.transient and error.retry_after > policy.SHORT_WAIT:
        return error.retry_after if error.retry_after <= LONGEST_PAUSE else None
    if isinstance(error, RateLimited) and not error.retry_after:  # most limits are for a minute
        error = NotReadyYet(error.finding, transient=True)
    return policy.retry_wait(error, retries_used, random.random())
