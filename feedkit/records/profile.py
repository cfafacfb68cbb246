"""Counts a file's records, and sums up each field in a sample of them. The checks compare two such profiles.

In a trial on 22 real feeds, 2,000 records from all over a file found as many faults as all of them. The first 2,000 did
not. Records are sampled by their checksum, so one that has not changed is in both versions' samples or in neither.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import countOf
from typing import Any

import attrs

from feedkit._util.deflate import zlib
from feedkit._util.search import contains
from feedkit.records import keys
from feedkit.records.field_profile import FieldProfile, field_profile
from feedkit.records.formats.base import Record, RecordBatch
from feedkit.records.formats.outline import spread
from feedkit.records.key_guess import clear_id
from feedkit.records.limits import PastLimit, UnreadableRecords
from feedkit.records.reading import Reading
from feedkit.records.text import BLOCK

SAMPLE_RECORDS, SAMPLE_BYTES = 2500, 4_000_000  # the sample is halved whenever it passes one of these
MOST_CHECKSUMS = 40_000  # from which the different records are counted
MOST_FIELDS = 500
FEW_VALUES = 4  # Shopify's row for a further image has a handle, and the image's address, position and text
ESTIMATE_FROM = 16_000_000  # bytes; a larger file may be looked at only through windows
WINDOWS, WINDOW_BYTES = 128, 1 << 14
LANDMARKS, LANDMARK_REACH = 16, 1 << 20  # how many, and the bytes by which one may have moved
FEWEST_RECORDS_IN_WINDOWS = 1000


@attrs.frozen(kw_only=True)
class Profile:
    count: int = 0
    is_estimate: bool = False
    different: int = 0  # records; an estimate above MOST_CHECKSUMS
    damaged: int = 0  # records that can't be read
    unreadable_line: int | None = None  # of the first of those, or else of `error`
    is_lax: bool = False  # a strict parser would refuse the file
    error: UnreadableRecords | None = None  # that ended the reading
    is_partial: bool = False  # that error hid further records; a comma after the last one does not
    repeats_header: bool = False
    sampled: int = 0
    has_values: bool = False  # in some sampled record
    sparse: int = 0  # sampled records with few of the usual values, such as Shopify's rows for further images
    with_few_values: int = 0  # sparse ones with at most FEW_VALUES; a row for a further variant has more
    misfits: int = 0  # sampled rows that have another width than the header
    fields: Mapping[str, FieldProfile] = {}  # a nested one is named as in `offer.price`
    top_fields: Mapping[str, int] = {}  # in how many sampled records each name stands
    key_fields: tuple[str, ...] = ()  # the setting, or else the field that clearly is the id
    # With an estimate: some raw records, each after its place in the file from 0 to 1.
    landmarks: tuple[tuple[float, bytes], ...] = ()
    keys: frozenset[int] = frozenset()  # the hashes of the sampled records' keys

    @property
    def full(self) -> int:
        """The different records that are not sparse."""
        return self._different_without(self.sparse)

    @property
    def with_data(self) -> int:
        """The different records, apart from those with few values."""
        return self._different_without(self.with_few_values)

    def _different_without(self, sampled: int) -> int:
        return round(self.different * (1 - sampled / self.sampled)) if self.sampled else self.different


class _RecordSample:
    """Keeps the records whose checksum is a multiple of a stride, which doubles as needed."""

    def __init__(self) -> None:
        self.raws: dict[int, bytes] = {}
        self._checksums: set[int] = set()
        self._stride = self._checksum_stride = 1
        self._size = 0

    def add(self, raws: list[bytes]) -> None:
        mask = self._checksum_stride - 1
        checksums = list(map(zlib.crc32, raws))
        self._checksums.update([one for one in checksums if not one & mask] if mask else checksums)
        while len(self._checksums) > MOST_CHECKSUMS:
            self._checksums = {one for one in self._checksums if not one & self._checksum_stride}
            self._checksum_stride *= 2
        mask = self._stride - 1
        chosen = {one: raw for one, raw in zip(checksums, raws, strict=True) if not one & mask}
        self.raws |= chosen
        self._size += sum(map(len, chosen.values()))
        while len(self.raws) > SAMPLE_RECORDS or (self._size > SAMPLE_BYTES and len(self.raws) > 2):
            if (size := sum(map(len, self.raws.values()))) > SAMPLE_BYTES or len(self.raws) > SAMPLE_RECORDS:
                self.raws = {one: raw for one, raw in self.raws.items() if not one & self._stride}
                self._stride *= 2
            else:
                self._size = size

    @property
    def different(self) -> int:
        return len(self._checksums) * self._checksum_stride


@attrs.define
class SharedWork:
    """What one version's profile leaves for the next one's. That saves a fifth of a small download's time."""

    spelling: object = None
    records: dict[bytes, Record] = attrs.Factory(dict)  # by their raw form
    fields: dict[str, tuple[list[Any], FieldProfile]] = attrs.Factory(dict)  # each with its values

    def parse(self, reading: Reading, batch: RecordBatch) -> list[Record]:
        if (spelling := (reading.format.name, reading.format.spelling)) != self.spelling:
            self.spelling, self.records = spelling, {}
        if unknown := [raw for raw in batch.raws if raw not in self.records]:
            self.records.update(zip(unknown, reading.format.parse(RecordBatch(unknown)), strict=True))
        batch.records = [self.records[raw] for raw in batch.raws]
        return batch.records

    def field_profile(self, name: str, values: list[Any]) -> FieldProfile:
        if name not in self.fields or self.fields[name][0] != values:
            self.fields[name] = values, field_profile(values)
        return self.fields[name][1]


