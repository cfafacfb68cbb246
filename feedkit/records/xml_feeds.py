"""Parses and outlines XML with lxml, which loads nothing from files or the network here. Runs on the calling thread."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from feedkit.errors import ConfigError
from feedkit.records import limits
from feedkit.records.ampersands import with_stray_ampersands_escaped
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import Outline, RecordPath, local_name
from feedkit.records.shape import ParseResult
from feedkit.records.text import BLANK, HEAD, WINDOW, FeedText, sliced

Element = Any  # lxml's stubs lack much of what is used here

_DECLARED_WIDE = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["'](?:utf-?(?:16|32)|ucs|unicode)""", re.I)


@functools.cache
def _etree() -> Any:
    """lxml loads into only one interpreter of a process. Importing it on first use keeps other feeds working."""
    try:
        from lxml import etree
    except ImportError as error:
        advice = "under mod_wsgi, set `WSGIApplicationGroup %{GLOBAL}`, or give each app its own daemon process"
        raise ConfigError(f"checking XML needs lxml, which cannot be loaded ({error}); {advice}") from None
    return etree


def _options(head: bytes, is_utf8: bool) -> dict[str, Any]:
    """Text that was UTF-16 or UTF-32 is UTF-8 by now, whatever it declares."""
    encoding = "utf-8" if is_utf8 or _DECLARED_WIDE.match(head) else None
    no_outside = {"resolve_entities": False, "no_network": True, "load_dtd": False}
    return {"encoding": encoding, "collect_ids": False, "remove_comments": True, "remove_pis": True, **no_outside}


def root_of(head: bytes, is_utf8: bool = False) -> Element | None:
    """As much of the document as its first bytes hold, despite any errors in them."""
    with suppress(_etree().XMLSyntaxError):
        return _etree().fromstring(head.lstrip(BLANK), _etree().XMLParser(recover=True, **_options(head, is_utf8)))
    return None


def name_of(element: Element) -> str:
    """The name as it is written, with its prefix."""
    name: str = element.tag.rpartition("}")[2]
    return f"{element.prefix}:{name}" if element.prefix else name


def begins_as_xml(head: bytes) -> bool:
    head = head.strip(BLANK)
    if head.startswith(b"<?xml"):
        return True
    if not head.startswith(b"<") or (root := root_of(head)) is None:
        return False
    # Without a declaration it takes more than a tag: <TICKER>,<DATE> is a table's header, and <b>Hat</b>;9 is a row.
    if not len(root):
        with suppress(_etree().XMLSyntaxError):
            return _etree().fromstring(head, _etree().XMLParser(**_options(head, False))) is not None
        return False
    gap = root.text or ""  # between the first two tags
    if gap.strip():
        return False
    if root.attrib or root.nsmap:
        return True
    return (not gap or "\n" in gap) and (b"</" in head or b"/>" in head)


class _NoTree:
    """A parser target without handlers, so that libxml2 only checks the syntax."""

    def close(self) -> None:
        pass


class _ChunkFile:
    """Hands chunks to lxml, which keeps what it gets beyond the size that it asked for."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, sliced(chunks, 4 * WINDOW))
        self._names_before = _etree().memory_debugger.dict_size()

    def read(self, size: int) -> bytes:
        _check_names(self._names_before)
        return next(self._chunks, b"")


def _check_names(names_before: int) -> None:
    if _etree().memory_debugger.dict_size() - names_before > limits.MOST_XML_NAMES:
        raise limits.too_many_names()


def parse(first: bytes, rest: Iterable[bytes], is_utf8: bool) -> ParseResult:
    """Check the syntax, at least up to the first error.

    libxml2 gets a file-like object to read from. Given chunks through `feed()`, it would limit neither the depth nor
    what it buffers.
    """
    if len(first) > HEAD and root_of(first[:HEAD], is_utf8) is None:  # libxml2 would keep a DTD of any size
        raise limits.root_too_late(HEAD)
    parser = _etree().XMLParser(target=_NoTree(), **_options(first, is_utf8))
    with suppress(_etree().XMLSyntaxError):
        _etree().parse(_ChunkFile(itertools.chain([first.lstrip(BLANK)], rest)), parser)
    errors = parser.error_log.filter_from_fatals()
    if not errors:
        return ParseResult()
    error = errors[0]
    if "Excessive depth" in error.message:
        raise limits.too_deep("XML")
    if re.match(r"Resource limit|[\w ]+ too (big|long)", error.message):
        raise limits.value_too_long("XML")
    return ParseResult(parses=False, ends_inside=error.type_name == "ERR_TAG_NOT_FINISHED")


def list_lasts_to_the_end(text: FeedText, path: RecordPath) -> bool:
    """Whether the document's last tags close a record at this path, the elements around it, and the root."""
    names = re.findall(rb"</?([^\s/>!?]+)", text.tail)[-len(path) - 1 : -1]
    return tuple(local_name(name.decode(errors="replace")) for name in reversed(names)) == path


