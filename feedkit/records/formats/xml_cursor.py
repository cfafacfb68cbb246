"""Finds the borders of XML elements.

The fast way is to split a block at the records' end tag, and to let the parser prove that guess. CDATA, a comment or
an inner element of that name can make it wrong. Then the tags are followed one by one.
"""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Callable, Iterator

from feedkit.records import limits
from feedkit.records.formats.base import KnownRecords, RecordBatch
from feedkit.records.formats.nested import Cursor, proved_one_by_one
from feedkit.records.limits import BadSyntax, CutOff, DataAfterEnd
from feedkit.records.text import BLOCK, FeedText

NOT_WELL_FORMED = "the XML is not well-formed"

_START_OF_CDATA = rb"[^\]]*(?:\](?!\]>)[^\]]*){0,1000}"  # several times as fast as the `.*?` that takes the rest
# In these, a tag or an `&` means nothing special. Each also matches if the text ends inside it.
SECTIONS = rb"<!\[CDATA\[%b.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)" % _START_OF_CDATA

_REST_OF_TAG = rb"""[^"'<>]*(?:(?:"[^"<]*"|'[^'<]*')[^"'<>]*){0,5000}>"""
_DOCTYPE = rb"""<!DOCTYPE[^\[>]*(?:\[(?:"[^"]*"|'[^']*'|<!--.*?-->|[^\]"']){0,300000}\]\s*)?>"""
_MARKUP = re.compile(rb"%b|</(?P<end>[^\s<>]+)\s*>|<(?P<start>[^\s<>/!?]+)%b" % (SECTIONS, _REST_OF_TAG), re.S)
_BEFORE_ROOT = re.compile(rb"\s+|%b|%b" % (SECTIONS, _DOCTYPE), re.S)
_BETWEEN_ELEMENTS = re.compile(rb"\s*(?:<!--.*?-->\s*){0,100}", re.S)
_ATTRIBUTE = re.compile(r"""([^\s=]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")


class _TagPatterns:
    def __init__(self, name: bytes) -> None:
        name = re.escape(name)
        self.start = re.compile(rb"<%b(?=[\s/>])" % name)
        self.end = re.compile(rb"</%b>\s*" % name)
        self.end_of_run = re.compile(rb"</%b>(?!\s*<%b[\s>])" % (name, name))
        self.other_tag = re.compile(rb"<(?!%b[\s/])" % name)
        self.any_tag = re.compile(rb"%b|<(?P<end>/)?%b(?=[\s/>])(?P<rest>%b)?" % (SECTIONS, name, _REST_OF_TAG), re.S)


_Splitter = Callable[[bytes, bytes, int, int], tuple[list[bytes], int]]
_patterns_for = functools.lru_cache(256)(_TagPatterns)


def split_run(data: bytes, name: bytes, start: int, limit: int) -> tuple[list[bytes], int]:
    """Guess the elements of this name that follow each other from `start` on. Returns them, and where they end."""
    patterns, end_tag = _patterns_for(name), b"</%b>" % name
    last = patterns.end_of_run.search(data, start, limit)
    end = last.end() if last else data.rfind(end_tag, start, limit) + len(end_tag)
    if end < start + len(end_tag):
        return [], start
    run = data[start:end]
    raws = [piece + end_tag for piece in patterns.end.split(run)[:-1]]
    # With as many start tags as elements, none of those can be inside a section or another element.
    return (raws, end) if len(patterns.start.findall(run)) == len(raws) else ([], start)


def _split_empty_elements(data: bytes, name: bytes, start: int, limit: int) -> tuple[list[bytes], int]:
    """As `split_run`, for such as <row id="1"/>. An attribute can't hold a `<`."""
    other = _patterns_for(name).other_tag.search(data, start, limit)
    end = other.start() if other else data.rfind(b"<", start, limit)
    raws = [b"<" + piece.rstrip() for piece in data[start:end].split(b"<")[1:]]
    return (raws, end) if all(raw.endswith(b"/>") for raw in raws) else ([], start)


def _end_of_element(data: bytes, name: bytes, start: int, limit: int) -> int | None:
    """Only the tags of this name count, so that a fault such as an open <br> stays inside its record."""
    depth = 0
    for tag in _patterns_for(name).any_tag.finditer(data, start, limit):
        if tag["rest"] is not None:
            depth += -1 if tag["end"] else not tag["rest"].endswith(b"/>")
            if depth <= 0:
                return tag.end()
    return None


class XmlCursor(Cursor):
    """`prove` says why a batch is not sound, if it is not. With `is_lenient`, it goes on past wrong tags."""

    def __init__(self, text: FeedText, prove: Callable[[RecordBatch], str | None], is_lenient: bool) -> None:
        self._is_lenient = is_lenient
        self._open: list[bytes] = []  # the names of the elements that it is in
        self.buffer, self._text, self._prove = text.buffer().from_first_data(), text, prove
        self._run_bytes = text.file.block  # that are split at once

    def position_of_root(self) -> int:
        """In the text's head."""
        position = 0
        while found := _BEFORE_ROOT.match(self._text.head, position):
            position = found.end()
        return position

    def begin(self) -> str:
        self.buffer.at = self.buffer.fill(self.position_of_root())
        if not (tag := self._next_tag()) or not tag["start"]:
            raise BadSyntax("the XML has no root element", self._text.line_at(self.buffer.offset))
        return tag["start"].decode()

    def end(self) -> None:
        buffer = self.buffer
        while (end := buffer.fill(BLOCK)) > buffer.at:
            if not (found := _BEFORE_ROOT.match(buffer.data, buffer.at, end)):
                raise DataAfterEnd("the XML has data after its end", self._text.line_at(buffer.offset))
            buffer.at = found.end()

    def _next_tag(self) -> re.Match[bytes] | None:
        """Move to the next start or end tag, past text and sections. None at the end of the text."""
        buffer, size = self.buffer, 4096
        while (end := buffer.fill(size)) > buffer.at:
            if (start := buffer.data.find(b"<", buffer.at, end)) != buffer.at:
                buffer.at = end if start < 0 else start
                continue
            found = _MARKUP.match(buffer.data, start, end)
            if found and found.lastgroup:
                return found
            if found and (found.end() < end or buffer.is_end(end)):
                buffer.at, size = found.end(), 4096
            elif not found and buffer.data.find(b"<", start + 1, end) >= 0:
                if not self._is_lenient:
                    raise self._error()
                buffer.at += 1
            elif buffer.is_end(end):
                return None
            elif (size := 4 * size) > 4 * limits.LONGEST_VALUE:
                raise limits.value_too_long("XML")
        return None

    def _start_tag(self) -> re.Match[bytes]:
        tag = self._next_tag()
        assert tag
        return tag

    def has_children(self) -> bool:
        tag, buffer = self._start_tag(), self.buffer
        if tag[0].endswith(b"/>"):
            return False
        end = buffer.fill(len(tag[0]) + BLOCK)
        for found in _MARKUP.finditer(buffer.data, buffer.at + len(tag[0]), end):
            if found.lastgroup:
                return found.lastgroup == "start"
        return not buffer.is_end(end)

    def without_children(self) -> dict[str, str]:
        tag = self._start_tag()
        pairs = _ATTRIBUTE.findall(tag[0][len(tag["start"]) + 1 : BLOCK].decode(errors="ignore"))
        return {f"@{name}": html.unescape(one or other) for name, one, other in pairs if not name.startswith("xmlns")}

    def children(self) -> Iterator[str]:
        own = self._start_tag()
        self.buffer.at = own.end()
        self._open.append(own["start"])
        while not own[0].endswith(b"/>"):
            if not (tag := self._next_tag()):
                raise CutOff("the XML is cut off", self._text.line_at(self.buffer.offset))
            if tag["start"]:
                yield tag["start"].decode()
            elif tag["end"] == own["start"]:
                self.buffer.at = tag.end()
                break
            elif not self._is_lenient:
                raise self._error()
            elif tag["end"] in self._open:  # as for <br>, whose end is missing
                break
            else:
                self.buffer.at = tag.end()
        self._open.pop()

    def take(self, step: str, depth: int, longest: int, known: KnownRecords) -> RecordBatch | None:
        buffer, tag = self.buffer, self._start_tag()
        name = tag["start"]
        split = _split_empty_elements if tag[0].endswith(b"/>") else split_run
        if depth and (guessed := self._guessed_run(split, name, longest, known)):
            return guessed
        batch, size = RecordBatch([], buffer.offset, is_proved=False, known_offsets=[]), 0
        while (end := self._end_of_next(name, longest)) is not None:
            batch.offsets().append(buffer.offset)
            batch.raws.append(buffer.data[buffer.at : end])
            buffer.at, size = end, size + len(batch.raws[-1])
            buffer.fill(4096)
            if not (depth and size < self._text.file.block // 4 and (start := self._next_sibling(name, buffer.at))):
                break
            buffer.at = start
        return batch if batch.raws else None

    def take_records(self, step: str, depth: int, known: KnownRecords) -> RecordBatch | None:
        """Small ones come by a quarter of a block, whose tree fits the processor's cache. That saves a third."""
        if batch := super().take_records(step, depth, known):
            block = self._text.file.block
            self._run_bytes = block // 4 if len(batch.raws[-1]) < block // 64 else block
        return batch

    def _next_sibling(self, name: bytes, position: int) -> int | None:
        """Where the next element begins, if it is near and has this name."""
        gap = _BETWEEN_ELEMENTS.match(self.buffer.data, position, position + 4096)
        return gap.end() if gap and _patterns_for(name).start.match(self.buffer.data, gap.end()) else None

    def is_small_item_of_list(self) -> bool:
        name = self._start_tag()["start"]
        self.buffer.fill(3 * 4096)
        end = self._end_of_next(name, 4096)
        return end is not None and self._next_sibling(name, end) is not None

    def proved(self, batch: RecordBatch, known: KnownRecords) -> list[RecordBatch]:
        if batch.is_proved or not (problem := self._problem(batch, known)):
            return [batch]
        batch.is_lax = self._is_lenient and problem == NOT_WELL_FORMED
        return [batch] if batch.is_lax else proved_one_by_one(batch, self._prove)

    def _guessed_run(self, split: _Splitter, name: bytes, longest: int, known: KnownRecords) -> RecordBatch | None:
        buffer = self.buffer
        limit = buffer.fill(self._run_bytes)
        raws, end = split(buffer.data, name, buffer.at, limit)
        is_short = len(raws) < 8 and end - buffer.at < (limit - buffer.at) / 2  # as if comments break it up
        if is_short or not raws or max(map(len, raws)) > longest:
            return None
        batch = RecordBatch(raws, buffer.offset, buffer.data[buffer.at : end])
        # The walk goes on after the last element, so its end is followed tag by tag even if it counts as proved.
        if _end_of_element(raws[-1], name, 0, BLOCK) != len(raws[-1]) or self._problem(batch, known):
            return None
        buffer.at = end
        return batch

    def _problem(self, batch: RecordBatch, known: KnownRecords) -> str | None:
        unknown = known.unknown_in(batch)
        return self._prove(batch if len(unknown) == len(batch.raws) else RecordBatch(unknown)) if unknown else None

    def _end_of_next(self, name: bytes, longest: int) -> int | None:
        """None if the element is longer than that, or is not closed."""
        buffer, size = self.buffer, 4096
        while True:
            limit = buffer.fill(min(size, longest))
            end = _end_of_element(buffer.data, name, buffer.at, limit)
            if end is not None or size >= longest:
                return end
            if buffer.is_end(limit):
                if longest < limits.LONGEST_RECORD:
                    return None
                raise CutOff("the XML is cut off, or a record is not closed", self._text.line_at(buffer.offset))
            size *= 8

    def _error(self) -> BadSyntax:
        return BadSyntax(NOT_WELL_FORMED, self._text.line_at(self.buffer.offset))
