"""Finds the records of a delta feed, whose place can change between versions. Runs on the calling thread.

Names decide here. By structure alone, a delta with only deletions is like a catalogue that has lost its products.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from feedkit.records.outline import ITEM, Outline, RecordPath, local_name
from feedkit.records.shape import Shape, field_key

_DELETION = re.compile(r"(?:delet|remov)e[ds]?|deletions?|removals?")
_CHANGE = re.compile(
    rf"add(?:ed|itions)?|(?:creat|updat|chang)e[ds]?|(?:insert|upsert)(?:ed|s)?|modified|{_DELETION.pattern}"
)
_OPERATION_FIELDS = {"op", "operation", "action", "event", "change", "type"}


def path_of_same_kind(outline: Outline, last: Shape) -> RecordPath:
    """Where the records are that the last version had at its path, which is the answer unless they have moved."""
    path = last.path
    if not path:
        return path
    if outline.values_at(path):
        has_become_a_list = last.fields and not outline.fields_at(path) and outline.values_at((*path, ITEM))
        return (*path, ITEM) if has_become_a_list else path
    # Some writers put a single item in place of its list.
    if path[-1] == ITEM and len(outline.fields_at(path[:-1]).keys() & set(last.fields)) * 2 > len(last.fields):
        return path[:-1]
    new_lists = (other for other in outline.lists() if other not in last.lists)
    return next((other for other in new_lists if _without_dates(other) == _without_dates(path)), path)


def _without_dates(path: RecordPath) -> list[str]:
    return [re.sub(r"\d{4}[\d:T./_-]*", "0", step) for step in path]


def names_a_change(name: str) -> bool:
    return _CHANGE.fullmatch(field_key(name)) is not None


def path_of_other_changes(outline: Outline, last: Shape) -> RecordPath | None:
    """If the last version's records had a name such as "updated": those beside them with a name such as "deleted"."""
    for depth, step in enumerate(last.path):
        if not names_a_change(step):
            continue
        parent_path = last.path[:depth]
        for parent in outline.nodes_at(parent_path):
            for name, node in parent.children.items():
                holds_records = node.values and (node.children or node.repeats)  # "updated" may also be a date
                if holds_records and local_name(name) != step and names_a_change(name):
                    path = (*parent_path, local_name(name))
                    return next((inner for inner in outline.lists() if inner[: len(path)] == path), path)
    return None


def is_deletion(record: Mapping[str, object]) -> bool:
    """Whether the record says so, as {"op": "delete"} and {"deleted": true} do."""
    for name, value in record.items():
        key, word = field_key(name), field_key(str(value))
        if (key in _OPERATION_FIELDS and _DELETION.fullmatch(word)) or (_DELETION.fullmatch(key) and word == "true"):
            return True
    return False
