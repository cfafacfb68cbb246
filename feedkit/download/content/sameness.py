"""Tells whether a download with other bytes is still the same feed as a stored file. Runs on a worker thread.

Where that can't be told, the download counts as changed, which loses nothing.
"""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing
from typing import BinaryIO

from feedkit.download.content.formats import HEAD, identify
from feedkit.download.content.noise import same_but_for_noise
from feedkit.download.content.packed_files import packed_files
from feedkit.download.content.streams import part
from feedkit.errors import FeedTooLarge, InvalidContent
from feedkit.records.diff.changes import changes
from feedkit.records.diff.record_file import RecordFile, UnreadableFile
from feedkit.records.text import Checkpoint
from feedkit.settings.feed import Settings

log = logging.getLogger("feedkit")


def may_be_same_with_other_bytes(settings: Settings) -> bool:
    return settings.ignore is not None or settings.compare == "content"


def is_same_feed(new: BinaryIO, stored: BinaryIO, settings: Settings, checkpoint: Checkpoint) -> bool:
    """`checkpoint` raises if the download has been cancelled."""
    checkpoint()
    if settings.ignore is not None and same_but_for_noise(new, stored, settings.ignore):
        return True
    if settings.compare != "content":
        return False
    try:
        if _is_packed(new) and _is_packed(stored):
            return packed_files(new, settings, checkpoint) == packed_files(stored, settings, checkpoint)
        return _has_same_records(new, stored, settings, checkpoint)
    except (UnreadableFile, InvalidContent, FeedTooLarge, OSError) as error:
        log.info('`compare = "content"` was not applied: %s', error)
        return False


def _is_packed(file: BinaryIO) -> bool:
    return identify(b"".join(part(file, 0, HEAD))) is not None


def _has_same_records(new: BinaryIO, stored: BinaryIO, settings: Settings, checkpoint: Checkpoint) -> bool:
    with ExitStack() as cleanup:

        def records_of(file: BinaryIO, name: str) -> RecordFile:
            records = RecordFile(file, name, key=settings.key, encoding=settings.encoding, checkpoint=checkpoint)
            return cleanup.enter_context(closing(records))

        def differ(key: str | None) -> bool:
            with closing(changes(before, after, key, checkpoint)) as found:
                return next(found, None) is not None

        before, after = records_of(stored, "the stored version"), records_of(new, "the download")
        # The same items mean something else under "deleted" than under "added".
        if before.format == after.format and before.paths != after.paths:
            return False
        # Only the pass with the key notices that records with one key have changed places, so that another counts.
        if (settings.key and differ(settings.key)) or differ(None):
            return False
        if not after.count:  # then the feed's content may be in what stands around the records
            has_same_form = (before.format, before.columns) == (after.format, after.columns)
            return has_same_form and before.has_place_for_records() and after.has_place_for_records()
        return not (before.has_other_records() or after.has_other_records())
