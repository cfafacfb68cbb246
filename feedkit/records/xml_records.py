"""Turns the XML elements at a path into records, in bounded memory. Runs on the thread that iterates.

A record has its children under their names, attributes as `@name`, repeated children as lists, and text as `#text`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from feedkit.records import limits, xml_feeds
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import NO_PATHS, PathTree, RecordPath
from feedkit.records.shape import Record
from feedkit.records.text import FeedText
from feedkit.records.xml_feeds import Element, name_of

_WHITE_SPACE = " \t\r\n"


def read(text: FeedText, paths: Sequence[RecordPath], longest: int, strict: bool) -> Iterator[tuple[int, Record]]:
    """Each record at one of the paths, with its line. Without a path, only the syntax is checked.

    Unless `strict`, errors in the XML are passed over, which may lose text.
    """
    tree = _GrowingTree(PathTree.of(paths), text.first_line, strict)
    root, unfinished_size = None, 0
    for step in xml_feeds.pull(text, ("start",), _root_tag(text), strict):
        if root is None and step.events:
            root = step.events[0][1]
        dropped_before = tree.dropped
        if root is not None:
            yield from tree.take(root, is_finished=not step.size)
        unfinished_size = step.size + (unfinished_size if tree.dropped == dropped_before else 0)
        if unfinished_size > longest:
            raise limits.record_too_long(longest, tree.open_line)
    if root is None:
        raise UnreadableRecords("the XML has no root element", text.first_line)


def _root_tag(text: FeedText) -> str | None:
    """A filter for the parser's events, of which only the first is needed. None lets all of them through."""
    root = xml_feeds.root_of(text.head, text.is_utf8)
    if root is None:
        return None
    has_undeclared_prefix = ":" in name_of(root) and not root.prefix
    return None if has_undeclared_prefix else str(root.tag)


class _GrowingTree:
    """Takes the finished records out of the tree that the parser is building, and drops all else that is finished."""

    def __init__(self, paths: PathTree, first_line: int, strict: bool) -> None:
        self._paths = paths
        self._first_line = first_line
        self._strict = strict
        self.dropped = 0  # elements
        self.open_line = first_line  # where the unfinished record or element begins

    def take(self, root: Element, is_finished: bool) -> Iterator[tuple[int, Record]]:
        return self._take(root, self._paths, is_finished, depth=1)

    def _take(self, element: Element, paths: PathTree, is_finished: bool, depth: int) -> Iterator[tuple[int, Record]]:
        """The paths start from the element."""
        self.open_line = line = self._line_of(element)
        if depth > limits.DEEPEST:
            raise limits.record_too_deep(line)
        if paths.ends_here:
            if is_finished:
                content = self._content(element, depth)
                if isinstance(content, str):
                    content = {"#text": content} if content else {}
                yield line, content
            return
        children = list(element)
        finished = len(children) if is_finished else max(0, len(children) - 1)  # the parser may be in the last child
        for index, child in enumerate(children):
            below = paths.below(name_of(child)) if paths.branches and _is_element(child) else NO_PATHS
            if below is not NO_PATHS or index == finished:
                yield from self._take(child, below, index < finished, depth + 1)
        children.clear()  # lxml frees an element at once only if nothing refers to it
        del element[:finished]
        self.dropped += finished

    def _line_of(self, element: Element) -> int:
        return self._first_line + int(element.sourceline or 1) - 1

    def _content(self, element: Element, depth: int) -> Record | str:
        """Its text, if it has neither attributes nor children."""
        text = (element.text or "").strip(_WHITE_SPACE)
        attribute_count = len(element.keys())
        if not attribute_count and not len(element):
            return text
        if depth > limits.DEEPEST:
            raise limits.record_too_deep(self._line_of(element))
        if self._strict and attribute_count > limits.MOST_ATTRIBUTES:
            reason = f"an element has more than {limits.MOST_ATTRIBUTES:,} attributes"
            raise UnreadableRecords(reason, self._line_of(element))
        fields: Record = dict(xml_feeds.attributes(element)) if attribute_count else {}
        has_text = bool(text)
        for child in element:
            if (tail := child.tail) and tail.strip(_WHITE_SPACE):
                has_text = True
            if _is_element(child):
                _add_field(fields, name_of(child), self._content(child, depth + 1))
        if has_text:  # with that of the children, so that "a <b>big</b> hat" stays in one piece
            fields["#text"] = "".join(element.itertext()).strip(_WHITE_SPACE)
        return fields


def _is_element(node: Element) -> bool:
    return isinstance(node.tag, str)  # an entity that could not be resolved is a node too


def _add_field(fields: Record, name: str, value: object) -> None:
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]
