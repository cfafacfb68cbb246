"""Finds records that are divided among several lists of an XML or JSON document. Runs on the calling thread.

The lists may stand side by side, as `men` and `women` do, or inside the items of a list of groups, such as categories.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from feedkit.records.deltas import mentions_deletion
from feedkit.records.list_names import CONTAINERS, is_side_list, names_in, stands_for_all_records
from feedkit.records.outline import ANY_KEY, ITEM, Outline, OutlineNode, RecordPath, has_usual_name, is_step, local_name
from feedkit.records.survey import missing_fields

Place = tuple[RecordPath, OutlineNode]


def list_inside(outline: Outline, groups: RecordPath) -> RecordPath | None:
    """The largest list such as `products` in the items at this path, if such lists have most of their values."""

    def holds_records(path: RecordPath, node: OutlineNode) -> bool:
        is_container = path[-1].lower() in CONTAINERS
        is_list = path[-1] == ITEM or (outline.kind == "XML" and not is_container)
        return is_list and has_usual_name(path[len(groups) :]) and bool(node.usual_fields())

    places = (place for group in outline.nodes_at(groups) for place in _below(groups, group, holds_records))
    values = {path: node.values for path, node in places if holds_records(path, node)}
    return max(values, key=values.__getitem__) if sum(values.values()) * 2 > outline.values_at(groups) else None


def may_have_further_parts(main: RecordPath) -> bool:
    return not all(map(stands_for_all_records, names_in(main)))


def further_parts(outline: Outline, main: RecordPath, key: str | None) -> list[RecordPath]:
    """The other places that have the same kind of record as the main list, and the key."""
    if not may_have_further_parts(main):
        return []
    fields, lists = outline.usual_fields_at(main), set(outline.lists())

    def is_part(path: RecordPath, other_fields: list[str]) -> bool:
        lacks_key = key is not None and path[-1] != ANY_KEY and bool(missing_fields([key], other_fields))
        if lacks_key or not other_fields or is_side_list(path) or not _differ_in_names_of_parts(main, path):
            return False
        shared = len(set(fields).intersection(other_fields))
        shares_most = shared * 2 > max(len(fields), len(other_fields))
        if names_in(path)[-1:] == names_in(main)[-1:]:
            return shares_most or shared >= 2
        if path in lists:  # without a key, a selection with more details would repeat its records
            return shares_most or (key is not None and shared >= 3)
        # In XML, a list with one item can't be told from a single element.
        return outline.kind == "XML" and shares_most and shared == len(fields)

    parts = [path for path in outline.lists() if path[-1] == ANY_KEY and is_part(path, outline.usual_fields_at(path))]
    for path, node in places_beside(outline, main):
        is_in_the_last_part = bool(parts) and _leads_through(parts[-1], path)
        if not is_in_the_last_part and is_part(path, node.usual_fields()):
            parts.append(path)
    return parts


def places_beside(outline: Outline, main: RecordPath) -> Iterator[Place]:
    """Each node that is neither in the main list nor on the way to it, apart from those in lists of other things."""
    other_lists = {path for path in outline.lists() if not (is_side_list(path) or _leads_through(path, main))}

    def is_closed(path: RecordPath, _: OutlineNode) -> bool:
        return _leads_through(main, path) or path in other_lists or (*path, ANY_KEY) in other_lists

    for path, node in _below((), outline.root, is_closed):
        if not (_leads_through(main, path) or _leads_through(path, main)):
            yield path, node


def _below(
    path: RecordPath, node: OutlineNode, is_closed: Callable[[RecordPath, OutlineNode], bool]
) -> Iterator[Place]:
    """The nodes below this one that have children, each before its own. Those in a closed node are left out."""
    for name, child in node.children.items():
        if child.children:
            child_path = (*path, local_name(name))
            yield child_path, child
            if not is_closed(child_path, child):
                yield from _below(child_path, child, is_closed)


def _leads_through(start: RecordPath, path: RecordPath) -> bool:
    """Whether the path begins with `start`."""
    return len(start) <= len(path) and all(map(is_step, start, path))


def _differ_in_names_of_parts(main: RecordPath, other: RecordPath) -> bool:
    """`men` may name a part of the records. `products` stands for all of them, and `deleted` for none."""
    different = set(names_in(main)) ^ set(names_in(other))
    return main != other and not any(stands_for_all_records(name) or mentions_deletion(name) for name in different)
