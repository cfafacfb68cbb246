"""Finds a field by its name, and says when two keys or two records are the same."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

ID_FIELD = "@key"  # of a JSON record that stands under its id
LIST_FIELD = "@list"  # as a part of a key: the list that the record stands in


def find_name(names: Collection[str], wanted: str) -> str | None:
    """Exactly that name, else the only one that differs in case or surrounding spaces. An attribute's @ is optional."""
    for spelling in wanted, f"@{wanted}":
        if spelling in names:
            return spelling
    for spelling in _folded(wanted), f"@{_folded(wanted)}":
        if similar := [name for name in names if _folded(name) == spelling]:
            return similar[0] if len(similar) == 1 else None
    return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def path_to(record: object, wanted: str) -> tuple[str, ...] | None:
    """The names that lead to a field. `properties.id` is in a nested record, unless a field has that very name."""
    if not isinstance(record, dict):
        return None
    if name := find_name(record, wanted):
        return (name,)
    for dot in (position for position, character in enumerate(wanted) if character == "."):
        if (outer := find_name(record, wanted[:dot])) and (inner := path_to(record[outer], wanted[dot + 1 :])):
            return (outer, *inner)
    return None


def value_of(record: Any, wanted: str) -> Any:
    """None if the record lacks the field. An XML element that has attributes counts by its text."""
    if not (path := (wanted,) if wanted in record else path_to(record, wanted)):
        return None
    for name in path:
        record = record[name]
    if isinstance(record, dict) and ("#text" in record or all(name.startswith("@") for name in record)):
        return record.get("#text", "")
    return record


def without(record: Any, fields: Iterable[str]) -> Any:
    """A copy that lacks these fields. A name such as `variants.updated` reaches into each item of a list."""
    for wanted in fields:
        if isinstance(record, list):
            record = [without(item, [wanted]) for item in record]
        elif not isinstance(record, dict):
            break
        elif name := find_name(record, wanted):
            record = {other: value for other, value in record.items() if other != name}
        else:
            for dot in (position for position, character in enumerate(wanted) if character == "."):
                if outer := find_name(record, wanted[:dot]):
                    record = record | {outer: without(record[outer], [wanted[dot + 1 :]])}
    return record


def is_empty(key: Any) -> bool:
    """A key of several fields is empty only if all of its parts are."""
    if isinstance(key, tuple):
        return all(map(is_empty, key))
    return key is None or (isinstance(key, str) and not key.strip())


def canonical(value: Any) -> str:
    """Equal for equal keys and records. The order of fields does not count, and 1.0 is 1, but true and "1" are not."""
    if type(value) is str:
        return repr(value)
    return _to_json(_with_whole_numbers(value))


_to_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: inner if type(inner) is str else _with_whole_numbers(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_same(one: Any, other: Any) -> bool:
    """Python's `==` is only a first sign: to it, True is 1, and NaN is not NaN."""
    if one != other and not _has_nan(one):
        return False
    return canonical(one) == canonical(other)


def _has_nan(value: Any) -> bool:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return any([_has_nan(one) for one in inner if type(one) is not str])  # noqa: C419
    return bool(value != value)


def changed_fields(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Those that differ, or that only one of the two has."""
    return [name for name in new | old if name not in old or name not in new or not is_same(old[name], new[name])]


def bare_name(name: str) -> str:
    """What stays of a field's name when it is saved with another case, spacing or XML prefix."""
    if name.isascii() and name.isalnum():  # as most are
        return name[:200].lower()
    plain = unicodedata.normalize("NFC", name[:200].rpartition(":")[2] or name[:200]).casefold()
    return "".join(filter(str.isalnum, plain))
