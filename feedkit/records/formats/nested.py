"""What XML and JSON share: one walk through a document to outline it, and one to split its lists into records.

A cursor follows the tags or brackets around the lists one by one, and takes the items of a list by the block.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import methodcaller
from typing import Any, Literal

from feedkit._util.lazy import lazy_attribute
from feedkit.records import limits
from feedkit.records.formats import list_names
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, RecordBatch, RecordFormat
from feedkit.records.formats.guessed_lists import DocumentLists
from feedkit.records.formats.named_lists import named_lists
from feedkit.records.formats.outline import ANY_KEY, ITEM, ITEMS_LOOKED_AT, NodePath, Outline, OutlineNode, spread
from feedkit.records.formats.place import Place, as_setting
from feedkit.records.limits import BadSyntax
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.text import BLOCK, FeedText, TextBuffer

SMALL_VALUE = 1 << 15  # bytes; outside the records, a larger value is entered rather than taken whole
MOST_ENVELOPE_NAMES = 20


class Cursor(ABC):
    """Stands before a value, which is an element in XML. The caller passes each value by `take` or by `children`."""

    buffer: TextBuffer

    @abstractmethod
    def begin(self) -> str:
        """Move to the root, and return its name."""

    @abstractmethod
    def end(self) -> None:
        """Raises BadSyntax if there is more after the root."""

    @abstractmethod
    def has_children(self) -> bool:
        """Whether it is an object or array, or an element that begins with another."""

    @abstractmethod
    def without_children(self) -> Any:
        """What the value would be parsed to if it had none: its attributes, or an empty array."""

    @abstractmethod
    def children(self) -> Iterator[str]:
        """Pass the value. After each name, which is ITEM in an array, the caller passes that child."""

    @abstractmethod
    def take(self, step: str, depth: int, longest: int, known: KnownRecords) -> RecordBatch | None:
        """Pass the value, and up to a block of those that follow it and that this step of a path names too.

        None, and nothing is passed, if the value has children and more than `longest` bytes.
        """

    def take_records(self, step: str, depth: int, known: KnownRecords) -> RecordBatch | None:
        return self.take(step, depth, limits.LONGEST_RECORD, known)

    @abstractmethod
    def proved(self, batch: RecordBatch, known: KnownRecords) -> list[RecordBatch]:
        """The sound parts of a batch from `take`, and each bad record with its problem."""

    def is_small_item_of_list(self) -> bool:
        """Whether the value is small, and another of its name follows it."""
        return False


class _AllKnown(KnownRecords):
    """Has a cursor prove no border."""

    def unknown_in(self, batch: RecordBatch) -> list[bytes]:
        return []


class NestedFormat(RecordFormat):
    kind: Literal["XML", "JSON"]

    def __init__(self, text: FeedText, settings: RecordSettings) -> None:
        self.text, self._settings = text, settings
        self._paths: list[NodePath] = []
        self._places: list[Place] = []
        self._outline = Outline(self.kind)
        self._outline_error: BadSyntax | None = None  # it may have hidden lists, so `split` raises it in the end
        self._outlining: Iterator[NodePath] = iter(())

    @abstractmethod
    def cursor(self) -> Cursor: ...

    @abstractmethod
    def values(self, batch: RecordBatch) -> list[Any]:
        """As `parse`, but a text or a number is not made into a record."""

    def is_standard(self) -> bool:
        """Whether the document is of a kind such as RSS."""
        return False

    # The walk that outlines

    def find_lists(self, is_one_line: bool, usual: Envelope | None) -> None:
        """Outline as much of the document as it takes to choose the lists."""
        cursor, wanted = self.cursor(), self._settings.records
        self._outline.root_name = cursor.begin()
        self._outlining = self._outline_value(cursor, (), [self._outline.root])
        try:
            next_look = BLOCK - SMALL_VALUE  # the first block's last record ends before the block does
            for path in self._outlining:
                if cursor.buffer.offset > next_look:
                    if self._is_surely_the_list(path):
                        break
                    next_look = cursor.buffer.offset + SMALL_VALUE
        except BadSyntax as error:
            self._outline_error = error.with_traceback(None)
        lists = self._document_lists()
        self._paths, self._places = named_lists(lists, wanted) if wanted else lists.guessed(is_one_line, usual)
        self.lists = tuple(as_setting(path) for path in self._paths if path)
        beside = (name for name in self._outline.root.children if all(path[:1] != (name,) for path in self._paths))
        names = tuple(name for name in beside if len(name) < 100)[:MOST_ENVELOPE_NAMES]
        self.envelope = Envelope(list_names.local_name(self._outline.root_name), names if self.lists else ())

    def _document_lists(self) -> DocumentLists:
        return DocumentLists(self._outline, self._settings.key_fields, self.is_standard())

    def _is_surely_the_list(self, path: NodePath) -> bool:
        """Whether nothing further on can change the choice, as inside `products` or `rss/channel/item`."""
        if self._outline.count_at(path) < 100:
            return False
        names = list_names.names_in(path)
        may_have_parts = not (self.is_standard() or all(map(list_names.is_general_name, names)))
        if wanted := self._settings.records:
            is_whole_path = len(wanted[0].strip("/").split("/")) >= len(names)
            return len(wanted) == 1 and (is_whole_path or not may_have_parts) and path in self._paths_named(wanted)
        if may_have_parts or not list_names.is_named_as_records(path):
            return False
        return self._document_lists().guessed(False, None)[0] == [path]

    def _paths_named(self, wanted: tuple[str, ...]) -> list[NodePath]:
        with suppress(limits.UnreadableRecords):
            return named_lists(self._document_lists(), wanted)[0]
        return []

    def _outline_value(self, cursor: Cursor, path: NodePath, nodes: list[OutlineNode]) -> Iterator[NodePath]:
        """`nodes` lead from the root to the value. It yields the path after each step, so that the caller can stop."""
        node, step = nodes[-1], "".join(path[-1:])
        is_long_list = node.count > 1000  # its borders are only guessed, and two items stand for a block
        batch, known = None, _AllKnown() if is_long_list else NONE_KNOWN
        # The first value at a path may be what holds the list, and one bad record in it must not hide the others.
        is_one_of_many = node.count or step in (ITEM, ANY_KEY) or (path and len(nodes[-2].children) > 50)
        if is_one_of_many or not cursor.has_children() or cursor.is_small_item_of_list():
            longest = SMALL_VALUE if node.count < 2 else BLOCK // 2  # as a news feed's articles may be
            batch = cursor.take(step, len(path), longest, known)
        if batch is None:
            self._note(nodes, [cursor.without_children()], 1)
            for name in self._children(cursor, path):
                child = self._outline.child(node, name)
                child.repeats |= self.kind == "XML" and child.count >= node.count
                name = ANY_KEY if child is node.children.get(ANY_KEY) and self.kind == "JSON" else name
                yield from self._outline_value(cursor, (*path, name), [*nodes, child])
            return
        count = len(batch.raws)
        raws = [raw for part in cursor.proved(batch, known) if not part.problem for raw in part.raws]
        some = RecordBatch(list(spread(raws, 2 if is_long_list else ITEMS_LOOKED_AT)))
        some = batch if len(some.raws) == count else some  # which may have been parsed already
        if len(raws) > len(some.raws):  # only a few categories may have products, and those have the most parts
            some.raws[len(some.raws) // 2] = max(raws, key=methodcaller("count", b"<" if self.kind == "XML" else b"{"))
        node.repeats |= self.kind == "XML" and count > 1
        with suppress(limits.UnreadableRecords):  # a guessed border was wrong
            self._note(nodes, self.values(some), count / max(1, len(some.raws)))
        if node.count > 1 and node.children:
            yield path

    def _note(self, nodes: list[OutlineNode], values: list[Any], weight: float) -> None:
        added = self._outline.add(nodes[-1], values, weight)
        for parent in nodes[:-1]:
            parent.values += added

    def _children(self, cursor: Cursor, path: NodePath) -> Iterator[str]:
        if len(path) > limits.DEEPEST:
            raise limits.too_deep(self.kind)
        return cursor.children()

    def whole(self) -> Any:
        """The parsed document, whatever lists it has. None unless it is small and sound."""
        cursor = self.cursor()
        with suppress(limits.UnreadableRecords):
            cursor.begin()
            batch = cursor.take("", 0, SMALL_VALUE, NONE_KNOWN)
            cursor.end()
            return self.values(batch)[0] if batch and not cursor.proved(batch, NONE_KNOWN)[0].problem else None
        return None

    @lazy_attribute
    def _all_lists(self) -> DocumentLists:
        with suppress(limits.UnreadableRecords):
            for _ in self._outlining:
                pass
        return self._document_lists()

    def close(self) -> None:
        self._outlining = iter(())  # it refers to this object

    def unread_lists(self) -> list[str]:
        return self._all_lists.unread(self._paths)

    def may_have_other_records(self) -> bool:
        return self._all_lists.may_have_other_records(self._paths)

    def has_place_for_records(self) -> bool:
        return self.is_standard() or bool(self._settings.records)

    # The walk that splits

    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        @functools.lru_cache(1000)
        def look_up(path: NodePath) -> tuple[Place | None, str, bool]:
            """The place whose records are at this path, their list's name, and whether any may be further down."""
            here = next((place for place in self._places if place.is_at(path)), None)
            name = as_setting((*path[:-1], here.last_step)) if here else ""
            return here, name, any(place.leads_through(path) for place in self._places)

        cursor = self.cursor()
        cursor.begin()
        for batch in _joined(self._records_at((), cursor, look_up, known), self.text.file.block // 4):
            yield from cursor.proved(batch, known)
        cursor.end()
        if self._outline_error:
            raise self._outline_error

    def _records_at(
        self,
        path: NodePath,
        cursor: Cursor,
        look_up: Callable[[NodePath], tuple[Place | None, str, bool]],
        known: KnownRecords,
    ) -> Iterator[RecordBatch]:
        place, name, may_be_below = look_up(path)
        if place:
            offset = cursor.buffer.offset
            if batch := cursor.take_records(place.last_step, len(path), known):
                batch.list_name = name
                yield batch
            else:
                yield RecordBatch([b""], offset, problem=limits.TOO_LONG)
                yield from self._skip(path, cursor)
        elif may_be_below and cursor.has_children():
            for child in self._children(cursor, path):
                yield from self._records_at((*path, child), cursor, look_up, known)
        else:
            yield from self._skip(path, cursor)

    def _skip(self, path: NodePath, cursor: Cursor) -> Iterator[RecordBatch]:
        """A fault outside the records costs none of them, and only makes the file lax."""
        step = "".join(path[-1:])
        if not (batch := cursor.take("" if step == ANY_KEY else step, len(path), SMALL_VALUE, NONE_KNOWN)):
            for name in self._children(cursor, path):
                yield from self._skip((*path, name), cursor)
        elif self.kind == "JSON":  # the checks parse all of an XML file anyway
            faulty = (part for part in cursor.proved(batch, NONE_KNOWN) if part.problem or part.is_lax)
            yield from (RecordBatch([], is_lax=True) for _ in faulty)

    def as_one_list(self) -> None:
        """For JSON Lines, whose cursor shows the documents as the items of an array."""
        self._paths, self._places = [(ITEM,)], [Place((ITEM,))]


def _joined(batches: Iterator[RecordBatch], enough_bytes: int) -> Iterator[RecordBatch]:
    """Records in small groups, or between other elements, come a few at a time. Proving many at once is far faster."""
    joined, size = None, 0
    try:
        for batch in batches:
            if joined and (batch.is_proved or batch.list_name != joined.list_name or size > enough_bytes):
                yield joined
                joined = None
            if batch.is_proved:
                yield batch
            elif joined:
                joined.offsets().extend(batch.offsets())
                joined.raws += batch.raws
                size += sum(map(len, batch.raws))
            else:
                joined, size = batch, sum(map(len, batch.raws))
    except limits.UnreadableRecords:
        yield from [joined] if joined else []
        raise
    yield from [joined] if joined else []


def proved_one_by_one(batch: RecordBatch, prove: Callable[[RecordBatch], str | None]) -> list[RecordBatch]:
    """For a batch that `prove` has refused: its sound parts, and each bad record with its problem."""
    if len(batch.raws) == 1:
        batch.problem = prove(batch)
        return [batch]
    halves = batch.part(0, len(batch.raws) // 2), batch.part(len(batch.raws) // 2, len(batch.raws))
    return [part for half in halves for part in (proved_one_by_one(half, prove) if prove(half) else [half])]
