"""Compares two versions' records, to find an export that stopped early or repeats itself. Runs on a worker thread.

An export that stopped early has some of the old records unchanged, or the old keys in the old order up to some point.
A delta feed's records are new or changed, so its size may swing.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable
from contextlib import suppress

import attrs

from feedkit.download.content.surveyed import SurveyedFile
from feedkit.records.copies import occurrences
from feedkit.records.diff.places import innermost_paths
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import RecordPath
from feedkit.records.shape import Record, field_key
from feedkit.records.text import WINDOW

FEWEST_RECORDS = 20  # a smaller feed may lose any number
CUT_SHARE = 0.1
LOST_SHARE = 0.5
MOST_REMEMBERED = 50_000  # records of each file; a larger one is sampled
FEWEST_KEYS = 5  # that must agree, if the values have changed
LARGE_FEED = 4_000_000  # bytes; from here on, records are read only if the size suggests a loss or a second copy
KEY_SAMPLE = 200  # records from which the key is chosen

_NOUNS = {"table": "rows", "list": "lines"}


def lost_records(new: SurveyedFile, old: SurveyedFile, may_be_empty: bool) -> str | None:
    """The evidence, if the download is the last version with its end or half of its records missing."""
    if old.text is None:
        return _loss_by_shape(new, old)
    if _may_have_lost_records(new, old) and (loss := _loss(new, old, [new.compared_path], [old.shape.path])):
        return loss
    return _loss_in_divided_records(new, old, may_be_empty)


def hash_of_first_records(file: SurveyedFile) -> int:
    """For `Shape.start_hash`. 0 if it has too few."""
    with suppress(UnreadableRecords):
        first = list(itertools.islice(file.records(file.shape.path), FEWEST_KEYS))
        if len(first) == FEWEST_KEYS:
            return _hash("\n".join(map(_values_of, first)))
    return 0


def _loss_by_shape(new: SurveyedFile, old: SurveyedFile) -> str | None:
    """For a last version whose file has been pruned, as empty versions have followed it."""
    now, before = new.shape.count, old.shape.count
    if now is None or before is None:
        now, before = new.size, old.size
    is_shorter = before >= FEWEST_RECORDS and now <= before * (1 - CUT_SHARE)
    if is_shorter and old.shape.start_hash and old.shape.start_hash == hash_of_first_records(new):
        return f"it begins as the last version did, but is {1 - now / before:.0%} shorter"
    return None


def _loss_in_divided_records(new: SurveyedFile, old: SurveyedFile, may_be_empty: bool) -> str | None:
    """For records that are also beside the list at `Shape.path`, or are inside its items."""
    has_shrunk = new.size < old.size * (1 - CUT_SHARE / 2)
    if not (has_shrunk and new.text and old.text and new.shape.format == old.shape.format in ("xml", "json")):
        return None
    old_paths = innermost_paths(old.text, old.shape.format)
    if old_paths in ([], [old.shape.path]) or not _has_many_different_records(old, old_paths):
        return None
    # A list may be new. But where the groups have become empty, they themselves would be taken for records.
    new_lists = (path for path in innermost_paths(new.text, new.shape.format) if not _leads_to_any(path, old_paths))
    new_paths = [*old_paths, *new_lists]
    with suppress(UnreadableRecords):
        if next(new.records(*new_paths), None) is None:
            return None if may_be_empty else "the lists that held the last version's records are all empty"
    return _loss(new, old, new_paths, old_paths)


def _has_many_different_records(file: SurveyedFile, paths: list[RecordPath]) -> bool:
    """False for the lines of orders, say, which come again in each delta without being the same records."""
    with suppress(UnreadableRecords):
        first = [_values_of(record) for record in itertools.islice(file.records(*paths), KEY_SAMPLE)]
        return len(set(first)) >= max(FEWEST_RECORDS, 0.9 * len(first))
    return False


def _leads_to_any(start: RecordPath, paths: list[RecordPath]) -> bool:
    return any(path[: len(start)] == start for path in paths)


def _loss(new: SurveyedFile, old: SurveyedFile, new_paths: list[RecordPath], old_paths: list[RecordPath]) -> str | None:
    try:
        key = _key_field(_first_values(old.records(*old_paths)), _first_values(new.records(*new_paths)))
        now = _RecordHashes.of(new.records(*new_paths), key)
        before = _RecordHashes.of(old.records(*old_paths), key, start_length=now.count)
    except UnreadableRecords:
        return None
    if before.count < FEWEST_RECORDS or now.count > before.count * (1 - CUT_SHARE):
        return None
    now.thin_out(before.stride)
    before.thin_out(now.stride)
    if len(before.by_key) >= FEWEST_KEYS and now.by_key == before.by_key:  # only repetitions have gone
        return None

    evidence = f"it has {now.count} of the last version's {before.count} {_NOUNS.get(old.shape.format, 'records')}"
    is_exact_start = before.hash_of_start == now.hash_of_all and not old.has_second_copy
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
    return new.size < old.size * (1 if old.size < LARGE_FEED else 1 - CUT_SHARE / 2)


def repeated_records(new: SurveyedFile, old: SurveyedFile) -> str | None:
    """The evidence, if the download has most of its records twice, and the last version had them once."""
    if not _may_have_doubled(new, old):
        return None
    try:
        now = _RecordHashes.of(new.records(new.shape.path), key=None)
        if now.distinct < FEWEST_KEYS or now.count < now.distinct * 1.8:
            return None
        before = _RecordHashes.of(old.records(old.shape.path), key=None)
    except UnreadableRecords:
        return None
    if now.count * before.distinct < 1.8 * before.count * now.distinct:  # records were repeated about as often before
        return None
    number = f"about {now.distinct}" if now.stride > 1 else now.distinct
    noun = _NOUNS.get(new.shape.format, "records")
    return f"it has {now.count} {noun}, of which only {number} differ, as if it held a second copy of itself"


def _may_have_doubled(new: SurveyedFile, old: SurveyedFile) -> bool:
    if new.shape.count is not None and old.shape.count is not None:
        return new.shape.count >= old.shape.count * 1.5
    if new.size < LARGE_FEED:
        return new.size >= old.size * 1.5
    return old.size * 1.8 <= new.size <= old.size * 2.2


def _first_values(records: Iterable[Record]) -> dict[str, list[int]]:
    """For each field of the first record, the hashes of its values in the first records."""
    values: dict[str, list[int]] = {}
    for record in itertools.islice(records, KEY_SAMPLE):
        values = values or {name: [] for name in itertools.islice(record, 100)}
        for name, hashes in values.items():
            hashes.append(_hash(str(record.get(name)).strip()))
    return values


def _key_field(before: dict[str, list[int]], now: dict[str, list[int]]) -> str | None:
    """A field that tells the old records apart: one that is called an id if there is one, else the first.

    A field that counts 1, 2, 3 may only number the rows. It is a key only if another field shows the same records.
    """
    counters = [name for name, values in before.items() if _is_counter(values)]
    unique = [name for name, values in before.items() if len(set(values)) == len(values)]
    if not any(_agree(values, now.get(name, [])) for name, values in before.items() if name not in counters):
        unique = [name for name in unique if name not in counters]
    ids = [name for name in unique if field_key(name).endswith(("id", "sku", "key", "code", "ean", "gtin"))]
    return next(iter(ids + unique), None)


def _is_counter(values: list[int]) -> bool:
    return any(all(value == _hash(str(number)) for number, value in enumerate(values, first)) for first in (0, 1))


def _agree(before: list[int], now: list[int]) -> bool:
    """Whether most records have the value that stood in their place. A value counts once, so a constant can't agree."""
    return len({old for old, new in zip(before, now, strict=False) if old == new}) * 2 > len(now)