def outline_of_head(text: FeedText) -> Outline:
    root = root_of(b"".join(with_stray_ampersands_escaped([text.head], text.head)), text.is_utf8)
    outline = _outline([] if root is None else _etree().iterwalk(root, ("start", "end"), tag=_etree().Element))
    outline.is_broken = root is None and text.head_is_all
    return outline


def outline_of_all(text: FeedText) -> Outline:
    return _outline(event for events in _event_batches(text) for event in events)


def _outline(events: Iterable[tuple[str, Element]]) -> Outline:
    outline = Outline("XML")
    try:
        for event, element in events:
            if event == "start":
                outline.enter(name_of(element))
                for name, value in attributes(element):
                    outline.enter(name)
                    if value.strip():
                        outline.add_value()
                    outline.leave()
            else:
                if (element.text or "").strip():
                    outline.add_value()
                outline.leave()
    except UnreadableRecords:
        outline.is_broken = True
    outline.finish()
    return outline


def attributes(element: Element) -> Iterator[tuple[str, str]]:
    # lxml finds each value by a search from the first attribute, so the time grows with the square of their number.
    for name in element.keys()[: limits.MOST_ATTRIBUTES]:
        yield "@" + _attribute_name(element, name), element.get(name) or ""


def _attribute_name(element: Element, name: str) -> str:
    """The name with its prefix. lxml gives the prefix's address, as in "{address}name"."""
    if not name.startswith("{"):
        return name
    address, _, local = name[1:].rpartition("}")
    prefixes = (prefix for prefix, other in element.nsmap.items() if prefix and other == address)
    return f"{next(prefixes, 'xml')}:{local}"  # only `xml` needs no declaration


def _event_batches(text: FeedText) -> Iterator[list[tuple[str, Element]]]:
    """The starts and ends of elements. An element is emptied and dropped once its end has been handled."""
    without_event = 0
    for step in pull(text, ("start", "end")):
        without_event = 0 if step.events else without_event + step.size
        if without_event > limits.LONGEST_VALUE:
            raise limits.record_too_long(limits.LONGEST_VALUE)
        yield step.events
        for event, element in step.events:
            if event == "end":
                element.clear(keep_tail=True)
                while element.getprevious() is not None and element.getparent() is not None:
                    del element.getparent()[0]


class ParserStep(NamedTuple):
    size: int  # the bytes that were parsed in it; 0 in the last step
    events: list[tuple[str, Element]]


def pull(text: FeedText, events: tuple[str, ...], tag: str | None = None, strict: bool = False) -> Iterator[ParserStep]:
    """Parse piece by piece. A stray `&` is text. Other errors raise if `strict`, and are otherwise passed over."""
    options = _options(text.head, text.is_utf8) | {"resolve_entities": "internal"}
    # Even if strict, the parser must recover, or it would refuse a prefix such as `g:` that was not declared.
    parser = _etree().XMLPullParser(events, tag=tag, recover=True, **options)
    names_before = _etree().memory_debugger.dict_size()
    chunks = text.chunks()
    first = next(chunks, b"").lstrip(BLANK)
    repaired = with_stray_ampersands_escaped(itertools.chain([first], chunks), text.head)
    for piece in itertools.chain(sliced(repaired, WINDOW), [b""]):
        try:
            parser.feed(piece) if piece else parser.close()
        except _etree().XMLSyntaxError as error:
            raise _not_well_formed(text, error.lineno) from None
        if strict and (errors := parser.feed_error_log.filter_from_fatals()):
            raise _not_well_formed(text, errors[0].line)
        _check_names(names_before)
        yield ParserStep(len(piece), list(parser.read_events()))


def _not_well_formed(text: FeedText, parser_line: int | None) -> UnreadableRecords:
    return UnreadableRecords("the XML is not well-formed", text.first_line + (parser_line or 1) - 1)
