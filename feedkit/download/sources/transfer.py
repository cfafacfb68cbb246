"""Reads any source as one stream: counts the bytes, enforces `max_size`, and resumes after a break if it can.

Runs on a worker thread, or on the thread that calls the config server.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache
from importlib import import_module

import attrs

from feedkit.download.job import Job
from feedkit.download.sources import days, failures
from feedkit.download.sources.base import CHUNK, DeniedOrMissing, Source, SourceReply, SourceRequest, WebAnswer
from feedkit.download.sources.http import headers, links, redirects
from feedkit.download.sources.http.client import Connections
from feedkit.errors import FeedError, FeedNotFound, FeedTooLarge, missing_extra, too_large
from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.feed import Settings
from feedkit.settings.location import SCHEMES
from feedkit.unpack.unpack import Unpacker

GATHER = CHUNK // 2  # smaller pieces are joined up to this size, as each is later passed between threads
_NO_REPLY = SourceReply(chunks=iter(()))


class StartOver(Exception):
    """The source could not resume. The caller must drop what it has read, and iterate over the Transfer again."""


@cache
def source_for(scheme: str) -> Source:
    """A source is imported when it is first used, as it may need an extra."""
    try:
        fetch: Source = import_module(f"feedkit.download.sources.{SCHEMES[scheme].source}").fetch
    except ImportError:
        raise missing_extra(f"{scheme}://", SCHEMES[scheme].extra) from None
    return fetch


class Transfer:
    """One feed's bytes from its source. Call `open`, iterate over it, and call `close`.

    For a feed with several pages, call `open_page` or `open_address` after each one, and iterate again.
    """

    def __init__(self, connections: Connections, settings: Settings, job: Job, notes: Mapping[str, str] = {}) -> None:
        self._connections, self._job = connections, job
        self._stack = ExitStack()
        self._is_open = False
        self._received = 0  # of the file that is open
        self.bytes_of_earlier_pages = 0  # they count for the progress and for `max_size`
        self.settings = settings  # once it is open, its addresses have their dates filled in
        self.page_settings = settings  # the same, with the number of the page filled in too
        self.asked = settings  # of the request for the open file, which may be at a link or a next page
        self.notes = dict(notes)  # to be stored with the reply's validators
        self.reply = _NO_REPLY
        self.cookies: object = None  # those of an earlier reply. They are sent along, if it is to the feed's origin.

    def open(self, validators: Mapping[str, str] = {}) -> bool:
        """Send a request to the source. Return False if the validators show that the file is unchanged."""
        if not self.settings.location.is_dated:
            return self.open_page(1, validators)
        dated = self.settings
        key = days.note_key(dated)
        to_try = days.days_to_try(dated, self.notes.get(key, ""))
        for day in to_try:
            self.settings = dated.on(day)
            self.notes[key] = days.note(dated, day)
            try:
                return self.open_page(1, validators if days.is_noted_file(dated, validators.get(key, ""), day) else {})
            except (FeedNotFound, DeniedOrMissing) as error:
                if day == to_try[-1] and isinstance(error, DeniedOrMissing):
                    raise
        finding = f"{dated.location} has no file for {' or '.join(map(str, to_try))}"
        raise FeedNotFound(finding, advice="check `location` and `timezone`, or try later", setting="location")

    def open_page(self, number: int, validators: Mapping[str, str] = {}) -> bool:
        """Open `location` with that number for `{page}`. With `link`, open the file that it links to."""
        self.asked = self.page_settings = self.settings.at_page(number)
        if not (self.settings.link and self.settings.location.is_http):
            return self._request(validators)
        self.close()
        try:
            html, web = read_small(self._connections, self.asked, self._job, self.cookies, links.LONGEST_PAGE)
        except FeedTooLarge:
            raise links.page_too_large(self.asked.location) from None
        assert web
        link = links.pick(links.links_in(html, web.at, headers.charset(web.headers)), self.settings.link, web.at)
        has_changed = self.open_address(web, link.address, validators)
        self.reply = attrs.evolve(self.reply, match_date=link.date)
        return has_changed

    def open_address(self, web: WebAnswer, address: str, validators: Mapping[str, str] = {}) -> bool:
        """Open an address that this answer names. The rules for a login and for private addresses are a redirect's."""
        target = redirects.address_named_by(web.at, address, "points to")
        if (web.at.scheme, web.at.port, target.port, web.at.host) == ("https", 443, 80, target.host):
            target = attrs.evolve(target, scheme="https", port=443)  # a shop behind a proxy may not know of its TLS
        self.asked = attrs.evolve(self.settings.for_request_to(target), trusted=web.may_lead_to_private())
        if self.settings.location.shares_login_with(web.at):
            self.cookies = web.cookies
        return self._request(validators)

    def open_again(self) -> None:
        self._request({})

    def _request(self, stored: Mapping[str, str], offset: int = 0, identity: object = None) -> bool:
        self.close()
        asked, job = self.asked, self._job
        source = source_for(asked.location.scheme)
        self._is_open = job.transferring = True
        validators = {key: value for key, value in stored.items() if not key.startswith(NOTE_PREFIX)}
        cookies = (
            self.cookies if self.cookies is None or self.settings.location.shares_login_with(asked.location) else None
        )
        request = SourceRequest(self._connections, asked, job, validators, offset, identity, self.notes, cookies)
        if transcript := job.transcript:
            transcript.note_request(asked.location.path)
        reply = self._stack.enter_context(source(request))
        job.raise_if_stopped()
        if reply is None:
            return False
        if transcript and not reply.offset:
            transcript.begin_answer(reply.coding)
        self.reply, self._received = reply, reply.offset
        job.bytes, job.size = (
            self.bytes_of_earlier_pages + reply.offset,
            None if self.settings.joins_pages else reply.size,
        )
        if self.bytes_of_earlier_pages + (reply.size or 0) > self.settings.max_size:
            raise too_large(self.settings.max_size)
        return True

    def close(self) -> None:
        if not self._is_open:
            return
        try:
            self._stack.close()
        finally:
            self._job.unwatch()
            self._is_open = self._job.transferring = False

    def __iter__(self) -> Iterator[bytes]:
        pieces: list[bytes] = []
        passed_on = 0
        for piece in self._resuming():
            pieces.append(piece)
            if self._received - passed_on >= GATHER:
                yield b"".join(pieces)
                pieces, passed_on = [], self._received
        self.close()  # unpacking may take long, or wait for a turn
        if pieces:
            yield b"".join(pieces)

    def _resuming(self) -> Iterator[bytes]:
        job = self._job
        while True:
            try:
                yield from self._counted()
                return
            except FeedError as error:
                job.raise_if_stopped()
                # A resume uses up a retry but does not wait, so only a transfer that made progress may resume.
                made_progress = self._received > self.reply.offset and self._received != self.reply.size
                can_resume = error.transient and made_progress and self.reply.identity
                if not (can_resume and job.has_retry_left()):
                    raise
            job.resumes += 1
            self._request({}, self._received, self.reply.identity)
            if not self.reply.offset:
                raise StartOver

    def _counted(self) -> Iterator[bytes]:
        job, reply, limit = self._job, self.reply, self.settings.max_size
        for piece in reply.chunks:
            job.raise_if_stopped()
            self._received += len(piece)
            job.bytes += len(piece)
            if job.transcript:
                job.transcript.add(piece)
            if job.bytes > limit:
                raise too_large(limit)
            yield piece
        job.raise_if_stopped()
        if reply.size not in (None, self._received):
            raise failures.broke_off(self.asked.location, f" at {self._received} of {reply.size} bytes")


def read_small(
    connections: Connections, settings: Settings, job: Job, cookies: object, limit: int
) -> tuple[bytes, WebAnswer | None]:
    """Read a file that is not the feed into memory. Raises FeedTooLarge if it has more than `limit` bytes."""
    settings = attrs.evolve(settings, max_size=limit, unpack=False, settle=0, link=None)
    progress = job.bytes, job.size
    try:
        with closing(Transfer(connections, settings, job)) as transfer:
            transfer.cookies = cookies
            transfer.open()
            while True:
                with suppress(StartOver):
                    unpacker = Unpacker(settings, io.BytesIO, job.raise_if_stopped)
                    return b"".join(unpacker.unpack(transfer, transfer.reply.coding)), transfer.reply.web
    finally:
        job.bytes, job.size = progress  # the status is about the feed
