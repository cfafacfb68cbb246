"""Finds where the records are in an XML or JSON document. Runs on the calling thread.

An outline is the document with all elements of one path merged into one node. A path is the names below the root.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import attrs

from feedkit.records.limits import DEEPEST, too_deep

RecordPath = tuple[str, ...]

ITEM = "[]"  # in a path: each item of a JSON array
ANY_KEY = "*"  # in a path: each value of a JSON object whose keys are ids

MOST_CHILDREN = 1000
MOST_NODES = 30_000
LONGEST_NAME = 200

# A list with such a name holds the records, unless another list is far larger.
_USUAL_NAMES = {"article", "entry", "entries", "feature", "item", "offer", "product", "record", "shopitem"}
_USUAL_NAME_BONUS = 100


def local_name(name: str) -> str:
    """A name without its XML prefix, which is the writer's free choice."""
    return name.rpartition(":")[2]


@attrs.define
class OutlineNode:
    count: int = 0
    values: int = 0  # those that are not blank, here and below
    repeats: bool = False  # one parent has several of it
    last_parent: int = -1  # the parent's count when this node last occurred
    children: dict[str, OutlineNode] = attrs.Factory(dict)

    def usual_fields(self) -> list[str]:
        """The names that at least half of its elements have."""
        usual = (name for name, child in self.children.items() if child.count * 2 >= self.count)
        return [name for name in usual if name not in (ITEM, ANY_KEY)]


class Outline:
    """A parser builds it by calling `enter`, `add_value` and `leave`.

    To bound its memory, a node's children after the first MOST_CHILDREN share one node, and new names are left out
    once there are MOST_NODES nodes.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.root = OutlineNode()
        self.root_name = ""
        self.is_broken = False  # a syntax error hid the rest
        self._open: list[tuple[OutlineNode, int]] = []  # each with the number of values before it
        self._values = 0
        self._nodes = 0

    def enter(self, name: str) -> None:
        if not self._open:
            node = self.root
            self.root_name = self.root_name or name[:LONGEST_NAME]
        else:
            parent = self._open[-1][0]
            node = parent.children.get(name) or self._new_child(parent, name[:LONGEST_NAME])
            if node.last_parent == parent.count:
                node.repeats = True
            node.last_parent = parent.count
        node.count += 1
        self._open.append((node, self._values))
        if len(self._open) > DEEPEST + 1:  # an attribute or a JSON value is no level of its own
            raise too_deep(self.kind)

    def add_value(self) -> None:
        self._values += 1

    def leave(self) -> None:
        node, values_before = self._open.pop()
        node.values += self._values - values_before

    def finish(self) -> None:
        while self._open:
            self.leave()

    def _new_child(self, parent: OutlineNode, name: str) -> OutlineNode:
        if len(parent.children) >= MOST_CHILDREN:
            name = ANY_KEY
        if name not in parent.children:
            if self._nodes >= MOST_NODES:
                return OutlineNode()
            self._nodes += 1
            parent.children[name] = OutlineNode()
        return parent.children[name]

    def nodes_at(self, path: RecordPath) -> list[OutlineNode]:
        nodes = [self.root]
        for step in path:
            nodes = [child for node in nodes for name, child in node.children.items() if is_step(step, name)]
        return nodes

    def count_at(self, path: RecordPath) -> int:
        return sum(node.count for node in self.nodes_at(path))

    def values_at(self, path: RecordPath) -> int:
        return sum(node.values for node in self.nodes_at(path))

    def fields_at(self, path: RecordPath) -> Counter[str]:
        """How often each field occurs in the records."""
        fields: Counter[str] = Counter()
        for node in self.nodes_at(path):
            fields.update({name: child.count for name, child in node.children.items() if name not in (ITEM, ANY_KEY)})
        return fields

    def usual_fields_at(self, path: RecordPath) -> list[str]:
        """Those that at least half of the records have."""
        count = self.count_at(path)
        return [name for name, times in self.fields_at(path).items() if times * 2 >= count]

    def lists(self) -> list[RecordPath]:
        """The paths that may hold the records, the most likely first. Lists inside a list are not among them."""
        found = [(self._weight(path, values), path) for path, values in self._lists_in(self.root, ()) if values]
        return [path for _, path in sorted(found, key=lambda entry: -entry[0])]

    def blank_lists(self) -> list[RecordPath]:
        """The lists whose items have fields, but not one value."""
        return [path for path, values in self._lists_in(self.root, ()) if not values and self.fields_at(path)]

    def likeliest_path(self) -> RecordPath:
        """The empty path if the document is one record, in which lists play a minor part."""
        lists = self.lists()
        in_lists = sum(values for _, values in self._lists_in(self.root, ()))
        if lists and (has_usual_name(lists[0]) or in_lists * 2 > self.root.values):
            return lists[0]
        return ()

    def _weight(self, path: RecordPath, values: int) -> int:
        return values * (_USUAL_NAME_BONUS if has_usual_name(path) else 1)

    def _lists_in(self, node: OutlineNode, path: RecordPath) -> Iterator[tuple[RecordPath, int]]:
        """Each list with its number of values."""
        if self.kind == "JSON" and _is_keyed_by_id(node):
            yield (*path, ANY_KEY), node.values
            return
        for name, child in node.children.items():
            child_path = (*path, local_name(name))
            is_single_xml_record = self.kind == "XML" and child.children and local_name(name).lower() in _USUAL_NAMES
            if name == ITEM or child.repeats or is_single_xml_record:
                yield child_path, child.values
            else:
                yield from self._lists_in(child, child_path)


def is_step(step: str, name: str) -> bool:
    """Whether a step of a path leads to the child with this name."""
    return name != ITEM if step == ANY_KEY else step == local_name(name[:LONGEST_NAME])


@attrs.define
class PathTree:
    """Several paths, merged where they begin alike, for a reader to follow them all at once."""

    ends_here: bool = False
    branches: dict[str, PathTree] = attrs.Factory(dict)

    @classmethod
    def of(cls, paths: Iterable[RecordPath]) -> PathTree:
        root = cls()
        for path in paths:
            tree = root
            for step in path:
                tree = tree.branches.setdefault(step, cls())
            tree.ends_here = True
        return root

    def below(self, name: str) -> PathTree:
        """The paths that lead through the child with this name; NO_PATHS if none does."""
        for_any_key = NO_PATHS if name == ITEM else self.branches.get(ANY_KEY, NO_PATHS)
        return self.branches.get(local_name(name[:LONGEST_NAME]), for_any_key)


NO_PATHS = PathTree()


def has_usual_name(path: RecordPath) -> bool:
    name = next((step.lower() for step in reversed(path) if step != ITEM), "")
    return name in _USUAL_NAMES or name.removesuffix("s") in _USUAL_NAMES


def _is_keyed_by_id(node: OutlineNode) -> bool:
    """Whether a JSON object is a list of records under their ids, and not one record."""
    members = node.children
    if not members or ITEM in members:
        return False
    if len(members) >= 50 or all(any(map(str.isdigit, key)) for key in members):
        return True
    field_sets = [member.children.keys() - {ITEM} for member in members.values()]
    shared = set.intersection(*field_sets)
    return len(members) >= 3 and all(len(shared) * 2 > len(fields) for fields in field_sets)
