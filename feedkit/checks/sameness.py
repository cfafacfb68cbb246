"""Tells whether a download with other bytes is still the same feed as a stored file.

Where that can't be told, the download counts as changed, which loses nothing.
"""

from __future__ import annotations

import codecs
import io
import logging
import re
from contextlib import ExitStack, closing
from typing import BinaryIO

import attrs

from feedkit.errors import FeedTooLarge, InvalidContent
from feedkit.records import keys
from feedkit.records.diff import Diff, UnreadableSide
from feedkit.records.formats.base import RecordBatch
from feedkit.records.key_guess import most_telling_field
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.text import FeedFile
from feedkit.settings import patterns
from feedkit.settings.feed import Settings
from feedkit.unpack.formats import HEAD, identify
from feedkit.unpack.streams import Chunks, part
from feedkit.unpack.turns import Turn
from feedkit.unpack.whole_archives import member_hashes

NOISE_WITHIN = 4096  # bytes at each end of a file in which `ignore` applies
SMALL_FEED = 1_000_000  # bytes; larger ones are compared in turns, as each comparison may take 30 MB

log = logging.getLogger("feedkit")


def is_same_feed(new: FeedFile, stored: FeedFile, settings: Settings, record_settings: RecordSettings) -> bool:
    new.checkpoint()
    if settings.ignore is not None and same_but_for_noise(new.view(), stored.view(), settings.ignore):
        return True
    if settings.compare != "content":
        return False
    try:
        return _has_same_files(new, stored, settings.max_size) or _has_same_content(new, stored, record_settings)
    except (UnreadableRecords, UnreadableSide, InvalidContent, FeedTooLarge, OSError) as error:
        log.info(
            '`compare = "content"` was not applied: %s', error.error if isinstance(error, UnreadableSide) else error
        )
        return False


def has_same_records(new: FeedFile, stored: FeedFile, settings: RecordSettings) -> bool:
    """Whatever stands around them. For a whole archive, whether it has the same files."""
    try:
        if _has_same_files(new, stored, max_size=0):
            return True
        with closing(resolve(stored, settings)) as before, closing(resolve(new, settings)) as after:
            return _count_if_same(before, after) is not None
    except (UnreadableRecords, UnreadableSide, InvalidContent, FeedTooLarge):
        return False


def _has_same_files(new: FeedFile, stored: FeedFile, max_size: int) -> bool:
    """False unless both are archives."""
    if any(identify(one.read(0, HEAD)) is None for one in (new, stored)):
        return False
    return member_hashes(new.view(), max_size, new.checkpoint) == member_hashes(stored.view(), max_size, new.checkpoint)


def _has_same_content(new: FeedFile, stored: FeedFile, settings: RecordSettings) -> bool:
    """Whether it has the same records in the same lists, and nothing around them that may matter."""
    with closing(resolve(stored, settings)) as before, closing(resolve(new, settings)) as after:
        old_format, new_format = before.format, after.format
        # The same items mean something else under "deleted" than under "added".
        if old_format.name == new_format.name and set(old_format.lists) != set(new_format.lists):
            return False
        if (count := _count_if_same(before, after)) is None:
            return False
        if len(new_format.lists) > 1 and _sum_by_list(before) != _sum_by_list(after):
            return False
        if not count:  # then the feed's content may be in what stands around the records
            has_same_form = (old_format.name, old_format.columns) == (new_format.name, new_format.columns)
            has_key_column = bool(settings.key) or new_format.name != "table"
            if not (has_same_form and has_key_column and new_format.has_place_for_records()):
                return False
        return not (old_format.may_have_other_records() or new_format.may_have_other_records())


def _sum_by_list(reading: Reading) -> int:
    """A checksum that changes if a record moves to another list, and not if it moves within its own."""
    ignored = reading.settings.ignored
    return sum(
        hash(batch.list_name + keys.canonical(keys.without(record, ignored)))  # the hashes of tuples can cancel out
        for batch in reading.batches()
        for record in reading.parse(batch)
    )


def _count_if_same(before: Reading, after: Reading) -> int | None:
    """The number of records, or None if they differ."""
    if _first_difference_is_a_change(before, after):
        return None
    with ExitStack() as cleanup:
        if (file := after.format.text.file).size > SMALL_FEED:
            cleanup.callback((turn := Turn(file.checkpoint)).give_back)
            turn.take()
        # Only a key shows that records with one key have changed places. Only a diff without one leaves none out.
        for key in dict.fromkeys([after.settings.key, None]):
            settings = attrs.evolve(after.settings, key=key, max_left_out=1)
            with closing(Diff(before.with_settings(settings), after.with_settings(settings))) as diff:
                diff.compare()
                if any(diff.changes()):
                    return None
                if diff.counts[0] == diff.counts[1] and not diff.left_out.count:
                    break
        return diff.counts[1]


def _first_difference_is_a_change(before: Reading, after: Reading) -> bool:
    """Whether the first two records that differ are one product, and were not only moved. It stops reading there."""
    old_raws, new_raws = ((raw for batch in one.batches() for raw in batch.raws) for one in (before, after))
    pair = next(((old, new) for old, new in zip(old_raws, new_raws, strict=False) if old != new), None)
    if pair is None:
        return False
    ignored = after.settings.ignored
    old, new = (
        keys.without(one.format.parse(RecordBatch([raw]))[0], ignored)
        for one, raw in zip((before, after), pair, strict=True)
    )
    if keys.is_same(old, new):
        return False
    first_records = [keys.without(record, ignored) for record in after.format.parse(next(after.batches()))[:200]]
    field = most_telling_field(first_records)
    is_id = len({str(record.get(field)) for record in first_records}) == len(first_records) > 1
    return is_id and old.get(field) == new.get(field)


def same_but_for_noise(one: BinaryIO, other: BinaryIO, noise: re.Pattern[bytes]) -> bool:
    """False also if the pattern is too slow: the download then counts as changed, which loses nothing."""
    try:
        return _same_without_noise(one, other, noise)
    except TimeoutError:
        log.warning("an `ignore` pattern took over %g s and was not applied; simplify it", patterns.SEARCH_SECONDS)
        return False


def _same_without_noise(one: BinaryIO, other: BinaryIO, noise: re.Pattern[bytes]) -> bool:
    # Noise of another length shifts all that follows, so the chunks of the two don't line up.
    others, pending = _without_noise(other, noise), b""
    for chunk in _without_noise(one, noise):
        while len(pending) < len(chunk) and (more := next(others, None)) is not None:
            pending += more
        if not pending.startswith(chunk):
            return False
        pending = pending[len(chunk) :]
    return not pending and not any(others)


def _without_noise(file: BinaryIO, noise: re.Pattern[bytes]) -> Chunks:
    """The file without the matches that lie wholly in its first or last 4 KiB."""
    size, position = file.seek(0, io.SEEK_END), 0
    for start in 0, max(0, size - NOISE_WITHIN):
        # With a byte of context on each side, ^ and $ don't match at a window's edge.
        offset = max(0, start - 1)
        text = b"".join(part(file, offset, start - offset + NOISE_WITHIN + 1))
        # For ^ and $, a BOM and Windows' CR count as line ends.
        text = text.replace(codecs.BOM_UTF8, b"\n" * 3)
        if not re.search(rb"\r|\\r", noise.pattern):
            text = text.replace(b"\r", b"\n")
        for match_start, match_end in patterns.spans(noise, text, max(start, position) - offset):
            if match_start < match_end and offset + match_end <= start + NOISE_WITHIN:
                yield from part(file, position, offset + match_start - position)
                position = offset + match_end
    yield from part(file, position, size - position)
