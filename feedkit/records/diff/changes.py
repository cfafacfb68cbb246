"""Works out the changes between two versions' records, in bounded memory. Runs on the thread that iterates.

1. Both versions are read side by side, and records with equal bytes cancel each other out. Usually few are left.
2. What is left is sorted by key, on disk if need be, and only that is parsed and compared.
3. The changes are sorted into the order in which they are yielded. So any error comes before the first of them.
"""

from __future__ import annotations

import hashlib
import itertools
import marshal
from array import array
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from operator import itemgetter

from feedkit.records.diff import spill
from feedkit.records.diff.keys import canonical, is_same, key_of
from feedkit.records.diff.packed import PackedBatch
from feedkit.records.diff.record_file import RecordFile
from feedkit.records.diff.spill import BlockFile, Sorter
from feedkit.records.shape import Record
from feedkit.records.text import Checkpoint
from feedkit.status import Change

OLD, NEW = 0, 1  # the sides
MOST_GIVEN_UP = 600_000  # keys whose hashes fit into about 40 MB
LONGEST_SORTED_KEY = 1000  # bytes; a longer one is sorted by its hash

# What identifies the record, its side, its position on that side, and its packed bytes.
Entry = tuple[bytes, int, int, bytes]
# A change as its side, its position there, and its marshalled old and new record. A removal's side is OLD.
Placed = tuple[int, int, bytes]


def changes(
    old: RecordFile | None, new: RecordFile | None, key: str | None, checkpoint: Checkpoint = lambda: None
) -> Generator[Change, None, None]:
    """The removed records first, and then the others in the new version's order. None stands for no records.

    Raises UnreadableFile, or OSError if the temporary folder is full.
    """
    with closing(Sorter[Placed](checkpoint)) as found:
        with closing(_Comparison(old, new, found, checkpoint)) as comparison:
            if key is None:
                comparison.without_key()
            else:
                comparison.by_key(key)
        for _, _, records in found.sorted():
            before, after = marshal.loads(records)
            yield {
                "change": "added" if before is None else "removed" if after is None else "changed",
                "key": None if key is None else key_of(before if after is None else after, key),
                "old": before,
                "new": after,
            }


class _Comparison:
    """Puts the changes into `found`."""

    def __init__(
        self, old: RecordFile | None, new: RecordFile | None, found: Sorter[Placed], checkpoint: Checkpoint
    ) -> None:
        self._files = {side: file for side, file in ((OLD, old), (NEW, new)) if file}
        self._can_cancel = bool(old and new and old.packs_like(new))
        self._found = found
        self._checkpoint = checkpoint
        self._left = Sorter[Entry](checkpoint)
        self._positions = itertools.count()

    def close(self) -> None:
        self._left.close()

    def by_key(self, key: str) -> None:
        if not (self._can_cancel and self._cancel_by_key(key)):
            self._left.close()
            self._left = Sorter[Entry](self._checkpoint)
            for side, batch in self._one_by_one(key):
                self._leave_all(side, zip(batch.keys, batch.records, strict=True))
        for entries in self._groups():
            last = {side: (position, packed) for _, side, position, packed in entries}
            if self._can_cancel and len(last) == 2 and last[OLD][1] == last[NEW][1]:
                continue
            records = {side: self._files[side].unpack(packed) for side, (_, packed) in last.items()}
            if not is_same(records.get(OLD), records.get(NEW)):
                side = max(last)
                self._report(side, last[side][0], records.get(OLD), records.get(NEW))

    def _cancel_by_key(self, key: str) -> bool:
        """Leave only the records that have no equal. False if that did not work, so that all must be sorted."""
        waiting: tuple[dict[bytes, bytes], ...] = {}, {}  # for each side, the last record of each key
        given_up: set[int] = set()  # the hashes of the keys that were left early, for lack of memory
        cancelled_count, memory = 0, _MemoryWatch()
        with closing(BlockFile()) as cancelled_hashes:
            for side, batch in self._side_by_side(key):
                cancelled = _cancel(batch, waiting[side], waiting[1 - side])
                cancelled_hashes.append([array("q", map(hash, cancelled)).tobytes()])
                cancelled_count += len(cancelled)
                count = len(waiting[OLD]) + len(waiting[NEW])
                if memory.is_full(batch, itertools.chain(*waiting, *map(dict.values, waiting)), count):
                    if len(given_up) + count > min(cancelled_count, MOST_GIVEN_UP):
                        return False
                    given_up.update(map(hash, itertools.chain(*waiting)))
                    self._leave_waiting(waiting)
            # A key that was cancelled and is also left is repeated. Its last record on one side may then be gone.
            doubtful = given_up.union(map(hash, waiting[OLD].keys() ^ waiting[NEW].keys()))
            blocks = cancelled_hashes.blocks(0, cancelled_hashes.end)
            if doubtful and not all(doubtful.isdisjoint(array("q", hashes)) for [hashes] in blocks):
                return False
        self._leave_waiting(waiting)
        return True

    def _leave_waiting(self, waiting: tuple[dict[bytes, bytes], ...]) -> None:
        for side, records in enumerate(waiting):
            self._leave_all(side, records.items())
            records.clear()

    def without_key(self) -> None:
        """A record that stands there twice counts twice."""
        left = _left_without_key(self._side_by_side(None)) if self._can_cancel else self._one_by_one(None)
        for side, batch in left:
            digests = map(_digest, map(self._files[side].unpack, batch.records))
            self._leave_all(side, zip(digests, batch.records, strict=True))
        for entries in self._groups():
            unmatched_old, first_old = 0, None
            for entry in entries:  # the old ones come first
                _, side, position, packed = entry
                if side == OLD:
                    unmatched_old, first_old = unmatched_old + 1, first_old or entry
                elif unmatched_old:
                    unmatched_old -= 1
                else:
                    self._report(NEW, position, None, self._files[NEW].unpack(packed))
            if first_old:
                _, _, position, packed = first_old
                for _ in range(unmatched_old):
                    self._report(OLD, position, self._files[OLD].unpack(packed), None)

    def _one_by_one(self, key: str | None) -> Iterator[tuple[int, PackedBatch]]:
        return ((side, batch) for side, file in self._files.items() for batch in file.batches(key))

    def _side_by_side(self, key: str | None) -> Iterator[tuple[int, PackedBatch]]:
        """The batches of both versions, each time from the one that has given fewer records."""
        unfinished = {side: file.batches(key) for side, file in self._files.items()}
        counts = [0, 0]
        while unfinished:
            side = min(unfinished, key=counts.__getitem__)
            if (batch := next(unfinished[side], None)) is None:
                del unfinished[side]
            else:
                counts[side] += len(batch.records)
                yield side, batch

    def _leave_all(self, side: int, records: Iterable[tuple[bytes, bytes]]) -> None:
        """Keep packed records for the sort, each with what identifies it."""
        for identity, packed in records:
            if len(identity) > LONGEST_SORTED_KEY:
                identity = hashlib.blake2b(identity).digest()
            self._left.add((identity, side, next(self._positions), packed), len(identity) + len(packed))

    def _groups(self) -> Iterator[Iterable[Entry]]:
        for number, (_, entries) in enumerate(itertools.groupby(self._left.sorted(), itemgetter(0))):
            if number % 1000 == 0:
                self._checkpoint()
            yield entries

    def _report(self, side: int, position: int, before: Record | None, after: Record | None) -> None:
        records = marshal.dumps((before, after), 2)
        self._found.add((side, position, records), len(records))


