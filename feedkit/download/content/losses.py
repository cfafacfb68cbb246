"""Tells an export that died half-way from a feed that is honestly smaller. Runs on a worker thread.

A dead export is the old records again, or the old keys in the old order up to some point. A delta feed's records are
new or changed, so its size may swing.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable

import attrs

from feedkit.download.content.surveyed import SurveyedFile
from feedkit.records.copies import occurrences
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reader import Record
from feedkit.records.shape import field_key
from feedkit.records.text import WINDOW

FEWEST_RECORDS = 20  # a smaller feed may lose any number
CUT_SHARE = 0.1
LOST_SHARE = 0.5
MOST_REMEMBERED = 50_000  # records of each file; a larger one is sampled
FEWEST_KEYS = 5  # that must agree, if the values have changed
QUICKLY_READ = 4_000_000  # bytes; a larger feed is read only if it has lost a twentieth of them

_NOUNS = {"table": "rows", "list": "lines"}


def lost_records(new: SurveyedFile, old: SurveyedFile) -> str | None:
    """The evidence, if the download is the last version with its end or half of its records missing."""
    if not _may_have_lost_records(new, old):
        return None
    path = old.shape.path
    try:
        key = _key_field(old.records(path))
        now = _RecordHashes.of(new.records(path), key)
        before = _RecordHashes.of(old.records(path), key, note_chain_at=now.count)
    except UnreadableRecords:
        return None
    if before.count < FEWEST_RECORDS or now.count > before.count * (1 - CUT_SHARE):
        return None
    now.thin_out(before.stride)
    before.thin_out(now.stride)

    evidence = f"it has {now.count} of the last version's {before.count} {_NOUNS.get(old.shape.format, 'records')}"
    is_exact_start = before.noted_chain == now.chain and not old.has_second_copy
    if is_exact_start or _is_cut(now, before):
        return f"{evidence}, and the rest is missing from the end"
    if _is_half_gone(now, before):
        return f"{evidence}, mostly unchanged, and the others are missing"
    return None


def _may_have_lost_records(new: SurveyedFile, old: SurveyedFile) -> bool:
    """Reading all records is slow, so it takes a sign that some are gone."""
    if old.shape.count is not None and old.shape.count < FEWEST_RECORDS:
        return False
    if old.shape.count is not None and new.shape.count is not None and new.shape.path == old.shape.path:
        return new.shape.count < old.shape.count
    return new.size < old.size * (1 if old.size < QUICKLY_READ else 1 - CUT_SHARE / 2)


def _key_field(records: Iterable[Record]) -> str | None:
    """A field that tells the first records apart: one that is called an id if there is one, else the first."""
    values: dict[str, set[int]] = {}
    count = 0
    for record in itertools.islice(records, 200):
        count += 1
        values = values or {name: set() for name in itertools.islice(record, 100)}
        for name, seen in values.items():
            seen.add(_hash(str(record.get(name))))
    unique = [name for name, seen in values.items() if len(seen) == count]
    ids = [name for name in unique if field_key(name).endswith(("id", "sku", "key", "code", "ean", "gtin"))]
    return next(iter(ids + unique), None)


@attrs.define
class _RecordHashes:
    """A file's records as hashes. Of a large file, only those whose key's hash is a multiple of `stride` are kept."""

    count: int = 0
    stride: int = 1
    by_key: dict[int, int] = attrs.Factory(dict)  # the key's hash to the record's, in the file's order
    chain: int = 0  # a hash of all records in order
    noted_chain: int | None = None  # the same for the first records only

    @classmethod
    def of(cls, records: Iterable[Record], key: str | None, note_chain_at: int = -1) -> _RecordHashes:
        hashes = cls()
        for record in records:
            # Sorted values stay the same when columns are moved or renamed.
            record_hash = _hash("\0".join(sorted(filter(None, map(str.strip, map(str, record.values()))))))
            key_hash = _hash(str(record[key]).strip()) if key in record else record_hash
            hashes.count += 1
            hashes.chain = hash((hashes.chain, record_hash))
            if hashes.count == note_chain_at:
                hashes.noted_chain = hashes.chain
            if key_hash % hashes.stride == 0:
                hashes.by_key[key_hash] = record_hash
                if len(hashes.by_key) > MOST_REMEMBERED:
                    hashes.thin_out(hashes.stride * 2)
        return hashes

    def thin_out(self, stride: int) -> None:
        if stride > self.stride:
            self.stride = stride
            self.by_key = {key: record for key, record in self.by_key.items() if key % stride == 0}


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def _unchanged(now: _RecordHashes, before: _RecordHashes) -> int:
    old_records = set(before.by_key.values())
    return sum(record in old_records for record in now.by_key.values())


def _is_cut(now: _RecordHashes, before: _RecordHashes) -> bool:
    """Whether the keys are the old ones up to some point, apart from a few that have come or gone."""
    positions = [position for position, key in enumerate(before.by_key, 1) if key in now.by_key]
    if not positions or (len(positions) < FEWEST_KEYS and _unchanged(now, before) < len(positions)):
        return False
    kept, end = len(positions), positions[-1]
    is_old_start = kept >= 0.8 * end and kept >= 0.8 * len(now.by_key)
    return is_old_start and end <= len(before.by_key) * (1 - CUT_SHARE)


def _is_half_gone(now: _RecordHashes, before: _RecordHashes) -> bool:
    is_mostly_old = _unchanged(now, before) * 2 > len(now.by_key)
    return is_mostly_old and len(now.by_key) <= len(before.by_key) * (1 - LOST_SHARE)


def ends_inside_old_line(new: SurveyedFile, old: SurveyedFile) -> bool:
    """Whether it has no final line break, and its last line is only the start of one in the last version.

    This finds a cut in a row's last cell, which leaves the row with all its cells.
    """
    if new.shape.ends_with_line_break or not (new.text and new.text.tail.strip(b"\x1a") and old.text):
        return False
    if not old.shape.ends_with_line_break and not new.size < old.size < QUICKLY_READ:
        return False  # such a feed would pay for the search with every version
    lines = new.text.tail[-WINDOW:].rstrip(b"\x1a").splitlines(keepends=True)
    # A list's line or a short one may begin another by chance, as may any in a feed that never ends in a line break.
    is_telling = new.shape.format == "table" and old.shape.ends_with_line_break and len(lines[-1]) >= 12
    count = 1 if is_telling else 2
    if len(lines) <= count or lines[-1].endswith(b'"'):
        return False
    ending = lines[-count - 1][-1:] + b"".join(lines[-count:])
    found = False
    for following in occurrences(ending, old.text.chunks()):
        if following in b"\r\n\x1a":  # also at the end of the text
            return False
        found = True
    if found and not old.shape.ends_with_line_break:
        return ending not in old.text.tail[-2 * len(ending) :]  # the old last value may have changed
    return found and not _differs_in_padding(ending, old)


def _differs_in_padding(ending: bytes, old: SurveyedFile) -> bool:
    """Whether the old last line only has spaces or empty cells more."""
    return old.text is not None and old.text.tail.rstrip(b" \t\r\n,;|").endswith(ending.rstrip(b" \t,;|"))
