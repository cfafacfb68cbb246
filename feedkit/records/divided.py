"""Finds records that are divided among several lists of an XML or JSON document. Runs on the calling thread.

The lists may stand side by side, as `men` and `women` do, or inside the items of a list of groups, such as categories.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from feedkit.records.list_names import is_general_name, is_set_apart, is_side_list, item_name, names_in
from feedkit.records.outline import ANY_KEY, ITEM, Outline, OutlineNode, RecordPath, is_step, local_name
from feedkit.records.shape import field_key
from feedkit.records.survey import missing_fields

Place = tuple[RecordPath, OutlineNode]

_NAMES_INSIDE_GROUPS = {"article", "item", "offer", "product"}
# As `field_key` spells them.
_FIELDS_OF_ANYTHING = {"id", "name", "title", "slug", "url", "link", "createdat", "updatedat"}


def list_inside(outline: Outline, groups: RecordPath) -> RecordPath | None:
    """The largest list such as `products` inside the items at this path."""

    def holds_records(path: RecordPath, node: OutlineNode) -> bool:
        name = item_name(path[len(groups) :]).lower()
        if outline.kind == "JSON":  # there the name is that of the array
            name = name.removesuffix("s") if path[-1] == ITEM else ""
        return name in _NAMES_INSIDE_GROUPS and bool(node.usual_fields())

    places = (place for group in outline.nodes_at(groups) for place in _below(groups, group, stop_at=holds_records))
    values = {path: node.values for path, node in places if holds_records(path, node)}
    return max(values, key=values.__getitem__, default=None)


def may_have_further_parts(main: RecordPath) -> bool:
    """A list such as `products` is taken for all the records, but `men` may be only a part of them."""
    return not all(map(is_general_name, names_in(main)))


def further_parts(outline: Outline, main: RecordPath, key: str | None) -> list[RecordPath]:
    """The other places that have the same kind of record as the main list, and the key."""
    if not may_have_further_parts(main):
        return []
    main_fields, lists = set(outline.usual_fields_at(main)), dict.fromkeys(outline.lists())

    def is_part(path: RecordPath, fields: list[str]) -> bool:
        has_same_name = item_name(path) == item_name(main)
        lacks_key = key is not None and path[-1] != ANY_KEY and bool(missing_fields([key], fields))
        if path == main or lacks_key or (is_side_list(path) and not has_same_name):
            return False
        different_names = set(names_in(main)) ^ set(names_in(path))
        if not fields or any(is_general_name(name) or is_set_apart(name) for name in different_names):
            return False
        shared = main_fields.intersection(fields)
        share = len(shared) / max(len(main_fields), len(fields))
        is_list = has_same_name or path in lists
        if _FIELDS_OF_ANYTHING.issuperset(map(field_key, shared)):  # brands and users have these too
            return is_list and share == 1
        if not is_list:  # in XML, a list with one item can't be told from a single element
            return outline.kind == "XML" and share >= 0.75
        # One list may only have more details. Without a key that may be a selection, which would repeat its records.
        one_has_more_details = key is not None and 3 <= len(shared) == min(len(main_fields), len(fields))
        return share > 0.5 or one_has_more_details

    parts = [path for path in lists if path[-1] == ANY_KEY and is_part(path, outline.usual_fields_at(path))]
    for path, node in places_beside(outline, main):
        is_in_the_last_part = bool(parts) and _begins_with(path, parts[-1])
        if not is_in_the_last_part and is_part(path, node.usual_fields()):
            parts.append(path)
    return parts


def places_beside(outline: Outline, main: RecordPath) -> Iterator[Place]:
    """Each node that is neither in the main list nor on the way to it, apart from those in lists of other things."""
    other_lists = {path for path in outline.lists() if not (is_side_list(path) or _begins_with(main, path))}

    def is_a_list(path: RecordPath, _: OutlineNode) -> bool:
        return _begins_with(path, main) or path in other_lists or (*path, ANY_KEY) in other_lists

    for path, node in _below((), outline.root, stop_at=is_a_list):
        if not (_begins_with(path, main) or _begins_with(main, path)):
            yield path, node


def _below(path: RecordPath, node: OutlineNode, stop_at: Callable[[RecordPath, OutlineNode], bool]) -> Iterator[Place]:
    """The nodes below this one that have children, parents first. It goes no deeper where `stop_at` is true."""
    for name, child in node.children.items():
        if child.children:
            child_path = (*path, local_name(name))
            yield child_path, child
            if not stop_at(child_path, child):
                yield from _below(child_path, child, stop_at)


def _begins_with(path: RecordPath, start: RecordPath) -> bool:
    return len(start) <= len(path) and all(map(is_step, start, path))
