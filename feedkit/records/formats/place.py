"""Says at which paths of an XML or JSON document the records stand."""

from __future__ import annotations

import attrs

from feedkit.records.formats.list_names import is_set_apart
from feedkit.records.formats.outline import ANY_KEY, ITEM, NodePath


@attrs.frozen
class Place:
    """Records stand at the path `start`. With an `end`, they stand at each path below `start` that ends so.

    The way from `start` to `end` leads through no name such as `deleted` or `related`.
    """

    start: NodePath
    end: NodePath = ()

    @property
    def last_step(self) -> str:
        return "".join((self.end or self.start)[-1:])

    def leads_through(self, path: NodePath) -> bool:
        if not all(map(_is_step, self.start, path)):
            return False
        if not self.end:
            return len(path) <= len(self.start)
        return not any(is_set_apart(name) for name in path[len(self.start) :] if name not in self.end)

    def is_at(self, path: NodePath) -> bool:
        if len(path) < len(self.start) or not self.leads_through(path):
            return False
        steps = [step for step in path[:-1] if step != ITEM] + list(path[-1:])
        return len(steps) >= len(self.end) and all(map(_is_step, self.end[::-1], steps[::-1]))


def _is_step(step: str, name: str) -> bool:
    return name != ITEM if step == ANY_KEY else step == name


def begins_with(path: NodePath, start: NodePath) -> bool:
    return len(start) <= len(path) and all(map(_is_step, start, path))


def as_setting(path: NodePath) -> str:
    """The path as `records` takes it. An array that is the whole document is "[]"."""
    return "/".join(step for step in path if step != ITEM).removesuffix("/*") or "".join(path[:1])
