"""Decides which part of an XML or JSON version holds its records, for a diff. Runs on the calling thread.

The answer must depend only on the file and the key. A version is read once as the new one and later as the old one,
and if it had other records then, an importer's table would drift. So unlike survey.py, this module does not follow the
last version. The feed's usual shape can only tell that a version which would be refused is an empty export.
"""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Iterator

from feedkit.records import divided, json_feeds, xml_feeds
from feedkit.records.deltas import names_a_change
from feedkit.records.json_records import ID_FIELD
from feedkit.records.list_names import (
    CONTAINERS,
    PRODUCT_CONTAINERS,
    is_named_as_records,
    is_set_apart,
    is_side_list,
    item_name,
    names_in,
)
from feedkit.records.outline import ANY_KEY, ITEM, Outline, OutlineNode, RecordPath, has_usual_name, local_name
from feedkit.records.shape import FeedFormat, Shape, field_key
from feedkit.records.survey import is_message, missing_fields
from feedkit.records.text import FeedText

# A document with such a root, or with an empty element of such a name, is a list of records even if it has none.
_STANDARD_ROOTS = {"bmecat", "rss", "yml_catalog"}
_ATOM = b"http://www.w3.org/2005/Atom"
_SHARED_FIELDS = 5  # that make two lists' items the same kind of thing
_EMPTY_ARRAY = re.compile(rb":\s*\[\s*\]")


def find_paths(text: FeedText, format: FeedFormat, key: str | None, usual: Shape | None) -> list[RecordPath]:
    """The path of the main list, and then those of its further parts. Empty if the document has no records."""
    if format == "json lines":
        return [()]
    document = _outlined(text, format)
    path = document.main_path(key, usual)
    return [] if path is None else [path, *document.further_parts(path, key)]


def innermost_paths(text: FeedText, format: FeedFormat) -> list[RecordPath]:
    """As `find_paths` without a key. But if the records may be groups, these lead to the lists inside them."""
    document = _outlined(text, format)
    if not (path := document.likeliest_path()):
        return []
    if not has_usual_name(path):  # a product is no group, whatever lists it has
        path = document.list_inside(path) or path
    return [path, *document.further_parts(path, None)]


def _outlined(text: FeedText, format: FeedFormat) -> _Document:
    parser = xml_feeds if format == "xml" else json_feeds
    document = _Document(text, parser.outline_of_head(text))
    if text.head_is_all or document.head_is_enough():
        return document
    return _Document(text, parser.outline_of_all(text))


def has_records_beside(text: FeedText, format: FeedFormat, path: RecordPath, key: str | None) -> bool:
    """Whether anything outside the list at `path` may be a record too, or has a name such as "deleted"."""
    parser = xml_feeds if format == "xml" else json_feeds
    document = _Document(text, parser.outline_of_head(text))
    if not (text.head_is_all or document.has_standard_root()):
        document = _Document(text, parser.outline_of_all(text))
    return document.has_records_beside(path, key)


def is_standard_feed(text: FeedText) -> bool:
    """Whether the XML is of a kind such as RSS, and holds no deletions that are not read as records."""
    document = _Document(text, xml_feeds.outline_of_all(text))
    return document.has_standard_root() and not document.has_changes_beside(())