def profile(
    reading: Reading, *, may_estimate: bool = False, with_fields: bool = True, shared: SharedWork | None = None
) -> Profile:
    """Reads on past a damaged record. Raises only PastLimit."""
    sample = _RecordSample()
    found = _through_windows(reading, sample) if may_estimate else None
    if found is None:
        sample = _RecordSample()
        found = _counted(reading, sample if with_fields else None)
    return _with_fields(found, reading, list(sample.raws.values()), shared) if sample.raws else found


def _counted(reading: Reading, sample: _RecordSample | None) -> Profile:
    count = damaged = 0
    last, unreadable_line = RecordBatch([b""]), None
    is_lax, repeats_header, error, header = False, False, None, reading.format.header_line
    try:
        for batch in reading.format.split():
            count, is_lax = count + len(batch.raws), is_lax or batch.is_lax
            last = batch if batch.raws else last
            if batch.problem:
                damaged += 1
                unreadable_line = unreadable_line or reading.line_of_problem(batch)
            elif sample:
                sample.add(batch.raws)
                repeats_header |= bool(header) and contains(batch.source or b"".join(batch.raws), header)
    except PastLimit:
        raise
    except UnreadableRecords as caught:
        error = caught.with_traceback(None)
    unread = reading.format.text.file.size - last.offsets()[-1] - len(last.raws[-1]) if error else 0
    different = min(count, sample.different + damaged) if sample else count
    return Profile(
        count=count,
        different=different,
        damaged=damaged,
        unreadable_line=unreadable_line or (error.line if error else None),
        is_lax=is_lax,
        error=error,
        is_partial=unread > 100,
        repeats_header=repeats_header,
    )


