"""Works out the changes between two files' records, in bounded memory.

1. Equal raw records cancel each other out, in equal_records.py. Usually few are left.
2. Those go into a RecordStore, which pairs them by their identity: the key, or without one a digest of the values.
3. If a key stands twice in a file, step 1 may have cancelled the record that counts. So both files are read again, for
   all records with such a key.
4. Only the pairs are parsed and compared. Nothing is left by then that could make a file unreadable.

Without an old file, steps 1 and 3 only look at the keys, and the file is then read once more.
"""

from __future__ import annotations

import hashlib
import itertools
import marshal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import attrs

from feedkit.records import keys
from feedkit.records.equal_records import NewRecords, OldRecords, unequal_records
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, Record, RecordBatch
from feedkit.records.key_guess import as_toml, guess_key, most_telling_field
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading
from feedkit.records.spill import NEW, OLD, HashCounter, RecordStore
from feedkit.records.text import BLOCK
from feedkit.status import Change

MOST_WAITING_BYTES = 24_000_000  # of the records that wait in memory for their equal
MOST_LISTED_FIELDS = 40


class UnreadableSide(Exception):
    """Says which of the two files can't be read, and why. `details` may quote the file's field names."""

    def __init__(self, side: int, error: UnreadableRecords, details: str = "") -> None:
        super().__init__(f"{error}{details}")
        self.side, self.error = side, error


@attrs.define
class LeftOut:
    """The records whose key is empty, or stands again in a later record with other values."""

    count: int = 0
    line: int | None = None  # of the first

    def __str__(self) -> str:
        cause = "its key is empty, or comes again with other values"
        if self.count == 1:
            return f"1 record is left out, on line {self.line}: {cause}"
        return f"{self.count:,} records are left out. The first is on line {self.line}: {cause}"


class _DiffSide:
    """One of the two files, and what has been found out about it."""

    def __init__(self, number: int, reading: Reading) -> None:
        self.number, self.reading = number, reading
        self.count = 0  # of the records that have been read
        self.empty_keys = 0
        self.overruled = 0  # records that a later one with their key contradicts
        self.first_left_out: int | None = None  # an offset in the text

    def batches(self, known: KnownRecords = NONE_KNOWN) -> Iterator[tuple[int, RecordBatch]]:
        """Each with the position of its first record."""
        position = 0
        with self.naming_errors():
            for batch in self.reading.batches(known):
                position += len(batch.raws)
                self.count = max(self.count, position)
                yield position - len(batch.raws), batch

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except UnreadableRecords as error:
            raise UnreadableSide(self.number, error) from None

    def note_left_out(self, offset: int) -> None:
        self.first_left_out = offset if self.first_left_out is None else min(offset, self.first_left_out)


