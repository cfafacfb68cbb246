"""The only code that guesses a key. A diff for a program never uses a guess; people and the checks do."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

from feedkit.records import keys
from feedkit.records.formats.base import Record
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading
from feedkit.records.settings import KeySetting
from feedkit.records.spill import HashCounter

SAMPLE_BYTES = 1_000_000  # of each list's first records, from which the candidates are chosen
MOST_FIELDS = 200  # that are considered
MOST_KEY_FIELDS = 4
MOST_TRIES = 3  # each takes a pass over all records
NEARLY_ALL = 0.98  # a field with an id's name may miss the other records, such as a row of notes

# Names that suggest a key, the best first, as `bare_name` spells them.
_ID_NAMES = [
    re.compile(r"id|sku|key|guid|uuid|(?:item|product|offer|unique)id|supplier[ap]id"),
    re.compile(r".*(?:id|sku)|(?:art(?:ikel|icle)|item|product)(?:number|nummer|no|nr|code).*"),
    re.compile(r".*(?:key|code|ean|gtin|isbn|mpn|symbol|number|nummer|nr)"),
    re.compile(r"handle|slug|url|link"),
]
_CLEAR_RANKS = 3  # an address changes with the shop's layout, so the checks don't take it for the id
# Fields that may tell all records apart, but change while the product stays the same.
_CHANGING = re.compile(r"price|preis|cost|amount|qty|quantity|stock|date|time|updated|descr|body|text|src|image(?!pos)")

Columns = Mapping[str, Sequence[Any]]  # each field with its values in some records


def as_toml(key: KeySetting | None) -> str:
    return json.dumps(key, ensure_ascii=False)


def _rank(field: str) -> int:
    name = keys.bare_name(field.rpartition(".")[2])
    return next((rank for rank, names in enumerate(_ID_NAMES) if names.fullmatch(name)), len(_ID_NAMES))


def is_named_as_id(field: str) -> bool:
    return _rank(field) < _CLEAR_RANKS


def clear_id(different: Mapping[str, int], record_count: int) -> str | None:
    """The field that clearly is the id, given how many different values each field has."""
    fields = [field for field, count in different.items() if count >= 0.9 * record_count and is_named_as_id(field)]
    return min(fields, key=lambda field: (field.count("."), _rank(field)), default=None)


def most_telling_field(records: Sequence[Record]) -> str:
    """The one with the most different values, and of those the shortest."""
    columns = {name: [str(record.get(name)) for record in records] for name in _first_fields(records, nested=False)}
    return max(columns, key=lambda name: (len(set(columns[name])), -len(columns[name][0])), default="")


def guess_key(readings: Sequence[Reading]) -> KeySetting | None:
    """A field, or several, that tell nearly all records of each file apart. None for a plain list."""
    return guess_key_and_misses(readings)[0]


def guess_key_and_misses(readings: Sequence[Reading]) -> tuple[KeySetting | None, int]:
    """Also how many different records that key does not tell apart."""
    with suppress(UnreadableRecords):
        columns = next(filter(None, map(_sample, reversed(readings))), None)
        if columns and all(reading.format.name != "list" for reading in readings):
            candidates = dict.fromkeys(_candidates(columns, readings[-1].settings.key_fields))
            for key in itertools.islice(candidates, MOST_TRIES):
                total = 0
                for reading in readings:
                    if (misses := _misses(reading, key)) is None:
                        break
                    total += misses
                else:
                    return key, total
    return None, 0


def _first_fields(records: Sequence[Record], nested: bool) -> list[str]:
    """Those that have a text or a number in some of the first records."""
    fields: dict[str, None] = {}
    for record in records[:20]:
        for name, value in itertools.islice(record.items(), MOST_FIELDS):
            if nested and isinstance(value, dict) and "#text" not in value:
                fields |= {f"{name}.{inner}": None for inner in _first_fields([value], nested=False)}
            elif not isinstance(value, list):
                fields[name] = None
    return list(fields)[:MOST_FIELDS]


def _sample(reading: Reading) -> Columns:
    """Records that are equal count once. A value that can't be a key is None."""
    records: dict[tuple[str, bytes], Record] = {}
    sizes: dict[str, int] = {}
    for batch in reading.batches():
        if sizes.get(batch.list_name, 0) < SAMPLE_BYTES and sum(sizes.values()) < 4 * SAMPLE_BYTES:
            sizes[batch.list_name] = sizes.get(batch.list_name, 0) + sum(map(len, batch.raws))
            records.update(
                zip(((batch.list_name, raw) for raw in batch.raws), reading.format.parse(batch), strict=True)
            )
        elif len(reading.format.lists) < 2:
            break
    columns: dict[str, list[Any]] = {keys.LIST_FIELD: [name for name, _ in records]} if len(sizes) > 1 else {}
    for field in _first_fields(list(records.values()), nested=True):
        values = [keys.value_of(record, field) for record in records.values()]
        if not any(isinstance(value, bool | list | dict) for value in values):
            columns[field] = [None if keys.is_empty(value) else value for value in values]
    return columns


