"""Finds the lists that the setting `records` names in an XML or JSON document."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from feedkit.records.formats import list_names as names
from feedkit.records.formats.guessed_lists import DocumentLists
from feedkit.records.formats.list_names import is_set_apart, item_name, names_in
from feedkit.records.formats.outline import ANY_KEY, ITEM, NodePath, Outline, OutlineNode, is_keyed_by_id
from feedkit.records.formats.place import Place
from feedkit.records.limits import UnreadableRecords


def named_lists(lists: DocumentLists, wanted: Sequence[str]) -> tuple[list[NodePath], list[Place]]:
    """Their paths in the outline, and their places. Raises UnreadableRecords if only other lists are there."""
    outline = lists.outline
    paths: list[NodePath] = []
    places: list[Place] = []
    for setting in wanted:
        steps = tuple(setting.strip("/").split("/"))
        if setting in (ITEM, ANY_KEY) and outline.kind == "JSON":
            paths.append(steps)
            places.append(Place(steps))
            continue
        if not (matches := _matches(outline, steps)):  # it may stand in items that the outline has passed over
            places.append(Place((), steps if outline.kind == "XML" else (*steps, ITEM)))
        found = list(filter(None, (_items_of(lists, path, node) for path, node in matches)))
        paths += found
        places += map(lists.place_of, found)
    if not paths and (others := lists.unread([])) and not any(_is_empty_list(lists, one) for one in wanted):
        listed = ", ".join(map(repr, others[:10]))
        raise UnreadableRecords(f"it has no list {wanted[0]!r}; its lists are {listed}", advice="check `records`")
    return paths, list(dict.fromkeys(places))


def _matches(outline: Outline, steps: Sequence[str]) -> list[tuple[NodePath, OutlineNode]]:
    """The nodes whose paths end in these names. Of several, those that are spelled exactly and are nearest the root."""
    root = [outline.root_name] if outline.kind == "XML" else []
    nodes = [((), outline.root), *((path, node) for path, node in outline.walk() if path[-1] != ITEM)]
    spellings: list[Callable[[str], str]] = [str, lambda name: names.local_name(name).strip().casefold()]
    for spelling in spellings:
        found = [
            (path, node)
            for path, node in nodes
            if list(map(spelling, [*root, *names_in(path)][-len(steps) :])) == list(map(spelling, steps))
            and not any(map(is_set_apart, names_in(path)[: -len(steps)]))
        ]
        if found := [one for one in found if one[0]] or found:  # the root counts last
            # Different names are counted, so that a category inside a category is no further away.
            nearest = min(len(set(names_in(path))) for path, _ in found)
            return [(path, node) for path, node in found if len(set(names_in(path))) == nearest]
    return []


def _items_of(lists: DocumentLists, path: NodePath, node: OutlineNode) -> NodePath | None:
    """The path of the records, if the setting names that node. None for an XML element such as <offers/>."""
    if lists.outline.kind == "JSON":
        if node.is_array or not node.children:
            return (*path, ITEM)
        has_members = is_keyed_by_id(node) or all(child.children for child in node.children.values())
        return (*path, ANY_KEY) if has_members else path
    # `offers` means the list inside it, but one `offer` with its pictures is a record.
    if node.repeats or (path and lists.has_key(path)):
        return path
    elements = [name for name in node.children if not name.startswith("@")]
    with_fields = [name for name in elements if node.children[name].children]
    is_container = not path or item_name(path) in names.CONTAINERS
    if len(with_fields) == 1 and (is_container or elements == with_fields):
        return (*path, with_fields[0])
    has_items = with_fields or any(child.repeats for child in node.children.values())
    return None if is_container and not has_items else path


def _is_empty_list(lists: DocumentLists, setting: str) -> bool:
    """Whether the list only has no items, as when `offers`, `offers/offer` or `offer` meets <offers/>."""
    steps = setting.strip("/").split("/")
    found = (one for outer in (steps, steps[:-1] or [f"{steps[0]}s"]) for one in _matches(lists.outline, outer))
    return any(not lists.unread([], below=path) for path, _ in found)
