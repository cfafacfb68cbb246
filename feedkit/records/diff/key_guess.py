"""Guesses which field is the key, for output that people read. Runs on the calling thread."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import closing, suppress

from feedkit.records.diff.keys import key_bytes, key_of
from feedkit.records.diff.record_file import RecordFile, UnreadableFile
from feedkit.records.diff.spill import Sorter
from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import field_key
from feedkit.records.text import Checkpoint

SAMPLE = 1000  # records from which the candidates are chosen
MOST_FIELDS = 200  # of the first record that are considered
MOST_TRIES = 3  # each takes a pass over all records

# Names that suggest a key, the best first, as `field_key` spells them.
_KEY_NAMES = [
    re.compile(r"id|sku|key|guid|uuid|(?:item|product|offer|unique)id|supplier[ap]id"),
    re.compile(r".*(?:id|sku|key|code|ean|gtin|isbn|mpn|symbol|number|nummer|nr)"),
    re.compile(r"handle|slug|url|link"),
]


def guess_key(files: Sequence[RecordFile], checkpoint: Checkpoint) -> str | None:
    """A field that all records have, with a value that is unique in each file. None for a plain list."""
    samples = [fields for file in files if (fields := _unique_in_sample(file)) is not None]
    if not samples or any(file.format == "list" for file in files):
        return None
    candidates = [name for name in samples[-1] if all(name in fields for fields in samples)]
    for name in sorted(candidates, key=_rank)[:MOST_TRIES]:
        if all(_is_unique(file, name, checkpoint) for file in files):
            return name
    return None


def _rank(name: str) -> int:
    return next((rank for rank, names in enumerate(_KEY_NAMES) if names.fullmatch(field_key(name))), len(_KEY_NAMES))


def _unique_in_sample(file: RecordFile) -> list[str] | None:
    """None if the file has no records."""
    seen: dict[str, set[int]] | None = None  # for each candidate, the hashes of its values
    for count, record in enumerate(itertools.islice(file.records(), SAMPLE), 1):
        if seen is None:
            seen = {name: set() for name in itertools.islice(record, MOST_FIELDS)}
        for name, hashes in list(seen.items()):
            with suppress(UnreadableRecords):
                hashes.add(hash(key_bytes(key_of(record, name))))
            if len(hashes) < count:
                del seen[name]
    return None if seen is None else list(seen)


def _is_unique(file: RecordFile, name: str, checkpoint: Checkpoint) -> bool:
    with closing(Sorter[tuple[bytes]](checkpoint)) as keys:
        try:
            for batch in file.batches(name):
                for key in batch.keys:
                    keys.add((key,), len(key))
        except UnreadableFile:  # some record lacks it
            return False
        return all(one != other for one, other in itertools.pairwise(keys.sorted()))
