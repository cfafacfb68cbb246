"""One attempt at a download, on a worker thread. Read it from top to bottom:

1. Ask the source, with the validators of the newest version or of the held download. It may say "unchanged".
2. Receive and unpack the bytes into a staged file in `work/`, and compare them with `checksum_url`. A feed with several
   pages is fetched and joined by pages/.
3. Run the checks on that file. checks/refusals.py refuses what is no feed, and checks/judge.py compares a changed
   feed with the last good version.
4. Return an AttemptResult. The actor then publishes, holds, retries or fails the download.

An attempt changes neither the catalog nor a stored version, so it may fail or be killed at any point. On a cancel, the
actor stops the job: that shuts the attempt's sockets down and ends it at its next chunk, and the result is ignored.
"""

from __future__ import annotations

import io
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import attrs

from feedkit.cache.decisions import Decision
from feedkit.cache.files.objects import Objects
from feedkit.cache.files.staging import Staged, stage
from feedkit.cache.transitions import AttemptResult
from feedkit.cache.versions.streams import FeedStream, usual_envelope
from feedkit.checks import next_page, refusals
from feedkit.checks.judge import Judge, Judgement, LastVersion, reads_records, refusal_for
from feedkit.checks.rules import HoldReason
from feedkit.checks.sameness import has_same_records, is_same_feed
from feedkit.checks.scan import TransferScan
from feedkit.download.job import Job
from feedkit.download.masking import with_masked_quotes
from feedkit.download.receiver import FileReceiver
from feedkit.download.secrets import Secrets
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.client import Connections
from feedkit.download.sources.transfer import Transfer
from feedkit.download.transcript import Transcript
from feedkit.errors import BrokenPipe, CacheError, FeedEmpty, FeedError, FeedHeld, InvalidContent, SourceUnavailable
from feedkit.feed_state import Content
from feedkit.records.limits import PastLimit
from feedkit.records.shape import Shape
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings
from feedkit.unpack.streams import Chunks, part

MOST_CONFIRMATIONS = 3
_numbers = itertools.count()
log = logging.getLogger("feedkit")