class _Document:
    def __init__(self, text: FeedText, outline: Outline) -> None:
        self._text, self._outline = text, outline
        self._lists = outline.lists()
        self._main_lists = [path for path in self._lists if not is_side_list(path)]
        # Of several lists of one kind, the others are mostly selections from the longest, and stand before it.
        # Their sizes in bytes would not do, as a selection may have more details.
        if self._main_lists and not is_named_as_records(self._main_lists[0]):
            one_kind = [self._main_lists[0], *self._lists_like(self._main_lists[0])]
            if len(one_kind) > 1:
                order = {path: place for place, (path, _) in enumerate(self._single_nodes())}
                longest = max(one_kind, key=lambda path: (outline.count_at(path), order.get(path, 0)))
                self._main_lists.sort(key=lambda path: path != longest)
        self._main_lists.sort(key=lambda path: any(map(is_set_apart, names_in(path))))

    def _lists_like(self, path: RecordPath) -> list[RecordPath]:
        """The other lists whose items are the same kind of thing."""
        fields = self._outline.fields_at(path).keys()
        others = (other for other in self._main_lists if other != path)
        return [other for other in others if len(fields & self._outline.fields_at(other).keys()) >= _SHARED_FIELDS]

    def has_records_beside(self, path: RecordPath, key: str | None) -> bool:
        if self.has_changes_beside(path) or self._lists_like(path):
            return True
        if self.has_standard_root():  # its head has fields such as `id` and `title` too
            return False
        if not is_named_as_records(path) and any(other != path for other in self._main_lists):
            return True
        fields = self._outline.fields_at(path).keys()
        for other, node in itertools.chain(self._single_nodes(), divided.places_beside(self._outline, path)):
            if other == path or (is_side_list(other) and item_name(other) != item_name(path)):
                continue
            has_key = key is not None and not missing_fields([key], node.children)
            has_most_fields = len(fields & node.children.keys()) * 2 > len(fields)
            if has_key or has_most_fields:
                return True
        return False

    def has_changes_beside(self, path: RecordPath) -> bool:
        """Whether a list outside the path has a name such as "deleted"."""
        # In XML, a list with one item can't be told from a single element.
        beside = (other for other, node in self._single_nodes() if node.values and (node.children or node.repeats))
        names = (other[-1] for other in beside if other != path[: len(other)])
        return any(map(names_a_change, names))

    def head_is_enough(self) -> bool:
        """Whether the rest of the file need not be outlined, which is slow."""
        if not (path := self.likeliest_path()):
            return False
        if is_named_as_records(path) and (self.has_standard_root() or not divided.may_have_further_parts(path)):
            return True
        parser = xml_feeds if self._outline.kind == "XML" else json_feeds
        return self._main_lists == [path] and parser.list_lasts_to_the_end(self._text, path)

    def main_path(self, key: str | None, usual: Shape | None) -> RecordPath | None:
        """As `likeliest_path`, but a place that has the key comes first."""
        path = self.likeliest_path()
        if key is None:
            return path
        if path is None:
            return () if self.is_one_line_with(key) else None
        for candidate in self.candidates(path):
            if self.has_key(candidate, key):
                return candidate
        # Groups and the list inside them stand in for each other, if only the other has the key.
        for other in self.list_inside(path) if path else None, self._likeliest_outer_path():
            if other and self.has_key(other, key):
                return other
        return None if self.is_empty_export(path, key, usual) else path

    def further_parts(self, path: RecordPath, key: str | None) -> list[RecordPath]:
        return [] if self.has_standard_root() else divided.further_parts(self._outline, path, key)

    def list_inside(self, groups: RecordPath) -> RecordPath | None:
        return divided.list_inside(self._outline, groups)

    def likeliest_path(self) -> RecordPath | None:
        """None if there are no records, and the empty path if the document is one record."""
        path = self._likeliest_outer_path()
        if path and (is_side_list(path) or path == ("channel",)):  # RSS may have several channels
            return self.list_inside(path) or path
        return path

    def _likeliest_outer_path(self) -> RecordPath | None:
        if self._main_lists and is_named_as_records(self._main_lists[0]):
            return self._main_lists[0]
        blank_lists = [path for path in self._outline.blank_lists() if not is_side_list(path)]
        if not self._outline.root.values and not self._outline.is_broken:
            return next(iter(blank_lists), None)
        if not self._main_lists and (blank := next(filter(is_named_as_records, blank_lists), None)):
            return blank
        empty_names = {path[-1].lower() for path, node in self._single_nodes() if path and _is_empty(node)}
        if empty_names & PRODUCT_CONTAINERS:
            return None
        with_fields = next(filter(self._outline.fields_at, self._main_lists), None)
        if empty_names & CONTAINERS or self.has_standard_root():
            return with_fields
        if not (path := self._outline.likeliest_path()):
            return self._only_item()
        return (with_fields or path) if is_side_list(path) else self._main_lists[0]

    def has_standard_root(self) -> bool:
        root = local_name(self._outline.root_name).lower()
        is_atom = root == "feed" and _ATOM in self._text.head
        is_rss_1 = root == "rdf" and bool(self._outline.nodes_at(("channel",)))
        return root in _STANDARD_ROOTS or is_atom or is_rss_1

    def _only_item(self) -> RecordPath:
        """For a document without a list. In <rows><row>…</row></rows>, the record is the row."""
        path: RecordPath = ()
        node = self._outline.root
        while self._outline.kind == "XML":
            names = [name for name in node.children if not name.startswith("@")]
            if len(names) != 1 or not (node := node.children[names[0]]).children:
                break
            path = (*path, local_name(names[0]))
        return path

    def candidates(self, likeliest: RecordPath) -> Iterator[RecordPath]:
        """Where the key may be, the most likely place first."""
        if is_named_as_records(likeliest):
            yield likeliest
            if self._is_one_line():
                yield ()
            return
        if self._is_one_line() and self._text.head_is_all:  # JSON Lines with one record, which may hold a list
            yield ()
        if likeliest:
            yield likeliest
        yield from self._main_lists
        yield from ((*path, ITEM) for path in self._main_lists if path[-1] == ANY_KEY)  # lists under their ids
        is_json = self._outline.kind == "JSON"
        if is_json:
            yield ()
        for path, node in self._single_nodes(also_in_side_lists=True):
            if path and not is_side_list(path):
                yield path
            if is_json and len(node.children) > 1 and all(child.children for child in node.children.values()):
                yield (*path, ANY_KEY)
        yield ()

    def has_key(self, path: RecordPath, key: str) -> bool:
        if path[-1:] == (ANY_KEY,) and key == ID_FIELD:
            return True
        if not (fields := self._outline.fields_at(path)):  # plain values, to which the readers give one field
            return key in ("value", "#text") and path in self._lists
        return not missing_fields([key], fields)

    def is_one_line_with(self, key: str) -> bool:
        """Whether it is JSON Lines with a single record."""
        return self._is_one_line() and self.has_key((), key)

    def _is_one_line(self) -> bool:
        lines = self._text.head.strip().splitlines()
        return self._outline.kind == "JSON" and len(lines) == 1 and self._text.ends_with_line_break

    def is_empty_export(self, likeliest: RecordPath, key: str, usual: Shape | None) -> bool:
        """For a document that has the key nowhere: whether that is because its records are missing."""
        outline = self._outline
        is_misspelt = field_key(key) in map(field_key, outline.fields_at(likeliest))
        if is_misspelt or outline.is_broken or is_message(outline):
            return False
        has_lists = any(map(outline.fields_at, self._lists))
        if not has_lists and outline.kind == "JSON" and _EMPTY_ARRAY.search(self._text.head):
            return True
        if not (usual and usual.path and usual.root == local_name(outline.root_name)):
            return False
        has_only_other_lists = likeliest in usual.lists or not has_lists
        return has_only_other_lists and not outline.values_at(usual.path)

    def _single_nodes(self, also_in_side_lists: bool = False) -> Iterator[tuple[RecordPath, OutlineNode]]:
        """The nodes that are not inside a list, nearest to the root first."""
        lists = set(self._main_lists if also_in_side_lists else self._lists)
        waiting: deque[tuple[RecordPath, OutlineNode]] = deque([((), self._outline.root)])
        while waiting:
            path, node = waiting.popleft()
            yield path, node
            if path not in lists and (*path, ANY_KEY) not in lists:
                waiting.extend(((*path, local_name(name)), child) for name, child in node.children.items())


def _is_empty(node: OutlineNode) -> bool:
    """Whether it holds nothing, apart from attributes as in <offers count="0"/>."""
    attributes = [child for name, child in node.children.items() if name.startswith("@")]
    return node.values == sum(attribute.values for attribute in attributes) and len(attributes) == len(node.children)