def _cancel(batch: PackedBatch, own: dict[bytes, bytes], other: dict[bytes, bytes]) -> list[bytes]:
    """Each record cancels its equal on the other side, or waits on its own. Returns the keys that were cancelled."""
    cancelled = []
    for key, packed in zip(batch.keys, batch.records, strict=True):
        if other.get(key) == packed:
            del other[key]
            cancelled.append(key)
            own.pop(key, None)
        else:
            own[key] = packed
    return cancelled


def _digest(record: Record) -> bytes:
    return hashlib.blake2b(canonical(record), digest_size=16).digest()


def _left_without_key(batches: Iterable[tuple[int, PackedBatch]]) -> Iterator[tuple[int, PackedBatch]]:
    """The records that were not cancelled. If too many are waiting for their equal, they are given up early."""
    left: tuple[Counter[bytes], ...] = Counter(), Counter()
    memory = _MemoryWatch()

    def give_up() -> Iterator[tuple[int, PackedBatch]]:
        for side, counts in enumerate(left):
            records = counts.elements()
            while some := list(itertools.islice(records, 1000)):
                yield side, PackedBatch([], some)
            counts.clear()

    for side, batch in batches:
        own, other = left[side], left[1 - side]
        for packed in batch.records:
            if (count := other.pop(packed, 0)) > 1:
                other[packed] = count - 1
            elif not count:
                own[packed] = own.get(packed, 0) + 1
        if memory.is_full(batch, itertools.chain(own, other), len(own) + len(other)):
            yield from give_up()
    yield from give_up()


class _MemoryWatch:
    """Tells when the uncancelled records take too much memory. Measuring them is slow, so it is done rarely."""

    def __init__(self) -> None:
        self._at_most = 0  # the last measured bytes, and all that were read since

    def is_full(self, batch: PackedBatch, kept: Iterable[bytes], kept_count: int) -> bool:
        self._at_most += sum(map(len, batch.records)) + len(batch.records) * spill.ITEM_OVERHEAD
        if self._at_most < 1.5 * spill.MEMORY:
            return False
        size = sum(map(len, kept)) + kept_count * spill.ITEM_OVERHEAD
        self._at_most = 0 if size > spill.MEMORY else size  # the caller empties what is full
        return size > spill.MEMORY
