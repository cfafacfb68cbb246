"""An outline of an XML or JSON document: all values at one path, merged into one node.

A path is the names below the root. Of a long list only some items are looked at, and each stands for several.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeVar

import attrs

T = TypeVar("T")
NodePath = tuple[str, ...]

ITEM = "[]"  # in a path: each item of a JSON array
ANY_KEY = "*"  # in a path: each value of a JSON object whose keys are ids

MOST_CHILDREN = 1000  # of one node; further ones share the node ANY_KEY
MOST_NODES = 30_000  # further names are left out
ITEMS_LOOKED_AT = 12


@attrs.define
class OutlineNode:
    count: float = 0
    values: float = 0  # those that are not blank, here and below
    repeats: bool = False  # in XML: one parent has several of it
    is_array: bool = False
    children: dict[str, OutlineNode] = attrs.Factory(dict)


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Up to that many, from all over the sequence."""
    return items if len(items) <= most else [items[(len(items) - 1) * step // (most - 1)] for step in range(most)]


class Outline:
    def __init__(self, kind: Literal["XML", "JSON"]) -> None:
        self.kind = kind
        self.root = OutlineNode()
        self.root_name = ""
        self.zeros = 0.0  # of the root's values, those that are the number 0
        self._nodes = 0

    def child(self, parent: OutlineNode, name: str) -> OutlineNode:
        if name not in parent.children and len(parent.children) >= MOST_CHILDREN:
            name = ANY_KEY
        if name not in parent.children:
            if self._nodes >= MOST_NODES:
                return OutlineNode()
            self._nodes += 1
            parent.children[name] = OutlineNode()
        return parent.children[name]

    def add(self, node: OutlineNode, values: Sequence[Any], weight: float) -> float:
        """Note parsed values, each of which stands for `weight`. Returns what this adds to `node.values`."""
        some = spread(values, ITEMS_LOOKED_AT)
        weight *= len(values) / max(1, len(some))
        added = 0.0
        for value in some:
            if isinstance(value, dict):
                for name, inner in value.items():
                    if name == "#text" and self.kind == "XML":
                        added += weight
                        continue
                    child = node.children.get(name) or self.child(node, name)
                    if type(inner) is str and inner and not inner.isspace():  # as most are
                        child.count += weight
                        child.values += weight
                        added += weight
                    elif self.kind == "XML" and isinstance(inner, list):
                        child.repeats = True
                        added += self.add(child, inner, weight)
                    else:
                        added += self.add(child, [inner], weight)
            elif isinstance(value, list):
                node.is_array = True
                added += self.add(self.child(node, ITEM), value, weight) if value else 0
            elif value.strip() if isinstance(value, str) else value is not None:
                added += weight
                self.zeros += weight * (value == 0)
        node.count += weight * len(some)
        node.values += added
        return added

    def nodes_at(self, path: NodePath) -> list[OutlineNode]:
        nodes = [self.root]
        for step in path:
            if step == ANY_KEY:
                nodes = [child for node in nodes for name, child in node.children.items() if name != ITEM]
            else:
                nodes = [node.children[step] for node in nodes if step in node.children]
        return nodes

    def count_at(self, path: NodePath) -> float:
        return sum(node.count for node in self.nodes_at(path))

    def values_at(self, path: NodePath) -> float:
        return sum(node.values for node in self.nodes_at(path))

    def fields_at(self, path: NodePath, least_share: float = 0) -> set[str]:
        """The names that at least this share of the values there have."""
        counts: dict[str, float] = {}
        for node in self.nodes_at(path):
            for name, child in node.children.items():
                counts[name] = counts.get(name, 0) + child.count
        least = least_share * self.count_at(path)
        return {name for name, count in counts.items() if count >= least} - {ITEM, ANY_KEY}

    def walk(self, path: NodePath = (), node: OutlineNode | None = None) -> Iterator[tuple[NodePath, OutlineNode]]:
        """Each node below that one, parents first."""
        for name, child in (node or self.root).children.items():
            yield (*path, name), child
            yield from self.walk((*path, name), child)


def is_keyed_by_id(node: OutlineNode) -> bool:
    """Whether a JSON object is a list of records under their ids, and not one record."""
    members = node.children
    if not members or ITEM in members:
        return False
    if len(members) >= 50 or all(any(map(str.isdigit, key)) for key in members):
        return True
    field_sets = [member.children.keys() - {ITEM} for member in members.values()]
    shared = set.intersection(*field_sets)
    return len(members) >= 3 and all(len(shared) * 2 > len(fields) for fields in field_sets)