class Diff:
    """Call `compare`, then `changes`, and in any case `close`. The new file's settings count.

    A record's label is its key. Without a key, it is one field's value, which is quick to get and is equal for equal
    records. Only where labels repeat does a cancelled record need a second look.
    """

    def __init__(self, old: Reading | None, new: Reading, memory: int = MOST_WAITING_BYTES) -> None:
        self._settings, self._memory = new.settings, memory
        self._new = _DiffSide(NEW, new)
        self._old = _DiffSide(OLD, old) if old else None
        self._sides = [self._old, self._new] if self._old else [self._new]
        self._is_spelled_alike = old is not None and _spelling(old) == _spelling(new)
        self._checkpoint = new.format.text.file.checkpoint
        self._store = RecordStore(self._checkpoint)
        self._labels = HashCounter()  # of all new records, and of the old ones that have no partner
        self._telling_field: str | None = None
        self._superseded = bytearray()  # for each new record, whether a later one has its identity
        self.left_out = LeftOut()  # of the new file

    def close(self) -> None:
        self._store.close()

    @property
    def counts(self) -> tuple[int, int]:
        """The records of the old and of the new file."""
        return self._old.count if self._old else 0, self._new.count

    def compare(self) -> None:
        """Raises UnreadableSide, or OSError if the temporary folder is full."""
        for side in self._sides:
            self._require_key_columns(side)
        if self._old and self._is_spelled_alike and keys.LIST_FIELD not in self._settings.key_fields:
            self._cancel_equal_records(self._old, self._new)
        else:
            for side in self._sides[::-1]:
                for position, batch in side.batches():
                    labels = self._note_labels(side, batch)
                    if self._old:
                        self._store_records(side, itertools.count(position), labels, batch)
        if repeated := self._repeated_labels():
            self._read_repeats(repeated)
        for side in self._sides[::-1]:
            self._require_few_left_out(side)
        if self._new.first_left_out is not None:
            line = self._new.reading.format.text.line_at(self._new.first_left_out)
            self.left_out = LeftOut(self._new.empty_keys + self._new.overruled, line)

    # Step 1

    def _cancel_equal_records(self, old: _DiffSide, new: _DiffSide) -> None:
        labelled = ((position, batch, self._note_labels(new, batch)) for position, batch in new.batches())
        size = sum(side.reading.format.text.file.size for side in (old, new))
        for old_left, new_left in unequal_records(old.batches, labelled, size, self._memory, self._store):
            self._checkpoint()
            self._store_waiting(old_left, new_left)

    # Step 2

    def _store_waiting(self, old_waiting: OldRecords, new_waiting: NewRecords) -> None:
        assert self._old
        for raws in _in_blocks(new_waiting, len):
            positions, labels = zip(*map(new_waiting.__getitem__, raws), strict=True)
            self._store_records(self._new, positions, labels, RecordBatch(raws))
        for raws in _in_blocks(old_waiting, len):
            batch = RecordBatch(raws)
            try:
                old_labels = self._note_labels(self._old, batch)
            except UnreadableSide:  # this batch does not know its lines, so meet the error again in the file
                for _, whole in self._old.batches():
                    self._labels_of(self._old, whole)
                raise
            self._store_records(self._old, map(old_waiting.__getitem__, raws), old_labels, batch)
        old_waiting.clear()
        new_waiting.clear()

    def _labels_of(self, side: _DiffSide, batch: RecordBatch) -> list[Any]:
        """None for an empty key."""
        with side.naming_errors():
            if self._settings.key:
                return side.reading.keys(batch)
            if self._telling_field is None:
                self._telling_field = most_telling_field(self._compared(side.reading.format.parse(batch)[:200]))
            values = side.reading.values(batch, self._telling_field)
        return [
            value if type(value) is str or (isinstance(value, int | float) and value == value) else 0
            for value in values
        ]

    def _note_labels(self, side: _DiffSide, batch: RecordBatch) -> list[Any]:
        filled = labels = self._labels_of(side, batch)
        if not all(labels) and None in labels:  # the first test is much faster
            filled = [label for label in labels if label is not None]
            side.empty_keys += len(labels) - len(filled)
            if batch.source or batch.known_offsets:
                side.note_left_out(batch.offsets()[labels.index(None)])
        if side is self._new:
            self._labels.add(map(hash, filled))
        return labels

    def _compared(self, records: list[Record]) -> list[Record]:
        """The part of each record whose changes count."""
        ignored = self._settings.ignore_fields
        return [keys.without(record, ignored) for record in records] if ignored else records

    def _digests(self, side: _DiffSide, batch: RecordBatch) -> list[str]:
        texts = map(keys.canonical, self._compared(side.reading.format.parse(batch)))
        return [hashlib.blake2b(text.encode(), digest_size=16).hexdigest() for text in texts]

    def _identities(self, side: _DiffSide, labels: Iterable[Any], batch: RecordBatch) -> list[str]:
        return list(map(keys.canonical, labels)) if self._settings.key else self._digests(side, batch)

    def _store_records(self, side: _DiffSide, positions: Iterable[int], labels: Any, batch: RecordBatch) -> None:
        rows = zip(labels, positions, self._identities(side, labels, batch), batch.raws, strict=False)
        self._store.add(
            (side.number, position, hash(label), identity, marshal.dumps(label), raw)
            for label, position, identity, raw in rows
            if label is not None
        )

    # Step 3

    def _repeated_labels(self) -> set[int]:
        """The hashes of those that stand more than once in one of the files."""
        in_old, only_old = set(), []
        for one, old_count, new_count in self._store.hashes():
            if old_count > 1:
                in_old.add(one)
            if not new_count:  # if a new record has this label all the same, that one has cancelled another old one
                only_old.append(one)
                if len(only_old) > 10_000:
                    self._labels.add(only_old)
                    only_old.clear()
        self._labels.add(only_old)
        repeated, self._labels = self._labels.repeated(), HashCounter()
        # Without a key, only what is left can be wrong, and nothing is left out.
        if self._old and not self._settings.key:
            return self._store.having(repeated)
        return repeated | in_old

    def _read_repeats(self, hashes: set[int]) -> None:
        for side in self._sides:
            for first, batch in side.batches():
                labels = self._labels_of(side, batch)
                if hashes.isdisjoint(map(hash, labels)):
                    continue
                wanted = [index for index, label in enumerate(labels) if label is not None and hash(label) in hashes]
                labels, positions = [labels[index] for index in wanted], [first + index for index in wanted]
                some, offsets = (
                    RecordBatch([batch.raws[index] for index in wanted]),
                    map(batch.offsets().__getitem__, wanted),
                )
                if self._old:
                    self._store_records(side, positions, labels, some)
                digests = self._digests(side, some)
                identities = self._identities(side, labels, some) if self._settings.key else digests
                self._store.add_repeats(zip(itertools.repeat(side.number), identities, positions, offsets, digests))
            self._note_overruled(side)

    def _note_overruled(self, side: _DiffSide) -> None:
        self._superseded = bytearray(side.count)  # the new side comes last
        for _, rows in itertools.groupby(self._store.repeats(side.number), itemgetter(0)):
            later_digests: set[str] = set()  # two are enough, as a record then differs from one of them
            for _, position, offset, digest in rows:
                self._superseded[position] = bool(later_digests)
                if len(later_digests) < 2:
                    later_digests.add(digest)
                if len(later_digests) == 2:
                    side.overruled += 1
                    side.note_left_out(offset)

    # Whether the key will do

    def _require_key_columns(self, side: _DiffSide) -> None:
        format = side.reading.format
        for field in self._settings.key_fields if format.columns else ():
            if not (field.startswith("#") or field == keys.LIST_FIELD or keys.find_name(format.columns, field)):
                details = _listed(format.columns)
                raise UnreadableSide(side.number, UnreadableRecords(f"the table lacks the key {field!r}"), details)

    def _require_few_left_out(self, side: _DiffSide) -> None:
        count = side.empty_keys + side.overruled
        if count <= self._settings.share_that_may_be_left_out * side.count:
            return
        reading, key = side.reading, self._settings.key
        name = repr(list(key) if isinstance(key, tuple) else key)
        with side.naming_errors():
            first = next(reading.records())
            if side.empty_keys == side.count and not any(keys.path_to(first, one) for one in self._settings.key_fields):
                raise UnreadableSide(side.number, UnreadableRecords(f"the records lack the key {name}"), _listed(first))
            causes = {"it is empty": side.empty_keys, "it comes again with other values": side.overruled}
            reason = f"the key {name} would leave out {count:,} of {side.count:,} records, as "
            reason += " or ".join(filter(causes.get, causes))
            advice = f"`key = {as_toml(better)}` would do" if (better := guess_key([reading])) else "set another `key`"
            line = None if side.first_left_out is None else reading.format.text.line_at(side.first_left_out)
            raise UnreadableRecords(reason, line, advice)

    # Step 4

    def changes(self) -> Iterator[Change]:
        """The removed records first, and then the others in the new file's order."""
        return self._changes_from(self._old) if self._old else itertools.chain.from_iterable(self._all_as_added())

    def _changes_from(self, old_side: _DiffSide) -> Iterator[Change]:
        has_key, ignored = bool(self._settings.key), self._settings.ignored
        pairs = (pair for pair in self._store.pairs() if _may_differ(pair[1], pair[2], has_key, self._is_spelled_alike))
        for some in _in_blocks(pairs, lambda pair: len(pair[1] or b"") + len(pair[2] or b"")):
            self._checkpoint()
            olds = iter(old_side.reading.format.parse(RecordBatch([old for _, old, _ in some if old is not None])))
            news = iter(self._new.reading.format.parse(RecordBatch([new for _, _, new in some if new is not None])))
            for key, old_raw, new_raw in some:
                old, new = None if old_raw is None else next(olds), None if new_raw is None else next(news)
                if (
                    old is None
                    or new is None
                    or not keys.is_same(keys.without(old, ignored), keys.without(new, ignored))
                ):
                    kind: Any = "added" if old is None else "removed" if new is None else "changed"
                    yield {"change": kind, "key": marshal.loads(key) if has_key else None, "old": old, "new": new}

    def _all_as_added(self) -> Iterator[list[Change]]:
        reading, has_key = self._new.reading, bool(self._settings.key)
        for first, batch in self._new.batches():
            records = reading.parse(batch)
            pairs: Iterable[tuple[Any, Record]] = zip(
                reading.keys(batch) if has_key else itertools.repeat(None), records, strict=False
            )
            if any(superseded := self._superseded[first : first + len(records)]):
                pairs = (pair for pair, is_superseded in zip(pairs, superseded, strict=True) if not is_superseded)
            yield [
                {"change": "added", "key": key, "old": None, "new": record}
                for key, record in pairs
                if key is not None or not has_key
            ]


def _spelling(reading: Reading) -> object:
    return reading.format.name, reading.format.spelling


def _may_differ(old: bytes | None, new: bytes | None, has_key: bool, is_spelled_alike: bool) -> bool:
    return old is None or new is None or (has_key and not (is_spelled_alike and old == new))


def _in_blocks(items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    block, size = [], 0
    for item in items:
        block.append(item)
        if (size := size + size_of(item) + 50) > BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def _listed(fields: Iterable[str]) -> str:
    names = [repr(name[:60]) for name in itertools.islice(fields, MOST_LISTED_FIELDS + 1)]
    more = " and more" if len(names) > MOST_LISTED_FIELDS else ""
    return f"; its fields are {', '.join(names[:MOST_LISTED_FIELDS]) or 'none'}{more}"
