"""Reads XML with lxml, which loads nothing from files or the network here. Runs on the calling thread."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from feedkit.errors import ConfigError
from feedkit.records import limits
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import Outline, RecordPath, is_step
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


def _options(head: bytes, was_wide: bool) -> dict[str, Any]:
    """Text that was UTF-16 or UTF-32 is UTF-8 by now, whatever it declares."""
    encoding = "utf-8" if was_wide or _DECLARED_WIDE.match(head) else None
    no_outside = {"resolve_entities": False, "no_network": True, "load_dtd": False}
    return {"encoding": encoding, "collect_ids": False, "remove_comments": True, "remove_pis": True, **no_outside}


def root_of(head: bytes, was_wide: bool = False) -> Element | None:
    """As much of the document as its first bytes hold, despite any errors in them."""
    with suppress(_etree().XMLSyntaxError):
        return _etree().fromstring(head.lstrip(BLANK), _etree().XMLParser(recover=True, **_options(head, was_wide)))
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


def parse(first: bytes, rest: Iterable[bytes], was_wide: bool) -> ParseResult:
    """Check the syntax, at least up to the first error.

    libxml2 gets a file-like object to read from. Given chunks through `feed()`, it would limit neither the depth nor
    what it buffers.
    """
    if len(first) > HEAD and root_of(first[:HEAD], was_wide) is None:  # libxml2 would keep a DTD of any size
        raise limits.root_too_late(HEAD)
    parser = _etree().XMLParser(target=_NoTree(), **_options(first, was_wide))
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


def outline_of_head(text: FeedText) -> Outline:
    root = root_of(text.head, text.is_wide)
    outline = _outline([] if root is None else _etree().iterwalk(root, ("start", "end"), tag=_etree().Element))
    outline.is_broken = root is None and text.head_is_all
    return outline


def outline_of_all(text: FeedText) -> Outline:
    return _outline(event for _, events in _event_batches(text) for event in events)


def _outline(events: Iterable[tuple[str, Element]]) -> Outline:
    outline = Outline("XML")
    try:
        for event, element in events:
            if event == "start":
                outline.enter(name_of(element))
                for name, value in _attributes(element):
                    outline.enter(name)
                    if value.strip():
                        outline.add_value()
                    outline.leave()
            else:
                if _text_of(element):
                    outline.add_value()
                outline.leave()
    except UnreadableRecords:
        outline.is_broken = True
    outline.finish()
    return outline


def _attributes(element: Element) -> Iterator[tuple[str, str]]:
    # lxml finds each value by a search from the first attribute, so the time grows with the square of their number.
    for name in element.keys()[: limits.MOST_ATTRIBUTES]:
        yield "@" + name.rpartition("}")[2], element.get(name) or ""


def _text_of(element: Element) -> str:
    return str(element.text or "").strip()


def _event_batches(text: FeedText) -> Iterator[tuple[int, list[tuple[str, Element]]]]:
    """The starts and ends of elements, with the number of bytes that they came from. Errors are passed over.

    An element is emptied and dropped once the batch with its end has been handled.
    """
    parser = _etree().XMLPullParser(("start", "end"), recover=True, **_options(text.head, text.is_wide))
    names_before = _etree().memory_debugger.dict_size()
    chunks = text.chunks()
    first = next(chunks, b"").lstrip(BLANK)
    without_event = 0
    for piece in itertools.chain(sliced(itertools.chain([first], chunks), WINDOW), [b""]):
        try:
            parser.feed(piece) if piece else parser.close()
        except _etree().XMLSyntaxError:
            raise UnreadableRecords("the XML is not well-formed") from None
        events = list(parser.read_events())
        without_event = 0 if events else without_event + len(piece)
        if without_event > limits.LONGEST_VALUE:
            raise limits.record_too_long()
        _check_names(names_before)
        yield len(piece), events
        for event, element in events:
            if event == "end":
                element.clear(keep_tail=True)
                while element.getprevious() is not None and element.getparent() is not None:
                    del element.getparent()[0]


def records(text: FeedText, path: RecordPath) -> Iterator[dict[str, Any]]:
    """Children under their names, attributes as `@name`, repeated children as lists, and own text as `#text`."""
    depth = 0  # of the current element; the root has 1
    on_path = 0  # how many of the open elements follow the path
    building: list[dict[str, Any]] = []  # the open record, and the open elements in it
    record_size = 0
    for size, events in _event_batches(text):
        record_size = record_size + size if building else 0
        if record_size > limits.LONGEST_RECORD:
            raise limits.record_too_long()
        for event, element in events:
            if event == "start":
                if not building and on_path == depth and (not depth or is_step(path[depth - 1], name_of(element))):
                    on_path += 1
                depth += 1
                if on_path > len(path):
                    building.append(dict(_attributes(element)))
                continue
            depth -= 1
            on_path = min(on_path, depth)
            if not building:
                continue
            fields, own_text = building.pop(), _text_of(element)
            if own_text and (fields or not building):
                fields["#text"] = own_text
            if building:
                _add_field(building[-1], name_of(element), fields or own_text)
            else:
                record_size = 0
                yield fields


def _add_field(fields: dict[str, Any], name: str, value: object) -> None:
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]