def _through_windows(reading: Reading, sample: _RecordSample) -> Profile | None:
    """None if the file is small, or its records can't be found that way."""
    text, estimate, seen = reading.format.text, 0.0, 0
    landmarks = []
    if text.file.size < ESTIMATE_FROM:
        return None
    for number in range(WINDOWS):
        text.file.checkpoint()
        window = text.window((text.file.size - WINDOW_BYTES) * number // (WINDOWS - 1), WINDOW_BYTES)
        if (raws := reading.format.split_window(window)) is None:
            return None
        if raws:
            sample.add(raws)
            seen += len(raws)
            # With the byte before it, as a row with the id 7 also stands at the end of one with the id 17.
            landmarks.append((number / (WINDOWS - 1), window[max(0, window.find(raws[0]) - 1) :][: len(raws[0]) + 1]))
            # The records at its two edges are cut, and count by the bytes that they take.
            estimate += len(raws) * len(window) / sum(map(len, raws)) * text.file.size / (WINDOWS * WINDOW_BYTES)
    if seen < FEWEST_RECORDS_IN_WINDOWS:
        return None
    different = round(estimate * min(1, sample.different / seen))
    return Profile(
        count=round(estimate), is_estimate=True, different=different, landmarks=tuple(spread(landmarks, LANDMARKS))
    )


def _with_fields(counts: Profile, reading: Reading, raws: list[bytes], shared: SharedWork | None) -> Profile:
    format, step = reading.format, max(1, len(raws) * BLOCK // (1 + sum(map(len, raws))))
    batches = [RecordBatch(raws[start : start + step]) for start in range(0, len(raws), step)]
    shared = shared if shared and len(batches) == 1 else SharedWork()  # a large sample would take memory
    columns: dict[str, list[Any]] = {}
    top_fields: Counter[str] = Counter()
    has_values, value_counts = False, []
    for batch in batches:
        records = shared.parse(reading, batch)
        has_values = has_values or _is_filled(records)
        value_counts += [len(record) - countOf(record.values(), "") for record in records]
        top_fields.update(itertools.chain.from_iterable(records))
        _add_columns(records, "", columns)
    fields = {name: shared.field_profile(name, values) for name, values in columns.items()}
    usual_count = sorted(value_counts)[len(value_counts) * 9 // 10]
    sparse = [count for count in value_counts if usual_count and count * 3 <= usual_count]
    key_fields = tuple(field for field in reading.settings.key_fields if field != keys.LIST_FIELD)
    if not key_fields:
        found = clear_id({name: len(field.values) for name, field in fields.items()}, len(raws) - len(sparse))
        key_fields = (found,) if found else tuple(fields) if format.name == "list" else ()
    return attrs.evolve(
        counts,
        sampled=len(raws),
        has_values=has_values,
        sparse=len(sparse),
        with_few_values=sum(count <= FEW_VALUES for count in sparse),
        misfits=sum(map(format.count_misfits, batches)),
        fields=fields,
        top_fields=dict(itertools.islice(top_fields.items(), 10 * MOST_FIELDS)),
        key_fields=key_fields,
        keys=frozenset().union(*(_key_hashes(reading, batch, key_fields) for batch in batches)),
    )


def _add_columns(records: list[Record], prefix: str, columns: dict[str, list[Any]], depth: int = 0) -> None:
    for name in list(dict.fromkeys(itertools.chain.from_iterable(records)))[:MOST_FIELDS]:
        values = [record[name] for record in records if name in record]
        kinds = set(map(type, values))
        if list in kinds:
            values = [_item(value, turn) if type(value) is list else value for turn, value in enumerate(values)]
            kinds = set(map(type, values))
        if dict in kinds and depth < 4:
            _add_columns([value for value in values if type(value) is dict], f"{prefix}{name}.", columns, depth + 1)
        if dict in kinds or list in kinds:
            values = [value for value in values if not isinstance(value, dict | list)]
        field = prefix[:-1] if name == "#text" and prefix else prefix + name
        if values and (field in columns or len(columns) < MOST_FIELDS):
            columns.setdefault(field, []).extend(values)


def _item(items: list[Any], turn: int) -> Any:
    return items[turn % len(items)] if items else None


def _key_hashes(reading: Reading, batch: RecordBatch, fields: Sequence[str]) -> set[int]:
    """Without the keys that are empty, or are no single text or number."""
    columns = [reading.values(batch, field) for field in fields]
    found = zip(*columns, strict=True)
    if not all({list, dict}.isdisjoint(map(type, column)) for column in columns):
        found = (parts for parts in found if {list, dict}.isdisjoint(map(type, parts)))  # type: ignore[assignment]
    return set(map(hash, filter(any, found)))


def _sound_batches(reading: Reading) -> Iterator[RecordBatch]:
    with suppress(UnreadableRecords):
        yield from (batch for batch in reading.format.split() if batch.raws and not batch.problem)


def count_kept(reading: Reading, new: Profile, old: Profile, fields: tuple[str, ...], enough: int) -> int:
    """How many of the old sample's keys the file has in these fields. It stops looking once it has found `enough`."""
    kept = set(new.keys & old.keys) if fields == new.key_fields else set()
    if len(kept) >= enough or _has_many_landmarks(reading, old):
        return enough
    for batch in _sound_batches(reading):
        kept |= old.keys & _key_hashes(reading, batch, fields)
        if len(kept) >= enough:
            break
    return len(kept)


def _has_many_landmarks(reading: Reading, old: Profile) -> bool:
    """Whether a third of them stand unchanged near their old place. That saves a fifth of a large download's time."""
    text = reading.format.text
    windows = ((max(0, int(place * text.file.size) - LANDMARK_REACH), raw) for place, raw in old.landmarks)
    found = (True for start, raw in windows if contains(text.window(start, 2 * LANDMARK_REACH), raw))
    return len(list(itertools.islice(found, LANDMARKS // 3 + 1))) > LANDMARKS // 3


def fields_without_values(reading: Reading, fields: Iterable[str]) -> list[str]:
    """Those that are missing or empty in all records."""
    missing = list(fields)
    for batch in _sound_batches(reading):
        if not (missing := [field for field in missing if not any(map(_is_filled, reading.values(batch, field)))]):
            break
    return missing


def _is_filled(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_filled, value.values() if isinstance(value, dict) else value))
    return not keys.is_empty(value)