@attrs.define
class DownloadAttempt:
    decision: Decision
    job: Job
    objects: Objects
    owner: str  # the names of its files begin with this, so that others can clean up after a crash
    connections: Connections
    received: Content | None = None  # once all of it has arrived
    _staged: Staged | None = None
    _scan: TransferScan | None = None  # of the staged file
    _last_chunk: bytes = b""  # of the staged file. If that is all of it, the checks need not open the file.
    _has_next_link: bool = False  # in the headers of the latest answer
    _stated_total: int | None = None  # of the records on all pages, likewise

    @property
    def settings(self) -> Settings:
        return self.decision.spec.settings

    def run(self) -> AttemptResult:
        """Never raises."""
        result = self.run_and_keep_file()
        if not result.staged:
            self.discard_staged()
        return result

    def run_and_keep_file(self) -> AttemptResult:
        """As `run`, but `open_received` works afterwards, whatever the checks said. Call `discard_staged` then."""
        transfer = Transfer(self.connections, self.settings, self.job, self.decision.last_check.notes)
        try:
            with closing(transfer):
                result = self._fetch(transfer)
        except FeedError as error:
            result = AttemptResult(error=error.with_traceback(None))
        except PastLimit as limit:
            result = AttemptResult(error=refusal_for(limit))
        except OSError as error:  # sources explain their own
            result = AttemptResult(error=self.objects.folder.error(error))
        except BaseException as error:
            log.debug("unexpected error", exc_info=True)  # its text may hold a URL
            advice = "the DEBUG log has the traceback"
            result = AttemptResult(error=SourceUnavailable(f"unexpected {type(error).__name__}", advice=advice))
        if self._scan:
            self._scan.close()
        if self.job.moved_to is not None:
            result = attrs.evolve(result, moved_to=self.job.moved_to)
        if result.error:
            addresses = [transfer.asked.location, *([transfer.reply.web.at] if transfer.reply.web else [])]
            secrets = Secrets(self.settings, Transcript(paths=[address.path for address in addresses]))
            return attrs.evolve(result, error=with_masked_quotes(result.error, secrets.in_file_names()))
        return result

    def _fetch(self, transfer: Transfer) -> AttemptResult:
        held, last_check = self.decision.held, self.decision.last_check
        if held and self._is_sound(held.content):
            is_unchanged = not transfer.open(held.validators)
            if is_unchanged:
                return AttemptResult(error=held.error())
        else:
            # `validators` also holds our own notes, such as the date in the file's name. A source can't use those.
            can_ask_if_changed = last_check.validators != last_check.notes
            sound_stamp = self._stamp_if_sound() if can_ask_if_changed else ""
            is_unchanged = not transfer.open(last_check.validators if sound_stamp else {})
            if is_unchanged:
                return AttemptResult(stamp=sound_stamp)
        receiver = FileReceiver(transfer, self.connections, self.job, self.objects.folder.work, self.owner)
        if self.settings.joins_pages:
            self._receive_pages(receiver)
            with _no_retry_if(lambda: True):
                judgement = self._inspect(None)
            validators = transfer.notes  # that one page is unchanged says nothing about the others
        else:
            with _no_retry_if(lambda: transfer.reply.proven):
                whole = self._receive_whole(receiver)
            receiver.verify_checksum()
            with _no_retry_if(lambda: whole or transfer.reply.proven):
                judgement = self._inspect(transfer.reply.match_date)
            # The validators of a body that may be cut would make the next download skip the good one.
            validators = {**(transfer.reply.validators if whole else {}), **transfer.notes}
        if not (self._staged and judgement):
            return AttemptResult(validators=validators)
        self._staged.compare_with_stored_early()
        finding = judgement.finding
        return AttemptResult(
            self._staged,
            finding.error if finding else None,
            validators,
            shape=judgement.shape,
            has_records=judgement.has_records,
            held_field=finding.field if finding else None,
        )

    def _receive_whole(self, receiver: FileReceiver) -> bool:
        """Receive the feed. Returns whether it is known to be whole.

        If the source gives no length, a feed that is shorter than the newest version may have been cut on the way.
        It is then fetched again, until two fetches end alike.
        """
        longest_size, longest_ending = -1, b""
        for confirmation in range(MOST_CONFIRMATIONS + 1):
            if confirmation:
                receiver.transfer.open_again()
            if self._receive(receiver) or not self._staged:  # it is proven whole, or equals the newest version
                return True
            size = self._staged.content.size
            if not self._newest or size >= self._newest.size:
                return False
            with open(self._staged.path, "rb") as file:
                ending = b"".join(part(file, max(0, size - 64), 64))
            # An export time can make two whole fetches differ a little, but they still end alike.
            ends_alike = ending == longest_ending and abs(size - longest_size) <= size // 100
            if size == longest_size or ends_alike:
                return True
            if size > longest_size:
                longest_size, longest_ending = size, ending
        problem = "sends no length, and a shorter feed that ends elsewhere each time"
        raise BrokenPipe(f"{self.settings.location} {problem}", advice="tell the supplier")

    def _receive(self, receiver: FileReceiver) -> bool:
        """Stage the unpacked bytes. True if they are proven whole."""
        web = receiver.transfer.reply.web
        self._has_next_link = bool(web and headers.next_page(web.headers))
        self._stated_total = headers.total(web.headers) if web else None
        receiver.receive(self._stage)
        if not self.settings.unpack:
            with self.open_received() as file:
                receiver.verify_archive(file)
        return receiver.is_proven_whole()

    def _receive_pages(self, receiver: FileReceiver) -> None:
        from feedkit.download.pages.walk import PageWalk  # msgspec takes 20 ms to load

        with closing(PageWalk(receiver, self.job, self.decision.record_settings).chunks()) as chunks:
            self._stage(chunks)
        receiver.transfer.close()

    def _stage(self, chunks: Chunks) -> None:
        """Write the bytes to a staged file, unless they equal the newest version.

        A first page is staged even then if a header names a new next page, so that it can be held.
        """
        self.discard_staged()
        may_be_held = self._has_next_link and next_page.would_hold(
            self.settings, self.decision.record_settings, self._last_shape, None
        )
        path = f"{self.objects.folder.work}/{self.owner}.{next(_numbers)}"
        on_write = partial(self._note_chunk, self._new_scan())
        equal_to = None if may_be_held else self._newest
        self._staged = stage(chunks, self.objects, path, equal_to, self.job.raise_if_stopped, on_write)
        self.received = self._staged.content if self._staged else self._newest

    def _new_scan(self) -> TransferScan:
        if self._scan:
            self._scan.close()
        self._scan = TransferScan()
        if not reads_records(self.settings):
            self._scan.close()  # so that it ignores the chunks
        return self._scan

    def _note_chunk(self, scan: TransferScan, chunk: bytes) -> None:
        self._last_chunk = chunk
        scan.add(chunk)

    def _inspect(self, match_date: float | None) -> Judgement | None:
        """Run the checks. None if there is nothing to publish or hold.

        Unchanged content is not judged, but the checks that refuse a file run on it too.
        """
        decision, settings, checkpoint = self.decision, self.settings, self.job.raise_if_stopped
        with ExitStack() as files:

            def open_stored(content: Content | None) -> FeedFile | None:
                file = self.objects.open(content, checkpoint) if content else None
                return FeedFile(files.enter_context(file), checkpoint) if file else None

            is_in_memory = self._staged and self._staged.content.size == len(self._last_chunk)
            new = FeedFile(self._last_chunk if is_in_memory else files.enter_context(self.open_received()), checkpoint)
            held_by_user = self._refuse_or_validate(new)
            if not self._staged:
                return None
            newest, last = open_stored(self._newest), None
            if baseline := decision.baseline:
                file = newest if baseline.content == self._newest else open_stored(baseline.content)
                last = LastVersion(file, baseline.content.size, self._last_shape)
            reads_by, further = decision.record_settings, None
            if not settings.joins_pages:
                further = next_page.next_page_of(new, reads_by, self._has_next_link, self._stated_total)
            reason = held_by_user
            if further and next_page.would_hold(settings, reads_by, self._last_shape, last.file if last else None):
                reason = reason or next_page.reason_to_hold(further, settings)
            elif newest and is_same_feed(new, newest, settings, decision.record_settings) and self._stamp_if_sound():
                return None
            newest_size = self._newest.size if self._newest else 0
            judge = Judge(settings, decision.record_settings, last, newest, newest_size, further is not None)
            judgement = judge.judge(new, self._scan.result() if self._scan else None, match_date)
            if any(self._repeats(new, content, open_stored(content)) for content in decision.rolled_back):
                finding, advice = "it is the content that was rolled back", "wait for a corrected export"
                reason = FeedHeld(finding, advice=advice, held=True)
            return attrs.evolve(judgement, finding=HoldReason(reason)) if reason else judgement

    def _refuse_or_validate(self, file: FeedFile) -> FeedHeld | None:
        """Raises if the file is refused. Returns the reason, if the feed's `validate` holds it."""
        decision, validate = self.decision, self.settings.validate
        self.job.validating = validate is not None
        refusals.inspect(file, self.settings)
        reason = None
        if validate:
            how_to_read = decision.record_settings, usual_envelope(decision.baseline)
            stream = FeedStream(self.open_received(), decision.spec.feed_id, "the download", lambda: how_to_read)
            reason = refusals.run_validate(validate, stream)
        self.job.validating = False
        return reason

    def _repeats(self, new: FeedFile, content: Content, stored: FeedFile | None) -> bool:
        """Whether the staged file is the same feed as this content, whose file may have been pruned."""
        assert self._staged
        staged, settings = self._staged.content, self.decision.record_settings
        if (staged.checksum, staged.size, staged.crc) == (content.checksum, content.size, content.crc):
            return True
        without_records = attrs.evolve(self.settings, compare="bytes")
        return bool(
            stored and (is_same_feed(new, stored, without_records, settings) or has_same_records(new, stored, settings))
        )

    def open_received(self) -> io.FileIO:
        if self._staged:
            return io.FileIO(self._staged.path)
        if self._newest and (stored := self.objects.open(self._newest)):
            return stored
        raise CacheError("the stored version vanished during the download", advice="try again", transient=True)

    @property
    def _newest(self) -> Content | None:
        return self.decision.newest.content if self.decision.newest else None

    @property
    def _last_shape(self) -> Shape | None:
        return Shape.from_json(self.decision.baseline.shape) if self.decision.baseline else None

    def _stamp_if_sound(self) -> str:
        """The stamp (inode, size and change time) of the newest version's file, or "" if that file is damaged.

        A file that has the stamp of the last check is not read again.
        """
        assert self._newest
        seen = self.objects.plain_stamp(self._newest.name)
        return seen if seen == self.decision.last_check.stamp or self._is_sound(self._newest) else ""

    def _is_sound(self, content: Content) -> bool:
        if file := self.objects.open_sound(content, self.job.raise_if_stopped):
            file.close()
        return file is not None

    def discard_staged(self) -> None:
        if self._staged:
            self._staged.discard()
        self._staged = self.received = None


@contextmanager
def _no_retry_if(all_has_arrived: Callable[[], bool]) -> Iterator[None]:
    """Keep bad content from being retried, unless a cut transfer may be to blame."""
    try:
        yield
    except (InvalidContent, FeedEmpty) as error:
        if all_has_arrived():
            error.transient = False
        raise