def _candidates(columns: Columns, given: Sequence[str]) -> Iterator[KeySetting]:
    """The likeliest first: an id, then an id with further fields, then any field, and last one that changes often."""
    count = len(next(iter(columns.values())))
    different = {field: len(set(values) - {None}) for field, values in columns.items()}
    by_name = sorted(columns, key=lambda field: (_rank(field), field.count(".")))
    lasting = [field for field in by_name if not _CHANGING.search(keys.bare_name(field))]
    ids = [field for field in lasting if _rank(field) < len(_ID_NAMES)]
    yield from (field for field in ids if different[field] == count)
    yield from (field for field in ids if different[field] >= _nearly_all(count))
    # Shopify's `Handle` is filled in each row, and repeats for a product's variants and pictures.
    starts = [*filter(None, (keys.find_name(columns, field) for field in given)), *ids]
    filled = [field for field in starts if different[field] > 1 and None not in columns[field]]
    for start in filled[:1] if not (keys.LIST_FIELD in columns and filled) else ():
        yield from _completed([start], lasting, columns)
    if keys.LIST_FIELD in columns:
        yield from _completed([keys.LIST_FIELD, *filled[:1]], lasting, columns)
    yield from (field for field in lasting if different[field] == count)
    yield from _completed([], lasting, columns)
    for start in filled[:1]:
        yield from _completed([start], by_name, columns)


def _nearly_all(count: int) -> float:
    """From eleven records on, one may be missing."""
    return min(count * NEARLY_ALL, max(count - 1, 10))


def _completed(parts: list[str], fields: Sequence[str], columns: Columns) -> Iterator[KeySetting]:
    """These parts, with the fields added that tell the most further records apart. Nothing if no few fields do."""
    count = len(next(iter(columns.values())))

    def different(some: Sequence[str]) -> int:
        return len(set(zip(*(columns[field] for field in some), strict=True)))

    while (
        different(parts) < count
        and len(parts) < MOST_KEY_FIELDS
        and (others := [one for one in fields if one not in parts])
    ):
        parts = [*parts, max(others, key=lambda field: different([*parts, field]))]
    if len(parts) > 1 and different(parts) == count:
        yield tuple(sorted(parts, key=list(columns).index))


def _misses(reading: Reading, key: KeySetting) -> int | None:
    """How many different records the key does not tell apart, or None if it won't do."""
    with_key = reading.with_settings(attrs.evolve(reading.settings, key=key))
    records, different_keys = HashCounter(), HashCounter()
    try:
        for batch in reading.batches():
            records.add(hash((batch.list_name, raw)) for raw in batch.raws)
            different_keys.add([hash(one) for one in with_key.keys(batch) if one is not None])
    except UnreadableRecords:
        return None
    count = records.count_different()
    is_id = isinstance(key, tuple) or _rank(key) < len(_ID_NAMES)
    told_apart = different_keys.count_different()
    return max(0, count - told_apart) if told_apart >= (_nearly_all(count) if is_id else count) else None
