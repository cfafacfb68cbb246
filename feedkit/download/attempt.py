"""What a worker does, top to bottom: ask, receive, unpack, check, and stage a file for the actor to publish."""

from __future__ import annotations

import io
import itertools
import logging
import tempfile
from contextlib import ExitStack, closing, nullcontext
from typing import BinaryIO

import attrs

from feedkit.cache.files.objects import Objects, stamp
from feedkit.cache.files.staging import Staged, stage
from feedkit.cache.transitions import Decision, Result
from feedkit.download.content import checks
from feedkit.download.content.noise import same_but_for_noise
from feedkit.download.content.streams import part
from feedkit.download.content.unpack import Unpacker
from feedkit.download.job import Job
from feedkit.download.sources.http.client import Connections
from feedkit.download.sources.transfer import StartOver, Transfer
from feedkit.errors import BrokenPipe, CacheError, FeedEmpty, FeedError, InvalidContent, SourceUnavailable
from feedkit.feed_state import Content
from feedkit.settings.feed import Settings

MOST_CONFIRMATIONS = 3
_numbers = itertools.count()
log = logging.getLogger("feedkit")


@attrs.define
class Download:
    """One try. It touches only `work/`, so whatever happens here, the stored versions stay as they are."""

    settings: Settings
    decision: Decision
    job: Job
    objects: Objects
    owner: str
    connections: Connections
    _staged: Staged | None = None

    def run(self) -> Result:
        """Never raises."""
        try:
            with closing(Transfer(self.connections, self.settings, self.job)) as transfer:
                result = self._fetch(transfer)
        except FeedError as error:
            result = Result(error=error.with_traceback(None))
        except OSError as error:  # sources explain their own
            result = Result(error=self.objects.folder.error(error))
        except BaseException as error:
            log.debug("unexpected error", exc_info=True)  # its text may hold a URL
            advice = "the DEBUG log has the traceback"
            result = Result(error=SourceUnavailable(f"unexpected {type(error).__name__}; {advice}"))
        if not result.staged:
            self._drop()
        return result

    def _fetch(self, transfer: Transfer) -> Result:
        sound = self._stamp_if_sound() if self.decision.check.validators else ""
        if not transfer.open(self.decision.check.validators if sound else {}):
            return Result(stamp=sound)
        whole = False
        try:
            whole = self._receive_whole(transfer)
            transfer.close()
            is_new = self._inspect()
        except (InvalidContent, FeedEmpty) as error:
            error.transient &= not (whole or transfer.reply.proven)  # the transfer may be to blame
            raise
        # The validators of a body that may be cut would make the next check skip the good one.
        validators = transfer.reply.validators if whole else {}
        if not (self._staged and is_new):
            return Result(validators=validators)
        self._staged.find_name()
        shrank = checks.shrinkage(self._staged.content.size, self._newest.size if self._newest else 0, self.settings)
        return Result(self._staged, shrank, validators)

    def _receive_whole(self, transfer: Transfer) -> bool:
        """Receive, and again while a shorter feed may be a cut one. False if a doubt remains."""
        longest = (-1, b"")
        for confirmation in range(MOST_CONFIRMATIONS + 1):
            if confirmation:
                transfer.open()
            if self._receive(transfer) or not self._staged:
                return True
            size = self._staged.content.size
            if not self._newest or size >= self._newest.size:
                return False
            with open(self._staged.path, "rb") as file:
                ending = b"".join(part(file, max(0, size - 64), 64))
            # An export time can make two whole fetches differ a little, but they still end alike.
            if size == longest[0] or (ending == longest[1] and abs(size - longest[0]) <= size // 100):
                return True
            longest = max(longest, (size, ending))
        problem = "sends no length, and a shorter feed that ends elsewhere each time; tell the supplier"
        raise BrokenPipe(f"{self.settings.location} {problem}")

    def _receive(self, transfer: Transfer) -> bool:
        """Stage the unpacked bytes, unless they equal the newest version. True if they are proven whole."""
        self._drop()
        work = self.objects.folder.work
        with ExitStack() as scratch:

            def scratch_file() -> BinaryIO:
                return scratch.enter_context(tempfile.TemporaryFile(dir=work, prefix=f"{self.owner}."))

            while True:
                unpacker = Unpacker(self.settings, scratch_file, self.job.check)
                path = f"{work}/{self.owner}.{next(_numbers)}"
                try:
                    chunks = unpacker.unpack(transfer, transfer.reply.coding)
                    self._staged = stage(chunks, self.objects, path, self._newest, self.job.check)
                    break
                except StartOver:
                    scratch.close()
        if not self.settings.unpack:
            with self._open_received() as file:
                unpacker.verify(file)
        if transfer.reply.overran() and not unpacker.sealed:
            raise BrokenPipe(f"{self.settings.location} sends more than its Content-Length; tell the supplier")
        return transfer.reply.proven or unpacker.sealed

    def _inspect(self) -> bool:
        """Run the checks, also on unchanged content. False if there is nothing to publish."""
        stored = self._staged and self._newest and self.objects.open(self._newest)
        with self._open_received() as file, stored or nullcontext() as before:
            noise = self.settings.ignore
            only_noise = before and noise and same_but_for_noise(file, before, noise) and self._stamp_if_sound()
            checks.inspect(file, before, self.settings)
        return bool(self._staged and not only_noise)

    def _open_received(self) -> BinaryIO:
        if self._staged:
            return io.FileIO(self._staged.path)
        if self._newest and (stored := self.objects.open(self._newest)):
            return stored
        raise CacheError("the stored version vanished during the download; try again", transient=True)

    @property
    def _newest(self) -> Content | None:
        return self.decision.newest.content if self.decision.newest else None

    def _stamp_if_sound(self) -> str:
        """Reads the newest version only if its file was touched since it was last found sound."""
        assert self._newest
        seen = stamp(self.objects.path(self._newest.name))
        if seen != self.decision.check.stamp:
            if not (file := self.objects.open_sound(self._newest, self.job.check)):
                return ""
            file.close()
        return seen

    def _drop(self) -> None:
        if self._staged:
            self._staged.discard()
        self._staged = None
