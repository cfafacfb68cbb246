"""Takes one file from an open transfer: unpacks it, and tells whether it is whole. Runs on a worker thread."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import BinaryIO, TypeVar

from feedkit.download import checksum
from feedkit.download.job import Job
from feedkit.download.sources.http.client import Connections
from feedkit.download.sources.transfer import StartOver, Transfer
from feedkit.errors import BrokenPipe
from feedkit.unpack.streams import Chunks
from feedkit.unpack.unpack import Unpacker
from feedkit.unpack.whole_archives import sizes_of_files

T = TypeVar("T")


class FileReceiver:
    """Temporary files go into the folder `work`, under names that begin with `owner`."""

    def __init__(self, transfer: Transfer, connections: Connections, job: Job, work: str, owner: str) -> None:
        self.transfer, self._connections, self._job = transfer, connections, job
        self._work, self._owner = work, owner
        self._unpacker: Unpacker | None = None  # these two are of the latest file
        self._hashes: checksum.LayerHashes | None = None

    def temporary_file(self) -> BinaryIO:
        return tempfile.TemporaryFile(dir=self._work, prefix=f"{self._owner}.")

    def receive(self, keep: Callable[[Chunks], T]) -> T:
        """Give the unpacked bytes to `keep`. It is called anew if a broken transfer has to start over."""
        transfer, job = self.transfer, self._job
        with ExitStack() as scratch:

            def scratch_file() -> BinaryIO:
                file = scratch.enter_context(self.temporary_file())
                if transcript := job.transcript:  # list it just before it is closed, also after an error
                    scratch.callback(lambda: transcript.note_members(sizes_of_files(file, job.raise_if_stopped)))
                return file

            while True:
                self._hashes = checksum.LayerHashes() if transfer.settings.checksum_url else None
                watch = self._hashes.watch if self._hashes else iter
                self._unpacker = Unpacker(transfer.settings, scratch_file, job.raise_if_stopped, watch)
                try:
                    with closing(self._unpacker.unpack(transfer, transfer.reply.coding)) as chunks:
                        return keep(chunks)
                except StartOver:
                    scratch.close()

    def verify_archive(self, file: BinaryIO) -> None:
        """For `unpack = false`."""
        assert self._unpacker
        self._unpacker.verify(file)

    def is_proven_whole(self) -> bool:
        """By the protocol, as with a Content-Length; by an archive's end marker; or by the checksum that must match."""
        assert self._unpacker
        reply, is_sealed = self.transfer.reply, self._unpacker.sealed
        if reply.overran() and not is_sealed:
            finding = f"{self.transfer.asked.location} sends more than its Content-Length"
            raise BrokenPipe(finding, advice="tell the supplier")
        return reply.proven or is_sealed or self._hashes is not None

    def verify_checksum(self) -> None:
        """It closes the transfer first, so that a server never sees two connections at once."""
        self.transfer.close()
        if self._hashes:
            checksum.verify(self._hashes, self._connections, self.transfer, self._job)
