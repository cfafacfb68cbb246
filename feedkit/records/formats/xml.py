"""Parses XML records with lxml. xml_cursor.py finds their borders.

A raw record is an element as it is written. As a record, it has its children under their names, attributes as `@name`,
repeated children as lists, and text as `#text`.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from feedkit.records import limits
from feedkit.records.formats.base import Record, RecordBatch, size_problem
from feedkit.records.formats.list_names import local_name
from feedkit.records.formats.nested import NestedFormat
from feedkit.records.formats.xml_cursor import NOT_WELL_FORMED, SECTIONS, XmlCursor, split_run
from feedkit.records.formats.xml_parser import ONLY_ELEMENTS, Element, etree
from feedkit.records.limits import UnreadableRecords
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.text import FeedText

_WHITE_SPACE = " \t\r\n"
_STANDARD_ROOTS = {"bmecat", "rss", "yml_catalog"}
_ATOM = re.compile(rb"http://www\.w3\.org/2005/Atom|http://purl\.org/atom/ns#")
_PREFIX = re.compile(rb"\sxmlns:([A-Za-z_][\w.-]*)\s*=")
_ENTITY = re.compile(rb"""<!ENTITY\s+([^\s%]{1,200})\s+(?:"[^"]*"|'[^']*')\s*>""")
_PLAIN_NAME = re.compile(r"@?(?:[A-Za-z_][\w.-]*:)?[A-Za-z_][\w.-]*", re.A)  # which is safe in an XPath
_COUNT_ALIKE = "count(*[name() = name(/r/*[1])])"
_IS_DEEP = "boolean(*" + "/*" * (limits.DEEPEST_TEXT - 1) + ")"
_STANDARD_ENTITIES = {b"amp", b"lt", b"gt", b"quot", b"apos"}
_CHARACTER = rb"&#(?:(\d{1,7})|x([\da-fA-F]{1,6}));"
# A section is matched so that it is passed over. Then come one or two characters by number, and any other `&`.
_TO_REPAIR = re.compile(rb"%b|(?:%b)+|&(?:([^\s&;<>]{1,200});)?" % (SECTIONS, _CHARACTER), re.S)


