"""The first step of a diff: two files are read side by side, and equal raw records cancel each other out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedkit.records.formats.base import KnownRecords, RecordBatch
from feedkit.records.spill import NEW, OLD, RecordStore

BYTES_PER_ENTRY = 200  # that Python needs for a waiting record, apart from its text

OldRecords = dict[bytes, int]  # each raw record with its position in the file
NewRecords = dict[bytes, tuple[int, Any]]  # each with its position and its label


def unequal_records(
    read_old: Callable[[KnownRecords], Iterator[tuple[int, RecordBatch]]],
    new_batches: Iterator[tuple[int, RecordBatch, list[Any]]],
    size: int,
    memory: int,
    store: RecordStore,
) -> Iterator[tuple[OldRecords, NewRecords]]:
    """The records that have no equal in the other file, in one or more parts.

    Each batch comes with its first record's position, and a new one with its records' labels. A record whose label is
    None is dropped, and cancels nothing. `size` is that of both files. Once the records that wait for their equal take
    `memory` bytes, they are set aside in `store`.
    """
    old: OldRecords = {}
    new = KnownRecords()
    old_batches, part_count = read_old(new), 1 + 2 * size // memory
    unfinished, counts = {OLD, NEW}, {OLD: 0, NEW: 0}
    shift = 0  # by how many records the last equal pair stood later in the new file than in the old one
    lead = 0  # the new file is read this many records ahead, so that the old one's are known when it is split
    most_bytes, has_set_aside = 0, False
    while unfinished:
        is_new_behind = counts[NEW] - counts[OLD] - shift <= lead
        side = NEW if NEW in unfinished and (is_new_behind or OLD not in unfinished) else OLD
        if side == NEW and (labelled := next(new_batches, None)):
            first, batch, labels = labelled
            lead = 2 * len(batch.raws)  # a table is split one batch ahead, to find its last row
            found = _cancel_new(first, batch, labels, old, new)
        elif side == OLD and (numbered := next(old_batches, None)):
            first, batch = numbered
            found = _cancel_old(first, batch, old, new)
        else:
            unfinished.remove(side)
            continue
        counts[side], shift = first + len(batch.raws), shift if found is None else found
        most_bytes += (len(batch.source) or _bytes_of(batch.raws)) + BYTES_PER_ENTRY * len(batch.raws)
        # Measuring takes time, so it is done only when the records that were read since then could be too many.
        if most_bytes > memory:
            most_bytes = sum(_bytes_of(waiting) + BYTES_PER_ENTRY * len(waiting) for waiting in (old, new))
            if most_bytes > memory * 3 // 4:
                store.set_aside(old, new, part_count)
                most_bytes, has_set_aside = 0, True
    if not has_set_aside:
        yield old, new
        return
    store.set_aside(old, new, part_count)
    for part in range(part_count):
        old_part, new_part = store.take_part(part)
        for raw in old_part.keys() & new_part.keys():
            del old_part[raw], new_part[raw]
        yield old_part, new_part


def _cancel_new(first: int, batch: RecordBatch, labels: list[Any], old: OldRecords, new: KnownRecords) -> int | None:
    """Returns how much later the last pair stands in the new file, if there is one."""
    new.latest.append((first, batch.raws))
    entries = zip(batch.raws, enumerate(labels, first), strict=True)
    if (all(labels) or None not in labels) and old.keys().isdisjoint(batch.raws):  # the first test is much faster
        new.update(entries)
        return None
    shift = None
    for raw, (position, label) in entries:
        if label is None:  # its equal stays, so that the old file's empty keys are counted too
            continue
        if (old_position := old.pop(raw, None)) is None:
            new[raw] = position, label
        else:
            shift = position - old_position
    return shift


def _cancel_old(first: int, batch: RecordBatch, old: OldRecords, new: NewRecords) -> int | None:
    """As `_cancel_new`."""
    partners = list(map(new.pop, batch.raws, itertools.repeat(None)))
    for index in [index for index, partner in enumerate(partners) if partner is None]:
        old[batch.raws[index]] = first + index
    backwards = range(len(partners) - 1, -1, -1)
    return next((partner[0] - first - index for index in backwards if (partner := partners[index])), None)


def _bytes_of(raws: Iterable[bytes]) -> int:
    return sum(map(len, raws))
