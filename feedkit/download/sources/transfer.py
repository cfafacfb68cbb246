"""Reads any source as one stream: counts the bytes, enforces `max_size`, and resumes after a break if it can.

Runs on a worker thread, or on the thread that calls the config server.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module

from feedkit.download.job import Job
from feedkit.download.sources import days, failures
from feedkit.download.sources.base import CHUNK, Source, SourceReply, SourceRequest
from feedkit.download.sources.http.client import Connections
from feedkit.errors import FeedError, FeedNotFound, missing_extra, too_large
from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.feed import Settings
from feedkit.settings.location import SCHEMES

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
    """One feed's bytes from its source. Call `open`, iterate over it, and call `close`."""

    def __init__(self, connections: Connections, settings: Settings, job: Job, notes: Mapping[str, str] = {}) -> None:
        self._source = source_for(settings.location.scheme)
        self._connections, self._job = connections, job
        self._stack = ExitStack()
        self._is_open = False
        self.settings = settings  # once it is open, its addresses have their dates filled in
        self.notes = dict(notes)  # to be stored with the reply's validators
        self.reply = _NO_REPLY
        self.cookies: object = None  # those of an earlier reply, to be sent along

    def open(self, validators: Mapping[str, str] = {}) -> bool:
        """Send a request to the source. Return False if the validators show that the file is unchanged."""
        if not self.settings.location.is_dated:
            return self._request(validators)
        dated = self.settings
        key = days.note_key(dated)
        to_try = days.days_to_try(dated, self.notes.get(key, ""))
        for day in to_try:
            self.settings = dated.on(day)
            self.notes[key] = days.note(dated, day)
            with suppress(FeedNotFound):
                return self._request(validators if days.is_noted_file(dated, validators.get(key, ""), day) else {})
        problem = f"has no file for {' or '.join(map(str, to_try))}"
        raise FeedNotFound(
            f"{dated.location} {problem}", advice="check `location` and `timezone`, or try later", setting="location"
        )

    def _request(self, stored: Mapping[str, str], offset: int = 0, identity: object = None) -> bool:
        self.close()
        self._is_open = self._job.transferring = True
        validators = {key: value for key, value in stored.items() if not key.startswith(NOTE_PREFIX)}
        request = SourceRequest(
            self._connections, self.settings, self._job, validators, offset, identity, self.notes, self.cookies
        )
        if transcript := self._job.transcript:
            transcript.note_request(self.settings.location.path)
        reply = self._stack.enter_context(self._source(request))
        self._job.raise_if_stopped()
        if reply is None:
            return False
        if transcript and not reply.offset:
            transcript.begin_answer(reply.coding)
        self.reply, self._job.bytes, self._job.size = reply, reply.offset, reply.size
        if (reply.size or 0) > self.settings.max_size:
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
            if self._job.bytes - passed_on >= GATHER:
                yield b"".join(pieces)
                pieces, passed_on = [], self._job.bytes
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
                made_progress = job.bytes > self.reply.offset and job.bytes != self.reply.size
                can_resume = error.transient and made_progress and self.reply.identity
                if not (can_resume and job.has_retry_left()):
                    raise
            job.resumes += 1
            self._request({}, job.bytes, self.reply.identity)
            if not self.reply.offset:
                raise StartOver

    def _counted(self) -> Iterator[bytes]:
        job, reply, limit = self._job, self.reply, self.settings.max_size
        for piece in reply.chunks:
            job.raise_if_stopped()
            job.bytes += len(piece)
            if job.transcript:
                job.transcript.add(piece)
            if job.bytes > limit:
                raise too_large(limit)
            yield piece
        job.raise_if_stopped()
        if reply.size not in (None, job.bytes):
            raise failures.broke_off(self.settings.location, f" at {job.bytes} of {reply.size} bytes")
