"""Guesses from its outline which lists hold the records of an XML or JSON document.

1. `_likeliest_list` ranks the outermost lists by their names and sizes.
2. `_main_path` goes into that list if its items are groups, and gives way to a list that has the key.
3. `_further_parts` adds the lists that have the same kind of record.

The choice depends on the file and the settings, and never on the version that the file is compared with. A version is
read once as the new one and later as the old one, and if it had other records then, an importer's table would drift.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from feedkit.records.formats import list_names as names
from feedkit.records.formats.list_names import is_named_as_records, is_set_apart, is_side_list, item_name, names_in
from feedkit.records.formats.outline import ANY_KEY, ITEM, NodePath, Outline, OutlineNode, is_keyed_by_id
from feedkit.records.formats.place import Place, as_setting, begins_with
from feedkit.records.keys import ID_FIELD, LIST_FIELD, bare_name, find_name
from feedkit.records.settings import Envelope

USUAL_NAME_BONUS = 100  # a list with a usual name holds the records, unless another has this many times its values
SHARED_FIELDS = 5  # that make two lists' items the same kind of thing

_LABEL = re.compile(r".*(?:id|name|number)|title|slug|url|link|type|code|group|category|section|page|count|total")
_FIELDS_OF_ANYTHING = {"id", "name", "title", "slug", "url", "link", "createdat", "updatedat"}  # brands have these too


class DocumentLists:
    """`key_fields` help to choose. `is_standard` is true for a kind such as RSS, which has one list or none."""

    def __init__(self, outline: Outline, key_fields: Sequence[str], is_standard: bool) -> None:
        self.outline, self._is_standard = outline, is_standard
        self._key_fields = [name for name in key_fields if name != LIST_FIELD]
        self._lists = list(self._lists_in((), outline.root))
        self._main_lists = self._ranked([path for path in self._lists if not is_side_list(path)])

    def _lists_in(self, path: NodePath, node: OutlineNode) -> Iterator[NodePath]:
        """Without the lists inside those."""
        is_xml = self.outline.kind == "XML"
        if not is_xml and is_keyed_by_id(node):
            yield (*path, ANY_KEY)
            return
        for name, child in node.children.items():
            is_single_record = is_xml and child.children and item_name((name,)) in names.RECORD_NAMES
            if name == ITEM or child.repeats or is_single_record:
                yield (*path, name)
            elif child.children:
                yield from self._lists_in((*path, name), child)

    def _ranked(self, lists: list[NodePath]) -> list[NodePath]:
        """Those that have values, the most likely first."""
        outline = self.outline
        weights = {path: outline.values_at(path) * USUAL_NAME_BONUS ** names.has_usual_name(path) for path in lists}
        ranked = sorted(filter(weights.get, lists), key=lambda path: -weights[path])
        if ranked and not is_named_as_records(ranked[0]):
            # `active` may repeat some of `all` with more fields, so count the items. A selection mostly comes first.
            alike = [path for path in reversed(lists) if path == ranked[0] or self._are_alike(path, ranked[0])]
            longest = max(filter(weights.get, alike), key=outline.count_at)
            ranked.sort(key=lambda path: path != longest)
        return sorted(ranked, key=lambda path: any(map(is_set_apart, names_in(path))))

    def _are_alike(self, one: NodePath, other: NodePath) -> bool:
        return len(self.outline.fields_at(one) & self.outline.fields_at(other)) >= SHARED_FIELDS

    # By a guess

    def guessed(self, is_one_line: bool, usual: Envelope | None) -> tuple[list[NodePath], list[Place]]:
        """The path of the main list and those of its further parts, and their places. Both are empty without records.

        The empty path stands for a document that is one record. `is_one_line` says that it may be JSON Lines.
        """
        main = self._main_path(is_one_line)
        if main is None or self._is_only_envelope(main, usual):
            return [], []
        paths = [main, *self._further_parts(main)]
        return paths, list(dict.fromkeys(map(self.place_of, paths)))

    def place_of(self, path: NodePath) -> Place:
        """Inside groups, the outline may have missed some depths, as those of subcategories."""
        groups = next((one for one in self._lists if len(one) < len(path) and begins_with(path, one)), None)
        if groups is None or not names_in(path[len(groups) :]):
            return Place(path)
        return Place(groups, path[-2:] if path[-1] in (ITEM, ANY_KEY) else path[-1:])

    def _main_path(self, is_one_line: bool) -> NodePath | None:
        """None if the document has no records, and the empty path if it is one record."""
        outer = self._likeliest_list()
        if is_one_line and not (outer and is_named_as_records(outer) and (self.has_key(outer) or not self._key_fields)):
            own_fields = self.outline.fields_at(())
            if self.has_key(()) if self._key_fields else outer is not None and {"id", "sku"} & own_fields:
                return ()
        if outer is None:
            return None
        inner = self._list_inside(outer)
        if not inner and self._are_empty_groups(outer):
            return None
        likeliest = inner if inner and self._are_groups(outer, inner) else outer
        if not self._key_fields:
            return likeliest
        candidates = [likeliest, outer, inner]
        if likeliest == inner and item_name(inner) == "items" and not is_side_list(outer):
            candidates.insert(0, outer)  # orders have `items` too, and both have an id
        if not is_named_as_records(likeliest):
            candidates += self._other_candidates()
        with_key = next((path for path in candidates if path is not None and self.has_key(path)), None)
        if with_key is None and self._has_empty_array() and not any(map(self.outline.fields_at, self._lists)):
            return None
        return likeliest if with_key is None else with_key

    def _likeliest_list(self) -> NodePath | None:
        """Returns what `_main_path` does."""
        outline, main_lists = self.outline, self._main_lists
        if main_lists and is_named_as_records(main_lists[0]):
            return main_lists[0]
        if single := self._single_json_record():
            return single
        blank_lists = [path for path in self._lists if outline.fields_at(path) and not is_side_list(path)]
        if not main_lists and blank_lists and (is_named_as_records(blank_lists[0]) or not outline.root.values):
            return blank_lists[0]
        side_lists = self._ranked(list(filter(is_side_list, self._lists)))
        groups = (path for path in side_lists if (inner := self._list_inside(path)) and names.has_usual_name(inner))
        with_fields = next(groups, None) or next(filter(outline.fields_at, main_lists), None)
        empty_names = {item_name(path) for path, node in self._single_nodes() if _is_empty(node)}
        if not outline.root.values or empty_names & names.PRODUCT_CONTAINERS:
            return None
        if outline.root.values <= outline.zeros and self._has_empty_array():  # {"Incidents": [], "AllAcres": 0}
            return None
        if empty_names & names.CONTAINERS or self._is_standard:
            return with_fields
        if sum(map(outline.values_at, self._lists)) * 2 <= outline.root.values:  # its lists play a minor part
            return self._only_item()
        if main_lists or with_fields:
            return with_fields if side_lists and with_fields else main_lists[0]
        return None if self._has_empty_array() else side_lists[0]  # as in {"categories": […], "goods": []}

    def _single_json_record(self) -> NodePath:
        """JSON that was made from XML has {"shop": {"item": {…}}} in place of a list of one."""
        path: NodePath = ()
        node = self.outline.root
        while self.outline.kind == "JSON" and len(node.children) == 1 and not node.is_array:
            [(name, node)] = node.children.items()
            path = (*path, name)
            if name.lower() in names.RECORD_NAMES and len(node.children) > 1 and not is_keyed_by_id(node):
                return path
        return ()

    def _only_item(self) -> NodePath:
        """For a document without a list. In <rows><row>…</row></rows>, the record is the row."""
        path: NodePath = ()
        node = self.outline.root
        while self.outline.kind == "XML":
            inner = [name for name in node.children if not name.startswith("@")]
            if len(inner) != 1 or not (node := node.children[inner[0]]).children:
                break
            path = (*path, inner[0])
        return path

    def _list_inside(self, outer: NodePath) -> NodePath | None:
        """The likeliest list of things with fields inside the items of that one."""
        lists = {path for node in self.outline.nodes_at(outer) for path in self._lists_in(outer, node)} if outer else ()
        inner = [path for path in sorted(lists) if self.outline.fields_at(path) and not is_side_list(path)]
        return next(iter(self._ranked(inner)), None)

    def _are_groups(self, outer: NodePath, inner: NodePath) -> bool:
        """True for categories, or Awin's <datafeed id="7"><prod>…; false for a product with its variants."""
        if is_side_list(outer):
            return names.has_usual_name(inner)
        own_fields = self.outline.fields_at(outer) - {inner[len(outer)]}
        own_elements = {name for name in own_fields if not name.startswith("@")}
        if names.has_usual_name(outer) or len(own_elements) > 2:
            return False
        if item_name(inner).removesuffix("s") in ("product", "article"):
            return True
        # A group's own fields are in no record, so they must only name it. A price would be lost.
        if not all(_LABEL.fullmatch(bare_name(name)) for name in own_fields):
            return False
        has_only_the_list = self.outline.kind == "XML" and own_elements <= {"name", "title"}
        return names.has_usual_name(inner) or (has_only_the_list and len(self.outline.fields_at(inner)) > 1)

    def _are_empty_groups(self, outer: NodePath) -> bool:
        """As in [{"page": 1, "items": []}]."""
        arrays = (name for node in self.outline.nodes_at(outer) for name, one in node.children.items() if one.is_array)
        inner_lists = ((*outer, name, ITEM) for name in arrays if outer and not self.outline.values_at((*outer, name)))
        return any(
            names.has_usual_name(one) and self._are_groups(outer, one) for one in inner_lists
        ) and not self.has_key(outer)

    def _other_candidates(self) -> Iterator[NodePath]:
        """Where else the key may be, the most likely place first."""
        yield from self._main_lists
        yield from ((*path, ITEM) for path in self._main_lists if path[-1] == ANY_KEY)  # lists under their ids
        nodes = [((), self.outline.root), *self._single_nodes(also_in_side_lists=True)]
        for path, node in sorted(nodes, key=lambda entry: len(entry[0])):
            if (path or self.outline.kind == "JSON") and not is_side_list(path):
                yield path
            if self.outline.kind == "JSON" and node.children and all(one.children for one in node.children.values()):
                yield (*path, ANY_KEY)
        yield ()

    def has_key(self, path: NodePath) -> bool:
        fields = self.outline.fields_at(path)
        if not fields and path in self._lists:  # plain values, to which a record gives one field
            fields = {"value", "#text"}
        if path[-1:] == (ANY_KEY,):
            fields.add(ID_FIELD)
        return any(find_name(fields, one) for name in self._key_fields for one in (name, name.partition(".")[0]))

    def _further_parts(self, main: NodePath) -> list[NodePath]:
        """The other places that have the same kind of record, as `women` beside `men`."""
        if not main or self._is_standard or all(map(names.is_general_name, names_in(main))):
            return []
        parts: list[NodePath] = []
        keyed = [path for path in self._lists if path[-1] == ANY_KEY]
        for path in keyed + [path for path, node in self._single_nodes(also_in_side_lists=True) if node.children]:
            is_apart = not any(begins_with(path, one) or begins_with(one, path) for one in (main, *parts))
            if is_apart and self._is_part(path, main):
                parts.append(path)
        return parts

    def _is_part(self, path: NodePath, main: NodePath) -> bool:
        has_same_name = item_name(path) == item_name(main)
        if (self._key_fields and not self.has_key(path)) or (is_side_list(path) and not has_same_name):
            return False
        other_names = {*names_in(main)} ^ {*names_in(path)}
        is_spelled_otherwise = has_same_name and names_in(main)[-1:] != names_in(path)[-1:] and path in self._lists
        if any(map(is_set_apart, other_names)):
            return False
        if any(map(names.is_general_name, other_names)) and not is_spelled_otherwise:
            return False
        main_fields, fields = (self.outline.fields_at(one, least_share=0.5) for one in (main, path))
        shared = main_fields & fields
        share = len(shared) / max(1, len(main_fields), len(fields))
        is_list = has_same_name or path in self._lists
        if _FIELDS_OF_ANYTHING.issuperset(map(bare_name, shared)):
            return is_list and share == 1
        if not is_list:  # in XML, a list with one item can't be told from a single element
            return self.outline.kind == "XML" and share >= 0.75
        # `sale` may have the fields of `men`, and four more. Without a key, it might only repeat some of `men`.
        only_has_more_fields = bool(self._key_fields) and 3 <= len(shared) == min(len(main_fields), len(fields))
        return share > 0.5 or only_has_more_fields

    def _is_only_envelope(self, main: NodePath, usual: Envelope | None) -> bool:
        """As <export><date>…</date></export> is, for a feed that has rows after the date."""
        if not usual or usual.root != names.local_name(self.outline.root_name):
            return False
        is_list_of_things = main in self._lists and self.outline.fields_at(main) and not is_side_list(main)
        filled = {name for name, node in self.outline.root.children.items() if node.values}
        return not is_list_of_things and filled <= set(usual.names)

    # What is not read

    def unread(self, paths: Sequence[NodePath], below: NodePath = ()) -> list[str]:
        """The lists of things with several fields beside these paths, apart from such as categories."""
        lists = (one for one in self._main_lists if begins_with(one, below))
        beside = (one for one in lists if not any(begins_with(one, path) for path in paths))
        others = (one for one in beside if not any(begins_with(path, one) for path in paths))
        return [as_setting(path) for path in others if len(self.outline.fields_at(path)) > 1]

    def may_have_other_records(self, paths: Sequence[NodePath]) -> bool:
        """Whether anything outside these paths may be a record too, or has a name such as `deleted`."""
        nodes = [((), self.outline.root), *self._single_nodes(also_in_side_lists=True)]
        outside = [(path, node) for path, node in nodes if not any(begins_with(path, one) for one in paths)]
        # In XML, a list with one item can't be told from a single element.
        if any(path and is_set_apart(path[-1]) and node.values for path, node in outside):
            return True
        if self._is_standard or not paths:  # the head of RSS has fields such as `title` too
            return False
        if self.unread(paths) or (not is_named_as_records(paths[0]) and set(self._main_lists) - set(paths)):
            return True
        fields = self.outline.fields_at(paths[0])
        return any(
            self.has_key(path) or len(fields & node.children.keys()) * 2 > len(fields)
            for path, node in outside
            if not is_side_list(path)
        )

    def _has_empty_array(self) -> bool:
        return any(node.is_array and not node.children for _, node in self._single_nodes())

    def _single_nodes(self, also_in_side_lists: bool = False) -> Iterator[tuple[NodePath, OutlineNode]]:
        """The nodes below the root that are not inside a list, or else not inside a main list. Parents come first."""
        lists = set(self._main_lists if also_in_side_lists else self._lists)

        def below(path: NodePath, node: OutlineNode) -> Iterator[tuple[NodePath, OutlineNode]]:
            if path not in lists and (*path, ANY_KEY) not in lists:
                for name, child in node.children.items():
                    yield (*path, name), child
                    yield from below((*path, name), child)

        return below((), self.outline.root)


def _is_empty(node: OutlineNode) -> bool:
    """Whether it holds nothing, apart from attributes as in <offers count="0"/>."""
    attributes = [child for name, child in node.children.items() if name.startswith("@")]
    return node.values <= sum(attribute.values for attribute in attributes) and len(attributes) == len(node.children)