@attrs.define
class _RecordHashes:
    """A file's records as hashes. Of a large file, only those whose key's hash is a multiple of `stride` are kept."""

    count: int = 0
    stride: int = 1
    by_key: dict[int, int] = attrs.Factory(dict)  # the key's hash to the record's, in the file's order
    hash_of_all: int = 0  # of all records, in order
    hash_of_start: int | None = None  # of the first `start_length` records, in order

    @classmethod
    def of(cls, records: Iterable[Record], key: str | None, start_length: int = -1) -> _RecordHashes:
        hashes = cls()
        for record in records:
            record_hash = _hash(_values_of(record))
            key_hash = _hash(str(record[key]).strip()) if key in record else record_hash
            hashes.count += 1
            hashes.hash_of_all = hash((hashes.hash_of_all, record_hash))
            if hashes.count == start_length:
                hashes.hash_of_start = hashes.hash_of_all
            if key_hash % hashes.stride == 0:
                hashes.by_key[key_hash] = record_hash
                if len(hashes.by_key) > MOST_REMEMBERED:
                    hashes.thin_out(hashes.stride * 2)
        return hashes

    @property
    def distinct(self) -> int:
        """The number of different keys; an estimate for a large file."""
        return len(self.by_key) * self.stride

    def thin_out(self, stride: int) -> None:
        if stride > self.stride:
            self.stride = stride
            self.by_key = {key: record for key, record in self.by_key.items() if key % stride == 0}


def _values_of(record: Record) -> str:
    """Sorted values stay the same when columns are moved or renamed."""
    return "\0".join(sorted(filter(None, map(str.strip, map(str, record.values())))))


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
    if not old.shape.ends_with_line_break and not new.size < old.size < LARGE_FEED:
        return False  # no version of this feed ends in a line break, so each would need the search below
    lines = new.text.tail[-WINDOW:].rstrip(b"\x1a").splitlines(keepends=True)
    # A whole line can be the start of another, as "/p/1" is of "/p/12". Where that is likely, two lines must match.
    one_line_is_enough = new.shape.format == "table" and old.shape.ends_with_line_break and len(lines[-1]) >= 12
    count = 1 if one_line_is_enough else 2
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