class XmlDocument(NestedFormat):
    name = "xml"
    extension = "xml"
    kind = "XML"

    def __init__(self, text: FeedText, settings: RecordSettings, usual: Envelope | None, is_lenient: bool) -> None:
        super().__init__(text, settings)
        self._is_lenient = is_lenient
        before_root = text.head[: self.cursor().position_of_root()]
        declared = list(_ENTITY.finditer(before_root))
        self._entities = _STANDARD_ENTITIES.union(entity[1] for entity in declared)
        self.spelling = doctype = b"<!DOCTYPE r [%b]>" % b"".join(entity[0] for entity in declared) if declared else b""
        # Records are parsed inside an element of ours. Names count as written, so each prefix is its own address there.
        prefixes = list(dict.fromkeys(_PREFIX.findall(text.head) if b"xmlns:" in text.head else ()))[:100]
        self._prefixes = {prefix.decode() for prefix in prefixes} - {"xml", "xmlns"}
        addresses = "".join(f' xmlns:{prefix}="prefix:{prefix}"' for prefix in self._prefixes)
        self._opening = doctype + f"<r{addresses}>".encode()
        # Only a parser that recovers takes a prefix that was not declared. Its other errors are looked up afterwards.
        options = ONLY_ELEMENTS | {"resolve_entities": "internal", "encoding": "utf-8"}
        self._parser = etree().XMLParser(recover=True, **options)
        self._names: dict[str, str] = {}  # for lxml's tags, the names as written
        self.find_lists(False, usual)

    def cursor(self) -> XmlCursor:
        return XmlCursor(self.text, self.prove, self._is_lenient)

    def is_standard(self) -> bool:
        root = local_name(self._outline.root_name).lower()
        is_rss_1 = root == "rdf" and "channel" in map(local_name, self._outline.root.children)
        return root in _STANDARD_ROOTS or is_rss_1 or (root == "feed" and _ATOM.search(self.text.head) is not None)

    def prove(self, batch: RecordBatch) -> str | None:
        """Why these are not as many readable elements of one name. If they are, the batch keeps their tree."""
        longest = max(map(len, batch.raws))
        if longest > limits.MOST_PARTS and (problem := next(filter(None, _size_problems(batch)), None)):
            return problem
        try:
            root = self._tree(batch)
            if len(root) != len(batch.raws) or (len(root) > 1 and root.xpath(_COUNT_ALIKE) != len(root)):
                return NOT_WELL_FORMED
            may_have_many = longest > 5 * limits.MOST_ATTRIBUTES and any(map(_may_have_many_attributes, batch.raws))
            if may_have_many or root.xpath(_IS_DEEP):
                self._values_in(root)
        except UnreadableRecords as error:
            batch.lines_to_problem = max(0, (error.line or 0) - 1 - self._opening.count(b"\n"))
            return error.reason
        return None

    def _tree(self, batch: RecordBatch) -> Element:
        if batch.tree is None:
            text = b"".join(batch.raws)
            try:
                batch.tree = self._parsed(text)
            except UnreadableRecords:
                if (repaired := _TO_REPAIR.sub(self._repaired, text)) == text:
                    raise
                batch.tree, batch.is_lax = self._parsed(repaired), True
        return batch.tree

    def _parsed(self, elements: bytes) -> Element:
        try:
            root = etree().fromstring(b"%b%b</r>" % (self._opening, elements), self._parser)
        except etree().XMLSyntaxError:
            raise UnreadableRecords(NOT_WELL_FORMED) from None
        for error in self._parser.error_log.filter_from_fatals():
            is_too_deep = "Excessive depth" in error.message
            raise limits.too_deep("XML") if is_too_deep else UnreadableRecords(NOT_WELL_FORMED, error.line)
        return root

    def _repaired(self, found: re.Match[bytes]) -> bytes:
        """A stray `&` and an undeclared `&nbsp;` become text. Java writes an emoji as its two halves in UTF-16."""
        if found[0].startswith(b"<") or found[3] in self._entities:
            return found[0]
        if not (found[1] or found[2]):
            return b"&amp;" + found[0][1:]
        numbers = [int(hexadecimal, 16) if hexadecimal else int(decimal) for decimal, hexadecimal in _numbers(found[0])]
        if not any(0xD800 <= number <= 0xDFFF for number in numbers) or max(numbers) > 0x10FFFF:
            return found[0]
        text = "".join(map(chr, numbers)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return b"".join(b"&#%d;" % ord(character) for character in text)

    def values(self, batch: RecordBatch) -> list[Any]:
        try:
            return self._values_in(self._tree(batch))
        except UnreadableRecords:
            if not self._is_lenient:
                raise
        return list(map(self._salvaged, batch.raws))

    def _salvaged(self, raw: bytes) -> Any:
        """What the parser makes of a record that may not be well-formed."""
        with suppress(UnreadableRecords, IndexError, TypeError, etree().XMLSyntaxError):
            text = self._opening + _TO_REPAIR.sub(self._repaired, raw)
            return self._values_in(etree().fromstring(text, self._parser))[0]
        return {}

    def _values_in(self, root: Element) -> list[Any]:
        # Asking each element for its attributes takes a tenth of the time.
        may_have_attributes = len(root) < 10 or root.xpath("boolean(//@*)")
        return [self._content(element, may_have_attributes) for element in root]

    def parse(self, batch: RecordBatch) -> list[Record]:
        return [one if type(one) is dict else {"#text": one} if one else {} for one in self.values(batch)]

    def _content(self, element: Element, may_have_attributes: bool) -> Record | str:
        """Its text, if it has neither attributes nor children."""
        text = (element.text or "").strip(_WHITE_SPACE)
        fields: Record = _attributes(element) if may_have_attributes else {}
        if not len(element):
            return fields | {"#text": text} if fields and text else fields or text
        names, has_text = self._names, bool(text)
        for child in element:
            name = names.get(child.tag) or self._name_of(child)
            if len(child) or (may_have_attributes and child.keys()):
                value = self._content(child, may_have_attributes)
            else:
                value = (child.text or "").strip(_WHITE_SPACE)
            if name not in fields:
                fields[name] = value
            elif type(fields[name]) is list:
                fields[name].append(value)
            else:
                fields[name] = [fields[name], value]
            if (tail := child.tail) and tail.strip(_WHITE_SPACE):
                has_text = True
        if has_text:  # with that of the children, so that "a <b>big</b> hat" stays in one piece
            if _levels_of_text(fields) >= limits.DEEPEST_TEXT:
                raise UnreadableRecords(f"more than {limits.DEEPEST_TEXT} elements inside each other have own text")
            fields["#text"] = "".join(element.itertext()).strip(_WHITE_SPACE)
        return fields

    def _name_of(self, element: Element) -> str:
        """The name as it is written, with its prefix."""
        tag: str = element.tag
        if not isinstance(tag, str):  # an entity that could not be resolved
            raise UnreadableRecords(NOT_WELL_FORMED)
        local = tag.rpartition("}")[2]
        name = f"{element.prefix}:{local}" if element.prefix else local
        if (tag.startswith("{prefix:") or tag == local) and len(self._names) < 10_000:
            self._names[tag] = name
        return name

    def column(self, batch: RecordBatch, path: tuple[str, ...]) -> list[Any] | None:
        name, prefix = path[0], path[0].lstrip("@").rpartition(":")[0]
        if len(path) > 1 or not _PLAIN_NAME.fullmatch(name) or (prefix and prefix not in self._prefixes):
            return None
        if self._is_lenient and batch.tree is None:  # it may have none
            return None
        namespaces = {prefix: f"prefix:{prefix}"} if prefix else None
        find = functools.partial(self._tree(batch).xpath, namespaces=namespaces, smart_strings=False)
        if name.startswith("@"):
            values: list[str] = find(f"*/{name}")
        elif find(f"*/{name}[2] | */{name}/*"):  # a list, or more than text
            return None
        else:
            values = [text.strip(_WHITE_SPACE) for text in find(f"*/{name}/text()")]
        return values if len(values) == len(batch.raws) else None

    def split_window(self, window: bytes) -> list[bytes] | None:
        """Only for one list, whose items have a name that nothing else in the outline has."""
        if len(self._paths) != 1 or not (path := self._paths[0]):
            return None
        if sum(other[-1] == path[-1] for other, _ in self._outline.walk()) != 1:
            return None
        name, raws, position = path[-1].encode(), [], 0
        while found := re.compile(rb"<%b[\s>]" % re.escape(name)).search(window, position):
            run, position = split_run(window, name, found.start(), len(window))
            raws += run
            position = max(position, found.end())
        return raws if self._is_lenient else None  # their borders are not proved


_numbers = re.compile(_CHARACTER).findall


def _size_problems(batch: RecordBatch) -> Iterator[str | None]:
    return map(size_problem, batch.raws, itertools.repeat(b"<"))


def _may_have_many_attributes(raw: bytes) -> bool:
    return raw.count(b"=") > limits.MOST_ATTRIBUTES


def _levels_of_text(value: object) -> int:
    if isinstance(value, list):
        return max(map(_levels_of_text, value))
    return ("#text" in value) + max(map(_levels_of_text, value.values()), default=0) if isinstance(value, dict) else 0


def _attributes(element: Element) -> Record:
    if len(element.attrib) > limits.MOST_ATTRIBUTES:
        raise UnreadableRecords(f"an element has more than {limits.MOST_ATTRIBUTES:,} attributes")
    return {"@" + (_with_prefix(element, name) if name[0] == "{" else name): value for name, value in element.items()}


def _with_prefix(element: Element, name: str) -> str:
    """lxml gives an attribute's name with its prefix's address, as in "{address}name"."""
    address, _, local = name[1:].rpartition("}")
    prefixes = (prefix for prefix, other in element.nsmap.items() if prefix and other == address)
    return f"{next(prefixes, 'xml')}:{local}"  # only `xml` needs no declaration
